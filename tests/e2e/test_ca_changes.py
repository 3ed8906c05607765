"""ca import and ca rotate, under a running server."""

import datetime
import ssl
from dataclasses import dataclass

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import wait_for
from support.pki import PEM, common_name

CERTIFICATE = "BEGIN CERTIFICATE"
SIGNING = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


@dataclass
class Ca:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def pem(self):
        return self.certificate.public_bytes(PEM).decode()

    def key_pem(self, password=None, form=serialization.PrivateFormat.PKCS8):
        cipher = password and serialization.BestAvailableEncryption(password)
        return self.key.private_bytes(PEM, form, cipher or serialization.NoEncryption()).decode()


def make_ca(name, issuer=None, days=(-1, 365), curve=ec.SECP256R1, **changes):
    key = ec.generate_private_key(curve())
    signer = issuer.key if issuer else key
    extensions = {
        "constraints": x509.BasicConstraints(ca=True, path_length=None),
        "usage": SIGNING,
        "subject_id": x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        "issuer_id": x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        **changes,
    }
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else common_name(name),
        common_name(name),
        key.public_key(),
        x509.random_serial_number(),
        *(now + datetime.timedelta(days=count) for count in days),
    )
    for kind, extension in extensions.items():
        if extension:
            builder = builder.add_extension(extension, critical=kind in ("constraints", "usage"))
    return Ca(builder.sign(signer, hashes.SHA256()), key)


@pytest.fixture
def root():
    return make_ca("company root")


@pytest.fixture
def load(cli):
    def run(certificates, key, *options, status=0):
        (cli.folder / "ca.pem").write_bytes(
            certificates if isinstance(certificates, bytes) else certificates.encode()
        )
        words = ["ca", "import", "--cert", "ca.pem", "--key", "-", *options]
        return cli(*words, stdin=key, status=status).stderr

    return run


@pytest.fixture
def works(client, origin):
    """Whether a strict client that trusts only these certificates gets through."""

    def attempt(trusted):
        client.tls = ssl.create_default_context(cadata=trusted)
        client.tls.verify_flags = ssl.VERIFY_X509_STRICT
        try:
            return client.get("https://api.test/").text == "ok"
        except ssl.SSLCertVerificationError:
            return False

    return attempt


def published(cli, client):
    """What agents are told to trust, which is the same in each place."""
    pem = cli("ca", "export").stdout
    assert client.get("http://coatcheck.internal/ca.pem").text == pem
    with open(cli.json("env", "builder")["SSL_CERT_FILE"]) as bundle:
        assert bundle.read().startswith(pem)
    return pem


def test_an_intermediate_holds_at_once_with_its_chain(cli, client, works, load, root):
    old = published(cli, client)
    assert works(old)
    middle = make_ca("issuing", root)
    ours = make_ca("proxy", middle)
    (cli.folder / "chain.pem").write_text(root.pem + middle.pem)
    assert "warning" not in load(ours.pem, ours.key_pem(), "--chain", "chain.pem")
    assert (works(root.pem), works(old)) == (True, False)
    assert published(cli, client) == root.pem
    digest = ours.certificate.fingerprint(hashes.SHA256()).hex()
    assert cli.record(kind="change", action="import")["detail"] == f"sha256={digest}"
    assert [(ca["state"], ca["sha256"]) for ca in cli.json("ca", "show")] == [("signing", digest)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("Bag Attributes\n" + text.replace("\n", " \n\n  ")).encode(),
        lambda text: text.replace("-----\n-----", "----------").strip().encode(),
    ],
)
def test_files_are_read_as_people_save_them(cli, load, root, save):
    ours = make_ca("proxy", root)
    key = ours.key_pem(form=serialization.PrivateFormat.TraditionalOpenSSL)
    load(save(root.pem + ours.pem), save(key))
    assert cli("ca", "export").stdout == root.pem


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"constraints": x509.BasicConstraints(False, None)}, "CA:TRUE"),
        ({"usage": None}, "keyCertSign"),
        ({"subject_id": None}, "subjectKeyIdentifier"),
        ({"issuer_id": None}, "Authority Key Identifier"),
        ({"purpose": x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH])}, "serverAuth"),
        ({"days": (-9, -1)}, "expired"),
        ({"days": (1, 9)}, "not yet valid"),
        ({"curve": ec.SECP256K1}, "P-256"),
    ],
)
def test_a_ca_that_strict_clients_reject_is_refused(cli, load, root, flaw, words):
    before = cli("ca", "export").stdout
    ours = make_ca("proxy", root, **flaw)
    stderr = load(ours.pem + root.pem, ours.key_pem(), status=1)
    assert words in stderr
    assert "CN=proxy" in stderr
    assert cli("ca", "export").stdout == before


