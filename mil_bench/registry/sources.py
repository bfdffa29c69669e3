"""Where the table's models come from: the built-in packages, entry points and plug-in files."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.common.sources import explain
from mil_bench.metrics import METRICS
from mil_bench.plugins.imports import Imports
from mil_bench.plugins.loading import Plugin, fixed_draws, import_built_in
from mil_bench.registry import names
from mil_bench.registry.entry import describe

log = logging.getLogger(__name__)


@cache
def discover() -> None:
    """Register the models that nobody has to ask for: the built-in ones, and those of installed packages."""
    import_built_in()
    contested = set()
    for point in entry_points(group="mil_bench.models"):
        before = set(names.entries)
        try:
            with fixed_draws():
                loaded = point.load()
            if isinstance(loaded, type) and all(entry.given_class is not loaded for entry in names.entries.values()):
                names.add(describe(loaded, point.name, {}, {}, f"the entry point {point.value}"), point.module)
        except Exception as error:  # another package's fault must not stop runs that do not use it
            log.warning("The entry point %s does not load. %s", point.name, explain(error))
            for key in names.entries.keys() - before:  # the rest of its file has not run
                del names.entries[key]
            if isinstance(error, names.NameTaken):
                contested.add(error.key)
    for key in contested:  # which of the two a run got would depend on the order of the packages
        names.entries.pop(key, None)


def load_plugin(plugin: Plugin | str | Path, folders: Iterable[str] = ()) -> list[str]:
    """Run a model file, and return the names that it registered. It imports the user's files afresh, for itself alone.

    It looks for them beside itself first, then in `folders`, and then on `sys.path`.
    """
    if not isinstance(plugin, Plugin):
        plugin = Plugin.read(plugin)
    discover()
    for key, entry in list(names.entries.items()):
        if entry.plugin and entry.plugin.path == plugin.path:
            del names.entries[key]
    file = Path(plugin.path)
    metrics_before = dict(METRICS)
    imports = Imports([str(file.parent), *folders])
    with imports.active():
        try:
            ran = plugin.run()
        finally:  # its models enter again below, and so only if the whole file has run
            keys = [key for key, entry in names.entries.items() if entry.imports is imports]
            registered = {key: names.entries.pop(key) for key in keys}
        for key, entry in registered.items():
            names.entries[key] = replace(entry.hashed(ran), plugin=plugin)
    if not registered and metrics_before == METRICS:
        raise InputError(f'{file.name} registers no model. Put @mil_bench.register("a_name") above its class.')
    return [entry.name for entry in registered.values()]
