"""Under a preset, no call gives the agent a credential of its own, and ordinary calls pass."""

import gzip
import json

import pytest

from support import made_up_secret
from support.aws import add_key
from support.client import Client
from support.issuers import GitHub, Google, pem, service_account
from support.minting_calls import AWS, CALLS
from support.wire import response

PASSED = (200, None)
MINTS = (403, "mints_credential")
AMBIGUOUS = (400, "ambiguous_path")
UNSCANNABLE = (403, "unscannable")
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
ROTATE = "/api/v4/personal_access_tokens/self/rotate"
STATUS_OF = "curl -s -o /dev/null -w '%{http_code} ' -X POST"


def caller(client, headers=None, base="https://api.test"):
    """Its function sends `METHOD TARGET [BODY]`."""

    def call(line, more=None, **content):
        method, target, *body = line.split(" ", 2)
        content = content or ({"body": body[0]} if body else {})
        return client.request(method, base + target, (headers or {}) | (more or {}), **content)

    return call


def assert_table(call, origin, table):
    refused, ordinary = (text.strip().splitlines() for text in table)
    wanted = dict.fromkeys(refused, MINTS) | dict.fromkeys(ordinary, PASSED)
    assert {line: call(line).outcome for line in wanted} == wanted
    arrived = [f"{request.method} {request.text}" for request in origin.requests]
    assert arrived == [f"{line.split()[0]} {''.join(line.split(' ', 2)[2:])}" for line in ordinary]


def write_preset(cli, name, content):
    cli("secret", "list")
    (cli.home / "presets").mkdir(exist_ok=True)
    (cli.home / "presets" / f"{name}.json").write_text(json.dumps(content))


@pytest.fixture
def holder(cli, origin, serve):
    """holder(NAME, *OPTIONS) adds a secret, and returns the caller of an agent that holds it."""

    def make(name, *options, base="https://api.test"):
        secret = cli.add_secret(name, *options)
        return caller(
            Client(serve(), cli.add_agent("builder", "--secret", name)), secret.bearer, base
        )

    return make


@pytest.fixture
def gitlab(holder):
    return holder("KEY", "--preset", "gitlab", "--host", "api.test")


@pytest.mark.parametrize("base", ["", "/api/v3", "/gateway/team/7"])
@pytest.mark.parametrize("preset", sorted(set(CALLS) - {"google"}))
def test_minting_calls_are_refused_and_their_neighbours_pass(holder, origin, preset, base):
    call = holder("KEY", "--preset", preset, "--host", "api.test", base=f"https://api.test{base}")
    assert_table(call, origin, CALLS[preset])


def test_every_built_in_preset_for_secrets_lists_such_calls(cli):
    presets = {p["name"]: p for p in cli.json("preset", "list") if "secret" in p["for"]}
    assert {name for name, p in presets.items() if p["minting"]} == set(CALLS)
    assert set(presets) - set(CALLS) == {"aws"}
    assert presets["anthropic"]["minting"] == presets["anthropic-token"]["minting"]
    assert "POST /deploy_tokens" in cli("preset", "show", "gitlab").stdout


