"""Finds the files that --model names, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from families.files import TEMPLATE_FILES, ModelFiles
from gateway.errors import SetupError

_USUAL = (
    *("config.json", "generation_config.json", "chat_template.jinja"),
    *("tokenizer_config.json", "tokenizer.json", "tiktoken.model"),
    *("preprocessor_config.json", "processor_config.json"),
)
WANTED = {*_USUAL, *TEMPLATE_FILES, "chat_template.json", "special_tokens_map.json", "tekken.json"}
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def find_model(
    model: str, template_file: str | None = None, revision: str | None = None
) -> ModelFiles:
    """The files of a folder, or of a hub id at `revision`. No weights are downloaded."""
    path = Path(model).expanduser()
    if path.is_dir():
        if revision:  # To ignore it would let the operator think that the files are pinned.
            raise SetupError(
                f"--revision is for a hub id, and --model {model} is a folder. "
                "Leave --revision out for this model, or give its hub id."
            )
        return ModelFiles(path, template_file)
    if _HUB_ID.fullmatch(model) and not path.exists():
        return ModelFiles(_download(model, revision), template_file, name=model)
    raise SetupError(
        f"--model {model} is not a folder. Give the folder that holds config.json, "
        "or a hub id such as moonshotai/Kimi-K3."
    )


def commit_of(model: str, files: ModelFiles) -> str | None:
    """The commit that `find_model` took the files from, or None if `model` is a folder."""
    if Path(model).expanduser().is_dir():
        return None
    return files.folder.name  # The hub names a snapshot's folder for its commit.


def _download(hub_id: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download  # Slow to import, and folders do without it.
    from huggingface_hub.errors import IncompleteSnapshotError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    failed = f"--model {hub_id} is not a folder, and the hub did not provide it"
    advice = "Check the name, set HF_TOKEN for a gated model, or give a folder."
    if revision:
        failed += f" at --revision {revision}"
        advice = "Check the name and the revision, and set HF_TOKEN for a gated model."
    download = partial(snapshot_download, hub_id, revision=revision)
    logging.getLogger("huggingface_hub.utils._http").addFilter(_is_worth_showing)
    # These files are small, and the hub would draw a bar even when all of them are cached.
    with hub_errors(failed, advice), disable_progress_bars():
        try:
            return Path(download(allow_patterns=sorted(WANTED)))
        except IncompleteSnapshotError:  # Offline, a cache that 0.3.0 filled has only these.
            return Path(download(allow_patterns=list(_USUAL)))


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """The hub warns everyone who has no token, though public models need none."""
    return "unauthenticated requests" not in record.getMessage()


@contextmanager
def hub_errors(failed: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises its own, its transport's and the OS's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise SetupError(f"{failed} ({reason}). {advice}") from None
