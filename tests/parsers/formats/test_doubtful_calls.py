"""Drafts, examples, open values and slips, in every family where they can occur."""

import json

import pytest

from parsers.events import CallArguments
from tests.parsers.formats.outputs import (
    ALL,
    CHANNELS,
    TAGGED,
    THINKING,
    TOOLS,
    k3_notation,
    one_call,
    reply_to,
    spelled,
    written,
)
from tests.support.clients import message, respond
from tests.support.families import marked
from tests.support.replies import job_for
from tests.support.worker import Script

RM = ("shell", {"cmd": "rm -r build"})
LS = ("shell", {"cmd": "ls"})
SAVE = ("save", {"path": "a.md", "text": "Hi"})
D = "⟦｜DSML｜⟧"
CLOSERS = {
    "kimi-k3": k3_notation("⟨/argument⟩"),
    "qwen3.5": "\n</parameter>",
    "glm-4.7": "⟦</arg_value>⟧",
    "minimax-m2": "</parameter>",
    "deepseek-v4": f"</{D}parameter>",
    "muse-glimmer": "</atem:parameter>",
}


def unended(family, reasoning):
    """A turn up to the end of this reasoning, with nothing to close it."""
    return written(family, "§", "Ok", []).partition("§")[0] + reasoning


@pytest.mark.parametrize("family", THINKING)
@pytest.mark.parametrize("after", ["", " but should look first."])
@pytest.mark.parametrize(("content", "made"), [("No.", []), ("", [LS])])
def test_a_call_drafted_in_reasoning_stays_reasoning(model_of, family, after, content, made):
    thought = f"I could send {one_call(family, *RM)}{after}"
    reply = reply_to(model_of(family), written(family, thought, content, made))
    assert reply[:3] == (spelled(thought), content, made)
    assert "drafted_call" in reply.recoveries
    assert reply.reasoning_tokens > len(marked(model_of(family), "I could send rm -r build"))


@pytest.mark.parametrize("family", THINKING)
def test_calls_in_reasoning_are_real_if_the_turn_ends_after_them(model_of, family):
    thought = f"Go.{one_call(family, *LS)}{one_call(family, *SAVE)}"
    for output in (unended(family, thought) + "∎", written(family, thought, "", [])):
        assert reply_to(model_of(family), output)[:4] == ("Go.", "", [LS, SAVE], "tool_calls")


@pytest.mark.parametrize("family", THINKING)
def test_a_call_in_reasoning_that_the_limit_follows_is_a_draft(model_of, family):
    thought = f"Say {one_call(family, *RM)}"
    reply = reply_to(model_of(family), unended(family, thought), truncated=True)
    assert reply[:4] == (spelled(thought), "", [], "length")


@pytest.mark.parametrize("family", THINKING)
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_draft_that_is_broken_off_does_not_take_the_answer(model_of, family, choice):
    thought = f"Say {one_call(family, *RM).partition(' -r')[0]} or not."
    reply = reply_to(model_of(family), written(family, thought, "No.", [LS]), tool_choice=choice)
    assert reply[:3] == (spelled(thought), "No.", [LS] if choice == "auto" else [])


@pytest.mark.parametrize("family", ALL)
@pytest.mark.parametrize(
    "form", ["So:\n```\n§\n```", "~~~xml\n§\n~~~\nOk.", "````\n```\n§\n```\n````", "Use `§` so."]
)
def test_a_call_shown_as_code_is_text_and_a_later_one_is_real(model_of, family, form):
    content = form.replace("§", one_call(family, *RM))
    reply = reply_to(model_of(family), written(family, "Hm", content, [LS]))
    assert (reply.content, reply.calls) == (spelled(content), [LS])


@pytest.mark.parametrize("family", ALL)
@pytest.mark.parametrize("content", ["Run `ls`", "A ` and ``` are marks.", "```sh\nls\n```", "~5"])
def test_backticks_that_open_no_code_hide_no_call(model_of, family, content):
    reply = reply_to(model_of(family), written(family, "Hm", content, [LS]))
    assert (reply.content, reply.calls, reply.recoveries) == (content, [LS], [])


