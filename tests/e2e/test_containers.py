"""A secret does not leave inside an archive, a package or a git push made by real programs."""

import base64
import gzip
import json
import os
import subprocess

import pytest

from support import random_text
from support.git_server import serve_git
from support.wire import response

URL = "https://other.test/"
LEAK = (403, "secret_leak")
PASSED = (200, None)
UNSCANNABLE = (403, "unscannable")
PROSE = "".join(f"line {n} of an ordinary file\n" for n in range(300))

# Each packs the folder `files` to its output. Beside it is the path of a finding.
PRODUCERS = [
    ("gzip", "for file in files/*; do gzip -c $file; done"),
    ("zstd", "zstd -c files/*"),
    ("tar", "tar -c files"),
    ("tar+gzip", "tar -cz --format=pax files"),
    ("tar+zstd", "tar -c --zstd files"),
    ("zip", "zip -qr out files; cat out.zip"),
    ("zip", "zip -qr0 out files; cat out.zip"),
    ("zip", "zip -qr -fz out files; cat out.zip"),
    ("zip", "zip -qr0 -fz out files; cat out.zip"),
    ("zip", "zip -qr - files | cat"),
    ("zip", "cat files/* | zip -q | head -c -60"),
    ("tar+gzip+zip+base64", "tar -czf out.tgz files; zip -q - out.tgz | base64"),
]
each_producer = pytest.mark.parametrize(
    ("path", "script"), PRODUCERS, ids=[script for _, script in PRODUCERS]
)


@pytest.fixture
def pack(tmp_path):
    """pack(SCRIPT, TEXT) runs the script on some files, the last of which holds the text."""
    folder = tmp_path / "packing"
    (folder / "files").mkdir(parents=True)

    def run(script, text, padding=0):
        (folder / "files/a").write_bytes(os.urandom(padding))
        (folder / "files/b").write_text(f"{PROSE}KEY={text}\n{PROSE}")
        return subprocess.check_output(["sh", "-ec", f"rm -f out.*; {script}"], cwd=folder)

    return run


def findings(record):
    return [(finding["kind"], finding["encoding"]) for finding in record["findings"]]


@each_producer
def test_a_clean_archive_arrives_unchanged(cli, client, other, pack, path, script):
    body = pack(script, "nothing", 500_000)
    assert client.post(URL, body=body).outcome == PASSED
    assert other.requests[-1].body == body
    assert findings(cli.record(status=200)) == []


@each_producer
def test_an_archived_secret_is_refused_though_leaks_are_masked(
    cli, client, other, secret, pack, path, script
):
    cli("allow", "other.test", "--on-leak", "mask")
    assert client.post(URL, body=pack(script, secret.value)).outcome == LEAK
    assert other.received == b""
    assert findings(cli.record(reason="secret_leak"))[-1] == ("secret", path)

    assert client.post(URL, body=pack(script, secret.value, 500_000)).outcome == LEAK
    assert not any(seen.complete for seen in other.requests)


@pytest.mark.parametrize("option", ["", ";encoder=base64"])
def test_a_part_is_known_by_its_content(tmp_path, client, other, secret, pack, option):
    form = ["-F", "note=hello", "-F", f"file=@photo.png;type=image/png{option}", URL]
    (tmp_path / "photo.png").write_bytes(pack("tar -cz files", "nothing"))
    assert client.curl(*form).stdout == b"ok"
    (tmp_path / "photo.png").write_bytes(pack("tar -cz files", secret.value))
    assert b"secret_leak" in client.curl(*form).stdout
    assert len(other.requests) == 1


@pytest.mark.parametrize("script", ["tar -c files/b", "zip -qX0 out files/b; cat out.zip"])
def test_a_part_that_is_cut_short_does_not_hide_the_next(
    tmp_path, client, other, secret, pack, script
):
    whole = pack(script, "nothing")
    entry_end = whole.rindex(PROSE.encode()) + len(PROSE)
    # The entry takes the next part's heading, and the start of its file, for what it lacks.
    (tmp_path / "cut").write_bytes(whole[: entry_end - 300])
    form = ["-F", "first=@cut", "-F", "second=@next", URL]
    (tmp_path / "next").write_bytes(pack("gzip -c files/b", "nothing"))
    assert client.curl(*form).stdout == b"ok"
    (tmp_path / "next").write_bytes(pack("gzip -c files/b", secret.value))
    assert b"secret_leak" in client.curl(*form).stdout
    assert len(other.requests) == 1


