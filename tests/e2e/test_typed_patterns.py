"""A pattern or an option that a person types does what they meant, or fails and says what to do."""

import json

import pytest

from support import made_up_secret
from support.approvals import waiting
from support.store import writing

ALLOWED, DENIED, UNLISTED = (200, None), (403, "rule_denied"), (403, "host_not_allowed")
CAPTURE = ("--field", "/access_token", "--host", "other.test")

# What is wrong with any pattern, and a part of the advice.
MISTAKES = {
    "a.test/a,a.test/b": "comma",
    "https://a.test/a,https://a.test/b": "comma",
    "a.test,b.test": "each one by itself",
    "a.test b.test": "each one by itself",
    "a.test/a a.test/b": "each pattern by itself",
    "a.test/a;a.test/b": "';'",
    "a.test/{a,b}": "comma",
    "a.test/admin/.*": "write ** for .*",
    "a.test/^admin$": "'^'",
    "a.test/admin$": "'$'",
    "a.test/(a|b)": "each one by itself",
    "a.test/{url:(js|css)}": "each one by itself",
    "a.test/([^/]+)/keys": "'('",
    "a.test/users(.:format)": "'('",
    "a.test/users/$id": "'$'",
    "a.test/users/%7Bid%7D": "write *",
    "a.test/users/{id": "'{'",
    "a.test/projects/PROJECT_ID/keys": "only itself",
    "a.test/projects/PROJECT_ID:delete": "only itself",
    "a.test/repos/OWNER/REPO/hooks": "OWNER would match only itself",
    "a.test/orgs/YOUR_ORG/keys": "only itself",
    "a.test/v1/.../keys": "only itself",
    "a.test/admin.": "punctuation",
    "a.test/admin)": "')'",
    'a.test/admin"': "'\"'",
    "'a.test/admin'": "no quotes",
    "<https://a.test/admin>": "https or http",
    "POST /v1/x": "--method",
    "GET https://a.test/x": "--method",
    "a.test/x?y=1": "end it there",
    "a.test/x{?page}": "end it there",
    "a.test/x#top": "end it there",
    "a.test//x": "doubled slash",
    "a.test/a/../b": ". or ..",
    "a.test/a\\.b": "backslash",
    "a.test/café": "percent-encode",
    "a.test*": "with all of its paths",
    ".a.test": "*.example.com",
    "*a.test": "*.example.com",
    "bücher.test": "xn--",
    "a.test:*": "without a port",
    "wss://a.test": "also for WebSockets",
    "git+https://a.test/x": "https or http",
    "ssh://a.test": "--tunnel",
    "git@a.test:team/site.git": "site.git/**",
    "/admin": "starts with a host",
}
CLOSING_MISTAKES = {
    **dict.fromkeys(["admin", "v1/admin"], "whole name"),
    **{f"a.test/b/{name}/acl": "like a variable" for name in ("BUCKET_NAME", "ZONE", "TEAM-SLUG")},
}
BASES = [
    *["/v1", "/v1/", "/v1beta", "/services/data/v59.0", "/rest/api/2", "/2010-04-01"],
    *["/api", "/docs/", "/v1beta/openai", "/v1/acct/gw/anthropic", "/team/site.git", "/*"],
    *["/openai/deployments/mine", "/accounts/*/ai/v1", "/team/llm"],
]
OPENING_MISTAKES = {
    **{"https://a.test" + base: f"write {base.rstrip('/*')}/** for" for base in BASES},
    **{f"a.test/u/{name}/x": "write /u/*/x" for name in ("{id}", "{{id}}", "<id>", ":id", "$ID")},
    "a.test:80": "http://",
}
SOUND = [
    *["a.test/v1/chat", "a.test/deploy", "a.test/npm/*", "a.test/v1/**", "a.test/issues/4"],
    *["a.test/v1/*", "a.test/index.*", "a.test/**/.*", "https://a.test:80"],
    *["a.test/v1/models/m:generateContent", "a.test/v1.0/$batch", "a.test/wiki/Go_(game)"],
    *["a.test/@scope%2fname", "a.test/v1.zip", "HTTPS://A.test:443", "http://a.test:80"],
    *["a.test/project/OPS/**", "a.test/secrets/DEPLOY_KEY", "a.test/org/repo/owner"],
    *["localhost", "https://wiki", "wiki:8443", "exact:8443"],
]


