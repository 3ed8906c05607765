"""HTTP/1.1 as clients and origins really speak it."""

import socket

import pytest

from support import bulk
from support.wire import Wire, message, request, response

URL = "https://api.test/"
EXPECT = {"Expect": "100-continue"}
LARGE = 200_000


def test_plain_http_is_forwarded_in_origin_form(client, plain):
    assert client.post("http://plain.test/a?b", body="up").text == "ok"
    assert plain.received == request("POST", "/a?b", "plain.test", body="up")
    assert client.get("http://plain.test?b").status == 200
    assert plain.last.target == "/?b"


def test_plain_http_works_inside_connect(cli, client, plain):
    assert client.connect("plain.test:80").ask(host="plain.test").text == "ok"
    assert cli.record()["scheme"] == "http"


def test_an_absolute_https_target_needs_no_tunnel(client, origin, secret):
    assert (
        client.dial().ask("GET", f"{URL}a", headers=secret.bearer | client.credentials).text == "ok"
    )
    assert (origin.last.target, origin.last["Authorization"]) == ("/a", f"Bearer {secret.value}")


def test_one_connection_serves_several_origins(client, origin, other, plain):
    wire = client.dial()
    for url in ["http://plain.test/", "https://api.test/", "https://other.test/"] * 2:
        assert wire.ask("GET", url, url.split("/")[2], client.credentials).status == 200
    assert [len(each.requests) for each in (plain, origin, other)] == [2, 2, 2]


def test_a_request_may_follow_its_connect_without_waiting(client, plain):
    wire = client.dial()
    connect = request("CONNECT", "plain.test:80", "plain.test:80", client.credentials)
    wire.send(connect + request("GET", "/", "plain.test"))
    assert wire.read_head().status == 200
    assert wire.read_response().text == "ok"


def test_a_hundred_mixed_requests_share_one_connection_on_each_side(client, origin):
    answers = {
        "/length": response(body="counted"),
        "/chunked": response(chunks=["chun", "ked"]),
        "/empty": response(body=""),
        "/204": response(204),
    }
    origin.answer(lambda seen: answers[seen.target])
    contents = [{}, {"body": "x"}, {"chunks": ["y", "z"]}, {"body": ""}, {"chunks": []}]
    wire = client.tunnel()
    for content in contents * 5:
        texts = [wire.ask("POST", target, **content).text for target in answers]
        assert texts == ["counted", "chunked", "", ""]
    assert (len(origin.requests), len(origin.connections)) == (100, 1)


def test_pipelined_requests_are_answered_in_order_around_a_refusal(cli, client, origin):
    cli("deny", "api.test/7")
    origin.answer(lambda seen: response(body=seen.target))
    wire = client.tunnel()
    wire.send(b"".join(request("GET", f"/{count}", "api.test") for count in range(30)))
    replies = [wire.read_response() for _ in range(30)]
    assert replies.pop(7).outcome == (403, "rule_denied")
    assert [reply.text for reply in replies] == [f"/{count}" for count in range(30) if count != 7]


def test_the_body_of_a_refused_request_is_never_read_as_a_request(cli, client, origin):
    cli("deny", "api.test/denied")
    wire = client.tunnel()
    hidden = request("GET", "/hidden", "api.test")
    last = request("GET", "/last", "api.test", {"Connection": "close"})
    wire.send(request("POST", "/denied", "api.test", body=hidden) + last)
    assert wire.read_response().status == 403
    wire.read_to_end()
    assert b"/hidden" not in origin.received


def test_trailers_pass_in_both_directions(client, origin):
    origin.reply(chunks=["down"], trailers={"Grpc-Status": "0"})
    reply = client.post(URL, {"TE": "trailers"}, chunks=["up"], trailers={"X-Sum": "1"})
    assert (origin.last.text, origin.last.trailers) == ("up", [("X-Sum", "1")])
    assert (reply.text, reply.trailers) == ("down", [("Grpc-Status", "0")])


