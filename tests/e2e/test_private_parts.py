"""Of a value with public parts, the private part is guarded alone and the rest never matches."""

import base64
import json
import os
import re
import subprocess
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from support.client import Client
from support.compounds import DB, b64, b64url, each_compound, password
from support.material import Mirror, public_parts
from support.vendors import mixed, openssl, private_key
from support.wire import response


@pytest.fixture
def mirror(cli, proxy, other):
    cli("allow", "other.test")
    return Mirror(Client(proxy, cli.add_agent("builder")), other)


@pytest.fixture
def fetch(cli, proxy, other):
    """What an agent gets of a body that an origin sends."""
    cli("allow", "other.test")
    client = Client(proxy, cli.add_agent("reader"))

    def through_proxy(body):
        other.answer(lambda _: response(body=body))
        return client.curl("https://other.test/").stdout

    return through_proxy


def guard(cli, value, name="KEY"):
    data = value if isinstance(value, bytes) else value.encode()
    return cli("secret", "add", name, "--guard-only", stdin=data)


def is_refused(mirror, text):
    return "secret_leak" in (
        mirror.fault_of(text if isinstance(text, bytes) else text.encode()) or ""
    )


WITH_SHORT_PART = {
    "key-as-user",
    "cookies",
    "key-and-word",
    "json-unnamed",
    "json-pairs",
}


@pytest.mark.parametrize("name", each_compound())
def test_the_private_part_is_refused_alone_and_the_rest_passes(cli, mirror, name):
    value, private, sibling = each_compound()[name]
    assert ("too short" in guard(cli, value).stderr) == (name in WITH_SHORT_PART)
    for spell in (str, b64, json.dumps, lambda text: text.encode().hex()):
        assert is_refused(mirror, spell(value))
        assert is_refused(mirror, spell(private))
        assert mirror.fault_of(spell(sibling).encode()) is None


def test_public_material_passes_with_every_shape_registered(cli, mirror):
    """The first part of the corpus."""
    key, compounds = private_key(), each_compound()
    guard(cli, key)
    for name, compound in compounds.items():
        guard(cli, compound.value, name)
    for sample in public_parts(key, compounds):
        assert mirror.fault_of(sample.data) is None, sample.name


@pytest.mark.parametrize("name", ["postgres", "jdbc", "ado", "jwt", "stripe", "json", "escaped"])
def test_a_mask_covers_the_private_part_and_no_text_around_it(cli, fetch, name):
    value, private, _ = each_compound()[name]
    guard(cli, value)
    words = b"the quick brown fox jumps over the lazy dog " * 3
    got = fetch(words + private.encode() + b" " + words)
    assert got == words + b"X" * len(private.encode()) + b" " + words


@pytest.mark.parametrize(
    "template",
    [
        f"jdbc:postgresql://{DB}/app?user=application&password=§",
        f"Server={DB};Database=application;Password=§",
        f"host={DB} dbname=application password=§",
        f"application:§@tcp({DB})/app",
        f"postgres://app:%41%42%43%44%45%46§@{DB}/app",
        "deployment.robot@example.com:§",
    ],
)
def test_no_guess_at_a_short_password_can_be_tested(cli, mirror, template):
    right, wrong = (template.replace("§", mixed(8)) for _ in range(2))
    assert "too short" in guard(cli, right).stderr
    assert [mirror.fault_of(text.encode()) for text in (right, wrong)] == [None, None]


def test_a_short_password_is_covered_with_the_long_key_beside_it(cli, fetch):
    short = mixed(8)
    value = f"Password={short};Server={DB};ApiKey={password()}"
    assert "too short" in guard(cli, value).stderr
    assert short.encode() not in fetch(value.encode())
    assert short.encode() not in base64.b64decode(fetch(b64(value).encode()))


@pytest.mark.parametrize("sign", [":", "=", ";", "@", "/", "&", " ", "://", ":x@", "=a;b="])
def test_a_random_password_is_not_taken_apart_at_its_signs(cli, mirror, sign):
    value = f"q7Zk2Lm9X{sign}4Tb{mixed(7)}"
    guard(cli, value)
    assert is_refused(mirror, value)


def test_a_value_with_nothing_private_says_so_and_matches_nothing(cli, mirror):
    value = f"postgres://application_user@{DB}:5432/production_database"
    assert "no password" in guard(cli, value).stderr
    assert mirror.fault_of(value.encode()) is None