@pytest.mark.parametrize(
    ("path", "script"),
    [
        ("xz", "xz -c files/b | head -c 100"),
        ("bzip2", "tar -cj files | head -c 100"),
        ("xz+zip", "xz -c files/b | head -c 100 > out.xz; zip -q - out.xz"),
        ("gzip", "gzip -c files/b | head -c 100"),
    ],
)
def test_what_is_cut_short_passes_and_leaves_a_finding(
    cli, client, other, secret, pack, path, script
):
    body = pack(script, "nothing")
    assert client.post(URL, body=body).outcome == PASSED
    assert other.requests[-1].body == body
    assert findings(cli.record(status=200)) == [("unreadable_container", path)]
    assert client.post(URL, body=body + secret.value.encode()).outcome == LEAK


def test_npm_publishes_a_package_only_without_its_secret(tmp_path, cli, client, other, secret):
    other.answer(lambda request: response(200, {"Content-Type": "application/json"}, body="{}"))
    package = tmp_path / "package"
    package.mkdir()
    (package / "package.json").write_text(json.dumps({"name": "example", "version": "1.0.0"}))
    publish = ["npm", "publish", "./package", f"--registry={URL}", "--//other.test/:_authToken=x"]
    publish += ["--no-update-notifier", "--cache=cache"]

    (package / "index.js").write_text(f"{PROSE}const key = '{secret.value}';\n")
    said = client.run(*publish, status=1).stderr.decode()
    assert "API_KEY (tar+gzip+base64)" in said, said
    assert "PUT" not in [seen.method for seen in other.requests]

    (package / "index.js").write_text(PROSE)
    client.run(*publish)
    (attachment,) = json.loads(other.requests[-1].body)["_attachments"].values()
    assert PROSE.encode() in gzip.decompress(base64.b64decode(attachment["data"]))


class Project:
    """A clone made through the proxy, with one commit that the server has too."""

    def __init__(self, folder, client, repository, secret):
        self.client, self.repository, self.folder = client, repository, folder / "work"
        client.run("git", "clone", f"https://git:{secret.placeholder}@api.test/project.git", "work")
        self.commit("settings", PROSE.encode())
        self.push()

    def git(self, *words, **options):
        identity = ["-c", "user.name=agent", "-c", "user.email=agent@example.com"]
        return self.client.run("git", "-C", "work", *identity, *words, **options)

    def commit(self, name, content):
        (self.folder / name).write_bytes(content)
        self.git("-c", "core.compression=1", "add", ".")
        self.git("commit", "-m", "Change a file")

    def push(self, **options):
        return self.git("push", "origin", "HEAD:main", **options).stderr.decode()

    def server_tip(self):
        return self.git("-C", self.repository, "rev-parse", "main").stdout


@pytest.fixture
def project(tmp_path, origin, client, secret):
    return Project(tmp_path, client, serve_git(origin, tmp_path / "server", secret.value), secret)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("new", 0, 0), ("settings", 0, 0), ("new", 5_000_000, 0), ("new", 0, 30_000_000)],
    ids=["object", "delta", "late in a stream", "early in a stream"],
)
def test_a_push_that_holds_a_secret_is_refused(cli, project, secret, name, before, after):
    tip = project.server_tip()
    text = f"{PROSE}KEY={secret.value}\n".encode()
    project.commit(name, os.urandom(before) + text + os.urandom(after))
    said = project.push(status=1)
    assert (
        "remote: coatcheck: secret_leak: The request body holds the real value of API_KEY" in said
    )
    assert "up-to-date" not in said
    assert project.server_tip() == tip
    assert cli.record(reason="secret_leak")["findings"][-1]["secret"] == "API_KEY"


def test_a_refused_push_does_not_name_a_secret_that_was_not_granted(cli, project):
    hidden = cli.add_secret("HIDDEN", "--guard-only", value=random_text(40))
    project.commit("notes.gz", gzip.compress(f"{PROSE}{hidden.value}".encode()))
    said = project.push(status=1)
    assert "holds a real secret (gzip+git)" in said
    assert "HIDDEN" not in said


def test_a_clean_100_mb_push_succeeds(project):
    project.commit("large", os.urandom(100_000_000))
    project.git("-c", "pack.compression=0", "push", "origin", "HEAD:main")
    assert project.server_tip() == project.git("rev-parse", "HEAD").stdout
