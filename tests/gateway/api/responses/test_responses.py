"""The Responses API, apart from its store."""

import pytest

from tests.support.clients import (
    RESPONSES,
    RUN,
    SCHEMA,
    UNUSABLE,
    follows,
    named_events,
    post,
    raw_call,
    respond,
    response_events,
)
from tests.support.vocabulary import answer, argument, call
from tests.support.worker import ScriptedWorker

HI = {"role": "user", "content": "Hi"}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: X"}
PATCH = {"type": "custom", "name": "patch", "format": GRAMMAR}
SPACE = {"type": "namespace", "name": "crm", "description": "CRM", "tools": [RUN, PATCH]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}


def result(item, **more):
    return {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "4"} | more


async def test_a_reply_has_its_items_in_order_with_usage(gateway):
    said = answer("Hi\u2028%s", "Hm 🙂", call("run", argument("city", "Oslo")) + call("run"))
    script = gateway.says(said, cached=7)
    response = await respond(gateway, tools=[RUN, {"type": "web_search"}], metadata={"a": "b"})
    thought, text, first, second = response["output"]
    assert (thought["content"][0]["text"], text["content"][0]["text"]) == ("Hm 🙂", "Hi\u2028%s")
    assert (first["arguments"], second["arguments"]) == ('{"city":"Oslo"}', "{}")
    assert response["tools"] == [RUN | {"description": None, "strict": None}]
    assert response["metadata"] == {"a": "b"}
    usage = response["usage"]
    assert usage["total_tokens"] == len(gateway.worker.prompt) + len(script.ids)
    assert usage["input_tokens_details"]["cached_tokens"] == 7
    assert "web_search" not in gateway.prompt


async def test_namespaced_and_free_form_calls_come_back_in_kind_and_replay(gateway):
    text = '*** "x"\n'
    calls = call("crm__run") + call("crm__patch", argument("input", text), 2)
    script = gateway.says(answer(calls=calls))
    output = (await respond(gateway, tools=[SPACE]))["output"]
    function, custom = output[2:]
    assert (function["namespace"], function["name"]) == ("crm", "run")
    assert (custom["type"], custom["namespace"], custom["input"]) == (
        "custom_tool_call",
        "crm",
        text,
    )
    prompt = gateway.worker.prompt
    await respond(gateway, tools=[SPACE], input=[HI, *output, result(custom), result(function)])
    assert follows(gateway, prompt, script)


@pytest.mark.parametrize(
    ("written", "name", "namespace"),
    [("run", "run", "crm"), ("crm.run", "run", "crm"), ("other", "other", None)],
)
async def test_a_loosely_named_call_finds_its_namespace(gateway, written, name, namespace):
    gateway.says(answer(calls=call(written)))
    made = (await respond(gateway, tools=[SPACE]))["output"][-1]
    assert (made["name"], made.get("namespace")) == (name, namespace)


async def test_a_namespaces_description_is_shown_once_whichever_members_are(gateway):
    deferred = SPACE | {"tools": [RUN | {"defer_loading": True}, PATCH]}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [PATCH | {"namespace": "crm"}]}
    for request in (
        {"tools": [SPACE]},
        {"tools": [SEARCH, deferred]},
        {"tools": [SPACE], "tool_choice": allowed},
    ):
        await respond(gateway, **request)
        assert gateway.prompt.count("About all crm__* tools: CRM") == 1


async def test_a_custom_tools_input_must_match_its_regular_expression(gateway):
    def offering(pattern):
        return [PATCH | {"format": GRAMMAR | {"syntax": "regex", "definition": pattern}}]

    gateway.says(answer(calls=call("patch", argument("input", "12"))))
    assert (await respond(gateway, tools=offering(r"\d+|no")))["output"][-1]["input"] == "12"
    assert "|no" in str(gateway.worker.tag)
    reply = await gateway.http.post("/v1/responses", json={"input": "Hi", "tools": offering("1")})
    assert reply.json()["error"]["code"] == "invalid_output"
    await respond(gateway, tools=offering("(?i)a"))  # It cannot be checked, so it is only shown.
    gateway.says(answer(calls=call("patch", argument("input", "café"))))
    for shown in r"\w+", "a)|(b":
        assert (await respond(gateway, tools=offering(shown)))["output"][-1]["input"] == "café"


