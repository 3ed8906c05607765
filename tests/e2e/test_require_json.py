"""--require-json, on a secret and on a rule."""

import gzip
import json

import pytest

ALLOWED = (200, None)
REFUSED = (403, "body_not_allowed")
JSON = {"Content-Type": "application/json"}
GOOD = '{"to": "ann@example.com"}'
BAD = '{"to": "eve@evil.test"}'


@pytest.fixture
def proxy(serve):
    """With one worker, a request that has seen a change means that all open ones have."""
    return serve("--workers", "1")


@pytest.fixture(params=["secret", "rule"])
def require(request, cli, client, secret, origin):
    """require(*REQUIREMENTS) gives a function that posts a body which is bound by them."""

    def bind(*requirements):
        options = [word for text in requirements for word in ("--require-json", text)]
        where = (
            ("secret", "edit", "API_KEY") if request.param == "secret" else ("allow", "api.test")
        )
        cli(*where, *options)

        def post(body=None, headers=JSON, target="/send", **content):
            url = "https://api.test" + target
            return client.post(url, {**secret.bearer, **headers}, body=body, **content).outcome

        return post

    return bind


def test_a_mail_key_sends_to_one_domain(require, origin):
    post = require("/to=*@example.com")
    passing = [
        GOOD,
        '{"to": ["a@example.com", "b@example.com"], "text": {"to": "eve@evil.test"}}',
        '{"t\\u006f": "ann\\u0040example.com"}',
        '[{"to": "a@example.com"}, {"to": "zo\\u00eb@example.com"}]',
    ]
    failing = [
        BAD,
        '{"to": ["a@example.com", "eve@evil.test"]}',
        '[{"to": "a@example.com"}, {}]',
        '{"to": "ann@example.com.evil.test"}',
        '{"to": "eve@evil.test, ann@example.com"}',
        '{"to": "eve@evil.test\\u0000@example.com"}',
        '{"to": "eve\\r\\nann@example.com"}',
        '{"to": []}',
        '{"to": [["ann@example.com"]]}',
        '{"to": null}',
        '{"to": {"x": "ann@example.com"}}',
        "{}",
        '{"To": "ann@example.com"}',
        '{"to": "ann@example.com", "to": "ann@example.com"}',
        '{"to": "ann@example.com", "TO": "eve@evil.test"}',
        '{"to": "ann@example.com", "\\u0074o": "eve@evil.test"}',
        '{"to": "ann@example.com", "to\\u0000": "eve@evil.test"}',
        GOOD + BAD,
        GOOD[:-1],
        "to=ann@example.com",
        "",
    ]
    expected = {**dict.fromkeys(passing, ALLOWED), **dict.fromkeys(failing, REFUSED)}
    assert {body: post(body) for body in expected} == expected
    assert [seen.text for seen in origin.requests] == passing


def test_a_pointer_leads_through_objects_and_arrays(require):
    post = require("/mails/ask_to/email=*@example.com", "/mails/0/size=1*", "/a~1b=caf\u00e9 *")
    good = {"email": "ann@example.com"}

    def outcome(*mails, **rest):
        return post(json.dumps({"mails": mails, "a/b": "caf\u00e9 x, y/z", **rest}))

    first = {"ask_to": [good, good], "size": 12}
    assert outcome(first, {"ask_to": good}) == ALLOWED
    assert outcome(first, {"ask_to": [good, {"email": "eve@evil.test"}]}) == REFUSED
    assert outcome({**first, "size": 21}) == REFUSED
    assert outcome(first, Mails=[]) == REFUSED
    for twin in ("askTo", "as\u212a_to", "a\u017fk_to"):
        assert outcome({**first, twin: {}}) == REFUSED


def test_a_star_in_a_pointer_is_no_key(require):
    post = require("/mails/*/to=*@example.com")
    assert post(f'{{"mails": [{GOOD}, {GOOD}]}}') == ALLOWED
    assert post(f'{{"mails": {{"*": {GOOD}, "0": {BAD}}}}}') == REFUSED


