"""What each family's template needs done to its variables."""

from __future__ import annotations

import json
import re
from base64 import b32encode
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby

import msgspec

from renderers.cache import ContentCache
from renderers.conversation import Conversation, ConversationError, Json
from renderers.results import CallIndex
from renderers.template import deepseek_v4
from renderers.template.chat_template import ChatTemplate
from renderers.template.harmony_types import spelled_out
from renderers.template.preambles import PreambleStyle
from renderers.template.renderer import Dialect
from renderers.template.tools import without_nulls
from renderers.template.typescript import declarations

_V31_RULES = (
    "\nIMPORTANT: ALWAYS adhere to this exact format for tool use:\n<｜tool▁calls▁begin｜>"
    "<｜tool▁call▁begin｜>tool_call_name<｜tool▁sep｜>tool_call_arguments<｜tool▁call▁end｜>"
    "{additional_tool_calls}<｜tool▁calls▁end｜>\n\nWhere:\n"
    "- `tool_call_name` must be an exact match to one of the available tools\n"
    "- `tool_call_arguments` must be valid JSON that strictly follows the tool's Parameters "
    "Schema\n- For multiple tool calls, chain them directly without separators or spaces"
)
_known_kimi_forms: ContentCache[tuple[Json, int]] = ContentCache(16 << 20, lambda entry: entry[1])
_known_harmony_tools: ContentCache[list[Json]] = ContentCache(
    16 << 20, lambda tools: 6 * len(msgspec.json.encode(tools))
)


def _answers(messages: list[Json]) -> Iterator[tuple[int, list[Json], int | None]]:
    """For each result: its index, the calls before it, and the position of its own among them."""
    calls: list[Json] = []
    index = CallIndex(())
    # Assistant messages in a row make one turn, since some clients send one for each call.
    for role, run in groupby(enumerate(messages), lambda each: each[1]["role"]):
        if role == "assistant":
            calls = [call for _, message in run for call in message.get("tool_calls", ())]
            index = CallIndex([call["id"] for call in calls])
        elif role == "tool":
            for at, message in run:
                yield at, calls, index.answer(message["tool_call_id"])


