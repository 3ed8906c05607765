"""What an investigation asks of the API: one record and its integrity, pages, and groups."""

import hashlib
import json
import threading

import pytest

from support import PATIENCE, wait_for
from support.api import Api
from support.approvals import waiting
from support.client import Client
from support.models import Provider, ask
from support.wire import response


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Provider)


@pytest.fixture
def api(cli, proxy):
    return Api.of_new_operator(cli, "ann", "auditor")


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


def rehash(lines, start):
    """As a forger would, who lacks only the key."""
    for at in range(start, len(lines)):
        hashed, _, rest = lines[at].partition(b',"hash":"')
        digest = hashlib.sha256(json.loads(lines[at - 1])["hash"].encode() + hashed).hexdigest()
        lines[at] = b'%s,"hash":"%s%s' % (hashed, digest.encode(), rest[64:])


def edit(old, new, which="begin"):
    def change(lines, places):
        assert old in lines[places[which]]
        lines[places[which]] = lines[places[which]].replace(old, new)

    return change


def edit_and_rehash(count):
    def change(lines, places):
        edit(b'"status":404', b'"status":200', "end")(lines, places)
        part = lines[: places["end"] + count]
        rehash(part, places["end"])
        lines[: len(part)] = part

    return change


def rewrite_without_signatures(lines, places):
    edit_and_rehash(1)(lines, places)
    del lines[places["end"] + 1 :]


def remove_the_end(lines, places):
    del lines[places["end"]]


@pytest.mark.parametrize(
    ("change", "integrity"),
    [
        (lambda *_: None, "signed"),
        (edit(b"/stolen", b"/benign"), "altered"),
        (edit(b'"time":"2', b'"time":"3'), "altered"),
        (edit(b'"status":404', b'"status":200', "end"), "altered"),
        (edit_and_rehash(1), "unconfirmed"),
        (edit_and_rehash(1000), "unconfirmed"),
        (rewrite_without_signatures, "unconfirmed"),
        (remove_the_end, "unconfirmed"),
    ],
)
def test_a_record_is_checked(cli, agent, origin, api, serve, change, integrity):
    client = Client(serve(), agent)
    kept, stolen = (client.get(f"https://api.test/{path}") for path in ("kept", "stolen"))
    assert (kept.status, stolen.status) == (404, 404)
    client.proxy.finish()
    record = cli.record(path="/stolen")
    [file] = [p for p in (cli.home / "audit").glob("*.jsonl") if b"/stolen" in p.read_bytes()]
    lines = file.read_bytes().splitlines(keepends=True)
    parsed = [json.loads(line) for line in lines]
    change(lines, {p["kind"]: at for at, p in enumerate(parsed) if p.get("id") == record["id"]})
    file.write_bytes(b"".join(lines))

    found = api("GET", f"log/{record['id']}")
    assert found.pop("integrity") == integrity
    warning = cli("log", "show", record["id"]).stderr
    assert ("altered" in warning, found == record) == (integrity != "signed", integrity == "signed")
    problems = api("GET", "log/verify")["first_problems"]
    assert (integrity == "altered") <= any(p.get("id") == record["id"] for p in problems)


def test_a_removed_end_is_noticed_past_a_signature(cli, client, other, api):
    may_answer = threading.Event()
    other.answer(lambda _: may_answer.wait(PATIENCE) and response(body="ok"))
    client.send("GET", "https://other.test/slow")
    [record] = wait_for(lambda: cli.records(path="/slow"))
    wait_for(lambda: api("GET", f"log/{record['id']}")["integrity"] == "signed", "a signature")
    may_answer.set()
    cli.record(path="/slow")
    [file] = [p for p in (cli.home / "audit").glob("*.jsonl") if b"/slow" in p.read_bytes()]
    with file.open("r+b") as log:
        log.seek(log.read().index(b'"end","id":"%s' % record["id"].encode()))
        log.write(b'"odd"')
    found = api("GET", f"log/{record['id']}")
    assert (found["verdict"], found["integrity"]) == ("incomplete", "unconfirmed")


def forge(lines, body):
    """Appends a line that chains."""
    seq = json.loads(lines[-1])["seq"] + 1
    lines.append(b'%s,"seq":%d,"hash":"%s"}\n' % (body, seq, b"0" * 64))
    rehash(lines, len(lines) - 1)


@pytest.mark.parametrize("chain", [None, "0" * 12])
def test_a_forged_record_is_not_merely_unsigned(cli, agent, chain):
    [file] = (cli.home / "audit").glob("*.jsonl")
    lines = file.read_bytes().splitlines(keepends=True)
    change = next(line for line in lines if line.startswith(b'{"kind":"change"'))
    real = json.loads(change)["id"]
    forged = [real[:-4] + ending for ending in ("0000", "0001")]
    for each in forged:
        forge(lines, change.partition(b',"seq":')[0].replace(real.encode(), each.encode()))
    if chain:
        file.with_name(f"{chain}-000001.jsonl").write_bytes(b"".join(lines[-2:]))
    else:
        file.write_bytes(b"".join(lines))
    assert "altered" in cli("log", "show", forged[1]).stderr
    assert cli("log", "show", real).stderr == ""


