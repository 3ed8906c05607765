"""The hosts of an AWS key are those that botocore chooses."""

import gzip
import itertools
import json
from collections import defaultdict
from pathlib import Path

import pytest
from botocore.endpoint_provider import EndpointProvider
from botocore.exceptions import EndpointResolutionError
from botocore.loaders import Loader

from support.aws import add_key, check_signature
from support.client import Client

REGIONS = ["us-east-1", "eu-west-1", "us-gov-east-1", "cn-north-1"]
# Clients whose rule sets give a former signing name, in some versions of botocore.
RENAMED = {"iot": "iot", "sso-oidc": "sso-oauth", "importexport": "importexport"}
PASSED, MISDIRECTED = (200, None), (403, "placeholder_misdirected")


def load(client, name):
    """botocore's own loader takes several times as long."""
    file = max(Path(Loader.BUILTIN_DATA_PATH).glob(f"{client}/*/{name}.json*"))
    content = file.read_bytes()
    return json.loads(gzip.decompress(content) if file.suffix == ".gz" else content)


def resolve_all():
    """The hosts for each signing name and region, but for those named for a resource."""
    hosts = defaultdict(set)
    partitions = Loader().load_data("partitions")
    for client in Loader().list_available_services("service-2"):
        model = load(client, "service-2")
        usual = model["metadata"].get("signingName", model["metadata"]["endpointPrefix"])
        if usual == "s3":
            continue
        provider = EndpointProvider(load(client, "endpoint-rule-set-1"), partitions)
        ways = {
            (call.get("endpoint", {}).get("hostPrefix", ""), json.dumps(fixed))
            for call in model["operations"].values()
            for fixed in [{k: v["value"] for k, v in call.get("staticContextParams", {}).items()}]
        }
        for (prefix, fixed), region in itertools.product(ways, REGIONS):
            try:
                found = provider.resolve_endpoint(Region=region, **json.loads(fixed))
            except EndpointResolutionError:
                continue
            scheme = found.properties.get("authSchemes", [{}])[-1]
            name = RENAMED.get(client, scheme.get("signingName", usual)).lower()
            if "{" not in prefix:
                hosts[name, region].add(prefix + found.url.removeprefix("https://"))
    return hosts


def hosts_of(cli, region, *services, name="AWS"):
    options = [f"--service={service}" for service in services]
    add_key(cli, "--preset=aws", f"--region={region}", *options, name=name, temporary=False)
    return set(cli.json("secret", "show", name)["hosts"])


def test_every_client_of_botocore_finds_its_hosts_under_its_signing_name(cli):
    wanted = resolve_all()
    assert len(wanted) > 200 * len(REGIONS)
    # Each region parts the names in another way, so that a host under a wrong name shows.
    for (bit, region), half in itertools.product(enumerate(REGIONS), (0, 1)):
        names = sorted(name for name, where in wanted if where == region)
        group = [name for index, name in enumerate(names) if index >> bit & 1 == half]
        opened = hosts_of(cli, region, *group)
        cli("secret", "rm", "AWS")
        assert set().union(*(wanted[name, region] for name in group)) <= opened
        assert [host for host in opened if "*" in host or "{" in host or ".s3" in host] == []


def test_a_service_opens_its_hosts_and_no_others(cli):
    for number, (region, service, hosts) in enumerate(
        [
            ("us-east-1", "pricing", "api.pricing.us-east-1.amazonaws.com"),
            ("us-east-1", "budgets", "budgets.amazonaws.com"),
            ("us-east-1", "appstream", "appstream2.us-east-1.amazonaws.com"),
            ("eu-west-1", "ce", "ce.us-east-1.amazonaws.com"),
            ("eu-west-1", "sts", "sts.eu-west-1.amazonaws.com sts.amazonaws.com"),
            ("eu-west-1", "freetier", "freetier.us-east-1.api.aws"),
            ("cn-north-1", "route53", "route53.amazonaws.com.cn"),
            ("us-gov-east-1", "organizations", "organizations.us-gov-west-1.amazonaws.com"),
            ("eusc-de-east-1", "sqs", "sqs.eusc-de-east-1.amazonaws.eu"),
            ("us-east-1", "s3-outposts", "s3-outposts.us-east-1.amazonaws.com"),
            (
                "us-east-1",
                "cloudwatch",
                "monitoring.us-east-1.amazonaws.com cloudwatch-omni.us-east-1.api.aws",
            ),
            # These regions are newer than the table.
            ("ap-southeast-19", "sqs", "sqs.ap-southeast-19.amazonaws.com"),
            ("zz-north-1", "iam", "iam.amazonaws.com iam-toolbox.zz-north-1.amazonaws.com"),
            ("cn-south-9", "sqs", "sqs.cn-south-9.amazonaws.com.cn"),
            ("us-gov-north-9", "route53", "route53.us-gov.amazonaws.com"),
        ]
    ):
        assert hosts_of(cli, region, service, name=f"AWS_{number}") == set(hosts.split())


