"""`log verify`, and writers that come and go. Commands alone make the records here."""

import hashlib
import json
import os
import re
import shutil
import ssl
import subprocess

import pytest


@pytest.fixture
def log(cli):
    for name in ("one", "two", "three"):
        cli("allow", f"{name}.test")
    (path,) = (cli.home / "audit").iterdir()
    return path


def lines_of(path):
    return path.read_text().splitlines(keepends=True)


def index_of(lines, text):
    return next(index for index, line in enumerate(lines) if text in line)


def first_problem(cli):
    report = cli.json("log", "verify", status=1)
    assert not report["intact"]
    return next(remark for remark in report["remarks"] if remark["problem"])


def rehashed(lines):
    """The lines with their hashes computed as docs/audit.md says."""
    previous = json.loads(lines[0])["previous"]
    for line in lines:
        hashed, key, rest = line.rpartition(',"hash":"')
        previous = hashlib.sha256((previous + hashed).encode()).hexdigest()
        yield hashed + key + previous + rest[64:]


def test_a_new_log_holds_the_making_of_the_ca_and_is_intact(cli):
    certificate = ssl.PEM_cert_to_DER_cert(cli("ca", "export").stdout)
    (record,) = cli.records(kind="change")
    assert (record["action"], record["object"]) == ("add", "ca")
    assert record["detail"] == f"sha256={hashlib.sha256(certificate).hexdigest()}"
    assert "intact" in cli("log", "verify").stdout


def test_commands_share_one_private_file(cli, log):
    assert log.stat().st_mode & 0o077 == 0
    assert len(cli.records(kind="change", object="rule")) == 3
    report = cli.json("log", "verify")
    assert (report["files"], report["unsigned"], report["remarks"]) == (1, 0, [])


def test_the_format_can_be_checked_without_coatcheck(log, tmp_path):
    lines = lines_of(log)
    assert list(rehashed(lines)) == lines
    header, last = json.loads(lines[0]), json.loads(lines[-1])
    (tmp_path / "key").write_bytes(bytes.fromhex("302a300506032b6570032100" + header["key"]))
    (tmp_path / "signature").write_bytes(bytes.fromhex(last["signature"]))
    (tmp_path / "head").write_text(
        f"coatcheck-audit-1 {header['chain']} {last['seq']} {last['hash']}"
    )
    command = "openssl pkeyutl -verify -pubin -inkey key -rawin -in head -sigfile signature"
    assert subprocess.run(command.split(), cwd=tmp_path, check=False).returncode == 0


@pytest.mark.parametrize("fault", ["edited", "removed", "reordered", "repeated", "inserted"])
def test_a_fault_is_found_at_its_line(cli, log, fault):
    lines = lines_of(log)
    at = index_of(lines, "two.test")
    line, after = lines[at : at + 2]
    lines[at : at + 2] = {
        "edited": [line.replace("two.test", "owt.test"), after],
        "removed": [after],
        "reordered": [after, line],
        "repeated": [lines[at - 1], line, after],
        "inserted": ["hello\n", line, after],
    }[fault]
    log.write_text("".join(lines))
    assert re.match(rf"audit/{log.name}:{at + 1}: .*{fault}", cli("log", "verify", status=1).stdout)


def test_an_edit_with_new_hashes_fails_at_the_next_signature(cli, log):
    lines = [line.replace("two.test", "owt.test") for line in lines_of(log)]
    log.write_text("".join(rehashed(lines)))
    problem = first_problem(cli)
    assert problem["line"] == index_of(lines, "owt.test") + 2
    assert "signature" in problem["text"]


@pytest.mark.parametrize("kept", [0, 1, -3, -1])
def test_a_cut_end_is_found_and_later_commands_do_not_hide_it(cli, log, kept):
    log.write_text("".join(lines_of(log)[:kept]))
    for _ in range(2):
        problem = first_problem(cli)
        assert problem["file"] == log.name
        assert "removed" in problem["text"]
        cli("allow", f"{os.urandom(4).hex()}.test")


