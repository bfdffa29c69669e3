"""Train a fold of the shipped study again for each model and dataset, and show how far its probabilities move.

    python benchmarks/stored_folds.py --models NAME ... [--datasets NAME ...]

It takes a fold that was stored from this kind of processor where there is one, as only that can be expected to match.
A model that moves a probability by more than 0.05 there needs a new revision. That, or a changed key, fails the script.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import show

import mil_bench
from mil_bench.store.folder import REFERENCE, save
from mil_bench.store.record import Record
from mil_bench.training.devices import CPU, hardware

LIMIT = 0.05


class Rerun(NamedTuple):
    model: str
    dataset: str
    same_processor: bool
    same_key: bool
    largest_move: float

    @property
    def disagrees(self) -> bool:
        return not self.same_key or (self.same_processor and self.largest_move > LIMIT)


def same_processor(record: Record) -> bool:
    return record.environment["hardware"] == hardware(CPU)


def retrained(cell: list[Record]) -> Rerun:
    """For the oldest of the folds that suit best."""
    stored = min(cell, key=lambda record: (not same_processor(record), record.finished))
    model, dataset = stored.model.spec, stored.dataset.name
    with tempfile.TemporaryDirectory() as folder:
        for record in cell:
            if record is not stored:
                save(Path(folder), record)
        again = mil_bench.run(dataset, model, results=folder, reports=None, device="cpu", jobs=1, quiet=True)
    (new,) = (record for record in again if record.fold == stored.fold)
    gap = np.abs(np.subtract(new.probabilities, stored.probabilities)).max()
    return Rerun(model, dataset, same_processor(stored), new.key == stored.key, float(gap))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--datasets", nargs="+", default=["news.rsb", "tiger"])
    args = parser.parse_args()
    cells: dict[tuple[str, str], list[Record]] = {(model, name): [] for model in args.models for name in args.datasets}
    for record in mil_bench.load_results(REFERENCE / "fair"):
        if record.repeat == 0 and (place := (record.model.spec, record.dataset.name)) in cells:
            cells[place].append(record)
    if absent := [f"{model} on {name}" for (model, name), cell in cells.items() if not cell]:
        parser.error(f"the study has no folds of {', '.join(absent)}")
    reruns = [retrained(cell) for cell in cells.values()]
    rows = [[*rerun[:-1], f"{rerun.largest_move:.2g}"] for rerun in reruns]
    show("Stored folds, trained again", ["model", "dataset", "same processor", "same key", "largest move"], rows)
    if wrong := [f"{rerun.model} on {rerun.dataset}" for rerun in reruns if rerun.disagrees]:
        raise SystemExit(f"These disagree with their records: {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
