"""A model fitted on a whole dataset, with all that it needs to score new bags."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.scaling import Scaling
from mil_bench.data.splits import Split
from mil_bench.data.subsampling import SubsampledBags, subsample
from mil_bench.errors import InputError
from mil_bench.layers.bagset import BagSet
from mil_bench.layers.basic import of_main_class
from mil_bench.model import MILModel
from mil_bench.registry.entry import Entry
from mil_bench.tasks import Task
from mil_bench.training.fold import FoldSettings, train_fold
from mil_bench.training.placement import place
from mil_bench.training.protocols import FAIR
from mil_bench.training.specs import Spec, refuse_large_bags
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

    def _aligned(self, dataset: Dataset) -> Dataset:
        """The dataset with its features in the order of training."""
        known, given = self.description.feature_names, dataset.feature_names
        if known and given:
            spelling = str if sorted(known) == sorted(given) else str.casefold
            wanted, present = ([spelling(name) for name in names] for names in (known, given))
            if sorted(wanted) != sorted(present):
                lacking, extra = ([n for n in a if n not in b][:5] for a, b in ((wanted, present), (present, wanted)))
                raise InputError(
                    f"{dataset.name} has other feature columns than the model was trained on. "
                    f"Missing: {', '.join(lacking) or 'none'}. Extra: {', '.join(extra) or 'none'}."
                )
            if wanted != present:
                order = np.argsort(present, kind="stable")[np.argsort(np.argsort(wanted, kind="stable"))]
                return replace(dataset, bags=MemoryBags([bag[:, order] for bag in dataset.bags]))
        if dataset.bags.width != self.description.width:
            raise InputError(
                f"{dataset.name} has {dataset.bags.width} features, but the model takes {self.description.width}."
            )
        return dataset

    def predict(
        self, dataset: Dataset, device: torch.device, max_instances: int | None = None, instance_scores: bool = False
    ) -> tuple[np.ndarray, list[np.ndarray] | None]:
        """Probabilities [bags, classes], and on request each bag's instance scores, with NaN outside a subsample."""
        most = max_instances or self.description.max_instances
        refuse_large_bags(type(self.model), dataset, most)
        seen = subsample(self._aligned(dataset), most, self.description.seed).bags
        bags = place(seen, self.scaling, device, self.model.max_instances)
        with seeded(self.description.seed), self.entry.active():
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
        probabilities = torch.cat([evaluate(self.model, single).logits.softmax(1) for single in singles])
        return of_main_class(probabilities, logits, bags.layout)


def fit_model(
    spec: Spec,
    dataset: Dataset,
    device: torch.device,
    seed: int,
    max_instances: int | None = None,
    after_epoch: Callable[[], object] | None = None,
) -> Fitted:
    refuse_large_bags(spec.entry.model_class, dataset, max_instances)
    build, split = partial(spec.entry.create, **spec.options), Split(np.arange(len(dataset)))
    with spec.entry.active():
        seen = subsample(dataset, max_instances, seed)
        trained = train_fold(build, seen, split, FoldSettings(FAIR, spec.recipe, (seed,)), device, after_epoch)
        with seeded(seed), torch.no_grad():
            trained.model.eval().finish(trained.train)
    plain = {k: v for k, v in spec.entry.defaults.items() if isinstance(v, bool | int | float | str | None)}
    training: dict[str, Any] = {"dataset": dataset.name, "fingerprint": dataset.fingerprint, "notes": trained.notes}
    training["losses"] = trained.trace.losses
    description = Description(
        spec.entry.name,
        spec.entry.revision,
        {**plain, **spec.options},
        list(dataset.classes),
        dataset.bags.width,
        list(dataset.feature_names) if dataset.feature_names else None,
        seed,
        max_instances,
        {**spec.recipe.stored(), **training},
    )
    return Fitted(description, trained.scaling, trained.task, spec.entry, trained.model)
