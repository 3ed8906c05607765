"""For each target: the inputs that it starts from, and the words that mutations put in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from seeds import (
    answers,
    api,
    bodies,
    command,
    keyd,
    model_requests,
    oidc,
    refs,
    rpc,
    scripts,
    sealed,
    texts,
    wire,
)


@dataclass
class Family:
    seeds: Callable[[], Iterable[bytes]]
    words: list[bytes]


FAMILIES = {
    "http": Family(wire.http, wire.HTTP_WORDS),
    "frames": Family(wire.frames, bodies.SECRET_WORDS),
    "git": Family(refs.git, refs.GIT_WORDS),
    "forge": Family(refs.forge, refs.FORGE_WORDS),
    "graphql": Family(rpc.graphql, rpc.GRAPHQL_WORDS),
    "mcp": Family(rpc.mcp, rpc.MCP_WORDS),
    "json": Family(model_requests.texts, model_requests.JSON_WORDS),
    "model_request": Family(model_requests.requests, model_requests.WORDS),
    "unpack": Family(bodies.unpack, bodies.PACKING_WORDS),
    "guard": Family(bodies.guard, bodies.SECRET_WORDS + bodies.PACKING_WORDS),
    "exchange": Family(scripts.exchange, scripts.WORDS),
    "names": Family(texts.names, texts.NAME_WORDS),
    "values": Family(texts.values, texts.VALUE_WORDS),
    "files": Family(texts.files, texts.FILE_WORDS),
    "sealed": Family(sealed.sealed, sealed.WORDS),
    "oidc": Family(oidc.oidc, oidc.WORDS),
    "console": Family(texts.console, texts.CONSOLE_WORDS),
    "api": Family(api.api, api.WORDS),
    "command": Family(command.command, command.WORDS),
    "keyd": Family(keyd.keyd, keyd.WORDS),
    "model_answer": Family(answers.answers, answers.WORDS),
}
