"""What an engine's adapter provides, and the token stream that all of them share."""

from __future__ import annotations

import asyncio
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import aiohttp
import msgspec

from gateway.engines.connection import Connection
from gateway.engines.structural_tag import Tags
from gateway.errors import GatewayError, WorkerError, invalid, too_long
from gateway.options import Options
from parsers.events import Logprob
from renderers.conversation import Json
from renderers.prompt import Prompt

TokenId = Annotated[int, msgspec.Meta(ge=0)]
USAGE_SECONDS = 0.25  # How long a reply that is complete waits for the worker's last counts.
_OVERFLOW = re.compile(r"maximum (context|model) length", re.IGNORECASE)


class Attempt(msgspec.Struct, frozen=True):
    """One sequence to generate."""

    prompt: Prompt
    options: Options
    limit: int
    stop_ids: Sequence[int]
    seed: int | None = None
    tags: Tags | None = None

    def sampling(self, names: Mapping[str, str]) -> Json:
        """All but the grammar and logprobs, under vLLM's names or the engine's own `names`."""
        options = self.options
        values = {
            **options.sampling,
            "max_tokens": self.limit,
            "min_tokens": min(options.min_tokens, self.limit) or None,
            "stop_token_ids": None if options.ignore_eos else self.stop_ids,
            "ignore_eos": options.ignore_eos or None,
            "seed": self.seed,
            "logit_bias": options.logit_bias or None,
        }
        return {names.get(name, name): v for name, v in values.items() if v is not None}


class Engine(ABC):
    name: str
    path: str  # Where attempts are posted.
    ready_path: str
    reports_after_abort = False  # It then sends its usage, which it does not send before.

    def __init__(self, connection: Connection, window: int | None) -> None:
        self.connection = connection
        self.window = window

    def stream(self, attempt: Attempt) -> TokenStream:
        return TokenStream(self, attempt)

    @abstractmethod
    def request(self, attempt: Attempt, request_id: str) -> Json: ...

    @abstractmethod
    def read_event(self, data: bytes, stream: TokenStream) -> None:
        """Add one event's news to the stream. Raises GatewayError if it reports a failure."""

    @abstractmethod
    def abort(self, request_id: str) -> None:
        """Closing the connection is not always noticed, so the worker is also told."""


class TokenStream:
    """An attempt under way. Leaving the `async with` block, by any way, stops the worker."""

    def __init__(self, engine: Engine, attempt: Attempt) -> None:
        self.attempt = attempt
        self.ids: list[int] = []  # Those of the latest read, as are `logprobs`.
        self.logprobs: list[Logprob] = []
        self.received = 0  # Before the latest read.
        self.finish: Literal["stop", "length"] | None = None
        self.cached_tokens: int | None = None
        self._engine = engine
        self._wants_logprobs = attempt.options.top_logprobs is not None
        self._running: str | None = None  # The request's id, while the worker may be busy with it.
        self._partial = bytearray()
        self._failure: GatewayError | None = None

    async def __aenter__(self) -> Self:
        try:
            try:
                self._response = await self._post()
            except aiohttp.ClientConnectionError:
                # Most often a pooled socket that the worker had just closed.
                self._abort()
                self._response = await self._post()
        except BaseException as error:
            self._abort()
            if isinstance(error, aiohttp.ClientError | TimeoutError):
                raise WorkerError("The worker cannot be reached. Try again soon.", 503) from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._response.release()  # This closes a connection that has more to come.
        self._abort()

    async def read(self) -> list[int]:
        """All the ids that have arrived, waiting for the next event if there is none."""
        self.received += len(self.ids)
        self.ids, self.logprobs = [], []
        while not (self.ids or self.finish):
            if self._failure:  # Raised only now, so that the ids before it were delivered.
                raise self._failure
            try:
                data = await self._response.content.readany()
            except (aiohttp.ClientError, OSError) as error:
                raise WorkerError("The connection to the worker broke.") from error
            if not data:
                raise WorkerError("The worker ended its stream without finishing the reply.")
            self._take(data)
        if self._wants_logprobs and len(self.logprobs) != len(self.ids):
            raise WorkerError("The worker did not send a logprob for each token.")
        return self.ids

    async def settle(self) -> None:
        """Want no more ids, and read on for the usage, which some engines send last."""
        finish, content = self.finish, self._response.content
        self._abort()
        with suppress(aiohttp.ClientError, OSError):  # The reply is whole without it.
            if not content.at_eof() and (finish or self._engine.reports_after_abort):
                async with asyncio.timeout(USAGE_SECONDS):
                    while data := await content.readany():
                        self._take(data)
        self.finish = finish

    async def _post(self) -> aiohttp.ClientResponse:
        engine, connection = self._engine, self._engine.connection
        request_id = secrets.token_hex(16)  # New and of one length: SGLang aborts by prefix.
        body = msgspec.json.encode(engine.request(self.attempt, request_id))
        self._running = request_id
        response = await connection.streams.post(
            connection.url + engine.path, data=body, allow_redirects=False
        )
        if response.status != 200:
            self._running = None
            async with response:
                raise refusal(response.status, _error_in(await response.content.read(65_536)))
        return response

    def _take(self, data: bytes) -> None:
        if self._partial or not data.endswith(b"\n"):
            head, newline, tail = data.rpartition(b"\n")
            if not newline:
                self._partial += tail
                return
            data, self._partial = bytes(self._partial) + head, bytearray(tail)
        for line in data.split(b"\n"):
            if line.startswith(b"data:") and b"[DONE]" not in line[:12]:
                try:
                    self._engine.read_event(line[5:], self)
                except GatewayError as error:
                    self._failure = error
                except (ValueError, LookupError):
                    self._failure = WorkerError("The worker sent an event that cannot be read.")
                if self._failure and not self.finish and self._running:
                    return
        if self.finish:
            self._running = None

    def _abort(self) -> None:
        if self._running:
            self._engine.abort(self._running)
            self._running = None


def refusal(status: object, error: Any) -> GatewayError:
    """What a client is told of a worker's error, which is a string or an object with a message."""
    message = error.get("message") if isinstance(error, dict) else error
    detail = message[:2000] if isinstance(message, str) else "no reason given"
    if status in (400, 413, 422):
        if _OVERFLOW.search(detail):
            return too_long(detail)
        return invalid(f"The worker refused the request: {detail}")
    if status in (429, 503):
        busy = f"The worker is not taking requests: {detail}"
        return GatewayError(429 if status == 429 else 503, busy, code="overloaded")
    return WorkerError(f"The worker failed with status {status}: {detail}")


def _error_in(body: bytes) -> Any:
    try:
        found = msgspec.json.decode(body, type=dict[str, Any])
    except ValueError:
        return None  # Perhaps a proxy's page.
    return found.get("error", found)


def finite(logprob: float | None) -> float:
    """JSON has no -Infinity. OpenAI writes -9999 for it, and so do we."""
    return -9999.0 if logprob is None else max(logprob, -9999.0)
