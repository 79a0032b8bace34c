"""The validators for what a request declares strict, which check what its grammar cannot."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from parsers.grammar.arguments import parameters_of
from parsers.grammar.constraints import strict_schema_error
from parsers.grammar.text_answers import TextValidator
from parsers.schema.algebra import SchemaError
from parsers.schema.budget import Budget
from parsers.schema.validator import Validator
from renderers.conversation import Conversation, Json, Tool


class Validators(NamedTuple):
    """The validators of one request's strict schemas."""

    calls: dict[str, Validator]  # By the function's name.
    answer: Validator | TextValidator | None

    @property
    def size(self) -> int:
        return sum(each.size for each in (*self.calls.values(), self.answer) if each)


NO_VALIDATORS = Validators({}, None)


def strict_validators(conversation: Conversation) -> Validators:
    """The validators for a reply. Raises ConversationError for a schema that cannot be checked."""
    budget = Budget()

    def validator(schema: Json, subject: str, param: str) -> Validator:
        try:
            return Validator(schema, budget)
        except SchemaError as error:
            raise strict_schema_error(subject, error, param) from None

    calls = {
        name: validator(parameters_of(tool), f"the function {name!r}", "tools")
        for name, tool in _callable_by_name(conversation).items()
        if tool.strict
    }
    form = conversation.response_format
    if form and not form.is_json:
        for_text = TextValidator(form)
        return Validators(calls, for_text if for_text.can_check else None)
    if form is None or form.schema is None or not form.strict or conversation.forces_call:
        return Validators(calls, None)
    return Validators(calls, validator(form.schema, f"the format {form.name!r}", form.param))


def lenient_validators(conversation: Conversation) -> Validators:
    """The validators of the schemas that are not strict, but that a grammar binds the reply to.

    A schema that cannot be checked has none.
    """
    budget = Budget()
    form = conversation.response_format
    if not conversation.forces_call:
        if form and form.schema is not None and not form.strict:
            with suppress(SchemaError):
                return Validators({}, Validator(form.schema, budget))
        return NO_VALIDATORS
    calls = {}
    for name, tool in _callable_by_name(conversation).items():
        if not tool.strict:
            with suppress(SchemaError):
                calls[name] = Validator(parameters_of(tool), budget)
    return Validators(calls, None)


def _callable_by_name(conversation: Conversation) -> dict[str, Tool]:
    return {tool.name: tool for tool in reversed(conversation.callable_tools())}
