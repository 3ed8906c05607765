"""What people write, and what is kept in files."""

import base64
import datetime
import hashlib
import json
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from seeds.bodies import CODINGS, KEY, bait

PRESETS = Path(__file__).parents[3] / "proxy/preset/builtin"
JSON_WORDS = rb'{ } [ ] ": ", "" true false null -1 1e999 0.5 \u0000 \ud800 \" \n ~0 ~1'.split()
NAME_WORDS = b"""http:// https:// *. ** / .. %2e %2f %25 %3f %00 ; ? # @ [ ] :: ::ffff: 0x :443
    127.0.0.1 65535 /32 {host} {origin} GET HEAD token= 1h 100d T00:00:00Z +01:00""".split()
VALUE_WORDS = [*JSON_WORDS, KEY, b"access_token", b"refresh_token", b"expires_in", b"-----", b"://"]
FILE_WORDS = [*JSON_WORDS, *NAME_WORDS, KEY, b"export ", b"\xff\xfe", b"\xef\xbb\xbf", b"\r\n"]
FILE_WORDS += [b'"%b":["a"],' % key for key in b"slots methods require_json passes tokens".split()]
FILE_WORDS += [b'"%b":"a",' % key for key in b"kind agent rate captured_for previous".split()]
FILE_WORDS += [b'"%b":1,' % key for key in b"expires uses issued".split()]
FILE_WORDS += [b'"%b":true,' % key for key in b"private tunnel keyless guard_only".split()]

CONSOLE_WORDS = [*JSON_WORDS, *b"&since= &until= &step= &limit= &status= &after= %00 %2b".split()]


def dumps(**members):
    return json.dumps(members, separators=(",", ":"), default=bytes.decode).encode()


def names():
    for address in b"127.0.0.1 [::1]:80 ::ffff:1.2.3.4 A.test.:1 10.0.0.0/8 a:1:[::1]:2".split():
        yield from (b"a" + address, b"uhttps://%b/a?b" % address)
    yield b"phttps://*.a.test:8443/v1/*/b/**\nhttps://b.a.test:8443/v1/x/b/c%20d;e?f"
    yield from (b"p*\nhttp://[::1]/", b"pa.test/b/\nhttps://a.test/B", b"g/a*/**/b\n/ab/c/d/b")
    yield from (b"//a/%2e%2e/b;c/%252f", b"/https://u:p@a.test/b?token=c&X-Amz-Signature=d")
    for time in b"1h30m 2026-01-31 2026-01-31T09:30:00+01:00 2026-01-31T09:30:00.123Z".split():
        yield b"t" + time
    for asked in b"bytes=20-29 bytes=20- bytes=-5 bytes=20-21,30-31 items=0-9".split():
        for got in (b"bytes 4-45/99", b"bytes 0-40/*", b"bytes */9"):
            yield b"r%b\n%b" % (asked, got)
    yield from (
        b"t100/1h",
        b"t01" + b"a" * 24,
        b"wget,POST",
        b'cBasic realm="\\"a", Bearer scope="b,c", realm="https://a.test:5001/token?d",service=e',
        b"c.token." + b"49e6a579dd36" * 14,
        b"fapplication/x-www-form-urlencoded; charset=utf-8\na=1&%5Fmethod[]=de%6cete",
        b'fapplication/json\n{"a":[{}],"\\u005fmethod":"PUT"}',
        b'fmultipart/mixed; boundary=b\n--b\r\nA: name="_method"\r\n\r\nPUT\r\n--b--',
        b"bform:token\na=1&%74oken[0]=x",
        b'bjson:/a~1b/0\n{"c":{"a/b":"\\""},"\\u0061\\/b" :[1]}',
        b"pa.test/{b}/:c/d.json\nhttps://a.test/b./c%20/d.xml",
        b"w{origin}/{host}",
        "w\x1b\u202eé".encode(),
    )


def pem(key, form=keys.PrivateFormat.PKCS8):
    return key.private_bytes(keys.Encoding.PEM, form, keys.NoEncryption())


