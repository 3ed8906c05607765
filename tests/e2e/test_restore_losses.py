"""`restore`, `backup` and `policy apply` lose nothing unasked."""

import json
import shutil

import pytest

from support import made_up_secret, wait_for
from support.approvals import waiting
from support.issuers import Issuer
from support.store import writing

TOKEN_URL = "https://auth.test/token"
CAPTURE = ("capture", "auth.test/token", "--field", "/access_token", "--host", "api.test")


def store(cli):
    return (cli.home / "store/data.mdb").read_bytes()


def state(cli):
    lists = [cli.json(noun, "list") for noun in ("secret", "agent", "rule", "capture")]
    return lists, cli.json("env", "builder"), cli("ca", "export").stdout


def refusal(cli):
    before = store(cli)
    said = cli("restore", "saved", status=1).stderr
    assert store(cli) == before
    assert "--force" in said
    return said


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("secret add LATER --host api.test", "secret LATER: the backup lacks it"),
        ("secret rotate API_KEY", "secret API_KEY: the backup differs in value"),
        ("secret pause API_KEY", "secret API_KEY: the backup differs in paused"),
        ("secret edit API_KEY --remove-host nginx.test", "differs in hosts"),
        ("agent add later", "agent later: the backup lacks it"),
        ("agent rotate builder", "agent builder: the backup differs in key"),
        ("agent pause builder", "agent builder: the backup differs in paused"),
        ("agent edit builder --remove-secret API_KEY", "differs in secrets"),
        ("deny other.test/admin", '"deny","pattern":"other.test/admin'),
        ("allow later.test", "later.test"),
        (" ".join(CAPTURE), "auth.test/token"),
        ("ca rotate", "CA: the backup has another"),
        ("ca rotate --now", "CA: the backup has another"),
    ],
)
def test_a_restore_names_what_it_would_lose_and_goes_on_only_if_forced(cli, agent, change, told):
    saved = state(cli)
    cli("backup", "saved")
    cli(*change.split(), stdin=cli.witness.guard(made_up_secret()))
    said = refusal(cli)
    assert (told in said, said.count("would be lost")) == (True, 1)
    assert told in cli("restore", "saved", "--force").stderr
    assert state(cli) == saved
    assert cli.records(kind="change", action="restore", detail="lost=1")


@pytest.mark.parametrize("removal", ["secret rm API_KEY", "agent rm builder"])
def test_what_was_only_removed_comes_back_and_is_named(cli, agent, removal):
    saved = state(cli)
    cli("backup", "saved")
    cli(*removal.split())
    assert f"valid again: {removal.replace(' rm', '')}" in cli("restore", "saved").stderr
    assert state(cli) == saved


def test_a_secret_that_was_removed_and_added_anew_is_a_loss(cli, secret):
    cli("backup", "saved")
    cli("secret", "rm", secret.name)
    cli.add_secret(secret.name, "--host", "api.test", "--host", "nginx.test")
    assert "differs in value, placeholder" in refusal(cli)


def test_a_rule_that_was_removed_and_added_anew_is_none(cli):
    rule = cli("deny", "a.test").stdout.strip()
    cli("backup", "saved")
    cli("rule", "rm", rule)
    cli("deny", "a.test")
    assert cli("restore", "saved").stderr == "coatcheck: restored\n"


@pytest.mark.parametrize("is_ended", [False, True])
def test_a_timed_approval_stays_as_it_is(cli, client, other, is_ended):
    rule = cli("ask", "other.test").stdout.strip()
    wire = client.send("GET", "https://other.test/")
    cli("approval", "allow", waiting(cli)[0]["id"], "--for", "1h")
    assert wire.read_response().status == 200
    cli("backup", "saved")
    if is_ended:
        cli("rule", "rm", rule)
        cli("ask", "other.test")
    cli("restore", "saved")
    verdict = cli.json("check", "builder", "GET", "https://other.test/", status=None)["verdict"]
    assert verdict == ("held" if is_ended else "allowed")


def test_going_back_does_not_forget_which_hosts_returned_a_secret(cli, client, origin, secret):
    cli("backup", "saved")
    origin.reply(200, body=f"key={secret.value}")
    config = client.get("https://api.test/", secret.bearer).text

    def returned_by():
        with writing(cli.home) as transaction:
            return json.loads(transaction.get("secrets", secret.name)).get("returned_by")

    wait_for(returned_by)
    cli("secret", "edit", secret.name, "--remove-host", "nginx.test")
    cli("restore", "saved", "--force")
    assert returned_by()
    written = client.request("PUT", "https://api.test/", secret.bearer, body=config)
    assert written.outcome == (403, "overwrites_secret")


