"""A model's WebSocket, on which each turn is judged and recorded as a call."""

import json
import threading

import pytest
from websockets.frames import Opcode

from support import PATIENCE, wait_for
from support.models import Answer, Provider
from support.websocket import open_websocket

POLICY_VIOLATION = 1008
MIB = 1024 * 1024


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test", kind=Provider)


@pytest.fixture
def proxy(serve):
    """With one worker, a request that has seen a change means that all open sockets have."""
    return serve("--workers", "1")


@pytest.fixture
def connect(client, secret, origin):
    return lambda: open_websocket(client, secret.bearer, path="/v1/responses")


def create(model="small", **members):
    return json.dumps({"type": "response.create", "model": model, "input": "Hi"} | members).encode()


def last_event(socket):
    while True:
        opcode, text = socket.message()
        assert opcode == Opcode.TEXT
        if (event := json.loads(text))["type"] in ("response.completed", "error"):
            return event


def turns_of(cli, count):
    def ended():
        turns = [r for r in cli.records() if r.get("turn_of") and r["verdict"] != "incomplete"]
        return len(turns) == count and turns

    return wait_for(ended, f"{count} turns")


def test_each_turn_has_a_record_with_its_own_model_usage_and_steps(cli, connect, origin):
    answers = {
        "small": Answer(input=11, output=3, cache_read=5),
        "large": Answer(input=70, output=9, calls=[("shell", {"cmd": "ls"})]),
    }
    origin.says = lambda asked: answers[asked["model"]]
    socket = connect()
    # Both are in one packet, so the second is read while the first is being recorded.
    socket.machine.send_text(create("small"))
    socket.send("text", create("large"))
    assert [last_event(socket)["type"] for _ in answers] == ["response.completed"] * 2

    small, large = turns_of(cli, 2)
    assert (small["actions"], small["usage"]) == (["model:small"], answers["small"].usage)
    assert (large["actions"], large["usage"]) == (["model:large"], answers["large"].usage)
    assert [step["name"] for step in large["steps"]] == ["shell"]
    assert (large["verdict"], large["secrets"]) == ("allowed", ["API_KEY"])
    socket.send("close", 1000)
    socket.closing()
    socket.wire.close()
    handshake = cli.record(id=small["turn_of"])
    assert (handshake["verdict"], handshake.get("usage")) == ("allowed", None)


def test_a_turn_is_recorded_before_it_is_sent_and_keeps_an_estimate_if_cut(cli, connect, origin):
    seen, release = [], threading.Event()

    def look(number):
        if not number:
            seen.extend(r["actions"] for r in cli.records() if r.get("turn_of"))
            release.wait(PATIENCE)

    origin.before_event = look
    socket = connect()
    socket.send("text", create(max_output_tokens=500))
    wait_for(lambda: seen, "the turn")
    assert seen == [["model:small"]]
    socket.wire.close()
    (turn,) = turns_of(cli, 1)
    release.set()
    assert turn["verdict"] == "failed"
    assert turn["estimated_tokens"] > 500


IMAGE = {"type": "input_image", "image_url": "https://denied.test/a.png"}


@pytest.mark.parametrize(
    ("message", "action"),
    [
        (create("large"), "model:large"),
        (create(input=[{"role": "user", "content": [IMAGE]}]), "fetch:denied.test"),
        (create()[:-1] + b', "model": "large"}', "model:?"),
        (create(instructions="x" * 2 * MIB, tools=[{"type": "unheard_of"}]), "fetch:?"),
    ],
    ids=["model", "fetch", "twice", "long"],
)
def test_a_later_turn_is_refused_with_its_reason(cli, connect, origin, message, action):
    cli("secret", "edit", "API_KEY", "--action", "model:small")
    socket = connect()
    socket.send("text", create())
    assert last_event(socket)["type"] == "response.completed"
    socket.send("text", message)
    error = last_event(socket)
    assert (error["status"], error["error"]["code"]) == (403, "action_not_allowed")
    assert socket.closing().code == POLICY_VIOLATION
    refused = turns_of(cli, 2)[1]
    assert (refused["reason"], refused["secrets"]) == ("action_not_allowed", [])
    assert action in refused["actions"]
    assert len(origin.turns) == 1


def test_a_binary_message_is_judged_too(cli, connect):
    cli("secret", "edit", "API_KEY", "--action", "model:small")
    socket = connect()
    socket.send("binary", create("large"))
    assert last_event(socket)["error"]["code"] == "action_not_allowed"


def test_a_turn_that_needs_a_person_is_refused(cli, connect, origin):
    cli("ask", "api.test", "--action", "model:large")
    socket = connect()
    socket.send("text", create("large"))
    assert "approval" in last_event(socket)["error"]["message"]
    assert origin.turns == []


def test_a_rule_that_comes_later_holds_for_the_next_turn_and_for_one_under_way(
    cli, connect, origin
):
    idle, busy = connect(), connect()
    release = threading.Event()
    origin.before_event = lambda number: number == 1 and release.wait(PATIENCE)
    busy.send("text", create("large"))
    busy.message()
    cli("deny", "api.test", "--action", "model:large")
    assert last_event(busy)["error"]["code"] == "rule_denied"
    release.set()
    idle.send("text", create("small"))
    assert last_event(idle)["type"] == "response.completed"
    idle.send("text", create("large"))
    assert last_event(idle)["error"]["code"] == "rule_denied"


