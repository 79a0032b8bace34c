import pytest

from renderers.cache import ContentCache
from renderers.template.chat_template import ChatTemplate
from renderers.template.sandbox import sandbox

LOOP = "{% for tool in tools %}{{ loop.index }}{{ tool | tojson }}{{ mark }}{% endfor %}"
TEMPLATES = [
    LOOP,
    f"{{% if tools %}}a{{% if mark %}}{LOOP}{{% else %}}b{LOOP}{{% endif %}}{{% endif %}}",
    f"{{% macro show(tools) %}}{LOOP}{{% endmacro %}}{{{{ show(tools) }}}}{{{{ show(messages) }}}}",
    "{% if tools %}{{ mark }}{{ tools[0] | tojson }}{% endif %}",
    "{% macro one(t) %}{{ t | tojson }}{{ mark }}{% endmacro %}"
    "{% macro all(l) %}{{ one(l[0]) ~ all(l[1:]) if l }}{% endmacro %}{{ all(tools) }}",
    "{% macro m() %}{{ mark }}{% endmacro %}"
    "{% for mark in [1] %}{% for tool in tools %}{{ m() }}{% endfor %}{% endfor %}",
    "{% macro m() %}{% endmacro %}{% set m = mark %}{{ m }}{{ tools }}",
    "{% macro show(namespace, tools) %}{{ namespace }}{% endmacro %}{{ show(mark, 1) }}",
    "{% macro m(a=mark) %}{{ a }}{% endmacro %}{{ m() }}{{ tools }}",
    "{% set n = namespace(a=0) %}{% macro m(l) %}{% set n.a = 1 %}{% endmacro %}"
    "{{ m(tools) }}{% if true %}{{ n.a }}{% endif %}",
    f"{{% for mark in messages %}}{LOOP}{{{{ loop.last }}}}{{% endfor %}}",
    "{% macro show(tools) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ show(1, tools, a=mark) }}",
    "{% macro show(tools) %}{{ caller() }}{% endmacro %}{% call show(1) %}{{ mark }}{% endcall %}",
    "{% macro show(tools) %}{% set mark = mark ~ tools %}{{ mark }}{% endmacro %}{{ show(1) }}",
    "{% macro m() %}{{ mark }}{% endmacro %}{% for tool in tools %}{{ m() }}{% endfor %}",
    "{% set n = namespace(a=0) %}{% for tool in tools %}{% set n.a = 1 %}{% endfor %}{{ n.a }}",
    "{% set c = cycler(1, 2) %}{% for tool in tools %}{{ c.next() }}{% endfor %}{{ c.next() }}",
    "{% for tool in tools %}{{ strftime_now('%d') }}{% endfor %}",
    "{% for tool in tools %}{{ mark is defined }}{% break %}{% else %}none{% endfor %}",
]
TOOLS = [[], [{"a": 1, "b": 2}], [{"b": 2, "a": 1}], [{"a": True, "b": 2.0}], [10**30, "\ud800"]]
OTHERS = [{}, {"mark": None}, {"mark": []}, {"mark": "x", "current_date": "2030-01-02"}]


@pytest.mark.parametrize("source", TEMPLATES)
def test_what_was_rendered_before_never_changes_the_text(source, tokenizer):
    template, plain = ChatTemplate(source, tokenizer, {}), sandbox.from_string(source)
    for tools in TOOLS * 2:
        for others in OTHERS:
            variables = {"tools": tools, "messages": ["m", len(tools)]} | others
            assert template.render(variables) == plain.render(variables)


@pytest.mark.parametrize("source", TEMPLATES[:5])
def test_the_same_tools_are_written_once(source, tokenizer, monkeypatch):
    written = []
    monkeypatch.setitem(sandbox.filters, "tojson", written.append)
    template = ChatTemplate(source, tokenizer, {})
    for _ in range(3):
        template.render({"tools": ["tool"], "messages": ["m"]})
    assert written.count("tool") == 1


def test_a_memo_keeps_within_its_room():
    memo, made = ContentCache(3000, len), []
    for size in (1000, 1001, 1000, 5000, 5000, 1002, 1001):
        memo.get(size, lambda size=size: made.append(size) or "x" * size)
    assert made == [1000, 1001, 5000, 5000, 1002, 1001]
