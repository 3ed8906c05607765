"""The client of a remote command, against servers that are absent, untrusted or hostile."""

import base64
import json
import pty
import socket
import subprocess
from pathlib import Path

import pytest

from support import NO_SYSTEM_ROOTS, made_up_secret
from support.remote import client_of, encode, frames

DONE = frames({"exit": 0})


@pytest.fixture
def mock(make_origin):
    origin = make_origin("localhost", tls=False, routed=False)
    origin.reply(body=DONE)
    return origin


@pytest.fixture
def token(witness):
    return witness.guard(made_up_secret())


@pytest.fixture
def remote(cli, mock, token):
    return client_of(cli, f"http://{mock.endpoint}", token)


def test_mistaken_settings_are_named(remote, mock, token):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for variable, value, reason in [
            ("TOKEN", None, "$COATCHECK_TOKEN is not"),
            ("TOKEN", f"Bearer {token}", "one token"),
            ("SERVER", mock.endpoint, "must be the URL"),
            ("SERVER", token, "must be the URL"),
            ("SERVER", f"http://{mock.endpoint}/?token={token}", "must be the URL"),
            ("SERVER", f"http://127.0.0.1:{unused.getsockname()[1]}", "Connection refused"),
            # This would reach the mock, but is no address of loopback.
            ("SERVER", f"http://0.0.0.0:{mock.port}", "only to loopback"),
        ]:
            refused = remote("agent", "list", env={f"COATCHECK_{variable}": value}, status=1)
            assert reason in refused.stderr
    assert not mock.connections
    remote("agent", "list", env={"COATCHECK_TOKEN": f"\ufeff{token}\r\n"})
    assert f"Bearer {token}\r\n".encode() in mock.received


def test_the_server_is_verified(cli, make_origin, authority, token):
    mock = make_origin("localhost", routed=False)
    mock.reply(body=DONE)
    remote = client_of(cli, f"https://localhost:{mock.port}/", token)
    assert "certificate" in remote("agent", "list", env=NO_SYSTEM_ROOTS, status=1).stderr
    assert "$COATCHECK_CA" in remote("log", env={"COATCHECK_CA": "missing.pem"}, status=1).stderr
    assert not mock.requests
    remote("agent", "list", env={"COATCHECK_CA": authority.file})


def test_no_other_answer_passes_for_success(remote, mock):
    for status, body, reason in [
        (401, '{"detail": "it is unknown"}', "refuses $COATCHECK_TOKEN: it is unknown"),
        (429, '{"detail": "too\\u001b[2J fast"}', "too\\x1b[2J fast"),
        (302, "", "answered 302"),
        (200, "", "broke the command off"),
        (200, frames({"stdout": encode(b"half")}), "broke the command off"),
        (200, DONE.strip(), "broke the command off"),
        (200, DONE + DONE, "not that of a command"),
        (200, "<html>\n", "not that of a command"),
        (200, frames({"exit": 7}), "not that of a command"),
        (200, frames({"wants": "/etc/passwd"}), "an input that this command does not have"),
    ]:
        mock.reply(status, body=body)
        assert reason in remote("agent", "list", status=1).stderr


def test_a_server_cannot_steer_the_terminal(remote, mock):
    pieces = [b"\x1b]0;title\x07\ta\rb \xc3", b"\xa5 \xc2", b"\x9b\n"]
    output = [{stream: encode(piece)} for stream in ("stdout", "stderr") for piece in pieces]
    mock.reply(body=frames(*output) + DONE)
    harmless = "\\x1b]0;title\\x07\ta\\x0db \u00e5 \\xc2\\x9b\n"
    piped = remote("agent", "list")
    assert (piped.stdout, piped.stderr) == (b"".join(pieces).decode(), harmless)
    master, terminal = pty.openpty()
    with open(master, "rb", buffering=0) as screen, open(terminal, "wb") as stdout:
        assert remote.start("agent", "list", stdout=stdout, stderr=subprocess.DEVNULL).wait() == 0
        assert screen.readline().decode() == harmless.replace("\n", "\r\n")


def test_a_server_cannot_replace_the_certificates_of_another(cli, agent, remote, mock, authority):
    bundle = Path(cli.json("env", "builder")["SSL_CERT_FILE"])
    before = bundle.read_bytes()
    credentials = {
        "variables": {"https_proxy": "http://proxy.test:1"},
        "files": {},
        "ca": cli("ca", "export").stdout + authority.file.read_text(),
        "ca_sha256": bundle.parent.name.ljust(64, "0"),
        "warnings": [],
    }
    mock.reply(body=json.dumps(credentials))
    remote("env", "builder", env={"XDG_CACHE_HOME": bundle.parents[2]})
    assert bundle.read_bytes() == before
    assert len(list(bundle.parents[1].glob("*/bundle.pem"))) == 2


def test_a_server_gets_only_what_the_command_line_names(remote, mock):
    def inputs_of(*words, **given):
        remote(*words, status=1, **given)
        sent = (word.split(":") for word in json.loads(mock.last.body)["inputs"].split())
        return {name: base64.b64decode(text).decode() for name, text in sent}

    mock.reply(body=frames({"wants": "environment"}))
    key, other = made_up_secret(), made_up_secret()
    env = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": "https://gateway.test", "DATABASE_URL": other}
    adding = ("secret", "add", "OPENAI_API_KEY")
    sent = inputs_of(*adding, stdin=key, env=env)["environment"].split("\0")
    assert {item for item in sent if item and not item.endswith("=?")} == {
        f"OPENAI_API_KEY={key}",
        "OPENAI_BASE_URL=https://gateway.test",
    }
    assert inputs_of(*adding, "--host", "a.test", stdin=key, env=env)["environment"] == ""
    assert inputs_of(*adding, stdin=made_up_secret(), env=env)["environment"] == ""
    for words in (["log", "verify"], ["allow", "a.test"], ["identity", "edit", "ci", "--strict"]):
        assert inputs_of(*words, stdin=other) == {}