def exported(cli):
    return cli("policy", "export").stdout


def store_rule(cli, action, pattern):
    """As a version that took any pattern would have stored it."""
    rule = cli(action, "stand-in.test").stdout.strip()
    with writing(cli.home) as store:
        store.put("rules", rule, store.get("rules", rule).replace("stand-in.test", pattern))


def outcomes(client, *urls):
    return [client.get(url).outcome for url in urls]


@pytest.mark.parametrize("verb", ["deny", "ask", "allow"])
def test_a_mistake_in_a_rule_fails_with_its_fix(cli, verb):
    more = OPENING_MISTAKES if verb == "allow" else CLOSING_MISTAKES
    for pattern, advice in (MISTAKES | more).items():
        assert advice in cli(verb, pattern, status=2).stderr, pattern
    assert cli.json("rule", "list") == []


def test_every_place_that_takes_an_opening_pattern_checks_it(cli, secret):
    before = exported(cli)
    places = [
        ("secret", "add", "K", "--host"),
        ("secret", "add", "K", "--host", "a.test", "--companion"),
        ("secret", "edit", secret.name, "--host"),
        ("secret", "edit", secret.name, "--add-host"),
        ("secret", "edit", secret.name, "--add-companion"),
        ("capture", "a.test/token", "--field", "/access_token", "--host"),
        ("capture", *CAPTURE),
    ]
    for pattern, advice in [("https://a.test/v1", "/v1/**"), ("a.test/{id}/x", "/*/x")]:
        for place in places:
            assert advice in cli(*place, pattern, stdin=made_up_secret(), status=2).stderr
        assert advice in cli("run", "--allow", pattern, "true", status=2).stderr
    assert "http://" in cli(*places[0], "a.test:80", stdin=made_up_secret(), status=2).stderr
    assert exported(cli) == before


def test_a_key_in_a_refused_pattern_is_not_repeated(cli):
    key = made_up_secret("7")
    for pattern in (f"{key}:80", f"a.test/bot{key}/", f"a.test/{{id}}/{key}", f"a.test/x#{key}"):
        assert key[-12:] not in cli("allow", pattern, status=2).stderr


def test_real_paths_and_hosts_are_taken(cli):
    for pattern in SOUND:
        cli("allow", pattern)
    cli("allow", "ollama", "--private")
    cli("allow", "a.test:80", "--tunnel")
    cli("capture", "a.test/o/token/", *CAPTURE)
    assert "patterns" not in {row["check"] for row in cli.json("doctor", status=None)}


def test_the_advice_for_a_base_url_covers_what_is_below_it(cli, proxy, client, denied):
    key = cli.add_secret("K", "--host", "https://denied.test/v1/**")
    cli("agent", "edit", "builder", "--add-secret", "K")
    assert client.get("https://denied.test/v1/chat", key.bearer).outcome == ALLOWED
    assert client.get("https://denied.test/v10", key.bearer).status == 403
    assert len(denied.requests) == 1


def test_exact_opens_one_path_and_refusals_below_it_say_so(cli, client, denied):
    assert "exact:" in cli("allow", "denied.test/v1", status=2).stderr
    key = cli.add_secret("K", "--host", "exact:https://denied.test/v1")
    cli("agent", "edit", "builder", "--add-secret", "K")
    assert client.get("https://denied.test/v1", key.bearer).outcome == ALLOWED
    for headers, reason in [(key.bearer, "placeholder_misdirected"), ({}, "host_not_allowed")]:
        answer = client.get("https://denied.test/v1/chat", headers)
        assert (answer.outcome[1], "below an exact path" in answer.text) == (reason, True)
        assert "/v1/** would cover" in cli.record(reason=reason)["detail"]
        assert "exact path" not in client.get("https://denied.test/v10", headers).text
    assert "leave out exact:" in cli("deny", "exact:denied.test/v1", status=2).stderr


