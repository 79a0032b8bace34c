"""Puts the application together."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from gateway.access.admission import Admission
from gateway.access.keys import KeyRing
from gateway.access.rate_limits import RateLimits
from gateway.adapter_names import AdapterNames
from gateway.api import health, models, tokenize
from gateway.api.chat import routes as chat
from gateway.api.completions import routes as completions
from gateway.api.docs import page as docs_page
from gateway.api.docs.document import openapi_document
from gateway.api.embeddings import routes as embeddings
from gateway.api.http.auth import AuthMiddleware
from gateway.api.http.eager_send import ServerSendMiddleware
from gateway.api.http.errors import error_response
from gateway.api.http.lifetime import LifetimeMiddleware
from gateway.api.http.metrics_port import MetricsPortMiddleware
from gateway.api.http.route import Route
from gateway.api.inspector import page as inspector_page
from gateway.api.inspector import routes as inspector
from gateway.api.messages import routes as messages
from gateway.api.responses import routes as responses
from gateway.api.service import Service
from gateway.catalog import Catalog, served_model
from gateway.config.settings import PoolSettings, ServerSettings
from gateway.errors import GatewayError
from gateway.fleet.split import create_pool
from gateway.fleet.stream_interval import LoopLoad, StreamIntervals
from gateway.models.embedding import EmbeddingModel
from gateway.models.model import Model
from gateway.store.factory import create_stores
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.request_log import PROBES, RequestLogMiddleware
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


def create_app(
    settings: ServerSettings,
    loaded: Sequence[tuple[Model | EmbeddingModel, PoolSettings]],
    admission: Admission,
    on_ready: Callable[[], None] | None = None,
) -> ASGIApp:
    """Builds the application. `on_ready` is called once, when every model first has a worker."""
    metrics = Metrics()
    load = LoopLoad()
    parts = [
        (
            model,
            create_pool(pool_settings, model.name),
            StreamIntervals(settings.stream_interval, load),
        )
        for model, pool_settings in loaded
    ]
    catalog = Catalog([served_model(*each, metrics.add_model(*each)) for each in parts])
    keys = KeyRing(settings)
    store, memory, valkey = create_stores(settings, keys)
    service = Service(catalog, admission, RateLimits(valkey), memory, settings)
    metrics.add_admission(admission)
    metrics.add_gauge("key_file_failed", "1 if it could not be loaded", lambda: keys.file_failed)
    if store:
        metrics.add_store(store)
    if memory:
        about = "Past turns looked for"
        metrics.add_lookups("turn_memory_lookups", about, lambda: (memory.hits, memory.misses))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for served in catalog.models:
                await stack.enter_async_context(served.pool.running())
            if store:
                await stack.enter_async_context(store.opened())
            if store and any(pool_settings.model_alias for _, pool_settings in loaded):
                await stack.enter_async_context(AdapterNames(catalog, store).running())
            if on_ready:
                stack.callback(asyncio.create_task(_call_when_ready(catalog, on_ready)).cancel)
            yield

    app = FastAPI(
        title="xtml-gateway",
        version=version("xtml-gateway"),
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(_FAILURES, error_response),
        docs_url=None,  # FastAPI's own page needs a CDN.
        redoc_url=None,
        telemetry={
            "auto_configure": True,
            "metrics": False,
            "logs": False,  # An exception's message may quote a request.
            "operation_spans": False,
            "exclude": lambda scope: scope["path"] in PROBES,
        },
    )
    app.router.route_class = Route
    chat.add_routes(app.router, service)
    responses.add_routes(app.router, service, store)
    messages.add_routes(app.router, service)
    completions.add_routes(app.router, service)
    embeddings.add_routes(app.router, service)
    tokenize.add_routes(app.router, service)
    models.add_routes(app.router, catalog)
    inspector.add_routes(app.router, service)
    inspector_page.add_routes(app.router)
    docs_page.add_routes(app.router)
    health.add_routes(app.router, catalog, admission, metrics)

    # The last middleware to be added is the first to see a request.
    app.add_middleware(LifetimeMiddleware)
    open_paths = {
        "/health",
        "/ready",
        "/version",
        *docs_page.DOCS_PATHS,
        *inspector_page.PAGE_FILES,
    }
    app.add_middleware(AuthMiddleware, keys, settings.allow_origin, open_paths)
    origins = settings.allow_origin
    if origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]
        )
    app.openapi = cache(partial(openapi_document, app))  # type: ignore[method-assign]
    api = ServerSendMiddleware(RequestLogMiddleware(app, metrics, not settings.no_request_log))
    port = settings.metrics_port
    return MetricsPortMiddleware(api, metrics, port) if port else api


async def _call_when_ready(catalog: Catalog, on_ready: Callable[[], None]) -> None:
    while not all(served.pool.ready for served in catalog.models):  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    on_ready()
