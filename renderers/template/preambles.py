"""Writes a turn's content before its calls, where the format has a place that its template lacks.

The template gets the turn without its content, and with a mark before the name of its first call.
The mark shows where the calls begin in the rendered text.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from renderers.conversation import Message
from renderers.template.messages import has_content_and_calls, joined_text
from renderers.template.traits import Traits

_INDEX_DIGITS = 8


class PreambleStyle(NamedTuple):
    """How a model writes a preamble, which is content that comes before calls."""

    call_opener: str  # What stands between a preamble's place and the name of the first call.
    opener: str = ""
    closer: str = ""


def render_with_preambles(
    render: Callable[[list[Message]], str],
    messages: list[Message],
    traits: Traits,
    style: PreambleStyle,
) -> str:
    """What `render` writes for the messages, with each turn's content before its calls."""
    turns = [at for at, message in enumerate(messages) if has_content_and_calls(message)]
    if not turns:
        return render(messages)
    mark = f"@{secrets.token_hex(16)}"  # No client can know it, so no client's text has it.
    marked = list(messages)
    for at in turns:
        first, *others = messages[at].calls
        first = replace(first, name=f"{mark}{at:0{_INDEX_DIGITS}}{first.name}")
        marked[at] = replace(messages[at], parts=(), calls=[first, *others])
    before, *pieces = render(marked).split(mark)
    written = []
    for piece in pieces:
        if before.endswith(style.call_opener):  # A result may repeat the name of its call.
            content = joined_text(messages[int(piece[:_INDEX_DIGITS])], traits)
            written += [before.removesuffix(style.call_opener), style.opener, content, style.closer]
            before = style.call_opener
        written.append(before)
        before = piece[_INDEX_DIGITS:]
    return "".join([*written, before])
