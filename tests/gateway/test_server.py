"""How the server takes new connections."""

import asyncio
import socket
from contextlib import ExitStack

import uvloop

from gateway.server import ACCEPTS_AT_ONCE, listen, with_duplicates


def test_a_burst_of_connections_is_accepted_in_few_turns_of_the_loop():
    accepted = []

    class Accepting(asyncio.Protocol):
        def connection_made(self, transport):
            accepted.append(transport)
            transport.close()

    async def turns_to_accept(count):
        loop = asyncio.get_running_loop()
        listener = listen("127.0.0.1", 0)
        address = listener.getsockname()
        with ExitStack() as stack:
            for each in with_duplicates(listener):
                stack.callback((await loop.create_server(Accepting, sock=each)).close)
            for _ in range(count):
                stack.enter_context(socket.create_connection(address))
            turns = 0
            while len(accepted) < count:
                await asyncio.sleep(0)
                turns += 1
        return turns

    assert uvloop.run(turns_to_accept(64)) <= 64 // ACCEPTS_AT_ONCE + 2
