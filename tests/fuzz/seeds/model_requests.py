"""Requests to models, and JSON for the reader beneath them."""

import json
from collections.abc import Iterator

from seeds.inspected import GIVES_UP, HAS_START, JSON, MESSAGE, MODELS, request

URL = "https://a.test/x?y"
JSON_WORDS = rb""""value": "pieces": "raw": "text": \u0000 \ud83d \ude00 \u212a true false null
-0.1e+2 [[ ]] {"": }}""".split()
WORDS = b""""model": "tools": "type": "url": "content": "source": "image_url": "allowed_domains":
"network_policy": "result": "uri": "request": "mcp_servers": "background": "n": "web_fetch" "mcp"
"image" "response.create" data: gs:// s3:// /../ %2F // ?fields= X-Original-URL:
;charset=""".split()


def texts() -> Iterator[bytes]:
    inner = {"raw": [1.5e30, {"a": None}], "text": "\N{GRINNING FACE}\n", "Pieces": True}
    yield b"s" + json.dumps({"value": [inner, "a long value"], "other": inner}).encode()
    yield b"s" + json.dumps({"pieces": ["x" * 4090 + "\t\xe9" * 8], "text": {}}).encode()
    yield b"s\xef\xbb\xbf -12.5E3 "
    yield b"s" + b"[" * 49 + b"]" * 49


def requests() -> Iterator[bytes]:
    sandbox = {"network_policy": {"type": "allowlist", "allowed_domains": ["b.test"]}}
    tools = [
        {"allowed_domains": ["a.test/docs"], "type": "web_fetch_20250910"},
        {"type": "namespace", "tools": [{"type": "mcp", "server_url": URL}]},
        {"type": "shell", "environment": sandbox},
        {"googleSearch": {}, "mcpServers": [{"streamableHttpTransport": {"url": URL}}]},
    ]
    parts = [
        {"content": [{"source": {"url": URL}}, {"image_url": "data:," + "A" * 5000}]},
        {"parts": [{"fileData": {"fileUri": "gs://b/o"}}]},
        {"result": [{"type": "image", "uri": URL}]},
    ]
    call = {"messages": parts, "model": "m", "max_tokens": 10, "n": 2, "fallbacks": "default"}
    for path, body, flags in (
        ("/v1/messages", call, 0),
        ("/v1/messages", call, GIVES_UP),
        ("/v1/messages/batches", {"requests": [{"params": {"model": "m", "tools": tools}}]}, 0),
        ("/openai/deployments/d/chat/completions", {"tools": tools, "background": True}, 0),
        ("/v1beta/models/m:generateContent?alt=sse&key=k", {"contents": parts[1:]}, 0),
        ("/v1beta/interactions", {"agent": "a", "input": "x"}, 0),
        ("/model/arn%3Aa%2Fb/converse", {"toolConfig": {"tools": tools}}, 0),
        ("/a/../b", {"request": {"tools": tools}}, 0),
        ("/api/chat", {"tools": tools, "model": "m"}, MODELS | HAS_START),
        ("/v1/responses", {"type": "response.create", "stream_id": "s", "tools": tools}, MESSAGE),
        ("/v1/realtime?model=m", {"session": {"tools": tools}}, MESSAGE),
    ):
        yield request(f"POST https://example.com{path}", json.dumps(body), JSON, flags=flags)
    yield request("POST https://api.anthropic.com/v1/sessions", '{"agent":"a"}')
    yield request("POST https://example.com/v1/audio/transcriptions", "--b\r\n")
