"""What curl gets directly from an origin it gets through coatcheck, but for a secret."""

import subprocess
import urllib.parse
from typing import NamedTuple

import pytest

from odd_origins import codings, framing, tls
from support import PATIENCE, random_text
from support.client import Client
from support.witness import forms_in

TABLE = [*framing.ROWS, *tls.ROWS, *codings.ROWS]
VERSIONS = ("--http1.1", "--http2")


class Fetched(NamedTuple):
    exit_status: int
    status: str
    note: str
    body: bytes


def text_around(word):
    return f"It begins here. {word} It ends here.".encode()


def fetch(run, row, *options):
    """An origin puts what is to be compared of its head in the field X-Note."""
    report = "%{stderr}\n%{http_code}\n%header{x-note}"
    result = run("curl", "--silent", "--write-out", report, *options, *row.curl, row.url)
    *_, status, note = result.stderr.decode(errors="replace").split("\n")
    return Fetched(result.returncode, status, note.strip(), result.stdout)


def run_directly(*command):
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False, env={})


@pytest.mark.every_case
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_an_odd_origin_reads_as_it_does_directly_but_for_a_secret(
    cli, authority, make_origin, serve, row
):
    url = urllib.parse.urlsplit(row.url)
    host = url.hostname.rstrip(".")
    certificate = authority.issue(*(row.names or [host]))
    origin = make_origin(host, url.scheme == "https", certificate, kind=row.kind)
    secret = cli.add_secret("API_KEY", "--host", f"{url.scheme}://{host}")
    client = Client(serve(), cli.add_agent("builder", "--secret", secret.name))
    directly = ("--cacert", authority.file, "--connect-to", f"::{origin.endpoint}")
    with_the_key = ("--header", f"Authorization: Bearer {secret.placeholder}")

    def as_the_agent(*command):
        return client.run(*command, status=None)

    word = random_text(len(secret.value))
    row.arrange(origin, text_around(word))
    wanted = fetch(run_directly, row, *directly)
    assert wanted.exit_status == 0 and word.encode() in row.read(wanted.body) + wanted.note.encode()
    for version in VERSIONS:
        assert fetch(as_the_agent, row, version) == wanted, version

    row.arrange(origin, text_around(secret.value))
    leaked = fetch(run_directly, row, *directly)
    assert secret.value.encode() in row.read(leaked.body) + leaked.note.encode()
    # The witness searches all that curl printed. What the row decodes is searched here.
    for options in (VERSIONS[:1], (VERSIONS[1], *with_the_key)):
        got = fetch(as_the_agent, row, "--dump-header", "/dev/stderr", *options)
        assert not forms_in(readable_part(row, got.body), secret.value)


def readable_part(row, body):
    """A body that was masked goes on decoded, and a refusal is plain text."""
    try:
        return row.read(body)
    except Exception:
        return body
