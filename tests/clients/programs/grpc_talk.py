"""Sends its first argument in a unary call and the others in a stream, and prints the answers."""

import os
import queue
import sys

import grpc

metadata = [("authorization", f"Bearer {os.environ['API_KEY']}")]
first, *others = map(str.encode, sys.argv[1:])

with grpc.secure_channel("api.test:443", grpc.ssl_channel_credentials()) as channel:
    print(channel.unary_unary("/Shout/One")(first, metadata=metadata).decode())
    outbox = queue.SimpleQueue()
    answers = channel.stream_stream("/Shout/Each")(iter(outbox.get, None), metadata=metadata)
    for word in others:
        outbox.put(word)
        print(next(answers).decode())
    outbox.put(None)
    assert answers.code() == grpc.StatusCode.OK
