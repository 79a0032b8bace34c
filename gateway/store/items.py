"""A response's history, with an id for each of its beginnings."""

from __future__ import annotations

import threading
from hashlib import sha256
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.json import encode

CACHE_BYTES = 64 << 20
_ITEM_BYTES = 500  # The objects around an item's text.


class Items(NamedTuple):
    """`marks[n]` is a hash of the owner and of the values up to and including `values[n]`."""

    values: list[object]
    marks: list[str]
    size: int

    @property
    def tip(self) -> str:
        return self.marks[-1] if self.marks else ""

    def after(self, mark: str) -> bytes:
        """The values past `mark`, or all if that is empty, as JSON with commas between."""
        return encode(self.values[self.marks.index(mark) + 1 if mark else 0 :])[1:-1]


# By owner, length and last value. Comparing a history costs a tenth of hashing it.
_recent: LRUCache[tuple[str, int, int], Items] = LRUCache(CACHE_BYTES, lambda items: items.size)
_lock = threading.Lock()


def marked(owner: str, values: list[object]) -> Items:
    """Hashes only what a conversation has added since its last turn. It is safe on any thread."""
    known, added = Items([], [], 0), []
    for end in range(len(values), 0, -1):
        data = encode(values[end - 1])
        with _lock:  # A conversation moves on, so its old entry is of no more use.
            found = _recent.pop((owner, end, hash(data)), None)
        if found and found.values == values[:end]:
            known = found
            break
        added.append(data)
    marks, mark = known.marks[:], known.tip or owner
    for data in reversed(added):
        marks.append(mark := sha256(b"%b:%b" % (mark.encode(), data)).hexdigest()[:32])
    size = known.size + sum(map(len, added)) + _ITEM_BYTES * len(added)
    # The older values are kept, as they share their text with the prompt cache.
    items = Items(known.values + values[len(known.values) :], marks, size)
    if values and size <= CACHE_BYTES:
        key = owner, len(values), hash(encode(values[-1]))
        with _lock:
            _recent[key] = items
    return items
