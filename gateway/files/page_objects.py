"""What a page of a PDF holds beside the text that it draws: fonts, pictures, fields and notes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdf.generic import NameObject

_MOST_PARENTS = 32  # A damaged field may be its own parent.
_NOTES = ("/FreeText", "/Text", "/Highlight", "/Underline", "/StrikeOut")


class Resources(NamedTuple):
    """What a page may draw. Some PDFs list all of their pages' resources for each."""

    has_pictures: bool = False
    has_unnamed_glyphs: bool = False  # pypdf would take their numbers for characters.


def resources_of(page: Any) -> Resources:
    has_pictures = has_unnamed_glyphs = False
    seen = set()
    holders = [page]
    for holder in holders:  # The list grows as we go.
        resources = _entry(holder, "/Resources")
        for font in _values(_entry(resources, "/Font")):
            is_numbered = _entry(font, "/Encoding") == "/Identity-H"
            has_unnamed_glyphs |= is_numbered and not isinstance(_entry(font, "/ToUnicode"), dict)
        for drawn in _values(_entry(resources, "/XObject")):
            has_pictures |= _entry(drawn, "/Subtype") == "/Image"
            if id(drawn) not in seen:
                seen.add(id(drawn))
                holders.append(drawn)
    return Resources(has_pictures, has_unnamed_glyphs)


def filled_in(page: Any) -> list[str]:
    """A line for each form field that has a value, and for each note that a reader has added."""
    lines = []
    annotations = _entry(page, "/Annots")
    for reference in annotations if isinstance(annotations, list) else ():
        annotation = reference.get_object()
        kind = _entry(annotation, "/Subtype")
        if kind == "/Widget":
            value = _shown(_inherited(annotation, "/V"))
            name = _inherited(annotation, "/TU") or _inherited(annotation, "/T")
            if value:
                lines.append(f"[Field] {_shown(name)}: {value}")
        elif kind in _NOTES and _shown(_entry(annotation, "/Contents")):
            lines.append(f"[Note] {_shown(annotation['/Contents'])}")
    return list(dict.fromkeys(lines))  # Each button of a group has the group's value.


def _shown(value: Any) -> str:
    if isinstance(value, NameObject):  # The state of a box or a button.
        return value.removeprefix("/")
    if isinstance(value, list):
        return ", ".join(str(each.get_object()) for each in value)
    return value.strip().replace("\r", "\n") if isinstance(value, str) else ""


def _inherited(field: Any, key: str) -> Any:
    for _ in range(_MOST_PARENTS):
        if field is None or _entry(field, key) is not None:
            break
        field = _entry(field, "/Parent")
    return _entry(field, key)


def _entry(holder: Any, key: str) -> Any:
    """An entry of a dictionary. Unlike `get`, this follows a reference."""
    if isinstance(holder, dict) and key in holder:
        return holder[key]
    return None


def _values(holder: Any) -> Iterator[Any]:
    return (holder[key] for key in (holder if isinstance(holder, dict) else ()))
