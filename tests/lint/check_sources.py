"""Checks the C files named as arguments for banned calls and for includes that point upward."""

import graphlib
import re
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

BANNED = {
    "gets strcpy stpcpy strcat strncpy strncat sprintf vsprintf": "is unbounded; use a buffer",
    "atoi atol atoll atof scanf fscanf sscanf": "cannot report a bad number",
    "strtok gmtime localtime asctime ctime inet_ntoa gethostbyname": "is not thread-safe",
    "rand srand random srandom drand48": "is predictable; use RAND_bytes",
    "system popen": "runs a shell",
    "mktemp tmpnam tempnam": "races for its name",
    "alloca strdupa strndupa": "puts an unbounded size on the stack",
    "inet_addr inet_aton evutil_inet_pton": "accepts odd spellings; use inet_pton",
    "cJSON_GetErrorPtr": "reads a global that every thread writes",
    "cJSON_GetObjectItem cJSON_HasObjectItem": "ignores case",
}
WHY_BANNED = {name: why for names, why in BANNED.items() for name in names.split()}

TOKENIZER = ["tokenizer", "tokenizer/scan", "tokenizer/sign", "tokenizer/unpack"]
# A folder may include those in later rows, and those in its own row if that makes no cycle.
LAYERS = [
    ["tests"],
    ["proxy/cli"],
    ["proxy/sandbox", "proxy/preset"],
    ["proxy/server"],
    ["proxy/exchange", "proxy/console"],
    ["proxy/approval"],
    ["proxy/origin"],
    ["proxy/http", "proxy/policy", "proxy/audit"],
    ["proxy/net", "proxy/store"],
    ["proxy/base"],
    [*TOKENIZER, "ca"],
    ["tokenizer/base"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}
STRANGERS = {
    ("proxy/policy", "proxy/net"),
    *product(TOKENIZER, ["ca"]),
    *product(["ca"], TOKENIZER),
}
OWNERS = {"lmdb.h": "proxy/store/", "event2/": "proxy/"}

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL
)
CALL = re.compile(r"(?<![\w.>])(\w+)\s*\(")
INCLUDE = re.compile(r'^#\s*include\s*([<"])([^>"]+)', re.MULTILINE)

Fault = tuple[int, str]
Arrows = dict[str, set[str]]


def folder_of(path: str) -> str | None:
    return max((name for name in DEPTH if path.startswith(f"{name}/")), key=len, default=None)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def banned_calls(text: str) -> Iterator[Fault]:
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), text)
    for call in CALL.finditer(code):
        if call[1] in WHY_BANNED:
            yield line_of(call), f"{call[1]} {WHY_BANNED[call[1]]}"


def wrong_includes(path: str, text: str, arrows: Arrows) -> Iterator[Fault]:
    """Also adds this file's includes to `arrows`."""
    here = folder_of(path)
    if here is None:
        yield 1, "this folder has no place in LAYERS"
        return
    for include in INCLUDE.finditer(text):
        quote, header = include.groups()
        there = folder_of(header)
        if quote == "<":
            for library, owner in OWNERS.items():
                if header.startswith(library) and not path.startswith((owner, "tests/")):
                    yield line_of(include), f"only {owner} may include {header}"
        elif there is None or ".." in header:
            yield line_of(include), f"{header} is not in a layer, from the repository's root"
        elif DEPTH[there] < DEPTH[here] or (here, there) in STRANGERS:
            yield line_of(include), f"{here} may not include {there}"
        elif there != here:
            arrows.setdefault(here, set()).add(there)


def main(paths: list[str]) -> str | None:
    arrows: Arrows = {}
    faults = []
    for path in paths:
        text = Path(path).read_text()
        found = [*banned_calls(text), *wrong_includes(path, text, arrows)]
        faults += [f"{path}:{line}: {fault}" for line, fault in found]
    try:
        graphlib.TopologicalSorter(arrows).prepare()
    except graphlib.CycleError as error:
        faults.append(f"includes form a cycle: {' <- '.join(error.args[1])}")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
