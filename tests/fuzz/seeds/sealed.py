"""Sealed secrets, in the clear, with requests that use them."""

import base64
import hashlib

from cryptography.hazmat.primitives.asymmetric import ec

from seeds.bodies import KEY, bait
from seeds.texts import JSON_WORDS, dumps, pem

WORDS = [*JSON_WORDS, KEY, b"%s", b"%x", b"%X", b"%%", b"{{ACCESS_TOKEN}}", b"\\r\\n", b'"no_auth"']
WORDS += [b'"%b":"a",' % key for key in b"dst fmt msg st sub scopes placeholder".split()]
WORDS += [b'"allowed_dst":["a"],', b'"allowed_fmt":["%s"],', b"Proxy-Tokenizer: "]
SIGNED = b"AWS4-HMAC-SHA256 Credential=A/20260131/us-east-1/sqs/aws4_request, SignedHeaders=host"
REQUEST = b"\r\n".join(
    [
        b"POST /token HTTP/1.1",
        b"Host: api.test",
        b"Proxy-Authorization: Bearer password",
        b"Authorization: " + SIGNED + b", Signature=0",
        b"X-Amz-Date: 20260131T093000Z",
        b"Content-Length: 18",
        b"",
        b"a={{ACCESS_TOKEN}}",
    ]
)


def processors():
    grant = {"token_url": "https://api.test/token", "scopes": "a b"}
    key = base64.b64encode(pem(ec.generate_private_key(ec.SECP256R1())))
    tokens = {"token": {"access_token": KEY, "refresh_token": bait("refresh")}}
    inject = {"inject_processor": {"token": KEY, "allowed_dst": ["X-Key"], "fmt": "a %s"}}
    fill = {"inject_body_processor": {"token": KEY}}
    yield from (inject, fill, {"multi_processor": [inject, fill]})
    yield {"inject_hmac_processor": {"key": base64.b64encode(KEY), "hash": "sha256"}}
    yield from ({"oauth2_processor": tokens}, {"oauth2_body_processor": tokens})
    yield {"sigv4_processor": {"access_key": "A" * 20, "secret_key": KEY, "no_swap": True}}
    yield {"jwt_processor": {"private_key": key, "email": "a@b.test", **grant}}
    yield {"client_credentials_processor": {"client_id": "a", "client_secret": KEY, **grant}}
    app = {"app_id": "1", "installation_id": "2"}
    yield {"github_app_processor": {"private_key": key, **app, **grant}}


def sealed():
    password = {"digest": base64.b64encode(hashlib.sha256(b"password").digest())}
    answer = dumps(access_token=KEY, token=KEY, refresh_token=bait("next"), expires_in=600)
    yield b"b" + base64.b64encode(bytes(60))
    for processor in processors():
        listed = dumps(**processor, bearer_auth=password, allowed_hosts=["api.test"])
        matched = dumps(**processor, no_auth={}, allowed_host_pattern="^a.*\\.test$")
        yield b"c" + matched
        yield b"u%b\n\n%b\n%b" % (listed, answer, REQUEST)
        yield b"u%b\n%b\n%b\n%b" % (matched, dumps(st="refresh", msg="a"), answer, REQUEST)
