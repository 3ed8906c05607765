"""What the script of `agent setup` installs, and removes. test_gateway.py runs its checks."""

import json
import os
import shlex
import ssl

import pytest

from support.computer import SYSTEM_BUNDLE, contents, make_computer, make_image

FOLDER = "etc/coatcheck-agent"
AWKWARD = "coatcheck $HOME|a=b * !0123456789abcdefghij"


@pytest.fixture
def computer(isolated, tmp_path, authority):
    with make_computer(tmp_path / "computer", authority) as host:
        yield host


@pytest.fixture
def image(tmp_path, authority, computer, witness):
    """The computer, which prepares it, sees it as /srv/an image."""
    root = make_image(tmp_path / "computer/srv/an image", authority)
    witness.watch(root)
    return root


@pytest.fixture
def prepare(cli, computer, image, agent):
    def run(*options, status=0, shell=("sh",)):
        words = ["builder", "--proxy", "192.0.2.1:8877", "--root", "/srv/an image", *options]
        return computer.run(*shell, stdin=cli("agent", "setup", *words).stdout, status=status)

    return run


def test_twice_is_as_once_and_undoing_leaves_no_trace(prepare, image, cli, tmp_path):
    (image / "etc/chromium").mkdir()
    (image / "etc/firefox").mkdir()
    before = contents(tmp_path / "computer")
    prepare()
    once = contents(image)
    prepare()
    assert contents(image) == once

    ca = cli("ca", "export").stdout
    for bundle in (SYSTEM_BUNDLE, f"{FOLDER}/bundle.pem"):
        assert ca in (image / bundle).read_text()
        assert len(ssl.create_default_context(cafile=image / bundle).get_ca_certs()) == 2
    chromium = json.loads(once["etc/chromium/policies/managed/coatcheck.json"])
    assert chromium == {"CACertificates": ["".join(ca.splitlines()[1:-1])]}
    firefox = json.loads(once["etc/firefox/policies/policies.json"])["policies"]
    assert [once[path[1:]] for path in firefox["Certificates"]["Install"]] == [ca.encode()]

    cli("agent", "rm", "builder")
    prepare("--undo")
    assert contents(tmp_path / "computer") == before


def test_every_reader_gets_the_variables(cli, computer, agent, secret):
    cli.add_secret("ODD", "--host", "api.test", "--placeholder", AWKWARD)
    npm = cli.add_secret("NPM_TOKEN", "--preset", "npm", "--host", "npm.test")
    cli("agent", "edit", "builder", "--add-secret", "ODD", "--add-secret", "NPM_TOKEN")
    script = cli("agent", "setup", "builder", "--proxy", "192.0.2.1:8877").stdout
    assert len(script) < 16384  # what EC2 takes as user data
    computer.run("sh", "-s", "--", "--no-check", stdin=script)

    def read(path):
        return computer.path(path).read_text()

    shown = computer.shell(". /etc/bash.bashrc; env -0").stdout.split("\0")[:-1]
    shell = dict(line.split("=", 1) for line in shown)
    proxy = f"http://builder:{agent.key}@192.0.2.1:8877"
    wanted = {"API_KEY": secret.placeholder, "ODD": AWKWARD, "https_proxy": proxy}
    assert wanted.items() <= shell.items()
    assert "proxyHost" not in shell["JAVA_TOOL_OPTIONS"]
    (npmrc,) = (value for value in shell.values() if "/login-" in value)
    assert npm.placeholder in read(npmrc)
    assert shell["GIT_CONFIG_PARAMETERS"] == cli.json("env", "builder")["GIT_CONFIG_PARAMETERS"]

    pam = read("/etc/environment")
    assert pam.startswith("LANG=C.UTF-8\n")
    assert (f'\nhttps_proxy="{proxy}"\n' in pam, "ODD=" in pam) == (True, False)
    lines = read("/etc/systemd/system.conf.d/coatcheck.conf").splitlines()[1:]
    services = dict(shlex.split(line)[0].split("=", 2)[1:] for line in lines)
    assert wanted.items() <= services.items()
    assert f'Acquire::https::Proxy "{proxy}";' in computer.run("apt-config", "dump").stdout
    assert read("/etc/sudoers.d/coatcheck").splitlines() == [
        f'Defaults env_keep += "{name}"' for name in services
    ]


def test_java_and_browsers_follow_a_rotation(prepare, computer, image, cli, authority):
    nss, java = "/srv/an image/srv/user/.pki/nssdb", "/srv/an image/etc/ssl/certs/java/cacerts"
    keytool = [
        "keytool",
        "-J-XX:TieredStopAtLevel=1",
        "-storepass",
        "changeit",
        "-noprompt",
        "-keystore",
    ]
    computer.run("mkdir", "-p", nss, os.path.dirname(java))
    computer.run("certutil", "-d", f"sql:{nss}", "-N", "--empty-password")
    own = ["-importcert", "-storetype", "jks", "-alias", "own", "-file", f"/{SYSTEM_BUNDLE}"]
    computer.run(*keytool, java, *own)

    def ours():
        """In Java's store, and in the browser's."""
        listed = computer.run("certutil", "-d", f"sql:{nss}", "-L").stdout
        return computer.path(java).read_bytes().count(b"coatcheck-"), listed.count("coatcheck-")

    prepare()
    assert ours() == (1, 1)
    assert (image / FOLDER / "bundle.jks").read_bytes() == computer.path(java).read_bytes()
    cli("ca", "rotate")
    prepare()
    assert ours() == (2, 2)
    prepare("--undo")
    assert ours() == (0, 0)
    assert b"own" in computer.path(java).read_bytes()


