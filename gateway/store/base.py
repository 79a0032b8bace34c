"""How stored responses are laid out, whatever holds them.

A response is a record and two chains: its history, and its echo, which is the long fields that it
repeats from its request. The record has the id of each chain's last segment. A segment is some
items and the id of the segment before it. Its own id is a hash of the whole chain up to its end, so
a conversation's responses share segments whether the client names the previous response or sends
everything again. A segment lives for as long as any response needs it.

A segment's id also depends on the owner, so each segment has one owner, who is charged for it once.

Format 1 had no echo. Its records are whole, so they read as records whose echo is empty.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from gateway.errors import GatewayError
from gateway.store.hash_chain import HashChain

RESERVATION_SECONDS = 3600  # Room that a killed process had reserved comes back after this.

ChainName = Literal["history", "echo"]


class StoreError(GatewayError):
    """The store cannot be used now."""

    def __init__(self, problem: str = "failed; the gateway's log has the cause") -> None:
        message = f"The response store {problem}. A request with store: false does not need it."
        super().__init__(503, message, code="store_unavailable")


class Chains(NamedTuple):
    """The two chains that a response is stored with."""

    history: HashChain
    echo: HashChain


class Stored(NamedTuple):
    """A response as it is read back: its record, and one of its chains."""

    record: bytes
    segments: Sequence[bytes]  # Those of the chain that was asked for, oldest first.

    def chain(self) -> bytes:
        """The chain's values, as a JSON array."""
        pieces = [piece for segment in self.segments for piece in (b",", segment)]
        return b"".join([b"[", *pieces[1:], b"]"])  # In one copy, as it may be large.


class Usage(NamedTuple):
    """The bytes that are stored or reserved, in all and by one owner, and the limit of each."""

    used: float
    limit: float
    owned: float
    owned_limit: float

    def fits(self, margin: float = 1) -> bool:
        return self.used <= self.limit * margin and self.owned <= self.owned_limit * margin


def check_format(found: int, newest: int) -> None:
    if found > newest:
        raise StoreError(f"has format {found}, and this release reads none after {newest}")


class Backend(Protocol):
    """What holds a ResponseStore's data. Every method raises StoreError if it cannot be used."""

    @property
    def failures(self) -> int:
        """How many operations have failed."""

    def opened(self) -> AbstractAsyncContextManager[None]:
        """The context that encloses all use. Entering it logs what is wrong with the set-up."""

    async def usage(self, owner: str, share: float) -> Usage:
        """The owner, with its former owners, may use `share` of the whole."""

    async def reserve(
        self, owner: str, name: str, chains: Chains, record_bytes: int, share: float
    ) -> Usage:
        """The usage if a record and the chains' new values are added. Reserves them if it fits."""

    async def release(self, responses: Collection[tuple[str, str]]) -> None:
        """End reservations, each given by owner and name."""

    async def save(self, owner: str, name: str, record: bytes, chains: Chains) -> None:
        """Store a response in place of its reservation, whatever the limits."""

    async def load(self, owner: str, name: str, chain: ChainName | None) -> Stored | None: ...

    async def size(self, owner: str, name: str) -> int | None: ...

    async def still_stored(self, owner: str, names: Collection[str]) -> set[str]: ...

    async def delete(self, owner: str, name: str) -> bool: ...

    async def link(self, pairs: Collection[tuple[str, str]]) -> None:
        """Record, for each pair of owners, that the first has inherited from the second."""

    async def former_owners(self, owner: str) -> list[str]: ...

    async def keep_adapter_names(self, entries: Collection[str]) -> None:
        """Add or renew some entries, which expire as responses do."""

    async def adapter_names(self) -> list[str]:
        """The entries, oldest first."""
