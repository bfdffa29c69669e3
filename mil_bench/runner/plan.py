"""From datasets, models and settings to one job a fold."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.scaling import large_features
from mil_bench.data.splits import Split
from mil_bench.data.subsampling import subsample
from mil_bench.model.plain import PlainModel
from mil_bench.runner.costs import amounts, fold_seconds
from mil_bench.runner.design import describe_design, describe_external, hash_splits, make_splits
from mil_bench.runner.job import Job, now
from mil_bench.runner.shipping import ship
from mil_bench.settings.protocols import FAIR, PROTOCOLS, Recipe
from mil_bench.settings.run import RunSettings
from mil_bench.store.record import DatasetInfo, Record
from mil_bench.tasks import TASKS
from mil_bench.training.fold import FoldSettings
from mil_bench.training.specs import Spec, for_task, refuse_large_bags


def _recipe(spec: Spec, dataset: Dataset) -> Recipe:
    """Without the settings that cannot touch this dataset, which would change nothing but the key."""
    idle = {name for task in TASKS.values() if task.name != dataset.task for name in task.settings}
    idle |= {"rescale"} if "rescale" not in spec.info.options and not dataset.sparse else set()
    idle |= set() if spec.entry.traits.gradient_steps else {"precision"}
    return replace(spec.recipe, **{name: getattr(FAIR.recipe, name) for name in idle})


def _key_parts(spec: Spec, dataset: Dataset) -> list[str]:
    """What else can change the numbers. Each is absent where it cannot, so that it leaves other keys as they are."""
    model, cohorts = spec.entry.model_class, [each for each in (dataset, dataset.external) if each]
    sees_layout = spec.entry.traits.uses_coordinates or (spec.entry.code and not issubclass(model, PlainModel))
    parts = [each.fingerprint for each in cohorts[1:]] + [each.layout_fingerprint for each in cohorts if sees_layout]
    return [part for part in parts if part]


def plan(datasets: list[Dataset], specs: list[Spec], settings: RunSettings) -> Iterator[Job]:
    """A model that cannot run under a dataset's task gets no job there."""
    protocol = PROTOCOLS[settings.protocol]
    shipments, asked = {spec.entry.name: ship(spec.entry) for spec in specs}, now()
    for whole in datasets:
        file, repeats = whole.splits, make_splits(whole, settings)
        splits_hash = hash_splits(repeats if file else repeats[:1], len(whole))
        dataset = subsample(whole, settings.max_instances, settings.seed)
        own = whole.domain == "own"
        features = whole.bags.fingerprint if own else ""
        info = DatasetInfo(
            whole.name, whole.fingerprint, whole.domain, list(whole.classes), len(whole), whole.task, features
        )
        design, external = describe_design(whole), describe_external(whole)
        partly_scaled = (
            own
            and protocol.standardise
            and whole.sparse
            and large_features(whole.bags, np.arange(len(whole)), 0.5).any()
        )
        for asked_spec in specs:
            if (spec := for_task(asked_spec, whole)) is None:
                continue
            for cohort in filter(None, (whole, whole.external)):
                refuse_large_bags(spec.entry.traits, cohort, settings.max_instances)
            recipe = _recipe(spec, whole)
            stored = {
                "protocol": protocol.name,
                "folds": len(repeats[0]),
                "seed": settings.seed,
                "select": settings.select or protocol.select,
                "patience": settings.patience,
                "max_instances": settings.max_instances,
                "splits": splits_hash,
                "own_splits": bool(file),
                **({"large_features_scaled": True} if partly_scaled else {}),
                **recipe.stored(),
            }
            usual, actual = asdict(protocol.recipe_for(spec.entry.traits, {})), asdict(recipe)
            moved = {name: actual[name] for name in settings.recipe_overrides if actual[name] != usual[name]}
            overrides = {
                **{name: value for name, value in moved.items() if name not in spec.info.options},
                **{name: value for name, value in settings.other_overrides.items() if not (file and name == "folds")},
                **({"splits": splits_hash} if file else {}),
            }
            parts = [info.fingerprint, spec.info.name, spec.info.revision, spec.options, stored]
            key = digest([*parts, *_key_parts(spec, whole)], 12)
            cell = Record(key, info, spec.info, stored, overrides, 0, 0, len(repeats), [], [], 0, "", asked=asked)
            cell = replace(cell, design=design, external=external)
            for repeat, splits in enumerate(repeats):
                for fold, split in enumerate(splits):
                    seed, watch = (settings.seed, repeat, fold), settings.select == "val"
                    yield Job(
                        replace(cell, repeat=repeat, fold=fold, **_sides(whole, split, bool(file))),
                        shipments[spec.entry.name],
                        spec.options,
                        dataset,
                        split,
                        FoldSettings(protocol, recipe, seed, settings.patience, watch),
                        fold_seconds(spec.entry.name, amounts(dataset, split.train, recipe.batch_size), recipe.epochs),
                        settings.keep_models,
                    )


def _sides(dataset: Dataset, split: Split, given: bool) -> dict[str, Any]:
    """A record's fields on its split."""
    return {
        "test": [dataset.ids[bag] for bag in split.test],
        "validation": [dataset.ids[bag] for bag in split.validation],
        "train": [dataset.ids[bag] for bag in split.train] if given else None,
        "train_size": len(split.train),
        "test_groups": [dataset.groups[bag] for bag in split.test] if dataset.groups else None,
        "constant": TASKS[dataset.task].constant(dataset, split.train),
    }


def in_order(jobs: list[Job]) -> list[Job]:
    """Longest first, after one fold of each model: a broken one then shows at once, and the time left is soon known."""
    longest = sorted(jobs, key=lambda job: -job.cost)
    samples = set({job.record.model.spec: id(job) for job in longest}.values())
    return sorted(longest, key=lambda job: id(job) not in samples)
