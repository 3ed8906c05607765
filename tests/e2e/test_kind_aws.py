"""The kind aws: what is signed again, and what is refused. tests/clients has the AWS CLI."""

import gzip
import hashlib
import json
import os
import time

import pytest

from support import random_text
from support.aws import BASE64, STREAMING, TOKEN_START, Aws, Key, add_key, aws_chunked, parameters
from support.client import Client
from support.wire import response

REGION = "eu-west-1"
HOSTS = {
    "s3": f"logs.s3.{REGION}.amazonaws.com",
    "old s3": "logs.s3.amazonaws.com",
    "sts": f"sts.{REGION}.amazonaws.com",
    "iam": "iam.amazonaws.com",
    "ecr": f"api.ecr.{REGION}.amazonaws.com",
    "bedrock": f"bedrock-runtime.{REGION}.amazonaws.com",
}
SERVICES = [f"--service={name}" for name in ("sts", "iam", "ecr", "bedrock")]
PASSED = (200, None)
LEAK = (403, "secret_leak")
UNSIGNABLE = (403, "unsignable")
MINTS = (403, "mints_credential")
CHUNKED = {
    "X-Amz-Content-Sha256": STREAMING,
    "Content-Encoding": "aws-chunked",
    "X-Amz-Trailer": "x-amz-checksum-crc32",
}


@pytest.fixture
def key(cli):
    return add_key(cli, "--preset", "aws", "--region", REGION, "--bucket", "logs", *SERVICES)


@pytest.fixture
def endpoint(make_origin, authority, routes):
    origin = make_origin(HOSTS["s3"], certificate=authority.issue(*HOSTS.values()), routed=False)
    routes.extend(f"{host}:443:{origin.endpoint}" for host in HOSTS.values())
    return origin


@pytest.fixture
def aws(key, endpoint):
    return Aws(key, endpoint)


@pytest.fixture
def client(cli, aws, serve):
    return Client(serve(), cli.add_agent("builder", "--secret", "AWS", "--strict"))


def authorization(key_id, service, region=REGION, algorithm="AWS4-HMAC-SHA256"):
    scope = f"{key_id}/20260101/{region}/{service}/aws4_request"
    return {"Authorization": f"{algorithm} Credential={scope}, SignedHeaders=host, Signature=00"}


@pytest.fixture
def call(client, key):
    """call(SERVICE, "METHOD TARGET") sends a request that is signed with the placeholder."""

    def send(service, line, headers=None, **content):
        method, target = line.split(" ")
        headers = authorization(key.placeholder, service) | (headers or {})
        return client.request(method, f"https://{HOSTS[service]}{target}", headers, **content)

    return send


BOTO3 = """
import boto3, io, urllib.request
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

name = "a b+c/ü//../%41~*.txt"
s3 = boto3.client("s3")
s3.put_object(Bucket="logs", Key=name, Body=b"small", Metadata={"note": "two   spaces"})
s3.put_object(Bucket="logs", Key="summed", Body=b"summed", ChecksumAlgorithm="CRC32")
s3.upload_file("big", "logs", "big", Config=TransferConfig(multipart_threshold=1))
s3.download_file("logs", "big", "back")
listed = s3.list_objects_v2(Bucket="logs", Prefix="a b+")["Contents"]
print([item["Key"] for item in listed] == [name])
print(s3.get_object(Bucket="logs", Key=name)["Body"].read().decode())

for signer in (s3, boto3.client("s3", config=Config(signature_version="s3v4"))):
    url = signer.generate_presigned_url("get_object", {"Bucket": "logs", "Key": "summed"}, 600)
    print("AWSAccessKeyId" in url, urllib.request.urlopen(url).read().decode())
url = signer.generate_presigned_url("put_object", {"Bucket": "logs", "Key": "presigned"}, 600)
urllib.request.urlopen(urllib.request.Request(url, b"put", method="PUT"))
print(boto3.client("sts").get_caller_identity()["Account"])
"""


