"""Agents, secrets, rules, captures, operators and identities under /v1/."""

import json

import pytest

from support import made_up_secret, wait_for
from support.api import Api
from support.oidc import OidcIssuer
from support.wire import response

IDENTITY = {"issuer": "https://ci.test", "audience": "coatcheck", "claims": ["sub=repo:a/b:*"]}
CAPTURE = {"pattern": "other.test/token", "fields": ["/access_token"], "hosts": ["api.test"]}


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def api(cli, proxy):
    return Api.of_new_operator(cli, "root", "admin")


def test_each_type_is_added_read_sent_back_changed_and_removed(cli, api, witness):
    value = witness.guard(made_up_secret())
    cases = [
        ("secrets", {"name": "K", "value": value, "hosts": ["api.test"]}, {"rate": "5/1m"}),
        ("agents", {"name": "a", "secrets": ["K"], "ttl": "1h"}, {"from": ["10.0.0.0/8"]}),
        ("rules", {"action": "allow", "pattern": "x.test", "agent": "a"}, {"methods": ["GET"]}),
        ("captures", CAPTURE | {"ttl": "2h"}, {"slots": ["header:X-Token"]}),
        ("operators", {"name": "o", "role": "issuer"}, {"secrets": ["K"]}),
        ("identities", {"name": "i", "ttl": "5m", **IDENTITY}, {"max_agents": 3}),
    ]
    paths = []
    for kind, body, change in cases:
        made = api.request("POST", kind, body)
        assert made.status == 201, made.text
        path = made["Location"].removeprefix("/v1/")
        read = api.request("GET", path)
        assert read.json() == {key: value for key, value in made.json().items() if key != "token"}
        assert ("token" in made.json()) == (kind == "operators") and "hash" not in read.text
        assert api.request("PATCH", path, read.json())["ETag"] == read["ETag"] == made["ETag"]
        changed = api("PATCH", path, read.json() | change)
        assert changed == read.json() | change
        listed = api("GET", kind)["items"][0]
        assert listed.items() <= changed.items()
        exported = json.loads(cli("policy", "export").stdout)[kind][0]
        assert exported.items() <= listed.items() and change.items() <= exported.items()
        assert api("PATCH", path, dict.fromkeys(change)) == read.json()
        paths.append(path)
    assert api("GET", paths[3])["lifetime"] == "2h" and api("GET", paths[5])["lifetime"] == "5m"
    for path in reversed(paths):
        assert api("DELETE", path, status=204) is None
        for method in ("GET", "PATCH", "DELETE"):
            assert api(method, path, status=404)["code"] == "not_found"
    changes = [r["action"] for r in cli.records(kind="change", actor="root")]
    assert changes == ["add", "edit", "edit"] * 6 + ["remove"] * 6


def test_a_key_set_may_be_an_object_and_a_patch_may_have_its_own_media_type(cli, api):
    keys = json.loads(OidcIssuer(url="https://ci.test").write_jwks(cli.folder / "k").read_text())
    made = api("POST", "identities", {"name": "i", "jwks": keys, **IDENTITY})
    assert json.loads(made["jwks"])["keys"][0]["x"] == keys["keys"][0]["x"]
    headers = {"Content-Type": "application/merge-patch+json"}
    api("PATCH", "identities/i", {"jwks": {"keys": []}}, headers, 400)
    assert "jwks" not in api("PATCH", "identities/i", {"jwks": None}, headers)


def test_the_document_names_just_what_a_new_record_cannot_do_without(api):
    document = api("GET", "openapi.json")
    least = {
        "rules": {"action": "deny", "pattern": "x.test"},
        "captures": CAPTURE,
        "operators": {"name": "o", "role": "auditor"},
        "identities": {"name": "i", **IDENTITY},
        "agents": {},
    }
    for kind, body in least.items():
        content = document["paths"][f"/v1/{kind}"]["post"]["requestBody"]["content"]
        name = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
        assert set(document["components"]["schemas"][name].get("required", [])) == set(body)
        api("POST", kind, body)


def test_lists_are_paged_by_name(api):
    names = sorted(api("POST", "agents")["name"] for _ in range(5))
    first = api("GET", "agents?limit=2")
    api("DELETE", f"agents/{first['next']}")
    rest = api("GET", f"agents?limit=3&after={first['next']}")
    assert [item["name"] for item in first["items"] + rest["items"]] == names
    assert rest["next"] is None


