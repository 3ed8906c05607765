"""A real client of container registries, against a mock that wants tokens."""

import io
import json
import tarfile

from support.client import Client
from support.registry import Registry


def test_skopeo_logs_in_pushes_and_pulls(trial, cli, make_origin, serve, witness, greeting):
    secret = cli.add_secret("REGISTRY", "--host", "registry.test", "--host", "auth.test/token")
    registry = Registry(secret.value, witness, "https://auth.test/token", "https://storage.test")
    make_origin("registry.test").answer(registry)
    make_origin("auth.test").answer(registry)
    make_origin("storage.test").answer(registry.serve_blob)
    cli("allow", "storage.test", "--method", "GET")
    client = Client(serve(), cli.add_agent("builder", "--secret", secret.name))
    with tarfile.open(cli.folder / "layer.tar.gz", "w:gz") as layer:
        member = tarfile.TarInfo("greeting")
        member.size = len(greeting)
        layer.addfile(member, io.BytesIO(greeting.encode()))

    def skopeo(command, *arguments):
        client.run("skopeo", "--insecure-policy", command, "--authfile", "auth.json", *arguments)

    skopeo("login", "-u", "builder", "-p", secret.placeholder, "registry.test")
    skopeo("copy", "tarball:layer.tar.gz", "docker://registry.test/app:1")
    skopeo("copy", "docker://registry.test/app:1", "dir:pulled")
    [pulled] = json.loads((cli.folder / "pulled/manifest.json").read_text())["layers"]
    with tarfile.open(cli.folder / "pulled" / pulled["digest"].removeprefix("sha256:")) as layer:
        assert layer.extractfile("greeting").read() == greeting.encode()
