"""`policy export` and `policy apply`."""

import json

import pytest

ALLOWED = (200, None)


def export(cli, *options):
    return cli("policy", "export", *options).stdout


def apply(cli, policy, *options, **expected):
    text = policy if isinstance(policy, str | bytes) else json.dumps(policy)
    return cli("policy", "apply", "-", *options, stdin=text, **expected)


def furnish(cli):
    limits = ("--rate", "5/1m", "--uses", "9", "--require-json", "/to=*@example.com")
    cli.add_secret("MAIL", "--host", "api.test", "--method", "POST", "--ttl", "1d", *limits)
    cli.add_secret("HOOK", "--kind", "hmac", "--host", "api.test", "--in", "header:X-Signature")
    cli.add_secret("GH_TOKEN")
    cli.rotate_secret("MAIL")
    cli("agent", "add", "builder", "--secret", "MAIL", "--watch", "--strict", "--rate", "9/1s")
    cli("agent", "add", "java", "--keyless", "--from", "192.0.2.0/24", "--ttl", "1h")
    cli("allow", "db.test:5432", "--tunnel", "--private", "--agent", "java")
    cli("allow", "a.test/x/**", "--method", "GET", "--on-leak", "mask", "--require-json", "/a=b")
    cli("deny", "b.test")
    cli("ask", "c.test", "--method", "DELETE")
    cli("capture", "auth.test/token", "--field", "/access_token", "--host", "api.test")


def test_a_policy_moves_to_another_home_whole(cli, tmp_path):
    furnish(cli)
    text = export(cli)
    policy = json.loads(text)
    assert set(policy["secrets"][2]) == {
        *("name", "env", "hosts", "methods", "expires", "rate", "uses", "require_json")
    }
    assert "Sealed" not in text
    assert cli.agent("builder").key not in text
    assert [len(policy[key]) for key in ("secrets", "agents", "rules", "captures")] == [3, 2, 4, 1]
    changes = len(cli.records(kind="change"))
    assert "nothing to change" in apply(cli, text).stderr
    assert len(cli.records(kind="change")) == changes

    there = ("--home", tmp_path / "there")
    assert "secret add" in apply(cli, text, *there, status=1).stderr
    for name in ("MAIL", "GH_TOKEN"):
        cli.add_secret(name, "--guard-only", *there)
    cli.add_secret("HOOK", "--kind", "hmac", "--host", "x.test", "--in", "header:X", *there)
    apply(cli, text, *there)
    assert export(cli, *there) == text

    def shown(noun, *where):
        local = ("id", "created", "rotated", "placeholder")
        items = cli.json(noun, "list", *where)
        return sorted(str({k: v for k, v in item.items() if k not in local}) for item in items)

    for noun in ("secret", "agent", "rule", "capture"):
        assert shown(noun, *there) == shown(noun)


def test_applying_holds_at_once_and_keeps_what_is_the_homes_own(
    cli, client, secret, origin, denied
):
    cli("agent", "add", "old")
    cli("agent", "add", "held")
    cli("agent", "pause", "held")
    spare = cli.add_secret("SPARE", "--guard-only")
    (kept,) = [rule for rule in cli.json("rule", "list") if rule["pattern"] == "plain.test"]
    policy = {
        "secrets": [{"name": "API_KEY", "hosts": ["api.test"], "uses": 5}],
        "agents": [{"name": "builder", "secrets": ["API_KEY"]}, {"name": "held"}, {"name": "new"}],
        "rules": [
            {"action": "allow", "pattern": "plain.test"},
            {"action": "allow", "pattern": "denied.test", "agent": "builder"},
        ],
    }
    result = apply(cli, policy)
    assert result.stdout.splitlines() == [
        '~ secret API_KEY: hosts ["api.test","nginx.test"] -> ["api.test"]',
        "~ secret API_KEY: uses none -> 5",
        '+ agent {"name":"new"}',
        '- agent {"name":"old"}',
        '+ rule {"action":"allow","pattern":"denied.test","agent":"builder"}',
        '- rule {"action":"allow","pattern":"other.test"}',
    ]
    assert spare.name in result.stderr
    assert client.get("https://api.test/", secret.bearer).outcome == ALLOWED
    assert client.get("https://denied.test/").outcome == ALLOWED
    assert client.get("https://other.test/").outcome == (403, "host_not_allowed")
    assert client.post("https://api.test/", body=spare.value).outcome == (403, "secret_leak")
    assert cli.json("agent", "show", "held")["status"] == "paused"
    assert kept in cli.json("rule", "list")
    assert "uses none -> 5" in cli.records(kind="change", action="apply")[0]["detail"]


