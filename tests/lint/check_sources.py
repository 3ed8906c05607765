"""Checks the C files named as arguments: their layers, who may touch what, and banned calls."""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A folder may include only itself and those before it. docs/architecture.md says what each is for.
SHARED = [
    "tokenizer/base",
    "tokenizer",
    "tokenizer/shape",
    "tokenizer/swap",
    "tokenizer/crypto",
    "tokenizer/unpack",
    "tokenizer/scan",
    "tokenizer/credential",
    "tokenizer/sealed",
    "ca",
    "proxy/base",
    "proxy/net",
    "proxy/http",
    "proxy/policy/model",
    "proxy/policy/snapshot",
    "proxy/policy/eval",
    "proxy/audit",
    "proxy/ipc",
]
# These parse what agents and origins send. They reach the next group only through proxy/ipc.
WORKER = ["proxy/action", "proxy/inspect", "proxy/origin", "proxy/exchange", "proxy/server"]
# These hold the store and the lasting keys.
PRIVILEGED = [
    "proxy/store",
    "proxy/audit/files",
    "proxy/state",
    "proxy/preset",
    "proxy/environment",
    "proxy/oidc",
    "proxy/admin",
    "proxy/api",
    "proxy/keyd",
]
FRONT_ENDS = ["proxy/console", "proxy/node", "proxy/sandbox", "proxy/run", "proxy/cli"]
LAYERS = [*SHARED, *WORKER, *PRIVILEGED, *FRONT_ENDS]

# Pairs in which the first may not include the second, though the order would let it.
APART = [
    (PRIVILEGED, WORKER),
    (["ca"], [layer for layer in SHARED if layer.startswith("tokenizer")]),
    ([layer for layer in SHARED if layer.startswith("proxy/policy")], ["proxy/net", "proxy/http"]),
]

