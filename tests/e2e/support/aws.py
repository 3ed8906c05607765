"""A made-up AWS key, and an origin that has botocore's signer check each request against it."""

import base64
import hashlib
import json
import re
import string
import urllib.parse
import zlib
from dataclasses import dataclass

from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support import random_text
from support.wire import response

BASE64 = string.ascii_letters + string.digits + "+/"
# How all session tokens of one region begin.
TOKEN_START = "IQoJb3JpZ2luX2VjEJr//////////wEaCWV1LXdlc3QtMSJH"
STREAMING = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)"
)


@dataclass
class Key:
    id: str
    secret: str
    token: str | None
    placeholder: str = ""

    @classmethod
    def made_up(cls, witness, temporary=True):
        key_id = ("ASIA" if temporary else "AKIA") + random_text(16, string.ascii_uppercase)
        token = witness.guard(TOKEN_START + random_text(800, BASE64) + "==") if temporary else None
        return cls(key_id, witness.guard(random_text(40, BASE64)), token)

    @property
    def exported(self):
        """As `aws configure export-credentials` prints it."""
        members = {"Version": 1, "AccessKeyId": self.id, "SecretAccessKey": self.secret}
        if self.token:
            members |= {"SessionToken": self.token, "Expiration": "2100-01-01T00:00:00+00:00"}
        return json.dumps(members, indent=2) + "\n"


def add_key(cli, *options, name="AWS", temporary=True):
    key = Key.made_up(cli.witness, temporary)
    key.placeholder = cli("secret", "add", name, *options, stdin=key.exported).stdout.strip()
    return key


def parameters(request):
    return urllib.parse.parse_qsl(request.target.partition("?")[2], keep_blank_values=True)


def check_signature(request, key):
    """Returns (region, service) of a request that the key has signed."""
    query = dict(parameters(request))
    if request["Authorization"]:
        scope, names, signature = AUTHORIZATION.fullmatch(request["Authorization"]).groups()
        time, token = request["X-Amz-Date"], request["X-Amz-Security-Token"]
        signers = auth.SigV4Auth, auth.S3SigV4Auth
    else:
        wanted = ("Credential", "SignedHeaders", "Signature", "Date", "Security-Token")
        scope, names, signature, time, token = (query.get(f"X-Amz-{name}") for name in wanted)
        signers = auth.SigV4QueryAuth, auth.S3SigV4QueryAuth
    key_id, day, region, service, _ = scope.split("/")
    assert (key_id, token, day) == (key.id, key.token, time[:8])
    required = {"host"} | {n.lower() for n, _ in request.headers if n.lower().startswith("x-amz-")}
    assert required <= set(names.split(";"))
    declared = request["X-Amz-Content-Sha256"]
    assert declared in (
        None,
        "UNSIGNED-PAYLOAD",
        STREAMING,
        hashlib.sha256(request.body).hexdigest(),
    )

    url = f"https://{request['Host']}{request.target.partition('?')[0]}"
    pairs = [pair for pair in parameters(request) if pair[0] != "X-Amz-Signature"]
    again = AWSRequest(request.method, url, data=bytes(request.body), params=pairs)
    for name, value in request.headers:
        if name.lower() in names.split(";"):
            again.headers[name] = value
    again.context["timestamp"] = time
    signer = signers[service == "s3"](Credentials(key.id, key.secret), service, region)
    text = signer.string_to_sign(again, signer.canonical_request(again))
    assert signature == signer.signature(text, again)
    return region, service


def aws_chunked(*chunks, trailer=None):
    checksum = base64.b64encode(zlib.crc32(b"".join(chunks)).to_bytes(4, "big"))
    framed = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
    return framed + b"0\r\nx-amz-checksum-crc32:%s\r\n\r\n" % (trailer or checksum)


def content_of(request):
    if request["X-Amz-Content-Sha256"] != STREAMING:
        return bytes(request.body)
    content, at = bytearray(), 0
    while size := int(request.body[at : (end := request.body.index(b"\r\n", at))], 16):
        content += request.body[end + 2 : end + 2 + size]
        at = end + size + 4
    assert request.body[at:].startswith(b"0\r\n" + request["X-Amz-Trailer"].encode())
    assert len(content) == int(request["X-Amz-Decoded-Content-Length"])
    return bytes(content)


def xml(root, inner):
    return response(body=f"<{root}>{inner}</{root}>")


class Aws:
    """One bucket, named by its host, and GetCallerIdentity. A wrong signature fails the test."""

    def __init__(self, key, *origins):
        self.key = key
        self.objects = {}
        self.parts = {}
        self.scopes = []
        for origin in origins:
            origin.script(self._serve)

    def _serve(self, request, wire):
        if request["Expect"]:
            wire.send(response(100))
        wire.read_body(request)
        self.scopes.append(check_signature(request, self.key))
        if self.scopes[-1][1] == "s3":
            wire.send(self._answer_s3(request))
        elif self.scopes[-1][1] == "sts":
            identity = "<GetCallerIdentityResult><Account>42</Account></GetCallerIdentityResult>"
            wire.send(xml("GetCallerIdentityResponse", identity))
        else:
            wire.send(response(body="{}"))

    def _answer_s3(self, request):
        name = urllib.parse.unquote(request.target.partition("?")[0][1:])
        query = dict(parameters(request))
        if "uploads" in query:
            return xml("InitiateMultipartUploadResult", "<UploadId>a+b/c=</UploadId>")
        if "partNumber" in query:
            self.parts[int(query["partNumber"])] = content_of(request)
        elif "uploadId" in query:
            self.objects[name] = b"".join(part for _, part in sorted(self.parts.items()))
            return xml("CompleteMultipartUploadResult", '<ETag>"whole"</ETag>')
        elif request.method == "PUT":
            self.objects[name] = content_of(request)
        else:
            return self._read(request, name) if name else self._list(query.get("prefix", ""))
        return response(200, {"ETag": '"part"'}, body="")

    def _list(self, prefix):
        entry = (
            "<Contents><Key>{}</Key><Size>{}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        )
        entries = [
            entry.format(urllib.parse.quote(name), len(content))
            for name, content in sorted(self.objects.items())
            if name.startswith(prefix)
        ]
        return xml("ListBucketResult", "<EncodingType>url</EncodingType>" + "".join(entries))

    def _read(self, request, name):
        content = self.objects[name]
        headers = {"ETag": '"whole"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if request.method == "HEAD":
            return response(200, {**headers, "Content-Length": len(content)})
        if not request["Range"]:
            return response(200, headers, body=content)
        first, last = request["Range"].removeprefix("bytes=").split("-")
        part = content[int(first) : int(last or len(content)) + 1]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return response(206, headers, body=part)
