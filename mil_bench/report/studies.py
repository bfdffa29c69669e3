"""Which rows belong to the main comparison, the ablation and the parameter grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mil_bench.report.cells import Comparison, Row
from mil_bench.report.collect import PROPOSED
from mil_bench.store.record import ModelInfo

GRID_MODELS = (PROPOSED, "gdfmil-m")
GRID_OPTIONS = ("clusters", "neighbors")
NOISE = "noise_at_evaluation"  # a study can be run with it either way
FEW = 3  # so many variants and grid settings can stay in the main comparison without swamping it


@dataclass(frozen=True)
class Studies:
    main: Comparison
    ablation: Comparison
    grid: Comparison


def on_grid(model: ModelInfo) -> bool:
    return model.name in GRID_MODELS and set(model.options) <= {*GRID_OPTIONS, NOISE}


def divide(everything: Comparison, keep: Sequence[Row] = ()) -> Studies:
    """The rows in `keep` stay in the main comparison whatever they are."""
    rows = everything.rows
    settings = [row for row in rows if on_grid(row.model) and row.model.options.keys() - {NOISE}]
    variants = [row for row in rows if row.model.variant and row not in settings]
    aside = [row for row in settings + variants if row not in keep]
    if len(aside) <= FEW or all(row.model.name == PROPOSED or row.model.variant for row in rows):
        aside = []
    main = everything.among([row for row in rows if row not in aside])
    notes = everything.notes + main.notes
    if aside:
        notes += (f"{len(aside)} variants and settings of GDF-MIL are left out here, and have their own tables.",)
    return Studies(
        replace(main, notes=notes),
        _study(everything, variants, {PROPOSED, *(_base(PROPOSED, row.model) for row in variants)}),
        _study(everything, settings, {_base(row.model.name, row.model) for row in settings}),
    )


def _base(name: str, member: ModelInfo) -> str:
    """The spec of the plain model `name`, evaluated with the member's choice of noise."""
    noise = {NOISE: member.options[NOISE]} if NOISE in member.options else {}
    return replace(member, name=name, options=noise).spec


def _study(everything: Comparison, members: list[Row], bases: set[str]) -> Comparison:
    """The members on their datasets, beside the plain models that they depart from."""
    overrides = [row.overrides for row in members]
    rows = [
        row for row in everything.rows if row in members or (row.model.spec in bases and row.overrides in overrides)
    ]
    columns = [column for column in everything.columns if any((row, column) in everything.cells for row in members)]
    return everything.among(rows, columns)
