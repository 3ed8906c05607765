"""Where a request may go: rules, and the one name that CONNECT, SNI and Host must share."""

import pytest

from support.client import Client
from support.wire import message

ALLOWED = (200, None)
NOT_ALLOWED = (403, "host_not_allowed")
DENIED = (403, "rule_denied")
MISMATCH = (421, "host_mismatch")


@pytest.fixture
def anywhere(authority, make_origin, routes):
    """One origin behind every name and port that these tests use."""
    names = ["site.test", "a.site.test", "a.b.site.test", "evilsite.test", "site.test.evil.test"]
    origin = make_origin("site.test", certificate=authority.issue(*names), routed=False)
    routes.extend(f"{name}:{port}:{origin.endpoint}" for name in names for port in (443, 8443))
    return origin


@pytest.fixture
def visitor(cli, anywhere, serve):
    return Client(serve(), cli.add_agent("visitor"))


def test_a_wildcard_covers_subdomains_and_nothing_that_only_looks_like_one(cli, visitor):
    cli("allow", "*.site.test")
    expected = {
        "a.site.test": ALLOWED,
        "a.b.site.test": ALLOWED,
        "A.Site.TEST": ALLOWED,
        "a.site.test.": ALLOWED,
        "site.test": NOT_ALLOWED,
        "evilsite.test": NOT_ALLOWED,
        "site.test.evil.test": NOT_ALLOWED,
    }
    assert {host: visitor.get(f"https://{host}/").outcome for host in expected} == expected


def test_a_host_opens_only_its_usual_ports(cli, visitor):
    cli("allow", "site.test")
    cli("allow", "a.site.test:8443")
    expected = {
        "https://site.test/": ALLOWED,
        "https://site.test:8443/": NOT_ALLOWED,
        "http://site.test:443/": NOT_ALLOWED,
        "https://a.site.test:8443/": ALLOWED,
        "http://a.site.test:8443/": NOT_ALLOWED,
        "https://a.site.test/": NOT_ALLOWED,
    }
    assert {url: visitor.get(url).outcome for url in expected} == expected


def test_a_read_only_rule_includes_head(cli, visitor, anywhere):
    cli("allow", "site.test", "--method", "GET")
    assert visitor.request("HEAD", "https://site.test/").outcome == ALLOWED
    assert visitor.post("https://site.test/", body="x").outcome == NOT_ALLOWED
    assert [seen.method for seen in anywhere.requests] == ["HEAD"]


def test_paths_open_narrowly_and_close_broadly(cli, visitor):
    cli("allow", "site.test/one/*")
    cli("allow", "site.test/many/**")
    cli("deny", "site.test/many/admin")
    expected = {
        "/one/a?x=/y/z": ALLOWED,
        "/one/a/b": NOT_ALLOWED,
        "/ONE/a": NOT_ALLOWED,
        "/many/a/b": ALLOWED,
        "/many/admin": DENIED,
        "/many/ADMIN/": DENIED,
    }
    assert {path: visitor.get(f"https://site.test{path}").outcome for path in expected} == expected


def test_a_path_that_servers_read_differently_is_refused_where_it_decides(cli, visitor, anywhere):
    cli("allow", "site.test")
    cli("allow", "a.site.test")
    cli("deny", "site.test/admin/**")
    for path in ["/a/../admin/x", "/a/%2e%2E/admin/x", "//admin/x", "/admin\\x", "/admin%2fx"]:
        assert visitor.get(f"https://site.test{path}").outcome == (400, "ambiguous_path"), path
        assert visitor.get(f"https://a.site.test{path}").outcome == ALLOWED, path
        assert anywhere.last.target == path


def test_a_scoped_package_name_passes_a_path_rule(cli, visitor, anywhere):
    cli("allow", "site.test/npm/**")
    assert visitor.get("https://site.test/npm/@scope%2fname").outcome == ALLOWED
    assert anywhere.last.target == "/npm/@scope%2fname"


def test_a_rule_for_one_agent_does_not_cover_another(cli, visitor):
    cli("allow", "site.test", "--agent", "visitor")
    assert visitor.get("https://site.test/").outcome == ALLOWED
    second = Client(visitor.proxy, cli.add_agent("second"))
    assert second.get("https://site.test/").outcome == NOT_ALLOWED


def test_deny_beats_a_granted_secret_under_each_of_its_names(cli, client, nginx, origin, secret):
    cli("deny", "*/admin/**")
    for host in ("api.test", "nginx.test"):
        assert client.get(f"https://{host}/admin/x", secret.bearer).outcome == DENIED
        assert client.get(f"https://{host}/x", secret.bearer).outcome == ALLOWED


def test_each_request_in_a_tunnel_meets_the_current_rules(cli, visitor):
    wire = visitor.tunnel("site.test")
    assert wire.ask(host="site.test").outcome == NOT_ALLOWED
    cli("allow", "site.test")
    assert wire.ask(host="site.test").outcome == ALLOWED
    cli("deny", "site.test")
    assert wire.ask(host="site.test").outcome == DENIED


@pytest.mark.parametrize(
    ("target", "host"),
    [
        ("/", "api.test"),
        ("/", "other.test:8443"),
        ("https://api.test/", "other.test"),
        ("https://api.test/", "api.test"),
    ],
)
def test_a_later_request_cannot_name_another_host(client, origin, other, secret, target, host):
    wire = client.tunnel("other.test")
    assert wire.ask(host="OTHER.test:443").outcome == ALLOWED
    assert wire.ask("GET", target, host, secret.bearer).outcome == MISMATCH
    assert (len(other.requests), origin.connections) == (1, [])


def test_sni_must_agree_with_connect(client, origin, other, secret):
    client.tls.check_hostname = False
    assert (
        client.tunnel("api.test", sni="other.test").ask(headers=secret.bearer).outcome == MISMATCH
    )
    assert origin.connections == other.connections == []


def test_a_plain_request_cannot_carry_another_host_to_its_origin(client, plain):
    reply = client.dial().ask("GET", "http://plain.test/", "denied.test", client.credentials)
    assert reply.outcome == MISMATCH
    assert plain.connections == []


def test_a_tunnel_cannot_be_nested(client, origin, denied):
    wire = client.tunnel()
    wire.send(message("CONNECT denied.test:443 HTTP/1.1", {"Host": "denied.test:443"}))
    assert wire.read_head().status in (400, 421)
    assert origin.connections == denied.connections == []