def test_a_long_turn_arrives_unchanged(cli, connect, origin):
    socket = connect()
    socket.send("text", message := create(instructions="x" * 3 * MIB))
    assert last_event(socket)["type"] == "response.completed"
    assert origin.turns == [json.loads(message)]
    assert turns_of(cli, 1)[0]["bytes_up"] == len(message)


def test_a_turn_counts_its_bytes_once_and_only_if_it_is_sent(cli, connect, origin):
    cli("deny", "api.test", "--action", "model:large")
    socket = connect()
    socket.send("text", message := create(instructions="x" * 10_000))
    assert last_event(socket)["type"] == "response.completed"
    socket.send("text", create("large"))
    assert last_event(socket)["error"]["code"] == "rule_denied"
    sent, refused = turns_of(cli, 2)
    assert (sent["bytes_up"], refused["bytes_up"], refused["secrets"]) == (len(message), 0, [])
    framing = cli.record(id=sent["turn_of"])
    assert framing["bytes_up"] < 20
    assert framing["bytes_down"] < sent["bytes_down"]


def test_only_so_many_turns_are_open_at_once(cli, connect, origin):
    release = threading.Event()
    origin.before_event = lambda _: release.wait(PATIENCE)
    socket = connect()
    for _ in range(33):
        socket.machine.send_text(create())
    socket.flush()
    assert last_event(socket)["error"]["code"] == "overloaded"
    release.set()
    ends = [(turn["verdict"], bool(turn.get("estimated_tokens"))) for turn in turns_of(cli, 33)]
    assert ends == [("failed", True)] * 32 + [("refused", False)]


@pytest.mark.parametrize(
    ("members", "action"),
    [
        ({"method": "tools/call", "params": {"name": "write"}}, "tool:write"),
        ({"payload": {"query": "mutation { drop }"}}, "mutation:?"),
    ],
)
def test_limits_on_other_families_let_turns_pass_but_no_call_of_theirs(
    cli, connect, members, action
):
    cli("agent", "edit", "builder", "--action", "tool:read", "--action", "query:*")
    socket = connect()
    socket.send("text", create())
    assert last_event(socket)["type"] == "response.completed"
    socket.send("text", create(**members))
    assert action in last_event(socket)["error"]["message"]


STARTED = {"type": "response.created", "response": {}}
ERROR = {"type": "error", "status": 400, "error": {"message": "No"}}


def completed(output, **members):
    usage = {"input_tokens": 1, "output_tokens": output}
    return {"type": "response.completed", "response": {"usage": usage}} | members


@pytest.fixture
def scripted(origin):
    """The provider answers each message with the events that its `metadata` lists."""

    def answer(socket, asked):
        for event in json.loads(asked.get("metadata", "[]")):
            socket.send("text", json.dumps(event).encode())

    origin.take_turn = answer


def answered(*events, **members):
    return create(metadata=json.dumps(events), **members)


@pytest.mark.parametrize(
    ("messages", "is_free"),
    [
        ([answered(ERROR)], True),
        ([answered(STARTED, ERROR)], False),
        ([create(), answered(ERROR)], False),
        ([create(), answered(ERROR, type="response.cancel")], False),
    ],
    ids=["rejected", "begun", "of a later turn", "of another message"],
)
def test_an_error_makes_a_turn_free_only_if_it_rejects_that_turn(
    cli, connect, scripted, messages, is_free
):
    socket = connect()
    for message in messages:
        socket.send("text", message)
    assert last_event(socket) == ERROR
    socket.wire.close()
    turns = turns_of(cli, sum(b'"response.create"' in message for message in messages))
    assert {not turn.get("estimated_tokens") for turn in turns} == {is_free}
    assert turns[0]["status"] == (400 if is_free else 101)


def test_an_answer_goes_to_the_turn_of_its_stream(cli, connect, scripted):
    socket = connect()
    socket.send("text", create("first", stream_id="a"))
    events = completed(20, stream_id="b"), completed(10, stream_id="a")
    socket.send("text", answered(*events, model="second", stream_id="b"))
    outputs = {turn["actions"][0]: turn["usage"]["output_tokens"] for turn in turns_of(cli, 2)}
    assert outputs == {"model:first": 10, "model:second": 20}


def test_a_realtime_socket_is_one_call_which_a_later_budget_ends(cli, client, secret, scripted):
    socket = open_websocket(client, secret.bearer, path="/v1/realtime?model=small")
    update = {"type": "session.update", "session": {"model": "large"}}
    socket.send("text", json.dumps(update | {"metadata": json.dumps([ERROR])}).encode())
    assert last_event(socket) == ERROR
    cli("agent", "edit", "builder", "--tokens", "1M/1h")
    client.get("https://api.test/")
    socket.send("text", b'{"type": "response.create"}')
    assert last_event(socket)["error"]["code"] == "action_not_allowed"
    record = cli.record(reason="action_not_allowed", turn_of=None)
    assert record["actions"] == ["model:small", "model:large"]


def test_a_later_rule_on_another_family_holds_for_the_next_message(cli, client, connect):
    socket = connect()
    cli("agent", "edit", "builder", "--action", "query:*")
    client.get("https://api.test/")
    socket.send("text", create(payload={"query": "mutation { drop }"}))
    assert last_event(socket)["error"]["code"] == "action_not_allowed"
