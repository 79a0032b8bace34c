"""vLLM, through its generate route or, where that is off, its completions route."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial

import httpx
import msgspec

from gateway.core.prompt_logprobs import PromptLogprobs
from gateway.engines.attempt import Attempt, EmbeddingAttempt
from gateway.engines.base import Engine, FixHints, ImageSupport, clamped, salting
from gateway.engines.errors import ErrorPatterns
from gateway.engines.openai_events import OpenAIEventsEngine
from gateway.engines.probe import grammar_beats_bias, obeys_grammars, unstreamed
from gateway.engines.prompt_logprobs import from_vllm
from gateway.engines.structural_tag import StructuralTag
from gateway.engines.transport.client import WorkerClient
from gateway.engines.transport.notices import Notice
from gateway.errors import WorkerUnableError
from renderers.conversation import Json
from renderers.prompt import replaced_runs

# Only with the slash does it filter by name. Under several API servers that may give nothing.
_FEW_METRICS = "/metrics/?name[]=vllm:num_requests_running&name[]=vllm:num_requests_waiting"
_ABORT = Notice(
    "/inference/v1/abort_requests",
    lambda ids: {"request_ids": [f"generate-tokens-{name}" for name in ids]},
    batch=1000,
)
_GAUGE = re.compile(rb'\nvllm:num_requests_(?:running|waiting)\{(?:.*,)?engine="(\d+)".*\} (\d+)')


_WHEN_DEFERRED = (
    "Start it without --reasoning-parser, or with --enable-scale-out on vLLM 0.32 or later."
)


class Vllm(OpenAIEventsEngine):
    """A vLLM worker, through its token-in generate route."""

    name = "vLLM"
    owned_by = "vllm"
    oldest = (0, 24)
    errors = ErrorPatterns(
        worker_fault=r"data_parallel_rank \d+ (is )?out of range",  # It has fewer than it had.
        no_encoder="At most 0 (image|vision_chunk)",
        no_adapter="The model `.*` does not exist",
    )
    hints = FixHints(
        name="vLLM",
        model="the worker's --model and --tokenizer",
        grammar="Start it without --tokens-only and --skip-tokenizer-init, and leave "
        "--structured-outputs-config.backend at auto or xgrammar.",
        cache="Start it with --enable-prompt-tokens-details, and without "
        "--no-enable-prefix-caching.",
        images="Upgrade it to vLLM 0.28 or later.",
    )
    path = "/inference/v1/generate"
    ready_path = "/health"
    abort_route: Notice | None = _ABORT
    reports_after_abort = True
    scores_prompts = True
    lists_adapters = True
    _finds_images_by_words = True  # Where a model has them, in place of its control token.
    _metrics_paths: tuple[str, ...] = (_FEW_METRICS, "/metrics")
    _metrics_path = _FEW_METRICS

    @classmethod
    async def for_open_route(cls, client: WorkerClient) -> type[Engine]:
        return cls if await has_generate_route(client) else VllmCompletions

    async def configure(self) -> None:
        self._configure_route()
        self.takes_stream_interval = not self.is_older_than(0, 32)
        for path in () if self.is_proxied else self._metrics_paths:
            if loads := await self._read_gauges(path):
                self._metrics_path = path
                self.ranks = len(loads)
                break

    def _configure_route(self) -> None:
        if not self.is_older_than(0, 28):  # Those would ignore the images without a word.
            self.image_support = ImageSupport.BY_IDS
        if self.is_older_than(0, 32):  # Those ignore `reasoning_ended`.
            self.needs_probe = True

    async def _read_loads(self) -> list[int] | None:
        loads = await self._read_gauges(self._metrics_path)
        return loads if len(loads) == self.ranks else None

    async def _read_gauges(self, path: str) -> list[int]:
        page = await self.client.poll(path)
        counts: Counter[int] = Counter()
        for label, count in _GAUGE.findall(page.content):
            counts[int(label)] += int(count)
        # Labels number the whole deployment's ranks, and the header only this server's.
        return [counts[label] for label in sorted(counts)]

    async def probe(self) -> None:
        if not self.needs_probe:
            return
        try:
            obeys = await grammar_beats_bias(self)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 400:
                raise
            # Speculative decoding bars a bias.
            obeys = await obeys_grammars(partial(unstreamed, self))
        if not obeys:
            self._note_deferral()
        self.needs_probe = False

    def _note_deferral(self) -> None:
        self.defers_grammars = True
        self.hints = self.hints._replace(grammar=_WHEN_DEFERRED)

    def headers(self, attempt: Attempt) -> Mapping[str, str]:
        if attempt.rank is None or self.ranks == 1:
            return attempt.headers
        return {**attempt.headers, "x-data-parallel-rank": str(attempt.rank)}

    def request(self, attempt: Attempt, request_id: str) -> Json:
        body = self._common(attempt, request_id)
        prompt = attempt.prompt
        ids = prompt.json
        if slot := prompt.slot:
            body["content_parts"] = [{"type": "image_url", "url": i.url} for i in prompt.images]
            if slot.words and self._finds_images_by_words:
                ids, _ = replaced_runs(ids, [slot.token], slot.words)
        body["token_ids"] = msgspec.Raw(ids)
        body["sampling_params"] = self._sampling(attempt) | {"detokenize": False}
        if attempt.structural_tag and not self.defers_grammars:
            body["reasoning_ended"] = True  # Our grammar covers the thinking too.
        return body

    def embedding_request(self, attempt: EmbeddingAttempt) -> Json:
        return attempt.fields | self._scheduling(attempt)

    def read_prompt_logprobs(self, body: bytearray, attempt: Attempt) -> PromptLogprobs:
        return from_vllm(body, attempt.prompt.ids(), attempt.prompt_logprobs or 0)

    def _common(self, attempt: Attempt, request_id: str) -> Json:
        body = {"request_id": request_id, "stream": True, "stream_options": {"include_usage": True}}
        if attempt.prompt_logprobs is not None:
            body = {"request_id": request_id, "stream": False}
        return body | self._scheduling(attempt)

    def _scheduling(self, attempt: Attempt | EmbeddingAttempt) -> Json:
        """The fields that say which weights run the attempt, how soon, and with whose cache."""
        body: Json = {"model": attempt.adapter} if attempt.adapter else self.naming()
        # Its schema says that a first-come scheduler refuses a priority. It ignores it.
        if attempt.priority:
            body["priority"] = clamped(-attempt.priority, bits=32)
        return body | salting(attempt.cache_salt)

    def _sampling(self, attempt: Attempt) -> Json:
        params = attempt.params
        sampling = attempt.sampling({}, masks_tokens=True)
        if params.top_logprobs is not None:
            sampling["logprobs"] = params.top_logprobs
        if attempt.prompt_logprobs is not None:
            sampling["prompt_logprobs"] = attempt.prompt_logprobs
        if attempt.structural_tag and (
            tag := self._tag(attempt.structural_tag, attempt.has_thought)
        ):
            sampling["structured_outputs"] = {"structural_tag": tag}
        return sampling

    def _tag(self, structural_tag: StructuralTag, has_thought: bool) -> msgspec.Raw | None:
        if has_thought or not self.defers_grammars:
            return structural_tag.serialized
        if structural_tag.grammar.reasoning is not None:
            return structural_tag.after_thinking
        if structural_tag.grammar.must_enforce:
            raise WorkerUnableError(
                "This worker applies grammars only after thinking, so it cannot force a call or "
                "a format here. Turn thinking on, or start the worker without --reasoning-parser, "
                "or with --enable-scale-out on vLLM 0.32 or later."
            )
        return None


class VllmCompletions(Vllm):
    """A vLLM worker whose generate route is off, through its completions route."""

    name = "vLLM (completions route)"
    hints = Vllm.hints._replace(
        suggestion=lambda _: (
            "Its generate route is off, so it echoes each prompt back and takes no "
            "abort by id. Start it with --enable-scale-out."
        ),
        images="Start it with --enable-scale-out, on vLLM 0.30 or later.",
        images_need_a_flag=True,
    )
    path = "/v1/completions"
    abort_route = None  # It is off whenever generate is.
    needs_probe = True

    def _configure_route(self) -> None:
        """No release takes images or `reasoning_ended` here."""

    def request(self, attempt: Attempt, request_id: str) -> Json:
        body = self._common(attempt, request_id) | self._sampling(attempt)
        body |= {"prompt": msgspec.Raw(attempt.prompt.json), "return_token_ids": True}
        if attempt.params.top_logprobs is not None:
            body["return_tokens_as_token_ids"] = True
        return body


async def has_generate_route(client: WorkerClient) -> bool:
    reply = await client.control.post(Vllm.path, json={})
    if reply.status_code in (403, 404, 405):
        return False
    if reply.status_code not in (400, 422):
        reply.raise_for_status()
    return True
