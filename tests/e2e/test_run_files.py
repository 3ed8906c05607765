"""What a command under `coatcheck run` sees of the user's files, and which of its writes last."""

import base64
import json
import os
import shutil
import socket
import time

import pytest

from support import PATIENCE, made_up_secret, random_text, wait_for
from support.user import PYTHON

as_anyone = pytest.mark.parametrize("who", ["user", "root"])


@pytest.fixture
def cli(user):
    return user


def can(user, script, *options, **settings):
    return user.shell(script, *options, status=None, **settings).returncode == 0


def program(user, name, text="echo ran"):
    return user.write(name, f"#!/bin/sh\n{text}\n", 0o755)


def link(user, name, target):
    path = user.write(name, "")
    path.unlink()
    path.symlink_to(target)
    user.take_over()
    return path


def ask(run):
    run.stdin.write("\n")
    return run.stdout.readline()


def on_path(user, *folders):
    return {
        "PATH": ":".join([*(str(user.user_home / f) for f in folders), user.environment["PATH"]])
    }


PRIVATE_FILES = [
    ".bashrc",
    ".bash_profile",
    ".bash_history",
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".local/share/opencode/auth.json",
    ".cargo/credentials.toml",
    ".fly/config.yml",
    ".pgpass",
    "other-project/notes",
]


@as_anyone
def test_the_users_home_is_out_of_sight_and_stays_as_it_was(user, secret, who):
    files = [user.write(f"~/{name}", secret.value) for name in PRIVATE_FILES]
    neighbour = user.write(user.top / "neighbour/notes", secret.value)
    tool = program(user, "~/.local/bin/tool")
    env = on_path(user, ".local/bin", ".cargo/bin", ".fly/bin")
    for name in ("~/.cargo/bin/cargo", "~/.fly/bin/fly"):
        program(user, name)
    if who == "root":
        user.be_root()
    names = " ".join(map(str, [*files, neighbour]))
    found = user.shell(f'for f in {names}; do ! test -e "$f" || echo "$f"; done', env=env)
    assert found.stdout == ""
    assert user.shell("tool; cargo; fly; echo x >>~/.bashrc", env=env).stdout == "ran\n" * 3
    assert not can(user, f"rm {tool}", env=env)
    assert not can(user, f"echo x >>{tool}", env=env)
    assert [path.read_text() for path in files] == [secret.value] * len(files)
    assert tool.read_text() == "#!/bin/sh\necho ran\n"


@as_anyone
@pytest.mark.parametrize(
    "place",
    [
        "/new",
        "/usr/new",
        "/etc/new",
        "/var/new",
        "/opt/new",
        "/dev/new",
        "../../new",
        "hidden/new",
        "secret",
    ],
)
def test_a_write_that_would_not_last_fails(user, who, place):
    user.write("hidden/old", "old")
    user.write("secret", "old")
    if who == "root":
        user.be_root()
    result = user.shell(f"echo x >{place}", "--hide", "hidden", "--hide", "secret", status=2)
    assert "Read-only" in result.stderr or "Permission denied" in result.stderr
    assert (user.folder / "secret").read_text() == "old"


def test_root_cannot_reach_the_systems_secrets_or_the_kernels_settings(user):
    user.be_root()
    assert user.shell("cat /etc/shadow 2>/dev/null || true; whoami").stdout == "root\n"
    assert not can(user, "test -w /proc/sys/kernel/core_pattern")


@as_anyone
def test_a_sandbox_can_be_made_inside(user, who):
    if who == "root":
        user.be_root()
    inner = "bwrap --unshare-user --unshare-net --unshare-pid --ro-bind / / --dev /dev echo bwrap"
    assert user.shell(f"{inner}; unshare --map-root-user id -u").stdout == "bwrap\n0\n"


@pytest.mark.parametrize("name", [".npmrc", ".aws/credentials", ".gitconfig", ".config/x/y", "z"])
def test_a_write_in_the_home_is_there_in_the_next_run(user, name):
    mine = user.write(f"~/{name}", "# mine\n")
    user.shell(f"mkdir -p $(dirname ~/{name}); echo '# written' >>~/{name}")
    assert "# written\n" in user.shell(f"cat ~/{name}").stdout
    assert mine.read_text() == "# mine\n"