@pytest.mark.parametrize("url", ["https://a.test/v2", "https://wiki/", "https://b.test:80/"])
def test_a_remedy_is_a_command_that_works(cli, agent, url):
    cli("allow", "a.test/x")
    remedy = cli.json("check", "builder", "GET", url, status=1)["remedy"]
    cli(*remedy.split()[1:])
    cli("check", "builder", "GET", url)


@pytest.mark.parametrize("verb", ["deny", "ask"])
def test_a_closing_path_covers_what_its_reference_names(cli, agent, verb):
    variables = ["{id}", "{{id}}", "<id>", "<int:id>", ":id", "[id]", "$MY_ID", "${ID}", "{a}{b}"]
    cases = [
        *[(f"/u/{name}/keys", "/u/7/keys/1", "/u/7/8/keys") for name in variables],
        *[(f"/f/{name}/raw", "/f/a/b/raw", "/f/a/b") for name in ("{p...}", "{+p}", "{**}")],
        ("/f/{Key+}/raw", "/f/a/b/raw", "/f/a/b"),
        ("/u/[0-9]+/keys", "/u/7/keys", "/u/7"),
        ("/u/{id}.{format}", "/u/7.json", "/u/7"),
        ("/admin", "/admin/users", "/administrivia"),
        ("/admin/", "/admin/users", "/administrivia"),
        ("/repos/{owner}/{repo}/hooks", "/repos/acme/site/hooks", "/repos/acme/site"),
        ("/{name=projects/*}:delete", "/projects/p:delete", "/folders/p:delete"),
        ("/models/{model}:generate", "/models/m:generate", "/models/m:count"),
        ("/following{/other}", "/following/me", "/followingx"),
        ("/team/site.git", "/team/site/info/refs", "/team/site2/info/refs"),
        ("/$batch", "/$batch", "/me"),
        ("/admin.*", "/admin/users", "/administrivia"),
        ("/**/.*", "/a/.env", "/a/env"),
        ("/**/.env", "/.env", "/a.env"),
        ("/a/**/**/keys/**/x", "/a/keys/x", "/akeys/x"),
        ("/README", "/readme", "/readmes"),
        ("/project/ops", "/project/OPS", "/project/DEV"),
        ("/u/C0123ABC", "/u/C0123ABC", "/u/C0123ABD"),
    ]
    closed = "refused" if verb == "deny" else "held"

    def verdict(url):
        return cli.json("check", "builder", "GET", url, status=None)["verdict"]

    for number, (path, inside, outside) in enumerate(cases):
        site = f"https://other.test/n{number}"
        cli(verb, site + path)
        assert (verdict(site + inside), verdict(site + outside)) == (closed, "allowed"), path
    cli(verb, "other.test/*")
    assert [verdict("https://other.test" + path) for path in ("/", "/a/b")] == [closed] * 2


def test_what_closes_https_closes_plain_http_too(cli, client, plain):
    cli("deny", "https://plain.test/admin")
    cli("ask", "https://plain.test/pay")
    assert outcomes(client, "http://plain.test/admin", "http://plain.test/a") == [DENIED, ALLOWED]
    cli("capture", "https://plain.test/token", *CAPTURE)
    token = made_up_secret("minted-")
    plain.reply(200, {"Content-Type": "application/json"}, body=f'{{"access_token":"{token}"}}')
    answer = client.post("http://plain.test/token")
    assert (answer.status, token in answer.text) == (200, False)
    client.send("POST", "http://plain.test/pay")
    assert waiting(cli)[0]["url"] == "http://plain.test/pay"


