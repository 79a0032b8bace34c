"""Reads pages of a PDF glyph by glyph, with pdfminer, where pypdf would garble their text.

pypdf is quicker, but it does not say where each glyph stands or which ones a font leaves unnamed.
It also skips `ActualText`, in which a PDF gives the letters that were typed for joined glyphs.
"""

from __future__ import annotations

import math
from io import BytesIO
from typing import Any, NamedTuple

from pdfminer.pdfdevice import PDFTextDevice
from pdfminer.pdffont import PDFFont, PDFUnicodeNotDefined
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.utils import Matrix, decode_text

from gateway.files.reading_order import Glyph, line_text

_LINE_STEP = 0.7  # Of the font's size. Marks and superscripts stand nearer than this to their line.


class PageText(NamedTuple):
    """What was read from one page."""

    text: str
    has_actual_text: bool


class GlyphReader:
    """The pages of one PDF."""

    def __init__(self, data: bytes) -> None:
        self._resources = PDFResourceManager()
        self.pages = list(PDFPage.get_pages(BytesIO(data)))

    def read(self, index: int) -> PageText:
        device = _Lines(self._resources)
        PDFPageInterpreter(self._resources, device).process_page(self.pages[index])
        text = "\n".join(line_text(line).strip() for line in device.lines)
        return PageText(text.strip(), device.has_actual_text)


class _Lines(PDFTextDevice):
    """Gathers a page's glyphs into lines, in the order in which they are drawn."""

    def __init__(self, resources: PDFResourceManager) -> None:
        super().__init__(resources)
        self.lines: list[list[Glyph]] = []
        self.has_actual_text = False
        self._baseline = math.inf
        self._depth = 0  # Of marked content.
        self._actual_depth = 0  # Where the open `ActualText` began, or 0 if none is open.
        self._actual_text = ""  # Until its first glyph has taken it.

    def begin_tag(self, tag: Any, props: Any = None) -> None:
        self._depth += 1
        given = props.get("ActualText") if isinstance(props, dict) else None
        if isinstance(given, bytes) and not self._actual_depth:
            self._actual_text = decode_text(given)
            self._actual_depth = self._depth if self._actual_text else 0
            self.has_actual_text = True

    def end_tag(self) -> None:
        if self._depth == self._actual_depth:
            self._actual_depth = 0
            self._actual_text = ""
        self._depth = max(self._depth - 1, 0)

    def render_char(
        self,
        matrix: Matrix,
        font: PDFFont,
        fontsize: float,
        scaling: float,
        rise: float,
        cid: int,
        ncs: Any,
        graphicstate: Any,
    ) -> float:
        advance = font.char_width(cid) * fontsize * scaling
        # Positions are measured along the line and across it, so that a turned page reads the same.
        along_x, along_y, up_x, up_y, x, y = matrix
        scale = math.hypot(along_x, along_y) or 1
        left = (x * along_x + y * along_y) / scale
        right = left + advance * scale
        if self._actual_depth and not self._actual_text:
            joined = self.lines[-1][-1]
            joined.left = min(joined.left, left)
            joined.right = max(joined.right, right)
            return advance
        text = self._actual_text or _named(font, cid)
        self._actual_text = ""
        if text:
            size = abs(fontsize) * math.hypot(up_x, up_y)
            baseline = (y * along_x - x * along_y) / scale
            if not self.lines or abs(baseline - self._baseline) > _LINE_STEP * size:
                self.lines.append([])
                self._baseline = baseline
            self.lines[-1].append(Glyph(text, left, right, size, bool(self._actual_depth)))
        return advance


def _named(font: PDFFont, cid: int) -> str:
    try:
        return font.to_unichr(cid)
    except PDFUnicodeNotDefined:
        return "\N{REPLACEMENT CHARACTER}"
