"""Either side may stop at any byte, while the policy changes, on several workers at once."""

from concurrent.futures import ThreadPoolExecutor

from support import wait_for
from support.client import Client
from support.mischief import converse, misbehave


def test_interruptions_cross_no_answers_and_leave_no_record_open(cli, agent, origin, secret, serve):
    origin.script(misbehave)
    client = Client(serve("--workers", "3"), agent)
    client.tunnel().close()
    with ThreadPoolExecutor(8) as pool:
        conversations = pool.map(lambda seed: converse(client, secret, seed), range(80))
        for count in range(10):
            cli("allow", f"host{count}.test")
        assert sum(conversations) > 40

    wait_for(lambda: not cli.records(verdict="incomplete"), "every record to end")
    assert {seen.target for seen in origin.requests} <= {r.get("path") for r in cli.records()}
