"""The one way from a request to its reply. An API supplies a decoder and an encoder."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.blocks import Transcript
from gateway.api.body import is_heavy, prepare, read_body
from gateway.api.delivery import Encoder, StreamedReply, WholeReply
from gateway.api.guard import owner_of
from gateway.api.models import check_name
from gateway.fleet.worker import Worker
from gateway.model import Job, Model
from gateway.options import Options
from gateway.pipeline import Emit, Usage, generate
from gateway.settings import Settings
from gateway.store.turns import TurnMemory, restored
from parsers.events import Event
from renderers.conversation import Conversation


class Incoming(Struct):
    """A request before it is decoded. A `heavy` one is prepared off the event loop."""

    body: bytes
    owner: str
    user_agent: str
    heavy: bool


class Asked(Struct, frozen=True, kw_only=True):
    """A request, decoded."""

    model: str | None
    conversation: Conversation
    options: Options
    stream: bool | None
    store: bool | None  # False keeps the request away from turn memory.
    encoder: Callable[[Job], Encoder]


Decoder = Callable[[Incoming], Awaitable[Asked]]


def plain_decoder(read: Callable[[Incoming], Asked]) -> Decoder:
    """For an API whose requests hold all that they need."""
    return lambda incoming: prepare(partial(read, incoming), incoming.heavy)


class Service:
    def __init__(
        self, model: Model, worker: Worker, settings: Settings, memory: TurnMemory | None
    ) -> None:
        self._model, self._worker, self._settings = model, worker, settings
        self.memory = memory

    async def reply(self, http: Request, decoder: Decoder) -> Response:
        asked, job = await self._job(http, decoder)
        run = partial(generate, job, self._worker)
        if self.memory and asked.store is not False and job.conversation.callable_tools():
            run = partial(_remembering, run, job.options.choices, self.memory, owner_of(http))
        if asked.stream:
            return StreamedReply(run, asked.encoder(job), self._settings)
        return WholeReply(run, asked.encoder(job), job.options.choices)

    async def count(self, http: Request, decoder: Decoder) -> int:
        """The tokens of the prompt that `reply` would send."""
        _, job = await self._job(http, decoder)
        return job.prompt.length

    async def _job(self, http: Request, decoder: Decoder) -> tuple[Asked, Job]:
        body = await read_body(http, self._settings.max_body_mb)
        owner = owner_of(http)
        incoming = Incoming(body, owner, http.headers.get("user-agent", ""), is_heavy(body))
        asked = await decoder(incoming)
        check_name(asked.model, self._model, self._settings)
        sent, turns = asked.conversation, {}
        if self.memory and asked.store is not False:
            turns = await self.memory.recall(owner, sent.messages)

        def job() -> Job:
            whole = replace(sent, messages=restored(sent.messages, turns)) if turns else sent
            return self._model.prepare(whole, asked.options)

        # Remembered reasoning can be far longer than the request.
        return asked, await prepare(job, incoming.heavy or bool(turns))


async def _remembering(
    run: Callable[[Emit], Awaitable[Usage]],
    choices: int,
    memory: TurnMemory,
    owner: str,
    emit: Emit,
) -> Usage:
    """The turn is kept before the reply ends, so the next request finds it on any replica."""
    transcripts = [Transcript() for _ in range(choices)]

    def record(choice: int, events: list[Event]) -> Awaitable[None]:
        transcripts[choice].events(choice, events)
        return emit(choice, events)

    usage = await run(record)
    for transcript in transcripts:
        if transcript.has_calls:
            await memory.remember(owner, transcript.message())
    return usage
