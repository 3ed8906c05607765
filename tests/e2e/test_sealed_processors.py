"""Each processor of Fly.io's tokenizer, with secrets that PyNaCl seals."""

import base64
import gzip
import hmac
import json
import time
import urllib.parse

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

from support import made_up_secret
from support.aws import Key, check_signature
from support.client import Client
from support.sealed import Keys, b64, bearer_auth, start, tokenizer
from support.wire import response

URL = "http://api.test/v1"
TOKEN_URL = "https://other.test/token"
EXCHANGE = "http://other.test/token"
BOTH = ["api.test", "other.test"]
OK = (200, None)
BAD = (400, "bad_request")
MISDIRECTED = (400, "sealed_secret_misdirected")
MIB = 1024 * 1024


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
def minted(witness, other):
    value = witness.guard(made_up_secret("ya29."))
    body = json.dumps({"access_token": value, "expires_in": 3600, "id_token": value})
    other.reply(200, {"X-Token": value}, body=body)
    return value


@pytest.fixture(scope="module")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


def pem(key):
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return b64(key.private_bytes(encoding, form, serialization.NoEncryption()))


def verified_claims(jwt, key):
    signed, _, signature = jwt.rpartition(".")
    scheme = (padding.PKCS1v15(), hashes.SHA256()) if isinstance(key, rsa.RSAPrivateKey) else ()
    key.public_key().verify(base64.urlsafe_b64decode(signature + "=="), signed.encode(), *scheme)
    return json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))


def form_of(request):
    assert request["Content-Type"] == "application/x-www-form-urlencoded"
    return dict(urllib.parse.parse_qsl(request.body.decode()))


def test_inject(fly, keys, origin, token):
    def send(settings, **parameters):
        box = keys.seal(inject_processor={"token": token, **settings})
        return fly.get(URL, {**tokenizer(box, **parameters), "authorization": "old"}).outcome

    lists = {"allowed_dst": ["X-A", "X-B"], "allowed_fmt": ["a %s", "b %s"]}
    cases = [
        ({}, {}, "Authorization", "Bearer {}"),
        ({}, {"dst": "X-Stripe-Token", "fmt": "token=%s;"}, "X-Stripe-Token", "token={};"),
        ({"dst": "X-A", "fmt": "%s"}, {"dst": "x-a"}, "X-A", "{}"),
        (lists, {}, "X-A", "a {}"),
        (lists, {"dst": "X-B", "fmt": "b %s"}, "X-B", "b {}"),
        ({"dst": "User-Agent"}, {}, "User-Agent", "Bearer {}"),
    ]
    for settings, parameters, name, value in cases:
        assert send(settings, **parameters) == OK
        assert origin.last[name] == value.format(token)

    for settings in (lists, {"dst": "X-A", "fmt": "%s"}, {"allowed_dst": [], "allowed_fmt": []}):
        assert send(settings, dst="X-C") == send(settings, fmt="c %s") == BAD
    for fmt in ("", "plain", "%", "%x", "%s%s", "%.4s", "%s\r\nX: y"):
        assert send({}, fmt=fmt) == BAD
    for dst in ("", "a b", "Host", "Content-Length", "X-HTTP-Method-Override", "User-Agent"):
        assert send({}, dst=dst) == BAD
    assert len(origin.requests) == len(cases)


def test_hmac(fly, keys, origin, token):
    key = b"\0\xff" + token.encode()
    box = keys.seal(inject_hmac_processor={"key": b64(key), "hash": "sha256"})

    def mac(message):
        return hmac.digest(key, message, "sha256").hex()

    origin.answer(lambda asked: response(body=asked["Authorization"] or ""))
    for content in ({}, {"chunks": [" a", "b\n"]}, {"body": b"a line\n" * 300_000}):
        answer = fly.post(URL, tokenizer(box), **content)
        assert origin.last["Authorization"] == f"Bearer {mac(origin.last.body)}"
        assert (answer.outcome, mac(origin.last.body).encode() in answer.body) == (OK, False)
    for message in ("é€😀\0", ""):
        assert (
            fly.post(URL, tokenizer(box, msg=message, dst="X-Sig", fmt="%X"), body="b").status
            == 200
        )
        assert origin.last["X-Sig"] == mac(message.encode()).upper()
    assert fly.get(URL, tokenizer(box, fmt="%s")).outcome == BAD
    for settings in ({"key": "not base64!"}, {"key": b64(key), "hash": "md5"}):
        assert fly.get(URL, tokenizer(keys.seal(inject_hmac_processor=settings))).status == 502


