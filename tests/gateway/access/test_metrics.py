"""A key that reads the metrics learns nothing about another key in particular."""

from tests.support.fleet import metric


async def test_a_key_sees_its_own_use_and_only_the_sum_of_the_others(start):
    gateway = await start(named_key=["ann=a", "bob=b", "cyril=c"])
    for key in "abbc":
        gateway.http.headers["x-api-key"] = key
        usage = (await gateway.whole())["usage"]
    text = (await gateway.http.get("/metrics", headers={"x-api-key": "a"})).text
    assert "bob" not in text and "cyril" not in text
    series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))
    for label, count in ('"ann"', 1), (r'"\(others\)"', 3):
        assert await metric(gateway, f"requests_total.*key={label}", key="a") == count
        tokens = await metric(gateway, f'tokens_total.*key={label}.*"prompt"', key="a")
        assert tokens == count * usage["prompt_tokens"]
