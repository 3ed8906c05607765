"""Origins whose content codings are out of the ordinary."""

import bz2
import gzip
import lzma
import random
import zlib

import brotli
import snappy

from odd_origins import Row, sends
from support.aws import aws_chunked
from support.codings import by_program
from support.wire import response

DECODES = ("--compressed",)
NOISE = random.Random(1).randbytes(3000)


def labelled(label, encode=bytes):
    return sends(lambda text: response(200, {"Content-Encoding": label}, body=encode(text)))


def gzipped(data, level=9):
    """With no time in it, so that each answer is the same."""
    return gzip.compress(data, level, mtime=0)


def gunzip_as_far_as_it_goes(data):
    return zlib.decompressobj(wbits=31).decompress(data)


def stored_in_gzip(first, last, content):
    """Answers with a range of the object gzip(content(text))."""

    def make(text):
        stored = content(text)
        stated = f"bytes {first}-{last}/{len(stored)}"
        fields = {"Content-Encoding": "gzip", "Content-Range": stated}
        return response(206, fields, body=stored[first : last + 1])

    return sends(make)


def two_ranges(text):
    stored = gzipped(text + NOISE)
    part = b"\r\n--B\r\nContent-Range: bytes %d-%d/%d\r\n\r\n%b"
    body = b"".join(part % (at, at + 999, len(stored), stored[at : at + 1000]) for at in (0, 2000))
    fields = {"Content-Encoding": "gzip", "Content-Type": "multipart/byteranges; boundary=B"}
    return response(206, fields, body=body + b"\r\n--B--\r\n")


def compressed_by_itself(stated):
    """Middleware compresses the answer of a handler that has cut a range or a page."""
    fields = {"Content-Encoding": "br", "Content-Range": stated}
    return sends(lambda text: response(206, fields, body=brotli.compress(text * 2)))


ROWS = [
    Row("gzip", labelled("gzip", gzipped), curl=DECODES),
    Row("the label none", labelled("none"), curl=DECODES),
    Row("the label UTF-8", labelled("UTF-8")),
    Row("aws-chunked on plain bytes", labelled("aws-chunked")),
    Row("gzip on plain bytes", labelled("gzip")),
    Row("aws-chunked after gzip", labelled("gzip, aws-chunked", gzipped), read=gzip.decompress),
    Row(
        "aws-chunked that was stored",
        labelled("aws-chunked", lambda text: aws_chunked(text[:40], text[40:])),
        read=lambda body: b"".join(body.split(b"\r\n")[1::2]),
    ),
    Row(
        "gzip twice",
        labelled("gzip", lambda text: gzipped(gzipped(text))),
        curl=DECODES,
        read=gzip.decompress,
    ),
    Row("gzip with no trailer", labelled("gzip", lambda text: gzipped(text)[:-8]), curl=DECODES),
    Row(
        "zeros between members",
        labelled("gzip", lambda text: gzipped(b"one") + bytes(9) + gzipped(text)),
        read=gzip.decompress,
    ),
    Row("xz", labelled("xz", lzma.compress), read=lzma.decompress),
    Row("bzip2", labelled("bzip2", bz2.compress), read=bz2.decompress),
    Row("lz4", labelled("lz4", by_program("lz4")), read=by_program("lz4", "-d")),
    Row("snappy", labelled("snappy", snappy.compress), read=snappy.decompress),
    Row(
        "the first range of a compressed object",
        stored_in_gzip(0, 999, lambda text: gzipped(text + NOISE.hex().encode())),
        curl=("--range", "0-999"),
        read=gunzip_as_far_as_it_goes,
    ),
    Row(
        "a later range of a compressed object",
        stored_in_gzip(1000, 1999, lambda text: gzipped(NOISE[:1400] + text + NOISE, 0)),
        curl=("--range", "1000-1999"),
    ),
    Row(
        "two ranges of a compressed object",
        sends(two_ranges),
        curl=("--range", "0-999,2000-2999"),
        read=lambda body: gunzip_as_far_as_it_goes(body.split(b"\r\n\r\n", 1)[1][:1000]),
    ),
    Row("a range compressed by itself", compressed_by_itself("bytes 500-699/900"), curl=DECODES),
    Row("a compressed page of records", compressed_by_itself("20-39/100"), curl=DECODES),
]