def test_boto3_uploads_lists_and_downloads(cli, client, aws, endpoint):
    big = os.urandom(9 * 1024 * 1024)
    (cli.folder / "big").write_bytes(big)
    printed = client.python(BOTO3).stdout.decode().splitlines()
    assert printed == ["True", "small", "True summed", "False summed", "42"]
    assert (cli.folder / "back").read_bytes() == big
    assert len(aws.parts) == 2
    assert aws.objects["presigned"] == b"put"
    assert STREAMING in [request["X-Amz-Content-Sha256"] for request in endpoint.requests]
    assert set(aws.scopes) == {(REGION, "s3"), (REGION, "sts")}
    lifetimes = [dict(parameters(request)).get("X-Amz-Expires") for request in endpoint.requests]
    assert [0 < int(seconds) <= 600 for seconds in lifetimes if seconds] == [True] * 3
    records = cli.records()
    assert [(r["secrets"], r["findings"]) for r in records] == [(["AWS"], [])] * len(aws.scopes)


def test_paths_queries_and_headers_are_signed_by_the_services_rules(call, aws):
    targets = [
        "/model/arn%3Aaws%3Abedrock%2Fm-v1:0/invoke",
        "/a//b/./c/../d/",
        "/../..",
        "/?b=2&a-b=1&a=z&a=%41&&flag&sp=a+b%20c&u=%c3%bc/*",
    ]
    headers = {"X-Amz-Meta-A": "x \t y", "x-amz-meta-a": "again", "X-Amz-Meta-Empty": ""}
    for target in targets:
        assert call("bedrock", f"POST {target}", headers, chunks=["{", "}"]).outcome == PASSED
    assert len(aws.scopes) == len(targets)


def test_a_rotation_holds_at_once_and_the_clients_token_is_dropped(cli, call, aws, key):
    aws.key = Key.made_up(cli.witness, temporary=False)
    assert cli("secret", "rotate", "AWS", stdin=aws.key.exported).stdout.strip() == key.placeholder
    assert call("s3", "PUT /a", {"X-Amz-Security-Token": "stale"}, body="a").outcome == PASSED
    assert call("s3", "PUT /a", body=key.secret).outcome == LEAK


def test_a_hashed_upload_streams(client, key, endpoint):
    head = {"X-Amz-Content-Sha256": "ab" * 32, "Content-Length": 2**33, "Expect": "100-continue"}
    endpoint.script(lambda _, wire: (wire.send(response(418, body="")), wire.close()))
    head |= authorization(key.placeholder, "s3")
    assert client.request("PUT", f"https://{HOSTS['s3']}/huge", head).status == 418
    assert endpoint.last["X-Amz-Content-Sha256"] == "ab" * 32


def test_the_private_parts_are_guarded_and_the_public_ones_are_not(call, key, endpoint):
    for private in (key.secret, key.token):
        assert call("s3", "PUT /a", body=f"x {private} y").outcome == LEAK
    anothers_token = TOKEN_START + random_text(800, BASE64)
    assert call("s3", "PUT /a", body=f"{key.id} {anothers_token}").outcome == PASSED

    endpoint.answer(lambda request: response(403, body=f"{request.target} {request.headers}"))
    echo = call("s3", "GET /a").text
    assert key.id in echo
    assert key.token[-32:] not in echo
    assert endpoint.last["Authorization"][-32:] not in echo


def test_s3s_hex_dump_of_a_request_does_not_show_the_session_token(call, key, endpoint):
    error = "<Error><Code>SignatureDoesNotMatch</Code><CanonicalRequestBytes>{}</Canonical"
    error += "RequestBytes><RequestId>4F7A</RequestId></Error>"
    dump = f"x-amz-security-token:{key.token}".encode()
    body = error.format(dump.hex(" "))
    endpoint.reply(403, chunks=[body[i : i + 50] for i in range(0, len(body), 50)])
    answer = call("s3", "GET /a")
    assert (answer.status, answer.text) == (403, error.format(bytes(len(dump)).hex(" ")))
    endpoint.reply(403, body=" " * 2**21 + body)
    assert call("s3", "GET /a").outcome == (403, "unscannable")
    endpoint.reply(403, {"Content-Length": "7"})
    assert call("s3", "HEAD /a").outcome == (403, None)


