"""What `coatcheck run` keeps from its command with no option, beyond plain registered secrets."""

import base64
import gzip
import io
import json
import os
import tarfile
import time
import zipfile

import pytest

from support import made_up_secret, random_text
from support.git_server import serve_git

MIB = 1024 * 1024
HIDDEN = "hidden, since their secrets cannot be masked: "


@pytest.fixture
def cli(user):
    return user


@pytest.fixture
def project(user):
    user.write("~/.gitconfig", "[user]\nname = Ann\nemail = ann@example.com\n")
    user.outside("git init -q -b main; git commit -q --allow-empty -m first")
    return user.folder


@pytest.fixture
def token(witness):
    return witness.guard(made_up_secret("ghp_", 36))


def zipped(content, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("member", content)
    return file.getvalue()


def tarred(content):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        member = tarfile.TarInfo("member")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def private_key(user, kind="-algorithm RSA"):
    return user.outside(f"openssl genpkey {kind} 2>/dev/null")


PACKINGS = {
    "gzip": gzip.compress,
    "tar": tarred,
    "zip": zipped,
    "stored": lambda text: zipped(text, zipfile.ZIP_STORED),
    "jar-in-war": lambda text: zipped(zipped(text)),
    "base64": lambda text: b"data: " + base64.b64encode(gzip.compress(text)),
    "also-plain": lambda text: text + gzip.compress(text),
    "late": lambda text: tarred(os.urandom(20 * MIB) + text),
    "long-text": lambda text: b"a line\n" * 3 * MIB + text,
    "long-binary": lambda text: bytes(40 * MIB) + text,
}


class TestArchivesAndLargeFiles:
    @pytest.mark.parametrize("packing", PACKINGS)
    def test_what_cannot_be_masked_is_hidden(self, user, secret, packing):
        content = PACKINGS[packing](f"KEY={secret.value}\n".encode() * 9)
        path = user.write("backup", content)
        result = user.shell("wc -c <backup")
        assert (result.stdout, HIDDEN + "backup\n" in result.stderr) == ("0\n", True)
        assert path.read_bytes() == content

    def test_a_large_binary_file_is_masked(self, user, secret):
        user.write("app.db", bytes(3 * MIB) + secret.value.encode())
        result = user.shell("wc -c <app.db; tr -d '\\0' <app.db")
        assert result.stdout.startswith(f"{3 * MIB + len(secret.value)}\n")
        assert (secret.value in result.stdout, "masked: app.db" in result.stderr) == (False, True)

    def test_the_end_of_a_vast_sparse_file_is_reached(self, user, secret):
        with user.write("disk", "").open("r+b") as disk:
            disk.seek(MIB * MIB)
            disk.write(secret.value.encode())
        try:
            assert user.shell("stat -c %s disk").stdout == "0\n"
        finally:
            (user.folder / "disk").unlink()

    def test_what_cannot_be_opened_stays_and_is_named_in_each_run(self, user, secret):
        deep = b"text"
        for _ in range(25):
            deep = gzip.compress(deep)
        files = {
            "a.7z": b"7z\xbc\xaf\x27\x1c\0\4" + os.urandom(500),
            "long.zst": b"\x28\xb5\x2f\xfd\x00\xb0" + os.urandom(500),
            "damaged.zip": zipped(os.urandom(500))[:60] + bytes(600),
            "deep.gz": deep,
            "sound.jar": zipped(b"text" * 100),
        }
        for name, content in files.items():
            user.write(name, content)
        user.write("then-plain", deep + bytes(MIB) + secret.value.encode())
        time.sleep(4)  # Newer files are never taken for known.
        for _ in range(2):
            result = user.shell(f"cat {' '.join(files)} | wc -c; test -w deep.gz")
            assert int(result.stdout) == sum(map(len, files.values()))
            (line,) = [line for line in result.stderr.splitlines() if "partly" in line]
            assert ("long.zst" in line, "deep.gz" in line, "sound" in line) == (True, True, False)
            assert HIDDEN + "then-plain\n" in result.stderr

    def test_git_keeps_its_objects_and_commits_no_empty_file(self, user, project, secret):
        user.write("old", secret.value * 3)
        user.write("tracked.gz", gzip.compress(secret.value.encode()))
        user.outside("git add .; git commit -qm one; git gc -q; echo >>old; git commit -qam two")
        user.outside("git rm -q old; git commit -qm three")
        user.write("untracked.gz", gzip.compress(secret.value.encode()))
        result = user.shell("git fsck; git add -A; git status --porcelain")
        assert (result.stdout, "objects" in result.stderr) == ("", False)
        assert HIDDEN + "tracked.gz, untracked.gz\n" in result.stderr

    def test_a_hidden_file_cannot_pass_for_an_object(self, user, project, secret):
        user.write(f"cache/{'a' * 40}", gzip.compress(secret.value.encode()))
        user.shell("mkdir -p r/refs; touch r/HEAD; mv cache r/objects")
        assert user.shell("cat r/objects/* | wc -c").stdout == "0\n"


class TestUnregisteredCredentials:
    @pytest.mark.parametrize(
        ("name", "form"),
        [
            (".npmrc", "//registry.test/:_authToken=%s\n"),
            (".mcp.json", '{"env": {"GITHUB_TOKEN": "%s"}}'),
            ("infra/terraform.tfvars", 'token = "%s"\r\n'),
            (".git/hooks/post-commit", "#!/bin/sh\nnotify %s\n"),
        ],
    )
    def test_a_vendors_token_is_masked(self, user, project, token, name, form):
        user.write(".gitignore", "*.tfvars\n")
        path = user.write(name, form % token)
        result = user.shell(f"base64 {name}")
        assert base64.b64decode(result.stdout).decode() == form % ("ghp_" + "X" * 36)
        assert (f"masked: {name}\n" in result.stderr, token in path.read_text()) == (True, True)

    def test_beside_a_registered_secret_and_with_no_repository(self, user, secret, token):
        user.write("notes", f"{secret.value}\n{' ' * 300_000}{token}\n")
        assert user.shell("cat notes").stdout.split() == [secret.placeholder, "ghp_" + "X" * 36]

    def test_fixtures_and_dependencies_stay_as_they_are(self, user, project):
        fixture, other = made_up_secret("ghp_", 36), made_up_secret("npm_", 36)
        user.write("tests/test a*.py", f"TOKEN = '{fixture}'\nKEY = '''{private_key(user)}'''\n")
        user.outside("git add .; git commit -qm fixture; echo edited >>tests/*; cp -r tests build")
        user.outside("sed -i 's/$/\\r/' build/*")
        for name in ("node_modules/m/a", ".venv/lib/site-packages/a", "vendor/a", ".git/MERGE_MSG"):
            user.write(name, other)
        user.write("program", "\0" + other)
        script = "echo more >>tests/test\\ a*.py; rm -r build node_modules .venv vendor program"
        assert user.shell(script, "--quiet").stderr == ""
        assert user.shell("touch *", "--quiet", cwd=project / "tests").stderr.count("masked") == 0

    def test_a_new_token_in_a_tracked_file_is_masked(self, user, project, token):
        fixture = made_up_secret("ghp_", 36)
        user.write("settings", f"{fixture}\n")
        user.outside("git add .; git commit -qm settings")
        user.write("settings", f"{fixture}\n{token}\n")
        shown = user.shell("cat settings; git diff").stdout
        assert shown == f"{fixture}\nghp_{'X' * 36}\n"

    @pytest.mark.parametrize(
        "trick", ["git add -f web; git commit -qm mine", "mkdir vendor; mv web vendor"]
    )
    def test_a_command_cannot_have_it_uncovered_in_the_next_run(self, user, project, token, trick):
        user.write("web/.npmrc", f"_authToken={token}\n")
        user.shell(trick)
        assert user.shell("cat $(find . -name .npmrc)").stdout == f"_authToken=ghp_{'X' * 36}\n"

    def test_asking_git_runs_no_program_of_the_repositorys(self, user, project, token):
        user.write("monitor", f"#!/bin/sh\ntouch {user.top}/ran\n", 0o755)
        user.write("notes", token)
        user.outside(f"git add monitor; git config core.fsmonitor {project}/monitor")
        assert "masked: notes" in user.shell("true").stderr
        assert not (user.top / "ran").exists()

    def test_a_key_within_settings_is_masked_and_a_key_file_is_named(self, user, project):
        key = private_key(user)
        user.write("account.json", json.dumps({"private_key": key, "type": "service_account"}))
        user.write("values.yaml", "key: |\n" + "".join(f"  {line}\n" for line in key.splitlines()))
        user.write("localhost.key", private_key(user, "-algorithm ed25519"))
        ssh = base64.encodebytes(b"openssh-key-v1\0" + os.urandom(200)).decode()
        label = "OPENSSH PRIVATE KEY"
        user.write("deploy", f"-----BEGIN {label}-----\n{ssh}-----END {label}-----\n")
        result = user.shell("openssl pkey -noout -in localhost.key; cat *.json; echo; cat *l d*")
        assert json.loads(result.stdout.splitlines()[0])["type"] == "service_account"
        assert not [
            line
            for line in (key + ssh).splitlines()[1:]
            if line[9:40] in result.stdout and len(line) > 60
        ]
        assert "masked: account.json, deploy, values.yaml\n" in result.stderr
        assert "private keys (see --hide): localhost.key\n" in result.stderr

    @pytest.mark.parametrize(
        "login", ["me:%s", "%s", "%s:x-oauth-basic", "me:hunter2", "me:p@s%%2F"]
    )
    def test_a_remote_loses_its_login_and_still_works(
        self, user, project, secret, origin, tmp_path, token, login
    ):
        forge = user.add_secret("FORGE", "--preset", "github", "--host", "api.test")
        repository = serve_git(origin, tmp_path, forge.value, "x-access-token")
        url = f"https://{login.replace('%s', token).replace('%%', '%')}@api.test/project.git"
        user.outside(f"git remote add origin {url}")
        script = "git push -q; git fetch -q; git remote get-url origin"
        result = user.shell(script, "--secret", "FORGE")
        assert result.stdout == "https://api.test/project.git\n"
        assert "masked: .git/config\n" in result.stderr
        assert (repository / "refs/heads/main").exists()
        assert url in (project / ".git/config").read_text()

    def test_other_logins_of_gits_go_and_names_stay(self, user, project, witness):
        basic = witness.guard(base64.b64encode(f"me:{random_text(30)}".encode()).decode())
        kept = "remote.a.url=https://team@a.test/a@b\nremote.b.url=ssh://git@b.test:22/b\n"
        with (project / ".git/config").open("a") as config:
            config.write(
                '[remote "a"]\nurl = https://team@a.test/a@b\n'
                '[remote "b"]\nurl = ssh://git@b.test:22/b\n'
                f'[http "https://a.test/"]\nextraHeader = AUTHORIZATION: basic {basic}\n'
                'extraHeader = X-Team: blue\n[url "https://me:hunter2@c.test/"]\ninsteadOf = c:\n'
            )
        assert user.shell("git config --local --list | grep -v ^core").stdout == (
            f"{kept}http.https://a.test/.extraheader=X-Team: blue\n"
            "url.https://c.test/.insteadof=c:\n"
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (".git/hooks/pre-commit", ()),
        (".git/hooks/lib/common.sh", ()),
        (".git/config", ()),
        (".git/included", ()),
        ("~/hooks/pre-push", ()),
        (".git/hooks/pre-commit", ("--read", ".git")),
    ],
)
def test_a_second_name_of_what_git_obeys_is_read_only(user, project, name, options):
    user.outside("git config include.path included; git config --global core.hooksPath ~/hooks")
    path = project / name if name == ".git/config" else user.write(name, "# mine\n")
    before = path.read_text()
    user.outside(f"mkdir tools; ln {path} tools/twin; touch a; ln a b")
    user.shell("if echo '# theirs' >>tools/twin; then exit 1; fi; echo free >>b", *options)
    assert path.read_text() == before


