"""An origin and a client that stop at any byte, as a seed decides."""

import contextlib
import gzip
import random
import ssl

from support.wire import Wire, request, response

SIZES = (0, 10, 1000, 100_000)
ENDINGS = (Wire.close, Wire.reset)


def framed(chance, body):
    return chance.choice([{"body": body}, {"chunks": [body or b"."], "trailers": {"Sum": "1"}}])


def misbehave(seen, wire):
    """Answers early or late, and wholly or in part, as the request's seed decides."""
    chance = random.Random(seen.target)
    early = chance.random() < 0.3
    if not early:
        wire.read_body(seen)
    body = f"{seen.target} {seen['Authorization']} ".encode() + b"." * chance.choice(SIZES)
    headers = chance.choice([{}, {"Connection": "close"}, {"Content-Encoding": "gzip"}])
    if "Content-Encoding" in headers:
        body = gzip.compress(body)
    answer = chance.choice([b"", response(103)])
    answer += response(chance.choice([200, 404]), headers, **framed(chance, body))
    if chance.random() < 0.25:
        wire.send(answer[: chance.randrange(len(answer))])
        chance.choice(ENDINGS)(wire)
        return
    wire.send(answer)
    if early:
        wire.read_body(seen)


def converse(client, secret, seed):
    """Returns how many answers came whole. Each must be the answer to its own request."""
    chance = random.Random(seed)
    answers = 0
    with client.tunnel() as wire, contextlib.suppress(ConnectionError, ssl.SSLError):
        for turn in range(4):
            target = f"/{seed}/{turn}"
            content = framed(chance, b"." * chance.choice(SIZES))
            sent = request(
                chance.choice(["PUT", "POST"]), target, "api.test", secret.bearer, **content
            )
            if chance.random() < 0.2:
                wire.send(sent[: chance.choice([len(sent), chance.randrange(len(sent))])])
                chance.choice(ENDINGS)(wire)
                break
            wire.send(sent)
            answer = wire.read_final_response()
            if answer.status != 502:
                assert answer.body.startswith(f"{target} Bearer {secret.placeholder} ".encode())
                answers += 1
    return answers
