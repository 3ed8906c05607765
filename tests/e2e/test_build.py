"""What the Makefile produces."""

import subprocess

from support.cli import BINARY, REPOSITORY, is_sanitized


def test_the_binary_is_hardened():
    elf = subprocess.check_output(["readelf", "-W", "-d", "-l", "--dyn-syms", BINARY], text=True)
    marks = ["BIND_NOW", " PIE", "GNU_RELRO"]
    marks += ["__ubsan_handle"] if is_sanitized() else ["__stack_chk_fail", "printf_chk"]
    assert [mark for mark in marks if mark not in elf] == []
    [stack] = [line for line in elf.splitlines() if "GNU_STACK" in line]
    assert " RW " in stack


def test_install_honours_prefix_and_destdir(cli, tmp_path):
    staging = tmp_path / "staging area"
    settings = [f"BUILD={BINARY.parent}", f"DESTDIR={staging}", "PREFIX=/opt/x"]
    # The binary is in use by other tests, so make must not rebuild it.
    command = ["make", "-C", REPOSITORY, f"--assume-old={BINARY}", "install", *settings]
    subprocess.check_call(command, env=cli.bare_environment)
    version = subprocess.check_output([staging / "opt/x/bin/coatcheck", "--version"], text=True)
    assert version == cli("--version").stdout
