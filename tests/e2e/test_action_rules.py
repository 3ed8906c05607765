"""How rules on actions combine, and hold over time. MCP's calls stand for any action here."""

import gzip
import json
import time

import brotli
import pytest

from support import wait_for
from support.approvals import waiting
from support.client import Client
from support.clock import Clock
from support.wire import LAST_CHUNK, chunk, request, response

URL = "https://api.test/mcp"
JSON = {"Content-Type": "application/json"}
CHUNKED = JSON | {"Transfer-Encoding": "chunked"}
MIB = 1024 * 1024
REVIEW_INTERVAL = 0.5


def call(name, padding=0):
    """The name comes after the padding."""
    params = {"arguments": {"text": "x" * padding}, "name": name}
    return json.dumps({"jsonrpc": "2.0", "method": "tools/call", "params": params, "id": 7})


def batch(*calls):
    return f"[{','.join(calls)}]"


@pytest.fixture
def proxy(serve):
    """With one worker, a request that has seen a change means that all open ones have."""
    return serve("--workers", "1")


@pytest.fixture
def post(client, secret, origin):
    """Gives the reason for which a body is refused, or None."""

    def send(body, headers=secret.bearer, url=URL):
        return client.post(url, JSON | headers, body=body).outcome[1]

    return send


def test_every_limit_binds_and_no_plainer_rule_lifts_one(cli, post):
    cli("allow", "api.test")
    cli("secret", "edit", "API_KEY", "--action", "tool:a*", "--action", "push:main")
    cli("agent", "edit", "builder", "--action", "tool:*z")
    cli("allow", "api.test/mcp", "--action", "tool:*1*")
    cli("allow", "api.test/mcp", "--action", "tool:*2*")
    cli("allow", "api.test/mcp", "--action", "model:other")
    assert [post(call(name)) for name in ("a1z", "a2z")] == [None, None]
    for name in ("b1z", "a1y", "a3z", "A1z"):
        assert post(call(name)) == "action_not_allowed", name
    assert post(batch(call("a1z"), call("a3z"))) == "action_not_allowed"

    # A secret's limit is for the requests that carry it, and a rule's for those that it covers.
    assert post(call("b1z"), headers={}) is None
    assert post(call("a3z"), url="https://api.test/other") is None
    for name in ("a1z", "a3z"):
        assert post(call(name), url="https://api.test/MCP/") == "action_not_allowed"


def test_a_deny_is_narrowed_and_closes_broadly(cli, post, origin):
    cli("deny", "api.test", "--action", "tool:delete_*")
    assert [post(call("read")), post('{"other": "api"}')] == [None, None]
    assert [post(call("delete_all")), post(call("Delete_all"))] == ["rule_denied"] * 2
    assert post(call("read").replace('"name"', '"Name"')) == "rule_denied"
    assert len(origin.requests) == 2


def test_an_ask_with_actions_opens_nothing(cli, client, denied):
    cli("ask", "denied.test", "--action", "tool:*")
    answer = client.post("https://denied.test/mcp", JSON, body=call("read"))
    assert answer.outcome == (403, "host_not_allowed")
    assert denied.connections == []


def test_an_action_that_the_approver_was_not_shown_does_not_pass(cli, client, secret, origin):
    cli("ask", "api.test", "--action", "tool:delete_*")
    body = batch(call("delete_tmp"), call("delete_all", 2 * MIB)).encode()
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    wire.send(chunk(body[: MIB + 1000]))
    (held,) = waiting(cli)
    assert held["actions"] == ["tool:delete_tmp"]
    cli("approval", "allow", held["id"])
    wire.send(chunk(body[MIB + 1000 :]) + LAST_CHUNK)
    answer = wire.read_response()
    assert answer.outcome == (200, "rule_denied")
    assert "too late" in answer.text
    assert b"delete_all" not in origin.received
    assert cli.record(id=held["id"])["actions"] == ["tool:delete_tmp", "tool:delete_all"]


def test_a_yes_to_all_of_a_request_covers_its_late_actions(cli, client, secret, origin):
    cli("ask", "api.test")
    body = call("read", 2 * MIB).encode()
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    wire.send(chunk(body[: MIB + 1000]))
    cli("approval", "allow", waiting(cli)[0]["id"])
    wire.send(chunk(body[MIB + 1000 :]) + LAST_CHUNK)
    assert wire.read_response().outcome == (200, None)
    assert origin.last.body == body