def values():
    yield from (b"eYWJj%41\xc3\xa9", b"m" + b"0f" * 32, b'j/a/0/b~1\n{"a":[{"b/":"\\n"},-1.5e3]}')
    yield b'r/to=a\n/?b=c\n{"to":"a","t\\u006f2":[1]}'
    yield b'r/a/*/b~1=*@c.test\n/\n{"a":[{"b/":["d@c.test"]}]}'
    yield b'nGET,POST /a/*/b.json c d\n/?e=%66\ntext/plain; charset="utf-8"\n{"g":"\\u0068\\n"}'
    yield b"n!/a/**\n/\nmultipart/mixed\nContent-Transfer-Encoding: base64"
    answer = dumps(access_token=KEY, user={"token": bait("other")}, expires_in=60)
    for flags in b"0123":
        yield b"c%c%b" % (flags, answer)
        yield b"c%caccess_token=%b&scope=a+b" % (flags, KEY)
    yield from (b"t" + answer, b"t" + dumps(error="invalid_grant", refresh_token=KEY))
    yield b"t" + dumps(access_token=KEY, token=KEY, expires_at="2099-01-31T09:30:00Z")
    yield from (b"lpath:/bot{}/**\n/botabc/d", b"ljson:/a\nBasic YTpi", b"lquery:a\na=b&c;d=")

    curve = ec.generate_private_key(ec.SECP256R1())
    old = keys.PrivateFormat.TraditionalOpenSSL
    pems = [pem(curve), pem(curve, old), pem(rsa.generate_private_key(65537, 1024), old)]
    pems.append(pem(ed25519.Ed25519PrivateKey.generate(), keys.PrivateFormat.OpenSSH))
    files = [
        dumps(type="service_account", private_key=pems[0], client_email="a@b.test"),
        dumps(client_id="a", client_secret=KEY, refresh_token=bait("other")),
        dumps(AccessKeyId="A" * 20, SecretAccessKey=KEY, SessionToken=KEY * 4),
    ]
    jwt = b"eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ." + KEY
    for value in [*pems, *files, jwt, b"ghp_" + KEY, b"short", b"db://a:%b@b.test/c?d=e" % KEY]:
        yield b"s" + value
    for template in (
        b"jdbc:sqlserver://a:1;user=b;password={%b}};c}",
        b"host=a password='%b\\'' b=c",
        b"a:%b@tcp(b)/c?d=e",
        b"https://a.test/hook/%b?sig=%%2F+a",
        b'{"kty":"EC","d":"%b","token":["\\ud83d\\ude00"]}',
        b"[a]\npassword: %b\nmachine a password b",
        b"-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nlFgEAAAAABYJ%b\n-----END ",
        b"PuTTY-User-Key-File-3: a\nEncryption: none\nPrivate-Lines: 1\nAAAAEA%b",
    ):
        yield b"s" + template % KEY
    yield b"sBasic " + base64.b64encode(b"user:" + KEY)
    yield from (b"k%c%b" % (kind, value) for kind in range(10) for value in [*files, pems[0]])
    for service in (b"s3", b"sqs"):
        yield (
            b"4AWS4-HMAC-SHA256 Credential=A/20260131/us-east-1/%b/aws4_request, " % service
            + b"SignedHeaders=host, Signature=0\n/a/../b%20c?z=1&a=%2F&b\n a  b "
        )


