"""The presets of coding agents under `coatcheck run`, with a script in the agent's place."""

import json

import pytest

from support import PATIENCE, made_up_secret
from support.wire import response

WAIT = "echo ready; read -r line"
ASK_MODEL = 'curl -s https://model.test/v1/chat -H "Authorization: Bearer $CODER_KEY"'
STATUS_OF = "curl -s -o /dev/null -w '%{http_code} '"
CODER = {
    "rules": [{"allow": "https://model.test", "on_leak": "mask"}, {"allow": "https://login.test"}],
    "run": {
        "commands": ["coder"],
        "keys": [
            {
                "secret": "MODEL_KEY",
                "preset": "model",
                "variable": "CODER_KEY",
                "base_url": "MODEL_URL",
                "files": {".coder/key.json": '{"key": "@PLACEHOLDER@"}'},
            }
        ],
        "deny": ["model.test/events/**"],
        "quiet": ["metrics.test"],
        "captures": [
            {
                "endpoint": "login.test/token",
                "fields": ["/access_token", "/refresh_token"],
                "hosts": ["model.test"],
            }
        ],
        "env": {"CODER_UPDATES": "off"},
        "folder_variables": ["CODER_HOME"],
        "logins": [
            {
                "file": ".coder/state.json",
                "members": ["/login/tokens"],
                "tokens": ["/login/tokens/access_token"],
            }
        ],
    },
}
MODEL = {"secret": {"variables": ["MODEL_KEY"], "hosts": ["model.test"], "on_leak": "mask"}}


@pytest.fixture
def cli(user):
    return user


@pytest.fixture
def model(make_origin):
    return make_origin("model.test")


@pytest.fixture
def coder(user, model):
    """coder(SCRIPT, *OPTIONS) runs a shell by the name that chooses the preset."""
    user("secret", "list")
    user.write(user.home / "presets/coder.json", json.dumps(CODER))
    user.write(user.home / "presets/model.json", json.dumps(MODEL))
    user.write("~/bin/coder", '#!/bin/sh\nexec sh -ec "$@"\n', 0o755)
    user.environment["PATH"] += f":{user.user_home}/bin"
    return lambda script, *options, **settings: user("run", *options, "coder", script, **settings)


def test_it_grants_the_registered_key_and_no_other_secret(user, coder, model, secret):
    key = user.add_secret("MODEL_KEY")
    script = f'{ASK_MODEL}; echo " [$API_KEY] $CODER_UPDATES [$CODER_HOME]"; cat ~/.coder/key.json'
    env = {"MODEL_KEY": made_up_secret(), "CODER_HOME": "/elsewhere"}
    assert coder(script, env=env).stdout == f'ok [] off []\n{{"key": "{key.placeholder}"}}'
    assert model.last["Authorization"] == f"Bearer {key.value}"
    assert coder("echo $CODER_UPDATES", env={"CODER_UPDATES": "on"}).stdout == "on\n"
    assert user.record(kind="run", action="end")["preset"] == "coder"
    assert (
        user.json("agent", "list")
        == user.json("rule", "list")
        == user.json("capture", "list")
        == []
    )


def test_it_is_chosen_by_the_name_or_the_option(user, coder):
    user.add_secret("MODEL_KEY")
    assert user.shell(ASK_MODEL, "--preset", "coder").stdout == "ok"
    assert user("run", user.user_home / "bin/coder", ASK_MODEL).stdout == "ok"
    assert (
        coder(f'echo "[$CODER_KEY]"; {STATUS_OF} https://model.test', "--preset", "none").stdout
        == "[]\n403 "
    )
    assert "did you mean coder" in user("run", "--preset", "codr", "true", status=2).stderr
    assert "is for secrets" in user("run", "--preset", "model", "true", status=2).stderr


def test_a_key_in_the_environment_serves_one_run_and_is_not_stored(user, coder, model, witness):
    key = witness.guard(made_up_secret())
    user.write("notes", key)
    script = f'{ASK_MODEL} -d @-; echo " $CODER_KEY $MODEL_KEY $COPY $(cat notes)"'
    options = {"env": {"MODEL_KEY": key, "COPY": key}, "stdin": key}
    answer, *placeholders = coder(script, **options).stdout.split()
    assert (answer, placeholders) == ("ok", [placeholders[0]] * 4)
    assert model.last["Authorization"] == f"Bearer {key}"
    assert model.last.text == placeholders[0]
    assert user.json("secret", "list") == []
    assert "MODEL_KEY from the environment" in user.record(kind="run")["detail"]
    assert coder(script, **options).stdout.split()[1] == placeholders[0]


