"""The `secret` commands."""

import time
from datetime import datetime

import pytest

from support import made_up_secret


def show(cli, name="API_KEY"):
    return cli.json("secret", "show", name)


def test_add_prints_the_placeholder_alone_and_sets_safe_defaults(cli, witness):
    value = witness.guard(made_up_secret("ghp_", 36))
    result = cli("secret", "add", "KEY", "--host", "api.test", stdin=value + "\n")
    shown = show(cli, "KEY")
    assert (result.stdout, result.stderr) == (shown["placeholder"] + "\n", "")
    assert shown["placeholder"].startswith("ghp_coatcheck")
    assert (shown["env"], shown["on_leak"], shown["expires"]) == ("KEY", "refuse", None)
    assert not any(shown[key] for key in ("private", "allow_foreign", "keep_cookies"))


def test_every_option_of_add_is_kept(cli):
    options = """--host a.test --host b.test/v1/** --in header:X-Key --in query:key
        --method get,POST --env OTHER --ttl 1h30m --placeholder my-own-placeholder --private
        --on-leak mask --allow-foreign --keep-cookies"""
    start = int(time.time())
    assert cli.add_secret("KEY", *options.split()).placeholder == "my-own-placeholder"
    shown = show(cli, "KEY")
    assert start <= datetime.fromisoformat(shown["expires"]).timestamp() - 5400 <= time.time()
    assert shown["hosts"] == ["a.test", "b.test/v1/**"]
    assert shown["slots"] == ["header:X-Key", "query:key"]
    assert (shown["methods"], shown["env"], shown["on_leak"]) == (["GET", "POST"], "OTHER", "mask")
    assert all(shown[key] for key in ("private", "allow_foreign", "keep_cookies"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "needs a destination"),
        ("--host *", "every host"),
        ("--host ftp://a.test", "scheme"),
        ("--host a.test --guard-only", "never sent"),
        ("--host a.test --in cookie:x", "--in"),
        ("--host a.test --on-leak maybe", "refuse or mask"),
        ("--host a.test --env https_proxy", "sets https_proxy itself"),
        ("--host a.test --placeholder x", "--placeholder"),
        ("--host a.test --from-env A --from-file b", "not both"),
        *[
            (f"--host a.test --ttl={ttl}", "--ttl")
            for ttl in ("30", "0s", "-1h", "1.5h", "d", "1w")
        ],
        ("--host a.test --ttl 99999999999999999999d", "100 years"),
    ],
)
def test_a_bad_option_is_wrong_usage_and_stores_nothing(cli, options, complaint):
    result = cli("secret", "add", "KEY", *options.split(), stdin=made_up_secret(), status=2)
    assert complaint in result.stderr
    assert cli.json("secret", "list") == []


def test_a_name_that_exists_is_an_error_and_the_first_secret_stays(cli, secret):
    before = show(cli)
    result = cli("secret", "add", "API_KEY", "--host", "b.test", stdin=made_up_secret(), status=1)
    assert "already exists" in result.stderr
    assert show(cli) == before


@pytest.mark.parametrize(
    ("host", "value", "warning"),
    [
        ("*.api.test", made_up_secret(), "subdomain"),
        ("http://api.test", made_up_secret(), "unencrypted"),
        ("api.test", made_up_secret("", 8), "too short to be told from ordinary text"),
    ],
    ids=["wildcard", "http", "short"],
)
def test_what_is_risky_gets_a_warning(cli, host, value, warning):
    assert warning in cli("secret", "add", "KEY", "--host", host, stdin=value).stderr


def test_list_is_aligned_for_people_and_one_array_for_scripts(cli, secret):
    cli.add_secret("A_MUCH_LONGER_NAME", "--guard-only")
    assert [(s["name"], s["status"]) for s in cli.json("secret", "list")] == [
        ("API_KEY", "active"),
        ("A_MUCH_LONGER_NAME", "guard-only"),
    ]
    header, first, second = cli("secret", "list").stdout.splitlines()
    assert header.index("STATUS") == first.index("active") == second.index("guard-only")


def test_edit_replaces_and_adjusts_lists_and_leaves_the_rest(cli, secret):
    before = show(cli)
    cli("secret", "edit", "API_KEY", "--add-host", "b.test", "--remove-host", "NGINX.test.")
    assert show(cli) == {**before, "hosts": ["api.test", "b.test"]}
    cli("secret", "edit", "API_KEY", "--host", "c.test", "--add-host", "C.test")
    assert show(cli) == {**before, "hosts": ["c.test"]}


def test_edit_can_undo_each_setting(cli, secret):
    before = show(cli)
    settings = "--private --ttl 1d --method GET --in query:k --on-leak mask"
    cli("secret", "edit", "API_KEY", *settings.split())
    assert show(cli)["private"]
    undo = "--no-private --ttl never --method any --in default --on-leak refuse"
    cli("secret", "edit", "API_KEY", *undo.split())
    assert show(cli) == before


def test_adding_a_slot_keeps_the_default_ones(cli, secret):
    cli("secret", "edit", "API_KEY", "--add-in", "query:key", "--remove-in", "header:x-api-key")
    slots = {slot.lower() for slot in show(cli)["slots"]}
    assert {"header:authorization", "query:key"} <= slots
    assert "header:x-api-key" not in slots


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--remove-host b.test", "not in the list"),
        ("--remove-host a.test", "needs a destination"),
        ("--remove-method POST", "--method any"),
        ("--remove-in query:key", "--in default"),
        ("--add-method any", "stand alone"),
        ("--add-host bad..test", "--add-host"),
    ],
)
def test_an_edit_that_fails_changes_nothing(cli, options, complaint):
    cli.add_secret("API_KEY", "--host", "a.test", "--method", "POST", "--in", "query:key")
    before = show(cli)
    result = cli("secret", "edit", "API_KEY", "--private", *options.split(), status=None)
    assert result.returncode
    assert complaint in result.stderr
    assert show(cli) == before


def test_rotation_keeps_the_placeholder_and_guards_both_values(cli, secret, agent):
    rotated = cli.rotate_secret("API_KEY")
    assert rotated.placeholder == secret.placeholder
    assert show(cli)["rotated"]
    for value in (secret.value, rotated.value):
        answer = cli.json("check", "builder", "GET", f"https://other.test/?q={value}", status=1)
        assert answer["reason"] == "secret_leak"


def test_rm_withdraws_the_grants_for_good(cli, agent):
    assert show(cli)["agents"] == ["builder"]
    cli("secret", "rm", "API_KEY")
    assert cli.json("secret", "list") == []
    cli.add_secret("API_KEY", "--host", "api.test")
    assert cli.json("agent", "show", "builder")["secrets"] == []


@pytest.mark.parametrize("words", ["show", "edit --private", "rotate", "rm"])
def test_an_unknown_secret_is_an_error(cli, words):
    assert "no secret NOPE" in cli("secret", *words.split(), "NOPE", status=1).stderr


@pytest.mark.parametrize("words", ["agent add bot --secret", "secret show", "rule rm", "env"])
def test_an_error_does_not_repeat_a_value_given_for_a_name(cli, words):
    secret = cli.add_secret("TOKEN", "--host", "a.test")
    assert "holds a real secret" in cli(*words.split(), secret.value, status=1).stderr
