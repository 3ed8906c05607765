"""Keys, certificates and structured values as people have them: read, or refused with the cause."""

import base64
import json
import re
import string
import subprocess
import textwrap
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs7, pkcs12

from support import NO_SYSTEM_ROOTS, made_up_secret, random_text, wait_for
from support.aws import BASE64, Aws, Key
from support.client import Client
from support.issuers import GitHub, Google, Issuer, pem, private_key, service_account
from support.pki import Authority
from support.store import writing

APP = ("--kind", "github-app", "--app-id", "1", "--installation", "7")
AWS = ("--kind", "aws", "--host", "api.test")
OAUTH = ("--kind", "oauth2", "--host", "api.test", "--token-url", "https://login.test/token")
URL = "https://api.test/"
LEAK = (403, "secret_leak")
LOCKED = serialization.BestAvailableEncryption(b"passphrase")
PLAIN = serialization.NoEncryption()


def body_of(text):
    return re.sub(r"-----[^-]+-----|\n", "", text)


SAVED = {
    "indented": lambda text: "key: |\n" + textwrap.indent(text, "    "),
    "escaped": lambda text: text.replace("\n", "\\n"),
    "escaped twice": lambda text: text.replace("\n", "\\\\r\\\\n"),
    "a JSON string": lambda text: json.dumps(text).replace("/", "\\/"),
    "with spaces": lambda text: text.replace("\n", " "),
    "with no line ends": lambda text: text.replace("\n", ""),
    "assigned": lambda text: f"export KEY='{text}'",
    "from Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "after attributes": lambda text: "Bag Attributes\n    localKeyID: 01 00\n" + text,
    "base64": lambda text: base64.b64encode(text.encode()),
    "wrapped base64": lambda text: base64.encodebytes(text.replace("\n", "\r\n").encode()),
    "with no BEGIN and END": body_of,
    "DER": lambda text: base64.b64decode(body_of(text)),
}


def saved(form, text):
    content = SAVED[form](text)
    return content if isinstance(content, bytes) else content.encode()


def certificate_of(authority):
    return x509.load_pem_x509_certificate(authority.file.read_bytes())


@pytest.mark.parametrize(
    ("structure", "forms"),
    [(PrivateFormat.TraditionalOpenSSL, SAVED), (PrivateFormat.PKCS8, ["base64", "DER"])],
)
def test_an_apps_key_signs_and_is_guarded_however_it_was_saved(
    cli, serve, make_origin, witness, structure, forms
):
    GitHub(make_origin("api.github.com"), witness)
    text = pem(structure)
    witness.guard(text.splitlines()[10])
    client = Client(serve(), cli.add_agent("builder"))
    for form in forms:
        given = saved(form, text)
        placeholder = cli("secret", "add", "KEY", *APP, stdin=given).stdout.strip()
        cli("agent", "edit", "builder", "--secret", "KEY")
        bearer = {"Authorization": f"Bearer {placeholder}"}
        assert client.get("https://api.github.com/user", bearer).status == 200, form
        for leak in (given, text, base64.b64decode(body_of(text)).hex()):
            assert client.post("https://api.github.com/x", body=leak).outcome == LEAK, form
        cli("secret", "rm", "KEY")


def test_der_keeps_a_last_byte_that_is_a_line_end(cli):
    # That byte is in a number which only makes signing faster.
    cli("secret", "add", "KEY", *APP, stdin=saved("DER", pem())[:-1] + b"\n")


