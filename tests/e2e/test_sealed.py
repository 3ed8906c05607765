"""Sealed secrets: who may use one, where it may go, and that the usual guards hold."""

import base64
import json

import pytest

from support import made_up_secret, wait_for
from support.cli import basic
from support.client import Client
from support.sealed import Keys, bearer_auth, start, tokenizer
from support.wire import request, response

URL = "http://api.test/v1"
OK = (200, None)
MISDIRECTED = (400, "sealed_secret_misdirected")
INVALID = (502, "sealed_secret_invalid")
UNKNOWN = (407, "unauthenticated")


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path)


@pytest.fixture
def fly(serve, keys, origin, other):
    return start(serve, keys)


@pytest.fixture
def token(witness):
    return witness.guard(made_up_secret())


@pytest.fixture
def seal(keys, token):
    return lambda **members: tokenizer(keys.seal(inject_processor={"token": token}, **members))


def test_curl_as_the_tokenizer_s_manual_uses_it(cli, fly, origin, seal, token):
    fly.environment = cli.bare_environment
    box = seal(**bearer_auth("trustno1"))["Proxy-Tokenizer"]
    headers = ("-H", f"Proxy-Tokenizer: {box}", "-H", "Proxy-Authorization: Bearer trustno1")
    assert fly.curl("-x", fly.proxy.endpoint, *headers, URL).stdout == b"ok"
    assert origin.server_names == ["api.test"]
    assert origin.last["Authorization"] == f"Bearer {token}"
    assert b"proxy-" not in origin.received.lower()
    record = cli.record(path="/v1")
    assert (record["agent"], record["rule"]) == ("(sealed)", "sealed")
    assert (record["scheme"], record["port"], record["verdict"]) == ("https", 443, "allowed")
    assert record["secrets"][0].endswith("/inject_processor")


def test_bearer_auth(fly, origin, seal):
    sealed = list(seal(**bearer_auth("p w/d")).items())
    good = ["Bearer p w/d", "FlyV1 p w/d", basic("any", "p w/d"), basic("", "p+w%2Fd")]
    for offer in good:
        offers = [("Proxy-Authorization", "Bearer wrong"), ("Proxy-Authorization", offer)]
        assert fly.get(URL, sealed + offers).outcome == OK
    assert fly.get(URL, sealed).outcome == UNKNOWN
    for offer in ["Bearer p w/", "Bearer", "Token p w/d", basic("p w/d", ""), "Basic !"]:
        assert fly.get(URL, [*sealed, ("Proxy-Authorization", offer)]).outcome == UNKNOWN
    assert len(origin.requests) == len(good)


def test_other_authorisers_are_named(fly, origin, seal):
    for name in ("macaroon_auth", "flyio_macaroon_auth", "fly_src_auth"):
        answer = fly.get(URL, seal(no_auth=None, **{name: {}}))
        assert answer.outcome == UNKNOWN
        assert f" {name}, is not supported".encode() in answer.body
    assert not origin.connections


def test_nothing_passes_without_a_secret_or_without_the_key(cli, serve, fly, origin, seal):
    cli("allow", "api.test")
    assert fly.get(URL).outcome == UNKNOWN
    assert Client(serve(), None).get(URL, seal()).outcome == UNKNOWN
    assert not origin.connections


def test_hosts(fly, origin, other, seal):
    admitted = [
        {"allowed_hosts": ["other.test", "API.test"]},
        {"allowed_hosts": None, "allowed_host_pattern": r"(?i)^(?:\w+)\.TEST$"},
        {"allowed_host_pattern": r"\.test$"},
    ]
    for limits in admitted:
        assert fly.get(URL, seal(**limits)).outcome == OK
    refused = [
        {"allowed_hosts": []},
        {"allowed_hosts": ["api.test:8443", "*.test", "test"]},
        {"allowed_hosts": None, "allowed_host_pattern": r"^other\.test$"},
        {"allowed_host_pattern": r"^other\."},
        {"allowed_hosts": ["other.test"], "allowed_host_pattern": "test"},
    ]
    for limits in refused:
        assert fly.get(URL, seal(**limits)).outcome == MISDIRECTED
    assert fly.get("http://other.test/", seal()).outcome == MISDIRECTED
    assert fly.get("http://api.test:8443/", seal()).outcome == MISDIRECTED
    internal = seal(allowed_hosts=["coatcheck.internal"])
    assert fly.get("http://coatcheck.internal/why", internal).outcome == MISDIRECTED
    assert (len(origin.requests), other.connections) == (len(admitted), [])