@pytest.mark.parametrize("family", [family for family in ALL if family not in CHANNELS])
def test_newlines_between_and_after_calls_are_layout(model_of, family):
    calls = f"{one_call(family, *LS)}\n{one_call(family, *SAVE)}\n\n"
    if family == "deepseek-v4":
        calls = calls.replace(f"<{D}tool_calls>", "").replace(f"</{D}tool_calls>", "")
    start = written(family, "Hm", "Ok", []).partition("Ok")[0] + "Ok"
    assert reply_to(model_of(family), f"{start}{calls}∎")[1:3] == ("Ok", [LS, SAVE])
    assert reply_to(model_of(family), f"{start}{calls}Done.∎")[1:3] == ("OkDone.", [LS, SAVE])


def cut_in_a_value(family, ending):
    return written(family, "Hm", "", [RM]).partition(" build")[0] + ending


OPEN_VALUES = [
    *((family, "∎") for family in ALL),
    ("kimi-k3", k3_notation("⟨/message⟩∎")),
    ("muse-glimmer", "⟦<|eom|>⟧⟦<|start|>⟧assistant to=user⟦<|message|>⟧Done.∎"),
    ("gpt-oss", "⟦<|end|>⟧⟦<|start|>⟧assistant⟦<|channel|>⟧final⟦<|message|>⟧Done.∎"),
]


@pytest.mark.parametrize(("family", "ending"), OPEN_VALUES)
def test_a_value_that_is_open_at_the_end_leaves_its_call_unfinished(model_of, family, ending):
    reply = reply_to(model_of(family), cut_in_a_value(family, ending))
    assert reply[1:4] == ("Done." if "Done." in ending else "", [], "length")


async def test_no_api_finishes_a_doubtful_call_that_prose_follows(start, family_folders):
    gateway = await start(folder=family_folders["muse-glimmer"], store="none")
    gateway.worker.script = Script(marked(gateway.model, cut_in_a_value(*OPEN_VALUES[-2])))
    schema = TOOLS[0]["function"]["parameters"]
    choice = await gateway.choice(tools=TOOLS, stop="ne")
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", "Do")
    for kind in ({"type": "function", "parameters": schema}, {"type": "custom"}):
        response = await respond(gateway, tools=[{"name": "shell"} | kind])
        assert response["status"] == response["output"][1]["status"] == "incomplete"
    for stops in ([], ["ne"]):
        tools = [{"name": "shell", "input_schema": schema}]
        reply = await message(gateway, tools=tools, stop_sequences=stops)
        assert reply["stop_reason"] == "max_tokens"
        assert reply["content"][1]["input"] == {"arguments": '{"cmd":"rm -r'}


@pytest.mark.parametrize("family", TAGGED)
def test_a_value_that_holds_all_of_a_calls_closers_is_not_delivered_cut(model_of, family):
    closers = one_call(family, *RM).partition("build")[2]
    text = f"End with {closers} and never send {one_call(family, *RM)} at all."
    output = written(family, "Hm", "", [("save", {"path": "a", "text": text})])
    assert reply_to(model_of(family), output)[2:4] == ([], "length")


# Muse ends a message between two calls, which no value can quote.
@pytest.mark.parametrize("family", [family for family in TAGGED if family not in CHANNELS])
def test_a_call_that_lacks_an_argument_is_not_confirmed_by_the_next_call(model_of, family):
    two = written(family, "Hm", "", [("shell", {"cmd": "§"}), RM])
    ending = written(family, "Hm", "", [RM]).partition("build")[2]
    text = f"End with{two.partition('§')[2].removesuffix(ending)}"
    text += f"{one_call(family, *RM).partition('build')[2]} and stop."
    output = written(family, "Hm", "", [("save", {"text": text, "path": "a"})])
    assert reply_to(model_of(family), output)[2:4] == ([], "length")
    assert reply_to(model_of(family), written(family, "Hm", "", [("save", {}), LS])).calls[1] == LS