def test_a_timed_approval_covers_only_its_rule(cli, client, secret, post):
    cli("ask", "api.test", "--action", "tool:delete_*")
    cli("ask", "api.test", "--action", "tool:pay")
    wire = client.send("POST", URL, JSON | secret.bearer, body=call("delete_a"))
    cli("approval", "allow", waiting(cli)[0]["id"], "--for", "1h")
    assert wire.read_response().outcome == (200, None)
    assert post(call("delete_b")) is None
    wire = client.send("POST", URL, JSON | secret.bearer, body=batch(call("delete_c"), call("pay")))
    cli("approval", "deny", waiting(cli)[0]["id"])
    assert wire.read_response().outcome == (200, "approval_denied")


def test_a_new_rule_ends_a_body_that_nobody_was_reading(cli, client, secret, origin):
    body = call("delete_all", 100_000).encode()
    wire = client.send("POST", "https://api.test/x", CHUNKED | secret.bearer)
    wire.send(chunk(b" " * 1000 + body[:90_000]))
    wait_for(lambda: origin.requests, "the head")
    cli("deny", "api.test", "--action", "tool:delete_*")
    assert wire.read_response().outcome == (403, "rule_denied")


def test_a_new_limit_ends_the_answer_to_an_action_that_it_forbids(cli, client, secret, origin):
    @origin.script
    def endless(asked, wire):
        wire.read_body(asked)
        wire.send(response(200, {"Transfer-Encoding": "chunked"}) + chunk(b"data: one\n\n"))
        wire.read_to_end()

    wires = [client.send("POST", URL, JSON | secret.bearer, body=call(name)) for name in "ab"]
    for wire in wires:
        wire.read_head()
    cli("secret", "edit", "API_KEY", "--action", "tool:a")
    assert cli.record(actions=["tool:b"])["reason"] == "action_not_allowed"
    assert [record["verdict"] for record in cli.records(actions=["tool:a"])] == ["incomplete"]


def test_a_whole_value_is_judged_though_its_body_never_ends(cli, client, secret, origin):
    cli("deny", "api.test", "--action", "tool:delete_*")
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    wire.send(chunk(call("delete_all", 2 * MIB).encode()))
    wait_for(lambda: origin.connections and origin.ended, "the origin to be cut off")
    assert b"delete_all" not in origin.received
    wire.send(LAST_CHUNK)
    assert wire.read_response().json()["id"] == 7


def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(cli, client, secret, origin):
    cli("secret", "edit", "API_KEY", "--action", "tool:read")
    body = call("write", 100_000)
    head = JSON | secret.bearer | {"Expect": "100-continue", "Content-Length": len(body)}
    wire = client.tunnel()
    wire.send(request("POST", "/mcp", "api.test", head))
    assert wire.read_head().status == 100
    wire.send(body.encode())
    assert wire.read_response().outcome == (200, "action_not_allowed")
    assert origin.connections == []


def stored_in_brotli(header, text):
    """One block that is not compressed, and an empty last one."""
    coded = header + text.encode() + b"\x03"
    assert brotli.decompress(coded) == text.encode()
    return coded


def test_compressed_bytes_that_a_server_could_read_as_they_are_cannot_be_told(cli, post, secret):
    cli("secret", "edit", "API_KEY", "--action", "tool:read")
    coded = secret.bearer | {"Content-Encoding": "br"}
    assert post(brotli.compress(call("read").encode()), coded) is None
    text = '{"method":"tools/call","params":{"name":"read"},"id":1}'
    as_json = stored_in_brotli(b'\t"\x80', text.ljust(69))
    as_packet = stored_in_brotli(b"0\x04\x10", text.ljust(68))
    assert [post(as_json, coded), post(as_packet, coded)] == ["action_not_allowed"] * 2


def test_an_action_is_masked_in_the_record(cli, post):
    short = cli.add_secret("PIN", "--guard-only", value="hunter2hunter")
    assert post(call(f"say_{short.value}")) is None
    (action,) = cli.record(path="/mcp")["actions"]
    assert action.startswith("tool:say_")
    assert short.value not in action