def test_no_spelling_reaches_the_endpoint(gitlab, origin):
    variables = "/api/v4/projects/7/variables"
    cases = [
        (MINTS, f"POST {ROTATE}/", {}),
        (MINTS, f"POST {ROTATE}.json", {}),
        (MINTS, f"POST {ROTATE}.", {}),
        (MINTS, f"POST {ROTATE}%20", {}),
        (MINTS, f"POST {ROTATE.upper()}", {}),
        (MINTS, f"POST {ROTATE};a=b", {}),
        (MINTS, f"POST {ROTATE}%3Fa", {}),
        (MINTS, f"POST {ROTATE.replace('rotate', '%72otate').replace('access', '%61ccess')}", {}),
        (MINTS, f"POST {ROTATE.replace('access', '%2561ccess')}", {}),
        (MINTS, f"POST {ROTATE.replace('/rotate', '%2Frotate')}", {}),
        (MINTS, f"GET {ROTATE}?_method=post", {}),
        (MINTS, f"GET {ROTATE}", {"X-HTTP-Method-Override": "POST"}),
        (MINTS, f"HEAD {variables}", {}),
        (MINTS, f"POST {variables} _method=GET", FORM),
        (MINTS, f"POST {variables} a=b&%5Fmethod=get", FORM),
        (MINTS, "POST /oauth/token%3F/repository/files/a", {}),
        (AMBIGUOUS, f"POST /{ROTATE}", {}),
        (AMBIGUOUS, f"POST {ROTATE}/x/..", {}),
        (AMBIGUOUS, "POST /repository/files/../../oauth/token", {}),
        (AMBIGUOUS, "POST /oauth/%u0074oken", {}),
        (AMBIGUOUS, "POST /api/v4/projects", {"X-Original-URL": ROTATE}),
        (PASSED, "GET /api/v4//projects/./7", {}),
    ]
    assert [(gitlab(line, more).outcome, line, more) for _, line, more in cases] == cases
    assert len(origin.requests) == 1


def test_a_method_late_in_a_long_form_counts(holder, origin):
    call = holder("KEY", "--preset", "stripe", "--host", "api.test")
    form = "expand[]=data.payload&a=" + "b+" * 1_000_000
    assert call("POST /v1/apps/secrets", FORM, body=f"{form}&_method=GET").outcome == MINTS
    assert origin.received == b""
    assert call("POST /v1/apps/secrets", FORM, body=form).outcome == PASSED


def test_graphql_that_names_a_listed_field_or_cannot_be_read_is_refused(gitlab, origin):
    mutation = '{"query": "mutation { a: runnerCreate(input: {}) { errors } }"}'
    harmless = '{"query": "{ currentUser { name } }"}'
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    part = "--b\r\nContent-Disposition: form-data; name=query\r\n{}\r\n{}\r\n--b--\r\n".format
    cases = [
        (MINTS, JSON, mutation.replace("runner", "\\u0072u\\u006Ener")),
        (MINTS, JSON, mutation.replace("Create", "\\Create")),
        (MINTS, JSON, f"[{harmless}, {mutation}]"),
        (MINTS, JSON, " " * 2_000_000 + mutation),
        (MINTS, FORM, "query=mutation+%7B+%72unner%43reate"),
        (MINTS, multipart, part("", "mutation { runnerCreate }")),
        (UNSCANNABLE, multipart, part("Content-Transfer-Encoding: base64\r\n", "e30=")),
        (UNSCANNABLE, JSON, mutation.encode("utf-16")),
        (
            UNSCANNABLE,
            {"Content-Type": "application/json; charset=cp037"},
            mutation.encode("cp037"),
        ),
        (UNSCANNABLE, JSON | {"Content-Encoding": "gzip"}, gzip.compress(mutation.encode())),
        ((413, "too_large"), JSON, " " * (16 * 1024 * 1024 + 1)),
        (MINTS, JSON | {"Content-Encoding": "UTF-8"}, mutation),
        (PASSED, {"Content-Type": "application/json; charset=UTF-8"}, harmless),
        (PASSED, JSON, " " * 2_000_000 + harmless),
    ]
    outcomes = [gitlab("POST /api/graphql", more, body=body).outcome for _, more, body in cases]
    assert outcomes == [case[0] for case in cases]
    assert gitlab("POST /api/graphql", JSON, chunks=[mutation[:28], mutation[28:]]).outcome == MINTS
    assert gitlab(f"POST /api/graphql?query=%72unnerCreate {harmless}").outcome == MINTS
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="
    assert gitlab("GET /api/graphql", upgrade).outcome == UNSCANNABLE
    assert [request.text for request in origin.requests] == [case[2] for case in cases[-2:]]


