"""The gateway's errors.

    SetupError                        The operator must change something. The command exits.
    GatewayError                      A request failed. Each API puts it in its own envelope.
     ├─ InvalidOutputError            The model's reply is not what the request demands.
     ├─ WorkerBusyError               The worker has no room now.
     ├─ WorkerUnableError             The worker's engine or flags rule the request out.
     │   └─ NoAdapterError            The request's LoRA adapter is not loaded.
     └─ WorkerError                   The worker failed, or broke its protocol.
         ├─ WorkerUnreachableError    No connection was made, so the request never arrived.
         ├─ HandoffError              A prompt did not get from a prefill worker to a decode worker.
         │   └─ HandoffExpiredError   The gateway did not pass it on in time.
         └─ WorkerStatusError         It answered with an error status, and generated nothing.

The libraries raise `ModelError` at start-up, and `ConversationError`, which is a 400.
"""

from __future__ import annotations

import logging

log = logging.getLogger(__name__)


class SetupError(Exception):
    """The gateway cannot start as it is configured. The message says what to change."""


class GatewayError(Exception):
    """A failed request, with the HTTP status and the message that its client is given."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: int = 1,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.retry_after = retry_after  # Seconds, for a 429 or a 503.


class InvalidOutputError(GatewayError):
    """The model wrote a call or an answer that the request rules out. No worker is at fault."""

    def __init__(self, message: str, may_resample: bool = True) -> None:
        super().__init__(502, message, code="invalid_output")
        self.may_resample = may_resample


class WorkerBusyError(GatewayError):
    """A worker is not taking requests now. It is not broken, and another may have room."""

    def __init__(self, message: str, status: int = 503) -> None:
        super().__init__(status, message, code="overloaded")


class WorkerUnableError(GatewayError):
    """A worker's engine or flags rule the request out. Nothing was sent, and another may do."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(400, message, code="worker_unable", param=param)


class NoAdapterError(WorkerUnableError):
    """The LoRA adapter that a request names is not loaded. Another worker may have it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The adapter {name!r} is not loaded on any worker.", "model")
        self.status = 404
        self.code = "model_not_found"


class WorkerError(GatewayError):
    """A worker failed or broke its protocol, through no known fault of the request."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(status, message, code="worker_error")


class WorkerUnreachableError(WorkerError):
    """No connection to a worker could be made, so the request never arrived."""


class HandoffError(WorkerError):
    """A handoff between a prefill worker and a decode worker failed. Either may be the cause."""


class HandoffExpiredError(HandoffError):
    """A handoff became too old to send, so it was dropped."""


class WorkerStatusError(WorkerError):
    """A worker answered a request with an error status, and generated nothing."""


def invalid(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, message, param=param)


def too_long(detail: str) -> GatewayError:
    """Coding agents know this wording and this code, and compact their history on seeing them."""
    return GatewayError(400, f"prompt is too long: {detail}", code="context_length_exceeded")


def as_gateway_error(error: BaseException) -> GatewayError:
    """What a client is told of any exception. An unexpected one is logged, and becomes a 500."""
    # Not at the top: the command imports this module before it lets the libraries load.
    from renderers import ConversationError

    match error:
        case GatewayError():
            return error
        case ConversationError():
            return invalid(str(error), error.param)
        case RecursionError():
            return invalid("The request is nested too deeply. Flatten its schemas or arguments.")
        case BaseExceptionGroup():
            return as_gateway_error(error.exceptions[0])
    log.error("A request failed inside the gateway", exc_info=error)
    return GatewayError(500, "The gateway failed on this request. Its log has the cause.")
