"""Signing in, the controls of each role, the page of one agent or run, and accessibility."""

import json
import shlex
import subprocess

import pytest
from selenium.webdriver.common.keys import Keys

from support import wait_for
from support.approvals import waiting
from support.models import APIS, JSON, Answer, Provider, ask

TOOL_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "search"}}


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Provider)


@pytest.fixture
def pending(cli, client, origin, other):
    """One request waits, and one timed approval is in force."""
    cli("ask", "other.test")
    cli("ask", "api.test/pay")
    wire = client.send("GET", "https://other.test/")
    cli("approval", "allow", waiting(cli)[0]["id"], "--for", "1h")
    wire.read_response()
    client.send("POST", "https://api.test/pay", body="{}")


def test_each_role_sees_only_its_controls(cli, pending, operator, open_page):
    page = open_page("page=agent&agent=builder", token=operator("auditor"))
    deciding = ["Deny", "Allow for 15m", "Allow once", "Revoke"]
    for role, controls in [
        ("auditor", []),
        ("approver", deciding),
        ("admin", [*deciding, "Pause builder"]),
    ]:
        cli("operator", "edit", "ann", "--role", role)
        page.await_text("#operator", f"ann ({role})")
        for part in (".approval", "#grants li", "#subject-facts dl"):
            page.one(part)
        assert page.texts(":is(#waiting, #grants, #subject) button") == controls

    cli("operator", "edit", "ann", "--role", "issuer")
    page.await_text("#sign-in", "ann is an issuer")
    assert page.count("#content") == 0
    for token, words in [("wrong", "The token is unknown"), ("é", "That is not a token")]:
        page.one("#token").send_keys(token, Keys.ENTER)
        page.await_text("#sign-in", words)


def test_an_agents_page_has_its_steps_and_pauses_it(
    cli, client, secret, origin, other, operator, open_page
):
    cli("agent", "edit", "builder", "--record", "steps")
    cli("deny", "other.test", "--action", "push:main")
    origin.says = Answer(1200, 80, cache_read=5000, calls=[("Bash", {"command": "git push"})])
    ask(client, "anthropic", secret.bearer)
    client.post("https://other.test/mcp", JSON, body=json.dumps(TOOL_CALL))
    client.get("https://other.test/no-step")
    for branch in ("main", "agent/fix"):
        line = f"{'0' * 40} {'1' * 40} refs/heads/{branch}\0report-status"
        kind = {"Content-Type": "application/x-git-receive-pack-request"}
        body = f"{len(line) + 4:04x}{line}0000"
        client.post("https://other.test/app.git/git-receive-pack", kind, body=body)
    origin.says = Answer(300, 20)
    ask(client, "anthropic", secret.bearer)

    page = open_page(token=operator("admin"))
    page.click("#records [href*='page=agent']")
    page.one("#subject-title:focus")
    wait_for(lambda: page.count("#steps li") == 5 and "300 input" in page.text("#steps"))
    expected = [
        ("model:scripted", "1,200 input, 80 output", '> Bash {"command"'),
        ("tool:search", "allowed"),
        ("push:main", "denied"),
        ("push:agent/fix", "allowed"),
        ("model:scripted",),
    ]
    for step, wanted in zip(page.texts("#steps li"), expected, strict=True):
        assert all(words in step for words in wanted), step
    page.await_text("#tokens-totals", "Input\n1,500")
    assert "Cache read\n5,000" in page.text("#tokens-totals")
    assert page.all("#tokens-chart rect.blue")
    assert page.clipped() == []

    page.click("#pause-agent")
    page.await_text("#subject-facts", "paused")
    assert client.get("https://api.test/").outcome == (403, "agent_paused")
    assert cli.record(kind="change", name="builder")["actor"] == "ann"
    page.await_text("#pause-outcome", "You paused builder at")
    page.click_again("#pause-agent")
    assert page.count("#pause-agent[aria-disabled=false]") == 1
    assert "You paused" in page.text("#pause-outcome")
    page.click("#pause-agent")
    page.await_text("#subject-facts", "active")
    assert ask(client, "anthropic").status == 200


def test_a_runs_page_has_only_that_run(cli, secret, origin, authority, routes, operator, open_page):
    path, body = APIS["anthropic"].request()
    call = (
        f"curl -s https://api.test{path} -H 'Content-Type: application/json' -d {shlex.quote(body)}"
    )
    options = ["--secret", "API_KEY", "--upstream-ca", authority.file, "--connect-to", routes[0]]
    work = cli.folder / "work"
    work.mkdir()
    cli("run", *options, "--", "sh", "-c", call, cwd=work)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with cli.start(
        "run", *options, "--", "sh", "-c", f"{call}; read _; {call}; exit 3", cwd=work, **pipes
    ) as run:
        wait_for(lambda: len(cli.records(verdict="allowed")) == 2)
        page = open_page(f"record={cli.records()[-1]['id']}", token=operator("admin"))
        page.click("#record [href*='?run=']")
        page.await_text("#subject", "No end is recorded")
        page.await_text("#tokens-totals", "Input\n10")
        page.click("#pause-agent")
        page.await_text("#subject-facts", "paused")
        run.communicate(b"\n")
    page.await_text("#subject", "with status 3")
    page.await_text("#steps", "end with status 3")
    assert "agent_paused" in page.text("#steps")
    assert (page.count("#steps li"), page.count("#pause-agent")) == (4, 0)


def test_axe_finds_no_serious_fault(client, secret, pending, console, operator, browser, open_page):
    ask(client, "anthropic", secret.bearer)
    refusal = client.get("https://nowhere.test/")["Coatcheck-Id"]
    browser.get(f"http://{console.authority}/?token=wrong")
    browser.await_text("#sign-in", "unknown")
    assert browser.accessibility_faults() == []

    page = open_page(token=operator("admin"))
    for view, shown in [
        ("", "#usage tr"),
        (f"record={refusal}", ".integrity"),
        ("page=agent&agent=builder&since=2h", "#steps li"),
        ("host=api", "#hint a"),
        ("status=soon", "#problem"),
    ]:
        page.get(f"http://{console.authority}/?{view}")
        for part in (shown, "#grants li", ".approval .allow[aria-disabled=false]"):
            page.one(part)
        assert page.accessibility_faults() == []
    page.click("#chain")
    assert page.accessibility_faults() == []
    page.press(Keys.ESCAPE)
    client.proxy.kill()
    page.one("#warning")
    assert page.accessibility_faults() == []
