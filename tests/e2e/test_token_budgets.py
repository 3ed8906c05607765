"""--tokens: what is counted, by all workers and servers of a home, and what is given back."""

import fcntl
import json
import os
import shutil
import signal
import threading
import time
from collections import Counter

import pytest
from websockets.frames import Opcode

from support import PATIENCE, wait_for
from support.client import Client
from support.clock import Clock
from support.models import JSON, Answer, Provider, ask, send
from support.websocket import open_websocket
from support.wire import CutError, chunk

ALLOWED = (200, None)
SPENT = (429, "budget_exhausted")
CHUNKED = {"Transfer-Encoding": "chunked"}
MIB = 1024 * 1024
HUGE = 10**9
UNSEEN_MAX = 16384


@pytest.fixture
def origin(make_origin):
    """Each answer costs 100."""
    provider = make_origin("api.test", kind=Provider)
    provider.says = Answer(input=70, output=20, cache_write=10, cache_read=5000)
    return provider


@pytest.fixture
def gate(origin):
    """No answer begins until it is set."""
    gate = threading.Event()
    origin.before_event = lambda _: gate.wait(PATIENCE)
    yield gate
    gate.set()


def limit(cli, budget, *options):
    cli("agent", "edit", "builder", "--tokens", budget, *options)


def spent(cli, noun="agent", name="builder"):
    return cli.json(noun, "show", name)["tokens_spent"]


def call(client, headers=None, **members):
    return ask(client, "anthropic", headers, **members)


def start_call(client, origin, headers=None, **members):
    """Returns once the provider has it."""
    before = len(origin.requests)
    wire = send(client, "anthropic", headers, **members)
    wait_for(lambda: len(origin.requests) > before, "the call")
    return wire


def catch_up(client):
    """Under a rate this is counted too, and so after all that the agent has asked of keyd."""
    assert client.get("https://api.test/").status == 404


def outcomes(wires):
    return Counter(wire.read_response().outcome for wire in wires)


def test_an_agent_and_its_secret_count_together(cli, agent, secret, origin, serve):
    limit(cli, "300/1h")
    cli("secret", "edit", "API_KEY", "--tokens", "150/1d", "--uses", "9")
    proxy = serve()
    client = Client(proxy, agent)
    assert [call(client, secret.bearer, stream=s).outcome for s in (False, True)] == [ALLOWED] * 2
    refusal = call(client, secret.bearer)
    assert refusal.outcome == SPENT
    assert 86300 < (seconds := int(refusal["Retry-After"])) <= 86400
    assert "The secret API_KEY is limited to 150 tokens in 1d, and has spent 200" in refusal.text
    assert f"room again in {seconds} s" in refusal.text
    second = Client(proxy, cli.add_agent("second", "--secret", "API_KEY"))
    assert call(second, secret.bearer).outcome == SPENT

    assert call(client).outcome == ALLOWED
    assert "The agent builder is limited to 300 tokens in 1h" in call(client).text
    assert client.get("https://api.test/v1/models", secret.bearer).status == 404
    shown = cli.json("secret", "show", "API_KEY")
    assert (spent(cli), shown["tokens_spent"], shown["uses_left"]) == (300, 200, 6)
    assert spent(cli, name="second") is None
    limit(cli, "301/2h")
    assert [call(client).outcome for _ in range(2)] == [ALLOWED, SPENT]


def test_a_run_has_a_budget(user, origin):
    body = json.dumps({"model": "scripted", "max_tokens": 10, "messages": []})
    curl = f"curl -so /dev/null -w '%{{http_code}} ' --json '{body}' https://api.test/v1/messages"
    result = user.shell(f"{curl}; {curl}; {curl}", "--allow", "api.test", "--tokens", "150/1h")
    assert result.stdout == "200 200 429 "


