"""An archive or a repository that answers a request with a secret does not give the agent one."""

import contextlib
import gzip
import random
import subprocess
import zlib

import pytest

from support import random_text
from support.archives import LINES, NOT_OPENED, OPENED, pack, shell
from support.cli import basic
from support.git_server import serve_git
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import CutError, response

URL = "https://api.test/"
LEAK = (403, "secret_leak")


def fetch(client, headers):
    """The response, as far as it came."""
    with client.send("GET", URL, headers) as wire:
        head = wire.read_head()
        with contextlib.suppress(CutError, OSError):
            wire.read_body(head)
    return head


def assert_withheld(reply):
    assert reply.outcome == LEAK or not reply.complete


def last_finding(cli):
    finding = cli.record(reason="secret_leak")["findings"][-1]
    return finding["secret"], finding["where"], finding["encoding"]


@pytest.mark.parametrize("name", OPENED)
def test_promise_1_an_archive_arrives_only_without_the_secret(
    tmp_path, cli, client, origin, secret, name
):
    path, make = OPENED[name]
    for padding in (0, 200_000):
        clean = pack(tmp_path, make, "nothing", padding)
        origin.reply(200, {"Content-Type": "application/gzip"}, body=clean)
        assert client.get(URL, secret.bearer).body == clean

        origin.reply(200, body=pack(tmp_path, make, secret.value, padding))
        assert_withheld(fetch(client, secret.bearer))
        assert last_finding(cli) == ("API_KEY", "response body", path)


@pytest.mark.parametrize("tool", ["gzip", "xz -1", "bzip2 -1", "zstd", "lz4 -B4"])
@pytest.mark.parametrize("coded", [False, True], ids=["as it is", "under a coding"])
def test_what_arrived_of_a_cut_archive_holds_no_block(
    tmp_path, client, origin, secret, tool, coded
):
    body = pack(tmp_path, shell(f"cat files/.a files/.env | {tool}"), secret.value, 400_000)
    body = gzip.compress(body) if coded else body
    chunks = [body[at : at + 97] for at in range(0, len(body), 97)]
    origin.reply(200, {"Content-Encoding": "gzip"} if coded else {}, chunks=chunks)
    reply = fetch(client, secret.bearer)
    assert (reply.status, reply.complete) == (200, False)

    got = zlib.decompressobj(31).decompress(reply.body) if coded else bytes(reply.body)
    unpack = [tool.split()[0], "-dc"]
    plain = subprocess.run(unpack, input=got, capture_output=True, check=False).stdout
    assert plain.startswith(random.Random(1).randbytes(1000))
    value = secret.value.encode()
    assert not any(value[at : at + 20] in plain for at in range(len(value) - 19))


@pytest.mark.parametrize("name", ["tar.gz", "bzip2", "lz4", "xz in JSON"])
@pytest.mark.parametrize("padding", [0, 1_500_000])
def test_an_archive_under_a_content_coding(tmp_path, client, origin, secret, name, padding):
    clean = gzip.compress(pack(tmp_path, OPENED[name][1], "nothing", padding), 1)
    origin.reply(200, {"Content-Encoding": "gzip"}, body=clean)
    assert client.get(URL, secret.bearer).body == clean
    body = gzip.compress(pack(tmp_path, OPENED[name][1], secret.value, padding), 1)
    origin.reply(200, {"Content-Encoding": "gzip"}, body=body)
    assert_withheld(fetch(client, secret.bearer))


def test_a_short_secret_that_the_request_carried_counts(tmp_path, cli, agent, client, origin):
    short = cli.add_secret("SHORT", "--host", "api.test", value=random_text(12))
    cli("agent", "edit", agent.name, "--add-secret", short.name)
    origin.reply(200, body=pack(tmp_path, OPENED["tar.gz"][1], short.value))
    assert client.get(URL, short.bearer).outcome == LEAK


@pytest.mark.parametrize("script", ["tar -cz files", "zip -qr0 - files", "lz4 -c files/.env"])
def test_an_old_value_leaves_an_archive_whole(tmp_path, cli, client, origin, secret, script):
    old = random_text(40)
    cli("secret", "rotate", "API_KEY", stdin=old)
    new = cli.rotate_secret("API_KEY")
    body = pack(tmp_path, shell(script), old)
    origin.reply(200, body=body)
    assert client.get(URL, new.bearer).body == body
    origin.reply(200, body=f"KEY={old}\n")
    assert old not in client.get(URL, new.bearer).text


def test_an_answer_to_a_request_with_no_secret_is_not_opened(tmp_path, client, origin):
    body = pack(tmp_path, NOT_OPENED["7z"][1], "nothing")
    origin.reply(200, body=body)
    assert client.get(URL).body == body


@pytest.mark.parametrize("name", ["7z", "encrypted zip", "a long window that fills"])
def test_what_cannot_be_opened_is_withheld(tmp_path, client, origin, secret, name):
    words, make = NOT_OPENED[name]
    origin.reply(200, body=pack(tmp_path, make, "nothing"))
    reply = client.get(URL, secret.bearer)
    assert reply.outcome == (403, "unscannable")
    assert words in reply.text


@pytest.mark.parametrize("name", ["tar.gz", "zip", "xz", "bzip2"])
def test_promise_6_ranges_and_damaged_archives_pass(tmp_path, nginx, client, origin, secret, name):
    whole = pack(tmp_path, OPENED[name][1], "nothing", 200_000)
    (nginx.files / "archive").write_bytes(whole)
    for first, last in [(0, 99_999), (100_000, len(whole) - 1)]:
        asked = secret.bearer | {"Range": f"bytes={first}-{last}"}
        assert client.get("https://nginx.test/files/archive", asked).body == whole[first : last + 1]
    damaged = whole[:1000] + whole[2000:]
    origin.reply(200, body=damaged)
    assert client.get(URL, secret.bearer).body == damaged


