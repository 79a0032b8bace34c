"""One attempt at an embeddings or a rerank request: its post, and its reply."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Raw, Struct

from gateway.engines.attempt import EMBEDDINGS, RERANK, EmbeddingAttempt
from gateway.engines.base import Engine
from gateway.engines.errors import UNREACHABLE, read_error
from gateway.engines.transport.connections import ConnectError, repeated_if_stale
from gateway.engines.transport.protocol import HttpConnection, TransportError
from gateway.errors import (
    GatewayError,
    NoAdapterError,
    WorkerError,
    WorkerStatusError,
    WorkerUnreachableError,
)

_NO_SUCH_ROUTE = (404, 405, 501)
_TEXT = "The weather in the city is mild."
PROBES = {
    EMBEDDINGS: EmbeddingAttempt(EMBEDDINGS, {"input": _TEXT, "encoding_format": "float"}, 1),
    RERANK: EmbeddingAttempt(RERANK, {"query": "How is the weather?", "documents": [_TEXT]}, 1),
}


class _Usage(Struct):
    prompt_tokens: int = 0


class RerankResult(Struct):
    """How well one document answers the query."""

    index: int
    relevance_score: float


class EmbeddingReply(Struct):
    """A worker's embeddings or scores, as vLLM gives them. Vectors stay the JSON that it wrote."""

    data: Sequence[Raw] = ()
    results: Sequence[RerankResult] = ()
    usage: _Usage = msgspec.field(default_factory=_Usage)


class _SglangResult(Struct):
    """SGLang answers a rerank request with a bare list of these."""

    index: int
    score: float
    meta_info: _Usage | None = None


_decode = msgspec.json.Decoder(EmbeddingReply | list[_SglangResult]).decode


async def send(
    engine: Engine, attempt: EmbeddingAttempt, reserve: Callable[[int], None] = lambda _: None
) -> EmbeddingReply:
    """Run the attempt. `reserve` is told the size of each piece of the reply, and may refuse it.

    Cancelling this closes the connection, which stops the worker.
    """
    page = bytearray()

    def keep(data: bytes) -> bool:
        reserve(len(data))
        page.extend(data)
        return False

    try:
        connection = await _post(engine, attempt)
        try:
            if connection.status != 200:
                raise await _refusal(engine, attempt, connection)
            await connection.read(keep)
        finally:
            engine.client.release(connection)
    except ConnectError as error:
        raise WorkerUnreachableError(UNREACHABLE, 503) from error
    except TransportError as error:
        raise WorkerError("The connection to the worker broke.") from error
    return _read(page, attempt)


async def answers(engine: Engine) -> bool:
    """Whether the worker answers a short request on either route."""
    for probe in PROBES.values():
        try:
            await send(engine, probe)
        except GatewayError:
            continue
        return True
    return False


async def _post(engine: Engine, attempt: EmbeddingAttempt) -> HttpConnection:
    body = engine.embedding_request(attempt)
    return await repeated_if_stale(lambda: engine.client.post(attempt.path, body, attempt.headers))


async def _refusal(
    engine: Engine, attempt: EmbeddingAttempt, connection: HttpConnection
) -> GatewayError:
    status = connection.status
    error = engine.errors.translate(status, await read_error(connection), WorkerStatusError)
    if engine.errors.is_no_adapter(error):
        return NoAdapterError(attempt.adapter) if attempt.adapter else error
    # A client's choice of route must not count against the worker.
    return attempt.not_served() if status in _NO_SUCH_ROUTE else error


def _read(page: bytearray, attempt: EmbeddingAttempt) -> EmbeddingReply:
    try:
        reply = _decode(page)
    except (ValueError, RecursionError):
        raise WorkerError("The worker sent a reply that cannot be read.") from None
    if isinstance(reply, list):
        tokens = sum(each.meta_info.prompt_tokens for each in reply if each.meta_info)
        scores = [RerankResult(each.index, each.score) for each in reply]
        reply = EmbeddingReply(results=scores, usage=_Usage(tokens))
    if attempt.path == RERANK:
        is_whole = sorted(score.index for score in reply.results) == list(range(attempt.count))
    else:
        is_whole = len(reply.data) == attempt.count
    if not is_whole:
        raise WorkerError("The worker did not send one result for each input.")
    return reply