def _kimi_ids(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Give calls ids in K2's own form. It copies those it sees, and goes quiet after others."""
    messages = variables["messages"]
    answers = list(_answers(messages))
    made = (call for message in messages for call in message.get("tool_calls", ()))
    for number, call in enumerate(made):
        call["id"] = f"functions.{call['function']['name']}:{number}"
    for at, calls, position in answers:
        if position is not None:
            messages[at]["tool_call_id"] = calls[position]["id"]


def _kimi_tools(conversation: Conversation, variables: Json, _: ChatTemplate) -> None:
    if conversation.keep_thinking:
        variables.setdefault("preserve_thinking", True)
    tools = variables["tools"]
    if tools:
        forms, _size = _known_kimi_forms.get(tools, lambda: _kimi_forms(tools))
        variables |= forms


def _kimi_forms(tools: list[Json]) -> tuple[Json, int]:
    """The variables that show K2 its tools, and roughly the memory that they take."""
    listed = msgspec.json.encode(tools, order="sorted")
    tools = msgspec.json.decode(listed)
    return {"tools": tools, "tools_ts_str": declarations(tools)}, 6 * len(listed)


def _described(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Give each function a description and parameters, without which these templates fail."""
    for at, tool in enumerate(variables["tools"] or ()):
        variables["tools"][at] = without_nulls(tool, description="", parameters={})


def _harmony_tools(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Rewrite the parameters that gpt-oss's template would show only as `any`."""
    tools = variables["tools"]
    if tools:
        variables["tools"] = _known_harmony_tools.get(tools, lambda: list(map(spelled_out, tools)))


def _named_results(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Name each result. The template would search all turns for its id, and ids may repeat."""
    messages = variables["messages"]
    made = (call for message in messages for call in message.get("tool_calls", ()))
    names = {call["id"]: call["function"]["name"] for call in made}
    for at, calls, position in _answers(messages):
        call_id = messages[at]["tool_call_id"]
        name = (
            names.get(call_id, call_id) if position is None else calls[position]["function"]["name"]
        )
        messages[at].setdefault("name", name or "tool")


def _one_call_each(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Give each call a message of its own, followed by its result, as some templates need."""
    messages = variables["messages"]
    results: dict[int, list[Json]] = {}
    moved = set()
    answered: Counter[int] = Counter()
    for at, calls, matched in list(_answers(messages)):  # While a list lives, its id is its own.
        position = answered[id(calls)] if matched is None else matched
        answered[id(calls)] += 1
        if position < len(calls) - 1:
            results.setdefault(id(calls[position]), []).append(messages[at])
            moved.add(at)
    variables["messages"] = written = []
    for at, message in enumerate(messages):
        if "reasoning_content" in message:
            message["thinking"] = message.pop("reasoning_content")
        if "tool_calls" not in message:
            written += [] if at in moved else [message]
            continue
        if "thinking" in message:
            message["content"] = ""  # The template shows only one of the two.
        for call in message["tool_calls"]:
            written += [message | {"tool_calls": [call]}, *results.get(id(call), ())]
            message = {"role": "assistant", "content": ""}


def _no_results_without_calls(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Refuse a result that follows no calls, which Gemma 4's template would silently leave out."""
    follows_calls = False
    for message in variables["messages"]:
        if message["role"] != "tool":
            follows_calls = "tool_calls" in message
        elif not follows_calls:
            raise ConversationError(
                f"The result for {message['tool_call_id']!r} does not follow its call.",
                "messages",
            )


def _no_empty_content(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Spare calls the empty message that Inkling's template would write before them."""
    for message in variables["messages"]:
        if "tool_calls" in message and not message["content"]:
            message["content"] = None


def _mistral_id(call_id: str) -> str:
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return b32encode(sha256(call_id.encode(errors="surrogatepass")).digest())[:9].decode()


def _mistral_ids(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Give calls and results ids of nine letters and digits. These templates refuse others."""
    for message in variables["messages"]:
        for call in message.get("tool_calls", ()):
            call["id"] = _mistral_id(call["id"])
        if "tool_call_id" in message:
            message["tool_call_id"] = _mistral_id(message["tool_call_id"])


def _parts(content: str | list[Json]) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _thinking_parts(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Pass reasoning as a part of the content, which is the only form that Ministral 3 shows."""
    for message in variables["messages"]:
        if "reasoning_content" in message:
            thinking = {"type": "thinking", "thinking": message.pop("reasoning_content")}
            message["content"] = [thinking, *_parts(message["content"] or [])]


def _no_empty_answers(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Leave out empty assistant messages, which Mistral's newer templates refuse."""
    variables["messages"] = [
        message
        for message in variables["messages"]
        if message["role"] != "assistant" or message["content"] or "tool_calls" in message
    ]


def _alternating(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    """Join a user's texts in a row, as Mistral's own encoder does. Most templates refuse them."""
    messages = variables["messages"]
    variables["messages"] = joined = []
    for is_user, group in groupby(messages, lambda each: each["role"] == "user"):
        run = list(group)
        texts = [message["content"] for message in run]
        if is_user and all(isinstance(text, str) for text in texts):
            run = [run[0] | {"content": "\n\n".join(filter(None, texts))}]
        joined += run


def _tools_in_system_text(_: Conversation, variables: Json, template: ChatTemplate) -> None:
    """Describe the tools in the system message, since DeepSeek V3.1's template ignores them."""
    if not variables["tools"]:
        return
    text = "\n\n## Tools\nYou have access to the following tools:\n"
    for function in (tool["function"] for tool in variables["tools"]):
        parameters = json.dumps(function.get("parameters") or {}, ensure_ascii=False)
        text += f"\n### {function['name']}\nDescription: {function.get('description') or ''}\n"
        text += f"\nParameters: {parameters}\n"
    messages = variables["messages"]
    if not messages or messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": ""})
    text += template.with_stand_ins(_V31_RULES)
    is_list = isinstance(messages[0]["content"], list)
    messages[0]["content"] += [{"type": "text", "text": text}] if is_list else text


PLAIN = Dialect()
SPACED = Dialect(prefill=("<think>\n", "\n</think>\n\n", ""))
KIMI_K2 = Dialect((_kimi_ids, _kimi_tools))
DEEPSEEK_V31 = Dialect((_tools_in_system_text,))
DEEPSEEK_V4 = Dialect(source=deepseek_v4.template_source)
MUSE = Dialect(
    (_described, _named_results),
    prefill=(" to=self<|message|>", "<|eom|><|start|>assistant", " to=user<|message|>"),
    efforts=("low", "medium", "high", "xhigh"),
    may_split_turns=False,  # Glimmer's reference prompts have no content beside calls.
)
GPT_OSS = Dialect(
    (_described, _harmony_tools, _one_call_each),
    prefill=(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant",
        "<|channel|>final<|message|>",
    ),
    preamble=PreambleStyle(
        " to=functions.", "<|channel|>commentary<|message|>", "<|end|><|start|>assistant"
    ),
    may_split_turns=False,  # An answer would end the turn, and its reasoning would be dropped.
)
GEMMA_4 = Dialect(
    (_no_results_without_calls,),
    prefill=("<|channel>thought\n", "\n<channel|>", ""),
    preamble=PreambleStyle("<|tool_call>call:"),
)
# The style does not fit Nemo's list of calls, beside which Mistral's own encoder refuses content.
MISTRAL_WITH_IDS = Dialect((_mistral_ids, _alternating), preamble=PreambleStyle("[TOOL_CALLS]"))
MISTRAL = Dialect((_no_empty_answers, _alternating))
MISTRAL_THINKING = Dialect((_thinking_parts, *MISTRAL.adapt), prefill=("[THINK]", "[/THINK]", ""))
LLAMA_3 = Dialect((_one_call_each,))
MINIMAX_M3 = Dialect(prefill=("<mm:think>", "</mm:think>", ""))
INKLING = Dialect(
    (_named_results, _no_empty_content),
    prefill=("<|content_thinking|>", "<|end_message|><|message_model|>", "<|content_text|>"),
)
