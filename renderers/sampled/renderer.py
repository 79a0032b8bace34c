"""Renders past turns with the ids that were sampled, whatever the family."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from renderers.cache import cache_salt
from renderers.conversation import Conversation, Message
from renderers.prompt import Prompt, Renderer
from renderers.sampled.packing import unpack
from renderers.sampled.search import Edit, Spellings, find_turns
from renderers.tokenizer import Tokenizer

CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 800
_EDIT_BYTES = 200
_ANCHOR_BYTES = 256
_OPEN_END_BYTES = 2048  # The JSON at a prompt's end that the next request may write differently.


class _Progress(NamedTuple):
    """How far a conversation's prompt has been searched, so that its next turn goes on from there.

    It holds for a prompt that has the same ids in the same places, which `fits` checks.
    """

    edits: tuple[Edit, ...] = ()
    added: int = 0  # By all the edits.
    size: int = _ENTRY_BYTES
    end: int = 0  # The offset of a comma, or of the opening bracket.
    anchor: bytes = b""  # The JSON up to and including it.
    expected_at: int = 0  # The end of that prompt, which is where its reply usually stands.

    def fits(self, json: bytes) -> bool:
        return json.endswith(self.anchor, 0, self.end + 1) and all(
            json.startswith(old, at) for at, old, _, _ in self.edits
        )

    def extended(self, json: bytes, edits: Sequence[Edit], end: int) -> _Progress:
        return _Progress(
            (*self.edits, *edits),
            self.added + sum(edit.added for edit in edits),
            self.size + sum(_EDIT_BYTES + len(edit.old) + len(edit.new) for edit in edits),
            end,
            json[max(0, end - _ANCHOR_BYTES) : end + 1],
            len(json),
        )


class SampledIdsRenderer:
    """Another renderer's prompts, with each turn's `sampled_ids` where they spell the same.

    Threads may share one.
    """

    def __init__(self, renderer: Renderer, tokenizer: Tokenizer) -> None:
        self._renderer = renderer
        self._spellings = Spellings(tokenizer)
        self._progress: LRUCache[int, _Progress] = LRUCache(CACHE_BYTES, lambda each: each.size)
        self._lock = threading.Lock()

    def render(self, conversation: Conversation) -> Prompt:
        prompt = self._renderer.render(conversation)
        turns = [message for message in conversation.messages if message.sampled_ids]
        if not turns:
            return prompt
        progress = self._search(prompt.json, turns)
        if not progress.edits:
            return prompt
        json = _edited(prompt.json, progress.edits)
        return replace(prompt, json=json, length=prompt.length + progress.added)

    def _search(self, json: bytes, turns: Sequence[Message]) -> _Progress:
        keys = _keys(turns)
        done, progress = self._earlier(json, keys)
        if done == len(turns):
            return progress
        sought = [unpack(turn.sampled_ids) for turn in turns[done:]]
        found = find_turns(json, progress.end, sought, self._spellings, progress.expected_at)
        done += found.turns
        end = found.end
        if done < len(turns) and end < len(json) - _OPEN_END_BYTES:
            # Some templates rewrite every turn. Their prompts must not be searched whole each time.
            done = max(done, len(turns) - 1)
            end = json.rfind(b",", 0, len(json) - _OPEN_END_BYTES + 1)
        progress = progress.extended(json, found.edits, max(end, found.end))
        if done and progress.size <= CACHE_BYTES:
            with self._lock:
                self._progress[keys[done - 1]] = progress
        return progress

    def _earlier(self, json: bytes, keys: Sequence[int]) -> tuple[int, _Progress]:
        """How many of the turns an earlier request has settled, and with what result."""
        for done in range(len(keys), 0, -1):
            with self._lock:
                progress = self._progress.get(keys[done - 1])
            if progress and progress.fits(json):
                return done, progress
        return 0, _Progress()


def _keys(turns: Sequence[Message]) -> list[int]:
    """A hash of the turns up to each one. Call ids tell apart conversations that sampled alike."""
    keys = []
    key = hash(cache_salt.get())
    for turn in turns:
        key = hash((key, turn.sampled_ids, turn.calls[0].id if turn.calls else 0))
        keys.append(key)
    return keys


def _edited(json: bytes, edits: Sequence[Edit]) -> bytes:
    view = memoryview(json)
    pieces: list[bytes | memoryview] = []
    copied = 0
    for at, old, new, _ in edits:
        pieces += view[copied : at + 1], new
        copied = at + len(old) - 1
    return b"".join([*pieces, view[copied:]])
