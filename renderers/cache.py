"""Remembers work on what clients send again with every request, such as their tools."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Generic, TypeVar

from msgspec import Struct, msgpack
from xxhash import xxh3_128_digest

T = TypeVar("T")

_ENTRY_BYTES = 450  # The cache's own bookkeeping.

cache_salt: ContextVar[bytes] = ContextVar("cache_salt", default=b"")
"""Part of the key in every cache of a client's data. Only equal salts share entries.

Otherwise the speed of a reply would tell one client what another has sent.
"""
_current_salt = cache_salt.get  # A prompt has a look-up for each message.


class _Entry(Struct, Generic[T]):
    """A result, and its source as MessagePack."""

    source: bytes
    result: T
    cost: int


class ContentCache(Generic[T]):
    """Results, by the data that they were made from. Threads may share one, and its results."""

    def __init__(self, room: int, size: Callable[[T], int]) -> None:
        """`room` is in bytes, and `size` gives roughly those that a result holds."""
        self.hits = self.misses = 0
        self._size = size
        self._room = room
        self._used = 0
        # Least recently used first. cachetools' LRUCache takes five calls to Python for a hit, and
        # a prompt has a look-up for each message.
        self._results: OrderedDict[bytes, _Entry[T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, source: object, make: Callable[[], T]) -> T:
        """What `make` gives, which must follow from `source` alone.

        Unlike ==, this tells 1 from 1.0 and true, and sees keys' order. Nothing is remembered for
        a source that is not plain data.
        """
        try:
            packed = msgpack.encode(source)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return make()
        key = xxh3_128_digest(packed)  # Several times faster than Python's own hash of bytes.
        salt = _current_salt()
        if salt:
            key += salt
        with self._lock:
            entry = self._results.get(key)
            if entry and entry.source == packed:  # A quick hash could be made to collide.
                self.hits += 1
                self._results.move_to_end(key)
                return entry.result
            self.misses += 1
        made = make()
        self._put(key, _Entry(packed, made, _ENTRY_BYTES + len(packed) + self._size(made)))
        return made

    def _put(self, key: bytes, entry: _Entry[T]) -> None:
        with self._lock:
            if entry.cost > self._room or key in self._results:  # Two threads may have made it.
                return
            self._results[key] = entry
            self._used += entry.cost
            while self._used > self._room:
                _, oldest = self._results.popitem(last=False)
                self._used -= oldest.cost
