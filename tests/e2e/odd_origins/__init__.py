"""The rows of the table in test_odd_origins.py: origins that are sloppy, but that curl can read."""

from collections.abc import Callable
from typing import NamedTuple

from support.origin import Origin
from support.wire import Wire


class Row(NamedTuple):
    name: str
    # arrange(origin, text) scripts the origin so that its answer holds the bytes `text`.
    arrange: Callable
    curl: tuple = ()
    # Turns what curl saved into bytes that hold the text, where curl does not decode it.
    read: Callable = bytes
    url: str = "https://api.test/"
    # The names in the origin's certificate, if not the URL's host.
    names: tuple = ()
    kind: type = Origin


def sends(make, then=None):
    """Answers with the bytes make(text). then(wire), such as Wire.close, ends the connection."""

    def arrange(origin, text):
        if then:
            origin.reply_and_close(make(text), then)
        else:
            origin.answer(lambda _: make(text))

    return arrange


def sends_and_closes(make):
    return sends(make, Wire.close_cleanly)
