"""Any method and any target that servers accept go through, alike in both versions of HTTP."""

import json

import pytest

from support.client import Client
from support.console import Console
from support.http2 import Http2Client, Http2Origin
from support.origin import Origin
from support.wire import message, pairs

METHODS = ["LIST", "PURGE", "QUERY", "M-SEARCH", "VERSION-CONTROL", "X_1", "get", "1UP", "!#~"]
METHODS += ["PRI", "DESCRIBE", "L" * 300]
TARGETS = [
    b"/s?q=caf\xc3\xa9",
    b"/caf\xc3\xa9/caf\xe9?\xff=\x80",
    b'/{}|^[]"<>\\`?{}|^[]"<>\\`',
    b"/100%?%zz=%",
    b"//a//;b=c",
    b"/a#b",
    b"/a?b#c?d",
    b"/?",
    b"/" + b"a" * 30_000,
]
LINES = [(each, b"/") for each in METHODS] + [("GET", each) for each in TARGETS]


def ask(wire, method, target, host="api.test", headers=None):
    wire.send(
        message(b"%s %s HTTP/1.1" % (method.encode(), target), [("Host", host), *pairs(headers)])
    )
    return wire.read_response()


def line_of(seen):
    start = getattr(seen, "start", None) or f"{seen[':method']} {seen[':path']}"
    method, target = start.split(" ")[:2]
    return method, target.encode("latin-1")


@pytest.mark.parametrize("kind", [Origin, Http2Origin])
def test_a_request_line_arrives_unchanged_with_its_swap(make_origin, request, secret, kind):
    origin = make_origin("api.test", kind=kind)
    client = request.getfixturevalue("client")
    wire, peer = client.tunnel(), Http2Client(client)
    for line in [*LINES, ("OPTIONS", b"*")]:
        assert ask(wire, *line, headers=secret.bearer).outcome == (200, None), line
        assert peer.ask(*line, secret.bearer).outcome == (200, None), line
        for seen in origin.requests[-2:]:
            assert (line_of(seen), seen["Authorization"]) == (line, f"Bearer {secret.value}")


def test_a_chunk_line_is_held_to_its_grammar(client, origin):
    start = message("POST / HTTP/1.1", {"Host": "api.test", "Transfer-Encoding": "chunked"})
    for line, status in [(b'1;a="b c";d', 200), (b"1 ", 400), (b"1;", 400), (b'1;a="b', 400)]:
        wire = client.tunnel()
        wire.send(start + line + b'\r\n"\r\n0\r\n\r\n')
        assert wire.read_response().status == status, line


def test_curl_lists_as_for_vault(client, origin):
    assert client.curl("--http1.1", "-X", "LIST", "https://api.test/v1/kv").stdout == b"ok"
    assert origin.last.start == "LIST /v1/kv HTTP/1.1"


def test_a_whole_url_takes_the_same_methods_and_targets(client, plain):
    wire = client.dial()
    cases = [(line, line[1]) for line in LINES]
    cases += [(("GET", b"?\xe9"), b"/?\xe9"), (("GET", b"#@a"), b"/#@a"), (("OPTIONS", b""), b"*")]
    for (method, rest), target in cases:
        reply = ask(wire, method, b"http://plain.test" + rest, "plain.test", client.credentials)
        assert (reply.status, line_of(plain.last)) == (200, (method, target))


def test_no_spelling_of_a_method_slips_past_a_rule(cli, client, origin, denied, secret):
    cli("deny", "api.test/kept", "--method", "DELETE,LIST")
    cli("allow", "denied.test", "--method", "GET")
    wire, narrow = client.tunnel(), client.tunnel("denied.test")
    for method in ("DELETE", "Delete", "delete", "list"):
        assert ask(wire, method, b"/kept").outcome == (403, "rule_denied")
    for method in ("get", "LIST", "X_1"):
        assert ask(narrow, method, b"/", "denied.test").status == 403
    assert ask(wire, "trace", b"/", headers=secret.bearer).status == 403
    assert origin.requests == denied.requests == []
    for host, status in [("api.test", 0), ("denied.test", 1)]:
        cli("check", "builder", "VERSION-CONTROL", f"https://{host}/", status=status)


