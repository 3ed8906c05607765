"""What models answer, in each framing."""

import base64
import json
import re
import struct
from pathlib import Path

KEYS = Path(__file__).parents[3] / "proxy/action/answer_keys.c"
WORDS = [
    *sorted(set(re.findall(rb'"[\w-]+"', KEYS.read_bytes()))),
    *(b"data: ", b"\n\n", b"\r\n", b"[DONE]", b":null,", b":1e12,", b":-1,", b'"a_call"'),
]

USAGE = {"input_tokens": 9, "output_tokens": 4, "cache_read_input_tokens": 2}
BLOCK = {"type": "tool_use", "id": "1", "name": "a", "input": {}}
ITEM = {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"}
CALL = {"index": 0, "id": "1", "function": {"name": "a", "arguments": "{"}}
PARTS = [{"text": "a"}, {"functionCall": {"name": "a", "args": {}}}, {"executableCode": {}}]
STREAMS = [
    [
        {"type": "message_start", "message": {"content": [BLOCK], "usage": USAGE}},
        {"index": 1, "content_block": BLOCK},
        {"index": 1, "delta": {"partial_json": "{"}},
        {"delta": {"stop_reason": "tool_use"}, "usage": USAGE | {"iterations": [USAGE]}},
        {"type": "message_stop", "amazon-bedrock-invocationMetrics": {"inputTokenCount": 9}},
    ],
    [
        {"choices": [{"index": 1, "delta": {"content": "a", "tool_calls": [CALL]}}]},
        {"choices": [{"index": 1, "message": {"tool_calls": [CALL]}, "finish_reason": "stop"}]},
        {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}},
    ],
    [
        {"type": "response.created", "stream_id": "a", "response": {"status": "queued"}},
        {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": "{"},
        {"type": "response.output_item.done", "output_index": 1, "item": ITEM},
        {"type": "response.completed", "response": {"output": [ITEM], "usage": USAGE}},
        {"type": "error", "status": 429},
    ],
    [
        {"candidates": [{"content": {"parts": PARTS}, "finishReason": "STOP"}]},
        {"response": {"usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 12}}},
    ],
    [
        {"contentBlockIndex": 1, "start": {"toolUse": {"name": "a", "toolUseId": "1"}}},
        {"contentBlockIndex": 1, "delta": {"toolUse": {"input": "{"}}},
        {"output": {"message": {"content": [{"text": "a"}]}}, "stopReason": "end_turn"},
        {"usage": {"inputTokens": 9, "outputTokens": 4}},
    ],
    [{"item": {"type": "a_call"}, "output_index": index} for index in range(130)],
    [{"output": [{"type": "a_call"}] * 130}],
]


def aws_event(payload):
    return struct.pack(">III", 17 + len(payload), 1, 0) + b"h" + payload + bytes(4)


def answers():
    for events in STREAMS:
        texts = [json.dumps(event, separators=(",", ":")).encode() for event in events]
        yield from (b"b" + text for text in texts[:5])
        yield b"b[" + b",".join(texts) + b"]"
        yield b"b" + b"".join(b"data: %s\n\n" % text for text in [*texts, b"[DONE]"])
        yield b"b" + b"".join(map(aws_event, texts))
        yield b"b" + b"".join(aws_event(b'{"bytes":"%s"}' % base64.b64encode(t)) for t in texts)
        yield b"m" + b"\n".join(texts)
