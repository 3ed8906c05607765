"""Answers in upper case. Takes a certificate's file, reads the credential, and prints its port."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

authorization = input()
pem = Path(sys.argv[1]).read_bytes()


def shout(word, context):
    if dict(context.invocation_metadata()).get("authorization") != authorization:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong key")
    return word.upper()


methods = {
    "One": grpc.unary_unary_rpc_method_handler(shout),
    "Each": grpc.stream_stream_rpc_method_handler(
        lambda words, context: (shout(word, context) for word in words)
    ),
}
server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Shout", methods)])
port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
server.start()
print(port, flush=True)
server.wait_for_termination()
