"""The real command, which on SIGUSR1 also writes what it holds to the file $SOAK_READING."""

import asyncio
import ctypes
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from gateway.api.responses import resolve
from gateway.cli import main
from gateway.fleet import shared_prefixes
from gateway.store.hash_chain import HashChainCache
from renderers import cache, prompt
from renderers.sampled import renderer


class MallocInfo(ctypes.Structure):
    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names.split())


libc = ctypes.CDLL(None)
libc.mallinfo2.restype = MallocInfo


class PromptCache(cache.ContentCache):
    """The real cache, which can be made to evict everything."""

    instances: ClassVar = []

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.instances.append(self)

    def evict_all(self):
        """An entry that claims all the room pushes the others out. What leaks is still there."""
        self._put(os.urandom(16), cache._Entry(b"", None, self._room))


def report(*_):
    # After evicting a large prompt the cache is far from full, and refilling would pass for growth.
    assert PromptCache.instances
    for each in PromptCache.instances:
        each.evict_all()
    gc.collect()
    libc.malloc_trim(0)  # How much freed memory malloc keeps depends on the last few requests.
    targets = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    heap = libc.mallinfo2()
    reading = {
        "resident MB": round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1),
        "allocated MB": round((heap.uordblks + heap.hblkhd) / 1e6, 1),
        "objects": sys.getallocatedblocks(),
        "sockets": sum(target.startswith("socket:") for target in targets),
        "files": sum(target.startswith("/") for target in targets),
        "tasks": len(asyncio.all_tasks()),
    }
    draft = Path(os.environ["SOAK_READING"] + ".new")
    draft.write_text(json.dumps(reading))
    draft.replace(os.environ["SOAK_READING"])


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, report)
    prompt.ContentCache = PromptCache
    # No option makes these small enough to fill early.
    shared_prefixes.WINDOW = shared_prefixes.REMEMBERED = 200
    renderer.CACHE_BYTES = 100_000
    resolve.HashChainCache = lambda _: HashChainCache(100_000)
    main()
