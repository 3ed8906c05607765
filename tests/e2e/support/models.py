"""A scripted provider of models, which speaks each API with the usage and tool calls it is given.

provider = make_origin("api.test", kind=Provider)
provider.says = Answer(input=100, output=20, calls=[("bash", {"command": "ls"})])
ask(client, "anthropic", stream=True)
"""

import base64
import contextlib
import gzip
import json
import re
import struct
import zlib
from dataclasses import dataclass, field

from websockets.frames import Opcode
from websockets.server import ServerConnection

from support.origin import Origin
from support.websocket import Socket
from support.wire import LAST_CHUNK, chunk, message, response

JSON = {"Content-Type": "application/json"}
DONE = "[DONE]"


@dataclass
class Answer:
    """The counts are as coatcheck records them: `input` has no part in the cache."""

    input: int = 10
    output: int = 5
    cache_read: int = 0
    cache_write: int = 0  # Gemini has no such count, and leaves it out.
    thinking: int = 0  # The part of `output` that was that.
    text: str = "Hello there."
    calls: list = field(default_factory=list)  # Of (name, arguments as a dict).
    fragment: int = 7  # Streams give text and arguments in pieces of this length.

    @property
    def usage(self):
        """As in a record."""
        names = ("input", "output", "cache_read", "cache_write")
        return {f"{name}_tokens": getattr(self, name) for name in names}

    @property
    def prompt(self):
        return self.input + self.cache_read + self.cache_write

    def pieces(self, value):
        text = value if isinstance(value, str) else json.dumps(value)
        return [text[at : at + self.fragment] for at in range(0, len(text), self.fragment)]


