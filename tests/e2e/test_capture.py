"""Captures: a login works on the agent's computer, and leaves no real token there."""

import base64
import gzip
import json
import secrets
import threading
import urllib.parse

import pytest

from support import wait_for
from support.client import Client
from support.codings import CODINGS
from support.store import full_disk, writing
from support.wire import chunk, response

TOKEN_URL = "https://auth.test/oauth/token"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
FIELDS = ("--field", "/access_token", "--field", "/refresh_token")
WITHHELD = (403, "unscannable")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def make_jwt(claims):
    parts = [b'{"alg":"HS256"}', json.dumps(claims).encode(), secrets.token_bytes(32)]
    return ".".join(map(base64url, parts))


def claims_of(jwt):
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in jwt.split("."))
    assert json.loads(header) == {"alg": "HS256"}
    assert base64url(signature) == jwt.split(".")[2]
    return json.loads(claims)


def captured(cli):
    return [secret for secret in cli.json("secret", "list") if secret["captured_for"]]


@pytest.fixture
def mint(witness):
    return lambda prefix="gho_": witness.guard(prefix + secrets.token_hex(18))


@pytest.fixture
def auth(make_origin):
    return make_origin("auth.test")


@pytest.fixture
def capture(cli):
    return cli("capture", "auth.test/oauth/token", *FIELDS, "--host", "api.test").stdout.strip()


@pytest.fixture
def agent(cli, auth, origin, other, capture):
    for host in ("auth.test", "api.test", "other.test"):
        cli("allow", host)
    return cli.add_agent("builder")


@pytest.fixture
def login(client, auth):
    """login(**FIELDS) has the endpoint issue these, and returns what the client got."""

    def log_in(headers=None, body="", **fields):
        auth.reply(200, JSON, body=json.dumps(fields))
        answer = client.post(TOKEN_URL, headers, body=body)
        assert answer.outcome == (200, None)
        return answer.json()

    return log_in


DEVICE_FLOW = """
import json, urllib.parse, urllib.request

def post(path, **form):
    data = urllib.parse.urlencode(form).encode()
    text = urllib.request.urlopen("https://github.com/login/" + path, data).read().decode()
    return dict(urllib.parse.parse_qsl(text))

code = post("device/code", client_id="cli")["device_code"]
for _ in range(5):
    answer = post("oauth/access_token", device_code=code)
    if answer.get("error") != "authorization_pending":
        break
json.dump(answer, open("user/login.json", "w"))
"""


def test_a_device_flow_login_leaves_only_placeholders_across_a_restart(
    cli, make_origin, serve, mint
):
    github, api = make_origin("github.com"), make_origin("api.github.com")
    first, second = ({"access_token": mint("ghu_"), "refresh_token": mint("ghr_")} for _ in "12")
    pending = {"error": "authorization_pending"}
    answers = iter([{"device_code": "1234"}, pending, pending, first, second])
    github.answer(lambda _: response(200, FORM, body=urllib.parse.urlencode(next(answers))))
    cli("capture", "--preset", "github")
    cli("allow", "github.com")
    cli("allow", "api.github.com")
    agent, proxy = cli.add_agent("builder"), serve()

    Client(proxy, agent).python(DEVICE_FLOW)
    held = json.loads((cli.user_home / "login.json").read_text())
    assert held["access_token"].startswith("ghu_coatcheck")
    assert len(held["access_token"]) == len(first["access_token"])
    proxy.stop()

    client = Client(serve(), agent)
    client.get("https://api.github.com/user", bearer(held["access_token"]))
    assert api.last["Authorization"] == f"Bearer {first['access_token']}"
    refreshed = client.post(
        "https://github.com/login/oauth/access_token",
        FORM,
        body=f"grant_type=refresh_token&refresh_token={held['refresh_token']}",
    )
    assert github.last.text == f"grant_type=refresh_token&refresh_token={first['refresh_token']}"
    assert dict(urllib.parse.parse_qsl(refreshed.text)) == held
    client.get("https://api.github.com/user", bearer(held["access_token"]))
    assert api.last["Authorization"] == f"Bearer {second['access_token']}"
    assert len(cli.records(kind="change", action="capture", actor="agent:builder")) == 4
    cli("log", "verify")


