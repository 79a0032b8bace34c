"""A function's parameters, for formats that write each argument in a frame of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from parsers.grammar import (
    Constant,
    FreeText,
    JsonValue,
    Node,
    Repeat,
    choice,
    series,
)
from parsers.patterns import raw_string
from parsers.schema import Schema, SchemaError, properties
from renderers.conversation import ConversationError, Json, ResponseFormat, Tool

T = TypeVar("T")
VALUE_TYPES = ("string", "number", "boolean", "null", "object", "array")
_LONGEST_KEY = 256  # The regex for "any other key" grows with the square of this.
_NO_PARAMETERS: Json = {"type": "object", "additionalProperties": False}


class Value(NamedTuple):
    """One form that an argument may take. A string is written bare, all else as JSON."""

    type: str
    body: Node


Frame = Callable[[str | list[str], Value], Node]
"""Frames a value under its key or, given a list of keys, under any other key."""


def enforce(tool: Tool, build: Callable[[Schema], T]) -> T | None:
    """What `build` makes of the tool's schema; None if it fails and the tool is not strict."""
    root = _NO_PARAMETERS if tool.parameters is None else tool.parameters
    try:
        return build(Schema(root, tool.strict))
    except SchemaError as error:
        if tool.strict:
            raise _refusal(f"the function {tool.name!r}", error, "tools") from None
        return None


def json_answer(form: ResponseFormat) -> Node:
    if form.schema is not None:
        try:
            return JsonValue(Schema(form.schema, form.strict).portable(form.schema))
        except SchemaError as error:
            if form.strict:
                raise _refusal(f"the format {form.name!r}", error, "response_format") from None
    return JsonValue({"type": "object"})


def _refusal(subject: str, error: SchemaError, param: str) -> ConversationError:
    message = f"The strict schema of {subject} cannot be enforced: {error}."
    return ConversationError(f"{message} Change it, or send strict: false.", param)


class FramedArguments:
    """Builds the grammar of a call's arguments: one slot for each property, in schema order."""

    def __init__(self, text: FreeText, frame: Frame) -> None:
        self._text = text
        self._frame = frame

    def __call__(self, schema: Schema) -> Node:
        shapes = [b for b in schema.branches(schema.root) if b.get("type", "object") == "object"]
        if not shapes or any("enum" in shape for shape in shapes):
            raise SchemaError("it does not describe an object's properties")
        return choice(self._object(schema, shape) for shape in shapes)

    def _object(self, schema: Schema, shape: Json) -> Node:
        named = properties(shape)
        required = set(shape.get("required", ()))
        slots = []
        for key, part in named.items():
            if forms := [self._frame(key, value) for value in self._values(schema, part)]:
                slots.append(choice(forms) if key in required else Repeat(choice(forms), "?"))
            elif key in required:
                raise SchemaError(f"the required property {key!r} allows no value")
        # As in xgrammar's JSON, an object that names its properties is closed unless it says not.
        others = self._values(schema, shape.get("additionalProperties", not named))
        if others and "patternProperties" not in shape:
            taken = list(shape.get("properties", {}) | named)
            if any(len(key) > _LONGEST_KEY for key in taken):
                raise SchemaError(f"a property's name is over {_LONGEST_KEY} characters long")
            slots.append(Repeat(choice(self._frame(taken, value) for value in others), "*"))
        return series(*slots)

    def _values(self, schema: Schema, node: Json | bool) -> list[Value]:
        values = []
        for branch in schema.branches(node):
            for kind in [branch["type"]] if "type" in branch else VALUE_TYPES:
                if kind != "string":
                    body: Node = JsonValue(schema.portable(branch | {"type": kind}))
                elif "enum" in branch:
                    body = choice(Constant(text) for text in branch["enum"])
                else:
                    body = raw_string(branch, self._text)
                values.append(Value("number" if kind == "integer" else kind, body))
        return values
