"""Rules on refs, with real git and git's own server, and with the forges' routes."""

import gzip
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import bulk
from support.approvals import waiting
from support.cli import basic, is_sanitized
from support.git_server import serve_git
from support.wire import response

ZERO = "0" * 40
REQUEST = {"Content-Type": "application/x-git-receive-pack-request"}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
OK, REFUSED = (200, None), (403, "action_not_allowed")
PUSH_MIB = int(os.environ.get("PUSH_MIB", "24"))
GROWTH_MIB = 12


@pytest.fixture
def secret(cli):
    return cli.add_secret("API_KEY", "--host", "api.test", "--action", "push:agent/*")


@pytest.fixture
def repository(tmp_path, origin, secret):
    return serve_git(origin, tmp_path / "server", secret.value)


@pytest.fixture
def git(client, repository, secret):
    """Runs git as the agent, in a clone with one commit, and returns what it printed."""
    client.run("git", "clone", f"https://git:{secret.placeholder}@api.test/project.git", "work")
    options = [
        "-c",
        "user.name=agent",
        "-c",
        "user.email=a@example.com",
        "-c",
        "core.compression=0",
    ]

    def run(*words, **settings):
        result = client.run("git", "-C", "work", *options, *words, **settings)
        return (result.stdout + result.stderr).decode()

    run("commit", "--allow-empty", "-m", "Begin")
    return run


@pytest.fixture
def refs(git, repository):
    """The server's."""
    return lambda: git("-C", repository, "for-each-ref", "--format=%(refname:short)").split()


def rejected(output, reason="action_not_allowed"):
    """The refs beside which git printed the reason."""
    return sorted(re.findall(rf"\[remote rejected\] .*?(\S+) \(coatcheck: {reason}: ", output))


def commit_file(git, folder, mebibytes):
    with (folder / "work/file").open("wb") as file:
        file.writelines(bulk.blocks(mebibytes))
    git("add", "file")
    git("commit", "-m", "Add a file")


def packet(text):
    return f"{len(text) + 4:04x}{text}"


def test_a_secret_pushes_only_to_its_branches(cli, git, refs):
    git("push", "origin", "HEAD:refs/heads/agent/a", "HEAD:refs/heads/agent/b")
    record = cli.record(path="/project.git/git-receive-pack", verdict="allowed")
    assert record["actions"] == ["push:agent/a", "push:agent/b"]

    output = git("push", "origin", "HEAD:refs/heads/agent/c", "HEAD:main", status=1)
    assert rejected(output) == ["agent/c", "main"]
    record = cli.record(reason="action_not_allowed")
    assert sorted(record["actions"]) == ["push:agent/c", "push:main"]
    assert record["id"] in output

    git("tag", "agent/v1")
    assert rejected(git("push", "--tags", status=1)) == ["agent/v1"]
    assert rejected(git("push", "origin", ":agent/a", status=1)) == ["agent/a"]
    assert refs() == ["agent/a", "agent/b"]

    cli("secret", "edit", "API_KEY", "--action=delete:agent/*", "--action=push:refs/tags/*")
    git("push", "origin", ":agent/a", "agent/v1")
    assert refs() == ["agent/b", "agent/v1"]


def test_deny_and_ask_pick_their_refs(cli, git, refs):
    cli("secret", "edit", "API_KEY", "--action=push:*", "--action=delete:*")
    cli("deny", "api.test", "--action=delete:*")
    cli("ask", "api.test", "--action=push:main")
    git("push", "origin", "HEAD:refs/heads/a")
    assert rejected(git("push", "origin", ":a", status=1), "rule_denied") == ["a"]

    for verdict, status, after in [("deny", 1, ["a"]), ("allow", 0, ["a", "main"])]:
        with ThreadPoolExecutor() as pool:
            pushing = pool.submit(git, "push", "origin", "HEAD:main", status=status)
            (held,) = waiting(cli)
            assert (held["actions"], refs()) == (["push:main"], ["a"])
            cli("approval", verdict, held["id"])
        assert ("coatcheck: approval_denied: " in pushing.result()) == (verdict == "deny")
        assert refs() == after


def test_a_push_above_the_post_buffer(cli, tmp_path, origin, git, refs):
    commit_file(git, tmp_path, 3)
    assert rejected(git("push", "origin", "HEAD:main", status=1)) == ["main"]
    assert [r.body for r in origin.requests if r.target.endswith("/git-receive-pack")] == [b"0000"]

    cli("ask", "api.test", "--action=push:agent/*")
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(git, "push", "origin", "HEAD:refs/heads/agent/a")
        cli("approval", "allow", waiting(cli)[0]["id"])
    pushing.result()
    assert refs() == ["agent/a"]


def test_git_shows_the_reason_for_more_refs_than_a_refusal_lists(git, refs):
    git("update-ref", "--stdin", stdin="".join(f"create refs/tags/{n} HEAD\n" for n in range(600)))
    output = git("push", "--tags", status=1)
    assert "remote unpack failed: coatcheck: action_not_allowed: " in output
    assert refs() == []


def test_options_may_open_a_merge_request_but_not_merge_it(git, repository, refs):
    git("-C", repository, "config", "receive.advertisePushOptions", "true")
    opens = ["-o", "merge_request.create", "-o", "merge_request.target=main"]
    git("push", *opens, "origin", "HEAD:refs/heads/agent/a")
    merges = [*opens, "-o", "merge_request.auto_merge"]
    output = git("push", *merges, "origin", "HEAD:refs/heads/agent/b", status=1)
    assert (rejected(output), refs()) == (["agent/b"], ["agent/a"])


