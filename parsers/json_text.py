"""Reads and writes JSON a piece at a time, as a model generates it."""

from __future__ import annotations

import json
import re
from json.encoder import encode_basestring
from typing import NoReturn

_NOTABLE = re.compile(r"""["'\\\x00-\x1f{}\[\]]""")
_BEFORE_STRING = ("[", "{", ",", ":")
JSON_SPACE = " \t\n\r"
_LOOSE = re.compile(
    r"""(?P<string>["'])(?:\\.|(?!(?P=string)).)*+(?P<closer>(?P=string))?"""
    r"|\b(?:True|False|None)\b|,(?=\s{0,256}[\]}])",
    re.DOTALL,
)
_IN_STRING = re.compile(r'\\.|["\x00-\x1f]', re.DOTALL)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Numbers are passed on as written, so they need no converting.
_decode = json.JSONDecoder(parse_int=float, parse_constant=_refuse).decode


def as_json(text: str) -> str | None:
    """`text` without the whitespace around it, if it is strict JSON."""
    try:
        _decode(text)
    except (ValueError, RecursionError):
        return None
    return text.strip(JSON_SPACE)


def loose_json(text: str) -> str:
    """`text` with Python's strings and constants written as JSON's, and no trailing commas."""
    return _LOOSE.sub(_as_strict, text)


def _as_strict(match: re.Match[str]) -> str:
    piece = match[0]
    if not match["string"]:
        return _CONSTANTS.get(piece, "")
    if not match["closer"]:
        return piece
    inner = _IN_STRING.sub(lambda part: _requoted(part[0]), piece[1:-1])
    return f'"{inner}"'


def _requoted(part: str) -> str:
    if part == "\\'":
        return "'"
    return part if part[0] == "\\" else escape(part)


def escape(text: str) -> str:
    """A piece of a JSON string."""
    return encode_basestring(text)[1:-1]


class JsonText:
    """Follows one JSON value as it arrives: its strings, its depth, and where it ends.

    It also escapes raw control characters in strings, which models write. A string may stand in
    Python's quotes.
    """

    def __init__(self, one_line: bool = False) -> None:
        self._one_line = one_line
        self.in_string = False
        self.complete = False
        """An object or array has closed."""
        self._quote = ""  # What ends the string that is open.
        self._last = ""  # The last visible character of the earlier pieces, outside strings.
        self._depth = 0
        self._is_json: bool | None = None  # Prose is left alone.
        self._escaped_at = -1  # The index, in the next piece, of the character after a backslash.

    def feed(self, text: str) -> str:
        """The next piece, with its control characters escaped."""
        escaped, rest = self.take(text)
        return escaped + rest

    def take(self, text: str) -> tuple[str, str]:
        """The next piece as `feed` gives it, in two parts: up to the value's end, and after it."""
        if self.complete:
            return "", text
        if self._is_json is None and (visible := text.lstrip(JSON_SPACE)):
            self._is_json = visible[0] in '{["'
        if not self._is_json:
            return text, ""
        escaped = ""
        start = 0
        end = len(text)
        for match in _NOTABLE.finditer(text):
            at = match.start()
            character = match[0]
            if at == self._escaped_at:
                continue
            if character in "\"'":
                if self.in_string:
                    self.in_string = character != self._quote
                elif character == '"' or self._last_before(text, at) in _BEFORE_STRING:
                    self.in_string = True
                    self._quote = character
            elif not self.in_string and self._one_line and character < " ":
                escaped = escaped + text[start:at]
                start = at + 1
            elif not self.in_string:
                self._depth += (character in "{[") - (character in "}]")
                if character in "}]" and self._depth <= 0:
                    self.complete = True
                    end = at + 1
                    break
            elif character == "\\":
                self._escaped_at = at + 1
            elif character < " ":
                escaped += text[start:at] + escape(character)
                start = at + 1
        self._escaped_at -= len(text)
        if not self.in_string:
            self._last = self._last_before(text, len(text))
        return escaped + text[start:end], text[end:]

    def _last_before(self, text: str, at: int) -> str:
        while at and text[at - 1] in JSON_SPACE:
            at -= 1
        return text[at - 1] if at else self._last


class ObjectWriter:
    """Writes the punctuation of a JSON object, which is unfinished until `close`."""

    def __init__(self) -> None:
        self._before = "{"

    def key(self, key: str) -> str:
        return self.members(f"{encode_basestring(key)}:")

    def members(self, text: str) -> str:
        """Members that are JSON already: what stands between an object's braces."""
        if not text.strip(JSON_SPACE):
            return ""
        before = self._before
        self._before = ","
        return before + text

    def close(self) -> str:
        return "{}" if self._before == "{" else "}"
