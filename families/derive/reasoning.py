"""Derives the markers around reasoning, and the way in which a template takes past reasoning."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from families.trials import CONTENT, MARKER, REASONING, Trials, WrittenTurn
from parsers.formats.think_tags import ThinkStyle
from parsers.markers import Marker, spelled
from renderers.conversation import Conversation, Json
from renderers.template.chat_template import ChatTemplate
from renderers.template.renderer import Dialect

_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_THINK_TAG = re.compile(r"</?((?:\w+[:_])?(?:think|thinking|thought)(?::\w+)?)>|\[/?(THINK)\]")
_LAST_MARKER = re.compile(rf"(?s:.*)(?<!⟦)({MARKER}[^⟦⟧]*)\Z")


def _as_field(name: str, _: Conversation, variables: Json, __: ChatTemplate) -> None:
    for message in variables["messages"]:
        if "reasoning_content" in message:
            message[name] = message.pop("reasoning_content")


def _as_part(_: Conversation, variables: Json, __: ChatTemplate) -> None:
    for message in variables["messages"]:
        if "reasoning_content" in message:
            parts = message["content"] or []
            if isinstance(parts, str):
                parts = [{"type": "text", "text": parts}]
            thought = {"type": "thinking", "thinking": message.pop("reasoning_content")}
            message["content"] = [thought, *parts]


_OTHER_INPUTS = (
    ("reasoning", partial(_as_field, "reasoning")),
    ("thinking", partial(_as_field, "thinking")),
    ("thinking", _as_part),
    ("tool_plan", partial(_as_field, "tool_plan")),
)


def with_reasoning_input(trials: Trials, dialect: Dialect) -> Dialect:
    """The dialect, changed if need be to pass past reasoning where the template looks for it."""
    if trials.any_reasoning(dialect):
        return dialect
    for word, adapt in _OTHER_INPUTS:
        if re.search(rf"""[."']{word}\b""", trials.files.template):
            changed = replace(dialect, adapt=(*dialect.adapt, adapt))
            turn = trials.any_reasoning(changed)
            # A template that expects a string prints a list of parts as Python would.
            if turn and not re.search(f"""["']{REASONING}""", turn.text):
                return changed
    return dialect


def written_style(
    turn: WrittenTurn, answer: WrittenTurn, dialect: Dialect
) -> tuple[ThinkStyle, Dialect] | None:
    """The style of a turn that has reasoning, and the dialect that prefills such a turn."""
    opener, _, rest = turn.text.partition(REASONING)
    closer, found, _ = rest.partition(CONTENT)
    if not opener.strip():
        in_prompt = _LAST_MARKER.match(turn.prompt + opener)
        opener = in_prompt[1] if in_prompt else ""
    if not (found and opener.strip() and closer.strip()):
        return None
    style = ThinkStyle(trims_newlines="\n" in opener + closer, follows_newline=opener[0] == "\n")
    before, _, ending = answer.text.partition(CONTENT)
    lead = _LAST_MARKER.match(before)
    content_open = ""
    if lead and re.fullmatch(MARKER, ending.strip()) and lead[1].strip() != closer.strip():
        content_open = lead[1]
        closer = closer.removesuffix(content_open)
        style = style._replace(
            content_open=Marker(content_open.strip()), content_close=Marker(ending.strip())
        )
    style = style._replace(opener=Marker(opener.strip()), closer=Marker(closer.strip()))
    prefill = (spelled(opener.lstrip()), spelled(closer), spelled(content_open))
    return style, replace(dialect, prefill=prefill)


def mentioned_style(trials: Trials, dialect: Dialect) -> tuple[ThinkStyle, Dialect] | None:
    """The style of a template that writes no past reasoning, but opens or seeks a think tag."""
    tag = _THINK_TAG.search(_COMMENT.sub("", trials.source(dialect)))
    if not tag:
        return None
    tags = (f"<{tag[1]}>", f"</{tag[1]}>") if tag[1] else (f"[{tag[2]}]", f"[/{tag[2]}]")
    opener, closer = (
        Marker(f"⟦{each}⟧" if each in trials.tokenizer.control_ids else each) for each in tags
    )
    if tuple(each.strip() for each in dialect.prefill[:2]) != tags:
        dialect = replace(dialect, prefill=(*tags, ""))
    return ThinkStyle(opener, closer, trims_newlines=True), dialect