async def test_a_search_loads_tools_in_place(gateway):
    tools = [SEARCH, RUN | {"defer_loading": True}]
    script = gateway.says(answer(calls=call("tool_search", argument("city", "x"))))
    output = (await respond(gateway, tools=tools))["output"]
    assert output[-1]["arguments"] == {"city": "x"} and '"run"' not in gateway.prompt
    prompt = gateway.worker.prompt
    found = result(output[-1], type="tool_search_output", tools=[tools[1], SPACE])
    gateway.says(answer(calls=call("crm__run")))
    again = {"type": "additional_tools", "tools": [SPACE]}
    response = await respond(gateway, tools=tools, input=[HI, *output, found, again])
    assert follows(gateway, prompt, script) and response["output"][-1]["namespace"] == "crm"
    assert gateway.prompt.partition("## New Tools")[2].count('"name":"crm__run"') == 1


async def test_deferred_tools_are_shown_when_no_search_could_load_them(gateway):
    await respond(gateway, tools=[{"type": "tool_search"}, RUN | {"defer_loading": True}])
    assert '"name":"run"' in gateway.prompt and "tool_search" not in gateway.prompt


async def test_tools_at_the_head_of_the_input_are_the_requests_tools(gateway):
    await respond(gateway, tools=[SPACE])
    prompt = gateway.worker.prompt
    await respond(gateway, input=[{"type": "additional_tools", "tools": [SPACE]}, HI])
    assert gateway.worker.prompt == prompt


async def test_allowed_tools_hides_the_others(gateway):
    choice = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "function", "name": "run"}],
    }
    await respond(gateway, tools=[RUN, PATCH], tool_choice=choice)
    assert '"run"' in gateway.prompt and "patch" not in gateway.prompt and gateway.worker.tag


async def test_reasoning_is_read_from_content_then_our_blob_then_the_summary(gateway):
    gateway.says(answer(reasoning="Größe"))
    blob = (await respond(gateway, include=["reasoning.encrypted_content"]))["output"][0]
    item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Short"}]}
    ours = {"encrypted_content": blob["encrypted_content"]}
    for more, shown in (
        (ours | {"content": [{"type": "reasoning_text", "text": "Edited"}]}, "Edited"),
        (ours, "Größe"),
        ({"encrypted_content": "gAAAAforeign"}, "Short"),
        ({"encrypted_content": ours["encrypted_content"][:-1]}, "Short"),
    ):
        await respond(gateway, input=[HI, item | more, {"type": "web_search_call"}, HI])
        assert f"⟨think⟩{shown}⟨/think⟩" in gateway.prompt


@pytest.mark.parametrize("tool", [RUN, PATCH, SEARCH])
async def test_a_cut_call_is_incomplete_and_cannot_be_run(gateway, tool):
    name = tool.get("name", "tool_search")
    cut = f'Hm⟨/think⟩⟨tools⟩⟨call tool="{name}"⟩⟨argument key="input" type="string"⟩rm a'
    gateway.says(cut, finish="length")
    response = await respond(gateway, tools=[tool])
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]
    stream = await post(gateway, RESPONSES, input="Hi", tools=[tool], stream=True)
    assert not response_events(stream.text)[-2]["type"].endswith(".done")
    assert tool is not RUN or response["output"][1]["arguments"] == '{"input":"rm a'


async def test_logprobs_cover_the_text(gateway):
    gateway.says(answer("[] Hello"))
    (part,) = (await respond(gateway, top_logprobs=2))["output"][1]["content"]
    assert "".join(entry["token"] for entry in part["logprobs"]) == part["text"] == "[] Hello"
    assert {len(entry["top_logprobs"]) for entry in part["logprobs"]} == {2}


async def test_a_broken_stream_fails_without_finishing_its_call(gateway):
    gateway.says('Hm⟨/think⟩⟨tools⟩⟨call tool="run"⟩⟨argument key="a"⟩b', finish=None)
    stream = await post(gateway, RESPONSES, input="Hi", tools=[RUN], stream=True)
    *_, before, last = response_events(stream.text)
    assert before["type"] == "response.function_call_arguments.delta"
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "server_error")
    assert (await gateway.http.get(f"{RESPONSES}/{last['response']['id']}")).status_code == 404


