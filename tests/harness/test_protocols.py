"""Folds, scaling, schedules, selection and metrics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import mil_bench
from harness.support import CPU, fitted, random_bags, toy_dataset
from mil_bench import InputError
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.data.scaling import fit_scaling
from mil_bench.data.splits import inner_folds, permuted_folds, stratified_folds, with_validation
from mil_bench.data.subsampling import subsample
from mil_bench.metrics import instance_auc
from mil_bench.runner.plan import make_splits
from mil_bench.settings.protocols import FAIR, PAPER
from mil_bench.settings.reading import ReadOptions
from mil_bench.settings.run import RunSettings
from mil_bench.training.fold import FoldSettings, run_fold
from mil_bench.training.trainer import Stepper


def test_fair_folds_are_scikit_learns():
    dataset = toy_dataset(43)
    expected = StratifiedKFold(5, shuffle=True, random_state=3407).split(dataset.labels, dataset.labels)
    (splits,) = make_splits(dataset, RunSettings.of())
    assert [(s.train.tolist(), s.test.tolist()) for s in splits] == [(a.tolist(), b.tolist()) for a, b in expected]


def test_paper_folds_are_slices_of_one_permutation():
    order = np.random.RandomState(3407).permutation(43).tolist()
    for fold, split in enumerate(permuted_folds(toy_dataset(43), 5, 3407)):
        assert split.test.tolist() == order[8 * fold : 8 * fold + 8]
        assert split.train.tolist() == order[: 8 * fold] + order[8 * fold + 8 :]


@pytest.mark.parametrize("options", [{}, {"protocol": "paper"}, {"select": "val"}])
def test_a_group_stays_on_one_side(options):
    groups = np.array([f"p{index // 3}" for index in range(60)])
    repeats = make_splits(toy_dataset(60, groups=tuple(groups)), RunSettings.of(repeats=2, **options))
    assert repeats[0][0].test.tolist() != repeats[1][0].test.tolist()
    for split in (split for splits in repeats for split in splits):
        sides = [set(groups[part]) for part in (split.train, split.test, split.validation)]
        assert sum(map(len, sides)) == len(set.union(*sides)) == 20
        assert bool(sides[2]) == ("select" in options)


def test_inner_folds_are_stratified():
    labels = np.repeat([0, 1], [27, 9])
    parts = inner_folds(labels, np.arange(36), 9, np.random.default_rng(0))
    assert sorted(np.concatenate(parts)) == list(range(36))
    assert [(len(part), labels[part].sum()) for part in parts] == [(4, 1)] * 9


def test_a_class_too_rare_for_the_folds_is_refused():
    dataset = replace(toy_dataset(20), labels=np.repeat([0, 1], [17, 3]))
    with pytest.raises(InputError, match=r"toy: class '1' is too rare for 5 folds.* 3 \(bag 'b17'.*--folds 3"):
        make_splits(dataset, RunSettings.of())


def test_own_folds_that_leave_a_class_untrained_are_refused(tmp_path):
    (tmp_path / "s.csv").write_text("bag,repeat,fold\n" + "".join(f"b{i},0,{i % 2}\n" for i in range(30)))
    with pytest.raises(InputError, match="fold 0 of repeat 0 has no training bag of class '0'"):
        make_splits(with_given_folds(toy_dataset(), tmp_path / "s.csv", ReadOptions()), RunSettings.of())


def test_scaling_is_scikit_learns_on_the_training_bags():
    arrays = [np.column_stack([1e4 + bag, np.full(len(bag), 0.1)]) for bag in toy_dataset().bags]
    bags, train = MemoryBags(arrays), np.arange(5, 20)
    expected = StandardScaler().fit(np.vstack([bags[index] for index in train]).astype(float))
    scaled = fit_scaling(bags, train, standardise=True).apply(bags[0])
    np.testing.assert_allclose(scaled, expected.transform(bags[0].astype(float)), atol=1e-3)
    assert not scaled[:, -1].any()


@pytest.mark.parametrize(("width", "sparse"), [(10, False), (11, True)])
def test_data_with_over_90_percent_zeros_is_not_scaled(width, sparse):
    scaling = fit_scaling(MemoryBags([np.eye(width)] * 3), np.arange(3), standardise=True)
    assert (scaling.sparse, scaling.mean is None) == (sparse, sparse)


def steps_taken(protocol, epochs):
    model, train = fitted("meanmil", random_bags([2] * 16))
    stepper, seen = Stepper(model, train, replace(protocol.recipe, epochs=epochs), np.random.default_rng(0)), []

    def accumulate(train, step, epoch):
        seen.append((step.ravel().tolist(), stepper.optimizer.param_groups[0]["lr"]))
        return torch.tensor(0.0)

    model.accumulate = accumulate
    for _ in range(epochs):
        stepper()
    return stepper.optimizer, [bags for bags, _ in seen], [rate for _, rate in seen]


def test_the_paper_recipe():
    optimizer, bags, rates = steps_taken(PAPER, 100)
    assert [(group["decoupled_weight_decay"], group["weight_decay"]) for group in optimizer.param_groups] == [
        (False, 1e-5)
    ]
    assert bags == [[index] for index in range(16)] * 100
    assert rates[::16] == pytest.approx([1e-4 * 0.9 ** (max(epoch - 3, 0) // 3) for epoch in range(1, 101)])


def test_the_fair_recipe():
    optimizer, bags, rates = steps_taken(FAIR, 30)
    assert optimizer.param_groups[0]["decoupled_weight_decay"]
    assert sorted(bags[0] + bags[1]) == list(range(16)) and bags[0] != bags[2]
    assert rates == pytest.approx(5e-4 * (1 + np.cos(np.pi * np.arange(60) / 60)))


class Waves(mil_bench.MILModel):
    """A weight and its gradient, each laid out in memory as asked."""

    def __init__(self, weight_layout, gradient_layout):
        super().__init__()
        self.weight = torch.nn.Parameter(weight_layout(torch.arange(12.0).view(3, 4)))
        self.gradient_layout = gradient_layout

    def accumulate(self, train, step, epoch):
        self.weight.grad = self.gradient_layout(self.weight.detach().cos())
        return torch.tensor(0.0)


LAYOUTS = {
    "plain": torch.clone,
    "sliced": lambda values: torch.cat([values, values], 1)[:, :4],
    "transposed": lambda values: values.T.contiguous().T,
}


@pytest.mark.parametrize("gradient", LAYOUTS)
@pytest.mark.parametrize("weight", LAYOUTS)
@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_update_is_torchs_for_any_layout_in_memory(name, kind, weight, gradient):
    recipe = replace(FAIR.recipe, optimizer=name, lr=0.1, weight_decay=0.3, schedule="constant")
    model, plain = Waves(LAYOUTS[weight], LAYOUTS[gradient]), Waves(torch.clone, torch.clone)
    stepper = Stepper(model, mil_bench.BagSet.of(random_bags([2]), [0]), recipe, np.random.default_rng(0))
    optimizer = kind(plain.parameters(), 0.1, weight_decay=0.3, fused=False)
    for _ in range(4):
        stepper()
        plain.accumulate(None, None, 0)
        optimizer.step()
    torch.testing.assert_close(model.weight, plain.weight)
    assert stepper.optimizer.param_groups[0]["fused"] == (weight == "plain")


def test_a_model_may_have_a_lazy_layer():
    model = mil_bench.create_model("meanmil", in_dim=12, num_classes=2).double()
    model.unused = torch.nn.LazyLinear(2)
    assert np.isfinite(
        Stepper(model, mil_bench.BagSet.of(random_bags([2]), [0]), FAIR.recipe, np.random.default_rng(0))()
    )


@pytest.mark.parametrize("name", ["abmil", "dsmil"])
def test_a_step_split_for_memory_has_the_same_gradient(name):
    model, train = fitted(name, random_bags([3, 40, 5, 2, 30, 4]))
    results, step = [], np.arange(6)[:, None]
    for bags in (train, replace(train, batch_instances=12)):
        model.eval().zero_grad()
        results.append([model.accumulate(bags, step, 0), *(weight.grad for weight in model.parameters())])
    assert len(list(bags.pieces(step, 0))) == 4
    torch.testing.assert_close(*results)


def fold_of(dataset, split, protocol, name="abmil", patience=None, **recipe):
    def build(in_dim, num_classes):
        return mil_bench.create_model(name, in_dim=in_dim, num_classes=num_classes)

    fold = FoldSettings(protocol, replace(protocol.recipe, **recipe), (0, 0, 0), patience)
    return run_fold(build, dataset, split, fold, CPU)


def test_each_protocol_reports_its_epoch():
    dataset = toy_dataset(40)
    split = stratified_folds(dataset, 2, 0)[0]
    assert fold_of(dataset, split, FAIR, epochs=6)["epoch"] == 6
    paper = fold_of(dataset, split, PAPER, epochs=30, lr=1e-3)
    assert paper["epoch"] == np.argmax(paper["history"]["acc"]) + 1 < 30
    predicted = np.argmax(paper["probabilities"], 1)
    assert paper["scores"]["auc"] == pytest.approx(metrics.balanced_accuracy_score(paper["labels"], predicted))


@pytest.mark.parametrize("name", ["abmil", "baggraph"])
def test_validation_picks_the_epoch_and_patience_stops(name):
    dataset = replace(toy_dataset(40), labels=np.random.default_rng(0).permutation(40) % 2)
    result = fold_of(dataset, with_validation(dataset, stratified_folds(dataset, 5, 0)[0], 0), FAIR, name, patience=3)
    losses = result["history"]["validation_loss"]
    assert result["epoch"] == np.argmin(losses) + 1 == len(losses) - 3 < 27


def test_instance_auc_is_taken_inside_each_mixed_bag():
    truth = [np.array([1, 0, 0]), np.array([0, 0]), np.array([0, 1])]
    assert instance_auc(np.array([0.5, 0.6, 0.1, 9, 9, 0.01, 0.02]), truth) == pytest.approx((0.5 + 1) / 2)


def test_instance_auc_is_recorded_in_input_order():
    dataset = toy_dataset(60)
    truth = [
        (np.arange(size) == 0) & (label > 0) for size, label in zip(dataset.bags.sizes, dataset.labels, strict=True)
    ]
    result = fold_of(
        replace(dataset, instance_labels=truth), stratified_folds(dataset, 3, 0)[0], FAIR, "meanmil", epochs=10
    )
    assert result["scores"]["instance_auc"] > 0.9


def test_a_subsample_is_seeded_and_keeps_order():
    rows = np.arange(50.0)[:, None]
    dataset = replace(toy_dataset(2), bags=MemoryBags([rows, rows[:4]]), instance_labels=[rows[:, 0], rows[:4, 0]])
    first, again, other = (subsample(dataset, 10, seed) for seed in (1, 1, 2))
    kept = first.bags[0][:, 0].tolist()
    assert first.bags.sizes.tolist() == [10, 4] and kept == sorted(set(kept)) == first.instance_labels[0].tolist()
    assert kept == again.bags[0][:, 0].tolist() != other.bags[0][:, 0].tolist()
