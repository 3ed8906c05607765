"""Package managers under `run`, finding a registry in the user's own settings."""

import json
import os
import shutil
from pathlib import Path

import pytest

from packages import CRATE, crate_index, packed, wheel_index
from support import isolation
from support.cli import basic
from support.material import as_tgz
from trial import serve_files


@pytest.fixture(params=["user", "root"])
def developer(request, user, origin):
    """Someone with a checkout, and a standing rule for the registry."""
    user("allow", "api.test")
    user.outside("git init -q")
    if request.param == "root":
        user.be_root()
    return user


@pytest.fixture(params=["public", "private"])
def token(request, developer):
    """The value of the secret that the registry demands, or None."""
    if request.param == "public":
        return None
    return developer.add_secret("REG_TOKEN", "--host", "api.test").value


@pytest.fixture
def grant(token):
    return ("--secret", "REG_TOKEN") if token else ()


@pytest.fixture
def equip(developer, users_folder, search_path):
    """equip(PROGRAM) puts its installation on the PATH, at a place that any user can enter."""
    places = []

    def install(program):
        installation = Path(shutil.which(program, path=search_path)).parents[1]
        # Not in the user's own folder, all of which `take_over` gives to them.
        place = users_folder / program
        place.mkdir(exist_ok=True)
        isolation.mount(installation, place, flags=isolation.MS_BIND)
        places.append(place)
        developer.environment["PATH"] = f"{place}/bin:{developer.environment['PATH']}"

    yield install
    for place in places:
        isolation.call("umount", os.fsencode(place))


def test_npm_installs_from_the_registry_in_the_users_npmrc(
    developer, origin, greeting, token, grant
):
    manifest = {"name": "greeter", "version": "1.0.0"}
    tarball = packed(
        as_tgz,
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": f"module.exports = {greeting!r}",
        },
    )
    version = manifest | {"dist": {"tarball": "https://api.test/greeter.tgz"}}
    listing = manifest | {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    files = {"/greeter": ("application/json", json.dumps(listing)), "/greeter.tgz": tarball}
    serve_files(origin, token and f"Bearer {token}", files)
    developer.write("package.json", "{}")

    script = """npm install greeter >&2; node -p 'require("greeter")'; rm -r node_modules ~/.npm"""
    for value in (token, "${REG_TOKEN}") if token else (None,):
        login = f"//api.test/:_authToken={value}\n" if value else ""
        developer.write("~/.npmrc", f"registry=https://api.test/\n{login}")
        assert developer.shell(script, *grant).stdout == f"{greeting}\n"


def test_pip_installs_into_a_venv_from_the_index_in_the_users_conf(
    developer, equip, origin, greeting, token, grant
):
    files = wheel_index(greeting)
    serve_files(origin, token and basic("me", token), files)
    index = f"https://me:{token}@api.test/simple/" if token else "https://api.test/simple/"
    developer.write("~/.config/pip/pip.conf", f"[global]\nindex-url = {index}\n")
    equip("python3.13")

    developer.shell("python3.13 -m venv --without-pip venv")
    developer.shell("python3.13 -m pip --python venv install greeter", *grant)
    assert developer.outside("venv/bin/python -m greeter") == f"{greeting}\n"


def test_cargo_builds_from_the_mirror_in_the_users_config(developer, equip, origin, greeting):
    files = crate_index(greeting, {})
    serve_files(origin, None, files)
    developer.write(
        "~/.cargo/config.toml",
        '[source.crates-io]\nreplace-with = "mirror"\n'
        '[source.mirror]\nregistry = "sparse+https://api.test/"\n',
    )
    developer.write("Cargo.toml", CRATE.format("work") + '[dependencies]\ngreeter = "1"\n')
    developer.write("src/main.rs", 'fn main() { print!("{}", greeter::GREETING) }')
    equip("cargo")

    assert developer.shell("cargo run").stdout == greeting
    # cargo asks libgit2, which must find the repository in spite of what guards it.
    assert "not yet committed into git" in developer.shell("cargo package -l", status=101).stderr
