"""A conversation is fitted to what a template accepts and shows, which is found by probing it."""

import pytest

from families import load_format
from renderers import Call, Conversation, Message, ResponseFormat, Tool
from tests.support.families import write_family
from tests.support.published import write_published
from tests.support.shared import needs_shared

STRING = "{{ m.content }}"
PARTS = "{{ m.content if m.content is string else m.content | join(JOINT, 'text') }}"
CUTS = "{{ m.content.split('</think>')[-1] }}"
CALL_IDS = "{% for call in m.tool_calls %}{{ call.id }}{% endfor %}"
RESULT_ID = "{{ m.tool_call_id }}"
NO_USER = "{{ raise_exception('No user') if 'user' not in messages | map(attribute='role') }}"
ALTERNATES = (
    "{% for turn in messages if turn.role in ('user', 'assistant') and not turn.tool_calls %}"
    "{{ raise_exception('Alternate') if turn.role != loop.cycle('user', 'assistant') }}{% endfor %}"
)
USER = Message("user", ["Hi"])
ANSWER = Message("assistant", ["Yes"])
CALLS = [Call("a", "run"), Call("b", "run")]
CALLER = Message("assistant", calls=CALLS[:1])
RESULTS = [Message("tool", ["B"], call_id="b"), Message("tool", ["A"], call_id="a")]


@pytest.fixture
def render(tmp_path):
    def render(body, *messages, family="qwen3", **options):
        loop = "{% for m in messages %}[{{ m.role[0] }}:" + body + "]{% endfor %}"
        model = load_format(write_family(tmp_path, family, "{{ tools or '' }}" + loop))
        return model.tokenizer.decode(model.render(Conversation(messages, **options)).ids())

    return render


@pytest.mark.parametrize(
    ("ids", "order"),
    [("", "AB"), (CALL_IDS, "AB"), (RESULT_ID, "AB"), (CALL_IDS + RESULT_ID, "BA")],
)
def test_results_keep_their_order_only_if_both_they_and_the_calls_show_ids(render, ids, order):
    prompt = render(STRING + ids, USER, Message("assistant", calls=CALLS), *RESULTS)
    assert "".join(filter(str.isupper, prompt)) == f"H{order}"


def test_results_follow_calls_that_came_in_a_message_each(render):
    turn = [Message("assistant", calls=[call]) for call in CALLS]
    assert render(STRING, USER, *turn, *RESULTS).endswith("[t:A][t:B]")


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (STRING, "12\n3 4"),
        ("{{ m.content if m.content is string }}", "12\n3 4"),
        ("{{ m.content if m.content is string else m.content[0].text }}", "12\n3 4"),
        (PARTS.replace("JOINT", "''"), "123 4"),
        (PARTS.replace("JOINT", "'+'"), "12+3+ 4"),
    ],
)
def test_parts_are_joined_by_a_template_that_can_and_otherwise_by_a_newline(render, body, text):
    assert render(body, Message("user", ["12", "3", " 4"])) == f"[u:{text}]"


def test_a_result_is_not_split_into_what_looks_like_two(render):
    result = Message("tool", ["12", "3"], call_id="a")
    turn = Message("assistant", calls=CALLS)
    assert render(PARTS.replace("JOINT", "'][t:'"), USER, turn, result).endswith("[t:12\n3]")


def test_the_parts_of_a_prefill_are_kept_apart(render):
    assert render(STRING, USER, Message("assistant", ["12", "3"]), prefill=True) == "[u:Hi]12\n3"


@pytest.mark.parametrize("family", ["qwen3", "unknown"])  # The tags are tokens only in the first.
def test_a_template_cuts_inline_reasoning_and_no_mention(render, family):
    answers = ["<think>\nHm\n</think>A </think> B", "C </think> D"]
    prompt = render(CUTS, *(Message("assistant", [text]) for text in answers), family=family)
    assert prompt == "[a:A </think> B][a:C </think> D]"


def test_only_a_template_that_needs_a_user_message_is_given_an_empty_one(render):
    messages = [Message("system", ["S"]), Message("assistant", ["A"])]
    assert render(STRING, *messages) == "[s:S][a:A]"
    assert render(STRING + NO_USER, *messages) == "[s:S][u:][a:A]"


def test_a_prefill_alone_is_served(render):
    assert render(STRING, Message("assistant", ["Once"]), prefill=True) == "[u:]Once"


def test_a_schema_stays_in_its_place_through_a_tool_loop(render):
    form = ResponseFormat({"type": "array"})
    opening = render(STRING, USER, response_format=form)
    assert opening.startswith("[u:Hi\n\n") and opening.endswith('{"type": "array"}]')
    later = render(STRING, USER, Message("assistant", calls=CALLS), *RESULTS, response_format=form)
    assert later == f"{opening}[a:][t:A][t:B]"