@pytest.mark.parametrize("family", ALL)
def test_only_a_calls_closing_brace_waits(model_of, family):
    model = model_of(family)
    job = job_for(model, {"tools": TOOLS})
    parser = model.output.parser(job.conversation, job.prompt.channel)
    events = parser.feed(marked(model, written(family, "Hm", "", [LS]).partition("∎")[0]))
    sent = "".join(event.text for event in events if isinstance(event, CallArguments))
    assert sent.replace(" ", "").removesuffix("}") == '{"cmd":"ls"'


@pytest.mark.parametrize("family", TAGGED)
@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("is_misspelled", [False, True])
def test_a_skipped_or_misspelled_closer_is_repaired(model_of, family, which, is_misspelled):
    closer = CLOSERS[family]
    wrong = closer.replace("parameter", "param").replace("argument", "arg").replace("value", "key")
    value = list(SAVE[1].values())[which]
    output = written(family, "Hm", "", [SAVE, LS])
    output = output.replace(value + closer, value + wrong * is_misspelled)
    reply = reply_to(model_of(family), output)
    assert reply[1:3] == ("", [SAVE, LS])
    assert reply.recoveries == ["misspelled_tag" if is_misspelled else "unclosed_value"]


SLIPS = [
    ("glm-4.7", "⟦<arg_value>⟧", ""),
    ("glm-4.7", "⟦</arg_key>⟧", ""),
    ("glm-4.7", "⟦<arg_key>⟧text", "text"),
    ("qwen3", "⟦<tool_call>⟧", ""),
    ("qwen3", '"a.md"', "'a.md'"),
    ("qwen3", '"', "'"),
    ("qwen3.5", "⟦<tool_call>⟧", ""),
    ("qwen3.5", "</function>", ""),
    ("qwen3.5", "</function>", "</func>"),
    ("qwen3.5", "<parameter=text>", '<parameter name="text">'),
    ("minimax-m2", "⟦<minimax:tool_call>⟧", ""),
    ("minimax-m2", '<parameter name="path">', "<parameter=path>"),
    ("deepseek-v4", 'parameter name="text"', 'param name="text"'),
    ("deepseek-v3.1", "⟦<｜tool▁call▁begin｜>⟧", ""),
    ("kimi-k2", "⟦<|tool_call_begin|>⟧", ""),
    ("kimi-k2", "functions.save:0", "functionssave4"),
    ("kimi-k3", 'argument key="text"', 'arg key="text"'),
    ("muse-glimmer", '"save"', '"save.file"'),
    ("gpt-oss", "json⟦<|message|>⟧", "json"),
    *((family, "save", "Save") for family in ALL),
]


@pytest.mark.parametrize(("family", "right", "wrong"), SLIPS)
def test_a_slip_with_one_reading_is_repaired_and_counted(model_of, family, right, wrong):
    output = written(family, "Hm", "Ok", [SAVE])
    assert right in output
    reply = reply_to(model_of(family), output.replace(right, wrong))
    assert reply[1:4] == ("Ok", [SAVE], "tool_calls") and reply.recoveries


@pytest.mark.parametrize(
    ("family", "right", "wrong"),
    [
        ("glm-4.7", "ls⟦</arg_value>⟧", "ls"),  # The optional string may be part of the command.
        ("glm-4.7", "cmd⟦</arg_key>⟧⟦<arg_value>⟧", "other⟦</arg_key>⟧"),
        ("qwen3.5", "tmp\n</parameter>", "tmp</folder>"),
        ("qwen3.5", "<parameter=cmd>", ""),
        ("glm-4.7", "tmp⟦</arg_value>⟧", "tmp "),
        ("glm-4.7", "tmp", "tmp⟦</arg_value>⟧"),
        ("minimax-m2", '"folder"', '"cmd"'),
    ],
)
def test_a_slip_with_two_readings_is_not_delivered(model_of, family, right, wrong):
    output = written(family, "Hm", "", [("shell", {"cmd": "ls", "folder": "tmp"})])
    assert reply_to(model_of(family), output.replace(right, wrong)).calls == []


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "minimax-m2"])
def test_a_call_that_is_only_spelled_is_text(model_of, family):
    content = f"Like so: {spelled(one_call(family, *RM))}"
    assert reply_to(model_of(family), written(family, "Hm", content, []))[1:3] == (content, [])


