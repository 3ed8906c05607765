"""Origins whose TLS, or whose way of closing, is out of the ordinary."""

import gzip

from OpenSSL import SSL

from odd_origins import Row, sends, sends_and_closes
from support.odd_tls import TlsOrigin, tls13, tls_origin
from support.wire import Wire, response

CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
GZIP_CLOSING = response(200, {"Content-Encoding": "gzip"})
UNRECOGNIZED_NAME_WARNING = bytes([21, 3, 3, 0, 2, 1, 112])
WHOLE = sends(lambda text: response(body=text))


def interrupts(act, amid_text=False):
    """act(socket) comes after the request: before the answer, or in the middle of the text."""

    def arrange(origin, text):
        answer = response(body=text)
        cut = len(answer) - len(text) // 2 if amid_text else 0

        @origin.script
        def script(request, wire):
            wire.read_body(request)
            wire.send(answer[:cut])
            act(wire.socket)
            wire.send(answer[cut:])

    return arrange


def renegotiate(socket):
    socket.renegotiate()


def renegotiate_for_a_certificate(socket):
    socket.ask_for_certificate()
    socket.renegotiate()


def update_keys_and_send_a_ticket(socket):
    socket.call("SSL_key_update", 1)
    socket.call("SSL_new_session_ticket")


def ask_late_for_a_certificate(socket):
    socket.ask_for_certificate()
    # OpenSSL asks again only once it has read the last answer.
    if not socket.was_asked:
        socket.call("SSL_verify_client_post_handshake")
    socket.was_asked = True


def asks_for_a_certificate(context):
    context.set_verify(SSL.VERIFY_PEER, lambda *_: True)


ROWS = [
    Row("a body that close_notify ends", sends_and_closes(lambda text: CLOSING + text)),
    Row("a body that a bare close ends", sends(lambda text: CLOSING + text, Wire.close)),
    Row(
        "gzip that a bare close ends",
        sends(lambda text: GZIP_CLOSING + gzip.compress(text), Wire.close),
        curl=("--compressed",),
    ),
    Row("a reset after a whole response", sends(lambda text: response(body=text), Wire.reset)),
    Row("HelloRequest after the request", interrupts(renegotiate), kind=TlsOrigin),
    Row("HelloRequest amid the response", interrupts(renegotiate, amid_text=True), kind=TlsOrigin),
    Row(
        "HelloRequest for an optional certificate",
        interrupts(renegotiate_for_a_certificate),
        kind=TlsOrigin,
    ),
    Row(
        "KeyUpdate and a ticket amid the response",
        interrupts(update_keys_and_send_a_ticket, amid_text=True),
        kind=tls_origin(tls13),
    ),
    Row(
        "an optional certificate after the handshake",
        interrupts(ask_late_for_a_certificate),
        kind=tls_origin(tls13),
    ),
    Row(
        "a warning alert, and an optional certificate",
        WHOLE,
        kind=tls_origin(asks_for_a_certificate, preamble=UNRECOGNIZED_NAME_WARNING),
    ),
    Row(
        "an underscore under a wildcard",
        WHOLE,
        url="https://my_bucket.s3.example/",
        names=("*.s3.example",),
    ),
    Row("a final dot in the certificate", WHOLE, names=("API.test.",)),
]
