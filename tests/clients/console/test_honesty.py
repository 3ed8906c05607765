"""The page says when it is out of date, and when the server takes no requests."""

import datetime
import re

from support import wait_for
from support.approvals import waiting


def seconds_since(page, label):
    """How long ago the time is that the page's state names."""
    page.await_text("#connection", f"{label} since")
    clock = re.search(r"(\d\d:\d\d:\d\d) UTC", page.text("#connection"))[1]
    return (datetime.datetime.utcnow() - datetime.datetime.strptime(clock, "%H:%M:%S")).seconds


def test_a_stall_is_told_and_then_forgotten(cli, client, origin, relay, page):
    cli("ask", "api.test/pay")
    relay.stall()
    client.send("POST", "https://api.test/pay", body="ok")
    assert 2 <= seconds_since(page, "Stale") < 60
    assert "requests may be waiting" in page.text("#warning")
    wait_for(lambda: page.title == "(stale) coatcheck")
    relay.mend()
    page.await_text(".approval", "/pay")
    page.await_text("#connection", "Live")
    assert page.count("#warning") == 0


def test_one_stalled_connection_is_enough(client, origin, relay, page):
    page.await_text("#records", "builder")
    relay.stall(only=b"GET /v1/log?")
    client.get("https://api.test/late")
    page.await_text("#connection", "Stale since")
    relay.mend()
    page.await_text("#records", "/late")


def test_a_view_whose_first_reading_stalls(relay, page):
    page.await_text("#records", "add")
    page.one("#traffic-totals div")
    page.execute_script(  # This shortens the patience with a first reading.
        "const real = setTimeout; setTimeout = (act, ms) => real(act, ms > 10000 ? 1000 : ms)"
    )
    relay.stall(only=b"GET /v1/log/0")
    page.execute_script(
        "history.pushState(null, '', arguments[0]); dispatchEvent(new Event('popstate'))",
        f"?run={'0' * 26}",
    )
    # What the earlier view had does not pass for the run's.
    wait_for(lambda: not page.count("#traffic-totals div, #list-note"))
    page.await_text("#connection", "Stale since")
    relay.mend()
    page.await_text("#problem", "No record has this id")


def test_a_stalled_check_of_the_log_can_be_repeated(relay, open_page):
    relay.stall(only=b"GET /v1/log/verify")
    page = open_page()
    page.await_text("#chain", "Checking")
    wait_for(lambda: relay.has_dropped)
    relay.mend()
    page.click("#chain")
    page.click("#check-again")
    page.await_text("#chain", "Log intact")


def test_a_drain_and_a_restart_are_told(cli, client, origin, operator, console, serve, open_page):
    cli("ask", "api.test/pay")
    page = open_page(token=operator("approver"))
    wire = client.send("POST", "https://api.test/pay", body="ok")
    waiting(cli)
    client.proxy.process.terminate()
    assert seconds_since(page, "Stopping") < 60
    page.click(".approval .allow")
    assert wire.read_response().status == 200
    client.proxy.finish()
    assert seconds_since(page, "Stale") < 60
    serve("--console", console.authority)
    page.await_text("#connection", "Live")


def test_a_link_ends_with_its_server(proxy, console, serve, page):
    proxy.stop()
    serve("--console", console.authority)
    page.await_text("#sign-in", "Signed out since")
    assert (page.text("#connection"), page.count("#content")) == ("Signed out", 0)
    assert page.title == "(signed out) coatcheck"


def test_a_server_that_refuses_requests_is_not_live(cli, page):
    audit = cli.home / "audit"
    audit.rename(cli.home / "aside")
    audit.touch()
    page.await_text("#warning", "Requests fail: the audit log cannot be written")
    page.await_text("#warning", "may be out of date")  # Nor can the log be read.
    assert "Requests fail" in page.text("#warning")
    assert "Refusing since" in page.text("#connection")
    audit.unlink()
    (cli.home / "aside").rename(audit)
    wait_for(lambda: page.text("#connection") == "Live")
