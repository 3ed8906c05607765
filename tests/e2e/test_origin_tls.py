"""An origin's TLS and its ways of closing: what curl accepts passes, and no more than that."""

import contextlib
import datetime
import itertools
import os
import socket
import subprocess
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from h2.settings import SettingCodes
from OpenSSL import SSL

from support import PATIENCE, wait_for
from support.client import Client
from support.http2 import Http2Client, Http2Origin, Peer
from support.odd_tls import TlsOrigin, only_ciphers, tls_origin
from support.origin import Origin
from support.parent import Parent
from support.pki import PEM, Authority, common_name
from support.websocket import WebSocketOrigin, open_websocket
from support.wire import CutError, Wire, response

URL = "https://api.test/"
OK = (200, None)
UNVERIFIED = (502, "origin_tls")
CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
MIB = 1024 * 1024


@pytest.fixture
def old(make_origin):
    """https://api.test, in TLS 1.2. List it before `client`."""
    return make_origin("api.test", kind=TlsOrigin)


def directly(origins, ca_file):
    """All that curl gets from these hosts with no proxy."""
    command = ["curl", "--silent", "--cacert", ca_file]
    for host, origin in origins.items():
        command += ["--connect-to", f"{host}::{origin.endpoint}", f"https://{host}/"]
    return subprocess.run(command, capture_output=True, env={}, timeout=PATIENCE, check=True).stdout


def test_a_renegotiation_before_the_request_or_on_an_idle_connection(old, client, secret):
    old.opening = lambda socket: socket.send_hello_request()

    @old.script
    def answer_and_renegotiate(seen, wire):
        wire.read_body(seen)
        wire.socket.read_handshake()
        wire.send(response(body=seen.body))
        wire.socket.send_hello_request()

    wire = client.tunnel()
    for number in range(40):  # More than may come unprompted.
        assert wire.ask("POST", headers=secret.bearer, body=str(number)).text == str(number)
    assert len(old.requests) == 40


@pytest.mark.parametrize("answers", ["last", "first"])
def test_a_renegotiation_during_an_upload(old, client, answers):
    body = os.urandom(12 * MIB)

    @old.script
    def renegotiate_amid_the_body(seen, wire):
        pieces = wire.stream(seen)
        next(pieces)
        wire.socket.raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        if answers == "first":
            wire.send(response(body="ok"))
        wire.socket.send_hello_request()
        wire.socket.raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        for _ in pieces:
            pass
        wire.socket.read_handshake()
        if answers == "last":
            wire.send(response(body="ok"))

    with client.send("PUT", URL, body=body) as wire:
        assert wire.read_response().text == "ok"
        wait_for(lambda: old.last.complete, "all of the body")
    assert old.last.body == body


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("another valid one", "changed its certificate"),
        ("another name", "hostname mismatch"),
        ("a stranger's", "issuer"),
    ],
)
def test_nothing_more_is_sent_or_taken_under_a_second_certificate(
    tmp_path, authority, old, client, second, cause
):
    issuer = Authority(tmp_path / "stranger") if second == "a stranger's" else authority
    certificate = issuer.issue("other.test" if second == "another name" else "api.test")
    hello_came, rest_was_sent = threading.Event(), threading.Event()

    @old.script
    def change_the_certificate(seen, wire):
        wire.read_until("first")
        wire.socket.show(certificate)
        wire.socket.send_hello_request()
        wire.socket.raw.recv(1, socket.MSG_PEEK)
        hello_came.set()
        rest_was_sent.wait(PATIENCE)
        wire.socket.read_handshake()
        wire.send(response(body="forged"))
        wire.read_to_end()

    wire = client.send("POST", URL, {"Transfer-Encoding": "chunked"})
    wire.send(b"7\r\nfirst\n\n\r\n")
    assert hello_came.wait(PATIENCE)
    wire.send(b"6\r\nsecond\r\n0\r\n\r\n")
    rest_was_sent.set()
    answer = wire.read_response()
    assert answer.status == 502 and cause in answer.text
    old.wait_until_all_closed()
    assert b"second" not in old.received


def test_renegotiations_are_bounded(old, client):
    @old.script
    def renegotiate_for_ever(_, wire):
        for _ in range(100):
            wire.socket.renegotiate()
        wire.send(response(body="ok"))

    answer = client.get(URL)
    assert answer.status == 502 and "renegotiates TLS too often" in answer.text


