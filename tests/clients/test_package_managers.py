"""Package managers, each installing a package that the test made from a private registry."""

import base64
import hashlib
import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from packages import CRATE, crate_index, packed, sha256, wheel_index
from support import isolation
from support.cli import basic
from support.material import as_tgz, as_zip
from trial import serve_files


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("client", "install"),
    [("pip", "python3.13 -m pip install"), ("uv", "uv pip install --python python3.13")],
    ids=["pip", "uv"],
)
def test_a_wheel_is_installed(trial, origin, greeting, client, install):
    secret = trial.grant("INDEX_TOKEN")
    files = wheel_index(greeting)
    serve_files(origin, basic("agent", secret.value), files)

    index = "https://agent:$INDEX_TOKEN@api.test/simple/"
    trial.run(client, f"{install} --target site --index-url {index} greeter")
    assert trial.shell("python3.13 site/greeter.py").stdout.decode() == f"{greeting}\n"


def test_npm_installs_a_scoped_package(trial, origin, greeting):
    secret = trial.grant("NPM_TOKEN", "npm")
    manifest = {"name": "@team/greeter", "version": "1.0.0"}
    tarball = packed(
        as_tgz,
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": f"module.exports = {greeting!r}",
        },
    )
    path = "/@team/greeter/-/greeter-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    version = manifest | {
        "dist": {"tarball": f"https://api.test{path}", "integrity": f"sha512-{digest}"}
    }
    listing = manifest | {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    files = {"/@team%2fgreeter": ("application/json", json.dumps(listing)), path: tarball}
    serve_files(origin, f"Bearer {secret.value}", files)

    write(trial.folder, {"package.json": "{}", ".npmrc": "registry=https://api.test/"})
    trial.run("npm", "npm install @team/greeter")
    assert trial.shell("node -p \"require('@team/greeter')\"").stdout.decode() == f"{greeting}\n"


def test_cargo_builds_with_a_private_crate(trial, origin, greeting):
    secret = trial.grant("CARGO_REGISTRIES_TEAM_TOKEN")
    files = crate_index(greeting, {"auth-required": True})
    serve_files(origin, secret.value, files)

    write(
        trial.folder,
        {
            ".cargo/config.toml": "[registries.team]\n"
            'index = "sparse+https://api.test/"\ncredential-provider = "cargo:token"\n',
            "Cargo.toml": CRATE.format("work")
            + '[dependencies]\ngreeter = { version = "1", registry = "team" }\n',
            "src/main.rs": 'fn main() { print!("{}", greeter::GREETING) }',
        },
    )
    assert trial.run("cargo", "cargo run") == greeting


def test_go_builds_with_a_private_module(trial, origin, greeting):
    secret = trial.grant("MODULES_TOKEN")
    module = "team.test/greeter"
    source = {
        f"{module}@v1.0.0/go.mod": f"module {module}\n",
        f"{module}@v1.0.0/main.go": f'package main\nfunc main() {{ print("{greeting}") }}\n',
    }
    files = {
        f"/{module}/@v/list": "v1.0.0\n",
        f"/{module}/@v/v1.0.0.info": json.dumps({"Version": "v1.0.0"}),
        f"/{module}/@v/v1.0.0.mod": f"module {module}\n",
        f"/{module}/@v/v1.0.0.zip": packed(as_zip, source),
    }
    serve_files(origin, basic("agent", secret.value), files)

    settings = "GOPROXY=https://agent:$MODULES_TOKEN@api.test GOSUMDB=off"
    assert trial.run("go", f"{settings} go run -modcacherw {module}@v1.0.0 2>&1").endswith(greeting)


@pytest.fixture
def apt_folder(isolated):
    """Stands in for /etc/apt within the tests' namespace. The user _apt can read it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        settings = f'Dir::State "{folder}"; Dir::Cache "{folder}"; Acquire::Retries "0";'
        has_only_root = Path("/proc/self/uid_map").read_text().split()[2:] == ["1"]
        if has_only_root:
            settings += 'APT::Sandbox::User "root";'
        write(folder, {"apt.conf.d/places": settings})
        isolation.mount(folder, "/etc/apt", flags=isolation.MS_BIND)
        yield folder
        isolation.call("umount", b"/etc/apt")


def test_apt_downloads_a_package(trial, origin, greeting, apt_folder):
    secret = trial.grant("APT_TOKEN")
    control = (
        "Package: greeter\nVersion: 1.0\nArchitecture: all\n"
        "Maintainer: Team <team@example.com>\nDescription: Greets\n"
    )
    write(trial.folder / "package", {"DEBIAN/control": control, "greeting": greeting})
    subprocess.check_call(["dpkg-deb", "--nocheck", "--build", "package"], cwd=trial.folder)
    deb = (trial.folder / "package.deb").read_bytes()
    listing = f"{control}Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {sha256(deb)}\n"
    files = {"/debian/Packages": listing, "/greeter.deb": deb}
    serve_files(origin, basic("agent", secret.value), files)

    write(
        apt_folder,
        {
            "sources.list": "deb [trusted=yes] https://api.test/ debian/",
            "auth.conf": f"machine api.test login agent password {secret.placeholder}",
        },
    )
    trial.env_options = ["--dir", apt_folder / "coatcheck"]
    trial.run("apt", "apt-get update; apt-get download greeter; dpkg-deb -x greeter_*.deb root")
    assert (trial.folder / "root/greeting").read_text() == greeting