def test_a_newer_ca_is_a_loss_unless_the_home_is_new_and_empty(cli):
    cli("backup", "saved")
    first = cli("ca", "export").stdout
    cli("ca", "rotate", "--now")
    assert "CA" in refusal(cli)

    elsewhere = ("--home", cli.folder / "new")
    assert cli("ca", "export", *elsewhere).stdout != first
    cli("restore", "saved", "--key-file", cli.home / "master.key", *elsewhere)
    assert cli("ca", "export", *elsewhere).stdout == first


@pytest.mark.parametrize("damage", [lambda data: data[:20], lambda data: data[:-1] + b"??"])
def test_a_damaged_record_is_mended_unasked(cli, agent, damage):
    saved = state(cli)
    cli("backup", "saved")
    with writing(cli.home) as transaction:
        transaction.put_raw("secrets", "API_KEY", damage(transaction.get_raw("secrets", "API_KEY")))
    cli("restore", "saved")
    assert state(cli) == saved
    cli("check", "builder", "GET", "https://api.test/")


@pytest.mark.parametrize("loses_store", [False, True])
def test_an_edited_preset_is_a_loss(cli, secret, loses_store):
    preset = cli.home / "presets/own.json"
    preset.parent.mkdir()
    preset.write_text("{}")
    cli("backup", "saved")
    preset.write_text("{ }")
    if loses_store:
        shutil.rmtree(cli.home / "store")
    assert "own.json" in cli("restore", "saved", status=1).stderr
    assert (preset.read_text(), (cli.home / "store").exists()) == ("{ }", not loses_store)


@pytest.fixture
def issuer(make_origin, witness):
    return Issuer(make_origin("login.test"), witness)


@pytest.mark.parametrize("rotates", [False, True])
def test_a_refresh_token_is_a_loss_and_an_access_token_stays(
    cli, issuer, origin, other, client, rotates
):
    login = {"client_id": "app", "client_secret": cli.witness.guard(made_up_secret())}
    if rotates:
        login["refresh_token"] = issuer.refresh_token = cli.witness.guard(made_up_secret())
    kind = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
    secret = cli.add_secret("LOGIN", *kind, value=json.dumps(login))
    cli("agent", "edit", "builder", "--add-secret", "LOGIN")
    cli("backup", "saved")
    assert client.get("https://api.test/", secret.bearer).status == 200
    if rotates:
        assert "differs in refresh_tokens" in cli("restore", "saved", status=1).stderr
    else:
        cli("restore", "saved")
    assert client.post("https://other.test/", body=issuer.tokens[0]).outcome == (403, "secret_leak")


@pytest.fixture
def auth(cli, make_origin):
    cli("allow", "auth.test")
    return make_origin("auth.test")


def log_in(cli, auth, client):
    token = json.dumps({"access_token": cli.witness.guard(made_up_secret())})
    auth.reply(200, {"Content-Type": "application/json"}, body=token)
    assert client.post(TOKEN_URL, body="").status == 200


def logins(cli):
    return [secret["name"] for secret in cli.json("secret", "list") if secret["captured_for"]]


def test_a_captured_login_is_a_loss(cli, auth, client):
    cli(*CAPTURE)
    cli("backup", "saved")
    log_in(cli, auth, client)
    assert logins(cli)[0] in cli("restore", "saved", status=1).stderr
    assert logins(cli)


def test_a_captured_login_that_has_expired_is_none(cli, auth, client):
    cli(*CAPTURE, "--ttl", "1s")
    cli("backup", "saved")
    log_in(cli, auth, client)
    wait_for(lambda: cli("restore", "saved", status=None).returncode == 0)


@pytest.mark.parametrize("edit", [lambda c: [c | {"lifetime": "2h"}], lambda _: []])
def test_a_policy_does_not_drop_the_login_of_an_agent_that_stays(cli, auth, client, edit):
    capture = cli(*CAPTURE).stdout.strip()
    log_in(cli, auth, client)
    policy = json.loads(cli("policy", "export").stdout)
    policy["captures"] = edit(policy["captures"][0])
    said = cli("policy", "apply", "-", stdin=json.dumps(policy), status=1).stderr
    assert (f"capture rm {capture}" in said, len(logins(cli))) == (True, 1)
    cli("policy", "apply", "-", stdin=json.dumps(policy | {"agents": []}))
    assert logins(cli) == []


def test_a_backup_does_not_replace_that_of_a_lost_home(cli, secret):
    cli("backup", "saved")
    cli("key", "rotate")
    cli("secret", "rm", secret.name)
    cli("backup", "saved")
    saved = (cli.folder / "saved").read_bytes()
    shutil.rmtree(cli.home)
    assert "another home" in cli("backup", "saved", status=1).stderr
    assert (cli.folder / "saved").read_bytes() == saved
