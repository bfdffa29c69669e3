"""The settings of a declared grid."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import torch

from mil_bench.common.errors import InputError, unknown
from mil_bench.common.sources import explain
from mil_bench.common.text import spec_text
from mil_bench.registry.entry import Entry


def refusal(entry: Entry, values: Mapping[str, Any]) -> str | None:
    """Why the model cannot be built with these options, if it cannot. Training settings among them are passed over."""
    options = {name: value for name, value in values.items() if name in entry.defaults}
    try:
        with torch.random.fork_rng([]):
            entry.create(16, 2, **options)
    except Exception as error:
        return explain(error)
    return None


def grid_specs(entry: Entry, owner: Entry) -> list[str]:
    """`entry` at each point of the grid that `owner` declares, less those that its constructor refuses."""
    space = owner.traits.search_space
    names = owner.traits.grid or tuple(space)
    if mistyped := [name for name in names if name not in space]:
        raise unknown(f"part of {owner.name}'s search space", mistyped[0], space)
    points = [dict(zip(names, values, strict=True)) for values in product(*(space[name] for name in names))]
    specs = [spec_text(entry.name, point) for point in points if not refusal(entry, point)]
    if not specs:
        raise InputError(f"{entry.name} takes no point of its grid. {refusal(entry, points[0]) if points else ''}")
    return specs