def test_all_but_the_tokens_arrives_unchanged(client, auth, origin, mint):
    token = mint()
    text = '{ "expires_in" : 3.60e3, "access_token" : "%s", "refresh_token": null, "é": [] }\n'
    auth.reply(201, {**JSON, "X-Trace": "7"}, body=text % token)
    answer = client.post(TOKEN_URL, body="")
    assert (answer.status, answer["X-Trace"]) == (201, "7")
    assert answer.text == text % answer.json()["access_token"]


def test_each_form_of_answer_is_captured(client, auth, origin, mint):
    def check(headers, encode, status=200, chunked=False):
        token = mint() + "+/="
        body = encode(token)
        pieces = [body[i : i + 7] for i in range(0, len(body), 7)]
        auth.reply(status, headers, **({"chunks": pieces} if chunked else {"body": body}))
        answer = client.post(TOKEN_URL, body="")
        assert answer.outcome == (status, None), body
        start = answer.text.index("gho_coatcheck")
        client.get("https://api.test/", bearer(answer.text[start : start + len(token)]))
        assert origin.last["Authorization"] == f"Bearer {token}"

    def as_json(token):
        return json.dumps({"access_token": token}).encode()

    def escaped(text):
        return "".join(f"\\u{ord(c):04x}" for c in text)

    for coding in CODINGS.values():
        check(coding.header, lambda token, coding=coding: coding.compress(as_json(token)))
    check({"Content-Encoding": "gzip, gzip"}, lambda t: gzip.compress(gzip.compress(as_json(t))))
    check(JSON, as_json, chunked=True)
    check(JSON, as_json, status=400)
    check(JSON, as_json, status=500)
    check({"Content-Type": "text/html"}, as_json)
    check(JSON, lambda t: b"\xef\xbb\xbf" + as_json(t))
    check(JSON, lambda t: f'{{"{escaped("access_token")}":"{escaped(t)}"}}'.encode())
    check(JSON, lambda t: f'{{"Access_Token":"{t}"}}'.encode())
    check(JSON, lambda t: f'{{"access_token":"{t}","access_token":"{t}"}}'.encode())
    check(FORM, lambda t: urllib.parse.urlencode({"access_token": t, "scope": "a b"}).encode())
    check({}, lambda t: f"access%5Ftoken={urllib.parse.quote_plus(t)}\r\n".encode())


def test_what_might_hide_a_token_is_withheld(cli, client, auth, mint):
    token, second = mint(), mint()
    good = json.dumps({"access_token": token})
    zipped = gzip.compress(good.encode())
    gzipped = {"Content-Encoding": "gzip"}
    for status, headers, body in [
        (200, {}, token),
        (200, FORM, base64.b64encode(token.encode())),
        (200, JSON, json.dumps(token)),
        (200, JSON, good[:-1]),
        (200, JSON, good + good),
        (200, JSON, f"callback({good})"),
        (200, JSON, good.encode("utf-16")),
        (200, {}, f"<OAuth><access_token>{token}</access_token></OAuth>"),
        (200, JSON, f'{{"envelope":{good}}}'),
        (200, FORM, f"scope=a;access_token={token}"),
        (200, JSON, json.dumps({"access_token": [token]})),
        (200, JSON, json.dumps({"access_token": token + "\r\nX: y"})),
        (200, JSON, json.dumps({"access_token": token * 500})),
        (200, JSON, f'{{"access_token":"{token}","access_token":"{second}"}}'),
        (200, FORM, f"access_token={token}&access_token={second}"),
        (200, FORM, "&".join([f"access_token={token}"] * 33)),
        (200, JSON, good + " " * 2**20),
        (200, gzipped, gzip.compress(good.encode() + b" " * 2**20)),
        (200, gzipped, zipped[:-4]),
        (200, {"Content-Encoding": "compress"}, good),
        (206, {"Content-Range": "bytes 0-1/99"}, "{}"),
        (302, {"Location": f"/done#access_token={token}"}, ""),
        (307, {"Location": "/v2/token"}, ""),
        (304, {}, None),
        (400, JSON, good[:-1]),
        (400, JSON, zipped),
        (500, {}, f"<access_token>{token}</access_token>"),
    ]:
        auth.reply(status, headers, body=body)
        assert client.post(TOKEN_URL, body="").outcome == WITHHELD, (status, body and body[:60])
    assert captured(cli) == []


