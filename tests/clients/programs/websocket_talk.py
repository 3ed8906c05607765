"""Sends each argument as a message, and prints the answers."""

import asyncio
import os
import sys

from websockets.asyncio.client import connect


async def talk():
    headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
    async with connect("wss://api.test/", additional_headers=headers) as connection:
        for word in sys.argv[1:]:
            await connection.send(word)
            print(await connection.recv())


asyncio.run(talk())