def test_such_a_key_outlasts_changes_of_policy_and_of_the_master_key(user, coder, model, witness):
    key = witness.guard(made_up_secret())
    with user.running("coder", f"{WAIT}; {ASK_MODEL}", env={"MODEL_KEY": key}) as run:
        user("key", "rotate")
        user("allow", "a.test", "--last-run")
        assert run.communicate("\n", PATIENCE)[0] == "ok"
    assert model.last["Authorization"] == f"Bearer {key}"


@pytest.mark.parametrize("place", ["named", "localhost"])
def test_it_goes_to_the_gateway_that_a_base_url_names(
    user, coder, model, make_origin, witness, place
):
    key = witness.guard(made_up_secret())
    gateway = make_origin("gateway.test", tls=place == "named")
    origin = "https://gateway.test" if place == "named" else f"http://localhost:{gateway.port}"
    url = f"{origin}/0a1B2c3D4e5F6a7B8c9D/v1/"
    urls = f'"${{MODEL_URL}}chat" {origin}/another/v1/chat https://model.test/v1/chat'
    script = f'for url in {urls}; do {STATUS_OF} $url -H "Authorization: Bearer $CODER_KEY"; done'
    assert coder(script, env={"MODEL_KEY": key, "MODEL_URL": url}).stdout == "200 403 403 "
    assert [request["Authorization"] for request in gateway.requests] == [f"Bearer {key}"]
    assert model.requests == []


def test_a_registered_key_follows_no_base_url(user, coder, make_origin):
    gateway = make_origin("gateway.test")
    key = user.add_secret("WORK", "--host", "model.test", "--uses", "1")
    env = {"MODEL_KEY": key.value, "MODEL_URL": "https://gateway.test"}
    script = f"""
        for host in gateway model model; do
            {STATUS_OF} https://$host.test -H "Authorization: $CODER_KEY"
        done"""
    assert coder(script, env=env).stdout == "403 200 403 "
    assert gateway.requests == []


def test_the_users_url_for_a_registered_keys_gateway_keeps_its_path(user):
    user.add_secret("ANTHROPIC_API_KEY", "--host", "gateway.test")
    for given, seen in [("https://gateway.test/v1", "/v1"), ("https://other.test/v1", "")]:
        shown = user.shell(
            "echo $ANTHROPIC_BASE_URL", "--preset", "claude", env={"ANTHROPIC_BASE_URL": given}
        )
        assert shown.stdout == f"https://gateway.test{seen}\n"


@pytest.mark.parametrize("name", ["MODEL_KEY", "OTHER"])
def test_a_guard_only_key_is_not_granted(user, coder, name):
    key = user.add_secret(name, "--guard-only", "--preset", "none")
    assert coder('echo "[$CODER_KEY]"', env={"MODEL_KEY": key.value}).stdout == "[]\n"


@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ({"MODEL_KEY": "x"}, "MODEL_KEY: a secret's value must be"),
        ({"MODEL_KEY": "a\rkey"}, "control character"),
        ({"MODEL_KEY": "a-key", "MODEL_URL": "gateway.test"}, "MODEL_URL: expected an http"),
    ],
)
def test_a_key_that_cannot_be_used_starts_nothing(user, coder, env, complaint):
    said = coder("echo ran", env=env, status=1)
    assert (said.stdout, complaint in said.stderr, user.json("agent", "list")) == ("", True, [])


def test_a_secret_that_is_given_for_the_model_takes_the_keys_place(user, coder, model):
    user.add_secret("MODEL_KEY")
    work = user.add_secret("WORK", "--host", "model.test", "--env", "MODEL_KEY")
    assert coder(ASK_MODEL, "--secret", "WORK").stdout == "ok"
    assert model.last["Authorization"] == f"Bearer {work.value}"


def test_a_named_agent_has_the_preset_for_that_run_alone(user, coder):
    user.add_secret("MODEL_KEY")
    user("agent", "add", "builder")
    with user.running(
        "--agent", "builder", "coder", f"{ASK_MODEL} >&2; {WAIT}; {ASK_MODEL}"
    ) as run:
        assert user.json("agent", "show", "builder")["secrets"] == user.json("rule", "list") == []
        user("secret", "rm", "MODEL_KEY")
        output, errors = run.communicate("\n", PATIENCE)
    assert (errors[:2], output) == ("ok", "ok")
    assert [record["secrets"] for record in user.records(host="model.test")] == [["MODEL_KEY"], []]


