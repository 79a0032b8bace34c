"""Renders conversations through a chat template, whatever the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from renderers.conversation import Channel, Conversation, ConversationError, Json, Message
from renderers.prompt import Prompt, PromptEncoder
from renderers.template.chat_template import ChatTemplate
from renderers.template.messages import fitted_messages, joined_text, template_messages
from renderers.template.preambles import PreambleStyle, render_with_preambles
from renderers.template.thinking import USUAL_LEVELS, ThinkingControls, probe_thinking
from renderers.template.tools import template_tools
from renderers.template.traits import SAMPLE_CHAT, SAMPLE_TOOL_LOOP, Traits, probe_traits

Adapt = Callable[[Conversation, Json, ChatTemplate], None]


@dataclass(frozen=True)
class Dialect:
    """What a family's template needs beyond the usual variables."""

    adapt: Sequence[Adapt] = ()  # Each modifies the variables that it is given.
    # Our own template for the model in a folder, if it ships none.
    source: Callable[[Path], str] | None = None
    # What opens reasoning, closes it and opens content in a prefilled turn.
    prefill: tuple[str, str, str] = ("<think>", "</think>", "")
    efforts: Sequence[str] = USUAL_LEVELS  # The model's levels, if its template takes any word.
    # If the template loses content beside calls, it is written in this style or, failing that and
    # if turns may be split, as an answer of its own.
    preamble: PreambleStyle | None = None
    may_split_turns: bool = True


class TemplateRenderer:
    """Renders conversations through a chat template, whose traits it probes at start-up."""

    def __init__(self, encoder: PromptEncoder, template: ChatTemplate, dialect: Dialect) -> None:
        self._encoder = encoder
        self._template = template
        self._dialect = dialect
        self._think, self._think_end, self._answer = map(template.with_stand_ins, dialect.prefill)
        self._preamble = dialect.preamble and PreambleStyle(
            *map(template.with_stand_ins, dialect.preamble)
        )
        self.thinking = ThinkingControls()
        self.traits = probe_traits(self._text, dialect.may_split_turns)
        self.thinking = probe_thinking(
            self._question, template.names, template.constants, dialect.efforts
        )
        self._check(SAMPLE_CHAT)
        with suppress(ConversationError):  # Not every template takes calls.
            self._check(SAMPLE_TOOL_LOOP)

    def render(self, conversation: Conversation) -> Prompt:
        last = conversation.messages[-1]
        text = self._text(conversation, self.traits)
        ending = text[-200:].rstrip()
        channel = Channel.UNDECIDED
        if ending.endswith(self._think.strip()):
            channel = Channel.REASONING
        elif ending.endswith(self._think_end.strip()) and not self._answer:
            channel = Channel.CONTENT
        if conversation.prefill:
            content = joined_text(last, self.traits)
            if last.reasoning and channel is not Channel.CONTENT:
                text += (self._think if channel is Channel.UNDECIDED else "") + last.reasoning
                channel = Channel.REASONING
            if content:
                text += self._think_end if channel is Channel.REASONING else ""
                text += self._answer + content
                channel = Channel.CONTENT
        # Real control tokens are stand-ins by now, so this changes only clients' text.
        for spelling in conversation.escaped_placeholders:
            text = text.replace(spelling, f"{spelling[0]}\N{WORD JOINER}{spelling[1:]}")
        return self._encoder.prompt(self._template.blocks(text), channel, conversation.images)

    def segments(self, conversation: Conversation, add_generation_prompt: bool) -> list[int | str]:
        """The control tokens and the texts that the template writes, with no prefill."""
        conversation = replace(conversation, add_generation_prompt=add_generation_prompt)
        return self._template.segments(self._text(conversation, self.traits))

    def _check(self, conversation: Conversation) -> None:
        messages = fitted_messages(conversation, self.traits)
        self._template.check(self._variables(conversation, self.traits, messages))

    def _text(self, conversation: Conversation, traits: Traits) -> str:
        messages = fitted_messages(conversation, traits)
        render = partial(self._rendered, conversation, traits)
        if traits.needs_preambles and self._preamble:
            return render_with_preambles(render, messages, traits, self._preamble)
        return render(messages)

    def _rendered(self, conversation: Conversation, traits: Traits, messages: list[Message]) -> str:
        return self._template.render(self._variables(conversation, traits, messages))

    def _question(self, arguments: Json) -> str:
        """The prompt for one question on a fixed day, or nothing if the template refuses."""
        arguments = {"current_date": "2025-01-01"} | arguments
        question = Conversation([Message("user", ["U?"])], template_arguments=arguments)
        try:
            return self._text(question, self.traits)
        except ConversationError:
            return ""

    def _variables(
        self, conversation: Conversation, traits: Traits, messages: list[Message]
    ) -> Json:
        variables: Json = {}
        if conversation.tool_choice == "named":
            function = {"name": conversation.named_tool}
            variables["tool_choice"] = {"type": "function", "function": function}
        elif conversation.tool_choice != "auto":
            variables["tool_choice"] = conversation.tool_choice
        form = conversation.response_format
        if form and form.schema is not None:
            wanted = {"name": form.name, "schema": form.described_schema}
            variables["response_format"] = {"type": "json_schema", "json_schema": wanted}
        elif form:
            variables["response_format"] = {"type": "json_object"}
        variables |= conversation.template_arguments
        self.thinking.apply(conversation, variables)
        variables["messages"] = template_messages(messages, traits)
        variables["tools"] = template_tools(conversation, traits)
        variables["add_generation_prompt"] = conversation.add_generation_prompt
        for adapt in self._dialect.adapt:
            adapt(conversation, variables, self._template)
        return variables
