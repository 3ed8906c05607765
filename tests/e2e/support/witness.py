"""Collects all that an agent or an operator could see, and searches it for the test's secrets."""

import base64
import urllib.parse

from support import to_bytes

# Shorter values turn up by chance, and coatcheck does not promise to find them.
SHORTEST_SEARCHED = 16


def base64_core(value, alignment, encode=base64.b64encode):
    """The characters that stand for `value` alone when `alignment` bytes come before it."""
    text = encode(bytes(alignment) + value)
    return text[(alignment * 8 + 5) // 6 : (alignment + len(value)) * 8 // 6]


def forms(value):
    value = to_bytes(value)
    found = {
        "plain": value,
        "hex": value.hex().encode(),
        "upper hex": value.hex().upper().encode(),
        "percent": urllib.parse.quote_from_bytes(value, safe="").encode(),
        "all percent": b"".join(b"%%%02X" % byte for byte in value),
    }
    for alignment in range(3):
        found[f"base64 +{alignment}"] = base64_core(value, alignment)
        found[f"base64url +{alignment}"] = base64_core(value, alignment, base64.urlsafe_b64encode)
    return found


def forms_in(data, value):
    """The names of the forms of `value` that `data` holds."""
    return [name for name, form in forms(value).items() if form in data]


class Witness:
    def __init__(self):
        self._secrets = []
        self._seen = []
        self._folders = []

    def guard(self, value):
        if len(value) >= SHORTEST_SEARCHED:
            self._secrets.append(value)
        return value

    def saw(self, where, data):
        """`data` may be a bytearray that is still growing."""
        self._seen.append((where, data))

    def watch(self, folder):
        self._folders.append(folder)

    def unwatch(self, folder):
        self._folders.remove(folder)

    def _everything(self):
        yield from self._seen
        for folder in self._folders:
            for path in folder.rglob("*"):
                yield "a file's name", bytes(path)
                if path.is_file():
                    yield str(path), path.read_bytes()

    def assert_no_secret_was_seen(self):
        wanted = [form for value in self._secrets for form in forms(value).items()]
        leaks = [
            f"{where}: {name}"
            for where, data in (self._everything() if wanted else [])
            for name, form in wanted
            if form in data
        ]
        assert not leaks, "a secret was seen"
