"""HTTP/2 on either side, against python3-h2."""

import contextlib
import random
import struct

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hpack import NeverIndexedHeaderTuple

from support import wait_for
from support.client import Client
from support.http2 import Http2Client, Http2Origin, frame, respond
from support.origin import Origin
from support.wire import CutError, response
from support.witness import forms_in

OK = (200, None)
LEAK = (403, "secret_leak")
MIB = 1024 * 1024
HEADERS, GOAWAY = 1, 7


@pytest.fixture
def origin(request, make_origin):
    return make_origin("api.test", kind=getattr(request, "param", Http2Origin))


@pytest.fixture
def peer(client):
    return Http2Client(client)


each_origin = pytest.mark.parametrize("origin", [Origin, Http2Origin], indirect=True)


def echo_everywhere(origin):
    def parts(seen):
        echo = {"X-Echo": seen["Authorization"]}
        return f"<{seen['Authorization']}>".encode() + seen.body, echo | {"Alt-Svc": "h3"}, echo

    def in_http1(seen):
        body, headers, trailers = parts(seen)
        return response(200, headers, chunks=[body], trailers=trailers)

    if isinstance(origin, Http2Origin):
        origin.script(lambda seen, peer: respond(seen, peer, *parts(seen)))
    else:
        origin.answer(in_http1)