def test_body(fly, keys, origin, token):
    box = keys.seal(inject_body_processor={"token": token})
    assert (
        fly.post(URL, tokenizer(box), chunks=["{{ACCESS_", "TOKEN}} {{ACCESS_TOKEN}}!"]).status
        == 200
    )
    assert origin.last.body.decode() == f"{token} {token}!"
    assert fly.post(URL, tokenizer(box, placeholder="HERE"), body="k=HERE").outcome == OK
    assert origin.last.body.decode() == f"k={token}"
    assert fly.post(URL, tokenizer(box, placeholder="HERE"), body="HERE".ljust(MIB)).outcome == OK
    assert origin.last.body.decode() == token + " " * (MIB - 4)
    assert (fly.get(URL, tokenizer(box)).outcome, origin.last["Content-Length"]) == (OK, None)

    pinned = keys.seal(inject_body_processor={"token": token, "placeholder": "HERE"})
    assert fly.post(URL, tokenizer(pinned, placeholder="e"), body="name").outcome == BAD
    for content in (
        {"body": " " * (MIB + 1)},
        {"chunks": [" " * MIB, " "]},
        {"body": "HERE" * 99999},
    ):
        assert fly.post(URL, tokenizer(pinned), **content).outcome == (413, "too_large")
    assert len(origin.requests) == 4


def test_oauth2(fly, keys, origin, token, witness):
    refresh = witness.guard(made_up_secret())
    tokens = {"token": {"access_token": token, "refresh_token": refresh}}
    box, in_body = keys.seal(oauth2_processor=tokens), keys.seal(oauth2_body_processor=tokens)
    origin.reply(body=f"{token} {refresh}")
    for parameters, value in (({}, token), ({"st": "refresh"}, refresh)):
        answer = fly.get(URL, tokenizer(box, **parameters))
        assert (answer.outcome, len(answer.body)) == (OK, len(f"{token} {refresh}"))
        assert origin.last["Authorization"] == f"Bearer {value}"
        assert (
            fly.post(URL, tokenizer(box, placeholder="@", **parameters), body="t=@").status == 200
        )
        assert (origin.last.body.decode(), origin.last["Authorization"]) == (f"t={value}", None)
        assert (
            fly.post(URL, tokenizer(in_body, **parameters), body="{{ACCESS_TOKEN}}").status == 200
        )
        assert origin.last.body.decode() == value


def test_what_a_refresh_token_earns_is_sealed(fly, keys, other, token, minted):
    tokens = {"token": {"access_token": "lapsed", "refresh_token": token}}
    headers = tokenizer(keys.seal(oauth2_body_processor=tokens, allowed_hosts=BOTH), st="refresh")
    answer = json.loads(fly.post(EXCHANGE, headers, body="refresh_token={{ACCESS_TOKEN}}").body)
    renewed = keys.open(answer["sealed_token"])["oauth2_processor"]["token"]
    assert renewed == {"access_token": minted, "refresh_token": token}
    other.reply(body=f"access_token={minted}")
    assert fly.post(EXCHANGE, headers).outcome == (502, "origin_protocol")


def signed_for_aws(signer, service, region, body):
    made = AWSRequest("POST", URL, data=body)
    signer(Credentials("DUMMY", "dummy"), service, region).add_auth(made)
    return dict(made.headers.items())


def test_sigv4(fly, keys, origin, witness):
    key = Key.made_up(witness, temporary=False)
    settings = {"access_key": key.id, "secret_key": key.secret}
    straight = tokenizer(keys.seal(sigv4_processor={**settings, "no_swap": True}))
    swapping = tokenizer(keys.seal(sigv4_processor=settings))
    cases = [
        (straight, S3SigV4Auth, "s3", "eu-west-1", "s3"),
        (straight, SigV4Auth, "sqs", "eu-west-1", "sqs"),
        (swapping, S3SigV4Auth, "eu-west-1", "s3", "s3"),
    ]
    for sealed, signer, *scope, service in cases:
        headers = sealed | signed_for_aws(signer, *scope, b"data")
        assert fly.post(URL, headers, body="data").outcome == OK
        assert check_signature(origin.last, key) == ("eu-west-1", service)

    assert fly.post(URL, straight).outcome == (403, "unsignable")
    call = b"Action=GetSessionToken"
    headers = straight | signed_for_aws(SigV4Auth, "sts", "us-east-1", call)
    assert fly.post("http://api.test/", headers, body=call).outcome == (403, "mints_credential")


