"""Moves the test process into namespaces with only loopback and a resolver setup of its own.

Each parallel worker does so again, so each has all the ports to itself.
"""

import ctypes
import fcntl
import os
import socket
import struct
import tempfile
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
CLONE_NEWPID = 0x20000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1

HOSTS = "127.0.0.1 localhost\n"
PRIVATE_FILES = {
    "/etc/hosts": HOSTS,
    "/etc/host.conf": "multi on\n",
    "/etc/resolv.conf": "nameserver 127.0.0.1\nsearch .\noptions timeout:2 attempts:1\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}

libc = ctypes.CDLL(None, use_errno=True)
# The mounts last only while the files behind them do; this is removed at exit.
backing = tempfile.TemporaryDirectory(prefix="coatcheck-etc-")


def call(name, *arguments):
    if getattr(libc, name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, kind=None, flags=0, options=None):
    call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options)


def become_root_of_a_user_namespace():
    user, group = os.geteuid(), os.getegid()
    call("unshare", CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def enter():
    """Raises OSError where the system does not allow it."""
    try:
        call("unshare", CLONE_NEWNET | CLONE_NEWNS)
    except PermissionError:
        become_root_of_a_user_namespace()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    mount("none", "/", flags=MS_REC | MS_PRIVATE)
    for target, text in PRIVATE_FILES.items():
        if Path(target).exists():
            source = Path(backing.name, Path(target).name)
            source.write_text(text)
            mount(source, target, flags=MS_BIND)
