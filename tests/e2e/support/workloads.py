"""Workloads that enrol agents, by tokens that an identity trusts."""

import urllib.parse

from support.cli import Agent
from support.client import Client
from support.oidc import OidcIssuer

URL = "http://coatcheck.internal/enrol?proxy=127.0.0.1:8877"


class Workloads:
    """Those that the identity `ci` trusts. Each token is a secret that no record may hold."""

    def __init__(self, cli, *options):
        self.cli = cli
        self.issuer = OidcIssuer(url="https://issuer.test")
        keys = self.issuer.write_jwks(cli.folder / "jwks.json")
        self.trust = [*self.issuer.options("sub=system:serviceaccount:ci:*"), "--jwks", keys]
        cli("identity", "add", "ci", *self.trust, *options)
        self.proxy = None

    def bearer(self, **claims):
        token = self.issuer.token(**claims)
        self.cli.witness.guard(token.rpartition(".")[2])
        return {"Authorization": f"Bearer {token}"}

    def send(self, source=None, **claims):
        return Client(self.proxy, None, source).send("POST", URL, self.bearer(**claims))

    def attempt(self, source=None, **claims):
        with self.send(source, **claims) as wire:
            return wire.read_response()

    def enrol(self, source=None, **claims):
        answer = self.attempt(source, **claims)
        assert answer.outcome == (200, None), answer.text
        url = urllib.parse.urlsplit(answer.json()["variables"]["https_proxy"])
        return Client(self.proxy, Agent(url.username, url.password), source)

    def shown(self, client):
        return self.cli.json("agent", "show", client.agent.name)
