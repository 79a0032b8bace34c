import asyncio
import os
import shutil
import socket

import pytest
from redis.asyncio import Redis


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps the default store out of the real data folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path


class Valkey:
    """A real server, of the test's own."""

    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"valkey://127.0.0.1:{port}"
        self.client = Redis(host="127.0.0.1", port=port)
        self._command = program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder

    async def start(self):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(*self._command, stdout=pipe)
        await asyncio.wait_for(self.process.stdout.readuntil(b"Ready to accept"), 20)

    async def stop(self):
        await self.client.aclose()
        if self.process.returncode is None:
            self.process.kill()
            await self.process.communicate()


@pytest.fixture
async def valkey(tmp_path):
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        report = pytest.fail if os.environ.get("XTML_TESTS_NEED_VALKEY") else pytest.skip
        report("needs valkey-server or redis-server")
    server = Valkey(program, tmp_path)
    await server.start()
    yield server
    await server.stop()


@pytest.fixture(params=["sqlite", "valkey"])
def store(request, tmp_path):
    """The value for --store."""
    if request.param == "valkey":
        return request.getfixturevalue("valkey").url
    return f"sqlite://{tmp_path}/responses.db"
