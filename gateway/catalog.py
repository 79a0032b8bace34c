"""The models being served, and the names that they answer to."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cachetools import LRUCache

from gateway.errors import GatewayError, SetupError, invalid
from gateway.fleet.pool import Pool
from gateway.fleet.stream_interval import StreamIntervals
from gateway.models.embedding import EmbeddingModel
from gateway.models.model import Model
from gateway.telemetry.metrics import ModelMetrics

_MOST_PATTERN_NAMES = 1024


class ServedModel(NamedTuple):
    """A model, with its workers and its metrics."""

    model: Model
    pool: Pool
    intervals: StreamIntervals
    metrics: ModelMetrics
    adapter: str | None = None  # The LoRA adapter that a request named.

    @property
    def max_model_len(self) -> int | None:
        return self.pool.max_model_len or self.model.max_model_len


class ServedEmbeddingModel(NamedTuple):
    """A model with --task embed, with its workers and its metrics."""

    model: EmbeddingModel
    pool: Pool
    metrics: ModelMetrics
    adapter: str | None = None

    @property
    def max_model_len(self) -> int | None:
        return self.pool.max_model_len


Served = ServedModel | ServedEmbeddingModel


def served_model(
    model: Model | EmbeddingModel, pool: Pool, intervals: StreamIntervals, metrics: ModelMetrics
) -> Served:
    if isinstance(model, EmbeddingModel):
        return ServedEmbeddingModel(model, pool, metrics)
    return ServedModel(model, pool, intervals, metrics)


class Catalog:
    """Finds the served model that a request names.

    A name is tried as a model's or an alias, as an adapter's, as MODEL:ADAPTER, and then against
    the aliases that have a *.
    """

    def __init__(self, models: Sequence[Served]) -> None:
        self.models = models
        self.by_name: dict[str, Served] = {}
        self._by_pattern: list[tuple[str, Served]] = []
        self._looked_for: LRUCache[int, bool] = LRUCache(_MOST_PATTERN_NAMES)  # By their hashes.
        self._generating = [served for served in models if isinstance(served, ServedModel)]
        self._embedding = [served for served in models if not isinstance(served, ServedModel)]
        for served in models:
            for name in (served.model.name, *served.pool.settings.model_alias):
                if "*" in name:  # Only * is special: Claude Code has names such as opus[1m].
                    self._by_pattern.append((name.replace("[", "[[]").replace("?", "[?]"), served))
                elif self.by_name.setdefault(name, served) is not served:
                    raise SetupError(f"Two models are named {name}. Set served_model_name.")

    @property
    def names(self) -> list[str]:
        """The names of the models and their aliases, and then those of the loaded adapters."""
        names = dict.fromkeys(self.by_name)
        for served in self.models:
            for adapter in sorted(served.pool.adapters.loaded):
                is_found = self.find_any(adapter).pool is served.pool
                names[adapter if is_found else f"{served.model.name}:{adapter}"] = None
        return list(names)

    async def look_for(self, name: str | None) -> None:
        """Ask the workers about a name that may be that of an adapter loaded a moment ago."""
        if not name or name in self.by_name or self._looked_for.get(hash(name)):
            return
        found = self._by_adapter(name)
        if found and found.adapter in found.pool.adapters.loaded:
            return
        await asyncio.gather(*(served.pool.adapters.refresh() for served in self.models))
        if not self._by_adapter(name) and self._by_alias_pattern(name, self.models):
            self._looked_for[hash(name)] = True  # Only its first request waits.

    def find(self, name: str | None) -> ServedModel:
        """The model for a request that generates, or that needs a tokenizer."""
        served = self._find(name, self._generating)
        if isinstance(served, ServedModel):
            return served
        raise invalid(
            f"The model {served.model.name!r} is an embedding model, so it serves only "
            f"/v1/embeddings and /v1/rerank.{_advice(self._generating)}",
            "model",
        )

    def find_embedding_model(self, name: str | None) -> ServedEmbeddingModel:
        served = self._find(name, self._embedding)
        if isinstance(served, ServedEmbeddingModel):
            return served
        advice = _advice(self._embedding) or " Serve a model with --task embed for those."
        raise invalid(
            f"The model {served.model.name!r} generates text, so it does not serve "
            f"/v1/embeddings or /v1/rerank.{advice}",
            "model",
        )

    def alias_matching(self, served: Served, adapter: str) -> str | None:
        """The alias that would answer for one of a model's adapters, if that were not known."""
        named = self.by_name.get(adapter)
        if named:
            return adapter if named.model.name != adapter else None
        spellings = (adapter, f"{served.model.name}:{adapter}")
        for pattern, _ in self._by_pattern:
            if any(fnmatchcase(name, pattern) for name in spellings):
                return pattern
        return None

    def find_any(self, name: str | None) -> Served:
        return self._find(name, self.models)

    def _find(self, name: str | None, suitable: Sequence[Served]) -> Served:
        """An exact name finds any model. No name, or a pattern, finds only a suitable one."""
        if not suitable:  # Whatever the name, the caller can then say that no model will do.
            return self.by_name.get(name or "", self.models[0])
        if not name and len(suitable) == 1:
            return _with_adapter(suitable[0])
        if name and name in self.by_name:
            return _with_adapter(self.by_name[name], name)
        found = name and (self._by_adapter(name) or self._by_alias_pattern(name, suitable))
        if found:
            return found
        problem = f"The model {name!r} is not served here" if name else "Name a model"
        status = 404 if name else 400
        raise GatewayError(
            status, f"{problem}.{_advice(suitable)}", code="model_not_found", param="model"
        )

    def _by_adapter(self, name: str) -> Served | None:
        having = [served for served in self.models if name in served.pool.adapters]
        if having:  # One that has it now comes before one that has unloaded it.
            served = max(having, key=lambda each: name in each.pool.adapters.loaded)
            return served._replace(adapter=name)
        for base, served in self.by_name.items():
            adapter = name.removeprefix(f"{base}:")
            if adapter in served.pool.adapters:
                return served._replace(adapter=adapter)
        return None

    def _by_alias_pattern(self, name: str, suitable: Sequence[Served]) -> Served | None:
        for pattern, served in self._by_pattern:
            if fnmatchcase(name, pattern) and served in suitable:
                return _with_adapter(served)
        return None


def _advice(suitable: Sequence[Served]) -> str:
    names = " or ".join(repr(served.model.name) for served in suitable)
    return f" Use {names}." if names else ""


def _with_adapter(served: Served, alias: str = "") -> Served:
    """The model with its --adapter, or with a listed one that has the alias's name or its own."""
    if served.pool.settings.adapter:
        return served._replace(adapter=served.pool.settings.adapter)
    for name in (alias, served.model.name):
        if name in served.pool.adapters:
            return served._replace(adapter=name)
    return served
