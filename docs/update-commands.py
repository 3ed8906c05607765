#!/usr/bin/python3
"""Rewrites the reference in commands.md from the program's own help.

    docs/update-commands.py build/coatcheck

With --check it changes nothing, prints what differs, and exits 1 if anything does.
"""

import argparse
import difflib
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).with_name("commands.md")
MARK = "<!-- docs/update-commands.py writes all that follows, from --help. -->\n"
SHARED_OPTIONS = re.compile(r"  --home DIR.*?Show this help\n", re.DOTALL)


def read_help(binary: str, *command: str) -> str:
    words = [binary, *command, "--help"]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def make_reference(binary: str) -> str:
    overview = read_help(binary).split("Commands:\n")[1].split("\n\n")[0]
    commands = [re.split(r" {2,}", line.strip()) for line in overview.splitlines()]
    parts = ["\n## Reference\n\n| Command | What it does |\n| --- | --- |\n"]
    for name, summary in commands:
        parts.append(f"| [`{name}`](#{name.replace(' ', '-')}) | {summary} |\n")
    for name, _ in commands:
        text = SHARED_OPTIONS.sub("", read_help(binary, *name.split()))
        text = text.replace("Options:\n\n", "")
        parts.append(f"\n### {name}\n\n```text\n{text}```\n")
    return "".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description="Rewrite the reference in commands.md.")
    parser.add_argument("binary")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()

    present = PAGE.read_text()
    wanted = present[: present.index(MARK)] + MARK + make_reference(arguments.binary)
    if not arguments.check:
        PAGE.write_text(wanted)
        return 0
    lines = (text.splitlines(keepends=True) for text in (present, wanted))
    sys.stdout.writelines(difflib.unified_diff(*lines, PAGE.name, "--help"))
    return int(present != wanted)


if __name__ == "__main__":
    sys.exit(main())