def test_multi_and_repeated_headers_apply_in_order(fly, keys, origin, token):
    steps = [
        {"inject_body_processor": {"token": token}},
        {"inject_hmac_processor": {"key": b64("k3y"), "hash": "sha256", "dst": "X-Sig"}},
        {"inject_processor": {"token": token}},
    ]
    repeated = [("Proxy-Tokenizer", keys.seal(**step)) for step in steps]
    for headers in (tokenizer(keys.seal(multi_processor=steps)), repeated):
        assert fly.post(URL, headers, body="{{ACCESS_TOKEN}}").outcome == OK
        assert origin.last.body.decode() == token
        assert (
            origin.last["X-Sig"] == "Bearer " + hmac.digest(b"k3y", token.encode(), "sha256").hex()
        )
        assert origin.last["Authorization"] == f"Bearer {token}"


def test_jwt(fly, keys, origin, other, minted, rsa_key):
    settings = {"email": "bot@x.test", "scopes": "read write", "token_url": TOKEN_URL}
    password = {"Proxy-Authorization": "Bearer pw"}
    for key in (rsa_key, ed25519.Ed25519PrivateKey.generate()):
        processor = {**settings, "private_key": pem(key)}
        box = keys.seal(jwt_processor=processor, allowed_hosts=BOTH, **bearer_auth("pw"))
        answer = json.loads(
            fly.post(EXCHANGE, tokenizer(box, sub="u", scopes="read") | password).body
        )
        form = form_of(other.last)
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        claims = verified_claims(form["assertion"], key)
        assert claims.pop("exp") - claims.pop("iat") == 3600
        assert claims == {"iss": "bot@x.test", "sub": "u", "scope": "read", "aud": TOKEN_URL}

    sealed = tokenizer(answer.pop("sealed_token"))
    assert answer == {"expires_in": 3540, "token_type": "sealed"}
    assert fly.get(URL, sealed | password).outcome == OK
    assert origin.last["Authorization"] == f"Bearer {minted}"
    assert fly.get(URL, sealed).status == 407
    assert fly.get("http://third.test/", sealed | password).outcome == MISDIRECTED

    pinned = keys.seal(jwt_processor={**processor, "sub": "u"}, allowed_hosts=BOTH)
    for parameters in ({"sub": "admin"}, {"sub": ""}, {"scopes": "read admin"}):
        assert fly.post(EXCHANGE, tokenizer(pinned, **parameters)).outcome == BAD
    other.answer(lambda asked: response(400, body=asked.body))
    answer = fly.post(EXCHANGE, tokenizer(pinned))
    assert answer.status == 400
    assert form_of(other.last)["assertion"].split(".")[2].encode() not in answer.body


@pytest.fixture
def grant(token):
    settings = {"client_id": "a&b", "client_secret": token, "token_url": TOKEN_URL, "scopes": "x y"}
    return {"client_credentials_processor": settings}


def test_client_credentials(fly, keys, origin, other, token, minted, grant):
    sealed = tokenizer(keys.seal(**grant, allowed_hosts=BOTH))
    answer = json.loads(fly.post(EXCHANGE, sealed, body="scope=admin").body)
    wanted = {"client_id": "a&b", "client_secret": token, "scope": "x y"}
    assert form_of(other.last) == {"grant_type": "client_credentials", **wanted}
    assert fly.get(URL, tokenizer(answer["sealed_token"])).outcome == OK
    assert origin.last["Authorization"] == f"Bearer {minted}"

    for method, url in [
        ("POST", "http://api.test/token"),
        ("POST", f"{EXCHANGE}s"),
        ("GET", EXCHANGE),
    ]:
        assert fly.request(method, url, sealed).outcome == MISDIRECTED
    assert (len(origin.requests), len(other.requests)) == (1, 1)


def test_a_minted_token_is_always_sealed(fly, keys, other, minted, grant):
    def opened(answer):
        return keys.open(json.loads(answer.body)["sealed_token"])["inject_processor"]["token"]

    sealed = tokenizer(keys.seal(multi_processor=[grant], allowed_hosts=BOTH))
    assert opened(fly.post(EXCHANGE, sealed)) == minted
    fly.credentials = sealed
    assert opened(fly.post(TOKEN_URL)) == minted  # The secret is on the CONNECT.
    fly.credentials = {}

    body = json.dumps({"access_token": minted})
    other.reply(202, {"Content-Encoding": "gzip"}, body=gzip.compress(body.encode()))
    assert opened(fly.post(EXCHANGE, sealed)) == minted
    for status, unreadable in [(200, body[:-1]), (200, f"token={minted}"), (302, body)]:
        other.reply(status, body=unreadable)
        assert b"withheld" in fly.post(EXCHANGE, sealed).body
    twice = tokenizer(keys.seal(multi_processor=[grant, grant], allowed_hosts=BOTH))
    assert fly.post(EXCHANGE, twice).outcome == BAD