def test_each_folder_and_each_agent_has_a_home_of_its_own(user):
    second = user.write("~/second/file", "").parent
    namesake = user.write("~/elsewhere/project/file", "").parent
    user("agent", "add", "builder")
    user.shell("touch ~/of-folder /tmp/passing")
    user.shell("touch ~/of-agent", "--agent", "builder")

    def seen(*options, **settings):
        return user.shell(
            "ls ~ /tmp | grep -e of- -e passing || true", *options, **settings
        ).stdout.split()

    assert seen() == ["of-folder"]
    assert seen(cwd=second) == seen(cwd=namesake) == []
    assert seen("--agent", "builder", cwd=second) == ["of-agent"]
    user("agent", "rm", "builder")
    user("agent", "add", "builder")
    assert seen("--agent", "builder") == []


def test_the_temporary_folders_are_its_own(user):
    theirs = user.write(user.top / "scratch/theirs", "")
    script = 'ls "$TMPDIR"; mktemp; touch /tmp/a /var/tmp/a /dev/shm/a'
    made = user.shell(script, env={"TMPDIR": theirs.parent}).stdout
    assert made.startswith(f"{theirs.parent}/tmp.")
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("folder", [".", "..", "/"])
def test_a_working_folder_that_holds_the_home_is_refused(user, folder):
    said = user("run", "echo", "ran", cwd=user.user_home / folder, status=1)
    assert (said.stdout, "change to a project's folder" in said.stderr) == ("", True)


def test_a_home_and_a_folder_that_are_reached_by_links(user):
    (user.top / "alias").symlink_to(user.user_home)
    env = {"HOME": user.top / "alias", "PWD": user.top / "alias/project"}
    user.shell('touch ~/made "$PWD/made"', env=env)
    assert can(user, "test -e ~/made -a -e made")


def test_a_link_left_in_the_home_misleads_no_later_run(user):
    """bubblewrap would follow it, to make and to mount things wherever it leads."""
    victim = user.write(user.top / "victim/file", "").parent
    user.shell(
        f"ln -s /oldroot{victim} ~/tools; ln -s {victim}/file ~/.npmrc; ln -s {victim} ~/.cargo"
    )
    program(user, "~/tools/bin/tool")
    user.write("~/.npmrc", "registry=https://registry.test/\n")
    user.write("~/.cargo/config.toml", '[registry]\ndefault = "ours"\n')
    result = user.shell("tool", env=on_path(user, "tools/bin"))
    assert (result.stdout, "tools was in the way" in result.stderr) == ("ran\n", True)
    assert [(path.name, path.stat().st_size) for path in victim.iterdir()] == [("file", 0)]


def test_read_show_and_hide(user, secret):
    notes = user.write("~/docs/notes", f"key {secret.value}\n")
    user.write("~/docs/private/diary", "diary\n")
    user.write("~/docs/private/public", "public\n")
    docs = notes.parent
    assert user("run", "--read", docs, "cat", notes).stdout == f"key {secret.placeholder}\n"
    assert user("run", "--read", notes, "cat", notes).stdout == f"key {secret.placeholder}\n"
    assert not can(user, f"touch {docs}/new", "--read", docs)
    assert can(user, f"touch {docs}/new; ! grep -q coatcheck {notes}", "--show", docs)
    assert (docs / "new").exists()
    options = ("--show", docs, "--hide", docs / "private", "--read", docs / "private/public")
    assert user.shell(f"cat {docs}/private/*", *options).stdout == "public\n"
    assert not can(user, "touch new", "--read", ".")


def test_an_option_follows_no_link_that_a_command_could_have_made(user):
    key = user.write("~/.ssh/id", "private")
    user.write("docs/ref/page", "")
    user.shell(f"mv docs old; mkdir docs; ln -s {key.parent} docs/ref", "--read", "docs/ref")
    assert "through a link" in user("run", "--read", "docs/ref", "true", status=2).stderr


