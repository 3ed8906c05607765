"""A record counts only the bytes and the secrets that left."""

import h2.events

from support import wait_for
from support.approvals import waiting
from support.client import Client
from support.console import Console
from support.http2 import Http2Origin, Peer
from support.wire import chunk

URL = "https://api.test/"
PADDING = "a " * 20_000


def counts(record):
    return record["bytes_up"], record["bytes_down"], record["secrets"]


def test_a_request_of_which_nothing_left_counts_nowhere(cli, agent, secret, origin, serve):
    cli("ask", "api.test/pay")
    client = Client(serve("--console", "127.0.0.1:0"), agent)
    leak = client.post(URL, secret.bearer, body=PADDING + secret.value)
    assert leak.outcome == (403, "secret_leak")
    wire = client.send("POST", URL + "pay", secret.bearer, body=PADDING)
    cli("approval", "deny", waiting(cli)[0]["id"])
    assert wire.read_response().outcome == (403, "approval_denied")
    origin.stop()
    assert client.post(URL, secret.bearer, body=PADDING).outcome == (502, "origin_unreachable")

    for reason in ("secret_leak", "approval_denied", "origin_unreachable"):
        assert counts(cli.record(reason=reason)) == (0, 0, []), reason
    [group] = cli.json("log", "stats", "--by", "secret")
    assert (group["requests"], group["bytes_up"], group["secret"]) == (3, 0, None)
    assert 'body_bytes_total{direction="up"} 0\n' in Console(cli).request("GET", "/metrics").text


def test_a_body_that_is_cut_counts_as_far_as_it_went(cli, client, secret, origin):
    origin.script(lambda _, wire: wire.read_to_end())
    wire = client.send("POST", URL, secret.bearer | {"Transfer-Encoding": "chunked"})
    wire.send(chunk("~" * 1000 + "\n"))
    wait_for(lambda: origin.received.endswith(b"~\n\r\n"), "the first piece")
    wire.send(chunk(PADDING + secret.value + "\n") + chunk(""))
    assert wire.read_response().outcome == (403, "secret_leak")
    origin.wait_until_all_closed()
    lines = origin.received.partition(b"\r\n\r\n")[2].split(b"\r\n")
    assert counts(cli.record()) == (sum(map(len, lines[1::2])), 0, [secret.name])


def test_a_response_that_is_withheld_does_not_count(cli, client, secret, origin):
    cli("capture", "api.test/token", "--field", "/token", "--host", "api.test")
    origin.reply(body=PADDING)
    assert client.post(URL + "token", body="abc").status >= 400
    assert counts(cli.record(path="/token")) == (3, 0, [])


class Impatient(Http2Origin):
    """It lets one window of a body in, and then turns the request down."""

    def _converse(self, wire):
        peer = Peer(wire, client_side=False)
        while True:
            for event, stream in peer.turn():
                if isinstance(event, h2.events.RequestReceived):
                    stream.stalled = True
                    self.requests.append(stream)
                elif isinstance(event, h2.events.DataReceived) and stream.body.endswith(b"!"):
                    peer.begin(stream, [(":status", "413")], end=True)


def test_what_an_origin_gave_no_room_for_does_not_count(cli, agent, make_origin, serve):
    window = 65535
    origin = make_origin("api.test", kind=Impatient)
    cli("ask", "api.test")
    body = "~" * (window - 1) + "!" + "~" * 500_000
    wire = Client(serve(), agent).send("POST", URL, body=body)
    cli("approval", "allow", waiting(cli)[0]["id"])
    assert wire.read_response().status == 413
    assert cli.record()["bytes_up"] == len(origin.last.body) == window
