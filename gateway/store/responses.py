"""How stored responses are laid out, whatever holds them.

A response is a record, and the id of the last segment of its history. A segment is some items and
the id of the segment before it. Its own id is a hash of the whole history up to its end, so a
conversation's responses share segments whether the client names the previous response or sends
everything again. A segment lives for as long as any response needs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from gateway.errors import GatewayError
from gateway.store.items import Items

FORMAT = 1


class StoreError(GatewayError):
    def __init__(self, problem: str = "failed; the gateway's log has the cause") -> None:
        message = f"The response store {problem}. A request with store: false does not need it."
        super().__init__(503, message, code="store_unavailable")


class Stored(NamedTuple):
    record: bytes
    segments: Sequence[bytes]  # Oldest first.

    def history(self) -> bytes:
        pieces = [piece for segment in self.segments for piece in (b",", segment)]
        return b"".join([b"[", *pieces[1:], b"]"])  # In one copy, as it may be large.


def check_format(found: int) -> None:
    if found != FORMAT:
        raise StoreError(f"has format {found}, and this release of the gateway reads {FORMAT}")


class ResponseStore(Protocol):
    """Every method raises StoreError if the place cannot be used."""

    def opened(self) -> AbstractAsyncContextManager[None]:
        """Encloses all use. Entering needs no working store."""

    async def save(self, owner: str, name: str, record: bytes, history: Items) -> None: ...

    async def load(self, owner: str, name: str, with_history: bool) -> Stored | None: ...

    async def delete(self, owner: str, name: str) -> bool:
        """Also removes the segments that no other response needs. False if there was none."""
