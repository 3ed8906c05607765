"""The kinds oauth2, github-app and google. What they share is in test_renewal.py."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import PrivateFormat

from support import made_up_secret
from support.cli import basic
from support.client import Client
from support.issuers import ACCOUNT, GitHub, Google, Issuer, form, pem, service_account

TOKEN_URL = "https://login.test/token"
OAUTH = ("--kind", "oauth2", "--host", "api.test", "--token-url", TOKEN_URL)
APP = ("--kind", "github-app", "--app-id", "Iv1.ab12", "--installation", "7")
GOOGLE = ("--kind", "google", "--host", "api.test")
URL = "https://api.test/"
REPOSITORIES = "https://api.github.com/installation/repositories"


@pytest.fixture
def hold(cli, serve):
    """hold(VALUE, *OPTIONS) adds a secret, and returns it with a client of its holder."""

    def add(value, *options):
        secret = cli.add_secret("KEY", *options, value=value)
        return secret, Client(serve(), cli.add_agent("builder", "--secret", "KEY"))

    return add


@pytest.fixture
def issuer(make_origin, witness):
    return Issuer(make_origin("login.test"), witness)


def credentials(**fields):
    return json.dumps({"client_id": "my app", **fields})


def test_client_credentials_go_in_basic_or_in_the_body(cli, hold, origin, issuer):
    key = made_up_secret()
    options = ("--scope", "read", "--scope", "write", "--param", "audience=a&b=c")
    secret, client = hold(credentials(client_secret=key + "+"), *OAUTH, *options)
    asked = {"grant_type": "client_credentials", "scope": "read write", "audience": "a&b=c"}
    assert client.get(URL, secret.bearer).text == "ok"
    assert issuer.origin.last["Authorization"] == basic("my%20app", key + "%2B")
    assert form(issuer.origin.last) == asked

    cli("secret", "edit", "KEY", "--client-auth", "body")
    assert client.get(URL, secret.bearer).text == "ok"
    assert issuer.origin.last["Authorization"] is None
    assert form(issuer.origin.last) == {**asked, "client_id": "my app", "client_secret": key + "+"}
    assert origin.last["Authorization"] == f"Bearer {issuer.tokens[1]}"


@pytest.mark.parametrize("extras", [{}, {"expires_in": "3599"}, {"expires_in": 3599.5}])
def test_a_public_client_refreshes_and_its_token_is_kept(hold, origin, issuer, extras):
    issuer.refresh_token, issuer.extras = made_up_secret(), extras
    secret, client = hold(
        credentials(refresh_token=issuer.refresh_token), *OAUTH, "--in", "query:t"
    )
    for _ in range(2):
        assert client.get(f"{URL}?t={secret.placeholder}").status == 200
        assert origin.last.target == f"/?t={issuer.tokens[0]}"
    assert form(issuer.origin.last)["client_id"] == "my app"


def test_an_sdks_own_token_request_is_answered_with_the_placeholder(cli, hold, issuer):
    secret, client = hold(credentials(client_secret=made_up_secret()), *OAUTH)
    grant = "grant_type=client_credentials"
    for headers, content in [
        ({"Authorization": basic("any", secret.placeholder)}, {"body": grant}),
        ({}, {"chunks": [grant, f"&client_secret={secret.placeholder}"]}),
    ]:
        answer = client.post(TOKEN_URL, headers, **content).json()
        assert (answer["access_token"], answer["token_type"]) == (secret.placeholder, "Bearer")
    assert cli.record(host="login.test")["rule"] == "internal"

    own = f"refresh_token={secret.placeholder}"
    stranger = Client(client.proxy, cli.add_agent("stranger"))
    for refusal in (
        client.post(TOKEN_URL, body=f"{grant}&client_secret=another"),
        client.post(TOKEN_URL + "/else", body=own),
        stranger.post(TOKEN_URL, body=own),
    ):
        assert refusal.outcome == (403, "host_not_allowed")
    assert issuer.origin.connections == []

    cli("allow", "login.test")
    issuer.origin.reply(body="")
    assert client.post(TOKEN_URL, body=grant).status == 200
    assert form(issuer.origin.last) == {"grant_type": "client_credentials"}


def test_an_installations_token_is_limited_as_told(cli, hold, make_origin, witness):
    github = GitHub(make_origin("api.github.com"), witness)
    limits = ("--repository", "a", "--repository", "b.js", "--permission", "contents=read")
    secret, client = hold(pem(PrivateFormat.TraditionalOpenSSL), *APP, *limits)
    assert secret.placeholder.startswith("ghs_coatcheck")
    assert client.environment["GH_TOKEN"] == secret.placeholder
    repositories, permissions = (
        {"repositories": ["a", "b.js"]},
        {"permissions": {"contents": "read"}},
    )
    for edit, expected in [
        (("--ttl", "1h"), {**repositories, **permissions}),
        (("--repository", "any"), permissions),
        (("--permission", "any"), {}),
        (("--repository", "none"), {"repositories": ["none"]}),
    ]:
        cli("secret", "edit", "KEY", *edit)
        assert [client.get(REPOSITORIES, secret.bearer).status for _ in range(2)] == [200, 200]
        assert github.limits == expected
    assert (len(github.tokens), github.claims["iss"]) == (4, "Iv1.ab12")
    assert client.post(REPOSITORIES, body=secret.value).outcome == (403, "secret_leak")


def test_git_gets_the_token_of_an_enterprise_server(hold, make_origin, origin, witness):
    github = GitHub(make_origin("ghe.test"), witness)
    secret, client = hold(
        pem(), *APP, "--host", "api.test", "--api-url", "https://ghe.test/api/v3/"
    )
    filled = client.run("git", "credential", "fill", stdin=f"url={URL}\n").stdout.decode()
    assert f"password={secret.placeholder}" in filled
    client.get(URL, {"Authorization": basic("x-access-token", secret.placeholder)})
    assert github.origin.last.target == "/api/v3/app/installations/7/access_tokens"
    assert origin.last["Authorization"] == basic("x-access-token", github.tokens[0])


def test_a_service_account_signs_for_its_token(cli, hold, make_origin, origin, witness):
    google = Google(make_origin("oauth2.googleapis.com"), witness)
    secret, client = hold(service_account(), *GOOGLE, "--project", "mine")
    login = json.loads(Path(client.environment["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
    assert (login["type"], login["refresh_token"]) == ("authorized_user", secret.placeholder)
    assert client.environment["GOOGLE_CLOUD_PROJECT"] == "mine"
    assert client.get(URL, secret.bearer).status == 200
    assert origin.last["Authorization"] == f"Bearer {google.tokens[0]}"
    assert [google.claims.get(name) for name in ("kid", "iss", "sub", "aud", "scope")] == [
        "key-1",
        ACCOUNT,
        None,
        "https://oauth2.googleapis.com/token",
        "https://www.googleapis.com/auth/cloud-platform",
    ]

    cli("secret", "edit", "KEY", "--scope", "a", "--scope", "b", "--subject", "user@example.com")
    assert client.post(URL, secret.bearer, body=ACCOUNT).status == 200
    assert (google.claims["scope"], google.claims["sub"]) == ("a b", "user@example.com")
    assert client.post(URL, body=secret.value).outcome == (403, "secret_leak")


@pytest.mark.parametrize(
    ("options", "value", "words"),
    [
        (OAUTH, lambda: "a bare secret", "not JSON"),
        (OAUTH, credentials, "neither"),
        (OAUTH, lambda: '{"client_secret": "12345"}', 'no "client_id"'),
        (APP, service_account, "in PEM"),
        (APP, lambda: pem(key=ec.generate_private_key(ec.SECP256R1())), "RSA"),
        (GOOGLE, lambda: service_account(private_key="cut"), "in PEM"),
        (GOOGLE, lambda: service_account(type="authorized_user"), "--kind oauth2"),
        (GOOGLE, lambda: service_account(token_uri="http://login.test/"), "https://"),
    ],
)
def test_an_unfit_value_is_refused(cli, options, value, words):
    assert words in cli("secret", "add", "KEY", *options, stdin=value(), status=1).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (OAUTH[:4], "needs --token-url"),
        ((*OAUTH[:5], "http://login.test/"), "https://"),
        ((*OAUTH, "--param", "client_secret=x"), "from the value"),
        (APP[:4], "needs --installation"),
        ((*APP[:5], "7/../8"), "the number"),
        ((*APP, "--repository", "owner/name"), "without its owner"),
        ((*APP, "--permission", "contents"), "contents=read"),
        ((*APP, "--permission", "issues=read", "--permission", "issues=write"), "two levels"),
    ],
)
def test_unfit_options_are_refused(cli, options, words):
    assert words in cli("secret", "add", "KEY", *options, status=2).stderr
