"""SGLang, through its native generate route."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.prompt_logprobs import PromptLogprobs
from gateway.engines.attempt import RERANK, Attempt, EmbeddingAttempt
from gateway.engines.base import (
    Chunk,
    Engine,
    FixHints,
    ImageSupport,
    Role,
    TokenId,
    clamped,
    finite,
    salting,
)
from gateway.engines.errors import ErrorPatterns
from gateway.engines.prompt_logprobs import from_sglang
from gateway.engines.transport.notices import Notice
from gateway.errors import GatewayError, HandoffError, SetupError, WorkerError, WorkerUnableError
from parsers.events import Logprob
from renderers.conversation import Json

_Scored = tuple[float | None, int, Any]  # Logprob, id and text.
_NAMES = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens", "seed": "sampling_seed"}
_ABORT = Notice("/abort_request", lambda ids: {"rid": ids[0]}, batch=1)
_HANDOFF_FAILURE = re.compile(
    "(Prefill|Decode) (bootstrap|handshake|transfer) failed|Aborted by decode-side"
)
_EMBEDDING_FIELDS = {"input", "encoding_format", "dimensions", "query", "documents", "instruction"}
_PROMPT_MARGIN = 6  # Between the longest prompt that it takes and the longest whole sequence.


class _Finish(Struct):
    type: str
    message: str | None = None
    status_code: int | None = None


class _Meta(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int = 0
    cached_tokens: int | None = None
    finish_reason: _Finish | None = None
    output_token_logprobs: list[Raw] | None = None
    output_top_logprobs: list[Raw] | None = None


class _Event(Struct):
    output_ids: Raw = Raw(b"[]")  # Often all the ids so far, of which only the last are read.
    meta_info: _Meta | None = None
    error: Any = None


class _Info(Struct, frozen=True):
    max_req_input_len: int | None = None
    dp_size: int | None = None
    attn_dp_size: int | None = None
    enable_priority_scheduling: bool = False
    schedule_low_priority_values_first: bool = False
    hicache_storage_backend: str | None = None
    radix_cache_backend: str | None = None
    disable_radix_cache: bool = False
    enable_lmcache: bool = False
    enable_flexkv: bool = False
    disaggregation_mode: str | None = None
    speculative_algorithm: str | None = None
    dllm_algorithm: str | None = None
    enable_lora: bool | None = None
    lora_paths: Any = None  # They turn LoRA on without its flag.


class _Load(Struct):
    dp_rank: int
    num_running_reqs: int
    num_waiting_reqs: int
    num_unreceived_reqs: int = 0  # Sent to a scheduler that is busy with a step.


class _Loads(Struct):
    loads: list[_Load]


_decode = msgspec.json.Decoder(_Event).decode
_decode_ids = msgspec.json.Decoder(list[TokenId]).decode
_decode_scored = msgspec.json.Decoder(_Scored).decode
_decode_top = msgspec.json.Decoder(list[_Scored] | None).decode


class Sglang(Engine):
    """An SGLang worker, through its native generate route."""

    name = "SGLang"
    owned_by = "sglang"
    oldest = (0, 5, 16)
    errors = ErrorPatterns(
        worker_fault=r"routed_dp_rank=\d+ (is )?out of range",  # It has fewer ranks than it had.
        no_encoder="Multimodal inputs are not supported",
        no_adapter="LoRA adapter",
    )
    hints = FixHints(
        name="SGLang",
        model="the worker's --model-path and --tokenizer-path",
        grammar="Start it with --grammar-backend xgrammar, and without --skip-tokenizer-init.",
        cache="Start it without --disable-radix-cache.",
        images="Start it without --language-model-only, on weights with the vision encoder.",
        images_need_a_flag=True,
        suggestion=lambda about: (
            ""
            if about.get("incremental_streaming_output", not about)
            else "Each event repeats the whole reply. Start it with --incremental-streaming-output."
        ),
    )
    path = "/generate"
    about_path = "/server_info"
    ready_path = "/ready"
    abort_route = _ABORT
    # It bars stop tokens even where the grammar allows nothing else, and the request then fails.
    takes_min_tokens_with_grammar = False
    prompt_margin = _PROMPT_MARGIN + 1  # It refuses a prompt of exactly its longest length.
    scores_prompts = True
    _info = _Info()
    _model_info: Mapping[str, Any] = {}

    async def configure(self) -> None:
        with suppress(ValueError):
            self._info = msgspec.convert(self.about, _Info)
        info = self._info
        self._model_info = await self.page("/model_info")
        # Behind a proxy that hides the page, the worker's own refusal will tell.
        if self._model_info.get("has_image_understanding", self.is_proxied):
            self.image_support = ImageSupport.BY_TEXT
        # A small KV pool, or slots for draft tokens, leave less room than /v1/models says.
        if room := info.max_req_input_len:
            longest = room + _PROMPT_MARGIN
            self.max_model_len = min(self.max_model_len or longest, longest)
        self.lists_adapters = bool(info.enable_lora or info.lora_paths or not self.about)
        self.needs_partner = info.disaggregation_mode in ("prefill", "decode")
        self.ranks = (info.dp_size or 1) * (info.attn_dp_size or 1)
        # Older releases send only at exact multiples, which a step of several tokens can pass.
        has_long_steps = info.speculative_algorithm or info.dllm_algorithm
        self.takes_stream_interval = not (has_long_steps and self.is_older_than(1, 0, 1))
        # /ready came in 0.5.20. /health takes a second, and makes an idle worker generate a token.
        if (await self.client.control.get(self.ready_path)).status_code == 404:
            self.ready_path = "/health"

    def check_role(self, role: Role) -> None:
        mode = self._info.disaggregation_mode
        if role is None and self.is_proxied:  # SGLang's router shows one of its workers' pages.
            self.needs_partner = False
        elif role is None and self.needs_partner:
            raise SetupError(
                f"it is the {mode} side of a split. Give the prefill workers with "
                "--prefill-backend and the decode workers with --backend, or start it without "
                "--disaggregation-mode"
            )
        elif role and mode and mode != role:
            has = f"--disaggregation-mode {mode}" if self.needs_partner else "no role"
            raise SetupError(
                f"it is listed as a {role} worker, and was started with {has}. Start it with "
                f"--disaggregation-mode {role}, or correct the lists of workers"
            )
        elif role:
            self.needs_partner = True

    async def check_generates(self) -> None:
        (await self.client.control.get("/health_generate")).raise_for_status()

    async def _read_loads(self) -> list[int] | None:
        reply = await self.client.poll("/v1/loads?include=core")
        try:
            counts = {
                load.dp_rank: load.num_running_reqs
                + load.num_waiting_reqs
                + load.num_unreceived_reqs
                for load in msgspec.json.decode(reply.content, type=_Loads).loads
            }
            return [counts[rank] for rank in range(self.ranks)]
        except (ValueError, KeyError):
            return None

    def request(self, attempt: Attempt, request_id: str) -> Json:
        params = attempt.params
        sampling = attempt.sampling(_NAMES)
        if attempt.structural_tag:  # Without require_reasoning, it applies from the first token.
            sampling["structural_tag"] = attempt.structural_tag.serialized
            sampling.pop("min_new_tokens", None)  # The pipeline sees to it.
        body: Json = {
            "rid": request_id,
            "input_ids": Raw(attempt.prompt.json),
            "sampling_params": sampling,
            "stream": True,
        }
        if images := attempt.prompt.images:
            body["image_data"] = [image.url for image in images]
        if params.top_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": params.top_logprobs}
        if attempt.prompt_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": attempt.prompt_logprobs}
            body |= {"logprob_start_len": 0, "stream": False}
        if attempt.rank is not None and self.ranks > 1:
            body["routed_dp_rank"] = attempt.rank
        return body | self._scheduling(attempt) | self._salting(attempt)

    def embedding_request(self, attempt: EmbeddingAttempt) -> Json:
        self._check_embedding(attempt)
        body = attempt.fields | self._scheduling(attempt)
        if attempt.path == RERANK:
            body |= {"instruct": body.pop("instruction", None), "return_documents": False}
        return body

    def _check_embedding(self, attempt: EmbeddingAttempt) -> None:
        """Refuse what the worker would answer wrongly, or would not survive."""
        architectures = str(self._model_info.get("architectures") or "")
        if architectures and not self._model_info.get("is_generation"):
            # It would give a vector's first number as a score.
            is_cross_encoder = "Classification" in architectures
            if is_cross_encoder != (attempt.path == RERANK):
                raise attempt.not_served()
        ignored = sorted(attempt.fields.keys() - _EMBEDDING_FIELDS)
        if ignored:
            raise WorkerUnableError(f"SGLang would ignore {ignored[0]}. Leave it out.", ignored[0])
        if attempt.adapter and attempt.path == RERANK:
            raise WorkerUnableError("SGLang cannot rerank with an adapter.", "model")
        if attempt.has_ids:
            raise WorkerUnableError(
                "Send input as text, not as token ids: an SGLang worker exits on an id outside its "
                "vocabulary. In LangChain, set check_embedding_ctx_length=False.",
                "input",
            )
        if attempt.cache_salt is not None and not self._info.disable_radix_cache:
            raise WorkerUnableError(
                f"SGLang takes no cache salt on {attempt.path}, so it cannot keep prefix caches "
                "apart. Start it with --disable-radix-cache, or let keys share a cache with "
                "--no-isolate-caches."
            )

    def _scheduling(self, attempt: Attempt | EmbeddingAttempt) -> Json:
        """The fields that say which weights run the attempt, and how soon."""
        body = self.naming()
        if attempt.adapter:
            body["lora_path"] = attempt.adapter  # It takes the name, not the path.
        # With priorities on, a request that has none goes last. With them off, it may refuse one.
        if self._info.enable_priority_scheduling:
            sign = -1 if self._info.schedule_low_priority_values_first else 1
            body["priority"] = clamped(sign * attempt.priority, bits=64)
        return body

    def read_prompt_logprobs(self, body: bytearray, attempt: Attempt) -> PromptLogprobs:
        return from_sglang(body, attempt.prompt.ids())

    def _salting(self, attempt: Attempt) -> Json:
        fields = salting(attempt.cache_salt)
        if not fields:
            return {}
        if flag := self._unsalted_cache():
            raise WorkerUnableError(
                f"This SGLang worker has {flag}, whose cache ignores salts, so it cannot keep "
                "prefix caches apart. Start it without that, or let keys share a cache with "
                "--no-isolate-caches."
            )
        # Before 0.5.18 it ignores `cache_salt`. Every release keys its cache by `extra_key` too,
        # so with both, isolation does not rest on the version that a worker reports.
        return fields | {"extra_key": fields["cache_salt"]}

    def _unsalted_cache(self) -> str | None:
        """The flag of an outer cache that finds blocks by their token ids alone, if it has one."""
        info = self._info
        if info.enable_flexkv or info.radix_cache_backend == "flexkv":
            return "FlexKV"
        # A build that names no release may be an old one.
        release = self.release or self.oldest
        if info.hicache_storage_backend and release < (0, 5, 20):
            return "--hicache-storage-backend on a release before 0.5.20"
        if info.enable_lmcache and release < (1, 0, 1):
            return "--enable-lmcache on a release before 1.0.1"
        return None

    def read_event(self, data: bytes, received: int) -> Chunk:
        event = _decode(data)
        meta = event.meta_info
        if meta is None:
            status = event.error.get("code") if isinstance(event.error, dict) else 400
            return Chunk([], error=self.errors.translate(status, event.error))
        chunk = Chunk([], prompt_tokens=meta.prompt_tokens, cached_tokens=meta.cached_tokens)
        # Whether the lists are cumulative or incremental, their last entries are the new ones.
        new = meta.completion_tokens - received
        if new > 0:
            chunk.ids = _decode_ids(b"[%b]" % b",".join(_last(event.output_ids, new)))
            if len(chunk.ids) != new:
                return Chunk([], error=WorkerError("The worker's stream skipped some tokens."))
            if meta.output_token_logprobs:
                chunk.logprobs = _logprobs(meta, new)
        match meta.finish_reason:
            case _Finish(type="stop"):
                chunk.finish = "stop"
            case _Finish(type="length"):
                chunk.finish = "length"
            case _Finish() as finish:
                chunk.error = self._error_in(finish)
        return chunk

    def _error_in(self, finish: _Finish) -> GatewayError:
        if found := _HANDOFF_FAILURE.match(finish.message or ""):
            return HandoffError(f"The handoff between two workers failed ({found[0]}).")
        if finish.status_code is None:
            return WorkerError(f"The worker gave up on the reply ({finish.type}).")
        return self.errors.translate(finish.status_code, finish.message)


def _last(array: Raw, count: int) -> list[bytes]:
    """The last items of a JSON array of numbers."""
    return bytes(array)[1:-1].rsplit(b",", count)[-count:]


def _logprobs(meta: _Meta, new: int) -> list[Logprob]:
    sampled = [_decode_scored(entry) for entry in (meta.output_token_logprobs or [])[-new:]]
    tops = [_decode_top(entry) for entry in (meta.output_top_logprobs or [])[-new:]]
    return [
        Logprob(token, finite(value), [(other, finite(score)) for score, other, _ in top or ()])
        for (value, token, _), top in zip(sampled, tops or [None] * len(sampled), strict=True)
    ]
