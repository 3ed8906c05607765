"""A container registry with token authentication, and its realm, on scripted origins."""

import hashlib
import json
import secrets
import urllib.parse

from support.cli import basic
from support.wire import response

JSON = {"Content-Type": "application/json"}


class Registry:
    """Takes the password of the user `builder`. Blobs are served by a redirect to `storage`."""

    def __init__(self, password, witness, realm="https://registry.test/token", storage=None):
        self.password, self.witness, self.realm, self.storage = password, witness, realm, storage
        self.challenge = f'Bearer realm="{realm}",service="registry.test"'
        self.tokens = {}  # Each with its scopes.
        self.files, self.uploads = {}, {}

    def mint(self):
        return self.witness.guard(secrets.token_urlsafe(32))

    def issue(self, token):
        """The realm's answer. Tests replace this and mint()."""
        return response(200, JSON, body=json.dumps({"token": token}))

    def __call__(self, request):
        url = urllib.parse.urlsplit(request.target)
        query = urllib.parse.parse_qs(url.query)
        if url.path.rstrip("/") == urllib.parse.urlsplit(self.realm).path:
            return self._authenticate(request, query)
        name = url.path.split("/")[2]
        scope = f"repository:{name}:{'pull' if request.method in ('GET', 'HEAD') else 'pull,push'}"
        granted = self.tokens.get((request["Authorization"] or "").removeprefix("Bearer "))
        if granted is None or (name and not any(f":{name}:" in each for each in granted)):
            challenge = self.challenge + (f',scope="{scope}"' if name else "")
            return self._answer(request, 401, {"WWW-Authenticate": challenge}, b"{}")
        return self._serve(request, url.path, query) if name else response(200, JSON, body="{}")

    def serve_blob(self, request):
        assert request["Authorization"] is None
        return response(200, body=self.files[request.target[1:]][1])

    def _authenticate(self, request, query):
        if request["Authorization"] is None and request.method == "GET":
            token = secrets.token_urlsafe(32)  # For public images, and so no secret.
        elif request["Authorization"] == basic("builder", self.password):
            token = self.mint()
        else:
            return response(401, JSON, body='{"details":"wrong password"}')
        self.tokens[token] = query.get("scope", [])
        return self.issue(token)

    @staticmethod
    def _answer(request, status, headers, body):
        whole = response(status, headers, body=body)
        return whole.removesuffix(body) if request.method == "HEAD" else whole

    def _serve(self, request, path, query):
        key = path.rpartition("/")[2]
        if "/uploads/" in path:
            key = key or secrets.token_hex(8)
            self.uploads[key] = self.uploads.get(key, b"") + request.body
            if request.method != "PUT":
                return response(202, {"Location": path.removesuffix(key) + key}, body="")
            self.files[query["digest"][0]] = ("application/octet-stream", self.uploads[key])
            return response(201, body="")
        if request.method == "PUT":
            digest = "sha256:" + hashlib.sha256(request.body).hexdigest()
            self.files[key] = self.files[digest] = (request["Content-Type"], request.body)
            return response(201, {"Docker-Content-Digest": digest}, body="")
        if key not in self.files:
            return self._answer(request, 404, JSON, b"{}")
        if "/blobs/" in path and request.method == "GET":
            return response(307, {"Location": f"{self.storage}/{key}"}, body="")
        kind, content = self.files[key]
        return self._answer(request, 200, {"Content-Type": kind}, content)
