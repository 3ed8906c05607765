"""Finding records: the address, look-up, paging, periods, filters and the keyboard."""

import datetime
import json
import re
import threading
import urllib.parse

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from support import PATIENCE, wait_for
from support.client import Client
from support.clock import Clock
from support.models import APIS, JSON, Answer, anthropic_whole
from support.wire import request, response

MARKUP = "<img/src=x/onerror=alert(1)>"


def view_of(page):
    return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(page.current_url).query))


def numbers(page):
    """Of the listed requests that `send_many` made, from the top."""
    return [int(number) for number in re.findall(r"/n/(\d+)", page.text("#records"))]


def send_many(client, span):
    with client.tunnel() as wire:
        for number in span:
            wire.send(request("GET", f"/n/{number}", "api.test"))
            assert wire.read_response().status == 200


def await_numbers(page, newest, oldest):
    wanted = list(range(newest, oldest - 1, -1))
    wait_for(lambda: numbers(page) == wanted, f"requests {newest} to {oldest}")


def total(page, label="Requests"):
    found = re.search(rf"{label}\n([\d,]+)", page.text("#traffic-totals div"))
    return found and int(found[1].replace(",", ""))


@pytest.fixture
def clock(cli):
    """Ask for it before `client`."""
    return Clock(cli)


def test_the_view_and_the_record_are_in_the_address(cli, client, origin, operator, console, page):
    client.get(f"https://api.test/{MARKUP}")
    refusal = client.get("https://nowhere.test/")["Coatcheck-Id"]
    page.await_text("#records", MARKUP)
    Select(page.one("[name=verdict]")).select_by_value("refused")
    Select(page.one("#period")).select_by_value("6h")
    page.one("#records .row:only-child [href*='since=6h']")
    page.click("#records .row .wide")
    page.await_text("#record", "https://nowhere.test")
    address = page.current_url
    assert view_of(page) == {"verdict": "refused", "since": "6h", "record": refusal}
    assert (console.token in address, page.get_cookies(), page.count("img")) == (False, [], 1)

    def shows_the_view():
        page.await_text("#record", refusal)
        page.await_text("#records", "host_not_allowed")
        assert page.count("#records tr") == 1
        assert page.one("#period").get_attribute("value") == "6h"

    page.refresh()
    shows_the_view()
    page.back()
    wait_for(lambda: not page.count("#record"))
    page.back()
    page.back()
    page.await_text("#records", MARKUP)
    assert (view_of(page), page.one("[name=verdict]").get_attribute("value")) == ({}, "")

    # A colleague's tab has no token.
    page.click("#sign-out")
    page.one("#token")
    page.get(address)
    page.one("#token").send_keys(operator("auditor"), Keys.ENTER)
    shows_the_view()
    assert page.current_url == address


def test_a_record_is_looked_up_by_the_id_in_a_refusal(clock, client, page):
    clock.set(days=-40)
    refusal = client.get("http://nowhere.test/old")
    clock.set(days=0)
    page.type("#look-up-id", f"Coatcheck-Id: {refusal['Coatcheck-Id'].upper()}", Keys.ENTER)
    page.await_text("#record", "host_not_allowed")
    page.click("#record-body > p:last-child a")
    page.await_text("#records tr:first-child", "nowhere.test")

    for text, words in [("0" * 26, "No record has this id"), ("verify", "not a record's id")]:
        page.type("#look-up-id", text, Keys.ENTER)
        page.await_text("#record", words)
        page.press(Keys.ESCAPE)
        wait_for(lambda: "record" not in view_of(page))


def test_pages_lead_to_every_record_once(client, origin, open_page):
    send_many(client, range(450))
    page = open_page("method=GET")
    await_numbers(page, 449, 250)
    page.click("#older")
    await_numbers(page, 249, 50)
    page.click("#older")
    await_numbers(page, 49, 0)
    page.refresh()
    await_numbers(page, 49, 0)
    assert page.one("#older").get_attribute("aria-disabled") == "true"
    page.click("#newer")
    await_numbers(page, 249, 50)
    page.click("#pause")
    await_numbers(page, 449, 250)


