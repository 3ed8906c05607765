"""Runs a client into a refusal and then for real, and holds docs/clients.md to what it showed."""

import functools
import re

from support.aws import add_key
from support.cli import REPOSITORY
from support.client import Client
from support.wire import response

HOST = "api.test"
REASON = "rule_denied"
PAGE = REPOSITORY / "docs/clients.md"


def documented():
    """Each client in the page's table, and what it is said to show on a refusal."""
    row = re.compile(r"^\| (.+?) \|.*\| (Message|Reason|Status|Nothing) \|$", re.MULTILINE)
    rows = row.findall(PAGE.read_text())
    return {client.replace("`", ""): shown for client, shown in rows}


def shown_in(output, refusals):
    if f"coatcheck: {REASON}: " in output and any(record["id"] in output for record in refusals):
        return "Message"
    if REASON in output:
        return "Reason"
    return "Status" if re.search(r"(?<![\w.:-])403\b", output) else "Nothing"


def serve_files(origin, authorization, files):
    """Serves a body, or (type, body), for each path to those who have the real credential."""

    @origin.answer
    def answer(request):
        if request["Authorization"] != authorization:
            return response(401, {"WWW-Authenticate": 'Basic realm="files"'}, body="")
        content = files.get(request.target.partition("?")[0])
        if content is None:
            return response(404, body="")
        kind, body = content if type(content) is tuple else ("application/octet-stream", content)
        return response(200, {"Content-Type": kind}, body=body)


class Trial:
    def __init__(self, cli, serve):
        self.cli = cli
        self.folder = cli.folder
        self.env_options = []
        self._serve = serve

    def grant(self, variable, preset=None, agent_options=()):
        """Registers a secret for api.test, and an agent that holds it."""
        options = ["--preset", preset] if preset else []
        self._name = variable
        secret = self.cli.add_secret(variable, "--host", HOST, *options)
        self._agent = self.cli.add_agent("builder", "--secret", variable, *agent_options)
        return secret

    def grant_preset(self, variable, preset, *options):
        """Registers a secret for the preset's own hosts, and an agent that holds it."""
        self._name = variable
        self.cli.add_secret(variable, "--preset", preset, *options)
        self._agent = self.cli.add_agent("builder", "--secret", variable)

    def grant_aws(self, *options):
        """Registers an AWS key with the preset, and an agent that holds it."""
        self._name = "AWS"
        key = add_key(self.cli, "--preset", "aws", *options, name=self._name)
        self._agent = self.cli.add_agent("builder", "--secret", self._name)
        return key

    def grant_value(self, value, *options):
        """Registers a secret with this value, and an agent that holds it."""
        self._name = "KEY"
        self.cli.add_secret(self._name, *options, value=value)
        self._agent = self.cli.add_agent("builder", "--secret", self._name)

    @functools.cached_property
    def _client(self):
        client = Client(self._serve(), self._agent)
        client.env_options = self.env_options
        return client

    def shell(self, script, status=0):
        """Runs a script as the agent, with what `coatcheck env` gives."""
        return self._client.run("sh", "-ec", script, status=status)

    def run(self, client, script, refusing=HOST):
        """The script must fail while a rule denies it, and then work. Returns what it printed."""
        self.cli("deny", refusing)
        refused = self.shell(script, status=None)
        output = (refused.stdout + refused.stderr).decode(errors="replace")
        print(output)  # pytest shows it with a failure.
        self.cli.record(reason=REASON)
        assert refused.returncode != 0
        assert shown_in(output, self.cli.records(reason=REASON)) == documented()[client]

        (rule,) = self.cli.json("rule", "list")
        self.cli("rule", "rm", rule["id"])
        printed = self.shell(script).stdout.decode()
        self.cli.record(verdict="allowed", secrets=[self._name])
        return printed
