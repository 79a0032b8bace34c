"""/v1/embeddings and /v1/rerank, for a model with --task embed."""

import asyncio
from contextlib import AsyncExitStack
from importlib.metadata import version

import msgspec
import pytest
from aiohttp import web

from gateway.api.embeddings import routes
from gateway.api.embeddings.protocol import MAX_INPUTS
from gateway.api.embeddings.replies import EmbeddingList, Reranking
from gateway.commands.check import check
from gateway.config import loader
from gateway.errors import SetupError
from gateway.models.embedding import EmbeddingModel
from tests.support.embedding import EmbeddingWorker, embedding_gateway, never
from tests.support.fleet import metric, until_metric
from tests.support.gateway import until
from tests.support.replies import HI
from tests.support.worker import ScriptedWorker

EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
QUESTION = {"query": "q", "documents": ["a", "c c c", {"text": "b b"}]}


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    async def serve(*workers, **options):
        for worker in workers:
            await stack.enter_async_context(worker.running())
        return await stack.enter_async_context(embedding_gateway(workers, **options))

    return serve


async def refusal(gateway, path, body, status=400):
    reply = await gateway.http.post(path, json=body)
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def answering(status, body):
    async def answer(_):
        return web.Response(status=status, text=body)

    return answer


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_both_engines_give_the_same_replies(serve, engine):
    gateway = await serve(EmbeddingWorker(engine))
    reply = await gateway.http.post(EMBEDDINGS, json={"input": ["a b", "c"], "user": "u"})
    found = msgspec.json.decode(reply.content, type=EmbeddingList)
    assert [each.embedding for each in found.data] == [[0.375] * 2, [0.125] * 2]
    assert (found.model, found.usage.total_tokens) == ("e", 3)
    for path in (RERANK, "/v2/rerank", "/rerank"):
        reply = await gateway.http.post(path, json=QUESTION | {"top_n": 2})
        found = msgspec.json.decode(reply.content, type=Reranking)
        ranked = [(each.index, each.relevance_score, each.document.text) for each in found.results]
        assert ranked == [(1, 5, "c c c"), (2, 3, "b b")] and found.usage.total_tokens == 6
    reply = await gateway.http.post(RERANK, json=QUESTION | {"return_documents": False})
    assert reply.json()["results"][2] == {"index": 0, "relevance_score": 1}
    await until_metric(gateway, 'xtml_requests_total{api="rerank".*model="e"', 4)
    assert await metric(gateway, 'xtml_tokens_total.*kind="prompt"') == 27


async def test_a_large_batch_comes_back_whole_and_in_order(serve):
    gateway = await serve(EmbeddingWorker())
    for count in (64, 65, 128, 200):
        texts = ["a" * 8 * number for number in range(count)]
        reply = await gateway.http.post(EMBEDDINGS, json={"input": texts})
        found = msgspec.json.decode(reply.content, type=EmbeddingList)
        assert [each.embedding[0] for each in found.data] == list(range(count))


async def test_a_worker_gets_the_declared_fields_and_the_keys_own_scheduling(serve, tmp_path):
    (tmp_path / "keys").write_text("a: {key: secret-a, priority: 5}\nb: secret-b")
    worker = EmbeddingWorker()
    worker.adapters = ["legal"]
    gateway = await serve(worker, key_file=str(tmp_path / "keys"))
    await refusal(gateway, EMBEDDINGS, {"input": "a"}, 401)
    passed = {"input": [[1, 2]], "dimensions": 2, "truncate_prompt_tokens": -1, "model": "legal"}
    body = passed | {"request_id": "x", "chat_template": "x"}
    for key in ("secret-a", "secret-b"):
        await gateway.http.post(EMBEDDINGS, json=body, headers={"x-api-key": key})
    one, other = worker.requests
    for asked, sent in ((-99, -5), (7, 7)):
        own = body | {"priority": asked, "cache_salt": other["cache_salt"]}
        await gateway.http.post(EMBEDDINGS, json=own, headers={"x-api-key": "secret-a"})
        assert worker.requests[-1]["priority"] == sent
    assert len({each.pop("cache_salt") for each in worker.requests}) == 3
    assert one == passed | {"encoding_format": "float", "priority": -5}
    assert (await gateway.http.get("/version")).json() == {"version": version("xtml-gateway")}


