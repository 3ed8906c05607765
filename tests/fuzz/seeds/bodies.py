"""Secrets in their spellings, codings and containers."""

import base64
import bz2
import gzip
import hashlib
import io
import lzma
import string
import struct
import tarfile
import zipfile
import zlib

import brotli
import snappy
import zstandard


def bait(label):
    """The same as bait_make in support/bait.c."""
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits
    return "".join(alphabet[b % 62] for b in hashlib.sha256(label.encode()).digest()).encode()


KEY = bait("key")
TEXTS = [b"nothing to see here, " * 4, b'{"token": "' + KEY + b'"}\n']
SECRET_WORDS = [KEY, KEY[:16], KEY[16:], KEY[:8], KEY[8:16], bait("placeholder of key")]
SECRET_WORDS += rb"% %25 %41 \ \\ \n \u00 \x \101 &# &#x &amp; &equals; ; = + ghp_ sk-".split()
SECRET_WORDS += [b"\r\n", b"\n\n", b"\n    ", b"\0"]
PACKING_WORDS = b"gzip deflate br zstd aws-chunked identity , ustar PACK H4sI UEsDB KLUv".split()
PACKING_WORDS += [b"snappy", b"lz4", b"xz", b"\xff\6\0\0sNaPpY"]
PACKING_WORDS += [b"\x1f\x8b\x08", b"(\xb5/\xfd", b"P*M\x18", b"PK\3\4", b"PK\7\x08", b"PK\1\2"]
PACKING_WORDS += [b"\xfd7zXZ\0", b"BZh91AY&SY", b"7z\xbc\xaf'\x1c", b"Rar!\x1a\7", b'\4"M\x18']


def gzipped(data):
    return gzip.compress(data, mtime=0)


def aws_chunked(data):
    return b"%x;chunk-signature=0\r\n%b\r\n0\r\nx-amz-checksum-crc32:AA\r\n\r\n" % (len(data), data)


def snappy_stream(data):
    """One compressed chunk. Its checksum is not read."""
    chunk = bytes(4) + snappy.compress(data)
    return b"\xff\6\0\0sNaPpY" + struct.pack("<I", len(chunk) << 8) + chunk


CODINGS = {
    b"gzip": gzipped,
    b"x-gzip": lambda data: gzip.compress(data[:20], 0, mtime=0) + gzipped(data[20:]),
    b"deflate": zlib.compress,
    b"identity, deflate": lambda data: zlib.compress(data)[2:-4],
    b"br": lambda data: brotli.compress(data, lgwin=10),
    b"zstd": zstandard.compress,
    b"snappy": snappy.compress,
    b"x-snappy-framed": snappy_stream,
    b"bz2": bz2.compress,
    b"aws-chunked": aws_chunked,
    b"gzip, aws-chunked": lambda data: aws_chunked(gzipped(data)),
    b"zstd, gzip": lambda data: gzipped(zstandard.compress(data)),
}


class Pipe(io.BytesIO):
    """With no way back, a zip entry's sizes follow its data."""

    def seek(self, *_):
        raise OSError


def zipped(data, method, file, zip64=False):
    entry = zipfile.ZipInfo("a")
    entry.compress_type = method
    with zipfile.ZipFile(file, "w") as archive, archive.open(entry, "w", force_zip64=zip64) as out:
        out.write(data)
    return file.getvalue()


def tarred(data):
    entry = tarfile.TarInfo("a")
    entry.size = len(data)
    return entry.tobuf() + data + bytes(-len(data) % 512)


def git_pack(data):
    def item(kind, content, base=b""):
        size = len(content)
        return bytes([0x80 | kind << 4 | size & 15, size >> 4]) + base + zlib.compress(content)

    delta = bytes([1, len(data) + 1, 0x90, 1, len(data)]) + data
    items = [item(3, b"blob"), item(6, delta, b"\x0e"), item(7, delta, bytes(20))]
    return b"PACK" + struct.pack(">II", 2, len(items)) + b"".join(items) + bytes(20)


def side_band(pack):
    pieces = [b"\1" + pack[:9], b"\2working\r", b"\1" + pack[9:]]
    return b"0008NAK\n" + b"".join(b"%04x%b" % (len(p) + 4, p) for p in pieces) + b"0000"


def lz4_frame(data):
    """One block, which is stored."""
    return b'\4"M\x18\x60\x40\x82' + struct.pack("<I", len(data) | 1 << 31) + data + bytes(4)


def containers(data):
    yield from (lzma.compress(data, preset=0), lzma.compress(data, lzma.FORMAT_ALONE, preset=0))
    yield from (bz2.compress(data, 1), zlib.compress(data), lz4_frame(data), snappy_stream(data))
    yield side_band(git_pack(data))
    yield base64.b64encode(zlib.compress(data))
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        yield zipped(data, method, io.BytesIO())
        yield zipped(data, method, Pipe())
        yield zipped(data, method, io.BytesIO(), zip64=True)
    yield from (gzipped(data), zstandard.compress(data), tarred(data), git_pack(data))
    yield gzipped(tarred(gzipped(data)))
    yield b'{"data": "' + base64.b64encode(gzipped(data)).replace(b"/", b"\\/") + b'"}'
    yield base64.encodebytes(zipped(data, zipfile.ZIP_STORED, Pipe()))


def spellings(value):
    yield from (value, value[::-1], value.hex().encode(), base64.b32encode(value))
    yield from (base64.b64encode(b"a" + value), base64.b64encode(base64.b64encode(value)))
    yield from (value.decode().encode("utf-16"), value[:20] + b"\r\n  " + value[20:])
    for escape in (b"%%%02x", b"%%25%02X", b"\\u%04x", b"\\%03o", b"&#%d;", b"&amp;#x%x;"):
        yield b"".join(escape % byte for byte in value[:6]) + value[6:]


def unpack():
    for text in TEXTS:
        yield from (b"e" + name + b"\n" + encode(text) for name, encode in CODINGS.items())
        yield from (b"c--part\r\n\r\n" + container for container in containers(text))


def guard():
    yield from (b"tbefore " + spelling + b" after" for spelling in spellings(KEY))
    yield b"t" + bait("placeholder of key")
    yield b"n" + KEY.lower()[:20] + b"." + KEY.lower()[20:] + b".test"
    yield b"ntoken ghp_" + bait("unregistered") + b"A1b2 "
    dashes = b"-" * 5
    yield b"n%bBEGIN PRIVATE KEY%b\nMIIE%b\n" % (dashes, dashes, bait("a") + bait("b"))
    for text in TEXTS:
        for mode in (b"0", b"1", b"2", b"6"):
            yield from (b"b%b%b\n%b" % (mode, name, code(text)) for name, code in CODINGS.items())
        # With this mode, the labels are hints.
        for name in (b"gzip", b"br, deflate", b"none"):
            yield from (b"b\x92%b\n%b\0" % (name, code(text)) for code in CODINGS.values())
        for mode in (b"b0\n", b"b8\n"):
            yield from (mode + container for container in containers(text))
    zip_cut_before_its_name = b"PK\3\4\x14" + bytes(21) + b"\x08\0\0\0"
    for first in (b"first", zip_cut_before_its_name):
        yield from (b"p%cbefore\nafter\n%b" % (choice, first) for choice in range(12))
