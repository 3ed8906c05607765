"""Small packages that hold a greeting, and the files of a registry that serves each."""

import hashlib
import json

from support.material import as_tgz, as_zip

CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'


def packed(pack, files):
    return pack([(path, text.encode()) for path, text in files.items()])


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def wheel_index(greeting):
    name = "greeter-1.0-py3-none-any.whl"
    wheel = packed(
        as_zip,
        {
            "greeter.py": f"print({greeting!r})",
            "greeter-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0",
            "greeter-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "greeter-1.0.dist-info/RECORD": "",
        },
    )
    page = f'<!DOCTYPE html><a href="/{name}#sha256={sha256(wheel)}">{name}</a>'
    return {"/simple/greeter/": ("text/html", page), f"/{name}": wheel}


def crate_index(greeting, settings):
    crate = packed(
        as_tgz,
        {
            "greeter-1.0.0/Cargo.toml": CRATE.format("greeter"),
            "greeter-1.0.0/src/lib.rs": f'pub const GREETING: &str = "{greeting}";',
        },
    )
    entry = {"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate)}
    return {
        "/config.json": json.dumps({"dl": "https://api.test/crates"} | settings),
        "/gr/ee/greeter": json.dumps(entry),
        "/crates/greeter/1.0.0/download": crate,
    }
