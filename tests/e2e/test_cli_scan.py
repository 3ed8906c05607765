"""`coatcheck scan`: the leak guard over files and folders."""

import base64
import gzip
import os

import pytest

from support.material import as_tgz
from support.vendors import github_token


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    return tmp_path / "tree"


def found(cli, *arguments, **options):
    entries = cli.json("scan", *arguments, status=1, **options)
    return [(entry["file"], entry["secret"], entry["encoding"]) for entry in entries]


def test_a_clean_folder_exits_0_and_a_placeholder_is_clean(cli, secret, tree):
    (tree / "empty").touch()
    (tree / "inner/.env").write_text(f"API_KEY={secret.placeholder}\n")
    result = cli("scan", "tree")
    assert result.stdout == "" and "files scanned: 2, findings: 0" in result.stderr
    assert cli.json("scan", "tree") == []


def test_every_secret_and_form_is_named_once(cli, secret, tree):
    second = cli.add_secret("SECOND", "--guard-only")
    value, gap = secret.value.encode(), b" " * 300_000
    (tree / "a").write_bytes(gap.join([value, value, second.value.encode(), value.hex().encode()]))
    (tree / "inner/b").write_bytes(base64.b64encode(value))
    assert cli("scan", "tree/", status=1).stdout.splitlines() == [
        "tree/a: API_KEY (plain)",
        "tree/a: SECOND (plain)",
        "tree/a: API_KEY (hex)",
        "tree/inner/b: API_KEY (base64)",
    ]


def test_every_secret_in_an_archive_is_named(cli, secret):
    second = cli.add_secret("SECOND", "--guard-only")
    files = [("a", secret.value.encode()), ("b", os.urandom(300_000)), ("c", second.value.encode())]
    names = {name for _, name, form in found(cli, "-", stdin=as_tgz(files)) if form == "tar+gzip"}
    assert names == {"API_KEY", "SECOND"}


def test_a_container_that_cannot_be_opened_gets_a_notice(cli, secret):
    cut = gzip.compress(os.urandom(5000).hex().encode())[:-500]
    assert "containers not opened: 1" in cli("scan", "-", stdin=cut).stderr
    assert [entry["kind"] for entry in cli.json("scan", "-", stdin=cut)] == ["unreadable_container"]


def test_what_lies_past_a_limit_does_not_pass_for_clean(cli, secret):
    deep = b"nothing"
    for _ in range(25):
        deep = gzip.compress(deep)
    assert "cannot scan -" in cli("scan", "-", stdin=deep, status=1).stderr


def test_a_dash_is_stdin(cli, secret):
    assert cli.json("scan", "-", stdin=secret.value, status=1) == [
        {
            "file": "-",
            "kind": "secret",
            "secret": "API_KEY",
            "where": "content",
            "encoding": "plain",
        }
    ]


def test_names_are_scanned_masked_and_made_printable(cli, secret, tree):
    token = cli.witness.guard(github_token())
    (tree / secret.value).mkdir()
    (tree / secret.value / f"\x1b[2J\n{token}").write_text(secret.value)
    (tree / "z").symlink_to(secret.value)
    assert cli("scan", "tree", status=1).stdout.splitlines() == [
        f"tree/{secret.placeholder}: API_KEY (plain), in its name",
        f"tree/{secret.placeholder}/\\x1b[2J\\x0aghp_{'X' * 36}: API_KEY (plain)",
        "tree/z: API_KEY (plain), in its name",
    ]
    (tree / os.fsdecode(b"\xff")).write_text(secret.value)
    assert len(found(cli, "tree")) == 4
    assert secret.placeholder in cli("scan", f"missing/{secret.value}", status=1).stderr


def test_only_a_link_that_is_named_is_followed(cli, secret, tree):
    (tree / "inner/key").write_text(secret.value)
    (tree / "links").mkdir()
    for name, target in {"file": "../inner/key", "folder": "..", "broken": "nothing"}.items():
        (tree / "links" / name).symlink_to(target)
    cli("scan", "tree/links")
    assert found(cli, "tree/links/file") == [("tree/links/file", "API_KEY", "plain")]


def test_a_fifo_or_a_device_is_not_read(cli, secret, tree):
    os.mkfifo(tree / "fifo")
    assert "skipped tree/fifo" in cli("scan", "tree").stderr
    for path in ("tree/fifo", "/dev/zero"):
        assert f"cannot scan {path}: it is a FIFO" in cli("scan", path, status=1).stderr


def test_what_cannot_be_read_is_said_and_the_rest_is_scanned(cli, secret, tree):
    (tree / "key").write_text(secret.value)
    (tree / "inner").joinpath(*["d"] * 260).mkdir(parents=True)
    entries = cli.json("scan", "missing", "tree", status=1)
    assert [entry.get("reason") or entry["secret"] for entry in entries] == [
        "No such file or directory",
        "folders are nested too deep",
        "API_KEY",
    ]


def test_strict_adds_credentials_that_nobody_registered(cli, secret):
    text = f"{cli.witness.guard(github_token())} {secret.value}"
    assert [name for _, name, _ in found(cli, "-", stdin=text)] == ["API_KEY"]
    assert (
        "-: unregistered GitHub token" in cli("scan", "--strict", "-", stdin=text, status=1).stdout
    )


def test_a_home_with_no_secrets_does_not_pass_for_a_clean_scan(cli, tree):
    assert "nothing to look for" in cli("scan", "tree", status=1).stderr
    cli("scan", "--strict", "tree")