def test_bad_bodies_name_their_fault_and_change_nothing(cli, agent, api):
    before = cli("policy", "export").stdout
    secret = {"name": "K", "value": made_up_secret(), "hosts": ["api.test"]}
    cases = [
        ("POST", "agents", {"name": "builder"}, 409, "already exists"),
        ("POST", "agents", {"name": "a b"}, 400, "bad agent name"),
        ("POST", "agents", {"key": "x"}, 400, 'unknown key "key"'),
        ("POST", "agents", {"issued_by": "root"}, 400, '"issued_by" cannot be set'),
        ("POST", "agents", {"ttl": "soon"}, 400, "ttl"),
        ("POST", "agents", {"ttl": "1h", "expires": "2031-01-01T00:00:00Z"}, 400, "not both"),
        ("POST", "agents", {"secrets": "API_KEY"}, 400, "a list of strings"),
        ("POST", "agents", {"secrets": ["NONE"]}, 400, "there is no secret NONE"),
        ("POST", "agents", {"actions": ["pusj:x"]}, 400, "actions[0]"),
        ("POST", "agents", {"from": [f"::{n:x}" for n in range(4097)]}, 400, "more than 4096"),
        ("PATCH", "agents/builder", {"name": "other"}, 400, '"name" cannot be set'),
        ("PATCH", "agents/builder", {"status": "paused"}, 400, '"status" cannot be set'),
        ("PATCH", "agents/-", {}, 404, "bad agent name"),
        ("POST", "rules", {"pattern": "x.test"}, 400, '"action" is missing'),
        ("POST", "rules", {"action": "deny", "pattern": ""}, 400, "bad pattern"),
        ("POST", "captures", CAPTURE | {"pattern": ""}, 400, "pattern"),
        ("POST", "identities", {"name": "i", **IDENTITY, "issuer": ""}, 400, "issuer"),
        ("POST", "agents/builder/rotate", {"ttl": "1h"}, 400, 'unknown key "ttl"'),
        ("POST", "agents", b'{"name": "\\ud800"}', 400, "not valid JSON"),
        ("POST", "rules", {"action": "allow", "pattern": "x.test/v1"}, 400, "/**"),
        ("POST", "rules", {"action": "deny", "pattern": "x.test", "agent": "no"}, 400, "no agent"),
        ("POST", "captures", CAPTURE | {"slots": ["query:?a"]}, 400, "slots[0]"),
        ("POST", "operators", {"name": "o"}, 400, '"role" is missing'),
        ("POST", "operators", {"name": "o", "role": "king"}, 400, '"role" must be'),
        ("POST", "secrets", secret | {"value": "abc"}, 400, "too short"),
        ("POST", "secrets", secret | {"value": "Bearer " + secret["value"]}, 400, "Bearer"),
        ("POST", "secrets", secret | {"hosts": []}, 400, "needs a destination"),
        ("POST", "secrets", secret | {"preset": "githib"}, 400, "did you mean github"),
        ("POST", "secrets", secret | {"hosts": [f"x.test/{secret['value']}"]}, 400, "real secret"),
        ("PATCH", "secrets/API_KEY", {"agents": []}, 400, '"agents" cannot be set'),
        ("PATCH", "secrets/API_KEY", {"kind": "hmac"}, 400, "cannot change"),
        ("PATCH", "secrets/API_KEY", {"preset": "github"}, 400, "cannot change"),
        ("PATCH", "secrets/API_KEY", {"guard_only": True}, 400, "builder is granted it"),
    ]
    for method, path, body, status, words in cases:
        answer = api.request(method, path, body)
        assert (answer.status, words in answer.json().get("detail", "")) == (status, True), (
            answer.text
        )
        assert secret["value"] not in answer.text
    assert cli("policy", "export").stdout == before


