"""The workers of one model."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Collection, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from time import monotonic

from gateway.config.settings import PoolSettings
from gateway.config.tls import client_context
from gateway.core.affinity import Affinity
from gateway.core.tasks import stop_tasks
from gateway.engines.base import ImageSupport, Role
from gateway.engines.registry import Proxied
from gateway.engines.transport.client import WorkerClient
from gateway.fleet.adapters import Adapters
from gateway.fleet.health import Health, judge
from gateway.fleet.kubernetes import watch_service
from gateway.fleet.retry_budget import RetryBudget
from gateway.fleet.routing import PrefixRouter, least_loaded
from gateway.fleet.worker import Rank, Worker

log = logging.getLogger(__name__)

FIRST_CHECK_SECONDS = 5
LOST_SECONDS = 20  # Unready for this long, a worker loses its requests that have no token yet.
JUDGE_SECONDS = 1.0  # How often waiting attempts are looked at, or more often if stalls are short.
STALLS_BEFORE_A_TOKEN = 10  # A queue and a prefill may take this many times `stall_seconds`.


class Pool:
    """The workers of one model. It checks their health, and chooses among them."""

    def __init__(self, settings: PoolSettings, served_name: str, role: Role = None) -> None:
        self.settings = settings
        self.role = role
        self.workers: dict[str, Worker] = {}
        self.adapters = Adapters(self.workers)
        self.retries = RetryBudget()
        follows_prefixes = settings.routing == "prefix" and not settings.embeds
        self._policy = PrefixRouter() if follows_prefixes else least_loaded
        self._stall_seconds = settings.stall_seconds or math.inf
        self._proxied = Proxied.from_settings(settings, served_name)
        self._tls = client_context(settings)
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def sides(self) -> Sequence[Pool]:
        """All the pools that serve the model."""
        return (self,)

    @property
    def ready(self) -> bool:
        return any(worker.ready and not worker.draining for worker in self.workers.values())

    @property
    def max_model_len(self) -> int | None:
        """The smallest context window among the workers, so that a reply can move to any."""
        engines = (worker.engine for worker in self.candidates())
        return min(
            (engine.max_model_len for engine in engines if engine and engine.max_model_len),
            default=None,
        )

    @property
    def prompt_margin(self) -> int:
        """The tokens of the context window that a prompt must leave free, on any worker."""
        engines = (worker.engine for side in self.sides for worker in side.workers.values())
        return max((engine.prompt_margin for engine in engines if engine), default=1)

    @property
    def image_support(self) -> ImageSupport:
        """The least support among the workers that take images, so that a reply can move to any."""
        engines = (worker.engine for worker in self.workers.values() if not worker.draining)
        known = [engine.image_support for engine in engines if engine]
        return min(
            filter(None, known), default=ImageSupport.NONE if known else ImageSupport.BY_TEXT
        )

    def without_images(self) -> set[Worker]:
        """The workers that take no images."""
        return {w for w in self.workers.values() if w.engine and not w.engine.image_support}

    @property
    def has_choice(self) -> bool:
        return len(self.workers) > 1 or any(len(w.ranks) > 1 for w in self.workers.values())

    def candidates(self, tried: Collection[Worker] = ()) -> list[Worker]:
        """The workers to choose from. A busy one can miss health checks, so it is a last resort."""
        known = [w for w in self.workers.values() if w.engine and not (w.draining or w.is_unusable)]
        untried = [worker for worker in known if worker not in tried] if tried else known
        ready = [worker for worker in untried if worker.ready]
        if not (ready or any(worker.ready for worker in known)):
            return untried
        return [worker for worker in ready if not worker.health.is_ejected] or ready

    def choose(self, affinity: Affinity, tried: Collection[Worker] = ()) -> Rank | None:
        ranks = [rank for worker in self.candidates(tried) for rank in worker.ranks]
        return self._policy(ranks, affinity) if len(ranks) > 1 else next(iter(ranks), None)

    def judge(self) -> None:
        """Eject the workers that do far worse than their peers, and put back any that do not."""
        peers = [worker for worker in self.workers.values() if worker.ready and not worker.draining]
        judge([worker.health for worker in peers])
        for worker in peers:
            worker.recover_in_background()

    def update(self, urls: set[str]) -> None:
        """Set the list of workers. Those that left it finish their replies, and get no more."""
        settings = self.settings
        for url, worker in self.workers.items():
            if url not in urls and not worker.draining:
                log.info("Worker %s is no longer listed, and drains.", url)
            worker.draining = url not in urls
        for url in sorted(urls - self.workers.keys()):
            client = WorkerClient(
                url, settings.backend_api_key, self._tls, settings.connect_seconds
            )
            health = Health(self._stall_seconds)
            self.workers[url] = Worker(
                client,
                health,
                settings.has_built_in_worker,
                self._proxied,
                self.role,
                settings.embeds,
            )
            self.workers[url].on_adapters = self.adapters.update
            self._start(self._keep(self.workers[url]))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        listed, service = self.settings.workers_of(self.role)
        self.update(listed)
        self._start(self._watch_waiting())
        if service:
            scheme = "https" if self._tls else "http"
            self._start(watch_service(service, scheme, lambda found: self.update(listed | found)))
        try:
            # Not every balancer asks /ready, so see to the workers that are up before serving.
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_CHECK_SECONDS):
                    for worker in list(self.workers.values()):
                        await worker.checked.wait()
            yield
        finally:
            await stop_tasks(self._tasks)

    async def _keep(self, worker: Worker) -> None:
        try:
            while not worker.draining or worker.in_flight:
                await worker.check(wants_loads=self.has_choice)
                await worker.pause()
            del self.workers[worker.url]
            self.adapters.update()
        finally:
            await worker.close()

    async def _watch_waiting(self) -> None:
        """Look after attempts with no token yet. Health checks can be slow, so this runs apart."""
        while True:
            await asyncio.sleep(min(JUDGE_SECONDS, self._stall_seconds / 16))
            for worker in self.workers.values():
                if worker.in_flight > len(worker.health.waiting):  # Those would end if it stalled.
                    worker.health.served()
                worker.health.find_overdue()
            self.judge()
            for worker in self.workers.values():
                worker.health.give_up_waiting(self._first_token_timeout(worker))

    def _first_token_timeout(self, worker: Worker) -> float:
        """How long to wait for a first token. An engine that hangs may still pass health checks."""
        stall = self._stall_seconds
        unready_for = 0 if worker.ready else monotonic() - worker.ready_at
        if self.ready and unready_for > min(LOST_SECONDS, stall):
            return 0
        return stall if unready_for > stall else STALLS_BEFORE_A_TOKEN * stall

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
