"""The formats that are declared by hand, on templates of our own and on the published ones."""

import json
import random
import re
from functools import cache

import pytest

from families.model_format import load_format
from gateway.engines.structural_tag import structural_tag
from parsers import Turn
from parsers.python_text import PythonText
from renderers import Channel, Conversation, Message, Tool
from renderers.conversation import Call
from tests.support.families import marked, shown
from tests.support.handwritten import HANDWRITTEN, write_handwritten
from tests.support.matcher import accepts
from tests.support.published import plain_jinja, write_model, write_published
from tests.support.shared import needs_shared

PUBLISHED = {
    "gemma-4": "gemma-4",
    "mistral-nemo": "mistral-nemo",
    "mistral-small-3.2": "mistral-small-3.2",
    "devstral-small-2": "mistral-instruct",
    "ministral-3-reasoning": "mistral",
    "mistral-medium-3.5": "mistral",
    "mistral-large-4": "mistral",
    "llama-3.3": "llama-3",
    "llama-4": "llama-4",
    "lfm2.5": "lfm2.5",
    "olmo-3.1": "olmo-3",
    "minimax-m3": "minimax-m3",
    "inkling": "inkling",
    "minicpm5": "minicpm5",
}
MODELS = [*HANDWRITTEN, *(pytest.param(f"{name}.jinja", marks=needs_shared) for name in PUBLISHED)]


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": "Does it.", "parameters": schema}
    return Tool(name, {"type": "function", "function": function}, schema)


STRING = {"type": "string"}
STOP = {"type": "object", "properties": {"at": {"type": "number"}, "zip": STRING}}
TOOLS = [
    tool("run", ["cmd"], cmd=STRING, n={"type": "integer"}, quiet={"type": "boolean"}),
    tool("plan", stops={"type": "array", "items": STOP}, zip=STRING),
]
CALLS = [
    ("run", {"cmd": " a \"b\" <c> 'd'\\\n天 ", "n": -3, "quiet": True}),
    ("plan", {"stops": [{"at": 1.5, "zip": "007"}, {"zip": "x"}], "zip": "90210"}),
]
ASKED = [Message("user", ["Hi"])]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def write(name):
        folder = tmp_path_factory.mktemp("model")
        if name in HANDWRITTEN:
            return write_handwritten(folder, name)
        return write_published(folder, name.removesuffix(".jinja"))

    return write


@pytest.fixture(scope="module")
def model_of(folder_of):
    return cache(lambda name: load_format(folder_of(name)))


def rendered(folder, model, messages, add_generation_prompt=True):
    """What Jinja alone writes, with each control token's spelling in ⟦ and ⟧."""
    text = plain_jinja(
        folder,
        messages,
        tools=[each.declaration for each in TOOLS],
        add_generation_prompt=add_generation_prompt,
        enable_thinking=True,
    )
    controls = sorted(model.tokenizer.control_ids, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, controls)), r"⟦\g<0>⟧", text)


