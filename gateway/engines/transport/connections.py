"""Opens connections to one worker, and keeps the idle ones for reuse."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

from aiohappyeyeballs import start_connection
from cachetools import TTLCache

from gateway.engines.transport.protocol import HttpConnection, TransportError

IDLE_SECONDS = 3  # The engines close an idle connection after 5.
_LOOKUP_SECONDS = 10


class ConnectError(TransportError):
    """No connection could be made, so nothing was sent."""


class StaleConnectionError(TransportError):
    """A pooled connection broke before any answer. Most often the worker had just closed it."""


class TooLateError(Exception):
    """A request's time had passed when there was a connection for it, so nothing was sent."""


class ConnectionPool:
    """Connections to one address."""

    def __init__(
        self, host: str, port: int, tls: ssl.SSLContext | None, connect_seconds: float
    ) -> None:
        self._host = host
        self._port = port
        self._tls = tls
        self._connect_seconds = connect_seconds
        self._lookups: TTLCache[str, asyncio.Future[Any]] = TTLCache(1, _LOOKUP_SECONDS)
        self._idle: dict[HttpConnection, asyncio.TimerHandle] = {}

    async def send(
        self, message: Sequence[bytes | memoryview], send_by: float | None = None
    ) -> HttpConnection:
        """The connection, once its response has a status. Give it back to `release`."""
        pooled = self._pooled()
        connection = pooled or await self._connect()
        try:
            if send_by is not None and monotonic() > send_by:
                raise TooLateError
            await connection.request(message)
        except BaseException as error:
            connection.close()
            if pooled and isinstance(error, TransportError):
                raise StaleConnectionError(str(error)) from error
            raise
        return connection

    def release(self, connection: HttpConnection) -> None:
        """Keep a connection for reuse, or close it if its response has not ended."""
        if connection.is_reusable:
            self._idle[connection] = asyncio.get_running_loop().call_later(
                IDLE_SECONDS, self._drop, connection
            )
        else:
            connection.close()

    def _drop(self, connection: HttpConnection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()

    def _pooled(self) -> HttpConnection | None:
        while self._idle:
            connection, expiry = self._idle.popitem()  # The newest, so that spare ones expire.
            expiry.cancel()
            if connection.is_reusable:
                return connection
        return None

    async def _connect(self) -> HttpConnection:
        try:
            async with asyncio.timeout(self._connect_seconds):
                addresses = await asyncio.shield(self._resolved())
                plain = await start_connection(addresses, happy_eyeballs_delay=0.25)
                _, connection = await asyncio.get_running_loop().create_connection(
                    HttpConnection, sock=plain
                )
                if self._tls:
                    await connection.start_tls(self._tls, self._host)
        except OSError as error:  # Time-outs and TLS errors are among these.
            self._lookups.clear()  # The worker may have moved.
            raise ConnectError(str(error) or "no connection was made") from error
        return connection

    def _resolved(self) -> asyncio.Future[Any]:
        """A burst of requests shares one look-up."""
        if (lookup := self._lookups.get(self._host)) is None:
            loop = asyncio.get_running_loop()
            finding = loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            lookup = self._lookups[self._host] = asyncio.ensure_future(finding)
        return lookup

    def close(self) -> None:
        """Close the idle connections."""
        for connection in list(self._idle):
            self._drop(connection)


async def repeated_if_stale(
    send: Callable[[], Awaitable[HttpConnection]],
    before_repeating: Callable[[], None] | None = None,
) -> HttpConnection:
    """Call `send`, and call it once more if it found a pooled connection broken."""
    try:
        return await send()
    except StaleConnectionError as stale:
        if before_repeating:
            before_repeating()
        try:
            return await send()
        except ConnectError:  # So the worker is gone, and the first try may be what ended it.
            raise stale from None
