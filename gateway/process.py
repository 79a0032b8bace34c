"""How the gateway's process uses the machine: its threads, files, allocator and collector."""

from __future__ import annotations

import ctypes
import gc
import os
import resource
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_to_one_core() -> None:
    """Call it before the libraries load, or each starts a thread for every core of the node.

    Each of the tokenizer's would keep a table of 16 MB.
    """
    for name in ("OPENBLAS_NUM_THREADS", "FASTOKENS_BPE_THREADS"):
        os.environ.setdefault(name, "1")


def prepare_to_serve() -> None:
    """Call it once all is loaded."""
    with suppress(ValueError, OSError):  # A stream takes two sockets, and the usual limit is 1,024.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with suppress(AttributeError):  # Only glibc has these.
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # Loading leaves 20 MB free.
        # Fresh pages cost more than all else in a long prompt, so its buffers are used again.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    gc.freeze()  # What start-up built lives for good, so the collector need not walk it.
    # Counting references frees nearly all else. A small middle generation keeps pauses short.
    gc.set_threshold(20_000, 1, 50)