def test_another_port_is_kept(serve, keys, routes, origin, seal):
    routes.append(f"api.test:8443:{origin.endpoint}")
    answer = start(serve, keys).get("http://api.test:8443/", seal(allowed_hosts=["api.test:8443"]))
    assert (answer.outcome, origin.last["Host"]) == (OK, "api.test:8443")


def test_a_secret_with_no_hosts_needs_a_rule(cli, fly, origin, seal):
    anywhere = seal(allowed_hosts=None)
    answer = fly.get(URL, anywhere)
    assert answer.outcome == (403, "host_not_allowed")
    assert b"coatcheck allow" not in answer.body
    assert fly.get(URL, [*seal().items(), *anywhere.items()]).status == 403
    cli.add_secret("STORED", "--host", "api.test")
    granted = Client(fly.proxy, cli.add_agent("builder", "--secret", "STORED"))
    assert granted.get(URL, anywhere).outcome == (403, "host_not_allowed")
    assert not origin.connections
    cli("allow", "api.test")
    assert fly.get(URL, anywhere).outcome == OK


def test_watching_opens_no_host_to_a_secret_with_no_hosts(cli, fly, origin, seal):
    watched = Client(fly.proxy, cli.add_agent("scout", "--watch"))
    assert watched.get(URL, seal(allowed_hosts=None)).outcome == (403, "host_not_allowed")
    assert not origin.connections
    assert watched.get("https://api.test/").outcome == watched.get(URL, seal()).outcome == OK


def test_deny_rules_hold(cli, fly, origin, seal):
    cli("deny", "api.test/admin/**")
    assert fly.get("http://api.test/admin/x", seal()).outcome == (403, "rule_denied")
    assert fly.get("http://api.test/x/../admin/x", seal()).status in (400, 403)
    assert fly.request("TRACE", URL, seal()).outcome == MISDIRECTED
    assert not origin.connections


def test_ask_rules_hold(cli, fly, origin, seal, token):
    cli("ask", "api.test/v1")
    wire = fly.send("POST", URL, seal(), body="pay")
    held = wait_for(lambda: cli.json("approval", "list"))[0]
    assert (held["agent"], origin.connections) == ("(sealed)", [])
    cli("allow", "other.test")
    cli("approval", "allow", held["id"])
    assert wire.read_response().outcome == OK
    assert origin.last["Authorization"] == f"Bearer {token}"


def test_an_agent_stays_itself(cli, fly, origin, seal, token):
    agent = Client(fly.proxy, cli.add_agent("builder"))
    assert agent.get("https://api.test/tls", seal()).outcome == OK
    assert origin.last["Authorization"] == f"Bearer {token}"
    assert cli.record(path="/tls")["agent"] == "builder"
    cli("agent", "add", "local", "--keyless", "--from", "127.0.0.1")
    for name in ("builder", "local"):
        cli("deny", "api.test", "--agent", name)
    assert agent.get(URL, seal()).outcome == (403, "rule_denied")
    disguised = {**seal(**bearer_auth("pw")), "Proxy-Authorization": "Bearer pw"}
    assert fly.get(URL, disguised).outcome == (403, "rule_denied")


def test_the_address_guard_holds(cli, serve, keys, make_origin, authority, seal):
    origin = make_origin("localhost", routed=False)
    fly, host = start(serve, keys), f"localhost:{origin.port}"
    sealed = seal(allowed_hosts=[host])
    assert fly.get(f"http://{host}/", sealed).outcome == (403, "address_not_allowed")
    assert not origin.connections
    cli("allow", host, "--private")
    assert fly.get(f"http://{host}/", sealed).outcome == OK


