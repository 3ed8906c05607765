"""serve --parent-proxy: every dial goes through the parent, or nowhere."""

import os

import pytest

from support import random_text
from support.cli import basic
from support.client import Client
from support.issuers import Google, service_account
from support.parent import Parent
from support.wire import response


@pytest.fixture
def make_parent(authority):
    parents = []

    def make(certificate=None):
        parents.append(Parent(certificate))
        return parents[-1]

    yield make
    for parent in parents:
        parent.stop()
        assert parent.errors == []


@pytest.fixture(params=["http", "https"])
def any_parent(request, make_parent, authority):
    return make_parent(authority.issue("127.0.0.1") if request.param == "https" else None)


@pytest.fixture
def parent(make_parent):
    return make_parent()


@pytest.fixture
def through(serve, agent, names):
    return lambda parent, *options: Client(serve("--parent-proxy", parent.url, *options), agent)


@pytest.fixture
def behind(make_origin):
    """An origin that only the parent can reach."""

    def make(parent, name, tls=True):
        origin = make_origin(name, tls=tls, routed=False)
        parent.ports[f"{name}:{443 if tls else 80}"] = origin.port
        return origin

    return make


def add_login(cli, parent, length=24):
    password = cli.witness.guard(random_text(length)) if length > 16 else random_text(length)
    parent.login = basic("svc", password)
    return cli.add_secret("PARENT", "--guard-only", value=f"svc:{password}")


def test_a_swap_and_large_bodies_pass_through_one_tunnel(any_parent, behind, through, secret):
    origin = behind(any_parent, "api.test")
    origin.answer(lambda request: response(body=request.body))
    wire = through(any_parent).tunnel()
    for body in (b"small", os.urandom(3_000_000)):
        assert wire.ask("POST", headers=secret.bearer, body=body).body == body
    assert origin.last["Authorization"] == f"Bearer {secret.value}"
    assert any_parent.asked == ["CONNECT api.test:443"]


def test_a_token_is_renewed_through_the_parent(cli, parent, behind, through, witness):
    origin = behind(parent, "api.test")
    google = Google(behind(parent, "login.test"), witness)
    value = service_account(token_uri="https://login.test/token")
    minted = cli.add_secret("GCP", "--kind", "google", "--host", "api.test", value=value)
    cli("agent", "edit", "builder", "--add-secret", "GCP")
    add_login(cli, parent)
    through(parent, "--parent-secret", "PARENT").get("https://api.test/", minted.bearer)
    assert parent.asked == ["CONNECT login.test:443", "CONNECT api.test:443"]
    assert origin.last["Authorization"] == f"Bearer {google.tokens[0]}"


def test_plain_http_is_forwarded_with_no_tunnel(cli, any_parent, behind, through):
    origin = behind(any_parent, "plain.test", tls=False)
    add_login(cli, any_parent)
    client = through(any_parent, "--parent-secret", "PARENT")
    assert client.post("http://plain.test/a?b=c", body="sent").text == "ok"
    assert any_parent.asked == ["POST http://plain.test/a?b=c"]
    assert (origin.last.target, origin.last.body) == ("/a?b=c", b"sent")


@pytest.mark.parametrize(("method", "length"), [("TRACE", 24), ("trace", 24), ("GET", 6)])
def test_what_could_echo_the_login_takes_a_tunnel(cli, parent, behind, through, method, length):
    origin = behind(parent, "plain.test", tls=False)
    add_login(cli, parent, length)
    client = through(parent, "--parent-secret", "PARENT")
    assert client.request(method, "http://plain.test/").text == "ok"
    assert parent.asked == ["CONNECT plain.test:80"]
    assert origin.last["Proxy-Authorization"] is None


def test_an_error_page_that_quotes_the_login_is_masked(cli, parent, through):
    add_login(cli, parent)
    parent.answer(lambda request: response(503, body=f"<{request['Proxy-Authorization']}>"))
    reply = through(parent, "--parent-secret", "PARENT").get("http://plain.test/")
    assert (reply.status, reply.text[:7]) == (503, "<Basic ")
    assert parent.login not in reply.text


@pytest.mark.parametrize("url", ["https://other.test/", "http://plain.test/"])
def test_the_login_follows_rotation_and_removal(cli, parent, behind, through, url):
    behind(parent, "other.test").reply(headers={"Connection": "close"}, body="ok")
    behind(parent, "plain.test", tls=False)
    add_login(cli, parent)
    client = through(parent, "--parent-secret", "PARENT")
    password = random_text(24)
    parent.login = basic("svc", password)
    refused = client.get(url)
    assert (refused.outcome, refused["Proxy-Authenticate"]) == ((502, "parent_refused"), None)
    assert "does not accept" in refused.text
    cli.rotate_secret("PARENT", f"svc:{password}")
    assert client.get(url).text == "ok"
    cli("secret", "rm", "PARENT")
    assert "does not exist" in client.get(url).text


