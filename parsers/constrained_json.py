"""Follows JSON that a grammar is forcing, to mend what xgrammar lets into its strings.

Its JSON rules match bytes, so inside a string they accept a control token as that token's
spelling, and inside a string with length bounds they accept raw control characters.
"""

from __future__ import annotations

import re

from parsers.arguments import JSON_SPACE, escape

_NOTABLE = re.compile(r'["\\\x00-\x1f]')


class ConstrainedJson:
    def __init__(self) -> None:
        self.in_string = False
        self._is_json: bool | None = None  # Prose, from a worker that ignored us, is left alone.
        self._escaped_at = -1  # The place, in the next piece, of the character after a backslash.

    def feed(self, text: str) -> str:
        """The next piece, with the control characters in its strings escaped."""
        if self._is_json is None and (visible := text.lstrip(JSON_SPACE)):
            self._is_json = visible[0] in '{["'
        if not self._is_json:
            return text
        mended = _NOTABLE.sub(self._step, text)
        self._escaped_at -= len(text)
        return mended

    def _step(self, match: re.Match[str]) -> str:
        character = match[0]
        if match.start() == self._escaped_at:
            return character
        if character == '"':
            self.in_string = not self.in_string
        elif character == "\\":
            self._escaped_at = match.end()
        elif self.in_string:
            return escape(character)
        return character
