"""Kimi K3's prompt format, XTML. docs/kimi-k3.md describes it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from operator import attrgetter

from renderers.arguments import members
from renderers.cache import cache_salt
from renderers.conversation import (
    Call,
    Channel,
    Conversation,
    ConversationError,
    Image,
    Json,
    Message,
    Tool,
    escape_attribute,
)
from renderers.prompt import Block, Encoded, Prompt, PromptEncoder, Recipe
from renderers.results import CallIndex, in_call_order

# The model was trained on these exact words.
_TOOLS = "# Tools\nHere are the available tools, described in JSONSchema.\n\n"
_NEW_TOOLS = (
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\n"
    "Here are the specs for the extended tools.\n\n"
)
_EFFORT = (
    "`thinking_effort` guides on how much to think in your thinking channel (not including the "
    "response channel), supported values include `low`, `medium`, `high`, and `max`.\n"
    "Now the system is invoked with `thinking_effort={}`."
)
_TOOL_CHOICES = {
    "required": "The system is invoked with `tool_choice=required`.\n"
    "You MUST call tools in the next message.",
    "none": "The system is invoked with `tool_choice=none`.\n"
    "You MUST NOT call any tools in the next message.",
}
_FORMAT = (
    "The system is invoked with `response_format={}`.\nYour response must be raw JSON data "
    "without markdown code blocks (```json) or any additional formatting."
)
_SCHEMA = "\nThe JSON data must match the following schema:\n"

_EFFORTS = {
    "minimal": "low",
    "low": "low",
    "medium": "high",
    "high": "high",
    "xhigh": "max",
    "max": "max",
}
EFFORT_LEVELS = tuple(dict.fromkeys(_EFFORTS.values()))
DEFAULT_EFFORT = "max"
_DYNAMIC_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,255}")
_SHORT_TAG = 128  # Characters in its attributes.
_Parts = Sequence[int | str]
_Content = Callable[[Message], _Parts]
_role = attrgetter("role")
_texts: _Content = attrgetter("parts")  # For a message that is known to have no image.


class KimiK3Renderer:
    """Renders conversations for Kimi K3, which has no chat template."""

    def __init__(self, encoder: PromptEncoder) -> None:
        self._encoder = encoder
        self._open_id, self._close_id, self._sep_id, end_id = map(
            encoder.tokenizer.control, ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>")
        )
        self._short_tag = lru_cache(4096)(lambda _salt, tag, **given: self._tag(tag, **given))
        self._close = cache(lambda tag: encoder.encode((self._close_id, tag, self._sep_id)))
        self._end = encoder.encode((self._close("message"), end_id))

    def render(self, conversation: Conversation) -> Prompt:
        _check_dynamic_tools(conversation)
        thinking = conversation.thinking is not False
        history = conversation.messages
        last = Message("assistant")
        if conversation.prefill:
            last = history[-1]
            history = history[:-1]
        answering = not thinking or any(last.parts)

        blocks: list[Block | Recipe] = []
        images: list[Image] = []
        content = partial(self._with_slots, images) if conversation.images else _texts
        if conversation.tools:
            blocks.append(self._declared(_TOOLS, conversation.tools))
        if thinking:
            effort = conversation.effort_among(_EFFORTS) or DEFAULT_EFFORT
            blocks.append(self._directive("thinking-effort", _EFFORT.format(effort)))
        blocks += self._history(history, thinking, content)
        body = _TOOL_CHOICES.get(conversation.tool_choice)
        if body:
            blocks.append(self._directive("tool-choice", body))
        form = conversation.response_format
        if form is not None:
            body = _FORMAT.format("json_object" if form.schema is None else "json_schema")
            body += "" if form.schema is None else _SCHEMA + _fenced(form.schema)
            blocks.append(self._directive("response-format", body))
        if not conversation.add_generation_prompt:
            return self._encoder.prompt(blocks, Channel.UNDECIDED, images)
        # Unlike a past turn, a prefilled answer with no reasoning has no empty think element.
        thinks = thinking and bool(last.reasoning or not answering)
        blocks.append(
            self._open_message(last.name, last.reasoning, _texts(last), thinks, answering)
        )
        channel = Channel.CONTENT if answering else Channel.REASONING
        return self._encoder.prompt(blocks, channel, images)

    def _history(
        self, messages: Sequence[Message], thinking: bool, content: _Content
    ) -> Iterator[Recipe]:
        calls: Sequence[Call] = ()
        index = None
        answered = 0
        for role, group in groupby(messages, _role):
            if role == "tool":
                results = list(group)
                if len(results) == 1 and calls and results[0].call_id == calls[0].id:
                    named: Iterable[tuple[str, Message]] = [(calls[0].name, results[0])]
                else:
                    index = index or CallIndex([call.id for call in calls])
                    named = _name_results(results, calls, index, answered)
                for name, result in named:
                    answered += 1
                    yield Recipe(self._result, (name, answered, content(result)))
                continue
            for message in group:
                if role == "assistant":
                    calls = message.calls
                    index = None
                    answered = 0
                    made = [(call.name, call.arguments) for call in calls]
                    said = message.name, message.reasoning, message.parts
                    yield Recipe(self._closed_message, (*said, made, thinking))
                elif message.tools:
                    yield self._declared(_NEW_TOOLS, message.tools)
                else:
                    yield Recipe(self._message, (message.role, message.name, content(message)))

    def _with_slots(self, images: list[Image], message: Message) -> _Parts:
        """A message's parts, with a slot for each image. `images` gains them in prompt order."""
        images += message.images
        slot = self._encoder.tokenizer.control("<|media_pad|>")
        return [part if isinstance(part, str) else slot for part in message.parts]

    def _message(self, role: str, name: str, parts: _Parts) -> Block:
        return (self._header(role, name), *parts, self._end)

    def _result(self, tool: str, index: int, parts: _Parts) -> Block:
        return (self._open("message", role="tool", tool=tool, index=str(index)), *parts, self._end)

    def _open_message(
        self, name: str, reasoning: str, parts: _Parts, thinking: bool, answering: bool
    ) -> Block:
        """An assistant message up to where the model would go on."""
        block: Block = (self._header("assistant", name),)
        if thinking:
            block += (self._open("think"), reasoning)
        if thinking and answering:
            block += (self._close("think"),)
        if answering:
            block += (self._open("response"), *parts)
        return block

    def _closed_message(
        self,
        name: str,
        reasoning: str,
        parts: _Parts,
        calls: Sequence[tuple[str, str | Json]],
        thinking: bool,
    ) -> Block:
        block = [
            *self._open_message(name, reasoning, parts, thinking, True),
            self._close("response"),
        ]
        if calls:
            block.append(self._open("tools"))
            for index, (tool, arguments) in enumerate(calls, 1):
                block.append(self._open("call", tool=tool, index=str(index)))
                for child in self._arguments(arguments):
                    block += child
                block.append(self._close("call"))
            block.append(self._close("tools"))
        return (*block, self._end)

    def _arguments(self, arguments: str | Json) -> Iterator[Block]:
        found = members(arguments)
        if found is None:
            yield self._open("json", type="object"), str(arguments), self._close("json")
        for key, kind, text in found or ():
            yield self._open("argument", key=key, type=kind), text, self._close("argument")

    def _declared(self, preamble: str, tools: Sequence[Tool]) -> Recipe:
        return Recipe(self._declaration, (preamble, [tool.declaration for tool in tools]))

    def _declaration(self, preamble: str, declarations: list[Json]) -> Block:
        return self._directive("tool-declare", preamble + _fenced(declarations))

    def _directive(self, kind: str, body: str) -> Block:
        return self._open("message", role="system", type=kind), body, self._end

    def _header(self, role: str, name: str) -> Encoded:
        if name:
            return self._open("message", role=role, name=name)
        return self._open("message", role=role)

    def _open(self, tag: str, **attributes: str) -> Encoded:
        if attributes and len("".join(attributes.values())) > _SHORT_TAG:
            return self._tag(tag, **attributes)  # The cache of tags counts no bytes.
        return self._short_tag(cache_salt.get(), tag, **attributes)

    def _tag(self, tag: str, **attributes: str) -> Encoded:
        block: Block = (self._open_id, tag)
        for name, value in attributes.items():
            block += (f" {name}", '="', escape_attribute(value), '"')
        return self._encoder.encode((*block, self._sep_id))


