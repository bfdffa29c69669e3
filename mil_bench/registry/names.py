"""The table of names, and the rules for taking one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from mil_bench.catalogue.models import pins
from mil_bench.common.errors import InputError
from mil_bench.common.text import plain_name
from mil_bench.plugins.imports import file_of, is_built_in, is_own
from mil_bench.plugins.loading import import_built_in
from mil_bench.registry.entry import Entry
from mil_bench.registry.grouping import members_by_group

entries: dict[str, Entry] = {}  # by `plain_name`


class NameTaken(InputError):
    """Two models ask for one name."""

    key: str


def in_order() -> list[Entry]:
    """The built-in models as they are pinned, and then the others as they were registered."""
    return [entries[key] for key in dict.fromkeys([*map(plain_name, pins()), *entries]) if key in entries]


def _reserved() -> set[str]:
    """The names of the built-in models and of their groups."""
    pinned = set(map(plain_name, pins()))
    if not entries.keys() >= pinned:
        import_built_in()
    return pinned | set(map(plain_name, members_by_group([each for each in entries.values() if each.built_in])))


def _identity(entry: Entry) -> tuple[object, ...]:
    """What stays the same when a class is defined again, as when a notebook's cell is rerun."""
    file = next(iter(entry.code.files), None) if entry.code and entry.code.whole else None
    return entry.module, entry.given_class.__qualname__, file


def add(entry: Entry, module: str) -> None:
    """Enter a model under its name, with its revision. `module` is the one that registers it."""
    key = plain_name(entry.name)
    file = file_of(sys.modules.get(module))
    if not key or ":" in key:
        raise InputError(f"A model's name cannot be empty or hold a colon: {entry.name!r} ({entry.origin}).")
    if not is_built_in(file) and key in _reserved():
        raise InputError(
            f"The name {entry.name!r} ({entry.origin}) belongs to a built-in model or group. Choose another."
        )
    entry = replace(entry, module=module, imports=entry.imports if is_own(file) else None)
    entry = replace(entry, revision=str(entry.traits.revision)) if key in map(plain_name, pins()) else entry.hashed()
    earlier = entries.get(key)
    if earlier and _identity(earlier) != _identity(entry):
        error = NameTaken(f"Two models are named {entry.name!r}: one in {earlier.origin}, and one in {entry.origin}.")
        error.key = key
        raise error
    entries[key] = entry


@contextmanager
def users_names_free() -> Iterator[None]:
    """Inside, the names of users' models may be taken anew. Those that are not keep their models."""
    earlier = {key: entries.pop(key) for key, entry in list(entries.items()) if not entry.built_in}
    try:
        yield
    finally:
        entries.update({**earlier, **entries})
