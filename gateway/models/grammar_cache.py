"""Builds the structural tag and the validators for a conversation, through caches."""

from __future__ import annotations

from msgspec.structs import replace

from gateway.engines.structural_tag import StructuralTag
from parsers import OutputFormat
from parsers.grammar.validators import (
    NO_VALIDATORS,
    Validators,
    lenient_validators,
    strict_validators,
)
from renderers import Channel, Conversation, Message
from renderers.cache import ContentCache

CACHE_BYTES = 32 << 20
VALIDATOR_CACHE_BYTES = 16 << 20
_TREE_BYTES = 8  # What a validator takes in memory, for each byte of its JSON.


class GrammarCache:
    """One model's grammars and validators. Schemas are slow to convert, and come each turn."""

    def __init__(self, output: OutputFormat) -> None:
        self._output = output
        self._tags: ContentCache[StructuralTag | None] = ContentCache(
            CACHE_BYTES, lambda tag: tag.footprint if tag else 0
        )
        self._validators: ContentCache[Validators] = ContentCache(
            VALIDATOR_CACHE_BYTES, lambda validators: _TREE_BYTES * validators.size
        )

    def structural_tag(self, conversation: Conversation, channel: Channel) -> StructuralTag | None:
        """The tag for a reply that starts in `channel`, or None if the reply is free."""
        if not (_has_schemas(conversation) or conversation.forces_call):
            return self._build(conversation, channel)
        bare = _bare(conversation)
        return self._tags.get((channel, bare), lambda: self._build(bare, channel))

    def validators(self, conversation: Conversation) -> Validators:
        """The validators of the conversation's strict schemas."""
        if not _has_schemas(conversation):
            return NO_VALIDATORS
        bare = _bare(conversation)
        return self._validators.get(bare, lambda: strict_validators(bare))

    def lenient_validators(self, conversation: Conversation) -> Validators:
        """The validators of the other schemas, for a reply that must go on without its grammar."""
        bare = _bare(conversation)
        return self._validators.get(("lenient", bare), lambda: lenient_validators(bare))

    def _build(self, conversation: Conversation, channel: Channel) -> StructuralTag | None:
        grammar = self._output.grammar(conversation, channel)
        return StructuralTag(grammar) if grammar else None


def _has_schemas(conversation: Conversation) -> bool:
    tools = conversation.declared_tools()
    return conversation.response_format is not None or any(tool.strict for tool in tools)


def _bare(conversation: Conversation) -> Conversation:
    """The conversation without its history, of which only a prefill affects the grammar."""
    return replace(
        conversation,
        messages=[Message("assistant", ["…"] if conversation.prefills_content else [])],
        tools=[replace(tool, declaration={}) for tool in conversation.declared_tools()],
    )