@pytest.mark.parametrize("name", ["tar.gz", "zip, LZMA", "xz", "zstd -19"])
def test_a_downloader_does_not_get_the_rest_of_a_cut_archive(tmp_path, nginx, client, secret, name):
    url = "https://nginx.test/files/archive"
    whole = pack(tmp_path, OPENED[name][1], secret.value, 400_000)
    (nginx.files / "archive").write_bytes(whole)
    bearer = f"--header=Authorization: Bearer {secret.placeholder}"
    said = client.run("wget", "--waitretry=0", bearer, url, status=8).stderr.decode()
    assert "(try: 2)" in said
    assert len((tmp_path / "archive").read_bytes()) < len(whole)

    rest = secret.bearer | {"Range": "bytes=300000-"}
    assert "was cut" in client.get(url, rest).text
    clean = pack(tmp_path, OPENED[name][1], "nothing", 400_000)
    for path in ("archive", "another"):
        (nginx.files / path).write_bytes(clean)
        assert client.get(f"https://nginx.test/files/{path}", rest).body == clean[300_000:]


def test_a_websocket_message_is_opened(tmp_path, make_origin, request, secret):
    origin = make_origin("api.test", kind=WebSocketOrigin)
    client = request.getfixturevalue("client")
    socket = open_websocket(client, secret.bearer)
    for name in ("xz in JSON", "bzip2", "lz4"):
        message = pack(tmp_path, OPENED[name][1], "nothing", 1_500_000)
        socket.send("binary", message)
        assert socket.message()[1] == message

    leak = pack(tmp_path, OPENED["xz"][1], secret.value)
    origin.opening = lambda socket: socket.send("binary", leak)
    assert "secret_leak" in open_websocket(client, secret.bearer).closing().reason


class Server:
    """A repository with history, which only the secret may fetch."""

    def __init__(self, folder, client, repository, secret):
        self.client, self.repository, self.secret = client, repository, secret
        self.work = folder / "author"
        client.run("git", "clone", "-q", repository, self.work)
        self.commit(".env", LINES.encode())

    def commit(self, name, content):
        git = ["git", "-C", self.work, "-c", "user.name=a", "-c", "user.email=a@example.com"]
        (self.work / name).write_bytes(content)
        self.client.run(*git, "add", ".")
        self.client.run(*git, "commit", "-m", "Change a file")
        self.client.run(*git, "push", "origin", "HEAD:main")

    def clone(self, *options, status=0):
        url = f"https://git:{self.secret.placeholder}@api.test/project.git"
        return self.client.run(
            "git", *options, "clone", url, "clone", status=status
        ).stderr.decode()


@pytest.fixture
def make_server(tmp_path, origin, client, secret):
    def make(**options):
        repository = serve_git(origin, tmp_path / "server", secret.value, **options)
        return Server(tmp_path, client, repository, secret)

    return make


@pytest.mark.parametrize("version", [0, 2])
@pytest.mark.parametrize(
    ("sized", "padding"),
    [(True, 0), (False, 0), (False, 3_000_000)],
    ids=["sized", "small", "large"],
)
def test_a_clone_that_holds_the_secret_fails_and_says_why(
    tmp_path, cli, make_server, secret, version, sized, padding
):
    server = make_server(sized=sized)
    server.commit(".env", random.randbytes(padding) + f"{LINES}KEY={secret.value}\n".encode())
    said = server.clone("-c", f"protocol.version={version}", status=128)
    assert "secret_leak: The response body holds the real value of API_KEY" in said, said
    assert not (tmp_path / "clone").exists()
    assert last_finding(cli) == ("API_KEY", "response body", "git+side-band")


@pytest.mark.parametrize("version", [0, 2])
def test_a_clean_clone_succeeds_and_a_fetch_of_a_delta_does_not(
    tmp_path, cli, client, make_server, secret, version
):
    server = make_server()
    server.commit("large", random.randbytes(3_000_000))
    protocol = ["-c", f"protocol.version={version}"]
    server.clone(*protocol)
    assert (tmp_path / "clone/.env").read_text() == LINES

    server.commit(".env", f"{LINES}KEY={secret.value}\n".encode())
    client.run("git", *protocol, "-C", "clone", "fetch", status=128)
    assert last_finding(cli)[0] == "API_KEY"
    objects = client.run("git", "-C", "clone", "cat-file", "--batch-all-objects", "--batch")
    assert b"KEY=" not in objects.stdout


@pytest.mark.parametrize("packed", [False, True], ids=["loose", "packed"])
def test_a_dumb_clone_fails_until_the_key_is_rotated(
    tmp_path, cli, client, origin, make_server, secret, packed
):
    server = make_server()
    server.commit(".env", f"{LINES}KEY={secret.value}\n".encode())
    client.run("git", "-C", server.repository, "gc" if packed else "update-server-info")

    @origin.answer
    def files(request):
        if request["Authorization"] != basic("git", server.secret.value):
            return response(401, {"WWW-Authenticate": 'Basic realm="git"'}, body="")
        path = server.repository.parent / request.target.partition("?")[0].lstrip("/")
        return response(200, body=path.read_bytes()) if path.is_file() else response(404, body="")

    server.clone(status=128)
    assert last_finding(cli) == ("API_KEY", "response body", "git" if packed else "zlib")
    server.secret = cli.rotate_secret("API_KEY")
    server.clone()
    assert secret.value in (tmp_path / "clone/.env").read_text()