def test_aws_chunks_are_joined_for_the_guard_and_arrive_unchanged(cli, call, key, endpoint):
    def put(body, length=0, **headers):
        headers = CHUNKED | {"X-Amz-Decoded-Content-Length": length} | headers
        return call("s3", "PUT /a", headers, chunks=[body]).outcome

    clean = aws_chunked(b"one\n" * 50_000, b"two")
    assert put(clean, 200_003) == PASSED
    assert endpoint.last.body == clean
    secret = key.secret.encode()
    assert put(aws_chunked(*(secret[i : i + 5] for i in range(0, 40, 5)))) == LEAK
    assert put(aws_chunked(b"a", trailer=secret)) == LEAK
    zipped = aws_chunked(gzip.compress(secret))
    assert put(zipped, **{"Content-Encoding": "gzip,aws-chunked"}) == LEAK
    for damaged in (b"5\r\nab", b"z\r\n", b"1\r\nabc\r\n0\r\n\r\n", b"f" * 16 + b"\r\n"):
        assert put(damaged) == (403, "unscannable")

    cli("secret", "edit", "AWS", "--on-leak", "mask")
    assert put(clean, 200_003) == PASSED
    assert endpoint.last.body == clean
    assert put(aws_chunked(secret)) == LEAK


def test_a_leak_is_masked_toward_bedrock_alone_and_signed_as_masked(cli, call, key, endpoint):
    body = json.dumps({"prompt": key.secret, "history": "words " * 20_000}).encode()
    hashed = {"X-Amz-Content-Sha256": hashlib.sha256(body).hexdigest()}
    for headers in ({}, hashed):
        assert call("bedrock", "POST /model/m/invoke", headers, body=body).outcome == PASSED
        assert endpoint.last.json()["prompt"] != key.secret
    assert call("s3", "PUT /a", body=key.secret).outcome == LEAK
    cli("secret", "edit", "AWS", "--on-leak", "refuse")
    assert call("bedrock", "POST /model/m/invoke", body=body).outcome == LEAK


def test_calls_that_mint_credentials_are_refused(call, aws, endpoint):
    hashed = {"X-Amz-Content-Sha256": "UNSIGNED-PAYLOAD"}
    ecr = "AmazonEC2ContainerRegistry_V20150921."
    harmless = "/?Action=ListUsers"
    cases = [
        (MINTS, "sts", "/", {}, "Action=AssumeRole&Version=2011-06-15"),
        (MINTS, "sts", "/", hashed, "Action=GetSessionToken"),
        (MINTS, "sts", "/?Action=GetFederationToken", {}, ""),
        (MINTS, "sts", "/?Action=GetCallerIdentity", hashed, "Action=SomethingNew"),
        (MINTS, "iam", "/", {}, "Version=1&%41ction=Create%41ccessKey"),
        (MINTS, "iam", harmless, hashed, "x=1;action=createaccesskey"),
        (MINTS, "iam", harmless, {"X-Amz-Target": "IAM.CreateAccessKey"}, ""),
        (MINTS, "ecr", "/", {"X-Amz-Target": ecr + "GetAuthorizationToken"}, "{}"),
        (UNSIGNABLE, "sts", "/", {}, "Version=1"),
        (UNSIGNABLE, "iam", "/", {}, "Action=CreateAccessKey+"),
        (UNSIGNABLE, "iam", harmless, {}, "Action=CreateAccessKey".encode("utf-16")),
        (UNSIGNABLE, "iam", harmless, {"Content-Encoding": "gzip"}, gzip.compress(b"a=b")),
        (UNSIGNABLE, "iam", harmless, hashed, "a=" + "b " * 600_000),
        (UNSIGNABLE, "iam", "/service/IAM/operation/CreateAccessKey?Action=ListUsers", {}, ""),
        (PASSED, "sts", "/", {}, "Action=GetCallerIdentity&Version=2011-06-15"),
        (PASSED, "iam", "/", {}, "Action=PutUserPolicy&Document=iam%3ACreateAccessKey"),
        (PASSED, "ecr", "/", {"X-Amz-Target": ecr + "DescribeRepositories"}, "{}"),
    ]
    outcomes = [call(s, f"POST {t}", h, body=b).outcome for _, s, t, h, b in cases]
    assert outcomes == [case[0] for case in cases]
    assert len(endpoint.requests) == outcomes.count(PASSED)