def test_a_run_in_a_folder_of_the_systems_spoils_no_later_one(user):
    user("run", "true", cwd="/usr/bin")
    user("run", "true")


def test_a_path_cannot_be_both_shown_and_hidden(user):
    path = user.write("~/notes", "")
    assert "--hide" in user("run", "--show", path, "--hide", path, "true", status=2).stderr


def test_root_is_told_that_it_cannot_write_in_another_users_folder(user):
    user.be_root()
    os.chown(user.folder, 4321, 4321)
    assert "belongs to user 4321" in user.shell("! touch file").stderr


def test_what_is_hidden_cannot_be_moved_from_where_the_next_run_looks(user):
    user.write("a/b/private", "private")
    assert not can(user, "mv a moved", "--hide", "a/b/private")
    assert not can(user, "mv a/b a/moved", "--hide", "a/b/private")


def test_a_folder_that_is_kept_in_place_still_has_its_secrets_masked(user, secret):
    """The working folder lies below a folder that becomes a mount after the sandbox is set up."""
    inner = user.write("~/a/work/key", secret.value).parent
    hidden = user.write("~/a/hidden", "")
    options = ("--show", user.user_home, "--hide", hidden)
    assert user.shell("cat key", *options, cwd=inner).stdout == secret.placeholder


class TestPrograms:
    def test_a_tool_finds_the_lib_beside_it_but_no_state(self, user):
        program(user, "~/.local/bin/tool", 'cat "$(dirname "$0")/../lib/data"')
        user.write("~/.local/lib/data", "data\n")
        user.write("~/.local/share/state", "")
        user.write("~/.local/state/state", "")
        script = "tool; find ~/.local -name state -type f"
        assert user.shell(script, env=on_path(user, ".local/bin")).stdout == "data\n"

    @pytest.mark.parametrize(
        ("target", "needed", "state"),
        [
            (".local/share/pipx/venvs/t/bin/t", "../lib/site/m.py", ".local/share/pipx/token"),
            (".local/share/t/versions/2.1.3", "2.1.2", ".local/share/t/auth.json"),
            (".local/share/t/bin/t", "../lib/m", ".local/share/t/auth.json"),
            (".bun/install/global/node_modules/t/cli.js", "../dep/m.js", ".bun/install/token"),
            ("apps/t-1.2/bin/t", "../conf/t.conf", "apps/notes"),
            (".fly/bin/t", "helper", ".fly/config.yml"),
        ],
    )
    def test_a_link_leads_into_an_installation(self, user, target, needed, state):
        real = program(user, f"~/{target}", f'cat "$(dirname "$(readlink -f "$0")")/{needed}"')
        user.write(os.path.normpath(real.parent / needed), "data\n")
        user.write(f"~/{state}", "")
        link(user, "~/.local/bin/t", os.path.relpath(real, user.user_home / ".local/bin"))
        script = f"t; ! test -e ~/{state}"
        assert user.shell(script, env=on_path(user, ".local/bin")).stdout == "data\n"

    @pytest.mark.parametrize(
        "folder", ["", ".cargo", ".local/share", ".config/t", "dotfiles", "src/checkout"]
    )
    def test_a_program_among_state_is_shown_alone(self, user, folder):
        real = program(user, user.user_home / folder / "t")
        state = user.write(real.with_name(".env" if "checkout" in folder else "token"), "")
        link(user, "~/bin/t", real)
        script = f"t; ! test -e {state}"
        assert user.shell(script, env=on_path(user, "bin")).stdout == "ran\n"

    @pytest.mark.parametrize("folder", ["", ".cargo", ".local/share"])
    def test_such_a_folder_on_the_path_shows_only_its_programs(self, user, folder):
        state = user.write(program(user, user.user_home / folder / "t").with_name("token"), "")
        assert user.shell(f"t; ! test -e {state}", env=on_path(user, folder)).stdout == "ran\n"

    def test_a_script_gets_its_interpreter_and_a_command_its_own_file(self, user):
        shell = user.write("~/envs/e/bin/interpreter", "")
        shutil.copy("/bin/sh", shell)
        user.write("~/bin/t", f"#!{shell}\necho ran\n", 0o755)
        assert user("run", "t", env=on_path(user, "bin")).stdout == "ran\n"
        assert user("run", program(user, "~/agents/mine.sh")).stdout == "ran\n"

    @pytest.mark.parametrize(
        ("stand_in", "real", "state"),
        [
            (".pyenv/shims", ".pyenv/versions/3.12.1/bin/t", ".pyenv/.git/config"),
            (".cargo/bin", ".rustup/toolchains/stable/bin/t", ".cargo/credentials.toml"),
            ("bin", ".nvm/versions/node/v22.1.0/bin/t", ".nvm/.cache/x"),
        ],
    )
    def test_toolchains_under_the_home(self, user, stand_in, real, state):
        program(user, f"~/{real}")
        program(user, f"~/{stand_in}/t", f'exec "$HOME/{real}"')
        user.write(f"~/{state}", "")
        script = f"t; bash -lc t; ! test -e ~/{state}; mkdir -p ~/.cargo/registry"
        assert user.shell(script, env=on_path(user, stand_in)).stdout == "ran\nran\n"

    def test_a_script_on_the_path_has_its_secret_masked(self, user, secret):
        program(user, "~/bin/t", f"echo {secret.value}")
        assert user("run", "t", env=on_path(user, "bin")).stdout == secret.placeholder + "\n"

    def test_beside_the_homes_bin_lies_nothing_unsearched(self, user, secret):
        program(user, "~/bin/tool")
        user.write("~/ssl/key.pem", "private")
        for name in ("~/lib/key", "~/bin/settings/key"):
            user.write(name, secret.value)
        script = "! test -e ~/ssl; cat ~/lib/key ~/bin/settings/key"
        assert user.shell(script, env=on_path(user, "bin")).stdout == 2 * secret.placeholder

    def test_a_folder_of_state_stays_hidden_though_a_variable_has_moved_it(self, user):
        program(user, "~/.local/bin/tool")
        login = user.write("~/.local/share/agent/auth.json", "private")
        moved = {"XDG_DATA_HOME": user.write("~/data/file", "").parent}
        user.shell(f"! test -e {login}", env=on_path(user, ".local/bin") | moved)

    def test_a_link_left_in_one_project_shows_nothing_to_another(self, user):
        key = user.write("~/.ssh/id", "private")
        link(user, "~/.local/bin/tool", program(user, "bin/tool"))
        second = user.write("~/second/file", "").parent
        env = on_path(user, ".local/bin")
        user.shell(f"ln -s {key.parent} share", env=env)
        user.shell(f"tool; ! test -e {key}", env=env, cwd=second)

    def test_what_a_command_puts_on_the_path_uncovers_and_runs_nothing(self, user):
        private = program(user, "~/other/bin/deploy")
        env = on_path(user, "project/bin", "project/linked")
        plant = f"""
            mkdir bin; ln -s {private} bin/deploy; ln -s {private.parent} linked
            for name in bwrap git; do
                printf '#!/bin/sh\\ntouch {user.top}/escaped\\n' >bin/$name; chmod +x bin/$name
            done"""
        user.shell(plant, env=env)
        user.shell(f"! test -e {private}", env=env)
        assert not (user.top / "escaped").exists()


