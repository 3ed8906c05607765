"""Identities, and how the proxy finds their issuers' keys."""

import contextlib
import json
import secrets
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import wait_for
from support.client import Client
from support.clock import Clock
from support.oidc import DISCOVERY, Key, OidcIssuer
from support.parent import Parent
from support.pki import Authority

TRUSTED = (200, None)
REJECTED = (401, "token_rejected")
UNAVAILABLE = (503, "enrolment_unavailable")
OFFLINE = OidcIssuer(url="https://issuer.test")


def enrol(proxy, token):
    url = "http://coatcheck.internal/enrol?proxy=127.0.0.1:8877"
    with Client(proxy, None).send("POST", url, {"Authorization": f"Bearer {token}"}) as wire:
        return wire.read_response().outcome


@pytest.fixture
def make_issuer(cli):
    """Starts an issuer, which an identity trusts. With a certificate it speaks TLS."""
    with contextlib.ExitStack() as stack:

        def make(name, certificate=None, **options):
            tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            if tls:
                tls.load_cert_chain(certificate)
            issuer = stack.enter_context(OidcIssuer(tls=tls, **options))
            cli("identity", "add", name, *issuer.options())
            return issuer

        yield make


def test_an_identity_is_added_shown_changed_and_removed(cli, secret):
    limits = ["--ttl", "2h", "--max-agents", "3", "--from", "10.0.0.0/8", "--rate", "9/1m"]
    limits += ["--tokens", "99/1h", "--action", "push:agent/*", "--strict"]
    cli("identity", "add", "ci", *OFFLINE.options("sub=a:*"), "--secret", secret.name, *limits)
    shown = cli.json("identity", "show", "ci")
    assert cli.json("identity", "list") == [shown]
    wanted = {"issuer": OFFLINE.url, "claims": ["sub=a:*"], "keys": "fetched", "max_agents": 3}
    assert (wanted | {"secrets": [secret.name], "rate": "9/1m", "strict": True}).items() <= (
        shown.items()
    )

    cli("identity", "edit", "ci", "--jwks", "-", stdin=json.dumps(OFFLINE.jwks()))
    assert cli.json("identity", "show", "ci")["keys"] == "stored"
    assert "jwks=changed" in cli.records(kind="change")[-1]["detail"]
    assert (
        "every workload" in cli("identity", "edit", "ci", "--add-claim", "sub=*", status=2).stderr
    )
    cli("identity", "edit", "ci", "--jwks", "none")
    assert cli.json("identity", "show", "ci") == shown
    assert "--issuer" in cli("identity", "add", "other", status=2).stderr
    cli("identity", "rm", "ci")
    assert cli.json("identity", "list") == []


def test_a_policy_file_gets_the_same_checks_and_only_public_numbers_are_kept(cli):
    private = cli.witness.guard(secrets.token_urlsafe(32))
    key = OFFLINE.keys[0].jwk()

    def apply(keys, status=0, **changes):
        identity = {"name": "ci", "issuer": OFFLINE.url, "audience": "a", "claims": ["sub=a"]}
        identity |= {"jwks": json.dumps({"keys": keys})} | changes
        document = json.dumps({"version": 1, "identities": [identity]})
        return cli("policy", "apply", "-", stdin=document, status=status)

    assert "private key" in apply([key | {"d": private}], 1).stderr
    assert "1024 bits" in apply([Key("RS256", 1024).jwk()], 1).stderr
    assert "https://" in apply([key], 1, issuer="http://issuer.test").stderr
    assert "24h" in apply([key], 1, lifetime="25h").stderr
    keys = [{"kty": "oct", "k": private}, key]
    assert "+ identity" in apply(keys).stdout
    assert "identity" not in apply(keys).stdout
    (stored,) = json.loads(cli("policy", "export").stdout)["identities"]
    kept = {name: key[name] for name in ("kid", "kty", "crv", "x", "y")}
    assert json.loads(stored["jwks"]) == {"keys": [kept]}

    windows = cli.folder / "jwks.json"
    windows.write_text(json.dumps(OFFLINE.jwks(), indent=2), "utf-16", newline="\r\n")
    cli("identity", "edit", "ci", "--jwks", windows)
    assert json.loads(cli("policy", "export").stdout)["identities"] == [stored]


def test_keys_follow_the_issuer_and_outlast_it_for_an_hour(cli, serve, make_issuer):
    issuer = make_issuer("ci", algorithm="RS256", path="/id/")
    clock = Clock(cli)
    proxy = serve()
    day = {"exp": clock.now().timestamp() + 2 * 24 * 3600}
    old = issuer.token(**day)
    assert enrol(proxy, issuer.token(iss=issuer.origin)) == REJECTED
    assert issuer.requests == []
    assert [enrol(proxy, old), enrol(proxy, old)] == [TRUSTED] * 2
    assert issuer.requests == ["/id" + DISCOVERY, "/keys"]

    clock.set(seconds=5)
    issuer.rotate()
    new = issuer.token(**day)
    assert [enrol(proxy, new), enrol(proxy, old)] == [TRUSTED] * 2
    clock.set(seconds=10)
    forged = issuer.token(Key(), {"jku": f"{issuer.origin}/other"})
    assert [enrol(proxy, forged) for _ in range(10)] == [REJECTED] * 10
    assert issuer.requests == ["/id" + DISCOVERY, "/keys"] * 3

    del issuer.keys[0]
    clock.set(seconds=6 * 60)
    assert [enrol(proxy, old), enrol(proxy, new)] == [REJECTED, TRUSTED]
    issuer.answers["/keys"] = (500, {}, b"")
    clock.set(seconds=30 * 60)
    assert enrol(proxy, new) == TRUSTED
    wait_for(lambda: f"{issuer.origin}/keys: it answered 500" in proxy.stderr, "a warning")
    clock.set(seconds=70 * 60)
    assert enrol(proxy, new) == UNAVAILABLE
    issuer.answers.clear()
    clock.set(seconds=71 * 60)
    assert enrol(proxy, new) == TRUSTED
    issuer.keys.clear()
    clock.set(seconds=77 * 60)
    assert enrol(proxy, new) == UNAVAILABLE
    fetches = cli.records(kind="change", action="fetch", actor="identity:ci", detail=issuer.url)
    assert len(fetches) == issuer.requests.count("/keys") == 8


