"""LoRA adapters: their names, and the workers that their requests go to."""

import asyncio
import json

import pytest

from gateway.fleet import adapters, worker
from tests.support.fleet import metric
from tests.support.gateway import until
from tests.support.replies import HI
from tests.support.vocabulary import answer
from tests.support.worker import Script, ScriptedWorker

BODIES = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HI, "max_tokens": 99},
    "/v1/completions": {"prompt": "Hi"},
}
UNLOADED = {
    "vllm": Script(status=404, error={"message": "The model `sql` does not exist."}),
    "sglang": Script(
        error={
            "message": "LoRA adapter that has never been loaded: sql\nAll: other",
            "code": 400,
        }
    ),
}


def having(*names, engine="vllm"):
    scripted = ScriptedWorker(engine)
    scripted.adapters = list(names)
    scripted.server_info = {"enable_lora": True}
    return scripted


def adapter_of(body):
    return body.get("lora_path" if "input_ids" in body else "model")


async def listed(gateway):
    cards = (await gateway.http.get("/v1/models")).json()["data"]
    return {card["id"]: card["parent"] for card in cards}


async def until_listed(gateway, wanted):
    async with asyncio.timeout(10):
        while await listed(gateway) != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
def quick_checks(monkeypatch):
    monkeypatch.setattr(worker, "READY_CHECK_SECONDS", 0.02)


@pytest.mark.parametrize("engine", ["vllm", "vllm-completions", "vllm-rust", "sglang"])
async def test_an_adapter_is_listed_and_served_on_every_api(start, engine):
    gateway = await start(having("sql", engine=engine))
    assert await listed(gateway) == {"m": None, "sql": "m"}
    assert (await gateway.http.get("/v1/models/sql")).json()["parent"] == "m"
    for path, body in BODIES.items():
        for name, sent in (("sql", "sql"), ("m:sql", "sql"), ("m", None)):
            reply = await gateway.http.post(path, json=body | {"model": name})
            assert reply.json()["model"] == name
            assert adapter_of(gateway.worker.requests[-1]) == sent


async def test_a_reply_begins_and_goes_on_only_where_its_adapter_is(start_fleet):
    workers = [having(), having("sql"), having("other"), having("sql", engine="sglang")]
    gateway = await start_fleet(workers)
    for number in range(6):
        gateway.says(answer(), breaks=[3])
        await gateway.whole(model="sql", prompt_cache_key=str(number))
    assert [len(each.requests) for each in workers] == [0, 6, 0, 6]
    assert {adapter_of(body) for body in gateway.fleet.requests} == {"sql"}


async def test_one_prompt_spreads_over_the_workers_by_adapter(start_fleet):
    names = [f"tenant-{number}" for number in range(24)]
    workers = [having(*names), having(*names)]
    gateway = await start_fleet(workers)
    for name in names * 2:
        await gateway.whole(model=name)
    one, other = [{adapter_of(body) for body in each.requests} for each in workers]
    assert one and other and not one & other


@pytest.mark.parametrize("alias", ["sql", "*"])
async def test_an_alias_never_answers_for_an_adapter(start, quick_checks, alias):
    gateway = await start(having("sql"), model_alias=[alias])
    await gateway.whole(model="sql")
    assert adapter_of(gateway.worker.requests.pop()) == "sql"
    gateway.worker.adapters = ["next"]
    await until_listed(gateway, {"m": None, "next": "m"} | ({"sql": "m"} if alias == "sql" else {}))
    error = await gateway.refusal(404, model="sql")
    assert error["code"] == "model_not_found" and "not loaded" in error["message"]
    assert not gateway.worker.requests


async def test_a_model_with_an_adapters_name_is_that_adapter_under_all_its_names(start):
    gateway = await start(having("m"), model_alias=["short", "claude-*"])
    for name in ("m", "short", "claude-x", None):
        await gateway.whole(model=name)
        assert adapter_of(gateway.worker.requests[-1]) == "m"


@pytest.mark.parametrize("aliases", [[], ["*"]])
async def test_an_adapter_serves_the_moment_that_it_is_loaded(start, aliases):
    gateway = await start(having(), model_alias=aliases)
    for name in ("step-1", "step-2"):
        gateway.worker.adapters = [name]
        await gateway.whole(model=name)
        assert adapter_of(gateway.worker.requests[-1]) == name


async def test_a_request_that_renders_nothing_finds_a_new_adapter_too(start):
    gateway = await start(having())
    gateway.worker.adapters = ["step-1"]
    response = await gateway.http.post("/detokenize", json={"model": "step-1", "tokens": [72]})
    assert response.status_code == 200


@pytest.mark.parametrize("engine", UNLOADED)
async def test_a_worker_that_has_just_unloaded_it_is_passed_over_and_not_blamed(
    start_fleet, engine
):
    workers = [having("sql", engine=engine), having("sql", engine=engine)]
    gateway = await start_fleet(workers, max_failovers=0)
    workers[0].script = UNLOADED[engine]
    for number in range(24):
        await gateway.whole(model="sql", prompt_cache_key=str(number))
    assert workers[0].requests
    workers[1].script = UNLOADED[engine]
    assert "other" not in (await gateway.refusal(404, model="sql"))["message"]
    assert await metric(gateway, "xtml_worker_failures") == 0


async def test_an_adapter_whose_workers_are_down_gets_a_503(start_fleet, quick_checks):
    workers = [having(), having("sql")]
    gateway = await start_fleet(workers)
    workers[1].healthy = False
    async with asyncio.timeout(10):
        while await metric(gateway, 'state="ready"') > 1:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert "has the adapter 'sql'" in (await gateway.refusal(503, model="sql"))["message"]
    assert not workers[0].requests


class Counting(ScriptedWorker):
    listings = 0
    listing_seconds = 0

    async def _models(self, request):
        self.listings += 1
        await asyncio.sleep(self.listing_seconds)
        return await super()._models(request)


async def test_other_names_cost_the_workers_little_and_wait_for_none_that_hangs(start, monkeypatch):
    gateway = await start(Counting(), model_alias=["claude-*"])
    gateway.worker.listings = 0
    for _ in range(5):
        await gateway.whole(model="claude-x")
    assert gateway.worker.listings <= 2  # A health check may fall in between.
    gateway.worker.listing_seconds = 0.1
    replies = await asyncio.gather(*(gateway.post(model=f"typo-{n}") for n in range(20)))
    assert {reply.status_code for reply in replies} == {404} and gateway.worker.listings < 12
    monkeypatch.setattr(adapters, "REFRESH_SECONDS", 0.02)
    gateway.worker.listing_seconds = 600
    await asyncio.wait_for(gateway.refusal(404, model="typo"), 5)


async def test_an_adapter_is_in_the_log_and_in_no_metric(start, capsys):
    gateway = await start(having("sql"))
    await gateway.whole(model="sql")
    lines = []
    await until(lambda: lines.extend(capsys.readouterr().out.splitlines()) or lines)
    assert [json.loads(lines[0])[key] for key in ("model", "adapter")] == ["m", "sql"]
    assert "sql" not in (await gateway.http.get("/metrics")).text
