"""`env`: an agent's variables, and the files that they name."""

import hashlib
import io
import os
import re
import ssl
import subprocess
import urllib.parse
from pathlib import Path

import pytest

from support.cli import REPOSITORY


def certificates(path):
    pattern = "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
    blocks = re.findall(pattern, Path(path).read_text(), re.DOTALL)
    return [ssl.PEM_cert_to_DER_cert(block) for block in blocks]


def test_it_names_the_proxy_and_holds_only_granted_placeholders(cli, secret, agent):
    cli.add_secret("NOT_GRANTED", "--host", "b.test")
    variables = cli.json("env", "builder")
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        assert variables[name] == f"http://builder:{agent.key}@127.0.0.1:8877"
    assert urllib.parse.quote(agent.key, safe="") == agent.key
    assert {"localhost", "127.0.0.1", "::1"} == set(variables["no_proxy"].split(","))
    assert variables["API_KEY"] == secret.placeholder
    assert "NOT_GRANTED" not in variables


def test_a_keyless_agent_gets_a_url_with_no_credentials(cli):
    cli("agent", "add", "java", "--keyless", "--from", "::1")
    assert cli.json("env", "java", "--proxy", "[::1]:3128")["https_proxy"] == "http://[::1]:3128"


def test_the_manual_lists_the_variables_that_are_printed(cli):
    cli("agent", "add", "builder")
    table = (REPOSITORY / "docs/commands.md").read_text().split("Variables that `env` prints")[1]
    cells = [row.split("|")[1] for row in table.split("\n\n")[0].splitlines()]
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == set(cli.json("env", "builder"))


def test_a_shell_reads_the_exports_as_the_json_has_them(cli, agent):
    words = ("env", "builder", "--dir", "it's $(touch made) `touch made` *")
    script = cli(*words).stdout + "env -0"
    dump = subprocess.check_output(["sh", "-c", script], cwd=cli.folder, text=True, env={})
    seen = dict(entry.split("=", 1) for entry in dump.split("\0") if entry)
    assert cli.json(*words).items() <= seen.items()
    assert not (cli.folder / "made").exists()


def test_the_bundle_holds_our_ca_and_the_systems_roots(cli, agent):
    variables = cli.json("env", "builder")
    bundle = Path(variables["SSL_CERT_FILE"])
    ours = ssl.PEM_cert_to_DER_cert(cli("ca", "export").stdout)
    system = certificates("/etc/ssl/certs/ca-certificates.crt")
    assert system
    assert certificates(bundle) == [ours, *system]
    assert certificates(bundle.with_name("ca.pem")) == [ours]
    assert ssl.create_default_context(cafile=bundle).cert_store_stats()["x509"] > 1
    assert bundle.is_relative_to(cli.user_home / ".cache/coatcheck")
    assert Path(variables["WGETRC"]).read_text() == f"ca_certificate={bundle}\n"
    assert f'CaInfo "{bundle}";' in Path(variables["APT_CONFIG"]).read_text()


def test_javas_store_holds_the_same_certificates(cli, agent):
    variables = cli.json("env", "builder")
    data = Path(variables["JAVA_TOOL_OPTIONS"].split("trustStore=")[1]).read_bytes()
    seed = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
    assert data[-20:] == hashlib.sha1(seed + data[:-20]).digest()
    stream = io.BytesIO(data)

    def number(size):
        return int.from_bytes(stream.read(size), "big")

    assert (number(4), number(4)) == (0xFEEDFEED, 2)
    entries = {}
    for _ in range(number(4)):
        tag, alias, _, kind = number(4), stream.read(number(2)), number(8), stream.read(number(2))
        assert (tag, kind) == (2, b"X.509")
        entries[alias] = stream.read(number(4))
    assert list(entries.values()) == certificates(variables["SSL_CERT_FILE"])


def test_running_it_again_in_its_own_environment_mends_the_files(cli, agent):
    variables = cli.json("env", "builder")
    bundle = Path(variables["SSL_CERT_FILE"])
    content = bundle.read_bytes()
    bundle.write_bytes(content + b"junk")
    assert cli.json("env", "builder", env=variables) == variables
    assert bundle.read_bytes() == content


def test_two_homes_do_not_share_files(cli, agent):
    cli("agent", "add", "builder", "--home", "second")
    second = cli.json("env", "builder", "--home", "second")
    assert second["SSL_CERT_FILE"] != cli.json("env", "builder")["SSL_CERT_FILE"]


@pytest.mark.parametrize("folder", ["home", "home/public/deep", "link/public"])
def test_files_never_go_into_the_home(cli, agent, folder):
    (cli.folder / "link").symlink_to(cli.home)
    before = set(cli.home.rglob("*"))
    assert "within the home" in cli("env", "builder", "--dir", folder, status=2).stderr
    assert set(cli.home.rglob("*")) == before


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["nobody"], 1),
        (["builder", "--proxy", "proxy.test"], 2),
        (["builder", "--proxy", "a;b:80"], 2),
        (["builder", "--dir", 'a"b'], 1),
        (["builder", "--dir", "a\nb"], 1),
    ],
)
def test_a_failure_prints_nothing_for_a_shell_to_run(cli, agent, words, status):
    assert cli("env", *words, status=status).stdout == ""


def test_two_secrets_of_one_agent_cannot_share_a_variable(cli, agent):
    cli.add_secret("SECOND", "--host", "b.test", "--env", "API_KEY")
    complaint = cli("agent", "edit", "builder", "--add-secret", "SECOND", status=1).stderr
    assert "API_KEY and SECOND" in complaint
    cli("secret", "edit", "SECOND", "--env", "OTHER")
    cli("agent", "edit", "builder", "--add-secret", "SECOND")
    assert "builder" in cli("secret", "edit", "SECOND", "--env", "API_KEY", status=1).stderr
    assert {"API_KEY", "OTHER"} <= cli.json("env", "builder").keys()


@pytest.mark.parametrize("name", ["TOKEN", "API_KEY"])
def test_a_real_secret_cannot_become_a_variables_name(cli, agent, name):
    token = cli.add_secret("TOKEN", "--host", "b.test", value="k" + os.urandom(16).hex())
    assert (
        "holds a real secret" in cli("secret", "edit", name, "--env", token.value, status=1).stderr
    )


def test_every_format_holds_the_same_variables(cli):
    cli.add_secret("GITHUB_TOKEN")
    cli("agent", "add", "builder", "--secret", "GITHUB_TOKEN")
    wanted = cli.json("env", "builder")
    script = "set -a\n" + cli("env", "builder", "--format", "dotenv").stdout + "env -0"
    dump = subprocess.check_output(["sh", "-c", script], text=True, env={})
    assert "export " not in script
    assert wanted.items() <= dict(e.split("=", 1) for e in dump.split("\0") if e).items()
    lines = cli("env", "builder", "--format", "docker").stdout.splitlines()
    assert dict(line.split("=", 1) for line in lines) == wanted
    assert "--format must be" in cli("env", "builder", "--format", "yaml", status=2).stderr


def test_dotenv_refuses_a_value_that_readers_would_take_apart(cli, agent):
    result = cli("env", "builder", "--format", "dotenv", "--dir", "it's $HOME", status=1)
    assert "no quoting" in result.stderr
    assert result.stdout == ""
