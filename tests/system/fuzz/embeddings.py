"""What holds for every embeddings or rerank request, and for whatever a worker answers."""

import json

from aiohttp import web

from tests.system.fuzz.outputs import strict_json
from tests.system.fuzz.requests import PIECES, check_response, mutate

_SHARED = (
    {"model": "e", "priority": 1, "cache_salt": "a"},
    {"truncate_prompt_tokens": 3, "truncation_side": "left", "padding": "max_length"},
    {"use_activation": False},
)
_EMBED = ({"encoding_format": "base64", "embed_dtype": "float16"}, {"dimensions": 2})
_RERANK = ({"top_n": 1}, {"return_documents": False}, {"instruct": "a"}, {"max_tokens_per_doc": 9})


def check_embeddings(rig, draw):
    gateway, worker = rig.embedding(draw.pick(("vllm", "sglang")))

    def text():
        return draw.text(PIECES)

    def ids():
        return [1, *draw.some(lambda: draw.below(300), 3)]

    def several(make):
        return [make(), *draw.some(make, 3)]

    if draw.one_in(2):
        route, options, key = draw.pick(("/v1/rerank", "/v2/rerank")), _RERANK, "results"
        body = {"query": text(), "documents": several(draw.pick((text, lambda: {"text": text()})))}
    else:
        route, options, key = "/v1/embeddings", _EMBED, "data"
        body = {"input": draw.pick((text, ids, lambda: several(text), lambda: several(ids)))()}
    for option in draw.some(lambda: draw.pick(_SHARED + options), 2):
        body |= option
    for _ in range(draw.pick((0, 0, 1, 3))):
        mutate(draw, body)
    is_damaged = draw.one_in(4)

    async def damaged(request):
        sent = await request.json()
        reply = {"whole": worker._scores(sent) if "query" in sent else worker._vectors(sent)}
        mutate(draw, reply)
        return web.json_response(reply.get("whole"))

    worker.answer = damaged if is_damaged else None
    response = rig.run(gateway.http.post(route, content=json.dumps(body)))
    status = response.status_code
    if status in (502, 503):  # The worker is blamed, and its circuit may still be open.
        assert is_damaged or status == 503, (response.text, body)
        assert strict_json(response.text)["error"]["message"]
        return
    check_response(status, response.headers["content-type"], response.text, body)
    if status == 200:
        assert isinstance(response.json()[key], list), (response.text, body)
