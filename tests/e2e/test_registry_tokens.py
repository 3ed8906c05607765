"""A container registry trades the secret for tokens, and the agent holds none of them."""

import base64
import gzip
import json
import secrets

import pytest

from support.cli import basic
from support.client import Client
from support.oidc import SUBJECT
from support.registry import JSON, Registry
from support.wire import request, response
from support.workloads import Workloads

API = "https://registry.test/v2/"
REALM = "https://registry.test/token"
ELSEWHERE = "https://auth.test/jwt/auth"
OK, FOREIGN = (200, None), (403, "foreign_credential")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def login(secret):
    return {"Authorization": basic("builder", secret.placeholder)}


def fetch(client, secret, realm=REALM):
    answer = client.get(realm, login(secret))
    assert answer.outcome == OK
    return answer.json()["token"]


def ping(client):
    assert client.get(API).outcome == (401, None)


@pytest.fixture
def secret(cli):
    return cli.add_secret("REGISTRY", "--host", "registry.test")


@pytest.fixture
def agent(cli, secret, registry):
    return cli.add_agent("builder", "--secret", secret.name)


@pytest.fixture
def front(make_origin):
    return make_origin("registry.test")


@pytest.fixture
def auth(make_origin):
    return make_origin("auth.test")


@pytest.fixture
def registry(secret, witness, front, auth):
    return auth.answer(front.answer(Registry(secret.value, witness)))


def move_realm(registry, realm):
    registry.realm, registry.challenge = realm, f'Bearer realm="{realm}",service="registry.test"'


@pytest.mark.parametrize("challenged", [True, False])
def test_curl_trades_the_secret_for_a_token_and_uses_it(cli, client, secret, front, challenged):
    if challenged:
        assert b'realm="https://registry.test/token"' in client.curl("--include", API).stdout
    token = json.loads(client.curl("-u", f"builder:{secret.placeholder}", REALM).stdout)["token"]
    assert client.curl("--fail", "-H", f"Authorization: Bearer {token}", API).stdout == b"{}"
    assert secret.placeholder not in front.last["Authorization"]
    record = cli.record(path="/v2/", status=200)
    assert (record["secrets"], record.get("findings") or []) == ([secret.name], [])


def test_only_this_agents_token_from_the_secret_is_not_foreign(cli, client, proxy, secret, front):
    second = Client(proxy, cli.add_agent("second", "--secret", secret.name))
    ping(client)
    token, anonymous = fetch(client, secret), client.get(REALM).json()["token"]
    sent = len(front.requests)
    assert second.get(API, bearer(token)).outcome == FOREIGN
    changed = token[:-1] + ("0" if token[-1] != "0" else "1")
    for wrong in (anonymous, changed, token[:-2], token + "00", f"{token}, Bearer {anonymous}"):
        assert client.get(API, bearer(wrong)).outcome == FOREIGN
    assert client.get(API, {**bearer(token), "X-Api-Key": token}).outcome == FOREIGN
    assert len(front.requests) == sent
    assert client.get(API, bearer(token)).outcome == OK


def test_hundreds_of_tokens_work_in_every_process_and_are_not_stored(
    cli, agent, serve, secret, registry
):
    move_realm(registry, ELSEWHERE)
    cli("secret", "edit", secret.name, "--add-host", "auth.test")
    first, second = serve(), serve()
    ping(Client(first, agent))
    with Client(second, agent).tunnel("auth.test") as wire:
        answers = [wire.ask("GET", "/jwt/auth", "auth.test", login(secret)) for _ in range(200)]
    second.stop()
    with Client(first, agent).tunnel("registry.test") as wire:
        for answer in answers:
            assert (
                wire.ask("GET", "/v2/", "registry.test", bearer(answer.json()["token"])).outcome
                == OK
            )
    first.stop()

    client = Client(serve(), agent)
    for token in (answers[0].json()["token"], fetch(client, secret, ELSEWHERE)):
        assert client.get(API, bearer(token)).outcome == OK
    ping(client)
    assert [each["name"] for each in cli.json("secret", "list")] == [secret.name]
    assert cli.json("secret", "show", secret.name)["realms"] == [
        f"https://registry.test {ELSEWHERE}"
    ]
    assert len(cli.records(kind="change", action="realm", actor="agent:builder")) == 1
    assert "auth.test/jwt" not in cli("policy", "export").stdout


