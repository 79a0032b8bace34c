"""Runs a job on a worker. Every API, streamed or not, comes through here."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct

from gateway.engines.engine import Attempt, Engine
from gateway.errors import too_long
from gateway.fleet.worker import Worker
from gateway.model import Job
from gateway.reply import Reply
from parsers.events import Event

Emit = Callable[[int, list[Event]], Awaitable[None]]
"""Takes a choice's index and its next events. The first call shows that the worker agreed."""


class Usage(Struct):
    prompt: int
    cached: int = 0
    output: int = 0
    reasoning: int = 0


async def generate(job: Job, worker: Worker, emit: Emit) -> Usage:
    """Cancel this, at any stage, to stop the worker."""
    engine = worker.usable_engine()
    limit = _output_limit(job, engine.window or job.model.window)
    usage = Usage(job.prompt.length)
    if job.options.choices == 1:
        await _choice(job, engine, 0, limit, emit, usage)
    else:
        async with asyncio.TaskGroup() as group:
            for index in range(job.options.choices):
                group.create_task(_choice(job, engine, index, limit, emit, usage))
    return usage


def _output_limit(job: Job, window: int | None) -> int:
    """Agents ask for a whole window of output, so a limit that does not fit is lowered."""
    length, asked = job.prompt.length, job.options.max_tokens
    if window is None:
        return asked or 32_768
    if length >= window:
        raise too_long(f"{length} tokens > {window if length > window else window - 1} maximum")
    return min(asked or window, window - length)


async def _choice(
    job: Job, engine: Engine, index: int, limit: int, emit: Emit, usage: Usage
) -> None:
    seed = job.options.seed
    if seed is not None:  # Choices must differ, and engines take 64 bits with a sign.
        seed = (seed + index) % 2**63
    attempt = Attempt(job.prompt, job.options, limit, job.model.output.stop_ids, seed, job.tags)
    reply = Reply(job)
    async with engine.stream(attempt) as stream:
        while not (stream.finish or reply.stopped):
            ids = await stream.read()
            await emit(index, reply.feed(ids, stream.logprobs))
        await stream.settle()
    await emit(index, reply.finish(cut=stream.finish == "length"))
    usage.output += reply.tokens
    usage.reasoning += reply.parser.reasoning_tokens
    if index == 0:  # The prompt is counted once.
        usage.cached = stream.cached_tokens or 0
