"""One choice of a job: the parser's events, with stop strings and logprobs applied."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from gateway.errors import WorkerError
from gateway.model import Job
from parsers.events import Event, Finish, FinishReason, Logprob, Recovery, Text
from parsers.stops import StopStrings
from renderers.conversation import Channel


class Reply:
    def __init__(self, job: Job) -> None:
        options, tokenizer = job.options, job.model.tokenizer
        self.parser = job.output.parser(job.conversation, job.prompt.channel, job.grammar)
        self.tokens = 0
        self.stopped = False
        """A stop string matched. Later ids are of no use."""
        self._tokenizer = tokenizer
        self._stops = StopStrings(options.stop) if options.stop else None
        self._with_logprobs = options.top_logprobs is not None
        self._unplaced: list[Logprob] = []  # Content tokens that have given no text yet.
        self._placed: deque[tuple[int, Logprob]] = deque()  # With their offsets in the content.
        self._parsed_bytes = self._sent_bytes = 0

    def feed(self, ids: Sequence[int], logprobs: Sequence[Logprob] = ()) -> list[Event]:
        if ids and max(ids) >= self._tokenizer.size:
            raise WorkerError("The worker sent an id outside the vocabulary. Is it another model?")
        if self._stops is None and not self._with_logprobs:
            self.tokens += len(ids)
            return self.parser.feed(ids)
        # Token by token, so that batching moves neither the stop nor a logprob.
        events: list[Event] = []
        for at, token in enumerate(ids):
            if self.stopped:
                break
            self.tokens += 1
            if self._with_logprobs:
                if self.parser.channel is not Channel.CONTENT:
                    self._unplaced.clear()
                elif token not in self._tokenizer.controls:
                    self._unplaced.append(logprobs[at])
            events += self._filter(self.parser.feed((token,)))
        return events

    def finish(self, cut: bool) -> list[Event]:
        events = [] if self.stopped else self._filter(self.parser.finish(cut))
        if self._stops and self.stopped:
            reason: FinishReason = "tool_calls" if self.parser.calls else "stop"
            events.append(Finish(reason, self._stops.matched))
        return events

    def _filter(self, events: list[Event]) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if not isinstance(event, Text):
                if (
                    self._stops
                    and not isinstance(event, Recovery)
                    and (held := self._stops.release())
                ):
                    kept.append(self._text(held))
                kept.append(event)
                continue
            self._place(event.text)
            if text := self._stops.feed(event.text) if self._stops else event.text:
                kept.append(self._text(text))
            if self._stops and self._stops.matched is not None:
                self.stopped = True
                break
        return kept

    def _place(self, text: str) -> None:
        """Match the latest tokens to the text that they gave."""
        start = self._parsed_bytes
        at = self._parsed_bytes = start + len(text.encode())
        placed = []
        while self._unplaced and at > start:
            logprob = self._unplaced.pop()
            at -= len(self._tokenizer.bytes[logprob.token])
            placed.append((max(at, start), logprob))
        self._placed.extend(reversed(placed))
        self._unplaced.clear()

    def _text(self, text: str) -> Text:
        self._sent_bytes += len(text.encode())
        logprobs = []
        while self._placed and self._placed[0][0] < self._sent_bytes:
            logprobs.append(self._placed.popleft()[1])
        return Text(text, logprobs)