def test_a_form_that_cannot_be_signed_says_so(call, key, client, endpoint):
    sigv4a = authorization(key.placeholder, "s3", algorithm="AWS4-ECDSA-P256-SHA256")
    old = f"/a?AWSAccessKeyId={key.placeholder}&Signature=x&Expires="
    cases = [
        ("/a", sigv4a, "SigV4A"),
        ("/a", {"Authorization": f"AWS {key.placeholder}:c2ln"}, "Only requests signed with"),
        ("/a", {"Authorization": f"Bearer {key.placeholder}"}, "Only requests signed with"),
        ("/a", authorization(f"X{key.placeholder}", "s3"), "Only requests signed with"),
        ("/a", {"X-Amz-Content-Sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}, "one by one"),
        ("/a", {"X-Amz-Content-Sha256": STREAMING}, "aws-chunked"),
        (f"{old}{int(time.time()) + 600}", {}, "more than once"),
    ]
    for target, headers, complaint in cases:
        answer = call("s3", f"PUT {target}", headers, body="a")
        assert (answer.outcome, complaint in answer.text) == (UNSIGNABLE, True), complaint
    assert "has expired" in client.get(f"https://{HOSTS['s3']}{old}1000").text
    assert endpoint.connections == []


def test_limits_by_service_and_region(call, key, endpoint):
    for scope in (("dynamodb", REGION), ("s3", "us-east-1")):
        answer = call("s3", "GET /", authorization(key.placeholder, *scope))
        assert answer.outcome == (403, "placeholder_misdirected")
    assert endpoint.connections == []
    everywhere = authorization(key.placeholder, "iam", "us-east-1")
    assert call("iam", "GET /?Action=ListUsers", everywhere).outcome == PASSED


def test_a_new_limit_holds_for_a_request_that_is_under_way(cli, client, key, endpoint):
    cli("secret", "edit", "AWS", "--host", HOSTS["bedrock"], "--bucket", "none")
    head = authorization(key.placeholder, "bedrock") | {
        "Content-Length": 2,
        "Expect": "100-continue",
    }
    wire = client.send("POST", f"https://{HOSTS['bedrock']}/", head)
    assert wire.read_head().status == 100
    cli("secret", "edit", "AWS", "--service", "sts")
    assert wire.read_response("POST").outcome == (403, "placeholder_misdirected")
    assert endpoint.connections == []
    assert cli.json("secret", "show", "AWS")["hosts"] == [HOSTS["bedrock"]]


def test_a_strangers_key_and_an_ungranted_placeholder_are_refused(cli, client, key, endpoint):
    url = f"https://{HOSTS['s3']}/a"
    stranger = Key.made_up(cli.witness).id
    foreign = (403, "foreign_credential")
    assert client.get(url, authorization(stranger, "s3")).outcome == foreign
    assert client.get(f"{url}?X-Amz-Credential={stranger}%2F20260101").outcome == foreign
    assert client.get(f"{url}?AWSAccessKeyId={stranger}").outcome == foreign
    cli("allow", HOSTS["s3"])
    cli("agent", "edit", "builder", "--remove-secret", "AWS")
    presigned = client.get(f"{url}?X-Amz-Credential={key.placeholder}%2F20260101")
    assert presigned.outcome == (403, "secret_not_granted")
    assert endpoint.connections == []


def test_the_preset_opens_only_what_is_named(cli):
    add_key(cli, "--preset=aws", "--region=us-west-2", "--bucket=logs", "--service=dynamodb")
    cli.add_agent("builder", "--secret", "AWS")

    def opens(url):
        return cli("check", "builder", "PUT", f"https://{url}", status=None).returncode == 0

    assert opens("logs.s3.us-west-2.amazonaws.com/a")
    assert opens("s3.us-west-2.amazonaws.com/logs/a/b")
    assert opens("dynamodb.us-west-2.amazonaws.com")
    assert not opens("theirs.s3.us-west-2.amazonaws.com/a")
    assert not opens("s3.us-west-2.amazonaws.com/logs-theirs/a")
    assert not opens("s3.us-west-2.amazonaws.com/logs/../theirs/a")
    assert not opens("dynamodb.us-east-1.amazonaws.com")

    cli("secret", "edit", "AWS", "--add-host", "api.test")
    cli("secret", "edit", "AWS", "--bucket", "none", "--service", "sqs")
    hosts = cli.json("secret", "show", "AWS")["hosts"]
    assert hosts == ["api.test", "sqs.us-west-2.amazonaws.com"]
    cli("secret", "edit", "AWS", "--bucket", "logs", "--region", "us-gov-west-1")
    assert opens("logs.s3.us-gov-west-1.amazonaws.com/a")
    assert not opens("logs.s3.amazonaws.com/a")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "give --region with --service or --bucket"),
        (["--region=r", "--service=s3"], "strangers' buckets"),
        (["--region=r", "--service=x.s3"], "letters, digits and hyphens"),
        (["--region=r", "--service=S3"], "lower-case"),
        (["--region=r", "--bucket=*"], "a bucket's name alone"),
        (["--host=api.test", "--bucket=logs"], "name the bucket in the pattern"),
        (["--host=api.test", "--in=header:X-Key"], "takes no --in"),
    ],
)
def test_bad_settings_are_explained(cli, options, complaint):
    assert complaint in cli("secret", "add", "AWS", "--preset=aws", *options, status=2).stderr


