"""An OIDC issuer on loopback. Its tokens are signed by PyJWT, which shares nothing with ours."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.utils import base64url_encode

AUDIENCE = "coatcheck"
SUBJECT = "system:serviceaccount:ci:builder"
DISCOVERY = "/.well-known/openid-configuration"


def _number(value, size=None):
    return base64url_encode(value.to_bytes(size or (value.bit_length() + 7) // 8, "big")).decode()


class Key:
    def __init__(self, algorithm="ES256", bits=2048):
        self.algorithm = algorithm
        self.id = secrets.token_hex(8)
        self.private = (
            rsa.generate_private_key(65537, bits)
            if algorithm == "RS256"
            else ec.generate_private_key(ec.SECP256R1())
        )

    def jwk(self):
        public = self.private.public_key().public_numbers()
        common = {"kid": self.id, "alg": self.algorithm, "use": "sig"}
        if self.algorithm == "RS256":
            return common | {"kty": "RSA", "n": _number(public.n), "e": _number(public.e)}
        point = {"x": _number(public.x, 32), "y": _number(public.y, 32)}
        return common | {"kty": "EC", "crv": "P-256"} | point


class OidcIssuer:
    """Serves discovery within `with`. Given a `url`, it needs no `with`, and serves nothing.

    `tls` is a server's ssl.SSLContext, and `host` the name in its URL. `requests` has the path of
    each request. `answers` replaces what a path gets by (status, headers, body).
    """

    def __init__(self, algorithm="ES256", url=None, tls=None, host="127.0.0.1", path=""):
        self.keys = [Key(algorithm)]
        self.url = url
        self.requests = []
        self.answers = {}
        self._tls, self._host, self._path = tls, host, path

    def __enter__(self):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                status, headers, body = issuer._answer(self.path)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.origin = f"{'https' if self._tls else 'http'}://{self._host}:{self.port}"
        self.url = self.origin + self._path
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        documents = {self._path.rstrip("/") + DISCOVERY: self.discovery(), "/keys": self.jwks()}
        if path in self.answers or path not in documents:
            return self.answers.get(path, (404, {}, b""))
        return 200, {"Content-Type": "application/json"}, json.dumps(documents[path]).encode()

    def discovery(self):
        return {"issuer": self.url, "jwks_uri": f"{self.origin}/keys"}

    def jwks(self):
        return {"keys": [key.jwk() for key in self.keys]}

    def write_jwks(self, path):
        path.write_text(json.dumps(self.jwks()))
        return path

    def rotate(self, algorithm="ES256", keep_old=True):
        """Later tokens are signed by a new key."""
        self.keys = [*(self.keys if keep_old else []), Key(algorithm)]

    def options(self, claim=f"sub={SUBJECT}"):
        """Those of `identity add` that trust its usual token."""
        return ["--issuer", self.url, "--audience", AUDIENCE, "--claim", claim]

    def token(self, key=None, headers=None, **claims):
        """Valid for ten minutes. A claim that is None is left out."""
        key = key or self.keys[-1]
        now = int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": SUBJECT, "iat": now, "exp": now + 600}
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(payload, key.private, key.algorithm, {"kid": key.id} | (headers or {}))
