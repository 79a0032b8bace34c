"""Runs a job on a pool. Every API, streamed or not, comes through here.

A reply is a loop of attempts, and its parser outlives each one. When a worker dies, another is
given the prompt plus the ids so far.
"""

from __future__ import annotations

import asyncio
from array import array
from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from gateway.engines.connection import CONNECT_ERRORS
from gateway.engines.engine import Attempt
from gateway.errors import GatewayError, WorkerError, too_long
from gateway.fleet.pool import Pool
from gateway.fleet.worker import Rank, Worker
from gateway.metrics import ModelMetrics
from gateway.model import Job
from gateway.reply import Reply
from parsers.events import Event, Recovery
from renderers.conversation import Channel

Emit = Callable[[int, list[Event]], Awaitable[None]]
"""Takes a choice's index and its next events. The first call shows that a worker agreed."""


class Usage(Struct):
    prompt: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0


class Trip(Struct, kw_only=True):
    """One request's way through the fleet: what its caller wants, then what became of it."""

    began: float
    streamed: bool = False
    affinity: bytes = b""
    priority: int = 0
    cache_salt: str | None = None
    headers: Mapping[str, str] = {}
    tap: Callable[[Sequence[int]], None] | None = None  # Shown the ids, before their events go out.

    usage: Usage  # Kept up even if the reply fails, since the work was done.
    first_token_seconds: float | None = None
    worker: str | None = None
    failovers: int = 0


async def generate(job: Job, pool: Pool, metrics: ModelMetrics, trip: Trip, emit: Emit) -> Usage:
    """Cancel this, at any stage, to stop the workers."""
    limit = _output_limit(job, pool.window or job.model.window)
    pool.retries.earn()
    choices = [
        _Choice(job, pool, metrics, trip, at, limit, emit) for at in range(job.options.choices)
    ]
    if len(choices) == 1:
        await choices[0].run()
    else:
        async with asyncio.TaskGroup() as group:
            for choice in choices:
                group.create_task(choice.run())
    return trip.usage


def _output_limit(job: Job, window: int | None) -> int:
    """Agents ask for a whole window of output, so a limit that does not fit is lowered."""
    length, asked = job.prompt.length, job.options.max_tokens
    if window is None:
        return asked or 32_768
    if length >= window:
        raise too_long(f"{length} tokens > {window if length > window else window - 1} maximum")
    return min(asked or window, window - length)


