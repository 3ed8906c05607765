"""`serve --console`, without a browser."""

import pytest

from support import random_text, wait_for
from support.client import Client
from support.console import Console
from support.wire import response


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0", "--console-host", "ops.test")


@pytest.fixture
def console(cli, proxy):
    return Console(cli)


def test_it_is_off_by_default_and_its_link_ends_with_the_server(cli, serve):
    serve()
    assert "no console is running" in cli("console", "url", status=1).stderr
    proxy = serve("--console", "127.0.0.1:0")
    first = Console(cli)
    stored = b"".join(path.read_bytes() for path in cli.home.rglob("*") if path.is_file())
    assert first.token not in proxy.stdout + proxy.stderr + stored.decode("latin-1")
    proxy.kill()
    cli("console", "url", status=1)
    serve("--console", first.authority, listen=["127.0.0.2:0"])  # Or it might draw that port.
    assert Console(cli).request("GET", "/v1/log", first.bearer).status == 401


def test_the_page_needs_the_token(console):
    wrong = [None, *({"Authorization": f"Bearer {t}"} for t in ("", "0" * 64, console.token[:-1]))]
    statuses = {console.request("GET", path, h).status for path in ("/", "/v1/log") for h in wrong}
    assert statuses == {401}
    page = console.request("GET", f"/?token={console.token}")
    assert (page.status, page["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert page["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in page["Content-Security-Policy"]


def test_host_and_origin_are_checked(console):
    def status(host, origin=None):
        headers = console.bearer | ({"Origin": origin} if origin else {})
        return console.request("GET", "/v1/approvals", headers, host).status

    assert {status(host) for host in (None, "localhost:9", "[::1]:9", "ops.test")} == {200}
    assert (
        status(None, f"http://{console.authority}") == status("ops.test", "https://ops.test") == 200
    )
    assert {status(host) for host in ("evil.test", "localhost.evil.test", "x.ops.test")} == {403}
    assert {status(None, o) for o in ("http://evil.test", "null", "http://127.0.0.1:9")} == {403}


def test_it_cannot_be_reached_through_the_proxy(cli, client, console):
    cli("allow", f"http://{console.authority}", "--private")
    answer = client.get(f"http://{console.authority}/healthz")
    assert answer.outcome == (403, "address_not_allowed")


def test_metrics_and_health(cli, client, console, secret, origin):
    assert console.request("GET", "/healthz", host="any.test").text == "ok\n"
    cli("ask", "api.test/pay")
    client.post("https://api.test/", secret.bearer, body="12345")
    client.get("https://nowhere.test/")
    client.get("https://api.test/" + "a" * 70000)
    client.get("https://api.test/", {"Long": "a" * 70000})
    held = client.send("GET", "https://api.test/pay")
    wait_for(lambda: console.items("approvals"))
    page = console.request("GET", "/metrics").text
    expected = {
        ("requests_total", "allowed", ""): 1,
        ("requests_total", "refused", "host_not_allowed"): 1,
        ("requests_total", "refused", "too_large"): 2,
        ("request_duration_seconds_bucket", "+Inf"): 4,
        ("body_bytes_total", "up"): 5,
        ("body_bytes_total", "down"): 2,
        ("approvals_waiting",): 1,
    }
    assert console.metrics().items() >= expected.items()
    assert not any(name in page for name in ("builder", "API_KEY", "api.test"))

    # A server that is stopping says so, and can still be told to let a request go.
    client.proxy.process.terminate()
    wait_for(lambda: console.request("GET", "/healthz").status == 503)
    console.json(f"approvals/{console.items('approvals')[0]['id']}/allow", "POST")
    assert held.read_response().status == 200


def findings_after(console, requests):
    def count():
        samples = console.metrics()
        found = {key[1:]: value for key, value in samples.items() if key[0] == "findings_total"}
        return samples[("request_duration_seconds_count",)] == requests and found

    return wait_for(count, "the requests to end")


def test_findings_are_counted_by_what_was_done(cli, client, console, secret, origin, other):
    expected = findings_after(console, 0)
    assert list(expected.values()) == [0] * 6
    cli("allow", "other.test/chat", "--on-leak", "mask")
    origin.answer(lambda request: response(body=request["Authorization"]))
    token = "ghp_" + random_text(36)
    for count, (series, url, headers, body) in enumerate(
        [
            ("secret up masked", "other.test/chat", {}, f"{secret.value} {secret.value}"),
            ("secret up blocked", "other.test/", {}, secret.value),
            ("secret down masked", "api.test/", secret.bearer, ""),
            ("credential_pattern up passed", "other.test/", {}, token),
            ("credential_pattern up blocked", f"nowhere.test/{token}", {}, ""),
        ],
        start=1,
    ):
        client.post(f"https://{url}", headers, body=body)
        expected[tuple(series.split())] += 1
        assert findings_after(console, count) == expected


def test_no_counter_tests_a_guess_of_a_short_secret(cli, proxy, console, origin, other):
    value = random_text(12)
    pin = cli.add_secret("PIN", "--host", "api.test", value=value)
    cli("allow", "other.test")
    client = Client(proxy, cli.add_agent("holder", "--secret", "PIN"))
    origin.reply(body=f"someone has guessed {value}")
    assert client.post("https://other.test/", body=value).status == 200
    assert value not in client.get("https://api.test/", pin.bearer).text
    cli("capture", "api.test/token", "--field", "/token", "--host", "api.test")
    origin.reply(body=f'{{"token": "{random_text(40)}", "note": "{value}"}}')
    assert value not in client.post("https://api.test/token", pin.bearer).text
    assert set(findings_after(console, 3).values()) == {0}
    for member in ({"host": "other.test"}, {"host": "api.test", "path": "/"}, {"path": "/token"}):
        assert [finding["secret"] for finding in cli.record(**member)["findings"]] == ["PIN"]


def test_the_log_is_read_with_its_filters(cli, client, console, secret, origin):
    for _ in range(3):
        client.get("https://api.test/", secret.bearer)
    client.get(f"https://api.test/{secret.value}")
    wait_for(lambda: len(cli.records(verdict="allowed")) == 3)
    assert console.items("log?verdict=refused") == cli.records(reason="secret_leak")
    assert console.items("log?host=api.test%2F&status=2xx&last=2") == cli.records(status=200)[1:]
    sums = console.items("log/traffic?step=1m")
    assert [sum(each[key] for each in sums) for key in ("requests", "refused")] == [4, 1]
    [use] = console.items("log/usage")
    assert (use["agent"], use["secret"], use["host"]) == ("builder", "API_KEY", "api.test")
    assert use["requests"] == 3


def test_the_state_of_the_chain(cli, agent, console):
    assert console.json("log/verify")["problems"] == 0
    file = next(p for p in (cli.home / "audit").glob("*.jsonl") if b"other.test" in p.read_bytes())
    file.write_bytes(file.read_bytes().replace(b"other.test", b"OTHER.test"))
    chain = console.json("log/verify")
    assert chain["problems"] > 0
    assert chain["first_problems"][0]["file"].endswith(file.name)


def test_bad_requests_are_explained(console):
    for method, target, status, words in [
        ("GET", "/v1/log?status=soon", 400, "status takes"),
        ("GET", "/v1/log?colour=red", 400, "colour"),
        ("GET", "/v1/log?agent=a%00b", 400, "NUL"),
        ("GET", "/v1/log/traffic?step=0s", 400, "step"),
        ("POST", "/v1/approvals/x/allow?for=1h", 400, "unknown parameter"),
        ("POST", "/v1/approvals/x/deny", 404, "no request with that id"),
        ("GET", "/v1/approvals/x/allow", 405, "method"),
        ("GET", "/../master.key", 404, "no such page"),
        ("GET", "/a b", 400, "cannot be read"),
    ]:
        answer = console.request(method, target, console.bearer)
        assert (answer.status, words in answer.text) == (status, True), answer.text
    assert console.request("POST", "/v1/approvals/x/allow", console.bearer, body="x").status == 400


@pytest.mark.parametrize("words", [("--console", "8878"), ("--console-host", "ops.test")])
def test_a_bad_option_is_named(cli, words):
    assert words[0] in cli("serve", *words, status=2).stderr
