"""Prompts, and the cache that spares encoding the same text on every turn."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from renderers.conversation import Channel, Conversation, Image
from renderers.tokenizer import Tokenizer

Block = tuple[int | str, ...]
"""A stretch of prompt that recurs whole, such as a message: ids, and texts each encoded alone."""

_ENTRY_BYTES = 400  # The cache's own bookkeeping, for each entry.
_IDS_AT_ONCE = 50_000  # As Python ints they take six times the memory of their JSON.


class Slot(NamedTuple):
    """What holds an image's place among the ids."""

    token: int
    words: Sequence[int] = ()  # The ordinary tokens that some engines seek instead.


class Prompt(msgspec.Struct, frozen=True):
    """Token ids, held as the JSON array that a worker is sent, and the channel left open."""

    json: bytes
    length: int  # As the model sees it, with the images expanded.
    channel: Channel
    images: Sequence[Image] = ()  # In the order of their slots.
    slot: Slot | None = None

    def extended(self, ids: list[int]) -> Prompt:
        """With some of the reply, for another worker to go on from."""
        if self.slot:  # One that the model wrote has no image, and an engine would refuse it.
            ids = [token for token in ids if token != self.slot.token]
        joined = b"%b,%b]" % (self.json[:-1], _listed(ids)) if ids else self.json
        return replace(self, json=joined, length=self.length + len(ids))

    def ids(self) -> list[int]:
        return msgspec.json.decode(self.json, type=list[int])


def replaced_runs(ids: bytes, old: Sequence[int], new: Sequence[int]) -> tuple[bytes, int]:
    """A JSON array with each run of `old` replaced, and how many there were."""
    run = _listed(old)
    # The run comes first in the pattern, which lets the search skip ahead.
    return re.subn(rb"%b(?<=[\[,]%b)(?=[,\]])" % (run, run), _listed(new), ids)


def _listed(ids: Sequence[int]) -> bytes:
    return msgspec.json.encode(ids)[1:-1]


class Renderer(Protocol):
    def render(self, conversation: Conversation) -> Prompt:
        """Raises ConversationError if the format cannot express the conversation."""


class _Encoded(NamedTuple):
    json: bytes  # Ids joined by commas.
    length: int
    cost: int


class PromptEncoder:
    """Encodes blocks through a cache of at most `cache_bytes`. Threads may share one."""

    def __init__(self, tokenizer: Tokenizer, cache_bytes: int = 64 << 20) -> None:
        self.tokenizer = tokenizer
        self._cache: LRUCache[Block, _Encoded] = LRUCache(cache_bytes, lambda entry: entry.cost)
        self._lock = threading.Lock()
        self.hits = self.misses = 0

    def prompt(
        self, blocks: Iterable[Block], channel: Channel, images: Sequence[Image] = ()
    ) -> Prompt:
        parts, length = [], 0
        for block in blocks:
            with self._lock:
                encoded = self._cache.get(block)
                self.hits += encoded is not None
                self.misses += encoded is None
            if encoded is None:
                encoded = self._encode(block)
                if encoded.cost <= self._cache.maxsize:
                    with self._lock:
                        self._cache[block] = encoded
            if encoded.length:
                parts.append(encoded.json)
                length += encoded.length
        return Prompt(b"[%b]" % b",".join(parts), length, channel, images)

    def _encode(self, block: Block) -> _Encoded:
        parts: list[bytes] = []
        ids: list[int] = []
        length, cost = 0, _ENTRY_BYTES + sys.getsizeof(block)
        for segment in block:
            if isinstance(segment, int):
                ids.append(segment)
                continue
            cost += sys.getsizeof(segment) * (1 if segment.isascii() else 3)  # And its UTF-8.
            for piece in self.tokenizer.encode_in_pieces(segment):
                if len(ids) > _IDS_AT_ONCE:
                    parts.append(_listed(ids))
                    length += len(ids)
                    ids = []
                ids += piece
        if ids:
            parts.append(_listed(ids))
        joined = b",".join(parts)
        return _Encoded(joined, length + len(ids), cost + len(joined))
