"""A worker that does little while a measure runs: its events are ready, and it reads no prompt."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import msgspec
from aiohttp import web

from benchmarks.apis import TOP_LOGPROBS
from tests.support.worker import Script, ScriptedWorker

WINDOW = 10**7  # Stand-in vocabularies make prompts longer than any model's own window.


class _Sampling(msgspec.Struct):
    max_tokens: int = 0
    max_new_tokens: int = 0


class _Request(msgspec.Struct):
    token_ids: msgspec.Raw = msgspec.Raw()
    input_ids: msgspec.Raw = msgspec.Raw()
    sampling_params: _Sampling = msgspec.field(default_factory=_Sampling)


@dataclass
class Play:
    limit: int  # The output limit by which a request asks for it.
    events: list[bytes]
    rate: int | None
    barrier: asyncio.Barrier | None
    prompts: list = field(default_factory=list)  # As JSON.


class ReplayWorker(ScriptedWorker):
    def __init__(self, engine):
        super().__init__(engine, WINDOW)
        self._plays, self._limits = {}, count(WINDOW // 10)

    @contextmanager
    def playing(self, ids, case):
        top = TOP_LOGPROBS if case.logprobs else None
        asked = {"logprobs": top, "return_logprob": case.logprobs, "top_logprobs_num": top}
        event, script, events = getattr(self, f"_{self.engine}"), Script(ids), []
        for at, token in enumerate(ids):
            made = event(asked, script, at, [token], "stop" if at == len(ids) - 1 else None)
            events.append(b"data: %b\n\n" % msgspec.json.encode(made))
        events[-1] += b"data: [DONE]\n\n"
        if not case.rate:
            events = [events[0], b"".join(events[1:])] if case.gathers else [b"".join(events)]
        barrier = asyncio.Barrier(case.clients) if case.gathers else None
        play = Play(next(self._limits), events, case.rate, barrier)
        self._plays[play.limit] = play
        try:
            yield play
        finally:
            del self._plays[play.limit]

    async def _generate(self, request):
        body = msgspec.json.decode(await request.read(), type=_Request)
        sampling = body.sampling_params
        play = self._plays.get(sampling.max_tokens or sampling.max_new_tokens)
        if play is None:  # The gateway is finding out what we are.
            return await super()._generate(request)
        play.prompts.append(body.token_ids or body.input_ids)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        began = time.monotonic()
        for number, event in enumerate(play.events[:-1], 1):
            await response.write(event)
            if play.rate:
                await asyncio.sleep(began + number / play.rate - time.monotonic())
        if play.barrier:
            await play.barrier.wait()
        await response.write_eof(play.events[-1])
        return response
