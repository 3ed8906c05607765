"""Each operation of the API: who may call it, and a request that succeeds for them.

The roles are written from the interface that users are promised, and not from the server's tables.
"""

import itertools
import json
from dataclasses import dataclass

from support import made_up_secret, wait_for
from support.api import ROLES, Api
from support.oidc import AUDIENCE, Key

ANYONE = None
OPERATORS = set(ROLES)
READERS = {"auditor", "approver", "admin"}
DECIDERS = {"approver", "admin"}
ISSUERS = {"issuer", "admin"}
ADMINS = {"admin"}

LISTS = ("agents", "secrets", "rules", "captures", "operators", "identities")


@dataclass
class Request:
    path: str  # after /v1/, unless it begins with a slash
    body: dict | None = None


def operations_of(document):
    """The document's operations, by "METHOD PATH"."""
    return {
        f"{method.upper()} {path}": operation
        for path, item in document["paths"].items()
        for method, operation in item.items()
    }


class Scene:
    """A proxy with an operator of each role, named after it, and what their requests need."""

    def __init__(self, cli, client):
        self.client, self.witness = client, cli.witness
        self.admin = Api.of_new_operator(cli, "stagehand", "admin")
        self.numbers = itertools.count()
        self.roles = {role: self.add_operator(role, role) for role in ROLES}

    def as_holder_of(self, token):
        return Api(None, token, self.admin.console)

    def add_operator(self, name, role, **settings):
        secrets = ["API_KEY"] if role == "issuer" else []
        body = {"name": name, "role": role, "secrets": secrets, **settings}
        return self.as_holder_of(self.admin("POST", "operators", body)["token"])

    def new(self, kind):
        """The body that adds one more record."""
        name = f"n{next(self.numbers)}"
        match kind:
            case "agents":
                return {"name": name, "secrets": ["API_KEY"], "ttl": "1h", "tokens": "1000/1d"}
            case "secrets":
                value = self.witness.guard(made_up_secret())
                return {"name": name.upper(), "value": value, "hosts": ["api.test"], "uses": 5}
            case "rules":
                return {"action": "deny", "pattern": f"{name}.test", "methods": ["POST"]}
            case "captures":
                return {"pattern": f"{name}.test/token", "fields": ["/a"], "hosts": ["api.test"]}
            case "operators":
                return {"name": name, "role": "auditor", "ttl": "1h"}
        trust = {"issuer": "https://ci.test", "audience": AUDIENCE, "claims": [f"sub={name}"]}
        return {"name": name, **trust, "jwks": json.dumps({"keys": [Key().jwk()]})}

    def add(self, kind):
        """The path of a new record. An agent is the issuer's own."""
        api = self.roles["issuer"] if kind == "agents" else self.admin
        added = api("POST", kind, self.new(kind))
        return f"{kind}/{added.get('name') or added['id']}"

    def hold(self):
        """The path of a new request that waits, under a rule of its own."""
        pattern = f"other.test/{next(self.numbers)}"
        self.admin("POST", "rules", {"action": "ask", "pattern": pattern})
        self.client.send("POST", f"https://{pattern}", body="a body")
        [held] = wait_for(lambda: self._find("approvals", pattern), "a request to wait")
        return f"approvals/{held['id']}"

    def grant(self):
        """The path of a new timed approval."""
        path = self.hold()
        pattern = self.admin("GET", path)["pattern"]
        self.admin("POST", f"{path}/allow", {"for": "1h"})
        [grant] = self._find("approvals/grants", pattern)
        return f"approvals/grants/{grant['id']}"

    def _find(self, path, pattern):
        return [item for item in self.admin("GET", path)["items"] if item["pattern"] == pattern]

    def state(self):
        """All that an operation can change."""
        paths = [f"{path}?limit=1000" for path in (*LISTS, "approvals", "approvals/grants")]
        return [self.admin("GET", path)["items"] for path in paths]


def fixed(path, body=None):
    return lambda _: Request(path, body)


def listed(path, add):
    """With an item in it."""
    return lambda scene: add(scene) and Request(path)


def newest_record(scene):
    return Request(f"log/{scene.admin('GET', 'log?last=1')['items'][0]['id']}")


def of_new(kind, rest="", body=None):
    return lambda scene: Request(scene.add(kind) + rest, body)


def record_rows(kind, key, change, adders=ADMINS):
    one = f"/v1/{kind}/{{{key}}}"
    return {
        f"GET /v1/{kind}": (READERS, listed(kind, lambda scene: scene.add(kind))),
        f"POST /v1/{kind}": (adders, lambda scene: Request(kind, scene.new(kind))),
        f"GET {one}": (READERS, of_new(kind)),
        f"PATCH {one}": (ADMINS, of_new(kind, body=change)),
        f"DELETE {one}": (adders, of_new(kind)),
    }


PROXY = "?proxy=192.0.2.1:8877"

# By "METHOD PATH": the roles that may, and what makes a request from a scene.
EXPECTED = {
    **record_rows("agents", "name", {"rate": "5/1m", "tokens": None}, ISSUERS),
    **record_rows("secrets", "name", {"methods": ["GET"]}),
    **record_rows("rules", "id", {"methods": ["PUT"]}),
    **record_rows("captures", "id", {"ttl": "2h"}),
    **record_rows("operators", "name", {"role": "approver"}),
    **record_rows("identities", "name", {"max_agents": 3}),
    "POST /v1/agents/{name}/rotate": (ADMINS, of_new("agents", "/rotate")),
    "POST /v1/operators/{name}/rotate": (ADMINS, of_new("operators", "/rotate")),
    "GET /v1/agents/{name}/env": (ISSUERS, of_new("agents", f"/env{PROXY}")),
    "GET /v1/agents/{name}/credentials": (ISSUERS, of_new("agents", f"/credentials{PROXY}")),
    "GET /v1/approvals": (READERS, listed("approvals", Scene.hold)),
    "GET /v1/approvals/{id}": (READERS, lambda scene: Request(scene.hold())),
    "POST /v1/approvals/{id}/allow": (
        DECIDERS,
        lambda scene: Request(f"{scene.hold()}/allow", {"for": "1m"}),
    ),
    "POST /v1/approvals/{id}/deny": (DECIDERS, lambda scene: Request(f"{scene.hold()}/deny")),
    "GET /v1/approvals/grants": (READERS, listed("approvals/grants", Scene.grant)),
    "DELETE /v1/approvals/grants/{id}": (DECIDERS, lambda scene: Request(scene.grant())),
    "GET /v1/log": (READERS, fixed("log?limit=1000")),
    "GET /v1/log/traffic": (READERS, fixed("log/traffic?step=1m")),
    "GET /v1/log/usage": (READERS, fixed("log/usage")),
    "GET /v1/log/{id}": (READERS, newest_record),
    "GET /v1/log/verify": (READERS, fixed("log/verify")),
    "POST /v1/commands": (OPERATORS, fixed("commands", {"command": "ca show"})),
    "GET /v1/ca": (OPERATORS, fixed("ca")),
    "GET /v1/whoami": (OPERATORS, fixed("whoami")),
    "GET /v1/openapi.json": (ANYONE, fixed("openapi.json")),
    "GET /metrics": (ANYONE, fixed("/metrics")),
}
