"""vLLM's Rust server, which has the routes of the Python one and differs in their details."""

from __future__ import annotations

from typing import Any

import httpx
import msgspec

from gateway.engines.attempt import Attempt
from gateway.engines.base import Engine
from gateway.engines.errors import ErrorPatterns
from gateway.engines.probe import TRIVIAL_GRAMMAR, greedy, obeys_grammars, unstreamed
from gateway.engines.structural_tag import StructuralTag
from gateway.engines.transport.client import WorkerClient
from gateway.engines.vllm import Vllm, VllmCompletions, has_generate_route
from gateway.errors import WorkerUnableError
from renderers.conversation import Json

_STATUSES = {"invalid_request_error": 400, "server_error": 500}


class _RustServer(Vllm):
    """What the Rust server does differently on both routes."""

    owned_by = "vllm-frontend-rs"
    oldest = (0, 32)
    errors = ErrorPatterns(
        worker_fault="engine-core error",  # All that it says of a rank that it no longer has.
        no_encoder="failed to resolve content_parts: multimodal input is not supported",
        no_adapter=Vllm.errors.no_adapter,
    )
    abort_route = None  # It notices a closed connection at once.
    needs_probe = True
    applies_grammars = True
    _finds_images_by_words = False
    _metrics_paths = ("/metrics",)

    async def configure(self) -> None:
        await super().configure()
        if self.is_older_than(0, 33):  # It gives every grammar to a backend that takes no tags.
            self._note_no_grammars()
            self.needs_probe = False

    async def probe(self) -> None:
        """A release that cannot apply grammars fails them as it fails on a fault of its own.

        So it must be sent none, even if it does not say which release it is.
        """
        if not self.needs_probe:
            return
        if await self._ids_unless_refused(greedy(grammar=TRIVIAL_GRAMMAR)):
            if not await obeys_grammars(self._ids):
                self._note_deferral()
        else:
            await self._ids(greedy())  # It may be failing every request.
            self._note_no_grammars()
        self.needs_probe = False

    def status_of(self, error: Any) -> object:
        """Before 0.33, an error's `code` is a word."""
        code = super().status_of(error)
        return _STATUSES.get(str(error.get("type"))) if isinstance(code, str) else code

    def _sampling(self, attempt: Attempt) -> Json:
        sampling = super()._sampling(attempt)
        if sampling.get("top_k") == -1:
            sampling["top_k"] = 0
        return sampling

    def _tag(self, structural_tag: StructuralTag, has_thought: bool) -> msgspec.Raw | None:
        if self.applies_grammars:
            return super()._tag(structural_tag, has_thought)
        if structural_tag.grammar.must_enforce:
            raise WorkerUnableError(
                "This worker's Rust server cannot apply grammars, so it cannot force a call or a "
                "format. Upgrade it to vLLM 0.33 or later, or start it without "
                "VLLM_USE_RUST_FRONTEND."
            )
        return None

    def _note_no_grammars(self) -> None:
        self.applies_grammars = False
        self.hints = self.hints._replace(grammar="")  # The refusal has the advice.

    async def _ids(self, attempt: Attempt) -> list[int]:
        """A probe's token. Raises httpx.HTTPError if there is none."""
        if ids := await unstreamed(self, attempt):
            return ids
        raise httpx.HTTPError("The worker gave up on a probe.")

    async def _ids_unless_refused(self, attempt: Attempt) -> list[int]:
        try:
            return await unstreamed(self, attempt)
        except httpx.HTTPStatusError as error:
            if error.response.status_code not in (400, 500):
                raise
            return []


class VllmRust(_RustServer):
    """A vLLM worker with the Rust server, through its generate route."""

    name = "vLLM (Rust server)"
    hints = Vllm.hints._replace(name=name)

    @classmethod
    async def for_open_route(cls, client: WorkerClient) -> type[Engine]:
        return cls if await has_generate_route(client) else VllmRustCompletions

    def request(self, attempt: Attempt, request_id: str) -> Json:
        if attempt.params.logit_bias:
            raise WorkerUnableError(
                "This worker's Rust server takes no logit_bias on its generate route. Leave "
                "logit_bias out, or start the worker without VLLM_USE_RUST_FRONTEND.",
                "logit_bias",
            )
        body = super().request(attempt, request_id)
        # It sends no last counts for a reply that we end.
        if attempt.may_be_stopped or attempt.params.stop_token_ids:
            body["stream_options"]["continuous_usage_stats"] = True
        return body


class VllmRustCompletions(_RustServer, VllmCompletions):
    """A vLLM worker with the Rust server and no generate route, through its completions route."""

    name = "vLLM (Rust server, completions route)"
    hints = VllmCompletions.hints._replace(name=VllmRust.name)
