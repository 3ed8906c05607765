"""What a refusal says, in which form, and what coatcheck.internal tells an agent."""

import re
import shlex
from xml.etree import ElementTree

import pytest

from support.client import Client
from support.wire import request

DENIED = "https://denied.test/"
INTERNAL = "http://coatcheck.internal/"


def advice_in(text):
    return shlex.split(re.search(r"coatcheck (allow .*)", text)[1])


def test_a_refusal_names_its_reason_in_the_phrase_the_headers_and_the_log(cli, client, denied):
    reply = client.get(DENIED)
    assert "host_not_allowed" in reply.start.lower().replace(" ", "_")
    assert reply["Content-Type"].startswith("text/plain")
    record = cli.record(id=reply["Coatcheck-Id"])
    assert (record["verdict"], record["reason"]) == ("refused", "host_not_allowed")
    assert (record["agent"], record["host"], record["status"]) == ("builder", "denied.test", 403)
    assert denied.connections == []


@pytest.mark.parametrize("path", ["", "a/b?c=d", "it's/$(id)/`id`;x"])
def test_following_the_advice_lets_the_request_pass(cli, client, denied, path):
    cli(*advice_in(client.post(DENIED + path, body="").text))
    assert client.post(DENIED + path, body="").status == 200


def test_the_advice_covers_an_unusual_scheme_and_port(cli, agent, plain, routes, serve):
    routes.append(f"odd.test:8080:{plain.endpoint}")
    client = Client(serve(), agent)
    cli(*advice_in(client.get("http://odd.test:8080/").text))
    assert client.get("http://odd.test:8080/").status == 200


def test_a_refusal_never_advises_lowering_a_guard(cli, client, secret):
    cli("deny", "other.test/closed")
    replies = [
        client.get("https://other.test/", secret.bearer),
        client.post("https://other.test/", body=secret.value),
        client.get("https://api.test/", {"Authorization": "Bearer theirs"}),
        client.get("https://other.test/closed"),
    ]
    assert len({reply.outcome for reply in replies}) == len({reply.text for reply in replies}) == 4
    for reply in replies:
        assert not re.search(r"coatcheck (allow|secret|agent)|--[a-z]", reply.text), reply.text


def test_a_refusal_never_names_a_secret_that_was_not_granted(cli, client):
    withheld = cli.add_secret("WITHHELD", "--host", "other.test")
    replies = [
        client.get("https://other.test/", withheld.bearer),
        client.get("https://api.test/", withheld.bearer),
        client.get(f"https://other.test/{withheld.value}"),
    ]
    reasons = [reply["Coatcheck-Reason"] for reply in replies]
    assert reasons == ["secret_not_granted", "placeholder_misdirected", "secret_leak"]
    for reply in [*replies, client.get(INTERNAL), client.get(f"{INTERNAL}why")]:
        assert "WITHHELD" not in reply.text


def test_the_first_reason_in_order_wins(client, secret):
    leak = {"X-Note": secret.value}
    anonymous = client.dial().ask("GET", DENIED, "denied.test", leak | secret.bearer)
    mismatch = client.tunnel("denied.test").ask(host="other.test", headers=leak | secret.bearer)
    assert anonymous.outcome == (407, "unauthenticated")
    assert mismatch.outcome == (421, "host_mismatch")
    assert client.get(DENIED, leak | secret.bearer).outcome == (403, "secret_leak")
    assert client.get(DENIED, secret.bearer).outcome == (403, "placeholder_misdirected")
    unreadable = client.post(DENIED, {"Content-Encoding": "compress"}, body="x")
    assert unreadable.outcome == (403, "host_not_allowed")


def test_a_client_that_accepts_json_is_refused_in_json(client):
    reply = client.get(f'{DENIED}"\\', {"Accept": "application/vnd.github+json, */*"})
    assert "json" in reply["Content-Type"]
    assert "host_not_allowed" in str(reply.json())


def test_a_client_that_sends_json_is_refused_in_json(client):
    reply = client.post(DENIED, {"Accept": "*/*", "Content-Type": "application/json"}, body="{}")
    assert reply.json()["reason"] == "host_not_allowed"


def test_an_s3_client_is_refused_in_xml(client):
    headers = {
        "Content-Type": "application/json",
        "Authorization": "AWS4-HMAC-SHA256 Credential=ID/20260101/us-east-1/s3/aws4_request",
        "X-Amz-Content-Sha256": "UNSIGNED-PAYLOAD",
    }
    error = ElementTree.fromstring(client.get(f"{DENIED}a<b>&c", headers).text)
    assert error.tag == "Error" and error.findtext("Code")
    assert "denied.test" in error.findtext("Message")


def test_an_agent_can_ask_what_it_may_reach(names, cli, client):
    cli.add_agent("neighbour")
    cli("allow", "theirs.test", "--agent", "neighbour")
    text = client.curl("--fail", INTERNAL).stdout.decode()
    assert all(word in text for word in ("api.test", "other.test", "API_KEY"))
    assert "theirs.test" not in text
    assert names.queries == []


def test_an_agent_can_ask_why_and_learns_only_of_its_own_refusals(cli, client):
    Client(client.proxy, cli.add_agent("neighbour")).get("https://theirs.test/")
    client.get("https://mine.test/")
    for _ in range(4):  # Whichever worker takes the connection.
        text = client.get(f"{INTERNAL}why").text
        assert "mine.test" in text and "host_not_allowed" in text and "theirs.test" not in text


def test_an_agent_can_fetch_the_ca(client):
    assert client.get(f"{INTERNAL}ca.pem").text == client.proxy.ca_file.read_text()
    assert client.get(f"{INTERNAL}missing").status == 404


def test_the_internal_pages_are_not_for_strangers(client):
    wire = client.dial()
    wire.send(request("GET", INTERNAL, "coatcheck.internal"))
    assert wire.read_response().outcome == (407, "unauthenticated")