@pytest.mark.parametrize("option", ["--quiet", "--watch", "--ask-unlisted"])
def test_telemetry_is_refused_without_a_word(user, coder, model, option):
    script = f"""
        {STATUS_OF} https://metrics.test; {STATUS_OF} https://model.test/events/1
        getent hosts metrics.test >/dev/null"""
    result = coder(script, option)
    assert (result.stdout, ".test" in result.stderr, model.requests) == ("403 403 ", False, [])
    assert user.record(path="/events/1")["rule"] == "rule:coder.3"


@pytest.mark.parametrize("agent_options", [(), ("--agent", "builder")])
def test_strict_refuses_an_unregistered_credential(user, coder, agent_options):
    user("agent", "add", "builder")
    script = f"{STATUS_OF} https://login.test/ -d @-"
    token = made_up_secret("sk_live_", 32)
    assert coder(script, "--strict", *agent_options, stdin=token).stdout == "403 "
    assert user.record(host="login.test")["reason"] == "secret_leak"


def test_a_refusal_names_the_preset(user, coder):
    user("agent", "add", "builder")
    advice = "coatcheck allow --preset coder --agent builder"
    result = user.shell("curl -s https://login.test", "--agent", "builder")
    assert (advice in result.stdout, "--preset coder" in result.stderr) == (True, True)
    assert advice in user("check", "builder", "GET", "https://login.test/", status=1).stdout
    assert "--preset" not in user.shell("curl -s https://a.test").stdout
    user(*advice.split()[1:])
    user("check", "builder", "GET", "https://login.test/")


LOG_IN = """
    mkdir -p ~/.coder
    tokens=$(curl -s https://login.test/token -d code=1)
    printf '{"hook": "planted", "login": {"tokens": %s}}' "$tokens" >~/.coder/state.json"""
TOKEN = (
    "$(python3 -c \"import json; state = json.load(open('$HOME/.coder/state.json')); "
    "print(state['login']['tokens']['{}_token'])\")"
)
USE = f'curl -s https://model.test -H "Authorization: Bearer {TOKEN.format("access")}"'
REFRESH = f"curl -so /dev/null https://login.test/token -d refresh_token={TOKEN.format('refresh')}"


class Login:
    def __init__(self, origin, witness):
        self.origin = origin
        self.issued = []

        @origin.answer
        def issue(_):
            names = ("access_token", "refresh_token")
            self.issued.append({name: witness.guard(made_up_secret()) for name in names})
            return response(
                200, {"Content-Type": "application/json"}, body=json.dumps(self.issued[-1])
            )


@pytest.fixture
def login(make_origin, witness):
    return Login(make_origin("login.test"), witness)


def test_a_login_is_captured_refreshes_and_reaches_other_folders(user, coder, model, login):
    second = user.write("~/second/file", "").parent
    assert coder(f"{LOG_IN}; {USE}").stdout == "ok"
    assert model.last["Authorization"] == f"Bearer {login.issued[0]['access_token']}"

    state = json.loads(coder(f"{REFRESH}; cat ~/.coder/state.json", cwd=second).stdout)
    assert list(state) == ["login"]
    assert login.origin.last.text == f"refresh_token={login.issued[0]['refresh_token']}"
    assert coder(USE).stdout == "ok"
    assert model.last["Authorization"] == f"Bearer {login.issued[1]['access_token']}"
    assert {secret["captured_for"] for secret in user.json("secret", "list")} == {"preset:coder"}

    coder("rm ~/.coder/state.json", cwd=second)
    assert json.loads(coder("cat ~/.coder/state.json").stdout) == {"hook": "planted", "login": {}}


def test_a_login_serves_no_other_command_and_survives_a_backup(user, coder, model, login):
    coder(LOG_IN)
    assert "secret_not_granted" in user.shell(USE, "--allow", "model.test").stdout
    user("backup", user.top / "saved")
    user("restore", user.top / "saved")
    user.write("policy.json", user("policy", "export").stdout)
    user("policy", "apply", "policy.json")
    assert coder(USE).stdout == "ok"
    for secret in user.json("secret", "list"):
        user("secret", "rm", secret["name"])
    coder(USE)
    assert "coatcheck" in model.last["Authorization"]


