"""From datasets, models and settings to cells, each with its key."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mil_bench import registry
from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.scaling import large_features
from mil_bench.data.subsampling import subsample
from mil_bench.model.plain import PlainModel
from mil_bench.runner.cell import Cell, Cohort, Fold
from mil_bench.runner.design import describe_design, describe_external, hash_splits, make_splits, with_train_size
from mil_bench.runner.job import now
from mil_bench.runner.shipping import Shipment, ship
from mil_bench.settings.declaring import declared
from mil_bench.settings.recipe import Recipe, Training
from mil_bench.settings.run import Evaluation, RunSettings
from mil_bench.store.record import DatasetInfo
from mil_bench.training.fold import FoldSettings
from mil_bench.training.specs import Spec, distinct_under, for_task, left_out_for_size, refuse_large_bags, takes_bags


def _recipe(spec: Spec, dataset: Dataset, largest_bag: int) -> Recipe:
    """With the settings that can have no effect here at their defaults, so that they do not change the key."""
    idle = {}
    for name, setting in declared(type(spec.recipe)).items():
        other_task = setting.task not in ("", dataset.task)
        no_steps = setting.needs_gradient_steps and not spec.entry.traits.gradient_steps
        if other_task or no_steps:
            idle[name] = setting.default
    if (spec.recipe.sample_instances or 0) >= largest_bag:
        idle["sample_instances"] = None
    if not dataset.sparse and "rescale" not in spec.info.options:
        idle["rescale"] = False
    return replace(spec.recipe, **idle)


def _key(cohort: Cohort, spec: Spec, settings: dict[str, Any]) -> str:
    """A hash of all that can change the numbers. A part is absent where it cannot, to leave other keys as they are."""
    parts = [cohort.info.fingerprint, spec.info.name, spec.info.revision, spec.options, settings]
    if cohort.external:
        parts.append(cohort.external.fingerprint)
    if spec.entry.traits.uses_coordinates or (spec.entry.code and not issubclass(spec.entry.model_class, PlainModel)):
        both = filter(None, (cohort.dataset, cohort.dataset.external))
        parts += filter(None, (each.layout_fingerprint for each in both))
    return digest(parts, 12)


class Planner:
    """Makes the cells of one run. Under `tuned` they are those of single fits, from which tuning.py makes its own."""

    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self.protocol = settings.rules.of_one_fit
        # Where --select-metric chooses only among trials, it changes no single fit.
        self.of_one_fit = settings if settings.select == "val" else replace(settings, select_metric=None)
        self.asked = now()
        self._shipments: dict[str, Shipment] = {}

    def cohort(self, dataset: Dataset) -> Cohort:
        repeats, seed = make_splits(dataset, self.settings), self.settings.seed
        folds = tuple(
            Fold(repeat, number, split, (seed, repeat, number))
            for repeat, splits in enumerate(repeats)
            for number, split in enumerate(splits)
        )
        # Further repeats follow from these, so more of them leave the key as it is.
        splits_hash = hash_splits(repeats[: len(repeats) // self.settings.repeats], len(dataset))
        own_splits = bool(dataset.splits) or dataset.domain == "probe"
        settings = {"folds": len(repeats[0]), "splits": splits_hash, "own_splits": own_splits}
        own = dataset.domain == "own"
        may_scale_some = own and self.protocol.standardise and dataset.sparse
        if may_scale_some and large_features(dataset.bags, np.arange(len(dataset)), 0.5).any():
            settings["large_features_scaled"] = True
        features = (dataset.family or dataset.bags.fingerprint) if own else ""
        info = DatasetInfo(
            dataset.name,
            dataset.fingerprint,
            dataset.domain,
            list(dataset.classes),
            len(dataset),
            dataset.task,
            features,
        )
        seen = subsample(dataset, self.settings.max_instances, seed)
        return Cohort(
            dataset, seen, info, folds, len(repeats), settings, describe_design(dataset), describe_external(dataset)
        )

    def cohorts(self, datasets: list[Dataset]) -> Iterator[Cohort]:
        """Each dataset at each --train-size."""
        for whole in map(self.cohort, datasets):
            for size in self.settings.train_size or [1.0]:
                if isinstance(size, float) and size == 1:
                    yield whole
                    continue
                folds = [
                    replace(fold, split=with_train_size(whole.dataset, fold.split, size, fold.seed))
                    for fold in whole.folds
                ]
                yield replace(whole, folds=tuple(folds), settings={**whole.settings, "train_size": size})

    def admit(self, cohort: Cohort, specs: list[Spec]) -> tuple[Cohort, list[Spec]]:
        """The specs that no group leaves out of a cohort for its large bags, and the cohort with a report's facts.

        Those are the limit of every model that its whole bags pass, and the names of the models that are left out.
        """
        specs = distinct_under(cohort.dataset.task, specs)
        left_out = left_out_for_size(specs, cohort.dataset, self.settings.max_instances)
        known = {name: registry.find(name).traits for name in registry.list_models()}
        limits = {
            name: each.max_instances for name, each in known.items() if not takes_bags(each, cohort.dataset, None)
        }
        facts = {"too_large_for": limits, "left_out": {spec.info.name: spec.info.display_name for spec in left_out}}
        design = cohort.design | {name: fact for name, fact in facts.items() if fact}
        return replace(cohort, design=design), [spec for spec in specs if spec not in left_out]

    def _overrides(self, cohort: Cohort, spec: Spec, recipe: Recipe) -> dict[str, Any]:
        """The settings that the user moved for the whole run. Those after a model's colon are in its spec."""
        usual = spec.usual_recipe
        flags = [name for name in (*self.settings.given_of(Training), "survival_loss") if name not in spec.info.options]
        overrides = {name: getattr(recipe, name) for name in flags if getattr(recipe, name) != getattr(usual, name)}
        overrides |= self.of_one_fit.moved(Evaluation)
        if "train_size" in cohort.settings:
            overrides["train_size"] = cohort.settings["train_size"]
        if cohort.dataset.splits:
            overrides.pop("folds", None)
            overrides["splits"] = cohort.settings["splits"]
        return overrides

    def cell(self, cohort: Cohort, asked_for: Spec) -> Cell | None:
        """None if the model cannot run under the dataset's task."""
        dataset, settings = cohort.dataset, self.of_one_fit
        if (spec := for_task(asked_for, dataset)) is None:
            return None
        for each in filter(None, (dataset, dataset.external)):
            refuse_large_bags(spec.entry.traits, each, settings.max_instances)
        if spec.entry.name not in self._shipments:
            self._shipments[spec.entry.name] = ship(spec.entry)
        recipe = _recipe(spec, dataset, int(cohort.seen.bags.sizes.max()))
        stored = {"protocol": self.protocol.name, **settings.in_key(Evaluation), **cohort.settings, **recipe.stored()}
        if self.protocol.picks_on_test:
            stored["select"] = "test"
        return Cell(
            key=_key(cohort, spec, stored),
            cohort=cohort,
            folds=cohort.folds,
            model=spec.info,
            code=self._shipments[spec.entry.name],
            options=spec.options,
            training=FoldSettings(
                self.protocol, recipe, (), settings.patience, settings.select == "val", settings.select_metric
            ),
            settings=stored,
            overrides=self._overrides(cohort, spec, recipe),
            asked=self.asked,
            keep_models=settings.keep_models,
        )


def plan(datasets: list[Dataset], specs: list[Spec], settings: RunSettings) -> Iterator[Cell]:
    """A cell for each model on each dataset that it is not left out of."""
    planner = Planner(settings)
    for cohort, admitted in (planner.admit(each, specs) for each in planner.cohorts(datasets)):
        yield from filter(None, (planner.cell(cohort, spec) for spec in admitted))
