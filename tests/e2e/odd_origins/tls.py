"""Origins whose TLS, or whose way of closing, is out of the ordinary."""

from odd_origins import Row, sends_and_closes

CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"

ROWS = [
    Row("a body that close_notify ends", sends_and_closes(lambda text: CLOSING + text)),
]
