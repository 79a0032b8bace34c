"""What workers are sent for a request with images."""

import json

import pytest

from gateway.api.chat.decode import conversation_of
from gateway.api.chat.protocol import ChatRequest
from gateway.api.http.body import decode
from gateway.commands import offline
from gateway.core.affinity import affinity_of
from gateway.images.processor import NOTE
from renderers.vision.renderer import escape_placeholders
from renderers.vision.token_counts import KimiSizing, MuseSizing, QwenSizing
from tests.support.families import FAMILIES, write_family
from tests.support.fleet import running_fleet
from tests.support.gateway import load_model
from tests.support.images import called, image, result, shown, url_of, user
from tests.support.shared import SHARED, needs_shared
from tests.support.vocabulary import answer, tool
from tests.support.worker import Script, ScriptedWorker

WORDS, PAD = "<|kimi_image_placeholder|>", "⟦<|media_pad|>⟧"
RESULT = [user("Look."), called("a"), result("a", "before", image(), "after")]


def places(ids, run):
    return [at for at in range(len(ids)) if ids[at : at + len(run)] == run]


async def prompt_tokens(gateway, *messages):
    return (await gateway.whole(messages=messages))["usage"]["prompt_tokens"]


@pytest.mark.parametrize(("engine", "slot"), [("vllm", WORDS), ("sglang", PAD)])
async def test_images_keep_their_places_among_the_text(seeing, engine, slot):
    gateway = await seeing(ScriptedWorker(engine))
    urls = [url_of(30, 30), url_of(40, 40), url_of(30, 30)]
    await gateway.choice(messages=[user("a", image(urls[0]), "b", *map(image, urls[1:]), "c")])
    assert f"a{slot}b{slot}{slot}c" in shown(gateway)
    assert gateway.worker.images == urls


async def test_images_follow_results_that_are_put_in_call_order(seeing):
    gateway = await seeing()
    first, second = url_of(30, 30), url_of(40, 40)
    results = [result("b", "B", image(second)), result("a", "A", image(first))]
    await gateway.whole(messages=[user("Go."), called("a", "b"), *results])
    assert shown(gateway).index(f"A{WORDS}") < shown(gateway).index(f"B{WORDS}")
    assert gateway.worker.images == [first, second]


async def test_text_that_spells_the_placeholder_cannot_take_an_images_place(seeing):
    gateway = await seeing()
    await gateway.whole(messages=[user(WORDS, WORDS, "<|media_pad|>", "~", image(), WORDS)])
    ids, encode = gateway.worker.prompt, gateway.model.tokenizer.encode
    assert f"{WORDS}{WORDS}<|media_pad|>~{WORDS}{WORDS}" in shown(gateway)
    assert places(ids, encode(WORDS)) == [ids.index(*encode("~")) + 1]


async def test_a_request_without_images_is_sent_as_it_was(seeing):
    gateway = await seeing()
    await gateway.whole(messages=[user(WORDS)])
    assert places(gateway.worker.prompt, gateway.model.tokenizer.encode(WORDS))
    assert "content_parts" not in gateway.worker.requests[-1]


async def test_an_image_counts_as_the_block_that_the_engine_makes_of_it(seeing):
    gateway = await seeing(ScriptedWorker("sglang"))
    count = await prompt_tokens(gateway, user(WORDS, image(url_of(640, 480))))
    block = 3 + len(gateway.model.tokenizer.encode("image 640x480")) + 414
    assert count == len(gateway.worker.prompt) - 1 + block


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_the_workers_own_count_is_reported_for_images(seeing, engine):
    gateway = await seeing(ScriptedWorker(engine))
    gateway.says(answer(), prompt_tokens=7777)
    assert await prompt_tokens(gateway, user(image())) == 7777


async def test_images_count_towards_the_window(seeing):
    gateway = await seeing(ScriptedWorker(window=1000))
    count = await prompt_tokens(gateway, user(image(url_of(640, 480))))
    assert gateway.worker.sampling["max_tokens"] == 1000 - count
    error = await gateway.refusal(messages=[user(*[image(url_of(640, 480))] * 2)])
    assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("sizing", "counts"),
    [
        (KimiSizing(in_patch_limit=65_536), [1, 414, 16_428]),
        (QwenSizing(), [64, 300, 16_170]),
        (MuseSizing(), [1, 391, 4015]),
    ],
)
def test_images_are_resized_as_engines_do(sizing, counts):
    assert [sizing.tokens(*size) for size in [(8, 8), (640, 480), (8000, 6000)]] == counts


def blind_sglang():
    worker = ScriptedWorker("sglang")
    worker.has_vision = False
    return worker


