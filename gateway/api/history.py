"""What every API's decoder does to the history that a client sends."""

from __future__ import annotations

from msgspec.structs import replace

from renderers.conversation import Message

_BILLING = "x-anthropic-billing-header:"


def without_billing_line(messages: list[Message]) -> list[Message]:
    """Claude Code opens with a line that differs in each request, and would defeat the cache."""
    first = messages[0] if messages else None
    if not (first and first.role == "system" and first.parts):
        return messages
    if not first.parts[0].startswith(_BILLING):
        return messages
    parts = [part for part in (first.parts[0].partition("\n")[2], *first.parts[1:]) if part]
    return [replace(first, parts=parts), *messages[1:]] if parts else messages[1:]
