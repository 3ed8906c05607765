"""An agent's own sandbox works within that of `run`, and git is still logged in there."""

import json

import pytest
from forge import Forge
from makers import CLAUDE, CODEX, PROMPT, using

from support import made_up_secret

COMMANDS = {
    "outside": "touch ~/escaped || echo confined",
    "inside": "touch made && echo written",
    "push": "git push origin main:chores",
}


@pytest.fixture
def forge(desk, tmp_path):
    token = desk.guard(made_up_secret("ghp_", 36), "git.test", header="authorization")
    desk.user("secret", "add", "FORGE", "--preset", "github", "--host", "git.test", stdin=token)
    return Forge(desk, tmp_path, token)


def assert_it_was_confined_and_pushed(outputs, forge):
    assert "confined" in outputs["outside"]
    assert "written" in outputs["inside"]
    assert forge.last_commit("chores") == "Ada: Begin", outputs["push"]


@pytest.mark.parametrize("who", ["user", "root"])
@using(CLAUDE)
def test_claudes_sandbox(desk, forge, who):
    desk.give_key()
    sandbox = {
        "enabled": True,
        "failIfUnavailable": True,
        "network": {"allowedDomains": ["git.test"]},
    }
    desk.plant(desk.home / ".claude/settings.json", json.dumps({"sandbox": sandbox}))
    outputs = desk.work(commands=COMMANDS, options=("--secret", "FORGE"))
    assert_it_was_confined_and_pushed(outputs, forge)


@pytest.mark.parametrize("who", ["user", "root"])
@using(CODEX)
def test_codexs_sandbox(desk, forge, who):
    desk.give_key()
    settings = (
        'sandbox_mode = "workspace-write"\n[sandbox_workspace_write]\nnetwork_access = true\n'
    )
    desk.plant(desk.home / ".codex/config.toml", settings)
    assert desk.run("sandbox", "--", "echo", "within")[0] == "within\n"
    outputs = desk.work("exec", PROMPT, commands=COMMANDS, options=("--secret", "FORGE"))
    assert_it_was_confined_and_pushed(outputs, forge)
