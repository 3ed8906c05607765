"""Answers in upper case. Takes a certificate's file, reads the credential, and prints its port."""

import ssl
import sys

from websockets.sync.server import serve

authorization = input()
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])


def admit(connection, request):
    if request.headers.get("Authorization") == authorization:
        return None
    return connection.respond(401, "wrong key")


def shout(connection):
    for word in connection:
        connection.send(word.upper())


with serve(shout, "127.0.0.1", 0, ssl=context, process_request=admit) as server:
    print(server.socket.getsockname()[1], flush=True)
    server.serve_forever()