def test_a_rule_names_any_registered_method(cli, client, origin, denied):
    methods = ("VERSION-CONTROL", "CHECKIN", "UPDATEREDIRECTREF")
    cli("deny", "api.test", "--method", ",".join(methods))
    cli("allow", "denied.test", "--method", "version-control")
    wire, narrow = client.tunnel(), client.tunnel("denied.test")
    for method in methods:
        assert ask(wire, method, b"/").status == 403
        assert ask(wire, "POST", b"/", headers={"X-HTTP-Method": method}).status == 403
        assert ask(wire, "POST", b"/?_method=" + method.encode()).status == 403
    assert ask(wire, "BASELINE-CONTROL", b"/").status == 200
    for method, status in [("VERSION-CONTROL", 200), ("VERSION", 403), ("BASELINE-CONTROL", 403)]:
        assert ask(narrow, method, b"/", "denied.test").status == status


def test_a_connection_that_may_have_become_a_tunnel_is_not_used_again(client, origin):
    wire = client.tunnel()
    assert [ask(wire, method, b"/").status for method in ("connect", "GET")] == [200, 200]
    assert len(origin.connections) == 2


def test_no_spelling_of_a_path_slips_past_a_rule(cli, client, origin):
    for path in ("caf%C3%A9", "th%c3%a9", "%E9t%E9", "admin"):
        cli("deny", f"api.test/{path}/**")
    cli("deny", "api.test/exact")
    wire, peer = client.tunnel(), Http2Client(client)
    for target in [
        b"/caf\xc3\xa9/a",
        b"/caf%c3\xa9/a",
        b"/th%C3%A9/a",
        b"/th\xc3\xa9/a",
        b"/\xe9t\xe9/a",
        b"/\xc0\xaeadmin/a",
        b"/exact#a",
        b"/open#/../admin/a",
    ]:
        refusals = [(403, "rule_denied"), (400, "ambiguous_path")]
        assert ask(wire, "GET", target).outcome in refusals, target
        assert peer.ask("GET", target).outcome in refusals, target
    assert origin.requests == []
    assert ask(wire, "GET", b"/open/caf\xc3\xa9").status == 200


def test_a_secret_in_an_odd_line_does_not_leave(client, other, secret):
    wire, value = client.tunnel("other.test"), secret.value
    for line in [
        (value, b"/"),
        ("GET", b"/#" + value.encode()),
        ("GET", b"/\xe9" + value.encode()),
    ]:
        assert ask(wire, *line, "other.test").outcome == (403, "secret_leak")
    assert other.requests == []


def test_raw_bytes_stay_text_wherever_they_are_shown(cli, agent, origin, serve):
    client = Client(serve("--console", "127.0.0.1:0"), agent)
    cli("allow", "denied.test/open")
    cli("deny", "other.test/a*")
    target = b'/a\xff\xc2\x9b2J\xe2\x80\xae"<b>\xc3'
    for host in ("api.test", "denied.test", "other.test", "unknown.test"):
        reply = ask(client.tunnel(host), "X`'|", target, host, {"Accept": "application/json"})
        assert reply.outcome[1] != "bad_request"
        if reply.status != 200:
            assert json.dumps(json.loads(reply.text), ensure_ascii=False).isprintable()
        assert cli.record(method="X`'|", host=host)["path"].startswith("/a")
    assert Console(cli).items("log?method=X%60'%7C") == cli.records(method="X`'|")
    url = "https://denied.test" + target.decode(errors="surrogateescape")
    for words in (["log"], ["log", "--json"], ["check", "builder", "GET", url]):
        result = cli(*words, status=None)
        assert (result.stdout + result.stderr).replace("\n", "").replace("\t", "").isprintable()
