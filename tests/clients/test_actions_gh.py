"""One limit on a token holds for git, and for gh over REST and GraphQL."""

import json

import pytest

from support import wait_for
from support.git_server import serve_git
from support.wire import response

API = "repos/team/project"
COMMIT = """gh api graphql -f branch={} -f query='mutation($branch: String!) {{
    createCommitOnBranch(input: {{branch: {{branchName: $branch}}}}) {{ commit {{ oid }} }} }}'"""
PULL = {"id": "PR_1", "number": 1, "state": "OPEN", "mergeStateStatus": "CLEAN"}
# gh refuses fields that it did not ask for, so each operation has its own answer.
ANSWERS = {
    "query RepositoryInfo": {"repository": {"id": "R_1", "name": "project"}},
    "query PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
    "query PullRequestByNumber": {"repository": {"pullRequest": PULL}},
    "mutation PullRequestCreate": {"createPullRequest": {"pullRequest": {"url": "the-pull"}}},
    "mutation CommentCreate": {"addComment": {"commentEdge": {"node": {"url": "the-comment"}}}},
}


class Forge:
    """GitHub Enterprise at api.test: git's own server, and an API that agrees to everything."""

    def __init__(self, origin, folder, token):
        self._origin, self._token = origin, token
        self.repository = serve_git(self, folder, token)

    def answer(self, git):
        self._origin.answer(lambda r: self._api(r) if r.target.startswith("/api/") else git(r))

    def _api(self, request):
        assert request["Authorization"] == f"token {self._token}"
        data = next((data for name, data in ANSWERS.items() if name in request.text), {})
        return response(200, {"Content-Type": "application/json"}, body=json.dumps({"data": data}))


@pytest.fixture
def forge(trial, origin, tmp_path):
    secret = trial.grant("GITHUB_TOKEN", "github")
    trial.cli("secret", "edit", "GITHUB_TOKEN", "--action", "push:agent/*")
    forge = Forge(origin, tmp_path / "server", secret.value)
    trial.shell(f"""git clone https://git:{secret.placeholder}@api.test/project.git work
        git -C work -c user.name=a -c user.email=a@example.com commit --allow-empty -m Begin""")
    return forge


def wait_for_records(cli, action, count, **fields):
    def are_there():
        return sum(action in record["actions"] for record in cli.records(**fields)) == count

    wait_for(are_there, f"{count} records of {action}")


def test_one_limit_holds_for_git_rest_and_graphql(trial, origin, forge):
    for script in [
        "git -C work push origin HEAD:refs/heads/{}",
        f"gh api {API}/git/refs -f ref=refs/heads/{{}} -f sha=1",
        f"gh api -X PATCH {API}/git/refs/heads/{{}} -f sha=1",
        f"gh api -X PUT {API}/contents/a -f content=eA== -f branch={{}}",
        COMMIT,
    ]:
        trial.shell(script.format("agent/x"))
        before = len(origin.requests)
        refused = trial.shell(script.format("main"), status=1)
        assert b"coatcheck: action_not_allowed: " in refused.stderr
        assert b"push:main" in refused.stderr
        assert all(request.method == "GET" for request in origin.requests[before:])
    assert trial.shell(f"git -C {forge.repository} branch").stdout.split() == [b"agent/x"]
    wait_for_records(trial.cli, "push:agent/x", 5, verdict="allowed")
    wait_for_records(trial.cli, "push:main", 5, reason="action_not_allowed")


@pytest.mark.usefixtures("forge")
def test_gh_opens_a_pull_request_and_cannot_merge_it(trial, origin):
    pr = "gh pr -R api.test/team/project"
    assert trial.shell(f"{pr} create -B main -H agent/x -t Title -b Text").stdout == b"the-pull\n"
    assert trial.shell(f"{pr} comment 1 -b Text").stdout == b"the-comment\n"
    for script in [f"{pr} merge 1 --merge", f"gh api -X PUT {API}/pulls/1/merge"]:
        assert b"coatcheck: action_not_allowed: " in trial.shell(script, status=1).stderr
    wait_for_records(trial.cli, "push:?", 2, reason="action_not_allowed")
    assert b"mergePullRequest" not in origin.received
    assert b"/pulls/1/merge" not in origin.received

    trial.cli("secret", "edit", "GITHUB_TOKEN", "--action", "push:*")
    trial.shell(f"{pr} merge 1 --merge")
    assert "mergePullRequest" in origin.last.text
