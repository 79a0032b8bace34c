"""Writes a grammar as an xgrammar structural tag."""

from __future__ import annotations

import msgspec

from parsers.grammar import (
    Choice,
    Constant,
    FreeText,
    JsonValue,
    Node,
    Regex,
    Repeat,
    Series,
    Token,
)
from renderers.conversation import Json

MAX_WHITESPACE = 32  # Enough to indent JSON. With no bound, a model can pad it to the limit.
_REPEATS = {"?": "optional", "*": "star", "+": "plus"}


def structural_tag(node: Node) -> str:
    return msgspec.json.encode({"type": "structural_tag", "format": _format(node)}).decode()


def _format(node: Node) -> Json:
    match node:
        case Token():
            return {"type": "token", "token": node.id}
        case Constant():
            return {"type": "const_string", "value": node.text}
        case Series(items=()):
            return {"type": "const_string", "value": ""}
        case Series():
            return {"type": "sequence", "elements": [_format(item) for item in node.items]}
        case Choice():
            return {"type": "or", "elements": [_format(item) for item in node.items]}
        case Repeat():
            return {"type": _REPEATS[node.times], "content": _format(node.item)}
        case FreeText():
            return {"type": "any_tokens", "exclude_tokens": node.excluded}
        case Regex():
            return {"type": "regex", "pattern": node.pattern}
        case JsonValue():
            return {
                "type": "json_schema",
                "json_schema": node.schema,
                "max_whitespace_cnt": MAX_WHITESPACE,
            }
