"""One worker: which engine it runs, and whether it is ready."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from gateway.engines.connection import Connection
from gateway.engines.detect import detect
from gateway.engines.engine import Engine
from gateway.errors import GatewayError, SetupError

log = logging.getLogger(__name__)

READY_CHECK_SECONDS = 2.0
WAITING_CHECK_SECONDS = 0.25


class Worker:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url
        self.ready = False
        self.engine: Engine | None = None
        self._key = key
        self._news = ""

    def usable_engine(self) -> Engine:
        """A busy worker can miss a health check, so once it has been seen it is always tried."""
        if self.engine is None:
            raise GatewayError(
                503, "The worker is not ready yet. Try again soon.", code="not_ready"
            )
        return self.engine

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        connection = Connection(self.url, self._key)
        watch = asyncio.create_task(self._watch(connection))
        try:
            yield
        finally:
            watch.cancel()
            await connection.close()

    async def _watch(self, connection: Connection) -> None:
        while True:
            try:
                await self._check(connection)
            except httpx.HTTPStatusError as error:
                self._report(False, f"is not ready: it answers {error.response.status_code}")
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                advice = "Waiting for it; if it is up, check --backend"
                self._report(False, f"does not answer ({type(error).__name__}). {advice}")
            except SetupError as error:
                self._report(False, f"cannot be used: {error}")
            await asyncio.sleep(READY_CHECK_SECONDS if self.ready else WAITING_CHECK_SECONDS)

    async def _check(self, connection: Connection) -> None:
        # A worker that was away may be back as another engine, or with other flags.
        engine = self.engine if self.ready and self.engine else await detect(connection)
        (await connection.control.get(engine.ready_path)).raise_for_status()
        self.engine = engine
        self._report(True, f"is ready: {engine.name}, window {engine.window or 'not stated'}")

    def _report(self, ready: bool, news: str) -> None:
        self.ready = ready
        if news != self._news:
            self._news = news
            log.log(logging.INFO if ready else logging.WARNING, "Worker %s %s.", self.url, news)