def test_what_is_not_a_usable_key_is_named(cli, authority):
    key, certificate = private_key(), certificate_of(authority)
    public = key.public_key().public_bytes
    info, ssh = serialization.PublicFormat.SubjectPublicKeyInfo, serialization.PublicFormat.OpenSSH
    cli.add_secret("KEY", *APP, value=pem())
    for value, words in [
        (key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, LOCKED), "is encrypted"),
        (key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, LOCKED), "is encrypted"),
        (key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, LOCKED), "is encrypted"),
        (pkcs12.serialize_key_and_certificates(b"a", key, None, None, LOCKED), "#12"),
        (pem(PrivateFormat.OpenSSH), "ssh-keygen -p -m PEM"),
        (public(Encoding.PEM, info), "but a public key"),
        (public(Encoding.DER, info), "but a public key"),
        (public(Encoding.OpenSSH, ssh), "an SSH public key"),
        (certificate.public_bytes(Encoding.PEM), "but a certificate"),
        (pem()[:900], "cut short"),
        (pem()[:300] + pem()[365:], "damaged"),
        (pem()[28:], "BEGIN line is missing"),
        (service_account(), "--kind google"),
        ("keys/app.private-key.pem", "no key or certificate"),
    ]:
        assert words in cli("secret", "rotate", "KEY", stdin=value, status=1).stderr
    assert cli.json("secret", "show", "KEY")["rotated"] is None


def test_sync_rotates_once_to_a_key_in_an_odd_form(cli):
    cli.add_secret("KEY", *APP, value=pem())
    (cli.folder / "key").write_bytes(saved("base64", pem(PrivateFormat.TraditionalOpenSSL)))
    words = ("secret", "sync", "KEY", "--every", "1s", "--", "sh", "-c", "cat key; echo >> runs")
    runs = cli.folder / "runs"
    with cli.start(*words, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: runs.exists() and len(runs.read_text()) > 2, "a third run")
        finally:
            process.terminate()
    assert len(cli.records(kind="change", action="rotate")) == 1


def test_googles_file_with_its_line_ends_doubled_or_lost(cli, serve, origin, make_origin, witness):
    google = Google(make_origin("login.test"), witness)
    account = {"token_uri": "https://login.test/token"}
    options = ("--kind", "google", "--host", "api.test")
    client = Client(serve(), cli.add_agent("builder"))
    for form in ("escaped", "with spaces"):
        value = service_account(**account, private_key=SAVED[form](pem()))
        secret = cli.add_secret("KEY", *options, value=value)
        cli("agent", "edit", "builder", "--secret", "KEY")
        assert client.get(URL, secret.bearer).status == 200
        assert origin.last["Authorization"] == f"Bearer {google.tokens[-1]}"
        for leak in (value, pem()):
            assert client.post(URL, body=leak).outcome == LEAK
        cli("secret", "rm", "KEY")
    value = service_account(**account)
    for wrong, words in [
        (base64.b64encode(value.encode()), "base64 -d"),
        (value.replace("\\n", "\n"), "has become a line end"),
        (json.dumps({"type": "authorized_user", "refresh_token": "abcdefgh"}), "--kind oauth2"),
        (json.dumps({"installed": {"client_id": "a"}}), "an OAuth client's file"),
    ]:
        assert words in cli("secret", "add", "KEY", *options, stdin=wrong, status=1).stderr


def test_an_upstream_ca_is_trusted_however_it_was_saved(cli, agent, serve, make_origin, tmp_path):
    forms = {form: lambda ca, form=form: saved(form, ca.file.read_text()) for form in SAVED}
    forms["p7b"] = lambda ca: pkcs7.serialize_certificates([certificate_of(ca)], Encoding.DER)
    forms["p7b in PEM"] = lambda ca: pkcs7.serialize_certificates(
        [certificate_of(ca)], Encoding.PEM
    )
    first = Authority(tmp_path / "first").file.read_text()
    forms["run together"] = lambda ca: (first.strip() + ca.file.read_text()).encode()
    forms["second, indented"] = lambda ca: first.encode() + saved("indented", ca.file.read_text())
    forms["in a list"] = lambda ca: json.dumps([first, ca.file.read_text()]).encode()
    forms["quoted in YAML"] = lambda ca: (
        f"- |\n{textwrap.indent(first, '  ')}- {json.dumps(ca.file.read_text())}\n".encode()
    )
    left_out = {
        "commented out": lambda text: textwrap.indent(text, "# "),
        "behind slashes": lambda text: textwrap.indent(text, "// "),
        "first line commented out": lambda text: "#" + text,
        "in prose": lambda text: "No longer trusted: " + text,
        "relabelled": lambda text: text.replace("CERTIFICATE", "OLD CERTIFICATE"),
        "commented bundle": lambda text: f"# CA={json.dumps(first + text)}\n",
    }
    for form, spoil in left_out.items():
        forms[form] = lambda ca, spoil=spoil: (spoil(ca.file.read_text()) + first).encode()
    options = []
    for number, save in enumerate(forms.values()):
        ca = Authority(tmp_path / f"ca{number}")
        make_origin(f"h{number}.forms.test", certificate=ca.issue(f"h{number}.forms.test"))
        ca.file.write_bytes(save(ca))
        options += ["--upstream-ca", ca.file]
    cli("allow", "*.forms.test")
    client = Client(serve(*options), agent)
    answers = {form: client.get(f"https://h{n}.forms.test/").status for n, form in enumerate(forms)}
    assert answers == dict.fromkeys(forms, 200) | dict.fromkeys(left_out, 502)


