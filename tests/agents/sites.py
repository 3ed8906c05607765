"""An origin with routes, over HTTP/1.1 and WebSocket."""

import json
import re

import zstandard
from websockets.frames import Opcode
from websockets.server import ServerConnection

from support.origin import Origin
from support.websocket import Socket
from support.wire import message, response


def as_json(value, status=200):
    return response(status, {"Content-Type": "application/json"}, body=json.dumps(value))


def as_events(events):
    def lines(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return response(200, {"Content-Type": "text/event-stream"}, chunks=list(map(lines, events)))


class Site(Origin):
    """Answers 404 where it has no route. `messages` keeps what came over WebSockets."""

    def __init__(self, *where):
        super().__init__(*where)
        self.messages = []
        self._routes = {}
        self.script(self._dispatch)

    def route(self, path, function):
        """`path` is a regular expression. function(request) returns the bytes to send."""
        self._routes[False, path] = function

    def fixed(self, path, value):
        self.route(path, lambda _: as_json(value))

    def websocket(self, path, function):
        """function(message) returns the messages to send. All are JSON."""
        self._routes[True, path] = function

    def _dispatch(self, request, wire):
        wire.read_body(request)
        if request["Content-Encoding"] == "zstd":
            request.body = zstandard.ZstdDecompressor().decompressobj().decompress(request.body)
        upgrades = request["Upgrade"] is not None
        for (is_socket, path), function in self._routes.items():
            if is_socket == upgrades and re.fullmatch(path, request.target.partition("?")[0]):
                if upgrades:
                    return self._talk(request, wire, function)
                return wire.send(function(request))
        missing = {"error": {"type": "not_found_error", "message": "no such route"}}
        return wire.send(response(404) if request.method == "HEAD" else as_json(missing, 404))

    def _talk(self, request, wire, function):
        socket = Socket(wire, ServerConnection(max_size=None))
        socket.machine.receive_data(message(request.start, request.headers))
        socket.send("response", socket.machine.accept(*socket.machine.events_received()))
        while (received := socket.message())[0] != Opcode.CLOSE:
            if received[0] == Opcode.TEXT:
                self.messages.append(received[1])
                for answer in function(json.loads(received[1])):
                    socket.send("text", json.dumps(answer).encode())
            socket.flush()
        socket.flush()
        wire.close_cleanly()
