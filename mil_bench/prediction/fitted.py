"""A model fitted on a whole dataset, with all that it needs to score new bags."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mil_bench.batches.bagset import BagSet
from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts import Doubt, find
from mil_bench.data.doubts.models import Use
from mil_bench.data.matching import with_features
from mil_bench.data.offsets import Features
from mil_bench.data.scaling import Scaling
from mil_bench.data.splits import Split
from mil_bench.data.subsampling import SubsampledBags, subsample
from mil_bench.layers.basic import of_main_class
from mil_bench.model import MILModel
from mil_bench.registry.entry import Entry
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.recipe import Recipe
from mil_bench.tasks import TASKS, Task
from mil_bench.training.devices import repeatably
from mil_bench.training.fold import FoldSettings, Trained, train_fold
from mil_bench.training.placement import place_dataset
from mil_bench.training.specs import Spec, for_task, refuse_large_bags
from mil_bench.training.trainer import evaluate, seeded


@dataclass(frozen=True)
class Description:
    """The JSON half of a saved model."""

    model: str
    revision: str
    options: dict[str, Any]  # all that JSON can hold, so that a later change of a default does not matter
    classes: list[str]
    width: int
    feature_names: list[str] | None
    seed: int
    max_instances: int | None
    training: dict[str, Any]  # for the reader: the recipe, the data, and what fitting chose
    coordinates: bool = False  # whether training had them; if not, those of new bags are withheld
    offsets: list[float] | None = None  # subtracted from the features before they are rounded to float32

    @property
    def features(self) -> Features:
        return Features(self.width, self.feature_names, self.offsets)


@dataclass(frozen=True)
class Fitted:
    description: Description
    scaling: Scaling
    task: Task
    entry: Entry
    model: MILModel

    @property
    def classes(self) -> list[str]:
        return self.description.classes

    def doubts(self, dataset: Dataset) -> list[Doubt]:
        """On applying it to these bags. A built-in model keeps its old ways as options, so its code may change."""
        saved = self.description.revision  # which some folds' models of format 2 lack
        changed = bool(self.entry.code and saved) and self.entry.revision != saved
        unplaced = self.description.coordinates and self.entry.traits.uses_coordinates and not dataset.coordinates
        return find(["model"], self.description.model, Use(changed, len(dataset) if unplaced else 0))

    def predict(
        self, dataset: Dataset, device: torch.device, max_instances: int | None = None, instance_scores: bool = False
    ) -> tuple[np.ndarray, list[np.ndarray] | None]:
        """Predictions [bags, ...], and on request each bag's instance scores, with NaN outside a subsample."""
        most = max_instances or self.description.max_instances
        refuse_large_bags(self.entry.traits, dataset, most)
        known = self.description
        aligned = with_features(dataset, known.features)
        sample = subsample(aligned if known.coordinates else replace(aligned, coordinates=None), most, known.seed)
        seen, bags = sample.bags, place_dataset(sample, self.scaling, device, self.entry.traits.max_instances)
        bags = replace(bags, objective=self.task.objective())
        with repeatably(device), seeded(self.description.seed), self.entry.active():
            output = evaluate(self.model.to(device), bags)
            if not instance_scores:
                return self.task.predict(output.logits), None
            scores = self._alone(bags, output.logits) if output.instance_scores is None else output.instance_scores
        per_bag = [np.full(size, np.nan, dtype=np.float32) for size in dataset.bags.sizes]
        for index, part in enumerate(scores.cpu().split(bags.sizes.tolist())):
            per_bag[index][seen.kept(index) if isinstance(seen, SubsampledBags) else slice(None)] = part.numpy()
        return self.task.predict(output.logits), per_bag

    def _alone(self, bags: BagSet, logits: Tensor) -> Tensor:
        """For a model with no instance scores: the main class's probability for each instance as a bag of one."""
        singles = (BagSet.of(bags.batch([index]).dense.split(1)) for index in range(len(bags)))
        outputs = torch.cat([evaluate(self.model, replace(each, objective=bags.objective)).logits for each in singles])
        return of_main_class(bags.layout.tensor(self.task.predict(outputs)), logits, bags.layout)


def keep(
    trained: Trained,
    entry: Entry,
    options: dict[str, Any],
    recipe: Recipe,
    dataset: Dataset,
    seed: int,
    max_instances: int | None,
) -> Fitted:
    with entry.active(), repeatably(trained.train.device), seeded(seed), torch.no_grad():
        trained.model.eval().finish(trained.train)
    plain = {
        name: value for name, value in entry.defaults.items() if isinstance(value, bool | int | float | str | None)
    }
    training: dict[str, Any] = {"dataset": dataset.name, "fingerprint": dataset.fingerprint, "notes": trained.notes}
    if dataset.accepted:
        training["accepted"] = dataset.accepted
    description = Description(
        entry.name,
        entry.revision,
        {**plain, **options},
        list(dataset.classes),
        dataset.bags.width,
        list(dataset.feature_names) if dataset.feature_names else None,
        seed,
        max_instances,
        {**recipe.stored(), **training, "losses": trained.trace.losses},
        bool(dataset.coordinates),
        list(dataset.offsets) if dataset.offsets else None,
    )
    return Fitted(description, trained.scaling, trained.task, entry, trained.model)


def fit_model(
    spec: Spec,
    dataset: Dataset,
    device: torch.device,
    seed: int,
    max_instances: int | None = None,
    after_epoch: Callable[[], object] | None = None,
) -> Fitted:
    refuse_large_bags(spec.entry.traits, dataset, max_instances)
    split, entry = Split(np.arange(len(dataset))), spec.entry
    if (usable := for_task(spec.under(dataset.task), dataset)) is None:
        raise InputError(f"{entry.name} cannot run under {dataset.task}: {entry.traits.needs_classes}.")
    if missing := TASKS[dataset.task].what_is_missing(dataset, split.train, split.train):
        raise InputError(f"{dataset.name} has no {missing}.")
    with entry.active():
        build, seen = partial(entry.create, **usable.options), subsample(dataset, max_instances, seed)
        trained = train_fold(build, seen, split, FoldSettings(FAIR, usable.recipe, (seed,)), device, after_epoch)
    return keep(trained, entry, usable.options, usable.recipe, dataset, seed, max_instances)
