"""Decides which work is too long for the event loop, and runs it on a thread."""

from __future__ import annotations

import asyncio
import heapq
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from gateway.core.params import SamplingParams
from gateway.core.request import Usage

T = TypeVar("T")

THREADS = 2  # Few, because the event loop waits its turn for the interpreter behind each one.
LARGE_BYTES = 1 << 20  # Only one job above this runs at a time, which keeps a thread for the rest.
_BYTES_A_SECOND = (
    100_000  # A job lets smaller ones pass for as long as its size takes at this rate.
)


def slow_to_decode(size: int) -> bool:
    """Whether decoding this many bytes needs a thread. A megabyte takes 1 to 20 ms."""
    return size > 1 << 20


def slow_to_render(size: int) -> bool:
    """Whether work on each token of this many bytes costs more than handing it to a thread."""
    return size > 16_384


def slow_to_encode(usage: Usage, params: SamplingParams) -> bool:
    """Whether encoding a finished reply needs a thread."""
    return usage.output > (20_000 if params.top_logprobs is None else 100)


@dataclass(order=True)
class _Job:
    due: float
    is_large: bool = field(compare=False)
    work: Callable[[], Any] | None = field(compare=False)
    result: asyncio.Future[Any] = field(compare=False)

    def run(self) -> None:
        """Do the work, unless it was cancelled, and have the event loop wake whoever waits."""
        work = self.work
        if work is None:
            return
        try:
            settle = partial(self.result.set_result, work())
        except Exception as error:
            settle = partial(self.result.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed.
            self.result.get_loop().call_soon_threadsafe(self._unless_cancelled, settle)

    def _unless_cancelled(self, settle: Callable[[], None]) -> None:
        if not self.result.cancelled():
            settle()


class _Scheduler:
    """Runs jobs on a few threads. Keys take turns, and a key's small jobs pass its large ones."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "offload")
        self._queues: dict[tuple[str, bool], list[_Job]] = {}  # A heap for each key and size.
        self._large_is_running = False
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Any], size: int, owner: str) -> _Job:
        result = asyncio.get_running_loop().create_future()
        job = _Job(monotonic() + size / _BYTES_A_SECOND, size > LARGE_BYTES, work, result)
        with self._lock:
            heapq.heappush(self._queues.setdefault((owner, job.is_large), []), job)
        self._threads.submit(self._run_all)
        return job

    def _run_all(self) -> None:
        while job := self._next():
            job.run()
            if job.is_large:
                self._large_is_running = False

    def _next(self) -> _Job | None:
        with self._lock:
            for name, queue in self._queues.items():
                if not (queue[0].is_large and self._large_is_running):
                    job = heapq.heappop(queue)
                    if job.is_large:
                        self._large_is_running = True
                    del self._queues[name]
                    if queue:
                        self._queues[name] = queue  # At the back.
                    return job
        return None


_scheduler = _Scheduler()


async def offload(work: Callable[[], T], size: int = 0, owner: str = "") -> T:
    """Run `work` on a thread. `size` is in bytes of input. If cancelled in time, it never runs."""
    job = _scheduler.submit(partial(copy_context().run, work), size, owner)
    try:
        result: T = await job.result
    finally:
        job.work = None  # It holds the request, and a cancelled job stays in its queue for a while.
    return result


async def maybe_offload(work: Callable[[], T], heavy: bool) -> T:
    """The result of `work`, which runs on a thread if it is heavy."""
    return await offload(work) if heavy else work()
