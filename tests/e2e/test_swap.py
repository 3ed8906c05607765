"""Placeholders become secrets in their slots, and nowhere else."""

import json
import urllib.parse

import pytest

from support import made_up_secret, random_text, wait_for
from support.cli import basic
from support.client import Client
from support.wire import request, response

CREDENTIAL_HEADERS = [
    "Authorization",
    "X-Api-Key",
    "Api-Key",
    "X-Goog-Api-Key",
    "X-Auth-Token",
    "Private-Token",
]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
FOREIGN = (403, "foreign_credential")
MISDIRECTED = (403, "placeholder_misdirected")


@pytest.fixture
def grant(cli, agent):
    """Gives the agent a secret for api.test in place of API_KEY, with the options given."""

    def grant(*options, value=None, host="api.test"):
        secret = cli.add_secret("TOKEN", "--host", host, *options, value=value)
        cli("agent", "edit", agent.name, "--secret", secret.name)
        return secret

    return grant


def awkward_secret():
    return random_text(20) + '+/&= %"\\?#' + random_text(20)


def test_each_credential_header_is_a_default_slot_in_any_case(client, origin, secret):
    for name in [*CREDENTIAL_HEADERS, "x-api-KEY"]:
        assert client.get("https://api.test/", {name: secret.placeholder}).status == 200
        assert origin.last.headers == [("Host", "api.test"), (name, secret.value)]


@pytest.mark.parametrize("shape", ["token {}", "Key id=7,key={};v=1", "{}"])
def test_the_text_around_a_placeholder_is_kept(client, origin, secret, shape):
    client.get("https://api.test/", {"Authorization": shape.format(secret.placeholder)})
    assert origin.last["Authorization"] == shape.format(secret.value)


def test_a_placeholder_is_replaced_once_in_a_header(client, origin, secret):
    client.get("https://api.test/", {"X-Api-Key": f"{secret.placeholder} {secret.placeholder}"})
    assert origin.last["X-Api-Key"] == f"{secret.value} {secret.placeholder}"


@pytest.mark.parametrize("shape", ["git:{}", "{}:"], ids=["password", "user"])
def test_basic_credentials_are_swapped(client, origin, secret, shape):
    client.curl("--user", shape.format(secret.placeholder), "https://api.test/")
    assert origin.last["Authorization"] == basic(*shape.format(secret.value).split(":"))


def test_a_named_header_replaces_the_default_slots(client, origin, grant):
    token = grant("--in", "header:X-Custom")
    client.get("https://api.test/", {"X-Custom": token.placeholder, "X-Other": token.placeholder})
    assert (origin.last["X-Custom"], origin.last["X-Other"]) == (token.value, token.placeholder)
    client.get("https://api.test/", token.bearer)
    assert origin.received.count(token.value.encode()) == 1


def test_a_query_slot_is_escaped_and_logged_unswapped(cli, client, origin, grant):
    token = grant("--in", "query:k", value=awkward_secret())
    target = f"/v1?a=%7e+b&k={token.placeholder}&z={token.placeholder}"
    assert client.get(f"https://api.test{target}").status == 200
    first, swapped, last = origin.last.target.split("&")
    assert (first, last) == ("/v1?a=%7e+b", f"z={token.placeholder}")
    assert urllib.parse.parse_qs(swapped) == {"k": [token.value]}
    assert cli.record()["path"] == target


def test_a_path_slot_is_escaped(client, origin, grant):
    token = grant("--in", "path:/bot{}/**", value=awkward_secret())
    assert client.get(f"https://api.test/bot{token.placeholder}/send/x?a=b").status == 200
    _, first, *rest = origin.last.target.split("/")
    assert (urllib.parse.unquote(first), rest) == (f"bot{token.value}", ["send", "x?a=b"])


@pytest.mark.parametrize("framing", ["body", "chunks"])
def test_a_form_slot_is_swapped_in_its_field_alone(client, origin, grant, framing):
    token = grant("--in", "form:token", value=awkward_secret())
    form = f"text={token.placeholder}&token={token.placeholder}"
    content = form if framing == "body" else list(form)
    assert client.post("https://api.test/", FORM, **{framing: content}).status == 200
    fields = urllib.parse.parse_qs(origin.last.text)
    assert fields == {"text": [token.placeholder], "token": [token.value]}


