"""Finds a model's tokenizer and configuration, in a folder or on the hub. No code is run."""

from __future__ import annotations

import json
import re
from functools import cached_property
from pathlib import Path

from gateway.errors import SetupError
from renderers.conversation import Json

WANTED = ("config.json", "generation_config.json", "tokenizer_config.json", "tiktoken.model")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


class ModelFiles:
    def __init__(self, model: str) -> None:
        path = Path(model).expanduser()
        if path.is_dir():
            self.folder, self.name = path, path.resolve().name
        elif _HUB_ID.fullmatch(model) and not path.exists():
            self.folder, self.name = _download(model), model
        else:
            raise SetupError(
                f"--model {model} is not a folder. Give the folder that holds config.json, "
                "or a hub id such as moonshotai/Kimi-K3."
            )

    @cached_property
    def config(self) -> Json:
        return self.json("config.json")

    def json(self, name: str) -> Json:
        """The object in a file, which is empty if there is no such file."""
        path = self.folder / name
        try:
            found = json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError) as error:
            raise SetupError(f"{path} cannot be read: {error}. Download it again.") from None
        if not isinstance(found, dict):
            raise SetupError(f"{path} does not hold a JSON object. Download it again.")
        return found

    @property
    def window(self) -> int | None:
        text = self.config.get("text_config") or self.config
        window: int | None = text.get("max_position_embeddings")
        return window


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download  # Slow to import, and folders do without it.

    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(WANTED)))
    except Exception as error:  # The hub's client raises its own, its transport's and the OS's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise SetupError(
            f"--model {hub_id} is not a folder, and the hub did not provide it ({reason}). "
            "Check the name, set HF_TOKEN for a gated model, or give a folder."
        ) from None