def anthropic_whole(answer):
    blocks = [{"type": "text", "text": answer.text}]
    for number, (name, arguments) in enumerate(answer.calls):
        blocks.append({"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments})
    usage = {"input_tokens": answer.input, "output_tokens": answer.output}
    usage["cache_read_input_tokens"] = answer.cache_read
    usage["cache_creation_input_tokens"] = answer.cache_write
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    reason = "tool_use" if answer.calls else "end_turn"
    return head | {"content": blocks, "stop_reason": reason, "usage": usage}


def anthropic_events(answer):
    whole = anthropic_whole(answer)
    early = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | early}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": p} for p in answer.pieces(block["text"])]
        else:
            empty = {"input": {}}
            pieces = answer.pieces(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": answer.output}}
    yield {"type": "message_stop"}


def openai_usage(answer, read, written):
    cache = {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write}
    return {
        f"{read}_tokens": answer.prompt,
        f"{read}_tokens_details": cache,
        f"{written}_tokens": answer.output,
        f"{written}_tokens_details": {"reasoning_tokens": answer.thinking},
        "total_tokens": answer.prompt + answer.output,
    }


def chat_whole(answer):
    said = {"role": "assistant", "content": answer.text}
    for number, (name, arguments) in enumerate(answer.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        said.setdefault("tool_calls", []).append(call)
    reason = "tool_calls" if answer.calls else "stop"
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "scripted"}
    choices = [{"index": 0, "message": said, "finish_reason": reason}]
    return head | {"choices": choices, "usage": openai_usage(answer, "prompt", "completion")}


def chat_events(answer, has_usage=True):
    whole = chat_whole(answer) | {"object": "chat.completion.chunk"}
    (choice,) = whole["choices"]

    def event(delta, reason=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return whole | {"choices": choices, "usage": None}

    yield event({"role": "assistant"})
    yield from (event({"content": piece}) for piece in answer.pieces(answer.text))
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        opening = {"index": index, "function": call["function"] | {"arguments": ""}}
        yield event({"tool_calls": [call | opening]})
        for piece in answer.pieces(call["function"]["arguments"]):
            yield event({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield event({}, choice["finish_reason"])
    if has_usage:
        yield whole | {"choices": []}
    yield DONE


def responses_whole(answer):
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    items = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    for number, (name, arguments) in enumerate(answer.calls):
        call = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        items.append(call | {"name": name, "arguments": json.dumps(arguments)})
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
    usage = openai_usage(answer, "input", "output")
    return head | {"status": "completed", "output": items, "usage": usage}


def responses_events(answer):
    whole = responses_whole(answer)
    early = {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": whole | early}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index}
        if item["type"] == "message":
            kind, text = "output_text", answer.text
            empty = {"content": [item["content"][0] | {"text": ""}]}
        else:
            kind, text, empty = "function_call_arguments", item["arguments"], {"arguments": ""}
        yield {"type": "response.output_item.added", "item": item | empty} | place
        for piece in answer.pieces(text):
            delta = {"item_id": item["id"], "content_index": 0, "delta": piece}
            yield {"type": f"response.{kind}.delta"} | delta | place
        yield {"type": "response.output_item.done", "item": item} | place
    yield {"type": "response.completed", "response": whole}


def gemini_whole(answer):
    parts = [{"text": answer.text}]
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in answer.calls]
    prompt = answer.input + answer.cache_read
    usage = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": answer.cache_read,
        "candidatesTokenCount": answer.output - answer.thinking,
        "thoughtsTokenCount": answer.thinking,
        "totalTokenCount": prompt + answer.output,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "scripted"}


def gemini_events(answer):
    whole = gemini_whole(answer)
    early = {"promptTokenCount": whole["usageMetadata"]["promptTokenCount"]}
    for piece in answer.pieces(answer.text):
        content = {"role": "model", "parts": [{"text": piece}]}
        yield {"candidates": [{"content": content}], "usageMetadata": early}
    whole["candidates"][0]["content"]["parts"][0]["text"] = ""
    yield whole


def converse_whole(answer):
    blocks = [{"text": answer.text}]
    for number, (name, arguments) in enumerate(answer.calls):
        blocks.append({"toolUse": {"toolUseId": f"t{number}", "name": name, "input": arguments}})
    usage = {"inputTokens": answer.input, "outputTokens": answer.output}
    usage["cacheReadInputTokens"] = answer.cache_read
    usage["cacheWriteInputTokens"] = answer.cache_write
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "tool_use" if answer.calls else "end_turn",
        "usage": usage | {"totalTokens": answer.prompt + answer.output},
        "metrics": {"latencyMs": 1},
    }


def converse_events(answer):
    """Each is a name and a payload."""
    whole = converse_whole(answer)
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            deltas = [{"toolUse": {"input": piece}} for piece in answer.pieces(call.pop("input"))]
            yield "contentBlockStart", place | {"start": block}
        else:
            deltas = [{"text": piece} for piece in answer.pieces(block["text"])]
        yield from (("contentBlockDelta", place | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


def invoke_events(answer):
    *events, last = anthropic_events(answer)
    metrics = {"inputTokenCount": answer.input, "outputTokenCount": answer.output}
    metrics["cacheReadInputTokenCount"] = answer.cache_read
    metrics["cacheWriteInputTokenCount"] = answer.cache_write
    for event in [*events, last | {"amazon-bedrock-invocationMetrics": metrics}]:
        yield "chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}


def as_sse(events):
    def framed(event):
        if event == DONE:
            return f"data: {DONE}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "text/event-stream", [framed(event).encode() for event in events]


def as_array(events):
    pieces = [f"{',' if at else '['}{json.dumps(event)}\n" for at, event in enumerate(events)]
    return "application/json", [piece.encode() for piece in [*pieces, "]"]]


def as_aws_events(events):
    def with_checksum(data):
        return data + struct.pack(">I", zlib.crc32(data))

    def framed(name, value):
        fields = {":event-type": name, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
            for key, text in (fields | {":message-type": "event"}).items()
        )
        payload = json.dumps(value).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        return with_checksum(with_checksum(lengths) + headers + payload)

    return "application/vnd.amazon.eventstream", [framed(*event) for event in events]


@dataclass
class Api:
    path: str  # These two may have {model}.
    stream_path: str
    question: dict
    whole: object  # whole(answer) gives the JSON.
    stream: object  # stream(answer) gives the type, and the bytes of each event.

    def request(self, stream=False, model="scripted", **members):
        """The target and the body of a call."""
        body = dict(self.question)
        if "{model}" not in self.path:
            body["model"] = model
        if stream and self.path == self.stream_path:
            body["stream"] = True
        if stream and self.whole is chat_whole:
            body["stream_options"] = {"include_usage": True}
        path = self.stream_path if stream else self.path
        return path.format(model=model), json.dumps(body | members)


MESSAGES = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
GEMINI = "/v1beta/models/{model}"
APIS = {
    "anthropic": Api(
        "/v1/messages",
        "/v1/messages",
        MESSAGES,
        anthropic_whole,
        lambda answer: as_sse(anthropic_events(answer)),
    ),
    "chat": Api(
        "/v1/chat/completions",
        "/v1/chat/completions",
        MESSAGES,
        chat_whole,
        lambda answer: as_sse(chat_events(answer)),
    ),
    "responses": Api(
        "/v1/responses",
        "/v1/responses",
        {"input": "Hello"},
        responses_whole,
        lambda answer: as_sse(responses_events(answer)),
    ),
    "gemini": Api(
        f"{GEMINI}:generateContent",
        f"{GEMINI}:streamGenerateContent?alt=sse",
        CONTENTS,
        gemini_whole,
        lambda answer: as_sse(gemini_events(answer)),
    ),
    "gemini-array": Api(
        f"{GEMINI}:generateContent",
        f"{GEMINI}:streamGenerateContent",
        CONTENTS,
        gemini_whole,
        lambda answer: as_array(gemini_events(answer)),
    ),
    "cloudcode": Api(
        "/v1internal:generateContent",
        "/v1internal:streamGenerateContent?alt=sse",
        {"request": CONTENTS},
        lambda answer: {"response": gemini_whole(answer)},
        lambda answer: as_sse({"response": event} for event in gemini_events(answer)),
    ),
    "converse": Api(
        "/model/{model}/converse",
        "/model/{model}/converse-stream",
        {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]},
        converse_whole,
        lambda answer: as_aws_events(converse_events(answer)),
    ),
    "invoke": Api(
        "/model/{model}/invoke",
        "/model/{model}/invoke-with-response-stream",
        MESSAGES | {"anthropic_version": "bedrock-2023-05-31"},
        anthropic_whole,
        lambda answer: as_aws_events(invoke_events(answer)),
    ),
}


def send(client, api, headers=None, host="api.test", **options):
    """Makes a call, and returns its connection with the response unread. See Api.request."""
    target, body = APIS[api].request(**options)
    return client.send("POST", f"https://{host}{target}", JSON | (headers or {}), body=body)


def ask(client, api, headers=None, **options):
    with send(client, api, headers, **options) as wire:
        return wire.read_response("POST")


def is_at(request, path):
    pattern = "[^/]+".join(map(re.escape, path.split("{model}")))
    return re.fullmatch(pattern, request.target.removesuffix("?beta=true"))


class Provider(Origin):
    """Answers each call with `says`: an Answer, or a function from the call's JSON to one.

    It also takes `response.create` on a WebSocket, and keeps those messages in `turns`.
    """

    def __init__(self, *where):
        super().__init__(*where)
        self.says = Answer()
        self.turns = []
        self.compresses = False
        self.cuts_after = None  # So many events.
        self.before_event = lambda number: None  # It may wait. A whole answer is event 0.
        self.script(self._respond)

    def _answer(self, asked):
        return self.says(asked) if callable(self.says) else self.says

    def _respond(self, request, wire):
        if request["Upgrade"]:
            return self._talk(request, wire)
        wire.read_body(request)
        for api in APIS.values():
            if is_at(request, api.path) or is_at(request, api.stream_path):
                return self._call(api, request, wire)
        return wire.send(response(404, body=""))

    def _call(self, api, request, wire):
        asked = request.json()
        answer = self._answer(asked)
        if is_at(request, api.path) and not asked.get("stream"):
            body = json.dumps(api.whole(answer)).encode()
            coding = {"Content-Encoding": "gzip"} if self.compresses else {}
            self.before_event(0)
            wire.send(response(200, JSON | coding, body=gzip.compress(body) if coding else body))
        elif api.whole is chat_whole and not (asked.get("stream_options") or {}).get(
            "include_usage"
        ):
            self._stream(wire, *as_sse(chat_events(answer, has_usage=False)))
        else:
            self._stream(wire, *api.stream(answer))

    def _stream(self, wire, kind, events):
        packer = zlib.compressobj(wbits=31) if self.compresses else None
        coding = {"Content-Encoding": "gzip"} if packer else {}
        wire.send(response(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"} | coding))
        for number, event in enumerate(events):
            self.before_event(number)
            if number == self.cuts_after:
                return wire.close()
            data = packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else event
            wire.send(chunk(data))
        return wire.send((chunk(packer.flush()) if packer else b"") + LAST_CHUNK)

    def _talk(self, request, wire):
        socket = Socket(wire, ServerConnection(max_size=None))
        socket.machine.receive_data(message(request.start, request.headers))
        socket.send("response", socket.machine.accept(*socket.machine.events_received()))
        while (received := socket.message())[0] != Opcode.CLOSE:
            if received[0] == Opcode.TEXT:
                self.take_turn(socket, json.loads(received[1]))
            socket.flush()
        with contextlib.suppress(OSError):
            socket.flush()
        wire.close_cleanly()

    def take_turn(self, socket, asked):
        self.turns.append(asked)
        stream = {"stream_id": asked["stream_id"]} if "stream_id" in asked else {}
        for number, event in enumerate(responses_events(self._answer(asked))):
            self.before_event(number)
            if number == self.cuts_after:
                raise ConnectionAbortedError
            socket.send("text", json.dumps(event | stream).encode())
