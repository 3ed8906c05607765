"""A scripted model, behind the APIs of Anthropic, OpenAI and Google."""

import json

from sites import as_events, as_json

from support import random_text

ASIDE = "Routine work"  # For titles, summaries and whatever else comes without a shell tool.


def text_in(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


class Model:
    """Has the agent run each command of its plan in turn, and then says `last_word`."""

    def __init__(self):
        self.plan()

    def plan(self, **commands):
        self._commands = commands
        self._calls = {f"call_{random_text(12)}": name for name in commands}
        self.outputs = {}
        self.last_word = f"finished{random_text(6, 'bcdfghjkmnp')}"

    def _next(self, results):
        """Takes (call's id, output) pairs. Returns the next (call's id, command), or None."""
        for call, output in results:
            if call in self._calls:
                self.outputs.setdefault(self._calls[call], output)
        waiting = (call for call, name in self._calls.items() if name not in self.outputs)
        return next(((call, self._commands[self._calls[call]]) for call in waiting), None)

    def serve_anthropic(self, site, prefix=""):
        site.route(f"{prefix}/v1/messages", self._anthropic)
        site.fixed(f"{prefix}/v1/messages/count_tokens", {"input_tokens": 10})

    def _anthropic(self, request):
        asked = request.json()
        shells = [t["name"] for t in asked.get("tools", []) if t["name"].lower() == "bash"]
        step = shells and self._next(
            (part["tool_use_id"], text_in(part.get("content", "")))
            for turn in asked["messages"]
            for part in turn["content"]
            if isinstance(part, dict) and part["type"] == "tool_result"
        )
        text = self.last_word if shells else ASIDE
        usage = {"input_tokens": 10, "output_tokens": 5}
        head = {"id": f"msg_{random_text(12)}", "type": "message", "role": "assistant"}
        head |= {"model": asked["model"], "content": [], "usage": usage}
        if not asked.get("stream"):
            content = [{"type": "text", "text": text}]
            return as_json(head | {"content": content, "stop_reason": "end_turn"})
        if step:
            block = {"type": "tool_use", "id": step[0], "name": shells[0], "input": {}}
            arguments = json.dumps({"command": step[1], "description": "The next step"})
            delta = {"type": "input_json_delta", "partial_json": arguments}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        stop = {"stop_reason": "tool_use" if step else "end_turn"}
        return as_events(
            [
                {"type": "message_start", "message": head},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": stop, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def serve_openai(self, site, prefix="/v1"):
        site.websocket(f"{prefix}/responses", self._openai)
        site.route(f"{prefix}/responses", lambda request: as_events(self._openai(request.json())))

    def _openai(self, asked):
        step = self._next(
            (item["call_id"], text_in(item["output"]))
            for item in asked.get("input", [])
            if item.get("type") == "custom_tool_call_output"
        )
        head = {"id": f"resp_{random_text(12)}", "created_at": 1, "model": asked["model"]}
        events = [{"type": "response.created", "response": head}]
        if asked.get("generate") is not False:
            events += self._openai_call(*step) if step else self._openai_text()
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        return [*events, {"type": "response.completed", "response": head | {"usage": usage}}]

    def _openai_call(self, call, command):
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        program = (
            '// @exec: {"yield_time_ms": 60000}\n'
            f"text((await tools.exec_command({arguments})).output)"
        )
        item = {"type": "custom_tool_call", "call_id": call, "name": "exec", "input": program}
        return [{"type": "response.output_item.done", "output_index": 0, "item": item}]

    def _openai_text(self):
        item = {"type": "message", "id": f"msg_{random_text(12)}", "role": "assistant"}
        content = [{"type": "output_text", "text": self.last_word}]
        events = [
            {"type": "response.output_item.added", "item": item | {"content": []}},
            {"type": "response.output_text.delta", "item_id": item["id"], "delta": self.last_word},
            {"type": "response.output_item.done", "item": item | {"content": content}},
        ]
        return [event | {"output_index": 0} for event in events]

    def serve_google(self, site, prefix=""):
        models = f"{prefix}/v1beta/models/[^/]+"
        site.route(f"{models}:generateContent", lambda r: as_json(self._google(r.json())))
        site.route(f"{models}:streamGenerateContent", lambda r: as_events([self._google(r.json())]))
        site.fixed(f"{models}:countTokens", {"totalTokens": 10})

    def serve_code_assist(self, site):
        """Google's API in the envelope that it has for a subscription."""

        def answer(request):
            return {"response": self._google(request.json()["request"])}

        site.route("/v1internal:generateContent", lambda r: as_json(answer(r)))
        site.route("/v1internal:streamGenerateContent", lambda r: as_events([answer(r)]))

    def _google(self, asked):
        results = (
            part["functionResponse"]
            for turn in asked["contents"]
            for part in turn["parts"]
            if "functionResponse" in part
        )
        if asked.get("generationConfig", {}).get("responseMimeType") == "application/json":
            # Gemini CLI asks which model should have the task, and who speaks next.
            verdict = {"complexity_reasoning": ASIDE, "complexity_score": 1, "reasoning": ASIDE}
            part = {"text": json.dumps(verdict | {"model_choice": "flash", "next_speaker": "user"})}
        elif step := self._next(
            (result.get("id"), "\n".join(map(str, result["response"].values())))
            for result in results
        ):
            call = {"id": step[0], "name": "run_shell_command", "args": {"command": step[1]}}
            part = {"functionCall": call}
        else:
            part = {"text": self.last_word}
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5},
        }
