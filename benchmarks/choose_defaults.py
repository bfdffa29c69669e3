"""Choose each neural model's `fair` setting on four of the `dev` datasets, with the same budget for every model.

    python benchmarks/choose_defaults.py [--models NAME ...] [--plugin FILE.py]

It walks the search space of `--protocol tuned` in the same order, but moves only the training settings: a model's
options stay its source's. The first three trials are the start and its nearest settings, and each later one is the
nearest untried setting to the best so far. The winner is the best that passes `check`. The folds are kept in
results/tuning, so with the committed ones this trains nothing. The exit status is 1 if a default is not its winner.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from tabulate import tabulate

import mil_bench
from mil_bench import registry
from mil_bench.checks.contract import check_spec
from mil_bench.metrics import merit
from mil_bench.runner.local import LocalWorkers
from mil_bench.runner.plan import plan
from mil_bench.runner.results import Results
from mil_bench.runner.runner import Runner
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.run import RunSettings
from mil_bench.tasks import Classification
from mil_bench.training.search import nearby
from mil_bench.training.specs import Spec, parse_spec, parse_specs

DATASETS = ("news.cg", "news.ra", "web1", "mutagenesis2")  # none is among the paper's 24, and the last is dense
FOLDS, TRIALS = 3, 6  # the first three of the five folds
START = {"lr": 1e-3, "rescale": False}
OWN_START = {"dgrmil": {"lr": 1e-4, "rescale": True}}  # its official rate; without rescaling it learns nothing


def standing(records: list[mil_bench.Record]) -> tuple[int, float]:
    """On how many datasets the setting learns, and then its merit.

    To learn is to predict both classes: in every fold of a Newsgroups set, and in most folds of another.
    """
    if any(record.error for record in records):
        return 0, 0.0
    stuck = Counter(record.dataset.name for record in records if record.one_class)
    learns = sum(stuck[name] <= (0 if name.startswith("news") else FOLDS // 2) for name in DATASETS)
    return learns, round(fmean(merit(Classification.tuning_metrics(), *record.arrays) for record in records), 9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["all"])
    parser.add_argument("--plugin", nargs="+", default=[])
    parser.add_argument("--results", type=Path, default="results/tuning")
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for file in args.plugin:
        registry.load_plugin(file)
    datasets = [mil_bench.load_dataset(name) for name in DATASETS]
    runner = Runner(Results(args.results), LocalWorkers([torch.device("cpu")], args.jobs))
    models = {spec.entry.name: spec for spec in parse_specs(args.models, FAIR, {}) if spec.entry.traits.gradient_steps}
    starts = {name: parse_spec(name, FAIR, {}, OWN_START.get(name, START)) for name in models}
    tried: dict[str, dict[str, tuple[tuple[int, float], Spec]]] = {name: {} for name in models}

    def best(name: str) -> tuple[tuple[int, float], Spec]:
        return max(tried[name].values(), key=lambda pair: pair[0])

    def on(dataset: mil_bench.Dataset, spec: Spec) -> Spec:
        """Rescaling leaves dense data alone, so two settings share their folds there."""
        options = {name: value for name, value in spec.info.options.items() if dataset.sparse or name != "rescale"}
        return parse_spec(spec.entry, FAIR, {}, options)

    for trial in range(args.trials):
        centres = {name: starts[name] if trial < 3 else best(name)[1] for name in models}
        specs = [
            next(s for s in nearby(centres[name]) if not s.options and s.info.spec not in tried[name])
            for name in models
        ]
        cells = [cell for d in datasets for cell in plan([d], [on(d, s) for s in specs], RunSettings())]
        records = runner.train(replace(cell, folds=cell.folds[:FOLDS]) for cell in cells)
        for spec in specs:
            own = [record for record in records if record.model.name == spec.entry.name]
            tried[spec.entry.name][spec.info.spec] = standing(own), spec

    rows = []
    for name, default in models.items():
        ranked = sorted(tried[name].values(), key=lambda pair: pair[0], reverse=True)
        usable = (pair for pair in ranked if pair[1].info.spec == default.info.spec or check_spec(pair[1]))
        (learns, value), winner = next(usable, ranked[0])  # the tests hold each default to the checker
        rates = sorted(spec.recipe.lr for _, spec in tried[name].values())
        rows.append(
            [name, winner.recipe.lr, winner.recipe.rescale, learns, f"{value:.3f}", f"{rates[0]} to {rates[-1]}"]
        )
        rows[-1].append("yes" if winner.info.spec == default.info.spec else f"no, {winner.info.spec}")
    header = ["model", "lr", "rescale", "sets learned", "merit", "rates tried", "is the default"]
    print(tabulate(rows, header, "github", disable_numparse=True))
    return int(any(row[-1] != "yes" for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
