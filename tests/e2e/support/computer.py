"""An agent's computer: a host on which the setup script can change only what the test made."""

import shutil
from pathlib import Path

from support.network import Host

BORROWED = ("alternatives", "ld.so.cache", "ssl/openssl.cnf", "nsswitch.conf")
SYSTEM_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


def make_image(root, authority):
    """A small Debian, whose only root certificate is the origins' CA."""
    files = {
        "etc/passwd": "root:x:0:0::/srv/user:/bin/sh\n",
        "etc/environment": "LANG=C.UTF-8\n",
        "etc/bash.bashrc": "# the system's own\n",
        "etc/ca-certificates.conf": "",
        "usr/local/share/ca-certificates/origins.crt": Path(authority.file).read_text(),
        SYSTEM_BUNDLE: Path(authority.file).read_text(),
    }
    for folder in ("etc/systemd", "etc/sudoers.d", "etc/apt/apt.conf.d", "srv/user"):
        (root / folder).mkdir(parents=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    return {
        str(path.relative_to(root)): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


def make_computer(root, authority):
    """Its /etc, /srv and /usr/local/share are below `root`. The rest of the system is read-only."""
    make_image(root, authority)
    for source in [*(Path("/etc", name) for name in BORROWED), *Path("/etc").glob("java*")]:
        target = root / source.relative_to("/")
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy(source, target)
    host = Host()
    host.shell(
        f"""
        for place in etc srv usr/local/share; do mount --bind '{root}'/$place /$place; done
        mount -t tmpfs none /run
        mount -t tmpfs none /tmp
        for place in / /usr /opt /var; do
            mount -o remount,bind,ro "$(findmnt -n -o TARGET --target $place | tail -n 1)"
        done
        test ! -w /usr/lib && test ! -w /var/lib && test -w /etc
        """
    )
    return host
