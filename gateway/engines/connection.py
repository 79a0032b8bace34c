"""The HTTP clients for one worker."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress

import aiohttp
import httpx

CONNECT_SECONDS = 5
IDLE_SECONDS = 3  # Both engines close an idle connection after 5.


class Connection:
    """Token streams go through aiohttp, at half the CPU for each token; the rest through httpx."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url
        headers = {"authorization": f"Bearer {key}"} if key else {}
        tls = ssl.create_default_context()
        self.streams = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=tls),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            headers=headers | {"content-type": "application/json"},
            skip_auto_headers=("accept-encoding",),  # A compressing proxy would hold tokens back.
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.control = httpx.AsyncClient(
            base_url=url,
            headers=headers,
            timeout=httpx.Timeout(10, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS),
            verify=tls,
            trust_env=False,  # Like the streams, which use no proxy.
        )
        self._notices: set[asyncio.Task[None]] = set()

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