@pytest.mark.parametrize("family", ALL)
def test_a_wrapper_is_removed_only_if_what_it_holds_fits(model_of, family):
    def read_as(arguments):
        return reply_to(model_of(family), written(family, "Hm", "", [("shell", arguments)])).calls

    assert read_as({"arguments": LS[1]}) == read_as({"input": '{"cmd": "ls"}'}) == [LS]
    for kept in ({"arguments": {"other": 1}}, {"args": LS[1], "cmd": "pwd"}, {"argument": LS[1]}):
        assert read_as(kept) == [("shell", kept)]


@pytest.mark.parametrize("family", ALL)
def test_a_list_or_object_in_pythons_style_keeps_its_type(model_of, family):
    made = [("label", {"names": ["red", "it's"], "style": {"bold": True}})]
    output = written(family, "Hm", "", made).replace('"red"', "'red'")
    reply = reply_to(model_of(family), output.replace('"bold": true', "'bold': True,"))
    assert reply.calls == made and set(reply.recoveries) == {"loose_json"}


@pytest.mark.parametrize("text", ['5" nail', "a}", "it's \"x"])
@pytest.mark.parametrize("family", ALL)
def test_a_string_in_pythons_quotes_may_hold_quotes_and_brackets(model_of, family, text):
    made = [("label", {"names": [text]}), LS]
    output = written(family, "Hm", "", made).replace(json.dumps(text), repr(text))
    assert reply_to(model_of(family), output).calls == made


@pytest.mark.parametrize("family", ALL)
def test_a_name_that_two_tools_could_have_is_passed_on(model_of, family):
    tools = [{"type": "function", "function": {"name": name}} for name in ("a_b", "a-b")]
    reply = reply_to(model_of(family), written(family, "Hm", "", [("AB", {})]), tools=tools)
    assert reply.calls == [("AB", {})]


HEADER = "⟦<|channel|>⟧analysis⟦<|message|>⟧Hm⟦<|end|>⟧⟦<|start|>⟧assistant⟦<|channel|>⟧"


@pytest.mark.parametrize(
    ("family", "output", "reasoning", "content"),
    [
        ("gpt-oss", HEADER + 'final {"a": 1}∎', "Hm", '{"a": 1}'),
        ("gpt-oss", HEADER + "final to=assistant⟦<|message|>⟧Hi∎", "Hm", "Hi"),
        ("gpt-oss", HEADER + "final Hi there⟦<|message|>⟧, you.∎", "Hm", "Hi there, you."),
        ("gpt-oss", "Just an answer.∎", "", "Just an answer."),
        (
            "muse-glimmer",
            " to=self⟦<|message|>⟧a⟦<|eom|>⟧⟦<|start|>⟧assistant to=user b∎",
            "a",
            "b",
        ),
        ("kimi-k3", "a⟨/response⟩ b⟨/think⟩⟨response⟩Six.⟨/response⟩∎", "a b", "Six."),
        ("kimi-k3", "a⟨/think\nSix.∎", "a", "Six."),
        ("kimi-k3", "a⟨/think⟩⟨response⟩Use ⟨ and ⟨tools⟩ so.∎", "a", "Use  and  so."),
    ],
)
def test_prose_survives_broken_framing(model_of, family, output, reasoning, content):
    reply = reply_to(model_of(family), k3_notation(output))
    assert reply[:4] == (reasoning, content, [], "stop") and reply.recoveries


@pytest.mark.parametrize("family", ["kimi-k3", "kimi-k2", "qwen3", "minimax-m2", "deepseek-v4"])
def test_prose_after_a_call_that_lacks_its_last_closer_is_content(model_of, family):
    call = one_call(family, *LS)
    last = {"kimi-k3": "⟦<|close|>⟧", "deepseek-v4": "</"}.get(family, "⟦")
    output = written(family, "Hm", "§", []).partition("§")[0] + call.rpartition(last)[0]
    assert reply_to(model_of(family), f"{output}One moment.∎")[1:3] == ("One moment.", [LS])
