"""What holds for the whole registry."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest
import torch

import mil_bench
from harness.support import CPU, MODELS, NEURAL, fitted, random_bags, recipe_of, toy_dataset
from mil_bench import BagSet, registry
from mil_bench.data.splits import permuted_folds, stratified_folds
from mil_bench.model.traits import traits_of
from mil_bench.prediction.fitted import fit_model
from mil_bench.prediction.saving import load_model, save_model
from mil_bench.settings.protocols import FAIR, PAPER
from mil_bench.training.fold import FoldSettings, run_fold
from mil_bench.training.precision import in_precision
from mil_bench.training.specs import parse_spec
from mil_bench.training.trainer import Stepper, evaluate


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr("baselines.statsforest.TREES", 40)
    monkeypatch.setattr("baselines.statsforest.SETTINGS", [("sqrt", 1)])


@lru_cache(1)
def trained(name):
    model, train = fitted(name, random_bags([4, 9, 2, 7, 5] * 4))
    if traits_of(model).gradient_steps:
        Stepper(model, train, recipe_of(model), np.random.default_rng(0))()
    with torch.no_grad():
        model.eval().finish(train)
    return model


def logits(model, bags, sparse=False):
    return evaluate(model, BagSet.of(bags, sparse=sparse)).logits


def same(first, second):
    return torch.allclose(first, second, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_logits_depend_on_the_bag_alone(name):
    model, bags = trained(name), random_bags([13, 1, 70, 2, 3, 8], seed=1)
    together = logits(model, bags)
    assert torch.equal(together, logits(model, bags)), "evaluation must repeat"
    if not traits_of(model).transductive:
        assert same(together, torch.cat([logits(model, [bag]) for bag in bags]))
        with torch.no_grad():
            assert same(together, model(bags).logits), "a batch that is not sorted by size"

    thinned = [bag * (bag.abs() > 0.5) for bag in bags]
    thinned[0][4] = 0
    assert same(logits(model, thinned), logits(model, thinned, sparse=True))

    shuffled = [bag[torch.randperm(len(bag), generator=torch.Generator().manual_seed(0))] for bag in bags]
    assert same(together, logits(model, shuffled)) != traits_of(model).order_dependent


@pytest.mark.parametrize("name", MODELS)
def test_passes_the_public_checker(name):
    """Among its checks: three classes, and finite gradients on tiny, identical and all-zero bags."""
    result = mil_bench.check_model(name)
    assert result.failures == {}
    assert len(result.checks) >= 11


@pytest.mark.parametrize("name", NEURAL)
def test_trains_on_bags_of_1_and_1044_with_one_feature(name):
    model, train = fitted(name, [bag.float() for bag in random_bags([1, 1044, 3, 2], width=1)])
    steps = Stepper(model.train(), train, recipe_of(model), np.random.default_rng(0)).plan()
    assert model.accumulate(train, steps[0], 20).isfinite()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


def on_meta(bags):
    def moved(source):
        if isinstance(source, torch.Tensor):
            return source.to("meta")
        return replace(source, columns=source.columns.to("meta"), values=source.values.to("meta"))

    return replace(
        bags, bags=[replace(b, source=moved(b.source), memo={}) for b in bags.bags], device=torch.device("meta")
    )


class NoStrayTensors(torch.utils._python_dispatch.TorchDispatchMode):
    """Some meta kernels accept CPU tensors that CUDA's refuse, or copy with a wait."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert len({tensor.device.type for tensor in tensors if tensor.ndim}) <= 1, function
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", NEURAL)
def test_a_step_never_waits_on_the_host(name, sparse):
    bags = [bag.float() for bag in random_bags([1, 5, 5, 300] if sparse else [2, 5, 6, 70])]
    held_out = BagSet.of(bags[:2], sparse=sparse)
    model, train = fitted(name, bags, sparse=sparse, held_out=held_out)
    if traits_of(model).transductive:
        model.held_out = on_meta(held_out)
    stepper = Stepper(model.to("meta").train(), on_meta(train), recipe_of(model), np.random.default_rng(0))
    stepper.epoch = 20
    with NoStrayTensors():
        loss = stepper.step(stepper.plan()[0])
    assert loss.is_meta
    assert len(stepper.optimizer.state) == sum(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x @ torch.ones(12, 2)])