async def test_a_bad_request_reaches_no_worker(serve):
    worker = EmbeddingWorker()
    gateway = await serve(worker)
    for body, words in [
        ({}, "input is missing"),
        ({"input": []}, "input has 0 items"),
        ({"input": ["a"] * (MAX_INPUTS + 1)}, "from 1 to 16,384"),
        ({"input": ["a", 1]}, "one kind"),
        ({"input": [{"image": "a.png"}]}, "input[0]"),
        ({"messages": HI}, "Send the text as input"),
        ({"input": "a", "normalize": False}, "Use use_activation"),
        ({"input": "a", "lora_path": "x"}, "Name the adapter in model"),
        ({"input": "a", "encoding_format": "bytes"}, "base64, float"),
    ]:
        assert words in await refusal(gateway, EMBEDDINGS, body)
    assert "documents has 0" in await refusal(gateway, RERANK, {"query": "q", "documents": []})
    assert not worker.requests


async def test_ids_for_one_of_openais_models_are_not_taken_for_the_served_ones(serve):
    worker = EmbeddingWorker()
    gateway = await serve(worker, model_alias=["text-embedding-*"])
    body = {"model": "text-embedding-ada-002", "input": [[9906, 1917]]}
    assert "check_embedding_ctx_length=False" in await refusal(gateway, EMBEDDINGS, body)
    assert not worker.requests
    assert (await gateway.http.post(EMBEDDINGS, json=body | {"input": "a"})).status_code == 200


async def test_ids_that_may_be_langchains_are_served_with_one_warning(serve, caplog):
    gateway = await serve(EmbeddingWorker())
    gateway.http.headers["user-agent"] = "AsyncOpenAI/Python 3.0.0"
    routes._warn_of_ids.cache_clear()
    for _ in range(2):
        assert (await gateway.http.post(EMBEDDINGS, json={"input": [[1, 2]]})).status_code == 200
    assert caplog.text.count("check_embedding_ctx_length=False") == 1


async def test_sglang_is_not_sent_what_it_would_get_wrong(serve):
    worker = EmbeddingWorker("sglang")
    worker.architectures = ["BertModel"]
    gateway = await serve(worker, api_key=["secret-a", "secret-b"])
    gateway.http.headers["x-api-key"] = "secret-a"
    for path, body, words in [
        (EMBEDDINGS, {"input": [100_000]}, "as text"),
        (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 5}, "ignore truncate_prompt_tokens"),
        (EMBEDDINGS, {"input": "a"}, "--disable-radix-cache"),
        (RERANK, QUESTION, "needs a reranking model"),
    ]:
        assert words in await refusal(gateway, path, body)
    assert not worker.requests


async def test_each_task_refuses_the_others_requests(serve, stack, k3):
    chat = await stack.enter_async_context(ScriptedWorker().running())
    beside = [(k3, {"backend": [chat.url], "model_alias": ["*"]})]
    gateway = await serve(EmbeddingWorker(), beside=beside, model_alias=["text-*"])
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/completions"):
        body = {"input": "a"} if "responses" in path else {"messages": HI, "max_tokens": 9}
        body = {"prompt": "a"} if path == "/v1/completions" else body
        message = await refusal(gateway, path, body | {"model": "e"})
        assert "is an embedding model" in message and message.endswith("Use 'm'.")
    assert "Use 'e'." in await refusal(gateway, EMBEDDINGS, {"model": "m", "input": "a"})
    assert "Use 'e'." in await refusal(gateway, EMBEDDINGS, {"model": "x", "input": "a"}, 404)
    for name in (None, "text-embedding-3-small"):
        assert (await gateway.http.post(EMBEDDINGS, json={"input": "a", "model": name})).is_success
    assert (await gateway.http.post("/tokenize", json={"prompt": "a"})).is_success
    cards = (await gateway.http.get("/v1/models")).json()["data"]
    assert [(card["id"], card["task"]) for card in cards] == [("m", "generate"), ("e", "embed")]


async def test_a_gateway_with_no_embedding_model_names_the_option(gateway):
    assert "--task embed" in await refusal(gateway, EMBEDDINGS, {"model": "x", "input": "a"})


