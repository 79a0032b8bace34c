"""One worker: which engine it runs, whether it is ready, and how busy it is."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Literal

import httpx

from gateway.engines.connection import Connection
from gateway.engines.detect import detect
from gateway.engines.engine import Engine
from gateway.errors import SetupError
from gateway.fleet.breaker import Breaker
from gateway.fleet.routing import Place

log = logging.getLogger(__name__)

READY_CHECK_SECONDS = 2.0
WAITING_CHECK_SECONDS = 0.25

State = Literal["ready", "unready", "tripped", "draining"]


class Rank(Place):
    def __init__(self, worker: Worker, number: int | None) -> None:
        super().__init__(f"{worker.url}#{number or 0}")
        self.worker = worker
        self.number = number  # None if the worker has only one.


class Worker:
    def __init__(self, connection: Connection) -> None:
        self.url = connection.url
        self.engine: Engine | None = None
        self.ranks: list[Rank] = []
        self.breaker = Breaker()
        self.ready = False
        self.draining = False
        self.in_flight = 0
        self.failures = 0
        self.connection = connection
        self._news = ""

    @property
    def state(self) -> State:
        if self.draining:
            return "draining"
        if not self.ready:
            return "unready"
        return "tripped" if self.breaker.tripped else "ready"

    async def watch(self, wants_loads: Callable[[], bool]) -> None:
        """Check on the worker until it has drained."""
        while not self.draining or self.in_flight:
            await self._check(wants_loads())
            await asyncio.sleep(READY_CHECK_SECONDS if self.ready else WAITING_CHECK_SECONDS)

    async def _check(self, wants_loads: bool) -> None:
        try:
            # A worker that was away may be back as another engine, or with other flags.
            engine = self.engine if self.ready and self.engine else await detect(self.connection)
            (await self.connection.control.get(engine.ready_path)).raise_for_status()
            self._adopt(engine)
            self._report(True, f"is ready: {engine.name}, window {engine.window or 'not stated'}")
            if wants_loads:
                for rank, load in zip(self.ranks, await engine.loads() or (), strict=False):
                    rank.report(load)
        except httpx.HTTPStatusError as error:
            self._report(False, f"is not ready: it answers {error.response.status_code}")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            advice = "Waiting for it; if it is up, check --backend"
            self._report(False, f"does not answer ({str(error) or type(error).__name__}). {advice}")
        except SetupError as error:
            self._report(False, f"cannot be used: {error}")

    def _adopt(self, engine: Engine) -> None:
        self.engine = engine
        if len(self.ranks) != engine.ranks:
            numbers = range(engine.ranks) if engine.ranks > 1 else [None]
            self.ranks = [Rank(self, number) for number in numbers]

    def _report(self, ready: bool, news: str) -> None:
        self.ready = ready
        if news != self._news:
            self._news = news
            log.log(logging.INFO if ready else logging.WARNING, "Worker %s %s.", self.url, news)
