"""Which of the user's settings and variables reach a command under `coatcheck run`."""

import json
import tomllib
import uuid
from urllib.parse import quote

import pytest

from support import made_up_secret, random_text


@pytest.fixture
def cli(user):
    return user


def copied(user, name, text, *options):
    """The command's copy of one of the user's files, and what was said about it."""
    user.write(f"~/{name}", text)
    result = user.shell(f"cat ~/{name} 2>/dev/null || true", "--quiet", *options)
    return result.stdout, result.stderr


def for_git(*pairs):
    env = {"GIT_CONFIG_COUNT": str(len(pairs))}
    for number, (key, value) in enumerate(pairs):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


class TestGitVariables:
    @pytest.mark.parametrize("length", [47, 30], ids=["placeholder fits", "mask of X"])
    def test_ordinary_settings_stay(self, user, length):
        """Whatever replaces the secret may end as that does."""
        value, placeholder = (made_up_secret(length=each) + "X" for each in (47, length))
        options = ("--host", "api.test", "--placeholder", placeholder)
        secret = user.add_secret("API_KEY", *options, value=value)
        header = ("http.extraHeader", f"Authorization: Bearer {secret.value}")
        env = for_git(("safe.directory", "*"), header)
        script = "git config safe.directory; git config http.extraHeader"
        result = user.shell(script, "--quiet", env=env)
        assert result.stdout == f"*\nAuthorization: Bearer {secret.placeholder}\n"
        assert result.stderr == ""

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            ("http.extraHeader", "Authorization: Bearer {}"),
            ("sendemail.smtpPass", "{}"),
            ("url.https://me:{}@a.test/.insteadOf", "https://a.test/"),
        ],
    )
    def test_a_credential_is_withheld_and_git_still_works(self, user, key, value):
        word = random_text(8)
        env = for_git((key.format(word), value.format(word)), ("user.name", "Ann"))
        result = user.shell("git config user.name; env", env=env)
        assert result.stdout.startswith("Ann\n")
        assert word not in result.stdout + result.stderr
        assert "GIT_CONFIG_VALUE_0" in result.stderr


class TestAgents:
    def test_claude_code_keeps_its_restrictions(self, user, witness):
        commands = ["gh auth token:*", "aws secretsmanager get-secret-value:*", "export TOKEN=*"]
        rules = [f"Bash({command})" for command in [*commands, "env TOKEN=* *"]]
        limits = {"deny": rules, "disableBypassPermissionsMode": "disable"}
        wanted = {
            "forceLoginOrgUUID": str(uuid.uuid4()),
            "permissions": limits | {"allow": []},
        }
        allowed = [
            f'Bash(curl -H "Authorization: Bearer {witness.guard(made_up_secret("sk-", 40))}")',
            "Bash(export TOKEN=*short)",
            "Bash(export TOKEN=* PASSWORD=short)",
        ]
        given = wanted | {"permissions": limits | {"allow": allowed}}
        given |= {"tokenUUID": str(uuid.uuid4()), "other": str(uuid.uuid4()), random_text(32): "a"}
        copy, _ = copied(user, ".claude/settings.json", json.dumps(given), "--preset", "claude")
        assert json.loads(copy) == wanted

    def test_a_row_of_an_array_is_no_header(self, user, witness):
        token = witness.guard(made_up_secret())
        for row in (f'["Authorization", "Bearer {token}"]', f'["{token}"]'):
            text = f"headers = [\n  {row}\n]\n[next]\na = 1\n"
            copy, _ = copied(user, ".codex/config.toml", text, "--preset", "codex")
            assert copy == "headers = [\n]\n[next]\na = 1\n"

    def test_so_does_opencode(self, user):
        given = {"permission": {"bash": {"gh auth token*": "deny", "pass *": "ask"}}}
        name = ".config/opencode/opencode.json"
        assert json.loads(copied(user, name, json.dumps(given), "--preset", "opencode")[0]) == given


CREDENTIALS = [
    (".npmrc", "//a.test/:_authToken={}\n"),
    (".npmrc", '//a.test:8443/npm/:_auth = "{}"\n'),
    (".npmrc", "//a.test/:_password={}\n"),
    (".npmrc", "registry=https://{}@a.test/\n"),
    (".pip/pip.conf", "[global]\nindex-url = https://me:{}@a.test/\n"),
    (".pip/pip.conf", "[global]\nextra-index-url =\n  https://__token__:{}@a.test/\n"),
    (".cargo/config.toml", '[registries.a]\ntoken = "{}"\n'),
    (".cargo/config.toml", '[registries.a]\nindex = "ssh://git:{}@a.test/"\n'),
]


