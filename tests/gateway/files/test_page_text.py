"""The text of a PDF's pages is what was typed, or else has a note that says it may not be."""

import time
from io import BytesIO

import pypdf
import pytest
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

from gateway.files import glyphs
from gateway.files.page_text import Page, read_again
from gateway.files.reading_order import Glyph, line_text
from tests.gateway.files.test_pdf import shown_of
from tests.support.pdfs import changed, drawing, in_any_script, pdf, scan

DOUBTFUL = "[Letters or words on this page may be wrong, missing or out of order.]"


def text_of(data, seconds=60):
    page = Page(pypdf.PdfReader(BytesIO(data)).pages[0])
    read_again(data, {0: page}, 1, until=time.process_time() + seconds)
    return page.text


def entries(**values):
    def written(value):
        if not isinstance(value, str):
            return value
        return NameObject(value) if value.startswith("/") else TextStringObject(value)

    return DictionaryObject({NameObject(f"/{key}"): written(v) for key, v in values.items()})


@pytest.mark.parametrize(
    ("from_the_left", "typed"),
    [
        ([".", "15%", " ,", "דג", " ", "2,024.5", " ", "בא"], "אב 2,024.5 גד, 15%."),
        (["(", "דג", ") ", "GPT-4", " ", "ובא"], "אבו GPT-4 (גד)"),
        (["Before ", "דג", " 12 ", "בא", " after it."], "Before אב 12 גד after it."),
        (["٢٠٢٤", " ", "يف"], "في ٢٠٢٤"),
    ],
)
def test_a_line_is_read_in_the_same_order_however_it_was_drawn(from_the_left, typed):
    line = [Glyph(each, at, at + 1, 2) for at, each in enumerate("".join(from_the_left))]
    assert line_text(line) == line_text(line[::-1]) == typed


def test_a_gap_parts_words_and_a_mark_stays_with_its_letter():
    line = [Glyph("ج", 0, 1, 2), Glyph("\u064e", 3.2, 3.2, 2), Glyph("ب", 2, 3, 2)]
    assert line_text([*line, Glyph("ك", 3, 4, 2)]) == "ك\u064eب ج"


def test_joined_letters_are_shown_as_they_were_typed():
    typed = "बि".encode("utf-16-be").hex()
    span = f"/Span <</ActualText <feff{typed}>>> BDC <0001> Tj EMC"
    data = drawing(f"BT /F1 12 Tf {span} <02> Tj 0 -20 Td <02> Tj ET", characters="\0बन")
    assert text_of(data) == "बिन\nन"
    assert text_of(in_any_script("िबन")) == f"िबन\n{DOUBTFUL}"


def test_a_font_that_names_no_characters_gives_no_false_ones():
    def unname(page):
        glyphs_by_number = entries(Subtype="/CIDFontType2", BaseFont="/A")
        page["/Resources"]["/Font"][NameObject("/F1")] = entries(
            Subtype="/Type0",
            BaseFont="/A",
            Encoding="/Identity-H",
            DescendantFonts=ArrayObject([glyphs_by_number]),
        )

    text = text_of(changed(drawing("BT /F1 12 Tf <00440045> Tj ET"), unname))
    assert text.startswith("\ufffd\ufffd\n[Each \ufffd on this page")


def test_a_page_that_is_not_read_again_has_a_note(monkeypatch):
    def endless(*_):
        while True:
            sum(range(1000))

    data = in_any_script("בא")
    assert text_of(data) == "אב"
    for read in (endless, lambda *_: 1 / 0):
        monkeypatch.setattr(glyphs.GlyphReader, "read", read)
        assert text_of(data, seconds=0.02).endswith(DOUBTFUL)


def test_a_forms_values_and_notes_follow_its_text():
    def fill_in(page):
        group = entries(T="Plan", V="/Yearly")
        page[NameObject("/Annots")] = ArrayObject(
            [
                entries(Subtype="/Widget", T="f1", TU="Name", V="Ada"),
                entries(Subtype="/Widget", T="Empty"),
                entries(Subtype="/Widget", Parent=group),
                entries(Subtype="/Widget", Parent=group),
                entries(Subtype="/FreeText", Contents="Paid"),
            ]
        )

    text = text_of(changed(pdf("Order"), fill_in))
    assert text == "Order\n[Field] Name: Ada\n[Field] Plan: Yearly\n[Note] Paid"


async def test_the_model_is_shown_the_reading_order_and_told_of_pictures(gateway):
    picture = pypdf.PdfReader(BytesIO(scan())).pages[0]
    data = changed(in_any_script("דג 12 בא"), lambda page: page.merge_page(picture))
    shown = await shown_of(gateway, data)
    assert "[Page 1]\nאב 12 גד\n\n[This PDF also has pictures, which are not shown.]" in shown
