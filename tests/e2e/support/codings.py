"""Content codings, and the text encodings in which a secret might travel."""

import base64
import gzip
import struct
import subprocess
import zlib
from collections.abc import Callable
from typing import NamedTuple

import brotli
import snappy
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


def by_program(*command):
    return lambda data: subprocess.run(command, input=data, capture_output=True, check=True).stdout


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC32C_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


CRC32C_TABLE = list(range(256))
for _ in range(8):
    CRC32C_TABLE = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in CRC32C_TABLE]


def snappy_stream(data):
    """Snappy's framing format. Debian's python3-snappy fails to write it."""
    stream = b"\xff\6\0\0sNaPpY"
    for at in range(0, len(data), 65536):
        piece = data[at : at + 65536]
        crc, packed = crc32c(piece), snappy.compress(piece)
        kind, content = (0, packed) if len(packed) < len(piece) else (1, piece)
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        stream += struct.pack("<II", len(content) + 4 << 8 | kind, masked) + content
    return stream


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
