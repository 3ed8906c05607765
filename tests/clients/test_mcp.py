"""The official MCP SDK's client and server, with rules on tools between them."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.approvals import waiting


@pytest.fixture
def tools_run(trial, authority, routes):
    """Serves api.test. tools_run() stops the server, and lists the tools that it ran."""
    environment = trial.cli.bare_environment
    process = subprocess.Popen(
        ["node", f"{environment['PROGRAMS']}/mcp_origin.cjs", authority.issue("api.test")],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )

    def stop():
        process.kill()
        return process.communicate()[0].split()

    routes.append(f"api.test:443:127.0.0.1:{int(process.stdout.readline())}")
    trial.grant("API_KEY")
    yield stop
    if process.returncode is None:
        stop()


def call(trial, path, *tools):
    script = f'node "$PROGRAMS/mcp_call.cjs" https://api.test{path} {" ".join(tools)}'
    return [json.loads(line) for line in trial.shell(script).stdout.splitlines()]


def text_of(result):
    return result["content"][0]["text"]


def test_a_refusal_is_a_result_that_a_model_can_read(trial, tools_run):
    trial.cli("allow", "api.test", "--action", "tool:read_*")
    refused, allowed = call(trial, "/mcp", "delete_note", "read_note")
    assert refused["isError"]
    assert "action_not_allowed" in text_of(refused)
    assert "tool:delete_note" in text_of(refused)
    assert text_of(allowed) == "ran read_note"

    refused, allowed = call(trial, "/sse", "delete_note", "read_note")
    assert "action_not_allowed" in refused["thrown"]
    assert text_of(allowed) == "ran read_note"
    assert tools_run() == ["read_note", "read_note"]


def test_an_ask_holds_only_its_tool(trial, tools_run):
    trial.cli("ask", "api.test", "--action", "tool:delete_*")
    trial.shell("true")  # This starts the proxy.
    with ThreadPoolExecutor() as pool:
        results = pool.submit(call, trial, "/mcp", "read_note", "delete_note", "delete_note")
        for decision in ("deny", "allow"):
            (held,) = waiting(trial.cli)
            assert held["actions"] == ["tool:delete_note"]
            trial.cli("approval", decision, held["id"])
            trial.cli.record(id=held["id"])
        read, denied, approved = results.result()
    assert (text_of(read), text_of(approved)) == ("ran read_note", "ran delete_note")
    assert denied["isError"]
    assert "approval_denied" in text_of(denied)
    assert tools_run() == ["read_note", "delete_note"]
