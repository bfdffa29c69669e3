"""From datasets, models and settings to one job a fold."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.splits import read_splits
from mil_bench.data.splits import Split, given_folds, with_validation
from mil_bench.data.subsampling import subsample
from mil_bench.errors import InputError
from mil_bench.registry.shipping import ship
from mil_bench.runner.job import Job, now
from mil_bench.store.record import DatasetInfo, Record
from mil_bench.tasks import TASKS
from mil_bench.text import digest
from mil_bench.training.fold import FoldSettings
from mil_bench.training.protocols import PROTOCOLS
from mil_bench.training.settings import FOLDS, RunSettings
from mil_bench.training.specs import Spec, refuse_large_bags


def make_splits(dataset: Dataset, settings: RunSettings, reading: ReadOptions) -> list[list[Split]]:
    """[repeat][fold]. Repeat r shuffles with the seed plus r, so more repeats leave the earlier ones as they were."""
    if settings.splits:
        repeats = [given_folds(dataset, tests) for tests in read_splits(Path(settings.splits), dataset, reading)]
    else:
        cut, folds = PROTOCOLS[settings.protocol].folds, settings.folds or FOLDS
        repeats = [cut(dataset, folds, settings.seed + repeat) for repeat in range(settings.repeats or 1)]
    for repeat, splits in enumerate(repeats):
        for fold, split in enumerate(splits):
            if settings.select == "val" and len(split.train):
                split = splits[fold] = with_validation(dataset, split, settings.seed + repeat)
            if lack := TASKS[dataset.task].lack(dataset, split.train, split.test) if len(split.test) else "test bag":
                raise InputError(f"{dataset.name}: fold {fold} of repeat {repeat} has no {lack}. Use other folds.")
    return repeats


def hash_splits(repeats: list[list[Split]], bags: int) -> str:
    """Of each fold's test bags, and of its other bags where they do not follow from those and from the settings."""

    def parts(split: Split) -> list[Any]:
        given = split.given_validation or len(split.train) + len(split.validation) + len(split.test) < bags
        return [split.test.tolist(), split.train.tolist(), split.validation.tolist()] if given else split.test.tolist()

    return digest([list(map(parts, splits)) for splits in repeats], 8)


def work_per_instance(spec: Spec) -> float:
    """A rough guess at a model's cost, to start long folds first and to tell the time left."""
    try:
        with torch.device("meta"):
            weights = sum(parameter.numel() for parameter in spec.entry.create(16, 2, **spec.options).parameters())
    except Exception:  # the fold will meet this again, and record it
        weights = 0
    return (weights + 150_000) * (spec.recipe.epochs if spec.entry.model_class.gradient_steps else 10)


def plan(datasets: list[Dataset], specs: list[Spec], settings: RunSettings, reading: ReadOptions) -> Iterator[Job]:
    protocol = PROTOCOLS[settings.protocol]
    shipments, asked = {spec.entry.name: ship(spec.entry) for spec in specs}, now()
    costs = [work_per_instance(spec) for spec in specs]
    for whole in datasets:
        repeats = make_splits(whole, settings, reading)
        splits_hash = hash_splits(repeats if settings.splits else repeats[:1], len(whole))
        dataset = subsample(whole, settings.max_instances, settings.seed)
        features = whole.bags.fingerprint if whole.domain == "own" else ""
        info = DatasetInfo(
            whole.name, whole.fingerprint, whole.domain, list(whole.classes), len(whole), whole.task, features
        )
        for spec, cost in zip(specs, costs, strict=True):
            refuse_large_bags(spec.entry.model_class, whole, settings.max_instances)
            recipe = spec.recipe
            if recipe.rescale and "rescale" not in spec.info.options and not whole.sparse:
                recipe = replace(recipe, rescale=False)  # it would change nothing but the key
            stored = {
                "protocol": protocol.name,
                "folds": len(repeats[0]),
                "seed": settings.seed,
                "select": settings.select or protocol.select,
                "patience": settings.patience,
                "max_instances": settings.max_instances,
                "splits": splits_hash,
                "own_splits": bool(settings.splits),
                **recipe.stored(),
            }
            usual = asdict(protocol.recipe_for(spec.entry.model_class, {}))
            moved = {name: value for name, value in settings.recipe_overrides.items() if value != usual[name]}
            overrides = {
                **{name: value for name, value in moved.items() if name not in spec.info.options},
                **settings.other_overrides,
                **({"splits": splits_hash} if settings.splits else {}),
            }
            key = digest([info.fingerprint, spec.info.name, spec.info.revision, spec.options, stored], 12)
            cell = Record(key, info, spec.info, stored, overrides, 0, 0, len(repeats), [], [], 0, "", asked=asked)
            for repeat, splits in enumerate(repeats):
                for fold, split in enumerate(splits):
                    test, validation = ([whole.ids[bag] for bag in part] for part in (split.test, split.validation))
                    yield Job(
                        replace(
                            cell,
                            repeat=repeat,
                            fold=fold,
                            test=test,
                            validation=validation,
                            train_size=len(split.train),
                            train=[whole.ids[bag] for bag in split.train] if settings.splits else None,
                            constant=TASKS[whole.task].constant(whole, split.train),
                        ),
                        shipments[spec.entry.name],
                        spec.options,
                        dataset,
                        split,
                        FoldSettings(protocol, recipe, (settings.seed, repeat, fold), settings.patience),
                        cost * int(dataset.bags.sizes.sum()),
                    )


def in_order(jobs: list[Job]) -> list[Job]:
    """Longest first, after one fold of each model: a broken one then shows at once, and the time left is soon known."""
    longest = sorted(jobs, key=lambda job: -job.cost)
    samples = set({job.record.model.spec: id(job) for job in longest}.values())
    return sorted(longest, key=lambda job: id(job) not in samples)
