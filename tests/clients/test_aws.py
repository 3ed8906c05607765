"""The AWS CLI and today's boto3, against an origin that checks each signature with the real key."""

import os

import pytest

from support.aws import STREAMING, Aws

BUCKET = "logs.s3.eu-west-1.amazonaws.com"

CLI = """
aws s3 cp --no-progress big 's3://logs/a b+ü/big' >&2
aws s3 ls --recursive s3://logs
aws s3 cp --no-progress 's3://logs/a b+ü/big' back >&2
"""
BOTO3 = """python -c '
import boto3
s3 = boto3.client("s3")
s3.put_object(Bucket="logs", Key="small", Body=b"abc")
s3.upload_file("big", "logs", "a b+ü/big")
print(*(item["Key"] for item in s3.list_objects_v2(Bucket="logs")["Contents"]))
s3.download_file("logs", "a b+ü/big", "back")
'"""


@pytest.mark.parametrize(
    ("client", "script"), [("AWS CLI", CLI), ("boto3", BOTO3)], ids=["cli", "boto3"]
)
def test_upload_list_and_download(trial, make_origin, client, script):
    origin = make_origin(BUCKET)
    aws = Aws(trial.grant_aws("--region", "eu-west-1", "--bucket", "logs"), origin)
    big = os.urandom(9 * 1024 * 1024)
    (trial.folder / "big").write_bytes(big)

    assert "a b+ü/big" in trial.run(client, script, refusing=BUCKET)
    assert aws.objects["a b+ü/big"] == (trial.folder / "back").read_bytes() == big
    assert len(aws.parts) == 2
    assert STREAMING in [request["X-Amz-Content-Sha256"] for request in origin.requests]
