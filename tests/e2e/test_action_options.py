"""--action, --tokens and --record as an operator sets, checks, tries and learns them."""

import json
import shlex
import shutil

from support.client import Client
from support.models import APIS, Answer, Provider
from test_policy_file import apply, export
from test_watch import run_in_shell, suggestions

PUSH = "https://github.com/o/r.git/git-receive-pack"
MCP = "https://api.test/mcp"
JSON = {"Content-Type": "application/json"}
LIMITED = "action_not_allowed"


def tool_call(name):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}})


def call(client, name, headers=None, url=MCP):
    """The reason why a call of this tool is refused, or None."""
    return client.post(url, {**JSON, **(headers or {})}, body=tool_call(name)).outcome[1]


def show_image(client, host):
    image = {"type": "image", "source": {"type": "url", "url": f"https://{host}/guide/a.png"}}
    body = {"model": "small", "max_tokens": 9, "messages": [{"role": "user", "content": [image]}]}
    return client.post("https://other.test/v1/messages", JSON, body=json.dumps(body)).outcome[1]


def check(cli, url, *actions, method="POST", status=0):
    options = [word for action in actions for word in ("--action", action)]
    return cli.json("check", "builder", method, url, *options, status=status)


def test_the_options_are_shown_logged_exported_and_restored(cli):
    cli.add_secret("KEY", "--host", "a.test", "--action", "push:agent/*", "--tokens", "2M/d")
    cli("agent", "add", "bot", "--action", "tool:get_*", "--tokens", "500k/1h", "--record", "steps")
    rule = cli("deny", "a.test", "--action", "delete:*", "--action", "push:main").stdout
    assert cli("deny", "a.test", "--action", "push:main", "--action", "delete:*").stdout == rule
    assert cli("deny", "a.test", "--action", "push:main").stdout != rule
    assert "delete:*,push:main" in cli("rule", "list").stdout
    saved = export(cli)
    (secret,), (agent,) = json.loads(saved)["secrets"], json.loads(saved)["agents"]
    assert (secret["actions"], secret["tokens"]) == (["push:agent/*"], "2M/d")
    assert secret.items() <= cli.json("secret", "show", "KEY").items()
    assert (agent["actions"], agent["tokens"]) == (["tool:get_*"], "500k/1h")
    assert agent["record_steps"] is True
    assert agent.items() <= cli.json("agent", "show", "bot").items()
    cli("backup", "saved")

    cli("secret", "edit", "KEY", "--add-action", "push:x", "--remove-action", "push:agent/*")
    cli("agent", "edit", "bot", "--action", "none", "--tokens", "none", "--record", "none")
    assert [record["detail"] for record in cli.records(kind="change", action="edit")] == [
        "actions=push:agent/*->push:x",
        "actions=tool:get_*->- tokens=500k/1h->- record_steps=yes->no",
    ]
    assert "differs in tokens, actions, record_steps" in cli("restore", "saved", status=1).stderr
    assert '~ agent bot: tokens none -> "500k/1h"' in apply(cli, saved).stdout
    assert export(cli) == saved
    cli("secret", "edit", "KEY", "--guard-only")
    assert not {"actions", "tokens"} & json.loads(export(cli))["secrets"][0].keys()


def test_a_slip_is_refused_and_changes_nothing(cli, secret):
    cli("agent", "add", "bot", "--action", "push:a", "--action", "tool:b")
    before = export(cli)
    for words, status, told in (
        ("deny a.test --action push:refs/heads/main", 2, "write 'push:main'"),
        ("ask a.test --action tool:a,b", 2, "no list"),
        ("secret edit API_KEY --add-action fetch:https://a.test/x", 2, "host alone"),
        ("run --action Push:a true", 2, "lower case"),
        ("agent edit bot --tokens 2M", 2, "as in 2000000/1d"),
        ("agent edit bot --record all", 2, "none or steps"),
        ("run --agent bot --tokens 1M/d true", 2, "agent edit NAME --tokens"),
        ("agent edit bot --remove-action push:a", 1, "last of its family"),
        ("allow a.test:22 --tunnel --action push:a", 1, "not inspected"),
        ("secret edit API_KEY --guard-only --action push:a", 1, "never sent"),
        ("secret edit API_KEY --guard-only --tokens 1M/d", 1, "never sent"),
        ("check bot POST https://a.test --action push:a*", 2, "no glob"),
        ("check bot POST https://a.test --action push:a..b", 2, "no action has that name"),
        ("check bot POST https://a.test --action main", 2, "KIND is"),
    ):
        assert told in cli(*words.split(), status=status).stderr, words
    deny = {"action": "deny", "pattern": "a.test"}
    for change, told in (
        ({"rules": [{**deny, "actions": ["push:refs/heads/main"]}]}, "rules[0] (a.test)"),
        ({"rules": [{**deny, "actions": ["pull:*"]}]}, "KIND is"),
        ({"agents": [{"name": "bot", "actions": ["tool:a?"]}]}, "only wildcard"),
        ({"agents": [{"name": "bot", "tokens": "lots"}]}, "N/DURATION"),
    ):
        assert told in apply(cli, json.loads(before) | change, status=1).stderr
    assert export(cli) == before


