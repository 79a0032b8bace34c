"""The workers of one model."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager

from gateway.engines.connection import Connection
from gateway.fleet.breaker import RetryBudget
from gateway.fleet.routing import by_prefix, least_loaded
from gateway.fleet.worker import Rank, Worker
from gateway.settings import PoolSettings
from gateway.tls import client_context

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, settings: PoolSettings) -> None:
        self.settings = settings
        self.workers: dict[str, Worker] = {}
        self.retries = RetryBudget()
        self._policy = by_prefix if settings.routing == "prefix" else least_loaded
        self._tls = client_context(settings)
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        return any(worker.ready and not worker.draining for worker in self.workers.values())

    @property
    def window(self) -> int | None:
        """The smallest, so that a reply can move to any of them."""
        engines = (worker.engine for worker in self.workers.values() if not worker.draining)
        return min((engine.window for engine in engines if engine and engine.window), default=None)

    @property
    def has_choice(self) -> bool:
        return len(self.workers) > 1 or any(len(w.ranks) > 1 for w in self.workers.values())

    def choose(self, affinity: bytes, tried: Collection[Worker] = ()) -> Rank | None:
        """A busy worker can miss health checks, so with none in good state any is tried."""
        known = [w for w in self.workers.values() if not (w.draining or w in tried) and w.engine]
        usable = [worker for worker in known if worker.state == "ready"] or known
        ranks = [rank for worker in usable for rank in worker.ranks]
        return self._policy(ranks, affinity) if len(ranks) > 1 else next(iter(ranks), None)

    def update(self, urls: set[str]) -> None:
        """Workers that are no longer listed finish their replies, and get no more."""
        settings = self.settings
        for url, worker in self.workers.items():
            if url not in urls and not worker.draining:
                log.info("Worker %s is no longer listed, and drains.", url)
            worker.draining = url not in urls
        for url in sorted(urls - self.workers.keys()):
            connection = Connection(
                url, settings.backend_api_key, self._tls, settings.connect_seconds
            )
            self.workers[url] = Worker(connection)
            self._start(self._keep(self.workers[url]))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        listed = set(self.settings.backend)
        self.update(listed)
        if service := self.settings.kubernetes_service:
            from gateway.fleet.kubernetes import watch_service  # Its client is slow to import.

            scheme = "https" if self._tls else "http"
            self._start(watch_service(service, scheme, lambda found: self.update(listed | found)))
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep(self, worker: Worker) -> None:
        try:
            await worker.watch(wants_loads=lambda: self.has_choice)
            del self.workers[worker.url]
        finally:
            await worker.connection.close()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