class TestRegistries:
    @pytest.mark.parametrize(("name", "form"), CREDENTIALS)
    def test_a_credential_or_a_reference_stays_if_it_is_granted(self, user, secret, name, form):
        short = user.add_secret("SHORT", "--host", "a.test", value=random_text(10))
        user.environment["API_KEY"] = secret.value
        grants = ("--secret", "API_KEY", "--secret", "SHORT")
        for given, expected in [
            (secret.value, secret.placeholder),
            (short.value, short.placeholder),
            ("${API_KEY}", "${API_KEY}"),
        ]:
            assert copied(user, name, form.format(given), *grants) == (form.format(expected), "")
            assert expected not in copied(user, name, form.format(given))[0]

    @pytest.mark.parametrize(("name", "form"), CREDENTIALS)
    def test_any_other_is_left_out_and_named(self, user, secret, name, form):
        for value in ("true", "${true}", "${A}true", "${A:-true}", f"true{secret.value}"):
            copy, said = copied(user, name, form.format(value))
            assert "true" not in copy + said
            assert f"left out of the command's ~/{name}" in said

    def test_a_registered_password_may_be_escaped(self, user):
        secret = user.add_secret("WORD", "--host", "a.test", value=f"{random_text(20)}/@")
        form = "[global]\nindex-url = https://me:{}@a.test/\n"
        copy, _ = copied(
            user, ".pip/pip.conf", form.format(quote(secret.value, safe="")), "--secret", "WORD"
        )
        assert copy == form.format(secret.placeholder)

    @pytest.mark.parametrize("password", ["open sesame", "open/sesame", "open'sesame", "a@sesame"])
    def test_so_is_a_password_that_is_not_escaped(self, user, password):
        text = f"[global]\nindex-url = https://me:{password}@a.test/\n"
        copy, said = copied(user, ".pip/pip.conf", text)
        assert ("sesame" in copy + said, "index-url" in said) == (False, True)

    def test_cargo_takes_its_tokens_from_variables_and_files(self, user):
        text = """[registry]
            global-credential-providers = ["cargo:token", "cargo:libsecret"]
            [registries.a]
            credential-provider = "cargo:token"
            [registries.b]
            credential-provider = [
                "helper",
                "-p=short"
            ]
            index = "sparse+https://b.test/"
        """
        provider = {"credential-provider": ["cargo:token"]}
        assert tomllib.loads(copied(user, ".cargo/config.toml", text)[0]) == {
            "registry": {"global-credential-providers": ["cargo:token"]},
            "registries": {"a": provider, "b": provider | {"index": "sparse+https://b.test/"}},
        }

    @pytest.mark.parametrize(
        ("name", "form"),
        [
            (".npmrc", "registry=https://a.test/acme/{0}/_packaging/{0}/npm/registry/\n"),
            (".npmrc", "//a.test/acme/{0}/_packaging/feed/npm/:_authToken=${{LOGNAME}}\n"),
            (".npmrc", "@auth0:registry=https://a.test/\n"),
            (".npmrc", "ignore-scripts=true\n"),
            (".pip/pip.conf", "[global]\nextra-index-url:https://a.test/\n"),
            (".pip/pip.conf", "[global]\n trusted-host:\n  a.test:8443\n  b.test\n"),
            (".cargo/config.toml", '[registries.a]\nindex = "ssh://git@a.test/index.git"\n'),
            (".cargo/config.toml", 'registries.auth.index = "sparse+https://a.test/"\n'),
        ],
    )
    def test_a_harmless_line_stays(self, user, name, form):
        user.environment["LOGNAME"] = "me"
        text = form.format(uuid.uuid4())
        assert copied(user, name, text) == (text, "")

    def test_pips_other_settings_do_not_pass_for_more_of_a_value(self, user):
        text = "[global]\nindex-url:https://a.test/\n"
        assert copied(user, ".pip/pip.conf", f"{text}proxy:http://b.test/\n") == (text, "")

    @pytest.mark.parametrize("form", ["registry=https:{}", "{}:_authToken=${{TOKEN}}"])
    def test_a_token_in_a_path_is_left_out_and_named(self, user, form):
        for token in (random_text(32), str(uuid.uuid4())):
            copy, said = copied(user, ".npmrc", form.format(f"//a.test/feed/{token}/npm/"))
            assert (copy, "left out" in said, token in said) == ("", True, False)


class TestPublicValues:
    def test_variables(self, user):
        digits = "0123456789abcdef"
        public = {
            "INVOCATION_ID": random_text(32, digits),
            "TERM_SESSION_ID": f"w0t0p0:{uuid.uuid4()}",
            "WT_SESSION": str(uuid.uuid4()),
            "KITTY_PUBLIC_KEY": f"1:{random_text(40)}",
            "PYTHON_SHA256": random_text(64, digits),
            "GITHUB_SHA": random_text(40, digits),
            "NIX_CFLAGS_COMPILE": f"-isystem /nix/store/{random_text(32, digits)}-zlib/include",
        }
        hidden = {
            "BW_SESSION": str(uuid.uuid4()),
            "HMAC_SHA256": random_text(64, digits),
            "CFLAGS": f"{public['NIX_CFLAGS_COMPILE']} -DK={random_text(32)}",
        }
        service = {"SESSION_MANAGER": "local/box:@/tmp/.ICE-unix/1,unix/box:/tmp/.ICE-unix/1"}
        result = user("run", "--quiet", "env", "-0", env=public | hidden | service)
        inside = dict(line.split("=", 1) for line in result.stdout.split("\0") if line)
        assert public.items() <= inside.items()
        assert not inside.keys() & (hidden | service).keys()
        assert result.stderr.strip().split(": ")[-1].split(", ") == list(hidden)

    def test_dotenv(self, user):
        text = "AUTH_MODE=oauth\nREDIS_PASSWORD=null\n"
        user.write(".env", f"{text}DB_PASSWORD=nullify\n")
        assert user.shell("cat .env").stdout == f"{text}DB_PASSWORD=XXXXXXX\n"
