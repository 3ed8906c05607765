"""Credentials that nobody registered: a finding for any agent, a refusal for a strict one."""

import base64
import json
import os
import random
import string
import textwrap
import urllib.parse

import pytest

from support import random_text
from support.cli import basic
from support.codings import CODINGS
from support.material import as_package, as_tgz, as_zip
from support.vendors import each_shape, github_token, mixed, openssl, private_key

LEAK = (403, "secret_leak")
PASSED = (200, None)
URL = "https://other.test/"


@pytest.fixture
def strict(cli, client):
    cli("agent", "edit", client.agent.name, "--strict")
    return client


def armoured(label, start, headers=""):
    lines = textwrap.fill(base64.b64encode(start + os.urandom(300)).decode(), 64)
    return f"-----BEGIN {label}-----\n{headers}{lines}\n-----END {label}-----\n"


def test_strict_is_a_switch_of_an_agent(cli):
    cli("agent", "add", "careful", "--strict")
    cli("agent", "add", "usual")
    assert [agent["strict"] for agent in cli.json("agent", "list")] == [True, False]
    cli("agent", "edit", "careful", "--ttl", "1h")
    assert cli.json("agent", "show", "careful")["strict"] is True
    cli("agent", "edit", "careful", "--no-strict")
    assert cli.json("agent", "show", "careful")["strict"] is False


def test_without_strict_a_token_passes_and_leaves_a_finding(cli, client, other):
    token = cli.witness.guard(github_token())
    assert client.post(f"{URL}a/{token}/b", {"X-Note": token}, body=token).outcome == PASSED
    assert (other.last.target, other.last.text) == (f"/a/{token}/b", token)
    record = cli.record()
    assert record["path"] == f"/a/ghp_{'X' * 36}/b"
    assert record["findings"] == [
        {"kind": "credential_pattern", "secret": "GitHub token", "where": at, "encoding": "plain"}
        for at in ("request target", "request header", "request body")
    ]


def test_every_shape_is_refused_by_name(cli, strict, other):
    for name, token in each_shape():
        reply = strict.post(URL, body=f'{{"key": "{cli.witness.guard(token)}"}}')
        assert (reply.outcome, name in reply.text) == (LEAK, True), name
    assert other.received == b""


def test_a_token_is_refused_in_every_part_of_a_request(cli, strict, other):
    token = cli.witness.guard(github_token())
    replies = {
        "query": strict.get(f"{URL}?next=%2F%3Ft%3D{token}"),
        "header": strict.get(URL, {"Authorization": f"Bearer {token}"}),
        "header name": strict.get(URL, {token: "x"}),
        "basic": strict.get(URL, {"Authorization": basic("git", token)}),
        "after an escape": strict.post(URL, body=json.dumps(f"one\n{token}\ntwo")),
        "removed by a diff": strict.post(URL, body=f"@@\n-{token}\n"),
        "trailer": strict.post(URL, chunks=["x"], trailers={"X-Note": token}),
    }
    assert {part: reply.outcome for part, reply in replies.items()} == dict.fromkeys(replies, LEAK)
    assert token.encode() not in other.received


@pytest.mark.parametrize("on_leak", ["refuse", "mask"])
def test_a_token_is_refused_late_in_a_body_and_in_every_coding(cli, strict, other, on_leak):
    cli("allow", "other.test", "--on-leak", on_leak)
    token = github_token().encode()
    for body in (token, random.Random(1).randbytes(300_000) + b" " + token):
        assert strict.post(URL, body=body).outcome == LEAK
        for name, coding in CODINGS.items():
            assert strict.post(URL, coding.header, body=coding.compress(body)).outcome == LEAK, name
    other.wait_until_all_closed()
    assert token[4:12] not in other.received
    assert not any(seen.complete for seen in other.requests)


@pytest.mark.parametrize("on_leak", ["refuse", "mask"])
def test_a_credential_is_refused_inside_a_container(cli, strict, other, on_leak):
    cli("allow", "other.test", "--on-leak", on_leak)
    for pack in (as_tgz, as_zip, as_package):
        for text in (github_token(), private_key()):
            assert strict.post(URL, body=pack([("file", text.encode())])).outcome == LEAK
    assert other.received == b""


def test_check_knows_a_strict_agent(cli, agent):
    url = f"{URL}?t={cli.witness.guard(github_token())}"
    assert cli.json("check", agent.name, "GET", url)["verdict"] == "allowed"
    cli("agent", "edit", agent.name, "--strict")
    assert cli.json("check", agent.name, "GET", url, status=1)["reason"] == "secret_leak"


