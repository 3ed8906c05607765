"""The harness's own guards work, so that their silence in the other tests means something."""

import base64
import socket
import subprocess

import pytest

from support import made_up_secret
from support.witness import Witness


@pytest.mark.parametrize(
    "encode",
    [
        bytes,
        base64.b16encode,
        base64.b64encode,
        lambda value: base64.b64encode(b"a" + value + b"z"),
        lambda value: base64.b64encode(b"ab" + value + b"z"),
    ],
)
def test_the_witness_finds_a_secret_in_a_file(tmp_path, encode):
    witness = Witness()
    witness.watch(tmp_path)
    (tmp_path / "log").write_bytes(encode(witness.guard(made_up_secret()).encode()))
    with pytest.raises(AssertionError, match="a secret was seen"):
        witness.assert_no_secret_was_seen()


def test_only_loopback_is_up(isolated):
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
    assert [line.split()[0] for line in links.splitlines()] == ["lo"]


def test_names_come_from_the_test(names):
    names.add_host("listed.test", "127.0.0.2", "127.0.0.3")
    names.add_record("asked.test", "127.0.0.4", "::1")
    assert {a[4][0] for a in socket.getaddrinfo("listed.test", 80)} == {"127.0.0.2", "127.0.0.3"}
    assert names.queries == []
    assert {a[4][0] for a in socket.getaddrinfo("asked.test", 80)} == {"127.0.0.4", "::1"}
    assert set(names.queries) == {"asked.test"}


@pytest.mark.parametrize(("fixture", "name"), [("origin", "api.test"), ("nginx", "nginx.test")])
def test_the_origins_answer_without_the_proxy(request, authority, fixture, name):
    port = request.getfixturevalue(fixture).port
    route = ["--connect-to", f"::127.0.0.1:{port}", "--cacert", authority.file]
    assert subprocess.check_output(["curl", "-sS", *route, f"https://{name}/"], env={}) == b"ok"
