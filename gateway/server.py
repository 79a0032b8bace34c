"""Runs the application on a socket."""

from __future__ import annotations

import gc
import logging
import socket

import uvicorn

from gateway.api.delivery import with_direct_send
from gateway.app import create_app
from gateway.errors import SetupError
from gateway.local.launch import check_runnable, local_worker
from gateway.model import Model
from gateway.model_files import ModelFiles
from gateway.settings import Settings

log = logging.getLogger(__name__)

IDLE_SECONDS = 620  # Longer than load balancers keep a connection, so that they close it, not we.


def create_server(settings: Settings, model: Model) -> uvicorn.Server:
    config = uvicorn.Config(
        with_direct_send(create_app(settings, model)),
        loop="uvloop",
        http="httptools",
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def serve(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gateway").setLevel(logging.INFO)
    if settings.backend:
        _run(settings, Model(settings))
        return
    check_runnable(ModelFiles(settings.model))
    model = Model(settings)
    with local_worker(settings.model) as (url, key):
        _run(settings.model_copy(update={"backend": [url], "backend_api_key": key}), model)


def _run(settings: Settings, model: Model) -> None:
    server = create_server(settings, model)
    listener = listen(settings.host, settings.port)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    address = f"http://{host}:{listener.getsockname()[1]}"
    log.info("Serving %s (%s) at %s", model.name, model.family.name, address)
    if not (model.family.whole or model.family.think):
        log.info("No reasoning parser is in use, so all output is content.")
    gc.freeze()  # What start-up built lives for good, so the collector need not walk it.
    server.run([listener])