def test_a_limit_that_does_not_hold_is_warned_of(cli):
    cli("agent", "add", "bot", "--action", "push:a")
    bypassed = "the tunnel to git.test:22 is not inspected"
    assert bypassed in cli("allow", "git.test:22", "--tunnel").stderr
    assert bypassed in cli("allow", "git.test:22", "--tunnel", "--agent", "bot").stderr
    assert cli("agent", "add", "free").stderr == ""
    assert bypassed in cli("agent", "edit", "free", "--tokens", "1M/d").stderr
    assert "no longer limited to push:a" in cli("agent", "edit", "bot", "--action", "tool:b").stderr
    assert "whatever the action" in cli("deny", "git.test", "--action", "delete:*").stderr


def test_only_a_narrower_limit_holds_without_the_log(cli):
    cli("agent", "add", "bot", "--tokens", "2M/d")
    rule = cli("allow", "a.test", "--action", "query:*").stdout.strip()
    shutil.rmtree(cli.home / "audit")
    (cli.home / "audit").touch()
    for words in ("--add-action push:agent/*", "--action push:agent/a --tokens 1M/d"):
        assert "not in the audit log" in cli("agent", "edit", "bot", *words.split()).stderr
    for words in ("--add-action push:b", "--add-action fetch:a.test", "--tokens 2M/d"):
        assert "nothing was changed" in cli("agent", "edit", "bot", *words.split(), status=1).stderr
    assert "nothing was changed" in cli("rule", "rm", rule, status=1).stderr


def test_check_judges_the_actions_given_and_those_of_the_url(cli):
    cli.add_secret("GITHUB_TOKEN", "--action", "push:agent/*")
    cli("agent", "add", "builder", "--secret", "GITHUB_TOKEN")
    cli("ask", "github.com", "--action", "push:agent/release")
    cli("allow", "model.test")
    cli("allow", "docs.test/guide/**")

    for actions in (["push:main"], ["push:agent/a", "delete:agent/a"], ["push:?"]):
        answer = check(cli, PUSH, *actions, status=1)
        assert (answer["reason"], answer["rule"]) == (LIMITED, "secret:GITHUB_TOKEN")
    answer = check(cli, PUSH, "push:refs/heads/agent/a")
    assert (answer["actions"], answer["depends_on"]) == (["push:agent/a"], [])
    assert check(cli, PUSH, "push:agent/release")["verdict"] == "held"
    answer = check(cli, PUSH)
    assert (answer["actions"], answer["depends_on"]) == ([], ["push", "delete"])
    assert check(cli, "https://github.com/o/r", method="GET")["depends_on"] == []

    repository = "https://api.github.com/repos/o/r"
    answer = check(cli, f"{repository}/git/refs/heads/main", method="DELETE", status=1)
    assert answer["actions"] == ["delete:main"]
    answer = check(cli, f"{repository}/pulls/1/merge", method="PUT", status=1)
    assert answer["actions"] == ["push:?"]

    model = "https://model.test/v1/messages"
    assert check(cli, model)["actions"] == []
    check(cli, model, "fetch:https://docs.test/guide/a")
    assert "allow docs.test" in check(cli, model, "fetch:docs.test", status=1)["remedy"]


def test_a_run_has_limits_of_its_own(user, origin):
    user("allow", "api.test")
    user("agent", "add", "bot", "--action", "tool:a", "--action", "tool:b")
    calls = [
        f"curl -sS -o /dev/null -w '%header{{coatcheck-reason}}\\n' {MCP} --json "
        + shlex.quote(tool_call(name))
        for name in "abc"
    ]

    def reasons(*options):
        return user.shell("\n".join(calls), *options).stdout.splitlines()

    limit = ("--action", "tool:b", "--action", "tool:c")
    assert reasons("--agent", "bot", *limit) == [LIMITED, "", LIMITED]
    assert user.json("agent", "show", "bot")["actions"] == ["tool:a", "tool:b"]
    assert reasons(*limit, "--tokens", "1M/d", "--record", "steps") == [LIMITED, "", ""]
    added = user.records(kind="change", object="agent", action="add")[-1]
    assert added["detail"].endswith("action tool:c; tokens 1M/d; record_steps")
    assert suggestions(user, "--last-run") == ["# for 'coatcheck run': --action tool:a"]

    body = json.dumps({"model": "small", "input": [{"file_url": "https://docs.test/a"}]})
    curl = ("curl", "-s", "https://api.test/v1/responses", "--json", body)
    user("run", "--action", "fetch:a.test", "--", *curl)
    assert suggestions(user, "--last-run") == ["# for 'coatcheck run': --action fetch:docs.test"]


