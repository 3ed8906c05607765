"""A TCP relay on loopback that can stall, as a network does that drops packets."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._era = 0  # A connection passes bytes only in the era that it was made in.
        self._stalls = False
        self._drops = None
        self.has_dropped = False
        self.endpoint = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self, only=None):
        """No connection passes anything again; or none on which the client has sent `only`."""
        self._drops = only
        self._stalls = only is None

    def mend(self):
        """New connections work. Those that stalled stay open and silent."""
        self._era += self._stalls
        self._stalls, self._drops = False, None

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(
                        target=self._pump, args=(*ends, self._era), daemon=True
                    ).start()

    def _pump(self, source, sink, era):
        with contextlib.suppress(OSError):
            while True:
                data = source.recv(65536)
                if self._stalls or era != self._era or (self._drops and self._drops in data):
                    self.has_dropped = True
                    return
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                sink.sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
