"""No name that stands for an adapter answers from the base weights, even after a restart."""

import asyncio

import pytest

from gateway import adapter_names
from tests.gateway.fleet.test_adapters import adapter_of, having
from tests.support.stores import stores_of


async def kept_names(store, count):
    responses = stores_of(store=store).responses
    async with responses.opened(), asyncio.timeout(10):
        while len(await responses.adapter_names()) != count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_gateway_that_starts_later_knows_of_an_unloaded_adapter(start, store, monkeypatch):
    monkeypatch.setattr(adapter_names, "CHECK_SECONDS", 0.01)
    options = {"store": store, "model_alias": ["sql", "step-*", "m:t*"]}
    first = await start(having("sql", "tuned", "unrelated"), **options)
    await kept_names(store, 2)
    first.worker.adapters = ["step-1"]
    await first.whole(model="step-1")
    await kept_names(store, 3)

    later = await start(having(), **options)
    for name in ("sql", "step-1", "m:tuned"):
        assert (await later.refusal(404, model=name))["code"] == "model_not_found"
    assert not later.worker.requests
    await later.whole(model="step-2")
    later.worker.adapters = ["step-1"]
    await later.whole(model="step-1")
    assert [adapter_of(body) for body in later.worker.requests] == [None, "step-1"]

    on_purpose = await start(having(), store=store, model_alias=["step-1", "step-*"])
    await on_purpose.whole(model="step-1")


async def test_a_name_expires(store):
    responses = stores_of(store=store, store_days=0.2 / 86_400).responses
    async with responses.opened():
        await responses.keep_adapter_names(["old"])
    await kept_names(store, 0)


@pytest.mark.parametrize("name", ["m", "short", "claude-x", None])
async def test_a_model_that_is_declared_an_adapter_waits_for_it(start, name):
    gateway = await start(having(), adapter="sql", model_alias=["short", "claude-*"])
    assert "'sql'" in (await gateway.refusal(404, model=name))["message"]
    gateway.worker.adapters = ["sql"]
    await gateway.http.get("/v1/models/sql")  # This reads the lists.
    await gateway.whole(model=name)
    assert [adapter_of(body) for body in gateway.worker.requests] == ["sql"]
