"""The chat template for DeepSeek V4, whose checkpoints ship a Python encoder instead of one."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

ENCODER_FILE = "encoding/encoding_dsv4.py"


def template_source(folder: Path) -> str:
    """The template for the checkpoint in this folder. Raises ValueError for an unreadable encoder.

    Later checkpoints have a third level of effort, and only their encoder tells them apart. It is
    searched, and never run. Without one, the template writes only words that all checkpoints know.
    """
    path = folder / ENCODER_FILE
    try:
        has_three_levels = path.exists() and b"Beyond maximum" in path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    source = files(__package__).joinpath("deepseek_v4.jinja").read_text("utf-8")
    return f"{{% set has_three_levels = {has_three_levels} %}}{source}"
