"""Compare recipes on TCGA cohorts: the figures behind survival's recipe, and behind keeping that for classes.

    python benchmarks/task_recipes.py --datasets NAME ... --models SPEC ... [--survival-loss hazards]

A recipe is given by options after a model's colon, as in abmil:epochs=30,batch_size=8. Each row has a score on every
dataset, their mean, and the mean loss of the last epoch. Only the last epoch is scored, and by default there are three
folds, which is half the work of five. docs/tasks.md and docs/protocols.md give the command of each of their tables.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

import mil_bench
from mil_bench.runner.local import LocalWorkers
from mil_bench.runner.plan import plan
from mil_bench.runner.results import Results
from mil_bench.runner.runner import Runner
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import RunSettings
from mil_bench.training.specs import parse_specs

SURVIVAL_DEV = ["tcga.os.hnsc", "tcga.os.lgg", "tcga.os.lihc", "tcga.os.ucec"]
METRICS = {"survival": ["cindex"], "classification": ["auc", "ece"]}


def table(records: list[mil_bench.Record], metric: str) -> pd.DataFrame:
    """A row for each model and recipe. A fold that failed leaves its dataset's score and the mean empty."""
    folds = pd.DataFrame(
        {
            "model": [record.model.spec for record in records],
            "dataset": [record.dataset.name.split(".")[-1] for record in records],
            "score": pd.to_numeric([record.score(metric) for record in records]),
            "loss": pd.to_numeric([record.history.get("loss", [None])[-1] for record in records]),
        }
    )
    scores = folds.groupby(["model", "dataset"]).score.agg(lambda each: each.mean(skipna=False)).unstack()
    return scores.assign(mean=scores.mean(axis=1, skipna=False), loss=folds.groupby("model").loss.mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", nargs="+", default=SURVIVAL_DEV, help="of one task")
    parser.add_argument("--models", nargs="+", default=["slides"])
    parser.add_argument("--survival-loss")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--data-dir")
    parser.add_argument("--results", type=Path, default="results/local/task-recipes")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    settings = RunSettings.of(folds=args.folds, survival_loss=args.survival_loss)
    datasets = [mil_bench.load_dataset(name, data_dir=args.data_dir) for name in args.datasets]
    cells = plan(datasets, parse_specs(args.models, FAIR, settings.given_of(Training)), settings)
    runner = Runner(Results(args.results), LocalWorkers([torch.device("cpu")], args.jobs))
    records = runner.train(replace(cell, training=replace(cell.training, curves=False)) for cell in cells)
    for metric in METRICS[datasets[0].task]:
        print(f"\n{metric}\n{table(records, metric).to_markdown(floatfmt='.3f')}")
    return int(any(record.error for record in records))


if __name__ == "__main__":
    raise SystemExit(main())
