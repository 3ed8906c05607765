"""Deciding on waiting requests, and timed approvals."""

import pytest
from selenium.webdriver.common.keys import Keys

from support import wait_for
from support.approvals import waiting

MARKUP = "<img/src=x/onerror=alert(1)>"
PAY = "https://api.test/pay"


@pytest.fixture(autouse=True)
def _ask(cli, agent):
    cli("ask", "api.test/pay")


def test_a_held_request_is_decided_by_a_click(cli, client, secret, origin, page):
    wire = client.send("POST", PAY, secret.bearer, body=MARKUP)
    page.await_text(".approval", f"POST {PAY}")
    assert (page.text(".approval .body"), page.text(".approval .secret")) == (MARKUP, "API_KEY")
    assert (origin.connections, page.count("img")) == ([], 1)  # The logo.
    page.await_text("#records .badge", "held")
    wait_for(lambda: page.title == "(1) coatcheck")
    page.click(".approval .allow")
    assert wire.read_response().outcome == (200, None)
    assert (origin.last.text, origin.last["Authorization"]) == (MARKUP, f"Bearer {secret.value}")
    assert cli.record(path="/pay")["decided_by"] == "console:127.0.0.1"
    page.await_text("#receipt", f"Allowed: POST {PAY}")

    wire = client.send("POST", PAY, body="again")
    page.await_text(".approval .body", "again")
    page.click_again(".approval .allow")
    page.click(".approval .deny")
    assert wire.read_response().outcome == (403, "approval_denied")
    page.await_text("#receipt", f"Denied: POST {PAY}")


def test_a_timed_approval_is_listed_and_revoked(cli, client, denied, operator, open_page):
    cli("agent", "edit", "builder", "--ask-unlisted")
    page = open_page(token=operator("approver"))
    wire = client.send("GET", "https://denied.test/")
    page.await_text(".approval", "no rule covers it")
    assert "other requests of builder go to https://denied.test:443" in page.text(".approval")
    page.click(".approval .grant")
    assert wire.read_response().outcome == (200, None)
    assert client.get("https://denied.test/more").status == 200

    [grant] = cli.json("approval", "grants")
    page.await_text("#grants", "builder may go to https://denied.test:443 · given by ann")
    assert f"{grant['expires'][11:19]} UTC" in page.text("#grants")
    page.click_again("#grants button")
    assert "revoked" not in page.text("#receipt")
    page.click("#grants button")
    page.await_text("#receipt", "is revoked")
    wait_for(lambda: not page.count("#grants"))
    client.send("GET", "https://denied.test/held")
    page.await_text(".approval", "denied.test/held")


def test_an_answer_that_is_not_delivered_shows_and_the_request_stays(
    cli, client, origin, relay, page
):
    wire = client.send("POST", PAY, body="ok")
    relay.stall(only=b"POST /v1/approvals/")
    page.click(".approval .deny")
    page.await_text(".approval", '"Deny" was not confirmed. The server does not answer.')
    assert (len(waiting(cli)), page.text("#receipt")) == (1, "")

    relay.mend()
    page.click(".approval .deny")
    assert wire.read_response().outcome == (403, "approval_denied")
    page.await_text("#receipt", "Denied")


def test_a_deny_that_comes_too_late_does_not_look_like_success(cli, client, origin, relay, page):
    wire = client.send("POST", PAY, body="ok")
    page.one(".approval")
    relay.stall(only=b"GET /v1/approvals?")
    cli("approval", "allow", waiting(cli)[0]["id"])
    assert wire.read_response().status == 200
    page.click(".approval .deny")
    page.await_text(".approval", '"Deny" was not confirmed. No request with that id')
    relay.mend()
    page.await_text(".approval", "It no longer waits")
    assert page.texts(".approval button") == ["Dismiss"]
    page.click(".outcome a")
    page.await_text("#record", "allowed")


def test_all_can_be_read_before_deciding(cli, client, secret, origin, page):
    word = "w" * 300
    body = f"{word}{chr(10) * 200}{'x' * 6000} the amount"
    client.get(f"https://api.test/{word}", secret.bearer)
    client.send("POST", f"{PAY}?{word}", {"Note": word, **secret.bearer}, body=body)
    page.await_text(".approval", "The body is long")
    page.click(".approval .more")
    page.click(".approval summary")
    assert page.text(".approval .body") == body
    assert word in page.text(".approval details")
    page.await_text("#records", word)
    page.await_text("#usage", "API_KEY")
    assert page.clipped() == []
    page.click("#records .row:last-child")
    page.await_text("#record", "Time (UTC)")
    assert page.clipped() == []


def test_the_keyboard_decides_and_a_second_enter_decides_nothing(cli, client, origin, page):
    first = client.send("POST", PAY, body="first")
    deny = page.one(".approval .deny[aria-disabled=false]")
    page.execute_script("arguments[0].focus()", deny)
    second = client.send("POST", PAY, body="second")
    third = client.send("POST", PAY, body="third")
    page.await_text("#waiting-count", "3")
    third.close()
    page.await_text("#waiting-count", "2")
    page.one(".approval:first-child .deny[aria-disabled=false]")
    assert page.switch_to.active_element == deny

    page.press(Keys.ENTER)
    assert first.read_response().outcome == (403, "approval_denied")
    page.await_text("#receipt:focus", "Denied")
    page.one(".approval .deny[aria-disabled=false]")
    page.press(Keys.ENTER)
    page.click(".approval .allow")
    assert second.read_response().status == 200


def test_a_card_that_has_just_come_or_moved_ignores_clicks(client, origin, page):
    # The test ends each card's moment itself. No other timer of the page is that long.
    page.execute_script(
        """const real = setTimeout;
        window.moments = [];
        window.setTimeout = (act, ms) => (ms === 700 ? -moments.push(act) : real(act, ms))"""
    )
    first = client.send("POST", PAY, body="first")
    page.one(".approval")
    earlier = page.execute_script("return moments.length")
    client.send("POST", PAY, body='["a\u3164\ufe01", "\u05d0", 100, 5]'.encode())
    page.await_text("#waiting-count", "2")
    page.execute_script("moments.slice(0, arguments[0]).forEach(act => act())", earlier)
    assert page.count(".approval:first-child [aria-disabled=false]") == 3
    page.execute_script("arguments[0].click()", page.one(".approval:last-child .allow"))
    assert page.count(".approval:last-child [aria-disabled=true]") == 3
    assert page.text(".outcome, #receipt") == ""

    # Nothing in a body is invisible, and a right-to-left letter does not turn round what follows.
    assert page.texts(".body")[1] == '["a\\u{3164}\\u{fe01}", "\u05d0\u200e", 100, 5]'

    page.execute_script("moments.forEach(act => act())")
    assert page.count(".approval [aria-disabled=false]") == 6
    first.close()
    page.await_text("#waiting-count", "1")
    assert page.count(".approval [aria-disabled=true]") == 3
