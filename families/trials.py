"""Has a chat template write trial turns, and checks that a format reads them back."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from families.family import Family
from families.files import ModelFiles
from parsers.base import OutputFormat
from parsers.markers import written_ids
from parsers.turn import Turn
from renderers.conversation import (
    Call,
    Channel,
    Conversation,
    ConversationError,
    Json,
    Message,
    Tool,
)
from renderers.prompt import PromptEncoder
from renderers.template.chat_template import ChatTemplate
from renderers.template.renderer import Dialect, TemplateRenderer

QUESTION = "Quokka"
REASONING = "Rhubarb"
CONTENT = "Cobalt"
MARKER = r"(?:⟦[^⟧]+⟧|<[^<>\s]+>|\[/?[A-Z_]+\])"
"""The pattern of a control token, or of a tag that is text."""

_TYPES = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
_UNIT = re.compile(f"{MARKER}|.", re.DOTALL)
# Some templates show reasoning only at an effort that is not their default.
_THINKING_ARGUMENTS: tuple[Json, ...] = ({}, {"reasoning_effort": "high"})
# Some templates demand ids of nine letters and digits.
_PROOF_CALLS = (
    Call("proof0001", "find_ibis", {"note": ' a "wry" one ', "poem": "a\nb\n", "zip": "90210"}),
    Call("proof0002", "feed_newt", {"all": True, "by": {"n": 1}, "count": 3, "kinds": ["x", 2]}),
    Call("proof0003", "wake_vole", {}),
)


class WrittenTurn(NamedTuple):
    """An assistant's turn as a template writes it. In the texts, ⟦x⟧ is the control token x."""

    asked: Conversation
    message: Message
    prompt: str  # What follows the user's words in the generation prompt.
    text: str  # The model's part, without its stop token.
    follows_prompt: bool  # False if the turn lacks the prompt's end, such as a think opener.


