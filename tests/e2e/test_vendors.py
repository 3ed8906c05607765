"""What vendors' own clients send works through the presets: variables, hosts and headers."""

import json

import pytest

from support import made_up_secret, random_text
from support.cli import basic
from support.client import Client
from support.websocket import WebSocketOrigin, open_websocket

URL = "https://api.test/"
OK, FOREIGN = (200, None), (403, "foreign_credential")
MISDIRECTED, CLOSED = (403, "placeholder_misdirected"), (403, "host_not_allowed")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}


def test_each_usual_name_chooses_its_preset_and_fills_the_vendors_variables(cli):
    for number, (name, preset, filled) in enumerate(
        [
            ("OPENAI_API_KEY", "openai", {"CODEX_API_KEY"}),
            ("CODEX_API_KEY", "openai", {"OPENAI_API_KEY"}),
            ("CLAUDE_CODE_OAUTH_TOKEN", "anthropic-token", set()),
            ("ANTHROPIC_AUTH_TOKEN", "anthropic-token", set()),
            ("GITHUB_PERSONAL_ACCESS_TOKEN", "github", {"GH_TOKEN", "GITHUB_TOKEN"}),
            ("GITLAB_PRIVATE_TOKEN", "gitlab", {"GITLAB_TOKEN"}),
            ("GOOGLE_GENERATIVE_AI_API_KEY", "gemini", {"GEMINI_API_KEY"}),
        ]
    ):
        secret = cli.add_secret(name)
        assert cli.json("secret", "show", name)["preset"] == preset
        cli("agent", "add", f"a{number}", "--secret", name)
        given = cli.json("env", f"a{number}")
        assert {key for key in given if given[key] == secret.placeholder} == {name, *filled}


@pytest.mark.parametrize(
    ("words", "prefix", "fills"),
    [
        (["CLAUDE_CODE_OAUTH_TOKEN"], "", False),
        (["ANTHROPIC_AUTH_TOKEN"], "", False),
        (["WORK", "--env", "ANTHROPIC_AUTH_TOKEN"], "", False),
        (["WORK"], "sk-ant-oat01-", False),
        (["WORK"], "", True),
        (["ANTHROPIC_AUTH_TOKEN"], "sk-ant-api03-", True),
    ],
)
def test_only_a_key_fills_the_variable_of_a_key(cli, words, prefix, fills):
    secret = cli.add_secret(*words, "--preset", "anthropic", value=prefix + random_text(95))
    cli("agent", "add", "builder", "--secret", secret.name)
    wanted = secret.placeholder if fills else None
    assert cli.json("env", "builder").get("ANTHROPIC_API_KEY") == wanted


def test_run_gives_claude_no_token_as_its_key(user):
    token = user.add_secret("CLAUDE_CODE_OAUTH_TOKEN", "--preset", "anthropic")
    script = 'echo "$CLAUDE_CODE_OAUTH_TOKEN[$ANTHROPIC_API_KEY]"'
    said = user.shell(script, "--preset", "claude", "--secret", token.name).stdout
    assert said == f"{token.placeholder}[]\n"


def test_an_imported_key_and_token_work_side_by_side(cli, make_origin, serve, witness):
    origin = make_origin("api.anthropic.com")
    values = {
        name: witness.guard(made_up_secret())
        for name in ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
    }
    (cli.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in values.items()))
    cli("secret", "import", ".env")
    client = Client(serve(), cli.add_agent("builder", *(f"--secret={name}" for name in values)))
    key, token = (client.environment[name] for name in values)
    url = "https://api.anthropic.com/v1/messages"
    assert client.get(url, {"X-Api-Key": key, "Authorization": f"Bearer {token}"}).outcome == OK
    assert origin.last["X-Api-Key"] == values["ANTHROPIC_API_KEY"]
    assert origin.last["Authorization"] == f"Bearer {values['CLAUDE_CODE_OAUTH_TOKEN']}"
    assert client.get(url, {"Authorization": f"Bearer {random_text(40)}"}).outcome == FOREIGN


def test_tools_are_pointed_at_a_gateway(cli):
    for name in ("GEMINI_API_KEY", "CLOUDFLARE_API_TOKEN"):
        cli.add_secret(name, "--host", "api.test")
    cli("agent", "add", "builder", "--secret=GEMINI_API_KEY", "--secret=CLOUDFLARE_API_TOKEN")
    given = cli.json("env", "builder")
    assert given["GOOGLE_GEMINI_BASE_URL"] == "https://api.test"
    for name in ("CLOUDFLARE_BASE_URL", "CLOUDFLARE_API_BASE_URL"):
        assert given[name] == "https://api.test/client/v4"


