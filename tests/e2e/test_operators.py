"""The `operator` commands, and what becomes of the agents of an issuer or an identity."""

import json
import re
import socket

import pytest

from support import PATIENCE, made_up_secret
from support.api import Api
from support.client import Client
from support.oidc import OidcIssuer
from support.store import writing
from support.wire import Wire, chunk, request, response

HOUR = {"ttl": "1h"}


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0", "--transparent", "127.0.0.1:0")


@pytest.fixture
def issuer(cli, secret, proxy):
    return Api.of_new_operator(cli, "scheduler", "issuer", "--secret", secret.name)


def trust(cli, *options):
    """Adds the identity `ci`, and returns a function that enrols an agent and gives its name."""
    signer = OidcIssuer(url="https://issuer.test")
    keys = signer.write_jwks(cli.folder / "jwks.json")
    cli("identity", "add", "ci", *signer.options("sub=system:*"), "--jwks", keys, *options)

    def enrol(proxy, source=None):
        url = "http://coatcheck.internal/enrol?proxy=127.0.0.1:8877"
        bearer = {"Authorization": f"Bearer {signer.token()}"}
        answer = Client(proxy, None, source).post(url, bearer)
        return re.search(r"//([^:]+):", answer.json()["variables"]["https_proxy"])[1]

    return enrol


def agents(cli):
    return {agent["name"]: agent for agent in cli.json("agent", "list")}


def test_a_token_is_shown_once_and_works_until_it_is_replaced(cli, proxy):
    def status(token):
        return Api(cli, token).request("GET", "agents").status

    first = cli.json("operator", "add", "ann", "--role", "admin", "--ttl", "1h")["token"]
    second = cli("operator", "rotate", "ann").stdout.strip()
    third = Api(cli, second)("POST", "operators/ann/rotate")["token"]
    assert [status(token) for token in (first, second, third)] == [401, 401, 200]
    shown = cli.json("operator", "show", "ann")
    assert cli.json("operator", "list") == [shown] and shown["rotated"] and shown["expires"]
    assert cli("operator", "list").stdout.split()[5:8] == ["ann", "active", "admin"]
    stored = b"".join(path.read_bytes() for path in cli.home.rglob("*") if path.is_file())
    told = stored.decode("latin-1") + cli("policy", "export").stdout + proxy.stderr
    assert not any(token[-32:] in told for token in (first, second, third))

    cli("operator", "edit", "ann", "--secret", "K", status=2)
    cli("operator", "edit", "ann", "--role", "issuer")
    assert status(third) == 403
    cli("operator", "edit", "ann", "--role", "admin")
    Api(cli, third)("DELETE", "operators/ann")
    assert status(third) == 401
    assert "there is no operator ann" in cli("operator", "rotate", "ann", status=1).stderr


def test_an_issuer_is_refused_all_that_would_widen_and_learns_no_names(cli, agent, issuer):
    cli.add_secret("HIDDEN", "--host", "hidden.test")
    cli("allow", "hidden.test:22", "--tunnel")
    Api.of_new_operator(cli, "rival", "issuer")("POST", "agents", HOUR | {"name": "theirs"})
    refused = [
        {"ttl": None},
        {"ttl": "25h"},
        {"name": "run-0123abcd"},
        {"keyless": True, "from": ["127.0.0.9"]},
        {"watch": True},
        {"ask_unlisted": True},
        {"record_steps": True},
        {"actions": ["fetch:hidden.test"]},
        {"from": [f"10.0.0.{n}" for n in range(17)]},
        {"actions": [f"tool:{n}{'x' * 200}" for n in range(64)]},
    ]
    for body in refused:
        issuer("POST", "agents", HOUR | body, status=403)
    guesses = [
        issuer("POST", "agents", HOUR | {"secrets": [n]}, status=403) for n in ("HIDDEN", "X")
    ]
    assert guesses[0] == guesses[1]
    for name in ("builder", "theirs", "nobody"):
        for method, path in (("DELETE", name), ("GET", f"{name}/env?proxy=p.test:1")):
            detail = issuer(method, f"agents/{path}", None, {"If-Match": '"x"'}, 404)["detail"]
            assert detail == f"the issuer scheduler has no agent {name}"
    made = issuer("POST", "agents", {"ttl": "24h", "tokens": "1M/1h", "watch": False})
    assert made["issued_by"] == "scheduler" and "tunnel" in made["warnings"][0]
    assert "hidden" not in json.dumps(made)
    assert set(agents(cli)) == {"builder", "theirs", made["name"]}


