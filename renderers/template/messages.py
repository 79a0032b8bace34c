"""Writes a conversation as a template's `messages`, in a form that the template shows in full."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise, takewhile

from msgspec.structs import replace

from renderers.conversation import Call, Conversation, Json, Message, Part, paragraphs
from renderers.results import with_results_after_calls, with_results_in_call_order
from renderers.template.chat_template import hide_think_tags
from renderers.template.traits import Opening, Traits

_SCHEMA_REQUEST = "Write your final answer as raw JSON that follows this schema:\n"
_BLANK_ANSWER = " "  # Some templates refuse an empty one.
# Reasoning that a client sent back at the start of an answer. In prose, a space follows a tag.
_INLINE_REASONING = re.compile(r"(\s*<think>)(?! )(?>(.*?)</think>)(?! )(.*)", re.DOTALL)
_read_json = json.JSONDecoder(strict=False).decode


def fitted_messages(conversation: Conversation, traits: Traits) -> list[Message]:
    """The conversation's messages, without any prefill, arranged as the template needs them."""
    history = conversation.messages[: -1 if conversation.prefill else None]
    # A template shows tools only once, so those declared later join the rest.
    messages = [message for message in history if not message.tools]
    if traits.needs_results_after_calls:
        messages = with_results_after_calls(messages)
    if not traits.shows_call_ids:
        messages = with_results_in_call_order(messages)
    form = conversation.response_format
    schema = form.described_schema if form and not traits.shows_schema else None
    if schema is not None:
        _add_schema(messages, schema)
    elif traits.needs_user or not messages:
        _ensure_user_message(messages)
    if not traits.takes_late_system:
        messages = _with_system_messages_joined(messages, traits)
    if traits.needs_user_after:
        opening = Opening(messages[0].role == "system", bool(conversation.declared_tools()))
        if opening in traits.needs_user_after:
            messages = _with_user_first(messages)
    if traits.splits_content_from_calls:
        messages = _with_content_apart(messages)
    if traits.needs_alternation:
        messages = _alternating(messages)
    if traits.shows_system_only_if_user_is_last and messages[-1].role != "user":
        messages = _with_system_in_last_user_message(messages)
    return messages


def template_messages(messages: Sequence[Message], traits: Traits) -> list[Json]:
    """Fitted messages as the value of a template's `messages`."""
    return [_message(message, traits) for message in messages]


def has_content_and_calls(message: Message) -> bool:
    return bool(message.calls and message.parts and message.text.strip())


def joined_text(message: Message, traits: Traits) -> str:
    """A message's texts as one string. Two are kept apart unless the template joins them itself."""
    if message.role in traits.takes_parts_from:
        return message.text
    texts = [part for part in message.parts if part and isinstance(part, str)]
    pieces = texts[:1]
    for before, text in pairwise(texts):
        if not (before[-1].isspace() or text[0].isspace()):
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)


def _ensure_user_message(messages: list[Message]) -> int:
    """The index of the last user message. If there is none, an empty one is inserted.

    It follows the opening system messages, so it keeps its place as the conversation grows.
    """
    for at in reversed(range(len(messages))):
        if messages[at].role == "user":
            return at
    at = next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))
    messages.insert(at, Message("user"))
    return at


def _with_user_first(messages: list[Message]) -> list[Message]:
    """Make the first turn the user's, if need be an empty one, after at most one system message."""
    system, rest = _split_after_system(messages)
    if not rest or rest[0].role != "user":
        rest.insert(0, Message("user"))
    return [_joined(system), *rest] if system else rest


def _split_after_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The opening system messages, and the rest."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    return system, messages[len(system) :]


def _add_schema(messages: list[Message], schema: Json) -> None:
    """Ask for the schema at the end of the last user message.

    In the system message, it would cost the worker's cache of the whole history. As a new user
    message, it would make templates drop the reasoning of a tool loop that is under way.
    """
    at = _ensure_user_message(messages)
    request = _SCHEMA_REQUEST + json.dumps(schema, ensure_ascii=False)
    groups = filter(None, [messages[at].parts, [request]])
    messages[at] = replace(messages[at], parts=paragraphs(groups))


def _with_system_messages_joined(messages: list[Message], traits: Traits) -> list[Message]:
    """Join each system message that the template would refuse to the text beside it."""
    runs: list[list[Message]] = []
    joinable = False
    for message in messages:
        is_system = message.role == "system"
        leads = traits.takes_first_system and (not runs or runs[-1][0].role == "system")
        if is_system and not leads:
            message = replace(message, role="user")
        if runs and runs[-1][0].role == message.role and (is_system or joinable):
            runs[-1].append(message)
        else:
            runs.append([message])
        joinable = is_system
    return [_joined(run) for run in runs]


