"""Chat templates with made-up markers and layouts, from which a format has to be derived."""

_NAME = "{{ c.function.name }}"
_JSON = "{{ c.function.arguments | tojson }}"
_VALUE = "{{ v if v is string else v | tojson }}"
_KEY = "{{ k }}"
_TAGS = (
    ("<%s>", "</%s>"),
    ("<|%s_begin|>", "<|%s_end|>"),
    ("[%s]", "[/%s]"),
    ("<x:%s>", "</x:%s>"),
)
_FRAME = """
{%- if tools %}<|turn|>tools {{ tools | tojson }}<|stop|>{% endif %}
{%- for m in messages %}<|turn|>{{ m.role }}<|body|>
{%- if m.reasoning_content %}THOUGHT{% endif %}{{ m.content }}
{%- if m.tool_calls %}CALLS{% endif %}<|stop|>
{%- endfor %}{% if add_generation_prompt %}<|turn|>assistant<|body|>{% endif %}"""


def some_template(draw):
    """A template's source, and its control tokens."""
    controls = ["<|turn|>", "<|body|>"]
    opener, closer = draw.pick(_TAGS)

    def gap():
        return "{{ %r }}" % draw.pick(("", "", "\n"))  # noqa: UP031

    def tagged(word, inside, can_be_text=True):
        word = word.upper() if opener.startswith("[") else word
        tags = opener % word, closer % word
        if not (can_be_text and draw.one_in(4)):
            controls.extend(tags)
        return tags[0] + inside + tags[1]

    def spaced(word, inside):
        layout = gap()
        return tagged(word, layout + inside + layout, can_be_text=False)

    def values(each):
        return "{% for k, v in c.function.arguments.items() %}" + each + gap() + "{% endfor %}"

    name, arguments = draw.pick((("name", "arguments"), ("tool", "input")))
    body = draw.pick(
        (
            lambda: f'{{"{name}": "{_NAME}", "{arguments}": {_JSON}}}',
            lambda: f'{{"{arguments}": {_JSON}, "{name}": "{_NAME}"}}',
            lambda: _NAME + gap() + tagged("with", _JSON),
            lambda: _NAME + "{{ '\\n' }}" + _JSON,
            lambda: _NAME + gap() + values(tagged("k", _KEY) + gap() + tagged("v", _VALUE)),
            lambda: f'<use tool="{_NAME}">' + values(f'<set id="{_KEY}">{_VALUE}</set>') + "</use>",
        )
    )()
    between = "{% if not loop.last %}" + gap() + "{% endif %}"
    calls = "{% for c in m.tool_calls %}" + spaced("do", body) + between + "{% endfor %}"
    if draw.one_in(2):
        calls = spaced("acts", calls)
    thought = "" if draw.one_in(4) else spaced("ponder", "{{ m.reasoning_content }}")
    return _FRAME.replace("THOUGHT", thought).replace("CALLS", calls), controls