def test_agents_lose_what_their_owner_loses(cli, secret, proxy, issuer):
    cli.add_secret("OWN", "--host", "own.test")
    enrolled = trust(cli, "--secret", secret.name)(proxy)
    issuer("POST", "agents", HOUR | {"name": "job", "secrets": [secret.name]})
    cli("agent", "edit", "job", "--add-secret", "OWN")

    cli("operator", "edit", "scheduler", "--remove-secret", secret.name, "--ttl", "5m")
    job = agents(cli)["job"]
    assert job["secrets"] == ["OWN"]
    assert job["expires"] == cli.json("operator", "show", "scheduler")["expires"]
    assert "narrowed_agent=job" in cli.records(kind="change")[-1]["detail"]

    policy = json.loads(cli("policy", "export").stdout)
    del policy["identities"][0]["secrets"]
    policy["operators"][0]["role"] = "auditor"
    said = cli("policy", "apply", "-", stdin=json.dumps(policy)).stdout
    assert "- 1 agent of the operator scheduler" in said and "~ 1 agent of the identity ci" in said
    assert {name: agent["secrets"] for name, agent in agents(cli).items()} == {enrolled: []}


def test_a_secret_is_held_by_issuers_and_identities_as_by_agents(cli, secret, issuer):
    trust(cli, "--secret", secret.name)
    shown = cli.json("secret", "show", secret.name)
    assert (shown["issuers"], shown["identities"]) == (["scheduler"], ["ci"])
    for noun, name in (("operator", "scheduler"), ("identity", "ci")):
        refused = cli("secret", "edit", secret.name, "--guard-only", status=1)
        assert f"while the {noun} {name} is granted it" in refused.stderr
        cli(noun, "edit", name, "--remove-secret", secret.name)
    for noun, name in (("operator", "scheduler"), ("identity", "ci")):
        cli(noun, "edit", name, "--add-secret", secret.name)
    cli("secret", "rm", secret.name)
    detail = cli.records(kind="change")[-1]["detail"]
    assert detail.endswith("withdrawn_from_operator=scheduler withdrawn_from_identity=ci")
    cli("secret", "add", secret.name, "--host", "api.test", stdin=made_up_secret())
    issuer("POST", "agents", HOUR | {"secrets": [secret.name]}, status=403)
    assert cli.json("identity", "show", "ci")["secrets"] == []


def test_removing_an_owner_ends_its_agents_and_the_log_names_all(
    cli, secret, origin, proxy, issuer
):
    body = HOUR | {"secrets": [secret.name]}
    names = [
        issuer("POST", "agents", body | {"name": f"{n}-{'x' * 120}"})["name"] for n in range(40)
    ]
    enrolled = trust(cli, "--secret", secret.name)(proxy)

    @origin.script
    def stream(_, wire):
        wire.send(response(200, {"Transfer-Encoding": "chunked"}) + chunk("begun\n\n"))
        wire.read_to_end()

    for noun, owner, ended in (("operator", "scheduler", names), ("identity", "ci", [enrolled])):
        cli("deny", "api.test/admin", "--agent", ended[0])
        wire = Client(proxy, cli.agent(ended[0])).send("GET", "https://api.test/", secret.bearer)
        wire.read_until("begun")
        cli(noun, "rm", owner)
        with pytest.raises(ConnectionError):
            wire.read_until("the end")
        records = cli.records(kind="change", action="remove", name=owner)
        listed = re.findall(
            r"removed_agent=([^; ]+)", " ".join(r.get("detail", "") for r in records)
        )
        assert sorted(listed) == sorted(ended)
    assert cli.json("agent", "list") == cli.json("rule", "list") == []