def test_received_framing_is_never_forwarded(client, origin):
    odd = b"0002;note=x\r\nab\r\n000;y\r\n\r\n"
    origin.answer(lambda _: response(200, {"Transfer-Encoding": "chunked"}) + odd)
    wire = client.send("POST", URL, {"Transfer-Encoding": "chunked"})
    wire.send(odd)
    assert wire.read_response().text == origin.last.text == "ab"
    assert b"note" not in origin.received + wire.received


def test_hop_by_hop_fields_stop_at_the_proxy(client, origin):
    hops = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5", "X-Kept": "1"}
    origin.reply(200, hops, body="")
    reply = client.get(URL, hops | {"Proxy-Connection": "keep-alive"})
    assert origin.last.headers == [("Host", "api.test"), ("X-Kept", "1")]
    assert reply.headers == [("X-Kept", "1"), ("Content-Length", "0")]


def test_connection_cannot_strip_the_framing_or_the_host(client, origin):
    reply = client.post(URL, {"Connection": "Content-Length, Host"}, body="GET / HTTP/1.1\r\n\r\n")
    seen = [(each["Host"], each.text) for each in origin.requests]
    assert (reply.status, seen) in [(400, []), (200, [("api.test", "GET / HTTP/1.1\r\n\r\n")])]


def test_an_h2c_offer_is_dropped(client, plain):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAMAAABk",
    }
    assert client.get("http://plain.test/", offer).status == 200
    assert plain.last.headers == [("Host", "plain.test")]


@pytest.mark.parametrize(
    ("method", "status", "headers"),
    [
        ("HEAD", 200, {"Content-Length": "1234"}),
        ("HEAD", 200, {"Content-Length": "1234567", "Content-Encoding": "gzip"}),
        ("HEAD", 200, {"Transfer-Encoding": "chunked"}),
        ("GET", 204, {}),
        ("GET", 304, {"Content-Length": "1234", "Content-Encoding": "gzip"}),
        ("GET", 304, {"Transfer-Encoding": "chunked"}),
    ],
)
def test_a_response_with_no_body_ends_at_its_head(client, origin, method, status, headers):
    wire = client.tunnel()
    origin.reply(status, headers)
    reply = wire.ask(method)
    assert (reply.status, reply["Content-Length"]) == (status, headers.get("Content-Length"))
    origin.reply(body="next")
    assert wire.ask().text == "next"


def test_a_refusal_of_head_has_no_body(client):
    wire = client.tunnel("denied.test")
    assert [wire.ask("HEAD", host="denied.test").status for _ in range(2)] == [403, 403]


def test_options_star_and_webdav_methods_pass(client, origin):
    wire = client.tunnel()
    for method, target in [("OPTIONS", "*"), ("PROPFIND", "/a"), ("PATCH", "/a"), ("DELETE", "/a")]:
        assert wire.ask(method, target).status == 200
        assert origin.last.start == f"{method} {target} HTTP/1.1"


def test_a_redirect_is_passed_on_and_never_followed(client, origin, other, secret):
    headers = [("Location", "https://other.test/"), ("X-Linked-Size", "7"), ("Content-Length", "0")]
    origin.reply(302, headers)
    reply = client.get(URL, secret.bearer)
    assert (reply.status, reply.headers, other.connections) == (302, headers, [])


def test_interim_responses_are_relayed(client, origin):
    origin.answer(lambda _: response(102) + response(103, {"Link": "</a>"}) + response(body="ok"))
    wire = client.send("GET", URL)
    replies = [wire.read_response() for _ in range(3)]
    assert [reply.status for reply in replies] == [102, 103, 200]
    assert replies[1]["Link"] == "</a>"


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_client_that_expects_100_gets_it(client, origin, size):
    @origin.script
    def invite(seen, wire):
        if seen["Expect"]:
            wire.send(response(100))
        wire.send(response(body=str(len(wire.read_body(seen).body))))

    wire = client.send("PUT", URL, EXPECT | {"Content-Length": size})
    assert wire.read_response().status == 100
    wire.send(bytes(size))
    assert wire.read_final_response().text == str(size)