def _fenced(value: object) -> str:
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    return f"```json\n{text}\n```"


def _name_results(
    results: list[Message], calls: Sequence[Call], index: CallIndex, answered: int
) -> Iterator[tuple[str, Message]]:
    """A run of results in the order that the prompt shows, each with its function's name.

    The model never sees call ids. As in Moonshot's encoder, a repeated id means its first call,
    and the run stays as it was sent unless every id in it is known.
    """
    positions = {}
    for at, result in enumerate(results):
        if result.call_id in index.waiting:
            positions[at] = index.waiting[result.call_id]
    if len(positions) == len(results):
        for at in in_call_order(positions):
            yield calls[positions[at]].name, results[at]
        return
    for position, result in enumerate(results, answered):
        if not result.name and position >= len(calls):
            raise ConversationError(
                f"The result for {result.call_id!r} answers no call of the assistant message "
                "before it. Send that message too, or give the result a name.",
                "messages",
            )
        yield result.name or calls[position].name, result


def _check_dynamic_tools(conversation: Conversation) -> None:
    names = {tool.name for tool in conversation.tools}
    for tool in conversation.declared_tools()[len(conversation.tools) :]:
        if tool.declaration.get("type") != "function" or not _DYNAMIC_NAME.fullmatch(tool.name):
            raise ConversationError(
                f"The tool {tool.name!r} in a system message must have type 'function' and a "
                f"name that matches {_DYNAMIC_NAME.pattern}.",
                "messages",
            )
        if tool.name in names:
            raise ConversationError(f"The tool {tool.name!r} is declared twice.", "messages")
        names.add(tool.name)
