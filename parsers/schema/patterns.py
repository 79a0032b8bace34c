"""Decides which of a schema's patterns an engine can enforce, and compiles them for checking."""

from __future__ import annotations

import re
from collections.abc import Callable

import regex

LONGEST_PATTERN = 4096
LONGEST_COUNT = 256  # In a pattern, whose classes are narrow and so quicker to compile.
_ESCAPED = '"\\' + "".join(map(chr, range(32)))

Search = Callable[..., object]  # Takes a text, and a `timeout` in seconds.


def _syntax(more_escapes: str = "", more_openers: str = "") -> re.Pattern[str]:
    """A regex for one atom, operator or anchor of a pattern."""
    escape = rf"\\(?:[dDsSwWnrtf]|x[0-9a-fA-F]{{2}}|u[0-9a-fA-F]{{4}}|[^0-9A-Za-z]{more_escapes})"
    # Dialects differ on [^] and [:name:].
    members = rf"\[(?!\^\])(?:{escape}|(?!\[:)[^\\\]])++\]"
    atom = rf"{escape}|{members}|[^\\\[(){{}}|*+?^$]"
    repeat = r"(?:[*+?]|\{\d{1,6}(?:,\d{0,6})?\})\??(?!\+)"
    return re.compile(
        rf"(?P<atom>{atom})|\((?:\?:|(?!\?){more_openers})|[)|]|{repeat}|(?P<anchor>[$^])"
    )


# What JSON Schema, Python and xgrammar share: no lookaround, flags or references.
_ENFORCED = _syntax()
_ENFORCED_ALONE = _syntax("|v", r"|\?P?<\w+>")
# What JSON Schema and Python share.
_CHECKED = _syntax(r"|[bBv0-9]|[pP]\{[\w=]+\}", r"|\?<?[=!]|\?P?<\w+>")
_REPEAT = re.compile(r"(?:[*?]|(?P<plus>\+)|\{(?P<least>\d+)(?:,(?P<most>\d*))?\})\??")


def _pieces(pattern: str, syntax: re.Pattern[str] = _ENFORCED) -> list[re.Match[str]] | None:
    """The pattern's atoms, operators and anchors, or None if it uses any other syntax."""
    if len(pattern) > LONGEST_PATTERN:
        return None
    pieces = []
    at = 0
    piece = syntax.match(pattern)
    while piece:
        pieces.append(piece)
        at = piece.end()
        piece = syntax.match(pattern, at)
    try:
        outline = "".join(map(_uncounted, pieces))
        return pieces if at == len(pattern) and regex.compile(outline, regex.ASCII) else None
    except (regex.error, RecursionError):
        return None


def _uncounted(piece: re.Match[str]) -> str:
    """The piece, with any repeat's count made small.

    `regex` writes out the copies that a repeat requires, so nested ones compile to gigabytes.
    """
    repeat = _REPEAT.fullmatch(piece[0])
    if not repeat:
        return piece[0]
    is_backwards = repeat["most"] and int(repeat["most"]) < int(repeat["least"])
    return piece[0] if is_backwards else "{0,9}"


def is_enforceable(pattern: str) -> bool:
    """Whether engines take a pattern as a grammar. They also take named groups there."""
    return _pieces(pattern, _ENFORCED_ALONE) is not None


def searcher(pattern: str, dot_matches_all: bool = False) -> Search | None:
    """The pattern's `search`, or None if it is invalid or too long once written out."""
    pieces = _pieces(pattern, _CHECKED)
    if pieces is None or written_size(pattern) > LONGEST_PATTERN:
        return None
    # In JSON Schema, `$` does not match before a last newline, and \d and \w are ASCII.
    source = "".join(r"\Z" if piece[0] == "$" else piece[0] for piece in pieces)
    flags = regex.UNICODE if re.search(r"\\[pP]\{", pattern) else regex.ASCII
    flags |= regex.DOTALL if dot_matches_all else 0
    return regex.compile(source, flags, cache_pattern=False).search


def written_size(pattern: str) -> int:
    """The number of pieces in a valid pattern, once its required repeats are written out."""
    groups = [0]  # The sizes of the open groups.
    last = 0  # The size of what a repeat would apply to.
    for piece in _CHECKED.finditer(pattern):
        repeat = _REPEAT.fullmatch(piece[0])
        if repeat:
            groups[-1] += last * int(repeat["least"] or bool(repeat["plus"]))
        elif piece[0].startswith("("):
            groups.append(1)
        else:
            last = groups.pop() if piece[0] == ")" else 1
            groups[-1] += last
    return groups[0]


def anchored(pattern: str) -> str | None:
    """A pattern that matches entire strings, as engines assume. The schema's may match a part.

    None if engines cannot enforce it.
    """
    pieces = _pieces(pattern)
    if pieces is None:
        return None
    anchors = [piece[0] for piece in pieces if piece["anchor"]]
    starts = bool(pieces) and pieces[0][0] == "^"
    ends = bool(pieces) and pieces[-1][0] == "$"
    if (starts and ends) or len(anchors) > starts + ends or (anchors and _forks(pieces)):
        return pattern  # Matching all of it allows no more than the schema does.
    body = pattern[starts : len(pattern) - ends]
    return f"^{'' if starts else '.*'}(?:{body}){'' if ends else '.*'}$"


def _forks(pieces: list[re.Match[str]]) -> bool:
    """Whether there is a `|` outside all groups."""
    depth = 0
    for piece in pieces:
        if piece[0] == "|" and not depth:
            return True
        depth += piece[0].startswith("(") - (piece[0] == ")")
    return False


def raw_pattern(pattern: str) -> str | None:
    """The pattern without its anchors, if it matches only entire strings, and none with a `<`."""
    pieces = _pieces(pattern) or []
    anchors = [piece.start() for piece in pieces if piece["anchor"]]
    if anchors != [0, len(pattern) - 1] or pattern[0] + pattern[-1] != "^$" or _forks(pieces):
        return None
    if any(piece["atom"] and regex.fullmatch(piece[0], "<") for piece in pieces):
        return None
    counts = (n for piece in pieces if piece[0][0] == "{" for n in re.findall(r"\d+", piece[0]))
    return None if any(int(count) > LONGEST_COUNT for count in counts) else pattern[1:-1] or None


def needs_escapes(pattern: str) -> bool:
    """Whether a text that matches may need a character that JSON escapes.

    Whitespace that may be a space does not count.
    """
    for atom in {piece[0] for piece in _pieces(pattern) or () if piece["atom"]}:
        found = set(regex.findall(atom, _ESCAPED + " "))
        if found & {'"', "\\"} or (found and " " not in found):
            return True
    return False