def test_a_secret_is_made_as_the_command_makes_it(cli, api):
    def aws():
        key = {"AccessKeyId": "AKIA" + "A7" * 8, "SecretAccessKey": made_up_secret()}
        return json.dumps(key)

    cases = [
        ("OPENAI_API_KEY", made_up_secret, {}, []),
        ("A", made_up_secret, {"preset": "github"}, ["--preset", "github"]),
        ("GH_TOKEN", made_up_secret, {"hosts": ["git.test"]}, ["--host", "git.test"]),
        ("NPM_TOKEN", made_up_secret, {"guard_only": True}, ["--guard-only"]),
        (
            "B",
            lambda: "Bearer " + made_up_secret(),
            {"hosts": ["http://*.x.test"], "as_is": True},
            ["--host", "http://*.x.test", "--as-is"],
        ),
        (
            "C",
            aws,
            {"kind": "aws", "kind_options": ["service=sqs", "region=eu-west-1"]},
            ["--kind", "aws", "--region", "eu-west-1", "--service", "sqs"],
        ),
    ]

    def settings(name):
        stored = api("GET", f"secrets/{name}")
        api("DELETE", f"secrets/{name}")
        stored["kind_options"].sort()
        return {key: stored[key] for key in stored.keys() - {"placeholder", "created"}}

    for name, make, body, options in cases:
        said = cli("secret", "add", name, *options, stdin=make()).stderr
        typed = settings(name)
        sent = api("POST", "secrets", {"name": name, "value": make() + "\n", **body})
        assert settings(name) == typed
        warned = [line.partition("warning: ")[2] for line in said.splitlines() if "warning" in line]
        assert sent["warnings"] == warned
    again = api("POST", "secrets", sent | {"value": aws()})
    moved = api("PATCH", "secrets/C", again | {"kind_options": ["service=sqs", "region=us-east-2"]})
    assert "us-east-2" in str(moved["hosts"]) and "eu-west-1" not in str(moved["hosts"])


def test_changes_reach_the_traffic(cli, secret, origin, other, client, api, witness):
    value = witness.guard(made_up_secret())
    rotated = api("PATCH", "secrets/API_KEY", {"value": value})
    assert rotated["rotated"] and rotated["placeholder"] == secret.placeholder
    assert client.get("https://api.test/", secret.bearer).status == 200
    assert origin.requests[-1]["Authorization"] == f"Bearer {value}"

    assert api("PATCH", "agents/builder", {"paused": True})["status"] == "paused"
    assert client.get("http://plain.test/").status == 403
    assert api("PATCH", "agents/builder", {"paused": False, "ttl": "1h"})["status"] == "active"

    rule = api("POST", "rules", {"action": "deny", "pattern": "other.test/a"})
    assert api("POST", "rules", {"action": "deny", "pattern": "OTHER.test/a"})["id"] == rule["id"]
    api("PATCH", f"rules/{rule['id']}", {"pattern": "other.test/b"})
    assert [client.get(f"https://other.test/{path}").status for path in "ab"] == [200, 403]
    twin = api(
        "PATCH", f"rules/{rule['id']}", {"pattern": "other.test", "action": "allow"}, None, 409
    )
    assert "repeat the rule" in twin["detail"]

    api("POST", "agents/builder/rotate", {})
    assert client.get("http://plain.test/").status == 407


def test_a_write_can_depend_on_a_version(cli, secret, api):
    api("POST", "agents", {"name": "a"})
    tag = api.request("GET", "agents/a")["ETag"]
    unchanged = api.request("GET", "agents/a", headers={"If-None-Match": f'"x", W/{tag}'})
    assert (unchanged.status, unchanged.body, unchanged["ETag"]) == (304, b"", tag)
    writes = [("PATCH", "", {"strict": True}), ("PATCH", "", {"paused": True})]
    for method, suffix, body in [*writes, ("POST", "/rotate", None), ("DELETE", "", None)]:
        path = f"agents/a{suffix}"
        for wrong in ({"If-Match": '"x"'}, {"If-Match": f"W/{tag}"}, {"If-None-Match": "*"}):
            assert api(method, path, body, wrong, 412)["code"] == "precondition_failed"
        answer = api.request(method, path, body, {"If-Match": f'"x", {tag}'})
        assert answer.status < 300
        if method != "DELETE":
            api(method, path, body, {"If-Match": tag}, 412)
            tag = answer["ETag"]
    api("POST", "agents", {"name": "a", "strict": True, "paused": True})
    api("DELETE", "agents/a", None, {"If-Match": tag}, 412)

    tag = api.request("GET", "secrets/API_KEY")["ETag"]
    api("PATCH", "agents/a", {"secrets": ["API_KEY"]})
    assert api("GET", "secrets/API_KEY", None, {"If-None-Match": tag}, 200)["agents"] == ["a"]
    api("PATCH", "secrets/API_KEY", {"value": made_up_secret()}, {"If-Match": tag})
    api("PATCH", "secrets/API_KEY", {"value": made_up_secret()}, {"If-Match": tag}, 412)


