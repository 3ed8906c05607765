"""The end-to-end fixtures, and `trial`, which puts one client to work against https://api.test."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["e2e.conftest"]
pytest.register_assert_rewrite("support", "trial")

from support import random_text
from support.cli import REPOSITORY
from trial import Trial

# deploy/install-deps makes these links.
CONDA_PROGRAMS = REPOSITORY / "build/deps/clients/bin"
NODE_LIBRARIES = REPOSITORY / "build/deps/npm/node_modules"


@pytest.fixture(scope="session")
def search_path():
    assert CONDA_PROGRAMS.is_dir(), "run deploy/install-deps clients"
    folders = [CONDA_PROGRAMS.resolve()]
    # rustup's stand-ins look for the toolchain in the home folder, which the tests replace.
    if shutil.which("rustc"):
        sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True)
        folders.append(Path(sysroot.strip(), "bin"))
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


@pytest.fixture
def trial(isolated, cli, serve, search_path):
    cli.bare_environment |= {
        "PATH": search_path,
        "NODE_PATH": str(NODE_LIBRARIES.resolve()),
        "PROGRAMS": str(Path(__file__).with_name("programs")),
        # These only keep the machine's own settings out.
        "GIT_CONFIG_NOSYSTEM": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": "1",
    }
    return Trial(cli, serve)


@pytest.fixture
def greeting():
    """What each package holds."""
    return random_text(20)