def test_there_is_no_renegotiation_in_http2(make_origin, agent, serve):
    origin = make_origin(
        "api.test",
        kind=tls_origin(lambda context: context.set_alpn_select_callback(lambda *_: b"h2")),
    )
    failures = []

    def renegotiate(socket):
        socket.recv(MIB)
        try:
            socket.send_hello_request()
            while socket.tls.renegotiate_pending():
                socket.recv(MIB)
        except ConnectionError as error:
            failures.append(str(error))
        socket.close()

    origin.opening = renegotiate
    assert Client(serve(), agent).get(URL).status == 502
    assert "no renegotiation" in wait_for(lambda: failures)[0]


def test_an_agent_cannot_renegotiate(client):
    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_max_proto_version(SSL.TLS1_2_VERSION)
    raw = client.connect("api.test:443").socket
    raw.setblocking(True)
    tls = SSL.Connection(context, raw)
    tls.set_connect_state()
    tls.do_handshake()
    tls.renegotiate()
    with pytest.raises(SSL.Error, match="no renegotiation"):
        tls.do_handshake()


LONG_NAME = "a_" + "b" * 61 + ".long.example"
COVERED = [
    ("my_bucket.s3.example", "*.s3.example"),
    ("_x.upper.example", "*.UPPER.Example"),
    ("-x-.hyphen.example", "*.hyphen.example"),
    ("1.digit.example", "*.digit.example"),
    ("xn--bcher-kva.idn.example", "*.idn.example"),
    ("a.under_score.example", "*.under_score.example"),
    ("a.dot.example", "*.dot.example."),
    ("in_full.example", "in_full.example"),
    (LONG_NAME, "*.long.example"),
]
NOT_COVERED = [
    ("a_b.c.deep.example", "*.deep.example"),
    ("apex_.example", "*.apex_.example"),
    ("top_.example", "*.example"),
    ("dotted_.example", "*.example."),
    ("a_b.part.example", "a_*.part.example"),
    ("a_b.c.twice.example", "*.*.twice.example"),
    ("a_b.suffix.example", "*.suffix.example.evil"),
    ("a_b.nul.example", "*.nul.example\0.evil"),
    ("a_b.dots.example", "*.dots.example.."),
    ("127.0.0.9", "*.0.0.9"),
]


def test_a_wildcard_covers_exactly_one_label_of_any_kind(cli, authority, make_origin, agent, serve):
    origins = {
        host: make_origin(host, certificate=authority.issue(name))
        for host, name in COVERED + NOT_COVERED
    }
    cli("allow", "*")
    cli("allow", "127.0.0.9", "--private")
    client = Client(serve(), agent)
    for host, _ in COVERED:
        assert client.get(f"https://{host.upper()}./").outcome == OK, host
    for host, _ in NOT_COVERED:
        assert client.get(f"https://{host}/").outcome == UNVERIFIED, host
        assert origins[host].requests == []

    hosts = [host for host, _ in COVERED]
    assert directly({host: origins[host] for host in hosts}, authority.file) == b"ok" * len(hosts)
    assert client.curl(*(f"https://{host}/" for host in hosts)).stdout == b"ok" * len(hosts)
    leaves = [client.tunnel(host).socket.getpeercert(binary_form=True) for host in hosts]
    check = """
        for (const pair of process.argv.slice(1)) {
            const [name, der] = pair.split(" ");
            const leaf = new crypto.X509Certificate(Buffer.from(der, "hex")).toLegacyObject();
            console.log(tls.checkServerIdentity(name, leaf)?.message ?? "ok");
        }"""
    pairs = [f"{host} {leaf.hex()}" for host, leaf in zip(hosts, leaves, strict=True)]
    assert client.run("node", "-e", check, "--", *pairs).stdout == b"ok\n" * len(hosts)


class Signed:
    """A key and its certificate. With no issuer, it is a root."""

    serials = itertools.count(1)

    def __init__(self, subject, issuer=None, names=(), key=None, days=7, extension=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = common_name(subject)
        issuer = issuer or self
        now = datetime.datetime.now(datetime.UTC)
        start, end = now - datetime.timedelta(9), now + datetime.timedelta(days)
        builder = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), next(self.serials), start, end
        ).add_extension(x509.BasicConstraints(not names, None), critical=True)
        if names:
            extension = x509.SubjectAlternativeName(map(x509.DNSName, names))
        if extension:
            builder = builder.add_extension(extension, critical=False)
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(PEM)

    def write(self, path, *chain):
        key = self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path.write_bytes(b"".join(member.pem for member in (self, *chain)) + key)
        return path


