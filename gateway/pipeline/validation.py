"""Keeps a call or an answer from finishing until it has been checked against the request."""

from __future__ import annotations

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from gateway.errors import InvalidOutputError
from gateway.models.job import Job
from parsers.events import CallArguments, CallEnd, CallStart, Event, Finish, Recovery, Text
from parsers.grammar.text_answers import TextValidator
from parsers.grammar.validators import Validators
from parsers.json_text import JsonText
from parsers.schema.validator import Validator
from renderers.conversation import ResponseFormat

CHECK_SECONDS = 1.0  # Of CPU time for one value, and as much again for each 100,000 characters.
# Most checks are over sooner than a thread could be woken, so each is first tried on the event
# loop. That also keeps them from waiting behind a slow one.
_SECONDS_ON_THE_LOOP = 0.002
_LONGEST_ON_THE_LOOP = 16_384
_CALL_EVENTS = (CallStart, CallArguments, CallEnd)
_ANY_JSON = Validator({})
_ANY_OBJECT = Validator({"type": "object"})
_thread = ThreadPoolExecutor(1, "validation")


class OutputValidator:
    """Filters one choice's events, so that what is not valid never finishes.

    `feed` passes events on as they come, apart from a strict call's closing brace. It stops at the
    end of anything that must be checked. Later events then wait until `check` has been awaited.
    """

    def __init__(self, job: Job) -> None:
        self.waiting: deque[Event] = deque()
        self.recoveries: list[str] = []
        self._conversation = job.conversation
        self._has_json_answer = bool(job.grammar and job.grammar.json_content)
        self._has_grammar = True
        self._validators = job.validators.calls
        self._answer_validator = job.validators.answer
        self._answer = bytearray()
        form = job.conversation.response_format
        if job.conversation.prefill and (form is None or form.is_in_prompt):
            self._answer += job.conversation.messages[-1].text.encode()
        self._call: _StrictCall | None = None
        # The name of the last call, and its arguments so far, if it is not being checked.
        self._unchecked_name = ""
        self._unchecked_arguments: list[str] = []

    def stand_in_for_grammar(self, lenient: Validators) -> None:
        """Check from now on what the grammar ensured, as the reply goes on without it.

        `lenient` has the validators of the schemas that only the grammar enforced.
        """
        self._has_grammar = False
        self._validators = lenient.calls | self._validators
        if self._unchecked_name in lenient.calls:
            call = _StrictCall(self._unchecked_name, lenient.calls[self._unchecked_name])
            call.add("".join(self._unchecked_arguments))
            self._call = None if call.closing else call  # The grammar saw a closed one to its end.
            self._unchecked_name = ""
        form = self._conversation.response_format
        if form and not form.is_json and not self._answer_validator:
            raise InvalidOutputError(
                f"The answer was interrupted, by a worker's failure or by a bad word, and "
                f"{form.param} cannot bind the rest of it. Try again."
            )
        if form and self._has_json_answer and not self._answer_validator:
            any_value = _ANY_OBJECT if form.schema is None else _ANY_JSON
            self._answer_validator = lenient.answer or any_value

    def rest_of_choices(self) -> ResponseFormat | None:
        """What may follow the answer so far, if it must be one of some options."""
        form = self._conversation.response_format
        if form is None:
            return None
        said = self._answer.decode()
        rests = tuple(each.removeprefix(said) for each in form.choices if each.startswith(said))
        return replace(form, choices=rests) if rests else None

    def feed(self, events: list[Event]) -> list[Event]:
        """The events that may be sent now."""
        self.waiting += events
        return self._advance()

    async def check(self) -> list[Event]:
        """Check what the first waiting event ends, and give the events that may then be sent.

        Raises InvalidOutputError if it is not valid.
        """
        end = self.waiting[0]
        call = self._call
        if type(end) is CallEnd and call:
            await _validate(call.validator, call.text, f"call to {call.name!r}")
            self._call = None
            return [CallArguments(end.index, call.closing), *self._advance()]
        if self._conversation.forces_call:
            raise InvalidOutputError(
                "The reply's worker failed, and on another the model did not make the call that "
                "tool_choice demands. Try again."
            )
        assert self._answer_validator
        await _validate(self._answer_validator, self._answer, "answer")
        self._answer_validator = None
        return self._advance()

    def _advance(self) -> list[Event]:
        passed: list[Event] = []
        while self.waiting and not self._needs_check(self.waiting[0]):
            event = self.waiting.popleft()
            if type(event) is Text and (self._answer_validator or self._has_json_answer):
                self._answer += event.text.encode()
            elif isinstance(event, _CALL_EVENTS) and self._is_surplus(event.index):
                if type(event) is CallStart:
                    self.recoveries.append("call_not_allowed")
                    passed.append(Recovery("call_not_allowed"))
                continue
            elif type(event) is CallStart:
                validator = self._validators.get(event.name)
                self._call = _StrictCall(event.name, validator) if validator else None
                self._unchecked_name = "" if validator else event.name
                self._unchecked_arguments.clear()
            elif type(event) is CallArguments and self._call:
                event = CallArguments(event.index, self._call.add(event.text))
                if not event.text:
                    continue
            elif type(event) is CallArguments:
                self._unchecked_arguments.append(event.text)
            passed.append(event)
        return passed

    def _is_surplus(self, index: int) -> bool:
        """Whether a call comes after the only one that the request allows."""
        return index > 0 and not (self._has_grammar or self._conversation.allows_many_calls)

    def _needs_check(self, event: Event) -> bool:
        if type(event) is CallEnd:
            return self._call is not None
        must_call = not self._has_grammar and self._conversation.forces_call
        if must_call and type(event) is CallStart and not self._is_surplus(event.index):
            return all(tool.name != event.name for tool in self._conversation.callable_tools())
        # The client is told when its own limit, stop string or stop token has cut the reply.
        if type(event) is Finish and event.reason == "stop" and event.stop_reason is None:
            return must_call or self._answer_validator is not None
        return False


class _StrictCall:
    """The arguments of an open call, whose closing brace is held back."""

    def __init__(self, name: str, validator: Validator) -> None:
        self.name = name
        self.validator = validator
        self.text = bytearray()
        self.closing = ""  # The closing brace, and anything after it.
        self._json = JsonText()

    def add(self, piece: str) -> str:
        """Take the next piece, and return the part of it that may be sent."""
        self.text += piece.encode()
        inside, after = self._json.take(piece)
        if not self._json.complete:
            return inside
        self.closing += inside[-1:] + after
        return inside[:-1]


async def _validate(validator: Validator | TextValidator, data: bytearray, subject: str) -> None:
    try:
        violation = await _violation(validator, data.decode())
    except TimeoutError:
        raise InvalidOutputError(
            f"The model's {subject} could not be checked against its schema in time. "
            "Simplify the schema's patterns and references.",
            may_resample=False,
        ) from None
    if violation:
        raise InvalidOutputError(
            f"The model's {subject} does not follow its schema: {violation}. Try again, or "
            "state that rule in the prompt."
        )


async def _violation(validator: Validator | TextValidator, text: str) -> str | None:
    if len(text) <= _LONGEST_ON_THE_LOOP:
        with suppress(TimeoutError):
            return validator.violation(text, _SECONDS_ON_THE_LOOP)
    seconds = CHECK_SECONDS * (1 + len(text) / 100_000)
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_thread, validator.violation, text, seconds)
