"""Every operation of the served document, as every kind of caller."""

import pytest

from support.api import ROLES
from support.operations import ANYONE, EXPECTED, Scene, operations_of

UNDO = {"command": "agent setup", "arguments": ["any", "--undo"]}


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def scene(cli, other, client):
    return Scene(cli, client)


def make_strangers(scene):
    """All but the first two were admins, and had their tokens accepted."""
    token = scene.admin.token
    wrong = token[:-1] + ("1" if token.endswith("0") else "0")
    strangers = {"no token": scene.as_holder_of(None), "wrong": scene.as_holder_of(wrong)}
    for name in ("removed", "rotated", "expired"):
        strangers[name] = scene.add_operator(name, "admin")
        assert strangers[name]("GET", "whoami") == {"name": name, "role": "admin"}
    scene.admin("DELETE", "operators/removed")
    scene.admin("POST", "operators/rotated/rotate")
    scene.admin("PATCH", "operators/expired", {"expires": "2001-01-01T00:00:00Z"})
    return strangers


def test_each_operation_admits_its_roles_and_nobody_else(cli, scene):
    """`witness` also searches each answer for the value of every secret."""
    operations = operations_of(scene.admin("GET", "openapi.json"))
    assert operations.keys() == EXPECTED.keys()
    callers = {name: (api, None) for name, api in make_strangers(scene).items()}
    callers |= {role: (api, role) for role, api in scene.roles.items()}
    callers["link"] = (scene.as_holder_of(scene.admin.console.token), "approver")

    for key, operation in operations.items():
        roles, make_request = EXPECTED[key]
        method = key.split()[0]
        assert set(operation["x-roles"]) == (set(ROLES) if roles is ANYONE else roles), key
        assert bool(operation["security"]) == (roles is not ANYONE), key
        admitted = {name for name, (_, role) in callers.items() if roles is ANYONE or role in roles}

        request = make_request(scene)
        before = scene.state()
        for name in callers.keys() - admitted:
            api, role = callers[name]
            answer = api.request(method, request.path, request.body)
            refusal = (403, "forbidden") if role else (401, "unauthenticated")
            assert answer.status == refusal[0], (key, name, answer.text)
            assert answer.json()["code"] == refusal[1]
        assert scene.state() == before, key

        # The first sends the very request that the others were refused.
        for name in admitted:
            request = request or make_request(scene)
            # No command is for every role, and an issuer may run none that only reads.
            body = UNDO if (key, name) == ("POST /v1/commands", "issuer") else request.body
            answer = callers[name][0].request(method, request.path, body)
            assert answer.status in (200, 201, 204), (key, name, answer.text)
            assert str(answer.status) in operation["responses"], key
            request = request if method == "GET" else None

    done = {}
    for record in cli.records(kind="change"):
        done.setdefault(record["actor"], set()).add(f"{record['action']} {record['object']}")
    decisions = {"allow approval", "deny approval", "revoke approval"}
    assert done["approver"] == done["console:127.0.0.1"] == decisions
    assert done["issuer"] == {"add agent", "disclose agent", "remove agent"}
    assert not done.keys() & {None, "auditor", "removed", "rotated", "expired"}