def test_chains_keys_and_suites_that_curl_accepts(tmp_path, cli, make_origin, agent, serve):
    root, unknown = Signed("root"), Signed("unknown root")
    upper = Signed("upper", root)
    lower = Signed("lower", upper)
    pinned = Signed("pinned intermediate", unknown)
    rsa_key = rsa.generate_private_key(65537, 2048)
    anchors, origins = [root, pinned], {}

    def add(label, issuer, *chain, key=None, more=(), kind=Origin):
        host = f"{label}.example"
        leaf = Signed("leaf", issuer, [host, *more], key)
        origins[host] = make_origin(
            host, certificate=leaf.write(tmp_path / host, *chain), kind=kind
        )
        return leaf

    add("out-of-order", lower, root, upper, lower)
    add("extra", lower, lower, lower, unknown, upper)
    add("expired-cross", upper, upper, Signed("root", unknown, key=root.key, days=-1))
    add("intermediate", pinned)
    anchors.append(add("leaf", unknown))
    add("large", root, more=[f"name-{number}.large.example" for number in range(2500)])
    add("ed25519", root, key=ed25519.Ed25519PrivateKey.generate())
    add("p521", root, key=ec.generate_private_key(ec.SECP521R1()))
    add("rsa-pss", root, key=rsa_key)  # TLS 1.3 signs with PSS alone.
    add("cbc", root, key=rsa_key, kind=tls_origin(only_ciphers("ECDHE-RSA-AES128-SHA")))
    add("static-rsa", root, key=rsa_key, kind=tls_origin(only_ciphers("AES256-SHA")))

    trusted = tmp_path / "trusted.pem"
    trusted.write_bytes(b"".join(anchor.pem for anchor in anchors))
    cli("allow", "*")
    client = Client(serve("--upstream-ca", trusted), agent)
    assert directly(origins, trusted) == b"ok" * len(origins)
    for host in origins:
        assert client.get(f"https://{host}/").text == "ok", host


def test_what_stays_refused_names_its_cause(tmp_path, cli, authority, make_origin, agent, serve):
    def only_tls10(context):
        context.set_cipher_list(b"ALL:@SECLEVEL=0")
        context.set_max_proto_version(SSL.TLS1_VERSION)

    # A ServerHello of TLS 1.2 that has no extension, and so no renegotiation_info.
    hello = b"\3\3" + os.urandom(32) + b"\0\xc0\x2b\0"
    legacy = b"\x16\3\3" + (len(hello) + 4).to_bytes(2) + b"\2" + len(hello).to_bytes(3) + hello
    root = Signed("root")
    forbidden = x509.NameConstraints(None, [x509.DNSName("excluded.example")])
    limited = Signed("limited", root, extension=forbidden)
    dotted = Signed("leaf", limited, ["excluded.example."]).write(tmp_path / "dotted", limited)
    (tmp_path / "root.pem").write_bytes(root.pem)

    make_origin("cn.example", certificate=authority.issue(subject="cn.example"))
    make_origin("tls10.example", kind=tls_origin(only_tls10))
    make_origin("legacy.example", kind=tls_origin(preamble=legacy))
    make_origin("excluded.example", certificate=dotted)
    make_origin("a_b.old.example", certificate=authority.issue("*.old.example", days=(-2, -1)))
    cli("allow", "*")
    client = Client(serve("--upstream-ca", tmp_path / "root.pem"), agent)
    for label, cause in {
        "cn": "common name (CN) does not count",
        "tls10": "older than TLS 1.2",
        "legacy": "unsafe legacy renegotiation",
        "excluded": "hostname mismatch",
        "a_b.old": "expired",
    }.items():
        answer = client.get(f"https://{label}.example/")
        assert answer.outcome == UNVERIFIED and cause in answer.text, answer.text


def test_an_origin_that_fails_on_a_session_it_gave_out(old, client):
    old.reply(200, {"Connection": "close"}, body="ok")
    assert client.get(URL).outcome == OK
    shake_hands = old.shake_hands

    def refuse_sessions(wire):
        hello = wire.socket.recv(MIB, socket.MSG_PEEK)
        if b"\0\x23\0\0" not in hello:  # Its extension for a ticket is not empty.
            wire.send(bytes([21, 3, 3, 0, 2, 2, 40]))
            raise ConnectionError
        shake_hands(wire)

    old.shake_hands = refuse_sessions
    assert [client.post(URL, body="once").outcome for _ in range(2)] == [OK] * 2
    assert (len(old.requests), len(old.connections)) == (3, 5)


def test_an_origin_that_refuses_all_that_alpn_offers(old, client):
    shake_hands = old.shake_hands

    def refuse_alpn(wire):
        if b"\x08http/1.1" in wire.socket.recv(MIB, socket.MSG_PEEK):
            wire.send(bytes([21, 3, 3, 0, 2, 2, 120]))
            raise ConnectionError
        shake_hands(wire)

    old.shake_hands = refuse_alpn
    assert client.get(URL).outcome == OK