def test_the_variable_for_roots_may_name_a_file_without_any(cli, agent, serve, origin):
    (roots := cli.folder / "roots.pem").write_text("# Only --upstream-ca is trusted here.\n")
    assert Client(serve(env={"SSL_CERT_FILE": roots}), agent).get(URL).status == 200


def test_an_unfit_upstream_ca_is_named(cli, authority):
    text, certificate = authority.file.read_text(), certificate_of(authority)
    for content, words in [
        (text + text[:200] + text[265:] + text, "block 2 is damaged"),
        (text + text[:200] + "\n" + text, "block 2 is damaged"),
        (text + text[28:] + text, "block 2 is damaged"),
        (saved("DER", text)[:-1], "DER"),
        (pem(), "no certificate, but a private key"),
        (pkcs12.serialize_key_and_certificates(b"a", None, certificate, None, PLAIN), "PKCS #12"),
        (b"\xfe\xed\xfe\xed\0\0\0\2", "keytool"),
        ("<html>Sign in</html>", "no key or certificate"),
    ]:
        (cli.folder / "ca.cer").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        words_of_serve = ("serve", "--listen", "127.0.0.1:0", "--upstream-ca", "ca.cer")
        stderr = cli(*words_of_serve, env=NO_SYSTEM_ROOTS, status=1).stderr
        assert "ca.cer: " in stderr
        assert words in stderr


def test_a_ca_is_imported_however_it_was_saved_and_with_its_files_swapped(cli):
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 99"
    making += " -subj /CN=ours -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    subprocess.run(making.split(), cwd=cli.folder, check=True, capture_output=True)
    certificate, key = ((cli.folder / name).read_text() for name in ("ca.pem", "ca.key"))
    for form in SAVED:
        (cli.folder / "a").write_bytes(saved(form, certificate))
        (cli.folder / "b").write_bytes(saved(form, key))
        cli("ca", "import", "--cert", "b", "--key", "a")
    assert cli("ca", "export").stdout == certificate
    mistake = cli.witness.guard(saved("base64", key).decode())
    assert (
        "not its content" in cli("ca", "import", "--cert", "a", "--key", mistake, status=1).stderr
    )


def test_a_key_file_in_utf_16_is_named(cli, secret):
    key = cli.home / "master.key"
    key.write_bytes(key.read_text().encode("utf-16"))
    assert "is UTF-16" in cli("secret", "list", status=1).stderr
    assert "is UTF-16" in cli("seal", "key", "--open-key-file", key, status=1).stderr


def aws_json(key_id, secret_key, **more):
    return json.dumps({"AccessKeyId": key_id, "SecretAccessKey": secret_key, **more})


def signed(placeholder):
    scope = f"{placeholder}/20260101/eu-west-1/bedrock/aws4_request"
    return {
        "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"
    }


def hex_text(length):
    return random_text(length, "0123456789abcdef")