def test_wrong_files_are_explained(load, root):
    ours = make_ca("proxy", root)
    both = ours.pem + root.pem
    narrow = make_ca("narrow", constraints=x509.BasicConstraints(True, 0))
    below = make_ca("below", narrow)
    legacy = serialization.PrivateFormat.TraditionalOpenSSL
    for certificates, key, words in [
        (both, below.key_pem(), "does not belong"),
        (both, ours.key_pem(b"password"), "is encrypted"),
        (both, ours.key_pem(b"password", legacy), "is encrypted"),
        (both, ours.key_pem() + root.key_pem(), "more than one"),
        (both, "", "stdin is empty"),
        (both, both, "no private key"),
        (both[:-200], ours.key_pem(), "damaged"),
        (ours.pem, ours.key_pem(), "issuer is missing"),
        (below.pem + narrow.pem, below.key_pem(), "pathlen"),
        (ours.certificate.public_bytes(serialization.Encoding.DER)[:-9], ours.key_pem(), "DER"),
        (both * 2000, ours.key_pem(), "1 MiB"),
    ]:
        assert words in load(certificates, key, status=1)


def test_near_expiry_and_name_constraints_get_warnings(cli, agent, load, serve):
    root = make_ca("company root", days=(-1, 10))
    ours = make_ca("proxy", root, names=x509.NameConstraints([x509.DNSName("api.test")], None))
    imported = load(ours.pem + root.pem, ours.key_pem())
    assert "name constraints" in imported
    for stderr in (imported, cli("env", "builder").stderr, serve().stderr):
        assert "expires within 10 days" in stderr
    cli("ca", "rotate", "--overlap", "90d")
    assert "warning" not in cli("ca", "export").stderr
    expiry = root.certificate.not_valid_after.isoformat()
    assert cli.json("ca", "show")[0]["until"] == f"{expiry}Z"


def test_the_old_root_works_until_the_overlap_is_finished(cli, client, works):
    old = published(cli, client)
    assert "no overlap" in cli("ca", "rotate", "--finish", status=1).stderr
    cli("ca", "rotate")
    both = published(cli, client)
    new = both.removeprefix(old)
    assert (both.count(CERTIFICATE), new.count(CERTIFICATE)) == (2, 1)
    assert (works(old), works(both), works(new)) == (True, True, False)
    assert "under way" in cli("ca", "rotate", status=1).stderr
    cli("ca", "rotate", "--finish")
    assert (works(old), works(both), works(new)) == (False, True, True)
    assert published(cli, client) == new
    assert len(cli.records(kind="change", action="rotate", object="ca")) == 2


def test_the_overlap_ends_by_itself(cli, client, works, load, root):
    old = published(cli, client)
    ours = make_ca("proxy", root)
    load(ours.pem + root.pem, ours.key_pem(), "--overlap", "2s")
    wait_for(lambda: works(root.pem), "the new CA to sign")
    assert not works(old)
    assert published(cli, client) == root.pem


def test_rotating_now_drops_both_earlier_roots(cli, client, works):
    cli("ca", "rotate")
    both = published(cli, client)
    cli("ca", "rotate", "--now")
    assert (works(both), works(published(cli, client))) == (False, True)
