"""Markers, each declared once as the model writes it, which gives its pattern and its grammar."""

from __future__ import annotations

import re
from typing import NamedTuple

from parsers.grammar.nodes import Constant, Node, Series, Token, series
from parsers.scanner import TOKEN
from renderers.tokenizer import Tokenizer

GAP = r"\s{0,256}"
"""The pattern of the whitespace that may stand between two markers."""

_PIECE = re.compile(r"(⟦.+?⟧|\{(?:name|key|index|id|string)\})")
_BARE = r"(?P<%s>[^>\n⌀]{0,1024}?)"
# A name ends with its tag. Otherwise it would grow until what a rule wants next did follow.
_QUOTED = r"""(?P<%s>(?:[^\n⌀"']|["'](?!\s{0,8}>)){0,1024}?)"""


class Marker(NamedTuple):
    """A piece of framing, such as what opens a call: control tokens, text, or a mix of both.

    `written` is how the model was trained to write it, with its layout. It may hold ⟦tokens⟧,
    {name}, {key}, {index}, {id} and {string}. What is read is the same without the outer
    whitespace, and with any quotes around a name, unless `pattern` says otherwise.
    """

    written: str
    pattern: str | None = None

    @property
    def read(self) -> str:
        """The pattern by which a parser finds the marker."""
        if self.pattern is not None:
            return self.pattern
        return pattern_of(self.written.strip())

    @property
    def has_token(self) -> bool:
        return TOKEN.search(self.written) is not None


def spelled(written: str) -> str:
    """A marker's written form, with each control token as its spelling."""
    return TOKEN.sub(r"\1", written)


def pattern_of(written: str) -> str:
    """The pattern that finds a marker's written form, or a part of that form."""
    return "".join(map(_read, re.split(r'(⟦.+?⟧|"?\{(?:name|key)\}"?)', written)))


def any_of(*patterns: str) -> str:
    """A pattern for any of those given. Empty ones are left out, and with none it never matches."""
    return f"(?:{'|'.join(filter(None, patterns)) or '(?!)'})"


def _read(piece: str) -> str:
    field = re.fullmatch(r'("?)\{(name|key)\}"?', piece)
    if field:
        bare = _BARE % field[2]
        quoted = _QUOTED % field[2]
        return f"""(?:"{quoted}"|'{quoted}'|(?!["']){bare})\\s{{0,8}}""" if field[1] else bare
    return piece if TOKEN.fullmatch(piece) else re.escape(piece).replace(r"\ ", r"\s{1,8}")


NONE = Marker("", "")


def marker_grammar(tokenizer: Tokenizer, written: str, **fields: str | Node) -> Node:
    """The grammar of a marker's written form. A field's text is never searched for tokens."""
    items: list[Node] = []
    for piece in filter(None, _PIECE.split(written)):
        item: str | Node = piece
        token = TOKEN.fullmatch(piece)
        if token:
            item = Token(tokenizer.control(token[1]))
        elif _PIECE.fullmatch(piece):
            item = fields[piece[1:-1]]
        if isinstance(item, str) and items and isinstance(items[-1], Constant):
            items[-1] = Constant(items[-1].text + item)
        else:
            items.append(Constant(item) if isinstance(item, str) else item)
    return series(*items)


def written_ids(tokenizer: Tokenizer, written: str) -> list[int]:
    """The ids of a marker's written form."""
    pieces = TOKEN.split(written)  # Text alternates with tokens' spellings.
    return [
        token
        for at, piece in enumerate(pieces)
        for token in ([tokenizer.control(piece)] if at % 2 else tokenizer.encode(piece))
    ]


def after_free_text(node: Node) -> Node:
    """A marker's grammar from its first control token on, for use after free text.

    Free text takes entire tokens, and its last may hold the text that the marker begins with.
    """
    match node:
        case Series(items=(Constant(), Token(), *_)):
            return series(*node.items[1:])
    return node
