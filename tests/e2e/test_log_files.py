"""The log's files over time: rotation, compression, pruning and checkpoints."""

import gzip
import json
import os
import re
import shutil
import subprocess
import time

import pytest

from support import wait_for
from support.client import Client

HOSTS = ["one.test", "two.test", "three.test", "four.test"]


def files(cli):
    return sorted((cli.home / "audit").iterdir())


def pass_a_day(cli):
    yesterday = time.time() - 86400
    for path in files(cli):
        os.utime(path, (yesterday, yesterday))


def changes(cli, **fields):
    return cli.records(kind="change", **fields)


def problems(cli, *options):
    report = cli.json("log", "verify", *options, status=1)
    return " ".join(remark["text"] for remark in report["remarks"] if remark["problem"])


def key_of(cli):
    return json.loads(cli("log", "checkpoint").stdout)["key"]


def keep_checkpoint(cli):
    with (cli.folder / "kept").open("a") as kept:
        kept.write(cli("log", "checkpoint").stdout)


@pytest.fixture
def days(cli):
    """The records of four rules, each in a file of its own."""
    cli("allow", HOSTS[0])
    for host in HOSTS[1:]:
        pass_a_day(cli)
        cli("allow", host)
    assert len(files(cli)) == len(HOSTS)
    return changes(cli, object="rule")


def test_follow_misses_nothing_while_files_rotate_and_are_compressed(cli, agent, other, serve):
    client = Client(serve("--log-file-size", "2K"), agent)
    output = cli.folder / "followed"
    with output.open("w") as out:
        follower = cli.start("log", "--follow", "--json", "--agent", agent.name, stdout=out)
    sent = []

    def send_until_rotated_thrice():
        sent.append(f"/{len(sent)}")
        client.get(f"https://other.test{sent[-1]}")
        cli("log", "compress")
        return sum(path.suffix == ".zst" for path in files(cli)) >= 3

    try:
        wait_for(send_until_rotated_thrice)
        wait_for(lambda: output.read_text().count("\n") >= len(sent))
    finally:
        follower.terminate()
        follower.wait()
    followed = [json.loads(line) for line in output.read_text().splitlines()]
    assert [(r["path"], r["verdict"]) for r in followed] == [(path, "allowed") for path in sent]

    assert cli.json("log", "prune", "--before", "2999-01-01")["files"] >= 3
    assert client.get("https://other.test/after").status == 200
    assert cli.record(path="/after")["verdict"] == "allowed"
    cli("log", "verify")


def by_coatcheck(cli):
    plain = [path.read_bytes() for path in files(cli)[:-1]]
    assert cli.json("log", "compress")["files"] == 3
    assert [subprocess.check_output(["zstd", "-dcq", path]) for path in files(cli)[:-1]] == plain
    assert all(path.stat().st_mode & 0o077 == 0 for path in files(cli))
    assert cli.json("log", "compress")["files"] == 0


def by_zstd(cli):
    subprocess.run(["zstd", "-q", "--rm", *files(cli)], check=True)


def by_gzip(cli):
    for path in files(cli):
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


@pytest.mark.parametrize("compress", [by_coatcheck, by_zstd, by_gzip])
def test_compressed_files_are_read_and_verified(cli, days, compress):
    compress(cli)
    assert changes(cli, object="rule") == days
    assert cli.json("log", "show", days[1]["id"]) == days[1]
    cli("allow", "five.test")
    assert cli.json("log", "verify")["remarks"] == []

    packed = files(cli)[1].read_bytes()
    for spoiled in (packed[:-30], packed[:99] + bytes([packed[99] ^ 1]) + packed[100:]):
        files(cli)[1].write_bytes(spoiled)
        assert "compressed file" in problems(cli)
        assert "log verify" in cli("log").stderr


def test_prune_removes_only_older_files_is_recorded_and_the_rest_verifies(cli, days):
    assert "--before" in cli("log", "prune", status=2).stderr
    assert "Nothing" in cli("log", "prune", "--before", "1h").stdout
    before = ("log", "prune", "--before", days[2]["time"])
    assert "Would remove 2 files" in cli(*before, "--dry-run").stdout
    assert (len(files(cli)), changes(cli, action="prune")) == (4, [])
    cli("log", "compress")
    assert "Removed 2 files" in cli(*before).stdout
    assert changes(cli, object="rule") == days[2:]
    (record,) = changes(cli, action="prune")
    assert files(cli)[0].name == record["name"] + ".zst"
    assert record["detail"] == f"before={days[2]['time']} removed=2"
    assert record["actor"] == days[2]["actor"]
    alone = ("--public-key", key_of(cli) + " \r")
    assert (
        cli.json("log", "verify")["remarks"] == cli.json("log", "verify", *alone)["remarks"] == []
    )

    files(cli)[0].unlink()
    assert "the file is missing" in problems(cli)
    assert "no pruning is recorded" in problems(cli, *alone)


def test_a_pruning_that_removes_the_record_of_an_earlier_one_still_verifies(cli, agent, serve):
    proxy = serve()
    cli("allow", "second-chain.test")
    proxy.stop()
    assert cli.json("log", "prune", "--before", "2999-01-01")["files"] == 2
    earlier = changes(cli, action="prune")
    # The second chain is now in use, and so only the first, which has those records, is pruned.
    first, _ = serve(), serve()
    first.stop()
    assert cli.json("log", "prune", "--before", "2999-01-01")["files"] == 1
    assert not any(record in earlier for record in changes(cli))
    assert cli.json("log", "verify")["remarks"] == []