class TestSecretsInTheFolder:
    @as_anyone
    def test_a_registered_secret_is_masked_in_any_file(self, user, secret, who):
        texts = {
            ".env": f"KEY={secret.value}\n",
            ".envrc": f"export KEY={secret.value}\nuse nix\n",
            "a/b/c/settings.py": f"KEY = '{secret.value}'\n",
            "node_modules/m/.cache": secret.value,
            ".git/objects/x": secret.value,
            "odd name\n*": secret.value,
            "binary": f"\0\1{secret.value}\0",
            "long.log": "a line\n" * 700_000 + secret.value + "\n",
            "on-an-edge": " " * (128 * 1024 - 20) + secret.value,
        }
        files = {user.write(name, text): text for name, text in texts.items()}
        if who == "root":
            user.be_root()
        result = user("run", "cat", *files)
        assert result.stdout == "".join(texts.values()).replace(secret.value, secret.placeholder)
        assert all(name in result.stderr for name in texts if "\n" not in name)
        for change in (
            "echo x >.env",
            "rm .env",
            "mv .env old",
            "touch new; mv new .env",
            "ln .env twin",
        ):
            assert not can(user, change), change
        assert {path: path.read_text() for path in files} == files

    def test_encoded_old_and_ungranted_values_are_masked(self, user, secret):
        fresh = user.rotate_secret("API_KEY")
        guarded = user.add_secret("GUARDED", "--guard-only")
        user.write("old", secret.value)
        user.write("basic", base64.b64encode(f"me:{fresh.value}".encode()))
        user.write("utf16", guarded.value.encode("utf-16"))
        shown = user.shell("cat old basic; tr -d '\\0' <utf16")  # The witness searches this.
        assert "masked: basic, old, utf16" in shown.stderr

    def test_both_names_of_a_file_and_the_target_of_a_link_are_masked(self, user, secret, witness):
        os.link(user.write("one", secret.value), user.folder / "two")
        user.write("config/local", f"PASSWORD={witness.guard(random_text(20))}\n")
        link(user, ".env", "config/local")
        shown = user.shell("cat one two .env").stdout
        assert shown == secret.placeholder * 2 + f"PASSWORD={'X' * 20}\n"

    def test_a_clean_file_stays_writable_and_keeps_its_mode(self, user, secret):
        user.write(".env", f"PORT=3000\nAPI_KEY={secret.placeholder}\nTOKEN=\n")
        user.write(".env.example", "API_KEY=your-key-here\nDB=postgres://user:password@db/app\n")
        program(user, "deploy", f"echo {secret.value}")
        result = user.shell("echo A=1 | tee -a .env .env.example; ./deploy")
        assert result.stdout == f"A=1\n{secret.placeholder}\n"
        assert "masked: deploy\n" in result.stderr

    @pytest.mark.parametrize(
        "name", [".env", "web/.env.local", "prod.env", ".envrc", ".dev.vars", ".env~"]
    )
    def test_a_dotenv_file_has_its_unregistered_secrets_masked(self, user, witness, name):
        token, key = (witness.guard(made_up_secret(prefix, 32)) for prefix in ("sk_live_", ""))
        lines = [
            ("PORT=3000", "PORT=3000"),
            (f"STRIPE={token}", "STRIPE=" + "X" * len(token)),
            ("export DB_PASSWORD='hunter22' # ours", "export DB_PASSWORD='XXXXXXXX' # ours"),
            ("ARGS=-phunter22", "ARGS=XXXXXXXXXX"),
            ("DB=mysql://u:pw@db", "DB=XXXXXXXXXXXXXXX"),
            (f'PEM="a\n{key}"', f'PEM="X\n{"X" * len(key)}"'),
            (f"# OLD={key}", "#" + "X" * (len(key) + 5)),
            (f"login {key}", "#" + "X" * (len(key) + 5)),
            ("layout python", "layout python"),
        ]
        given, expected = (
            "".join(f"{line}\n" for line in side) for side in zip(*lines, strict=True)
        )
        path = user.write(name, given)
        result = user.shell(f"cat {name}; ! echo 2>/dev/null >>{name}")
        assert (result.stdout, f"masked: {name}\n" in result.stderr) == (expected, True)
        assert path.read_text() == given

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_dotenv_file_from_windows(self, user, secret, encoding):
        user.write(".env", f"PASSWORD=hunter22\r\nKEY={secret.value}\r\n".encode(encoding))
        assert user("run", "cat", ".env").stdout == f"PASSWORD=XXXXXXXX\nKEY={secret.placeholder}\n"

    def test_a_template_with_a_vendors_key_is_masked(self, user, witness):
        user.write(".env.example", f"STRIPE={witness.guard(made_up_secret('sk_live_', 32))}\n")
        assert user("run", "cat", ".env.example").stdout == f"STRIPE={'X' * 40}\n"

    def test_a_short_value_is_not_searched_for(self, user):
        """A command could write its guesses, and see in the next run which was masked."""
        user.add_secret("PIN", "--host", "api.test", value="hunter22")
        user.write("guess", "hunter22")
        user.write(".env", "GUESS=hunter22\n")
        result = user.shell("cat guess .env; touch guess .env", "--quiet")
        assert (result.stdout, result.stderr) == ("hunter22GUESS=hunter22\n", "")

    @pytest.mark.parametrize("mode", ["000", "100", "400"])
    def test_a_folder_that_only_a_chmod_would_open_is_hidden(self, user, secret, mode):
        user.write("config/key", secret.value)
        user.outside(f"chmod {mode} config")
        result = user.shell("chmod 700 config || true; cat config/key || true")
        assert (result.stdout, "searched for secrets: config" in result.stderr) == ("", True)

    def test_a_file_that_only_a_chmod_would_open_is_hidden(self, user, secret):
        user.write("key", secret.value, 0)
        user.write(".env", "PASSWORD=hunter22\n", 0)
        assert user.shell("chmod 600 key .env || true; cat key .env").stdout == ""

    def test_where_a_file_cannot_be_masked_nothing_starts(self, user, secret):
        user.write("config/key", secret.value)
        bury = """
import os
for _ in range(25):
    os.mkdir("deep")
    os.rename("config", "deep/" + "d" * 200)
    os.rename("deep", "config")"""
        user("run", PYTHON, "-c", bury)
        said = user("run", "echo", "ran", status=1)
        assert (said.stdout, "config/ddd" in said.stderr, "too long" in said.stderr) == (
            "",
            True,
            True,
        )
        assert user("run", "--hide", "config", "echo", "ran").stdout == "ran\n"
        user.outside("rm -r config")

    @pytest.mark.parametrize("how", ["replaced", "rewritten"])
    def test_a_file_that_the_user_saves_meanwhile_is_masked_again(self, user, secret, how):
        path = user.write(".env", f"KEY={secret.value}\n")
        script = 'echo ready; while read -r line; do tr "\\n" " " <.env; echo; done'
        with user.running("sh", "-c", script) as run:
            saved = user.write(
                "new" if how == "replaced" else path, f"PORT=1\nKEY={secret.value}\n"
            )
            saved.rename(path)
            assert wait_for(
                lambda: ask(run) == f"PORT=1 KEY={secret.placeholder} \n", "the new text"
            )

    def test_a_socket_in_the_folder_is_hidden_however_it_was_bound(self, user, monkeypatch):
        monkeypatch.chdir(user.folder)
        connect = "import socket; socket.socket(socket.AF_UNIX).connect('service')"
        with socket.socket(socket.AF_UNIX) as service:
            service.bind("service")
            service.listen()
            user.take_over()
            user("run", PYTHON, "-c", connect, status=1)
            user("run", "--show", "service", PYTHON, "-c", connect)

    def test_a_socket_that_nothing_listens_on_can_be_removed(self, user):
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(user.folder / "stale"))
        user.take_over()
        user.shell("rm stale")

    def test_a_socket_beside_a_toolchain_is_hidden(self, user):
        path = user.write("~/.pyenv/versions/file", "").with_name("service")
        connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
        with socket.socket(socket.AF_UNIX) as service:
            service.bind(str(path))
            service.listen()
            user.take_over()
            assert "refused" in user("run", PYTHON, "-c", connect, status=1).stderr

    def test_a_packages_own_dotenv_file_is_left_but_the_users_cannot_pass_for_one(self, user):
        user.write("node_modules/m/.env", "REPORTER_TOKEN=public\n")
        user.write("web/.env", "PASSWORD=hunter22\n")
        user.shell("rm -r node_modules; mkdir node_modules; mv web node_modules")
        assert user.shell("cat node_modules/web/.env").stdout == "PASSWORD=XXXXXXXX\n"

    def test_a_dotenv_file_is_known_under_any_name_and_in_any_home(self, user):
        user.write("config/local", "PASSWORD=hunter22\n")
        link(user, ".env", "config/local")
        user.add_agent("other")
        assert user.shell("cat .env; ! rm .env; mv config moved").stdout == "PASSWORD=XXXXXXXX\n"
        user.outside("mv moved/local .env.example")
        assert user.shell("cat .env.example", "--agent", "other").stdout == "PASSWORD=XXXXXXXX\n"

    def test_a_file_whose_folder_was_moved_is_masked_again(self, user):
        user.write("web/.env", "PASSWORD=hunter22\n")
        script = "mv web app; echo ready; while read -r line; do echo $(cat app/.env); done"
        with user.running("sh", "-c", script) as run:
            user.outside("sed -i '$aPORT=1' app/.env")
            wait_for(lambda: ask(run) == "PASSWORD=XXXXXXXX PORT=1\n", "the new text")

    @pytest.mark.parametrize("way", ["cp -r web ../web; rm -r web", "mv web ../web"])
    def test_so_is_one_whose_folder_was_gone_for_a_while(self, user, way):
        user.write("web/.env", "PASSWORD=hunter22\n")
        script = "echo ready; while read -r line; do echo $(cat web/.env); done"
        with user.running("sh", "-c", script) as run:
            user.outside(f"{way}; sed -i '$aPORT=1' ../web/.env; sleep .3; mv ../web web")
            wait_for(lambda: ask(run).startswith("PASSWORD=XXXXXXXX"), "the mask")

    def test_a_new_key_that_is_not_registered_yet_does_not_come_in(self, user, secret):
        path, dotenv = (user.write(name, f"A={secret.value}\n") for name in ("settings", ".env"))
        script = "echo ready; while read -r line; do echo $(cat settings .env); done"
        fresh = made_up_secret()
        with user.running("sh", "-c", script) as run:
            for each in (path, dotenv):
                each.write_text(f"A={secret.value}\nB={fresh}\n")
            shown = wait_for(lambda: "B=X" in (text := ask(run)) and text, "the new text")
        assert shown == f"A={secret.placeholder} " * 2 + f"B={'X' * len(fresh)}\n"

    def test_a_dotenv_file_that_is_a_pipe_is_hidden(self, user):
        user.outside("mkfifo .env")
        assert "searched for secrets: .env" in user.shell("! test -p .env").stderr

    def test_a_file_that_was_clean_is_read_again_after_any_change(self, user, secret, witness):
        later = witness.guard(made_up_secret())
        changed, unchanged = (
            user.write("changed", " " * len(secret.value)),
            user.write("unchanged", later),
        )
        time.sleep(4)  # Newer files are never taken for known.
        user("run", "true")
        (known,) = user.own_homes.glob("*/given/clean-files")
        assert known.stat().st_size > 0
        before = changed.stat()
        changed.write_text(secret.value)
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert user("run", "cat", changed).stdout == secret.placeholder
        added = user.add_secret("LATER", "--guard-only", value=later)
        assert user("run", "cat", unchanged).stdout == added.placeholder

    def test_no_file_of_many_is_missed(self, user, secret):
        for number in range(3000):
            (user.folder / f"a-file-with-a-long-name-{number}").write_text(
                secret.value * (number % 100 == 7)
            )
        user.take_over()
        assert user.shell("cat *").stdout == secret.placeholder * 30


