"""An agent calls a real API with a placeholder, and never holds the key."""

import subprocess

import pytest

from support import bulk
from support.cli import BINARY, REPOSITORY, is_sanitized
from support.wire import response

RESIDENT_MIB = 40

WITH_URLLIB = """
import os, urllib.request
headers = {"Authorization": "Bearer " + os.environ["API_KEY"]}
call = urllib.request.Request("https://nginx.test/echo", headers=headers)
print(urllib.request.urlopen(call).read().decode(), end="")
"""
WITH_REQUESTS = """
import os, requests
headers = {"Authorization": "Bearer " + os.environ["API_KEY"]}
print(requests.get("https://nginx.test/echo", headers=headers).text, end="")
"""


def test_a_swap_a_refused_leak_and_a_masked_echo_are_all_in_the_log(cli, client, nginx, secret):
    cli("allow", "files.test")
    bearer = f"Authorization: Bearer {client.environment['API_KEY']}"

    assert client.curl("-H", bearer, "https://nginx.test/call").stdout == b"ok"
    leak = client.curl("-i", "-d", "@-", "https://files.test/paste", stdin=secret.value)
    echo = client.curl("-H", bearer, "https://nginx.test/echo")

    assert b"coatcheck-reason: secret_leak" in leak.stdout.lower()
    assert echo.stdout.decode() == f"you sent Bearer {secret.placeholder}\n"
    seen = [(request["host"], request["authorization"]) for request in nginx.requests(2)]
    assert seen == [("nginx.test", f"Bearer {secret.value}")] * 2

    call, leak, echo = (cli.record(path=path) for path in ("/call", "/paste", "/echo"))
    assert (call["verdict"], call["status"], call["secrets"]) == ("allowed", 200, ["API_KEY"])
    assert (leak["verdict"], leak["reason"]) == ("refused", "secret_leak")
    assert ("API_KEY", "response body") in [(f["secret"], f["where"]) for f in echo["findings"]]
    log = cli("log").stdout
    assert log.index("/call") < log.index("/paste") < log.index("/echo")
    cli("log", "verify")


@pytest.mark.parametrize("program", [WITH_URLLIB, WITH_REQUESTS], ids=["urllib", "requests"])
def test_python_calls_nginx_with_a_placeholder(client, nginx, secret, program):
    assert client.python(program).stdout.decode() == f"you sent Bearer {secret.placeholder}\n"
    assert nginx.requests(1)[0]["authorization"] == f"Bearer {secret.value}"


def test_the_demo_shows_all_its_steps(cli):
    output = subprocess.check_output(
        [REPOSITORY / "docs/demo/run", BINARY], env=cli.bare_environment, text=True
    )
    assert "the real key arrived" in output
    assert "your key is sk-" in output and "coatcheck" in output.split("your key is ")[1].split()[0]
    assert "secret_leak" in output.split("coatcheck log")[1]
    assert list(cli.user_home.iterdir()) == []


@pytest.fixture
def mebibytes():
    """The sanitizers' own memory and slowness leave nothing to learn from the full size."""
    return 64 if is_sanitized() else 2048


@pytest.mark.timeout(600)
def test_2_gib_come_down_to_a_slow_reader_in_little_memory(client, origin, secret, mebibytes):
    @origin.script
    def download(_, wire):
        wire.send(response(200, bulk.framing(mebibytes, chunked=False)))
        bulk.send(wire, mebibytes)

    wire = client.send("GET", "https://api.test/", secret.bearer)
    wire.recording = False
    arrived = bulk.summary(bulk.slowly(wire.stream(wire.read_head())))

    assert arrived == bulk.summary(bulk.blocks(mebibytes))
    assert is_sanitized() or client.proxy.peak_resident_mib() < RESIDENT_MIB
    assert client.proxy.cli.record()["bytes_down"] >= mebibytes * bulk.MIB


@pytest.mark.timeout(600)
def test_2_gib_go_up_to_a_slow_reader_in_little_memory(client, origin, secret, mebibytes):
    @origin.script
    def upload(request, wire):
        wire.recording = False
        wire.send(response(body=bulk.summary(bulk.slowly(wire.stream(request)))))

    headers = secret.bearer | bulk.framing(mebibytes, chunked=False)
    wire = client.send("PUT", "https://api.test/", headers)
    bulk.send(wire, mebibytes)

    assert wire.read_response().text == bulk.summary(bulk.blocks(mebibytes))
    assert is_sanitized() or client.proxy.peak_resident_mib() < RESIDENT_MIB
    assert client.proxy.cli.record()["bytes_up"] >= mebibytes * bulk.MIB
