"""Scripts for fuzz_exchange.c, which says what the steps are."""

import base64
import struct

from seeds.bodies import CODINGS, KEY, SECRET_WORDS, bait
from seeds.wire import CHUNKED, HTTP_WORDS, chunks, grpc_message, websocket_frame, websocket_talk

TICKET, SLOTS, HOOK, CLOUD = (
    bait(f"placeholder of {name}") for name in ("key", "slots", "hook", "cloud")
)
BEARER = b"Authorization: Bearer " + TICKET
OK = b"HTTP/1.1 200 OK\r\n"
ECHO = b"e" + OK + b"\r\n"
WORDS = [*HTTP_WORDS, *SECRET_WORDS, SLOTS, HOOK, CLOUD, bait("slots"), BEARER + b"\r\n"]
WORDS += b"""@@c @@C @@o @@O @@e api.test other.test masked.test slots.test hook.test denied.test
    Content-Encoding Content-Type Range Set-Cookie X-HTTP-Method-Override /v1/ /../ %2e""".split()


def script(*steps):
    return b"x" + b"@@".join(steps)


def request(url, *fields, body=None):
    head = [b"%b %b HTTP/1.1" % (b"GET" if body is None else b"POST", url)]
    head += [b"Host: " + url.split(b"/")[2], *fields]
    head += [] if body is None else [b"Content-Length: %d" % len(body)]
    return b"c" + b"\r\n".join(head) + b"\r\n\r\n" + (body or b"")


def connect(authority):
    return b"cCONNECT %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (authority, authority)


def sized(body, *fields):
    return b"o" + OK + b"\r\n".join([*fields, b"Content-Length: %d" % len(body), b"", body])


def swaps():
    basic = b"Authorization: Basic " + base64.b64encode(b"git:" + TICKET)
    for host in (b"api.test", b"other.test", b"denied.test"):
        for field in (BEARER, basic):
            yield script(request(b"https://%b/" % host, field), ECHO, b"O")
    yield script(request(b"https://api.test/", BEARER + b', id="7"; Bearer theirs'), ECHO, b"O")
    yield script(request(b"https://api.test/?key[]=%0A&access%5Ftoken=" + TICKET), ECHO, b"O")
    for site in (b"https://slots.test/v1/", b"https://other.test/v1/"):
        for first in (
            request(site + b"?a=b&key=" + SLOTS),
            request(site + b"bot%b/get" % SLOTS),
            request(site, b"X-Key: " + SLOTS),
            request(site, b"Content-Type: application/json", body=b'{"key": "%b"}' % SLOTS),
            request(site, b"Content-Type: application/x-www-form-urlencoded", body=b"key=" + SLOTS),
        ):
            yield script(first, ECHO, b"O")


def signatures():
    yield script(request(b"https://hook.test/", b"X-Signature: " + HOOK, body=b"{}"), ECHO, b"O")
    date = b"X-Amz-Date: 20260131T093000Z"
    for service, payload in (b"s3", [b"X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"]), (b"sts", []):
        site = b"https://%b.us-east-1.amazonaws.com/a%%20b" % service
        scope = b"%b/20260131/us-east-1/%b/aws4_request" % (CLOUD, service)
        signed = b"Authorization: AWS4-HMAC-SHA256 Credential=%b, " % scope
        signed += b"SignedHeaders=host;x-amz-date, Signature=" + b"0" * 64
        body = b"Action=GetCallerIdentity"
        yield script(request(site, date, signed, *payload, body=body), ECHO, b"O")
        query = b"?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Date=20990131T093000Z&X-Amz-Expires=60"
        query += b"&X-Amz-SignedHeaders=host&X-Amz-Signature=0&X-Amz-Credential="
        yield script(request(site + query + scope.replace(b"/", b"%2F")), ECHO, b"O")


def leaks():
    ask = request(b"https://api.test/", BEARER)
    streamed = CHUNKED + chunks(KEY[:8], KEY[8:24], KEY[24:], trailers=b"A: %b\r\n" % KEY)
    yield script(ask, b"oHTTP/1.1 103 %b\r\nLink: %b\r\n\r\n" % (KEY, KEY), b"o" + OK + streamed)
    yield script(
        ask, sized(b"one"), ask, b"O", sized(KEY), request(b"http://coatcheck.internal/why"), b"C"
    )
    yield script(ask, sized(KEY[16:-1]), ask, sized(b""))  # KEY ends as HTTP begins.
    yield script(connect(b"api.test:80"), b"cGET / HTTP/1.1\r\nHost: api.test\r\n\r\n", sized(KEY))
    for name, encode in CODINGS.items():
        yield script(ask, sized(encode(KEY), b"Content-Encoding: " + name))
    for site in (b"https://other.test/", b"https://masked.test/"):
        yield script(request(site + KEY, b"A: " + KEY), ECHO)
        yield script(request(site, b"Expect: 100-continue", body=KEY), ECHO)
        yield script(request(site, b"Content-Encoding: gzip", body=CODINGS[b"gzip"](KEY)), ECHO)
        yield script(
            request(site).replace(b"GET", b"PUT")[:-2] + streamed[:41], b"c" + streamed[41:]
        )


