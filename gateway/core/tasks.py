"""Ends background tasks."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

CLEAN_UP_SECONDS = 3.0  # Longer than a worker's last aborts are given.


async def stop_tasks(tasks: Iterable[asyncio.Task[None]]) -> None:
    """Cancel tasks, and wait until they have ended.

    A library may swallow a cancellation, as anyio 4.12 does while it connects. A task that
    polls would then go on for ever, so one that outlasts its time to clean up is cancelled again.
    """
    running = set(tasks)
    while running:
        for task in running:
            task.cancel()
        _, running = await asyncio.wait(running, timeout=CLEAN_UP_SECONDS)
