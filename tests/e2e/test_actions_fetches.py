"""What a model's provider is asked to fetch obeys the agent's rules, and so does the model."""

import gzip
import hashlib
import json

import pytest
import zstandard

from support.approvals import waiting
from support.cli import is_sanitized
from support.client import Client

MESSAGES = "https://api.test/v1/messages"
JSON = {"Content-Type": "application/json"}
ALLOWED, NOT_ALLOWED, DENIED = (200, None), (403, "action_not_allowed"), (403, "rule_denied")
ANY_HOST = {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}
LONG_TEXT = "A line of a long conversation, with a link to https://far.test/.\n" * 320_000


def image(url):
    block = {"type": "image", "source": {"type": "url", "url": url}}
    return {"messages": [{"role": "user", "content": [block]}]}


def server(url):
    return {"mcp_servers": [{"type": "url", "name": "tools", "url": url}]}


def as_call(fields):
    return json.dumps({"model": "small-1", "max_tokens": 10} | fields).encode()


@pytest.fixture
def call(client, secret):
    return lambda fields: client.post(MESSAGES, JSON | secret.bearer, body=as_call(fields))


def test_a_fetch_is_refused_unasked_until_its_remedy_is_applied(cli, names, origin, call):
    refusal = call(image("https://far.test/cat.png?token=private"))
    assert refusal.outcome == NOT_ALLOWED
    assert "fetch:far.test" in refusal.text and "coatcheck allow far.test" in refusal.text
    record = cli.record(reason="action_not_allowed")
    assert record["actions"] == ["model:small-1", "fetch:far.test"]
    assert "private" not in json.dumps(record)
    assert origin.connections == []

    cli("allow", "far.test")
    assert call(image("https://far.test/cat.png")).outcome == ALLOWED
    assert origin.last.body == as_call(image("https://far.test/cat.png"))
    assert names.queries == []


def test_a_fetch_is_judged_as_the_agents_own_request(cli, origin, call):
    cli("allow", "docs.test/public/**")
    cli("allow", "read.test", "--method", "GET")
    cli("deny", "other.test/private")
    domains = {"type": "web_fetch_20250910", "name": "web_fetch"}
    cases = [
        (image("https://other.test/a.png"), ALLOWED),
        (image("https://other.test:8443/a.png"), NOT_ALLOWED),
        (image("https://other.test/private/a.png"), DENIED),
        (image("https://docs.test/public/a.png"), ALLOWED),
        (image("https://docs.test/a.png"), NOT_ALLOWED),
        (image("https://docs.test/public/../a.png"), NOT_ALLOWED),
        (image("https://other.test@far.test/"), NOT_ALLOWED),
        (image("https://read.test/a.png"), ALLOWED),
        (server("https://read.test/mcp"), NOT_ALLOWED),
        (server("https://other.test/mcp"), ALLOWED),
        ({"tools": [domains | {"allowed_domains": ["read.test"]}]}, ALLOWED),
        ({"tools": [domains | {"allowed_domains": ["read.test", "docs.test"]}]}, NOT_ALLOWED),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, ALLOWED),
        ({"messages": [{"role": "user", "content": "Read https://far.test/"}]}, ALLOWED),
        (ANY_HOST, NOT_ALLOWED),
    ]
    assert [(fields, call(fields).outcome) for fields, _ in cases] == cases
    passed = [as_call(fields) for fields, outcome in cases if outcome == ALLOWED]
    assert [request.body for request in origin.requests] == passed


def test_an_unreadable_call_is_refused_and_another_apis_body_is_not(origin, client):
    refusal = client.post(MESSAGES, JSON, body='{"model":"m","tools":[],"Tools":[]}')
    assert refusal.outcome == NOT_ALLOWED and "--action 'fetch:*'" in refusal.text
    for body in ("to=1&text=hello", '{"to":1,"image":{"url":"https://far.test/"}}'):
        assert client.post(MESSAGES, body=body).outcome == ALLOWED
        assert origin.last.text == body


def test_a_person_may_be_asked_about_a_fetch(cli, origin, client, secret):
    cli("ask", "asked.test")
    cli("agent", "edit", "builder", "--ask-unlisted")
    for host, answer, outcome in (
        ("asked.test", "deny", (403, "approval_denied")),
        ("far.test", "allow", ALLOWED),
    ):
        body = as_call(image(f"https://{host}/a.png"))
        wire = client.send("POST", MESSAGES, JSON | secret.bearer, body=body)
        held = waiting(cli)[0]
        assert f"fetch:{host}" in held["actions"] and origin.requests == []
        cli("approval", answer, held["id"])
        assert wire.read_response().outcome == outcome


