"""The HTTP clients for one worker."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

import httpx
from msgspec import Raw, json

from gateway.engines.transport.connections import IDLE_SECONDS, ConnectionPool, repeated_if_stale
from gateway.engines.transport.notices import Notice, NoticeQueue
from gateway.engines.transport.protocol import HttpConnection, TransportError
from renderers.conversation import Json

_ANSWER_SECONDS = 10
_LONGEST_PAGE = 64 << 20
_default_tls = cache(ssl.create_default_context)  # Making one reads every system certificate.


class WorkerClient:
    """Sends requests to one worker. Frequent ones use our own connections, the rest httpx."""

    def __init__(
        self,
        url: str,
        key: str | None = None,
        tls: ssl.SSLContext | None = None,
        connect_seconds: float = 5,
    ) -> None:
        self.url = url
        headers = {"authorization": f"Bearer {key}"} if key else {}
        tls = tls or _default_tls()
        parts = httpx.URL(url)
        is_secure = parts.scheme == "https"
        address = parts.raw_host.decode(), parts.port or (443 if is_secure else 80)
        pool = partial(ConnectionPool, *address, tls if is_secure else None, connect_seconds)
        self._posts = pool()
        # Apart, or a worker that is gone would seem to have been reached by the next request.
        self._polls = pool()
        self._poll_seconds = max(_ANSWER_SECONDS, 2 * connect_seconds)  # Connecting is part of it.
        self._prefix = parts.raw_path.decode().rstrip("/")
        self._headers = _lines({"host": parts.netloc.decode()} | headers)
        self.control = httpx.AsyncClient(
            base_url=url,
            headers=headers,
            timeout=httpx.Timeout(_ANSWER_SECONDS, connect=connect_seconds),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS),
            verify=tls,
            trust_env=False,  # Like the streams, which use no proxy.
        )
        self._notices = NoticeQueue(self._post_notice)

    async def post(
        self, path: str, body: Json, headers: Mapping[str, str], send_by: float | None = None
    ) -> HttpConnection:
        """The connection, once its response has a status. Give it back to `release`."""
        pieces = _pieces(body)
        head = (
            f"POST {self._prefix}{path} HTTP/1.1\r\n{self._headers}{_lines(headers)}"
            f"content-type: application/json\r\ncontent-length: {sum(map(len, pieces))}\r\n\r\n"
        )
        return await self._posts.send([head.encode(), *pieces], send_by)

    def release(self, connection: HttpConnection) -> None:
        self._posts.release(connection)

    async def poll(self, path: str) -> httpx.Response:
        """A GET that recurs every few seconds. Like `control`, it raises httpx.HTTPError.

        httpx takes several times the CPU for one, which adds up over a large fleet.
        """
        message = [f"GET {self._prefix}{path} HTTP/1.1\r\n{self._headers}\r\n".encode()]
        page = bytearray()
        try:
            async with asyncio.timeout(self._poll_seconds):
                connection = await repeated_if_stale(lambda: self._polls.send(message))
                try:
                    with suppress(TransportError):  # A proxy may end a page by closing.
                        await connection.read_into(page, _LONGEST_PAGE)
                finally:
                    self._polls.release(connection)
        except (TransportError, TimeoutError) as error:
            reason = "timed out" if isinstance(error, TimeoutError) else str(error)
            raise httpx.TransportError(reason) from error
        request = httpx.Request("GET", self.url + path)
        return httpx.Response(connection.status, content=bytes(page), request=request)

    def notify(self, notice: Notice, name: str) -> None:
        """Post an id in the background, so that a task being cancelled can do it."""
        self._notices.add(notice, name)

    async def _post_notice(self, path: str, body: Json) -> None:
        # A worker that cannot be told is not generating either.
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                connection = await repeated_if_stale(lambda: self.post(path, body, {}))
                try:
                    await connection.read(lambda _: False)
                finally:
                    self.release(connection)

    async def close(self) -> None:
        await self._notices.close(seconds=2)
        self._posts.close()
        self._polls.close()
        await self.control.aclose()


def _pieces(body: Json) -> list[bytes | memoryview]:
    """As JSON. A prompt may take megabytes, so it is not copied for each of a request's choices."""
    ready = {name: value for name, value in body.items() if type(value) is Raw}
    rest = json.encode({name: value for name, value in body.items() if name not in ready})
    pieces: list[bytes | memoryview] = [rest[:-1]]
    for name, value in ready.items():
        pieces += b',"%b":' % name.encode(), memoryview(value)
    return [*pieces, b"}"]


def _lines(headers: Mapping[str, str]) -> str:
    if not all(value.isprintable() for value in headers.values()):
        raise ValueError("a header's value must be one line of text")
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
