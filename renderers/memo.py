"""Remembers work on what clients send again with every turn, such as their tools."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from cachetools import LRUCache
from msgspec import msgpack
from xxhash import xxh3_128_intdigest

T = TypeVar("T")

_ENTRY_BYTES = 400
_SEED = secrets.randbits(64)


class Memo(Generic[T]):
    """Results, by the data that they were made from. Threads may share one, and its results."""

    def __init__(self, room: int, size: Callable[[T], int]) -> None:
        """`room` is in bytes, and `size` gives roughly those that a result holds."""
        self._results: LRUCache[int, T] = LRUCache(room, lambda made: size(made) + _ENTRY_BYTES)
        self._lock = threading.Lock()

    def get(self, source: object, make: Callable[[], T]) -> T:
        """What `make` gives, which must follow from `source` alone.

        Unlike ==, this tells 1 from 1.0 and true, and sees keys' order. Nothing is remembered for
        a source that is not plain data.
        """
        try:
            key = xxh3_128_intdigest(msgpack.encode(source), _SEED)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return make()
        with self._lock:
            if key in self._results:
                return self._results[key]
        made = make()
        with self._lock, suppress(ValueError):  # It is larger than the whole room.
            self._results[key] = made
        return made
