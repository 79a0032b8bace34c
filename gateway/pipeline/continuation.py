"""Makes the attempts that go on with a reply that has begun."""

from __future__ import annotations

import asyncio

from msgspec.structs import replace

from gateway.engines.attempt import MAX_BIAS, Attempt
from gateway.errors import GatewayError
from gateway.models.job import Job
from gateway.pipeline.failover import Failover, plan_failover
from gateway.pipeline.output_processor import OutputProcessor
from gateway.pipeline.validation import OutputValidator
from renderers import Channel
from renderers.conversation import ResponseFormat
from renderers.vision.renderer import escape_placeholders


class Continuations:
    """The later attempts of one sample, each made from its first attempt and its ids so far."""

    def __init__(
        self, job: Job, first: Attempt, output: OutputProcessor, validator: OutputValidator | None
    ) -> None:
        self._job = job
        self._first = first
        self._output = output
        self._validator = validator
        self._barred_at: int | None = None  # Where a bad word's last token was last sampled again.

    async def instead_of_a_bad_word(self) -> Attempt:
        """An attempt for one token, in place of the one that would have completed a bad word.

        Only vLLM bars a word of several tokens, and only if all are sampled in one attempt.
        """
        ids = self._output.ids
        bad_words = self._job.params.bad_word_ids
        if self._barred_at == len(ids) or not bad_words:
            problem = "bad_words bars every token that may come next. Remove some."
            raise GatewayError(400, problem, param="bad_words")
        self._barred_at = len(ids)
        self._output.stop_reason = None
        attempt = await self.resumption()
        bias = attempt.params.logit_bias | dict.fromkeys(bad_words.barred_after(ids), -MAX_BIAS)
        return replace(attempt, params=replace(attempt.params, logit_bias=bias), limit=1)

    @property
    def has_just_replaced_a_token(self) -> bool:
        """Whether the last id is the one that was sampled instead of a bad word's."""
        return self._barred_at == len(self._output.ids) - 1

    async def resumption(self) -> Attempt:
        """The attempt that goes on from the ids so far, under a grammar if one can start there."""
        parser = self._output.parser
        is_in_answer = parser.in_free_text() and parser.channel is Channel.CONTENT
        if is_in_answer and self._validator and (rest := self._validator.rest_of_choices()):
            return await self.starting_in(Channel.CONTENT, rest)
        plan = plan_failover(self._job, parser, has_output=True, has_sent=True)
        return await self.starting_in(parser.channel if plan is Failover.RESUME else None)

    async def starting_in(
        self, channel: Channel | None, answer: ResponseFormat | None = None
    ) -> Attempt:
        """The prompt plus the ids so far, under a grammar that starts in `channel` if given.

        `answer` replaces the request's format in that grammar.
        """
        job = self._job
        ids = self._output.ids.tolist()
        tag = None
        if job.grammar and channel:
            form = answer or job.conversation.response_format
            conversation = replace(job.conversation, response_format=form)
            tag = await asyncio.to_thread(job.grammars.structural_tag, conversation, channel)
        elif self._validator:
            lenient = await asyncio.to_thread(job.grammars.lenient_validators, job.conversation)
            self._validator.stand_in_for_grammar(lenient)
        prefill = job.conversation.messages[-1].text if job.conversation.prefill else ""
        spellings = job.conversation.escaped_placeholders
        sent = escape_placeholders(ids, spellings, job.tokenizer, prefill)
        return replace(
            self._first,
            prompt=job.prompt.extended(sent),
            params=replace(job.params, min_tokens=max(0, job.params.min_tokens - len(ids))),
            limit=max(1, self._first.limit - max(len(ids), len(sent))),  # Escapes take room too.
            structural_tag=tag,
            has_thought=channel is Channel.CONTENT and job.prompt.channel is not Channel.CONTENT,
        )