async def test_a_route_that_the_model_lacks_is_no_fault_of_its_worker(serve):
    gateway = await serve(EmbeddingWorker(routes=["rerank"]))
    assert "needs an embedding model" in await refusal(gateway, EMBEDDINGS, {"input": "a"})
    assert await metric(gateway, "xtml_worker_failures") == 0


async def cut_short(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b'{"data": [')
    request.transport.close()
    return response


@pytest.mark.parametrize(
    "fault", [answering(500, "{}"), answering(200, "<html>"), answering(200, "{}"), cut_short]
)
async def test_a_failing_worker_is_left_for_another_until_it_answers_again(serve, fault):
    bad = EmbeddingWorker()
    bad.answer = fault
    gateway = await serve(bad, EmbeddingWorker(), stall_seconds=2)
    async with asyncio.timeout(10):
        while not await metric(gateway, 'state="tripped"'):
            assert (await gateway.http.post(EMBEDDINGS, json={"input": "a"})).is_success
    assert await metric(gateway, "xtml_failovers_total") >= 3
    bad.answer = None
    await until_metric(gateway, 'state="ready"', 2)


async def test_the_workers_count_of_tokens_is_charged_to_the_key(serve):
    gateway = await serve(EmbeddingWorker(), tokens_per_minute=10)
    for text in ("long" * 100, "a " * 8, "a"):
        assert (await gateway.http.post(EMBEDDINGS, json={"input": text})).is_success
    assert "10 tokens a minute" in await refusal(gateway, EMBEDDINGS, {"input": "a"}, 429)


async def test_requests_spread_and_queue_and_a_client_that_leaves_frees_all(serve):
    workers = [EmbeddingWorker(), EmbeddingWorker()]
    for worker in workers:
        worker.answer = never
    gateway = await serve(*workers, max_in_flight=4, tokens_per_minute=100)
    body = {"input": "word " * 30}
    posts = [asyncio.create_task(gateway.http.post(EMBEDDINGS, json=body)) for _ in range(5)]
    await until_metric(gateway, "^xtml_requests_queued", 1)
    await until(lambda: [worker.active for worker in workers] == [2, 2])
    for post in posts:
        post.cancel()
    await until(lambda: not any(worker.active for worker in workers))
    await until_metric(gateway, "^xtml_(memory_reserved|requests_in_flight)", 0)
    await refusal(gateway, EMBEDDINGS, body, 429)


async def test_a_reply_counts_against_the_memory_budget(serve):
    worker = EmbeddingWorker()
    worker.dimensions = 4000
    gateway = await serve(worker, memory_budget_mb=4)
    assert (await gateway.http.post(EMBEDDINGS, json={"input": ["a"] * 4})).is_success
    assert "--memory-budget-mb" in await refusal(gateway, EMBEDDINGS, {"input": ["a"] * 120}, 413)
    assert await metric(gateway, "xtml_worker_failures") == 0
    await until_metric(gateway, "^xtml_memory_reserved", 0)


async def test_check_reads_the_config_file_and_compares_the_workers(stack, tmp_path):
    workers = [EmbeddingWorker(), EmbeddingWorker(), EmbeddingWorker(routes=[])]
    urls = [(await stack.enter_async_context(worker.running())).url for worker in workers]

    async def report(backends):
        (tmp_path / "c").write_text(f"models: [{{model: org/e, task: embed, backend: {backends}}}]")
        text, problems = await check(*loader.load({}, str(tmp_path / "c")))
        return " ".join(text.split()), problems

    text, problems = await report(urls[:2])
    assert text.count("vLLM 0.32.0 512 2 dimensions offered") == 2 and not problems
    workers[1].dimensions = 3
    text, problems = await report(urls)
    assert "differs (!)" in text and "does not serve /v1/embeddings" in text and problems == 2


def test_an_embedding_model_needs_workers_and_no_files():
    with pytest.raises(SetupError, match="--task embed needs --backend"):
        loader.load({"model": "org/e", "task": "embed"}, None)
    for model, name in (("org/e", "org/e"), ("/on/the/workers/e5/", "e5")):
        _, (pool,) = loader.load({"model": model, "task": "embed", "backend": ["http://w"]}, None)
        assert EmbeddingModel(pool).name == name