def test_a_paused_list_stays_while_the_rest_goes_on(clock, cli, client, origin, open_page):
    send_many(client, range(3))
    page = open_page("method=GET&since=7d")
    await_numbers(page, 2, 0)
    page.click("#pause")
    page.await_text("#list-note", "Paused")
    send_many(client, range(3, 10))
    wait_for(lambda: total(page) == 10)
    assert numbers(page) == [2, 1, 0]

    # A time without its day is today's, so after midnight none may be left from yesterday.
    page.await_text("#chain", "Log intact")
    checked = page.text("#chain")
    clock.set(days=1, seconds=600)
    page.await_text("#records tr:first-child .time", cli.record(path="/n/2")["time"][:10])
    wait_for(lambda: page.text("#chain") != checked)
    page.click("#pause")
    await_numbers(page, 9, 0)


def test_periods_agree_with_the_command_and_are_chosen_on_the_chart(
    clock, cli, client, origin, open_page
):
    # The server's clock is hours from the browser's. One request is a hair inside each period.
    ahead = 5 * 3600
    for minutes_ago, span in [(361, [0]), (359, [1]), (61, [2]), (59.3, [3]), (30, [4, 5])]:
        clock.set(seconds=ahead - int(minutes_ago * 60))
        send_many(client, span)
    clock.set(seconds=ahead)
    page = open_page("method=GET")
    for since, count in [("6h", 5), ("1h", 3)]:
        Select(page.one("#period")).select_by_value(since)
        wait_for(lambda count=count: total(page) == count)
        assert cli.json("log", "stats", "--since", since)[0]["requests"] == count
    await_numbers(page, 5, 3)
    assert cli.record(path="/n/5")["time"][11:19] in page.texts("#records .time")[0]
    shown = re.search(r"(\d\d:\d\d:\d\d) UTC", page.text("#traffic-note"))[1]
    behind = clock.now() - datetime.datetime.strptime(shown, "%H:%M:%S")
    assert (behind.seconds + 5) % 86400 < 60

    page.drag("#traffic-chart", 0.4, 0.7)
    await_numbers(page, 5, 4)
    wait_for(lambda: total(page) == 2)
    chosen = view_of(page)
    stats = cli.json("log", "stats", "--since", chosen["since"], "--until", chosen["until"])
    assert stats[0]["requests"] == 2
    page.type("[name=since]", cli.record(path="/n/2")["time"][:16].replace("T", " "), Keys.ENTER)
    await_numbers(page, 5, 2)


def test_filters_suggest_what_the_log_holds_and_say_what_is_wrong(client, origin, other, page):
    client.get("https://api.test/")
    client.get("https://other.test/")
    page.await_text("#records", "other.test")
    page.type("[name=host]", "the")
    offered = "return [...document.querySelector('[name=host]').list.options].map(o => o.value)"
    wait_for(lambda: page.execute_script(offered) == ["other.test"])
    page.press(Keys.ENTER)
    page.await_text("#hint", 'For the host "the", did you mean other.test?')
    assert page.count("#list-empty") == 1
    page.click("#hint a")
    wait_for(lambda: page.count("#records tr") == 1 and not page.count("#hint"))

    for name, text, words in [
        ("status", "soon", "Status takes an HTTP status"),
        ("reason", "whim", "Reason takes a reason"),
        ("host", "a b", "Host takes a pattern"),
    ]:
        page.click("#clear")
        page.await_text("#records", "api.test")
        page.type(f"[name={name}]", text, Keys.ENTER)
        page.await_text("#problem", words)
        page.one(f"[name={name}][aria-invalid=true]")
        # What an earlier filter found is not left to pass for this one's.
        wait_for(lambda: not page.count("#records tr, #traffic-totals"))
        assert page.text("#connection") == "Live"


def test_odd_addresses_and_a_flood(cli, client, open_page):
    def flood():
        for number in range(120):
            client.get(f"http://n{number}.test/")
        return [record["count"] for record in cli.records() if record.get("count", 0) > 1]

    folded = wait_for(flood)[-1]
    page = open_page("since=1970-01-01&until=9999-12-31")
    page.await_text("#records", f"First of {folded:,} requests: GET n")
    wait_for(lambda: total(page))
    open_page("agent=%00").await_text("#problem", "A parameter holds a NUL.")
    assert open_page("page=agent&agent=%E2%80%AEab").title == r"Agent \u{202e}ab · coatcheck"