def test_a_json_slot_is_swapped_and_the_rest_keeps_its_bytes(client, origin, grant):
    token = grant("--in", "json:/auth/0/key", value=awkward_secret())
    shape = '{"n":  5000000000000001, "key":"%s",\n "auth":[{"key": "%s"}], "e":"\\u00e9"}'
    client.post("https://api.test/", JSON, body=shape % (token.placeholder, token.placeholder))
    assert origin.last.json()["auth"] == [{"key": token.value}]
    before, after = (shape % (token.placeholder, "\0")).split("\0")
    assert origin.last.text.startswith(before) and origin.last.text.endswith(after)


@pytest.mark.parametrize("length", [6, 300], ids=["shorter", "longer"])
def test_a_swapped_body_is_framed_anew(client, origin, grant, length):
    placeholder = "fixed-coatcheck-" + random_text(24)
    token = grant("--in", "json:/key", "--placeholder", placeholder, value=random_text(length))
    assert token.placeholder == placeholder
    wire = client.tunnel()
    for _ in range(2):
        assert wire.ask("POST", headers=JSON, body=json.dumps({"key": placeholder})).status == 200
        assert origin.last.json() == {"key": token.value}


def test_a_slot_outside_the_headers_must_hold_exactly_the_placeholder(client, origin, grant):
    token = grant("--in", "query:k", "--allow-foreign")
    assert client.get(f"https://api.test/?k=x{token.placeholder}").status == 200
    assert origin.last.target == f"/?k=x{token.placeholder}"


def test_a_body_that_a_slot_needs_whole_is_limited(client, origin, grant):
    token = grant("--in", "json:/key")
    body = json.dumps({"key": token.placeholder, "padding": " " * 1024 * 1024})
    assert client.post("https://api.test/", JSON, body=body).outcome == (413, "too_large")
    assert client.post("https://api.test/", JSON, chunks=[body]).outcome == (413, "too_large")
    assert origin.received == b""


def test_trace_gets_no_secret(client, origin, secret):
    client.request("TRACE", "https://api.test/", secret.bearer)
    assert client.get("https://api.test/").status == 200
    assert secret.value.encode() not in origin.received


def test_two_secrets_travel_in_one_request(cli, client, origin, secret):
    second = cli.add_secret("SECOND", "--host", "api.test", "--in", "header:X-Second")
    cli("agent", "edit", "builder", "--add-secret", second.name)
    client.get("https://api.test/", secret.bearer | {"X-Second": second.placeholder})
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert origin.last["X-Second"] == second.value
    assert sorted(cli.record()["secrets"]) == ["API_KEY", "SECOND"]


def test_text_like_a_placeholder_in_a_body_is_inert(cli, client, origin, secret):
    withheld = cli.add_secret("WITHHELD", "--host", "other.test")
    body = f"sk-coatcheck sk-coatcheck{random_text(39)} {withheld.placeholder} {secret.placeholder}"
    origin.answer(lambda seen: response(body=seen.body))
    assert client.post("https://api.test/", secret.bearer, body=body).text == body
    assert origin.last.text == body


def test_binary_uploads_arrive_whole(client, origin, secret):
    body = bytes(range(256)) * 3
    client.post("https://api.test/", secret.bearer, body=body)
    assert origin.last.body == body


def test_pipelined_requests_are_swapped_however_they_are_split(client, origin, secret):
    one = request("POST", "/", "api.test", secret.bearer, body=secret.placeholder)
    both, wire = one * 2, client.tunnel()
    for offset in range(1, len(both)):
        wire.send(both[:offset])
        wire.send(both[offset:])
        assert [wire.read_response().status for _ in range(2)] == [200, 200]
    seen = [(each["Authorization"], each.text) for each in origin.requests]
    assert seen == [(f"Bearer {secret.value}", secret.placeholder)] * 2 * (len(both) - 1)