def test_what_was_held_back_at_a_bare_close_is_judged_and_sent(client, origin, secret):
    start = secret.value[:12]
    for tail, wanted in ((start, start), (secret.value, secret.placeholder)):
        origin.reply_and_close(CLOSING + f"the end: {tail}".encode(), Wire.close)
        assert client.get(URL).text == f"the end: {wanted}"


def close_amid_a_record(size):
    def close(wire):
        os.write(wire.socket.fileno(), (b"\x17\3\3\0\x40" + bytes(32))[:size])
        wire.close()

    return close


def test_a_body_that_is_cut_still_looks_cut(client, origin):
    sized, chunked = response(body="all of it\n\n"), response(chunks=["all of it\n\n"])
    peer = Http2Client(client)
    for data, how in [
        (sized[:-1], Wire.close),
        (chunked[:-5], Wire.close),
        (CLOSING + b"some\n\n", Wire.reset),
        *((CLOSING + b"some\n\n", close_amid_a_record(size)) for size in (2, 5, 20)),
    ]:
        origin.reply_and_close(data, how)
        with contextlib.suppress(CutError):
            assert client.get(URL).status == 502, (data, how)
        answer = peer.ask()
        assert not answer.complete or answer.outcome[0] == 502, (data, how)


def test_a_reset_that_a_write_meets_first_is_still_a_reset(client, origin, plain):
    for url, server in ((URL, origin), ("http://plain.test/", plain)):
        server.script(lambda _, wire: (wire.send(CLOSING + b"some\n\n"), wire.reset()))
        for _ in range(10):
            with contextlib.suppress(CutError):
                assert client.request("PUT", url, body=bytes(4 * MIB)).status == 502


@pytest.mark.parametrize("kind", [Origin, Http2Origin])
def test_an_early_answer_outlives_the_reset_that_follows_it(make_origin, agent, serve, kind):
    class Impatient(kind):
        def _converse(self, wire):
            if kind is Origin:
                wire.read_head()
                wire.send(response(413, body="too large"))
            else:
                peer = Peer(wire, client_side=False)
                peer.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 64 * MIB})
                peer.until(lambda: peer.streams and len(peer.streams[1].body) > MIB)
                peer.begin(peer.streams[1], [(":status", "413")])
                peer.h2.send_data(1, b"too large", end_stream=True)
                peer.flush()
            wire.reset()

    make_origin("api.test", kind=Impatient)
    client = Client(serve(), agent)
    for _ in range(10):
        answer = client.post(URL, body=bytes(6 * MIB))
        assert (answer.status, answer.text) == (413, "too large")


def test_an_origin_that_half_closes_after_its_answer_gets_all_of_the_upload(client, plain):
    @plain.script
    def answer_first(seen, wire):
        wire.send(CLOSING + b"ok")
        wire.socket.shutdown(socket.SHUT_WR)
        wire.read_body(seen)

    with client.send("PUT", "http://plain.test/", body=bytes(2 * MIB)) as wire:
        assert wire.read_response().text == "ok"
        wait_for(lambda: plain.last.complete, "all of the body")


def test_a_websocket_may_end_with_a_bare_close(cli, make_origin, agent, serve):
    origin = make_origin("api.test", kind=WebSocketOrigin)
    origin.opening = lambda socket: (socket.send("text", b"bye"), socket.wire.close())
    socket = open_websocket(Client(serve(), agent))
    assert socket.message()[1] == b"bye"
    assert socket.wire.read_to_end() == b"" and socket.wire.closed_cleanly


@pytest.mark.parametrize("goodbye", [True, False], ids=["close_notify", "bare"])
def test_bare_closes_and_renegotiation_through_a_parent(
    monkeypatch, cli, authority, make_origin, agent, names, serve, goodbye
):
    if not goodbye:
        monkeypatch.setattr(Wire, "close_cleanly", Wire.close)
    parent = Parent(authority.issue("127.0.0.1"))
    origin = make_origin("api.test", routed=False, kind=TlsOrigin)
    service = make_origin("service.test", tls=False, routed=False)
    parent.ports = {"api.test:443": origin.port, "service.test:80": service.port}
    origin.script(
        lambda _, wire: (wire.socket.renegotiate(), wire.send(CLOSING + b"all"), wire.close())
    )
    service.reply_and_close(b"all")
    cli("allow", "service.test:80", "--tunnel")
    client = Client(serve("--parent-proxy", parent.url), agent)
    assert client.get(URL).text == "all"
    wire = client.connect("service.test:80")
    wire.send(b"HELLO\r\n\r\n")
    assert wire.read_to_end() == b"all" and wire.closed_cleanly
    parent.stop()