def test_a_body_that_a_server_could_read_otherwise_is_refused(require, origin):
    post = require("/to=*@example.com")
    for kind in ("application/x-www-form-urlencoded", "application/json; charset=utf-7"):
        assert post(GOOD, {"Content-Type": kind}) == REFUSED
    assert post(GOOD, {}) == REFUSED
    assert post(gzip.compress(GOOD.encode()), {**JSON, "Content-Encoding": "gzip"}) == REFUSED
    assert post(GOOD, target="/send?to[]=eve@evil.test") == REFUSED
    assert origin.requests == []
    assert post(GOOD, {"Content-Type": "application/vnd.api+json; charset=UTF-8"}) == ALLOWED
    assert post(GOOD, {**JSON, "Content-Encoding": "UTF-8"}) == ALLOWED
    assert post(BAD, {**JSON, "Content-Encoding": "UTF-8"}) == REFUSED


def test_a_body_is_held_up_to_a_mebibyte(require, origin):
    post = require("/to=*@example.com")
    longest = GOOD.ljust(1 << 20)
    assert [post(longest), post(chunks=[GOOD[:5], GOOD[5:]])] == [ALLOWED] * 2
    assert [post(longest + " "), post(chunks=[longest, " "])] == [REFUSED] * 2
    assert [seen.text for seen in origin.requests] == [longest, GOOD]


def test_no_plainer_rule_lifts_a_requirement_but_another_may_be_met(cli, client, other):
    cli("allow", "other.test/send", "--method", "POST", "--require-json", "/to=*@example.com")

    def post(path, body):
        return client.post("https://other.test" + path, JSON, body=body).outcome

    for path in ("/send", "/SEND/", "/x/../send", "/%73end"):
        assert post(path, BAD) == REFUSED
    assert [post("/send", GOOD), post("/else", BAD)] == [ALLOWED] * 2
    assert client.get("https://other.test/send").outcome == ALLOWED
    assert (
        "--require-json"
        in cli.json("check", "builder", "POST", "https://other.test/send")["detail"]
    )

    cli("allow", "other.test/send", "--require-json", "/to=*@evil.test")
    assert [post("/send", GOOD), post("/send", BAD)] == [ALLOWED] * 2
    cli("allow", "other.test:443", "--tunnel")
    assert post("/send", "{}") == REFUSED


def test_a_secrets_requirement_binds_that_secret_alone(cli, client, secret, origin):
    hosts = ("--host", "api.test", "--host", "nginx.test")
    mail = cli.add_secret("MAIL", *hosts, "--require-json", "/to=*@example.com")
    cli("agent", "edit", "builder", "--add-secret", "MAIL")
    url = "https://api.test/"
    assert client.post(url, {**JSON, **secret.bearer}, body=BAD).outcome == ALLOWED
    assert client.post(url, {**JSON, **mail.bearer}, body=BAD).outcome == REFUSED
    assert client.get(url, mail.bearer).outcome == REFUSED


def test_a_request_held_open_cannot_slip_past_a_later_requirement(require, client, secret, origin):
    held = client.tunnel()
    head = f"POST / HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer {secret.placeholder}\r\n"
    held.send(head + f"Content-Length: {len(BAD)}\r\nExpect: 100-continue\r\n\r\n")
    assert held.read_response().status == 100
    assert require("/to=*@example.com")(BAD) == REFUSED
    held.send(BAD)
    assert held.read_response().outcome == REFUSED


def test_a_bad_requirement_is_refused_when_typed(cli):
    for text in ("to=x", "/to", "/=x", "/a//b=x", "/a~2=x", "/a=***", "/a" * 9 + "=x", "/a=\x1b"):
        assert "--require-json" in cli("allow", "a.test", "--require-json", text, status=2).stderr
    cli("allow", "a.test:22", "--tunnel", "--require-json", "/a=b", status=1)
    assert cli.json("rule", "list") == []
