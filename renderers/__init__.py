"""Conversations in, token ids out. A plain library: no network and no async.

`families.load_format` gives the renderer for a model's folder.
"""

from renderers.conversation import (
    Call,
    Channel,
    Conversation,
    ConversationError,
    ConversationTooLongError,
    Image,
    Message,
    ResponseFormat,
    Tool,
)
from renderers.prompt import Prompt, Renderer
from renderers.tokenizer import Tokenizer

__all__ = [
    "Call",
    "Channel",
    "Conversation",
    "ConversationError",
    "ConversationTooLongError",
    "Image",
    "Message",
    "Prompt",
    "Renderer",
    "ResponseFormat",
    "Tokenizer",
    "Tool",
]
