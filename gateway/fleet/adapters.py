"""The LoRA adapters that a model's workers list."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

from cachetools import FIFOCache

from gateway.fleet.worker import Worker

REFRESH_SECONDS = 1.0  # The longest that a request waits for the workers' lists.
_LISTINGS_A_SECOND = 100  # The most that requests for unknown names can make the gateway fetch.
_MOST_UNLOADED = 10_000  # A training run may load a new adapter at each step.


class Adapters:
    """The names of a pool's adapters.

    A name stays an adapter's once it is unloaded, so that no alias answers for it from the base
    weights. In a split, an adapter counts as loaded once both sides have it.
    """

    def __init__(self, *sides: Mapping[str, Worker]) -> None:
        self.loaded: frozenset[str] = frozenset()
        self._sides = sides
        self._unloaded: FIFOCache[str, None] = FIFOCache(_MOST_UNLOADED)
        self._refreshing = asyncio.Lock()
        self._refreshed_at = -math.inf

    def __contains__(self, name: str) -> bool:
        return name in self.loaded or name in self._unloaded

    def remember(self, name: str) -> None:
        """Count a name as an adapter's, though no worker may list it now."""
        self._unloaded[name] = None

    def update(self) -> None:
        """Take in a change to the workers, or to their lists."""
        by_side = [
            frozenset[str]().union(*(worker.adapters for worker in side.values()))
            for side in self._sides
        ]
        loaded = frozenset.intersection(*by_side)
        self._unloaded.update(dict.fromkeys(self.loaded - loaded))
        self.loaded = loaded

    async def refresh(self) -> None:
        """Read the workers' lists ahead of their next health checks. Callers share one reading."""
        asked_at = monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(REFRESH_SECONDS), self._refreshing:
                if self._refreshed_at > asked_at:
                    return
                ready = [w for side in self._sides for w in side.values() if w.ready]
                due = self._refreshed_at + len(ready) / _LISTINGS_A_SECOND
                await asyncio.sleep(due - monotonic())
                self._refreshed_at = monotonic()
                await asyncio.gather(*(worker.read_adapters() for worker in ready))