def test_no_library_that_a_browsers_store_names_is_loaded(prepare, computer, image):
    nss = "/srv/an image/srv/user/.pki/nssdb"
    computer.run("mkdir", "-p", nss)
    computer.run("certutil", "-d", f"sql:{nss}", "-N", "--empty-password")
    with computer.path(f"{nss}/pkcs11.txt").open("a") as modules:
        modules.write("library=libusers-own.so\nname=own\n\n")
    loaded = prepare(shell=("env", "LD_DEBUG=files", "sh")).stderr
    assert "libsoftokn3.so" in loaded
    assert "libusers-own.so" not in loaded


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("environment", "/etc/environment"),
        ("profile.d", "/etc/systemd"),
        ("coatcheck-agent", "/etc/systemd"),
        ("coatcheck-agent/new", "/etc/environment"),
    ],
)
def test_an_absolute_link_does_not_lead_out_of_the_image(prepare, image, tmp_path, name, target):
    link = image / "etc" / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    before = contents(tmp_path / "computer/etc")
    assert "leads out of" in prepare(status=1).stderr
    assert contents(tmp_path / "computer/etc") == before


@pytest.mark.parametrize("text", [b"A=1", b"\xef\xbb\xbfA=\xe9\r\n", b""])
def test_what_a_shared_file_held_is_kept(prepare, image, text):
    file = image / "etc/environment"
    file.write_bytes(text)
    prepare()
    assert b"# begin coatcheck" in file.read_bytes().split(b"\n")
    file.write_bytes(file.read_bytes() + b"LATER=1\n")
    prepare("--undo")
    assert file.read_bytes().splitlines() == [*text.splitlines(), b"LATER=1"]


@pytest.mark.parametrize("line_end", [b"\r\n", b" \n"])
def test_a_block_that_passed_through_an_editor_is_removed(prepare, image, line_end):
    file = image / "etc/environment"
    prepare()
    file.write_bytes(file.read_bytes().replace(b"\n", line_end))
    prepare("--undo")
    assert file.read_bytes() == b"LANG=C.UTF-8" + line_end


@pytest.mark.parametrize("before", ["", "# end coatcheck\n"])
def test_a_block_without_its_end_takes_nothing_with_it(prepare, image, before):
    file = image / "etc/environment"
    prepare()
    text = before + file.read_text().replace("# end coatcheck", "LATER=1")
    file.write_text(text)
    assert "has lost its line" in prepare("--undo", status=1).stderr
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--root", "/srv"], "no system's root"),
        (["--frobnicate"], "unknown option"),
        (["--no-check"], "can only undo"),
    ],
)
def test_a_script_that_is_misused_changes_nothing(cli, computer, tmp_path, arguments, complaint):
    script = cli("agent", "setup", "builder", "--undo").stdout
    before = contents(tmp_path / "computer")
    assert complaint in computer.run("sh", "-s", "--", *arguments, stdin=script, status=1).stderr
    assert contents(tmp_path / "computer") == before


def test_a_script_that_was_cut_short_changes_nothing(cli, computer, agent, tmp_path):
    script = cli("agent", "setup", "builder", "--proxy", "192.0.2.1:8877").stdout
    before = contents(tmp_path / "computer")
    for length in (len(script) // 2, len(script) - 4):
        computer.run("sh", "-s", "--", "--no-check", stdin=script[:length], status=None)
    assert contents(tmp_path / "computer") == before


def test_the_direct_route_is_tried_at_an_allowed_host_only(cli):
    def probes():
        script = cli("agent", "setup", "lone", "--proxy", "192.0.2.1:8877").stdout
        return [line for line in script.splitlines() if line.startswith("probe=")]

    cli("agent", "add", "lone")
    cli("agent", "add", "else")
    cli("allow", "*.wild.test")
    cli("allow", "theirs.test", "--agent", "else")
    cli("allow", "inner.test", "--private")
    cli("allow", "closed.test")
    cli("deny", "closed.test")
    assert probes() == []
    cli("allow", "http://open.test:81/path")
    assert probes() == ["probe='http://open.test:81/'"]


def test_wrong_usage_prints_no_script(cli, agent):
    assert "give --proxy" in cli("agent", "setup", "builder", status=2).stderr
    result = cli("agent", "setup", "nobody", "--proxy", "192.0.2.1:8877", status=1)
    assert (result.stdout, "no agent nobody" in result.stderr) == ("", True)