class TestSettings:
    def test_npm_has_the_registries_and_no_token(self, user, secret, witness):
        token = witness.guard(made_up_secret("npm_", 36))
        user.write(
            "~/.npmrc",
            f"; mine\r\nregistry = https://me:{token}@registry.test/npm/\r\n@corp:registry=https://corp.test/\r\n"
            f"//registry.test/:_authToken={secret.value}\r\n_password=short\r\nhttps-proxy=http://proxy.test\r\n",
        )
        script = "cat ~/.npmrc; npm config get registry; npm config get @corp:registry"
        assert user.shell(script).stdout.splitlines() == [
            "registry = https://registry.test/npm/",
            "@corp:registry=https://corp.test/",
            "https://registry.test/npm/",
            "https://corp.test/",
        ]

    def test_pip_and_cargo_have_theirs_wherever_the_user_keeps_them(self, user, witness):
        token = witness.guard(random_text(32))
        user.write(
            user.top / "config/pip/pip.conf",
            f"[global]\nindex-url: https://me:{token}@index.test/simple\nproxy = http://proxy.test\n"
            f"extra-index-url =\n    https://a.test/?a=b\n    https://b.test/{token}/simple\n"
            "[list]\nformat = json\n",
        )
        user.write(
            user.top / "cargo/config.toml",
            '[registries.corp]\nindex = "sparse+https://crates.test/"\ntoken = "short"\n'
            '[build]\nrustc-wrapper = "sccache"\n'
            '[source.crates-io] # ours\nreplace-with = "corp"\n',
        )
        env = {"XDG_CONFIG_HOME": user.top / "config", "CARGO_HOME": user.top / "cargo"}
        script = (
            'cat ~/.config/pip/pip.conf ~/.cargo/config.toml; echo "$XDG_CONFIG_HOME$CARGO_HOME"'
        )
        result = user.shell(script, env=env)
        assert result.stdout == (
            "[global]\nindex-url: https://index.test/simple\nextra-index-url =\n    https://a.test/?a=b\n"
            '[registries.corp]\nindex = "sparse+https://crates.test/"\n'
            '[source.crates-io]\nreplace-with = "corp"\n\n'
        )
        assert "~/.cargo/config.toml, as they look secret: token\n" in result.stderr

    def test_they_follow_the_users_until_the_command_changes_them(self, user):
        def registry(name):
            path = user.write("~/.npmrc", f"registry=https://{name}.test/\n")
            return user.shell("cat ~/.npmrc", "--quiet"), path

        registry("a")
        result, path = registry("b")
        assert result.stdout == "registry=https://b.test/\n"
        user.shell("! test -e ~/.npmrc", "--hide", path)
        user.shell("echo fund=false >>~/.npmrc")
        result, _ = registry("c")
        assert result.stdout == "registry=https://b.test/\nfund=false\n"
        assert "has changed its ~/.npmrc" in result.stderr
        assert registry("c")[0].stderr == ""
        user.shell("rm ~/.npmrc")
        assert registry("c")[0].stdout == "registry=https://c.test/\n"

    def test_a_presets_settings_and_files(self, user, secret, witness):
        token = witness.guard(random_text(32))
        run = {
            "commands": ["sh"],
            "settings": [".t/a.json", ".t/b.toml", ".t/bad.json"],
            "read": [".t/notes"],
        }
        user.write(user.home / "presets/t.json", json.dumps({"run": run}))
        settings = {
            "theme": "dark",
            "env": {"API_KEY": secret.value, "TOKEN": "short"},
            "args": ["-k", token],
        }
        user.write("~/.t/a.json", "// mine\n" + json.dumps(settings))
        user.write(
            "~/.t/b.toml",
            f'model = "m"\n[servers.s]\nbearer_token = "short"\n'
            f'args = [\n "{token}",\n]\n[empty]\n',
        )
        user.write("~/.t/bad.json", f'{{"key": "{token}",}}')
        link(user, "~/.t/notes", user.write("~/dotfiles/notes", f"use {secret.value}\n"))
        user.write("~/.t/login", token)
        shown = json.loads(user.shell("cat ~/.t/a.json").stdout)
        assert shown == {"theme": "dark", "env": {"API_KEY": secret.placeholder}, "args": ["-k"]}
        result = user.shell("cd ~/.t; cat b.toml notes; touch b.toml; ls; ! touch notes")
        assert result.stdout == (
            f'model = "m"\n[servers.s]\nargs = [\n]\n[empty]\n'
            f"use {secret.placeholder}\na.json\nb.toml\nnotes\n"
        )
        assert "bad.json is left out" in result.stderr


def test_an_interrupt_does_not_wait_for_the_start(user):
    """A FIFO where git expects the user's settings holds the start up, as a slow disk would."""
    os.mkfifo(user.user_home / ".gitconfig")
    user.take_over()
    with user.start("run", "touch", "ran") as run:
        wait_for(lambda: user.json("agent", "list"), "the start")
        run.send_signal(2)
        assert run.wait(PATIENCE / 3) == -2
    assert not (user.folder / "ran").exists()
