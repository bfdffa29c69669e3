"""The life of a worker process. Imports nothing heavy, so that it takes effect as soon as the worker starts."""

import ctypes
import os
import platform
import signal
import threading
import time
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, only to fault the pages in again."""
    if library := _glibc():
        library.mallopt(_M_MMAP_THRESHOLD, 2**25)
        library.mallopt(_M_TRIM_THRESHOLD, 2**29)


def release_memory() -> None:
    if library := _glibc():
        library.malloc_trim(0)


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it is gone, even if it was killed with no chance to say so."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
