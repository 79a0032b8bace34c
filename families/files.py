"""Reads a model's configuration and chat template from its folder. No code is run."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from families.errors import ModelError
from renderers.conversation import Json
from renderers.tokenizer import Tokenizer

TEMPLATE_FILES = {
    "chat_template.jinja": "default",
    "additional_chat_templates/default.jinja": "default",
    "additional_chat_templates/tool_use.jinja": "tool_use",
}
# A model with tekken.json may have no other file that names these.
_TEKKEN_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


class ModelFiles:
    """The folder of a model: its configuration, its tokenizer files and its chat template."""

    def __init__(
        self, folder: str | Path, template_file: str | None = None, name: str | None = None
    ) -> None:
        """`template_file` is used instead of the model's own chat template."""
        self.folder = Path(folder).expanduser()
        if not self.folder.is_dir():
            raise ModelError(f"{folder} is not a folder. Give the folder that holds config.json.")
        self.name = name or self.folder.resolve().name
        self.has_other_template = bool(template_file)
        self._template_file = template_file

    @cached_property
    def config(self) -> Json:
        return self.json("config.json")

    def json(self, name: str) -> Json:
        """The object in a file, which is empty if there is no such file."""
        path = self.folder / name
        try:
            found = json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} cannot be read: {error}. Download it again.") from None
        if not isinstance(found, dict):
            raise ModelError(f"{path} does not hold a JSON object. Download it again.")
        return found

    @cached_property
    def template(self) -> str:
        """The chat template's source, which is empty if the model has none."""
        if self._template_file:
            path = Path(self._template_file).expanduser()
            source = _read_template(path)
            if not source.strip():
                raise ModelError(f"--chat-template {path} is empty. Save the template there.")
            return source
        named = self._named_templates()
        default = named.get("default", "")
        tool_use = named.get("tool_use", "")
        return _by_tools(tool_use, default) if default and tool_use else default or tool_use

    @cached_property
    def named_tokens(self) -> dict[str, str]:
        """`bos_token` and its like, which transformers gives to templates."""
        config = self.json("tokenizer_config.json")
        if "added_tokens_decoder" not in config:  # Only older models need the second file.
            config |= self.json("special_tokens_map.json")
        given = {name: token for name, token in config.items() if name.endswith("_token")}
        for group in ("extra_special_tokens", "model_specific_special_tokens"):
            if isinstance(config.get(group), dict):
                given |= config[group]
        named = dict(_TEKKEN_TOKENS) if (self.folder / "tekken.json").exists() else {}
        for name, token in given.items():
            spelling = token.get("content") if isinstance(token, dict) else token
            if spelling and isinstance(spelling, str):  # `add_bos_token` is a switch.
                named[name] = spelling
        return named

    @property
    def markup(self) -> str:
        """The texts in which the model's files spell the markers of its prompts."""
        return "\n".join([self.template, *self.named_tokens.values()])

    @property
    def image_processor(self) -> Json:
        """How images are resized. Each vendor keeps that in a different file."""
        own = self.json("preprocessor_config.json")
        nested = self.json("processor_config.json").get("image_processor")
        return nested or own.get("media_proc_cfg") or own

    def stop_ids(self, tokenizer: Tokenizer) -> tuple[int, ...]:
        """Every id that one of the files lists as ending a turn. For some models they disagree."""
        found: list[Any] = []
        for listed in (self.json("generation_config.json"), self.config):
            ids = listed.get("eos_token_id")
            found += ids if isinstance(ids, list) else [ids]
        found.append(tokenizer.control_ids.get(self.named_tokens.get("eos_token", "")))
        return tuple(dict.fromkeys(token for token in found if token in tokenizer.controls))

    def size(self, name: str) -> int | None:
        """One of the language model's sizes, which a vision model keeps under `text_config`."""
        found = (self.config | (self.config.get("text_config") or {})).get(name)
        return found if isinstance(found, int) else None

    def _named_templates(self) -> dict[str, str]:
        """The model's templates by name, from the first kind of place that has a default."""
        paths = {
            name: self.folder / file
            for file, name in TEMPLATE_FILES.items()
            if (self.folder / file).exists()
        }
        named = {name: _read_template(path) for name, path in paths.items()}
        for file in ("tokenizer_config.json", "chat_template.json", "processor_config.json"):
            if "default" not in named:
                named = self._templates_in(file) | named
        return named

    def _templates_in(self, file: str) -> dict[str, str]:
        found = self.json(file).get("chat_template") or {}
        try:
            if isinstance(found, list):
                found = {entry["name"]: entry["template"] for entry in found}
            return convert({"default": found} if isinstance(found, str) else found, dict[str, str])
        except (LookupError, TypeError, ValidationError):
            raise ModelError(
                f"The chat_template in {self.folder / file} is neither a text nor a list of "
                "named templates. Download the file again, or give --chat-template."
            ) from None


def _read_template(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise ModelError(f"The chat template cannot be read. Save {path} in UTF-8.") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"The chat template cannot be read: {error}.") from None


def _by_tools(tool_use: str, default: str) -> str:
    """One template that chooses between two as transformers does: by whether there are tools."""
    # Jinja drops a template's last newline, and the newline after a tag. `+` keeps other blanks.
    first, second = (source.removesuffix("\n") for source in (tool_use, default))
    return f"{{% if tools %}}\n{first}{{%+ else %}}\n{second}{{%+ endif %}}"
