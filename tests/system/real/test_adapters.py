"""Generated LoRA adapters on SmolLM2, through the gateway and directly."""

import pytest

from tests.support.gateway import CHAT, running_gateway
from tests.system.real.engines import running_sglang, running_vllm, running_vllm_rust
from tests.system.real.weights import hub_model, write_random_adapter

MESSAGES = [{"role": "user", "content": "Describe the sea."}]
ADMIN_KEY = "for-tests"  # SGLang loads an adapter only for one who has it.
GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("smollm2"))
    for seed, name in enumerate(("first", "second")):
        write_random_adapter(folder / name, folder, seed)
    return folder


@pytest.fixture(scope="module", params=["vllm", "vllm-completions", "vllm-rust", "sglang"])
def worker(request, folder):
    first = f"first={folder / 'first'}"
    common = ("--served-model-name", "m", "--enable-lora")
    if request.param == "sglang":
        flags = ("--lora-paths", first, "--lora-backend", "torch_native", "--context-length", "512")
        more = ("--max-total-tokens", "2048", "--admin-api-key", ADMIN_KEY)
        running = running_sglang(folder, *common, *flags, *more)
    else:
        flags = ["--lora-modules", first, "--max-loras", "2", "--max-model-len", "512"]
        flags += ["--enable-scale-out"] * (request.param != "vllm-completions")
        start = running_vllm_rust if request.param == "vllm-rust" else running_vllm
        env = {
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
            "VLLM_RUNTIME_LORA_ALLOWED_PATH_PREFIXES": str(folder),  # The Rust server needs it.
        }
        running = start(folder, *common, *flags, env=env)
    with running as worker:
        worker.is_sglang = request.param == "sglang"
        yield worker


@pytest.fixture
async def gateway(folder, worker):
    async with running_gateway(folder, worker, model_alias=["*"]) as gateway:
        gateway.http.timeout = 300
        yield gateway


async def chat(http, model):
    reply = await http.post(CHAT, json={"model": model, "messages": MESSAGES} | GREEDY)
    assert reply.is_success, reply.text
    return reply.json()["choices"][0]["message"]["content"]


async def test_an_adapter_changes_the_reply_as_it_does_directly(gateway, direct, worker):
    cards = (await gateway.http.get("/v1/models")).json()["data"]
    assert [(card["id"], card["parent"]) for card in cards] == [("m", None), ("first", "m")]
    base = await chat(direct, "m")
    adapted = await chat(direct, "m:first" if worker.is_sglang else "first")
    print(f"\nBase: {base!r}\nAdapted: {adapted!r}")
    assert base != adapted
    assert [await chat(gateway.http, name) for name in ("m", "first")] == [base, adapted]

    async def post(path, **body):
        return (await gateway.http.post(path, json={"model": "first"} | body)).json()

    message = await post("/v1/messages", messages=MESSAGES, **GREEDY)
    response = await post("/v1/responses", input=MESSAGES, temperature=0, max_output_tokens=12)
    ids = (await post("/tokenize", messages=MESSAGES))["tokens"]
    completion = await post("/v1/completions", prompt=ids, **GREEDY)
    assert message["content"][0]["text"] == adapted
    assert response["output"][0]["content"][0]["text"] == adapted
    assert completion["choices"][0]["text"] == adapted


async def test_an_adapter_serves_from_its_load_until_its_unload(gateway, direct, worker, folder):
    prefix = "" if worker.is_sglang else "/v1"
    direct.headers["authorization"] = f"Bearer {ADMIN_KEY}"
    named = {"lora_name": "second"}
    loading = named | {"lora_path": str(folder / "second")}
    (await direct.post(f"{prefix}/load_lora_adapter", json=loading)).raise_for_status()
    ours = await chat(gateway.http, "second")
    assert ours == await chat(direct, "m:second" if worker.is_sglang else "second")
    assert ours not in [await chat(gateway.http, name) for name in ("m", "first")]
    (await direct.post(f"{prefix}/unload_lora_adapter", json=named)).raise_for_status()
    reply = await gateway.post(model="second", messages=MESSAGES, **GREEDY)
    if worker.is_sglang and reply.is_success:  # Asked for one that it once had, it loads it again.
        assert reply.json()["choices"][0]["message"]["content"] == ours
    else:
        assert reply.status_code == 404 and "not loaded" in reply.text