def test_a_bad_value_is_explained_and_replaces_nothing(cli, key):
    fresh = json.loads(Key.made_up(cli.witness).exported)
    cases = [
        (f"export AWS_SECRET_ACCESS_KEY={fresh['SecretAccessKey']}", "not JSON"),
        (json.dumps({"Key": fresh}), 'no "AccessKeyId"'),
        (json.dumps(fresh | {"SecretAccessKey": 5}), "not a string"),
        (json.dumps(fresh | {"SessionToken": None}), "a temporary one"),
        (json.dumps(fresh | {"SessionToken": "a\r\nX: y"}), "holds a space"),
        (json.dumps(fresh | {"AccessKeyId": "a/b"}), "not the id of a key"),
    ]
    for value, complaint in cases:
        assert complaint in cli("secret", "rotate", "AWS", stdin=value, status=1).stderr
    assert cli.json("secret", "show", "AWS")["rotated"] is None


def test_a_key_past_its_expiration_is_not_taken(cli, call, key, endpoint):
    in_an_hour = time.strftime("%FT%T", time.gmtime(time.time() + 3600))
    for expiration, status in [
        ("2020-01-01T00:00:00Z", 1),
        (f"{in_an_hour}.5+02:00", 1),
        (int(time.time()) - 60, 1),
        (int(time.time() - 60) * 1000, 1),
        (f"{in_an_hour}+00:00", 0),
        ("soon", 0),
        ("0001-01-01T00:00:00Z", 0),
    ]:
        value = json.dumps(json.loads(key.exported) | {"Expiration": expiration})
        stderr = cli("secret", "rotate", "AWS", stdin=value, status=status).stderr
        assert ("has expired" in stderr) == bool(status)
        assert call("s3", "PUT /a", body="x").outcome == PASSED, expiration
