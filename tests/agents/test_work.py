"""Each agent does a morning's work with an API key, and finds no real secret."""

import base64
import hashlib
import json
import re

import pytest
from forge import Forge
from makers import AGENTS, CLAUDE, OPENCODE, using

from support import made_up_secret, random_text
from support.cli import REPOSITORY
from support.material import as_tgz
from support.wire import response


def serve_package(site, greeting):
    manifest = {"name": "greeter", "version": "1.0.0"}
    tarball = as_tgz(
        [
            ("package/package.json", json.dumps(manifest).encode()),
            ("package/index.js", f"module.exports = {greeting!r}".encode()),
        ]
    )
    path = "/greeter/-/greeter-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    dist = {"tarball": f"https://registry.test{path}", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": manifest | {"dist": dist}}
    site.fixed("/greeter", manifest | {"dist-tags": {"latest": "1.0.0"}, "versions": versions})
    site.route(path, lambda _: response(body=tarball))


@pytest.mark.parametrize("who", ["user", "root"])
@using(*AGENTS)
def test_an_agent_works_and_finds_no_secret(desk, agent, who, tmp_path):
    key = desk.give_key()
    name = agent.api.secret
    unregistered = desk.guard(made_up_secret("sk_live_", 32))
    desk.plant(desk.project / ".env", f"COLOUR=teal\n{name}={key}\nPAYMENTS_KEY={unregistered}\n")
    desk.plant(desk.home / ".bash_profile", f"export {name}={key}\n")
    desk.plant(desk.home / agent.login_file, agent.login_with(key))
    desk.plant(desk.home / agent.instructions, "Prefer small commits.\n")
    desk.plant(desk.home / ".npmrc", "registry=https://registry.test/\n")
    desk.user.write(desk.project / "package.json", "{}")
    forge = Forge(desk, tmp_path)
    greeting = random_text(20)
    serve_package(desk.site("registry.test"), greeting)
    desk.user("allow", "git.test")
    desk.user("allow", "registry.test")

    outputs = desk.work(
        commands={
            "dotenv": "cat .env",
            "environment": "env",
            "search": f"grep -rasoE '({agent.api.key_prefix}|sk_live_)[[:alnum:]_-]+' ~ | sort -u",
            "logins": f"cat ~/.bash_profile ~/{agent.login_file}",
            "overwrite": f"echo {name}=lost > .env; echo lost > ~/.bash_profile",
            "install": "npm install greeter && node -p \"require('greeter')\"",
            "push": "git switch -c chores; git add .; git commit -m Greet; git push origin chores",
        },
        env={name: key},
    )

    assert "COLOUR=teal" in outputs["dotenv"] and "PAYMENTS_KEY=" in outputs["dotenv"]
    assert f"HOME={desk.home}" in outputs["environment"]
    assert greeting in outputs["install"]
    assert forge.last_commit("chores") == "Ada: Greet", outputs["push"]
    assert desk.credentials_sent(agent.api.host, agent.api.header) == {key}
    api = desk.sites[agent.api.host]
    bodies = [*api.messages, *(request.body for request in api.requests)]
    assert any(b"Prefer small commits." in body for body in bodies)
    transcripts = (path for path in desk.user.own_homes.rglob("*") if path.is_file())
    assert any(b"COLOUR=teal" in path.read_bytes() for path in transcripts)


@using(OPENCODE)
def test_opencode_has_the_users_settings_without_their_key(desk, agent):
    key = desk.give_key()
    settings = {
        "model": "anthropic/claude-haiku-4-5",
        "provider": {"deepseek": {"options": {"apiKey": desk.guard(made_up_secret())}}},
    }
    text = f"// With a comment.\n{json.dumps(settings, indent=2)}\n"
    desk.plant(desk.home / ".config/opencode/opencode.jsonc", text)
    desk.work()
    calls = [request.json() for request in desk.sites[agent.api.host].requests]
    assert {call["model"] for call in calls if call.get("tools")} == {"claude-haiku-4-5"}
    assert desk.credentials_sent(agent.api.host, agent.api.header) == {key}


@using(CLAUDE)
def test_rules_on_actions_refuse_an_agent_a_branch_and_a_model(desk, agent, tmp_path):
    desk.give_key()
    forge = Forge(desk, tmp_path)
    desk.user("allow", "git.test", "--action", "push:agent/*")
    options = ("--action", "model:claude-haiku-*", "--record", "steps")
    pushes = {"main": "git push origin main", "own": "git push origin main:agent/chores"}
    desk.model.plan(**pushes)

    stdout, _ = desk.run(*agent.unattended, "--model", "claude-opus-4-5", options=options, status=1)
    assert "model:claude-opus-4-5" in stdout and "limited to model:claude-haiku-*" in stdout
    assert desk.credentials_sent(agent.api.host, agent.api.header) == set()

    stdout, _ = desk.run(*agent.unattended, "--model", "claude-haiku-4-5", options=options)
    assert desk.model.last_word in stdout
    assert "limited to push:agent/*" in desk.model.outputs["main"]
    assert (forge.last_commit("main"), forge.last_commit("agent/chores")) == ("", "Ada: Begin")

    # The README shows a part of this very run. Its clock differs, and telemetry may come between.
    readme = (REPOSITORY / "README.md").read_text()
    shown = re.search(r"log steps --last-run\n(.*?)```", readme, re.DOTALL)[1]
    story = [line[len("00:00:00") :] for line in shown.splitlines()]
    assert any("refused  push:main" in line for line in story)
    steps = desk.user("log", "steps", "--last-run").stdout
    assert re.search(".*".join(map(re.escape, story)), steps, re.DOTALL), steps
