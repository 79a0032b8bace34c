import pytest

from renderers import ConversationTooLongError
from renderers.template import steps
from renderers.template.chat_template import ChatTemplate
from renderers.template.sandbox import sandbox

START = (
    "{% set ns = namespace(list=[], text='', dict={}) %}{% set all = messages | join %}"
    "{% macro down(n) %}{% if n %}{{ down(n // 2) }}{{ down(n // 2) }}{% endif %}{% endmacro %}"
)
# Each runs once for each message, and does work that grows with their number.
QUADRATIC = [
    "{% for other in messages %}{% endfor %}",
    "{% for other in messages if other == m %}{{ loop.length }}{% endfor %}",
    "{{ down(loop.index) }}",
    "{{ messages | select('eq', m) | list | length }}",
    "{{ m in messages }}",
    "{{ 'z' not in all }}",
    "{{ all | trim | length }}",
    "{{ messages[loop.index:] | length }}",
    "{{ (messages + messages) | length }}",
    "{% set ns.list = ns.list + [m] %}",
    "{% set ns.text = ns.text + m + '.' %}",
    "{% set ns.text = ns.text ~ m %}",
    "{% set ns.text %}{{ ns.text }}{{ m }}{% endset %}",
    "{% set ns.text = ns.text ~ m if m else '' %}",
    "{% set ns.dict = dict(ns.dict, **{m: 1}) %}",
]


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 5000)


def messages(count):
    return {"messages": [f"{at:100}" for at in range(count)]}


def for_each_message(work):
    return f"{START}{{% for m in messages %}}{work}{{% endfor %}}{{{{ ns }}}}"


@pytest.mark.parametrize("work", QUADRATIC)
def test_quadratic_work_is_refused_and_the_next_render_starts_afresh(work, tokenizer):
    source = for_each_message(work)
    template = ChatTemplate(source, tokenizer, {})
    with pytest.raises(ConversationTooLongError, match="over 5000 steps"):
        template.render(messages(2000))
    assert template.render(messages(20)) == sandbox.from_string(source).render(messages(20))


def test_linear_work_on_as_many_messages_is_done(tokenizer):
    work = "{{ (m | trim) + '/' ~ (messages | length) }}{% set ns.text = m %}{{ 'z' in m }}"
    template = ChatTemplate(for_each_message(work), tokenizer, {})
    assert "1999/2000" in template.render(messages(2000))


def test_a_request_cannot_raise_its_own_limit(tokenizer):
    template = ChatTemplate(for_each_message(QUADRATIC[0]), tokenizer, {})
    with pytest.raises(ConversationTooLongError):
        template.render(messages(100) | dict.fromkeys(steps.step_budget(), 10**9))