def test_an_answer_that_breaks_off_is_not_passed_on(client, auth, mint):
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    auth.reply_and_close(head + chunk(f"access_token={mint()}".encode()))
    assert client.post(TOKEN_URL, body="").outcome == (502, "origin_protocol")


def test_errors_and_empty_answers_pass(client, auth):
    for status, body in [
        (200, '{"error":"slow_down","access_token":""}'),
        (400, '{"errors":{"refresh_token":["is missing"]}}'),
        (503, "<h1>No access_token today</h1>"),
        (204, None),
    ]:
        auth.reply(status, {"Retry-After": "5"}, body=body)
        answer = client.post(TOKEN_URL, body="")
        assert (answer.status, answer["Retry-After"], answer.text) == (status, "5", body or "")


def test_no_part_and_no_condition_is_asked_for(client, auth):
    asked = {"Range": "bytes=20-29", "If-Range": "x", "If-None-Match": '"guess"', "A-IM": "vcdiff"}
    auth.reply(body="{}")
    client.get(TOKEN_URL, asked)
    assert [auth.last[name] for name in asked] == [None] * 4
    client.get("https://auth.test/elsewhere", asked)
    assert {name: auth.last[name] for name in asked} == asked


def test_a_head_carries_no_token(client, auth, mint):
    token, cookie = mint(), mint()
    headers = {"X-Token": token, "Set-Cookie": f"s={cookie}", "ETag": '"hash"', "Location": cookie}
    early = response(103, {"Link": f"</{token}>"})
    body = json.dumps({"access_token": token, "url": f"https://api.test/?t={token}"})
    auth.answer(lambda _: early + response(200, headers, chunks=[body], trailers={"T": cookie}))
    answer = client.send("POST", TOKEN_URL, {"TE": "trailers"}, body="").read_final_response()
    placeholder = answer.json()["access_token"]
    assert answer.json()["url"].endswith(placeholder)
    assert (answer["X-Token"], answer["ETag"]) == (placeholder, None)

    auth.reply(200, {"X-Token": mint(), "Content-Length": "99", **JSON})
    answer = client.request("HEAD", TOKEN_URL)
    assert (answer.status, answer["X-Token"], answer["Content-Length"]) == (200, None, None)


def test_a_short_token_is_masked_where_it_is_repeated(login):
    assert "zq81x" not in json.dumps(login(access_token="zq81x", again="is zq81x"))


def test_every_spelling_of_the_path_is_captured_or_refused(client, auth, mint):
    auth.reply(200, JSON, body=json.dumps({"access_token": mint()}))
    for url in ("auth.test/OAuth/TOKEN", "auth.test/oauth/token/?a=b", "AUTH.test./oauth/token"):
        assert "coatcheck" in client.get(f"https://{url}").json()["access_token"]
    for path in (
        "oauth//token",
        "x/../oauth/token",
        "oauth/%74oken",
        "oauth/token;a",
        "oauth%2ftoken",
        "oauth/token#a",
        "oauth/token?#",
    ):
        assert client.get(f"https://auth.test/{path}").outcome == (400, "ambiguous_path")
    overridden = client.get("https://auth.test/", {"X-Original-URL": "/oauth/token"})
    assert overridden.outcome == (400, "ambiguous_path")


def test_other_schemes_and_ports_are_captured_too(cli, agent, make_origin, serve, mint):
    plain = make_origin("auth.test", tls=False)
    plain.reply(200, JSON, body=json.dumps({"access_token": mint()}))
    assert "coatcheck" in Client(serve(), agent).get("http://auth.test/oauth/token").text


def test_a_tunnel_and_a_websocket_are_no_way_round(cli, client, auth, login, mint):
    cli("allow", "auth.test:443", "--tunnel")
    assert "coatcheck" in login(access_token=mint())["access_token"]
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
    }
    assert client.get(TOKEN_URL, upgrade).outcome == WITHHELD
    assert len(auth.requests) == 1


def test_http2_is_captured(client, auth, mint):
    auth.reply(200, JSON, body=json.dumps({"access_token": mint()}))
    printed = client.curl("--http2", "-w", " %{http_version}", TOKEN_URL).stdout
    assert b"gho_coatcheck" in printed
    assert printed.endswith(b" 2")


