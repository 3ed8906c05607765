"""Sessions with keyd, in the messages of proxy/ipc/request.c."""

import base64
import json
import re
import struct
from pathlib import Path

from seeds.bodies import bait

HEADER = (Path(__file__).resolve().parents[3] / "proxy/ipc/request.h").read_text()
KINDS = re.findall(r"^ +IPC_(?!CHANNEL|KIND)(\w+),", HEADER, re.MULTILINE)
SIGN, LOG, POLICY, STATE, ENROL, CONSOLE = range(6)


def field(value):
    """As proxy/ipc/wire.c writes a number, a text, bytes or NULL. A tuple is several."""
    if isinstance(value, tuple):
        return b"".join(map(field, value))
    if isinstance(value, int):
        return struct.pack("=Q", value)
    data = (value + "\0").encode() if isinstance(value, str) else value or b""
    return field(len(data)) + data


def step(channel, kind, *fields):
    return bytes([channel]) + field((KINDS.index(kind), *fields))


def query(method, path, parameters, token, body=b""):
    head = step(CONSOLE, "CONSOLE_QUERY", method, path, parameters, token, None, None, None)
    return head + bytes(16) + field((False, False, len(body), body))


def uid(name):
    """The same as scratch_fix_uid in support/scratch_home.c."""
    return bait(name)[:16].hex()


def secret(value):
    return base64.b64encode(value)


BOT, KEY, LOGIN, CAPTURE = ((name, uid(name)) for name in ("bot", "key", "login", "0123456789"))
JWT = b"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJib3QifQ." + bait("signature")
VALUES = [secret(value) for value in (bait("token"), bait("key"), JWT, b"a", b"api.test")]
WORDS = [b"@@", *map(field, (BOT, KEY, LOGIN, CAPTURE, "slow", "/again", *VALUES, None))]


def forged_token():
    claims = {"iss": "https://issuer.test", "aud": "coatcheck", "sub": "job", "exp": 2**32}
    parts = (b'{"alg":"ES256"}', json.dumps(claims).encode(), bytes(range(64)))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def sessions():
    head = (5, "a" * 64)
    yield [step(SIGN, "LEAF", "api.test"), step(SIGN, "LEAF", "::1"), step(SIGN, "CA_PEM")]
    yield [step(SIGN, "LEAF", "ops.test"), step(SIGN, "LISTENER_LEAF", "127.0.0.1")]
    yield [
        step(SIGN, "HELLO"),
        step(LOG, "LOG_OPEN"),
        step(SIGN, "LOG_SIGN", head),
        step(SIGN, "LOG_TRIM", 1, 0),
        step(LOG, "LOG_ANCHOR", head, 100, False, 1),
        step(LOG, "LOG_OPEN"),
        step(LOG, "LOG_INDEX"),
    ]
    yield [
        step(STATE, "METER_CHARGE", BOT, 2, "key", "slow", 1, True, False, 0, 0, 0),
        step(STATE, "METER_SETTLE", 1, False, 0),
    ]
    yield [
        step(STATE, "METER_CHARGE", BOT, 1, "key", 1, True, True, 5000, 100, 10),
        step(STATE, "METER_CHARGE", BOT, 2, "key", "slow", 2, False, True, 10, 10, 20),
        step(STATE, "METER_SETTLE", 1, True, 300),
        step(STATE, "METER_CHARGE", BOT, 2, "key", "slow", 2, False, True, 10, 10, 20),
    ]
    for value in VALUES:
        tokens = (CAPTURE, "/token", value, None, False), (CAPTURE, "/again", value, "one", False)
        yield [
            step(POLICY, "SYNC", True),
            step(STATE, "CAPTURE", BOT, 2, tokens),
            step(POLICY, "SYNC", False),
        ]
    yield [step(STATE, "CAPTURE", BOT, 1, CAPTURE, "/token", secret(JWT), "one", True)]
    yield [step(STATE, "NOTE_RETURNS", BOT, 2, "key api.test", "other api.test as XXXX")]
    yield [step(STATE, "NOTE_REALM", BOT, 1, "key https://api.test https://auth.test/token")]
    shown = {"id": "0" * 26, "agent": "bot", "expires": "9999-01-01T00:00:00.000Z", "a": ["b"]}
    shown |= {"agent_uid": uid("bot"), "host": "http://a.test:80", "url": "http://a.test/"}
    yield [
        step(STATE, "APPROVAL_POST", json.dumps(shown).encode(), b"body", shown["host"]),
        step(STATE, "APPROVAL_OPEN", shown["id"]),
        step(STATE, "APPROVAL_CLOSE", shown["id"]),
        step(STATE, "APPROVAL_LOOK", shown["id"]),
        step(STATE, "APPROVAL_TIDY"),
        query("GET", "/metrics", "", ""),
    ]
    yield [step(ENROL, "ENROL", forged_token(), "https://proxy.test:8878") + bytes(16)]
    refresh = secret(bait("refresh")), secret(bait("root"))
    for revision, token in enumerate([*VALUES, None]):
        ending = (LOGIN, revision, False, token, 60000, refresh, "a problem", 1000)
        begin = [step(STATE, "RENEWAL_BEGIN", LOGIN, each) for each in range(6)]
        yield [*begin, step(STATE, "RENEWAL_END", ending)]
    yield [
        step(CONSOLE, "CONSOLE_HELLO"),
        step(CONSOLE, "CONSOLE_CERTIFICATE") + bytes(40),
        query("GET", "/v1/log", "limit=1", "a" * 64),
        query("POST", "/v1/agents", "", "a" * 64, b'{"name":"new"}'),
    ]


def keyd():
    found = list(sessions())
    sown = {KINDS[struct.unpack_from("=Q", each, 1)[0]] for steps in found for each in steps}
    assert sown == set(KINDS), "each kind of request needs a seed"
    return [letter + b"@@".join(steps) for steps in found for letter in (b"s", b"r")]