def test_the_keys_of_each_store_are_taken_and_refused_when_swapped(cli, witness):
    def capitals(length):
        return random_text(length, string.ascii_uppercase + "234567")

    for key_id, secret_key in [
        ("AKIA" + capitals(16), random_text(40)),
        ("AKIA" + capitals(16), random_text(38) + "/+"),
        (capitals(20), random_text(40)),  # MinIO, Ceph, Wasabi
        (hex_text(32), hex_text(64)),  # R2
        (hex_text(25), "K005" + random_text(27)),  # B2
        ("GOOG1E" + capitals(55), random_text(40, BASE64)),
        ("minio-user", random_text(32)),
    ]:
        swapped = aws_json(witness.guard(secret_key), key_id)
        assert "swapped" in cli("secret", "add", "S3", *AWS, stdin=swapped, status=1).stderr
        cli("secret", "add", "S3", *AWS, stdin=aws_json(key_id, secret_key))
        cli("secret", "rm", "S3")


def test_keys_that_a_person_chose_are_taken(cli):
    for name, value in [
        ("LOCALSTACK", aws_json("test", "test")),
        ("MOTO", aws_json("testing", "testing", SessionToken="testing")),
        ("MINIO", aws_json("minio-admin-local", "minio-admin-local")),
        ("WORDS", aws_json("admin", "ASIA-office-backups")),
    ]:
        cli("secret", "add", name, *AWS, stdin=value)
    long_id = aws_json(hex_text(40), random_text(24))
    assert "--as-is" in cli("secret", "add", "S3", *AWS, stdin=long_id, status=1).stderr
    cli("secret", "add", "S3", *AWS, "--as-is", stdin=long_id)
    swapped = aws_json(random_text(40), "AKIA" + hex_text(16).upper())
    assert "swapped" in cli("secret", "rotate", "S3", "--as-is", stdin=swapped, status=1).stderr


def test_other_mistakes_in_an_aws_key_are_named(cli, witness):
    key = Key.made_up(witness)
    for value, words in [
        (aws_json(key.id, key.token, SessionToken=key.secret), '"SecretAccessKey" is as long as'),
        (aws_json(key.token, key.secret, SessionToken=key.id), '"AccessKeyId" is as long as'),
        (aws_json(key.secret, key.secret), "are the same"),
        (aws_json(key.id, key.secret, SessionToken=key.id), '"SessionToken" holds'),
        (aws_json(key.id, key.secret), 'no "SessionToken"'),
        (aws_json(key.id, key.secret, SessionToken=key.token, Expiration="2020-01-01"), "expired"),
        *[
            (aws_json(key.id, key.secret, SessionToken=key.token, Expiration=end), "ISO 8601")
            for end in ("/Date(1600000000000)/", "1/2/2020 3:00:00 PM", "2020-01-02 03:00:00 UTC")
        ],
        (f"\ufeffAccess key ID,Secret access key\r\n{key.id},{key.secret}\r\n", "CSV"),
        (f"[default]\naws_access_key_id={key.id}\naws_secret_access_key={key.secret}", "--profile"),
        (f"CREDENTIALS\t{key.id}\t2100-01-01\t{key.secret}\t{key.token}", "--output json"),
    ]:
        assert words in cli("secret", "add", "AWS", *AWS, stdin=value, status=1).stderr
    assert cli.json("secret", "list") == []


def test_a_private_field_that_holds_no_key_is_named(cli, witness):
    key = Key.made_up(witness, temporary=False)
    for text, cause in [("op://Work/a/b", "reference"), ("*" * 16 + "abcd", "masked")]:
        client = json.dumps({"client_id": "app", "client_secret": text})
        for kind, value in [(AWS, aws_json(key.id, text)), (OAUTH, client)]:
            assert cause in cli("secret", "add", "K", *kind, stdin=value, status=1).stderr
    assert cli.json("secret", "list") == []
    cli("secret", "add", "K", *OAUTH, "--as-is", stdin=client)


@pytest.mark.parametrize("member", ["Credentials", "AccessKey"])
def test_what_sts_and_iam_print_is_read(cli, serve, origin, witness, member):
    key = Key.made_up(witness, temporary=member == "Credentials")
    aws = Aws(key, origin)
    value = json.dumps({member: json.loads(key.exported), "AssumedRoleUser": {"Arn": "a"}})
    placeholder = cli("secret", "add", "AWS", *AWS, stdin=value).stdout.strip()
    client = Client(serve(), cli.add_agent("builder", "--secret", "AWS"))
    assert client.get(URL, signed(placeholder)).status == 200
    assert len(aws.scopes) == 1
    assert client.post(URL, body=value).outcome == LEAK


