"""Grammars for Kimi K3's replies. Markers are named by id, so none can be merely spelled."""

from __future__ import annotations

from parsers.grammar import (
    Constant,
    FreeText,
    Grammar,
    Node,
    Regex,
    Repeat,
    Token,
    choice,
    series,
)
from parsers.patterns import any_name_but
from parsers.signature import VALUE_TYPES, FramedArguments, Value, enforce, json_answer
from renderers.conversation import Channel, Conversation, Tool
from renderers.tokenizer import Tokenizer


class KimiK3Grammars:
    def __init__(self, tokenizer: Tokenizer, stop_ids: tuple[int, ...]) -> None:
        markers = tuple(map(tokenizer.control, ("<|open|>", "<|close|>", "<|sep|>")))
        self._open_id, self._close_id, self._sep_id = map(Token, markers)
        self._text = FreeText(tuple(sorted(stop_ids + markers)))
        self._slots = FramedArguments(self._text, self._argument)
        header = Regex(f'argument key="[^"<]*" type="({"|".join(VALUE_TYPES)})"')
        self._any_arguments = Repeat(self._element(header, self._text, "argument"), "*")

    def build(self, conversation: Conversation, channel: Channel) -> Grammar | None:
        tools, forced = conversation.callable_tools(), conversation.forces_call
        form = conversation.response_format
        if forced or (conversation.prefill and any(conversation.messages[-1].parts)):
            form = None  # After prefilled content, a JSON grammar would start a second value.
        restricted = any(tool.strict for tool in tools) or not conversation.parallel_calls
        binding = forced or form is not None or bool(tools and restricted)
        if not binding and conversation.tool_choice != "none":
            return None

        end = self._close("response")
        calls, json_tools = self._calls(conversation, tools) if tools else (None, frozenset[str]())
        if forced:
            body = series(end, calls)
        elif form is None:
            body = series(self._text, end, calls and Repeat(calls, "?"))
        else:
            body = series(json_answer(form), end)
            body = choice((body, series(end, calls))) if calls else body

        reasoning = None
        if channel is Channel.REASONING:
            reasoning = series(self._text, self._close("think"))
            body = series(self._open(Constant("response")), body)
        answer = series(body, self._close("message"))
        alphabet = (self._text, self._close_id, self._sep_id, self._open_id)
        return Grammar(reasoning, answer, alphabet, binding, form is not None, json_tools)

    def _calls(self, conversation: Conversation, tools: list[Tool]) -> tuple[Node, frozenset[str]]:
        calls, enforced = {}, set()
        for tool in tools:
            if tool.name in calls:
                continue
            slots = enforce(tool, self._slots) if tool.strict or conversation.forces_call else None
            if slots is not None:
                enforced.add(tool.name)
            name = Constant(f'call tool="{_escape(tool.name)}" index="')
            header = series(name, Regex("[1-9][0-9]*"), Constant('"'))
            calls[tool.name] = self._element(header, slots or self._any_arguments, "call")
        body = choice(calls.values())
        if conversation.parallel_calls and conversation.tool_choice != "named":
            body = Repeat(body, "+")
        return self._element(Constant("tools"), body, "tools"), frozenset(enforced)

    def _argument(self, key: str | list[str], value: Value) -> Node:
        header: Node
        if isinstance(key, str):
            header = Constant(f'argument key="{_escape(key)}" type="{value.type}"')
        else:
            other = any_name_but(map(_escape, key), barred='"<')
            header = Regex(f'argument key="{other}" type="{value.type}"')
        return self._element(header, value.body, "argument")

    def _element(self, header: Node, body: Node, tag: str) -> Node:
        return series(self._open(header), body, self._close(tag))

    def _open(self, header: Node) -> Node:
        return series(self._open_id, header, self._sep_id)

    def _close(self, tag: str) -> Node:
        return series(self._close_id, Constant(tag), self._sep_id)


def _escape(value: str) -> str:
    return value.replace("&", "&amp;").replace('"', "&quot;")
