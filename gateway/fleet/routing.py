"""Chooses where a request goes. It depends on nothing but the request and the workers' loads, so
replicas agree without talking."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from xxhash import xxh3_64, xxh3_64_intdigest

from renderers.conversation import Conversation

# A place is passed over once its load is above this share of the mean, plus some slack. The slack
# keeps conversations in place when loads are small numbers that differ by chance.
LOAD_FACTOR, LOAD_SLACK = 1.25, 2


class Place:
    """One prefix cache: a worker, or one of its data-parallel ranks."""

    def __init__(self, name: str) -> None:
        self.seed = xxh3_64_intdigest(name.encode())
        self.ours = 0
        """Our requests there now."""
        self._others = 0

    @property
    def load(self) -> int:
        return self.ours + self._others

    def report(self, load: int) -> None:
        """Take the worker's own count, which includes other replicas' requests."""
        self._others = max(0, load - self.ours)


P = TypeVar("P", bound=Place)


def by_prefix(places: Sequence[P], affinity: bytes) -> P:
    """Rendezvous hashing with bounded load. A new place takes only its share of conversations."""
    bound = math.ceil(LOAD_FACTOR * sum(place.load for place in places) / len(places)) + LOAD_SLACK
    open_places = (place for place in places if place.load <= bound)
    return max(open_places, key=lambda place: xxh3_64_intdigest(affinity, place.seed))


def least_loaded(places: Sequence[P], _: bytes) -> P:
    least = min(place.load for place in places)
    return random.choice([place for place in places if place.load == least])


def affinity_of(conversation: Conversation, client_key: str | None) -> bytes:
    """The same on every turn of a conversation: the client's key for it, or else its opening.

    The opening runs up to the model's first turn, so those that share a system prompt differ.
    """
    digest = xxh3_64((client_key or "").encode(errors="replace"))
    for message in () if client_key else conversation.messages:
        if message.role == "assistant":
            break
        for part in message.parts:
            digest.update((part if isinstance(part, str) else part.url).encode(errors="replace"))
    return digest.digest()
