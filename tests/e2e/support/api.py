"""The API, as an operator's script sees it."""

import json
import subprocess
from pathlib import Path

from support.console import Console

ROLES = ("admin", "issuer", "approver", "auditor")


class Api:
    """One token's view of the console that runs on the home."""

    def __init__(self, cli, token, console=None):
        self.console = console or Console(cli)
        self.token = token

    @classmethod
    def of_new_operator(cls, cli, name, role, *options):
        return cls(cli, cli("operator", "add", name, "--role", role, *options).stdout.strip())

    def request(self, method, path, body=None, headers=None):
        """`path` follows /v1/, unless it begins with a slash. A body is bytes, or goes as JSON."""
        fields = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        content = {}
        if body is not None:
            fields["Content-Type"] = "application/json"
            content["body"] = body if isinstance(body, bytes) else json.dumps(body)
        target = path if path.startswith("/") else f"/v1/{path}"
        return self.console.request(method, target, fields | (headers or {}), **content)

    def __call__(self, method, path, body=None, headers=None, status=None):
        """The JSON of an answer that must have `status`, or else be a success."""
        answer = self.request(method, path, body, headers)
        assert answer.status == status if status else answer.status < 300, answer.text
        return answer.json() if answer.body else None


def issue_agents(issuer, proxy, count, url, wrapper=()):
    """Runs the script that has only curl and an issuer's token."""
    cli = issuer.console.cli
    given = {"SERVER": f"http://{issuer.console.authority}", "TOKEN": issuer.token}
    script = [Path(__file__).with_name("issue-agents.sh"), str(count), proxy.endpoint, url]
    subprocess.run(
        [*wrapper, *script], env=cli.bare_environment | given, cwd=cli.folder, check=True
    )
