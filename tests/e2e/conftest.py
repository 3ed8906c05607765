"""Fixtures for the end-to-end tests: the real binary between real clients and origins.

The usual cast, each made only when a test asks for it:

    cli       runs commands against a fresh home
    secret    API_KEY, bound to api.test and nginx.test
    agent     builder, granted API_KEY and allowed other.test and plain.test
    origin    https://api.test      scripted; the secret's destination
    other     https://other.test    scripted; allowed, with no secret
    plain     http://plain.test     scripted; allowed, with no TLS
    denied    https://denied.test   scripted; reachable, but no rule allows it
    nginx     https://nginx.test and https://files.test
    proxy     `serve`, routed to all of these (`serve` starts one with more options)
    client    builder's raw-socket, curl and Python clients, through `proxy`
    user      like `cli`, but not root, and with `run` routed to the origins
    names     this test's /etc/hosts and DNS server

After every test, `witness` searches all that an agent or an operator could have seen for each
secret that the test made.
"""

import contextlib
import itertools
import math
import os
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import isolation
from support.cli import Cli
from support.client import Client
from support.names import Names
from support.nginx import Nginx
from support.origin import Origin
from support.pki import Authority
from support.proxy import Proxy
from support.user import Cell, User, open_folder
from support.witness import Witness

NOT_ISOLATED = pytest.StashKey[str]()


def pytest_configure(config):
    # A shell's `&` and nohup ignore these, and every program under test would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    try:
        isolation.enter()
    except OSError as error:
        config.stash[NOT_ISOLATED] = f"the namespaces cannot be set up here ({error})"


def pytest_collection_modifyitems(config, items):
    """With $CASES set, each test keeps only so many of its cases, unless it is marked."""
    most = int(os.environ.get("CASES") or 0)
    if not most:
        return
    kept = []
    for _, group in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        keeps_all = cases[0].get_closest_marker("every_case")
        kept += cases[:: 1 if keeps_all else math.ceil(len(cases) / most)]
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    if most := os.environ.get("CASES"):
        terminalreporter.line(f"CASES={most}: most tests ran no more than {most} of their cases.")
    if NOT_ISOLATED in config.stash:
        terminalreporter.section("THE TESTS WERE NOT ISOLATED", red=True, bold=True)
        terminalreporter.line(config.stash[NOT_ISOLATED])


@pytest.fixture
def isolated(pytestconfig):
    """For tests that resolve names, mount or take a well-known port. CI may not skip them."""
    if NOT_ISOLATED in pytestconfig.stash:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(pytestconfig.stash[NOT_ISOLATED])


@pytest.fixture
def names(isolated):
    with Names() as names:
        yield names


@pytest.fixture(autouse=True)
def witness():
    witness = Witness()
    yield witness
    witness.assert_no_secret_was_seen()


@pytest.fixture
def cli(tmp_path, witness):
    return Cli(tmp_path, witness)


@pytest.fixture(scope="session")
def users_folder():
    with open_folder() as folder:
        yield folder


@pytest.fixture
def user(isolated, users_folder, witness, authority, routes):
    with contextlib.closing(Cell()) as cell:
        yield User(users_folder, cell, witness, authority, routes)


@pytest.fixture
def secret(cli):
    return cli.add_secret("API_KEY", "--host", "api.test", "--host", "nginx.test")


@pytest.fixture
def agent(cli, secret):
    cli("allow", "other.test")
    cli("allow", "plain.test")
    return cli.add_agent("builder", "--secret", secret.name)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """The origins' CA, which `serve` is told to trust."""
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def routes():
    """The --connect-to values for each `serve` started from now on."""
    return []


@pytest.fixture
def make_origin(authority, routes):
    """make_origin(NAME) starts a scripted origin. Make it before the proxy that is to reach it."""
    origins = []

    def make(
        name, tls=True, certificate=None, routed=True, address="127.0.0.1", port=0, kind=Origin
    ):
        origin = kind((certificate or authority.issue(name)) if tls else None, address, port)
        origins.append(origin)
        if routed:
            routes.append(f"{name}:{443 if tls else 80}:{origin.endpoint}")
        return origin

    yield make
    for origin in origins:
        origin.stop()
    assert [error for origin in origins for error in origin.errors] == []


@pytest.fixture
def origin(make_origin):
    return make_origin("api.test")


@pytest.fixture
def other(make_origin):
    return make_origin("other.test")


@pytest.fixture
def plain(make_origin):
    return make_origin("plain.test", tls=False)


@pytest.fixture
def denied(make_origin):
    return make_origin("denied.test")


@pytest.fixture
def nginx(tmp_path, authority, routes):
    with Nginx(tmp_path / "nginx", authority.issue(*Nginx.NAMES)) as nginx:
        routes.extend(f"{name}:443:127.0.0.1:{nginx.port}" for name in Nginx.NAMES)
        yield nginx


@pytest.fixture
def serve(request, cli, authority, routes):
    """serve(*OPTIONS) starts a proxy, which must later exit 0 on SIGTERM."""
    for name in ("origin", "other", "plain", "denied", "nginx"):
        if name in request.fixturenames:
            request.getfixturevalue(name)

    def start(*options, **settings):
        routing = [word for route in routes for word in ("--connect-to", route)]
        proxy = Proxy(cli, ["--upstream-ca", authority.file, *routing, *options], **settings)
        request.addfinalizer(proxy.finish)
        proxy.wait_until_listening()
        return proxy

    return start


@pytest.fixture
def proxy(serve):
    return serve()


@pytest.fixture
def client(agent, proxy):
    return Client(proxy, agent)
