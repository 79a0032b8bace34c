import random

import pytest

from renderers.template.chat_template import ChatTemplate
from renderers.template.sandbox import sandbox
from renderers.template.searches import _EQUIVALENTS
from tests.support.published import FOLDER
from tests.support.shared import needs_shared

LAST_CALL, LATER_ANSWER = _EQUIVALENTS
LATER = "{% for at in range(loop.index, messages | length) %}"
IS_USER = "messages[at].role == 'user'"
FIND = f"{{% if {IS_USER} %}}{{% set ns.found = at %}}{{% endif %}}"
SEARCHES = [
    f"{LATER}{{% if not ns.found %}}{FIND}{{% endif %}}{{% endfor %}}",
    f"{LATER}{{% if ns.found %}}{{% elif {IS_USER} %}}{{% set ns.found = at %}}"
    "{% else %}{{ at }}{% endif %}{% endfor %}",
    "{% set outer_index = loop.index0 %}{% set assistant_idx = ns %}" + LAST_CALL,
    "{% set future_final_message = ns %}" + LATER_ANSWER,
]
# Each of these still does something after its flag is set.
NEAR_MISSES = [
    f"{LATER}{{% if not ns.found %}}{FIND}{{% else %}}x{{% endif %}}{{% endfor %}}",
    f"{LATER}{{% if not ns.found %}}{FIND}{{% elif at %}}x{{% endif %}}{{% endfor %}}",
    f"{LATER}{{% if not ns.found %}}{FIND}{{% endif %}}x{{% endfor %}}",
    f"{LATER}{{% if ns.found %}}x{{% else %}}{FIND}{{% endif %}}{{% endfor %}}",
    f"{LATER}{{% if not loop.first %}}{FIND}{{% endif %}}{{% endfor %}}",
    "{% for m in messages %}{% if not m.tool_calls %}x{% endif %}{% endfor %}",
    "{% set ns.found = 1 %}" + LATER + "{% if not ns.found %}{% endif %}{% else %}x{% endfor %}",
    SEARCHES[2].replace(" < ", " > "),
]


class CountingMessage(dict):
    reads = 0

    def __getitem__(self, key):
        CountingMessage.reads += 1
        return super().__getitem__(key)


def for_each_message(search):
    return (
        "{% set loop_messages = messages %}{% for message in messages %}"
        f"{{% set ns = namespace(found=0) %}}{search}{{{{ ns }}}}{{% endfor %}}"
    )


def conversation(draw, turns, kinds=("answer", "calls", "user")):
    messages = [{"role": "user", "content": "Hi"}]
    for turn in range(turns):
        kind = draw.choice(kinds)
        if kind != "calls":
            messages.append({"role": "user" if kind == "user" else "assistant", "content": "A"})
            continue
        ids = [f"{turn}.{at}" for at in range(draw.randint(1, 3))]
        calls = [{"id": id_, "function": {"name": "f", "arguments": {"a": id_}}} for id_ in ids]
        messages.append({"role": "assistant", "content": f"T{turn}", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": id_, "content": "R"} for id_ in ids]
    return [CountingMessage(message) for message in messages]


def assert_same_text(source, tokenizer):
    template, plain = ChatTemplate(source, tokenizer, {}), sandbox.from_string(source)
    draw = random.Random(0)
    for turns in range(15):
        variables = {"messages": conversation(draw, turns)}
        assert template.render(variables) == template.with_stand_ins(plain.render(variables))
    return template


def assert_linear(template, kinds):
    reads = []
    for turns in (100, 400):
        CountingMessage.reads = 0
        template.render({"messages": conversation(random.Random(0), turns, kinds)})
        reads.append(CountingMessage.reads)
    assert 0 < reads[1] < 8 * reads[0]  # Quadratic time would give 16.


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_finds_the_same_in_linear_time(search, tokenizer):
    assert_linear(assert_same_text(for_each_message(search), tokenizer), ("calls", "user"))


@pytest.mark.parametrize("search", NEAR_MISSES)
def test_a_loop_that_has_more_to_do_runs_to_its_end(search, tokenizer):
    assert_same_text(for_each_message(search), tokenizer)


@needs_shared
@pytest.mark.parametrize("name", ["gemma-4", "deepseek-v3.2", "gpt-oss"])
def test_a_published_template_that_searches_takes_linear_time(name, tokenizer):
    template = assert_same_text((FOLDER / f"{name}.jinja").read_text(), tokenizer)
    assert_linear(template, ("calls",))