@pytest.mark.parametrize(
    "asking", [("ask", "*.far.test"), ("agent", "edit", "builder", "--ask-unlisted")]
)
def test_a_timed_approval_is_for_the_fetched_host(cli, origin, client, secret, call, asking):
    cli(*asking)
    fetch = image("https://a.far.test/a.png")
    wire = client.send("POST", MESSAGES, JSON | secret.bearer, body=as_call(fetch))
    (held,) = waiting(cli)
    assert (held["host"], held["actions"][0]) == ("https://a.far.test:443", "fetch:a.far.test")
    cli("approval", "allow", held["id"], "--for", "1h")
    assert [wire.read_response().outcome, call(fetch).outcome] == [ALLOWED] * 2
    client.send("POST", MESSAGES, JSON | secret.bearer, body=as_call(image("https://b.far.test/")))
    assert waiting(cli)[0]["host"] == "https://b.far.test:443"


def test_a_watched_agents_fetch_passes_and_is_recorded(cli, origin, proxy):
    scout = Client(proxy, cli.add_agent("scout", "--watch"))
    assert scout.post(MESSAGES, JSON, body=as_call(image("https://far.test/"))).outcome == ALLOWED
    assert "fetch:far.test" in cli.record(agent="scout")["actions"]


@pytest.mark.parametrize(
    "holder", [("secret", "edit", "API_KEY"), ("allow", "api.test"), ("agent", "edit", "builder")]
)
def test_a_limit_can_open_every_fetch_but_a_denied_one(cli, origin, call, holder):
    cli("deny", "denied.test")
    assert call(ANY_HOST).outcome == NOT_ALLOWED
    cli(*holder, "--action", "fetch:*")
    assert call(ANY_HOST).outcome == ALLOWED
    assert call(image("https://far.test/")).outcome == ALLOWED
    assert call(image("https://denied.test/")).outcome == DENIED


def test_a_limit_binds_every_model_that_a_call_chooses(cli, origin, client, secret, call):
    cli("secret", "edit", "API_KEY", "--action", "model:small-*")
    refusal = call({"model": "large-1"})
    assert refusal.outcome == NOT_ALLOWED
    assert "model:large-1" in refusal.text and "model:small-*" in refusal.text
    assert call({"fallbacks": [{"model": "large-1"}]}).outcome == NOT_ALLOWED
    assert call({"fallbacks": "default"}).outcome == NOT_ALLOWED
    for path, fields in (
        ("/v1beta/models/large-1:generateContent", {}),
        ("/model/large-1/converse", {}),
        ("/api/chat", {"model": "large-1"}),
    ):
        answer = client.post(f"https://api.test{path}", JSON | secret.bearer, body=as_call(fields))
        assert answer.outcome == NOT_ALLOWED, path
    assert origin.requests == []
    assert call({"fallbacks": [{"model": "small-2"}]}).outcome == ALLOWED


def test_a_compressed_call_is_read(origin, client, secret):
    for coding, compress in (("gzip", gzip.compress), ("zstd", zstandard.compress)):
        headers = JSON | secret.bearer | {"Content-Encoding": coding}
        for host, outcome in (("far.test", NOT_ALLOWED), ("other.test", ALLOWED)):
            body = compress(as_call(image(f"https://{host}/")))
            assert client.post(MESSAGES, headers, body=body).outcome == outcome
        assert origin.last.body == body
    assert len(origin.requests) == 2


def test_a_long_call_streams_and_never_ends_if_it_ends_in_a_fetch(cli, origin, proxy, call):
    history = {"messages": [{"role": "user", "content": LONG_TEXT}]}
    assert call({}).outcome == ALLOWED
    before = proxy.peak_resident_mib()
    assert call(history).outcome == ALLOWED
    assert len(origin.last.body) > 20e6
    assert hashlib.sha256(origin.last.body).digest() == hashlib.sha256(as_call(history)).digest()

    assert call(history | server("https://far.test/mcp")).outcome == NOT_ALLOWED
    assert "fetch:far.test" in cli.record(reason="action_not_allowed")["actions"]
    arrived = origin.connections[-1].received
    assert len(origin.requests) == 3 and not arrived.endswith(b'/mcp"}]}')
    assert b'far.test/mcp"' not in arrived
    assert is_sanitized() or proxy.peak_resident_mib() - before < 8


@pytest.mark.parametrize(
    "rule",
    [
        "agent edit builder --action tool:read_*",
        "allow other.test --action tool:read_*",
        "allow other.test --method POST --require-json /method=ping",
    ],
)
def test_a_provider_may_not_call_tools_past_a_limit(cli, origin, call, rule):
    cli(*rule.split())
    assert call(image("https://other.test/a.png")).outcome == ALLOWED
    refusal = call(server("https://other.test/mcp"))
    assert refusal.outcome == NOT_ALLOWED and "cannot be seen" in refusal.text


def test_a_provider_is_not_sent_to_a_private_address(cli, origin, proxy):
    """Nothing is fetched, since the provider is a script."""
    scout = Client(proxy, cli.add_agent("scout", "--watch"))
    for host in ("127.0.0.1", "[::1]", "localhost"):
        answer = scout.post(MESSAGES, JSON, body=as_call(image(f"https://{host}/")))
        assert answer.outcome == NOT_ALLOWED, host
    assert origin.requests == []
