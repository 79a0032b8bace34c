"""The way up that a photo is shown. A phone stores it as the sensor saw it, with a tag in EXIF."""

from __future__ import annotations

from io import BytesIO

import PIL.Image
import PIL.ImageOps

ON_ITS_SIDE = (5, 6, 7, 8)
TURNED = (2, 3, 4, *ON_ITS_SIDE)  # Or mirrored.
_ORIENTATION = 0x0112  # The EXIF tag.
_QUALITY = 90  # About what a phone writes, so the file keeps its size.


def orientation_of(opened: PIL.Image.Image) -> object:
    try:
        return opened.getexif().get(_ORIENTATION)
    except Exception:  # Broken EXIF does not break the picture.
        return None


def turned_upright(data: bytes) -> bytes:
    """An image in the same format, with its pixels turned as its tag says."""
    file = BytesIO()
    with PIL.Image.open(BytesIO(data)) as opened:
        opened.load()
        # Pillow writes the other tags again, and fails on some that it has read.
        exif = opened.getexif()
        for tag in set(exif) - {_ORIENTATION}:
            del exif[tag]
        PIL.ImageOps.exif_transpose(opened, in_place=True)
        opened.save(file, opened.format, quality=_QUALITY)
    return file.getvalue()
