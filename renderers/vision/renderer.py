"""Images in a prompt. Each takes one slot among the ids, which the engine expands."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from renderers.conversation import Conversation, ConversationError, Image, Json, Message
from renderers.prompt import Prompt, Renderer, Slot, replaced_runs
from renderers.tokenizer import Tokenizer
from renderers.vision.styles import ImageStyle


class Vision:
    """Renders conversations that have images, whose sizes must be known."""

    def __init__(
        self,
        style: ImageStyle,
        renderer: Renderer,
        tokenizer: Tokenizer,
        config: Json,
        processor: Json,
    ) -> None:
        self._style = style
        self._renderer = renderer
        self._tokenizer = tokenizer
        self._sizing = style.sizing(processor)
        self.placeholder_strings = style.placeholder_strings
        self.needs_upright = style.needs_upright
        self._words = style.words(config)
        self._slot = Slot(tokenizer.control(style.slot), tokenizer.encode(self._words))

    def shows_images(self) -> bool:
        """Whether the chat template shows an image at all."""
        try:
            self.render(Conversation([Message("user", [Image("", "", (256, 256))])]))
        except ConversationError:
            return False
        return True

    def render(self, conversation: Conversation) -> Prompt:
        prompt = self._renderer.render(conversation)
        _, slots = replaced_runs(prompt.json, [self._slot.token], [])
        if slots != len(prompt.images):
            raise ConversationError(
                "The model's chat template leaves out an image, or repeats one. Send images "
                "only in user messages.",
                "messages",
            )
        ids = prompt.json
        length = prompt.length
        words = self._slot.words
        if words:  # A client's own copy of them must not be found.
            other = self._other_spelling()
            ids, count = replaced_runs(ids, words, other)
            length += count * (len(other) - len(words))
        length += sum(self._tokens(image) - 1 for image in prompt.images)
        return replace(prompt, json=ids, length=length, slot=self._slot)

    def problem_with(self, size: tuple[int, int]) -> str | None:
        """Why the model takes no image of this size, in words that complete "The image ..."."""
        try:
            self._sizing.tokens(*size)
        except ValueError as error:
            return f"does not suit this model: {error}. Crop it"
        return None

    def _tokens(self, image: Image) -> int:
        assert image.size
        if problem := self.problem_with(image.size):
            raise ConversationError(f"The image at {image.param} {problem}.", image.param)
        return self._sizing.tokens(*image.size) + self._style.frame(self._tokenizer, *image.size)

    def _other_spelling(self) -> list[int]:
        """The same text in other tokens."""
        encode = self._tokenizer.encode
        words = self._words
        splits = (encode(words[:at]) + encode(words[at:]) for at in range(1, len(words)))
        return next(ids for ids in splits if ids != self._slot.words)


def escape_placeholders(
    ids: list[int], spellings: Sequence[str], tokenizer: Tokenizer, prefill: str = ""
) -> list[int]:
    """A reply's ids, with a word joiner between two tokens of each of these spellings.

    Nothing is encoded again, since the ids may end inside a character. A token that holds all of a
    spelling is a slot with no image, and is left out. One that begins in `prefill` is broken where
    the reply begins.
    """
    if not spellings:
        return ids
    sought = re.compile(b"|".join(re.escape(spelling.encode()) for spelling in spellings))
    kept = [token for token in ids if not sought.search(tokenizer.bytes[token])]
    pieces = [tokenizer.bytes[token] for token in kept]
    ends = list(accumulate(map(len, pieces)))
    firsts = {bisect_right(ends, found.start()) for found in sought.finditer(b"".join(pieces))}
    joiner = tokenizer.encode("\N{WORD JOINER}")
    escaped = [each for at, token in enumerate(kept) for each in (token, *joiner * (at in firsts))]
    before = prefill[-max(map(len, spellings)) :].encode()
    across = sought.finditer(before + b"".join(pieces))
    begins_earlier = any(found.start() < len(before) < found.end() for found in across)
    return [*joiner, *escaped] if begins_earlier else escaped
