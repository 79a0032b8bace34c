"""Makes a decoded request ready to run: its files, images and past turns, and then its prompt."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from gateway.api.common.decoded import DecodedRequest
from gateway.api.common.file_budget import RequestFileBudget
from gateway.api.common.recall import with_turns
from gateway.api.context_management.prepare import ManagedJob, most_tokens, prepare_managed
from gateway.api.generation import PendingCompaction, PreparedRequest
from gateway.api.http.disconnect import while_connected
from gateway.api.http.offload import slow_to_decode, slow_to_render
from gateway.api.http.request import RawRequest
from gateway.catalog import ServedModel
from gateway.config.settings import ServerSettings
from gateway.core import footprint
from gateway.core.affinity import Affinity, affinity_of
from gateway.core.request import RequestContext
from gateway.files.loader import FileLoader, files_in
from gateway.images.fetch import check_copies, load_images
from gateway.models.job import Job
from gateway.models.size_limits import check_long_texts, texts_of
from gateway.models.truncation import fitted_to_window
from gateway.store.turn_memory import Origin, Remembered, TurnMemory
from gateway.telemetry.tracing import trace_headers
from renderers import Conversation
from renderers.cache import cache_salt

# Those of Codex, Claude Code and OpenCode.
_CONVERSATION_HEADERS = ("session-id", "x-claude-code-session-id", "x-session-affinity")
_SCHEMA_WEIGHT = 8  # A byte of schema takes far longer to turn into a grammar than one of text.


class _Rendered(msgspec.Struct, frozen=True):
    """All that is worked out while a request is rendered, which may be on a thread."""

    managed: ManagedJob
    origin: Origin | None
    held: int  # The bytes to reserve while its reply is generated.


class Preparer:
    """Renders requests, and keeps each one's reservation of memory in step with what it holds."""

    def __init__(self, memory: TurnMemory | None, settings: ServerSettings) -> None:
        self._memory = memory
        self._settings = settings
        self._files = FileLoader(settings)

    async def prepare(
        self, raw: RawRequest, decoded: DecodedRequest, served: ServedModel, only_counts: bool
    ) -> PreparedRequest:
        raw.ticket.caller = raw.record.caller.for_request(decoded.priority, decoded.cache_salts)
        # Even if it is empty: a task may inherit the context of its connection's last request.
        cache_salt.set(bytes.fromhex(raw.ticket.caller.cache_salt or ""))
        if decoded.params.truncate_prompt_tokens:
            params = fitted_to_window(
                decoded.params, served.max_model_len, served.pool.prompt_margin
            )
            decoded = replace(decoded, params=params)
        if isinstance(decoded.input, Conversation) and files_in(decoded.input.messages):
            loading = self._files.load(decoded.input, RequestFileBudget(raw))
            decoded = replace(decoded, input=await while_connected(loading, raw.receive()))
        if slow_to_decode(raw.size):
            await _check_before_encoding(raw, decoded, served, only_counts)
        if isinstance(decoded.input, Conversation):
            rendered = await self._chat_job(raw, decoded, decoded.input, served, only_counts)
        else:
            encode = partial(served.model.prepare_raw, decoded.input, decoded.params)
            is_slow = decoded.input.response_format or slow_to_render(raw.size)
            job = await raw.on_a_thread(encode) if is_slow else encode()
            rendered = _Rendered(ManagedJob(job), None, _held_while_generating(raw, decoded, job))
        managed = rendered.managed
        job = managed.job
        pending = None
        if managed.compaction and managed.conversation:
            pending = PendingCompaction(managed.compaction, managed.conversation, decoded, raw)
            # It has more to render, and its summary's job is as large as this one.
            await raw.ticket.reserve(footprint.preparing(raw.size, raw.values) + 2 * job.footprint)
        else:
            await raw.ticket.reserve(rendered.held)
        return PreparedRequest(
            job=job,
            served=served,
            model_name=decoded.model or served.model.name,
            context=_context_of(raw, decoded, job, served),
            record=raw.record,
            ticket=raw.ticket,
            keeps_copies=decoded.keeps_copies,
            origin=rendered.origin,
            applied_edits=managed.applied_edits,
            pending_compaction=pending,
        )

    async def _chat_job(
        self,
        raw: RawRequest,
        decoded: DecodedRequest,
        sent: Conversation,
        served: ServedModel,
        only_counts: bool,
    ) -> _Rendered:
        if sent.images:
            processor = served.model.image_processor
            sent = processor.apply_limits(sent, served.pool.image_support)
            sent = await load_images(sent, processor.reader, self._settings, raw.ticket.grow)
            check_copies(sent, decoded.params.n, self._settings.max_body_mb)
        turns: Mapping[int, Remembered] = {}
        if self._memory and decoded.store is not False:
            turns = await self._memory.recall(raw.owner, sent.messages)
        if turns:
            await raw.add_input(sum(each.length for each in turns.values()))

        def render() -> _Rendered:
            restored = sent
            origin = None
            if self._memory:
                restored, origin = with_turns(sent, decoded, raw.owner, turns)
            managed = prepare_managed(restored, decoded, served, only_counts)
            return _Rendered(managed, origin, _held_while_generating(raw, decoded, managed.job))

        # Remembered reasoning, and a schema's grammar, can be far larger than the request.
        may_grow = bool(turns or sent.response_format or sent.declared_tools())
        if not (may_grow or slow_to_render(raw.size)):
            return render()
        has_schemas = sent.response_format or sent.forces_call or any(t.strict for t in sent.tools)
        return await raw.on_a_thread(render, weight=_SCHEMA_WEIGHT if has_schemas else 1)


