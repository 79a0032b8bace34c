"""Serves the metrics, and nothing else, to connections that arrive on --metrics-port."""

from __future__ import annotations

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.telemetry.metrics import Metrics


def metrics_response(metrics: Collector) -> Response:
    return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)


class MetricsPortMiddleware:
    """Answers on the metrics port itself, so that no request from there reaches the API."""

    def __init__(self, app: ASGIApp, metrics: Metrics, port: int) -> None:
        self._app = app
        self._metrics = metrics
        self._port = port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        # The server reads this address from the socket, so no header can change it.
        if scope["type"] == "http" and scope["server"][1] == self._port:
            if (scope["method"], scope["path"]) == ("GET", "/metrics"):
                app = metrics_response(self._metrics.registry)
            else:
                app = PlainTextResponse("This port serves only GET /metrics.", 404)
        await app(scope, receive, send)