def authority():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fuzz")])
    now, year = datetime.datetime.now(), datetime.timedelta(365)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - year, now + year)
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(x509.KeyUsage(*[False] * 5, True, True, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .sign(key, hashes.SHA256())
    )
    der = keys.Encoding.DER
    yield pem(key) + certificate.public_bytes(keys.Encoding.PEM)
    yield (pem(key) + certificate.public_bytes(keys.Encoding.PEM)).replace(b"\n", b"\\n")
    yield certificate.public_bytes(keys.Encoding.DER)
    yield certificate.public_bytes(der) + key.private_bytes(
        der, keys.PrivateFormat.PKCS8, keys.NoEncryption()
    )


def records():
    common = {"uid": "0" * 32, "name": "a", "created": 1}
    yield dumps(**common, env="A", placeholder=KEY, hosts=["a.test"], value="AA")
    yield dumps(**common, secrets=["b"], **{"from": ["10.0.0.0/8"]}, key="AA")
    yield dumps(**common, action="allow", pattern="*.a.test/b/*", methods=["GET"])
    yield dumps(**common, pattern="a.test/b", fields=["/c"], hosts=["a.test"], lifetime=1000)


def policies():
    limits = {"expires": "2099-01-31T09:30:00Z", "rate": "5/1h"}
    secret = {"name": "key", "hosts": ["a.test/b/*"], "slots": ["query:c"], "uses": 3, **limits}
    agent = {"name": "a", "secrets": ["key"], "from": ["10.0.0.0/8"], "keyless": True, **limits}
    rule = {"pattern": "a.test", "agent": "a", "methods": ["POST"], "require_json": ["/a=b*"]}
    capture = {"pattern": "a.test/b", "fields": ["/c"], "hosts": ["b.test"], "lifetime": "1h"}
    yield dumps(version=1, secrets=[secret], agents=[agent])
    yield dumps(agents=[agent], rules=[{"action": "allow", **rule}])
    yield dumps(rules=[{"action": action, "pattern": "*.a.test"} for action in ("deny", "ask")])
    yield dumps(captures=[capture])


def checkpoint(head):
    key, time = ed25519.Ed25519PrivateKey.generate(), "2026-01-31T09:30:00.123Z"
    public = key.public_key().public_bytes(keys.Encoding.Raw, keys.PublicFormat.Raw).hex()
    statement = " ".join(["coatcheck-checkpoint-1", time, *map(str, head.values())])
    signature = key.sign(statement.encode()).hex()
    return dumps(checkpoint=1, time=time, key=public, heads=[head], signature=signature) + b"\n"


def files():
    yield from (b"y" + policy for policy in policies())
    yield from (b"p" + preset.read_bytes() for preset in sorted(PRESETS.glob("*.json")))
    dotenv = "# a\r\nexport A = 'b\nc' # d\nTOKEN=\"e\\n$F\"\nG=http://h:i@j\nK=" + KEY.decode()
    yield from (b"e" + dotenv.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))
    yield b"m" + dotenv.encode() + b"\nuse " + KEY
    yield b'g[Core]bare\r\n[remote "a\\"b"] url = "x\\n y" z\\\n w ; c\n#d\n[a.b]\nk=ext::v'
    yield from (b"c" + form for form in authority())
    for number, record in enumerate(records()):
        yield b"r%d%b" % (number, record)
        yield b"bfile presets YQ== e30=\nrules YQ== %b\n" % base64.b64encode(record)
    yield b"bcoatcheck backup 2\nend " + b"0" * 64 + b" " + b"A" * 132

    head = {"file": "0123456789ab-000001.jsonl", "seq": 1, "hash": "0" * 64}
    yield from (b"k" + checkpoint(head) * 2, b"k" + head["file"].encode())
    yield b"k" + dumps(kind="change", action="prune", object="log", name=head["file"])
    yield f"kpruned.{head['file']}.{'0' * 128}".encode()
    yield b"-secret add\nA\n--host=a\n--host\nb\n--no-private\n--hots"
    yield from (b"-run\n--secret\nA\n--\nsh\n-c", b"-log\n--limit\n1\n-h", b"-scan\na\n-")

    filters = b"agent a|host a.test/b|secret A|verdict refused|method get|status 4xx|since 1h"
    for line in [*filters.split(b"|"), b"reason secret_leak", b"limit 5", b"id 01", b"rule"]:
        yield from (b"a%b\n\n%b" % (line, record) for record in list(log_lines())[:2])
    yield from (b"a\n" + record for record in log_lines())
    yield b"s" + b"\n".join([*log_lines(), b""])


def log_lines():
    time = "2026-01-31T09:30:00.123Z"
    milliseconds = int(datetime.datetime.fromisoformat(time).timestamp() * 1000)
    digits = "0123456789abcdefghjkmnpqrstvwxyz"
    ulid = "".join(digits[milliseconds >> shift & 31] for shift in range(45, -1, -5))
    request = {"time": time, "agent": "a", "scheme": "https", "host": "a.test", "port": 443}
    request |= {"method": "GET", "path": "/b", "secrets": ["A"], "rule": "c"}
    outcome = {"verdict": "refused", "reason": "secret_leak", "status": 403, "bytes_up": 1}
    kinds = ("input", "output", "cache_read", "cache_write")
    call = {"usage": {f"{kind}_tokens": 2 for kind in kinds}, "estimated_tokens": 3}
    call |= {"steps": [{"name": 'a"\x01', "arguments_truncated": True}]}
    bodies = [
        {"kind": "file", "version": 1, "chain": "0" * 12, "file": 1, "previous": "0" * 64},
        {"kind": "request", "id": ulid + "a" * 16, **request, **outcome, "count": 2},
        {"kind": "begin", "id": ulid + "b" * 16, **request},
        {"kind": "release", "id": ulid + "b" * 16, "decided_by": "ann"},
        {"kind": "end", "id": ulid + "b" * 16, **outcome, **call},
        {"kind": "change", "time": time, "action": "add", "object": "rule", "name": "a"},
        {"kind": "checkpoint"},
    ]
    digest = "0" * 64
    for number, body in enumerate(bodies, 1):
        hashed = dumps(**body, written=time, seq=number)[:-1]
        digest = hashlib.sha256(digest.encode() + hashed).hexdigest()
        signed = {"signature": "0" * 128} if body["kind"] in ("file", "checkpoint") else {}
        yield dumps(**body, written=time, seq=number, hash=digest, **signed)


def console():
    log = b"".join(line + b"\n" for line in log_lines())
    for query in (b"", b"limit=1", b"since=2026-01-31&step=1h&until=2026-02-01"):
        yield b"l%b\n%b" % (query, log)
    yield from (b"l\n" + CODINGS[name](log) for name in (b"gzip", b"zstd"))
