"""What has been worked out from feature files, kept in the user's cache folder so that they need not be read again.

An entry is a file of its own, replaced in one step, so that runs need no lock. It holds a checksum, a line of JSON and
the bytes of its arrays. One that is missing, damaged or out of date is simply worked out again.
"""

import json
import math
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mil_bench.common.files import write_whole
from mil_bench.common.text import digest

FORMAT = 3  # raise it when an entry's fields change, or the same file would be read differently

Fields = dict[str, Any]  # arrays of numbers or text, and whatever JSON holds
Value = TypeVar("Value")


@cache
def _folder(chosen: str | None) -> str:
    import pooch

    return os.path.join(os.path.expanduser(chosen or pooch.os_cache("mil-bench")), "feature-facts")


def _checksum(content: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(content)


def _packed(stamp: str, fields: Fields) -> bytes:
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in fields.items() if name not in arrays}
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    head = json.dumps([FORMAT, stamp, plain, layout]).encode()
    body = b"".join([head, b"\n", *(array.tobytes() for array in arrays.values())])
    return _checksum(body) + body


def _unpacked(stamp: str, content: bytes) -> Fields | None:
    if content[:8] != _checksum(memoryview(content)[8:]):
        return None
    start = content.index(b"\n") + 1
    version, found, fields, layout = json.loads(content[8:start].decode())
    if (version, found) != (FORMAT, stamp):
        return None
    for name, dtype, shape in layout:
        fields[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape).copy()
        start += fields[name].nbytes
    return dict(fields)


@dataclass(frozen=True)
class Entry:
    key: str  # what it is about, by the names of files. A key has one entry, however often they are rewritten.
    stamp: str  # the state of those files, for which alone it holds

    @property
    def _file(self) -> str:
        name = digest(self.key, 32)
        return f"{_folder(os.environ.get('MIL_BENCH_CACHE'))}/{name[:2]}/{name[2:]}"

    def load(self) -> Fields | None:
        try:
            with open(self._file, "rb", buffering=0) as file:
                return _unpacked(self.stamp, file.read())
        except (OSError, ValueError, TypeError):
            return None

    def save(self, fields: Fields) -> None:
        file = Path(self._file)
        with suppress(OSError):
            file.parents[1].mkdir(0o700, parents=True, exist_ok=True)  # entries tell of data that may be private
            write_whole(file, _packed(self.stamp, fields), durable=False)

    def derived(self, *how: Any) -> "Entry":
        """The entry of something that is made from the same files, in a way that `how` tells in full."""
        return Entry(digest([self.key, how], 32), self.stamp)


def remembered(source: Entry | None, question: str, answer: Callable[[], Value]) -> Value:
    """A plain value that follows from the files of `source`. Without one, it is worked out each time."""
    if source is None:
        return answer()
    entry = source.derived(question)
    if (fields := entry.load()) is None:
        fields = {"answer": answer()}
        entry.save(fields)
    value: Value = fields["answer"]
    return value
