"""Keeps in the store the names of adapters that an alias would otherwise answer for.

A gateway that starts after an adapter was unloaded, or while its workers are down, cannot learn of
it from the workers. An alias that matches its name would then answer from the base weights.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

from gateway.catalog import Catalog, Served
from gateway.core.tasks import stop_tasks
from gateway.store.base import StoreError
from gateway.store.responses import ResponseStore

START_SECONDS = 2.0  # How long start-up waits for the names, which are then read behind it.
CHECK_SECONDS = 1.0
RETRY_SECONDS = 15.0
RENEW_SECONDS = 3600.0  # A name expires as a response does, unless its adapter is still loaded.


class AdapterNames:
    """Restores the stored names at start-up, and then stores new ones."""

    def __init__(self, catalog: Catalog, store: ResponseStore) -> None:
        self._catalog = catalog
        self._store = store
        self._restored = asyncio.Event()
        self._kept: dict[str, frozenset[str]] = {}  # By the model's name.
        self._renew_at = 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_up())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._restored.wait(), START_SECONDS)
            yield
        finally:
            await stop_tasks([task])

    async def _keep_up(self) -> None:
        while True:
            try:
                if not self._restored.is_set():
                    await self._restore()
                await self._keep_new()
            except StoreError:
                await asyncio.sleep(RETRY_SECONDS)  # Each failure is logged.
            await asyncio.sleep(CHECK_SECONDS)

    async def _restore(self) -> None:
        for entry in await self._store.adapter_names():
            model, adapter, _ = json.loads(entry)
            served = self._catalog.by_name.get(model)
            if served and self._entry(served, adapter) == entry:
                served.pool.adapters.remember(adapter)
        self._restored.set()

    async def _keep_new(self) -> None:
        if monotonic() >= self._renew_at:
            self._renew_at = monotonic() + RENEW_SECONDS
            self._kept.clear()
        for served in self._catalog.models:
            loaded = served.pool.adapters.loaded
            new = loaded - self._kept.get(served.model.name, frozenset())
            entries = list(filter(None, (self._entry(served, adapter) for adapter in new)))
            if entries:
                await self._store.keep_adapter_names(entries)
            self._kept[served.model.name] = loaded

    def _entry(self, served: Served, adapter: str) -> str | None:
        """It names the alias too, so that one which is added later, on purpose, does answer."""
        alias = self._catalog.alias_matching(served, adapter)
        return json.dumps([served.model.name, adapter, alias]) if alias else None
