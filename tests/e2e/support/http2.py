"""HTTP/2 by python3-h2, for both ends of a test. Each connection is driven by one thread."""

import collections
import contextlib
import ssl
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.exceptions
from h2 import events

from support import to_bytes
from support.origin import Origin
from support.wire import CutError, pairs, value_of

WHOLE_WINDOW = 2**30


@dataclass
class Stream:
    """What the other end has sent on one stream."""

    id: int
    headers: list = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    trailers: list = field(default_factory=list)
    complete: bool = False
    reset: int | None = None
    stalled: bool = False  # Its window is not reopened.

    def __getitem__(self, name):
        return value_of(self.headers, name)

    def trailer(self, name):
        return value_of(self.trailers, name)

    @property
    def outcome(self):
        return int(self[":status"]), self["Coatcheck-Reason"]


class Peer:
    def __init__(self, wire, client_side=True):
        self.wire = wire
        self.streams = {}
        self.goaway = None
        self._unsent = collections.defaultdict(collections.deque)
        self.h2 = h2.connection.H2Connection(
            h2.config.H2Configuration(
                client_side,
                header_encoding="latin-1",
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(WHOLE_WINDOW)

    def begin(self, stream, headers, end=False):
        self.h2.send_headers(stream.id, [(k.lower(), v) for k, v in headers], end_stream=end)

    def write(self, stream, data):
        data = to_bytes(data)
        self._unsent[stream.id].extend(data[at : at + 8192] for at in range(0, len(data), 8192))

    def end(self, stream, trailers=None):
        self._unsent[stream.id].append([(k.lower(), v) for k, v in pairs(trailers)])

    def unsent(self, stream):
        return sum(map(len, self._unsent[stream.id]))

    def _flush_stream(self, number, queue):
        while queue:
            if not queue[0]:
                self.h2.end_stream(number)
            elif isinstance(queue[0], list):
                self.h2.send_headers(number, queue[0], end_stream=True)
            elif len(queue[0]) <= self.h2.local_flow_control_window(number):
                self.h2.send_data(number, queue[0])
            else:
                return
            queue.popleft()

    def flush(self):
        for number, queue in self._unsent.items():
            with contextlib.suppress(h2.exceptions.StreamClosedError):
                self._flush_stream(number, queue)
        self.wire.send(self.h2.data_to_send())

    def resume(self, stream):
        stream.stalled = False
        self.h2.increment_flow_control_window(WHOLE_WINDOW, stream.id)

    def _note(self, event):
        number = getattr(event, "stream_id", 0)
        stream = number and self.streams.setdefault(number, Stream(number))
        match event:
            case events.RequestReceived() | events.ResponseReceived():
                stream.headers = event.headers
            case events.TrailersReceived():
                stream.trailers = event.headers
            case events.DataReceived():
                stream.body += event.data
                if not stream.stalled:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, number)
            case events.StreamEnded():
                stream.complete = True
            case events.StreamReset():
                stream.reset = event.error_code
            case events.ConnectionTerminated():
                self.goaway = event.error_code
                # The library would take nothing more, though earlier streams may go on.
                self.h2.state_machine.state = h2.connection.ConnectionState.CLIENT_OPEN
        return stream

    def turn(self):
        """Sends what it can, reads once, and returns each event with its stream."""
        self.flush()
        if not (data := self.wire.read_some()):
            raise CutError("the HTTP/2 connection ended")
        return [(event, self._note(event)) for event in self.h2.receive_data(data)]

    def until(self, condition):
        while not condition():
            self.turn()


class Http2Client(Peer):
    def __init__(self, client, host="api.test", tls=True, context=None):
        wire = client.connect(f"{host}:{443 if tls else 80}")
        if tls:
            context = context or ssl.create_default_context(cafile=client.proxy.ca_file)
            context.set_alpn_protocols(["h2"])
            wire.start_tls(context, server_hostname=host)
            assert wire.socket.selected_alpn_protocol() == "h2"
        super().__init__(wire)
        self._witness = client.proxy.cli.witness
        self.control = {":scheme": "https" if tls else "http", ":authority": host}

    def open(self, method="GET", path="/", headers=None, end=False):
        number = self.h2.get_next_available_stream_id()
        stream = self.streams[number] = Stream(number)
        control = {":method": method, ":path": path, **self.control}
        self.begin(stream, pairs(control) + pairs(headers), end)
        return stream

    def send(self, method="GET", path="/", headers=None, body=None, trailers=None):
        stream = self.open(method, path, headers, end=body is None)
        if body is not None:
            self.write(stream, body)
            self.end(stream, trailers)
        return stream

    def finish(self, stream):
        self.until(lambda: stream.complete or stream.reset is not None)
        # On the wire, fields are compressed.
        self._witness.saw("HTTP/2 fields", repr(stream.headers + stream.trailers).encode())
        return stream

    def ask(self, *request, **content):
        return self.finish(self.send(*request, **content))


class Http2Origin(Origin):
    """script(FUNCTION): function(stream, peer) runs for each whole request."""

    def __init__(self, *where):
        super().__init__(*where)
        if self._context:
            self._context.set_alpn_protocols(["h2"])
        self.script(lambda stream, peer: respond(stream, peer, "ok"))

    def _converse(self, wire):
        peer = Peer(wire, client_side=False)
        while True:
            for event, stream in peer.turn():
                if isinstance(event, events.RequestReceived):
                    self.requests.append(stream)
                elif isinstance(event, events.StreamEnded):
                    with contextlib.suppress(h2.exceptions.StreamClosedError):
                        self._script(stream, peer)


def respond(stream, peer, body, headers=None, trailers=None):
    peer.begin(stream, [(":status", "200"), *pairs(headers)])
    peer.write(stream, body)
    peer.end(stream, trailers)


def frame(kind, flags, number, payload=b""):
    """For what the library would not send."""
    return len(payload).to_bytes(3) + bytes([kind, flags]) + number.to_bytes(4) + payload
