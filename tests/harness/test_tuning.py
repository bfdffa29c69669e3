"""The tuned protocol: equal budgets, reuse, and no way for a test label to reach its own fold."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch

import mil_bench
from harness.support import NEURAL, toy_dataset
from mil_bench import InputError, registry
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.scaling import fit_scaling
from mil_bench.metrics import merit
from mil_bench.report.collect import collect
from mil_bench.runner.tuning import plan_tuning
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.run import RunSettings
from mil_bench.training.search import nearby
from mil_bench.training.specs import parse_spec
from mil_bench.training.trainer import Stepper

PLUGIN = """
import mil_bench, torch

@mil_bench.register("slow")
class Slow(torch.nn.Module):
    recipe = {"lr": 1e-6}
    search_space = {"lr": [1e-6, 0.1], "broken": [False, True]}

    def __init__(self, in_dim, num_classes, broken=False):
        super().__init__()
        self.linear, self.broken = torch.nn.Linear(in_dim, num_classes), broken
        torch.nn.init.zeros_(self.linear.weight)

    def forward(self, bag):
        return self.linear(bag.amax(0)) * (float("nan") if self.broken else 1)
"""


@pytest.fixture
def slow(tmp_path, own_registry):
    (tmp_path / "slow.py").write_text(PLUGIN)
    registry.load_plugin(tmp_path / "slow.py")
    return tmp_path / "slow.py"


def tune(dataset, models, folder, **keywords):
    keywords = {"epochs": 3, "reports": None, "protocol": "tuned", "device": "cpu", **keywords}
    return mil_bench.run(dataset, models, results=folder, **keywords)


def sparse_dataset():
    data = toy_dataset()
    return replace(data, bags=MemoryBags([np.pad(bag / 1000, ((0, 0), (0, 90))) for bag in data.bags]))


@pytest.mark.parametrize("sparse", [False, True])
def test_every_neural_model_gets_the_same_number_of_distinct_trials(sparse):
    for name in NEURAL:
        spec = parse_spec(name, FAIR, {})
        trials = list(islice(nearby(spec, sparse), 6))
        assert trials[0] == spec and len({str((t.options, t.recipe)) for t in trials}) == 6
        assert len({t.recipe.rescale for t in trials}) == 1 + sparse
    assert len(list(nearby(parse_spec("mind", FAIR, {})))) == 1


def test_trials_go_outwards_and_a_small_space_is_filled_up(slow):
    rates = [each.recipe.lr for each in islice(nearby(parse_spec("abmil:lr=1e-3", FAIR, {}), sparse=False), 5)]
    assert rates == [1e-3, 3e-3, 3e-4, 1e-2, 1e-4]
    specs = [each.info.spec for each in islice(nearby(parse_spec("slow", FAIR, {})), 5)]
    assert specs == ["slow", "slow:lr=0.1", "slow:broken=True", "slow:broken=True,lr=0.1", "slow:rescale=True"]


@pytest.mark.parametrize(("folds", "fits"), [(5, 10), (2, 6)])
def test_inner_fits_never_train_or_validate_on_the_outer_test_bags(folds, fits):
    data, settings = (
        toy_dataset(60, groups=tuple(str(i // 2) for i in range(60))),
        RunSettings.of(protocol="tuned", folds=folds),
    )
    planned = list(plan_tuning([data], [parse_spec("abmil", FAIR, {})], settings))
    assert len({cell.key for fold in planned for cell in fold.first_cells()[1:]}) == 4 * fits
    for fold in planned:
        outer = fold.fold.split
        assert sorted(np.concatenate([inner.held for inner in fold.inner])) == sorted(outer.train)
        for inner in fold.inner:
            assert set(inner.split.train) <= set(outer.train)
            assert not set(inner.split.train // 2) & set(inner.held // 2)


def test_tuning_rescues_a_bad_default_and_reuses_what_it_can(slow, tmp_path, capsys):
    data, results = toy_dataset(45), tmp_path / "results"
    keywords = {"plugin": slow, "folds": 3, "epochs": 8}
    fair = tune(data, "slow", results, protocol="fair", **keywords)
    first = tune(data, "slow", results, trials=2, **keywords)
    assert "9 fits of their trials: 3 already stored and reused, 6 to train" in capsys.readouterr().err
    assert [record.tuning.default for record in first] == [record.probabilities for record in fair]
    assert np.mean([r.score("acc") for r in first]) > 0.85 > 0.6 > np.mean([r.score("acc") for r in fair])
    for record in first:
        own = record.tuning
        assert own.settings[own.chosen] == {"lr": 0.1} and len(record.history["acc"]) == record.epoch == 8
        assert own.merits == [merit(["acc", "auc"], np.array(own.labels), np.array(p)) for p in own.probabilities]

    more = tune(data, "slow", results, trials=3, reports=tmp_path / "reports", **keywords)
    assert "12 fits of their trials: 9 already stored and reused, 3 to train" in capsys.readouterr().err
    assert [record.probabilities for record in more] == [record.probabilities for record in first]
    tables = tmp_path / "reports/tuned/tables"
    choices = (tables / "tuning-choices.md").read_text()
    assert "lr=0.1 ×3" in choices and "failed with broken=True" in choices
    assert pd.read_csv(tables / "tuning-acc.csv")["toy change"][0] > 0.3
    assert pd.read_csv(tables / "comparison-acc.csv")["Model"].tolist() == ["slow", "ensemble", "shortcut", "majority"]
    assert set(pd.read_csv(tables.parent / "scores.csv")["model"]) == {"slow", "ensemble"}

    assert tune(data, "slow", results, trials=3, **keywords) == more
    assert "3 tuned folds: 3 already stored and reused, 0 to train" in capsys.readouterr().err
    stored = mil_bench.load_results(results)
    assert sorted((r.protocol, r.model.spec) for r in stored) == [("fair", "slow")] * 3 + [("tuned", "slow")] * 6
    tune(data, "slow", results, trials=2, rerun="slow", **keywords)
    assert "3 refits of the winners: 0 already stored" in capsys.readouterr().err


def test_flipping_a_folds_test_labels_changes_nothing_in_that_fold(tmp_path):
    data, folds = toy_dataset(36), np.arange(36) // 12
    pd.DataFrame({"bag": data.ids, "fold": folds}).to_csv(tmp_path / "splits.csv", index=False)
    flipped = replace(data, name="flipped", labels=np.where(folds == 0, 1 - data.labels, data.labels))
    models = ["meanmil", "mind", "baggraph"]
    records = tune([data, flipped], models, tmp_path / "results", splits=tmp_path / "splits.csv", trials=2)

    def seen(name, fold):
        own = [record for record in records if record.dataset.name == name]
        (ensemble,) = collect(own).ensembles.values()
        return [(r.probabilities, r.tuning, r.notes) for r in (*own, *ensemble.records) if r.fold == fold]

    assert not any(record.error for record in records) and len(seen("toy", 0)) == 4
    assert seen("toy", 0) == seen("flipped", 0)
    assert all(first != second for first, second in zip(seen("toy", 1), seen("flipped", 1), strict=True))


def test_on_random_labels_tuned_and_ensemble_stay_at_chance(tmp_path):
    data = toy_dataset(300, width=20)
    data = replace(data, labels=np.random.default_rng(1).permutation(data.labels))
    models = ["meanmil:width=64", "maxmil:width=64"]
    scores = mil_bench.scores(tune(data, models, tmp_path, folds=3, lr=0.01, batch_size=32, epochs=8, trials=3))
    means = scores.groupby("model")[["acc", "auc"]].mean()
    assert "ensemble" in means.index and (means - 0.5).abs().max(axis=None) < 0.09  # three standard errors


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"trials": 0}, "at least 1"),
        ({"trials": 2, "protocol": "fair"}, "needs --protocol"),
        ({"patience": 2}, "needs --select val"),
    ],
)
def test_flags_that_do_not_fit_are_refused(keywords, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tune(toy_dataset(), "abmil", tmp_path, **keywords)


def test_rescaling_divides_sparse_features_by_the_training_norm():
    data, train = sparse_dataset(), np.arange(10)
    scaling = fit_scaling(data.bags, train, standardise=True, rescale=True)
    scaled = np.vstack([scaling.apply(data.bags[index]) for index in train])
    assert np.square(scaled).sum(1).mean() == pytest.approx(1, abs=1e-5)
    assert fit_scaling(toy_dataset().bags, train, standardise=True, rescale=True).divisor == 1


def test_a_saved_model_keeps_its_divisor():
    import pickle

    data = sparse_dataset()
    model = mil_bench.MILClassifier("maxmil:rescale=true,lr=0.003", epochs=10).fit(list(data.bags), data.labels)
    assert pickle.loads(pickle.dumps(model)).score(list(data.bags), data.labels) > 0.9


@pytest.mark.parametrize("epochs", [4, 8])
def test_the_warm_up_takes_its_share_of_the_run(epochs):
    data, model, rates = toy_dataset(16), mil_bench.create_model("meanmil", 6, 2), []
    recipe = replace(FAIR.recipe, epochs=epochs, lr=1.0, schedule="constant", warmup=0.5)
    bags = mil_bench.BagSet.of([torch.tensor(bag) for bag in data.bags], data.labels)
    stepper = Stepper(model, bags, recipe, np.random.default_rng(0))
    stepper.optimizer.step = lambda: rates.append(stepper.optimizer.param_groups[0]["lr"])
    for _ in range(epochs):
        stepper()
    assert rates == pytest.approx([min(1, step / epochs) for step in range(1, 2 * epochs + 1)])
    assert model.run_epochs == epochs