def test_an_upload_in_parts_is_graphql_only_if_a_part_could_be(cli, post, secret):
    cli("secret", "edit", "API_KEY", "--action", "query:*")
    headers = secret.bearer | {"Content-Type": "multipart/form-data; boundary=xyz"}

    def upload(name, quote='"', url="https://api.test/files"):
        head = f"Content-Disposition: form-data; name={quote}{name}{quote}"
        return post(f"--xyz\r\n{head}\r\n\r\n{'{ a }' * 9000}\r\n--xyz--\r\n", headers, url)

    assert upload("file") is None
    refused = [upload("operations"), upload("Query"), upload("query", quote="'")]
    refused.append(upload("file", url="https://api.test/graphql"))
    assert refused == ["action_not_allowed"] * 4


@pytest.mark.parametrize("pause", [0, 3])
def test_whoever_is_asked_about_a_request_is_shown_its_actions(
    cli, agent, secret, origin, serve, pause
):
    clock = Clock(cli, steady=True)
    cli("ask", "api.test")
    head = CHUNKED | secret.bearer | {"Expect": "100-continue"}
    wire = Client(serve(), agent).send("POST", URL, head)
    assert wire.read_head().status == 100
    if pause:
        clock.set(seconds=pause)
        time.sleep(REVIEW_INTERVAL)
    wire.send(chunk(call("delete_all").encode()) + LAST_CHUNK)
    assert waiting(cli)[0]["actions"] == ["tool:delete_all"]


def test_a_refusal_is_recorded_though_the_client_leaves_before_it_is_told(
    cli, client, secret, origin
):
    cli("deny", "api.test", "--action", "tool:delete_*")
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    wire.send(chunk(call("delete_all", 2 * MIB).encode()))
    wait_for(lambda: origin.connections and origin.ended, "the origin to be cut off")
    wire.reset()
    wait_for(lambda: cli.record(path="/mcp")["verdict"] != "incomplete", "the record")
    record = cli.record(path="/mcp")
    assert (record["verdict"], record["reason"]) == ("refused", "rule_denied")


def test_compression_hides_no_call_at_an_unknown_route(cli, post, secret, origin):
    cli("agent", "edit", "builder", "--action", "tool:read", "--action", "model:small")
    coded = secret.bearer | {"Content-Encoding": "gzip"}
    for text in (call("write"), json.dumps({"model": "large", "messages": []})):
        body = gzip.compress(text.encode())
        assert post(body, coded, "https://api.test/api/chat") == "action_not_allowed"
    assert origin.requests == []


def test_a_stream_that_awaits_its_answer_goes_on_and_is_still_judged(cli, client, secret, origin):
    @origin.script
    def eager(asked, wire):
        wire.send(response(200, {"Transfer-Encoding": "chunked"}) + chunk(b"Go on"))
        wire.read_to_end()

    cli("deny", "api.test", "--action", "tool:delete_*")
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    assert wire.read_head().status == 200
    wire.send(chunk(call("delete_all").encode() + b" " * 9999))
    assert cli.record(reason="rule_denied")["actions"] == ["tool:delete_all"]
    assert b"delete_all" not in origin.received


def test_an_allow_limits_and_admits_only_its_own_methods(cli, post):
    cli("allow", "api.test", "--method", "PUT", "--action", "tool:put")
    assert post(call("read")) is None
    cli("allow", "api.test", "--method", "POST", "--action", "tool:read")
    assert [post(call("read")), post(call("put"))] == [None, "action_not_allowed"]
    both = {"X-HTTP-Method-Override": "PUT"}
    cli("allow", "api.test")
    assert post(call("put"), both) == "action_not_allowed"


def test_a_yes_to_all_of_a_request_covers_no_late_action_with_an_ask_of_its_own(
    cli, client, secret, origin
):
    cli("ask", "api.test")
    cli("ask", "api.test", "--action", "tool:delete_*")
    body = call("delete_all", 2 * MIB).encode()
    wire = client.send("POST", URL, CHUNKED | secret.bearer)
    wire.send(chunk(body[: MIB + 1000]))
    cli("approval", "allow", waiting(cli)[0]["id"])
    wire.send(chunk(body[MIB + 1000 :]) + LAST_CHUNK)
    assert wire.read_response().outcome == (200, "rule_denied")
