"""Prints kind_aws_endpoints.txt, from the rule sets of botocore. `make aws-endpoints` runs it.

It reads the botocore that Python imports. Each argument is the folder of an older one, whose
clients are still in use: they add the hosts that the newer one has dropped.
"""

import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import botocore
from botocore.endpoint_provider import EndpointProvider
from botocore.exceptions import EndpointResolutionError
from botocore.loaders import Loader

HEADING = """\
# Written by `make aws-endpoints` from botocore {versions}. Do not edit it.
# partition NAME DOMAIN DUAL MAIN REGION...
# service SIGNING_NAME[,CLIENT...] [PARTITION_OR_REGION,...:]HOST[@SIGNING_REGION]..."""

# The names that the AWS CLI gives to some clients.
COMMANDS = {"s3": "s3api", "config": "configservice", "codedeploy": "deploy"}
HOST = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+")
BUCKET_HOST = re.compile(r".*\.s3[.-]")


class Endpoint(NamedTuple):
    region: str
    host: str
    signing_region: str


@dataclass(frozen=True)
class Partition:
    name: str
    domain: str
    dual: str
    main: str
    regions: tuple[str, ...]


class Table:
    def __init__(self) -> None:
        self.partition_data = Loader().load_data("partitions")
        self.partitions = [
            Partition(
                data["id"],
                data["outputs"]["dnsSuffix"],
                data["outputs"]["dualStackDnsSuffix"],
                data["outputs"]["implicitGlobalRegion"],
                tuple(name for name in data["regions"] if not name.endswith("-global")),
            )
            for data in self.partition_data["partitions"]
        ]
        self.partition_of = {name: part for part in self.partitions for name in part.regions}
        self.endpoints: dict[str, set[Endpoint]] = defaultdict(set)
        self.signing_names: dict[str, set[str]] = {}
        # No one means a client that never signs where a signing name is spelled the same.
        self.unsigned: set[str] = set()

    def resolve(
        self, model: dict[str, Any], rules: dict[str, Any]
    ) -> Iterator[tuple[str, Endpoint]]:
        """Where each of a client's operations goes in each region, under default settings."""
        ways = set()
        for operation in model["operations"].values():
            prefix = operation.get("endpoint", {}).get("hostPrefix", "")
            fixed = operation.get("staticContextParams", {})
            ways.add((prefix, tuple((name, fixed[name]["value"]) for name in fixed)))
        # This was the default for STS until 2025.
        if "UseGlobalEndpoint" in rules["parameters"]:
            ways.add(("", (("UseGlobalEndpoint", True),)))
        usual, has_sigv4 = usual_signing_name(model), model["metadata"]["signatureVersion"] != "v2"
        provider = EndpointProvider(rules, self.partition_data)
        for (prefix, parameters), region in itertools.product(ways, self.partition_of):
            try:
                found = provider.resolve_endpoint(Region=region, **dict(parameters))
            except EndpointResolutionError:
                continue
            schemes = found.properties.get("authSchemes", [])
            scheme = next((scheme for scheme in schemes if scheme["name"] == "sigv4"), {})
            name = scheme.get("signingName", usual).lower() if has_sigv4 else usual
            host = prefix + found.url.removeprefix("https://")
            # A host with a gap in it is named for an account or a resource, which may be anyone's.
            if HOST.fullmatch(host) and not BUCKET_HOST.match(host):
                endpoint = Endpoint(region, host, scheme.get("signingRegion", region))
                yield name, endpoint

    def read(self, folder: Path) -> None:
        load = functools.partial(Loader, [str(folder / "data")], include_default_search_paths=False)
        for client in load().list_available_services("service-2"):
            loader = load()  # One that is kept would hold every model in memory.
            model = loader.load_service_model(client, "service-2")
            usual = usual_signing_name(model)
            rules = loader.load_service_model(client, "endpoint-rule-set-1")
            # S3's hosts serve strangers' buckets too.
            found = [] if usual == "s3" else list(self.resolve(model, rules))
            if all(call.get("authtype") == "none" for call in model["operations"].values()):
                self.unsigned.add(client)
            # The calls that mint credentials are listed by signing name, so a client's former
            # name must not open its hosts.
            names = self.signing_names.setdefault(client, {name for name, _ in found} or {usual})
            for name, endpoint in found:
                if name in names:
                    self.endpoints[name].add(endpoint)

    def templates(self, endpoint: Endpoint) -> set[str]:
        """Each way to write the endpoint, with or without variables."""
        part = self.partition_of[endpoint.region]
        texts = {endpoint.host}
        if endpoint.signing_region != endpoint.region:
            texts = {f"{endpoint.host}@{endpoint.signing_region}"}
        elif endpoint.region == part.main:
            texts.add(f"{endpoint.host}@{part.main}")
        variables = {"region": endpoint.region, "main": part.main}
        for name, value in (variables | {"domain": part.domain, "dual": part.dual}).items():
            texts |= {text.replace(value, f"{{{name}}}") for text in texts}
        return texts

    def scope(self, regions: set[str]) -> str:
        if len(regions) == len(self.partition_of):
            return ""
        names: list[str] = []
        for part in self.partitions:
            inside = [name for name in part.regions if name in regions]
            names += [part.name] if len(inside) == len(part.regions) else inside
        return ",".join(names) + ":"

    def words(self, endpoints: set[Endpoint]) -> Iterator[str]:
        """Few templates that give just these endpoints: each time, the one that gives most."""
        gives: dict[str, set[Endpoint]] = defaultdict(set)
        for endpoint in endpoints:
            for template in self.templates(endpoint):
                gives[template].add(endpoint)
        left = set(endpoints)
        while left:
            best = max(gives, key=lambda text: (len(gives[text] & left), -text.count("{"), text))
            yield self.scope({endpoint.region for endpoint in gives[best]}) + best
            left -= gives[best]

    def lines(self) -> Iterator[str]:
        for part in self.partitions:
            yield " ".join(
                ["partition", part.name, part.domain, part.dual, part.main, *part.regions]
            )
        services = set().union(*self.signing_names.values())
        for service in sorted(services):
            clients = {client for client, names in self.signing_names.items() if service in names}
            clients |= {COMMANDS[client] for client in clients & set(COMMANDS)}
            names = ",".join([service, *sorted(clients - {service} - (self.unsigned & services))])
            yield " ".join(["service", names, *sorted(self.words(self.endpoints[service]))])


def usual_signing_name(model: dict[str, Any]) -> str:
    return model["metadata"].get("signingName", model["metadata"]["endpointPrefix"]).lower()


def version_of(folder: Path) -> str:
    return re.findall(r"__version__ = '(.*)'", (folder / "__init__.py").read_text())[0]


def main(older: list[str]) -> None:
    folders = [Path(botocore.__file__).parent, *map(Path, older)]
    table = Table()
    for folder in folders:
        table.read(folder)
    print(HEADING.format(versions=" and ".join(map(version_of, folders))), *table.lines(), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