def test_a_template_that_shows_the_schema_is_left_to_do_so(render):
    body = STRING + "{{ response_format.json_schema.schema if response_format }}"
    assert render(body, USER, response_format=ResponseFormat({"a": 1})) == "[u:Hi{'a': 1}]"


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([USER, USER], "[u:Hi\n\nHi]"),
        ([USER, ANSWER, ANSWER, USER], "[u:Hi][a:Yes\n\nYes][u:Hi]"),
        ([ANSWER, USER], "[u:][a:Yes][u:Hi]"),
        ([USER, CALLER, RESULTS[1], USER], "[u:Hi][a:][t:A][a: ][u:Hi]"),
        ([USER, CALLER, RESULTS[1], Message("assistant"), USER], "[u:Hi][a:][t:A][a: ][u:Hi]"),
        ([USER, ANSWER, CALLER, RESULTS[1], ANSWER, USER], "[u:Hi][a:Yes][t:A][a:Yes][u:Hi]"),
    ],
)
def test_turns_are_made_to_alternate_only_for_a_template_that_demands_it(
    render, messages, expected
):
    assert render(ALTERNATES + STRING, *messages) == expected
    assert render(STRING, *messages) == "".join(f"[{m.role[0]}:{m.text}]" for m in messages)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([USER, ANSWER, USER], "[u:Hi][a:Yes][u:S\n\nHi]"),
        ([USER, ANSWER], "[u:S\n\nHi][a:Yes]"),
        ([USER, ANSWER, USER, CALLER, RESULTS[1]], "[u:Hi][a:Yes][u:S\n\nHi][a:][t:A]"),
        ([CALLER, RESULTS[1]], "[u:S\n\n][a:][t:A]"),
    ],
)
def test_a_system_message_stays_in_the_last_user_message_whatever_follows(
    tmp_path, messages, expected
):
    template = (
        "{{ tools or '' }}{% for m in messages if m.role != 'system' %}[{{ m.role[0] }}:"
        "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
        "{{ messages[0].content }}\n\n{% endif %}{{ m.content }}]{% endfor %}"
    )
    model = load_format(write_family(tmp_path, "qwen3", template))
    conversation = Conversation([Message("system", ["S"]), *messages])
    assert model.tokenizer.decode(model.render(conversation).ids()) == expected


def offering(**fields):
    return [Tool("run", {"type": "function", "function": {"name": "run", **fields}})]


def renderer_of(folder):
    model = load_format(folder)
    return lambda *given: model.tokenizer.decode(model.render(Conversation(*given)).ids())


def test_no_other_message_takes_the_place_of_the_users_first(tmp_path):
    template = (
        "{% set first = 1 if messages[0].role == 'system' else 0 %}{% for m in messages %}"
        "{% if tools and loop.index0 == first %}[u:{{ tools[0].function.name }} "
        "{% else %}[{{ m.role[0] }}:{% endif %}{{ m.content }}]{% endfor %}"
    )
    render = renderer_of(write_family(tmp_path, "qwen3", template))
    system = Message("system", ["S"])
    assert render([ANSWER, USER]) == "[a:Yes][u:Hi]"
    assert render([ANSWER, USER], offering()) == "[u:run ][a:Yes][u:Hi]"
    assert render([system, CALLER, RESULTS[1]], offering()) == "[s:S][u:run ][a:][t:A]"
    assert render([system, system, USER], offering()) == "[s:S\n\nS][u:run Hi]"
    assert render([system], offering()) == "[s:S][u:run ]"


def test_an_opening_answer_follows_an_empty_user_message_only_where_it_is_refused(render):
    body = "{{ raise_exception('No') if loop.first and m.role == 'assistant' }}" + STRING
    assert render(body, ANSWER, USER) == "[u:][a:Yes][u:Hi]"
    assert render(body, Message("system", ["S"]), ANSWER, USER) == "[s:S][a:Yes][u:Hi]"


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("f.parameters | tojson", '{"type": "object", "properties": {}}'),
        ("f.parameters.properties.items() | list", "[]"),
        ("f.description", ""),
    ],
)
def test_a_function_needs_only_a_name(tmp_path, shown, expected):
    template = (
        "{% for f in (tools or []) | map(attribute='function') %}{{ f.name }}({{ SHOWN }})"
        "{% endfor %}{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    render = renderer_of(write_family(tmp_path, "qwen3", template.replace("SHOWN", shown)))
    for fields in {}, {"description": None, "parameters": None}, {"parameters": {"type": "object"}}:
        assert render([USER], offering(**fields)) == f"run({expected})Hi"


@needs_shared
@pytest.mark.parametrize(
    "name", ["command-a-plus", "seed-oss", "llama-3.3", "llama-4", "devstral-small-2"]
)
def test_published_templates_show_a_bare_function_and_an_opening_call(tmp_path, name):
    render = renderer_of(write_published(tmp_path, name))
    caller = Message("assistant", calls=[Call("call00001", "run", '{"a": 4711}')])
    result = Message("tool", ["Found"], call_id="call00001")
    prompt = render([caller, result, USER], offering(description=None))
    assert "4711" in prompt and "Found" in prompt and "None" not in prompt