def test_a_policy_leaves_owned_agents_and_their_rules_alone(cli, agent, proxy, issuer):
    enrol = trust(cli)
    exported = cli("policy", "export").stdout
    names = [issuer("POST", "agents", HOUR)["name"], enrol(proxy)]
    for name in names:
        cli("deny", "other.test", "--agent", name)
        cli("capture", "x.test/t", "--field", "/t", "--host", "x.test", "--agent", name)
    assert cli("policy", "export").stdout == exported
    cli("policy", "apply", "-", stdin=exported)
    cli("policy", "apply", "-", stdin='{"agents": [], "rules": [], "captures": []}')
    assert set(agents(cli)) == set(names)
    assert [rule["agent"] for rule in cli.json("rule", "list")] == names
    assert len(cli.json("capture", "list")) == 2
    rule = {"action": "allow", "pattern": "x.test", "agent": names[1]}
    for file in ({"agents": [{"name": names[0]}]}, {"rules": [rule]}):
        refused = cli("policy", "apply", "-", stdin=json.dumps(file), status=1)
        assert "was issued or enrolled" in refused.stderr


def test_an_owned_agent_takes_no_address_from_an_admins(cli, agent, plain, proxy, issuer):
    port = int(re.search(r":(\d+) for redir", proxy.stdout)[1])

    def agent_at(source):
        with Wire(socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))) as wire:
            wire.send(request("GET", f"/{source}", "plain.test"))
            is_known = wire.read_response().status == 200
        return cli.record(path=f"/{source}")["agent"] if is_known else None

    cli("agent", "edit", agent.name, "--from", "127.0.0.2")
    cli("agent", "add", "subnet", "--keyless", "--from", "127.0.1.0/24")
    cli("agent", "add", "wide", "--from", "127.0.2.0/24")
    sources = {
        "greedy": ["127.0.0.2", "127.0.1.1", "127.0.0.5"],
        "everywhere": ["127.0.0.0/8"],
        "pod": ["127.0.2.1", "127.0.0.5"],
    }
    for name, addresses in sources.items():
        issuer("POST", "agents", HOUR | {"name": name, "from": addresses})
    trust(cli, "--from", "127.0.0.2", "--from", "127.0.0.6")(proxy, "127.0.0.6")
    known = {"127.0.0.2": "builder", "127.0.1.1": "subnet", "127.0.2.1": "pod"}
    known |= dict.fromkeys(["127.0.0.5", "127.0.0.6", "127.0.0.7"])
    assert {source: agent_at(source) for source in known} == known


def test_a_restore_tells_of_the_tokens_that_it_brings_back(cli, secret, issuer):
    gone = Api.of_new_operator(cli, "gone", "issuer")
    gone("POST", "agents", HOUR | {"name": "job"})
    trust(cli, "--secret", secret.name)
    backup = cli.folder / "backup"
    cli("backup", backup)
    cli("operator", "rm", "gone")
    cli("secret", "rm", secret.name)
    cli("operator", "rotate", "scheduler")
    refused = cli("restore", backup, status=1).stderr
    assert re.findall("would be lost: (.*)", refused) == [
        "operator scheduler: the backup differs in token"
    ]
    revived = re.findall("valid again: (.*)", cli("restore", backup, "--force").stderr)
    assert revived == [
        "agent job",
        "operator gone",
        "operator scheduler: its earlier token",
        "secret API_KEY",
    ]
    cli("key", "rotate")
    issuer("POST", "agents", HOUR | {"secrets": [secret.name]})
    cli("operator", "rm", "gone")
    assert "job" not in agents(cli)


def test_doctor_finds_a_damaged_operator_and_removing_it_mends_the_store(cli):
    cli("operator", "add", "ann", "--role", "admin")
    with writing(cli.home) as store:
        store.flip_a_bit("operators", "ann")
    assert re.search("store .* ann of the operators is damaged", cli("doctor", status=1).stdout)
    cli("operator", "rm", "ann")
    assert "every record opens" in cli("doctor", status=None).stdout
