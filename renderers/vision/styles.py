"""How each family's prompts show an image."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from renderers.conversation import Json
from renderers.tokenizer import Tokenizer
from renderers.vision.token_counts import KimiSizing, MuseSizing, QwenSizing, Sizing


@dataclass(frozen=True)
class ImageStyle:
    """The tokens that stand for an image in one family's prompts."""

    sizing: Callable[[Json], Sizing]  # From the processor's settings.
    slot: str  # The control token.
    frame: Callable[[Tokenizer, int, int], int] = lambda *_: 0  # Tokens that engines put around it.
    # The words that some engines seek instead of the token, from config.json.
    words: Callable[[Json], str] = lambda _: ""
    # What an engine that reads the prompt back as text would take for an image or a video.
    placeholder_strings: Sequence[str] = ()
    needs_upright: bool = False  # Some engine ignores a photo's EXIF orientation for this family.


def _read(kind: type[Sizing], **defaults: Any) -> Callable[[Mapping[str, Any]], Sizing]:
    return lambda given: msgspec.convert(defaults | dict(given), kind)


KIMI_K3 = ImageStyle(
    _read(KimiSizing, in_patch_limit=65_536),
    "<|media_pad|>",
    frame=lambda tokenizer, width, height: 3 + len(tokenizer.encode(f"image {width}x{height}")),
    words=lambda config: config.get("image_placeholder") or "<|kimi_image_placeholder|>",
    needs_upright=True,
)
KIMI_K2 = ImageStyle(_read(KimiSizing), "<|media_pad|>")
MUSE = ImageStyle(
    _read(MuseSizing), "<|patch|>", frame=lambda *_: 2, placeholder_strings=["<|patch|>"]
)
QWEN = ImageStyle(
    _read(QwenSizing),
    "<|image_pad|>",
    placeholder_strings=["<image>", "<|image_pad|>", "<|video_pad|>", "<|audio_pad|>"],
)
