"""Origins whose content codings are out of the ordinary."""

import gzip

from odd_origins import Row, sends
from support.wire import response


def labelled(label, encode):
    return sends(lambda text: response(200, {"Content-Encoding": label}, body=encode(text)))


ROWS = [
    Row("gzip", labelled("gzip", gzip.compress), curl=("--compressed",)),
]
