"""Turns embeddings and rerank requests into what a worker is sent."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from gateway.api.embeddings.protocol import (
    MAX_INPUTS,
    EmbeddingRequest,
    RerankRequest,
    SharedFields,
)
from gateway.engines.attempt import EMBEDDINGS, RERANK, EmbeddingAttempt
from gateway.errors import invalid
from renderers.conversation import Json

_BYTES_A_TOKEN = 4
_SHARED = ("truncate_prompt_tokens", "truncation_side", "padding", "use_activation")
_OPENAI_MODELS = ("text-embedding-ada-002", "text-embedding-3-small", "text-embedding-3-large")
_REFUSED = {
    "messages": "Send the text as input.",
    "lora_path": "Name the adapter in model.",
    "embed_overrides": "Leave it out.",
}


def decode_embeddings(request: EmbeddingRequest) -> EmbeddingAttempt:
    for name, advice in _REFUSED.items():
        if getattr(request, name) is not None:
            raise invalid(f"{name} is not supported on {EMBEDDINGS}. {advice}", name)
    sent = request.input
    if sent is None:
        raise invalid("input is missing. Send a text, or a list of texts.", "input")
    items: Sequence[object] = [sent] if isinstance(sent, str) else sent
    kinds = set(map(type, items))
    if len(kinds) > 1:
        raise invalid("input mixes texts, ids and lists of ids. Send one kind.", "input")
    count = _checked(1 if int in kinds else len(items), "input")
    if str not in kinds and request.model in _OPENAI_MODELS:
        raise invalid(
            f"input has token ids for {request.model}, and OpenAI's ids mean other words to the "
            "model that is served here. Send text. In LangChain, set "
            "check_embedding_ctx_length=False.",
            "input",
        )
    data = msgspec.json.encode(sent)
    fields = _given(request, "dimensions", "add_special_tokens", "embed_dtype", "endianness")
    fields |= {"encoding_format": request.encoding_format or "float", "input": msgspec.Raw(data)}
    tokens = len(data) // _BYTES_A_TOKEN
    return EmbeddingAttempt(EMBEDDINGS, fields, count, tokens, has_ids=str not in kinds)


def decode_rerank(request: RerankRequest) -> EmbeddingAttempt:
    """`top_n` is not passed on, since SGLang counts the tokens of only the results it gives."""
    texts = texts_of(request)
    count = _checked(len(texts), "documents")
    data = msgspec.json.encode(texts)
    fields = _given(request, "max_tokens_per_query", "max_tokens_per_doc", "chat_template_kwargs")
    fields |= {"query": request.query, "documents": msgspec.Raw(data)}
    instruction = request.instruction or request.instruct
    if instruction:
        fields["instruction"] = instruction
    tokens = (len(data) + count * len(request.query)) // _BYTES_A_TOKEN
    return EmbeddingAttempt(RERANK, fields, count, tokens)


def texts_of(request: RerankRequest) -> list[str]:
    documents = request.documents
    if isinstance(documents, str):
        return [documents]
    return [each if isinstance(each, str) else each.text for each in documents]


def _given(request: SharedFields, *names: str) -> Json:
    if request.normalize is not None:
        raise invalid("normalize is not supported. Use use_activation.", "normalize")
    values = {name: getattr(request, name) for name in (*_SHARED, *names)}
    return {name: value for name, value in values.items() if value is not None}


def _checked(count: int, param: str) -> int:
    if not 1 <= count <= MAX_INPUTS:
        raise invalid(f"{param} has {count:,} items. Send from 1 to {MAX_INPUTS:,}.", param)
    return count