def test_echoes_are_masked_and_leaks_refused(cli, fly, keys, origin, seal, token):
    @origin.answer
    def _(asked):
        echo = asked["Authorization"]
        return response(200, {"X-Echo": echo, "Set-Cookie": "a=b"}, body=echo)

    for value in (token, "hunter2x"):
        answer = fly.get(URL, tokenizer(keys.seal(inject_processor={"token": value})))
        assert (answer.status, answer["Set-Cookie"]) == (200, None)
        assert len(answer.body) == len(f"Bearer {value}")
        assert value not in answer["X-Echo"] + answer.body.decode()

    stored = cli.add_secret("STORED", "--guard-only")
    leak = (403, "secret_leak")
    assert fly.post(URL, seal(), body=stored.value).outcome == leak
    assert fly.get(f"{URL}?{token}", seal()).outcome == leak
    in_format = tokenizer(seal()["Proxy-Tokenizer"], fmt=f"{stored.value} %s")
    assert fly.get(URL, in_format).outcome == leak
    assert len(origin.requests) == 2


def test_a_stream_outlives_reviews_but_not_a_new_deny_rule(cli, fly, origin, seal):
    origin.script(lambda _, wire: wire.send(response(200, {"Content-Length": 99999999})))
    wire = fly.send("GET", URL, seal())
    assert wire.read_head().status == 200
    cli("allow", "other.test")
    assert fly.get("http://other.test/", seal(allowed_hosts=["other.test"])).outcome == OK
    cli("deny", "api.test")
    assert cli.record(path="/v1")["reason"] == "rule_denied"


def test_connect(fly, origin, seal, token):
    def inside(on_connect, on_request):
        wire = fly.dial()
        wire.send(request("CONNECT", "api.test:80", "api.test:80", on_connect))
        assert wire.read_head().outcome == OK
        for _ in range(2):
            wire.send(request("GET", "/", "api.test:80", on_request))
            yield wire.read_response("GET").outcome

    sealed, password = seal(**bearer_auth("pw")), {"Proxy-Authorization": "Bearer pw"}
    for split in [(sealed | password, {}), (password, sealed), ({}, sealed | password)]:
        assert list(inside(*split)) == [OK, OK]
    assert {(r["Host"], r["Authorization"]) for r in origin.requests} == {
        ("api.test", f"Bearer {token}")
    }
    assert next(inside({}, {})) == next(inside({}, sealed)) == UNKNOWN
    for authority, headers in [("api.test:80", sealed), ("api.test:443", {})]:
        wire = fly.dial()
        wire.send(request("CONNECT", authority, authority, headers))
        assert wire.read_head().outcome == UNKNOWN


def test_a_target_with_no_host_is_routed_by_the_host_header(fly, origin, seal):
    wire = fly.dial()
    wire.send(request("GET", "/direct", "api.test", seal()))
    assert (wire.read_response("GET").outcome, origin.last.target) == (OK, "/direct")


def test_bad_secrets(fly, keys, origin, seal, token, tmp_path_factory):
    inject = {"inject_processor": {"token": token}}
    good = keys.seal(**inject)
    nested = inject
    for _ in range(5):
        nested = {"multi_processor": [nested]}
    faults = {
        "not base64": "!!!!",
        "too short": "AAAA",
        "another key": Keys(tmp_path_factory.mktemp("keys")).seal(**inject),
        "damaged": base64.b64encode(base64.b64decode(good)[:-1]).decode(),
        "not a JSON object": keys.seal_bytes(token),
        "one authoriser": keys.seal(**inject, bearer_auth={"digest": ""}),
        "one processor": keys.seal(),
        "exactly one processor": keys.seal(**inject, inject_body_processor={"token": token}),
        "token is missing": keys.seal(inject_processor={}),
        "token must be text": keys.seal(inject_processor={"token": 1}),
        "control character": keys.seal(inject_processor={"token": f"{token}\r\nX: y"}),
        "16 KiB": keys.seal(inject_processor={"token": "x" * 17000}),
        "not a SHA-256": keys.seal(**inject, no_auth=None, bearer_auth={"digest": "AAAA"}),
        "not an array": keys.seal(**inject, allowed_hosts="api.test"),
        "regular expression": keys.seal(**inject, allowed_host_pattern="*.test"),
        "is empty": keys.seal(multi_processor=[]),
        "nested": keys.seal(**nested),
    }
    for words, box in faults.items():
        answer = fly.get(URL, tokenizer(box))
        assert (answer.outcome, words.encode() in answer.body) == (INVALID, True), words
    crowded = keys.seal(multi_processor=[inject] * 9)
    for value in ("", f"{good}; nonsense", f"{good}; []", f'{good}; {{"dst": 1}}', crowded):
        assert fly.get(URL, tokenizer(value)).outcome == (400, "bad_request")
    assert not origin.connections


