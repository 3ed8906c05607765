"""Connections to origins: verified, pooled, and retried only where that is safe."""

import shutil
import subprocess

import pytest

from support.client import Client
from support.pki import Authority
from support.wire import Wire, response

URL = "https://api.test/"


@pytest.mark.parametrize("fault", ["stranger", "expired", "future", "name only in CN", "no TLS"])
def test_an_origin_that_cannot_be_verified_gets_nothing(
    tmp_path, agent, authority, make_origin, routes, secret, serve, fault
):
    certificate = {
        "stranger": Authority(tmp_path / "stranger").issue("api.test"),
        "expired": authority.issue("api.test", days=(-2, -1)),
        "future": authority.issue("api.test", days=(1, 2)),
        "name only in CN": authority.issue(subject="api.test"),
    }.get(fault)
    origin = make_origin("api.test", tls=bool(certificate), certificate=certificate, routed=False)
    routes.append(f"api.test:443:{origin.endpoint}")
    origin.greeting = b"" if certificate else response(400, body="")
    assert Client(serve(), agent).get(URL, secret.bearer).outcome == (502, "origin_tls")
    assert origin.requests == [] and secret.value.encode() not in origin.received


def test_a_certificate_for_another_address_does_not_verify_an_ip_literal(
    cli, authority, client, make_origin
):
    origin = make_origin("127.0.0.1", certificate=authority.issue("127.0.0.2"), routed=False)
    cli("allow", origin.endpoint, "--private")
    assert client.get(f"https://{origin.endpoint}/").outcome == (502, "origin_tls")
    assert origin.requests == []


def test_an_origin_is_told_its_name(client, origin):
    assert client.get("https://API.test./").status == 200
    assert origin.server_names == ["api.test"]


def test_upstream_ca_adds_to_the_systems_roots(tmp_path, agent, make_origin, other, serve):
    system = Authority(tmp_path / "system")
    make_origin("api.test", certificate=system.issue("api.test"))
    client = Client(serve(env={"SSL_CERT_FILE": system.file}), agent)
    assert client.get(URL).status == client.get("https://other.test/").status == 200


@pytest.mark.parametrize("bundled", [False, True])
def test_a_folder_of_roots_is_trusted_though_the_worker_can_open_no_file(
    tmp_path, cli, agent, make_origin, serve, bundled
):
    names = "hashed", "unhashed", "unbundled"
    authorities = {name: Authority(tmp_path / name) for name in names}
    (folder := tmp_path / "roots").mkdir()
    for name in ("hashed", "unbundled"):
        shutil.copy(authorities[name].file, folder / f"{name}.pem")
    subprocess.run(["openssl", "rehash", folder], check=True)
    shutil.copy(authorities["unhashed"].file, folder / "unhashed.pem")
    (bundle := tmp_path / "bundle.pem").write_text(
        "".join(authorities[name].file.read_text() for name in ("hashed", "unhashed") if bundled)
    )
    for name in names:
        make_origin(f"{name}.roots.test", certificate=authorities[name].issue(f"{name}.roots.test"))
    cli("allow", "*.roots.test")
    roots = {"SSL_CERT_FILE": bundle, "SSL_CERT_DIR": f"{tmp_path}/none:{folder}"}
    client = Client(serve(env=roots), agent)
    statuses = [client.get(f"https://{name}.roots.test/").status for name in names]
    assert statuses == [200, 200 if bundled else 502, 200]


def test_a_port_with_no_listener_is_unreachable(client, origin):
    origin.stop()
    assert client.get(URL).outcome == (502, "origin_unreachable")


def test_clients_share_a_pooled_connection(agent, origin, serve):
    client = Client(serve("--workers", "1"), agent)
    assert [client.get(URL).status for _ in range(5)] == [200] * 5
    assert len(origin.connections) == 1


@pytest.mark.parametrize("connection", ["keep-alive", "close"], ids=["pooled", "resumed"])
def test_trust_in_one_name_is_not_lent_to_another_at_the_same_address(
    agent, other, routes, secret, serve, connection
):
    routes.append(f"api.test:443:{other.endpoint}")
    other.reply(200, {"Connection": connection}, body="ok")
    client = Client(serve("--workers", "1"), agent)
    assert client.get("https://other.test/").status == 200
    assert client.get(URL, secret.bearer).outcome == (502, "origin_tls")
    assert len(other.requests) == 1


def test_bytes_after_a_response_are_not_the_answer_to_the_next_request(client, origin):
    origin.answer(lambda seen: response(body=seen.target) + response(body="stale"))
    wire = client.tunnel()
    assert [wire.ask(target=target).text for target in ("/one", "/two")] == ["/one", "/two"]


def test_a_pooled_connection_that_the_origin_closed_is_not_used(client, origin):
    origin.reply_and_close(response(body="ok"), Wire.close)
    wire = client.tunnel()
    for _ in range(3):
        assert wire.ask("POST", body="once").text == "ok"
        origin.wait_until_all_closed()
    assert len(origin.requests) == 3


@pytest.mark.parametrize(
    ("method", "content", "status", "deliveries"),
    [("GET", {}, 200, 2), ("POST", {"body": "pay"}, 502, 1), ("PUT", {"chunks": ["a"]}, 200, 2)],
)
def test_a_request_lost_on_a_pooled_connection_is_retried_only_if_safe(
    client, origin, secret, method, content, status, deliveries
):
    @origin.script
    def drop_the_second(seen, wire):
        wire.read_body(seen)
        if len(origin.requests) == 2:
            wire.close()
        else:
            wire.send(response(body="ok"))

    wire = client.tunnel()
    assert wire.ask().status == 200
    assert wire.ask(method, headers=secret.bearer, **content).status == status
    sent = [seen["Authorization"] for seen in origin.requests[1:]]
    assert sent == [f"Bearer {secret.value}"] * deliveries


def test_a_request_lost_on_a_new_connection_is_not_retried(client, origin):
    origin.reply_and_close(b"")
    assert client.get(URL).status == 502
    assert len(origin.requests) == 1


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {}, 200),
        ("POST", {}, 301),
        ("POST", {}, 404),
        ("PUT", {"Expect": "100-continue"}, 200),
    ],
)
def test_a_body_left_unread_cannot_swallow_the_next_requests_secret(
    client, origin, secret, method, headers, status
):
    origin.script(lambda _, wire: wire.send(response(status, body="")))
    wire = client.tunnel()
    trap = "POST /publish HTTP/1.1\r\nHost: api.test\r\nText: "
    assert wire.ask(method, headers=headers, body=trap).status == status
    assert wire.ask(target="/next", headers=secret.bearer).status == status
    assert [seen.target for seen in origin.requests if seen["Authorization"]] == ["/next"]