def run(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def numbers_of(pem):
    text = openssl("pkey", "-text", "-noout", stdin=pem)
    found = re.findall(r"^(\w+):\n((?: +[0-9a-f:]+\n)+)", text, re.MULTILINE)
    return {name: bytes.fromhex(re.sub(r"[\s:]", "", digits)) for name, digits in found}


def serialisations(pem, folder):
    """Of one key, by name."""
    (path := folder / "key").write_text(pem)
    path.chmod(0o600)
    der = run("openssl", "pkey", "-in", path, "-outform", "DER")
    numbers = numbers_of(pem)
    secret = numbers.get("priv") or numbers["privateExponent"].lstrip(b"\0")
    public = numbers.get("pub") or numbers["modulus"]
    lines = pem.splitlines()
    found = {
        "pkcs8": pem,
        "crlf": pem.replace("\n", "\r\n"),
        "escaped": pem.replace("\n", "\\n"),
        "narrow": "\n".join([lines[0], *textwrap.wrap("".join(lines[1:-1]), 20), lines[-1]]),
        "one-line": pem.replace("\n", " "),
        "base64": b64(pem),
        "der-in-base64": base64.b64encode(der).decode(),
        "der-in-hex": der.hex(),
        "in-a-url": quote(pem),
        "in-a-form": quote_plus(pem),
        "pkcs12": base64.b64encode(pkcs12_of(path, "-keypbe", "NONE")).decode(),
        "jwk": json.dumps({"kty": "any", "x": b64url(public), "d": b64url(secret)}),
        "service-account": json.dumps({"private_key_id": mixed(40), "private_key": pem}),
        "with-certificate": certificate_of(path) + pem,
    }
    if len(der) > 48:
        found["traditional"] = openssl("pkey", "-traditional", stdin=pem)
        run("ssh-keygen", "-q", "-p", "-N", "", "-f", path)
        found["openssh"] = path.read_text()
    return {name: text.encode() for name, text in found.items()} | {"der": der}


def pkcs12_of(path, *options):
    (certificate := path.with_suffix(".crt")).write_text(certificate_of(path))
    command = ["pkcs12", "-export", "-inkey", path, "-in", certificate, "-certpbe", "NONE"]
    return run("openssl", *command, "-passout", "pass:example", *options)


def certificate_of(path):
    return openssl("req", "-x509", "-key", str(path), "-subj", "/CN=example.test")


@pytest.mark.parametrize("algorithm", ["RSA", "EC", "ED25519"])
def test_a_key_is_known_in_every_serialisation_whichever_was_registered(cli, mirror, algorithm):
    pem = private_key(algorithm)
    forms = serialisations(pem, cli.folder)
    public = [
        openssl("pkey", "-pubout", stdin=pem).encode(),
        openssl("pkey", "-text_pub", "-noout", stdin=pem).encode(),
        forms["with-certificate"].removesuffix(pem.encode()),
        private_key(algorithm).encode(),
    ]
    leaks = forms | {"text": openssl("pkey", "-text", "-noout", stdin=pem)}
    del forms["der"]
    for registered, value in forms.items():
        guard(cli, value)
        assert [name for name, leak in leaks.items() if not is_refused(mirror, leak)] == []
        assert [mirror.fault_of(text) for text in public] == [None] * 4, registered
        cli("secret", "rm", "KEY")


@pytest.mark.parametrize("algorithm", ["RSA", "EC"])
def test_a_masked_key_keeps_nothing_of_its_numbers(cli, fetch, algorithm):
    pem = private_key(algorithm)
    forms = serialisations(pem, cli.folder)
    guard(cli, pem)
    secrets = [v for name, v in numbers_of(pem).items() if name not in ("pub", "modulus")]

    def body_of(text):
        return base64.b64decode(b"".join(text.splitlines()[1:-1]))

    for got in (
        fetch(forms["der"]),
        body_of(fetch(forms["openssh"])),
        body_of(fetch(forms["traditional"])),
        body_of(fetch(forms["narrow"])),
    ):
        assert not any(n[i : i + 6] in got for n in secrets for i in range(len(n) - 5))


def test_every_number_of_a_key_with_three_primes_is_guarded(cli, mirror):
    pem = openssl("genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_primes:3")
    numbers = numbers_of(pem)
    third = [numbers[name].lstrip(b"\0") for name in ("prime3", "exponent3", "coefficient3")]
    others = [dict(zip("rdt", map(b64url, third), strict=True))]
    jwk = json.dumps({"kty": "RSA", "d": b64url(numbers["privateExponent"]), "oth": others})
    for value in (pem, jwk):
        guard(cli, value)
        assert [is_refused(mirror, number.hex()) for number in third] == [True] * 3
        cli("secret", "rm", "KEY")


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
@pytest.mark.parametrize("passphrase", ["", "a passphrase"])
def test_an_ssh_key_is_guarded_and_its_public_key_is_not(cli, mirror, kind, passphrase):
    path = cli.folder / "id"
    run("ssh-keygen", "-q", "-t", kind, "-a", "1", "-N", passphrase, "-f", path)
    guard(cli, path.read_text())
    assert is_refused(mirror, "".join(path.read_text().splitlines()[1:-1]))
    assert mirror.fault_of(path.with_suffix(".pub").read_bytes()) is None


@pytest.mark.parametrize("options", [[], ["-traditional"]])
def test_an_encrypted_key_is_guarded_and_another_is_not(cli, mirror, options):
    command = ["pkey", "-aes256", "-passout", "pass:example", *options]
    mine, another = (openssl(*command, stdin=private_key("EC")) for _ in range(2))
    guard(cli, mine)
    assert is_refused(mirror, json.dumps(mine))
    assert mirror.fault_of(another.encode()) is None


def test_an_encrypted_pkcs12_file_is_guarded_and_its_certificate_is_not(cli, mirror):
    (path := cli.folder / "key").write_text(private_key("EC"))
    bundle = pkcs12_of(path)
    guard(cli, bundle + b"\n")
    assert is_refused(mirror, base64.b64encode(bundle))
    assert mirror.fault_of(path.with_suffix(".crt").read_bytes()) is None


@pytest.mark.parametrize("cipher", ["none", "aes256-cbc"])
def test_a_putty_key_is_guarded_and_its_public_key_is_not(cli, mirror, cipher):
    def lines_of(name, data):
        lines = textwrap.wrap(base64.b64encode(data).decode(), 64)
        return [f"{name}-Lines: {len(lines)}", *lines]

    def strings(*items):
        return b"".join(len(item).to_bytes(4) + item for item in items)

    public, secret = strings(b"ssh-ed25519", os.urandom(32)), os.urandom(32)
    head = ["PuTTY-User-Key-File-3: ssh-ed25519", f"Encryption: {cipher}", "Comment: deployment"]
    head += lines_of("Public", public)
    private = lines_of("Private", strings(secret) if cipher == "none" else secret)
    text = "\r\n".join([*head, *private, f"Private-MAC: {os.urandom(32).hex()}"])
    guard(cli, text)
    assert is_refused(mirror, text)
    assert is_refused(mirror, secret.hex())
    assert mirror.fault_of("\r\n".join(head).encode()) is None


def test_every_private_line_of_a_key_is_masked_to_its_ends(cli, fetch):
    pem = private_key()
    guard(cli, pem)
    for line in pem.splitlines()[8:-2]:
        assert set(fetch(line.encode())) <= set(b"QX")


def test_an_openpgp_key_is_guarded_and_its_public_key_is_not(cli, mirror):
    """RFC 9580 section 5.5.5.5: an Ed25519 key in the legacy form, with a user's id."""

    def armored(kind, tag, key):
        user = b"Release Signing Key <releases@example.test>"
        packets = bytes([0xC0 | tag, len(key)]) + key + bytes([0xCD, len(user)]) + user
        body = base64.encodebytes(packets).decode()
        label = f"PGP {kind} KEY BLOCK"
        return f"-----BEGIN {label}-----\nComment: a\n\n{body}-----END {label}-----\n"

    public = bytes.fromhex("04 65000000 16 09 2b06010401da470f01 0107 40") + os.urandom(32)
    seed = b"\xff" + os.urandom(31)
    secret = armored("PRIVATE", 5, public + b"\0\1\0" + seed + (sum(seed) + 1).to_bytes(2))
    guard(cli, secret)
    assert is_refused(mirror, secret)
    assert is_refused(mirror, seed.hex())
    assert mirror.fault_of(armored("PUBLIC", 6, public).encode()) is None
