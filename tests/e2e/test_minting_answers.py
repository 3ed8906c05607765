"""A credential in an ordinary answer is masked, and a look-alike of a minting call passes."""

import gzip
import json

import pytest

from support import made_up_secret
from support.client import Client

PASSED = (200, None)
MINTS = (403, "mints_credential")
JSON = {"Content-Type": "application/json"}
GZIP = {"Content-Encoding": "gzip"}
PROJECT = "/api/v4/projects/7"


@pytest.fixture
def holder(cli, serve):
    """holder(PRESET, HOST, *OPTIONS) returns a function that sends `METHOD TARGET` with its key."""

    def make(preset, host="api.test", *options):
        secret = cli.add_secret("KEY", "--preset", preset, "--host", host, *options)
        client = Client(serve(), cli.add_agent("builder", "--secret", "KEY"))

        def call(line, headers=None, **content):
            method, target = line.split()
            url = f"https://{host}{target}"
            return client.request(method, url, secret.bearer | (headers or {}), **content)

        return call

    return make


def description(key, token, padding=0):
    """Only the token may change: not a key that is alike, a quotation, or what is no string."""
    others = {
        f"{key}_at": "a",
        f"my_{key}": "b",
        "about": json.dumps({key: "c"}),
        "names": [key, "d"],
    }
    nested = [{key: None}, {key: ""}, {key: 7}, {key: token}]
    text = json.dumps({"padding": "p" * padding, key: token, **others, "forks": nested}, indent=1)
    return text.encode(), text.replace(token, "X" * len(token)).encode()


@pytest.mark.parametrize(
    ("preset", "key", "lines"),
    [
        (
            "gitlab",
            "runners_token",
            """GET /api/v4/projects/7,GET /api/v4/projects/a%2Fb%2Fc?x=1,
            GET /api/v4/projects/7.json,
            PUT /api/v4/%70rojects/7/,POST /api/v4/projects,POST /api/v4/projects/a%2Fb/fork,
            POST /api/v4/projects/7/unarchive,PUT /api/v4/projects/7/transfer,GET /api/v4/groups/7,
            GET /api/v4/groups/a%2Fb/projects,GET /gitlab/api/v4/users/7/starred_projects""",
        ),
        ("gitlab", "value", "GET /api/v4/projects/7/pipeline_schedules/1"),
        (
            "github",
            "temp_clone_token",
            """GET /repos/o/r,PATCH /api/v3/repos/o/r,GET /repositories/42?callback=f,
            POST /user/repos,POST /repos/o/r/forks,GET /repos/o/raw,GET /repos/raw/contents""",
        ),
        ("github", "temp_download_token", "GET /orgs/o/actions/runners/downloads"),
        ("cloudflare", "token", "POST /client/v4/accounts/a/artifacts/namespaces/n/repos"),
    ],
)
def test_a_token_in_a_description_is_masked(holder, origin, preset, key, lines):
    call = holder(preset)
    sent, wanted = description(key, made_up_secret())
    origin.reply(headers=JSON, body=sent)
    for line in lines.split(","):
        assert call(line).body == wanted, line


@pytest.mark.parametrize("padding", [0, 3_000_000])
@pytest.mark.parametrize("framing", ["body", "chunks"])
@pytest.mark.parametrize("coding", [{}, GZIP], ids=["plain", "gzip"])
def test_it_is_masked_however_the_answer_comes(holder, origin, coding, framing, padding):
    sent, wanted = description("runners_token", made_up_secret(), padding)
    sent = gzip.compress(sent) if coding else sent
    bytewise = [sent[:-600], *(bytes([byte]) for byte in sent[-600:])]
    content = sent if framing == "body" else [chunk for chunk in bytewise if chunk]
    origin.reply(headers=JSON | coding, **{framing: content})
    answer = holder("gitlab")(f"GET {PROJECT}", {"Accept-Encoding": "gzip"})
    assert (answer["Content-Encoding"], answer.body == wanted) == (None, True)


def test_a_range_and_an_escape_show_nothing_of_it(holder, origin):
    call = holder("gitlab")
    origin.reply(body=rb'{"runners_token" : "ab\"c\\", "a": "b"}')
    assert call(f"GET {PROJECT}").body == b'{"runners_token" : "XXXXXXX", "a": "b"}'
    sent = b'{"runners_token":"abcdefgh"}'
    origin.reply(206, {"Content-Range": f"bytes 0-{len(sent) - 1}/{len(sent)}"}, body=sent)
    assert call(f"GET {PROJECT}", {"Range": "bytes=20-23"}).body == b"XXXX"


def test_an_answer_that_does_not_decode_as_labelled_is_withheld(holder, origin):
    call = holder("gitlab")
    sent = description("runners_token", made_up_secret())[0]
    packed = gzip.compress(sent)
    for label, body in [("none", packed), ("br", packed), ("gzip", sent), ("gzip", packed[:-9])]:
        origin.reply(headers={"Content-Encoding": label}, body=body)
        assert call(f"GET {PROJECT}").outcome == (403, "unscannable"), label
    stated = {"Content-Range": f"bytes 0-{len(packed) - 1}/{len(packed)}"}
    origin.reply(206, GZIP | stated, body=packed)
    assert call(f"GET {PROJECT}", {"Range": "bytes=20-23"}).outcome == (403, "unscannable")


def test_an_answer_with_no_token_stays_compressed(holder, origin):
    sent = gzip.compress(b'{"runners_token": null}')
    origin.reply(headers=GZIP, body=sent)
    assert holder("gitlab")(f"GET {PROJECT}").body == sent


