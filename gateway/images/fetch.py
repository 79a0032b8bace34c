"""Fetches a request's remote images, and has all of them read, away from other requests' work."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

from gateway.config.settings import ServerSettings
from gateway.errors import GatewayError, invalid
from gateway.images.decode import BadImageError, ImageReader, is_inline
from gateway.images.download import Downloader, DownloadError
from gateway.images.processor import images_in_results, reading, with_images
from renderers.conversation import Conversation, Image

# Their own, so that text never queues behind a large picture.
_threads = ThreadPoolExecutor(2, "images")


async def load_images(
    conversation: Conversation,
    reader: ImageReader,
    settings: ServerSettings,
    reserve: Callable[[int], None],
) -> Conversation:
    """The conversation with each of its images fetched, checked and measured.

    `reserve` is told of the memory that fetched images take, as they arrive.
    """
    images = conversation.images
    remote = [image for image in images if not is_inline(image)]
    fetched = {}
    if remote:
        downloader = Downloader(settings, reserve, "images", "image/*")
        fetched = await _fetch(remote, images_in_results(conversation), reader, downloader)
    run = asyncio.get_running_loop().run_in_executor
    read = reading(conversation, reader)
    in_context = copy_context().run  # It has the cache salt.
    try:
        async with asyncio.timeout(settings.image_seconds):
            # One at a time, so that requests take turns and a cancelled one stops.
            parts = {
                i: await run(_threads, in_context, read, i, fetched.get(i.url)) for i in images
            }
    except TimeoutError:
        message = f"Decoding the images took over {settings.image_seconds:g} seconds. Try again."
        raise GatewayError(503, message, code="overloaded") from None
    return with_images(conversation, parts.__getitem__)


def check_copies(conversation: Conversation, choices: int, most_mb: int) -> None:
    """Refuse too many choices, since each sends a worker its own copy of the images."""
    size = sum(len(image.url) for image in conversation.images)
    if choices > 1 and choices * size > most_mb << 20:
        raise invalid(
            f"Each of the {choices} choices takes a copy of the images, {size / 2**20:.2f} MB as "
            f"Base64, and together they may take {most_mb} MB. Lower n, or see --max-body-mb.",
            "n",
        )


async def _fetch(
    images: Sequence[Image], in_results: set[Image], reader: ImageReader, downloader: Downloader
) -> dict[str, bytes | BadImageError]:
    """Each URL's bytes. A failure is returned, not raised, if only tools' results have the URL."""
    needed = [image for image in images if image not in in_results]
    # An error names the first of those that a user sent, if any has the URL.
    firsts = {image.url: image for image in reversed([*needed, *images])}

    async def fetch(image: Image) -> bytes | BadImageError:
        try:
            with _naming(image):
                return await downloader.get(image.url, partial(reader.check_bytes, image))
        except BadImageError as error:
            if image not in in_results:
                raise
            return BadImageError(image, error.cause)  # The first one's frames hold the bytes.

    for image in needed:
        with _naming(image):
            downloader.allowed(image.url)
    async with downloader.client, asyncio.TaskGroup() as group:
        tasks = {url: group.create_task(fetch(image)) for url, image in firsts.items()}
    fetched = {url: task.result() for url, task in tasks.items()}
    for image in images:  # A worker is sent a repeated image each time.
        data = fetched[image.url]
        if image is not firsts[image.url] and isinstance(data, bytes):
            with _naming(image):
                downloader.spend(len(data))
    return fetched


@contextmanager
def _naming(image: Image) -> Iterator[None]:
    try:
        yield
    except DownloadError as error:
        advice = error.advice.removesuffix(".") or "Send it as data:image/png;base64,..."
        raise BadImageError(image, f"{error}. {advice}") from None
