"""Origins whose HTTP is out of the ordinary."""

from odd_origins import Row, sends
from support.wire import response

ROWS = [
    Row("a length", sends(lambda text: response(body=text))),
]