def test_json_is_read_as_go_reads_it(fly, keys, origin, token):
    members = {"Inject_Processor": {"TOKEN": token}, "No_Auth": {}, "bearer_auth": None, "new": 1}
    box = keys.seal_bytes(json.dumps({**members, "allowed_hosts": ["api.test"]}, indent=2))
    assert fly.get(URL, tokenizer(box)).outcome == OK
    assert origin.last["Authorization"] == f"Bearer {token}"


def test_seal_a_token(cli, fly, keys, origin, token, tmp_path):
    (tmp_path / "password").write_bytes(b"trustno1\r\n")
    options = ("--host", "api.test", "--header", "X-Key", "--format", "key=%s")
    sealing = ("seal", "--seal-key", keys.seal_key, *options, "--password-file", "password")
    box = cli(*sealing, stdin=f"{token}\n").stdout.strip()
    assert keys.open(box) == {
        "inject_processor": {"token": token, "dst": "X-Key", "fmt": "key=%s"},
        "allowed_hosts": ["api.test"],
        "bearer_auth": bearer_auth("trustno1")["bearer_auth"],
    }
    assert fly.get(URL, {**tokenizer(box), "Proxy-Authorization": "Bearer trustno1"}).outcome == OK
    assert origin.last["X-Key"] == f"key={token}"


def test_seal_json(cli, keys, token):
    def seal(text, *options, status=0):
        return cli("seal", "--open-key-file", keys.file, *options, stdin=text, status=status)

    members = {"inject_body_processor": {"token": token}, "no_auth": {}}
    result = seal(json.dumps(members))
    assert (keys.open(result.stdout), "no allowed_hosts" in result.stderr) == (members, True)
    assert "^ and $" in seal(json.dumps({**members, "allowed_host_pattern": "api"})).stderr
    assert not seal(json.dumps({**members, "allowed_hosts": ["api.test"]})).stderr
    assert "not a JSON object" in seal(token, status=1).stderr
    assert "authoriser" in seal(json.dumps({**members, "no_auth": None}), status=1).stderr
    assert "--anyone" in seal(token, "--host", "api.test", status=2).stderr
    assert "wildcard" in seal(token, "--host", "*.test", "--anyone", status=2).stderr
    assert "need --host" in seal(token, "--anyone", status=2).stderr
    assert not cli.home.exists()


def test_the_key_file(cli, keys, tmp_path):
    def key(path, *options, status=0):
        return cli("seal", "key", "--open-key-file", path, *options, status=status)

    assert key(keys.file, "--create").stdout == keys.seal_key + "\n"
    assert key("new.key", "--create").stdout == key("new.key").stdout != keys.seal_key + "\n"
    keys.file.write_text(f" \r\n{keys.file.read_text()} \r\n")
    assert key(keys.file).stdout == keys.seal_key + "\n"
    assert "No such file" in key("missing", status=1).stderr
    mistake = keys.file.read_text().strip()
    assert mistake not in key(mistake, status=2).stderr
    keys.file.chmod(0o644)
    assert "chmod 600" in cli("serve", "--open-key-file", keys.file, status=1).stderr
    (tmp_path / "new.key").write_text("abcd")
    assert "64 hex digits" in key("new.key", status=1).stderr
