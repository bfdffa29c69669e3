"""A model fitted on a whole dataset, with all that it needs to score new bags."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.scaling import Scaling, fit_scaling
from mil_bench.data.splits import group_numbers
from mil_bench.data.subsampling import SubsampledBags, subsample
from mil_bench.errors import InputError
from mil_bench.layers.bagset import BagSet
from mil_bench.layers.basic import of_main_class
from mil_bench.model import MILModel
from mil_bench.training.placement import place
from mil_bench.training.specs import Spec, refuse_large_bags
from mil_bench.training.trainer import evaluate, prepare, probabilities_of, seeded, train_epochs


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
    model: MILModel

    @property
    def classes(self) -> list[str]:
        return self.description.classes

    def _aligned(self, dataset: Dataset) -> Dataset:
        """The dataset with its features in the order of training."""
        known, given = self.description.feature_names, dataset.feature_names
        if known and given:
            wanted, present = ([name.casefold() for name in names] for names in (known, given))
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
        with seeded(self.description.seed):
            output = evaluate(self.model.to(device), bags)
            if not instance_scores:
                return probabilities_of(output), None
            scores = self._alone(bags, output.logits) if output.instance_scores is None else output.instance_scores
        per_bag = [np.full(size, np.nan, dtype=np.float32) for size in dataset.bags.sizes]
        for index, part in enumerate(scores.cpu().split(bags.sizes.tolist())):
            per_bag[index][seen.kept(index) if isinstance(seen, SubsampledBags) else slice(None)] = part.numpy()
        return probabilities_of(output), per_bag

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
    bags = subsample(dataset, max_instances, seed).bags
    scaling = fit_scaling(bags, np.arange(len(bags)), standardise=True)
    with seeded(seed) as random:
        model = spec.entry.create(bags.width, len(dataset.classes), **spec.options)
        train = replace(place(bags, scaling, device, model.max_instances), labels=dataset.labels.astype(np.int64))
        notes = prepare(model, train, spec.recipe, random, group_numbers(dataset))
        trace = train_epochs(model, train, spec.recipe, random, after_epoch=after_epoch)
        with torch.no_grad():
            model.eval().finish(train)
    plain = {name: value for name, value in spec.entry.defaults.items() if isinstance(value, bool | int | float | str)}
    training = {"dataset": dataset.name, "fingerprint": dataset.fingerprint, "notes": notes, "losses": trace.losses}
    description = Description(
        spec.entry.name,
        spec.entry.revision,
        {**plain, **spec.options},
        list(dataset.classes),
        bags.width,
        list(dataset.feature_names) if dataset.feature_names else None,
        seed,
        max_instances,
        {**asdict(spec.recipe), **training},
    )
    return Fitted(description, scaling, model)
