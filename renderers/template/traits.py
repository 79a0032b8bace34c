"""Finds out what a chat template accepts and shows, by rendering small conversations through it.

Templates differ in ways that no file states, and a model's name is no guide to its template.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from renderers.conversation import (
    Call,
    Conversation,
    ConversationError,
    Message,
    ResponseFormat,
    Role,
    Tool,
)


class Opening(NamedTuple):
    """What a conversation has before its first turn."""

    has_system: bool
    has_tools: bool


@dataclass(frozen=True)
class Traits:
    """What a template accepts and shows. With the defaults, messages reach it as they were sent."""

    takes_first_system: bool = True
    takes_late_system: bool = True
    takes_text_arguments: bool = True
    takes_parts_from: frozenset[Role] = frozenset()  # Their content may be a list of texts.
    needs_user: bool = False
    needs_user_after: frozenset[Opening] = frozenset()  # It refuses or misreads another role there.
    needs_alternation: bool = False  # Of user messages and answers, beginning with the user's.
    needs_results_after_calls: bool = False  # With no other message between them.
    needs_properties: bool = False  # Each function must have `parameters`, with `properties`.
    misprints_null: bool = False  # A function's null description would be shown as "None".
    shows_tools: bool = True
    shows_call_ids: bool = True  # Beside both the calls and their results.
    shows_schema: bool = True  # That of a response format.
    shows_system_only_if_user_is_last: bool = False
    # Two ways to keep the content of a turn with calls, if the template would lose it.
    needs_preambles: bool = False  # The gateway writes it into that turn.
    splits_content_from_calls: bool = False  # It becomes an answer of its own.


Render = Callable[[Conversation, Traits], str]

_CALL = Call("probe0001", "probe_tool", '{"a":  1}')  # Some templates demand an id of this shape.
_OTHER_CALL = msgspec.structs.replace(_CALL, id="probe0002")
_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "description": "F?"}}}
_FUNCTION = {"name": _CALL.name, "description": "D?", "parameters": _SCHEMA}
_TOOL = Tool(_CALL.name, {"type": "function", "function": _FUNCTION}, _SCHEMA)
_SYSTEM = Message("system", ["S?"])
_USER = Message("user", ["U?"])
_ANSWER = Message("assistant", ["A?"])
_OPENINGS = [Opening(system, tools) for system in (False, True) for tools in (False, True)]
_ROLES: tuple[Role, ...] = ("system", "user", "assistant", "tool")


def _offering(**fields: object) -> Conversation:
    """A question, with a function that has only a name and these fields."""
    declaration = {"type": "function", "function": {"name": _TOOL.name, **fields}}
    return Conversation([_USER], [Tool(_TOOL.name, declaration)])


def _tool_loop(calls: Sequence[Call], answered: Sequence[Call]) -> Conversation:
    results = [Message("tool", ["R?"], call_id=call.id) for call in answered]
    return Conversation([_USER, Message("assistant", calls=calls), *results], [_TOOL])


SAMPLE_CHAT = Conversation([_SYSTEM, _USER, _ANSWER, _USER])
SAMPLE_TOOL_LOOP = _tool_loop([_CALL], [_CALL])
_LATE_SYSTEM = Conversation([_USER, _ANSWER, _SYSTEM, _USER])
_EXPLAINED_CALL = Message("assistant", ["C?"], reasoning="T?", calls=[_CALL])
_PAST_TOOL_LOOP = Conversation(
    [_USER, _EXPLAINED_CALL, SAMPLE_TOOL_LOOP.messages[-1], _ANSWER, _USER], [_TOOL]
)


def probe_traits(render: Render, may_split_turns: bool) -> Traits:
    """The traits of the template behind `render`. Raises ValueError if it cannot serve a chat."""
    probe = _Probe(render)
    # The other probes rely on these three to give the template messages that it accepts.
    probe.traits = Traits(
        takes_first_system=probe.shows(Conversation([_SYSTEM, _USER]), "S?"),
        takes_late_system=probe.shows(_LATE_SYSTEM, "A?", "S?"),
        takes_text_arguments=probe.takes_text_arguments(),
    )
    if not probe.shows(Conversation([_USER]), "U?"):
        raise ValueError("its chat template does not show a user's message")
    formatted = Conversation([_USER], response_format=ResponseFormat(_SCHEMA, "probe"))
    probe.traits = replace(
        probe.traits,
        takes_parts_from=frozenset(filter(probe.takes_parts_from, _ROLES)),
        needs_user=probe.needs_user(),
        needs_alternation=probe.needs_alternation(),
        needs_results_after_calls=probe.needs_results_after_calls(),
        needs_properties=probe.needs_properties(),
        misprints_null=probe.misprints_null(),
        shows_tools=probe.shows(Conversation([_USER], [_TOOL]), _TOOL.name),
        shows_call_ids=probe.shows_call_ids(),
        shows_schema=probe.shows(formatted, "F?"),
        shows_system_only_if_user_is_last=probe.shows_system_only_if_user_is_last(),
    )
    openings = frozenset(filter(probe.needs_user_after, _OPENINGS))
    probe.traits = replace(probe.traits, needs_user_after=openings)
    return probe.keeping_content_beside_calls(may_split_turns)


class _Probe:
    def __init__(self, render: Render) -> None:
        self.traits = Traits()
        self._render = render

    def shows(self, conversation: Conversation, *texts: str) -> bool:
        """Whether the template writes these texts, in this order."""
        rest = self._text(conversation)
        for text in texts:
            _, found, rest = rest.partition(text)
            if not found:
                return False
        return True

    def takes_text_arguments(self) -> bool:
        """Whether JSON text is shown as it is, and objects have no notation of their own.

        Some templates that write tags for an object fall back on printing any text.
        """
        if not self.shows(SAMPLE_TOOL_LOOP, str(_CALL.arguments)):
            return False
        call = msgspec.structs.replace(_CALL, arguments={"a": 4711})
        text = self._text(_tool_loop([call], [call]), Traits(takes_text_arguments=False))
        return "4711" not in text or bool(re.search(r"""["']a\\?["']:\s*4711""", text))

    def needs_user(self) -> bool:
        """Whether a lone system message is refused, left out, or not followed by a new turn."""
        generation_prompt = self._text(Conversation([_USER])).rpartition("U?")[2]
        text = self._text(Conversation([_SYSTEM]))
        return not ("S?" in text and text.endswith(generation_prompt))

    def needs_user_after(self, opening: Opening) -> bool:
        """Whether an answer in the first turn is refused, or is shown as the user's message."""
        system = [_SYSTEM] if opening.has_system else []
        tools = [_TOOL] if opening.has_tools else []
        from_user = msgspec.structs.replace(_ANSWER, role="user")

        def shows_answer_after(*before: Message) -> bool:
            text = self._text(Conversation([*before, _ANSWER, _USER], tools))
            mistaken = self._text(Conversation([*before, from_user, _USER], tools))
            return "A?" in text and text != mistaken

        return not shows_answer_after(*system) and shows_answer_after(*system, _USER)

    def needs_properties(self) -> bool:
        """Whether a function is refused if it has no parameters, or they have no properties."""
        samples = _offering(description="D?"), _offering(description="D?", parameters={})
        return self.shows(Conversation([_USER], [_TOOL]), "U?") and not all(
            self.shows(sample, "U?") for sample in samples
        )

    def misprints_null(self) -> bool:
        """Whether a null description is shown as Python writes it."""
        with_null = self._text(_offering(description=None, parameters=_SCHEMA))
        without = self._text(_offering(parameters=_SCHEMA))
        return bool(without) and with_null.count("None") > without.count("None")

    def needs_alternation(self) -> bool:
        """Whether two user messages in a row are refused, or two answers are."""
        repeated = ([_USER, _USER], [_USER, _ANSWER, _ANSWER, _USER])
        return not all(self._text(Conversation(messages)) for messages in repeated)

    def needs_results_after_calls(self) -> bool:
        """Whether a result is refused or left out if a user message stands before it."""
        *before, result = SAMPLE_TOOL_LOOP.messages
        interrupted = Conversation([*before, _USER, result], SAMPLE_TOOL_LOOP.tools)
        return self.shows(SAMPLE_TOOL_LOOP, "R?") and not self.shows(interrupted, "R?")

    def shows_system_only_if_user_is_last(self) -> bool:
        """Whether the system message is left out when an answer or a result comes last."""
        endings = ([_USER, _ANSWER], SAMPLE_TOOL_LOOP.messages)
        texts = [self._text(Conversation([_SYSTEM, *ending], [_TOOL])) for ending in endings]
        return any(text and "S?" not in text for text in texts)

    def keeping_content_beside_calls(self, may_split_turns: bool) -> Traits:
        """The traits, changed if that makes a past turn's content appear before its results."""
        choices = [self.traits, replace(self.traits, needs_preambles=True)]
        if may_split_turns:
            choices.append(replace(self.traits, splits_content_from_calls=True))
        for traits in choices:
            if "R?" in self._text(_PAST_TOOL_LOOP, traits).partition("C?")[2]:
                return traits
        return self.traits

    def shows_call_ids(self) -> bool:
        """Whether the prompt changes if two calls swap ids, and also if their results do."""
        calls = [_CALL, _OTHER_CALL]
        swapped = [_tool_loop(calls[::-1], calls), _tool_loop(calls, calls[::-1])]
        return self._text(_tool_loop(calls, calls)) not in map(self._text, swapped)

    def takes_parts_from(self, role: Role) -> bool:
        """Whether two parts are shown as one string would be, apart from what stands between them.

        A result must stay in one piece, or its second part would seem to answer the next call.
        """
        joint = re.compile(r"P\?\s*Q\?" if role == "tool" else r"P\?.*?Q\?", re.DOTALL)
        with_lists = replace(self.traits, takes_parts_from=frozenset([role]))
        for sample in (SAMPLE_CHAT, SAMPLE_TOOL_LOOP, _LATE_SYSTEM):
            messages = [
                msgspec.structs.replace(each, parts=["P?", "Q?"]) if each.role == role else each
                for each in sample.messages
            ]
            parted = Conversation(messages, sample.tools)
            from_strings = joint.sub("PQ?", self._text(parted))
            from_lists = joint.sub("PQ?", self._text(parted, with_lists))
            if from_lists != from_strings:
                return False
        return True

    def _text(self, conversation: Conversation, traits: Traits | None = None) -> str:
        """What the template writes, or nothing if it refuses."""
        try:
            return self._render(conversation, traits or self.traits)
        except ConversationError:
            return ""
