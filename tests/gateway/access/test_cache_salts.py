"""The gateway's own caches are as separate as the workers', so that speed reveals no prompt."""

import pytest

from gateway.images.decode import ImageReader
from renderers.kimi_k3 import KimiK3Renderer
from tests.support.images import image, user, write_seeing_k3

KEYS = ["sk-first", "sk-second"]
FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "a", "strict": True, "schema": {"type": "object"}},
}


@pytest.fixture
def calls_of(monkeypatch):
    """Counts the calls of a method."""

    def calls_of(kind, name):
        calls = []
        method = getattr(kind, name)

        def counted(*args, **kwargs):
            calls.append(None)
            return method(*args, **kwargs)

        monkeypatch.setattr(kind, name, counted)
        return calls

    return calls_of


@pytest.mark.parametrize("isolated", [True, False])
async def test_work_is_reused_only_by_those_who_share_a_prefix_cache(
    start, tmp_path, calls_of, isolated
):
    images = calls_of(ImageReader, "_decode")
    tags = calls_of(KimiK3Renderer, "_tag")
    folder = write_seeing_k3(tmp_path / "k3")
    gateway = await start(folder=folder, api_key=KEYS, isolate_caches=isolated)
    prompts = gateway.model.encoder.cache
    grammars = gateway.model.grammars

    def totals():
        caches = prompts, grammars._tags, grammars._validators
        return [len(images), len(tags), *(cache.misses for cache in caches)]

    async def work(key, **body):
        before = totals()
        headers = {"authorization": f"Bearer {key}"}
        response = await gateway.http.post("/tokenize", json=body, headers=headers)
        assert response.status_code == 200, response.text
        return [now - then for now, then in zip(totals(), before, strict=True)]

    for key, salt in (KEYS[0], None), (KEYS[1], None), (KEYS[0], "own"):
        await work(key, messages=[user("Any")], cache_salt=salt)  # What all prompts have.
    on_the_loop = {"messages": [user("Short") | {"name": "ann"}]}
    on_threads = {"messages": [user("Long " * 4000, image())], "response_format": FORMAT}
    for body in on_the_loop, on_threads:
        first = await work(KEYS[0], **body)
        assert any(first) and not any(await work(KEYS[0], **body))
        assert await work(KEYS[1], **body) == (first if isolated else [0] * 5)
        assert await work(KEYS[0], **body, cache_salt="own") == first
        assert not any(await work(KEYS[0], **body))
    assert all(first[:1] + first[2:])