def assistant(model, reasoning, content, calls):
    made = [
        {"id": f"abcdefgh{at}", "type": "function", "function": {"name": name, "arguments": given}}
        for at, (name, given) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": made}
    if model.family.name == "mistral":
        thinking = {"type": "thinking", "thinking": reasoning}
        return message | {"content": [thinking, {"type": "text", "text": content}]}
    return message | ({"reasoning_content": reasoning} if reasoning else {})


def asking(*more, **options):
    arguments = {"enable_thinking": True}
    return Conversation([*ASKED, *more], TOOLS, template_arguments=arguments, **options)


def read(model, output, channel=Channel.UNDECIDED, conversation=None):
    """Reasoning, content and calls, which must not depend on batching. None is unfinished."""
    ids = marked(model, output)
    found = []
    for batches in ([ids], [[token] for token in ids]):
        parser = model.output.parser(conversation or asking(), channel)
        turn = Turn([event for batch in batches for event in parser.feed(batch)] + parser.finish())
        calls = [(call.name, call.arguments) for call in turn.calls]
        unfinished = [(calls.pop()[0], None)] if parser.left_a_call_open else []
        calls = [(name, json.loads(arguments)) for name, arguments in calls] + unfinished
        found.append((turn.reasoning, turn.content, calls, parser.reasoning_tokens))
    assert found[0] == found[1]
    return found[0][:3]


def written_turn(folder, model, reasoning, content, calls):
    """The model's part of a turn, as its template writes it, without the stop token."""
    user = {"role": "user", "content": "Hi"}
    prompt = rendered(folder, model, [user])
    whole = rendered(folder, model, [user, assistant(model, reasoning, content, calls)], False)
    assert whole.startswith(prompt)
    stops = (re.escape(f"⟦{model.tokenizer.controls[stop]}⟧") for stop in model.output.stop_ids)
    return re.split("|".join(stops), whole.removeprefix(prompt))[0]


def parts_for(name, model):
    """The reasoning, the content and the calls that a template can write in one turn."""
    thinks = model.family.think or model.family.unified_parser
    drops_content = name.startswith(("llama-3", "mistral-nemo.", "mistral-small-3.2.", "gemma-4."))
    calls = CALLS[:1] if name.startswith("llama-3") else CALLS
    return "Hm." if thinks else "", "" if drops_content else "On it.", calls


@pytest.mark.parametrize("name", MODELS)
def test_a_template_is_detected_and_its_turn_is_read_back(folder_of, model_of, name):
    model = model_of(name)
    family = PUBLISHED.get(name.removesuffix(".jinja"), name)
    assert model.family.name in (family, f"a model with {family}'s format")
    assert model.detection.calls.is_proved
    parts = parts_for(name, model)
    output = written_turn(folder_of(name), model, *parts)
    assert read(model, f"{output}∎", model.render(asking()).channel) == parts


@pytest.mark.parametrize("name", MODELS)
def test_a_tool_loop_gives_the_prompt_that_plain_jinja_does(folder_of, model_of, name):
    model = model_of(name)
    reasoning, content, calls = parts_for(name, model)
    content = "" if name == "gemma-4" else content
    made = [Call(f"abcdefgh{at}", name, given) for at, (name, given) in enumerate(calls)]
    turn = Message("assistant", [content], reasoning=reasoning, calls=made)
    results = [Message("tool", ["Done"], call_id=call.id) for call in made]
    messages = [
        {"role": "user", "content": "Hi"},
        assistant(model, reasoning, content, calls),
        *({"role": "tool", "content": "Done", "tool_call_id": call.id} for call in made),
    ]
    prompt = model.render(asking(turn, *results))
    assert shown(model, prompt.ids()) == rendered(folder_of(name), model, messages)


@pytest.mark.parametrize("name", HANDWRITTEN)
def test_the_grammar_forces_the_calls_that_the_template_writes(folder_of, model_of, name):
    model = model_of(name)
    grammar = model.output.grammar(asking(tool_choice="required"), Channel.UNDECIDED)
    tag = json.loads(structural_tag(grammar))["format"]

    def allows(*calls):
        output = written_turn(folder_of(name), model, "", "", calls)
        return accepts(tag, model.tokenizer, marked(model, output))

    assert allows(("run", {"cmd": "a<b", "quiet": False}), ("plan", {"zip": "1"}))
    # MiniCPM5's template writes an object in Python's quotes, where the grammar asks for JSON.
    assert name == "minicpm5" or allows(("plan", {"stops": [{"at": 1}, {"zip": "2"}]}))
    assert not allows(("run", {"n": 1}))
    assert not allows(("run", {"cmd": "ls", "n": "many"}))


Q = '⟦<|"|>⟧'
N = "⟦]<]minimax[>[⟧"
LS = [("run", {"cmd": "ls"})]
UNFINISHED = [("run", None)]
BARE = '{"name": "run", "parameters": {"cmd": "ls"}}'
FRAMES = {
    "gemma-4": "⟦<|tool_call>⟧call:run%s⟦<tool_call|>⟧",
    "mistral": "⟦[TOOL_CALLS]⟧run⟦[ARGS]⟧%s",
    "lfm2.5": "⟦<|tool_call_start|>⟧[run(%s)]⟦<|tool_call_end|>⟧",
    "minimax-m3": f'{N}<tool_call>\n{N}<invoke name="run">%s{N}</invoke>\n{N}</tool_call>',
    "minicpm5": '<function name="run">%s</function>',
    "inkling": "run⟦<|content_invoke_tool_json|>⟧%s⟦<|end_message|>⟧",
}


@pytest.mark.parametrize(
    ("name", "body", "arguments"),
    [
        ("gemma-4", f"{{cmd:{Q}}}⟦<tool_call|>⟧{Q}}}", {"cmd": "}<tool_call|>"}),
        ("gemma-4", f"{{ a[0]: [ ], {Q}b:c{Q}:null }}", {"a[0]": [], "b:c": None}),
        ("gemma-4", "{n:12:30}", None),
        ("gemma-4", "{cmd:ls}", None),
        ("gemma-4", f"{{cmd:{Q}rm -r /}}", None),
        ("mistral", '{"cmd": "⟦[TOOL_CALLS]⟧a⟦[ARGS]⟧{}"}', {"cmd": "[TOOL_CALLS]a[ARGS]{}"}),
        ("mistral", '{"cmd": "rm"}, "n": 1}', None),
        ("lfm2.5", "cmd='\\x41\\d)', n=(1, None,),", {"cmd": "A\\d)", "n": [1, None]}),
        ("lfm2.5", "cmd=open('x').read()", None),
        ("lfm2.5", "'ls'", None),
        ("lfm2.5", "'ls', n=1", None),
        ("lfm2.5", "cmd=f'{x}'", None),
        ("lfm2.5", "say \"hi\"= 'x'", {'say "hi"': "x"}),
        ("minimax-m3", f"{N}<a<b>1{N}</a<b>", {"a<b": 1}),
        ("lfm2.5", "n=(1)", None),
        ("minimax-m3", f"{N}<cmd>a{N}</invoke>{N}</cmd>", {"cmd": "a]<]minimax[>[</invoke>"}),
        ("minimax-m3", f"{N}⟦<mm:think>⟧1{N}⟦</mm:think>⟧", {"mm:think": 1}),
        ("minimax-m3", f"{N}<cmd>{N}</cmd>", {"cmd": ""}),
        ("minimax-m3", f"{N}<cmd>a{N}<n>1{N}</n>", None),
        ("minimax-m3", f"{N}<cmd>a{N}</cmd>{N}<cmd>b{N}</cmd>", None),
        ("minicpm5", '<param name="cmd"><![CDATA[</param>]]></param>', {"cmd": "</param>"}),
        (
            "minicpm5",
            '<param name="n">1</param><param name="cmd"><![CDATA[a<b]]></param>',
            {"n": 1, "cmd": "a<b"},
        ),
        ("minicpm5", '<param name="cmd">a]]></param>', {"cmd": "a]]>"}),
        ("minicpm5", '<param name="cmd">True</param>', {"cmd": "True"}),
        ("minicpm5", '<param name="cmd">a<param name="n">1</param>', None),
        (
            "inkling",
            '{"name": "run", "args": {"cmd": "⟦<|end_message|>⟧"}}',
            {"cmd": "<|end_message|>"},
        ),
        ("inkling", '{"cmd": "ls"}', None),
    ],
)
def test_an_odd_body_is_read_exactly_or_left_unfinished(model_of, name, body, arguments):
    assert read(model_of(name), FRAMES[name] % body + "∎") == ("", "", [("run", arguments)])


@pytest.mark.parametrize(
    ("name", "output", "content", "calls"),
    [
        ("llama-3", f"⟦<|python_tag|>⟧{BARE}", "", LS),
        ("llama-3", BARE.replace("{", '{"type": "function", ', 1), "", LS),
        ("llama-3", f"{BARE}; {BARE}", "", LS * 2),
        ("llama-3", f"Send {BARE}", f"Send {BARE}", []),
        ("llama-3", BARE.replace("run", "Ann"), BARE.replace("run", "Ann"), []),
        ("llama-4", "[run(cmd='ls'), run(cmd=\"ls\")]", "", LS * 2),
        ("llama-4", "⟦<|python_start|>⟧[run(cmd='ls')]⟦<|python_end|>⟧", "", LS),
        ("llama-4", "[see(this)]", "[see(this)]", []),
        ("mistral", FRAMES["mistral"] % '{"cmd": "ls"} Done.', "Done.", LS),
        ("mistral", "Write ⟦[TOOL_CALLS]⟧ first.", "Write [TOOL_CALLS] first.", []),
        ("olmo-3", "Use <function_calls> tags.", "Use <function_calls> tags.", []),
        ("olmo-3", "<function_calls>run(cmd='l", "", UNFINISHED),
        ("inkling", "Hello⟦<|end_message|>⟧", "Hello", []),
    ],
)
def test_calls_are_told_from_content(model_of, name, output, content, calls):
    assert read(model_of(name), f"{output}∎") == ("", content, calls)


def test_bare_json_is_content_without_tools_and_one_call_without_parallel_calls(model_of):
    model = model_of("llama-3")
    assert read(model, f"{BARE}∎", conversation=Conversation(ASKED)) == ("", BARE, [])
    assert read(model, f"{BARE}{BARE}∎", conversation=asking(parallel_calls=False))[2] == LS


def test_forced_bare_json_is_a_call_even_after_prefilled_content(model_of):
    forced = asking(Message("assistant", ["Well,"]), tool_choice="required", prefill=True)
    assert read(model_of("llama-3"), f"{BARE}∎", Channel.CONTENT, forced) == ("", "", LS)


def test_a_bare_list_of_python_calls_is_read_where_the_template_writes_no_calls(tmp_path):
    template = (
        "{{ tools | tojson }}{% for each in messages %}{{ each.content }}<|stop|>{% endfor %}"
    )
    folder = write_model(tmp_path, template, [], ["<|stop|>"])
    model = load_format(folder, tool_call_parser="pythonic")
    assert read(model, "[run(cmd='ls')]∎") == ("", "", LS)


@pytest.mark.parametrize("name", ["gemma-4", "inkling"])
def test_none_turns_the_parsers_off(folder_of, name):
    family = load_format(folder_of(name), reasoning_parser="none", tool_call_parser="none").family
    assert not (family.think or family.has_call_format)


def test_python_literals_become_the_same_json_in_any_pieces():
    rng = random.Random(0)

    def value(depth):
        text = "".join(rng.choices("a'\"\\\n\0\x7f/=(),é🙂\U000e0001", k=rng.randrange(6)))
        nested = [[value(depth - 1), value(depth - 1)], {text: value(depth - 1)}] if depth else []
        return rng.choice([text, None, True, -1.5e-7, [], *nested])

    for _ in range(200):
        wanted = value(2)
        python = PythonText()
        pieces = re.findall(f".{{1,{rng.randint(1, 4)}}}", rng.choice([repr, json.dumps])(wanted))
        assert (
            json.loads("".join(python.take(each)[0] for each in pieces) + python.rest()) == wanted
        )


def prompt_after(model, *messages):
    return shown(model, model.render(asking(*messages)).ids())


def test_mistral_gets_ids_of_nine_characters_that_still_match(model_of):
    ids = ["call_0123456789abcdef", "abcDEF123"]
    turn = Message("assistant", calls=[Call(each, "run", "{}") for each in ids])
    results = [Message("tool", ["Done"], call_id=each) for each in ids]
    prompt = prompt_after(model_of("mistral-small-3.2"), turn, *results)
    written = re.findall(r"CALL_ID\]⟧([A-Za-z0-9]{9})⟦", prompt)
    assert written == re.findall(r"tool (\w+):", prompt)
    assert written[0] != written[1] == ids[1]


def test_mistral_gets_no_empty_answer_and_no_two_user_messages_in_a_row(model_of):
    prompt = prompt_after(model_of("mistral"), Message("assistant"), Message("user", ["Well?"]))
    assert prompt.endswith(": Hi\n\nWell?⟦<|stop|>⟧⟦<|turn|>⟧")


def test_llama_3_gets_each_call_in_a_turn_of_its_own(model_of):
    turn = Message("assistant", calls=[Call(each, "run", "{}") for each in "ab"])
    results = [Message("tool", ["Done"], call_id=each) for each in "ab"]
    prompt = prompt_after(model_of("llama-3"), turn, *results)
    assert re.findall(r'⟧(\{"name|tool \w)', prompt) == ['{"name', "tool a", '{"name', "tool b"]


def test_gemma_gets_content_before_the_calls_so_that_its_turn_stays_open(model_of):
    turn = Message("assistant", ["On it."], calls=[Call("a", "run", "{}")])
    loop = [turn, Message("tool", ["Done"], call_id="a")]
    for messages in loop, [*loop, *ASKED]:
        assert "On it.⟦<|tool_call>⟧" in prompt_after(model_of("gemma-4"), *messages)
