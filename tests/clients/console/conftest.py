"""The console's page in headless Chromium. Each test runs at a desktop's size and at a phone's."""

import pytest

from browser import SIZES, Browser
from support.console import Console
from support.relay import Relay


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(params=SIZES)
def browser(request, proxy, chromium, witness):
    chromium.resize(request.param)
    chromium.get_log("browser")
    yield chromium
    witness.saw("the page", chromium.page_source.encode())
    faults = [entry for entry in chromium.get_log("browser") if entry["source"] != "network"]
    chromium.execute_script("if (location.host) sessionStorage.clear()")
    chromium.get("about:blank")
    assert faults == []


@pytest.fixture
def proxy(isolated, serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def console(cli, proxy):
    return Console(cli)


@pytest.fixture
def relay(console):
    """It stands between the page and the console."""
    with Relay(console.address) as relay:
        yield relay


@pytest.fixture
def open_page(request, console, browser):
    """open_page(VIEW) follows the console's link, or else signs in with an operator's token."""
    has_relay = "relay" in request.fixturenames
    root = f"http://{request.getfixturevalue('relay').endpoint if has_relay else console.authority}"

    def open_page(view="", token=None):
        browser.get(f"{root}/?{view}" if token else f"{root}/?token={console.token}&{view}")
        if token:
            browser.one("#token").send_keys(token, "\n")
        browser.await_text("#connection", "Live")
        return browser

    return open_page


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def operator(cli):
    """operator(ROLE) adds ann, and returns her token."""
    return lambda role: cli("operator", "add", "ann", "--role", role).stdout.strip()
