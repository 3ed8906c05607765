"""What is recorded of a model's answer: the tokens that it used, and the tools it asked for."""

import json
import queue
import time

import pytest

from support import PATIENCE, wait_for
from support.client import Client
from support.models import APIS, JSON, Answer, Provider, ask, send
from support.websocket import open_websocket
from support.wire import CutError

CALLS = [("bash", {"command": 'ls "é"'}), ("read", {}), ("bash", {"usage": {"input_tokens": 1}})]


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Provider)


@pytest.fixture
def recorded(cli, secret, proxy):
    """The client of an agent whose steps are recorded with their arguments."""
    return Client(proxy, cli.add_agent("builder", "--secret", secret.name, "--record", "steps"))


def calls_by_model(cli, count):
    def ended():
        calls = {r["actions"][0]: r for r in cli.records() if "steps" in r}
        return len(calls) == count and calls

    calls = wait_for(ended, f"the records of {count} calls")
    return {action.removeprefix("model:"): record for action, record in calls.items()}


def steps_of(record):
    return [(step["name"], json.loads(step["arguments"])) for step in record["steps"]]


def test_each_api_has_its_usage_and_steps_recorded(cli, secret, origin, recorded):
    answers = {}
    for api in APIS:
        for stream in (False, True):
            for origin.compresses in (False, True):
                model = f"{api}-{'streamed' if stream else 'whole'}-{origin.compresses:d}"
                written = 0 if api.startswith(("gemini", "cloudcode")) else 40
                origin.says = answers[model] = Answer(
                    100 + len(answers), 30, 2000, written, thinking=12, calls=CALLS
                )
                headers = secret.bearer | {"Accept-Encoding": "gzip"}
                assert ask(recorded, api, headers, stream=stream, model=model).status == 200

    for model, record in calls_by_model(cli, len(answers)).items():
        assert record["usage"] == answers[model].usage, model
        assert steps_of(record) == CALLS, model
        assert "estimated_tokens" not in record, model


def test_each_turn_on_a_websocket_has_its_own(cli, secret, origin, recorded):
    answers = {"first": Answer(7, 3, calls=CALLS), "second": Answer(70, 30, 500)}
    origin.says = lambda asked: answers[asked["model"]]
    socket = open_websocket(recorded, secret.bearer, path="/v1/responses")
    for model in answers:
        turn = {"type": "response.create", "model": model, "stream_id": model}
        socket.send("text", json.dumps(turn).encode())
    for _ in answers:
        while json.loads(socket.message()[1])["type"] != "response.completed":
            pass

    for model, record in calls_by_model(cli, len(answers)).items():
        assert (record["usage"], steps_of(record)) == (answers[model].usage, answers[model].calls)


def test_arguments_are_recorded_only_on_request(cli, secret, origin, client):
    origin.says = Answer(calls=CALLS)
    ask(client, "anthropic", secret.bearer, stream=True)
    assert calls_by_model(cli, 1)["scripted"]["steps"] == [{"name": name} for name, _ in CALLS]


def test_arguments_are_masked_and_cut(cli, secret, origin, recorded):
    """No fragment holds enough of the secret for the guard on responses to see it."""
    origin.says = Answer(
        calls=[
            ("whole", {"key": secret.value, "more": "words"}),
            ("across", {"text": "a" * 2010 + secret.value + "b" * 100}),
            ("long", {"text": "é" * 1500}),
        ]
    )
    apis = ("anthropic", "chat", "converse")
    for api in apis:
        assert ask(recorded, api, secret.bearer, stream=True, model=api).complete

    for record in calls_by_model(cli, len(apis)).values():
        whole, across, long = record["steps"]
        assert json.loads(whole["arguments"])["more"] == "words"
        assert secret.value[3:15] not in whole["arguments"] + across["arguments"]
        assert "arguments_truncated" not in whole
        for step in (across, long):
            assert step["arguments_truncated"] and 2000 < len(step["arguments"].encode()) <= 2048


def test_a_cut_stream_keeps_what_was_seen_and_an_estimate(cli, secret, origin, recorded):
    origin.says = Answer(100, 30, text="", calls=[("bash", {"command": "make test"})])
    origin.cuts_after = 6
    with pytest.raises(CutError):
        ask(recorded, "anthropic", secret.bearer, stream=True, max_tokens=500)

    record = calls_by_model(cli, 1)["scripted"]
    assert record["usage"] == Answer(100, 1).usage
    assert record["estimated_tokens"] == 100 + 500
    assert record["steps"] == [{"name": "bash", "arguments": '{"command": "m'}]


def test_a_stream_with_no_usage_is_estimated_by_its_length(cli, secret, origin, client):
    origin.says = Answer(text="abc" * 5000, fragment=500)
    ask(client, "chat", secret.bearer, stream=True, stream_options=None)
    record = calls_by_model(cli, 1)["scripted"]
    assert record["usage"] is None
    assert 5000 < record["estimated_tokens"] < 5200


def test_events_are_read_whatever_their_label(cli, secret, origin, client):
    events = b"".join(APIS["responses"].stream(Answer())[1])
    labels = {"none": {}, "json": JSON, "text": {"Content-Type": "text/plain"}}
    for model, headers in labels.items():
        origin.reply(200, headers, body=events)
        assert ask(client, "responses", secret.bearer, stream=True, model=model).body == events
    usages = [record["usage"] for record in calls_by_model(cli, len(labels)).values()]
    assert usages == [Answer().usage] * len(labels)


def test_each_event_arrives_before_the_next_is_sent(secret, origin, recorded):
    origin.says = Answer(calls=CALLS[:1])
    for api in APIS:
        waits = []
        turns = queue.Queue()
        origin.before_event = lambda _, turns=turns: turns.get(timeout=PATIENCE)
        with send(recorded, api, secret.bearer, stream=True) as wire:
            turns.put(None)
            head = wire.read_head()
            body, sent = wire.stream(head), b""
            for event in APIS[api].stream(origin.says)[1]:
                sent += event
                began = time.monotonic()
                while len(head.body) < len(sent):
                    next(body)
                waits.append(time.monotonic() - began)
                turns.put(None)
            list(body)
            assert head.body == sent
        # A second of silence would release what is held.
        assert sum(wait > 0.9 for wait in waits) <= 1, api
