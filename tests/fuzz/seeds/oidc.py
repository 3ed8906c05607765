"""Workloads' tokens, and their issuers' documents."""

import base64
from collections.abc import Iterator

from cryptography.hazmat.primitives.asymmetric import ec

from seeds.texts import JSON_WORDS, dumps

ISSUER = "https://issuer.test"
NAMES = b"alg kid crit jwk iss aud sub exp nbf iat kty crv n e x y d use key_ops keys".split()
WORDS = [*JSON_WORDS, *(b'"%b":"a",' % name for name in NAMES), b"RS256", b"none", b"~1", b"1e999"]


def encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def oidc() -> Iterator[bytes]:
    header = dumps(alg="ES256", kid="a")
    more = {"kubernetes.io": {"namespace": "ci", "a/b": 1.5}, "groups": ["a", True]}
    for audience in ("proxy", ["other", "proxy"]):
        payload = dumps(iss=ISSUER, aud=audience, sub="job", exp=1800000600, nbf=1.8e9, **more)
        yield b"t" + b".".join(map(encode, (header, payload, b"\1" * 64)))
        yield b"t" + b".".join(map(encode, (dumps(alg="RS256"), payload, b"\1" * 256)))
        for claim in (b"sub=j*", b"/kubernetes.io/namespace=ci", b"/kubernetes.io/a~1b=1*"):
            yield b"s%b\n%b\n%b" % (claim, header, payload)
        yield b"sgroups=true\n%b\n%b" % (dumps(alg="ES256"), payload)

    point = ec.derive_private_key(2, ec.SECP256R1()).public_key().public_numbers()
    x, y = (encode(number.to_bytes(32, "big")).decode() for number in (point.x, point.y))
    curve = {"kty": "EC", "crv": "P-256", "kid": "a", "x": x, "y": y, "key_ops": ["verify"]}
    rsa = {"kty": "RSA", "n": encode(b"\x81" * 256).decode(), "e": "AQAB", "alg": "RS256"}
    for keys in ([curve], [rsa | {"use": "sig"}], [{"kty": "OKP"}, rsa, curve]):
        yield b"k" + dumps(keys=keys)
    yield b"kthe issuer is down"
    for url in (f"{ISSUER}:8443/keys?a", "http://127.0.0.1/keys"):
        yield b"d" + dumps(issuer=ISSUER, jwks_uri=url)
