"""A scripted origin, TLS or plain, that keeps the raw bytes it received."""

import contextlib
import socket
import ssl
import threading
import traceback

from support import wait_for
from support.wire import Wire, response


class Origin:
    """Answers 200 `ok` until told otherwise by reply(), answer() or script()."""

    def __init__(self, certificate, address, port):
        self.requests = []
        self.connections = []
        self.server_names = []
        self.ended = 0
        self.errors = []
        self.greeting = b""  # If set, all that it ever says, as a server of another protocol.
        self.reply(body="ok")
        self._context = None
        if certificate:
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._context.load_cert_chain(certificate)
            self._context.sni_callback = lambda _socket, name, _: self.server_names.append(name)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.endpoint = f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def script(self, function):
        """function(request, wire) runs once a head is read. It reads the body, or closes."""
        self._script = function
        return function

    def answer(self, function):
        """function(request) is given each whole request, and returns the bytes to send."""
        self.script(lambda request, wire: wire.send(function(wire.read_body(request))))
        return function

    def reply(self, status=200, headers=None, **content):
        self.answer(lambda _: response(status, headers, **content))

    def reply_and_close(self, data, how=Wire.close_cleanly):
        def script(request, wire):
            wire.read_body(request)
            wire.send(data)
            how(wire)

        self.script(script)

    @property
    def last(self):
        return self.requests[-1]

    @property
    def received(self):
        return b"".join(wire.received for wire in self.connections)

    def narrow_the_path(self):
        """On new connections the kernel takes little, so that what is unread stays in the proxy."""
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)

    def wait_until_all_closed(self):
        wait_for(lambda: self.ended == len(self.connections), "the origin's connections to end")

    def stop(self):
        """Stops listening. Open connections go on."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                wire = Wire(self._listener.accept()[0])
                self.connections.append(wire)
                threading.Thread(target=self._serve, args=[wire], daemon=True).start()

    def _converse(self, wire):
        while wire.socket.fileno() >= 0:
            request = wire.read_head()
            self.requests.append(request)
            self._script(request, wire)

    def _serve(self, wire):
        try:
            wire.socket.settimeout(None)
            if self.greeting:
                wire.send(self.greeting)
                wire.read_to_end()
            if self._context:
                wire.start_tls(self._context, server_side=True)
            self._converse(wire)
        except OSError:
            pass  # The proxy may end a connection at any time; tests judge by what arrived.
        except Exception:
            self.errors.append(traceback.format_exc())
        finally:
            wire.close()
            self.ended += 1
