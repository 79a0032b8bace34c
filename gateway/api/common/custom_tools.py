"""OpenAI's custom tools, which take text. The model sees a function with one string argument."""

from __future__ import annotations

import re
from collections.abc import Collection

from msgspec.structs import replace

from gateway.api.common.blocks import unparsed
from gateway.api.common.history import function_tool
from parsers.events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text
from parsers.schema.patterns import searcher
from renderers.arguments import members
from renderers.conversation import Call, Json, Tool

# In a tool's regex these know every letter, but in a schema's pattern only those of ASCII.
_WORD = re.compile(r"\\[wWbB]")


def custom_tool(name: str, description: str | None, syntax: Json | None) -> Tool:
    text: Json = {"type": "string"}
    if syntax and syntax.get("definition"):
        text["description"] = (
            f"Text in this {syntax.get('syntax')} grammar:\n{syntax['definition']}"
        )
    tool = function_tool(name, description or "", _taking(text), None)
    if syntax and syntax.get("syntax") == "regex" and syntax.get("definition"):
        pattern = f"^(?:{syntax['definition']})$"
        if searcher(syntax["definition"]) and searcher(pattern) and not _WORD.search(pattern):
            return replace(tool, parameters=_taking(text | {"pattern": pattern}), strict=True)
    return tool


def _taking(text: Json) -> Json:
    return {"type": "object", "properties": {"input": text}, "required": ["input"]}


class _CustomToolCall(Call, frozen=True):
    """A past call that the client sent as text."""


def custom_tool_call(call_id: str, name: str, text: str) -> Call:
    return _CustomToolCall(call_id, name, {"input": text})


def to_client_form(generated: Call, received: Call) -> Call:
    """A generated call, with its arguments as they were given to the client that sent it back."""
    text = str(generated.arguments)
    if isinstance(received, _CustomToolCall):
        return custom_tool_call(generated.id, generated.name, unwrapped(text))
    return (
        replace(generated, arguments=unparsed(text))
        if received.arguments == unparsed(text)
        else generated
    )


def unwrapped(arguments: str) -> str:
    """The text in a custom call's arguments, even if they were cut or use another key."""
    found = next(filter(None, (members(arguments + end) for end in ("", "}", '"}'))), [])
    texts = {member.key: member.text for member in found}
    if "input" in texts or len(texts) == 1:
        return texts.get("input", found[0].text)
    return "" if arguments == "{}" else arguments


class CustomToolUnwrapper:
    """Holds each custom call's arguments, and gives its text in their place."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._index: int | None = None
        self._held: list[str] = []

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, CallStart) and event.name in self._names:
                self._index = event.index
            elif self._index is not None and isinstance(event, CallArguments):
                self._held.append(event.text)
                continue
            elif self._index is not None and isinstance(event, CallEnd | Finish | Text | Reasoning):
                passed.append(CallArguments(self._index, unwrapped("".join(self._held))))
                self._index = None
                self._held = []
            passed.append(event)
        return passed
