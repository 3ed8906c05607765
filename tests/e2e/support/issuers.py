"""Token endpoints that check what they are sent, as the real ones do."""

import base64
import functools
import json
import threading
import time
import urllib.parse

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support import PATIENCE, made_up_secret
from support.wire import response

ACCOUNT = "builder@project.iam.gserviceaccount.com"


@functools.cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def pem(form=serialization.PrivateFormat.PKCS8, key=None):
    encoding, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return (key or private_key()).private_bytes(encoding, form, plain).decode()


def service_account(**changes):
    fields = {"type": "service_account", "private_key_id": "key-1", "client_email": ACCOUNT}
    return json.dumps({**fields, "private_key": pem(), **changes}, indent=2)


def verified(jwt):
    """The header and the claims of a token that private_key() signed, and that is in date."""
    header, claims, signature = (base64.urlsafe_b64decode(p + "==") for p in jwt.split("."))
    signed = jwt.rpartition(".")[0].encode()
    private_key().public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
    claims = json.loads(claims)
    assert claims["iat"] <= time.time() < claims["exp"]
    return {**json.loads(header), **claims}


def form(request):
    return dict(urllib.parse.parse_qsl(request.text, strict_parsing=True))


class Issuer:
    """OAuth. Once `refresh_token` is set, it is needed, and each one works once."""

    def __init__(self, origin, witness):
        self.origin = origin
        self.witness = witness
        self.tokens = []
        self.refresh_token = None
        self.extras = {"expires_in": 3600}
        self.gate = threading.Event()  # Answers wait while it is clear.
        self.gate.set()
        origin.answer(self.answer)

    def mint(self, prefix=""):
        assert self.gate.wait(PATIENCE)
        self.tokens.append(self.witness.guard(made_up_secret(prefix)))
        return self.tokens[-1]

    def answer(self, request):
        if form(request).get("refresh_token") != self.refresh_token:
            return response(400, body='{"error": "invalid_grant"}')
        fields = {"access_token": self.mint(), "token_type": "Bearer", **self.extras}
        if self.refresh_token:
            self.refresh_token = self.witness.guard(made_up_secret("1//"))
            fields["refresh_token"] = self.refresh_token
        return response(body=json.dumps(fields))


class Google(Issuer):
    def answer(self, request):
        assert form(request)["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        self.claims = verified(form(request)["assertion"])
        return super().answer(request)


class GitHub(Issuer):
    """Also serves the rest of the API, to a holder of the latest token."""

    def answer(self, request):
        if not request.target.endswith("/app/installations/7/access_tokens"):
            known = self.tokens and request["Authorization"].endswith(f" {self.tokens[-1]}")
            return response(200 if known else 401, body='{"total_count": 1}')
        self.claims = verified(request["Authorization"].removeprefix("Bearer "))
        assert self.claims["exp"] <= time.time() + 600
        self.limits = request.json()
        expiry = time.gmtime(time.time() + self.extras["expires_in"])
        fields = {"token": self.mint("ghs_"), "expires_at": time.strftime("%FT%TZ", expiry)}
        return response(201, body=json.dumps(fields))
