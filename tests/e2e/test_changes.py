"""What holds of every change by an operator: who is named, what is logged, and what waits."""

import fcntl
import getpass
import json
import os
import shutil
import subprocess

from support import made_up_secret
from support.store import writing

USER = f"user:{getpass.getuser()}({os.getuid()})"


def apply(cli, policy, *options, **expected):
    return cli("policy", "apply", "-", *options, stdin=json.dumps(policy), **expected)


def export(cli):
    return json.loads(cli("policy", "export").stdout)


def test_each_change_names_its_actor(cli, tmp_path):
    cli.add_secret("KEY", "--host", "a.test")
    cli.rotate_secret("KEY")
    cli("secret", "import", "-", stdin=f"OPENAI_API_KEY={made_up_secret()}\n")
    apply(cli, {"agents": [{"name": "bot"}]})
    for words in (
        "deny a.test",
        "agent pause bot",
        "agent rm bot",
        "capture auth.test/token --field /token --host a.test",
        "ca rotate --now",
        "key rotate",
        f"backup {tmp_path}/saved",
        f"restore {tmp_path}/saved",
    ):
        cli(*words.split())
    records = cli.records(kind="change")
    assert len(records) == 13
    assert {record["actor"] for record in records} == {USER}


def test_a_policy_that_only_narrows_holds_without_the_log(cli):
    cli.add_secret("KEY", "--host", "a.test", "--host", "b.test")
    for name in ("gone", "kept"):
        cli("agent", "add", name, "--secret", "KEY", "--watch")
        cli("deny", "c.test", "--agent", name)
    cli("allow", "d.test")
    policy = export(cli)
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()

    policy["secrets"][0] |= {"hosts": ["a.test"], "uses": 5}
    policy["agents"] = [{"name": "kept", "secrets": ["KEY"], "strict": True}]
    policy["rules"] = [
        {"action": "deny", "pattern": "c.test", "agent": "kept"},
        {"action": "deny", "pattern": "e.test"},
    ]
    assert "not in the audit log" in apply(cli, policy).stderr
    assert export(cli) == policy

    secret, agent = policy["secrets"][0], policy["agents"][0]
    for widening in (
        {"agents": [agent, {"name": "new"}]},
        {"agents": [{**agent, "strict": False}]},
        {"agents": [{**agent, "ask_unlisted": True}]},
        {"rules": policy["rules"][:1]},
        {"rules": [*policy["rules"], {"action": "allow", "pattern": "f.test"}]},
        {"secrets": [{**secret, "uses": 6}]},
        {"secrets": [{**secret, "git_user": "nobody-says-how-this-narrows"}]},
    ):
        assert "nothing was changed" in apply(cli, widening, status=1).stderr
    assert export(cli) == policy


def test_only_an_allow_that_restricts_nothing_can_be_removed_without_the_log(cli):
    opening = cli("allow", "a.test", "--private", "--on-leak", "mask", "--method", "GET")
    tunnel = cli("allow", "b.test:22", "--tunnel")
    restricting = cli("allow", "c.test", "--require-json", "/safe=true")
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()
    for added in (opening, tunnel):
        assert "not in the audit log" in cli("rule", "rm", added.stdout.strip()).stderr
    assert "nothing was changed" in cli("rule", "rm", restricting.stdout.strip(), status=1).stderr


def test_the_log_names_all_that_a_large_change_changed(cli):
    names = [f"agent-{number:04}" for number in range(300)]
    apply(cli, {"agents": [{"name": name} for name in names]})
    details = "; ".join(record["detail"] for record in cli.records(kind="change", action="apply"))
    assert details.split("; ") == [f'+ agent {{"name":"{name}"}}' for name in names]

    names = [f"SERVICE_{number}_PASSWORD" for number in range(150)]
    cli("secret", "import", "-", stdin="".join(f"{name}={made_up_secret()}\n" for name in names))
    records = cli.records(kind="change", action="import")
    assert ",".join(record["name"] for record in records).split(",") == names
    assert sum(record["detail"].count("guard_only=yes") for record in records) == len(names)
    cli("log", "verify")


def test_a_dry_run_and_a_writer_do_not_wait_for_each_other(cli, tmp_path):
    cli("agent", "add", "bot")
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"agents": [{"name": f"agent-{n}"} for n in range(5000)]}))
    with cli.start("policy", "apply", path, "--dry-run", stdout=subprocess.PIPE) as dry_run:
        dry_run.stdout.read(1)  # The rest is more than a pipe holds.
        cli("agent", "rm", "bot")
        assert dry_run.poll() is None
        dry_run.communicate()
    assert dry_run.returncode == 0

    # It ends while both of a writer's locks are held, so it takes neither at any moment.
    folder = os.open(cli.home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with writing(cli.home):
            assert "agent-4999" in cli("policy", "apply", path, "--dry-run").stdout
    finally:
        os.close(folder)


def test_a_batch_is_judged_by_its_result(cli):
    for name in ("ONE", "TWO"):
        cli.add_secret(name, "--host", "a.test")
    cli("agent", "add", "bot", "--secret", "ONE", "--secret", "TWO")
    one, two = export(cli)["secrets"]
    assert "both ONE and TWO" in apply(cli, {"secrets": [{**one, "env": "TWO"}]}, status=1).stderr
    apply(cli, {"secrets": [{**one, "env": "TWO"}, {**two, "env": "ONE"}]})

    guarded = [{"name": "ONE", "guard_only": True}]
    assert "the agent bot is granted" in apply(cli, {"secrets": guarded}, status=1).stderr
    apply(cli, {"secrets": guarded, "agents": [{"name": "bot"}]})

    ranges = ["192.0.2.0/24", "198.51.100.1", "192.0.2.200"]
    agents = [{"name": f"a{n}", "keyless": True, "from": [one]} for n, one in enumerate(ranges)]
    assert "identifies the keyless agent a0" in apply(cli, {"agents": agents}, status=1).stderr
