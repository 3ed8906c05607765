"""The demo's API. It says whether it got the real key, and at /echo carelessly returns it.

Usage: origin.py FOLDER, which holds origin.pem and origin.key. The real key comes on stdin.
"""

import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
KEY = sys.stdin.read().strip()


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        given = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if given != KEY:
            self.reply(401, "that is not the real key")
        elif self.path == "/echo":
            self.reply(200, f"your key is {given}")
        else:
            self.reply(200, "the real key arrived")

    def reply(self, status: int, text: str) -> None:
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """The demo shows coatcheck's log instead."""


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "origin.pem", FOLDER / "origin.key")
server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