GITHUB_DOWNLOADS = [
    "results-receiver.actions.githubusercontent.com/rest/runs/1/logs",
    "pipelines.actions.githubusercontent.com/a",
    "productionresultssa0.blob.core.windows.net/actions-results/a",
    "productionresultssa19.blob.core.windows.net/actions-results/a",
    "gist.githubusercontent.com/a/1/raw/b",
    "media.githubusercontent.com/media/a/b/main/c",
    "patch-diff.githubusercontent.com/raw/a/b/pull/1.diff",
    "private-user-images.githubusercontent.com/1/a.png",
    "user-images.githubusercontent.com/1/a.png",
    "github-production-user-asset-6210df.s3.amazonaws.com/1/a.png",
    "release-assets.githubusercontent.com/a",
]
# Where the secret goes, what is only reachable, and what stays closed.
PLACES = {
    "GITHUB_TOKEN": (
        ["gist.github.com/1.git/info/refs"],
        GITHUB_DOWNLOADS,
        ["productionresultssa20.blob.core.windows.net/a", "theirs.s3.amazonaws.com/a"],
    ),
    "GITLAB_TOKEN": (
        ["gitlab.com/api/v4/user"],
        ["cdn.artifacts.gitlab-static.net/a", "storage.googleapis.com/gitlab-gprd-artifacts/a"],
        ["storage.googleapis.com/theirs/a", "storage.googleapis.com/gitlab-gprd-artifacts-2/a"],
    ),
    "HF_TOKEN": (
        ["datasets-server.huggingface.co/parquet", "api.endpoints.huggingface.cloud/v2/endpoint/a"],
        [
            "hf.co/a/b",
            "cas-server.xethub.hf.co/a",
            "us-east1.us.gcp.cdn.hf.co/a",
            "hf-hub-lfs-us-east-1.s3-accelerate.amazonaws.com/a",
        ],
        ["theirs.hf.space/", "theirs.us-east-1.aws.endpoints.huggingface.cloud/"],
    ),
    "SLACK_APP_TOKEN": (
        ["slack.com/api/apps.connections.open", "files.slack.com/upload/v1/a"],
        ["wss-primary.slack.com/link/", "wss-backup.slack.com/link/"],
        ["hooks.slack.com/services/a"],
    ),
    "STRIPE_API_KEY": (
        ["connect.stripe.com/oauth/deauthorize", "meter-events.stripe.com/v2/billing/a"],
        [],
        ["connect.stripe.com/login"],
    ),
    "CLOUDFLARE_API_TOKEN": (
        ["api.cloudflare.com/client/v4/zones"],
        ["tail.developers.workers.dev/1"],
        ["a.theirs.workers.dev/"],
    ),
}


@pytest.fixture
def stand_in(make_origin, authority, routes):
    """stand_in(PLACES) starts one origin for the hosts of all."""

    def start(places):
        hosts = sorted({place.partition("/")[0] for place in places})
        origin = make_origin(hosts[0], certificate=authority.issue("a.test", *hosts), routed=False)
        routes.extend(f"{host}:443:{origin.endpoint}" for host in hosts)
        return origin

    return start


@pytest.mark.parametrize("name", PLACES)
def test_a_preset_reaches_its_vendors_hosts_and_no_strangers(cli, stand_in, serve, name):
    destinations, reachable, closed = PLACES[name]
    origin = stand_in(destinations + reachable + closed)
    secret = cli.add_secret(name)
    client = Client(serve(), cli.add_agent("builder", "--secret", name))
    for place in destinations:
        assert client.get(f"https://{place}", secret.bearer).outcome == OK, place
        assert origin.last["Authorization"] == f"Bearer {secret.value}"
    for place in reachable:
        assert client.get(f"https://{place}").outcome == OK, place
        assert client.get(f"https://{place}", secret.bearer).outcome == MISDIRECTED, place
    for place in closed:
        assert client.get(f"https://{place}").outcome == CLOSED, place


