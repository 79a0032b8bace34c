"""Small models of every family, generated so that tests need no model files."""

import json
import re

from tests.support.vocabulary import write_tiktoken_model

THINK = ["<think>", "</think>"]
QWEN = [*THINK, "<tool_call>", "</tool_call>"]
K2 = [
    f"<|tool_{name}|>"
    for name in (
        "calls_section_begin",
        "calls_section_end",
        "call_begin",
        "call_argument_begin",
        "call_end",
    )
]
V31 = [
    f"<｜tool▁{name}｜>" for name in ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")
]
MESSAGES = ["<|start|>", "<|message|>"]
V4 = [
    "<｜begin▁of▁sentence｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<｜end▁of▁sentence｜>",
    "｜DSML｜",
]

# Ours, for tests. It shows every field, and completes a marker that a name begins.
TEMPLATE = """
{%- if tools %}<|turn|>tools {{ tools | tojson }}<|stop|>{% endif %}
{%- for message in messages %}
<|turn|>{{ message.role }} {{ message.name }}>{{ message.reasoning_content }}|{{ message.content }}
{%- for call in message.tool_calls or [] %}
 call {{ call.function.name }}|>{{ call.function.arguments | tojson }}
{%- endfor %}<|stop|>
{%- endfor %}<|turn|>assistant
{%- if opening is defined %}<think>{% endif %}"""

