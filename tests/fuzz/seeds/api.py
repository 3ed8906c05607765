"""Requests to the console, as bytes and by their rows in the table of routes."""

import itertools
import json

from seeds.bodies import bait
from seeds.texts import JSON_WORDS

# Past the last row, fuzz_api.c begins again with the first.
ROWS_MAX = 64
ROLES = ("auditor", "approver", "issuer", "admin")
TOKENS = [f"coatcheck_op_{bait(role).hex()}" for role in ROLES] + [bait("link").hex(), "wrong"]
ISSUER, ADMIN, LINK = TOKENS[2:5]

AGENT = {"name": "new", "secrets": ["key"], "ttl": "1h", "from": ["10.0.0.0/8"], "rate": "9/m"}
BODIES = {
    "agents": AGENT | {"tokens": "2M/1h", "strict": True, "actions": ["tool:*"]},
    "secrets": {"name": "new", "value": bait("new").decode(), "hosts": ["a.test"], "uses": 3},
    "rules": {"action": "ask", "pattern": "a.test/*", "methods": ["POST"], "agent": "bot"},
    "captures": {"pattern": "auth.test/token", "fields": ["/token"], "hosts": ["a.test"]},
    "operators": {"name": "new", "role": "issuer", "secrets": ["key"], "ttl": "1h"},
    "identities": {"name": "new", "issuer": "https://a.test", "audience": "a", "claims": ["sub=a"]},
    "commands": {"command": "agent list", "arguments": ["--json"], "inputs": "stdin:YQ=="},
    "approvals/a/allow": {"for": "1h"},
}
TARGETS = """/ /healthz /app.js /v1/agents?limit=1&after=a /v1/agents/bot/env?proxy=a.test:1
    /v1/log?limit=5&host=a.test&status=2xx /v1/log/usage?until=1d
    /v1/log/traffic?since=1h&step=1m /v1/log/usage?by=host&containing=a
    /v1/log?first=2&steps=true /v1/log/01kgb0f3rv8m2q7x5d9c4n6t1w"""
FIELDS = ["If-Match: *", 'If-None-Match: W/"a"', "Idempotency-Key: a", "Expect: 100-continue"]
KEYS = sorted({key for body in BODIES.values() for key in body} | {"paused", "jwks", "kind"})
WORDS = [
    *JSON_WORDS,
    *(f'"{key}":'.encode() for key in KEYS),
    *(f"{field}\r\n".encode() for field in FIELDS),
    *b"&since= &until= &step= &limit= &after= &proxy= &dir= %00 %2b HEAD PATCH DELETE".split(),
]


def request(method, target, token, *fields, body=None):
    content = "" if body is None else json.dumps(body)
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token}"]
    if "Transfer-Encoding: chunked" in fields:
        content = f"{len(content):x}\r\n{content}\r\n0\r\n\r\n"
    elif content:
        lines.append(f"Content-Length: {len(content)}")
    return "\r\n".join([*lines, *fields, "", content]).encode()


def conversations():
    for target in [*TARGETS.split(), f"/?token={LINK}"]:
        yield request("GET", target, ADMIN, "Origin: http://localhost")
    for (path, body), token in itertools.product(BODIES.items(), (ISSUER, ADMIN)):
        change = {key: value for key, value in body.items() if key != "name"}
        yield (
            2 * request("POST", f"/v1/{path}", token, FIELDS[2], body=body)
            + request("HEAD", f"/v1/{path}/new", token, FIELDS[1])
            + request("PATCH", f"/v1/{path}/new", token, FIELDS[0], body=change)
            + request("DELETE", f"/v1/{path}/new", token)
        )
    for token in (ISSUER, "wrong"):
        yield request("POST", "/v1/agents", token, FIELDS[3], body=AGENT)
        yield request("POST", "/v1/agents", token, "Transfer-Encoding: chunked", body=AGENT)


def api():
    yield from (b"b" + conversation for conversation in conversations())
    for row, token in itertools.product(range(ROWS_MAX), range(len(TOKENS))):
        yield b"r%c%cbot\n\n" % (row, token) + b'{"paused":true}'
