"""A response's history, with an id for each of its beginnings."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import msgpack
from msgspec.json import encode
from xxhash import xxh3_128_intdigest

SEGMENT_BYTES = 4096
CACHE_MARKS = 200_000
_SEED = secrets.randbits(64)


class Items(NamedTuple):
    """`marks[n]` is a hash of the owner and of the values up to and including `values[n]`."""

    values: list[object]
    marks: list[str]
    size: int  # As JSON.

    def extended(self, owner: str, values: list[object]) -> Items:
        marks, size = self.marks[:], self.size
        mark = self.tip or owner
        for data in map(encode, values):
            marks.append(mark := sha256(b"%b:%b" % (mark.encode(), data)).hexdigest()[:32])
            size += len(data)
        return Items(self.values + values, marks, size)

    @property
    def tip(self) -> str:
        return self.marks[-1] if self.marks else ""

    def segments(self, parent: str) -> Iterator[tuple[str, str, bytes]]:
        """The id, parent and JSON of each segment past the mark `parent`, or of all if it is empty.

        One ends as soon as it is full, so a history that later branches inside it repeats little.
        """
        pieces, size = [], 0
        for at in range(self.marks.index(parent) + 1 if parent else 0, len(self.values)):
            pieces.append(encode(self.values[at]))
            size += len(pieces[-1])
            if size >= SEGMENT_BYTES or at == len(self.values) - 1:
                yield self.marks[at], parent, b",".join(pieces)
                parent, pieces, size = self.marks[at], [], 0


class _Known(NamedTuple):
    length: int  # Of the values' image.
    fingerprint: int
    marks: list[str]
    size: int


# By owner, length and last value. It holds no text, so nothing in it has to expire or be deleted.
_recent: LRUCache[tuple[str, int, int], _Known] = LRUCache(CACHE_MARKS, lambda k: len(k.marks) + 4)
_lock = threading.Lock()


def marked(owner: str, values: list[object]) -> Items:
    """Hashes only what a conversation has added since its last turn. It is safe on any thread."""
    start, image = Items([], [], 0), _image(values)
    for end in range(len(values), 0, -1):
        key = owner, end, hash(encode(values[end - 1]))
        with _lock:  # A conversation moves on, so its old entry is of no more use.
            found = _recent.pop(key, None)
        if found and found.fingerprint == xxh3_128_intdigest(image[: found.length], _SEED):
            start = Items(values[:end], found.marks, found.size)
            break
    items = start.extended(owner, values[len(start.values) :])
    if 0 < len(values) < CACHE_MARKS // 2:
        key = owner, len(values), hash(encode(values[-1]))
        known = _Known(len(image), xxh3_128_intdigest(image, _SEED), items.marks, items.size)
        with _lock:
            _recent[key] = known
    return items


def _image(values: list[object]) -> memoryview:
    """The values end to end. Unlike ==, it tells 1 from 1.0 and true, and sees keys' order."""
    try:
        data = msgpack.encode(values)  # Several times faster than JSON, as it escapes nothing.
    except OverflowError:  # It has no integers beyond 64 bits.
        return memoryview(encode(values))[:-1]
    return memoryview(data)[len(msgpack.encode([None] * len(values))) - len(values) :]
