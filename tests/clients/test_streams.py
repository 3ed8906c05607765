"""Clients that need each message as it is sent: model SDKs, gRPC and WebSocket."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from support import random_text, wait_for
from support.wire import LAST_CHUNK, chunk, response


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def openai_events(words):
    for word in words:
        yield event({"choices": [{"index": 0, "delta": {"content": word}}]})
    yield "data: [DONE]\n\n"


def anthropic_events(words):
    message = {"role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}
    block = {"type": "text", "text": ""}
    opening = event({"type": "message_start", "message": message})
    opening += event({"type": "content_block_start", "index": 0, "content_block": block})
    for word in words:
        delta = {"type": "text_delta", "text": word}
        yield opening + event({"type": "content_block_delta", "index": 0, "delta": delta})
        opening = ""
    yield event({"type": "content_block_stop", "index": 0}) + event({"type": "message_stop"})


@pytest.mark.parametrize(
    ("client", "vendor", "header", "scheme", "events"),
    [
        ("OpenAI SDK", "openai", "Authorization", "Bearer ", openai_events),
        ("Anthropic SDK", "anthropic", "X-Api-Key", "", anthropic_events),
    ],
    ids=["openai", "anthropic"],
)
def test_a_completion_arrives_word_by_word(trial, origin, client, vendor, header, scheme, events):
    secret = trial.grant(f"{vendor.upper()}_API_KEY", vendor)
    words = [f"{random_text(8)} " for _ in range(5)]
    heard = trial.folder / "heard"

    @origin.script
    def complete(request, wire):
        wire.read_body(request)
        if request[header] != scheme + secret.value:
            wire.send(response(401, body=""))
            return
        wire.send(
            response(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        )
        *pieces, last = events(words)
        for count, text in enumerate(pieces, 1):
            wire.send(chunk(text))
            said = "".join(words[:count])
            wait_for(lambda said=said: heard.read_text() == said, "the client to print the word")
        wire.send(chunk(last))
        time.sleep(0.5)  # The OpenAI SDK hangs up as soon as it has read the last event.
        wire.send(LAST_CHUNK)

    trial.run(client, f'python3.13 "$PROGRAMS/complete.py" {vendor} >heard')
    assert heard.read_text() == "".join(words)


@pytest.fixture
def start_origin(request, search_path, authority, routes):
    """start_origin(PROGRAM, AUTHORIZATION) serves api.test with one of programs/."""

    def start(program, authorization):
        script = Path(__file__).with_name("programs") / program
        process = subprocess.Popen(
            ["python3.13", script, authority.issue("api.test")],
            env={"PATH": search_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        request.addfinalizer(process.communicate)
        request.addfinalizer(process.kill)
        print(authorization, file=process.stdin, flush=True)
        routes.append(f"api.test:443:127.0.0.1:{int(process.stdout.readline())}")

    return start


@pytest.mark.parametrize(
    ("client", "server", "command"),
    [
        ("Python grpcio", "grpc_origin.py", 'python3.13 "$PROGRAMS/grpc_talk.py"'),
        ("Python websockets", "websocket_origin.py", 'python3.13 "$PROGRAMS/websocket_talk.py"'),
        ("Node WebSocket", "websocket_origin.py", 'node "$PROGRAMS/websocket_talk.mjs"'),
    ],
    ids=["grpcio", "websockets", "node"],
)
def test_a_conversation_takes_turns(trial, start_origin, client, server, command):
    """Each client sends a word only once the last has come back, in upper case."""
    start_origin(server, f"Bearer {trial.grant('API_KEY').value}")
    words = " ".join(random_text(8) for _ in range(5))
    assert trial.run(client, f"{command} {words}").split() == words.upper().split()
