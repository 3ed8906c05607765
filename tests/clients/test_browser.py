"""The console's page, in headless Chromium."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from browser import Browser
from support import wait_for
from support.console import Console
from support.models import APIS, JSON, Answer, anthropic_whole

MARKUP = "<img/src=x/onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def proxy(isolated, serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def page(cli, proxy, browser, witness):
    browser.get_log("browser")
    browser.get(Console(cli).url)
    yield browser
    witness.saw("the page", browser.page_source.encode())
    faults = [entry for entry in browser.get_log("browser") if entry["source"] != "network"]
    browser.get("about:blank")
    assert faults == []


def test_a_held_request_is_approved_by_a_click(cli, client, secret, origin, page):
    cli("ask", "api.test/pay")
    wire = client.send("POST", "https://api.test/pay", secret.bearer, body=MARKUP)
    page.await_text(".approval", "POST https://api.test/pay")
    assert (page.text(".approval .body"), page.text(".approval .secret")) == (MARKUP, "API_KEY")
    assert origin.connections == []
    page.one("button.allow:enabled").click()
    assert wire.read_response().outcome == (200, None)
    assert (origin.last.text, origin.last["Authorization"]) == (MARKUP, f"Bearer {secret.value}")
    assert cli.record(path="/pay")["decided_by"] == "console:127.0.0.1"

    for button, outcome in [("deny", (403, "approval_denied")), ("pass", (200, None))]:
        wire = client.send("POST", "https://api.test/pay", body=button)
        page.await_text(".approval .body", button)
        page.one(f"button.{button}:enabled").click()
        assert wire.read_response().outcome == outcome
    assert client.post("https://api.test/pay").status == 200


def test_an_unlisted_host_is_approved_for_a_time(cli, client, denied, page):
    cli("agent", "edit", "builder", "--ask-unlisted")
    wire = client.send("GET", "https://denied.test/")
    page.await_text(".approval", "no rule covers it")
    page.one("button.pass[title$='https://denied.test:443']:enabled").click()
    assert wire.read_response().outcome == (200, None)
    assert client.get("https://denied.test/more").status == 200


def test_requests_appear_as_text_and_can_be_filtered(client, secret, origin, page):
    client.get(f"https://api.test/{MARKUP}", secret.bearer)
    client.get(f"https://api.test/{secret.value}")
    page.await_text("#records", "secret_leak")
    page.await_text("#records", MARKUP)
    page.await_text("#usage", "builder\tAPI_KEY\tapi.test\t1")
    page.one("#chart rect.series-refused")
    page.await_text("#chain", "Log intact")

    page.one("[name=status]").send_keys("2xx", Keys.ENTER)
    wait_for(lambda: len(page.all("#records tr")) == 1 and "200" in page.text("#records"))
    page.one("#records tr").click()
    page.await_text("#drawer", f"GET https://api.test/{MARKUP}")
    assert len(page.all("img")) == 1  # The logo.
    page.one("#drawer-close").click()
    page.one("[name=reason]").send_keys("whim", Keys.ENTER)
    page.await_text("#problem", "Reason takes a reason")


def test_actions_tokens_and_steps_appear_as_text(cli, client, origin, page):
    cli("ask", "api.test", "--action", "model:*")
    answer = Answer(12, 3, calls=[(MARKUP, {})])
    origin.reply(headers=JSON, body=json.dumps(anthropic_whole(answer)))
    path, body = APIS["anthropic"].request(model=MARKUP)
    wire = client.send("POST", f"https://api.test{path}", JSON, body=body)
    page.await_text(".approval .line", f"model:{MARKUP}")
    page.one("button.allow:enabled").click()
    assert wire.read_response().status == 200
    cli.record(path=path)
    page.one("[name=action]").send_keys("model:*", Keys.ENTER)
    wait_for(lambda: len(page.all("#records tr")) == 1 and "200" in page.text("#records"))
    page.one("#records tr").click()
    for words in (f"model:{MARKUP}", "12 input, 3 output", f"> {MARKUP}"):
        page.await_text("#drawer", words)
    assert len(page.all("img")) == 1  # The logo.


def test_the_tab_keeps_the_token_and_nothing_else_has_it(page):
    page.await_text("#connection", "Live")
    assert ("token" in page.current_url, page.get_cookies()) == (False, [])
    page.refresh()
    page.await_text("#connection", "Live")
    page.execute_script("sessionStorage.clear()")
    page.await_text("#connection", "Locked")
    assert page.one("#locked").is_displayed()