def test_a_crowd_on_two_servers_overshoots_by_at_most_one_call(cli, agent, origin, gate, serve):
    limit(cli, "1050/1h")
    clients = [Client(serve("--workers", "3"), agent) for _ in range(2)]
    wires = [send(clients[i % 2], "anthropic", max_tokens=100) for i in range(50)]
    assert len(origin.requests) <= 11
    gate.set()
    assert outcomes(wires) == {ALLOWED: 11, SPENT: 39}
    assert (len(origin.requests), spent(cli)) == (11, 1100)


def test_huge_maxima_take_turns_and_delay_no_other_agent(cli, agent, origin, gate, serve):
    limit(cli, "5000/1h", "--rate", "1000/1h")
    cli("allow", "api.test")
    proxies = [serve("--workers", "1") for _ in range(2)]
    clients = [Client(proxy, agent) for proxy in proxies]
    wires = [start_call(clients[0], origin, max_tokens=HUGE)]
    for number in range(1, 12):
        wires.append(send(clients[number == 2], "anthropic", max_tokens=HUGE + number))
        catch_up(clients[number == 2])
    wires.pop(4).reset()
    other = Client(proxies[0], cli.add_agent("second", "--tokens", "5000/1h"))
    beside = start_call(other, origin, max_tokens=HUGE - 1)
    assert len(origin.requests) == 2 + 11

    # Each answer takes longer than the other server needs to say that it has a call waiting.
    origin.before_event = lambda _: time.sleep(0.15 if len(origin.requests) < 16 else 0)
    gate.set()
    assert outcomes([*wires, beside]) == {ALLOWED: 12}
    order = [each.json()["max_tokens"] - HUGE for each in origin.requests if each.method == "POST"]
    assert [number for number in order if number != 2] == [0, -1, 1, 3, *range(5, 12)]
    assert order.index(2) < order.index(6)
    assert [call(clients[0], max_tokens=HUGE).outcome for _ in range(3)] == [ALLOWED] * 3
    assert spent(cli) == 1400


def test_a_line_that_stands_still_is_told_to_try_again(cli, agent, origin, gate, serve):
    clock = Clock(cli, steady=True)
    limit(cli, "5000/1h", "--rate", "1000/1h")
    client = Client(serve("--workers", "1"), agent)
    first = start_call(client, origin, max_tokens=HUGE)
    waiting = [send(client, "anthropic") for _ in range(3)]
    catch_up(client)
    clock.set(seconds=6)
    for refusal in (wire.read_response() for wire in waiting):
        assert (refusal.outcome, refusal["Retry-After"]) == (SPENT, "1")
        assert "has spent 0; calls in flight may take the rest" in refusal.text
    gate.set()
    assert first.read_response().outcome == ALLOWED