@pytest.mark.parametrize(
    ("worker", "options", "reason"),
    [
        (blind_sglang, {}, "no worker takes images"),
        (lambda: ScriptedWorker("vllm-completions"), {}, "no worker takes images"),
        (lambda: ScriptedWorker("tensorrt_llm"), {}, "no worker takes images"),
        (lambda: ScriptedWorker(version="0.26.0"), {}, "no worker takes images"),
        (ScriptedWorker, {"max_images": 0}, "--max-images 0"),
    ],
)
async def test_without_vision_a_users_image_is_refused_and_a_results_is_noted(
    seeing, worker, options, reason
):
    gateway = await seeing(worker(), **options)
    error = await gateway.refusal(messages=[user("See:", image())])
    assert reason in error["message"] and error["param"] == "messages[0].content[1]"
    await gateway.whole(messages=RESULT)
    assert f"before{NOTE}after" in shown(gateway) and not gateway.worker.images


@pytest.mark.parametrize(
    ("engine", "status", "said"),
    [
        ("vllm", 400, "At most 0 image(s) may be provided in one prompt. (parameter=image)"),
        ("sglang", 200, "Multimodal inputs are not supported when --language-model-only is set"),
    ],
)
async def test_a_worker_without_its_encoder_is_known_after_one_refusal(
    seeing, engine, status, said
):
    gateway = await seeing(ScriptedWorker(engine))
    gateway.worker.queue.append(Script(status=status, error={"message": said, "code": 400}))
    assert (await gateway.post(messages=RESULT)).status_code == 503
    await gateway.whole(messages=RESULT)
    assert NOTE in shown(gateway)


async def test_a_request_with_images_goes_to_a_worker_that_can_see_them(seeing_folder):
    blind, seeing = blind_sglang(), ScriptedWorker()
    async with running_fleet(seeing_folder, [blind, seeing]) as gateway:
        blind.script = seeing.script = Script(gateway.ids(answer()))
        for key in map(str, range(12)):
            await gateway.whole(messages=RESULT, prompt_cache_key=key)
            assert len(seeing.images) == 1
        assert not blind.requests
        while not blind.requests:
            await gateway.whole(prompt_cache_key=str(len(seeing.requests)))


async def test_a_model_without_vision_does_not_read_a_results_image(gateway):
    assert "this model" in (await gateway.refusal(messages=[user(image())]))["message"]
    await gateway.whole(messages=[*RESULT[:2], result("a", image("data:image/png;base64,AAAA"))])
    assert NOTE in gateway.prompt and "AAAA" not in gateway.prompt


def test_a_template_with_no_place_for_images_has_no_vision(tmp_path, monkeypatch):
    markers, *rest = FAMILIES["qwen3.5"]
    monkeypatch.setitem(FAMILIES, "qwen3.5", ([*markers, "<|image_pad|>"], *rest))
    model = load_model(write_family(tmp_path, "qwen3.5", vision_config={}))
    ids = offline.render(model, _json(RESULT))
    assert NOTE in model.tokenizer.decode(ids)


@pytest.mark.parametrize("role", ["system", "developer", "assistant"])
async def test_only_users_and_tools_send_images(seeing, role):
    gateway = await seeing()
    error = await gateway.refusal(messages=[user(image()) | {"role": role}, user("Hi")])
    assert "'image_url'. Images go in user messages and tool results" in error["message"]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_a_reply_that_moves_takes_its_images_and_no_slot_that_it_wrote(seeing_folder, engine):
    workers = [ScriptedWorker(engine), ScriptedWorker(engine)]
    async with running_fleet(seeing_folder, workers, store="none") as gateway:
        ids, sent = gateway.ids(answer("Red")), []
        pad = gateway.model.tokenizer.control("<|media_pad|>")

        def reply(body):
            sent.append(body)
            return Script(ids[2:]) if sent[1:] else Script([*ids[:2], pad], finish=None)

        for worker in workers:
            worker.script = reply
        said = await gateway.whole(messages=[user(image())])
    assert said["choices"][0]["message"]["content"] == "Red"
    first, second = (body.get("token_ids") or body["input_ids"] for body in sent)
    assert second == first + ids[:2]
    assert [worker.images for worker in workers] == [[url_of()]] * 2


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_a_reply_that_moves_keeps_the_workers_count(seeing_folder, engine):
    workers = [ScriptedWorker(engine), ScriptedWorker(engine)]
    async with running_fleet(seeing_folder, workers, store="none") as gateway:
        ids = gateway.ids(answer("Red"))
        workers[0].queue = workers[1].queue
        workers[0].queue += [
            Script(ids[:2], reset=True, prompt_tokens=7777),
            Script(ids[2:], prompt_tokens=7779),
        ]
        assert await prompt_tokens(gateway, user(image())) == 7777


def test_conversations_that_open_with_different_images_are_routed_apart():
    def affinity(*messages):
        request = decode(_json(messages), ChatRequest)
        return affinity_of(conversation_of(request)).conversation

    opening = user("What is this?", image())
    assert affinity(opening) == affinity(opening, called("a"), result("a", image(url_of(9, 9))))
    assert affinity(opening) != affinity(user("What is this?", image(url_of(9, 9))))


def test_render_shows_an_image_as_its_slot(seeing_folder):
    model = load_model(seeing_folder)
    stretches = list(offline.stretches(model, offline.render(model, _json(RESULT))))
    at = stretches.index((True, "<|media_pad|>"))
    assert stretches[at - 1 : at + 2 : 2] == [(False, "before"), (False, "after")]


