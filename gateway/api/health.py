"""GET /health, /ready, /version and /metrics, for orchestrators and scrapers."""

from __future__ import annotations

from importlib.metadata import version

from fastapi import APIRouter, Request, Response

from gateway.access.admission import Admission
from gateway.api.http.json_body import json_response
from gateway.api.http.metrics_port import metrics_response
from gateway.catalog import Catalog
from gateway.errors import GatewayError
from gateway.telemetry.key_view import KeyView
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.request_log import record_of


def add_routes(router: APIRouter, catalog: Catalog, admission: Admission, metrics: Metrics) -> None:
    @router.get("/health")
    async def health() -> Response:
        """Liveness: 200 while the process runs."""
        return json_response({"status": "ok"})

    @router.get("/ready")
    async def ready() -> Response:
        """Readiness: 200 while any model has a usable worker, until shutdown begins."""
        if admission.draining:
            raise GatewayError(503, "The gateway is shutting down.", code="shutting_down")
        if not any(served.pool.ready for served in catalog.models):
            raise GatewayError(503, "No worker is ready. The log says why.", code="not_ready")
        return json_response({"status": "ready"})

    release = version("xtml-gateway")

    @router.get("/version")
    async def get_version() -> Response:
        """The gateway's release."""
        return json_response({"version": release})

    @router.get("/metrics")
    async def prometheus(http: Request) -> Response:
        """Prometheus metrics. The counts of other API keys are added up, and not named."""
        return metrics_response(KeyView(metrics.registry, record_of(http.scope).caller.name))