def test_a_value_that_lapses_is_shown_as_expired(cli, serve, origin, witness):
    key = Key.made_up(witness)
    login = {"client_id": "a", "client_secret": made_up_secret()}
    client = Client(serve(), cli.add_agent("builder"))
    past = json.dumps(login | {"client_secret_expires_at": 1_600_000_000})
    assert "expired" in cli("secret", "add", "APP", *OAUTH, stdin=past, status=1).stderr
    cli("secret", "add", "APP", *OAUTH, stdin=json.dumps(login | {"client_secret_expires_at": 0}))

    def add_briefly():
        end = time.strftime("%FT%TZ", time.gmtime(time.time() + 2))
        value = aws_json(key.id, key.secret, SessionToken=key.token, Expiration=end)
        added = cli("secret", "add", "AWS", *AWS, stdin=value, status=None)
        return added.returncode == 0 and (added.stdout.strip(), end)

    placeholder, end = wait_for(add_briefly, "the key to be added in time")
    cli("agent", "edit", "builder", "--secret", "AWS")
    wait_for(lambda: cli.json("secret", "show", "AWS")["status"] == "expired", "the expiry")
    listed = [(row["status"], row["expires"]) for row in cli.json("secret", "list")]
    assert listed == [("active", None), ("expired", end)]
    assert client.get(URL, signed(placeholder)).outcome == (403, "secret_expired")


def test_a_swapped_key_that_was_stored_earlier_opens_but_is_never_sent(cli, serve, origin, witness):
    key = Key.made_up(witness, temporary=False)
    swapped = aws_json(witness.guard(random_text(40)), key.id)
    cli("secret", "add", "AWS", "--host", "api.test", stdin=swapped)
    placeholder = "AKIACOATCHECKAAAAAAA"
    with writing(cli.home) as store:
        record = json.loads(store.get("secrets", "AWS")) | {"kind": "aws"}
        store.put("secrets", "AWS", json.dumps(record | {"placeholder": placeholder}))
    client = Client(serve(), cli.add_agent("builder", "--secret", "AWS"))
    assert client.get(URL, signed(placeholder)).outcome == (403, "unsignable")
    assert origin.requests == []


def test_a_tokens_lifetime_is_read_in_every_spelling(cli, serve, origin, make_origin, witness):
    issuer = Issuer(make_origin("login.test"), witness)
    login = json.dumps({"client_id": "a", "client_secret": made_up_secret()})
    secret = cli.add_secret("KEY", *OAUTH, value=login)
    client = Client(serve(), cli.add_agent("builder", "--secret", "KEY"))
    now, unstated, day = int(time.time()), 600, 86400
    in_an_hour = time.strftime("%FT%T.000+02:00", time.gmtime(now + 3 * 3600))
    cases = [
        *(({"expires_in": odd}, unstated) for odd in (0, "0", -1, None, "", "never", 0.5, True)),
        *(({"expires_in": hour}, 3600) for hour in ("3600", 3600.5, "3.6e3", now + 3600)),
        ({"expires_in": (now + 3600) * 1000, "token_type": "bEaReR"}, 3600),
        ({"expires_in": now - 60}, unstated),
        *(({"expires_in": huge}, day) for huge in (2**31 - 1, 10**9, 10**30, 1e300)),
        ({"expires_in": 0, "expires_at": now + 3600}, 3600),
        ({"expires_at": in_an_hour}, 3600),
        ({"expires_at": "2020-01-01T00:00:00Z"}, unstated),
    ]
    for number, (issuer.extras, lifetime) in enumerate(cases):
        cli("secret", "edit", "KEY", "--scope", f"scope{number}")
        for _ in range(2):
            assert client.get(URL, secret.bearer).status == 200
            assert origin.last["Authorization"] == f"Bearer {issuer.tokens[number]}"
        with writing(cli.home) as store:
            record = json.loads(store.get("secrets", "KEY"))
        seconds = (record["token_expires"] - record["token_issued"]) / 1000
        assert lifetime - (time.time() - now) - 1 <= seconds <= lifetime, issuer.extras