def test_a_capture_opens_the_endpoint_as_the_refusal_says(cli, gitlab, origin, witness):
    token = witness.guard(made_up_secret("glpat-"))
    origin.reply(headers=JSON, body=json.dumps({"token": token}))
    assert "capture" in gitlab(f"POST {ROTATE}").text
    assert cli.record(reason="mints_credential")["rule"] == "secret:KEY"
    cli("capture", f"api.test{ROTATE}", "--field", "/token", "--host", "api.test")
    placeholder = json.loads(gitlab(f"POST {ROTATE}").text)["token"]
    assert gitlab("POST /api/v4/projects/7/access_tokens").outcome == MINTS
    origin.reply(body="ok")
    assert gitlab("GET /api/v4/user", {"Authorization": f"Bearer {placeholder}"}).outcome == PASSED
    assert origin.last["Authorization"] == f"Bearer {token}"


def test_check_shows_it(cli):
    cli.add_secret("GITLAB_TOKEN", "--host", "git.test:8443")
    cli("agent", "add", "builder", "--secret", "GITLAB_TOKEN")
    answer = cli.json("check", "builder", "POST", f"https://git.test:8443{ROTATE}", status=1)
    assert (answer["reason"], answer["rule"]) == ("mints_credential", "secret:GITLAB_TOKEN")
    assert "access_tokens/*/rotate" in answer["detail"]
    assert "capture" in answer["detail"]
    answer = cli.json("check", "builder", "POST", "https://git.test:8443/api/graphql")
    assert "names no call that mints" in answer["detail"]


def test_it_binds_the_holder_whatever_the_request_carries_and_nobody_else(cli, origin, serve):
    like_gitlab = ["--host", "api.test", "--in", "header:Authorization"]
    cli.add_secret("A", *like_gitlab)
    cli.add_secret("B", "--preset", "openrouter", "--on-leak", "refuse", *like_gitlab)
    proxy = serve()
    both = caller(Client(proxy, cli.add_agent("both", "--secret", "A", "--secret", "B")))
    plain = caller(Client(proxy, cli.add_agent("plain", "--secret", "A")))
    assert both("POST /api/v1/keys").outcome == MINTS
    assert plain("POST /api/v1/keys").outcome == PASSED


@pytest.mark.parametrize("way", ["name", "import", "no preset", "namesake"])
def test_it_binds_however_the_secret_came(cli, make_origin, serve, witness, way):
    vendor = make_origin("api.openai.com")
    if way == "namesake":
        write_preset(cli, "openai", {"secret": {"hosts": ["api.openai.com"]}})
    if way == "import":
        (cli.folder / ".env").write_text(f"OPENAI_API_KEY={witness.guard(made_up_secret())}\n")
        cli("secret", "import", cli.folder / ".env")
    else:
        options = {"no preset": ["--preset=none", "--host=api.openai.com"], "name": []}
        cli.add_secret("OPENAI_API_KEY", *options.get(way, ["--preset=openai"]))
    agent = cli.add_agent("builder", "--secret", "OPENAI_API_KEY")
    assert_table(
        caller(Client(serve(), agent), base="https://api.openai.com"), vendor, CALLS["openai"]
    )


def test_a_record_needs_only_the_name_of_a_built_in_preset(cli, gitlab):
    """That is all that a home or a policy file of an earlier version has."""
    assert cli.json("secret", "show", "KEY")["minting"] == []
    assert "minting" not in cli("policy", "export").stdout
    assert gitlab(f"POST {ROTATE}").outcome == MINTS


