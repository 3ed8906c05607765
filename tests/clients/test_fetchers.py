"""Command-line tools, and each language's own HTTP client."""

import gzip
import json
import os

import pytest

from support import random_text
from support.git_server import serve_git
from support.wire import response
from trial import serve_files

BEARER = '"Authorization: Bearer $API_KEY"'
# Each posts the file `question` to /ask, and prints the answer.
POSTERS = {
    "curl": f"curl -sS --fail-with-body -H {BEARER} --data-binary @question https://api.test/ask",
    "wget": f"wget -O - --header {BEARER} --post-file question https://api.test/ask",
    "Python urllib": 'python3.13 "$PROGRAMS/post.py" urllib',
    "Python requests": 'python3.13 "$PROGRAMS/post.py" requests',
    "Python httpx": 'python3.13 "$PROGRAMS/post.py" httpx',
    "Node fetch": 'node "$PROGRAMS/post.mjs"',
    "Go net/http": 'go run "$PROGRAMS/post.go"',
    "Java HttpClient": 'java -XX:TieredStopAtLevel=1 "$PROGRAMS/Post.java"',
}
KEYLESS = ["--keyless", "--from", "127.0.0.1"]


@pytest.mark.parametrize("client", POSTERS)
def test_a_post_is_answered(trial, origin, client):
    secret = trial.grant("API_KEY", agent_options=KEYLESS if client.startswith("Java") else [])
    # Both are too long to be judged whole, so they stream.
    question, answer = os.urandom(300_000), random_text(100_000)
    (trial.folder / "question").write_bytes(question)

    @origin.answer
    def ask(request):
        if request["Authorization"] != f"Bearer {secret.value}":
            return response(401, body="")
        if "gzip" in (request["Accept-Encoding"] or ""):
            return response(200, {"Content-Encoding": "gzip"}, body=gzip.compress(answer.encode()))
        return response(200, body=answer)

    assert trial.run(client, POSTERS[client]) == answer
    assert [request.body for request in origin.requests] == [question]


def test_git_clones_and_pushes(trial, origin):
    secret = trial.grant("GITHUB_TOKEN", "github")
    serve_git(origin, trial.folder / "server", secret.value, user="x-access-token")
    content = os.urandom(3_000_000)
    (trial.folder / "blob").write_bytes(content)

    trial.run("git clone", "git clone https://api.test/project.git work")
    trial.shell(
        "cd work; cp ../blob .; git add blob;"
        "git -c user.name=agent -c user.email=agent@example.com commit -m 'Add a file'"
    )
    trial.run(
        "git push", "git -C work push origin HEAD:main", "api.test/project.git/git-receive-pack"
    )
    trial.shell("git clone git@api.test:project.git again")
    assert (trial.folder / "again/blob").read_bytes() == content


def test_gh_opens_an_issue(trial, origin):
    secret = trial.grant("GITHUB_TOKEN", "github")
    issue = ("application/json", json.dumps({"number": 7}))
    serve_files(origin, f"token {secret.value}", {"/api/v3/repos/team/project/issues": issue})
    assert trial.run("gh", "gh api repos/team/project/issues -f title=Hello --jq .number") == "7\n"
    assert (origin.last.method, origin.last.json()) == ("POST", {"title": "Hello"})
