"""The names that the model answers to, and GET /v1/models, which both vendors' SDKs read."""

from __future__ import annotations

from datetime import UTC, datetime
from fnmatch import fnmatchcase

from fastapi import APIRouter

from gateway.fleet.worker import Worker
from gateway.model import Model
from gateway.settings import Settings
from renderers.conversation import Json


def check_name(name: str | None, model: Model, settings: Settings) -> None:
    # Only * is special: Claude Code has names such as opus[1m].
    patterns = (alias.replace("[", "[[]").replace("?", "[?]") for alias in settings.model_alias)
    if not (name and any(fnmatchcase(name, pattern) for pattern in patterns)):
        model.check_name(name)


def add_routes(router: APIRouter, model: Model, worker: Worker, settings: Settings) -> None:
    created = datetime.now(UTC)
    names = [*dict.fromkeys([model.name, *(a for a in settings.model_alias if "*" not in a)])]

    def card(name: str) -> Json:
        window = (worker.engine and worker.engine.window) or model.window
        return {
            "id": name,
            "object": "model",
            "created": int(created.timestamp()),
            "owned_by": "xtml-gateway",
            "max_model_len": window,
            "type": "model",
            "display_name": model.name,
            "created_at": created.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "lifecycle": "active",
            "max_input_tokens": window,
        }

    @router.get("/v1/models")
    async def list_models() -> Json:
        page = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        return {"object": "list", "data": [card(name) for name in names]} | page

    @router.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Json:
        check_name(name, model, settings)
        return card(name or model.name)
