"""The unit of work: one model on one dataset under one recipe, with its folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split
from mil_bench.runner.forecast import expected_seconds
from mil_bench.runner.job import Job
from mil_bench.runner.shipping import Shipment
from mil_bench.runner.shortcut import Shortcut, fit_shortcuts
from mil_bench.store.record import DatasetInfo, External, ModelInfo, Purpose, Record
from mil_bench.tasks import TASKS
from mil_bench.training.fold import FoldSettings


@dataclass(frozen=True)
class Fold:
    repeat: int
    number: int
    split: Split
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Cohort:
    """A dataset as the cells of one run see it."""

    dataset: Dataset
    seen: Dataset  # what models get: under --max-instances, a subsample
    info: DatasetInfo
    folds: tuple[Fold, ...]
    repeats: int
    settings: dict[str, Any]  # what it adds to a record's settings, and so to the key
    design: dict[str, Any]
    external: External | None

    @cached_property
    def shortcuts(self) -> dict[tuple[int, int], Shortcut]:
        """By repeat and fold. All the cohort's cells share them."""
        fitted = fit_shortcuts(self.dataset, [fold.split for fold in self.folds])
        return {(fold.repeat, fold.number): shortcut for fold, shortcut in zip(self.folds, fitted, strict=True)}


@dataclass(frozen=True)
class Cell:
    key: str
    cohort: Cohort
    folds: tuple[Fold, ...]
    model: ModelInfo
    code: Shipment
    options: dict[str, Any]  # for the model's constructor
    training: FoldSettings  # but for the seed, which is each fold's
    settings: dict[str, Any]  # as its records keep them
    overrides: dict[str, Any]  # the settings that the user moved, which label its row
    asked: str  # when the run began
    keep_models: bool = False
    purpose: Purpose = Purpose.RESULT

    def only(self, fold: Fold) -> Self:
        return replace(self, folds=(fold,))

    def record(self, fold: Fold) -> Record:
        """All that is known of a fold before it is trained."""
        dataset, split = self.cohort.dataset, fold.split
        names_training_bags = self.settings["own_splits"] or "train_size" in self.settings
        shortcut = self.cohort.shortcuts[fold.repeat, fold.number] if self.purpose is Purpose.RESULT else None
        external = self.cohort.external
        if external and shortcut:
            external = replace(external, shortcut=shortcut.external)
        return Record(
            key=self.key,
            purpose=self.purpose,
            dataset=self.cohort.info,
            model=self.model,
            settings=self.settings,
            overrides=self.overrides,
            repeat=fold.repeat,
            fold=fold.number,
            repeats=self.cohort.repeats,
            test=[dataset.ids[bag] for bag in split.test],
            validation=[dataset.ids[bag] for bag in split.validation],
            train=[dataset.ids[bag] for bag in split.train] if names_training_bags else None,
            train_size=len(split.train),
            test_groups=[dataset.groups[bag] for bag in split.test] if dataset.groups else None,
            constant=TASKS[dataset.task].constant(dataset, split.train),
            design=self.cohort.design,
            external=external,
            shortcut=shortcut.test if shortcut else None,
            finished="",
            asked=self.asked,
        )

    def job(self, fold: Fold) -> Job:
        dataset, training = self.cohort.seen, replace(self.training, seed=fold.seed)
        epochs = training.timed_epochs or training.recipe.epochs
        cost = expected_seconds(
            self.model.name, dataset, len(fold.split.train), epochs, training.recipe.sample_instances
        )
        return Job(self.record(fold), self.code, self.options, dataset, fold.split, training, cost, self.keep_models)
