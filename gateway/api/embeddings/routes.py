"""POST /v1/embeddings and /v1/rerank."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from functools import cache

from fastapi import APIRouter, Request, Response
from msgspec import Raw
from msgspec.structs import replace
from starlette.responses import StreamingResponse

from gateway.api.common.fields import cache_salts
from gateway.api.embeddings.decode import decode_embeddings, decode_rerank, texts_of
from gateway.api.embeddings.protocol import EmbeddingRequest, RerankRequest, SharedFields
from gateway.api.http.disconnect import ClientLeftError, while_connected
from gateway.api.http.json_body import encode_json, json_response
from gateway.api.http.openapi import documented
from gateway.api.http.request import RawRequest
from gateway.api.service import Service
from gateway.catalog import ServedEmbeddingModel
from gateway.core import footprint
from gateway.engines.attempt import EMBEDDINGS, RERANK, EmbeddingAttempt
from gateway.engines.embeddings import EmbeddingReply
from gateway.pipeline.embed import embed
from gateway.telemetry.tracing import describe, trace_headers
from renderers.conversation import Json

log = logging.getLogger(__name__)

_VECTORS_A_WRITE = 64
_RERANK_EXAMPLE = {"query": "Which animal purrs?", "documents": ["Dogs bark.", "Cats purr."]}


def add_routes(router: APIRouter, service: Service) -> None:
    @router.post(EMBEDDINGS, openapi_extra=documented(EmbeddingRequest, {"input": "Hello"}))
    async def create_embeddings(http: Request) -> Response:
        """OpenAI's Embeddings, from a model with --task embed."""
        raw = await service.receive(http)
        request = await raw.parse(EmbeddingRequest)
        served = await service.find_embedding_model(raw, request.model)
        attempt = await raw.offload(decode_embeddings, request)
        if attempt.has_ids and "OpenAI/Python" in raw.user_agent:
            _warn_of_ids(served.model.name)
        reply = await _serve(service, raw, served, request, attempt)
        head = _head("embd", request, served, reply)
        head |= {"object": "list", "created": int(time.time())}
        if len(reply.data) <= _VECTORS_A_WRITE:
            return json_response(head | {"data": reply.data})
        return StreamingResponse(_in_pieces(head, reply.data), media_type="application/json")

    @router.post("/rerank", include_in_schema=False)  # vLLM has these two, for Cohere's clients.
    @router.post("/v2/rerank", include_in_schema=False)
    @router.post(RERANK, openapi_extra=documented(RerankRequest, _RERANK_EXAMPLE))
    async def rerank(http: Request) -> Response:
        """Orders documents by how well they answer a query, as Jina's and Cohere's APIs do."""
        raw = await service.receive(http)
        request = await raw.parse(RerankRequest)
        served = await service.find_embedding_model(raw, request.model)
        attempt = await raw.offload(decode_rerank, request)
        reply = await _serve(service, raw, served, request, attempt)
        body = {"results": _results(request, reply)}
        return json_response(_head("rerank", request, served, reply) | body)


@cache
def _warn_of_ids(model: str) -> None:
    """LangChain's requests look just like those of a program that has the model's own ids."""
    log.warning(
        "%s was sent token ids through OpenAI's SDK. If they come from LangChain, they are "
        "OpenAI's ids and the vectors are wrong: set check_embedding_ctx_length=False there.",
        model,
    )


async def _serve(
    service: Service,
    raw: RawRequest,
    served: ServedEmbeddingModel,
    request: SharedFields,
    attempt: EmbeddingAttempt,
) -> EmbeddingReply:
    """Wait for a slot, have a worker answer, and charge the key for the tokens that it counted."""
    record = raw.record
    ticket = raw.ticket
    salts = cache_salts(request.cache_salt)
    caller = ticket.caller = record.caller.for_request(request.priority, salts)
    attempt = replace(
        attempt,
        adapter=served.adapter,
        priority=caller.priority,
        cache_salt=caller.cache_salt,
        headers=trace_headers(raw.headers),
    )

    def reserve(size: int) -> None:
        ticket.grow(footprint.PER_RELAYED_BYTE * size)

    async def run() -> EmbeddingReply:
        await ticket.take_slot(served.model.name)
        with ticket.interruptible():
            return await embed(attempt, served, record.stats, reserve)

    try:
        reply = await while_connected(run(), raw.receive())
    except ClientLeftError:
        if record.stats.worker:  # Or leaving would make a worker's time free.
            service.limits.charge(caller, attempt.prompt_tokens)
        raise
    finally:
        ticket.release_slot()
        describe(record)
    service.limits.charge(caller, reply.usage.prompt_tokens or attempt.prompt_tokens)
    return reply


def _head(
    prefix: str, request: SharedFields, served: ServedEmbeddingModel, reply: EmbeddingReply
) -> Json:
    tokens = reply.usage.prompt_tokens
    return {
        "id": f"{prefix}-{secrets.token_hex(12)}",
        "model": request.model or served.model.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


async def _in_pieces(head: Json, vectors: Sequence[Raw]) -> AsyncIterator[bytes]:
    """A large reply, which is not copied whole, and lets other requests run between its writes."""
    yield encode_json(head)[:-1] + b',"data":'
    for at in range(0, len(vectors), _VECTORS_A_WRITE):
        yield (b"," if at else b"[") + b",".join(vectors[at : at + _VECTORS_A_WRITE])
        await asyncio.sleep(0)
    yield b"]}"


def _results(request: RerankRequest, reply: EmbeddingReply) -> list[Json]:
    ranked = sorted(reply.results, key=lambda score: -score.relevance_score)
    texts = texts_of(request)
    results = []
    for score in ranked[: request.top_n or None]:
        result: Json = {"index": score.index, "relevance_score": score.relevance_score}
        if request.return_documents is not False:
            result["document"] = {"text": texts[score.index]}
        results.append(result)
    return results
