"""The file given by --config."""

import re
from pathlib import Path

import httpx
import pytest

from gateway.config import loader as config
from gateway.errors import SetupError
from tests.support.families import marked, turn
from tests.support.fleet import Fleet, gateway_process
from tests.support.gateway import CHAT, HI, until
from tests.support.vocabulary import answer, xtml
from tests.support.worker import Script, ScriptedWorker


@pytest.fixture
def load(tmp_path):
    def load(text, **given):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(given, str(tmp_path / "c.yaml"))

    return load


def test_the_documented_file_loads(load):
    page = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()
    server, pools = load(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1], stall_seconds="9")
    assert server.store == "valkey://valkey:6379"
    assert [(pool.stall_seconds, len(pool.backend)) for pool in pools] == [(9, 0), (9, 2)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_write_it(load, encoding):
    text = "Model: é\r\nbackend: http://a/v1/\r\napi-key: 0123\r\ntop_p:\r\nno_auth: no\r\n"
    server, (pool,) = load(text.encode(encoding))
    assert (pool.model, pool.backend, server.api_key, server.no_auth) == (
        "é",
        ["http://a"],
        ["0123"],
        False,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: m\nprot: 1", "line 2: prot is not an option. Did you mean port"),
        ("model: m\n\nport: many", "line 3: port"),
        ("model: m\nmodel: n", "line 2: this name is given twice"),
        ("model: m\n\tport: 1", "line 2: not valid YAML"),
        ("- m", "line 1"),
        ("model: m\napi_key: two words", "line 2: api_key"),
        ("model: m\nbackend: http://a, http://b", "line 2: backend: give one URL"),
        ("model: m\napi_key: *secret", "line 2: not valid YAML: found undefined alias\\.$"),
        ("model: m\nkubernetes_service: k:8000-8003", "line 2: .* range of ports"),
        ("models: m", "line 1: models must be a list"),
        (
            "models:\n- model: m\n- model: n\n  backend: http://a",
            "line 2: give this model a backend",
        ),
        ("models:\n- backend: http://a", "line 2: model: it is needed"),
        ("models:\n- model: m\n  port: 1", "line 3: port is not an option for one model"),
        ("models:\n- model: m\n  backend: [a]", "line 3: backend"),
        ("a: &a [*a]", "refers to itself"),
    ],
)
def test_a_mistake_is_reported_with_its_place(load, text, message):
    with pytest.raises(SetupError, match=message):
        load(text)


@pytest.mark.parametrize(
    "given",
    [
        {"stream_interval": '"4"'},
        {"prefill_backend": ["'http://b'"]},
        {"revision": '"main"\r'},
        {"backend_model": '"m"'},
    ],
)
def test_quotes_that_an_env_file_kept_are_named(load, given):
    with pytest.raises(SetupError, match="has quotes around it"):
        load("model: m\nbackend: http://a\nengine: vllm", **given)


@pytest.mark.parametrize("typed", ["Reasoning-Content", "reasoning_content\r"])
def test_the_reasoning_field_is_read_as_people_type_it(load, typed):
    assert load("model: m", reasoning_field=typed)[0].reasoning_field == "reasoning_content"


async def test_each_model_has_its_own_workers_and_names(
    tmp_path, k3, k3_folder, small, family_folders
):
    async with Fleet([ScriptedWorker(), ScriptedWorker("sglang")]).running() as fleet:
        fleet.workers[0].script = Script(xtml(k3.tokenizer, answer("from K3")))
        fleet.workers[1].script = Script(marked(small("qwen3"), turn("qwen3", "", "from Qwen", [])))
        (tmp_path / "c.yaml").write_text(
            f"models:\n"
            f"- {{model: {k3_folder}, backend: '{fleet.urls[0]}', model_alias: claude-*}}\n"
            f"- {{model: {family_folders['qwen3']}, backend: '{fleet.urls[1]}'}}\n"
        )
        async with (
            gateway_process(tmp_path, "--config", tmp_path / "c.yaml") as process,
            httpx.AsyncClient(base_url=process.url) as http,
        ):
            await until(lambda: (tmp_path / "err").read_text().count("is ready") == 2)
            listed = (await http.get("/v1/models")).json()["data"]
            assert [card["id"] for card in listed] == ["small-k3", "qwen3"]
            for name, wanted in (
                ("claude-x", "from K3"),
                ("qwen3", "from Qwen"),
                (None, "Name a model"),
            ):
                assert wanted in (await http.post(CHAT, json={"model": name, "messages": HI})).text