def test_the_meta_device_catches_what_it_should(fault):
    with pytest.raises((RuntimeError, NotImplementedError, AssertionError)), NoStrayTensors():
        fault(torch.ones(3, 12, device="meta"))


def one_fold(name, dataset, split, protocol=FAIR, epochs=2, curves=True):
    spec = parse_spec(name, protocol, {"epochs": epochs})
    settings = FoldSettings(protocol, spec.recipe, (1, 0, 0), curves=curves)
    return run_fold(lambda *shape: spec.entry.create(*shape, **spec.options), dataset, split, settings, CPU)


@pytest.mark.parametrize("name", MODELS)
def test_neither_test_labels_nor_scoring_each_epoch_change_a_prediction_under_fair(name):
    dataset = toy_dataset(24)
    split = stratified_folds(dataset, 5, 0)[0]
    labels = dataset.labels.copy()
    labels[split.test] = 1 - labels[split.test]
    honest, flipped = one_fold(name, dataset, split), one_fold(name, replace(dataset, labels=labels), split)
    assert honest["probabilities"] == flipped["probabilities"]
    assert honest["history"]["loss"] == flipped["history"]["loss"]
    assert honest["scores"]["acc"] == pytest.approx(1 - flipped["scores"]["acc"])

    last_only = one_fold(name, dataset, split, curves=False)
    assert (honest["probabilities"], honest["epoch"]) == (last_only["probabilities"], last_only["epoch"])
    assert honest["history"]["loss"] == last_only["history"]["loss"] and len(last_only["history"]["acc"]) == 1


@pytest.mark.parametrize("name", NEURAL)
def test_runs_under_the_paper_protocol(name):
    dataset = toy_dataset(10)
    result = one_fold(name, dataset, permuted_folds(dataset, 5, 0)[0], PAPER)
    assert result["scores"]["acc"] == max(result["history"]["acc"])


@pytest.mark.parametrize("name", MODELS)
def test_a_reloaded_model_predicts_the_same(name, tmp_path):
    narrowed = registry.find(name).traits.max_instances
    train, new = (toy_dataset(bags, classes=3, width=520 if narrowed else 6, seed=bags) for bags in (21, 7))
    model = fit_model(parse_spec(name, FAIR, {"epochs": 1}), train, CPU, seed=0)
    save_model(model, tmp_path)
    (before, scores), (after, reloaded) = (
        m.predict(new, CPU, instance_scores=True) for m in (model, load_model(tmp_path))
    )
    np.testing.assert_array_equal(before, after)
    np.testing.assert_array_equal(np.concatenate(scores), np.concatenate(reloaded))
    assert before.shape == (7, 3) and before.std(0).max() > 0
    assert [len(bag) for bag in scores] == new.bags.sizes.tolist()


@pytest.mark.parametrize("name", NEURAL)
def test_bf16_gives_gradients_near_those_of_float32(name):
    model, train = fitted(name, [bag.float() for bag in random_bags([40, 90, 70, 60] * 2, width=200)])
    step, found = model.plan_epoch(train, np.arange(8), 8, np.random.default_rng(0))[0], []
    for precision in ("float32", "bf16"):
        model.eval().zero_grad()
        torch.manual_seed(0)
        with in_precision(model, precision):
            model.accumulate(train, step, 0)
        found.append(torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]))
    assert found[1].dtype == torch.float32 and torch.cosine_similarity(*found, dim=0) > 0.9
    assert name == "panther" or not torch.equal(*found)  # whose only layer is too narrow for bf16
    assert not any("forward" in vars(layer) for layer in model.modules())
