"""A conversation, in no API's and no model's terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, Literal, TypeVar

from msgspec import Struct

Json = dict[str, Any]
THINK_TAGS = ("<think>", "</think>")
Role = Literal["system", "user", "assistant", "tool"]
ToolChoice = Literal["auto", "none", "required", "named"]
_Level = TypeVar("_Level")


_JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", dict: "object"}


def json_type(value: object) -> str:
    """A parsed value's type, in JSON's words."""
    return "null" if value is None else _JSON_TYPES.get(type(value), "array")


def escape_attribute(value: str) -> str:
    """A text as the quoted value of a tag's attribute."""
    return value.replace("&", "&amp;").replace('"', "&quot;")


class ConversationError(ValueError):
    """The conversation cannot be served as it is. `param` names the part to change."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ConversationTooLongError(ConversationError):
    """Rendering the conversation takes too much work. A shorter one may be served."""


class Channel(Enum):
    """Where the model's free text goes."""

    REASONING = "reasoning"
    CONTENT = "content"
    UNDECIDED = "undecided"  # The prompt ends at the start of the turn, and the model chooses.


class Tool(Struct, frozen=True):
    """A function on offer. Prompts show `declaration`, which is the client's object as sent."""

    name: str
    declaration: Json
    parameters: Json | None = None
    strict: bool = False


class Call(Struct, frozen=True, gc=False):
    """A call that the model made. `arguments` should be a JSON object, but need not be."""

    id: str
    name: str
    arguments: str | Json = ""


class Image(Struct, frozen=True):
    """An image in a message."""

    url: str
    param: str  # Where the request has it, for error messages.
    size: tuple[int, int] | None = None  # Width and height, once it has been read.


Part = str | Image


def paragraphs(groups: Iterable[Sequence[Part]]) -> list[Part]:
    """The groups' parts, with a blank line between one group and the next.

    The line makes one part with the texts beside it, since some templates trim each part.
    """
    runs: list[list[str] | Image] = []
    for number, group in enumerate(groups):
        for at, part in enumerate(["\n\n", *group] if number else group):
            touches_line = number > 0 and at <= 1
            if isinstance(part, Image):
                runs.append(part)
            elif touches_line and runs and isinstance(runs[-1], list):
                runs[-1].append(part)
            else:
                runs.append([part])
    return [run if isinstance(run, Image) else "".join(run) for run in runs]


class Message(Struct, frozen=True, gc=False):
    """One message of a conversation: from the system, the user, the assistant or a tool."""

    role: Role
    parts: Sequence[Part] = ()  # Only a user's message and a result may have images.
    name: str = ""
    reasoning: str = ""  # On an assistant's message, as are `calls`.
    calls: Sequence[Call] = ()
    call_id: str = ""  # On a result: the call that it answers.
    tools: Sequence[Tool] = ()  # On a system message: functions declared from here on.
    sampled_ids: str = ""  # On an assistant's message, from `renderers.sampled.packing.pack`.

    @property
    def text(self) -> str:
        return "".join([part for part in self.parts if isinstance(part, str)])

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


class ResponseFormat(Struct, frozen=True):
    """What the answer must be.

    That is one of `choices`, a text that matches `regex` or `ebnf`, a JSON value that follows
    `schema` or, with none of these, any JSON object.
    """

    schema: Json | None = None
    name: str = ""
    strict: bool = True
    one_line: bool = False  # Drop the line breaks and tabs between its parts.
    choices: Sequence[str] = ()
    regex: str | None = None
    ebnf: str | None = None
    param: str = "response_format"  # The request's field that asked for it.
    description: str | None = None

    @property
    def described_schema(self) -> Json | None:
        """The schema, with the format's description ahead of its own."""
        if self.schema is None or not self.description:
            return self.schema
        own = self.schema.get("description")
        adds_more = own and own != self.description
        both = f"{self.description}\n{own}" if adds_more else self.description
        return self.schema | {"description": both}

    @property
    def is_json(self) -> bool:
        return not self.choices and self.regex is None and self.ebnf is None

    @property
    def is_in_prompt(self) -> bool:
        """Whether the model is told of it. The engines' own fields only bind what is sampled."""
        return self.param == "response_format"


class Conversation(Struct, frozen=True, dict=True):
    """All that a request tells the model: its messages, its tools and how it should reply."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = "auto"
    named_tool: str = ""  # The function to call when the choice is "named".
    parallel_calls: bool = True
    response_format: ResponseFormat | None = None
    thinking: bool | None = None  # None leaves this, like `effort`, to the format.
    effort: str | None = None
    keep_thinking: bool = False  # Asks a format that would drop old reasoning to keep it.
    template_arguments: Json = {}
    prefill: bool = False  # The last message is an assistant's, and the model continues it.
    add_generation_prompt: bool = True  # If not, the prompt ends where the last message does.
    # Wherever the text has one of these strings, an invisible character breaks it up.
    escaped_placeholders: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.messages:
            raise ConversationError("Send at least one message.", "messages")
        if self.forces_call and not self.callable_tools():
            missing = f"the function {self.named_tool!r}" if self.named_tool else "any function"
            raise ConversationError(
                f"tool_choice forces a call, but tools does not declare {missing}.", "tool_choice"
            )
        form = self.response_format
        if self.forces_call and form and not form.is_in_prompt:
            problem = f"tool_choice forces a call, so there is no answer for {form.param} to bind"
            raise ConversationError(f"{problem}. Send only one of them.", form.param)
        if self.prefill and (self.messages[-1].role != "assistant" or self.messages[-1].calls):
            raise ConversationError(
                "Only a last assistant message without tool calls can be continued.", "messages"
            )

    @property
    def forces_call(self) -> bool:
        return self.tool_choice in ("required", "named")

    @property
    def allows_many_calls(self) -> bool:
        return self.parallel_calls and self.tool_choice != "named"

    def effort_among(self, levels: Mapping[str, _Level]) -> _Level | None:
        """The model's own level for the effort, given a map from clients' words."""
        if self.effort is not None and self.effort not in levels:
            message = f"Unknown effort {self.effort!r}. Use one of {', '.join(levels)}."
            raise ConversationError(message, "reasoning_effort")
        return None if self.effort is None else levels[self.effort]

    @property
    def prefills_content(self) -> bool:
        return self.prefill and any(self.messages[-1].parts)

    @cached_property
    def images(self) -> list[Image]:
        return [part for message in self.messages for part in message.parts if type(part) is Image]

    def declared_tools(self) -> list[Tool]:
        """The request's tools, then those that messages add."""
        return [*self.tools, *self._added_tools]

    @cached_property
    def _added_tools(self) -> list[Tool]:
        return [tool for message in self.messages if message.tools for tool in message.tools]

    def callable_tools(self) -> list[Tool]:
        """The tools that the reply may call."""
        if self.tool_choice == "none":
            return []
        tools = self.declared_tools()
        if self.tool_choice == "named":
            return [tool for tool in tools if tool.name == self.named_tool]
        return tools
