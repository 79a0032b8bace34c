"""What becomes of a conversation's images, given what the model and its workers can see."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from gateway.config.settings import ModelSettings
from gateway.engines.base import ImageSupport
from gateway.errors import too_long
from gateway.images.decode import BadImageError, ImageReader
from renderers.conversation import Conversation, Image, Part
from renderers.vision.renderer import Vision

NOTE = "[An image was here, but you cannot see images.]"


def with_images(conversation: Conversation, change: Callable[[Image], Part]) -> Conversation:
    messages = [
        replace(message, parts=[p if isinstance(p, str) else change(p) for p in message.parts])
        for message in conversation.messages
    ]
    return replace(conversation, messages=messages)


def images_in_results(conversation: Conversation) -> set[Image]:
    results = (message for message in conversation.messages if message.role == "tool")
    return {image for result in results for image in result.images}


def reading(
    conversation: Conversation, reader: ImageReader
) -> Callable[[Image, bytes | BadImageError | None], Part]:
    """A reader of its images, given what came of fetching each remote one.

    A bad one in a result becomes a note, as a 400 would end the chat.
    """
    in_results = images_in_results(conversation)

    def read(image: Image, data: bytes | BadImageError | None) -> Part:
        try:
            if isinstance(data, BadImageError):
                raise data
            return reader.read(image, data)
        except BadImageError as error:
            if image not in in_results:
                raise
            return f"[An image was here, but it {error.cause}.]"

    return read


class ImageProcessor:
    """Applies one model's image limits, and reads the images that pass them."""

    def __init__(self, settings: ModelSettings, vision: Vision | None) -> None:
        self.reader = ImageReader(settings, vision)
        self._vision = vision
        self._most = settings.max_images

    @property
    def enabled(self) -> bool:
        """Whether images are served, given workers that take them."""
        return self._why_unsupported(ImageSupport.BY_IDS) is None

    def apply_limits(self, conversation: Conversation, image_support: ImageSupport) -> Conversation:
        """The conversation as such workers can take it. No image is fetched or decoded yet."""
        if reason := self._why_unsupported(image_support):
            for message in conversation.messages:
                if message.role != "tool" and (images := message.images):
                    raise BadImageError(images[0], f"cannot be served: {reason}. Send only text")
            return with_images(conversation, lambda _: NOTE)
        count = len(conversation.images)
        if count > self._most:  # In words that make an agent compact its history.
            raise too_long(f"{count} images > {self._most} maximum. See --max-images.")
        if self._vision and image_support is ImageSupport.BY_TEXT:
            return replace(conversation, escaped_placeholders=self._vision.placeholder_strings)
        return conversation

    def with_sizes(self, conversation: Conversation) -> Conversation:
        """The conversation with its inline images read. A server has read them before this."""
        if all(image.size for image in conversation.images):
            return conversation
        conversation = self.apply_limits(conversation, ImageSupport.BY_IDS)
        read = reading(conversation, self.reader)
        return with_images(conversation, lambda image: read(image, None))

    def _why_unsupported(self, image_support: ImageSupport) -> str | None:
        if not self._vision:
            return "this model does not take images here"
        if not self._most:
            return "images are turned off by --max-images 0"
        if image_support is ImageSupport.NONE:
            return "no worker takes images, and `xtml-gateway check` says what they lack"
        return None
