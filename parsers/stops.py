"""Finds stop strings in text that arrives in pieces."""

from __future__ import annotations

from collections.abc import Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        """The end of the text so far, kept back because a stop string may begin with it."""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        """The text that is now known to come before any stop string."""
        text = self.held + text
        matches = [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            end, self.matched = min(matches)
            self.held = ""
        else:
            end = min(_partial_match(text, stop) for stop in self._stops)
            self.held = text[end:]
        return text[:end]


def _partial_match(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
