"""Gateways in front of a scripted worker, on their own thread, for callers that cannot await."""

import asyncio
from contextlib import AsyncExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from gateway.config.settings import ModelSettings
from gateway.models.model import Model
from tests.support import shared
from tests.support.embedding import EmbeddingWorker, embedding_gateway
from tests.support.families import FAMILIES, write_family
from tests.support.gateway import load_model, running_gateway
from tests.support.handwritten import HANDWRITTEN, write_handwritten
from tests.support.images import write_seeing_k3
from tests.support.published import TEMPLATES, write_model, write_published
from tests.support.worker import ScriptedWorker

HANG_SECONDS = 120
GENERATED = ("kimi-k3", *FAMILIES, "basic-thinking")
REFERENCE = tuple(f"reference/{family}" for family in shared.FAMILIES)
PUBLISHED = tuple(f"published/{name}" for name in TEMPLATES)
SHORT = "short-window"  # Its conversations must often be truncated, compacted or refused.


class _ShortWorker(ScriptedWorker):
    """A worker with a short context window, which shares another's script and records."""

    def __init__(self, other):
        super().__init__(window=300)
        self._other = other
        self.requests, self.headers, self.aborted = other.requests, other.headers, other.aborted

    async def _generate(self, request):
        self.script = self._other.script
        return await super()._generate(request)


class Rig:
    def __init__(self, portal, stack, folder, models):
        self._portal, self._stack, self._folder = portal, stack, folder
        self.models = models
        self._gateways = {}
        self._model_folder = cache(self._write_model)
        self.embedding = cache(self._start_embedding)
        self.worker = ScriptedWorker()
        # No gateway here has an --image-host, so none may ever ask for this.
        self.image_fetches = 0
        self.worker.more_routes = [web.get("/picture.png", self._picture)]
        self.run(stack.enter_async_context(self.worker.running()))

    def run(self, work):
        return self._portal.call(asyncio.wait_for, work, HANG_SECONDS)

    def gateway(self, name):
        self.worker.requests.clear()
        self.worker.headers.clear()
        self.worker.aborted.clear()
        if name not in self._gateways:
            options = {"store": f"sqlite:///{self._folder}/{len(self._gateways)}.db"}
            options["connect_seconds"] = HANG_SECONDS  # Fuzzers share a machine's cores.
            if name == "basic-thinking":
                options["reasoning_parser"] = "basic"
            worker = self.worker
            if name == SHORT:
                worker = _ShortWorker(worker)
                self.run(self._stack.enter_async_context(worker.running()))
            running = running_gateway(self._model_folder(name), worker, **options)
            self._gateways[name] = self.run(self._stack.enter_async_context(running))
        return self._gateways[name]

    def model(self, name):
        """The model alone, which is quicker to start than its gateway."""
        options = {"reasoning_parser": "basic"} if name == "basic-thinking" else {}
        return load_model(self._model_folder(name), **options)

    def derived(self, template, controls):
        folder = write_model(self._folder / "derived", template, controls, ["<|stop|>"])
        return Model(ModelSettings(model=str(folder)))

    def _start_embedding(self, engine):
        worker = EmbeddingWorker(engine)
        self.run(self._stack.enter_async_context(worker.running()))
        running = embedding_gateway([worker], connect_seconds=HANG_SECONDS)
        return self.run(self._stack.enter_async_context(running)), worker

    def _write_model(self, name):
        if name in HANDWRITTEN:
            return write_handwritten(self._folder / name, name)
        if name in PUBLISHED:
            return write_published(self._folder / f"published-{Path(name).name}", Path(name).name)
        if name in REFERENCE:
            return shared.SHARED / "models" / Path(name).name
        if name == SHORT:
            return write_family(self._folder / name, "qwen3")
        if name == "kimi-k3":
            return write_seeing_k3(self._folder / name)
        return write_family(self._folder / name, name if name in FAMILIES else "unknown")

    async def _picture(self, _):
        self.image_fetches += 1
        return web.Response(status=404)


@contextmanager
def running_rig(models=(*GENERATED, SHORT)):
    with (
        TemporaryDirectory() as folder,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(AsyncExitStack()) as stack,
    ):
        yield Rig(portal, stack, Path(folder), models)
