"""The served document and real exchanges, as openapi-spec-validator and openapi-core judge them."""

import json
import subprocess
from pathlib import Path

import pytest

from support.api import ROLES
from support.cli import REPOSITORY
from support.operations import ANYONE, EXPECTED, LISTS, PROXY, Request, Scene, operations_of
from support.store import writing

PYTHON = REPOSITORY / "build/deps/openapi/bin/python"
VALIDATOR = Path(__file__).with_name("programs") / "openapi_validate.py"


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def scene(cli, secret, origin, other, client):
    assert client.get("https://api.test/", secret.bearer).status == 200
    assert client.get(f"https://api.test/{secret.value}").status == 403
    cli.record(reason="secret_leak")
    return Scene(cli, client)


def validate(document, exchanges):
    assert PYTHON.exists(), "run deploy/install-deps clients"
    given = json.dumps({"document": document, "exchanges": exchanges})
    result = subprocess.run(
        [PYTHON, VALIDATOR], input=given, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def exchange(api, method, request, headers=None):
    answer = api.request(method, request.path, request.body, headers)
    return {
        "request": {
            "method": method,
            "target": request.path if request.path.startswith("/") else f"/v1/{request.path}",
            "headers": ({"Authorization": "Bearer token"} if api.token else {}) | (headers or {}),
            "body": "" if request.body is None else json.dumps(request.body),
        },
        "response": {"status": answer.status, "headers": dict(answer.headers), "body": answer.text},
    }


def status_of(made):
    return made["response"]["status"]


def call_each(scene):
    """By operation, its success; and what refuses each, where its path and its roles allow."""
    successes, refusals = {}, []

    def refuse(status, *call):
        refusals.append(exchange(*call))
        assert status_of(refusals[-1]) == status, refusals[-1]

    for key, (roles, make_request) in EXPECTED.items():
        method, path = key.split()
        request = make_request(scene)
        if roles is not ANYONE:
            refuse(401, scene.as_holder_of(None), method, request)
            for role in sorted(set(ROLES) - roles)[:1]:
                refuse(403, scene.roles[role], method, request)
        odd = request.path + ("&" if "?" in request.path else "?") + "colour=red"
        refuse(400, scene.admin, method, Request(odd, request.body))
        if "{" in path:
            query = "".join(request.path.partition("?")[1:])
            absent = path.format(name="absent", id="absent") + query
            refuse(404, scene.admin, method, Request(absent, request.body))
        successes[key] = exchange(scene.admin, method, request)
        assert status_of(successes[key]) < 300, successes[key]
    return successes, refusals


def call_with_options(scene):
    """Requests that the document allows, each with the status that it must get."""
    for kind in LISTS:
        path = scene.add(kind)
        shown = scene.admin.request("GET", path)
        yield 200, "GET", Request(f"{kind}?limit=1"), {}
        yield 304, "GET", Request(path), {"If-None-Match": shown["ETag"]}
        yield 200, "PATCH", Request(path, shown.json()), {"If-Match": shown["ETag"]}
        yield 412, "PATCH", Request(path, {}), {"If-Match": '"stale"'}
        yield 412, "DELETE", Request(path), {"If-Match": '"stale"'}
    identity = scene.new("identities")
    yield 201, "POST", Request("identities", identity | {"jwks": json.loads(identity["jwks"])}), {}
    yield 200, "PATCH", Request(f"identities/{identity['name']}", {"jwks": None}), {}
    agent, key = Request("agents", scene.new("agents")), {"Idempotency-Key": "once"}
    yield 201, "POST", agent, key
    yield 201, "POST", agent, key
    yield 409, "POST", agent, {}
    yield 422, "POST", Request("agents", scene.new("agents")), key
    yield 413, "POST", Request("agents", {"name": "n" * 300_000}), {}
    yield 200, "GET", Request(f"agents/builder/env{PROXY}&format=shell"), {}
    yield 200, "GET", Request("log?verdict=refused&action=tool:a&action=tool:b&last=5"), {}


def call_while_broken(cli, scene):
    path = scene.add("identities")
    with writing(cli.home) as store:
        store.flip_a_bit("agents", "builder")
    broken = exchange(scene.admin, "GET", Request("agents/builder"))
    cli("agent", "rm", "builder")
    stranger = scene.as_holder_of("wrong")
    floods = (exchange(stranger, "GET", Request(path)) for _ in range(5000))
    return [broken, next(made for made in floods if status_of(made) == 429)]


def spoil(made):
    """Wrong versions of a right response."""
    response = made["response"]
    changes = [{"status": 202}]
    for name in response["headers"].keys() & {"ETag", "Location", "Retry-After"}:
        changes.append({"headers": {k: v for k, v in response["headers"].items() if k != name}})
    if response["headers"].get("Content-Type", "").endswith(("/json", "+json")):
        body = json.loads(response["body"])
        bodies = [[body]]
        if "openapi" not in body:
            bodies += [{}, dict.fromkeys(body, 1.5)]
        if body.get("items"):
            bodies.append(body | {"items": [{}]})
        if "code" in body:
            bodies.append(body | {"code": "whim"})
        if "created" in body:
            bodies += [body | {"token_hash": "0"}, body | {"created": "today"}]
        changes += [{"body": json.dumps(each)} for each in bodies]
    return [made | {"response": response | change} for change in changes]


def test_the_document_is_valid_and_every_operation_keeps_to_it(cli, scene):
    document = scene.as_holder_of(None)("GET", "openapi.json")
    operations = operations_of(document)
    successes, refusals = call_each(scene)
    assert successes.keys() == operations.keys()
    for key, made in successes.items():
        if made["response"]["body"].startswith('{"items"'):
            assert json.loads(made["response"]["body"])["items"], key
    sound = list(successes.values())
    for status, *call in call_with_options(scene):
        sound.append(exchange(scene.admin, *call))
        assert status_of(sound[-1]) == status, sound[-1]["response"]
    refusals += call_while_broken(cli, scene)
    promised = {int(code) for each in operations.values() for code in each["responses"]}
    assert set(map(status_of, sound + refusals)) == promised

    spoilt = [wrong for made in [*successes.values(), *refusals[-2:]] for wrong in spoil(made)]
    verdicts = iter(validate(document, sound + refusals + spoilt))
    for made in sound:
        assert next(verdicts) == {"request": [], "response": []}, made["request"]["target"]
    for made in refusals:
        assert next(verdicts)["response"] == [], made
    for made in spoilt:
        assert next(verdicts)["response"], made["response"]["body"]

    ids = {key: operation["operationId"] for key, operation in operations.items()}
    assert len(set(ids.values())) == len(ids)
    assert ids.items() >= {
        ("GET /v1/identities", "listIdentities"),
        ("POST /v1/identities", "createIdentity"),
        ("GET /v1/agents/{name}/env", "getAgentEnv"),
        ("POST /v1/agents/{name}/rotate", "rotateAgent"),
        ("DELETE /v1/approvals/grants/{id}", "deleteApprovalGrant"),
    }
