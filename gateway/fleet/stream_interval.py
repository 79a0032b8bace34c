"""Chooses how many tokens a worker puts in each message, which engines call `stream_interval`.

A message costs the event loop far more than a token in it does. A worker cannot change the interval
of a reply under way, so the choice rests on what the open streams are going to cost, and not on how
busy the loop is now. In a burst, that would come too late.
"""

from __future__ import annotations

import math
from collections import deque
from time import monotonic, thread_time
from typing import Literal

from gateway.core.token_gaps import TokenGaps

# The share of the loop's time that messages may take before streams get longer intervals. Those
# later streams need room too, and so does the work on new requests.
BUSY_SHARE = 0.4

STREAMED_SECONDS = 0.2  # The most time between a streaming client's updates.
MOST_STREAMED = 16  # A worker slows down in a burst, so a high speed is not taken at its word.
UNSTREAMED_SECONDS = 5.0  # About as much of a worker's work is lost if it fails.
MOST_UNSTREAMED = 256
MOST_UNMEASURED = 16  # A very slow worker must get to show its speed within the stall limit.
STOPPABLE_SECONDS = 0.1  # A worker generates for up to this long past where the gateway stops.
SLOW_TOKEN_SECONDS = 0.5  # The stall limit grows by this for each token that a worker holds back.

MEASURE_SECONDS = 0.25
USUAL_TOKEN_SECONDS = 0.02  # Assumed until it is measured, as is the next.
USUAL_MESSAGE_SECONDS = 45e-6  # With too low a guess, a burst takes far more than the share.
_LEAST_TOKEN_SECONDS = 0.005  # Tokens that come faster come several to a message anyway.
_MOST_MESSAGE_SECONDS = 100e-6
_LEAST_READS_A_SECOND = 1000  # With fewer, the loop's time says little about a message's cost.


def stall_limit(stall_seconds: float | None, interval: int) -> float | None:
    """How long a worker may be silent between two messages of `interval` tokens."""
    return stall_seconds and stall_seconds + (interval - 1) * SLOW_TOKEN_SECONDS


class LoopLoad:
    """What the messages of all models cost the event loop, which they share."""

    def __init__(self) -> None:
        self.models: list[StreamIntervals] = []
        self._costs = deque([USUAL_MESSAGE_SECONDS], maxlen=4)
        self._measured_at = monotonic()
        self._cpu_seconds = thread_time()
        self._reads = 0

    def shares(self) -> tuple[float, float]:
        """The share of its time that open attempts take, and that streams would at interval 1."""
        cost = min(self._costs)  # Other work on the loop can only have added to a measurement.
        taken = 0.0
        token_by_token = 0.0
        for model in self.models:
            taken += cost * model.messages_a_step / model.token_seconds
            token_by_token += cost * model.streams / model.token_seconds
        return taken, token_by_token

    def measure(self) -> None:
        """Measure a message's cost and the models' speeds, unless that was done just now."""
        now = monotonic()
        if now - self._measured_at < MEASURE_SECONDS:
            return
        cpu_seconds = thread_time()
        reads = sum(model.gaps.reads for model in self.models)
        new_reads = reads - self._reads
        if new_reads >= _LEAST_READS_A_SECOND * (now - self._measured_at):
            cost = (cpu_seconds - self._cpu_seconds) / new_reads
            self._costs.append(min(cost, _MOST_MESSAGE_SECONDS))
        self._measured_at = now
        self._cpu_seconds = cpu_seconds
        self._reads = reads
        for model in self.models:
            model.measure_speed()


class StreamIntervals:
    """Chooses the intervals of one model's attempts, and counts those that are open."""

    def __init__(self, setting: int | Literal["auto"], load: LoopLoad) -> None:
        self.gaps = TokenGaps()
        self.token_seconds = USUAL_TOKEN_SECONDS
        self.streams = 0  # Open attempts whose client streams.
        self.messages_a_step = 0.0  # From all open attempts, while each gains one token.
        self._attempts = 0
        self._setting = setting
        self._load = load
        self._means = deque([USUAL_TOKEN_SECONDS], maxlen=4)
        self._measured_seconds = 0.0
        self._measured_tokens = 0
        load.models.append(self)

    def for_streamed(self) -> int:
        """The interval for a client that streams."""
        if self._setting != "auto":
            return self._setting
        self._load.measure()
        taken, token_by_token = self._load.shares()
        longest = self._tokens_in(STREAMED_SECONDS, MOST_STREAMED)
        if taken >= BUSY_SHARE:  # The earlier streams have used up the share.
            return longest
        return min(math.floor(token_by_token / BUSY_SHARE) + 1, longest)

    def for_unstreamed(self, may_be_stopped: bool, stall_seconds: float | None) -> int:
        """The interval for a client that waits for the whole reply."""
        self._load.measure()
        if may_be_stopped:
            interval = self._tokens_in(STOPPABLE_SECONDS, MOST_STREAMED)
        else:
            interval = self._tokens_in(UNSTREAMED_SECONDS, MOST_UNSTREAMED)
        if not self._measured_tokens:
            interval = min(interval, MOST_UNMEASURED)
        if stall_seconds:  # So that the stall limit at most doubles.
            interval = min(interval, 1 + int(stall_seconds / SLOW_TOKEN_SECONDS))
        return interval

    def opened(self, interval: int, streamed: bool) -> None:
        self._attempts += 1
        self.streams += streamed
        self.messages_a_step += 1 / interval

    def closed(self, interval: int, streamed: bool) -> None:
        self._attempts -= 1
        self.streams -= streamed
        self.messages_a_step -= 1 / interval

    def measure_speed(self) -> None:
        """Take the mean time for a token since the last call, and go by the slowest of late."""
        tokens = sum(self.gaps.counts)
        mean = self._means[-1]
        if tokens > self._measured_tokens:
            mean = (self.gaps.seconds - self._measured_seconds) / (tokens - self._measured_tokens)
        if not self._attempts:  # The speed of an idle worker does not last into a burst.
            mean = max(mean, USUAL_TOKEN_SECONDS)
        self._means.append(mean)
        # After a delay, tokens come faster for a moment than the worker makes them.
        self.token_seconds = max(*self._means, _LEAST_TOKEN_SECONDS)
        self._measured_seconds = self.gaps.seconds
        self._measured_tokens = tokens

    def _tokens_in(self, seconds: float, most: int) -> int:
        return max(1, min(round(seconds / self.token_seconds), most))
