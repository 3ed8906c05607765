"""Where a preset finds the model's key, and where it lets that go."""

import pytest
from makers import ANTHROPIC, CLAUDE, CODEX, GEMINI, GOOGLE, OPENAI, OPENCODE, using

from support import made_up_secret

# With or without coatcheck, these two need a setting too before they use a gateway.
GATEWAY_SETTINGS = {
    "codex": {".codex/config.toml": 'openai_base_url = "https://gateway.test/v1"\n'},
    "gemini": {
        ".gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
    },
}


@pytest.mark.parametrize(
    ("agent", "variable", "path"),
    [
        (CLAUDE, "ANTHROPIC_BASE_URL", ""),
        (CODEX, "OPENAI_BASE_URL", "/v1"),
        (GEMINI, "GOOGLE_GEMINI_BASE_URL", ""),
        (OPENCODE, "ANTHROPIC_BASE_URL", "/v1"),
    ],
    ids=["claude", "codex", "gemini", "opencode"],
)
def test_a_key_in_the_environment_goes_to_the_gateway(desk, agent, variable, path):
    api = agent.api
    key = desk.guard(made_up_secret(api.key_prefix), "gateway.test", header=api.header)
    api.serve(desk.model, desk.site("gateway.test"))
    desk.site(api.host)
    for name, text in GATEWAY_SETTINGS.get(agent.command, {}).items():
        desk.plant(desk.home / name, text)
    env = {api.secret: key, variable: f"https://gateway.test{path}"}

    outputs = desk.work(commands={"environment": "env"}, env=env)

    assert "HOME=" in outputs["environment"]
    assert desk.credentials_sent("gateway.test", api.header) == {key}
    assert desk.user.json("secret", "list") == []


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"])
@using(CLAUDE)
def test_claude_takes_a_bearer_token(desk, variable):
    token = desk.guard(made_up_secret("sk-ant-oat01-"), ANTHROPIC.host, header="authorization")
    desk.model.serve_anthropic(desk.site(ANTHROPIC.host))
    desk.work(commands={"environment": "env"}, env={variable: token})
    assert desk.credentials_sent(ANTHROPIC.host, "authorization") == {token}


@using(CODEX)
def test_codex_works_after_a_login_with_its_key(desk):
    key = desk.give_key()
    login = "printenv OPENAI_API_KEY | codex login --with-api-key"
    desk.user.shell(login, "--preset", "codex")
    desk.work()
    assert desk.credentials_sent(OPENAI.host, OPENAI.header) == {key}


@pytest.mark.parametrize("api", [OPENAI, GOOGLE], ids=["openai", "google"])
@using(OPENCODE)
def test_opencode_takes_other_providers_keys(desk, api):
    key = desk.give_key(api)
    desk.work()
    assert desk.credentials_sent(api.host, api.header) == {key}


@using(OPENCODE)
def test_a_github_token_does_not_make_opencode_choose_copilot(desk):
    key = desk.give_key()
    desk.user("secret", "add", "GITHUB_TOKEN", stdin=desk.guard(made_up_secret("ghp_", 36)))
    desk.work(options=("--secret", "GITHUB_TOKEN"))
    assert desk.credentials_sent(ANTHROPIC.host, ANTHROPIC.header) == {key}
