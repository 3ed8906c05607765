"""Kills each process of a server under load, then compares the log with what the origins saw.

Only `make test-kills` runs this in full, since it takes minutes.
"""

import collections
import contextlib
import itertools
import os
import random
import re
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, wait_for
from support.client import Client
from support.console import Console
from support.http2 import Http2Client
from support.processes import awaiting_ends, children_of, name_of
from support.wire import LAST_CHUNK, chunk, message, response

KILLS = int(os.environ.get("KILLS", "100"))
SECONDS_MAX = 15 * 60
ROLES = ("keyd", "worker", "resolver", "console")
# Below the ports that clients draw, so that none of them takes these while no server runs.
LISTEN, CONSOLE = "127.0.0.1:8877", "127.0.0.1:8879"
HALF = b"0123456789" * 100


def answer_in_halves(_, wire):
    wire.send(response(200, {"Transfer-Encoding": "chunked"}) + chunk(HALF))
    time.sleep(0.005)
    wire.send(chunk(HALF) + LAST_CHUNK)


class KillTrial:
    def __init__(self, request):
        self.names, self.cli, self.secret, agent, make_origin, self.serve = map(
            request.getfixturevalue, ("names", "cli", "secret", "agent", "make_origin", "serve")
        )
        self.named = make_origin("named.test", tls=False, routed=False)
        self.cli("allow", f"http://*.named.test:{self.named.port}", "--private")
        self.origins = [make_origin("api.test"), make_origin("plain.test", tls=False)]
        for origin in self.origins:
            origin.script(answer_in_halves)
        self.origins.append(self.named)
        self.numbers = itertools.count()
        self.done = threading.Event()
        self.outcomes = []
        self.deaths = collections.Counter()
        self.delays = collections.defaultdict(list)
        self.start()
        self.client = Client(self.proxy, agent)

    def start(self):
        self.proxy = self.serve("--console", CONSOLE, listen=[LISTEN])
        self.proxy.may_lose_children = True

    # Each of these returns the status and the body of a response that looked complete.

    def ask_chunked(self, path):
        answer = self.client.get(f"https://api.test{path}", self.secret.bearer)
        return answer.status, answer.body

    def ask_close_delimited(self, path):
        with self.client.dial() as wire:
            wire.send(message(f"GET http://plain.test{path} HTTP/1.0", self.client.credentials))
            answer = wire.read_response()
        return answer.status, answer.body

    def ask_http2(self, path):
        client = Http2Client(self.client)
        with client.wire:
            stream = client.ask("GET", path, self.secret.bearer)
        if not stream.complete:
            raise ConnectionResetError
        return stream.outcome[0], stream.body

    def attempt(self, ask):
        try:
            status, body = ask(f"/{next(self.numbers)}")
        except TimeoutError:
            return "hung"
        except ConnectionRefusedError:
            time.sleep(0.01)
            return "found no server"
        except OSError:
            return "cut"
        except AssertionError:  # A CONNECT is refused between keyd's death and the worker's.
            return "refused"
        return "refused" if status != 200 else "whole" if body == 2 * HALF else "cut unnoticed"

    def load(self):
        while not self.done.is_set():
            ask = random.choice([self.ask_chunked, self.ask_close_delimited, self.ask_http2])
            self.outcomes.append(self.attempt(ask))

    def is_served(self, role):
        """By a request that needs this role. A new name has to be looked up."""
        if role == "console":
            return self.console.request("GET", "/v1/approvals", self.console.bearer).status == 200
        number = next(self.numbers)
        self.names.add_record(name := f"n{number}.named.test", "127.0.0.1")
        return self.client.get(f"http://{name}:{self.named.port}/{number}").status == 200

    def await_service(self, role):
        def served():
            with contextlib.suppress(ConnectionError):
                return self.is_served(role)

        wait_for(served, f"a request to be served after the death of the {role}")

    def pid_of(self, role):
        def found():
            return [pid for pid in children_of(self.proxy.process.pid) if name_of(pid) == role]

        return wait_for(found, f"a {role}")[0]

    def kill_child(self, role):
        pid = self.pid_of(role)
        children = children_of(self.proxy.process.pid) if role == "keyd" else []
        with awaiting_ends([pid, *(c for c in children if name_of(c) in ("worker", "console"))]):
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: pid not in children_of(self.proxy.process.pid), "the supervisor to notice")
        self.deaths[role] += 1

    def kill(self, role):
        if role == "console":
            self.console = Console(self.cli)
        began = time.monotonic()
        if role == "supervisor":
            self.proxy.kill()
            self.start()
        else:
            self.kill_child(role)
        self.await_service(role)
        self.delays[role].append(time.monotonic() - began)

    def kill_twice(self, role):
        """The second time while it starts."""
        self.kill_child(role)
        self.pid_of(role)
        time.sleep(random.uniform(0, 0.02))
        self.kill_child(role)
        self.await_service("worker")

    def check_deaths(self):
        """A keyd that is killed just as it records a death leaves the next to record it again."""

        def recorded():
            records = self.cli.records(kind="change", action="died", object="process")
            found = collections.Counter(record["name"] for record in records)
            return found >= self.deaths and found

        repeated = wait_for(recorded, "a record of each death") - self.deaths
        assert repeated.total() <= self.deaths["keyd"]
        told = re.findall(r"the process (\w+) died \((.*)\)", self.proxy.stderr)
        assert collections.Counter(told) == {
            (role, "killed by signal 9"): count for role, count in self.deaths.items()
        }
        print(f"\n{self.deaths.total()} deaths, all recorded, {repeated.total()} of them twice")

    def check_requests(self):
        reached = {request.target for origin in self.origins for request in origin.requests}
        recorded = collections.Counter(record["path"] for record in self.cli.records())
        assert {path: recorded[path] for path in reached if recorded[path] != 1} == {}
        self.cli("log", "verify")
        outcomes = collections.Counter(self.outcomes)
        print(f"{len(reached)} requests reached an origin, each with one record")
        print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
        assert outcomes["whole"]
        assert (outcomes["cut unnoticed"], outcomes["hung"]) == (0, 0)

    def run(self, kills, clients, pause):
        """A death may go unrecorded if the supervisor's follows at once, so that one comes last."""
        steps = [(self.kill, role) for role in ROLES] * kills
        steps += [(self.kill_twice, role) for role in ROLES] * (kills // 10)
        random.shuffle(steps)
        steps += [(self.check_deaths,), *[(self.kill, "supervisor")] * kills]
        assert self.attempt(self.ask_chunked) == "whole"
        with ThreadPoolExecutor(clients) as pool:
            loads = [pool.submit(self.load) for _ in range(clients)]
            try:
                for step, *arguments in steps:
                    time.sleep(random.uniform(0, pause))
                    step(*arguments)
            finally:
                self.done.set()
        for load in loads:
            load.result(PATIENCE)
        self.proxy.stop()
        self.check_requests()


@pytest.mark.timeout(SECONDS_MAX)
def test_kills(request):
    trial = KillTrial(request)
    trial.run(KILLS, clients=4, pause=0.2)
    print("From a kill to the next served request, in ms:")
    for role, delays in sorted(trial.delays.items()):
        median, longest = 1000 * statistics.median(delays), 1000 * max(delays)
        print(f"{role:<12}{len(delays):>4} kills   median {median:>4.0f}   longest {longest:>4.0f}")
    assert max(statistics.median(delays) for delays in trial.delays.values()) < 1