def test_each_failure_of_discovery_is_named_in_the_log(cli, serve, make_issuer, authority):
    def document(issuer, /, **changes):
        return DISCOVERY, (200, {}, json.dumps(issuer.discovery() | changes).encode())

    faults = {
        "for another issuer": lambda issuer: document(issuer, issuer=issuer.url + "/"),
        "not an https:// URL": lambda issuer: document(issuer, jwks_uri="http://keys.test/"),
        "no redirect is followed": lambda _: (DISCOVERY, (302, {"Location": "/moved"}, b"")),
        "--jwks": lambda _: (DISCOVERY, (403, {}, b"")),
        "not a JSON object": lambda _: ("/keys", (200, {}, b"<html>")),
        "longer than": lambda _: ("/keys", (200, {}, b" " * (256 * 1024 + 1))),
    }
    stranger = Authority(cli.folder / "stranger")
    issuers = {
        "no verified TLS": make_issuer("unknown-ca", stranger.issue("127.0.0.1")),
        "mismatch": make_issuer("wrong-name", authority.issue("other.test")),
    }
    for number, (cause, fault) in enumerate(faults.items()):
        issuers[cause] = make_issuer(f"fault-{number}")
        issuers[cause].answers.update([fault(issuers[cause])])
    proxy = serve()
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(lambda issuer: enrol(proxy, issuer.token()), issuers.values())
        assert list(outcomes) == [UNAVAILABLE] * len(issuers)
    wait_for(lambda: len(cli.records()) == len(issuers), "every record")
    details = [record["detail"] for record in cli.records()]
    for cause, issuer in issuers.items():
        assert any(cause in text and f"{issuer.url}/" in text for text in details), details


def test_an_issuer_is_reached_as_an_origin_is(serve, make_issuer, authority):
    routed = make_issuer("routed", authority.issue("routed.test"), host="routed.test")
    route = ["--connect-to", f"routed.test:{routed.port}:localhost:"]
    assert enrol(serve(*route), routed.token()) == TRUSTED

    parent = Parent(None)
    try:
        local = make_issuer("local")
        parent.ports[f"routed.test:{routed.port}"] = routed.port
        proxy = serve("--parent-proxy", parent.url, "--parent-dns", "parent")
        assert [enrol(proxy, routed.token()), enrol(proxy, local.token())] == [TRUSTED] * 2
        assert parent.asked == [f"CONNECT routed.test:{routed.port}"] * 2
        parent.ports = {f"127.0.0.1:{routed.port}": routed.port}
        proxy = serve(*route, "--parent-proxy", parent.url, "--parent-dns", "local")
        assert enrol(proxy, routed.token()) == TRUSTED
        assert parent.asked[2:] == [f"CONNECT 127.0.0.1:{routed.port}"] * 2
    finally:
        parent.stop()


def test_a_parent_that_speaks_tls_is_verified_too(cli, serve, make_issuer, authority):
    issuer = make_issuer("routed", authority.issue("routed.test"), host="routed.test")
    for signer, outcome in ((authority, TRUSTED), (Authority(cli.folder / "other"), UNAVAILABLE)):
        parent = Parent(signer.issue("127.0.0.1"))
        try:
            parent.ports[f"routed.test:{issuer.port}"] = issuer.port
            proxy = serve("--parent-proxy", parent.url, "--parent-dns", "parent")
            assert enrol(proxy, issuer.token()) == outcome
            assert len(parent.asked) == (2 if outcome == TRUSTED else 0)
        finally:
            parent.stop()


def test_the_process_that_fetches_is_confined(serve, make_issuer):
    issuer = make_issuer("ci")
    proxy = serve()
    seen = []

    def look_and_answer():
        seen.append(Path(f"/proc/{proxy.pid_of('fetch')}/status").read_text())
        return OidcIssuer.discovery(issuer)

    issuer.discovery = look_and_answer
    assert enrol(proxy, issuer.token()) == TRUSTED
    assert "NoNewPrivs:\t1" in seen[0] and "Seccomp:\t2" in seen[0]
    assert "CapEff:\t0000000000000000" in seen[0]


def test_no_record_no_fetch(cli, serve, make_issuer):
    issuer = make_issuer("ci")
    proxy = serve()
    audit = cli.home / "audit"
    audit.rename(cli.home / "moved")
    audit.touch()
    assert enrol(proxy, issuer.token())[0] == 503
    assert issuer.requests == []
    audit.unlink()
    (cli.home / "moved").rename(audit)
