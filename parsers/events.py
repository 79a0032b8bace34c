"""What a parser reports, and the turn that its events fold into.

A call is CallStart, pieces of JSON in CallArguments, then CallEnd. Calls never overlap. One that
was cut, or whose JSON is broken, has no CallEnd. It is the last, and the reply ends as `length`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from renderers.conversation import Call

FinishReason = Literal["stop", "length", "tool_calls"]


class Logprob(NamedTuple):
    """A sampled token, and the likeliest tokens at its place."""

    token: int
    logprob: float
    top: Sequence[tuple[int, float]] = ()


class Reasoning(Struct, gc=False):
    text: str


class Text(Struct, gc=False):
    text: str
    logprobs: Sequence[Logprob] = ()


class CallStart(Struct, gc=False):
    index: int
    id: str
    name: str


class CallArguments(Struct, gc=False):
    index: int
    text: str


class CallEnd(Struct, gc=False):
    index: int


class Recovery(Struct, gc=False):
    """The output was malformed, and the parser repaired it. `kind` never holds model text."""

    kind: str


class Finish(Struct, gc=False):
    reason: FinishReason
    stop_string: str | None = None


Event = Reasoning | Text | CallStart | CallArguments | CallEnd | Recovery | Finish


class Turn:
    """A whole reply: the events of one choice, folded."""

    def __init__(self, events: Iterable[Event]) -> None:
        reasoning, content = [], []
        calls: list[tuple[CallStart, list[str]]] = []
        self.logprobs: list[Logprob] = []
        self.recoveries: list[str] = []
        self.finish: Finish | None = None
        for event in events:
            match event:
                case Reasoning():
                    reasoning.append(event.text)
                case Text():
                    content.append(event.text)
                    self.logprobs += event.logprobs
                case CallArguments():
                    calls[event.index][1].append(event.text)
                case CallStart():
                    calls.append((event, []))
                case Recovery():
                    self.recoveries.append(event.kind)
                case Finish():
                    self.finish = event
        self.reasoning = "".join(reasoning)
        self.content = "".join(content)
        self.calls = [Call(start.id, start.name, "".join(pieces)) for start, pieces in calls]
