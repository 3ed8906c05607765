"""A change's records say who made it, and name all that it changed."""

import csv
import hashlib
import json
import re
import shutil

import pytest

from support.api import Api

SETUP = ("agent", "setup", "builder", "--proxy", "192.0.2.1:8877")


def apply(cli, **policy):
    cli("policy", "apply", "-", stdin=json.dumps(policy))


def changes(cli, *filters, **fields):
    return cli.records(*filters, kind="change", **fields)


def details(records):
    return " ".join(record.get("detail", "") for record in records)


def test_a_large_policy_names_every_agent(cli):
    names = [f"job-{number}" for number in range(5000)]
    apply(cli, agents=[{"name": name} for name in names])
    apply(cli, agents=[])
    records = changes(cli, action="apply")
    for sign in "+-":
        named = re.findall(rf'[{sign}] agent {{"name":"(.*?)"}}', details(records))
        assert sorted(named) == sorted(names)
    assert all(record["actor"].startswith("user:") for record in records)
    added, removed = changes(cli, "--name", "job-29")
    assert '+ agent {"name":"job-29"}' in added["detail"]
    assert '- agent {"name":"job-29"}' in removed["detail"]
    assert changes(cli, "--name", "job") == []


def test_one_long_item_goes_on_in_further_records(cli):
    actions = [f"tool:t{number}" for number in range(1500)]
    actions.append("tool:" + "é" * 100)
    apply(cli, agents=[{"name": "wide", "actions": actions}])
    records = changes(cli, action="apply")
    whole = details(records).replace("... ...", "")
    assert json.loads(whole.removeprefix("+ agent "))["actions"] == actions
    assert len(records) > 3
    assert len(changes(cli, "--name", "t1499")) == 1


@pytest.mark.parametrize("way", ["operator rm", "policy apply"])
def test_what_goes_with_another_record_is_named(cli, secret, serve, way):
    serve("--console", "127.0.0.1:0")
    cli.add_secret("SPARE", "--host", "b.test")
    issuer = Api.of_new_operator(cli, "ci", "issuer", "--secret", "API_KEY", "--secret", "SPARE")
    issuer("POST", "agents", {"name": "job", "ttl": "1h"})
    rule = cli("allow", "a.test", "--agent", "job").stdout.strip()
    cli("secret", "rm", "SPARE")
    assert changes(cli)[-1]["detail"] == "withdrawn_from_operator=ci"
    if way == "operator rm":
        cli("operator", "rm", "ci")
    else:
        apply(cli, operators=[])
    removal = changes(cli)[-1]
    assert f"removed_agent=job removed_rule={rule}" in removal["detail"]
    assert changes(cli, "--name", "job")[-1] == changes(cli, "--name", rule)[-1] == removal

    [issued] = changes(cli, "--actor", "ci")
    assert (issued["action"], issued["name"]) == ("add", "job")
    assert "agent add job  [by ci]" in cli("log", "--actor", "ci").stdout
    [row] = csv.DictReader(cli("log", "--csv", "--actor", "ci").stdout.splitlines())
    assert row["actor"] == "ci"
    [served] = issuer.console.items("log?actor=ci&name=job")
    assert served["id"] == issued["id"]


def test_a_key_and_a_backup_are_recorded_and_only_the_key_needs_that(cli, agent):
    assert agent.key in cli(*SETUP).stdout
    disclosure = changes(cli)[-1]
    assert (disclosure["action"], disclosure["name"]) == ("disclose", "builder")
    assert "setup" in disclosure["detail"]
    cli(*SETUP[:3], "--undo")
    cli("backup", "copy")
    assert changes(cli)[-2] == disclosure
    digest = hashlib.sha256((cli.folder / "copy").read_bytes()).hexdigest()
    assert changes(cli, action="backup")[0]["detail"] == f"sha256={digest}"
    assert all(record["actor"].startswith("user:") for record in changes(cli))
    assert agent.key not in cli("log", "--json").stdout

    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()
    refused = cli(*SETUP, status=1)
    assert (refused.stdout, "audit log" in refused.stderr) == ("", True)
    backup = cli("backup", "-")
    assert "warning: the backup is not in the audit log" in backup.stderr
    assert backup.stdout[:16] == (cli.folder / "copy").read_text()[:16]