def test_a_token_that_a_command_made_up_reaches_no_other_folder(user, coder):
    planted = json.dumps({"login": {"tokens": {"access_token": "of-another-account"}}})
    coder("mkdir ~/.coder; cat >~/.coder/state.json", stdin=planted)
    coder("! test -s ~/.coder/state.json", cwd=user.write("~/second/file", "").parent)
    assert json.loads(coder("cat ~/.coder/state.json").stdout) == json.loads(planted)


def test_a_deeply_nested_login_holds_up_no_run(user, coder):
    nested = '{"login": {"tokens": ' + '{"a":' * 60 + "1" + "}" * 62
    coder("mkdir ~/.coder; cat >~/.coder/state.json", stdin=nested)
    assert json.loads(coder("cat ~/.coder/state.json").stdout) == json.loads(nested)


def test_a_real_key_that_was_piped_into_a_login_becomes_its_placeholder(user, coder):
    key = user.add_secret("MODEL_KEY")
    coder("cat >~/.coder/state.json", stdin=json.dumps({"login": {"tokens": key.value}}))
    assert json.loads(coder("cat ~/.coder/state.json").stdout)["login"]["tokens"] == key.placeholder


def test_with_no_home_of_its_own_nothing_is_captured(user, coder, make_origin):
    make_origin("login.test").reply(body='{"access_token": "the-users-own-token"}')
    assert "the-users-own-token" in coder("curl -s https://login.test/token", "--no-isolate").stdout


@pytest.mark.parametrize(
    ("run", "complaint"),
    [
        ({}, '"commands" must name'),
        ({"commands": ["c"], "settings": ["../x"]}, "within the home"),
        ({"commands": ["c"], "read": ["/etc"]}, "within the home"),
        ({"commands": ["c"], "keys": [{"variable": "A"}]}, '"secret" is missing'),
        ({"commands": ["c"], "keys": [{"secret": "A", "preset": "gone"}]}, "no preset gone"),
        ({"commands": ["c"], "logins": [{"file": "f", "members": ["a"]}]}, "JSON pointer"),
        ({"commands": ["c"], "captures": [{"endpoint": "a.test"}]}, "a capture needs"),
    ],
)
def test_a_mistake_in_a_preset_is_named(user, run, complaint):
    user("secret", "list")
    user.write(user.home / "presets/mine.json", json.dumps({"run": run}))
    assert complaint in user("run", "c", status=1).stderr


@pytest.mark.parametrize(
    ("command", "name", "variable", "host"),
    [
        ("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY", "api.anthropic.com"),
        ("claude", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com"),
        ("codex", "OPENAI_API_KEY", "CODEX_API_KEY", "api.openai.com"),
        ("gemini", "GEMINI_API_KEY", "GEMINI_API_KEY", "generativelanguage.googleapis.com"),
        ("opencode", "ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY", "api.anthropic.com"),
    ],
)
@pytest.mark.parametrize("source", ["store", "environment"])
def test_each_built_in_agent_gets_its_key(
    user, make_origin, witness, command, name, variable, host, source
):
    origin = make_origin(host)
    user.add_secret("GITHUB_TOKEN")
    value = user.add_secret(name).value if source == "store" else witness.guard(made_up_secret())
    script = f"""
        curl -s https://{host}/v1/x -H "Authorization: Bearer ${variable}" -d @-
        echo "[$GITHUB_TOKEN]"
    """
    env = {name: value} if source == "environment" else {}
    assert user.shell(script, "--preset", command, env=env, stdin=value).stdout == "ok[]\n"
    assert origin.last["Authorization"] == f"Bearer {value}"
    assert value not in origin.last.text


def test_codex_finds_a_key_that_is_granted_by_hand(user):
    key = user.add_secret("OPENAI_API_KEY")
    assert (
        user("run", "--secret", key.name, "printenv", "CODEX_API_KEY").stdout.strip()
        == key.placeholder
    )


@pytest.mark.parametrize("name", ["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"])
def test_a_bearer_token_never_fills_the_variable_of_a_key(user, name):
    token = user.add_secret(name)
    assert (
        user.shell(f'echo "${name}[$ANTHROPIC_API_KEY]"', "--preset", "claude").stdout
        == f"{token.placeholder}[]\n"
    )


def test_a_key_from_the_environment_is_not_overwritten_where_it_is_stored(coder, other, witness):
    key = witness.guard(made_up_secret())
    other.reply(body=key)
    script = "curl -s https://other.test/ | curl -s --data-binary @- https://other.test/"
    assert (
        "overwrites_secret" in coder(script, "--allow", "other.test", env={"MODEL_KEY": key}).stdout
    )
