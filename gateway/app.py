"""Puts the application together."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from gateway.api import chat, messages, models, responses
from gateway.api.delivery import json_response
from gateway.api.errors import error_response
from gateway.api.guard import Guard
from gateway.api.service import Service
from gateway.errors import GatewayError
from gateway.fleet.worker import Worker
from gateway.model import Model
from gateway.settings import Settings
from gateway.store.places import response_store, turn_memory
from renderers.conversation import ConversationError

# Starlette logs and re-raises what only the last of these handles.
_FAILURES = (
    GatewayError,
    ConversationError,
    HTTPException,
    ClientDisconnect,
    RecursionError,
    ExceptionGroup,
    Exception,
)


def create_app(settings: Settings, model: Model) -> FastAPI:
    worker = Worker(settings.backend[0], settings.backend_api_key)
    store = response_store(settings)
    service = Service(model, worker, settings, turn_memory(settings, store))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with worker.watched(), store.opened() if store else nullcontext():
            yield

    app = FastAPI(
        title="xtml-gateway",
        version=version("xtml-gateway"),
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(_FAILURES, error_response),
        redoc_url=None,
    )
    chat.add_routes(app.router, service)
    responses.add_routes(app.router, service, store)
    messages.add_routes(app.router, service)
    models.add_routes(app.router, model, worker, settings)

    @app.get("/health")
    async def health() -> Response:
        """Liveness: 200 while the process runs."""
        return json_response({"status": "ok"})

    @app.get("/ready")
    async def ready() -> Response:
        """Readiness: 200 while the worker is usable."""
        if not worker.ready:
            raise GatewayError(503, "The worker is not ready. The log says why.", code="not_ready")
        return json_response({"status": "ready"})

    app.add_middleware(Guard, settings=settings)
    if origins := settings.allow_origin:
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    schemes = {"key": {"type": "http", "scheme": "bearer"}}
    app.openapi().setdefault("components", {})["securitySchemes"] = schemes
    return app