class _Choice:
    def __init__(
        self,
        job: Job,
        pool: Pool,
        metrics: ModelMetrics,
        trip: Trip,
        index: int,
        limit: int,
        emit: Emit,
    ) -> None:
        self._job, self._pool, self._metrics, self._trip = job, pool, metrics, trip
        self._index, self._emit = index, emit
        seed = job.options.seed
        self._first = Attempt(
            job.prompt,
            job.options,
            limit,
            job.output.stop_ids,
            # Choices must differ, and engines take 64 bits with a sign.
            seed=None if seed is None else (seed + index) % 2**63,
            tags=job.tags,
            priority=trip.priority,
            cache_salt=trip.cache_salt,
            headers=trip.headers,
            stall_seconds=pool.settings.stall_seconds,
        )
        self._moves = 0
        self._begin()

    def _begin(self) -> None:
        self._reply = Reply(self._job)
        self._ids = array("I")
        # Under a grammar the reply may have to start again, so what need not go out yet is held.
        self._held: list[Event] | None = [] if self._job.grammar else None

    async def run(self) -> None:
        tried: set[Worker] = set()
        attempt, rank = self._first, self._pool.choose(self._trip.affinity)
        if rank is None:
            raise GatewayError(503, "No worker is ready yet. Try again soon.", code="not_ready")
        try:
            while True:
                tried.add(rank.worker)
                try:
                    cut = await self._attempt(rank, attempt)
                    break
                except GatewayError as error:
                    has_other = self._pool.choose(self._trip.affinity, tried) is not None
                    if not (self._may_go_on(error, rank.worker) and has_other):
                        raise
                    if (cut_already := self._ended()) is not None:
                        cut = cut_already
                        break
                    following = await self._next_attempt()
                    # Chosen last, so that the load is counted before any other request chooses.
                    other = self._pool.choose(self._trip.affinity, tried)
                    if following is None or other is None:
                        raise
                    attempt, rank = following, other
                    self._trip.failovers += 1
                    self._metrics.failed_over(resumed=bool(self._ids))
            await self._emit(self._index, (self._held or []) + self._reply.finish(cut))
        finally:
            self._trip.usage.output += self._reply.tokens
            self._trip.usage.reasoning += self._reply.parser.reasoning_tokens
            self._metrics.recovered(self._reply.parser.recoveries)

    async def _attempt(self, rank: Rank, attempt: Attempt) -> bool:
        """Whether the output limit ended the reply."""
        worker, reply, trip = rank.worker, self._reply, self._trip
        index, emit, all_ids, count_gap = (
            self._index,
            self._emit,
            self._ids,
            self._metrics.count_gap,
        )
        assert worker.engine
        trip.worker = worker.url
        has_whole_prompt = not all_ids
        stream = worker.engine.stream(replace(attempt, rank=rank.number))
        rank.ours += 1
        worker.in_flight += 1
        try:
            async with stream:
                last = 0.0
                while not (stream.finish or reply.stopped):
                    ids = await stream.read()
                    now = monotonic()
                    if last:
                        count_gap(now - last)
                    elif trip.first_token_seconds is None:
                        trip.first_token_seconds = now - trip.began
                        trip.usage.prompt = self._job.prompt.length
                    last = now
                    events = reply.feed(ids, stream.logprobs)
                    all_ids.extend(ids)
                    if trip.tap:
                        trip.tap(ids)
                    await emit(index, events if self._held is None else self._release(events))
                await stream.settle()
        finally:
            rank.ours -= 1
            worker.in_flight -= 1
            if index == 0 and has_whole_prompt:  # The prompt is counted once.
                trip.usage.cached = stream.cached_tokens or 0
        worker.breaker.succeeded()
        return stream.finish == "length"

    def _release(self, events: list[Event]) -> list[Event]:
        assert self._held is not None
        self._held += events
        if not self._trip.streamed or all(isinstance(event, Recovery) for event in events):
            return []
        events, self._held = self._held, None
        return events

    def _may_go_on(self, error: GatewayError, worker: Worker) -> bool:
        if not isinstance(error, WorkerError):
            return error.code == "overloaded" and self._pool.retries.spend()
        worker.breaker.failed()
        worker.failures += 1
        if isinstance(error.__cause__, CONNECT_ERRORS):  # The request never arrived.
            return True
        # It may be this request that kills workers, so it gets few more chances.
        self._moves += 1
        if self._moves > self._pool.settings.max_failovers:
            return False
        was_answered = not self._ids and error.__cause__ is None
        return not was_answered or self._pool.retries.spend()

    def _ended(self) -> bool | None:
        """Whether the limit cut the reply, if the worker died just after its last token."""
        if self._ids and self._ids[-1] in self._first.stop_ids and not self._job.options.ignore_eos:
            return False
        return True if len(self._ids) >= self._first.limit else None

    async def _next_attempt(self) -> Attempt | None:
        """None if the reply can neither go on nor start again."""
        first, job, done = self._first, self._job, len(self._ids)
        if not done:
            return first
        tags, parser = None, self._reply.parser
        content_is_free = not (
            job.conversation.forces_call or (job.grammar and job.grammar.json_content)
        )
        is_free = parser.in_free_text() and (parser.channel is Channel.REASONING or content_is_free)
        if job.grammar and parser.channel and is_free:
            tags = await asyncio.to_thread(job.model.tags, job.conversation, parser.channel)
        elif job.grammar and job.grammar.binding:
            # A fresh grammar here would begin a second value inside the first.
            if self._held is None:
                return None
            self._begin()
            return first
        options = replace(job.options, min_tokens=max(0, job.options.min_tokens - done))
        prompt = job.prompt.extended(self._ids.tolist())
        return replace(first, prompt=prompt, options=options, limit=first.limit - done, tags=tags)