@pytest.mark.parametrize("host", ["github.com", "api.test"])
def test_it_binds_a_captured_login(cli, make_origin, serve, witness, host):
    server = make_origin(host)
    own = [f"{host}/login/oauth/access_token", "--host", host] if host == "api.test" else []
    cli("capture", "--preset", "github", *own)
    cli("allow", host)
    call = caller(Client(serve(), cli.add_agent("builder")), base=f"https://{host}")
    server.reply(headers=JSON, body=json.dumps({"access_token": witness.guard(made_up_secret())}))
    token = json.loads(call("POST /login/oauth/access_token").text)["access_token"]
    server.reply(body="ok")
    bearer = {"Authorization": f"Bearer {token}"}
    assert call("POST /api/v3/user/keys", bearer).outcome == MINTS
    assert call("GET /api/v3/user/keys", bearer).outcome == PASSED


@pytest.mark.parametrize("kind", ["google", "github-app"])
def test_it_binds_a_kind(cli, origin, make_origin, serve, witness, kind):
    if kind == "google":
        Google(make_origin("oauth2.googleapis.com"), witness)
        options, value = [], service_account()
    else:
        GitHub(make_origin("api.github.com"), witness)
        options, value = ["--app-id=1", "--installation=7", "--preset=none"], pem()
    cli("secret", "add", "KEY", "--kind", kind, "--host", "api.test", *options, stdin=value)
    bearer = {"Authorization": f"Bearer {cli.json('secret', 'show', 'KEY')['placeholder']}"}
    call = caller(Client(serve(), cli.add_agent("builder", "--secret", "KEY")), bearer)
    assert_table(call, origin, CALLS[kind.removesuffix("-app")])


def test_googles_list_binds_any_secret_for_its_hosts(cli, make_origin, serve):
    vendor = make_origin("iam.googleapis.com")
    secret = cli.add_secret("KEY", "--host", "iam.googleapis.com")
    client = Client(serve(), cli.add_agent("builder", "--secret", "KEY"))
    assert_table(
        caller(client, secret.bearer, "https://iam.googleapis.com"), vendor, CALLS["google"]
    )


def test_a_preset_of_ones_own_holds_at_once_and_can_be_edited(cli, origin, proxy):
    calls = ["POST /v1/keys", "/rpc issueKey", "!/files/**"]
    write_preset(cli, "forge", {"secret": {"hosts": ["api.test"], "minting": calls}})
    secret = cli.add_secret("KEY", "--preset", "forge")
    (cli.home / "presets/forge.json").unlink()
    call = caller(Client(proxy, cli.add_agent("builder", "--secret", "KEY")), secret.bearer)
    table = ("POST /v1/keys\nPOST /rpc issueKey", "GET /v1/keys\nPOST /rpc a\nPOST /files/v1/keys")
    assert_table(call, origin, table)

    exported = cli("policy", "export").stdout
    cli("secret", "edit", "KEY", "--remove-minting", calls[0], "--add-minting", "/v2/keys")
    assert cli.json("secret", "show", "KEY")["minting"] == [*calls[1:], "/v2/keys"]
    assert [call(f"POST /v{n}/keys").outcome for n in (1, 2)] == [PASSED, MINTS]
    (cli.folder / "policy").write_text(exported)
    cli("policy", "apply", cli.folder / "policy")
    assert [call(f"POST /v{n}/keys").outcome for n in (1, 2)] == [MINTS, PASSED]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("v1/keys", "expected [METHODS] /PATH"),
        ("PSOT /v1/keys", "unknown method"),
        ("POST api.test/v1/keys", "starts with a slash"),
        ("POST /v1/{id}/keys", "* for a variable"),
        ("POST /v1/keys/", "final slash"),
        ("/graphql a.b", "only letters"),
    ],
)
def test_a_line_that_would_match_nothing_is_an_error(cli, line, cause):
    words = ["secret", "add", "KEY", "--host", "api.test"]
    assert cause in cli(*words, "--minting", line, stdin=made_up_secret(), status=2).stderr
    write_preset(cli, "forge", {"secret": {"minting": [line]}})
    assert cause in cli("preset", "show", "forge", status=1).stderr