def test_github_read_follows_the_same_redirects_and_uploads_to_none(cli, stand_in, serve):
    stand_in([*GITHUB_DOWNLOADS, "gist.github.com"])
    cli("allow", "--preset", "github-read")
    client = Client(serve(), cli.add_agent("builder"))
    for place in GITHUB_DOWNLOADS:
        assert client.get(f"https://{place}").outcome == OK, place
        assert client.request("PUT", f"https://{place}", body="a").outcome == CLOSED, place
    assert client.post("https://gist.github.com/1.git/git-upload-pack", body="a").outcome == OK
    assert client.post("https://gist.github.com/1.git/git-receive-pack", body="a").outcome == CLOSED


def test_openais_realtime_takes_the_key_among_the_subprotocols_or_beside_them(
    cli, make_origin, serve
):
    origin = make_origin("api.openai.com", kind=WebSocketOrigin)
    key = cli.add_secret("OPENAI_API_KEY")
    client = Client(serve(), cli.add_agent("builder", "--secret", key.name))

    def status(protocols, headers=None):
        headers = {"Sec-WebSocket-Protocol": protocols, **(headers or {})}
        return open_websocket(client, headers, "api.openai.com").answer.status_code

    offer = "realtime, openai-insecure-api-key.{}, openai-beta.realtime-v1"
    assert status(offer.format(key.placeholder)) == 101
    assert origin.last.headers["Sec-WebSocket-Protocol"] == offer.format(key.value)
    assert status("realtime, openai-beta.realtime-v1", key.bearer) == 101
    assert status(offer.format(random_text(40))) == 403
    theirs = f"sk-proj-{random_text(74)}T3BlbkFJ{random_text(74)}"
    for token in (theirs, f"sk-{random_text(48)}"):
        assert status(offer.format(token), key.bearer) == 403
        assert status(f"{offer.format(token)}, {offer.format(key.placeholder)}") == 403


BLANK = ["", "Bearer", "Bearer ", "bearer\t", "token", "Basic", basic("", ""), '""']
BLANK += ["undefined", "null", "Bearer undefined", "Bearer None", basic("undefined", "undefined")]
NOT_BLANK = ["x", "Bearerx", "Bearer x", "Bearer null x", "Bearer nullx", "x Bearer", "x null"]
NOT_BLANK += [basic("x", ""), basic("", "x"), basic("null", "null:x"), "Basic ?", "Bearer, x"]


def test_an_empty_header_is_no_credential(client, origin, secret):
    for own, other in [("X-Api-Key", "Authorization"), ("Authorization", "X-Api-Key")]:
        for value in BLANK:
            assert client.get(URL, {own: secret.placeholder, other: value}).outcome == OK, value
            assert (origin.last[own], origin.last[other]) == (secret.value, value.strip())
        for value in NOT_BLANK:
            headers = {own: secret.placeholder, other: value}
            assert client.get(URL, headers).outcome == FOREIGN, value
    assert client.get(URL, {"Authorization": "Bearer"}).outcome == OK
    joined = {"Authorization": f"Bearer {secret.placeholder}, Bearer undefined"}
    assert client.get(URL, joined).outcome == OK
    assert client.get(URL, [("X-Api-Key", ""), ("X-Api-Key", "x")]).outcome == FOREIGN
    assert client.curl("-H", "X-Api-Key;", "-H", "Authorization: Bearer ", URL).stdout == b"ok"


def test_an_empty_parameter_or_field_is_no_credential(cli, client, origin):
    slots = ["query:k", "form:k", "json:/k", "header:X-Own"]
    cli.add_secret("OWN", "--host", "api.test", *(f"--in={slot}" for slot in slots))
    cli("agent", "edit", "builder", "--add-secret", "OWN")
    for value, outcome in [("", OK), ("undefined", OK), ("None", OK), ("x", FOREIGN)]:
        assert client.get(f"{URL}?k={value}").outcome == outcome
        assert client.get(f"{URL}?K[]={value}").outcome == outcome
        assert client.get(f"{URL}?access_token={value}").outcome == outcome
        assert client.get(URL, {"X-Own": value}).outcome == outcome
        assert client.post(URL, FORM, body=f"a=1&k={value}").outcome == outcome
        assert client.post(URL, JSON, body=json.dumps({"k": value})).outcome == outcome
    assert client.post(URL, JSON, body='{"k": null}').outcome == OK
    for body in ['{"k": ["x"]}', '{"k": 12345}', '{"k": "", "K": "x"}']:
        assert client.post(URL, JSON, body=body).outcome == FOREIGN
