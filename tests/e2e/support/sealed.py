"""A client of Fly.io's tokenizer. PyNaCl seals its secrets, and it is no agent of ours."""

import base64
import hashlib
import json

from nacl.public import PrivateKey, SealedBox

from support import to_bytes
from support.client import Client


def b64(data):
    return base64.b64encode(to_bytes(data)).decode()


def bearer_auth(password):
    return {
        "no_auth": None,
        "bearer_auth": {"digest": b64(hashlib.sha256(password.encode()).digest())},
    }


class Keys:
    def __init__(self, folder):
        self._private = PrivateKey.generate()
        self.seal_key = bytes(self._private.public_key).hex()
        self.file = folder / "open.key"
        self.file.touch(0o600)
        self.file.write_text(bytes(self._private).hex() + "\n")

    def seal_bytes(self, data):
        return b64(SealedBox(self._private.public_key).encrypt(to_bytes(data)))

    def seal(self, **members):
        """For anyone and api.test, unless told otherwise. None leaves a member out."""
        members = {"no_auth": {}, "allowed_hosts": ["api.test"], **members}
        return self.seal_bytes(json.dumps({k: v for k, v in members.items() if v is not None}))

    def open(self, box):
        return json.loads(SealedBox(self._private).decrypt(base64.b64decode(box)))


def tokenizer(box, **parameters):
    return {"Proxy-Tokenizer": f"{box}; {json.dumps(parameters)}" if parameters else box}


def start(serve, keys):
    return Client(serve("--open-key-file", keys.file), None)