def test_a_new_capture_ends_a_request_that_is_under_way(cli, client, auth):
    wire = client.send("POST", "https://auth.test/late", {"Transfer-Encoding": "chunked"})
    wait_for(lambda: auth.requests, "the request's head")
    cli("capture", "auth.test/late", *FIELDS, "--host", "api.test")
    assert wire.read_response().outcome == WITHHELD


def test_a_token_is_masked_in_an_answer_that_was_asked_for_earlier(client, origin, login, mint):
    token, issued = mint(), threading.Event()
    origin.answer(lambda _: response(body=token if issued.wait(30) else ""))
    wire = client.send("GET", "https://api.test/tokens")
    wait_for(lambda: origin.requests, "the request")
    placeholder = login(access_token=token)["access_token"]
    client.get("https://other.test/")
    issued.set()
    assert wire.read_response().text == placeholder


def test_a_token_belongs_to_its_agent_and_its_hosts(cli, client, proxy, origin, login, mint):
    token = mint()
    placeholder = login(access_token=token)["access_token"]
    stranger = Client(proxy, cli.add_agent("stranger"))
    assert stranger.get("https://api.test/", bearer(placeholder)).outcome[1] == "secret_not_granted"
    stolen = stranger.post(TOKEN_URL, bearer(placeholder), body="")
    assert stolen.outcome[1] == "secret_not_granted"
    for url in ("https://other.test/", "https://auth.test/elsewhere"):
        assert client.get(url, bearer(placeholder)).outcome[1] == "placeholder_misdirected"

    assert client.post("https://other.test/", body=token).outcome[1] == "secret_leak"
    assert stranger.post("https://other.test/", body=token).outcome[1] == "secret_leak"
    origin.reply(body=token)
    assert client.get("https://api.test/").text == placeholder

    name = captured(cli)[0]["name"]
    assert cli.json("secret", "show", name)["agents"] == ["builder"]
    assert "captured" in cli("agent", "edit", "stranger", "--secret", name, status=1).stderr
    assert "captured" in cli("secret", "edit", name, "--host", "other.test", status=1).stderr


def test_a_capture_allows_no_destination(cli, client, login, mint):
    placeholder = login(access_token=mint())["access_token"]
    for rule in cli.json("rule", "list"):
        cli("rule", "rm", rule["id"])
    for url in (TOKEN_URL, "https://api.test/"):
        assert client.get(url, bearer(placeholder)).outcome == (403, "host_not_allowed")


def test_a_body_takes_a_token_at_the_endpoint_alone(cli, client, origin, login, mint):
    placeholder = login(refresh_token=mint())["refresh_token"]
    body = json.dumps({"refresh_token": placeholder, "padding": "x" * 2**20})
    client.post(f"https://api.test/?refresh_token={placeholder}", JSON, body=body)
    assert (origin.last.target, origin.last.text) == (f"/?refresh_token={placeholder}", body)

    cli.add_secret("OWN", "--host", "api.test", "--in", "form:refresh_token")
    cli("agent", "edit", "builder", "--secret", "OWN")
    client.post("https://api.test/", FORM, body=f"refresh_token={placeholder}")
    assert origin.last.text == f"refresh_token={placeholder}"


def test_sessions_are_refreshed_apart(cli, client, auth, origin, login, mint):
    refresh, renewed, bystander = mint(), mint("longer_"), mint()
    held = login(access_token=mint(), refresh_token=refresh)
    second = login(access_token=bystander)
    body = json.dumps({"refresh_token": held["refresh_token"]})
    assert login(JSON, body, access_token=renewed) == {"access_token": held["access_token"]}
    assert auth.last.json() == {"refresh_token": refresh}
    assert login(JSON, body, access_token=renewed, refresh_token=refresh) == held
    assert login(access_token=bystander) == second
    for placeholder, token in ((held, renewed), (second, bystander)):
        client.get("https://api.test/", bearer(placeholder["access_token"]))
        assert origin.last["Authorization"] == f"Bearer {token}"

    auth.reply(400, body=f"bad refresh_token: {refresh}")
    answer = client.post(TOKEN_URL, JSON, body=body)
    assert (answer.status, answer.text) == (400, f"bad refresh_token: {held['refresh_token']}")