@pytest.mark.parametrize(
    ("preset", "host", "minting", "ordinary"),
    [
        ("claude-code", "api.anthropic.com", "/v1/tunnels/t/reveal_token", "/v1/messages"),
        ("codex", "api.openai.com", "/v1/realtime/client_secrets", "/v1/responses"),
        ("gemini-cli", "generativelanguage.googleapis.com", "/v1alpha/auth_tokens", "/v1/files"),
        ("opencode", "openrouter.ai", "/api/v1/keys", "/api/v1/chat/completions"),
    ],
)
def test_it_binds_a_coding_agent(user, make_origin, preset, host, minting, ordinary):
    vendor = make_origin(host)
    script = f"{STATUS_OF} https://{host}{minting}; {STATUS_OF} https://{host}{ordinary}"
    assert user("run", "--preset", preset, "sh", "-c", script).stdout == "403 200 "
    assert [request.target for request in vendor.requests] == [ordinary]


def test_it_binds_a_key_from_the_environment_at_its_gateway(user, origin, witness):
    key = witness.guard(made_up_secret())
    env = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": "https://api.test/team"}
    ask = f'{STATUS_OF} -H "Authorization: Bearer $CODEX_API_KEY" https://api.test/team'
    script = f"{ask}/organization/admin_api_keys; {ask}/responses"
    assert user("run", "--preset", "codex", "sh", "-c", script, env=env).stdout == "403 200 "
    assert [request["Authorization"] for request in origin.requests] == [f"Bearer {key}"]


def test_it_binds_the_login_of_a_run_on_each_of_its_hosts(user, make_origin, witness):
    login, site = make_origin("platform.claude.com"), make_origin("claude.ai")
    token = witness.guard(made_up_secret())
    login.answer(lambda _: response(200, JSON, body=json.dumps({"access_token": token})))
    script = f"""
        {STATUS_OF} https://platform.claude.com/v1/oauth/token
        {STATUS_OF} https://claude.ai/api/oauth/claude_cli/create_api_key
        {STATUS_OF} https://claude.ai/api/oauth/profile"""
    assert user("run", "--preset", "claude-code", "sh", "-c", script).stdout == "200 403 200 "
    assert len(site.requests) == 1


@pytest.fixture
def aws(cli, origin, serve):
    """aws("SERVICE ACTION [BODY]") or aws("SERVICE METHOD TARGET [BODY]") signs and sends."""
    key = add_key(cli, "--preset", "aws", "--host", "api.test")
    call = caller(Client(serve(), cli.add_agent("builder", "--secret", "AWS")))

    def send(line):
        service, rest = line.split(" ", 1)
        scope = f"{key.placeholder}/20260101/eu-west-1/{service}/aws4_request"
        signed = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=00"
        headers = {"Authorization": signed}
        action, _, body = rest.partition(" ")
        if not action.isupper():
            headers["X-Amz-Target"], rest = f"Service_1.{action}", f"POST / {body or '{}'}"
        return call(rest, headers)

    return send


def test_aws_calls_that_show_credentials_are_refused(aws, origin):
    refused, ordinary = (text.strip().splitlines() for text in AWS)
    wanted = dict.fromkeys(refused, MINTS) | dict.fromkeys(ordinary, PASSED)
    assert {line: aws(line).outcome for line in wanted} == wanted
    assert len(origin.requests) == len(ordinary)


def test_a_capture_opens_a_call_to_aws(cli, aws, origin, witness):
    origin.reply(body=json.dumps({"authorizationToken": witness.guard(made_up_secret())}))
    line = "codeartifact POST /v1/authorization-token?domain=d"
    assert "capture" in aws(line).text
    endpoint = "api.test/v1/authorization-token"
    cli("capture", endpoint, "--field", "/authorizationToken", "--host", "other.test")
    placeholder = json.loads(aws(line).text)["authorizationToken"]
    assert placeholder in [secret["placeholder"] for secret in cli.json("secret", "list")]
