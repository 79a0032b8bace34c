"""Checks that a data URL holds a whole image within the limits, and measures it."""

from __future__ import annotations

import hashlib
import re
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from typing import NamedTuple

import PIL.Image
from cachetools import LRUCache

from gateway.config.settings import ModelSettings
from gateway.errors import GatewayError
from gateway.images.data_url import BASE64_HEAD, DATA_URL, from_base64
from gateway.images.upright import ON_ITS_SIDE, TURNED, orientation_of, turned_upright
from renderers.cache import cache_salt
from renderers.conversation import Image
from renderers.vision.renderer import Vision

MAX_SCANS = 100  # Encoders write about ten, and each is a pass over the whole picture.
_WEBP_COST = 4  # Its decoder takes about 16 bytes for a pixel, where the others take 4.
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])(..)", re.DOTALL)  # Kind and length.
_SCAN = b"\xda"
_END = b"\xd9"
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
UPRIGHT_CACHE_BYTES = 64 << 20
_BARE = re.compile(r"\s*(iVBORw0KGg|[/_]9j[/_]|UklGR|R0lGOD)")  # How the formats begin in Base64.


class BadImageError(GatewayError):
    """An image that cannot be served. The message names where the request has it."""

    def __init__(self, image: Image, problem: str) -> None:
        message = f"The image at {image.param} {problem}."
        super().__init__(400, message, code="invalid_image", param=image.param)
        self.cause = problem.rpartition(". ")[0] or problem  # Without the advice.


def is_inline(image: Image) -> bool:
    return bool(DATA_URL.match(image.url) or _BARE.match(image.url))


class _Decoded(NamedTuple):
    media_type: str
    size: tuple[int, int]  # The way up that it is shown.
    is_turned: bool


class ImageReader:
    """Decodes images within one model's limits, through a cache. Threads may share one."""

    def __init__(self, settings: ModelSettings, vision: Vision | None = None) -> None:
        self._settings = settings
        self._vision = vision
        # Agents send every image again on every turn, and decoding is the slow part.
        self._known: LRUCache[bytes, _Decoded] = LRUCache(16_384)
        self._upright: LRUCache[bytes, bytes] = LRUCache(UPRIGHT_CACHE_BYTES, len)
        self._lock = threading.Lock()

    def read(self, image: Image, data: bytes | None = None) -> Image:
        """The image with its size, as a data URL. `data` is given for one that was fetched."""
        data = _inline_bytes(image) if data is None else data
        self.check_bytes(image, len(data))
        key = hashlib.sha256(data).digest() + cache_salt.get()
        with self._lock:
            known = self._known.get(key)
        known = known or self._decode(image, data)
        with self._lock:
            self._known[key] = known
        if self._vision:
            if problem := self._vision.problem_with(known.size):
                raise BadImageError(image, problem)
            if known.is_turned and self._vision.needs_upright:
                data = self._turned(image, key, data)
        url = f"data:{known.media_type};base64,{b64encode(data).decode()}"
        return Image(url, image.param, known.size)

    def _turned(self, image: Image, key: bytes, data: bytes) -> bytes:
        with self._lock:
            upright = self._upright.get(key)
        if upright is None:
            try:
                upright = turned_upright(data)
            except Exception as error:  # Encoders fail in many ways too.
                problem = f"cannot be turned upright ({error}). Save it without EXIF"
                raise BadImageError(image, problem) from None
            with self._lock, suppress(ValueError):  # It is larger than the whole cache.
                self._upright[key] = upright
        return upright

    def check_bytes(self, image: Image, count: int) -> None:
        if count > (most := self._settings.max_image_mb) << 20:
            raise BadImageError(image, f"is over {most} MB. Shrink it, or see --max-image-mb")

    def _decode(self, image: Image, data: bytes) -> _Decoded:
        if data.startswith(b"\xff\xd8") and any(islice(_scans(data), MAX_SCANS, None)):
            raise BadImageError(image, f"has over {MAX_SCANS} scans. Save it as a baseline JPEG")
        most = self._settings.max_image_megapixels
        whose = ""
        try:
            with PIL.Image.open(BytesIO(data), formats=_FORMATS) as opened:
                width, height = opened.size
                if opened.format == "WEBP":
                    most /= _WEBP_COST
                    whose = ", the limit for WebP"
                if width * height > most * 1e6:
                    raise PIL.Image.DecompressionBombError
                opened.draft(None, (1, 1))  # A JPEG is still read to its end, but faster.
                opened.load()
                orientation = orientation_of(opened)
                size = (height, width) if orientation in ON_ITS_SIDE else (width, height)
                return _Decoded(opened.get_format_mimetype() or "", size, orientation in TURNED)
        except PIL.Image.DecompressionBombError:
            problem = (
                f"is over {most:g} megapixels{whose}. Shrink it, or see --max-image-megapixels"
            )
        except PIL.UnidentifiedImageError:
            problem = "is not a PNG, JPEG, WebP or GIF. Convert it to one of those"
        except Exception as error:  # Decoders fail in many ways.
            problem = f"is damaged ({error}). Send the whole file"
        raise BadImageError(image, problem)


def _scans(jpeg: bytes) -> Iterator[re.Match[bytes]]:
    """A JPEG's scans, without those of a thumbnail or of anything after its end."""
    at = 0
    while (segment := _JPEG_SEGMENT.search(jpeg, at)) and segment[1] != _END:
        if segment[1] == _SCAN:
            yield segment
        at = segment.start(2) + int.from_bytes(segment[2])


def _inline_bytes(image: Image) -> bytes:
    if _BARE.match(image.url):
        raise BadImageError(image, "lacks the data: prefix. Send it as data:image/png;base64,...")
    if not is_inline(image):
        raise BadImageError(image, "is not inline. Send it as data:image/png;base64,...")
    with suppress(ValueError):
        if head := BASE64_HEAD.match(image.url):
            return from_base64(image.url[head.end() :])
    raise BadImageError(image, "is not Base64. Send it as data:image/png;base64,...")
