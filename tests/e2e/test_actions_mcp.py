"""--action 'tool:...': which of an MCP server's tools an agent may call."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

from support.approvals import waiting

URL = "https://api.test/rpc"
JSON = {"Content-Type": "application/json"}
GZIP = {**JSON, "Content-Encoding": "gzip"}


def call(name, ident=1, **arguments):
    """The name and the id come last."""
    params = {"arguments": arguments, "name": name}
    return {"jsonrpc": "2.0", "method": "tools/call", "params": params, "id": ident}


def refusal_in(reply, reason="action_not_allowed"):
    assert reply.outcome == (200, reason)
    answer = reply.json()
    assert answer["result"]["isError"]
    assert reason in answer["result"]["content"][0]["text"]
    return answer["id"]


def test_a_limit_lets_only_its_tools_be_called(cli, client, origin):
    cli("allow", "api.test", "--action", "tool:read_*")
    good, bad = json.dumps(call("read_file")), json.dumps(call("delete_file", "x"))
    assert refusal_in(client.post(URL, JSON, body=bad)) == "x"
    assert refusal_in(client.post(URL, GZIP, body=gzip.compress(bad.encode()))) == "x"
    assert refusal_in(client.post(URL, {"Content-Type": "text/plain"}, chunks=[bad])) == "x"
    assert refusal_in(client.post(URL, {**JSON, "Mcp-Name": "delete_file"}, body=good)) == 1
    twice = good.replace('"name"', '"Name": "delete_file", "name"')
    assert refusal_in(client.post(URL, JSON, body=twice)) == 1
    assert client.post(URL, JSON, body=good + bad).outcome == (403, "action_not_allowed")
    batch = client.post(URL, JSON, body=f"[{good}, {bad}]").json()
    assert [(each["id"], each["result"]["isError"]) for each in batch] == [(1, True), ("x", True)]
    assert origin.requests == []

    listing = '{"jsonrpc": "2.0", "id": 2, "method": "tools/list"}'
    for headers, body in [(JSON, listing), (JSON, good), (GZIP, gzip.compress(good.encode()))]:
        assert client.post(URL, headers, body=body).outcome == (200, None)
    assert origin.requests[1].text == good
    assert cli.record(verdict="allowed", actions=["tool:read_file"])


def test_a_name_after_long_arguments_is_judged_before_the_body_is_whole(cli, client, origin):
    cli("deny", "api.test", "--action", "tool:delete_*")
    content = random.randbytes(1 << 20).hex()
    bad = json.dumps(call("delete_file", 7, content=content)).encode()
    assert refusal_in(client.post(URL, JSON, body=bad), "rule_denied") == 7
    assert refusal_in(client.post(URL, GZIP, body=gzip.compress(bad, 1)), "rule_denied") == 7
    origin.wait_until_all_closed()
    assert b"delete_file" not in origin.received
    assert not any(request.complete for request in origin.requests)

    good = json.dumps(call("write_file", content=content))
    assert client.post(URL, JSON, body=good).outcome == (200, None)
    assert origin.last.text == good


def test_a_name_before_long_arguments_can_be_put_to_a_person(cli, client, origin):
    cli("ask", "api.test", "--action", "tool:delete_*")
    params = {"name": "delete_file", "arguments": {"why": "x" * (2 << 20)}}
    body = json.dumps({"id": 1, "method": "tools/call", "params": params})
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(client.post, URL, JSON, body=body)
        (held,) = waiting(cli)
        assert (held["actions"], origin.connections) == (["tool:delete_file"], [])
        cli("approval", "allow", held["id"])
        assert reply.result().outcome == (200, None)
    assert origin.last.text == body


def test_without_a_rule_calls_are_recorded_and_all_pass(cli, client, origin):
    assert client.post(URL, JSON, body=json.dumps(call("search"))).outcome == (200, None)
    assert client.post("https://api.test/mcp", JSON, body="{oops").outcome == (200, None)
    assert cli.record(path="/rpc")["actions"] == ["tool:search"]
    assert cli.record(path="/mcp")["actions"] == []

    late = dict(reversed(call("write", content="x" * 500).items()))
    del late["id"]
    client.post("https://api.test/late", JSON, body=json.dumps(late, indent=2))
    client.post("https://api.test/streamed", JSON, chunks=list(json.dumps(call("write"))))
    for path in ["/late", "/streamed"]:
        assert cli.record(path=path)["actions"] == ["tool:write"]