def test_no_estimate_outlives_its_call(cli, agent, secret, origin, routes, serve):
    """Each call holds the whole budget, so one that leaked would keep out the next."""
    routes.append("nginx.test:443:127.0.0.1:1")
    limit(cli, "5000/1h")
    cli("secret", "edit", "API_KEY", "--tokens", "5000/1h", "--uses", "3")
    client = Client(serve("--workers", "1"), agent)
    huge = {"headers": secret.bearer, "max_tokens": HUGE}
    assert call(client, **huge, host="nginx.test").outcome == (502, "origin_unreachable")
    assert call(client, **huge, system=secret.value).outcome == (403, "secret_leak")
    assert call(client, **huge).outcome == ALLOWED
    origin.reply(500, JSON, body='{"type": "error"}')
    assert call(client, **huge).status == 500

    # These leave while keyd cannot count, and are more than its queue takes from one agent.
    lock = os.open(cli.home / "meters", os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        body = json.dumps({"model": "scripted", "max_tokens": HUGE, "messages": []})
        url = "http://plain.test/v1/messages"
        crowd = [send(client, "anthropic", **huge)]
        crowd += [client.send("POST", url, JSON, body=body) for _ in range(270)]
        assert client.get("https://api.test/").status == 500
        for wire in crowd:
            wire.reset()
        assert client.get("https://api.test/").status == 500
    finally:
        os.close(lock)
    assert call(client, **huge).status == 500
    assert call(client, **huge).outcome == (403, "secret_exhausted")
    assert call(client, max_tokens=HUGE).status == 500
    assert (spent(cli), spent(cli, "secret", "API_KEY")) == (100, 100)


def test_a_cut_call_keeps_its_estimate(cli, agent, origin, serve):
    limit(cli, "1M/1h")
    client = Client(serve(), agent)
    origin.cuts_after = 2
    for maximum in (3000, HUGE):
        with pytest.raises(CutError):
            call(client, stream=True, max_tokens=maximum)
    wait_for(lambda: spent(cli) == 80 + 3000 + 80 + UNSEEN_MAX, "the estimates")


@pytest.mark.every_case
@pytest.mark.parametrize("victim", ["worker", "keyd", "all"])
def test_a_death_frees_what_was_held_and_keeps_the_count(cli, agent, origin, gate, serve, victim):
    limit(cli, "20000/1h")
    proxy = serve()
    proxy.may_lose_children = True
    gate.set()
    assert call(Client(proxy, agent)).outcome == ALLOWED
    gate.clear()
    start_call(Client(proxy, agent), origin, max_tokens=HUGE)
    if victim == "all":
        proxy.kill()
        proxy = serve()
    else:
        worker = proxy.worker
        os.kill(proxy.pid_of(victim), signal.SIGKILL)
        wait_for(lambda: proxy.worker != worker, "a new worker")
    gate.set()
    assert call(Client(proxy, agent)).outcome == ALLOWED
    wait_for(lambda: 200 + UNSEEN_MAX < spent(cli) < 300 + UNSEEN_MAX, "the count")


def test_a_reload_and_a_stop_lose_no_settlement(cli, agent, origin, gate, serve):
    limit(cli, "1M/1h")
    proxy = serve()
    client = Client(proxy, agent)
    old, worker = start_call(client, origin, max_tokens=HUGE), proxy.worker
    proxy.process.send_signal(signal.SIGHUP)
    wait_for(lambda: proxy.worker != worker and "upgraded" in proxy.stderr, "the reload")
    assert spent(cli) == 0
    gate.set()
    assert old.read_response().outcome == ALLOWED
    gate.clear()
    last = start_call(client, origin, max_tokens=HUGE)
    proxy.process.terminate()
    gate.set()
    assert last.read_response().outcome == ALLOWED
    proxy.wait()
    assert spent(cli) == 200


def test_the_window_passes_whichever_way_the_clock_is_set(cli, agent, origin, serve):
    clock = Clock(cli)
    limit(cli, "100/1h")
    client = Client(serve(), agent)
    assert call(client).outcome == ALLOWED
    assert call(client).outcome == SPENT
    clock.set(seconds=3000)
    assert 500 < int(call(client)["Retry-After"]) <= 600
    clock.set(seconds=3600)
    assert [call(client).outcome for _ in range(2)] == [ALLOWED, SPENT]
    clock.set(seconds=-40000)
    assert call(client)["Retry-After"] == "3600"
    clock.set(seconds=3600 - 40000)
    assert call(client).outcome == ALLOWED


def test_what_cannot_be_counted_is_not_sent(cli, agent, origin, serve):
    client = Client(serve(), agent)
    batch = {"headers": JSON, "body": json.dumps({"requests": []})}
    url = "https://api.test/v1/messages/batches"
    assert client.post(url, **batch).status == 404
    assert call(client).outcome == ALLOWED
    assert not (cli.home / "meters").exists()
    limit(cli, "100/1h")
    assert client.post(url, **batch).outcome == (403, "action_not_allowed")
    assert [call(client).outcome for _ in range(2)] == [ALLOWED, SPENT]

    cli("backup", "saved")
    (ledger,) = (cli.home / "meters").iterdir()
    ledger.write_bytes(ledger.read_bytes()[:20])
    assert call(client).outcome == (503, "overloaded")
    assert "is damaged" in cli.record(reason="overloaded")["detail"]
    assert len(origin.requests) == 3

    # A backup has no counts of tokens, as it has none of a rate.
    client.proxy.finish()
    shutil.rmtree(cli.home / "meters")
    cli("restore", "saved")
    assert spent(cli) == 0


def take_turns(socket, count):
    """How many are answered before the socket is closed."""
    turn = {"type": "response.create", "model": "scripted", "max_output_tokens": HUGE}
    for number in range(count):
        socket.send("text", json.dumps(turn | {"input": "Hello"}).encode())
        kind = None
        while kind != "response.completed":
            opcode, data = socket.message()
            if opcode == Opcode.CLOSE:
                return number
            kind = json.loads(data)["type"]
    return count


def test_each_turn_on_a_websocket_is_a_call(cli, agent, origin, serve):
    proxy = serve()
    limits = {
        "budget_exhausted": ("--tokens", "250/1h"),
        "rate_limited": ("--rate", "3/1h"),
        "secret_exhausted": ("--uses", "3"),
    }
    for reason, option in limits.items():
        key = cli.add_secret(reason.upper(), "--host", "api.test", *option)
        client = Client(proxy, cli.add_agent(reason, "--secret", key.name))
        origin.turns.clear()
        assert take_turns(open_websocket(client, key.bearer, path="/v1/responses"), 5) == 3
        assert len(origin.turns) == 3
        assert cli.record(reason=reason)["agent"] == reason
    assert spent(cli, "secret", "BUDGET_EXHAUSTED") == 300


@pytest.mark.parametrize("before", [{}, {"user": "x" * (MIB + 9999)}], ids=["plain", "padded"])
def test_a_whole_call_counts_though_its_body_never_ends(cli, agent, origin, serve, before):
    """A server may act on a whole value, and the client may leave before the answer."""
    clock = Clock(cli, steady=True)
    limit(cli, "10M/1h", "--rate", "1000/1h")
    client = Client(serve("--workers", "1"), agent)
    body = before | {"model": "m", "messages": [], "system": "x" * 2 * MIB, "max_tokens": HUGE}
    wire = client.send("POST", "https://api.test/v1/messages", JSON | CHUNKED)
    wire.send(chunk(json.dumps(body).encode() + b" " * 9999))
    wait_for(lambda: b"%d}" % HUGE in origin.received, "all of the value")
    second = send(client, "anthropic")
    catch_up(client)
    clock.set(seconds=6)
    assert second.read_response().outcome == SPENT
    wire.reset()
    wait_for(lambda: spent(cli) > 2 * MIB / 4 + UNSEEN_MAX, "the estimate")


def test_a_call_that_cannot_be_read_cannot_be_counted(cli, client, origin):
    """It might ask for an answer in the background, whose usage never passes."""
    limit(cli, "1M/1h", "--action", "fetch:*")
    body = '{"model": "m", "input": "Hi", /**/ "background": true}'
    answer = client.post("https://api.test/v1/responses", JSON, body=body)
    assert answer.outcome == (403, "action_not_allowed")
    assert origin.requests == []


def test_a_long_call_is_stopped_by_a_spent_budget_or_by_what_it_says_last(cli, client, origin):
    limit(cli, "100/1h")
    text = "x" * 2 * MIB
    body = json.dumps({"model": "m", "input": text, "background": True})
    late = client.post("https://api.test/v1/responses", JSON, body=body)
    assert late.outcome == (403, "action_not_allowed")
    assert call(client, system=text).outcome == ALLOWED
    assert call(client, system=text).outcome == SPENT
    assert (len(origin.requests), spent(cli)) == (2, 100)