def test_a_record_of_pruning_counts_only_if_it_is_signed(cli, days):
    key = key_of(cli)
    cli("log", "prune", "--before", days[1]["time"])
    lines = files(cli)[-1].read_text().splitlines(keepends=True)
    assert "prune" in lines[-3]
    files(cli)[-1].write_text("".join(lines[:-2]))
    assert "no pruning is recorded" in problems(cli, "--public-key", key)


@pytest.mark.parametrize("forgery", ["copied", "redated"])
def test_prune_does_not_remove_a_file_that_was_made_to_look_old(cli, days, forgery):
    old, *recent = files(cli)
    for path in recent:
        redated = re.sub(r'"20\d\d-', '"2001-', path.read_text())
        path.write_text(old.read_text() if forgery == "copied" else redated)
    assert "damaged files stay" in cli("log", "prune", "--before", days[1]["time"]).stderr
    assert all(path.exists() for path in recent)
    assert problems(cli)


def test_a_damaged_file_goes_once_a_later_one_is_old(cli, days):
    damaged = files(cli)[1]
    damaged.write_text(damaged.read_text().replace(HOSTS[1], "forged.test"))
    assert cli.json("log", "prune", "--before", days[2]["time"])["files"] == 1
    assert "edited" in problems(cli)
    assert cli.json("log", "prune", "--before", days[3]["time"])["files"] == 2
    cli("log", "verify")


def test_nothing_is_pruned_unless_that_can_be_recorded(cli, days):
    (cli.home / "audit.lock").unlink()
    (cli.home / "audit.lock").mkdir()
    refusal = cli("log", "prune", "--before", days[2]["time"], status=1).stderr
    assert ("nothing was removed" in refusal, len(files(cli))) == (True, 4)


def test_a_checkpoint_finds_a_home_that_was_put_back_in_time(cli, days):
    keep_checkpoint(cli)
    earlier = shutil.copytree(cli.home, cli.folder / "earlier")
    cli("allow", "five.test")
    keep_checkpoint(cli)
    cli("log", "verify", "--checkpoint", "kept")
    shutil.copytree(earlier, cli.home, dirs_exist_ok=True)
    cli("log", "verify")
    assert "its end was removed" in problems(cli, "--checkpoint", "kept")
    cli("allow", "innocent.test")
    assert "rewritten" in problems(cli, "--checkpoint", "kept")


def test_a_copy_of_the_files_and_a_checkpoint_are_enough(cli, agent, other, client):
    cli("allow", "second-chain.test")
    client.get("https://other.test/last")
    keep_checkpoint(cli)
    copy = shutil.copytree(cli.home / "audit", cli.folder / "copy" / "audit")
    for place in (("--dir", copy), ("--home", copy.parent)):
        assert "intact" in cli("log", "verify", "--checkpoint", "kept", *place).stdout
    assert list(copy.parent.iterdir()) == [copy]
    assert "--dir needs" in cli("log", "verify", "--dir", copy, status=2).stderr
    assert "signature" in problems(cli, "--dir", copy, "--public-key", "5a" * 32)

    alone = ("--checkpoint", "kept", "--dir", copy)
    (served,) = (path for path in copy.iterdir() if "/last" in path.read_text())
    text = served.read_text()
    served.write_text(text[: text.rindex("\n", 0, text.index("/last")) + 1])
    assert "its end was removed" in problems(cli, *alone)
    served.unlink()
    assert "whole chain" in problems(cli, *alone)


def test_a_checkpoint_from_before_a_pruning_is_only_a_note(cli, days):
    keep_checkpoint(cli)
    cli("allow", "five.test")
    cli("log", "prune", "--before", "2999-01-01")
    assert "cannot vouch" in cli("log", "verify", "--checkpoint", "kept").stdout


def test_a_checkpoint_may_be_reformatted_but_not_changed(cli, days):
    def verify(text, status):
        return cli("log", "verify", "--checkpoint", "-", stdin=text, status=status).stderr

    kept = json.loads(cli("log", "checkpoint").stdout)
    verify("\ufeff" + json.dumps(kept, indent=2, sort_keys=True).replace("\n", "\r\n"), 0)
    verify(json.dumps(kept).encode("utf-16"), 0)
    (head,) = kept["heads"]
    assert "was changed" in verify(json.dumps(kept | {"heads": []}), 1)
    assert "was changed" in verify(json.dumps(kept | {"heads": [head | {"seq": 1}]}), 1)
    smuggled = {"heads": [], "time": "{time} {file} {seq} {hash}".format(**kept, **head)}
    for text in ("", "hello", json.dumps(kept)[:-9], json.dumps(kept | smuggled)):
        assert "not what" in verify(text, 1)
    respelled = json.dumps(kept | {"time": kept["time"].replace("Z", "+00:00")})
    assert re.search("line 2: .* its time", verify(f"{json.dumps(kept)}\n{respelled}", 1))
    assert "another key" in verify(cli("log", "checkpoint", "--home", "other").stdout, 1)


@pytest.mark.parametrize("loses_store", [False, True])
def test_a_backup_from_before_rotating_compressing_and_pruning_restores(cli, days, loses_store):
    cli("backup", "saved")
    for host in ("five.test", "six.test"):
        pass_a_day(cli)
        cli("allow", host)
    cli("log", "compress")
    cli("log", "prune", "--before", days[2]["time"])
    keep_checkpoint(cli)
    records = changes(cli)
    if loses_store:
        shutil.rmtree(cli.home / "store")
    cli("restore", "saved", *([] if loses_store else ["--force"]))
    assert changes(cli)[:-1] == records
    assert cli.json("log", "verify", "--checkpoint", "kept")["remarks"] == []
    assert cli.json("log", "prune", "--before", days[3]["time"])["files"] == 1
    cli("log", "verify")
