"""`make screenshots`: photographs the real console for the docs, after five minutes of traffic.

$SCREENSHOT_SECONDS shortens that.
"""

import json
import math
import os
import random
import time

import pytest
from selenium.webdriver.support.select import Select

from browser import Browser
from support.cli import REPOSITORY
from support.client import Client
from support.console import Console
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
dice = random.Random(7)


def answer_slowly(origin):
    @origin.answer
    def _(_request):
        time.sleep(dice.uniform(0.02, 0.14))
        return response(body=". " * 4500)


@pytest.mark.timeout(600)
def test_take_screenshots(isolated, cli, make_origin, serve, tmp_path):
    for host in (*SECRETS.values(), "docs.example.com"):
        answer_slowly(make_origin(host))
    keys = {name: cli.add_secret(name, "--host", host) for name, host in SECRETS.items()}
    cli("allow", "docs.example.com")
    cli("ask", f"{PAYMENTS}/v1/refunds", "--method", "POST")
    proxy = serve("--console", "127.0.0.1:0")
    grants = [word for name in SECRETS for word in ("--secret", name)]
    clients = {name: Client(proxy, cli.add_agent(name, *grants)) for name in {w[1] for w in WORK}}

    def work(_weight, agent, method, url, secret):
        body = {"body": "a prompt " * 400} if method == "POST" else {}
        clients[agent].request(method, f"https://{url}", secret and keys[secret].bearer, **body)

    end = time.monotonic() + int(os.environ.get("SCREENSHOT_SECONDS", "300"))
    while (left := end - time.monotonic()) > 0:
        work(*dice.choices(WORK, [job[0] for job in WORK])[0])
        time.sleep(dice.uniform(0, 0.5) * (1.15 + math.sin(left / 19)))
    for at in (2, 6, 4, 1, 7, 5, 0):
        work(*WORK[at])
    refund = json.dumps({"charge": "ch_3Qx81K", "amount": 24900, "reason": "duplicate"})
    url = f"https://{PAYMENTS}/v1/refunds"
    clients["support"].send("POST", url, keys["STRIPE_KEY"].bearer, body=refund)

    with Browser(tmp_path / "profile") as browser:
        browser.resize(1280, 900, scale=1.5)
        browser.get(Console(cli).url)
        Select(browser.one("[name=period]")).select_by_value("5")
        browser.one("button.allow:enabled")
        browser.await_text("#chain", "Log intact")
        browser.execute_script("document.activeElement.blur()")
        for scheme in ("light", "dark"):
            browser.prefer(scheme)
            assert browser.save_screenshot(str(REPOSITORY / f"docs/console-{scheme}.png"))
