"""The commands for agents and rules, `check`, and the audit records of changes."""

import shutil

import pytest

from support import made_up_secret, wait_for


def show(cli):
    return cli.json("agent", "show", "builder")


def check(cli, url, method="GET", agent="builder"):
    answer = cli.json("check", agent, method, url, status=None)
    cli("check", agent, method, url, status=0 if answer["verdict"] == "allowed" else 1)
    return answer


def test_an_agent_is_added_listed_and_shown_without_its_key(cli, secret):
    agent = cli.add_agent("builder", "--secret", "API_KEY", "--from", "192.0.2.0/24", "--ttl", "1d")
    shown = show(cli)
    assert (shown["secrets"], shown["from"]) == (["API_KEY"], ["192.0.2.0/24"])
    assert shown["expires"] > shown["created"]
    assert cli.json("agent", "list") == [shown]
    for words in ("agent list", "agent list --json", "agent show builder", "log --json"):
        output = cli(*words.split()).stdout
        assert "builder" in output
        assert agent.key not in output


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("builder", 1, "already exists"),
        ("new --secret NOPE", 1, "NOPE"),
        ("new:1", 2, "bad agent name"),
        ("new --from 192.0.2.300", 2, "--from"),
        ("new --keyless", 2, "needs --from"),
        ("new --keyless --from 192.0.2.9", 1, "overlaps"),
    ],
)
def test_an_agent_that_cannot_be_added_changes_nothing(cli, words, status, complaint):
    cli("agent", "add", "builder", "--keyless", "--from", "192.0.2.0/24")
    before = cli.json("agent", "list")
    assert complaint in cli("agent", "add", *words.split(), status=status).stderr
    assert cli.json("agent", "list") == before
    assert len(cli.records(kind="change", object="agent")) == 1


def test_edit_adjusts_an_agent_and_keeps_its_key(cli, agent):
    cli.add_secret("SECOND", "--host", "b.test")
    edit = "--add-secret SECOND --remove-secret API_KEY --from 192.0.2.1 --add-from ::1"
    cli("agent", "edit", "builder", *edit.split())
    cli("agent", "edit", "builder", "--remove-from", "192.0.2.1/32")
    assert (show(cli)["secrets"], show(cli)["from"]) == (["SECOND"], ["::1"])
    assert cli.agent("builder") == agent


def test_removing_the_last_address_does_not_open_an_agent_to_all(cli):
    cli("agent", "add", "builder", "--from", "192.0.2.1")
    result = cli("agent", "edit", "builder", "--remove-from", "192.0.2.1", status=1)
    assert "--from any" in result.stderr
    assert show(cli)["from"] == ["192.0.2.1"]
    cli("agent", "edit", "builder", "--from", "any")
    assert show(cli)["from"] == []


def test_rotate_changes_only_the_key(cli, agent):
    before = show(cli)
    cli("agent", "rotate", "builder")
    assert cli.agent("builder").key != agent.key
    assert show(cli) == before


def test_rotating_a_keyless_agent_is_not_passed_off_as_a_revocation(cli):
    cli("agent", "add", "builder", "--keyless", "--from", "192.0.2.1")
    assert "keyless" in cli("agent", "rotate", "builder", status=1).stderr


def test_rm_takes_the_agents_own_rules_with_it(cli):
    cli("agent", "add", "builder")
    cli("allow", "mine.test", "--agent", "builder")
    cli("allow", "everyones.test")
    cli("agent", "rm", "builder")
    assert cli.json("agent", "list") == []
    assert [rule["pattern"] for rule in cli.json("rule", "list")] == ["everyones.test"]


def test_a_rule_prints_its_id_is_added_once_and_can_be_removed(cli):
    words = ("allow", "a.test/x/**", "--method", "GET", "--private", "--on-leak", "mask")
    printed = cli(*words).stdout
    assert cli(*words).stdout == printed
    [rule] = cli.json("rule", "list")
    assert printed == rule["id"] + "\n"
    assert (rule["action"], rule["private"], rule["on_leak"]) == ("allow", True, "mask")
    cli("rule", "rm", rule["id"])
    assert cli.json("rule", "list") == []
    assert "no rule" in cli("rule", "rm", rule["id"], status=1).stderr


@pytest.mark.parametrize(
    ("words", "status"),
    [("allow * --private", 2), ("allow a*.test", 2), ("deny a.test:0", 2), ("deny * --agent x", 1)],
)
def test_a_bad_rule_is_an_error_when_typed(cli, words, status):
    cli(*words.split(), status=status)
    assert cli.json("rule", "list") == []


@pytest.mark.parametrize(
    "words",
    ["allow a.test/{}", "deny a.test/{}", "agent add {}", "secret edit API_KEY --host a.test/{}"],
)
def test_a_real_secret_cannot_be_made_part_of_a_setting(cli, secret, words):
    assert "real secret" in cli(*words.format(secret.value).split(), status=1).stderr