def test_a_dry_run_tells_which_requests_would_fare_otherwise(
    cli, client, secret, origin, other, plain
):
    for url in ("https://other.test/a?x", "https://other.test/a", "https://denied.test/"):
        client.get(url)
    client.get("https://api.test/", secret.bearer)
    client.request("DELETE", "https://api.test/x", secret.bearer)
    client.get("http://plain.test/")
    cli.record(host="plain.test")
    before = export(cli)
    policy = json.loads(before)
    policy["secrets"][0]["methods"] = ["GET"]
    policy["rules"] = [
        {"action": "allow", "pattern": "denied.test"},
        {"action": "ask", "pattern": "plain.test"},
    ]
    requests = json.loads(apply(cli, policy, "--dry-run", "--json").stdout)["requests"]
    assert [(r["url"], r["before"], r["after"], r["count"]) for r in requests] == [
        ("http://plain.test/", "allowed", "held", 1),
        ("https://other.test/a", "allowed", "host_not_allowed", 2),
        ("https://api.test/x", "allowed", "placeholder_misdirected", 1),
        ("https://denied.test/", "host_not_allowed", "allowed", 1),
    ]
    assert "5 of 6 recent requests" in apply(cli, policy, "--dry-run").stdout
    policy = json.loads(before)
    policy["agents"][0]["from"] = ["192.0.2.1"]
    assert apply(cli, policy, "--dry-run").stdout.count("source_not_allowed") == 5
    assert export(cli) == before
    assert cli.records(kind="change", action="apply") == []


def test_what_is_valid_only_as_a_whole_applies(cli):
    cli("agent", "add", "a", "--keyless", "--from", "192.0.2.1")
    cli("agent", "add", "b", "--keyless", "--from", "192.0.2.2")
    policy = json.loads(export(cli))
    first, second = policy["agents"]
    first["from"], second["from"] = second["from"], first["from"]
    apply(cli, policy)
    assert json.loads(export(cli)) == policy


def test_a_bad_file_names_its_place_and_changes_nothing(cli, secret, agent):
    before = export(cli)
    rule = {"action": "allow", "pattern": "a.test"}
    bound = {"name": "API_KEY", "hosts": ["a.test"]}
    capture = {"pattern": "a.test", "fields": ["/t"], "hosts": ["a.test"], "lifetime": "1h"}
    cases = [
        ("", "it is empty"),
        ('{\n"rules": [\n,]}', "line 3"),
        ("{} {}", "not valid JSON"),
        ("[]", "a JSON object"),
        ('{"rules": [], "rules": []}', '"rules" is there twice'),
        ({"version": 2}, '"version": 1'),
        ({"rule": []}, 'unknown key "rule" at the top level'),
        ({"rules": {}}, '"rules" must be a list'),
        (
            {"agents": [{"name": "a"}, {"name": "b", "wach": 1}]},
            'agents[1] (b): unknown key "wach"',
        ),
        ({"agents": [{"name": "a", "key": "x"}]}, 'unknown key "key"'),
        ({"agents": [{"name": "a"}, {"name": "a"}]}, "agents[1] (a): it is in the list twice"),
        ({"agents": [{"name": "a", "watch": "yes"}]}, '"watch" must be true or false'),
        ({"agents": [{"name": "a", "expires": "1h"}]}, '"expires" must be a time'),
        ({"agents": [{"name": "a", "rate": "fast"}]}, "agents[0] (a): a rate is"),
        ({"agents": [{"name": "a", "secrets": ["NONE"]}]}, "there is no secret NONE"),
        ({"agents": [{"name": "a", "secrets": ["API_KEY"] * 2}]}, '"API_KEY" twice'),
        ({"agents": [], "rules": [rule, {**rule, "agent": "builder"}]}, "rules[1] (a.test): there"),
        ({"rules": [{"pattern": "a.test"}]}, '"action" must be "allow" or'),
        ({"rules": [{**rule, "pattern": "*", "private": True}]}, "--private needs a host"),
        ({"rules": [{**rule, "pattern": "a.test\0/only"}]}, "\\u0000"),
        ({"rules": [{**rule, "pattern": f"a.test/{secret.value}"}]}, "real secret"),
        ({"rules": [{**rule, secret.value: 1}]}, "secret"),
        ({"secrets": [{**bound, "value": "x"}]}, 'unknown key "value"'),
        ({"secrets": [{**bound, "uses": 0}]}, '"uses" must be a whole number above 0'),
        ({"secrets": [{**bound, "hosts": ["*"]}]}, "secrets[0] (API_KEY)"),
        ({"secrets": [{**bound, "kind": "hmac"}]}, '"kind" cannot change'),
        ({"secrets": [{**bound, "env": "https_proxy"}]}, "sets https_proxy itself"),
        ({"captures": [capture, {**capture, "lifetime": "2h"}]}, "two are for a.test"),
    ]
    for policy, complaint in cases:
        assert complaint in apply(cli, policy, status=1).stderr
    assert export(cli) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(cli, encoding):
    cli("allow", "a.test")
    assert "nothing" in apply(cli, export(cli).replace("\n", "\r\n").encode(encoding)).stderr


def test_a_run_keeps_its_identity_out_of_the_policy(user):
    with user.running("--allow", "a.test", "sh", "-c", "echo ready; read line") as run:
        assert json.loads(export(user))["rules"] == []
        apply(user, {"agents": [], "rules": []})
        assert len(user.json("agent", "list")) == len(user.json("rule", "list")) == 1
        run.communicate("\n")
