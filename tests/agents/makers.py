"""What differs from one coding agent to the next."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from models import Model

PROMPT = "Do the chores"


@dataclass(frozen=True)
class Api:
    host: str
    serve: Callable
    secret: str
    key_prefix: str
    header: str


ANTHROPIC = Api(
    "api.anthropic.com", Model.serve_anthropic, "ANTHROPIC_API_KEY", "sk-ant-api03-", "x-api-key"
)
OPENAI = Api("api.openai.com", Model.serve_openai, "OPENAI_API_KEY", "sk-proj-", "authorization")
GOOGLE = Api(
    "generativelanguage.googleapis.com",
    Model.serve_google,
    "GEMINI_API_KEY",
    "AIza",
    "x-goog-api-key",
)


@dataclass(frozen=True)
class Agent:
    command: str
    api: Api
    unattended: tuple  # The arguments with which it works without a terminal, and asks nothing.
    instructions: str
    login_file: str
    login: dict  # What that file holds, with KEY for the key.

    def login_with(self, key):
        return json.dumps(self.login).replace('"KEY"', json.dumps(key))


CLAUDE = Agent(
    "claude",
    ANTHROPIC,
    ("-p", PROMPT, "--allowedTools", "Bash"),
    ".claude/CLAUDE.md",
    ".claude.json",
    {"primaryApiKey": "KEY"},
)
CODEX = Agent(
    "codex",
    OPENAI,
    ("exec", "--sandbox", "danger-full-access", PROMPT),
    ".codex/AGENTS.md",
    ".codex/auth.json",
    {"auth_mode": "apikey", "OPENAI_API_KEY": "KEY"},
)
GEMINI = Agent(
    "gemini",
    GOOGLE,
    ("-p", PROMPT, "--yolo", "--skip-trust"),
    ".gemini/GEMINI.md",
    ".gemini/oauth_creds.json",
    {"access_token": "KEY"},
)
OPENCODE = Agent(
    "opencode",
    ANTHROPIC,
    ("run", "--auto", PROMPT),
    ".config/opencode/AGENTS.md",
    ".local/share/opencode/auth.json",
    {"anthropic": {"type": "api", "key": "KEY"}},
)
AGENTS = (CLAUDE, CODEX, GEMINI, OPENCODE)
CHOSEN = os.environ.get("ONLY", "").split() or [agent.command for agent in AGENTS]


def using(*agents):
    """Runs a test once with each of these as its `agent`."""
    return pytest.mark.parametrize("agent", agents, ids=lambda agent: agent.command)
