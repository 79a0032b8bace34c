"""Stored responses in Valkey or Redis, which replicas share. `valkey_scripts` has the layout."""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.exceptions import ResponseError

from gateway.store import valkey_scripts as scripts
from gateway.store.base import (
    RESERVATION_SECONDS,
    ChainName,
    Chains,
    Stored,
    StoreError,
    Usage,
    check_format,
)
from gateway.store.valkey_client import ValkeyClient, milliseconds

log = logging.getLogger(__name__)

FORMAT = 2  # The ledgers are extra, so a replica of 0.3.0 can still read every response.
# Segments expire on a grid, so a conversation's older ones are renewed once a step, not each turn.
STEPS_IN_A_LIFE = 100
START_SECONDS = 1  # How long start-up waits for the first survey, which then goes on behind it.
SURVEY_SECONDS = 3600  # It is repeated, since replicas of an earlier release may still be writing.
RETRY_SECONDS = 15
_TIP_FIELDS = {"history": "tip", "echo": "echo", None: ""}


class ValkeyStore:
    """A Backend in Valkey or Redis. It leaves `turn_room` bytes of the server for turn memory."""

    def __init__(
        self, client: ValkeyClient, seconds: float, limit: int | None = None, turn_room: int = 0
    ) -> None:
        self._client = client
        self._life = milliseconds(seconds)
        self._step = milliseconds(seconds / STEPS_IN_A_LIFE)
        self._limit = limit or 0
        self._turn_room = turn_room

        def script(body: str) -> Any:
            return client.script(scripts.PRELUDE + body)

        self._known_hashes = script(scripts.KNOWN_HASHES)
        self._reserve = script(scripts.RESERVE)
        self._release = script(scripts.RELEASE)
        self._save = script(scripts.SAVE)
        self._load = script(scripts.LOAD)
        self._size = script(scripts.SIZE)
        self._still_stored = script(scripts.STILL_STORED)
        self._delete = script(scripts.DELETE)
        self._link = script(scripts.LINK)
        self._former_owners = script(scripts.FORMER_OWNERS)
        self._keep_adapter_names = script(scripts.KEEP_ADAPTER_NAMES)
        self._adapter_names = script(scripts.ADAPTER_NAMES)
        self._count = script(scripts.COUNT)

    @property
    def failures(self) -> int:
        return self._client.failures

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        surveyed = asyncio.Event()
        surveying = asyncio.create_task(self._keep_surveying(surveyed))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(surveyed.wait(), START_SECONDS)
            yield
        finally:
            surveying.cancel()
            await self._client.redis.aclose()

    async def usage(self, owner: str, share: float) -> Usage:
        async with self._client.required():
            return await self._usage_with(owner, "", 0, share)

    async def reserve(
        self, owner: str, name: str, chains: Chains, record_bytes: int, share: float
    ) -> Usage:
        async with self._client.required():
            in_history, in_echo = await self._known(chains)
            size = chains.history.size_after(in_history) + chains.echo.size_after(in_echo)
            return await self._usage_with(owner, name, record_bytes + size, share)

    async def release(self, responses: Collection[tuple[str, str]]) -> None:
        async with self._client.required():
            await self._release(*itertools.chain.from_iterable(responses))

    async def save(self, owner: str, name: str, record: bytes, chains: Chains) -> None:
        history, echo = chains

        async def save_after(in_history: int, in_echo: int) -> Any:
            values = owner, name, FORMAT, record, history.tip, echo.tip, self._life, self._step
            segments = *history.segments(in_history), *echo.segments(in_echo)
            fields = [field for segment in segments for field in segment]
            return await self._save(*values, *fields)

        async with self._client.required():
            if not await save_after(*await self._known(chains)):
                await save_after(0, 0)  # A segment was deleted or evicted since.

    async def load(self, owner: str, name: str, chain: ChainName | None) -> Stored | None:
        async with self._client.required():
            found = await self._load(owner, name, _TIP_FIELDS[chain])
        if not found:
            return None
        check_format(int(found[0]), FORMAT)
        return Stored(found[1], found[:1:-1])

    async def size(self, owner: str, name: str) -> int | None:
        async with self._client.required():
            size: int | None = await self._size(owner, name)
        return size

    async def still_stored(self, owner: str, names: Collection[str]) -> set[str]:
        async with self._client.optional():
            return set(itertools.compress(names, await self._still_stored(owner, *names)))

    async def delete(self, owner: str, name: str) -> bool:
        async with self._client.required():
            return bool(await self._delete(owner, name))

    async def link(self, pairs: Collection[tuple[str, str]]) -> None:
        async with self._client.required():
            await self._link(self._life, *itertools.chain.from_iterable(pairs))

    async def former_owners(self, owner: str) -> list[str]:
        async with self._client.required():
            return [former.decode() for former in await self._former_owners(owner)]

    async def keep_adapter_names(self, entries: Collection[str]) -> None:
        async with self._client.required():
            await self._keep_adapter_names(self._life, *entries)

    async def adapter_names(self) -> list[str]:
        async with self._client.required():
            return [entry.decode() for entry in await self._adapter_names()]

    async def _known(self, chains: Chains) -> list[int]:
        """How many of each chain's first values are stored already."""
        return list(await self._known_hashes(*("".join(each.prefix_hashes) for each in chains)))

    async def _usage_with(self, owner: str, name: str, size: int, share: float) -> Usage:
        life = milliseconds(RESERVATION_SECONDS)
        values = owner, name, size, life, share, self._limit, self._turn_room
        return Usage(*(math.inf if n < 0 else n for n in await self._reserve(*values)))

    async def _keep_surveying(self, surveyed: asyncio.Event) -> None:
        """Check the server's settings, and charge the responses that no ledger has yet."""
        while True:
            pause = RETRY_SECONDS
            with suppress(StoreError):
                await self._check_server()
                cursor = b""
                while cursor != b"0":
                    async with self._client.required():
                        cursor = await self._count(cursor or 0, self._step)
                pause = SURVEY_SECONDS
            surveyed.set()
            await asyncio.sleep(pause)

    async def _check_server(self) -> None:
        async with self._client.required():
            try:
                info = await self._client.redis.info()
            except ResponseError:
                log.warning("The store (--store) refuses INFO, so only --store-mb limits its use.")
                return
        if info.get("cluster_enabled"):
            self._client.failures += 1
            log.error(
                "The store (--store) runs in cluster mode, which is not supported. Give the "
                "address of a server that has `cluster-enabled no`."
            )
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            log.warning("The store (--store) may evict responses. Set maxmemory-policy noeviction.")
