"""Presets for secrets: what they choose, what `env` makes of them, and operators' own."""

import json
from pathlib import Path

import pytest

from support import made_up_secret
from support.client import Client
from support.git_server import serve_git


def allows(cli, method, url):
    return cli("check", "builder", method, url, status=None).returncode == 0


def write_preset(cli, name, content):
    cli("secret", "list")
    (cli.home / "presets").mkdir(exist_ok=True)
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    (cli.home / "presets" / f"{name}.json").write_bytes(text)


@pytest.mark.parametrize(
    ("variable", "host", "on_leak"),
    [
        ("OPENAI_API_KEY", "api.openai.com", "mask"),
        ("ANTHROPIC_API_KEY", "api.anthropic.com", "mask"),
        ("GEMINI_API_KEY", "generativelanguage.googleapis.com", "mask"),
        ("OPENROUTER_API_KEY", "openrouter.ai/api/**", "mask"),
        ("HF_TOKEN", "huggingface.co", "mask"),
        ("GH_TOKEN", "uploads.github.com", "refuse"),
        ("GITLAB_TOKEN", "gitlab.com", "refuse"),
        ("SLACK_BOT_TOKEN", "slack.com/api/**", "refuse"),
        ("STRIPE_SECRET_KEY", "api.stripe.com", "refuse"),
        ("CLOUDFLARE_API_TOKEN", "api.cloudflare.com", "refuse"),
        ("FLY_API_TOKEN", "api.machines.dev", "refuse"),
    ],
)
def test_a_usual_name_chooses_its_preset_and_says_so(cli, variable, host, on_leak):
    said = cli("secret", "add", variable, stdin=made_up_secret()).stderr
    shown = cli.json("secret", "show", variable)
    assert host in shown["hosts"]
    assert shown["on_leak"] == on_leak
    assert all(pattern in said for pattern in shown["hosts"] + shown["companions"])


def test_no_built_in_preset_sends_a_secret_to_a_wildcard_or_shares_a_variable(cli):
    presets = cli.json("preset", "list")
    hosts = [pattern.split("/")[0] for preset in presets for pattern in preset["hosts"]]
    variables = [name for preset in presets for name in preset["variables"]]
    assert hosts
    assert [host for host in hosts if "*" in host or ":" in host] == []
    assert len(variables) == len(set(variables))
    assert cli.json("preset", "show", presets[0]["name"]) == presets[0]


def test_options_overrule_the_preset(cli):
    cli.add_secret("A", "--preset", "openai", "--host", "a.test", "--on-leak", "refuse")
    cli.add_secret("B", "--env", "GH_TOKEN", "--host", "b.test")
    cli.add_secret("HF_TOKEN", "--preset", "none", "--host", "c.test")
    cli.add_secret("OPENAI_API_KEY", "--guard-only")
    keys = ("preset", "hosts", "companions", "on_leak")
    assert [[shown[key] for key in keys] for shown in cli.json("secret", "list")] == [
        ["openai", ["a.test"], [], "refuse"],
        ["github", ["b.test"], [], "refuse"],
        [None, ["c.test"], [], "refuse"],
        [None, [], [], "refuse"],
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["NPM_TOKEN"], "give --host"),
        (["A", "--preset", "opnai"], "did you mean openai?"),
        (["A", "--preset", "codex"], "allow --preset codex"),
        (["A", "--preset", "openai", "--guard-only"], "drop --preset"),
    ],
)
def test_wrong_usage_names_the_cause(cli, words, cause):
    assert cause in cli("secret", "add", *words, stdin=made_up_secret(), status=2).stderr


@pytest.mark.parametrize(
    "url",
    ["https://api.test/project.git", "git@api.test:project.git", "ssh://git@api.test/project.git"],
)
def test_git_clones_with_no_further_step(cli, tmp_path, origin, proxy, url):
    write_preset(cli, "forge", {"secret": {"hosts": ["forge.test"], "git_user": "git"}})
    odd = ["--placeholder", "odd $HOME * | text!"]
    secret = cli.add_secret("TOKEN", "--preset", "forge", "--host", "api.test", *odd)
    serve_git(origin, tmp_path / "server", secret.value)
    client = Client(proxy, cli.add_agent("builder", "--secret", "TOKEN"))
    client.run("git", "config", "--global", "credential.helper", "!echo password=stale; :")
    client.run("git", "clone", url, "work")
    assert (tmp_path / "work/.git/HEAD").exists()


def test_git_is_given_the_placeholder_for_github_alone(cli, proxy):
    secret = cli.add_secret("GITHUB_TOKEN")
    client = Client(proxy, cli.add_agent("builder", "--secret", secret.name))
    fill = "echo url=https://%s/a/b | GIT_TERMINAL_PROMPT=0 git credential fill"
    answer = client.run("sh", "-c", fill % "github.com").stdout.decode()
    assert f"username=x-access-token\npassword={secret.placeholder}\n" in answer
    client.run("sh", "-c", fill % "other.test", status=128)


def test_env_points_tools_elsewhere_only_when_no_host_is_the_vendors(cli):
    work = cli.add_secret("WORK", "--preset", "github", "--host", "git.test:8443")
    own = cli.add_secret("GITHUB_TOKEN", "--host", "api.github.com")
    cli("agent", "add", "one", "--secret", "GITHUB_TOKEN")
    cli("agent", "add", "both", "--secret", "WORK", "--secret", "GITHUB_TOKEN")
    assert "GH_HOST" not in cli.json("env", "one")
    both = cli.json("env", "both")
    assert both["GH_TOKEN"] == both["GITHUB_TOKEN"] == own.placeholder
    assert (both["GH_HOST"], both["GH_ENTERPRISE_TOKEN"]) == ("git.test:8443", work.placeholder)


