"""`make screenshots`: photographs the real console for the docs, after five minutes of traffic.

$SCREENSHOT_SECONDS shortens that.
"""

import json
import math
import os
import random
import time

import pytest

from browser import Browser
from support import wait_for
from support.approvals import waiting
from support.cli import REPOSITORY
from support.client import Client
from support.console import Console
from support.models import APIS, JSON, Answer, Provider
from support.wire import response

MODEL, CODE, PAYMENTS = "api.anthropic.com", "api.github.com", "api.stripe.com"
SECRETS = {"ANTHROPIC_API_KEY": MODEL, "GITHUB_TOKEN": CODE, "STRIPE_KEY": PAYMENTS}
# Weight, agent, method, URL, secret.
WORK = [
    (30, "builder", "POST", f"{MODEL}/v1/messages", "ANTHROPIC_API_KEY"),
    (14, "reviewer", "POST", f"{MODEL}/v1/messages", "ANTHROPIC_API_KEY"),
    (12, "builder", "GET", f"{CODE}/repos/acme/shop/issues/412", "GITHUB_TOKEN"),
    (9, "reviewer", "GET", f"{CODE}/repos/acme/shop/pulls/418/files", "GITHUB_TOKEN"),
    (5, "support", "GET", f"{PAYMENTS}/v1/charges?limit=10", "STRIPE_KEY"),
    (10, "builder", "GET", "docs.example.com/guide/webhooks", None),
    (4, "builder", "POST", "telemetry.example.net/v1/events", None),
    (1, "reviewer", "POST", "docs.example.com/feedback", "GITHUB_TOKEN"),
]
CALLS = [
    ("Bash", {"command": "npm test -- checkout"}),
    ("Read", {"file_path": "src/cart/total.ts"}),
    ("Edit", {"file_path": "src/cart/total.ts", "old_string": "floor", "new_string": "round"}),
]
dice = random.Random(7)


def answer_slowly(origin):
    @origin.answer
    def _(_request):
        time.sleep(dice.uniform(0.02, 0.14))
        return response(body=". " * 4500)


def think(_asked):
    time.sleep(dice.uniform(0.05, 0.3))
    tokens = dice.randrange(200, 2400), dice.randrange(40, 700), dice.randrange(9000, 30000)
    return Answer(*tokens, cache_write=dice.choice([0, 0, 900]), calls=[dice.choice(CALLS)])


@pytest.mark.timeout(600)
def test_take_screenshots(isolated, cli, make_origin, serve, tmp_path):
    make_origin(MODEL, kind=Provider).says = think
    for host in (CODE, PAYMENTS, "docs.example.com"):
        answer_slowly(make_origin(host))
    keys = {name: cli.add_secret(name, "--host", host) for name, host in SECRETS.items()}
    cli("allow", "docs.example.com")
    cli("ask", f"{PAYMENTS}/v1/refunds", "--method", "POST")
    proxy = serve("--console", "127.0.0.1:0")
    grants = ["--record", "steps", *(word for name in SECRETS for word in ("--secret", name))]
    clients = {name: Client(proxy, cli.add_agent(name, *grants)) for name in {w[1] for w in WORK}}

    def work(_weight, agent, method, url, secret):
        prompt = APIS["anthropic"].request(model="claude-sonnet-4-5", system="Be brief. " * 400)[1]
        body = {"body": prompt} if method == "POST" else {}
        headers = JSON | (keys[secret].bearer if secret else {})
        clients[agent].request(method, f"https://{url}", headers, **body)

    end = time.monotonic() + int(os.environ.get("SCREENSHOT_SECONDS", "300"))
    while (left := end - time.monotonic()) > 0:
        work(*dice.choices(WORK, [job[0] for job in WORK])[0])
        time.sleep(dice.uniform(0, 0.5) * (1.15 + math.sin(left / 19)))
    for at in (2, 6, 4, 1, 7, 5, 0):
        work(*WORK[at])
    refund = json.dumps({"charge": "ch_3Qx81K", "amount": 24900, "reason": "duplicate"})
    url = f"https://{PAYMENTS}/v1/refunds"
    client = clients["support"]

    token = cli("operator", "add", "ann", "--role", "admin").stdout.strip()
    root = f"http://{Console(cli).authority}"
    with Browser(tmp_path / "profile") as browser:

        def photograph(name, view, size, scheme):
            browser.resize(size, scale=1.5)
            browser.prefer(scheme)
            browser.get(f"{root}/?token={token}&{view}")
            browser.await_text("#chain", "Log intact")
            browser.one(".chart rect")
            wait_for(lambda: not browser.count(".approval [aria-disabled=true]"))
            assert browser.save_screenshot(str(REPOSITORY / f"docs/console-{name}.png"))

        photograph("agent", "page=agent&agent=builder&since=5m", "desktop", "light")
        client.send("POST", url, keys["STRIPE_KEY"].bearer, body=refund)
        waiting(cli)
        for scheme in ("light", "dark"):
            photograph(scheme, "since=5m", "desktop", scheme)
        photograph("phone", "since=5m", "phone", "light")
