"""GET /v1/models."""

from __future__ import annotations

import time

from fastapi import APIRouter

from gateway.fleet.worker import Worker
from gateway.model import Model
from renderers.conversation import Json


def add_routes(router: APIRouter, model: Model, worker: Worker) -> None:
    created = int(time.time())

    def card() -> Json:
        return {
            "id": model.name,
            "object": "model",
            "created": created,
            "owned_by": "xtml-gateway",
            "max_model_len": (worker.engine and worker.engine.window) or model.window,
        }

    @router.get("/v1/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [card()]}

    @router.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Json:
        model.check_name(name)
        return card()