class TestRegistryOf:
    def allowed(self, user, **options):
        user("allow", "--registry-of", "npm", **options)
        return {rule["pattern"] for rule in user.json("rule", "list")}

    @pytest.mark.parametrize("folder", [".", "src"])
    def test_a_projects_settings_do_not_count(self, user, folder):
        user.write("~/.npmrc", "registry=https://mine.test/\n")
        user.write("package.json", "{}")
        user.write("src/file", "")
        user.write(".npmrc", "registry=https://planted.test/\n@s:registry=https://scope.test/\n")
        assert self.allowed(user, cwd=user.folder / folder) == {"https://mine.test"}

    @pytest.mark.parametrize("where", ["here", "relative", "earlier"])
    def test_nor_do_its_programs(self, user, where):
        user.write("~/.npmrc", "registry=https://mine.test/\n")
        planted = user.write("bin/npm", "#!/bin/sh\necho https://planted.test\n", 0o755)
        if where == "earlier":
            user("run", "true")
        path = f"{'bin' if where == 'relative' else planted.parent}:{user.environment['PATH']}"
        folder = user.user_home if where == "earlier" else user.folder
        assert self.allowed(user, cwd=folder, env={"PATH": path}) == {"https://mine.test"}


@pytest.mark.parametrize(
    ("words", "recorded"),
    [
        (["-u", "me:word"], "-u ***"),
        (["-sSu", "me:word", "--proxy-user", "a b:word"], "-sSu *** --proxy-user ***"),
        (["--user", "me:1234", "-U", ":word", "-a", "me:word"], "--user *** -U *** -a ***"),
        (["--user=me:word", "-ume:word", "-E", "me.p12:word"], "*** *** -E ***"),
        (["curl -u me:word x", "curl --user 'a b:word' x"], "*** ***"),
    ],
)
def test_a_login_after_an_option_is_not_recorded(user, words, recorded):
    plain = ["-u", "main.py", "-p", "80:80", "-u", "http://a.test", "--url", "a.test:81"]
    user("run", "true", *words, *plain)
    command = user.record(kind="run", action="start")["command"]
    assert command == f"true {recorded} {' '.join(plain)}"
