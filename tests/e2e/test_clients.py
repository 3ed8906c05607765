"""git and curl through the proxy, with their default settings."""

import os

import pytest

from support.git_server import serve_git


@pytest.fixture
def repository(tmp_path, origin, secret):
    return serve_git(origin, tmp_path / "server", secret.value)


@pytest.fixture
def git(client, repository, secret):
    """Runs git as the agent, in a clone made through the proxy."""
    client.run("git", "clone", f"https://git:{secret.placeholder}@api.test/project.git", "work")
    identity = ["-c", "user.name=agent", "-c", "user.email=agent@example.com"]
    return lambda *words, **options: client.run("git", "-C", "work", *identity, *words, **options)


def commit(git, path, content):
    path.write_bytes(content)
    git("add", ".")
    git("commit", "-m", "Add a file")


def test_a_committed_placeholder_is_pushed_as_it_is(tmp_path, git, repository, secret):
    commit(git, tmp_path / "work/env", secret.placeholder.encode())
    git("push", "origin", "HEAD:main")
    assert git("-C", repository, "show", "main:env").stdout.decode() == secret.placeholder


def test_a_20_mb_push_can_be_cloned_again(tmp_path, git):
    content = os.urandom(20_000_000)
    commit(git, tmp_path / "work/blob", content)
    git("-c", "pack.compression=0", "push", "origin", "HEAD:main")
    git("clone", git("remote", "get-url", "origin").stdout.decode().strip(), "../again")
    assert (tmp_path / "again/blob").read_bytes() == content


def test_git_shows_why_a_clone_was_refused(client):
    result = client.run("git", "clone", "https://denied.test/project.git", status=128)
    assert b"coatcheck allow" in result.stderr


def test_curl_finds_the_proxys_scheme_by_its_challenge(client, origin):
    assert client.curl("--proxy-anyauth", "https://api.test/").stdout == b"ok"


def test_calls_to_loopback_stay_away_from_the_proxy(cli, client, make_origin):
    local = make_origin("localhost", tls=False, routed=False)
    for host in ("localhost", "127.0.0.1"):
        url = f"http://{host}:{local.port}/"
        assert client.curl(url).stdout == b"ok"
        assert (
            client.python(f"import requests; print(requests.get({url!r}).text)").stdout == b"ok\n"
        )
    assert cli.records() == []