def test_a_compressed_push_is_read(client, secret, git, refs):
    head = git("rev-parse", "HEAD").strip()
    pack = client.run("git", "-C", "work", "pack-objects", "--revs", "--stdout", stdin="HEAD\n")
    login = {"Authorization": basic("git", secret.placeholder), "Content-Encoding": "gzip"}
    for branch, reason in [("main", "action_not_allowed"), ("agent/a", None)]:
        commands = packet(f"{ZERO} {head} refs/heads/{branch}\0report-status") + "0000"
        body = gzip.compress(commands.encode() + pack.stdout)
        url = "https://api.test/project.git/git-receive-pack"
        answer = client.post(url, REQUEST | login, body=body)
        assert answer.outcome == (200, reason)
        assert f"{'ng' if reason else 'ok'} refs/heads/{branch}" in answer.text
    assert refs() == ["agent/a"]


def take_pushes(origin, capabilities):
    """In place of git's server, which would hold the pack. Returns the sizes of the bodies."""
    sizes = []

    @origin.script
    def sink(request, wire):
        wire.recording = False
        sizes.append(sum(map(len, wire.stream(request))))
        if not request["Authorization"]:
            wire.send(response(401, {"WWW-Authenticate": 'Basic realm="git"'}, body=""))
            return
        if request.method == "GET":
            kind, body = "advertisement", packet("# service=git-receive-pack\n") + "0000"
            body += packet(f"{ZERO} capabilities^{{}}\0{capabilities}\n")
        else:
            kind, body = "result", packet("unpack ok\n") + packet("ok refs/heads/agent/a\n")
        headers = {"Content-Type": f"application/x-git-receive-pack-{kind}"}
        wire.send(response(200, headers, body=body + "0000"))

    return sizes


def test_a_refusal_fails_where_the_server_offers_no_report(origin, git):
    take_pushes(origin, "side-band-64k")
    assert "coatcheck: action_not_allowed: " in git("push", "origin", "HEAD:main", status=1)
    take_pushes(origin, "ofs-delta")
    assert "HTTP 403" in git("push", "origin", "HEAD:main", status=1)


@pytest.mark.timeout(900)
def test_a_large_push_takes_little_memory(tmp_path, client, origin, git):
    """PUSH_MIB=2048 runs it at full size."""
    sizes = take_pushes(origin, "report-status")
    commit_file(git, tmp_path, PUSH_MIB)
    before = client.proxy.peak_resident_mib()

    def push(branch):
        words = ["git", "-c", "core.compression=0", "push", "origin", f"HEAD:refs/heads/{branch}"]
        settings = {"cwd": tmp_path / "work", "env": client.environment}
        return subprocess.run(words, capture_output=True, text=True, check=False, **settings)

    assert rejected(push("main").stderr) == ["main"]
    assert max(sizes) == len("0000")
    assert push("agent/a").returncode == 0
    assert max(sizes) > PUSH_MIB * bulk.MIB
    peak = client.proxy.peak_resident_mib()
    print(f"The worker's peak went from {before:.1f} to {peak:.1f} MiB.")
    assert is_sanitized() or peak < before + GROWTH_MIB


def test_the_same_limit_holds_on_the_routes_of_forges(client, origin, secret):
    hub, lab = "/repos/o/r", "/api/v4/projects/o%2Fr"
    for method, path, headers, body, outcome in [
        ("POST", f"{hub}/pulls", JSON, '{"base":"main","head":"agent/a"}', OK),
        ("PATCH", f"{hub}/git/refs/heads/agent/a", FORM, '{"sha":"1"}', OK),
        ("PUT", f"{hub}/contents/a", FORM, '{"branch":"agent/a"}', OK),
        ("POST", f"{lab}/repository/branches?branch=agent%2Fa", {}, "", OK),
        ("PUT", f"{hub}/contents/a?branch=agent/a", JSON, "{}", REFUSED),
        ("PUT", f"{hub}/pulls/1/merge", {}, "", REFUSED),
        ("POST", f"{lab}/repository/commits?branch=agent/a", FORM, "branch=main", REFUSED),
        ("POST", f"{lab}/merge_requests/1/merge", FORM, "_method=PUT", REFUSED),
        ("POST", f"{hub}/git/refs/heads/agent/a", {"X-HTTP-Method": "DELETE"}, "", REFUSED),
    ]:
        before = len(origin.requests)
        url = f"https://api.test{path}"
        assert client.request(method, url, secret.bearer | headers, body=body).outcome == outcome
        assert len(origin.requests) - before == (outcome == OK)


@pytest.mark.parametrize("framing", ["body", "chunks"])
def test_a_branch_that_is_named_last_is_judged_before_the_end(cli, client, origin, secret, framing):
    content, whole = "eHh4" * (bulk.MIB // 2), []
    origin.answer(lambda request: whole.append(request.body) or response(body="ok"))
    files = "/api/v4/projects/1/repository/files"
    for name, headers, body in [
        ("named", JSON, json.dumps({"content": content, "branch": "main"})),
        ("unnamed", JSON, json.dumps({"content": content})),
        ("twice", FORM, f"branch=agent/a&content={content}&branch=main"),
    ]:
        sent = {framing: body if framing == "body" else [body]}
        client.send("PUT", f"https://api.test{files}/{name}", secret.bearer | headers, **sent)
        assert cli.record(path=f"{files}/{name}")["reason"] == "action_not_allowed"
    body = json.dumps({"content": content, "branch": "agent/a"})
    url = f"https://api.test{files}/a"
    assert client.request("PUT", url, secret.bearer | JSON, body=body).outcome == OK
    assert whole == [body.encode()]
