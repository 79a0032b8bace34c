"""The HTTP clients for one worker."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import aiohttp
import httpx

IDLE_SECONDS = 3  # The engines close an idle connection after 5.
CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_default_tls = cache(ssl.create_default_context)  # Making one reads every system certificate.


class StaleConnectionError(aiohttp.ClientConnectionError):
    """A pooled connection broke before any answer. Most often the worker had just closed it."""


async def _note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx["pooled"] = True


class Connection:
    """Token streams go through aiohttp, at half the CPU for each token; the rest through httpx."""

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
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        self.streams = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=tls),
            timeout=aiohttp.ClientTimeout(total=None, connect=connect_seconds),
            headers=headers | {"content-type": "application/json"},
            skip_auto_headers=("accept-encoding",),  # A compressing proxy would hold tokens back.
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[reuse],
        )
        self.control = httpx.AsyncClient(
            base_url=url,
            headers=headers,
            timeout=httpx.Timeout(10, connect=connect_seconds),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS),
            verify=tls,
            trust_env=False,  # Like the streams, which use no proxy.
        )
        self._notices: set[asyncio.Task[None]] = set()

    async def open_stream(
        self, path: str, body: bytes, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        seen = {"pooled": False}
        try:
            return await self.streams.post(
                self.url + path,
                data=body,
                headers=headers,
                allow_redirects=False,
                trace_request_ctx=seen,
            )
        except aiohttp.ClientConnectionError as error:
            if seen["pooled"]:
                raise StaleConnectionError from error
            raise

    def notify(self, path: str, body: object) -> None:
        """Post in the background, so that a task being cancelled can do it."""
        task = asyncio.create_task(self._post(path, body))
        self._notices.add(task)
        task.add_done_callback(self._notices.discard)

    async def _post(self, path: str, body: object) -> None:
        with suppress(httpx.HTTPError):  # A worker that cannot be told is not generating either.
            await self.control.post(path, json=body)

    async def close(self) -> None:
        if self._notices:
            await asyncio.wait(self._notices, timeout=2)
        await self.streams.close()
        await self.control.aclose()