@pytest.mark.parametrize(
    ("preset", "host", "target"),
    [
        ("openai", "api.test", PROJECT),
        ("gitlab", "api.test", f"{PROJECT}/repository/files/api%2Fv4%2Fprojects%2F7.json/raw"),
        ("gitlab", "api.test", "/g/p/-/raw/main/api/v4/projects/7.json"),
        ("github", "api.test", "/repos/o/r/contents/fixtures/repos/a/b.json"),
        ("github", "raw.githubusercontent.com", "/o/r/main/fixtures/repos/a/b.json"),
    ],
)
def test_files_and_other_secrets_answers_are_unchanged(holder, make_origin, preset, host, target):
    sent = gzip.compress(b'{"runners_token": "a", "temp_clone_token": "b"}')
    make_origin(host).reply(headers=JSON | GZIP, chunks=[sent])
    assert holder(preset, host)(f"GET {target}").body == sent


def test_a_line_of_ones_own_masks(cli, holder, origin):
    call = holder("none", "api.test", "--minting", "mask /v1/things/* pin key")
    origin.reply(body='{"pin":"12","key":"abc","id":"7"}')
    assert call("GET /v1/things/7").text == '{"pin":"XX","key":"XXX","id":"7"}'
    for line in ["mask /v1/things", f"mask /v1/things {'k' * 41}", "!*.test/files/**"]:
        cli("secret", "edit", "KEY", "--add-minting", line, status=2)


@pytest.mark.parametrize(
    ("preset", "host", "ordinary", "minting"),
    [
        (
            "github",
            "raw.githubusercontent.com",
            "GET /o/r/main/login/oauth/access_token.go,GET /o/r/main/secret-scanning/alerts.md",
            "",
        ),
        (
            "github",
            "github.com",
            "GET /o/r/raw/main/login/oauth/access_token.go,GET /o/r/tree/a/secret-scanning/alerts",
            "POST /login/oauth/access_token",
        ),
        (
            "github",
            "api.test",
            """GET /repos/o/r/contents/oauth/token,GET /repos/o/r/branches/secret-scanning/alerts,
            PATCH /repos/o/r/git/refs/heads/secret-scanning/alerts/7,
            GET /raw/o/r/main/secret-scanning/alerts.md""",
            "POST /repos/o/raw/keys,POST /repos/raw/git/keys,POST /repos/o/blob/keys",
        ),
        (
            "gitlab",
            "api.test",
            f"""GET {PROJECT}/repository/branches/deploy_tokens,GET /g/p/-/tree/main/jwt/auth,
            GET {PROJECT}/repository/branches/fix%2Fjwt%2Fauth,
            GET {PROJECT}/packages/generic/jwt/auth.zip""",
            "POST /api/v4/groups/repository/deploy_tokens,GET /api/v4/user/support_pin",
        ),
        (
            "huggingface",
            "huggingface.co",
            "GET /spaces/me/demo/resolve/main/api/registry/token.ts",
            "GET /api/spaces/me/resolve/jwt",
        ),
        (
            "cloudflare",
            "api.test",
            "GET /client/v4/accounts/a/artifacts/namespaces/n/repos/r/tokens",
            "POST /client/v4/accounts/a/artifacts/namespaces/n/tokens",
        ),
    ],
)
def test_a_file_or_branch_may_be_named_like_an_endpoint(
    holder, make_origin, preset, host, ordinary, minting
):
    make_origin(host)
    call = holder(preset, host)
    wanted = dict.fromkeys(ordinary.split(","), PASSED)
    wanted |= dict.fromkeys(filter(None, minting.split(",")), MINTS)
    assert {line: call(line).outcome for line in wanted} == wanted


def test_graphql_may_quote_a_field_but_not_select_it(holder, origin):
    call = holder("github")

    def query(text, **more):
        return json.dumps({"query": text, **more})

    quoting = [
        query("mutation($i: I!) {createIssue(input: $i) {id}}", variables={"i": "tempCloneToken"}),
        query('mutation {createIssue(body: "a \\" # tempCloneToken", b: "") {id}}') + "\n",
        query('mutation {createIssue(body: """a\ntempCloneToken""") {id}}', operationName=None),
        "[" + query("{a}") + "," + query('{search(query: "tempCloneToken") {id}}') + "]",
    ]
    selecting = [
        query('{a(b: "c") {tempCloneToken} d(e: "f")}'),
        query('{a(b: "\\\\") {tempCloneToken} d(e: "\\\\")}'),
        query('{a # "\r tempCloneToken # "\n}'),
        query('{a(b: """ " """) {tempCloneToken} d(e: """ " """)}'),
        query('{a(b: "\0") {tempCloneToken}}'),
        query('{a(b: "\n tempCloneToken ")}'),
        query("{a}", Query="{tempCloneToken}"),
        query("{a}") + query("{tempCloneToken}"),
        '{"query": "{a}", "query": "{tempCloneToken}"}',
        "[" + query("{a}") + "," + query("{tempCloneToken}") + "]",
    ]
    wanted = dict.fromkeys(quoting, PASSED) | dict.fromkeys(selecting, MINTS)
    assert {body: call("POST /graphql", JSON, body=body).outcome for body in wanted} == wanted
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    both = query("{a}", variables="&query={tempCloneToken}&")
    assert call("POST /graphql", form, body=both).outcome == MINTS
    assert call("POST /graphql?query=%7BtempCloneToken%7D", JSON, body=quoting[0]).outcome == MINTS
    assert [request.text for request in origin.requests] == quoting