class Trials:
    """One model's template, with the renderers and output formats that are tried on it."""

    def __init__(self, files: ModelFiles, encoder: PromptEncoder) -> None:
        self.files = files
        self.tokenizer = encoder.tokenizer
        self._encoder = encoder
        self._stops = [f"⟦{self.tokenizer.controls[t]}⟧" for t in files.stop_ids(self.tokenizer)]
        self._templates: dict[str, ChatTemplate] = {}
        self._renderers: list[tuple[Dialect, TemplateRenderer]] = []
        self._outputs: list[tuple[object, OutputFormat]] = []

    def source(self, dialect: Dialect) -> str:
        """The model's template, or else the dialect's own. It is empty if there is neither."""
        return self.files.template or (dialect.source(self.files.folder) if dialect.source else "")

    def renderer(self, dialect: Dialect) -> TemplateRenderer:
        """The template's renderer. Raises ValueError if it cannot serve a chat in this dialect."""
        for known, renderer in self._renderers:
            if known == dialect:
                return renderer
        source = self.source(dialect)
        if not source:
            raise ValueError("it has no chat template, so give one with --chat-template")
        if source not in self._templates:
            self._templates[source] = ChatTemplate(source, self.tokenizer, self.files.named_tokens)
        renderer = TemplateRenderer(self._encoder, self._templates[source], dialect)
        self._renderers.append((dialect, renderer))
        return renderer

    def output(self, family: Family) -> OutputFormat:
        """The family's output format. Raises ValueError if the vocabulary lacks its tokens."""
        key = family.unified_parser or (family.think, family.calls)
        for known, output in self._outputs:
            if known == key:
                return output
        output = family.output(self.files, self.tokenizer)
        self._outputs.append((key, output))
        return output

    def answer(self, dialect: Dialect) -> WrittenTurn | None:
        """A turn of content alone, if the template writes past turns as the model would.

        One that puts other text before the content is only keeping a transcript.
        """
        turn = self.write(dialect, content=CONTENT)
        if not turn or CONTENT not in turn.text:
            return None
        lead = turn.text.partition(CONTENT)[0].strip()
        return turn if not lead or re.search(rf"{MARKER}\Z", lead) else None

    def reasoning(self, dialect: Dialect) -> WrittenTurn | None:
        """A turn with reasoning and content, if the template writes one."""
        for arguments in _THINKING_ARGUMENTS:
            turn = self._write(dialect, _message(REASONING, CONTENT, ()), arguments)
            if turn and REASONING in turn.text:
                return turn
        return None

    def any_reasoning(self, dialect: Dialect) -> WrittenTurn | None:
        """The same, even if the template keeps reasoning only beside calls.

        Content then takes the place of all that follows the first marker after the reasoning.
        """
        turn = self.reasoning(dialect)
        if turn:
            return turn
        turn = self._write(dialect, _message(REASONING, "", _PROOF_CALLS[:1]), {})
        thought = re.match(rf"(?s).*?{REASONING}\s*{MARKER}\s*", turn.text) if turn else None
        return turn._replace(text=thought[0] + CONTENT) if turn and thought else None

    def calls(self, dialect: Dialect) -> WrittenTurn | None:
        """A turn with calls whose values are easy to misread, if the template writes one."""
        for calls in (_PROOF_CALLS, _PROOF_CALLS[:1]):
            turn = self.write(dialect, calls=calls)
            if not turn or calls[0].name not in turn.text:
                continue
            trimmed = self.write(dialect, calls=[_trimmed(call) for call in calls])
            if trimmed and trimmed.text == turn.text:  # The template itself trims strings.
                turn = trimmed
            # Some templates give each call a turn of its own.
            shown = [call for call in turn.message.calls if call.name in turn.text]
            return turn._replace(message=replace(turn.message, calls=shown))
        return None

    def write(
        self, dialect: Dialect, content: str = "", calls: Sequence[Call] = (), reasoning: str = ""
    ) -> WrittenTurn | None:
        """A turn, which is given reasoning if the template demands some. None if it is refused."""
        plain = _message(reasoning, content, calls)
        return (
            self._write(dialect, plain, {})
            or self._write(dialect, _message(REASONING, content, calls), {})
            or self._write(dialect, plain, {"thinking": False})
        )

    def read(self, family: Family, turn: WrittenTurn) -> Turn:
        """What the family's parser makes of a turn."""
        assert isinstance(family.prompt, Dialect)
        output = self.output(family)
        channel = Channel.UNDECIDED
        if turn.follows_prompt:
            channel = self.renderer(family.prompt).render(turn.asked).channel
        parser = output.parser(turn.asked, channel)
        ids = [*written_ids(self.tokenizer, turn.text), *output.stop_ids[:1]]
        return Turn(parser.feed(ids) + parser.finish())

    def reads_prose(self, family: Family, turn: WrittenTurn) -> bool:
        """Whether the family's parser gives back a turn's reasoning and content."""
        read = self.read(family, turn)
        reasoning = REASONING if REASONING in turn.text else ""
        content = CONTENT if CONTENT in turn.text else ""
        return (read.reasoning.strip(), read.content.strip()) == (reasoning, content)

    def reads_calls(
        self, family: Family, turn: WrittenTurn, repairs: Collection[str] | None = None
    ) -> bool:
        """Whether the parser gives back a turn's calls, with no other than these repairs."""
        read = self.read(family, turn)
        if read.finish is None or read.finish.reason != "tool_calls":
            return False
        if repairs is not None and any(kind not in repairs for kind in read.recoveries):
            return False
        found = [(call.name, _canonical(json.loads(str(call.arguments)))) for call in read.calls]
        return found == [(call.name, _canonical(call.arguments)) for call in turn.message.calls]

    def _write(self, dialect: Dialect, message: Message, arguments: Json) -> WrittenTurn | None:
        """The turn up to its stop token, or with none, up to what also ends a plain answer."""
        turn = self._write_whole(dialect, message, arguments)
        if not turn:
            return None
        if message.calls and message.calls[0].name not in turn.text:
            # Some templates take a last turn for a prefill, and leave its calls out.
            results = [Message("tool", ["Done."], call_id=call.id) for call in message.calls]
            followed = self._write_whole(dialect, message, arguments, results)
            if followed and any(stop in followed.text for stop in self._stops):
                turn = followed
        ends = [turn.text.index(stop) for stop in self._stops if stop in turn.text]
        if ends:
            return turn._replace(text=turn.text[: min(ends)])
        answer = self._write_whole(dialect, _message("", CONTENT, ()), arguments)
        ending = answer.text.partition(CONTENT)[2] if answer else ""
        return turn._replace(text=turn.text.removesuffix(ending))

    def _write_whole(
        self, dialect: Dialect, message: Message, arguments: Json, results: Sequence[Message] = ()
    ) -> WrittenTurn | None:
        question = Message("user", [QUESTION])
        tools = [_tool(call) for call in {call.name: call for call in message.calls}.values()]
        thinking = arguments.get("thinking", True)
        asked = Conversation([question], tools, thinking=thinking, template_arguments=arguments)
        answered = replace(asked, messages=[question, message, *results])
        renderer = self.renderer(dialect)
        try:
            prompt = self._marked(renderer.segments(asked, add_generation_prompt=True))
            whole = self._marked(renderer.segments(answered, add_generation_prompt=False))
        except ConversationError:
            return None
        shared = "".join(common_start(_UNIT.findall(prompt), _UNIT.findall(whole)))
        text = whole.removeprefix(shared)
        follows_prompt = not prompt.removeprefix(shared).strip()
        if not follows_prompt and text.lstrip().startswith(REASONING):
            # The prompt closes an empty think block, whose opener the turn shares.
            opener = re.search(rf"{MARKER}\s*\Z", shared)
            text = opener[0] + text if opener else text
        return WrittenTurn(asked, message, prompt, text, follows_prompt)

    def _marked(self, segments: Sequence[int | str]) -> str:
        """What follows the user's words."""
        controls = self.tokenizer.controls
        text = "".join(
            each if isinstance(each, str) else f"⟦{controls[each]}⟧" for each in segments
        )
        return text.rpartition(QUESTION)[2]


def common_start(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The pieces with which both texts begin."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return [piece for piece, _ in pairs]


def _message(reasoning: str, content: str, calls: Sequence[Call]) -> Message:
    return Message("assistant", [content] if content else [], reasoning=reasoning, calls=calls)


def _tool(call: Call) -> Tool:
    assert isinstance(call.arguments, dict)
    properties = {
        key: {"type": _TYPES[type(value)], "description": "A value."}
        for key, value in call.arguments.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": call.name, "description": "A function.", "parameters": schema}
    return Tool(call.name, {"type": "function", "function": function}, schema)


def _trimmed(call: Call) -> Call:
    assert isinstance(call.arguments, dict)
    values = {k: v.strip() if isinstance(v, str) else v for k, v in call.arguments.items()}
    return replace(call, arguments=values)


def _canonical(arguments: object) -> str:
    return json.dumps(arguments, sort_keys=True)