def test_a_placeholder_outlives_rotations_and_restarts(cli, agent, origin, secret, serve):
    first = Client(serve(), agent)
    wire = first.tunnel()
    for _ in range(20):
        newest = cli.rotate_secret(secret.name)
        wire.ask(headers=secret.bearer)
        assert origin.last["Authorization"] == f"Bearer {newest.value}"
    first.proxy.stop()
    assert Client(serve(), agent).get("https://api.test/", secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {newest.value}"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_secret_from_a_file_loses_its_line_ending(cli, client, origin, secret, ending):
    value = cli.witness.guard(made_up_secret())
    cli("secret", "rotate", secret.name, stdin=value + ending)
    client.get("https://api.test/", secret.bearer)
    assert origin.last["Authorization"] == f"Bearer {value}"


def test_a_misdirected_placeholder_is_explained(client, secret):
    reply = client.get("https://other.test/", {"Authorization": basic("x", secret.placeholder)})
    assert reply.outcome == MISDIRECTED
    assert "API_KEY" in reply.text and "other.test" in reply.text


def test_a_placeholder_in_its_own_slot_toward_another_host_is_misdirected(client, other, grant):
    token = grant("--in", "query:k")
    assert client.get(f"https://other.test/?k={token.placeholder}").outcome == MISDIRECTED
    assert client.get(f"https://other.test/?q={token.placeholder}").status == 200


def test_a_destination_has_a_path_and_methods(cli, client, origin, grant):
    token = grant("--method", "POST", host="api.test/v1/**")
    cli("allow", "api.test")
    assert client.post("https://api.test/v2/a", token.bearer, body="").outcome == MISDIRECTED
    assert client.get("https://api.test/v1/a", token.bearer).outcome == MISDIRECTED
    assert client.post("https://api.test/v1/../a", token.bearer, body="").status in (400, 403)
    assert origin.received == b""
    assert client.post("https://api.test/v1/a", token.bearer, body="").status == 200


def test_a_secret_never_goes_over_plain_http_unless_its_pattern_says_so(
    cli, agent, make_origin, secret, serve
):
    cleartext = make_origin("api.test", tls=False)
    cli("allow", "api.test")
    client = Client(serve(), agent)
    assert client.get("http://api.test/", secret.bearer).outcome == MISDIRECTED
    assert client.connect("api.test:80").ask(headers=secret.bearer).outcome == MISDIRECTED
    assert cleartext.received == b""
    cli("secret", "edit", secret.name, "--add-host", "http://api.test")
    assert client.get("http://api.test/", secret.bearer).status == 200
    assert cleartext.last["Authorization"] == f"Bearer {secret.value}"


def test_an_expired_secret_is_refused(client, origin, grant):
    token = grant("--ttl", "1s")
    wait_for(lambda: client.get("https://api.test/", token.bearer).status != 200, "the expiry")
    assert client.get("https://api.test/", token.bearer).outcome == (403, "secret_expired")


@pytest.mark.parametrize("name", ["Authorization", "X-Api-Key"])
def test_someone_elses_credential_is_refused_where_the_agent_has_its_own(
    cli, client, origin, other, name
):
    headers = {name: made_up_secret()}
    assert client.get("https://api.test/", headers).outcome == FOREIGN
    assert origin.received == b""
    assert client.get("https://other.test/", headers).status == 200
    cli("secret", "edit", "API_KEY", "--allow-foreign")
    assert client.get("https://api.test/", headers).status == 200
    assert origin.last[name] == headers[name]


def test_a_foreign_credential_cannot_ride_beside_a_placeholder(client, origin, secret):
    for name in ("Authorization", "X-Api-Key"):
        headers = [*secret.bearer.items(), (name, made_up_secret())]
        assert client.get("https://api.test/", headers).outcome == FOREIGN
    assert origin.received == b""


def test_a_foreign_credential_in_a_named_slot_is_refused(client, origin, grant):
    grant("--in", "query:k", "--in", "form:k", "--in", "json:/k")
    assert client.get("https://api.test/?k=theirs").outcome == FOREIGN
    assert client.post("https://api.test/", FORM, body="k=theirs").outcome == FOREIGN
    assert client.post("https://api.test/", JSON, body='{"k": "theirs"}').outcome == FOREIGN
    assert origin.received == b""


def test_cookies_earned_with_a_secret_are_dropped_unless_kept(cli, client, origin, secret):
    origin.reply(200, [("Set-Cookie", "a=1"), ("set-cookie", "b=2")], body="")
    assert client.get("https://api.test/", secret.bearer)["Set-Cookie"] is None
    assert client.get("https://api.test/")["Set-Cookie"] == "a=1, b=2"
    cli("secret", "edit", secret.name, "--keep-cookies")
    assert client.get("https://api.test/", secret.bearer)["Set-Cookie"] == "a=1, b=2"