@pytest.mark.parametrize(
    ("answer", "outcome", "words"),
    [
        (response(407, body=""), (502, "parent_refused"), "was given none"),
        (response(403, body=""), (502, "parent_refused"), "forbids"),
        (response(302, body=""), (502, "parent_refused"), "redirected"),
        (response(503, body=""), (502, "origin_unreachable"), "cannot reach"),
        (response(504, body=""), (504, "origin_timeout"), "in time"),
        (b"", (502, "parent_refused"), "closed without"),
        (b"SSH-2.0-x\r\n", (502, "origin_protocol"), "not HTTP"),
        (b"HTTP/1.1 200 " + b"x" * 70_000, (502, "origin_protocol"), "not HTTP"),
    ],
    ids=range(8),
)
def test_a_refusal_is_explained_with_no_fallback(other, parent, through, answer, outcome, words):
    parent.reply_and_close(answer)
    reply = through(parent).get("https://other.test/")
    assert reply.outcome == outcome
    assert words in reply.text
    assert parent.asked == [f"CONNECT {other.endpoint}"]
    assert other.connections == []


def test_a_parent_that_is_down_is_not_bypassed(other, parent, through):
    parent.stop()
    assert "parent proxy cannot be reached" in through(parent).get("https://other.test/").text
    assert other.connections == []


def test_parent_and_origin_are_both_verified(make_parent, make_origin, authority, through):
    impostor = make_parent(authority.issue("elsewhere.test"))
    assert through(impostor).get("https://other.test/").outcome == (502, "origin_tls")
    assert impostor.requests == []
    parent = make_parent(authority.issue("127.0.0.1"))
    parent.ports["other.test:443"] = make_origin("elsewhere.test", routed=False).port
    assert through(parent).get("https://other.test/").outcome == (502, "origin_tls")
    assert parent.asked == ["CONNECT other.test:443"]


@pytest.mark.parametrize("host", ["127.0.0.2", "inside.test", "wiki", "db.internal"])
def test_the_guard_judges_what_it_can_before_the_parent_is_asked(
    cli, parent, behind, through, names, host
):
    names.add_record("inside.test", "127.0.0.2")
    behind(parent, host, tls=False)
    cli("allow", host)
    client = through(parent)
    assert client.get(f"http://{host}/").outcome == (403, "address_not_allowed")
    assert parent.connections == []
    cli("allow", f"http://{host}/open", "--private")
    assert client.get(f"http://{host}/open").text == "ok"
    assert client.get(f"http://{host}/").outcome == (403, "address_not_allowed")


@pytest.mark.parametrize("trouble", ["failing", "unanswered"])
def test_a_look_up_that_fails_is_left_to_the_parent_only_on_request(
    cli, parent, behind, through, names, trouble
):
    getattr(names, trouble).add("outside.test")
    behind(parent, "outside.test")
    cli("allow", "outside.test")
    assert through(parent).get("https://outside.test/").outcome == (502, "origin_unreachable")
    assert parent.connections == []
    assert "--parent-dns parent" in cli.record(reason="origin_unreachable")["detail"]
    assert through(parent, "--parent-dns", "parent").get("https://outside.test/").text == "ok"


def test_with_local_dns_the_parent_gets_only_judged_addresses(
    cli, parent, make_origin, through, names
):
    names.add_record("inside.test", "127.0.0.2")
    parent.ports["127.0.0.2:443"] = make_origin("inside.test", routed=False).port
    cli("allow", "inside.test", "--private")
    client = through(parent, "--parent-dns", "local")
    assert client.get("https://inside.test/").text == "ok"
    assert client.get("https://other.test/").outcome == (502, "origin_unreachable")
    assert parent.asked == ["CONNECT 127.0.0.2:443"]


def test_a_tunnel_keeps_what_came_with_the_parents_answer(cli, any_parent, through):
    cli("allow", "ssh.test:22", "--tunnel")
    any_parent.reply_and_close(b"HTTP/1.1 100 Wait\n\nHTTP/1.1 200 OK\r\n\r\nSSH-2.0-first\r\n")
    assert through(any_parent).connect("ssh.test:22").read_line() == "SSH-2.0-first"


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--parent-proxy", "http://svc:hunter2@127.0.0.1:1"], 2, "takes no credentials"),
        (["--parent-proxy", "socks5://127.0.0.1:1"], 2, "must be http://"),
        (["--parent-secret", "svc:hunter2"], 2, "need --parent-proxy"),
        (["--parent-proxy", "127.0.0.1:1", "--parent-dns", "x"], 2, "both, parent or local"),
        (["--parent-proxy", "127.0.0.1:1", "--parent-secret", "svc:hunter2"], 1, "does not exist"),
        (["--parent-proxy", "127.0.0.1:1", "--parent-secret", "API_KEY"], 1, "guard-only"),
    ],
)
def test_bad_options_stop_serve(cli, secret, options, status, words):
    stderr = cli("serve", "--listen", "127.0.0.1:0", *options, status=status).stderr
    assert words in stderr
    assert "hunter2" not in stderr
