"""Turns the glyphs of one line of a PDF into its text, in the order in which it is read.

A PDF says only where each glyph stands. Arabic and Hebrew are read from the right, and the numbers
and Latin words among them from the left.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass, replace

_SPACE = 0.15  # Of the font's size. A wider gap between two glyphs parts two words.
# A letter for each of Unicode's classes of direction: left, right, digit, separator and unit.
_KINDS = {"L": "l", "R": "r", "AL": "r", "EN": "d", "AN": "d", "CS": "s", "ES": "s", "ET": "u"}
_NUMBER = r"u*d+(?:sd+)*u*"
_FROM_THE_LEFT = re.compile(rf"(?:{_NUMBER})?l(?:[^r]*l)?(?:[ s]?{_NUMBER})?|{_NUMBER}")
_FROM_THE_RIGHT = re.compile(r"r(?:[^l]*r)?")
_MIRRORED = str.maketrans("()[]{}<>«»", ")(][}{><»«")


@dataclass(slots=True)
class Glyph:
    """One shape on a line, or several that the PDF gives one text for."""

    text: str
    left: float
    right: float
    size: float
    is_as_typed: bool = False  # Otherwise a bracket is named for the way that it faces.


def line_text(glyphs: list[Glyph]) -> str:
    """The text of a line, given its glyphs in the order in which they were drawn."""
    if "r" not in _kinds(glyphs):
        return "".join(glyph.text for glyph in _with_spaces(glyphs))
    glyphs = _with_spaces(_by_position(glyphs))
    kinds = _kinds(glyphs)
    if kinds.count("r") >= kinds.count("l"):
        return _read_from_the_right(glyphs)
    texts = [glyph.text for glyph in glyphs]
    for run in reversed(list(_FROM_THE_RIGHT.finditer(kinds))):
        texts[run.start() : run.end()] = [_read_from_the_right(glyphs[run.start() : run.end()])]
    return "".join(texts)


def _kinds(glyphs: list[Glyph]) -> str:
    return "".join(_KINDS.get(unicodedata.bidirectional(glyph.text[0]), " ") for glyph in glyphs)


def _read_from_the_right(glyphs: list[Glyph]) -> str:
    texts = [
        glyph.text if glyph.is_as_typed else glyph.text.translate(_MIRRORED) for glyph in glyphs
    ]
    for run in _FROM_THE_LEFT.finditer(_kinds(glyphs)):
        kept = glyphs[run.start() : run.end()]
        texts[run.start() : run.end()] = [glyph.text for glyph in reversed(kept)]
    return "".join(reversed(texts))


def _by_position(glyphs: list[Glyph]) -> list[Glyph]:
    """The glyphs from left to right, with each vowel mark joined to the letter that bears it."""
    marks = [glyph for glyph in glyphs if unicodedata.combining(glyph.text[0])]
    letters = [replace(glyph) for glyph in glyphs if not unicodedata.combining(glyph.text[0])]
    letters.sort(key=lambda glyph: glyph.left)
    lefts = [glyph.left for glyph in letters]
    for mark in marks:
        at = bisect_right(lefts, mark.left + _SPACE * mark.size)
        letters[max(at - 1, 0)].text += mark.text
    return letters


def _with_spaces(glyphs: list[Glyph]) -> list[Glyph]:
    """The glyphs, with a space in each gap. Many PDFs draw none."""
    spaced = glyphs[:1]
    edge = glyphs[0].right
    for glyph in glyphs[1:]:
        has_space = spaced[-1].text.isspace() or glyph.text.isspace()
        if glyph.left - edge > _SPACE * glyph.size and not has_space:
            spaced.append(Glyph(" ", edge, glyph.left, glyph.size))
        spaced.append(glyph)
        is_next_cell = glyph.right < edge - 2 * glyph.size  # The PDF has gone back on the line.
        edge = glyph.right if is_next_cell else max(edge, glyph.right)
    return spaced