@pytest.mark.parametrize("remove", [os.remove, lambda log: shutil.rmtree(log.parent)])
def test_a_removed_file_is_named_and_the_log_goes_on(cli, log, remove):
    remove(log)
    cli("allow", "four.test")
    assert len(cli.records(kind="change", object="rule")) == 1
    report = cli.json("log", "verify", status=1)
    assert [(r["file"], "missing" in r["text"]) for r in report["remarks"]] == [(log.name, True)]


def test_a_file_that_the_store_does_not_know_is_named(cli, log):
    stray = shutil.copy(log, log.with_name("0123456789ab-000001.jsonl"))
    assert first_problem(cli)["file"] == stray.name


def test_a_torn_last_line_is_no_tampering(cli, log):
    with log.open("a") as file:
        file.write('{"kind":"change","id":"01')
    assert "unfinished" in cli("log", "verify").stdout
    cli("allow", "four.test")
    assert "unfinished" in cli("log", "verify").stdout
    assert len(cli.records(kind="change", object="rule")) == 4


def with_one_more(lines):
    """The lines, and after them a well-chained record that no key has signed."""
    added = re.sub(r'"seq":\d+', f'"seq":{len(lines) + 1}', lines[index_of(lines, "one.test")])
    return "".join(rehashed([*lines, added]))


def test_a_record_added_to_a_closed_log_is_found_and_later_commands_do_not_hide_it(cli, log):
    lines = lines_of(log)
    log.write_text(with_one_more(lines))
    for host in ("four.test", "five.test"):
        problem = first_problem(cli)
        assert (problem["line"], "added" in problem["text"]) == (len(lines) + 1, True)
        cli("allow", host)


def test_an_unsigned_end_is_never_passed_off_as_signed(cli, log, tmp_path):
    # What a writer leaves that is killed after its first record: the store has not heard of it.
    before, store = len(lines_of(log)), shutil.copytree(cli.home / "store", tmp_path / "before")
    cli("allow", "killed.test")
    shutil.copytree(store, cli.home / "store", dirs_exist_ok=True)
    log.write_text("".join(lines_of(log)[: before + 2]))
    assert "1 not signed" in cli("log", "verify").stdout
    cli("allow", "four.test")
    assert "without signing its last 1 record" in cli("log", "verify").stdout


def test_log_passes_over_damage_and_says_so(cli, log):
    log.write_bytes(log.read_bytes().replace(b"\n", b"\n" + b"\xff" * 3_000_000 + b"\n", 1))
    result = cli("log", "--json")
    assert len(result.stdout.splitlines()) == 4
    assert "log verify" in result.stderr


@pytest.mark.parametrize("command", [["log"], ["log", "verify"]])
def test_a_newer_format_is_refused(cli, log, command):
    log.write_text(log.read_text().replace('"version":1', '"version":2'))
    assert "newer coatcheck" in cli(*command, status=1).stderr


def test_racing_commands_all_get_their_records(cli, log):
    racers = [cli.start("allow", f"{n}.test", stdout=subprocess.DEVNULL) for n in "abcdefghijkl"]
    assert [racer.wait() for racer in racers] == [0] * 12
    times = [record["time"] for record in cli.records(kind="change")]
    assert (len(times), times) == (16, sorted(times))
    assert cli.json("log", "verify")["remarks"] == []


def test_since_takes_durations_dates_and_times(cli, log):
    second = cli.records(kind="change")[2]["time"]
    expected = {"1h": 3, "2001-01-01": 3, "2999-01-01 10:00": 0, second: 2}
    expected |= {second.replace("Z", "+01:00"): 3, second.replace("Z", "-01:00"): 0}
    rules = {"kind": "change", "object": "rule"}
    assert {when: len(cli.records("--since", when, **rules)) for when in expected} == expected


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--since", "soon"), ("--since", "2026-02-30"), ("--until", "1"), ("--verdict", "fine")),
        *(("--host", "a b"), ("--reason", "whim"), ("--status", "42"), ("--status", "4x")),
        *(("--limit", "0"), ("--limit", "-1"), ("--method", ""), ("--csv", "--json")),
    ],
)
def test_a_bad_filter_is_wrong_usage(cli, option, value):
    assert option in cli("log", option, value, status=2).stderr
