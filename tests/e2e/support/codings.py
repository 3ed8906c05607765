"""Content codings, and the text encodings in which a secret might travel."""

import base64
import gzip
import zlib
from collections.abc import Callable
from typing import NamedTuple

import brotli
import zstandard


class Coding(NamedTuple):
    name: str
    compress: Callable
    decompress: Callable

    @property
    def header(self):
        return {"Content-Encoding": self.name}


def unzstd(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(bytes(data))


CODINGS = {
    "gzip": Coding("gzip", gzip.compress, gzip.decompress),
    "zlib": Coding("deflate", zlib.compress, zlib.decompress),
    "raw-deflate": Coding(
        "deflate", lambda d: zlib.compress(d, wbits=-15), lambda d: zlib.decompress(d, wbits=-15)
    ),
    "br": Coding("br", lambda d: brotli.compress(d, quality=2), brotli.decompress),
    "zstd": Coding("zstd", zstandard.compress, unzstd),
    "gzip-then-zstd": Coding(
        "gzip, zstd",
        lambda d: zstandard.compress(gzip.compress(d)),
        lambda d: gzip.decompress(unzstd(d)),
    ),
}

ENCODINGS = {
    "plain": bytes,
    "base64+0": base64.b64encode,
    "base64+1": lambda value: base64.b64encode(b"a" + value + b"zz"),
    "base64+2": lambda value: base64.b64encode(b"ab" + value + b"z"),
    "base64url": lambda value: base64.urlsafe_b64encode(b"\xfb" + value),
    "hex": lambda value: value.hex().encode(),
    "upper-hex": base64.b16encode,
    "percent": lambda value: b"".join(b"%%%02X" % byte for byte in value),
    "lower-percent": lambda value: b"".join(b"%%%02x" % byte for byte in value),
}