def test_a_jwt_keeps_its_claims_and_its_old_placeholder_works(client, origin, login, mint, witness):
    first, second = make_jwt({"exp": 1}), make_jwt({"exp": 2000, "sub": "me"})
    for jwt in (first, second):
        witness.guard(jwt.split(".")[2])
    held = login(access_token=first, refresh_token=mint())
    assert claims_of(held["access_token"]) == {"exp": 1}
    renewed = login(FORM, f"refresh_token={held['refresh_token']}", access_token=second)
    assert claims_of(renewed["access_token"]) == {"exp": 2000, "sub": "me"}
    for answer in (held, renewed):
        client.get("https://api.test/", bearer(answer["access_token"]))
        assert origin.last["Authorization"] == f"Bearer {second}"


def test_a_jwt_that_its_claims_would_give_away_gets_a_plain_placeholder(login, mint):
    refresh = mint()
    unsigned = make_jwt({"sub": "me"}).rpartition(".")[0] + "."
    for jwt in (unsigned, make_jwt({"refresh": refresh})):
        assert login(access_token=jwt, refresh_token=refresh)["access_token"].isalnum()


def test_a_registered_secret_is_not_captured(cli, client, auth, login):
    secret = cli.add_secret("REFRESH", "--host", "auth.test", "--in", "form:refresh_token")
    cli("agent", "edit", "builder", "--secret", "REFRESH")
    answer = login(FORM, f"refresh_token={secret.placeholder}", refresh_token=secret.value)
    assert answer == {"refresh_token": secret.placeholder}
    assert client.post(TOKEN_URL, body="").outcome == WITHHELD
    assert captured(cli) == []


def test_a_signed_request_is_captured(cli, client, auth, login, mint):
    cli.add_secret("SIGNER", "--kind", "hmac", "--host", "auth.test", "--in", "header:X-Signature")
    cli("agent", "edit", "builder", "--secret", "SIGNER")
    assert "coatcheck" in login(access_token=mint())["access_token"]
    assert auth.last["X-Signature"]
    auth.reply(400, body=f"access_token={mint()} is\nnot a form")
    assert client.post(TOKEN_URL, body="").outcome == WITHHELD


def test_an_agent_keeps_its_newest_hundred(cli, client, proxy, auth, login):
    auth.reply(body=json.dumps({"access_token": secrets.token_hex(16)}))
    Client(proxy, cli.add_agent("stranger")).get(TOKEN_URL)
    held = [
        login(access_token=secrets.token_hex(16), refresh_token=secrets.token_hex(16))
        for _ in range(51)
    ]
    kept = captured(cli)
    assert len(kept) == 101
    assert {secret["placeholder"] for secret in kept if secret["captured_for"] == "builder"} == {
        placeholder for answer in held[1:] for placeholder in answer.values()
    }


def test_an_agent_that_loops_over_a_login_is_held_back_alone(cli, client, proxy, auth):
    asked = threading.Event()
    auth.answer(
        lambda _: response(
            body=json.dumps({"access_token": asked.wait(30) and secrets.token_hex()})
        )
    )
    wires = [client.send("GET", TOKEN_URL) for _ in range(80)]
    wait_for(lambda: len(auth.requests) == 80, "all requests")
    asked.set()
    outcomes = [wire.read_response().outcome for wire in wires]
    assert set(outcomes) == {(200, None), (503, "overloaded")}
    assert 60 <= outcomes.count((200, None)) == len(captured(cli))

    later = [client.get(TOKEN_URL).status for _ in range(20)]
    assert 503 in later
    assert len(auth.requests) == 80 + later.count(200)
    assert client.get("https://api.test/").status == 200
    assert Client(proxy, cli.add_agent("stranger")).get(TOKEN_URL).status == 200


def test_tokens_that_cannot_be_stored_are_withheld(cli, client, proxy, auth, login, mint):
    auth.reply(200, JSON, body=json.dumps({"access_token": mint() + secrets.token_hex(8000)}))
    with full_disk(proxy, cli.home):
        assert client.post(TOKEN_URL, body="").outcome == (503, "overloaded")
        assert client.get("https://api.test/").status == 200
    assert "store" in cli.record(host="auth.test")["detail"]
    assert captured(cli) == []
    assert "coatcheck" in login(access_token=mint())["access_token"]


