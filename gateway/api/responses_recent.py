"""Keeps what was read of recent conversations, so that a later turn reads only what it adds.

Responses spells a history in twice as many items as Chat has messages, and must hash them for the
store. A request gives the same result whether or not anything is found here.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from cachetools import TTLCache
from msgspec import Raw, json
from msgspec.structs import asdict

from gateway.api.body import decode
from gateway.api.responses_request import Reading
from gateway.api.responses_types import Item, ResponsesRequest, ToolSpec
from gateway.store.items import PRINT_BYTES, Items, fingerprints
from gateway.store.responses import Chains

RECENT_SECONDS = 600
SHORT_BYTES = 32_768  # Such a body is read whole in less time than a search for it takes.
MAX_NEW_ITEMS = 64  # A turn that adds more is read whole.

_ITEM = json.Decoder(Item, strict=False)
_TOOLS = json.Decoder(list[ToolSpec] | None, strict=False)


class _Outline(ResponsesRequest, kw_only=True):
    """A request whose bulk is still JSON."""

    input: str | list[Raw] | None = None  # type: ignore[assignment]
    tools: Raw = Raw(b"null")  # type: ignore[assignment]


class Turn(NamedTuple):
    """What was made of a request. Its next turn shares all this, so none of it may change."""

    items: list[Item]
    tools: list[ToolSpec] | None
    reading: Reading
    echo: dict[str, Raw]
    chains: Chains | None  # Only if it was to be stored.


class Sent(NamedTuple):
    request: ResponsesRequest
    last: Turn | None = None  # It had the same head, and its items begin this request's.
    key: bytes | None = None  # By which a later turn would find this one.
    tools_size: int = 0

    @property
    def known(self) -> int:
        """How many of its items `last` has."""
        return len(self.last.items) if self.last else 0


class Recent:
    """Threads may share one. A conversation moves on, so an entry leaves when it is used."""

    def __init__(self, room: int) -> None:
        self._entries: TTLCache[tuple[str, str | bytes], tuple[Any, int]] = TTLCache(
            room, RECENT_SECONDS, getsizeof=itemgetter(1)
        )
        self._lock = threading.Lock()

    def decode(self, owner: str, body: bytes) -> Sent:
        if len(body) <= SHORT_BYTES or _memory_of([], len(body)) > self._entries.maxsize:
            return Sent(decode(body, ResponsesRequest))
        outline = decode(body, _Outline)
        items = outline.input if isinstance(outline.input, list) else []
        keys = [] if outline.previous_response_id else _keys(outline, items)
        key, last = keys[0] if keys else None, self._take(owner, keys)
        known, fields = last.items if last else [], asdict(outline)
        try:
            fields["tools"] = last.tools if last else _TOOLS.decode(outline.tools)
            if items:
                fields["input"] = known + list(map(_ITEM.decode, items[len(known) :]))
            request = ResponsesRequest(**fields)
        except ValueError:  # Read whole, the body is mended, or the fault's place is named.
            request = decode(body, ResponsesRequest)
        return Sent(request, last, key, len(outline.tools))

    def keep_turn(self, owner: str, sent: Sent, turn: Turn, size: int) -> None:
        if sent.key:
            self._keep(owner, sent.key, turn, _memory_of(turn.items, size, sent.tools_size))

    def keep_history(self, owner: str, name: str, history: Items) -> None:
        """That of the stored response `name`."""
        self._keep(owner, name, history, _memory_of(history.values, history.size))

    def take_history(self, owner: str, name: str) -> Items | None:
        history: Items | None = self._take(owner, [name])
        return history

    def _keep(self, owner: str, key: str | bytes, value: object, memory: int) -> None:
        with self._lock, suppress(ValueError):  # It is larger than the whole room.
            self._entries[owner, key] = value, memory

    def _take(self, owner: str, keys: Iterable[str | bytes]) -> Any:
        """What the first of the keys that has an entry stands for, or None."""
        with self._lock:
            for key in keys:
                if (owner, key) in self._entries:  # Far quicker than a `pop` that misses.
                    return self._entries.pop((owner, key), (None, 0))[0]
        return None


def _keys(outline: _Outline, items: list[Raw]) -> list[bytes]:
    """The request's key, then the keys that it would have with fewer and fewer items."""
    # The head is all that a reading and an echo depend on, besides the items.
    head = json.encode([outline.tools, outline.text, outline.instructions, outline.tool_choice])
    prints = memoryview(b"".join(fingerprints([head, *items])))
    ends = range(len(prints), PRINT_BYTES, -PRINT_BYTES)[: MAX_NEW_ITEMS + 1]
    return fingerprints(prints[:end] for end in ends)


def _memory_of(items: Sequence[Any], size: int, tools_size: int = 0) -> int:
    """One emoji makes a string take four bytes a character, and untyped JSON can take thirty."""
    untyped = [i for i in items if i.tools or type(i.arguments) is dict or type(i.output) is dict]
    return 3 * size + 500 * len(items) + 30 * (tools_size + len(json.encode(untyped)))