def test_a_name_that_no_sdk_signs_with_is_refused(cli):
    for options, cause in [
        ("--region=us-east-1 --service=bedrock-runtime", "the service bedrock:"),
        ("--region=us-east-1 --service=sesv2", "the service ses:"),
        ("--region=us-east-1 --service=s3api", "the service s3:"),
        ("--host=api.test --service=stepfunctions", "the service states:"),
        ("--host=api.test --mask-toward=bedrock-runtime", "the service bedrock:"),
        ("--region=us-east-1 --service=sqs --service=dynamo", "known for dynamo in us-east-1"),
        ("--region=us-east-1 --service=cloudfront-keyvaluestore", "with --host"),
        ("--region=us-east1 --service=sqs", "known as us-east1"),
        ("--region=us-east-1a --bucket=logs", "known as us-east-1a"),
        ("--region=us-esat-1 --service=sqs", "known as us-esat-1"),
        ("--region=s3-us-west-2 --service=sqs", "known as s3-us-west-2"),
        ("--region=s3-west-2 --service=sqs", "known as s3-west-2"),
    ]:
        assert cause in cli("secret", "add", "A", "--preset=aws", *options.split(), status=2).stderr
    assert cli.json("secret", "list") == []
    add_key(cli, "--preset=aws", "--host=api.test", "--region=auto", "--service=our-own")


@pytest.mark.parametrize(
    ("service", "signed_as", "host", "region"),
    [
        ("budgets", "budgets", "budgets.amazonaws.com", "us-east-1"),
        ("networkmanager", "networkmanager", "networkmanager.us-west-2.amazonaws.com", "us-west-2"),
        (
            "iotsecuredtunneling",
            "IoTSecuredTunneling",
            "api.tunneling.iot.eu-west-1.amazonaws.com",
            "eu-west-1",
        ),
    ],
)
def test_a_request_is_signed_as_the_sdk_signs_it(
    cli, make_origin, origin, serve, service, signed_as, host, region
):
    endpoint = make_origin(host)
    key = add_key(cli, "--preset=aws", "--region=eu-west-1", f"--service={service}")
    cli("secret", "edit", "AWS", "--add-host", "api.test")
    client = Client(serve(), cli.add_agent("builder", "--secret", "AWS"))

    def call(host, region):
        scope = f"{key.placeholder}/20260101/{region}/{signed_as}/aws4_request"
        signature = f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=00"
        headers = {"Authorization": signature, "X-Amz-Target": "Service.ListTunnels"}
        return client.get(f"https://{host}/", headers).outcome

    assert call(host, region) == PASSED
    assert check_signature(endpoint.last, key) == (region, signed_as)
    assert call(host, "us-east-2") == MISDIRECTED
    assert call("api.test", "us-east-1") == MISDIRECTED
    cli("secret", "edit", "AWS", "--service=any", f"--host={host}")
    assert call(host, "us-east-1") == MISDIRECTED


def test_sdks_are_kept_from_the_hosts_of_accounts(cli):
    hosts_of(cli, "eu-west-1", "dynamodb")
    cli("agent", "add", "builder", "--secret", "AWS")
    assert cli.json("env", "builder")["AWS_ACCOUNT_ID_ENDPOINT_MODE"] == "disabled"


def test_stored_hosts_stay_until_the_same_services_are_named_again(cli):
    (host,) = hosts_of(cli, "us-east-1", "pricing")
    cli("secret", "edit", "AWS", "--add-host=api.test", f"--remove-host={host}")
    cli("secret", "edit", "AWS", "--ttl=1h")
    assert cli.json("secret", "show", "AWS")["hosts"] == ["api.test"]
    cli("secret", "edit", "AWS", "--service=pricing")
    assert cli.json("secret", "show", "AWS")["hosts"] == ["api.test", host]
