"""Decodes the content of a data URL, which is how requests hold images and files."""

from __future__ import annotations

import re
from base64 import b64decode
from binascii import a2b_qp

DATA_URL = re.compile(r"\s*data:", re.IGNORECASE)
# People also type a space before base64, or put a charset after it.
BASE64_HEAD = re.compile(r"\s*data:[^,]{0,1024}; ?base64 ?(?:;[^,]{0,64})?,", re.IGNORECASE)
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_ESCAPE_SIGN = re.compile(rb"%(?=[0-9a-fA-F]{2})")
_PIECE = 1 << 16  # Characters.


def from_base64(text: str) -> bytes:
    """The bytes, or ValueError. Tools wrap lines, drop the padding, and use the URL alphabet."""
    letters = from_percent_encoding(text) if "%" in text else text.encode("ascii")
    letters = letters.translate(_TO_STANDARD, b" \t\r\n").rstrip(b"=")
    return b64decode(letters + b"=" * (-len(letters) % 4), validate=True)


def from_percent_encoding(text: str) -> bytes:
    """What `urllib.parse.unquote_to_bytes` gives. That takes up to 200 bytes for each % sign.

    Quoted-printable is the same encoding with = for %, and its decoder makes no object for each.
    """
    pieces = []
    start = 0
    while start < len(text):
        end = start + _PIECE
        last_sign = text.rfind("%", end - 2, end)
        if last_sign >= 0:  # Its digits may lie in the next piece.
            end = last_sign
        piece = text[start:end].encode().replace(b"=", b"=3D")
        pieces.append(a2b_qp(_ESCAPE_SIGN.sub(b"=", piece)))
        start = end
    return b"".join(pieces)