def test_a_repeated_write_gets_its_first_answer_and_changes_nothing(cli, serve, proxy, api):
    def send(key, method, path, body=None, by=None):
        return (by or api).request(method, path, body, {"Idempotency-Key": key})

    def seen(answer):
        return answer.status, answer.body, answer["Location"], answer["ETag"]

    value = cli.witness.guard(made_up_secret())
    secret = {"name": "K", "value": value, "guard_only": True}
    writes = [("1", "POST", "agents", {"ttl": "1h"}), ("2", "POST", "secrets", secret)]
    firsts = [send(*write) for write in writes]
    path = firsts[0]["Location"].removeprefix("/v1/")
    writes += [("3", "POST", f"{path}/rotate"), ("4", "DELETE", path)]
    firsts += [send(*write) for write in writes[2:]]
    assert [first.status for first in firsts] == [201, 201, 200, 204]

    proxy.kill()
    cli("key", "rotate")
    serve("--console", "127.0.0.1:0")
    api = Api(cli, api.token)
    changes = cli.records(kind="change")
    repeats = [send(*write) for write in writes]
    assert list(map(seen, repeats)) == list(map(seen, firsts))
    assert {repeat["Idempotent-Replayed"] for repeat in repeats} == {"true"}
    others = [("1", "POST", "agents", {}), ("2", "POST", "secrets", secret | {"value": "x" * 9})]
    for write in [*others, ("4", "DELETE", "secrets/K")]:
        assert send(*write).json()["code"] == "idempotency_key_reused"
    assert send("k" * 256, "DELETE", "secrets/K").status == 400
    assert cli.records(kind="change") == changes

    assert [send("5", "POST", "agents", {"ttl": ttl}).status for ttl in ("x", "1h")] == [400, 201]
    assert send("1", "POST", "agents", by=Api.of_new_operator(cli, "o", "admin")).status == 201
    made = [send("6", "POST", "operators", {"name": "p", "role": "auditor"}) for _ in range(2)]
    assert (made[1].status, "none is ever stored" in made[1].text) == (409, True)
    Api(cli, made[0].json()["token"])("GET", "agents")


def test_a_changed_rule_or_capture_keeps_nothing_from_before(cli, agent, other, client, api):
    rule = api("POST", "rules", {"action": "ask", "pattern": "other.test/pay"})["id"]
    with client.send("GET", "https://other.test/pay") as wire:
        waiting = wait_for(lambda: api("GET", "approvals")["items"], "the request")[0]
        cli("approval", "allow", waiting["id"], "--for", "1h")
        assert wire.read_response().status == 200
    api("PATCH", f"rules/{rule}", api("GET", f"rules/{rule}"))
    assert client.get("https://other.test/pay").status == 200
    api("PATCH", f"rules/{rule}", {"pattern": "other.test/wire"})
    with client.send("GET", "https://other.test/wire"):
        wait_for(lambda: api("GET", "approvals")["items"], "another request")

    capture = api("POST", "captures", CAPTURE)["id"]
    second = api("POST", "captures", CAPTURE | {"pattern": "other.test/second"})["id"]
    api("PATCH", f"captures/{second}", {"pattern": CAPTURE["pattern"]}, status=409)
    body = json.dumps({"access_token": cli.witness.guard(made_up_secret())})
    issued = response(200, {"Content-Type": "application/json"}, body=body)
    other.script(lambda _, wire: wire.send(issued))
    assert client.post("https://other.test/token", body="").status == 200
    refused = api("PATCH", f"captures/{capture}", {"hosts": ["plain.test"]}, status=409)
    assert "would lose the login of builder" in refused["detail"]
