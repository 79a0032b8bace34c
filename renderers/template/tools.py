"""Writes a conversation's tools as a template's `tools`, in a form that the template accepts."""

from __future__ import annotations

from renderers.conversation import Conversation, Json
from renderers.template.traits import Traits


def template_tools(conversation: Conversation, traits: Traits) -> list[Json] | None:
    """The declarations as they were sent, unless the template would refuse or garble those."""
    tools = [tool.declaration for tool in conversation.declared_tools()]
    if traits.needs_properties:
        tools = [_with_properties(tool) for tool in tools]
    if traits.misprints_null:
        tools = [without_nulls(tool) for tool in tools]
    return tools or None


def without_nulls(tool: Json, **defaults: object) -> Json:
    """The declaration without its function's null fields, and with defaults for missing ones."""
    given = {key: value for key, value in tool["function"].items() if value is not None}
    return tool | {"function": defaults | given}


def _with_properties(tool: Json) -> Json:
    parameters = tool["function"].get("parameters") or {"type": "object"}
    if parameters.get("properties") is None:
        parameters = parameters | {"properties": {}}
    return tool | {"function": tool["function"] | {"parameters": parameters}}
