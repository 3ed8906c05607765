"""The end-to-end fixtures, and `desk`, where a person starts the test's `agent`."""

import contextlib
from pathlib import Path

import pytest

pytest_plugins = ["e2e.conftest"]
pytest.register_assert_rewrite("support", "desk", "logins", "screen")

from desk import Desk
from e2e.conftest import NOT_ISOLATED
from makers import CHOSEN

from support import isolation
from support.cli import BINARY, REPOSITORY
from support.user import Cell, User

# deploy/install-deps makes this link.
INSTALLATION = (REPOSITORY / "build/deps/agents").resolve()
MNT_DETACH = 2


def pytest_collection_modifyitems(config, items):
    others = [item for item in items if item.callspec.params["agent"].command not in CHOSEN]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@contextlib.contextmanager
def mounted(source, target):
    isolation.mount(source, target, flags=isolation.MS_BIND)
    try:
        yield target
    finally:
        isolation.call("umount2", bytes(target), MNT_DETACH)


@pytest.fixture(scope="session")
def places(pytestconfig, users_folder):
    """Folders for homes and for the agents, which every user can reach, in the tests' namespace.

    They are not under /tmp, which the agents and their sandboxes treat apart.
    """
    # No agent may ever run where it could reach its maker.
    assert NOT_ISOLATED not in pytestconfig.stash, pytestconfig.stash[NOT_ISOLATED]
    needed = (REPOSITORY, INSTALLATION, BINARY)
    top = next(
        Path(name)
        for name in ("/home", "/srv", "/opt")
        if not any(path.is_relative_to(name) for path in needed)
    )
    with mounted(users_folder, top):
        (top / "agents").mkdir()
        with mounted(INSTALLATION, top / "agents"):
            yield top, top / "agents"


@pytest.fixture
def who():
    return "user"


@pytest.fixture
def desk(agent, who, places, witness, authority, routes, make_origin):
    people, programs = places
    assert (programs / "bin" / agent.command).exists(), "run deploy/install-deps agents"
    with contextlib.closing(Cell()) as cell:
        user = User(people, cell, witness, authority, routes)
        if who == "root":
            user.be_root()
        user.environment |= {
            "PATH": f"{programs}/bin:{user.bare_environment['PATH']}",
            "SHELL": "/bin/bash",
            # conda's Node.js would look for this where it was installed, which may be under /root.
            "OPENSSL_CONF": "/dev/null",
        }
        desk = Desk(agent, user, make_origin)
        yield desk
        print(desk.log())
        desk.assert_all_is_well()
