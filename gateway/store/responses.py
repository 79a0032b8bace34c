"""The one way to stored responses. It decides whose they are and whether there is room for more."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic
from typing import Protocol, TypeVar

from gateway.errors import GatewayError
from gateway.store.base import Backend, ChainName, Chains, Stored, StoreError, Usage

T = TypeVar("T")

RECORD_BYTES = 16_384  # What is reserved for a reply, since its length is not known beforehand.
OVERRUN = 17 / 16  # Longer replies are stored until they have taken use this far past a limit.
UPKEEP_SECONDS = 1.0
MEASURE_SECONDS = 15.0  # While this replica changes nothing.
RELINK_SECONDS = 3600.0  # In Valkey, links expire unless they are renewed.


class Keys(Protocol):
    """What the store needs to know about the API keys."""

    has_several_owners: bool
    former_owners: set[tuple[str, str]]  # A name's owner, with that of a secret that it has had.

    def refresh(self) -> None: ...


class ResponseStore:
    """Stored responses, in any backend. Every method raises StoreError if that cannot be used.

    Room is reserved before a reply is generated, and nothing is ever evicted to make room.
    """

    def __init__(self, backend: Backend, keys: Keys, key_share: float) -> None:
        self.usage = Usage(0, math.inf, 0, math.inf)
        """As it was last measured."""
        self._backend = backend
        self._keys = keys
        self._key_share = key_share
        self._refusals = {"full": 0, "key_share": 0}
        self._reserved: set[tuple[str, str]] = set()
        self._abandoned: set[tuple[str, str]] = set()
        self._linked: set[tuple[str, str]] = set()
        self._relink_at = 0.0
        self._measure_at = 0.0

    @property
    def failures(self) -> dict[str, int]:
        """How many operations have failed or been refused, by cause."""
        return {"error": self._backend.failures} | self._refusals

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """The context that encloses all use. Entering it needs no working backend."""
        async with self._backend.opened():
            upkeep = asyncio.create_task(self._keep_up())
            try:
                yield
            finally:
                upkeep.cancel()
                with suppress(StoreError):
                    await self._write_pending()

    @contextmanager
    def releasing(self, owner: str, name: str) -> Iterator[None]:
        """Encloses `reserve` and `save`, and gives the room back if the response is not saved."""
        try:
            yield
        finally:
            if (owner, name) in self._reserved:
                self._reserved.remove((owner, name))
                self._abandoned.add((owner, name))

    async def reserve(self, owner: str, name: str, chains: Chains) -> None:
        """Set room aside for a response, or raise an error that says which limit is in the way."""
        await self._write_pending()
        self._reserved.add((owner, name))  # Beforehand, as the request may be cancelled meanwhile.
        try:
            self._check(await self._backend.reserve(owner, name, chains, RECORD_BYTES, self._share))
        except GatewayError:
            self._reserved.remove((owner, name))
            raise

    async def save(self, owner: str, name: str, record: bytes, chains: Chains) -> None:
        if len(record) > RECORD_BYTES:
            self._check(await self._backend.usage(owner, self._share), OVERRUN)
        await self._backend.save(owner, name, record, chains)
        self._reserved.discard((owner, name))
        self._measure_at = 0

    async def load(self, owner: str, name: str, chain: ChainName | None) -> Stored | None:
        return await self._find(owner, lambda each: self._backend.load(each, name, chain))

    async def size(self, owner: str, name: str) -> int | None:
        """The bytes of a response's record and chains, which are not read. None if it is gone."""
        return await self._find(owner, lambda each: self._backend.size(each, name))

    async def delete(self, owner: str, name: str) -> bool:
        """Remove a response, and the segments that no other needs. False if there was none."""
        found = await self._find(owner, lambda each: self._backend.delete(each, name))
        self._measure_at = 0
        return bool(found)

    async def still_stored(self, owner: str, names: Collection[str]) -> set[str]:
        """Those of an owner's responses that have neither expired nor been deleted."""
        return await self._backend.still_stored(owner, names)

    async def keep_adapter_names(self, entries: Collection[str]) -> None:
        await self._backend.keep_adapter_names(entries)

    async def adapter_names(self) -> list[str]:
        return await self._backend.adapter_names()

    @property
    def _share(self) -> float:
        return self._key_share if self._keys.has_several_owners else 1

    def _check(self, usage: Usage, margin: float = 1) -> None:
        advice = "Delete stored responses, or send store: false."
        if self._share < 1 and usage.owned > usage.owned_limit * margin:
            self._refusals["key_share"] += 1
            limit = f"its share of the response store, which is {usage.owned_limit / 2**20:.1f} MB"
            message = f"This response would take the API key past {limit} (--store-key-share)."
            raise GatewayError(429, f"{message} {advice}", code="store_quota_exceeded")
        if not usage.fits(margin):
            self._refusals["full"] += 1
            limit = f"{min(usage.limit, usage.owned_limit) / 2**20:.1f} MB"
            raise StoreError(
                f"is too full for this response: its limit is {limit} (see --store-mb, or Valkey's "
                "maxmemory). Deleting stored responses makes room"
            )

    async def _find(self, owner: str, action: Callable[[str], Awaitable[T]]) -> T | None:
        """Act as the owner and, if that finds nothing, as each that it was before it had a name."""
        if found := await action(owner):
            return found
        formers = {former for named, former in self._keys.former_owners if named == owner}
        for former in formers.union(await self._backend.former_owners(owner)):
            if found := await action(former):
                return found
        return None

    async def _keep_up(self) -> None:
        while True:
            self._keys.refresh()
            if monotonic() >= self._relink_at:
                self._relink_at = monotonic() + RELINK_SECONDS
                self._linked = set()
            try:
                await self._write_pending()
                if monotonic() >= self._measure_at:
                    self._measure_at = monotonic() + MEASURE_SECONDS
                    self.usage = await self._backend.usage("", 1)
            except StoreError:
                await asyncio.sleep(MEASURE_SECONDS)  # Each failure is logged.
            await asyncio.sleep(UPKEEP_SECONDS)

    async def _write_pending(self) -> None:
        """Record new links, and release all abandoned room at once."""
        if links := self._keys.former_owners - self._linked:
            await self._backend.link(links)
            self._linked |= links
        if abandoned := self._abandoned:
            self._abandoned = set()
            try:
                await self._backend.release(abandoned)
            except BaseException:
                self._abandoned |= abandoned
                raise
            self._measure_at = 0