def test_what_an_ask_only_implies_is_not_opened_by_it(cli, client):
    cli("ask", "https://denied.test/pay")
    store_rule(cli, "ask", "other.test/a,unlisted.test/b")
    assert outcomes(client, "http://denied.test/pay", "https://unlisted.test/b") == [UNLISTED] * 2
    assert cli.json("check", "builder", "GET", "https://other.test/a")["verdict"] == "held"


def test_an_ask_opens_no_more_paths_than_it_names(cli, agent):
    for path in ("/pay", "/all/**", "/u/{id}", "/**/out"):
        cli("ask", "denied.test" + path)
    named = ["/pay", "/Pay/", "/all", "/all/a/b"]
    for path in [*named, "/pay/1", "/pay.json", "/u/7", "/out"]:
        answer = cli.json("check", "builder", "GET", "https://denied.test" + path, status=None)
        assert answer["verdict"] == ("held" if path in named else "refused"), path


def test_a_stored_list_closes_each_of_its_items(cli, client, other):
    store_rule(cli, "deny", "other.test/a,other.test/b,/c,plain.test/d")
    closed = [*(f"https://other.test/{name}" for name in "abc"), "http://plain.test/d"]
    assert outcomes(client, *closed) == [DENIED] * 4
    assert outcomes(client, "https://other.test/d") == [ALLOWED]
    assert "comma" in cli("policy", "apply", "-", stdin=exported(cli)).stderr


def test_a_stored_expression_is_named_by_doctor_and_by_apply(cli, client, other):
    store_rule(cli, "deny", "other.test/admin/.*")
    assert outcomes(client, "https://other.test/a") == [ALLOWED]
    [row] = [row for row in cli.json("doctor", status=1) if row["check"] == "patterns"]
    assert (row["status"], "other.test/admin/.*" in row["detail"]) == ("problem", True)
    assert "write **" in cli("policy", "apply", "-", stdin=exported(cli), status=1).stderr
    cli("policy", "apply", "-", stdin=exported(cli).replace("/.*", "/**"))
    assert outcomes(client, "https://other.test/admin/users") == [DENIED]


def test_an_export_that_was_given_a_stand_in_to_close_fails(cli):
    policy = json.loads(exported(cli))
    for path in ("/projects/PROJECT_ID/keys", "/repos/OWNER/REPO/hooks", "/v1/.../keys"):
        policy["rules"] = [{"action": "deny", "pattern": "a.test" + path}]
        failed = cli("policy", "apply", "-", stdin=json.dumps(policy), status=1)
        assert "only itself" in failed.stderr
    assert cli.json("rule", "list") == []
    policy["rules"] = [{"action": "deny", "pattern": "exact:a.test/secrets/CLIENT_ID"}]
    assert "warning" not in cli("policy", "apply", "-", stdin=json.dumps(policy)).stderr


def test_an_export_with_doubtful_patterns_loads_and_opens_no_more(cli, secret, client, denied):
    policy = json.loads(exported(cli))
    patterns = ["denied.test/v1", "denied.test/u/{id}", "denied.test:80"]
    policy["rules"] += [{"action": "allow", "pattern": pattern} for pattern in patterns]
    policy["secrets"][0]["hosts"].append("api.test/v1/")
    for keys in (["rules"], ["version", "rules"], ["version", "secrets", "agents", "rules"]):
        by_hand = json.dumps({key: policy[key] for key in keys})
        assert "/** for all" in cli("policy", "apply", "-", stdin=by_hand, status=1).stderr
    assert cli("policy", "apply", "-", stdin=json.dumps(policy)).stderr.count("warning") == 4
    urls = ["https://denied.test/v1/x", "https://denied.test/u/7", "http://denied.test/"]
    assert outcomes(client, "https://denied.test/v1", *urls) == [ALLOWED, *[UNLISTED] * 3]
    rows = [row for row in cli.json("doctor", status=None) if row["check"] == "patterns"]
    assert [row["status"] for row in rows] == ["warning"] * 4
    cli("secret", "edit", secret.name, "--ttl", "1h")
    cli("secret", "edit", secret.name, "--remove-host", "api.test/v1/")
    assert cli.json("secret", "show", secret.name)["hosts"] == ["api.test", "nginx.test"]


