"""What a client is told when a worker will not serve its request."""

from __future__ import annotations

from gateway.errors import GatewayError


def unable(message: str, param: str | None = None) -> GatewayError:
    """This worker's engine or flags rule the request out. Another's may not."""
    return GatewayError(400, message, code="worker_unable", param=param)