def test_private_keys_are_refused_however_they_are_quoted(strict, other):
    rsa = private_key()
    keys = [
        rsa,
        private_key("EC"),
        private_key("ED25519"),
        openssl("rsa", "-traditional", stdin=rsa),
        openssl("rsa", "-traditional", "-aes128", "-passout", "pass:word", stdin=rsa),
        openssl("pkcs8", "-topk8", "-passout", "pass:word", stdin=rsa),
        armoured("OPENSSH PRIVATE KEY", b"openssh-key-v1\0"),
        armoured("PGP PRIVATE KEY BLOCK", b"\x95", "Comment: made up\n\n"),
    ]
    quotings = {
        "plain": str,
        "CRLF": lambda key: key.replace("\n", "\r\n"),
        "JSON in JSON": lambda key: json.dumps(json.dumps(key).replace("/", "\\/")),
        "form": urllib.parse.quote_plus,
        "YAML": lambda key: textwrap.indent(key, "      "),
        "diff": lambda key: textwrap.indent(key, "+"),
        "numbered": lambda key: "".join(f"{n:6}\t{s}\n" for n, s in enumerate(key.split("\n"))),
    }
    for key in keys:
        for name, quote in quotings.items():
            assert strict.post(URL, body=quote(key)).outcome == LEAK, (key.split("\n")[0], name)
    assert other.received == b""


def test_what_only_resembles_a_credential_is_no_finding(cli, strict, other):
    key_id = "AKIA" + random_text(16, string.ascii_uppercase)
    signature = os.urandom(32).hex()
    url = f"{URL}file?X-Amz-Credential={key_id}%2F20260101&X-Amz-Signature={signature}"
    headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={key_id}/x, Signature={signature}"}
    public = openssl("pkey", "-pubout", stdin=private_key())
    lines = [
        'if "BEGIN PRIVATE KEY" in text:',
        f'HEADER = "-----BEGIN PRIVATE KEY-----"\nDIGEST = "{signature}"',
        f"-----BEGIN RSA PRIVATE KEY-----\nMIIE...\n-----END RSA PRIVATE KEY-----\n{public}",
        "ghp_aZ" + "x" * 34,
        "glpat-put-your-own-token-in-here",
        "xoxb-put-the-token-of-your-own-bot-in-here-and-restart-it",
        "npm_config_user_agent_with_a_very_long_name",
        f"ghp_{mixed(35)} ghp_{mixed(37)} a{github_token()} {github_token()}_x",
        f"sk-{mixed(48)} sk_test_{mixed(24)} AIza{mixed(35)}",
        base64.urlsafe_b64encode(os.urandom(1_000_000)).decode(),
    ]
    assert strict.post(url, headers, body="\n".join(lines)).outcome == PASSED
    assert other.last.text == "\n".join(lines)
    assert cli.record()["findings"] == []


def test_placeholders_are_no_credentials_even_when_made_to_look_so(cli, strict, other):
    usual = cli.add_secret("USUAL", "--host", "api.test", value=github_token())
    chosen = cli.add_secret("CHOSEN", "--host", "api.test", "--placeholder", github_token())
    body = f"{usual.placeholder} {chosen.placeholder} ghp_coatcheck{mixed(27)}"
    assert strict.post(URL, body=body).outcome == PASSED
    assert {finding["kind"] for finding in cli.record()["findings"]} == {"placeholder"}


def test_a_registered_secret_is_still_masked_for_a_strict_agent(cli, strict, other):
    cli("allow", "other.test", "--on-leak", "mask")
    for name, value in {"TOKEN": github_token(), "KEY": private_key()}.items():
        cli.add_secret(name, "--guard-only", value=value)
        assert strict.post(URL, body=value).outcome == PASSED
        assert len(other.last.text) == len(value) and other.last.text != value


def test_a_response_may_hold_a_token(cli, strict, other):
    token = github_token()
    other.reply(headers={"X-Token": token}, body=token)
    reply = strict.get(URL)
    assert (reply["X-Token"], reply.text) == (token, token)
    assert cli.record()["findings"] == []


def test_a_token_in_a_host_name_is_a_finding_and_is_not_logged(names, cli, strict):
    cli("allow", "*.wild.test")
    token = cli.witness.guard(github_token())
    cli.witness.guard(token.lower())
    for scheme in ("http", "https"):
        assert strict.get(f"{scheme}://{token}.wild.test/").outcome == LEAK
    assert names.queries == []
    cli("agent", "edit", strict.agent.name, "--no-strict")
    # The refusal repeats the name to the agent that sent it, so the witness does not watch this.
    token = github_token()
    assert strict.get(f"http://{token}.denied.test/").status == 403
    record = cli.record()
    assert record["host"] == f"{'*' * len(token)}.denied.test"
    assert {finding["secret"] for finding in record["findings"]} == {"GitHub token"}
    assert token.lower() not in json.dumps(cli.records()).lower()