def test_actions_tokens_and_steps_appear_as_text(cli, client, secret, origin, open_page):
    origin.reply(
        headers=JSON, body=json.dumps(anthropic_whole(Answer(12, 3, calls=[(MARKUP, {})])))
    )
    path, body = APIS["anthropic"].request(model=MARKUP)
    client.post(f"https://api.test{path}", JSON | secret.bearer, body=body)
    page = open_page("action=model:*")
    wait_for(lambda: page.text("#usage td").split() == ["builder", "API_KEY", "api.test", "1"])
    page.click("#records .row .wide")
    for words in (f"model:{MARKUP}", "12 input, 3 output", f"> {MARKUP}"):
        page.await_text("#record", words)
    assert page.count("img") == 1  # The logo.


def test_an_altered_record_is_marked(cli, agent, origin, serve, open_page):
    earlier = serve()
    for path in ("/kept", "/stolen", "/to-be-no-text"):
        Client(earlier, agent).get(f"https://api.test{path}")
        earlier.stop()
        earlier = serve()
    page = open_page(f"record={cli.record(path='/stolen')['id']}")
    page.await_text(".integrity", "Signed")
    page.press(Keys.ESCAPE)
    page.await_text("#chain", "Log intact")

    for old, new in [(b'"/to-be-no-text"', b'{"toString":100}'), (b"/stolen", b"/benign")]:
        [file] = [p for p in (cli.home / "audit").glob("*.jsonl") if old in p.read_bytes()]
        with file.open("r+b") as log:
            log.seek(log.read().index(old))
            log.write(new)
    page.await_text("#records", "/benign")
    page.click(f"#records [href*={cli.record(path='/benign')['id'][10:]!r}]")
    page.await_text(".integrity.problem", "Altered")
    page.press(Keys.ESCAPE)
    page.await_text("#chain", "Log damaged")
    page.click("#chain")
    page.click("#check .problem a")
    page.await_text("#record", "/benign")
    open_page(f"record={cli.record(path='/kept')['id']}").await_text(".integrity", "Signed")


def test_the_focus_is_plain_and_stays(client, origin, open_page):
    def focus():
        return page.execute_script(
            """const e = document.activeElement, style = getComputedStyle(e);
            const row = e.closest(".row")?.innerText.match(/\\/n\\/\\d+/)[0];
            return [row ?? e.id, style.outlineStyle, parseFloat(style.outlineWidth) >= 2]"""
        )

    answers = {path: threading.Event() for path in ("/n/0", "/n/1")}

    @origin.answer
    def _(asked):
        assert asked.target not in answers or answers[asked.target].wait(4 * PATIENCE)
        return response(body="ok")

    for path in answers:
        client.send("GET", f"https://api.test{path}")
    page = open_page("host=api.test")
    wait_for(lambda: page.text("#records").count("incomplete") == 2)
    page.execute_script("arguments[0].focus()", page.one("#pause"))
    page.press(Keys.TAB)
    row = focus()[0]
    assert focus() == [row, "solid", True]
    # Its row changes, and another comes above it.
    answers[row].set()
    send_many(client, [2])
    wait_for(lambda: page.text("#records").count("allowed") == 2)
    assert focus() == [row, "solid", True]

    # So does the next, while its record is open.
    page.press(Keys.TAB, Keys.TAB)
    row = focus()[0]
    page.press(Keys.ENTER)
    page.await_text("#record", row)
    answers[row].set()
    wait_for(lambda: page.text("#records").count("allowed") == 3)
    page.press(Keys.ESCAPE)
    wait_for(lambda: "record" not in view_of(page))
    assert focus() == [row, "solid", True]

    # The list would rather pause than drop that row.
    send_many(client, range(3, 250))
    page.await_text("#list-note", "Paused")
    assert focus() == [row, "solid", True]
