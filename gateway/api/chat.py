"""POST /v1/chat/completions."""

from __future__ import annotations

from functools import partial

from fastapi import APIRouter, Request, Response

from gateway.api.body import decode, prepare, read_body
from gateway.api.chat_reply import ChatReply, ChatStream
from gateway.api.chat_request import conversation_of, options_of
from gateway.api.chat_types import ChatRequest
from gateway.api.delivery import StreamedReply, WholeReply
from gateway.api.openapi import documented
from gateway.fleet.worker import Worker
from gateway.model import Job, Model
from gateway.pipeline import generate
from gateway.settings import Settings


def chat_job(model: Model, request: ChatRequest) -> Job:
    return model.prepare(conversation_of(request), options_of(request))


def add_routes(router: APIRouter, model: Model, worker: Worker, settings: Settings) -> None:
    def read(body: bytes) -> tuple[ChatRequest, Job]:
        request = decode(body, ChatRequest)
        model.check_name(request.model)
        return request, chat_job(model, request)

    @router.post("/v1/chat/completions", openapi_extra=documented(ChatRequest))
    async def create_chat_completion(http: Request) -> Response:
        """OpenAI's Chat Completions, with the model's thinking in `reasoning_content`."""
        request, job = await prepare(read, await read_body(http, settings.max_body_mb))
        run = partial(generate, job, worker)
        user_agent = http.headers.get("user-agent", "")
        if request.stream:
            return StreamedReply(run, ChatStream(request, job, user_agent), settings)
        return WholeReply(run, job.options.choices, ChatReply(request, job, user_agent).whole)