def test_a_realm_is_recorded_with_an_enrolled_agents_subject(cli, secret, registry, proxy):
    move_realm(registry, ELSEWHERE)
    ci = Workloads(cli, "--secret", secret.name)
    ci.proxy = proxy
    ping(ci.enrol())
    assert cli.record(kind="change", action="realm")["detail"].endswith(f" subject={SUBJECT}")


def test_a_realm_that_is_no_destination_gets_nothing_until_it_is_added(
    cli, client, secret, registry, auth
):
    move_realm(registry, ELSEWHERE)
    ping(client)
    refusal = client.get(ELSEWHERE, login(secret))
    assert refusal.outcome == (403, "placeholder_misdirected")
    assert "coatcheck secret edit REGISTRY --add-host 'auth.test/jwt/auth'" in refusal.text
    assert auth.requests == []
    cli("secret", "edit", secret.name, "--add-host", "auth.test/jwt/auth")
    assert client.get(API, bearer(fetch(client, secret, ELSEWHERE))).outcome == OK


def test_each_form_of_challenge_names_its_realm(client, secret, registry):
    for number, form in enumerate(
        [
            'Bearer scope="repository:a:pull,push", service="r", realm="{}"',
            'Basic realm="https://registry.test/v2/", bearer Realm = "{}",service=r',
            "Negotiate, Bearer realm={},service=r",
            'Bearer error="say \\"realm=x\\", please",realm="{}?a=1,b=2",service="r"',
            'Basic realm="x"\r\nWWW-Authenticate: Bearer realm="{}",service="r"',
            'Bearer realm="{}"\r\nDocker-Distribution-Api-Version: registry/2.0',
        ]
    ):
        registry.realm = f"https://registry.test/auth{number}"
        registry.challenge = form.format(registry.realm)
        ping(client)
        assert client.get(API, bearer(fetch(client, secret, registry.realm))).outcome == OK, form