def test_github_app(cli, serve, keys, make_origin, token, rsa_key):
    github = make_origin("api.github.com")
    fly = start(serve, keys)
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
    github.reply(201, body=json.dumps({"token": token, "expires_at": expiry}))
    settings = {"private_key": pem(rsa_key), "app_id": "12", "installation_id": "34"}
    hosts = ["api.github.com", "api.test"]
    sealed = tokenizer(keys.seal(github_app_processor=settings, allowed_hosts=hosts))

    answer = fly.post("http://api.github.com/any", sealed, body="{}")
    assert (github.last.target, github.last.body) == ("/app/installations/34/access_tokens", b"")
    assert verified_claims(github.last["Authorization"].split()[1], rsa_key)["iss"] == "12"
    issued = json.loads(answer.body)
    assert (answer.status, 3400 < issued["expires_in"] <= 3540) == (201, True)
    assert fly.get("http://api.github.com/repos", tokenizer(issued["sealed_token"])).status == 201
    assert github.last["Authorization"] == f"token {token}"
    assert fly.get(URL, tokenizer(issued["sealed_token"])).outcome == MISDIRECTED

    assert fly.post(URL, sealed).outcome == MISDIRECTED
    cli("deny", "api.github.com/app/**")
    assert fly.post("http://api.github.com/any", sealed).outcome == (403, "rule_denied")


def test_a_placeholder_cannot_probe_a_token_that_is_in_the_body(fly, keys, origin, token):
    box = keys.seal(oauth2_processor={"token": {"access_token": token}})
    guesses = ["@@", f"={token[:4]}", "##"]
    headers = [pair for guess in guesses for pair in tokenizer(box, placeholder=guess).items()]
    assert fly.post(URL, headers, body="a=@@&b=##&c=@@@").outcome == OK
    assert origin.last.text == f"a={token}&b={token}&c={token}@"


def test_a_placeholder_cannot_probe_a_grant_or_a_stored_secret(
    cli, fly, keys, origin, other, grant
):
    probe = keys.seal(inject_body_processor={"token": "probe"}, allowed_hosts=BOTH)
    probing = tokenizer(probe, placeholder="=sk-")
    headers = [*tokenizer(keys.seal(**grant, allowed_hosts=BOTH)).items(), *probing.items()]
    assert fly.post(EXCHANGE, headers, body="x").outcome == BAD

    stored = cli.add_secret("STORED", "--host", "api.test", "--in", "form:key")
    client = Client(fly.proxy, cli.add_agent("builder", "--secret", "STORED"))
    probing["Content-Type"] = "application/x-www-form-urlencoded"
    answer = client.post("https://api.test/", probing, body=f"key={stored.placeholder}")
    assert answer.outcome == BAD
    assert origin.requests == other.requests == []


def test_an_echo_of_another_secret_is_not_sealed_as_a_new_token(cli, fly, keys, other, token):
    own = {"access_token": made_up_secret(), "refresh_token": made_up_secret()}
    refresh = tokenizer(
        keys.seal(oauth2_processor={"token": own}, allowed_hosts=BOTH), st="refresh"
    )
    victim = keys.seal(inject_processor={"token": token, "dst": "X-Key"}, allowed_hosts=BOTH)
    headers = [*refresh.items(), *tokenizer(victim).items()]
    for echoed in (token, cli.add_secret("STORED", "--host", "api.test").value):
        for field in own:
            other.reply(body=json.dumps(own | {field: echoed}))
            assert fly.post(EXCHANGE, headers, body="x").outcome == (502, "origin_protocol")
    other.reply(body=json.dumps(own))
    assert fly.post(EXCHANGE, headers, body="x").outcome == OK


def test_a_sealed_secret_is_no_way_round_a_capture(cli, fly, keys, other, token, minted, grant):
    cli("capture", "other.test/token", "--field", "/id_token", "--host", "api.test")
    refreshing = {"oauth2_processor": {"token": {"refresh_token": token}}}
    for processor in (grant, refreshing, {"inject_processor": {"token": token}}):
        headers = tokenizer(keys.seal(**processor, allowed_hosts=BOTH), st="refresh")
        assert fly.post(EXCHANGE, headers, body="device_code=1").outcome == MISDIRECTED
    assert other.requests == []
