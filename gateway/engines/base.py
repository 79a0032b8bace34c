"""What the gateway needs of every engine."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import httpx
import msgspec

from gateway.core.prompt_logprobs import PromptLogprobs
from gateway.engines.attempt import Attempt, EmbeddingAttempt
from gateway.engines.errors import ErrorPatterns
from gateway.engines.listing import MODELS_PATH, adapters_in, cards_in
from gateway.engines.releases import Release, release_of, spelled
from gateway.engines.transport.client import WorkerClient
from gateway.engines.transport.notices import Notice
from gateway.errors import GatewayError, SetupError, WorkerUnableError
from parsers.events import Logprob
from renderers.conversation import Json

TokenId = Annotated[int, msgspec.Meta(ge=0)]

Role = Literal["prefill", "decode"] | None
"""A worker's side of a split, or None if it serves whole requests."""


class ImageSupport(IntEnum):
    """How a worker finds the places of images, from the least able up."""

    NONE = 0
    BY_TEXT = 1  # For some models it decodes the prompt, and searches that.
    BY_IDS = 2


class Chunk(msgspec.Struct, gc=False):
    """What one event of a worker's stream says."""

    ids: list[int]
    logprobs: Sequence[Logprob] = ()
    finish: Literal["stop", "length"] | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    error: GatewayError | None = None  # It takes effect after `ids`.


class FixHints(NamedTuple):
    """What `check` tells an operator to change, in the terms of the engine's own options."""

    name: str
    model: str
    grammar: str
    cache: str
    images: str
    abort: str = "Point --backend at the engine itself, not at a proxy that keeps it connected."
    # Given the page at `Engine.about_path`, what works but could be better.
    suggestion: Callable[[Json], str] = lambda _: ""
    images_need_a_flag: bool = False  # If it takes no images, a flag is all that it lacks.