@each_origin
@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_each_pairing_swaps_masks_refuses_and_records(cli, client, origin, secret, version):
    def post(path, body, trailers=None):
        if version == "HTTP/2":
            return Http2Client(client).ask("POST", path, secret.bearer, body, trailers)
        url = f"https://api.test{path}"
        return client.post(url, secret.bearer, chunks=[body], trailers=trailers)

    echo_everywhere(origin)
    body = random.Random(1).randbytes(3 * MIB // 2)
    answer = post("/echo", body, {"X-Sum": "7"})
    seen = origin.last
    assert (seen["Authorization"], seen.trailer("X-Sum")) == (f"Bearer {secret.value}", "7")
    masked = answer["X-Echo"]
    assert len(masked) == len(seen["Authorization"]) and masked != seen["Authorization"]
    assert answer.body == f"<{masked}>".encode() + body
    assert (answer.trailer("X-Echo"), answer["Alt-Svc"]) == (masked, None)
    record = cli.record(path="/echo")
    assert (record["protocol"], record["secrets"]) == (version, ["API_KEY"])
    assert (record["verdict"], record["bytes_up"]) == ("allowed", len(body))

    assert post(f"/{secret.value}", "x").outcome == LEAK
    assert post("/", "x", {"X-Note": secret.value}).outcome == LEAK
    assert post("/leak", f"a {secret.value} b").outcome == LEAK
    assert cli.record(path="/leak")["reason"] == "secret_leak"
    for later in origin.requests[1:]:
        assert not later.complete and forms_in(later.body, secret.value) == []


def test_curl_speaks_http2_to_nginx(client, nginx, secret):
    header = f"Authorization: Bearer {secret.placeholder}"
    result = client.curl("-H", header, "-w", " %{http_version}", "https://nginx.test/")
    assert result.stdout == b"ok 2"
    assert nginx.requests(1)[0]["authorization"] == f"Bearer {secret.value}"


def test_each_stream_is_decided_by_the_present_rules(cli, origin, peer):
    assert peer.ask("GET", "/a").outcome == OK
    cli("deny", "api.test/a")
    refused, allowed = peer.send("GET", "/a"), peer.send("GET", "/b")
    assert (peer.finish(refused).outcome[0], peer.finish(allowed).outcome) == (403, OK)
    assert [seen[":path"] for seen in origin.requests] == ["/a", "/b"]


def test_streams_share_one_origin_connection_even_from_cold(origin, peer):
    @origin.script
    def answer_all_at_once(_, proxy):
        if len(origin.requests) == 20:
            for seen in reversed(origin.requests):
                respond(seen, proxy, seen[":path"])

    streams = [peer.send("GET", f"/{n}") for n in range(20)]
    assert [peer.finish(stream).body for stream in streams] == [b"/%d" % n for n in range(20)]
    assert len(origin.connections) == 1


def test_agents_do_not_share_an_origin_connection(cli, origin, proxy, peer, secret):
    second = Client(proxy, cli.add_agent("second", "--secret", secret.name))
    assert peer.ask().outcome == Http2Client(second).ask().outcome == OK
    assert len(origin.connections) == 2


def test_a_stalled_stream_holds_back_its_origin_and_no_other_stream(origin, peer):
    large = bytes(6 * MIB)
    left = []

    @origin.script
    def answer(seen, proxy):
        respond(seen, proxy, large if seen[":path"] == "/large" else "ok")
        left.append(proxy.unsent(origin.requests[0]))

    stalled = peer.send("GET", "/large")
    stalled.stalled = True
    peer.until(lambda: len(stalled.body) == 65535)
    for _ in range(20):
        assert peer.ask().body == b"ok"
    assert left[-1] > 4 * MIB
    peer.resume(stalled)
    assert peer.finish(stalled).body == large
    assert len(origin.connections) == 1


def test_only_what_holds_a_secret_is_never_indexed(cli, origin, agent, peer):
    places = ["--in", "header:X-Key", "--in", "query:key"]
    key = cli.add_secret("KEY", "--host", "api.test", *places)
    cli("agent", "edit", agent.name, "--add-secret", key.name)
    headers = {"X-Key": key.placeholder, "X-Plain": "text"}
    assert peer.ask("GET", f"/?key={key.placeholder}", headers).outcome == OK
    hidden = dict(h for h in origin.last.headers if isinstance(h, NeverIndexedHeaderTuple))
    assert hidden == {":path": f"/?key={key.value}", "x-key": key.value}


@pytest.mark.parametrize("origin", [Origin], indirect=True)
def test_split_cookies_are_joined_for_http1(origin, peer):
    assert peer.ask("GET", "/", [("cookie", "a=1"), ("cookie", "b=2")]).outcome == OK
    assert origin.last["Cookie"] == "a=1; b=2"


def test_a_refused_stream_is_sent_again(origin, peer, secret):
    @origin.script
    def refuse_once(seen, proxy):
        if len(origin.requests) == 1:
            proxy.h2.reset_stream(seen.id, ErrorCodes.REFUSED_STREAM)
        else:
            respond(seen, proxy, seen.body)

    assert peer.ask("POST", "/", secret.bearer | {"Content-Length": "4"}, "once").body == b"once"
    assert [seen["Authorization"] for seen in origin.requests] == [f"Bearer {secret.value}"] * 2


def test_a_stream_past_a_goaway_is_sent_on_a_new_connection(origin, peer):
    @origin.script
    def leave_once(seen, proxy):
        if len(origin.requests) == 1:
            proxy.wire.send(frame(GOAWAY, 0, 0, struct.pack("!II", 0, ErrorCodes.NO_ERROR)))
        else:
            respond(seen, proxy, seen.body)

    assert peer.ask("POST", "/", {"Content-Length": "4"}, "once").body == b"once"
    assert len(origin.connections) == 2


def test_a_stream_that_may_have_been_acted_on_is_not_sent_again(origin, peer):
    origin.script(lambda seen, proxy: proxy.h2.reset_stream(seen.id, ErrorCodes.INTERNAL_ERROR))
    assert peer.ask("POST", "/", {"Content-Length": "4"}, "once").outcome[0] == 502
    assert len(origin.requests) == 1


@pytest.mark.parametrize("how", ["reset", "reset with no error", "close"])
def test_a_cut_response_never_looks_whole(cli, client, origin, peer, how):
    @origin.script
    def cut(seen, proxy):
        proxy.begin(seen, [(":status", "200")])
        proxy.write(seen, "part\n\n")
        proxy.flush()
        if how == "close":
            proxy.wire.close_cleanly()
        else:
            proxy.h2.reset_stream(seen.id, ErrorCodes.CANCEL if how == "reset" else 0)

    answer = peer.ask()
    assert (answer.complete, answer.reset) == (False, ErrorCodes.INTERNAL_ERROR)
    assert cli.record()["verdict"] == "failed"
    with pytest.raises(CutError):
        client.get("https://api.test/")


def test_a_cancelled_stream_is_cancelled_at_the_origin(cli, origin, peer):
    stream = peer.open("POST")
    peer.write(stream, "part\n\n")
    peer.flush()
    wait_for(lambda: origin.requests and origin.last.body)
    peer.h2.reset_stream(stream.id, ErrorCodes.CANCEL)
    peer.flush()
    assert wait_for(lambda: origin.last.reset) == ErrorCodes.CANCEL
    assert not origin.last.complete
    assert cli.record()["reason"] == "client_gone"
    assert peer.ask().outcome == OK


@pytest.mark.parametrize("origin", [Origin], indirect=True)
def test_a_malformed_request_ends_its_stream_alone(origin, peer):
    answers = [
        peer.ask("GET", "/", {"X-Note": "a\r\nX-Other: b"}),
        peer.ask("GET", "/ HTTP/1.1"),
        peer.ask("GET / HTTP/1.1", "/"),
        peer.ask("POST", "/", {"Transfer-Encoding": "chunked"}, "0\r\n\r\n"),
        peer.ask("POST", "/", {"Content-Length": "1"}, "too long"),
        peer.ask("POST", "/", {"Content-Length": "99"}, "too short"),
    ]
    assert [answer.reset for answer in answers] == [ErrorCodes.PROTOCOL_ERROR] * len(answers)
    assert origin.received == b""
    assert peer.ask().outcome == OK


def test_authority_host_and_connect_must_agree(origin, other, peer):
    mismatch = (421, "host_mismatch")
    assert peer.ask("GET", "/", {"Host": "other.test"}).outcome == mismatch
    peer.control[":authority"] = "other.test"
    assert peer.ask().outcome == mismatch
    assert peer.ask("GET", "/", {"Host": "api.test"}).outcome == mismatch
    peer.control[":authority"] = "other.test@api.test"
    assert peer.ask().outcome == (400, "bad_request")
    assert origin.connections == other.connections == []
    peer.control[":authority"] = "api.test"
    assert peer.ask("GET", "/", {"Host": "api.test"}).outcome == OK


@pytest.mark.parametrize(
    "fields", [[("x", "y")] * 300, [("x", "y" * 3000)] * 30, [("cookie", "y" * 3000)] * 30]
)
def test_a_header_list_is_bounded_however_well_it_compresses(origin, peer, fields):
    assert peer.ask("GET", "/", fields).outcome[0] == 431
    assert origin.requests == []
    assert peer.ask().outcome == OK


def test_resets_that_a_client_sends_are_bounded(origin, peer):
    for _ in range(1500):
        peer.h2.reset_stream(peer.open().id)
    peer.until(lambda: peer.goaway is not None)
    assert peer.goaway != ErrorCodes.NO_ERROR


def test_resets_that_a_client_provokes_are_bounded(origin, peer):
    for _ in range(150):
        peer.send("GET", "no slash")
    peer.until(lambda: peer.goaway is not None)
    assert peer.goaway == ErrorCodes.ENHANCE_YOUR_CALM


def test_answers_do_not_pile_up_for_a_client_that_reads_none(cli, origin, peer):
    origin.script(lambda seen, proxy: respond(seen, proxy, bytes(24 * MIB)))
    peer.resume(peer.send())
    peer.flush()
    wait_for(lambda: origin.requests)
    # The origin stops getting window updates once all that lies toward the client is full.
    sizes = []
    wait_for(lambda: sizes.append(len(origin.received)) or sizes.count(sizes[-1]) > 12)
    # With the proxy's settings unacknowledged, each stream past its limit earns a reset.
    opening = b"\x83\x87\x84\x01\x08api.test"  # POST https://api.test/, in HPACK
    with contextlib.suppress(OSError):
        peer.wire.send(b"".join(frame(HEADERS, 4, n, opening) for n in range(3, 20000, 2)))
    assert cli.record(method="GET")["reason"] == "client_gone"


def test_unread_answers_count_toward_the_agent_s_memory(client, nginx):
    """Each is whole, so its exchange has ended, and only its stream still holds it."""
    (nginx.files / "small").write_bytes(bytes(64_000))

    def first_failure():
        for _ in range(15):  # When empty, so many streams would take half of the budget.
            peer = Http2Client(client, "nginx.test")
            peer.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
            for _ in range(16):
                batch = [peer.send("GET", "/files/small") for _ in range(16)]
                for stream in batch:
                    while not (stream.headers or stream.reset):
                        peer.turn()
                    if stream.reset or stream.outcome != OK:
                        return stream.reset or stream.outcome
        return None

    assert first_failure() in (ErrorCodes.INTERNAL_ERROR, (503, "overloaded"))


def test_a_stopping_proxy_says_goaway_and_finishes_its_streams(origin, proxy, peer):
    origin.script(lambda seen, proxy: respond(seen, proxy, seen.body))
    stream = peer.open("POST")
    peer.flush()
    wait_for(lambda: origin.requests)
    proxy.process.terminate()
    peer.until(lambda: peer.goaway is not None)
    assert peer.goaway == ErrorCodes.NO_ERROR
    peer.write(stream, "late")
    peer.end(stream)
    assert (peer.finish(stream).body, stream.complete) == (b"late", True)
    proxy.wait()


def test_cleartext_http2_inside_connect(cli, make_origin, agent, serve, secret):
    plain = make_origin("plain.test", tls=False, kind=Http2Origin)
    peer = Http2Client(Client(serve(), agent), "plain.test", tls=False)
    assert peer.ask().body == b"ok"
    assert plain.last[":scheme"] == cli.record(protocol="HTTP/2")["scheme"] == "http"
    assert peer.ask("GET", "/", {"X-Note": secret.value}).outcome == LEAK


@each_origin
def test_spaces_around_a_value_are_dropped(origin, peer):
    assert peer.ask("GET", "/", {"User-Agent": "\tGitHub CLI "}).outcome == OK
    assert origin.last["User-Agent"] == "GitHub CLI"
