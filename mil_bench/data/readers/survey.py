"""The facts of all a cohort's feature files: from the cache, or else read in parallel."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.readers.arrays import EmptyBag, file_of
from mil_bench.data.readers.checks import listing, refuse_files
from mil_bench.data.readers.file_facts import FileFacts, Request, cached_facts, fresh_facts

_MOST_THREADS = 8
_BYTES_AT_ONCE = 2**30  # of the files being read. In memory they take up to four times as much.
_SMALL_BYTES = 2**19  # files below this cost mostly Python's own time, for which threads would only compete
_BAR_AFTER_SECONDS = 0.5
_LINE_EVERY_SECONDS = 20


@dataclass(frozen=True)
class _Session:
    quiet: bool = False
    known: dict[Request, FileFacts] = field(default_factory=dict)


_SESSION: ContextVar[_Session | None] = ContextVar("session", default=None)


@contextmanager
def read_once(quiet: bool = False) -> Iterator[None]:
    """Inside it, datasets that share feature files look at each of them once. It may be nested."""
    token = _SESSION.set(_SESSION.get() or _Session(quiet))
    try:
        yield
    finally:
        _SESSION.reset(token)


def _threads(requests: Sequence[Request]) -> int:
    """As many as there are cores, while the largest files fit in memory together."""
    import joblib

    sizes = [1]
    for file, slides in Counter(file_of(request.path) for request in requests).items():
        with suppress(OSError):  # named when it is read
            sizes.append(file.stat().st_size // slides)
    if max(sizes) < _SMALL_BYTES:
        return 1
    return max(1, min(int(joblib.cpu_count()), _MOST_THREADS, _BYTES_AT_ONCE // max(sizes)))


@contextmanager
def _progress(total: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    """A function to tell how many files are done. Short work shows nothing."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = ("Checking feature files", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=total)
    since = time.monotonic()

    def tell(done: int) -> None:
        nonlocal since
        if quiet:
            return
        if console.is_terminal:
            bar.update(task, completed=done)
            if time.monotonic() - since > _BAR_AFTER_SECONDS:
                bar.start()
        elif time.monotonic() - since > _LINE_EVERY_SECONDS:
            print(f"Checked {done:,} of {total:,} feature files", file=sys.stderr, flush=True)
            since = time.monotonic()

    try:
        yield tell
    finally:
        if bar.live.is_started:
            bar.stop()


def _attempt(facts_of: Callable[[Request], FileFacts | None], request: Request) -> FileFacts | InputError | None:
    try:
        return facts_of(request)
    except InputError as error:
        return type(error)(str(error))  # without its traceback, which holds the file's values


def _outcomes(requests: Sequence[Request]) -> list[FileFacts | InputError | None]:
    """For each file, its facts or its fault."""
    session = _SESSION.get() or _Session()
    outcomes = [session.known.get(request) or _attempt(cached_facts, request) for request in requests]
    if unread := {at: requests[at] for at, outcome in enumerate(outcomes) if outcome is None}:
        pool = ThreadPoolExecutor(_threads(list(unread.values())))
        try:
            with _progress(len(unread), session.quiet) as tell:
                reads = {at: pool.submit(_attempt, fresh_facts, request) for at, request in unread.items()}
                for done, (at, read) in enumerate(reads.items(), 1):
                    outcomes[at] = read.result()
                    tell(done)
        finally:
            pool.shutdown(cancel_futures=True)
    for request, outcome in zip(requests, outcomes, strict=True):
        if isinstance(outcome, FileFacts):
            session.known[request] = outcome
    return outcomes


def _odd_ones(sound: dict[Path, FileFacts]) -> dict[Path, str]:
    """The faults of files that differ from most, in their width or in which array was taken for the features."""
    widths = Counter(facts.width for facts in sound.values())
    names = Counter(facts.array_name for facts in sound.values())
    width, with_width = widths.most_common(1)[0]
    name, with_name = names.most_common(1)[0]
    faults = {}
    for path, facts in sound.items():
        if facts.width != width:
            faults[path] = f"{path} has {facts.width} features, not {width} like {with_width:,} of the files."
        elif facts.array_name != name:
            faults[path] = (
                f"{path} calls its matrix {facts.array_name!r}, not {name!r} like {with_name:,} of the files. "
                "If one encoder made them all, save them under one name."
            )
    return faults


def survey(requests: Sequence[Request], drop_empty: bool) -> dict[Path, FileFacts]:
    """The facts of the files that are not empty. One refusal names all the bad files."""
    paths = [request.path for request in requests]
    sound, faults, empty = {}, {}, []
    for path, outcome in zip(paths, _outcomes(requests), strict=True):
        if isinstance(outcome, FileFacts):
            sound[path] = outcome
        elif isinstance(outcome, EmptyBag):
            empty.append(path)
        else:
            faults[path] = str(outcome)
    if sound:
        faults |= _odd_ones(sound)
    count = len(faults)
    if empty and not (drop_empty and sound):
        count += len(empty)
        names = listing((path.name for path in empty), 12)
        advice = " --drop-empty leaves them out." if sound else ""
        problem = f"{empty[0]} is empty. So are {len(empty):,} of {len(paths):,} files in all: {names}.{advice}"
        faults = {empty[0]: problem, **faults}
    refuse_files(faults, f"{count:,} of {len(paths):,} feature files cannot be used")
    return sound
