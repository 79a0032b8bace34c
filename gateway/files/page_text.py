"""The text of a PDF's pages, with a note wherever some of it may be wrong or missing."""

from __future__ import annotations

import re
import signal
import time
import unicodedata
from contextlib import suppress

from pypdf import PageObject

from gateway.files.page_objects import Resources, filled_in, resources_of

_UNREAD = "\N{REPLACEMENT CHARACTER}"
# Fonts give these for ordinary letters: CJK radicals, ligatures, and the joined shapes of Arabic.
_GLYPH_FORMS = re.compile("[\u2e80-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]+")
# A glyph whose font names no character for it comes out as its number.
_UNMAPPED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
_JOINED = re.compile("[\u0900-\u109f\u1780-\u17ff]")  # The scripts of South and Southeast Asia.
_SOME_UNREAD = f"[Each {_UNREAD} on this page is a character that could not be read.]"
_DOUBTFUL = "[Letters or words on this page may be wrong, missing or out of order.]"


class Page:
    """One page as pypdf reads it."""

    def __init__(self, page: PageObject) -> None:
        self.drawn = _as_typed(page.extract_text().strip())
        self.resources = Resources()
        self._filled_in = []
        with suppress(Exception):  # One damaged object need not cost the page's text.
            self._filled_in = filled_in(page)
        with suppress(Exception):
            self.resources = resources_of(page)
        has_other_script = _RIGHT_TO_LEFT.search(self.drawn) or _JOINED.search(self.drawn)
        self.is_doubtful = bool(
            has_other_script or (self.drawn and self.resources.has_unnamed_glyphs)
        )

    @property
    def text(self) -> str:
        notes = [_DOUBTFUL] * self.is_doubtful + [_SOME_UNREAD] * (_UNREAD in self.drawn)
        return "\n".join(filter(None, [self.drawn, *self._filled_in, *notes]))


class _OutOfTime(BaseException):
    """It is no `Exception`, so that no library catches it."""


def read_again(data: bytes, pages: dict[int, Page], count: int, until: float) -> None:
    """Read the doubtful pages glyph by glyph, `until` the process has used that much CPU time.

    `pages` has those of the PDF's `count` that were read, by index. A page that is not reached,
    or that fails, keeps its first text and its note.
    """
    doubtful = {index: page for index, page in pages.items() if page.is_doubtful}
    seconds = until - time.process_time()
    if not doubtful or seconds <= 0:
        return
    signal.signal(signal.SIGPROF, _stop)
    with suppress(_OutOfTime, Exception):
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            _read_glyphs(data, doubtful, count)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _read_glyphs(data: bytes, pages: dict[int, Page], count: int) -> None:
    from gateway.files.glyphs import GlyphReader  # Most PDFs need not wait for it to load.

    reader = GlyphReader(data)
    if len(reader.pages) != count:  # The libraries have repaired the file in different ways.
        return
    for index, page in pages.items():
        with suppress(Exception):
            text, has_actual_text = reader.read(index)
            if text:
                page.drawn = _as_typed(text)
                # Without it, such letters come in the order of their shapes, and some have no name.
                page.is_doubtful = bool(_JOINED.search(text)) and not has_actual_text


def _stop(*_: object) -> None:
    raise _OutOfTime


def _as_typed(text: str) -> str:
    """A page's text in the letters that were typed. NFKC on all of it would turn 10² into 102."""
    text = _GLYPH_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    return _UNMAPPED.sub(_UNREAD, text)