async def test_an_overflow_is_a_400_except_for_a_streaming_codex(start):
    gateway = await start(ScriptedWorker(window=50))
    error = (await post(gateway, RESPONSES, 400, input="Hi", stream=True)).json()["error"]
    assert error["code"] == "context_length_exceeded"
    gateway.http.headers["user-agent"] = "codex_exec/0.177.4"
    await post(gateway, RESPONSES, 400, input="Hi")
    events = named_events((await post(gateway, RESPONSES, input="Hi", stream=True)).text)
    assert events[-1]["response"]["error"] == {key: error[key] for key in ("code", "message")}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": []}, "Send some input"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "stores no files"),
        ({"input": [{"content": "Hi"}]}, "input[0] needs a role"),
        ({"input": [HI, {"type": "novelty"}]}, "input[1] has the type 'novelty'"),
        ({"input": [{"type": "function_call", "name": "run"}]}, "needs a call_id"),
        ({"input": [{"type": "additional_tools", "tools": [{}]}]}, "input[0].tools"),
        ({"tools": [{"type": "function", "function": {"name": "run"}}]}, "needs a name"),
        ({"tools": [SPACE, RUN | {"name": "crm__run"}]}, "both shown as 'crm__run'"),
        ({"tool_choice": {"type": "web_search"}}, "no hosted tools"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs a name and a schema"),
        ({"tools": [SPACE | {"tools": [SPACE]}]}, "tools[0] has a namespace inside"),
        ({"tools": [SPACE | {"name": "n" * 257}]}, "over 256 characters"),
        ({"background": True}, "background is not supported"),
        ({"conversation": "conv_1"}, "Use previous_response_id"),
    ],
)
async def test_a_mistake_gets_a_400_that_names_it(gateway, body, words):
    response = await post(gateway, RESPONSES, 400, **{"input": "Hi", "stream": True} | body)
    assert words in response.json()["error"]["message"]


async def test_an_unknown_effort_is_reported_under_its_own_name(gateway):
    response = await post(gateway, RESPONSES, 400, input="Hi", reasoning={"effort": "vast"})
    assert response.json()["error"]["param"] == "reasoning.effort"


async def test_allowed_tools_takes_whole_namespaces_and_deferred_functions(gateway):
    allowed = [{"type": "function", "name": "run"}, {"type": "namespace", "name": "crm"}]
    tools = [SEARCH, RUN | {"defer_loading": True}, SPACE, RUN | {"name": "crm__other"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    await respond(gateway, tools=tools, tool_choice=choice)
    names = ("run", "crm__run", "crm__other", "tool_search")
    assert [f'"name":"{name}"' in gateway.prompt for name in names] == [1, 1, 0, 0]


async def test_a_tool_that_is_defined_anew_replaces_the_old(gateway):
    old, new = (
        {"type": "additional_tools", "tools": [RUN | {"description": words}]}
        for words in ("Stale", "Fresh")
    )
    await respond(gateway, input=[HI, old, HI, new, HI])
    assert gateway.prompt.count("Fresh") == 1 and "Stale" not in gateway.prompt


@pytest.mark.parametrize("arguments", [*UNUSABLE, '{"city":\r\n ["a"]}'])
async def test_any_search_call_fits_its_event_and_can_be_continued(gateway, arguments):
    gateway.says(answer(calls=raw_call("tool_search", arguments)))
    response = await respond(gateway, tools=[SEARCH], store=True)
    made = response["output"][-1]
    assert made["arguments"] == ({"city": ["a"]} if "\n" in arguments else {"arguments": arguments})
    found = result(made, type="tool_search_output", tools=[])
    await post(gateway, RESPONSES, input=[found], previous_response_id=response["id"])


@pytest.mark.parametrize(
    ("made", "edit", "is_restored"),
    [
        (call("run"), {}, True),
        (call("run"), {"namespace": "other"}, False),
        (call("patch", argument("diff", "x")), {}, True),
        (call("crm__patch", argument("input", "x") + argument("cwd", "/")), {}, True),
        (call("crm__patch", argument("diff", "x")), {"input": "y"}, False),
    ],
)
async def test_our_own_rewriting_of_a_call_is_no_edit(gateway, made, edit, is_restored):
    script = gateway.says(answer(calls=made))
    *_, said, item = (await respond(gateway, tools=[SPACE], store=True))["output"]
    prompt = gateway.worker.prompt
    await post(gateway, RESPONSES, tools=[SPACE], input=[HI, said, item | edit, result(item)])
    assert follows(gateway, prompt, script) == is_restored
