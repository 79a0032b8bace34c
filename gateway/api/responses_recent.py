"""Keeps what was read of recent conversations, so that a later turn reads only what it adds.

Responses spells a history in twice as many items as Chat has messages, and must hash them for the
store. A request gives the same result whether or not anything is found here.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from cachetools import TTLCache
from msgspec import Raw, json
from msgspec.structs import asdict

from gateway.api.body import decode
from gateway.api.responses_request import Reading
from gateway.api.responses_types import Item, ResponsesRequest, ToolSpec
from gateway.store.items import PRINT_BYTES, Items, fingerprints
from gateway.store.responses import Chains

RECENT_SECONDS = 600
SHORT_BYTES = 32_768  # A history sent in such a body is read as quickly as it could be found.
MAX_NEW_ITEMS = 64  # A turn that adds more is read whole.

_ITEM = json.Decoder(Item, strict=False)
_TOOLS = json.Decoder(list[ToolSpec] | None, strict=False)

Key = str | bytes
"""A response's id, or a hash of a request's head and items."""


class _Outline(ResponsesRequest, kw_only=True):
    """A request whose bulk is still JSON."""

    input: str | list[Raw] | None = None  # type: ignore[assignment]
    tools: Raw = Raw(b"null")  # type: ignore[assignment]


class Head(NamedTuple):
    """Stands for all that a reading and an echo depend on, besides the items."""

    hash: bytes
    tools_size: int


class Turn(NamedTuple):
    """What was made of a request. Its next turn shares all this, so none of it may change."""

    head: Head
    tools: list[ToolSpec] | None
    items: list[Item]  # The whole history.
    reading: Reading  # Of some or all of them.
    echo: dict[str, Raw]
    chains: Chains | None  # Only if it was to be stored.


class Sent(NamedTuple):
    request: ResponsesRequest
    head: Head
    last: Turn | None  # Its items begin this request's history.
    alike: Turn | None  # The same turn, if its head is the same too.
    known: int  # How many items of the input were in `last`.
    key: Key | None  # By which a turn that sends all this again would find it.

    @property
    def history(self) -> Items | None:
        """What `last` had for the store."""
        return self.last.chains.history if self.last and self.last.chains else None


class _Entry(NamedTuple):
    turn: Turn
    memory: int


class Recent:
    """Threads may share one. A conversation moves on, so a turn leaves when it is used."""

    def __init__(self, room: int) -> None:
        self._entries: TTLCache[tuple[str, Key], _Entry] = TTLCache(
            room, RECENT_SECONDS, getsizeof=attrgetter("memory")
        )
        self._lock = threading.Lock()

    def decode(self, owner: str, body: bytes) -> Sent:
        outline = decode(body, _Outline)
        head, items = _head(outline), outline.input if isinstance(outline.input, list) else []
        key, known = None, []
        if outline.previous_response_id:
            last = self.take(owner, [outline.previous_response_id])
        else:
            keys = _keys(head, items) if len(body) > SHORT_BYTES else []
            key, last = keys[0] if keys else None, self.take(owner, keys)
            known = last.items if last else []
        fields, alike = asdict(outline), last if last and last.head == head else None
        try:
            fields["tools"] = alike.tools if alike else _TOOLS.decode(outline.tools)
            if items:
                fields["input"] = known + list(map(_ITEM.decode, items[len(known) :]))
            request = ResponsesRequest(**fields)
        except ValueError:  # Read whole, the body is mended, or the fault's place is named.
            request = decode(body, ResponsesRequest)
        return Sent(request, head, last, alike, len(known), key)

    def keep(self, owner: str, key: Key, turn: Turn, size: int) -> None:
        """`size` is that of the JSON which the turn was made from."""
        entry = _Entry(turn, _memory_of(turn, size))
        with self._lock, suppress(ValueError):  # It is larger than the whole room.
            self._entries[owner, key] = entry

    def take(self, owner: str, keys: Sequence[Key]) -> Turn | None:
        """That of the first key that has one."""
        with self._lock:
            # `in` is far quicker than a `pop` that misses.
            found = next((key for key in keys if (owner, key) in self._entries), None)
            entry = self._entries.pop((owner, found), None) if found else None
        return entry.turn if entry else None


def _head(outline: _Outline) -> Head:
    fields = json.encode([outline.text, outline.instructions, outline.tool_choice])
    return Head(b"".join(fingerprints([outline.tools, fields])), len(outline.tools))


def _keys(head: Head, items: list[Raw]) -> list[bytes]:
    """The request's key, then the keys that it would have with fewer and fewer items."""
    prints = memoryview(b"".join([head.hash, *fingerprints(items)]))
    ends = range(len(prints), len(head.hash), -PRINT_BYTES)[: MAX_NEW_ITEMS + 1]
    return fingerprints(prints[:end] for end in ends)


def _memory_of(turn: Turn, size: int) -> int:
    """One emoji makes a string take four bytes a character, and untyped JSON can take thirty."""
    items = turn.items
    untyped = [i for i in items if i.tools or type(i.arguments) is dict or type(i.output) is dict]
    return 3 * size + 500 * len(items) + 30 * (turn.head.tools_size + len(json.encode(untyped)))