def test_a_run_of_a_stored_agent_records_steps_only_if_asked(user, make_origin):
    make_origin("api.test", kind=Provider).says = Answer(calls=[("bash", {"command": "ls"})])
    user("allow", "api.test")
    user("agent", "add", "bot")
    target, body = APIS["anthropic"].request()
    curl = ("curl", "-sSf", f"https://api.test{target}", "--json", body)
    user("run", "--agent", "bot", "--record", "steps", "--", *curl)
    user("run", "--agent", "bot", "--", *curl)
    assert ["arguments" in record["steps"][0] for record in user.records()] == [True, False]


def test_a_dry_run_replays_actions(cli, origin, other, secret, client):
    cli("allow", "docs.test/guide/**")
    cli("secret", "edit", secret.name, "--action", "tool:read", "--action", "tool:write")
    for name in ("read", "write", "write", "erase"):
        call(client, name, secret.bearer)
    assert show_image(client, "docs.test") is None
    cli.record(host="other.test")

    def differences(policy):
        requests = json.loads(apply(cli, policy, "--dry-run", "--json").stdout)["requests"]
        return {(*r["actions"], r["before"], r["after"], r["count"]) for r in requests}

    policy = json.loads(export(cli))
    policy["secrets"][0]["actions"] = ["tool:read", "tool:erase"]
    policy["rules"] = [rule for rule in policy["rules"] if "docs" not in rule["pattern"]]
    assert differences(policy) == {
        ("tool:write", "allowed", LIMITED, 2),
        ("tool:erase", LIMITED, "allowed", 1),
        ("fetch:docs.test", "depends_on_url", LIMITED, 1),
    }
    assert f"{MCP}  " in (table := apply(cli, policy, "--dry-run").stdout)
    assert all(word in table for word in ("ACTIONS", "  tool:write\n", "4 of 5"))
    policy = json.loads(export(cli))
    policy["rules"].append({"action": "ask", "pattern": "api.test", "actions": ["tool:r*"]})
    assert differences(policy) == {("tool:read", "allowed", "held", 1)}


def test_suggestions_widen_each_limit_by_just_what_was_refused(cli, origin, other, secret, client):
    cli("secret", "edit", secret.name, "--action", "tool:read")
    cli("agent", "edit", "builder", "--action", "tool:read")
    cli("allow", "api.test/mcp", "--method", "POST", "--action", "tool:read")
    cli("deny", "api.test", "--action", "tool:erase")
    hostile = ("*", "a?", "x'; touch owned; '", "$(touch owned)")
    for name in ("write", "a&b", "erase", *hostile):
        assert call(client, name, secret.bearer)
    assert show_image(client, "docs.test") == LIMITED
    cli.record(host="other.test")
    said = cli("log", "suggest")
    commands = said.stdout.splitlines()
    assert commands == [
        "coatcheck agent edit builder --add-action 'tool:a&b'",
        "coatcheck agent edit builder --add-action tool:write",
        "coatcheck allow api.test/mcp --agent builder --method POST --action 'tool:a&b'",
        "coatcheck allow api.test/mcp --agent builder --method POST --action tool:write",
        "coatcheck allow docs.test --agent builder --method GET,POST",
        "coatcheck secret edit API_KEY --add-action 'tool:a&b'",
        "coatcheck secret edit API_KEY --add-action tool:write",
    ]
    assert "were left out" in said.stderr
    run_in_shell(cli, commands)
    assert suggestions(cli) == []
    assert [call(client, name, secret.bearer) for name in ("write", "a&b")] == [None, None]
    assert show_image(client, "docs.test") is None
    assert call(client, "another", secret.bearer) == LIMITED
    page = client.get("http://coatcheck.internal/").body.decode()
    assert "deny api.test only for tool:erase" in page
    assert "these actions: tool:read, tool:a&b, tool:write" in page


def test_the_narrowest_actions_are_learnt_from_watched_work(cli, origin, other, serve):
    scout = Client(serve(), cli.add_agent("scout", "--watch", "--action", "push:a"))
    assert [call(scout, "read"), call(scout, "ls"), show_image(scout, "docs.test")] == [None] * 3
    cli.record(host="other.test")
    allows = suggestions(cli)
    assert allows == [
        "coatcheck allow api.test --agent scout --method POST --action tool:read --action tool:ls",
        "coatcheck allow docs.test --agent scout --method GET,POST",
        "coatcheck allow other.test --agent scout --method POST --action model:small",
    ]
    edit = "coatcheck agent edit scout --action push:a"
    limits = suggestions(cli, "--actions")
    assert limits == [f"{edit} --action tool:read --action tool:ls --action model:small"]

    assert call(scout, "*") is None
    cli.record(actions=["tool:*"])
    assert suggestions(cli, "--actions") == [f"{edit} --action model:small"]
    run_in_shell(cli, [*allows, *limits, "coatcheck agent edit scout --no-watch"])
    assert [call(scout, "read"), show_image(scout, "docs.test")] == [None] * 2
    assert call(scout, "write") == LIMITED
    assert suggestions(cli, "--actions") == []
