"""Enrolment by the token of a service account, as a real kube-apiserver issues it."""

import contextlib
import json
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from cluster import Cluster
from support import PATIENCE
from support.cli import REPOSITORY

NAMESPACE = "/api/v1/namespaces/agents"
SUBJECT = "system:serviceaccount:agents:builder"
POD = yaml.safe_load((REPOSITORY / "deploy/enrolling-pod.yaml").read_text())
PROJECTION = POD["spec"]["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]
KEYS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
}


@pytest.fixture
def cluster(request, isolated, tmp_path, authority):
    folder = tmp_path / "cluster"
    folder.mkdir()
    with contextlib.closing(Cluster(folder, authority, KEYS[request.param]())) as cluster:
        cluster.wait_for_page("/readyz")
        cluster("POST", "/api/v1/namespaces", {"metadata": {"name": "agents"}})
        for name in ("builder", "stranger"):
            cluster("POST", f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": name}})
        cluster("POST", f"{NAMESPACE}/pods?fieldValidation=Strict", POD)
        yield cluster


def request_token(cluster, account, audience=PROJECTION["audience"]):
    """As the kubelet asks for the token of a projected volume."""
    spec = {"audiences": [audience], "expirationSeconds": PROJECTION["expirationSeconds"]}
    if account == POD["spec"]["serviceAccountName"]:
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": "agent"}
    path = f"{NAMESPACE}/serviceaccounts/{account}/token"
    return cluster("POST", path, {"spec": spec})["status"]["token"]


@pytest.mark.parametrize("cluster", KEYS, indirect=True)
def test_a_service_account_enrols_an_agent_that_makes_a_call(cluster, cli, secret, origin, serve):
    proxy = serve()
    keys = cli.folder / "jwks.json"
    keys.write_text(json.dumps(cluster("GET", "/openid/v1/jwks")))

    def enrol(token, **options):
        file = cli.folder / "token"
        file.write_text(cli.witness.guard(token))
        words = ["--proxy", proxy.endpoint, "--token-file", file, "--dir", cli.folder / "pod"]
        return cli("enrol", *words, env={"COATCHECK_HOME": None}, **options)

    for name, options in (("given", ["--jwks", keys]), ("discovered", [])):
        if not options:
            cluster.open_discovery()
        trust = ["--issuer", cluster.issuer, "--audience", "coatcheck", "--claim", f"sub={SUBJECT}"]
        cli("identity", "add", name, *trust, "--secret", secret.name, *options)

        script = enrol(request_token(cluster, "builder")).stdout
        script += f'curl -fsS -H "Authorization: Bearer $API_KEY" https://api.test/{name}\n'
        subprocess.run(
            ["sh", "-e"],
            input=script.encode(),
            env=cli.bare_environment,
            timeout=PATIENCE,
            check=True,
        )
        assert origin.last.target == f"/{name}"
        assert origin.last["Authorization"] == f"Bearer {secret.value}"
        record = cli.record(path=f"/{name}")
        assert record["subject"] == SUBJECT
        assert record["agent"].startswith(f"{name}-builder-")
        change = cli.record(kind="change", action="enrol", name=record["agent"])
        assert change["actor"] == f"identity:{name}"
        assert SUBJECT in change["detail"]

        assert '"sub" is' in enrol(request_token(cluster, "stranger"), status=1).stderr
        assert '"aud" is' in enrol(request_token(cluster, "builder", "vault"), status=1).stderr
        assert [agent["name"] for agent in cli.json("agent", "list")] == [record["agent"]]
        cli("identity", "rm", name)