def _with_system_in_last_user_message(messages: list[Message]) -> list[Message]:
    """Put the opening system text where the template had it when the user's message was last."""
    system, rest = _split_after_system(messages)
    if not system:
        return messages
    at = _ensure_user_message(rest)
    groups = [message.parts for message in [*system, rest[at]]]
    rest[at] = replace(rest[at], parts=paragraphs(groups))
    return rest


def _with_content_apart(messages: list[Message]) -> list[Message]:
    """Make the content of each turn that has calls an answer of its own, before the calls."""
    written = []
    for message in messages:
        if has_content_and_calls(message):
            written += [replace(message, reasoning="", calls=()), replace(message, parts=())]
        else:
            written.append(message)
    return written


def _alternating(messages: list[Message]) -> list[Message]:
    """Make user messages and answers take turns, by joining repeated ones and adding missing ones.

    Templates that demand this do not count a message with calls, or a result, as a turn.
    """
    written: list[Message] = []
    last_turn = None
    for role, group in groupby(messages, lambda message: message.role):
        if role not in ("user", "assistant"):
            written += group
            continue
        message = _joined(list(group))
        if role == "assistant" and last_turn != "user":
            written.append(Message("user"))
            last_turn = "user"
        elif role == "user" and last_turn == "user":
            written.append(Message("assistant", [_BLANK_ANSWER]))
        if not message.calls:
            last_turn = role
            if role == "assistant" and not message.text and written[-1].role == "tool":
                message = replace(message, parts=[_BLANK_ANSWER])
        written.append(message)
    return written


def _joined(run: list[Message]) -> Message:
    """One message with all that these messages of one role hold."""
    if len(run) == 1:
        return run[0]
    return replace(
        run[0],
        parts=paragraphs(message.parts for message in run if message.parts),
        reasoning="\n\n".join(message.reasoning for message in run if message.reasoning),
        calls=[call for message in run for call in message.calls],
    )


def _message(message: Message, traits: Traits) -> Json:
    written: Json = {"role": message.role, "content": _content(message, traits)}
    if message.name:
        written["name"] = message.name
    if message.reasoning:
        written["reasoning_content"] = hide_think_tags(message.reasoning)
    if message.role == "tool":
        written["tool_call_id"] = message.call_id
    if message.calls:
        spelled = arguments_text if traits.takes_text_arguments else arguments_object
        written["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": spelled(call)},
            }
            for call in message.calls
        ]
    return written


def _content(message: Message, traits: Traits) -> str | list[Json]:
    """A message's content: a string, or a list if it has images or the template joins its parts."""
    parts = message.parts
    if not parts:
        return ""
    is_answer = message.role == "assistant"
    if len(parts) == 1 and isinstance(parts[0], str):
        text = parts[0]
    elif message.images or message.role in traits.takes_parts_from:
        return _listed(_answer_parts(parts) if is_answer else parts)
    else:
        text = joined_text(message, traits)
    return _answer(text) if is_answer else text


def _listed(parts: Sequence[Part]) -> list[Json]:
    return [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts]


def _answer(text: str) -> str:
    """A past answer, in which a template can find only the think tags around inline reasoning.

    Templates cut an answer at `</think>`, even where it is only mentioned.
    """
    inline = _INLINE_REASONING.match(text)
    if not inline:
        return hide_think_tags(text)
    opener, reasoning, answer = inline.groups()
    return f"{opener}{hide_think_tags(reasoning)}</think>{hide_think_tags(answer)}"


def _answer_parts(parts: Sequence[Part]) -> list[str]:
    first, *rest = (part for part in parts if isinstance(part, str))
    return [_answer(first), *map(hide_think_tags, rest)]


def arguments_text(call: Call) -> str:
    """A call's arguments as JSON text."""
    if isinstance(call.arguments, dict):
        return json.dumps(call.arguments, ensure_ascii=False)
    return call.arguments or "{}"


def arguments_object(call: Call) -> Json:
    """A call's arguments as an object. Broken ones are wrapped, and not refused.

    They stay in a client's history, so refusing them would end the conversation.
    """
    if isinstance(call.arguments, dict):
        return call.arguments
    with suppress(ValueError, RecursionError):
        found = _read_json(call.arguments or "{}")
        if isinstance(found, dict):
            return found
    return {"arguments": call.arguments}
