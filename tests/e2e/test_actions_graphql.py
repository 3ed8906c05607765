"""--action on GraphQL's root fields, and on the refs that a forge's mutations change."""

import gzip
import json
import random
from urllib.parse import urlencode

URL = "https://api.test/graphql"
JSON = {"Content-Type": "application/json"}
GZIP = {**JSON, "Content-Encoding": "gzip"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
DOCUMENT = {"Content-Type": "application/graphql"}
ALLOWED = (200, None)
REFUSED = (403, "action_not_allowed")


def in_each_form(client, url, document):
    body = json.dumps({"query": document})
    form = urlencode({"query": document})
    replies = [
        client.post(url, JSON, body=body),
        client.post(url, FORM, body=body),
        client.post(url, JSON, chunks=['[{"query": "{a}"},', body, "]"]),
        client.post(url, GZIP, body=gzip.compress(body.encode())),
        client.post(url, FORM, body=form),
        client.post(url, DOCUMENT, body=document),
        client.get(f"{url}?{form}"),
    ]
    return {reply.outcome for reply in replies}


def test_a_limit_to_queries_holds_in_every_form(cli, client, origin):
    cli("allow", "api.test", "--action", "query:*")
    url = "https://api.test/anywhere"
    hidden = "query A { a } mutation B { ...F } fragment F on Mutation { viewer: deleteUser }"
    assert in_each_form(client, url, hidden) == {REFUSED}
    assert client.post(url, JSON, body='{"documentId": "1"}').outcome == REFUSED
    assert origin.requests == []
    assert cli.record(actions=["query:a", "mutation:deleteUser"])

    assert in_each_form(client, url, '{ viewer(note: "mutation { a }") { id } }') == {ALLOWED}
    assert client.post(url, JSON, body='{"query": "cats"}').outcome == ALLOWED
    assert client.post(url, body=b"\x89PNG\r\n" + bytes(100)).outcome == ALLOWED


def test_a_field_after_a_long_string_is_judged_before_the_body_is_whole(cli, client, origin):
    cli("deny", "api.test", "--action", "mutation:delete*")
    document = f'mutation {{ upload(content: "{random.randbytes(1 << 20).hex()}") deleteUser }}'
    body = json.dumps({"query": document})
    for headers, sent in [
        (JSON, body),
        (GZIP, gzip.compress(body.encode(), 1)),
        (DOCUMENT, document),
        (FORM, urlencode({"query": document})),
    ]:
        assert client.post(URL, headers, body=sent).outcome == (403, "rule_denied")
    origin.wait_until_all_closed()
    assert not any(request.complete for request in origin.requests)

    body = body.replace("deleteUser", "createUser")
    assert client.post(URL, JSON, body=body).outcome == ALLOWED
    assert origin.last.text == body


def test_a_branch_rule_holds_for_mutations(cli, client, secret, origin):
    cli("secret", "edit", "API_KEY", "--action", "push:agent/*")

    def post(document, **variables):
        body = json.dumps({"variables": variables, "query": document})
        return client.post(URL, {**JSON, **secret.bearer}, body=body).outcome

    def commit(branch, contents="QUJD"):
        document = "mutation($c: CreateCommitOnBranchInput!) { createCommitOnBranch(input: $c) }"
        files = {"additions": [{"path": "a", "contents": contents}]}
        return post(document, c={"fileChanges": files, "branch": {"branchName": branch}})

    large = random.randbytes(1 << 20).hex()
    assert commit("main") == commit("main", large) == REFUSED
    assert post('mutation { mergePullRequest(input: {pullRequestId: "1"}) }') == REFUSED
    assert post("mutation { oops") == REFUSED
    origin.wait_until_all_closed()
    assert not any(request.complete for request in origin.requests)

    assert commit("agent/x") == commit("agent/x", large) == ALLOWED
    assert post('mutation { createPullRequest(input: {baseRefName: "main"}) }') == ALLOWED
    assert cli.record(verdict="allowed", actions=["mutation:createCommitOnBranch", "push:agent/x"])


def test_without_a_rule_fields_are_recorded_and_all_pass(cli, client, origin):
    for path, body in [("/a", "{ viewer }"), ("/b", '{app="web"}'), ("/gql", "{ oops")]:
        reply = client.post(f"https://api.test{path}", JSON, body=json.dumps({"query": body}))
        assert reply.outcome == ALLOWED
    assert cli.record(path="/a")["actions"] == ["query:viewer"]
    assert cli.record(path="/b")["actions"] == []
    assert "mutation:?" in cli.record(path="/gql")["actions"]

    late = json.dumps({"variables": {"note": "x" * 500}, "query": "{a}"})
    client.post("https://api.test/late", FORM, body=late)
    client.post("https://api.test/streamed", JSON, chunks=list('{"query": "{a}"}'))
    client.post("https://api.test/form", FORM, body=urlencode({"query": "{a}"}))
    for path in ["/late", "/streamed", "/form"]:
        assert cli.record(path=path)["actions"] == ["query:a"]
