"""PDFs: ordinary ones, and each kind that cannot be read."""

import base64
from io import BytesIO

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from tests.support.images import picture


def _names(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{key}"): NameObject(f"/{value}") if isinstance(value, str) else value
            for key, value in entries.items()
        }
    )


def drawing(*streams, password=None, characters=""):
    """A PDF with these drawing commands, one string for each page.

    If `characters` are given, the font's codes stand for those, in order.
    """
    writer = pypdf.PdfWriter()
    font = _names(Type="Font", Subtype="Type1", BaseFont="Helvetica", Encoding="WinAnsiEncoding")
    if characters:
        pairs = "".join(f"<{at:02x}> <{ord(each):04x}>\n" for at, each in enumerate(characters))
        mapping = DecodedStreamObject()
        mapping.set_data(f"{len(characters)} beginbfchar\n{pairs}endbfchar".encode())
        font[NameObject("/ToUnicode")] = writer._add_object(mapping)
    for commands in streams:
        page = writer.add_blank_page(612, 792)
        page[NameObject("/Resources")] = _names(Font=_names(F1=font))
        stream = DecodedStreamObject()
        stream.set_data(commands.encode("cp1252"))
        page.replace_contents(stream.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    file = BytesIO()
    writer.write(file)
    return file.getvalue()


def pdf(*pages, password=None):
    """A PDF with one line of text on each page."""
    return drawing(*(f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET" for text in pages), password=password)


def in_any_script(*pages):
    """A PDF whose font has a code for each character of these pages, drawn from left to right."""
    characters = sorted(set("".join(pages)))
    codes = (bytes(map(characters.index, text)).hex() for text in pages)
    return drawing(*(f"BT /F1 12 Tf <{text}> Tj ET" for text in codes), characters=characters)


def scan():
    return picture(kind="PDF")


def letters(data):
    return base64.b64encode(data).decode()


def file_part(data, name=None):
    """A Chat part for these bytes, or for a text that stands as it is in `file_data`."""
    source = data if isinstance(data, str) else f"data:application/pdf;base64,{letters(data)}"
    return {"type": "file", "file": {"filename": name, "file_data": source}}


def changed(data, change):
    """The PDF, after `change` has been given its first page."""
    writer = pypdf.PdfWriter(clone_from=BytesIO(data))
    change(writer.pages[0])
    file = BytesIO()
    writer.write(file)
    return file.getvalue()