# Outside the tests, only files whose paths start so may include these headers.
HEADER_USERS = {
    "lmdb.h": ["proxy/store/"],
    "event2/": ["proxy/"],
    "tokenizer/secret_private.h": ["tokenizer/"],
    "tokenizer/crypto/encrypt.h": ["tokenizer/", "proxy/store/"],
}
# A server runs these folders' code on an operator's arguments, which must never lead it to a file
# or a variable of its own. There, such things are read only for input_get in proxy/cli/input.h, by
# commands that no server runs, and at fixed places in the home.
SERVED = ["proxy/preset", "proxy/admin", "proxy/api", "proxy/cli"]
INPUT_READERS = ["proxy/cli/input.", "proxy/cli/value.c", "proxy/cli/user_settings.c"]
# Of ca.c, it is `ca import` that reads files.
NEVER_SERVED = (
    "backup ca connect console_options doctor enrol env main remote run scan seal serve"
    " server_options"
)
FILE_READERS = [
    *(f"{layer}/" for layer in LAYERS if layer not in SERVED),
    *INPUT_READERS,
    *(f"proxy/cli/{name}.c" for name in NEVER_SERVED.split()),
    "proxy/cli/secret_sync.c",  # A server gets its rounds, and starts no command.
    "proxy/cli/command.c",  # The options' variables, of which a server has none.
    "proxy/cli/served.c",
    "proxy/preset/preset.c",
    "proxy/preset/probe.",
    "proxy/preset/registry.",
    "proxy/admin/authority.c",
    "proxy/admin/ephemeral_agent.c",
]
FILE_READING = (
    "open openat fopen opendir getenv environ stdin STDIN_FILENO"
    " file_read text_file_read pem_file_load pem_file_read key_file_read probe_run registry_find"
)
# And only these may use these names.
NAME_USERS = {
    # The bytes of a secret.
    "secret_expose": ["tokenizer/"],
    "secret_append": [
        "tokenizer/",
        "proxy/policy/model/record.c",
        "proxy/ipc/wire.c",
        "proxy/origin/parent.c",
        "proxy/environment/environment.c",
    ],
    # Every change is an operator's, made by the admin layer, or one that traffic causes.
    "STORE_WRITE": ["proxy/store/", "proxy/audit/files/", "proxy/state/", "proxy/admin/"],
    # The master key, and the keys of the CA and the audit log.
    "master_key": ["tokenizer/crypto/", "proxy/store/"],
    "STORE_KEYS": ["proxy/store/"],
    "home_load_audit_key": ["proxy/store/", "proxy/audit/files/"],
    # What a command reads, and whose command it is.
    **dict.fromkeys(FILE_READING.split(), FILE_READERS),
    "read_here": INPUT_READERS,
    "actor_of_process": ["proxy/admin/", "proxy/node/", "proxy/run/", "proxy/cli/command.c"],
}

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
    "cJSON_Print cJSON_PrintUnformatted cJSON_PrintBuffered cJSON_PrintPreallocated": (
        "leaves copies in freed memory; use json_tree"
    ),
}
WHY_BANNED = {name: why for names, why in BANNED.items() for name in names.split()}

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL
)
CALL = re.compile(r"(?<![\w.>])(\w+)\s*\(")
NAME = re.compile(rf"\b({'|'.join(NAME_USERS)})\b")
INCLUDE = re.compile(r'^#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
DEFINITION = re.compile(r"^(?!static )\w[\w *]*\b(\w+)\([^;{]*\)\n\{", re.MULTILINE)
TAG = re.compile(r"\b(?:struct|enum|union) (\w+) \{")

Fault = tuple[int, str]


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def folder_of(path: str) -> str:
    return str(Path(path).parent)


def may_include(here: str, there: str) -> bool:
    return LAYERS.index(there) <= LAYERS.index(here) and not any(
        here in includers and there in included for includers, included in APART
    )


def banned_calls(code: str) -> Iterator[Fault]:
    for call in CALL.finditer(code):
        if call[1] in WHY_BANNED:
            yield line_of(call), f"{call[1]} {WHY_BANNED[call[1]]}"


def wrong_names(path: str, code: str) -> Iterator[Fault]:
    for name in NAME.finditer(code):
        users = NAME_USERS[name[1]]
        if not path.startswith(tuple(users)):
            who = "the FILE_READERS" if users is FILE_READERS else ", ".join(users)
            yield line_of(name), f"only {who} may use {name[1]}"


def wrong_includes(path: str, text: str) -> Iterator[Fault]:
    here = folder_of(path)
    if here not in LAYERS:
        yield 1, "this folder has no place in LAYERS"
        return
    for include in INCLUDE.finditer(text):
        quote, header = include.groups()
        there = folder_of(header)
        for start, users in HEADER_USERS.items():
            if header.startswith(start) and not path.startswith(tuple(users)):
                yield line_of(include), f"only {', '.join(users)} may include {header}"
        if quote == "<":
            continue
        if there not in LAYERS:
            yield line_of(include), f"{header} is not in a layer, from the repository's root"
        elif not may_include(here, there):
            yield line_of(include), f"{here} may not include {there}"
        elif Path(header).name == "internal.h" and there != here:
            yield line_of(include), f"{header} is private to its folder"


def twin_types(sources: dict[str, str]) -> Iterator[str]:
    places = defaultdict(list)
    for path, code in sources.items():
        for tag in TAG.finditer(code):
            places[tag[1]].append(f"{path}:{line_of(tag)}")
    for tag, found in places.items():
        for place in found if len(found) > 1 else []:
            yield f"{place}: another type is named {tag} too; give this one its module's prefix"


def circles_of_calls(sources: dict[str, str]) -> Iterator[str]:
    """Files that call each other cannot be read one at a time."""
    home = {name: path for path, code in sources.items() for name in DEFINITION.findall(code)}
    callees = {}
    for path, code in sources.items():
        own = set(re.findall(r"^static [\w *]*\b(\w+)\(", code, re.MULTILINE))
        called = set(CALL.findall(code)) - own if path.endswith(".c") else set()
        callees[path] = {home[name] for name in called if name in home} - {path}
    while True:
        try:
            graphlib.TopologicalSorter(callees).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1]
            yield f"{circle[0]}: calls run in a circle: {' <- '.join(circle)}"
            callees[circle[1]].discard(circle[0])
        else:
            return


def main(paths: list[str]) -> str | None:
    faults = []
    sources = {}
    for path in paths:
        text = Path(path).read_text()
        code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), text)
        found = list(banned_calls(code))
        if not path.startswith("tests/"):
            found += [*wrong_includes(path, text), *wrong_names(path, code)]
            sources[path] = code
        faults += [f"{path}:{line}: {fault}" for line, fault in found]
    return "\n".join([*faults, *twin_types(sources), *circles_of_calls(sources)]) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