def test_a_login_is_kept_though_its_client_leaves_before_it_is_stored(
    cli, agent, serve, auth, origin, mint
):
    client, token, sent = Client(serve("--workers", 1), agent), mint(), threading.Event()

    @auth.script
    def issue(_, wire):
        wire.send(response(body=json.dumps({"access_token": token})))
        sent.set()

    with writing(cli.home):
        with client.send("GET", TOKEN_URL):
            wait_for(sent.is_set, "the answer")
            assert client.get("https://api.test/").status == 200
        assert client.get("https://api.test/").status == 200
    assert cli.record(host="auth.test")["reason"] == "client_gone"
    [secret] = wait_for(lambda: captured(cli), "the capture")
    client.get("https://api.test/", bearer(secret["placeholder"]))
    assert origin.last["Authorization"] == f"Bearer {token}"


def test_tokens_expire(cli, client, login, mint):
    brief = ("--host", "api.test", "--agent", "builder", "--ttl", "1s")
    cli("capture", "auth.test/oauth/token", "--field", "/access_token", *brief)
    headers = bearer(login(access_token=mint())["access_token"])
    wait_for(lambda: client.get("https://api.test/", headers).status != 200, "the expiry")
    assert client.get("https://api.test/", headers).outcome == (403, "secret_expired")
    kept = login(refresh_token=mint())["refresh_token"]
    assert [secret["placeholder"] for secret in captured(cli)] == [kept]


def test_tokens_go_with_their_agent_or_their_capture(cli, capture, auth, proxy, login, mint):
    login(access_token=mint())
    Client(proxy, cli.add_agent("stranger")).get(TOKEN_URL)
    cli("capture", "auth.test/own", *FIELDS, "--host", "api.test", "--agent", "stranger")
    cli("agent", "rm", "stranger")
    assert [secret["captured_for"] for secret in captured(cli)] == ["builder"]
    assert [listed["id"] for listed in cli.json("capture", "list")] == [capture]
    cli("capture", "rm", capture)
    assert captured(cli) == cli.json("capture", "list") == []
    assert login(access_token="now plain") == {"access_token": "now plain"}


def test_tokens_outlast_a_new_master_key(cli, client, origin, login, mint):
    tokens = [mint(), mint()]
    held = [login(access_token=tokens[0])]
    cli("key", "rotate")
    held.append(login(access_token=tokens[1]))
    for answer, token in zip(held, tokens, strict=True):
        client.get("https://api.test/", bearer(answer["access_token"]))
        assert origin.last["Authorization"] == f"Bearer {token}"


def test_check_tells_of_a_capture(cli, agent):
    assert "captured" in cli.json("check", "builder", "POST", TOKEN_URL)["detail"]


def test_adding_again_changes_nothing(cli, capture):
    again = ("capture", "AUTH.test/oauth/token", *FIELDS, "--host", "api.test")
    assert cli(*again).stdout.strip() == capture
    assert f"capture rm {capture}" in cli(*again, "--ttl", "1h", status=1).stderr
    (listed,) = cli.json("capture", "list")
    assert (listed["fields"], listed["ttl"]) == (["/access_token", "/refresh_token"], "30d")


def test_bad_settings_are_named(cli):
    host = ("--host", "api.test")
    for words, complaint in [
        ((), "missing PATTERN"),
        (("*.auth.test/t", *FIELDS, *host), "exact host"),
        (("auth.test/t", *host), "--field"),
        (("auth.test/t", "--field", "access_token", *host), "JSON pointer"),
        (("auth.test/t", *FIELDS), "--host"),
        (("auth.test/t", *FIELDS, "--host", "*"), "every host"),
        (("auth.test/t", *FIELDS, *host, "--in", "cookie"), "bad slot"),
        (("auth.test/t", *FIELDS, *host, "--ttl", "never"), "duration"),
        (("auth.test/t", "--preset", "github"), "--host too"),
        (("--preset", "openai"), "no capture"),
    ]:
        assert complaint in cli("capture", *words, status=2).stderr
    assert cli.json("capture", "list") == []
