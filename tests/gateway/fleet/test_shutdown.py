"""The polling of workers ends with the gateway."""

import asyncio
from contextlib import suppress

from gateway.config.settings import Settings
from gateway.core import tasks
from gateway.fleet import worker
from gateway.fleet.pool import Pool


async def test_a_check_that_swallows_its_cancellation_does_not_hold_up_shutdown(monkeypatch):
    checks = []

    async def check(self, wants_loads):
        self.checked.set()
        checks.append(self)
        if len(checks) == 1:
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

    monkeypatch.setattr(worker.Worker, "check", check)
    monkeypatch.setattr(tasks, "CLEAN_UP_SECONDS", 0.02)
    pool = Pool(Settings(model="m", backend=["http://127.0.0.1:8001"]), "m")
    async with asyncio.timeout(5), pool.running():
        pass
    assert checks[0].client.control.is_closed