async def _check_before_encoding(
    raw: RawRequest, decoded: DecodedRequest, served: ServedModel, only_counts: bool
) -> None:
    """Refuse a large request that cannot fit the context window, or takes too much to encode.

    The encoder's memory is not reserved. Only one large request is encoded at a time, and those in
    line for it would each hold that memory idle, or wait for it while they hold their bodies.
    """
    texts = await raw.offload(texts_of, decoded.input)
    window = most_tokens(decoded, served.max_model_len)
    if window and not (only_counts or decoded.params.truncate_prompt_tokens):
        await raw.offload(check_long_texts, decoded.input, served.model.tokenizer, window)
    raw.ticket.check_size(footprint.preparing(raw.size, raw.values) + footprint.encoding(texts))


def _held_while_generating(raw: RawRequest, decoded: DecodedRequest, job: Job) -> int:
    """The bytes that a request still holds once it is rendered."""
    held = job.footprint
    if decoded.keeps_copies or not slow_to_render(raw.size):
        return held + footprint.decoded(raw.size, raw.values)
    conversation = job.conversation
    tools = [tool.declaration for tool in conversation.tools]
    prefill = conversation.messages
    kept = msgspec.json.encode([tools, conversation.response_format, prefill])
    return held + footprint.decoded(len(kept), footprint.count_values(kept))


def _context_of(
    raw: RawRequest, decoded: DecodedRequest, job: Job, served: ServedModel
) -> RequestContext:
    affinity = Affinity()
    if served.pool.has_choice:
        keys = (decoded.conversation_key, *map(raw.headers.get, _CONVERSATION_HEADERS))
        # As it was sent, where the client gave one: fetching an image changes its URL.
        sent = decoded.input if isinstance(decoded.input, Conversation) else job.conversation
        key = next(filter(None, keys), None)
        affinity = affinity_of(sent, key, served.adapter, raw.ticket.caller.cache_salt)
    return RequestContext(
        streamed=bool(decoded.stream),
        affinity=affinity,
        priority=raw.ticket.caller.priority,
        cache_salt=raw.ticket.caller.cache_salt,
        headers=trace_headers(raw.headers),
    )