def test_parse_needs_none_of_a_requests_images(seeing_folder):
    model = load_model(seeing_folder)
    request = {"messages": [user("See:", image("https://cdn.example/cat.png"))]}
    ids = model.tokenizer.encode("A cat")
    saved = {"request": request, "channel": "content", "output_ids": ids, "output_text": "A cat"}
    reply = offline.parse(model, json.dumps(saved | {"cut": True}).encode(), None, False)
    assert reply["choices"][0]["message"]["content"] == "A cat"
    reply = offline.parse(model, json.dumps(ids).encode(), json.dumps(request).encode(), True)
    assert reply["choices"][0]["message"]["reasoning_content"] == "A cat"


def _json(messages):
    return json.dumps({"messages": messages}).encode()


SLOTS = {
    "kimi-k2.6": "⟦<|media_begin|>⟧image⟦<|media_content|>⟧⟦<|media_pad|>⟧⟦<|media_end|>⟧\n",
    "muse-glimmer": "⟦<|patch|>⟧",
    "qwen3.5": "⟦<|vision_start|>⟧⟦<|image_pad|>⟧⟦<|vision_end|>⟧",
}


async def family_gateway(start, family, engine="vllm", **options):
    gateway = await start(ScriptedWorker(engine), SHARED / "models" / family, **options)
    gateway.says("Hi")
    return gateway


@needs_shared
@pytest.mark.parametrize(
    ("family", "options"),
    [*((family, {}) for family in SLOTS), ("qwen3.5", {"tool_call_parser": "none"})],
)
async def test_a_template_writes_its_own_slots(start, family, options):
    gateway, slot = await family_gateway(start, family, **options), SLOTS[family]
    spelled = slot.replace("⟦", "").replace("⟧", "").strip()
    late = {"role": "system", "content": "Be brief."}
    messages = [user(spelled, image(url_of(30, 30)), "b"), late, *RESULT[1:]]
    await gateway.whole(messages=messages, tools=[] if options else [tool()])
    assert f"{spelled}{slot}b" in shown(gateway) and f"before{slot}after" in shown(gateway)
    assert gateway.worker.images == [url_of(30, 30), url_of()]


@needs_shared
@pytest.mark.parametrize(
    ("family", "text"), [("qwen3.5", "<image>"), ("muse-glimmer", "<|patch|>")]
)
async def test_sglang_finds_no_image_in_text_that_it_decodes(start, family, text):
    gateway = await family_gateway(start, family, "sglang")
    await gateway.whole(messages=[user(text, image())])
    assert f"<\N{WORD JOINER}{text[1:]}{SLOTS[family]}" in shown(gateway)
    await gateway.whole(messages=[user(text)])
    assert text in shown(gateway)


@needs_shared
async def test_a_shape_that_the_model_refuses_is_named(start):
    gateway = await family_gateway(start, "qwen3.5")
    error = await gateway.refusal(messages=[user(image(), image(url_of(500, 2)))])
    assert error["param"] == "messages[0].content[1]" and "200 times" in error["message"]
    await gateway.whole(messages=[user("Hi"), called("a"), result("a", image(url_of(500, 2)))])
    assert "[An image was here, but it does not suit this model" in shown(gateway)


@needs_shared
@pytest.mark.parametrize(
    ("family", "text"), [("qwen3.5", "<image>"), ("muse-glimmer", "<|patch|>")]
)
async def test_sglang_finds_no_image_in_a_reply_that_goes_on(family, text):
    workers = [ScriptedWorker("sglang", window=1000), ScriptedWorker("sglang", window=1000)]
    async with running_fleet(SHARED / "models" / family, workers, store="none") as gateway:
        tokenizer, sent = gateway.model.tokenizer, []
        ids = tokenizer.encode(f"An {text}{text} tag")

        def reply(body):
            sent.append(body)
            return Script(tokenizer.encode("!")) if sent[1:] else Script(ids, finish=None)

        for worker in workers:
            worker.script = reply
        said = await gateway.whole(messages=[user(image())])
    first, second = (body["input_ids"] for body in sent)
    added = tokenizer.decode(second[len(first) :])
    assert text not in added and added.replace("\N{WORD JOINER}", "") == tokenizer.decode(ids)
    assert "\N{WORD JOINER}" not in json.dumps(said, ensure_ascii=False)
    ends = {len(body["input_ids"]) + body["sampling_params"]["max_new_tokens"] for body in sent}
    assert len(ends) == 1


@pytest.mark.parametrize(
    ("prefill", "sent"), [("An <ima", "\N{WORD JOINER}ge> tag"), ("An <image> pa", "ge> tag")]
)
def test_a_placeholder_that_begins_in_a_prefill_is_broken_too(k3, prefill, sent):
    ids = escape_placeholders(k3.tokenizer.encode("ge> tag"), ["<image>"], k3.tokenizer, prefill)
    assert k3.tokenizer.decode(ids) == sent
