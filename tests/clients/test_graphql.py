"""The reader of GraphQL beside graphql-js, and gh under a rule on branches."""

import collections
import json
import os

from support import wait_for
from support.client import Client
from support.wire import response

SEED = int(os.environ.get("GRAPHQL_SEED", "1"))
COUNT = int(os.environ.get("GRAPHQL_DOCUMENTS", "4000"))
UNKNOWN = {"query:?", "mutation:?", "subscription:?"}


def test_the_reader_agrees_with_graphql_js(trial, cli, agent, origin, serve):
    cli("allow", "api.test", "--action", "query:*", "--action", "mutation:*")
    cli("allow", "api.test", "--action", "subscription:*")
    client = Client(serve(), agent)
    script = f'node "$PROGRAMS/graphql_documents.cjs" {SEED} {COUNT}'
    cases = [json.loads(line) for line in client.run("sh", "-c", script).stdout.splitlines()]
    wire = client.tunnel()
    for number, case in enumerate(cases):
        # A declared type makes the whole body a document, with or without a brace.
        kind, body = "application/graphql", case["source"].encode()
        if number % 4 < 2:
            kind, body = "application/graphql+json", json.dumps({"query": case["source"]})
        reply = wire.ask("POST", f"/{number}", headers={"Content-Type": kind}, body=body)
        assert reply.outcome == (200, None)

    def all_ended():
        records = cli.records(verdict="allowed")
        return len(records) == COUNT and records

    found = {int(r["path"][1:]): set(r["actions"]) for r in wait_for(all_ended, "every record")}
    tally = collections.Counter()
    for number, case in enumerate(cases):
        is_valid = case["fields"] is not None
        outcome = "invalid" if not is_valid else case["limit"] or "equal"
        assert found[number] == (set(case["fields"]) if outcome == "equal" else UNKNOWN), case
        tally[outcome] += 1
    print(dict(tally))
    assert tally["equal"] > COUNT / 2
    assert tally["invalid"] > COUNT / 5


def test_gh_opens_a_pull_request_and_commits_only_to_its_branches(trial, origin):
    trial.grant("GITHUB_TOKEN", "github")
    trial.cli("secret", "edit", "GITHUB_TOKEN", "--action", "push:agent/*")
    url = "https://api.test/team/project/pull/7"
    pull = {"id": "PR_7", "number": 7, "url": url, "state": "OPEN", "mergeStateStatus": "CLEAN"}
    repository = {"id": "R_1", "name": "project", "owner": {"login": "team"}}
    answers = {
        "query RepositoryInfo": {"repository": repository | {"defaultBranchRef": {"name": "main"}}},
        "query PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
        "query PullRequestByNumber": {"repository": {"pullRequest": pull}},
        "createPullRequest": {"createPullRequest": {"pullRequest": pull}},
    }

    @origin.answer
    def answer(request):
        query = request.json()["query"]
        data = next((data for text, data in answers.items() if text in query), {})
        return response(200, {"Content-Type": "application/json"}, body=json.dumps({"data": data}))

    create = "gh pr create -R api.test/team/project -H agent/x -B main -t Title -b Body"
    assert trial.shell(create).stdout.decode().strip() == url
    trial.cli.record(verdict="allowed", actions=["query:repository"])
    trial.cli.record(verdict="allowed", actions=["mutation:createPullRequest"])

    document = "mutation($b: String!) { createCommitOnBranch(input: {branch: {branchName: $b}}) }"
    commit = f"gh api graphql -f query='{document}' -f b="
    trial.shell(commit + "agent/x")
    assert origin.last.json()["variables"] == {"b": "agent/x"}
    for script, action in [
        (commit + "main", "push:main"),
        ("gh pr merge 7 -R api.test/team/project --merge", "push:?"),
    ]:
        shown = trial.shell(script, status=1).stderr.decode()
        assert "action_not_allowed" in shown
        assert action in shown
    assert origin.received.count(b"createCommitOnBranch") == 1
    assert b"mergePullRequest" not in origin.received
