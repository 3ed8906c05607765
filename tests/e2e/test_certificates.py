"""What clients see of coatcheck's CA."""

import contextlib
import datetime
import ssl
import subprocess
import time

import pytest
from cryptography import x509

from support.client import Client
from support.wire import request

LONGEST_NAME = ".".join(["a" * 63] * 3 + ["b" * 56, "test"])


def leaf_of(client, host):
    with client.tunnel(host) as wire:
        return wire.socket.getpeercert(binary_form=True)


@pytest.mark.parametrize(
    ("host", "check"),
    [
        ("api.test", "-verify_hostname"),
        (LONGEST_NAME, "-verify_hostname"),
        ("127.0.0.2", "-verify_ip"),
        ("[::1]", "-verify_ip"),
    ],
    ids=["name", "253-bytes", "IPv4", "IPv6"],
)
def test_a_leaf_passes_strict_verification_even_by_a_slow_clock(client, host, check):
    strict = ["-x509_strict", "-purpose", "sslserver", check, host.strip("[]")]
    trust = ["-trusted", client.proxy.ca_file, "-attime", str(int(time.time()) - 3500)]
    leaf = ssl.DER_cert_to_PEM_cert(leaf_of(client, host))
    verdict = subprocess.check_output(["openssl", "verify", *strict, *trust], input=leaf, text=True)
    assert verdict == "stdin: OK\n"


def test_the_root_is_long_lived_and_shares_nothing_with_a_leaf(client):
    root = x509.load_pem_x509_certificate(client.proxy.ca_file.read_bytes())
    leaf = x509.load_der_x509_certificate(leaf_of(client, "api.test"))
    assert root.public_key().curve.name == "secp256r1"
    assert root.not_valid_after.year - datetime.date.today().year >= 5
    assert root.subject == leaf.issuer != leaf.subject
    assert root.public_key().public_numbers() != leaf.public_key().public_numbers()
    assert not leaf.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


def test_leaves_are_cached_and_have_positive_serials_of_their_own(client):
    leaves = [leaf_of(client, f"n{count}.test") for count in range(50)]
    assert [leaf_of(client, "n7.test") for _ in range(4)] == [leaves[7]] * 4
    serials = {x509.load_der_x509_certificate(leaf).serial_number for leaf in leaves}
    assert len(serials) == 50 and min(serials) > 0


def test_trust_survives_a_restart_and_serials_do_not_repeat(agent, serve):
    before = Client(serve(), agent)
    first = x509.load_der_x509_certificate(leaf_of(before, "api.test"))
    before.proxy.stop()
    after = Client(serve(), agent)
    after.tls = before.tls
    second = x509.load_der_x509_certificate(leaf_of(after, "api.test"))
    assert first.serial_number != second.serial_number


def test_a_client_that_distrusts_the_ca_is_recorded_with_a_hint(cli, client):
    with pytest.raises(ssl.SSLCertVerificationError):
        client.connect("api.test:443").start_tls(
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), server_hostname="api.test"
        )
    record = cli.record(host="api.test")
    assert (record["agent"], record["verdict"]) == ("builder", "failed")
    assert "trust" in str(record) and "trust" in cli("log").stdout


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_both_current_tls_versions_work(client, origin, version):
    client.tls.minimum_version = client.tls.maximum_version = version
    assert client.get("https://api.test/").text == "ok"


def test_a_client_may_send_no_sni(client, origin):
    client.tls.check_hostname = False
    wire = client.connect("api.test:443")
    wire.start_tls(client.tls)
    assert wire.ask().text == "ok"


def test_a_client_hello_may_arrive_with_its_connect(client):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = client.tls.wrap_bio(incoming, outgoing, server_hostname="api.test")
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    wire = client.dial()
    connect = request("CONNECT", "api.test:443", "api.test:443", client.credentials)
    wire.send(connect + outgoing.read())
    assert wire.read_head().status == 200
    while tls.version() is None:
        assert incoming.write(wire.read_some())
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
