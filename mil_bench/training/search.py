"""The order in which tuning tries the settings of a model's search space: the nearest to its own first."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from mil_bench.common.values import plain
from mil_bench.model import DEFAULT_SPACE
from mil_bench.settings.protocols import FAIR
from mil_bench.training.specs import RefusedOptions, Spec, parse_spec

_MOST_REFUSED = 1000


def _axis(values: Sequence[Any], own: Any) -> list[Any]:
    """The values, with the model's own among them: in order if all are numbers, else as they were declared."""
    listed = [*([] if own in plain(values) else [own]), *plain(values)]
    return sorted(set(listed)) if all(isinstance(value, int | float) for value in listed) else listed


def _outwards(space: Mapping[str, Sequence[Any]], own: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Every point, by its number of steps from `own`. On a tie, earlier options move first, and up before down."""
    axes = {name: _axis(values, plain(own.get(name))) for name, values in space.items()}
    start = [axis.index(plain(own.get(name))) for name, axis in axes.items()]
    waiting: list[tuple[Any, tuple[int, ...]]] = [((), tuple(start))]
    seen = {tuple(start)}
    while waiting:
        _, point = heapq.heappop(waiting)
        yield {name: axis[place] for (name, axis), place in zip(axes.items(), point, strict=True)}
        for number, axis in enumerate(axes.values()):
            for place in (point[number] + 1, point[number] - 1):
                if 0 <= place < len(axis) and (other := (*point[:number], place, *point[number + 1 :])) not in seen:
                    steps = [now - first for now, first in zip(other, start, strict=True)]
                    order = sum(map(abs, steps)), [-abs(step) for step in steps], [-step for step in steps]
                    heapq.heappush(waiting, (order, other))
                    seen.add(other)


def nearby(spec: Spec, sparse: bool = True, overrides: Mapping[str, Any] | None = None) -> Iterator[Spec]:
    """`spec` itself, and then each other setting that its model takes.

    A declared space that runs out goes on with the default one beside it, so that every model can fill its budget.
    A method without gradient steps has no default space: it searches in its own `fit`.
    """
    declared = spec.entry.traits.search_space
    spaces = [declared, {**DEFAULT_SPACE, **declared}] if spec.entry.traits.gradient_steps else [declared]
    spaces = [{name: values for name, values in space.items() if sparse or name != "rescale"} for space in spaces]
    tried, refused = {spec.info.spec}, 0
    yield spec
    for point in chain(*(_outwards(space, spec.info.setting) for space in spaces)):
        refused += 1
        moved = {name: value for name, value in point.items() if value != spec.info.setting.get(name, ...)}
        with suppress(RefusedOptions):
            other = parse_spec(spec.entry, FAIR, overrides or {}, {**spec.info.options, **moved})
            other = other.under(spec.request.task)
            refused = 0
            if other.info.spec not in tried:
                tried.add(other.info.spec)
                yield other
        if refused > _MOST_REFUSED:
            return
