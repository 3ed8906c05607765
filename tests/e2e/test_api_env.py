"""An agent's credentials through the API, and the record that each hand-out leaves."""

import shutil
import urllib.parse
from pathlib import Path

import pytest

from support import wait_for
from support.api import Api

QUERY = "?proxy=https://proxy.test:8443"
PROXY = ("--proxy", "https://proxy.test:8443")


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def admin(cli, proxy):
    return Api.of_new_operator(cli, "ada", "admin")


@pytest.fixture
def publisher(cli):
    """An agent with a login file, git's settings, and a secret that has expired."""
    cli.add_secret("NPM_TOKEN", "--host", "npm.test")
    cli.add_secret("GITHUB_TOKEN")
    cli.add_secret("OLD", "--host", "b.test", "--ttl", "1s")
    cli(
        "agent",
        "add",
        "publisher",
        *(f"--secret={n}" for n in ("NPM_TOKEN", "GITHUB_TOKEN", "OLD")),
    )


def handouts(cli):
    return [
        (r["actor"], r["name"], r["detail"]) for r in cli.records(kind="change", action="disclose")
    ]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_routes_say_what_env_says_and_write_nothing(cli, publisher, admin):
    folder = cli.folder / "two words"
    path = f"agents/publisher/env{QUERY}&dir={urllib.parse.quote(str(folder))}"
    variables = admin("GET", path)
    texts = {f: admin.request("GET", f"{path}&format={f}") for f in ("shell", "dotenv", "docker")}
    assert not folder.exists()

    words = ("env", "publisher", *PROXY, "--dir", folder)
    assert list(variables.items()) == list(cli.json(*words).items())
    for name, answer in texts.items():
        assert answer.text == cli(*words, "--format", name).stdout
        assert answer["Content-Type"] == "text/plain; charset=utf-8"
        assert answer["Cache-Control"] == "no-store"

    whole = admin("GET", f"agents/publisher/credentials{QUERY}")
    login = Path(variables["npm_config_globalconfig"])
    assert (whole["agent"], whole["expires"]) == ("publisher", None)
    assert whole["variables"] == admin("GET", f"agents/publisher/env{QUERY}")
    assert whole["variables"]["npm_config_globalconfig"] == f"/etc/coatcheck-agent/{login.name}"
    assert whole["files"] == {"npm_config_globalconfig": login.read_text()}
    assert whole["ca"] == admin.request("GET", "ca").text == cli("ca", "export").stdout

    recorded = handouts(cli)
    for query in ("", "?proxy=a;b:1", f"{QUERY}&format=yaml"):
        admin("GET", f"agents/publisher/env{query}", status=400)
    for bad in ("relative", "/a%0Ab", "/a%22b", "/%ff", "/it's%24&format=dotenv"):
        admin("GET", f"agents/publisher/env{QUERY}&dir={bad}", status=400)
    assert handouts(cli) == recorded


def test_a_remote_env_gives_the_same_output_and_files(cli, publisher, admin, proxy):
    remote = {
        "COATCHECK_SERVER": f"http://{admin.console.authority}",
        "COATCHECK_TOKEN": admin.token,
        "COATCHECK_HOME": cli.folder / "no-home",
    }
    wait_for(lambda: "OLD has expired" in cli("env", "publisher").stderr, "the secret's end")
    cases = [
        (["publisher"], cli.user_home / ".cache"),
        (["publisher", *PROXY, "--json", "--dir", "it's"], cli.folder / "it's"),
        (["publisher", "--proxy", "[::1]:1", "--format", "dotenv"], cli.user_home / ".cache"),
        (["nobody"], None),
        (["publisher", "--format", "yaml"], None),
    ]
    for words, folder in cases:
        seen = []
        for env in (None, remote):
            result = cli("env", *words, env=env, status=None)
            seen.append(
                (result.returncode, result.stdout, result.stderr, folder and files_in(folder))
            )
            if folder:
                shutil.rmtree(folder)
        assert seen[0] == seen[1]
        assert (seen[0][0] == 0) == bool(folder)
    assert not (cli.folder / "no-home").exists()


def test_an_issuer_gets_only_its_own_agents_and_each_key_is_recorded(cli, secret, proxy):
    issuer = Api.of_new_operator(cli, "ci", "issuer", "--secret", "API_KEY")
    issuer("POST", "agents", {"name": "mine", "secrets": ["API_KEY"], "ttl": "1h"})
    cli("agent", "add", "theirs")
    for route in (f"env{QUERY}", f"credentials{QUERY}", f"env{QUERY}&dir=/it's%24&format=dotenv"):
        refusal = issuer("GET", f"agents/theirs/{route}", status=404)
        assert refusal["detail"] == "the issuer ci has no agent theirs"
    issuer("GET", f"agents/nobody/env{QUERY}", status=404)
    assert handouts(cli) == []

    variables = issuer("GET", f"agents/mine/env{QUERY}")
    assert variables["API_KEY"] == secret.placeholder
    assert issuer("GET", f"agents/mine/credentials{QUERY}")["expires"].endswith("Z")
    key = cli.agent("mine").key
    assert variables["https_proxy"] == f"https://mine:{key}@proxy.test:8443"
    assert handouts(cli) == [
        *[("ci", "mine", "env proxy=https://proxy.test:8443")] * 2,
        (
            cli.record(kind="change", name="theirs")["actor"],
            "mine",
            "env proxy=http://127.0.0.1:8877",
        ),
    ]
    assert key not in cli("log", "--json").stdout


def test_no_record_no_key(cli, agent, admin):
    (cli.home / "audit").rename(cli.folder / "audit")
    (cli.home / "audit").write_text("")
    local = cli("env", "builder", status=1)
    answer = admin.request("GET", f"agents/builder/env{QUERY}")
    (cli.home / "audit").unlink()
    (cli.folder / "audit").rename(cli.home / "audit")
    assert (local.stdout, answer.status) == ("", 503)
    assert "nothing was handed out, since the audit log cannot record it" in local.stderr
    assert agent.key not in answer.text
