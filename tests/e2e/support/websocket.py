"""WebSocket by python3-websockets' state machines, frame by frame, for both ends of a test."""

import collections

from websockets.client import ClientConnection
from websockets.extensions.permessage_deflate import (
    ClientPerMessageDeflateFactory,
    ServerPerMessageDeflateFactory,
)
from websockets.frames import Opcode
from websockets.server import ServerConnection
from websockets.uri import parse_uri

from support.origin import Origin
from support.wire import CutError


class Socket:
    def __init__(self, wire, machine):
        self.wire = wire
        self.machine = machine
        self._events = collections.deque()

    def flush(self):
        self.wire.send(b"".join(self.machine.data_to_send()))

    def send(self, kind, *arguments):
        """send("text", b"hi") is the library's send_text(b"hi")."""
        getattr(self.machine, f"send_{kind}")(*arguments)
        self.flush()

    def event(self):
        while not self._events:
            if not (data := self.wire.read_some()):
                raise CutError("the WebSocket's connection ended")
            self.machine.receive_data(data)
            self._events.extend(self.machine.events_received())
        return self._events.popleft()

    def message(self):
        """The opcode and bytes of the next whole message or control frame."""
        frames = [self.event()]
        while not frames[-1].fin:
            frames.append(self.event())
        return frames[0].opcode, b"".join(frame.data for frame in frames)

    def closing(self):
        """Reads up to the other end's Close, and returns that."""
        while self.event().opcode != Opcode.CLOSE:
            pass
        return self.machine.close_rcvd


def open_websocket(client, headers=None, host="api.test", path="/chat"):
    """The socket's `answer` is the response to its handshake. Compression is offered."""
    machine = ClientConnection(
        parse_uri(f"wss://{host}{path}"),
        extensions=[ClientPerMessageDeflateFactory()],
        max_size=None,
    )
    socket = Socket(client.tunnel(host), machine)
    offer = machine.connect()
    offer.headers.update(headers or {})
    socket.send("request", offer)
    socket.answer = socket.event()
    return socket


class WebSocketOrigin(Origin):
    """Runs `opening(socket)`, then echoes each message. It accepts compression."""

    def __init__(self, *where):
        super().__init__(*where)
        self.frames = []
        self.opening = lambda socket: None

    @property
    def payloads(self):
        return b"".join(frame.data for frame in self.frames)

    def _converse(self, wire):
        machine = ServerConnection(extensions=[ServerPerMessageDeflateFactory()], max_size=None)
        socket = Socket(wire, machine)
        self.requests.append(socket.event())
        socket.send("response", machine.accept(self.last))
        self.opening(socket)
        while (frame := socket.event()).opcode != Opcode.CLOSE:
            self.frames.append(frame)
            if frame.opcode < Opcode.CLOSE and not machine.close_sent:
                machine.send_frame(frame)
            socket.flush()
        self.frames.append(frame)
        socket.flush()
