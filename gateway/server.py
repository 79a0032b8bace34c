"""Runs the application on a socket, and shuts it down without cutting streams."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FrameType

import uvicorn

from families.files import ModelFiles
from gateway.access.admission import Admission
from gateway.api.http.protocol import HttpProtocol
from gateway.api.http.websocket import WebSocket
from gateway.api.responses.websocket.connection import serve_connection
from gateway.app import create_app
from gateway.config.settings import PoolSettings, ServerSettings
from gateway.config.tls import server_context
from gateway.errors import SetupError
from gateway.local.launch import check_runnable, local_worker, with_local_worker
from gateway.local.welcome import welcome
from gateway.models.description import summary
from gateway.models.embedding import EmbeddingModel
from gateway.models.hub import commit_of, find_model
from gateway.models.model import Model
from gateway.process import prepare_to_serve

log = logging.getLogger(__name__)

IDLE_SECONDS = 620  # Longer than load balancers keep a connection, so that they close it, not we.
LAST_WRITES_SECONDS = 2  # For error events to leave, after the deadline.
ACCEPTS_AT_ONCE = 8  # More would hold up the open streams, and add to each connection's cost.


class Server(uvicorn.Server):
    """uvicorn's server for the gateway's application, which drains before it stops."""

    def __init__(
        self,
        settings: ServerSettings,
        loaded: Sequence[tuple[Model | EmbeddingModel, PoolSettings]],
        on_ready: Callable[[], None] | None = None,
    ) -> None:
        self._settings = settings
        self._is_hurried = False
        self._admission = Admission(settings, len(loaded))
        config = uvicorn.Config(
            create_app(settings, loaded, self._admission, on_ready),
            loop="uvloop",
            http=HttpProtocol,
            ws=partial(WebSocket, partial(serve_connection, self._admission)),  # type: ignore[arg-type]
            backlog=4096,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=round(settings.drain_seconds) + LAST_WRITES_SECONDS,
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
        )
        config.load()
        config.ssl = server_context(settings)
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:  # Balancers take a moment to learn that we are going.
            self.config.timeout_lame_duck = self._settings.drain_delay_seconds
        if sig == signal.SIGINT and self._admission.draining and not self._is_hurried:
            # uvicorn would drop the streams without a word, and still does on a third Ctrl-C.
            self._is_hurried = True
            asyncio.get_running_loop().call_soon_threadsafe(self._admission.close)
            return
        self._admission.draining = True
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        count = self._admission.slots.in_flight
        if count:
            log.info("Stopping once the replies under way end (%d). Ctrl-C ends them now.", count)
        seconds = self.config.timeout_lame_duck + self._settings.drain_seconds
        deadline = asyncio.get_running_loop().call_later(seconds, self._admission.close)
        await super().shutdown(sockets)
        deadline.cancel()


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    """Returns a listening socket, or raises a SetupError that names the options to change."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or {option}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def with_duplicates(listener: socket.socket) -> list[socket.socket]:
    """Several descriptors of one socket, so that a busy event loop keeps up with new connections.

    In each turn of the loop, libuv accepts only one connection from each descriptor.
    """
    return [listener, *(listener.dup() for _ in range(ACCEPTS_AT_ONCE - 1))]


def serve(settings: ServerSettings, pools: Sequence[PoolSettings]) -> None:
    """Serves until a signal comes. A model with no workers runs on the built-in CPU worker."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gateway").setLevel(logging.INFO)

    if pools[0].has_workers:
        # The files are found on this thread, where Ctrl-C can end a download.
        loaded = [
            (EmbeddingModel(pool) if pool.embeds else _load(pool, _find(pool)), pool)
            for pool in pools
        ]
        _run(settings, loaded)
        return
    (pool,) = pools
    log.info("Loading %s, to run it on this machine's CPU.", pool.model)
    files = _find(pool)
    check_runnable(files)
    model = _load(pool, files)
    # A branch may move before the worker starts, so it is given the commit.
    with local_worker(pool.model, commit_of(pool.model, files)) as (url, key):
        _run(settings, [(model, with_local_worker(pool, url, key))])


def _find(pool: PoolSettings) -> ModelFiles:
    """Finds a model's files, and logs their commit so that replicas can be compared."""
    files = find_model(pool.model, pool.chat_template, pool.revision)
    commit = commit_of(pool.model, files)
    if commit:
        log.info("Using %s at commit %s", pool.model, commit)
    return files


def _load(pool: PoolSettings, files: ModelFiles) -> Model:
    """Loads a model on a thread of its own.

    Each thread that encodes keeps a table of 16 MB, which the main one may never need.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(Model, pool, files).result()


def _run(
    settings: ServerSettings, loaded: Sequence[tuple[Model | EmbeddingModel, PoolSettings]]
) -> None:
    first_model, first_pool = loaded[0]

    def print_welcome() -> None:
        print(welcome(settings, address, first_model.name), file=sys.stderr)

    server = Server(settings, loaded, print_welcome if first_pool.has_built_in_worker else None)
    listener = listen(settings.host, settings.port)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or a client that never reads would keep its socket.
        milliseconds = min(int(settings.slow_client_seconds * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    address = f"{'https' if settings.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"
    for model, _ in loaded:
        if isinstance(model, EmbeddingModel):
            log.info("Serving %s (embeddings and rerank) at %s", model.name, address)
            continue
        found = summary(model.format)
        log.info("Serving %s (%s; %s) at %s", model.name, model.family.name, found, address)
        for warning in model.format.detection.warnings:
            log.warning("%s: %s", model.name, warning)
    listeners = with_duplicates(listener)
    if settings.metrics_port:
        listeners.append(listen(settings.host, settings.metrics_port, "--metrics-port"))
        log.info("Serving metrics without a key on port %d", settings.metrics_port)
    prepare_to_serve()
    server.run(listeners)