# family: (its markers, a hint that tells it from relatives, config.json's model_type)
FAMILIES = {
    "kimi-k2": (THINK + K2, "", "kimi_k25"),
    "kimi-k2-instruct": (K2, "", "kimi_k2"),
    "muse-glimmer": ([*MESSAGES, "<|eom|>", "<|eot|>"], "", "muse_glimmer"),
    "qwen3": (QWEN, "", "qwen3"),
    "qwen3.5": (QWEN, "<function=", "qwen3_5"),
    "glm-4.7": (
        [*QWEN, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
        "<arg_key>",
        "glm4_moe",
    ),
    "minimax-m2": ([*THINK, "<minimax:tool_call>", "</minimax:tool_call>"], "", "minimax_m2"),
    "deepseek-v3.1": (THINK + V31, V31[-1], "deepseek_v3"),
    "deepseek-v4": (THINK + V4, None, "deepseek_v4"),
    "gpt-oss": (
        [*MESSAGES, "<|end|>", "<|channel|>", "<|constrain|>", "<|return|>", "<|call|>"],
        "",
        "gpt_oss",
    ),
    "unknown": ([], "", "llama"),
}


def write_family(folder, family, template=None, **config):
    markers, hint, model_type = FAMILIES[family]
    write_tiktoken_model(
        folder, ["<|stop|>", "<|turn|>", *markers], **{"model_type": model_type} | config
    )
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token": "<|stop|>"}))
    if template or hint is not None:
        (folder / "chat_template.jinja").write_text(template or f"{{# {hint} #}}{TEMPLATE}")
    return folder


def marked(model, text):
    """Ids for `text`, in which ⟦x⟧ is the control token x, and ∎ ends the turn."""
    ids = []
    for piece in re.split("(⟦.+?⟧|∎)", text):
        if piece == "∎":
            ids.append(model.output.stop_ids[0])
        elif piece.startswith("⟦"):
            ids.append(model.tokenizer.control(piece[1:-1]))
        else:
            ids += model.tokenizer.encode(piece)
    return ids


def shown(model, ids):
    controls, table = model.tokenizer.controls, model.tokenizer.bytes
    return b"".join(f"⟦{controls[t]}⟧".encode() if t in controls else table[t] for t in ids).decode(
        errors="replace"
    )


def _think(reasoning, content, gap=""):
    return f"⟦<think>⟧{gap}{reasoning}{gap}⟦</think>⟧{gap}{gap}{content}"


def _tagged(arguments, form):
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
    return "".join(
        form.format(key=key, text=text, string=json.dumps(isinstance(arguments[key], str)))
        for key, text in texts.items()
    )


def _k2(calls):
    begin, end, call, arguments, call_end = (f"⟦{marker}⟧" for marker in K2)
    body = "".join(f"{call}functions.{n}:0{arguments}{json.dumps(a)}{call_end}" for n, a in calls)
    return body and begin + body + end


def turn(family, reasoning, content, calls):
    """A well-formed turn, written out apart from the declarations that the parsers use."""
    following = "⟦<|eom|>⟧⟦<|start|>⟧assistant"
    match family:
        case "kimi-k2":
            return _think(reasoning, content) + _k2(calls) + "∎"
        case "kimi-k2-instruct":
            return content + _k2(calls) + "∎"
        case "qwen3":
            made = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls]
            texts = [f"⟦<tool_call>⟧\n{call}\n⟦</tool_call>⟧" for call in made]
            return _think(reasoning, content, "\n") + "\n".join(texts) + "∎"
        case "qwen3.5":
            value = "<parameter={key}>\n{text}\n</parameter>\n"
            made = [f"<function={n}>\n{_tagged(a, value)}</function>" for n, a in calls]
            texts = [f"⟦<tool_call>⟧\n{call}\n⟦</tool_call>⟧" for call in made]
            return _think(reasoning, content, "\n") + "\n".join(texts) + "∎"
        case "glm-4.7":
            value = "⟦<arg_key>⟧{key}⟦</arg_key>⟧⟦<arg_value>⟧{text}⟦</arg_value>⟧"
            texts = [f"⟦<tool_call>⟧{n}{_tagged(a, value)}⟦</tool_call>⟧" for n, a in calls]
            return _think(reasoning, content) + "".join(texts) + "∎"
        case "minimax-m2":
            value = '<parameter name="{key}">{text}</parameter>\n'
            body = "".join(f'<invoke name="{n}">\n{_tagged(a, value)}</invoke>\n' for n, a in calls)
            body = body and f"⟦<minimax:tool_call>⟧\n{body}⟦</minimax:tool_call>⟧"
            return _think(reasoning, content, "\n") + body + "∎"
        case "deepseek-v3.1":
            begin, end, call, call_end, sep = (f"⟦{marker}⟧" for marker in V31)
            body = "".join(f"{call}{n}{sep}{json.dumps(a)}{call_end}" for n, a in calls)
            return _think(reasoning, content) + (body and begin + body + end) + "∎"
        case "deepseek-v4":
            d = "⟦｜DSML｜⟧"
            value = f'<{d}parameter name="{{key}}" string="{{string}}">{{text}}</{d}parameter>\n'
            body = "".join(
                f'<{d}invoke name="{n}">\n{_tagged(a, value)}</{d}invoke>\n' for n, a in calls
            )
            body = body and f"\n\n<{d}tool_calls>\n{body}</{d}tool_calls>"
            return f"{reasoning}⟦</think>⟧{content}{body}∎"
        case "muse-glimmer":
            value = '<atem:parameter name="{key}">{text}</atem:parameter>\n'
            bodies = [("self", reasoning), ("user", content)]
            for name, arguments in calls:
                invoke = f'<atem:invoke name="{name}">\n{_tagged(arguments, value)}</atem:invoke>'
                bodies.append((name, f"<atem:function_calls>\n{invoke}\n</atem:function_calls>"))
            return (
                following.join(f" to={to}⟦<|message|>⟧{text}" for to, text in bodies if text) + "∎"
            )
        case "gpt-oss":
            bodies = [("analysis", reasoning), ("commentary" if calls else "final", content)]
            for name, arguments in calls:
                header = f"commentary to=functions.{name} ⟦<|constrain|>⟧json"
                bodies.append((header, json.dumps(arguments)))
            texts = [f"⟦<|channel|>⟧{header}⟦<|message|>⟧{text}" for header, text in bodies if text]
            return following.replace("eom", "end").join(texts) + "∎"