def open_websocket(url, *fields):
    upgrade = [b"Connection: Upgrade", b"Upgrade: websocket"]
    # The example of RFC 6455 section 1.3.
    offer = [*upgrade, b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", b"Sec-WebSocket-Version: 13"]
    answer = [*upgrade, b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", b"", b""]
    return request(url, *offer, *fields), b"oHTTP/1.1 101 Yes\r\n" + b"\r\n".join(answer)


def actions():
    site, limited = (
        b"https://limited.test",
        b"Authorization: Bearer " + bait("placeholder of limited"),
    )
    command = b"%b %b refs/heads/main\0report-status side-band-64k" % (b"1" * 40, b"2" * 40)
    for path, body in (
        (b"/r.git/git-receive-pack", b"%04x%b0000PACK" % (4 + len(command), command)),
        (b"/graphql", b'{"query":"mutation { a }"}'),
        (b"/mcp", b'[{"method":"tools/call","params":{"name":"write"},"id":1}]'),
        (b"/v1/messages", b'{"model":"small","mcp_servers":[{"url":"https://other.test/"}]}'),
    ):
        yield script(request(site + path, limited, body=body), ECHO, b"O")
        coded = request(
            site + path, limited, b"Content-Encoding: gzip", body=CODINGS[b"gzip"](body)
        )
        yield script(coded, ECHO, b"O")
        head = request(site + path, limited).replace(b"GET", b"POST")[:-2] + CHUNKED
        yield script(head + chunks(body[:20], body[20:])[:-5], b"c0\r\n\r\n", ECHO, b"O")
    call = b'{"type":"function_call","name":"f","arguments":"%b"}' % KEY
    usage = b'"usage":{"input_tokens":1,"output_tokens":2}'
    ended = b'{"type":"response.completed","response":{"output":[%b],%b}}' % (call, usage)
    asked = request(site + b"/v1/responses", limited, body=b'{"model":"small","input":"a"}')
    yield script(asked, b"o" + OK + CHUNKED + chunks(b"data: ", ended, b"\n\n"))
    small, large = (
        b"c" + websocket_frame(0x81, b'{"type":"response.create","model":"%b"}' % name, masked=True)
        for name in (b"small", b"large")
    )
    answer = b"o" + websocket_frame(0x81, ended, masked=False)
    yield script(*open_websocket(site + b"/v1/responses", limited), small, small, answer, large)


def websockets():
    yield script(
        *open_websocket(b"https://slots.test/v1/"),
        b"c" + websocket_frame(0x81, b'{"key": "%b"}' % SLOTS, masked=True),
        b"o" + websocket_talk(b"it is " + bait("slots"), masked=False),
    )


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def headers(stream, *fields, last=False):
    pairs = (field.split(b" ", 1) for field in fields)
    block = b"".join(b"\0%c%b%c%b" % (len(name), name, len(value), value) for name, value in pairs)
    return frame(1, 4 | last, stream, block)


def http2():
    settings, grpc = frame(4, 0, 0), b"content-type application/grpc"
    for host in (b"api.test", b"other.test"):
        start = [connect(host + b":80"), b"cPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings]
        fields = [b":method POST", b":scheme http", b":path /", b":authority " + host]
        fields += [b"authorization Bearer " + TICKET] if host == b"api.test" else []
        for extra, body in ([], KEY), ([grpc], grpc_message(KEY)):
            yield script(
                *start,
                b"c" + headers(1, *fields, *extra) + frame(0, 1, 1, grpc_message(b"hello")),
                b"o" + settings + headers(1, b":status 200", b"a " + KEY, *extra),
                b"o" + frame(0, 0, 1, body[:12]) + frame(0, 0, 1, body[12:]),
                b"o" + headers(1, b"grpc-message " + KEY, last=True),
                b"c" + headers(3, *fields, *extra) + frame(0, 0, 3, body),
                b"c" + headers(5, *fields) + frame(3, 0, 5, bytes(4)),
                b"o" + frame(7, 0, 0, bytes(8)),
            )


def exchange():
    for family in (swaps, signatures, leaks, actions, websockets, http2):
        yield from family()