@pytest.mark.parametrize("challenged", [True, False])
def test_each_form_of_answer_gives_a_placeholder(client, secret, registry, witness, challenged):
    def encode(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    claims = encode(b'{"alg":"ES256"}') + "." + encode(json.dumps({"a": "b" * 11000}).encode())
    jwt = claims + "." + witness.guard(encode(secrets.token_bytes(64)))
    refresh = registry.mint()
    tokens, url, extra = [registry.mint(), jwt], f"{REALM}?offline_token=true", "scope"
    if challenged:
        ping(client)
        tokens.append(base64.b64encode(secret.value.encode()).decode())
        url, extra = f"{REALM}/", "echo"
    for token in tokens:
        registry.mint = lambda token=token: token
        both = {"token": token, "access_token": token, "expires_in": 0, "refresh_token": refresh}
        text = json.dumps({**both, extra: token}).encode()
        for headers, content in [
            (JSON, {"body": json.dumps({"access_token": token, "token_type": "Bearer"})}),
            ({**JSON, "X-Token": token}, {"chunks": [text[:20], text[20:]]}),
            ({**JSON, "Content-Encoding": "gzip"}, {"body": gzip.compress(text)}),
        ]:
            whole = response(200, headers, **content)
            registry.issue = lambda _, whole=whole: whole
            answer = client.get(url, login(secret)).json()
            assert client.get(API, bearer(answer["access_token"])).outcome == OK
        assert answer["token"] == answer["access_token"]
        assert (answer["expires_in"], answer["refresh_token"]) == (0, "")


def test_no_answer_gives_the_agent_a_real_token(client, secret, registry, front):
    ping(client)
    token = fetch(client, secret)
    real = registry.mint()
    for whole in [
        response(302, {"Location": f"/next?token={real}"}, body=""),
        response(200, JSON, body=json.dumps({"data": {"jwt": real}})),
        response(200, JSON, body=f'{{"token":"{real}"'),
        response(200, body=real),
    ]:
        registry.issue = lambda _, whole=whole: whole
        assert client.get(REALM, login(secret)).outcome == (403, "unscannable")
    sent = len(front.requests)
    assert client.post(REALM, login(secret), body="a=b").outcome == (403, "mints_credential")
    for path in ("//token", "/v2/../%74oken"):
        refusal = client.get(f"https://registry.test{path}", login(secret))
        assert refusal.outcome[1] == "ambiguous_path"
    assert len(front.requests) == sent

    front.answer(
        lambda sent: response(200, {"Echo": sent["Authorization"]}, body=sent["Authorization"])
    )
    echo = client.get(API + "/doubled", bearer(token))
    assert echo.outcome == OK
    assert echo.text == echo["Echo"] != front.last["Authorization"]


def test_a_post_with_the_password_gets_the_401_on_which_clients_turn_to_get(client, secret):
    ping(client)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = f"grant_type=password&username=builder&password={secret.placeholder}"
    assert client.post(REALM, form, body=body).outcome == (401, None)
    wrong = client.get(REALM, {"Authorization": basic("nobody", secret.placeholder)})
    assert (wrong.outcome, wrong.json()) == ((401, None), {"details": "wrong password"})
    assert client.get(API, bearer(fetch(client, secret))).outcome == OK


def test_a_token_is_bound_by_all_that_binds_its_secret(cli, client, secret, registry):
    ping(client)
    token = bearer(
        fetch(client, secret, REALM + "?scope=repository:app:pull&scope=repository:b:pull")
    )
    cli.rotate_secret(secret.name)
    assert client.get(API + "b/manifests/1", token).outcome == (404, None)

    hosts = ("--host", "registry.test/v2/app/**", "--host", "registry.test/token")
    cli("secret", "edit", secret.name, *hosts, "--method", "GET", "--uses", "1")
    assert client.get(API + "b/manifests/1", token).outcome[1] == "placeholder_misdirected"
    assert client.post(API + "app/blobs/uploads/", token).outcome[1] == "placeholder_misdirected"
    assert client.get(API + "app/manifests/1", token).outcome == (404, None)
    assert client.get(API + "app/manifests/1", token).outcome[1] == "secret_exhausted"

    cli("allow", "registry.test")
    cli("agent", "edit", "builder", "--remove-secret", secret.name)
    assert client.get(API + "app/manifests/1", token).outcome[1] == "secret_not_granted"
    cli("secret", "rm", secret.name)
    assert client.get(API + "app/manifests/1", token).outcome == (401, None)


def test_a_token_goes_only_to_a_registry_that_named_its_realm(cli, client, secret, auth, registry):
    cli("secret", "edit", secret.name, "--add-host", "auth.test")
    unchallenged = fetch(client, secret)
    for path in ("/api/user", "/v2/../api/user"):
        assert client.get(f"https://registry.test{path}", bearer(unchallenged)).outcome == FOREIGN
    ping(client)
    token = fetch(client, secret)
    assert client.get("https://auth.test/v2/", bearer(token)).outcome == FOREIGN
    assert auth.requests == []

    move_realm(registry, ELSEWHERE)
    assert client.get("https://auth.test/v2/").status == 401
    assert client.get(API, bearer(fetch(client, secret, ELSEWHERE))).outcome == FOREIGN


def test_an_ordinary_apis_token_is_left_alone_and_no_realm_can_be_planted(
    cli, client, secret, front, auth
):
    cli("allow", "auth.test")
    planted = 'Bearer realm="https://registry.test/files/key",service="r"'
    for origin, url, headers, challenge in [
        (auth, "https://auth.test/v2/", {}, planted),
        (front, "https://registry.test/reflect", {}, planted),
        (front, "https://registry.test/v2/../reflect", {}, planted),
        (front, "https://registry.test/v2/..#", {}, planted),
        (front, API, {"X-Original-URL": "/reflect"}, planted),
        (front, API, {"X-Forwarded-Prefix": "/files"}, planted),
        (front, API, {}, 'Bearer realm="https://registry.test/files/key"'),
        (front, "https://registry.test/v1/me", {}, f'Bearer realm="{REALM}"'),
        (front, API, {}, 'Bearer realm="https://registry.test/files/*",service="r"'),
        (front, API, {}, f'Bearer realm="https://registry.test/{secret.value}",service="r"'),
    ]:
        origin.reply(401, {"WWW-Authenticate": challenge}, body="")
        assert client.get(url, headers).outcome == (401, None)

    value = secrets.token_hex(16)
    alone, page = json.dumps({"token": value}), json.dumps({"items": [], "token": value})
    for target, headers, text in [
        ("/files/key?service=r&scope=repository:a:pull", login(secret), alone),
        ("/uploads/token", login(secret), alone),
        ("/token?for=upload", login(secret), alone),
        ("/token", bearer(secret.placeholder), alone),
        ("/token", login(secret), page),
        ("/token", login(secret), json.dumps({"token": 7})),
        ("/token", login(secret), json.dumps([value] * 5000)),
    ]:
        coded = gzip.compress(text.encode())
        for coding, content, body in [
            ({}, {"body": text}, text.encode()),
            ({}, {"chunks": [text[:5].encode(), text[5:].encode()]}, text.encode()),
            ({"Content-Encoding": "gzip"}, {"body": coded}, coded),
        ]:
            front.reply(200, {**JSON, **coding, "ETag": '"1"'}, **content)
            answer = client.get(f"https://registry.test{target}", headers)
            assert (answer.body, answer["ETag"]) == (body, '"1"'), target
    assert client.get(API, bearer(value)).outcome == FOREIGN
    assert cli.json("secret", "show", secret.name)["realms"] == []


def test_a_listed_minting_call_opens_once_a_registry_names_it(cli, serve, front, auth, witness):
    hosts = ("--host", "registry.test", "--host", "auth.test")
    secret = cli.add_secret("FORGE", "--preset", "gitlab", *hosts)
    auth.answer(front.answer(Registry(secret.value, witness, ELSEWHERE)))
    client = Client(serve(), cli.add_agent("builder", "--secret", secret.name, "--strict"))
    assert client.get(ELSEWHERE, login(secret)).outcome == (403, "mints_credential")
    ping(client)
    assert client.get(API, bearer(fetch(client, secret, ELSEWHERE))).outcome == OK
    assert client.get(ELSEWHERE).outcome == (403, "mints_credential")


def test_a_token_that_a_challenge_repeats_is_not_stored(cli, client, secret, registry):
    token = fetch(client, secret)
    [real] = registry.tokens
    registry.tokens.clear()
    move_realm(registry, f"https://registry.test/renew/{real}")
    assert client.get(API, bearer(token)).outcome == (401, None)
    assert cli.json("secret", "show", secret.name)["realms"] == []


def test_a_realm_stays_until_the_operator_forgets_it(cli, client, proxy, secret, registry):
    def realms():
        return cli.json("secret", "show", secret.name)["realms"]

    wires = [client.tunnel("registry.test") for _ in range(4)]
    for wire in wires:
        wire.send(request("GET", "/v2/", "registry.test"))
    assert [wire.read_response("GET").status for wire in wires] == [401] * 4
    assert len(cli.records(kind="change", action="realm", actor="agent:builder")) == 1

    # One agent's ration of reloads would not fill the list.
    second = Client(proxy, cli.add_agent("second", "--secret", secret.name))
    for each in (client, second):
        with each.tunnel("registry.test") as wire:
            for number in range(32):
                move_realm(registry, f"https://registry.test/{each.agent.name}/{number}")
                assert wire.ask("GET", "/v2/", "registry.test").status == 401
    assert (len(realms()), realms()[0]) == (64, f"https://registry.test {REALM}")

    cli("secret", "edit", secret.name, "--forget-realms")
    assert realms() == []
    ping(client)
    assert client.get(API, bearer(fetch(client, secret, registry.realm))).outcome == OK


def test_two_signs_of_a_registry_are_enough(client, secret, registry):
    for asked, path, rest in [("/v2/", "/auth", ""), ("/mirror/a/v2/", "/a/token", ",service=r")]:
        registry.realm = f"https://registry.test{path}"
        registry.challenge = f'Bearer realm="{registry.realm}"{rest}'
        assert client.get(f"https://registry.test{asked}").status == 401
        assert client.get(API, bearer(fetch(client, secret, registry.realm))).outcome == OK


def test_a_secret_for_the_realm_alone_still_opens_an_allowed_registry(cli, serve, front, auth):
    secret = cli.add_secret("REGISTRY", "--host", "auth.test")
    cli("allow", "registry.test")
    client = Client(serve(), cli.add_agent("builder", "--secret", secret.name))
    value = secrets.token_hex(16)
    auth.reply(200, JSON, body=json.dumps({"token": value}))
    front.reply(200, body="")
    token = fetch(client, secret, "https://auth.test/token?service=registry.test")
    assert client.get(API, bearer(token)).outcome == OK
    assert front.last["Authorization"] == f"Bearer {value}"


def test_a_token_from_before_the_401_lasts_only_if_that_names_its_realm(client, secret, registry):
    registry.issue = lambda token: response(200, chunks=[json.dumps({"token": token}).encode()])
    token = bearer(fetch(client, secret, f"{REALM}?service=registry.test%3A443"))
    assert client.get(API, token).outcome == OK
    move_realm(registry, ELSEWHERE)
    ping(client)
    assert client.get(API, token).outcome == FOREIGN
