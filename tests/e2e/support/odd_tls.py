"""Origins whose TLS is pyOpenSSL's, which can do what the ssl module cannot: renegotiate."""

import contextlib
import ctypes
import functools
import socket

from OpenSSL import SSL

from support.origin import Origin

LIBSSL = ctypes.CDLL("libssl.so.3")


def pointer(handle):
    """For the few calls that pyOpenSSL does not offer."""
    return ctypes.c_void_p(int(SSL._ffi.cast("uintptr_t", handle)))


class TlsSocket:
    """As much of a socket as a Wire uses."""

    def __init__(self, context, raw):
        self.raw = raw
        self.was_asked = False
        self.tls = SSL.Connection(context, raw)
        self.tls.set_accept_state()
        self.fileno, self.close, self.setsockopt = raw.fileno, raw.close, raw.setsockopt

    @contextlib.contextmanager
    def _as_os_error(self):
        try:
            yield
        except SSL.Error as error:
            raise ConnectionError(str(error)) from error

    def recv(self, size):
        with self._as_os_error():
            return self.tls.recv(size)

    def sendall(self, data):
        with self._as_os_error():
            self.tls.sendall(data)

    def shake_hands(self):
        with self._as_os_error():
            self.tls.do_handshake()

    def send_hello_request(self):
        """The handshake then happens within a later read."""
        assert self.tls.renegotiate()
        self.shake_hands()

    def read_handshake(self):
        """Reads, where no data is expected, until the client has renegotiated."""
        self.raw.setblocking(False)
        with self._as_os_error():
            while self.tls.renegotiate_pending():
                self.raw.setblocking(True)
                if not self.raw.recv(1, socket.MSG_PEEK):
                    raise ConnectionError("closed while renegotiating")
                self.raw.setblocking(False)
                with contextlib.suppress(SSL.WantReadError):
                    self.tls.recv(1, socket.MSG_PEEK)
                    break
        self.raw.setblocking(True)

    def renegotiate(self):
        self.send_hello_request()
        self.read_handshake()

    def ask_for_certificate(self):
        self.tls.set_verify(SSL.VERIFY_PEER, lambda *_: True)

    def show(self, certificate):
        """From the next handshake on."""
        path, handle = bytes(certificate), pointer(self.tls._ssl)
        assert LIBSSL.SSL_use_certificate_chain_file(handle, path) == 1
        assert LIBSSL.SSL_use_PrivateKey_file(handle, path, SSL.FILETYPE_PEM) == 1

    def call(self, name, *arguments):
        """Sends the message of TLS 1.3 that this function of OpenSSL's prepares."""
        if getattr(LIBSSL, name)(pointer(self.tls._ssl), *arguments) != 1:
            raise ConnectionError(f"{name} failed")
        self.shake_hands()


class TlsOrigin(Origin):
    """TLS 1.2 unless told otherwise. Each tweak(context) runs once, and may undo that."""

    def __init__(self, certificate, *where, tweaks=(), preamble=b""):
        self.context = SSL.Context(SSL.TLS_SERVER_METHOD)
        self.context.use_certificate_chain_file(str(certificate))
        self.context.use_privatekey_file(str(certificate))
        self.context.set_max_proto_version(SSL.TLS1_2_VERSION)
        self.context.set_session_id(b"test")
        self.context.set_options(0x10000)  # SSL_OP_NO_SESSION_RESUMPTION_ON_RENEGOTIATION
        for tweak in tweaks:
            tweak(self.context)
        self.opening = lambda socket: None
        self._preamble = preamble
        super().__init__(None, *where)

    def shake_hands(self, wire):
        if self._preamble:
            wire.socket.recv(1, socket.MSG_PEEK)
            wire.send(self._preamble)
        wire.socket = TlsSocket(self.context, wire.socket)
        wire.socket.shake_hands()
        self.opening(wire.socket)

    def _converse(self, wire):
        self.shake_hands(wire)
        super()._converse(wire)


def tls_origin(*tweaks, **options):
    return functools.partial(TlsOrigin, tweaks=tweaks, **options)


def tls13(context):
    context.set_max_proto_version(SSL.TLS1_3_VERSION)


def only_ciphers(names):
    return lambda context: context.set_cipher_list(names.encode())
