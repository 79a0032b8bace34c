"""The model families, one row each. No other file in this package names one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.errors import SetupError
from gateway.model_files import ModelFiles
from parsers.kimi_k3 import KimiK3Format
from parsers.machine import OutputFormat
from renderers.kimi_k3 import KimiK3Renderer
from renderers.prompt import PromptEncoder, Renderer
from renderers.tokenizer import Tokenizer


@dataclass(frozen=True)
class Family:
    name: str
    other_names: tuple[str, ...]
    signs: tuple[str, ...]  # Any one, as config.json's model_type or among its architectures.
    tokenizer: Callable[[Path], Tokenizer]
    renderer: Callable[[PromptEncoder], Renderer]
    output: Callable[[Tokenizer], OutputFormat]
    sampling: Mapping[str, float] = field(default_factory=dict)  # Its vendor's defaults.


FAMILIES = (
    Family(
        name="kimi-k3",
        other_names=("k3", "k3-256k", "kimi-k3.1", "kimi-k3.1-pro", "kimi-k3p1-pro"),
        signs=(
            "kimi_k3",
            "kimi_k31",
            "KimiK3ForConditionalGeneration",
            "KimiK31ForConditionalGeneration",
        ),
        tokenizer=Tokenizer.from_tiktoken,
        renderer=KimiK3Renderer,
        output=KimiK3Format,
        sampling={"top_p": 0.95},
    ),
)
_KNOWN = ", ".join(family.name for family in FAMILIES)


def family_named(name: str) -> Family:
    for family in FAMILIES:
        if _plain(name) in map(_plain, (family.name, *family.other_names)):
            return family
    raise SetupError(f"--family {name} is unknown. Use one of: {_KNOWN}.")


def family_of(files: ModelFiles) -> Family:
    config = files.config
    if not config:
        raise SetupError(f"{files.folder} has no config.json. Add it, or give --family: {_KNOWN}.")
    found = [config.get("model_type"), *(config.get("architectures") or ())]
    for family in FAMILIES:
        if any(sign in found for sign in family.signs):
            return family
    raise SetupError(
        f"The model_type {config.get('model_type')!r} is of no known family. "
        f"If it uses one's format, give --family: {_KNOWN}."
    )


def _plain(name: str) -> str:
    """Without a publisher, case or punctuation."""
    return re.sub(r"[\s._-]", "", name.rpartition("/")[2].lower())
