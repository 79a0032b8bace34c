"""A served model: its format and defaults, and the job that it makes of each request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from families.detect import FormatOptions
from families.files import ModelFiles
from families.model_format import ModelFormat
from gateway.config.settings import ModelSettings
from gateway.core.bad_words import BadWords
from gateway.core.params import NEUTRAL_SAMPLING, RawPrompts, Sampling, SamplingParams
from gateway.errors import SetupError, invalid, too_long
from gateway.images.processor import ImageProcessor
from gateway.models.grammar_cache import GrammarCache
from gateway.models.hub import find_model
from gateway.models.job import Job
from gateway.models.size_limits import check_size
from gateway.models.truncation import truncated
from parsers.formats.plain import PlainFormat
from renderers.conversation import (
    Channel,
    Conversation,
    ConversationError,
    ConversationTooLongError,
    Message,
)
from renderers.prompt import Prompt
from renderers.raw import RawRenderer

MAX_BAD_WORD_TOKENS = 1024  # As in vLLM.
_OPENING = 1024  # Raw prompts that agree this far go to the same worker.


class Model:
    """A model's format and defaults, which turn each request into a job."""

    def __init__(self, settings: ModelSettings, files: ModelFiles | None = None) -> None:
        files = files or find_model(settings.model, settings.chat_template, settings.revision)
        options = FormatOptions(
            settings.family, settings.reasoning_parser, settings.tool_call_parser
        )
        self.format = ModelFormat(files, options, settings.prompt_cache_mb << 20)
        self.family = self.format.family
        self.name = settings.served_model_name or files.name
        self.max_model_len = files.size("max_position_embeddings")
        self.vendor = self.family.vendor if settings.vendor_strict else None
        if settings.vendor_strict and not self.vendor:
            raise SetupError(f"--vendor-strict knows no vendor's rules for {self.family.name}.")
        self._settings = settings
        self.tokenizer = self.format.tokenizer
        self.encoder = self.format.encoder
        self.renderer = self.format.renderer
        self.output = self.format.output
        self.grammars = GrammarCache(self.output)
        self._plain_grammars = GrammarCache(PlainFormat(self.tokenizer, (), frozenset()))
        self._job = partial(
            Job,
            tokenizer=self.tokenizer,
            repetition_limit=settings.repetition_limit,
        )
        self.raw = RawRenderer(self.encoder)
        self.image_processor = ImageProcessor(settings, self.format.vision)
        try:
            recommended = msgspec.convert(files.json("generation_config.json"), Sampling)
        except ValueError as error:
            raise SetupError(f"{files.folder}/generation_config.json: {error}.") from None
        chosen = msgspec.convert(settings, Sampling, from_attributes=True)
        self.sampling = {
            **NEUTRAL_SAMPLING,
            **self.family.sampling,
            **recommended.given(),
            **chosen.given(),
        }
        if self.vendor:
            try:
                self.vendor.check(chosen.given())
            except ConversationError as error:
                raise SetupError(
                    f"A sampling option goes against --vendor-strict. {error}"
                ) from None

    def prepare(self, conversation: Conversation, params: SamplingParams) -> Job:
        """Render a conversation and build its grammar. It is safe on any thread."""
        check_size(conversation)
        conversation = self._with_default_effort(conversation)
        if self.vendor:
            self.vendor.check(params.sampling | {"n": params.n})
            if form := conversation.response_format:
                conversation = replace(conversation, response_format=replace(form, one_line=True))
        params = self._with_defaults(params)
        try:
            prompt = self.format.render(self.image_processor.with_sizes(conversation))
        except ConversationTooLongError as error:
            raise too_long(str(error)) from None
        if prompt.images and params.prompt_logprobs is not None:
            raise invalid(
                "A prompt with images has no logprobs. Send only text.", "prompt_logprobs"
            )
        whole = prompt
        prompt = truncated(whole, params)
        lost_its_end = prompt is not whole and params.truncation_side == "right"
        if lost_its_end or not conversation.add_generation_prompt:
            if conversation.forces_call:
                problem = "The prompt does not open the assistant's turn, so no call can be forced"
                advice = "Leave out add_generation_prompt and truncation_side"
                raise invalid(f"{problem}. {advice}.", "tool_choice")
            bare = Conversation([Message("user")], response_format=conversation.response_format)
            return self._plain_job(bare, [replace(prompt, channel=Channel.CONTENT)], params)
        uncounted = self.vendor.uncounted_ids if self.vendor and not conversation.prefill else 0
        return self._job(
            conversation=_without_history(conversation),
            params=params,
            prompt=prompt,
            structural_tag=self.grammars.structural_tag(conversation, prompt.channel),
            validators=self.grammars.validators(conversation),
            uncounted_ids=uncounted,
            output=self.output,
            grammars=self.grammars,
        )

    def prepare_raw(self, raw: RawPrompts, params: SamplingParams) -> Job:
        """Encode raw prompts, whose output has no structure. It is safe on any thread."""
        prompts = [
            self.raw.from_text(sent, raw.add_special_tokens)
            if isinstance(sent, str)
            else self.raw.from_ids(sent)
            for sent in raw.prompts
        ]
        skips = params.skip_special_tokens is not False
        prompts = [self.raw.with_space_rule(truncated(each, params), skips) for each in prompts]
        # Routing reads a conversation's opening, so the first prompt's stands for one.
        opening = Message("user", [str(raw.prompts[0][:_OPENING])])
        conversation = Conversation([opening], response_format=raw.response_format)
        check_size(conversation)
        return self._plain_job(conversation, prompts, self._with_defaults(params))

    def _plain_job(
        self, conversation: Conversation, prompts: list[Prompt], params: SamplingParams
    ) -> Job:
        """A job whose output is all text, as its prompts open no turn that a parser could read."""
        stop_ids = self.output.stop_ids
        hidden = frozenset(() if params.ignore_eos else stop_ids)
        if params.skip_special_tokens is not False:
            hidden |= self.tokenizer.special
        return self._job(
            conversation=conversation,
            params=params,
            prompt=prompts[0],
            batch=prompts if len(prompts) > 1 else (),
            output=PlainFormat(self.tokenizer, stop_ids, hidden),
            structural_tag=self._plain_grammars.structural_tag(conversation, Channel.CONTENT),
            validators=self._plain_grammars.validators(conversation),
            grammars=self._plain_grammars,
        )

    def _with_defaults(self, params: SamplingParams) -> SamplingParams:
        if any(not 0 <= token < self.tokenizer.size for token in params.logit_bias):
            raise invalid(f"Token ids run from 0 to {self.tokenizer.size - 1}.", "logit_bias")
        self.raw.check(params.stop_token_ids, "stop_token_ids")
        self.raw.check(params.allowed_token_ids, "allowed_token_ids")
        if params.allowed_token_ids:
            params = replace(params, allowed_token_ids=sorted(set(params.allowed_token_ids)))
        if params.bad_words:
            params = replace(params, bad_word_ids=self._bad_words(params.bad_words))
        sampling = self.sampling | params.sampling
        if sampling["top_p"] == 0:  # OpenAI takes it for "the likeliest token"; engines refuse it.
            sampling |= {"top_p": 1.0, "top_k": 1}
        sampling["top_k"] = sampling["top_k"] or -1
        limit = self._settings.max_tokens if params.max_tokens is None else params.max_tokens
        budget = params.thinking_budget
        budget = self._settings.thinking_budget if budget is None else budget
        budget = None if budget == -1 else budget
        return replace(params, sampling=sampling, max_tokens=limit, thinking_budget=budget)

    def _bad_words(self, words: Sequence[str]) -> BadWords:
        encoded = BadWords(words, lambda text: self.raw.from_text(text, framed=False).ids())
        if encoded.tokens > MAX_BAD_WORD_TOKENS:
            problem = f"bad_words has {encoded.tokens} tokens, with and without a space before each"
            raise invalid(f"{problem}, and the most is {MAX_BAD_WORD_TOKENS}.", "bad_words")
        return encoded

    def _with_default_effort(self, conversation: Conversation) -> Conversation:
        effort = self._settings.reasoning_effort
        if effort is None or conversation.effort is not None:
            return conversation
        if effort == "none":
            return replace(conversation, thinking=bool(conversation.thinking))
        return replace(conversation, effort=effort)


def _without_history(conversation: Conversation) -> Conversation:
    """What reading a reply needs of a conversation, so that the rest can be freed."""
    last = conversation.messages[-1] if conversation.prefill else Message("user")
    tools = conversation.declared_tools()
    return replace(conversation, messages=[last], tools=tools, template_arguments={})
