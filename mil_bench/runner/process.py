"""The life of a worker process. Imports nothing heavy, so that one can start before the run has loaded torch."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import import_module

from joblib.externals.loky import ProcessPoolExecutor, process_executor

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it is gone, even if it was killed with no chance to say so."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def load() -> None:
    """Done when a fold could start at once. Between folds, loky may begin a new process with nothing loaded."""
    import_module("mil_bench.runner.job").warm_up()


def stay_despite_growth() -> None:
    """loky replaces a worker that has grown by 300 MB. On a GPU all do, and would lose the features there."""
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize


class Worker(ProcessPoolExecutor):
    """A pool of one. In a shared pool a death fails every fold in flight, and hides which of them caused it."""

    def __init__(self) -> None:
        super().__init__(1, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
        self.ready: Future[None] = self.submit(load)

    def end(self) -> None:
        self.shutdown(kill_workers=True)


_early: list[Worker] = []


def new_worker() -> Worker:
    return _early.pop() if _early else Worker()


@contextmanager
def early_worker() -> Iterator[None]:
    """Let the first worker load torch while this process does."""
    if "torch" not in sys.modules:
        _early.append(Worker())
    try:
        yield
    finally:
        while _early:
            _early.pop().end()