def test_a_preset_is_checked_when_it_is_used(cli, secret):
    preset = {"summary": "Ours", "rules": [{"allow": "a.test/v1"}], "secret": {"hosts": ["a.test"]}}
    (cli.home / "presets").mkdir()
    (cli.home / "presets/ours.json").write_text(json.dumps(preset))
    for command in (["allow"], ["secret", "add", "K"], ["run", "--no-isolate"]):
        words = [*command, "--preset", "ours", *["true"] * (command[0] == "run")]
        assert "/v1/**" in cli(*words, stdin=made_up_secret(), status=1).stderr
    # Each of the others still loads, and passes the check.
    for name in {row["name"] for row in cli.json("preset", "list")} - {"ours"}:
        assert "bad pattern" not in cli("capture", "--preset", name, status=None).stderr


def test_a_pattern_that_the_shell_has_expanded_fails(cli):
    assert "in quotes" in cli("deny", "a.test/a", "a.test/b", status=2).stderr


def test_a_filter_of_the_log_covers_what_a_deny_would(cli, client, other):
    for path in ("/v1/u/7", "/v10"):
        client.get("https://other.test" + path)
        cli.record(path=path)
    for pattern in ("https://other.test/v1", "other.test/v1/u/{id}"):
        assert [record["path"] for record in cli.records("--host", pattern)] == ["/v1/u/7"]
    assert "**" in cli("log", "--host", "other.test/v1/.*", status=2).stderr
    assert "one method" in cli("log", "--method", "GET,POST", status=2).stderr


def test_other_options_that_would_do_nothing_or_something_else_fail(cli, secret, agent):
    before = exported(cli)
    edit = ("secret", "edit", secret.name)
    for words, advice in [
        *[(("deny", "a.test", "--method", text), "GET,POST") for text in ("*", "ALL", "GET PUT")],
        (("deny", "a.test", "--agent", "nobody"), "nobody"),
        (("deny", "a.test", "--agent", "builder", "--agent", "builder"), "only once"),
        (("rule", "rm", "a.test"), "no rule"),
        (edit, "nothing to change"),
        ((*edit, "--add-method", "POST"), "every method is allowed already"),
        ((*edit, "--remove-host", "a.test"), "not in the list"),
        ((*edit, "--in", "header:X-Api-Key:"), "cannot hold ':'"),
        ((*edit, "--in", f"Authorization: Bearer {made_up_secret()}"), "bad slot: use header:NAME"),
        ((*edit, "--in", "query:?key"), "name alone"),
        ((*edit, "--in", "form:id,secret"), "name alone"),
        ((*edit, "--in", "path:/bot{}/{method}"), "write *"),
        ((*edit, "--env", "$API_KEY"), "variable"),
        ((*edit, "--ttl", "30"), "a unit"),
        ((*edit, "--rate", "100/min"), "a unit"),
        *[((*edit, "--require-json", text), "one =") for text in ("/a==b", '/a="b"', "/a!=b")],
        (("agent", "edit", "builder", "--from", "10.0.0.1,10.0.0.2"), "bad range"),
    ]:
        failed = cli(*words, status=None)
        assert (failed.returncode > 0, advice in failed.stderr) == (True, True), failed
    assert exported(cli) == before


def test_seal_refuses_a_host_that_would_match_nothing(cli):
    cli("seal", "key", "--open-key-file", "open.key", "--create")
    secret = {"inject_processor": {"token": made_up_secret()}, "no_auth": {}}
    text = json.dumps(secret | {"allowed_hosts": ["https://a.test/v1"]})
    assert "no scheme" in cli("seal", "--open-key-file", "open.key", stdin=text, status=1).stderr
