"""Requests of GraphQL and MCP."""

import json
from urllib.parse import urlencode

from seeds.inspected import GIVES_UP, GRAPHQL, HAS_START, JSON, MCP, REFS, request

GRAPHQL_WORDS = rb'''query mutation subscription fragment ... """ \""" \u{ \ud83d \\u0041 $n null
"query": "variables": "extensions": "_json": "persistedQuery": "documentId": "id": &query= %7B
&variables= input: branch: branchName: name: refUpdates: afterOid: createRef updateRefs deleteRef
createCommitOnBranch refs/heads/ application/graphql /cable'''.split()
MCP_WORDS = b""""method": "params": "name": "id": "Name": "tools/call" Mcp-Name: Mcp-Method:
=?base64? ?= ?sessionId= null""".split()
DOCUMENTS = [
    '"about" query Q($a: [T!]! = [{b: -1.5e3}] @d) { x: a(s: "\\u00e9\\n") { b } ...F } # c\n'
    'fragment F on Query { ... on Query @d(s: """a \\""" b""") { c ...F } }',
    "mutation($i: I) { createCommitOnBranch(input: $i) { id } }",
    'mutation($n: S = "refs/heads/a", $u: U) { ...M } fragment M on Mutation {'
    ' updateRefs(input: {refUpdates: [$u, {name: $n, afterOid: "00"}]}) }',
]
VARIABLES = {"i": {"branch": {"branchName": "a", "id": None}}, "u": {"name": "refs/tags/v1"}}


def graphql():
    forge, other = "POST https://example.com/graphql", "POST https://example.com/any"
    for document in DOCUMENTS:
        call = {"query": document, "variables": VARIABLES}
        in_text = {**call, "variables": json.dumps(VARIABLES), "extensions": "{}"}
        yield request(forge, json.dumps(call), JSON, flags=REFS)
        yield request(forge, json.dumps({"_json": [in_text, call]}), JSON)
        yield request(other, json.dumps([call]), JSON, flags=HAS_START)
        yield request(forge, urlencode(in_text))
        yield request(forge, document, "Content-Type: application/graphql")
        yield request(other, document, flags=GRAPHQL)
        yield request(f"GET https://example.com/any?{urlencode(in_text)}", flags=GRAPHQL)
    yield request(other, '{"extensions": {"persistedQuery": {}}}', flags=GRAPHQL | GIVES_UP)


def mcp():
    call = {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": {"name": "read"}}
    batch = [call, {"id": 2, "method": "ping"}, dict(reversed(call.items()))]
    headers = ("Mcp-Method: tools/call", "Mcp-Name: =?base64?w6k=?=")
    yield request("POST https://example.com/mcp", json.dumps(call), JSON, *headers)
    yield request("POST https://example.com/any", json.dumps(batch), flags=MCP)
    yield request("POST https://example.com/any", json.dumps(batch), flags=HAS_START)
    yield request("POST https://example.com/any", json.dumps(call), flags=MCP | GIVES_UP)