def test_a_presets_variable_never_replaces_a_secrets_own(cli):
    cli.add_secret("GITHUB_TOKEN")
    own = cli.add_secret("GH_TOKEN")
    cli("agent", "add", "builder", "--secret", "GITHUB_TOKEN", "--secret", "GH_TOKEN")
    assert cli.json("env", "builder")["GH_TOKEN"] == own.placeholder


def test_npm_is_given_a_line_for_each_registry(cli):
    first = cli.add_secret("NPM_TOKEN", "--host", "a.test")
    second = cli.add_secret("B", "--preset", "npm", "--host", "b.test:4873")
    cli("agent", "add", "builder", "--secret", "NPM_TOKEN", "--secret", "B")
    lines = Path(cli.json("env", "builder")["npm_config_globalconfig"]).read_text().splitlines()
    assert set(lines) == {
        f"//a.test/:_authToken={first.placeholder}",
        f"//b.test:4873/:_authToken={second.placeholder}",
    }


def reason_of(client, url, token):
    words = ("--path-as-is", "-o", "/dev/null", "-w", "%header{coatcheck-reason}")
    return client.curl(*words, "-H", f"Authorization: Bearer {token}", url).stdout.decode()


def test_a_companion_takes_its_own_tokens_and_never_the_secret(cli, origin, denied, proxy):
    secret = cli.add_secret("A", "--host", "api.test", "--companion", "denied.test")
    client = Client(proxy, cli.add_agent("builder", "--secret", "A"))
    assert reason_of(client, "https://denied.test/", "issued") == ""
    assert reason_of(client, "https://api.test/", "issued") == "foreign_credential"
    assert (
        reason_of(client, "https://denied.test/", secret.placeholder) == "placeholder_misdirected"
    )
    cli("secret", "edit", "A", "--remove-companion", "denied.test")
    assert reason_of(client, "https://denied.test/", "issued") == "host_not_allowed"


def test_gitlabs_lfs_path_is_exempt_on_a_server_of_ones_own(cli, origin, proxy):
    cli.add_secret("GITLAB_TOKEN", "--host", "api.test")
    client = Client(proxy, cli.add_agent("builder", "--secret", "GITLAB_TOKEN"))
    objects = "https://api.test/a/b.git/gitlab-lfs/objects"
    assert reason_of(client, f"{objects}/00", "issued") == ""
    assert reason_of(client, f"{objects}/../../../../api", "issued") == "foreign_credential"


@pytest.mark.parametrize(
    "words",
    [
        ["--host", "gitlab.com/mine/a"],
        ["--remove-host", "gitlab.com", "--add-host", "gitlab.com/mine/a"],
    ],
)
def test_narrowing_the_hosts_leaves_no_companion_beyond_them(cli, words):
    cli.add_secret("GITLAB_TOKEN")
    cli("secret", "edit", "GITLAB_TOKEN", *words)
    cli("agent", "add", "builder", "--secret", "GITLAB_TOKEN")
    assert allows(cli, "GET", "https://gitlab.com/mine/a")
    for project in ("theirs/a", "mine/a/b"):
        assert not allows(cli, "PUT", f"https://gitlab.com/{project}.git/gitlab-lfs/objects/00")


def test_a_secrets_methods_bind_its_companions(cli):
    cli.add_secret("GITHUB_TOKEN", "--method", "GET")
    cli("agent", "add", "builder", "--secret", "GITHUB_TOKEN")
    assert allows(cli, "GET", "https://github-cloud.s3.amazonaws.com/a")
    assert not allows(cli, "PUT", "https://github-cloud.s3.amazonaws.com/a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_operators_preset_comes_first_and_is_copied(cli, encoding):
    preset = {"secret": {"variables": ["OPENAI_API_KEY"], "hosts": ["gateway.test"]}}
    write_preset(cli, "work", json.dumps(preset, indent=1).replace("\n", "\r\n").encode(encoding))
    cli.add_secret("OPENAI_API_KEY")
    write_preset(cli, "work", {"secret": {"hosts": ["changed.test"]}})
    assert cli.json("secret", "show", "OPENAI_API_KEY")["hosts"] == ["gateway.test"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{\n"secret": {},\n}', "line 3"),
        (b'{"secret": {}} {}', "not valid JSON"),
        (b"{}", 'needs "secret" or "rules"'),
        (b'{"secret": {"host": []}}', 'unknown key "host"'),
        (b'{"secret": {"hosts": [], "hosts": []}}', "repeated"),
        (b'{"secret": {"hosts": "a.test"}}', "hosts: expected a list"),
        (b'{"secret": {"hosts": ["*"]}}', "hosts: "),
        (b'{"secret": {"hosts": ["a.test\\u0000/only"]}}', "control character"),
        (b'{"secret": {"env": {"A;B": "x"}}}', "bad variable name"),
        (b'{"secret": {"env": {"A": "{value}"}}}', "braces"),
        (b'{"rules": [{"allow": "a.test", "methods": []}]}', "name a method"),
        (b'{"rules": [{"methods": ["GET"]}]}', '"allow" is missing'),
        pytest.param(b" " * 70_000, "too long", id="long"),
    ],
)
def test_a_bad_preset_stops_the_command_and_is_named(cli, text, cause):
    write_preset(cli, "work", text)
    said = cli("secret", "add", "OPENAI_API_KEY", stdin=made_up_secret(), status=1).stderr
    assert "work.json" in said
    assert cause in said


def test_two_presets_of_the_operator_cannot_share_a_variable(cli):
    for name in "ab":
        write_preset(cli, name, {"secret": {"variables": ["KEY"], "hosts": [f"{name}.test"]}})
    assert "has the variable KEY too" in cli("preset", "list", status=1).stderr
