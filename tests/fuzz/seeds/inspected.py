"""Inputs for fuzz_inspect, in support/inspect.c."""

REFS, GRAPHQL, MCP, MODELS, FETCHES, MESSAGE, GIVES_UP, HAS_START = (1 << bit for bit in range(8))
JSON = "Content-Type: application/json"


def request(line, body=b"", *headers, flags=0, letter=b"i"):
    """`line` is a method and a whole URL. `letter` is that of the target's parser."""
    head = "".join(f"{text}\n" for text in (line, *headers, "")).encode()
    return letter + bytes([flags]) + head + (body.encode() if isinstance(body, str) else body)
