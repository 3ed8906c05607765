"""With 100 secrets and a PEM key registered, ordinary material passes both ways unchanged.

Only `make test-corpus` runs this, since it takes minutes.
"""

import collections
import contextlib
import itertools
import os

import pytest

from support.client import Client
from support.material import gather
from support.vendors import each_shape, private_key
from support.wire import request, response

FOLDERS = os.environ.get("CORPUS_FOLDERS", "/usr /etc/ssl/certs /var/lib/dpkg").split()
WANTED = int(os.environ.get("CORPUS_MB", "1100")) * 1_000_000


class Mirror:
    """Sends each body to an origin that returns it, and keeps nothing of either."""

    def __init__(self, client, origin):
        self._client = client
        self._wire = None
        self._arrived = None
        origin.script(self._reflect)

    def _reflect(self, seen, wire):
        wire.recording = False
        self._arrived = b"".join(wire.stream(seen))
        wire.send(response(body=self._arrived))

    def fault_of(self, data):
        """None if `data` arrived and came back byte for byte."""
        wire, self._wire = self._wire or self._client.tunnel("other.test"), None
        wire.recording = False
        # A refusal may come before the request has all been taken.
        with contextlib.suppress(OSError):
            wire.send(request("POST", "/", "other.test", body=data))
        head = wire.read_head()
        returned = b"".join(wire.stream(head))
        if head.status != 200:
            return f"{head.outcome[1]}: {returned.decode().splitlines()[0]}"
        self._wire = wire
        if self._arrived != data:
            return "changed on the way out"
        return None if returned == data else "changed on the way back"


@pytest.mark.timeout(3600)
def test_ordinary_material_passes_both_ways(cli, proxy, other):
    tokens = itertools.chain.from_iterable(each_shape() for _ in itertools.count())
    secrets = [
        cli.add_secret(f"SECRET_{number}", "--host", "api.test", value=token)
        for number, (_, token) in zip(range(100), tokens, strict=False)
    ]
    key = cli.add_secret("PEM", "--guard-only", value=private_key())
    cli("allow", "other.test")
    mirror = Mirror(Client(proxy, cli.add_agent("builder")), other)
    for secret in [*secrets, key]:
        assert "secret_leak" in mirror.fault_of(secret.value.encode()), "the guard is off"

    sizes, counts, faults = collections.Counter(), collections.Counter(), []
    for sample in gather(FOLDERS, key.value):
        if fault := mirror.fault_of(sample.data):
            faults.append(f"{sample.name}: {fault}")
        sizes[sample.kind] += len(sample.data)
        counts[sample.kind] += 1
        if sizes.total() >= WANTED:
            break

    print()
    for kind, size in sizes.most_common():
        print(f"{kind:22}{counts[kind]:7} bodies{size / 1e6:9.1f} MB")
    print(f"{'each way':22}{counts.total():7} bodies{sizes.total() / 1e6:9.1f} MB")
    findings = (finding for r in cli.records(verdict="allowed") for finding in r["findings"])
    print("findings:", dict(collections.Counter(finding["kind"] for finding in findings)))
    assert not faults, "\n".join(faults)
    assert sizes.total() >= WANTED, "too little material: name more in CORPUS_FOLDERS"