class Engine(ABC):
    """One worker's engine: how its requests are written, and how its events are read.

    To add an engine, subclass this and list the subclass in registry.py.
    """

    name: ClassVar[str]
    owned_by: ClassVar[str]  # What its /v1/models says.
    oldest: ClassVar[Release]  # The oldest release that is supported.
    path: ClassVar[str]  # Where attempts are posted.
    about_path: ClassVar[str] = "/version"  # A JSON object that has its `version`.
    ready_path: str
    abort_route: Notice | None = None  # Without one, only closing the connection stops a reply.
    errors: ClassVar[ErrorPatterns]
    hints: FixHints
    reports_after_abort = False  # It then sends its usage, which it does not send before.
    takes_min_tokens_with_grammar = True
    prompt_margin = 1  # The tokens of the context window that a prompt must leave free.
    scores_prompts = False  # It has `read_prompt_logprobs`.
    takes_stream_interval = False
    needs_partner = False  # It generates only as one side of a split.
    needs_probe = False  # `probe` has something to find out.
    defers_grammars = False  # It has a reasoning parser, and applies grammars only after thinking.
    ranks = 1  # The data-parallel ranks that an attempt can name.
    image_support = ImageSupport.NONE
    lists_adapters = False  # It may have LoRA adapters, now or later.
    adapters: frozenset[str] = frozenset()

    def __init__(
        self, client: WorkerClient, max_model_len: int | None, proxied_model: str | None = None
    ) -> None:
        self.client = client
        self.max_model_len = max_model_len
        self.proxied_model = proxied_model  # The model's name, if a proxy hides the worker.
        self.about: Json = {}
        self.release: Release | None = None
        self.reads = 0  # Of tokens, on all its streams. While this rises, the worker is not stuck.

    @classmethod
    async def for_open_route(cls, client: WorkerClient) -> type[Engine]:
        """The class for the best route that the worker has open, if the engine has several."""
        return cls

    @classmethod
    async def connect(
        cls, client: WorkerClient, max_model_len: int | None, proxied_model: str | None = None
    ) -> Self:
        """Find out what the worker says of itself, without generating.

        Raises httpx.HTTPError if it is not up, and SetupError if it is too old.
        """
        engine = cls(client, max_model_len, proxied_model)
        engine.about = await engine.page(cls.about_path)
        engine.release = release_of(engine.about.get("version"))
        if engine.release and engine.release < cls.oldest:
            raise SetupError(
                f"it is {cls.hints.name} {spelled(engine.release)}, and the oldest supported "
                f"release is {spelled(cls.oldest)}. Upgrade it"
            )
        await engine.configure()
        if engine.is_proxied:  # Each request may reach another engine.
            engine.ranks = 1
            engine.abort_route = None
        return engine

    async def configure(self) -> None:  # noqa: B027
        """Adapt to the worker's release and flags. Raises httpx.HTTPError if it is not up."""

    def check_role(self, role: Role) -> None:  # noqa: B027
        """Raises SetupError if the worker says that it was started for another role."""

    async def check_generates(self) -> None:
        """Have a worker that `needs_partner` try itself out. Raises httpx.HTTPError if it fails."""
        await self.check_ready()

    @property
    def is_proxied(self) -> bool:
        return self.proxied_model is not None

    def is_older_than(self, *release: int) -> bool:
        """A worker that names no release is taken for a new one."""
        return self.release is not None and self.release < release

    async def page(self, path: str) -> Json:
        """The JSON object at a path, which is empty if the worker has no such route."""
        reply = await self.client.control.get(path)
        if reply.is_server_error and not self.is_proxied:
            reply.raise_for_status()
        return object_in(reply)

    async def check_ready(self) -> None:
        """Raises httpx.HTTPError unless the worker is ready."""
        reply = await self.client.poll(self.ready_path)
        if reply.is_server_error or not self.is_proxied:  # A proxy need not forward the route.
            reply.raise_for_status()

    async def probe(self) -> None:
        """Find out what only generating shows. A busy worker may take minutes over it.

        Raises httpx.HTTPError if the worker fails.
        """
        self.needs_probe = False

    async def read_adapters(self) -> None:
        """Update `adapters`. Raises httpx.HTTPError only if the worker cannot be reached."""
        cards = cards_in(await self.client.poll(MODELS_PATH)) if self.lists_adapters else ()
        if cards:
            self.adapters = adapters_in(cards, self.proxied_model)

    def disable_images(self) -> None:
        """Note that the worker has turned out to have no vision encoder."""
        self.image_support = ImageSupport.NONE

    def headers(self, attempt: Attempt) -> Mapping[str, str]:
        return attempt.headers

    async def loads(self) -> list[int] | None:
        """Running plus waiting requests, for each of `ranks`, or None if it does not say.

        Raises httpx.HTTPError only if the worker cannot be reached.
        """
        return None if self.is_proxied else await self._read_loads()

    @abstractmethod
    async def _read_loads(self) -> list[int] | None: ...

    def naming(self) -> Json:
        """The model's field. An inference gateway routes by it, and an engine does without it."""
        return {"model": self.proxied_model} if self.is_proxied else {}

    @abstractmethod
    def request(self, attempt: Attempt, request_id: str) -> Json:
        """The body to post. Raises WorkerUnableError if this worker cannot serve the attempt."""

    @abstractmethod
    def read_event(self, data: bytes, received: int) -> Chunk:
        """Decode one event, which follows `received` ids. Raises ValueError if it is damaged."""

    def embedding_request(self, attempt: EmbeddingAttempt) -> Json:
        """The body to post. Raises WorkerUnableError if this worker cannot serve the attempt."""
        raise WorkerUnableError(
            f"The gateway does not pass {attempt.path} to {self.name}. Serve the model on vLLM's "
            "Python server or on SGLang."
        )

    def read_prompt_logprobs(self, body: bytearray, attempt: Attempt) -> PromptLogprobs:
        """Decode the reply to an attempt for them. Raises ValueError or LookupError if damaged."""
        raise NotImplementedError

    def abort(self, request_id: str) -> None:
        """Tell the worker to stop, since it does not always notice a closed connection."""
        if self.abort_route:
            self.client.notify(self.abort_route, request_id)


def salting(salt: str | None) -> Json:
    """The cache salt's field. vLLM refuses some salts, and SGLang ignores an empty one."""
    if salt is None:
        return {}
    if not re.fullmatch(r"[\w.:=+-]{1,128}", salt, re.ASCII):
        salt = hashlib.sha256(salt.encode(errors="surrogatepass")).hexdigest()
    return {"cache_salt": salt}


def object_in(reply: httpx.Response) -> Json:
    with suppress(ValueError):
        if reply.is_success:
            return msgspec.json.decode(reply.content, type=dict[str, Any])
    return {}


def clamped(value: int, bits: int) -> int:
    """The nearest integer that fits in this many bits, with a sign."""
    bound = 1 << (bits - 1)
    return max(-bound, min(value, bound - 1))


def finite(logprob: float | None) -> float:
    """A logprob that JSON can hold. OpenAI writes -9999 for -Infinity, and so do we."""
    return -9999.0 if logprob is None else max(logprob, -9999.0)
