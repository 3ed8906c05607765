"""Bodies too large to keep: made and checked as they pass."""

import random
import time
import zlib

from support.wire import LAST_CHUNK, chunk

MIB = 1024 * 1024
BLOCK = random.Random(1).randbytes(MIB)


def framing(mebibytes, chunked):
    return {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": mebibytes * MIB}


def blocks(mebibytes):
    return (b"%016d" % index + BLOCK[16:] for index in range(mebibytes))


def summary(pieces):
    size = checksum = 0
    for piece in pieces:
        size += len(piece)
        checksum = zlib.crc32(piece, checksum)
    return f"{size} bytes, CRC {checksum}"


def send(wire, mebibytes, chunked=False):
    for block in blocks(mebibytes):
        wire.send(chunk(block) if chunked else block)
    if chunked:
        wire.send(LAST_CHUNK)


def slowly(pieces, stall_every=256 * MIB):
    """Stalls at the start and now and then, long enough for a sender to get far ahead."""
    until_stall = 0
    for piece in pieces:
        if until_stall <= 0:
            time.sleep(0.4)
            until_stall = stall_every
        until_stall -= len(piece)
        yield piece