@pytest.mark.parametrize("padding", [0, 100])
def test_an_end_cannot_be_cut_off_by_renumbering_its_file(cli, agent, origin, api, serve, padding):
    cli("ask", "api.test")
    client = Client(serve(), agent)
    wire = client.send("GET", "https://api.test/")
    held = waiting(cli)[0]["id"]
    wait_for(lambda: api("GET", f"log/{held}")["integrity"] == "signed", "a signature")
    [file] = [p for p in (cli.home / "audit").glob("*.jsonl") if held.encode() in p.read_bytes()]
    lines = file.read_bytes().splitlines(keepends=True)
    cli("approval", "allow", held)
    wire.read_response()
    client.proxy.finish()
    file.unlink()
    for _ in range(padding):
        forge(lines, b'{"kind":"padding"')
    file.with_name(file.name[:13] + "000009.jsonl").write_bytes(b"".join(lines))
    found = api("GET", f"log/{held}")
    assert (found["verdict"], found["integrity"]) == ("incomplete", "unconfirmed")


def test_what_a_killed_writer_left_unsigned_stays_so(cli, agent, origin, api, serve):
    client = Client(serve(), agent)
    # Its signature is due within half a second, so this may take another try.
    for _ in range(10):
        refusal = client.get("https://nowhere.test/")["Coatcheck-Id"]
        client.get("https://api.test/")  # Its record takes the refusal's with it.
        client.proxy.kill()
        before = api("GET", f"log/{refusal}")["integrity"]
        client = Client(serve(), agent)
        if before != "signed":
            break
    client.get("https://api.test/")
    assert (before, api("GET", f"log/{refusal}")["integrity"]) == ("unsigned", "unsigned")


def test_pages_part_records_of_one_millisecond(cli, api):
    [real] = api("GET", "log?last=1")["items"]
    for chain in "01":
        copies = (
            {"kind": "change", "id": f"{real['id'][:10]}{chain}{n:015}", "time": real["time"]}
            | {"name": f"copy-{chain}{n}"}
            for n in range(3)
        )
        (cli.home / "audit" / f"{chain * 12}-000001.jsonl").write_text(
            "".join(json.dumps(copy, separators=(",", ":")) + "\n" for copy in copies)
        )
    records = api("GET", "log?first=1000")["items"]
    ids = [record["id"] for record in records]
    named = [record["name"] for record in records].index("copy-11")
    for at, through in enumerate(ids):
        page = api("GET", f"log?last=2&through={through}")["items"]
        assert [record["id"] for record in page] == ids[max(at - 1, 0) : at + 1]
        # The page's end need not pass its filters.
        for filters in ("name=copy-11", f"id={ids[named]}"):
            page = api("GET", f"log?last=2&through={through}&{filters}")["items"]
            assert len(page) == (at >= named)
    assert [record["id"] for record in api("GET", "log?first=3")["items"]] == ids[:3]


def test_groups_have_the_counts_of_log_stats(cli, client, origin, other, api):
    ask(client, "anthropic")
    client.get("https://other.test/")
    client.get("https://nowhere.test/")
    wait_for(lambda: [r["verdict"] for r in cli.records()] == ["allowed", "allowed", "refused"])
    groups = api("GET", "log/usage?by=host,method")["items"]
    assert groups == cli.json("log", "stats", "--by", "host,method")
    [group] = api("GET", "log/usage?by=host&containing=THER")["items"]
    assert group["host"] == "other.test"


def test_a_quick_look_at_the_lines_loses_no_record(cli, client, origin, other, api):
    def hosts(query):
        return [record["host"] for record in api("GET", f"log?last=9&{query}")["items"]]

    cli("ask", "a.sub.test")
    ask(client, "anthropic")
    client.get("https://other.test/")
    client.send("GET", "https://a.sub.test/")
    cli("approval", "deny", waiting(cli)[0]["id"])
    cli.record(host="a.sub.test")
    assert hosts("steps=true") == ["api.test", "a.sub.test"]
    assert hosts("host=*.SUB.test") == hosts("host=a.sub.test.:443") == ["a.sub.test"]
    assert hosts("host=sub.test") == []


def test_bad_requests_are_explained(api):
    for path, status, words in [
        (f"log/{'0' * 26}", 404, "no record has this id"),
        ("log/what", 404, "not a record's id"),
        (f"log?last=1&through={'0' * 26}", 404, "no record has this id"),
        (f"log?through={'0' * 26}", 400, "give first or last"),
        ("log?first=1&last=1", 400, "give first or last"),
        ("log?first=1001", 400, "give first or last"),
        ("log?run=last", 400, "run takes"),
        ("log?steps=1", 400, "steps takes"),
        ("log/usage?by=colour", 400, "by takes"),
    ]:
        assert words in api("GET", path, status=status)["detail"]