def test_an_upload_goes_on_when_no_100_comes(client, origin):
    wire = client.send("PUT", URL, EXPECT, body=bytes(LARGE))
    assert wire.read_final_response().status == 200
    assert len(origin.last.body) == LARGE


def test_an_origin_may_decline_an_upload_before_it_begins(client, origin):
    origin.script(lambda _, wire: wire.send(response(401, body="no")))
    wire = client.send("PUT", URL, EXPECT | {"Content-Length": LARGE})
    assert wire.read_response().outcome == (401, None)


def test_a_refused_upload_is_not_invited(client):
    wire = client.send("PUT", "https://denied.test/", EXPECT | {"Content-Length": 10})
    assert wire.read_response().outcome == (403, "host_not_allowed")


@pytest.mark.parametrize("then", [lambda _: None, Wire.close], ids=["stays", "closes"])
def test_an_early_response_reaches_a_client_that_is_still_uploading(client, origin, then):
    @origin.script
    def decline(seen, wire):
        wire.send(response(413, {"Connection": "close"}, body="too much"))
        then(wire)
        wire.read_body(seen)

    result = client.curl("-H", "Expect:", "--data-binary", "@-", URL, stdin=bytes(20 * bulk.MIB))
    assert result.stdout == b"too much"


def test_a_connection_with_an_unfinished_upload_is_not_pooled(client, origin):
    @origin.script
    def answer_early(seen, wire):
        wire.send(response(body=seen.target))
        wire.read_body(seen)

    wire = client.send("PUT", f"{URL}first", {"Content-Length": LARGE})
    assert wire.read_response().text == "/first"
    wire.close()
    assert [client.get(f"{URL}next").text for _ in range(4)] == ["/next"] * 4


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_close_delimited_response_ends_cleanly(client, origin, version):
    origin.reply_and_close(message(f"HTTP/{version} 200 OK") + b"until the end")
    wire = client.tunnel()
    for _ in range(2):
        reply = wire.ask()
        assert (reply.text, reply["Transfer-Encoding"]) == ("until the end", "chunked")


def test_an_http_1_0_client_gets_no_chunks_and_no_interim_response(client, plain):
    plain.answer(lambda _: response(103) + response(chunks=["one ", "two"]))
    wire = client.dial()
    wire.send(message("GET http://plain.test/ HTTP/1.0", client.credentials))
    reply = wire.read_response()
    assert (reply.status, reply.text, reply["Transfer-Encoding"]) == (200, "one two", None)
    assert plain.last["Host"] == "plain.test"


def test_an_http_1_0_client_may_connect_with_no_host(client, origin):
    wire = client.dial()
    wire.send(message("CONNECT api.test:443 HTTP/1.0", client.credentials))
    assert wire.read_head().status == 200
    wire.start_tls(client.tls, server_hostname="api.test")
    assert wire.ask().text == "ok"


def test_an_http_1_0_client_can_tell_a_cut_from_the_end(client, plain):
    begun = response(200, {"Transfer-Encoding": "chunked"}) + b"5\r\none\n\n\r\n"
    plain.reply_and_close(begun)
    assert client.curl("--fail", "--http1.0", "http://plain.test/", status=None).returncode != 0


def test_connection_close_is_honoured_with_a_clean_tls_ending(client, origin):
    wire = client.send("GET", URL, {"Connection": "close"})
    assert wire.read_response().text == "ok"
    assert (wire.read_to_end(), wire.closed_cleanly) == (b"", True)


def test_a_client_that_half_closes_still_gets_its_answer(client, plain):
    wire = client.send("GET", "http://plain.test/")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.read_response().text == "ok"