def test_check_names_the_rule_that_decides(cli, agent):
    denial = cli("deny", "api.test/admin/**", "--method", "POST").stdout.strip()
    allowed = check(cli, "https://api.test/admin/x#part")
    assert (allowed["rule"], allowed["secrets"]) == ("secret:API_KEY", ["API_KEY"])
    denied = check(cli, "https://api.test/admin/x", "post")
    assert (denied["reason"], denied["rule"]) == ("rule_denied", f"rule:{denial}")
    assert denied["pattern"] == "api.test/admin/**"
    assert check(cli, "http://other.test?q")["secrets"] == []


def test_the_remedy_that_check_gives_works(cli, agent):
    refused = check(cli, "https://new.test:8443/")
    assert refused["reason"] == "host_not_allowed"
    cli(*refused["remedy"].replace("'", "").split()[1:])
    assert check(cli, "https://new.test:8443/")["verdict"] == "allowed"


def test_check_applies_the_address_guard(cli, agent):
    cli("allow", "*")
    assert check(cli, "http://127.0.0.1/")["reason"] == "address_not_allowed"
    cli("allow", "127.0.0.1", "--private")
    assert check(cli, "http://127.0.0.1/")["verdict"] == "allowed"


def test_check_knows_of_expiry(cli, agent):
    cli("agent", "edit", "builder", "--ttl", "1s")
    wait_for(lambda: show(cli)["status"] == "expired")
    assert check(cli, "https://api.test/")["reason"] == "agent_expired"


@pytest.mark.parametrize(
    ("words", "status"),
    [("nobody GET https://a.test/", 1), ("builder GET a.test", 2), ("builder GET,PUT http://a", 2)],
)
def test_check_gives_no_answer_to_a_bad_question(cli, agent, words, status):
    assert cli("check", *words.split(), status=status).stdout == ""


def test_each_change_has_one_record_and_a_needless_one_has_none(cli, secret):
    cli("agent", "add", "builder", "--secret", "API_KEY")
    for _ in range(2):
        rule = cli("deny", "a.test").stdout.strip()
        cli("secret", "edit", "API_KEY", "--host", "api.test")
    cli.rotate_secret("API_KEY")
    for words in (
        f"rule rm {rule}",
        "agent rotate builder",
        "secret rm API_KEY",
        "agent rm builder",
    ):
        cli(*words.split())
    records = cli.records(kind="change")[1:]  # after the making of the CA
    assert [f"{r['action']} {r['object']} {r['name']}" for r in records] == [
        "add secret API_KEY",
        "add agent builder",
        f"add rule {rule}",
        "edit secret API_KEY",
        "rotate secret API_KEY",
        f"remove rule {rule}",
        "rotate agent builder",
        "remove secret API_KEY",
        "remove agent builder",
    ]
    assert records[3]["detail"] == "hosts=api.test,nginx.test->api.test"
    assert records[7]["detail"] == "withdrawn_from=builder"
    cli("log", "verify")


@pytest.fixture
def unwritable_log(cli, agent):
    """Gives the ids of an allow rule and a deny rule."""
    cli.add_secret("GUARDED", "--guard-only")
    cli.add_secret("SPARE", "--host", "b.test", "--method", "GET", "--ttl", "1d")
    rules = {action: cli(action, "c.test").stdout.strip() for action in ("allow", "deny")}
    block_log(cli)
    return rules


def block_log(cli):
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()


def policy(cli):
    """With the agents' keys, for which the log has to work for a moment."""
    (cli.home / "audit").unlink()
    (cli.home / "audit").mkdir()
    keys = [cli.agent(agent["name"]) for agent in cli.json("agent", "list")]
    block_log(cli)
    return [keys, *(cli.json(noun, "list") for noun in ("secret", "agent", "rule"))]


@pytest.mark.parametrize(
    "words",
    [
        "secret rm API_KEY",
        "secret rotate API_KEY",
        "secret edit API_KEY --remove-host nginx.test --method GET --ttl 1h",
        "agent rm builder",
        "agent rotate builder",
        "agent edit builder --remove-secret API_KEY --from 192.0.2.1",
        "deny api.test",
        "rule rm {allow}",
    ],
)
def test_a_revocation_holds_even_when_the_log_cannot_be_written(cli, unwritable_log, words):
    before = policy(cli)
    result = cli(*words.format(**unwritable_log).split(), stdin=made_up_secret())
    assert "not in the audit log" in result.stderr
    assert policy(cli) != before


@pytest.mark.parametrize(
    "words",
    [
        "secret add NEW --host a.test",
        "secret rm GUARDED",
        "secret edit API_KEY --remove-host nginx.test --add-host new.test",
        "secret edit API_KEY --private",
        "secret edit SPARE --method any",
        "secret edit SPARE --ttl never",
        "agent add new",
        "agent edit builder --add-secret SPARE",
        "allow new.test",
        "rule rm {deny}",
    ],
)
def test_access_is_not_widened_without_a_record(cli, unwritable_log, words):
    before = policy(cli)
    result = cli(*words.format(**unwritable_log).split(), stdin=made_up_secret(), status=1)
    assert "nothing was changed" in result.stderr
    assert policy(cli) == before
