"""Real clients that log in, against a mock of their vendor."""

import json
import secrets
import urllib.parse

from support.client import Client
from support.wire import response

FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
JSON = {"Content-Type": "application/json", "X-OAuth-Scopes": "repo, read:org, gist"}


def test_gh_logs_in_by_device_flow_and_keeps_a_placeholder(trial, cli, make_origin, serve, witness):
    token = witness.guard("gho_" + secrets.token_hex(18))
    github, api = make_origin("github.com"), make_origin("api.github.com")
    device = {
        "device_code": "1234",
        "user_code": "ABCD-EFGH",
        "verification_uri": "https://github.com/login/device",
        "interval": 0,
        "expires_in": 900,
    }
    issued = {"access_token": token, "token_type": "bearer", "scope": "repo"}
    answers = iter([device, {"error": "authorization_pending"}, issued])
    github.answer(lambda _: response(200, FORM, body=urllib.parse.urlencode(next(answers))))

    @api.answer
    def answer(request):
        if request["Authorization"] != f"token {token}":
            return response(401, JSON, body='{"message":"Bad credentials"}')
        return response(200, JSON, body=json.dumps({"data": {"viewer": {"login": "builder"}}}))

    cli("capture", "--preset", "github")
    cli("allow", "github.com")
    cli("allow", "api.github.com")
    agent, proxy = cli.add_agent("builder"), serve()
    Client(proxy, agent).run("env", "BROWSER=true", "gh", "auth", "login", "--web")
    assert "gho_coatcheck" in (cli.user_home / ".config/gh/hosts.yml").read_text()
    proxy.stop()

    shown = Client(serve(), agent).run("gh", "api", "user", "--jq", ".data.viewer.login")
    assert shown.stdout == b"builder\n"
