"""MInD, MILES, StatsForest and miVLAD's SVM against the same steps in SciPy and scikit-learn."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from baselines import miles, mind, mivlad, statsforest
from baselines.parts import classical
from mil_bench import create_model
from mil_bench.training import trainer
from models.harness import fit, logits_of, random_bags, spy, training_set

UNSEEN = random_bags([1, 6, 3, 11, 2, 4], 4, seed=7)
CLASSES = pytest.mark.parametrize("classes", [2, 3])


def fitted(name, classes, present=None):
    bags, labels = training_set(24, 4, present or classes)
    model = create_model(name, in_dim=4, num_classes=classes)
    return model, fit(model, bags, labels), bags, np.array(labels)


def decisions(model):
    logits = logits_of(model, *UNSEEN).numpy()
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


def dissimilarities(bags, prototypes):
    return np.array([[cdist(a, b, "sqeuclidean").min(1).mean() for b in prototypes] for a in bags])


def mind_svm(cost, bags, labels):
    return make_pipeline(StandardScaler(), LinearSVC(C=cost, dual=False)).fit(dissimilarities(bags, bags), labels)


def inner_choice(settings, parts, labels, predict):
    """The first setting with the most held bags right. `predict` takes a setting and two arrays of indices."""
    splits = [(np.setdiff1d(np.arange(len(labels)), held), held) for held in parts]
    right = [sum((predict(setting, rest, held) == labels[held]).sum() for rest, held in splits) for setting in settings]
    assert len(set(right)) > 1
    return settings[int(np.argmax(right))]


@pytest.fixture
def inner_parts(monkeypatch):
    return spy(monkeypatch, trainer, "inner_folds")


@CLASSES
def test_mind(classes, inner_parts, monkeypatch):
    monkeypatch.setattr(classical, "CHUNK_PAIRS", 1000)  # so that chunks cut through bags
    model, notes, bags, labels = fitted("mind", classes)

    def predict(cost, rest, held):
        known = [bags[i] for i in rest]
        return mind_svm(cost, known, labels[rest]).predict(dissimilarities([bags[i] for i in held], known))

    assert notes["C"] == inner_choice(mind.COSTS, inner_parts[0][1], labels, predict)
    expected = mind_svm(notes["C"], bags, labels).decision_function(dissimilarities(UNSEEN, bags))
    np.testing.assert_allclose(decisions(model), expected, atol=1e-6)


def least_distances(bags, prototypes):
    return np.array([cdist(bag, prototypes, "sqeuclidean").min(0) for bag in bags])


@CLASSES
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_miles(classes, inner_parts, monkeypatch):
    monkeypatch.setattr(classical, "CHUNK_PAIRS", 1000)
    monkeypatch.setattr(miles, "WIDTHS", (4.0, 0.25))
    monkeypatch.setattr(miles, "COSTS", (0.3, 10.0))
    fits = spy(monkeypatch, miles, "fit_quietly")
    model, notes, bags, labels = fitted("miles", classes)
    solver, unit = fits[0][1][-1], least_distances(bags, torch.cat(bags)).mean()
    assert solver.penalty == "l1"

    def scorer(width, cost, rest):
        known = [bags[i] for i in rest]

        def closeness(some):
            return np.exp(-least_distances(some, torch.cat(known)) / (width * unit))

        svm = make_pipeline(StandardScaler(with_std=False), clone(solver).set_params(C=cost))
        return svm.fit(closeness(known), labels[rest]), closeness

    def predict(setting, rest, held):
        svm, closeness = scorer(*setting, rest)
        return svm.predict(closeness([bags[i] for i in held]))

    setting = inner_choice(list(product(miles.WIDTHS, miles.COSTS)), inner_parts[0][1], labels, predict)
    assert (notes["width"], notes["C"]) == setting
    svm, closeness = scorer(*setting, np.arange(len(bags)))
    np.testing.assert_allclose(decisions(model), svm.decision_function(closeness(UNSEEN)), atol=1e-6)
    assert 0 < notes["prototypes"] == svm[-1].coef_.any(0).sum() < sum(map(len, bags))


def test_miles_samples_its_prototypes_from_many_instances(monkeypatch):
    monkeypatch.setattr(miles, "PROTOTYPES", 20)
    fits = spy(monkeypatch, miles, "fit_quietly")
    model, _, bags, _ = fitted("miles", 2)
    assert fits[-1][1].n_features_in_ == 20
    assert not cdist(model.prototypes.T, torch.cat(bags)).min(1).any()


def summaries(bags):
    return np.array([np.hstack([bag.numpy().min(0), bag.numpy().mean(0), bag.numpy().max(0)]) for bag in bags])


@CLASSES
def test_statsforest(classes, inner_parts, monkeypatch):
    monkeypatch.setattr(statsforest, "TREES", 30)
    monkeypatch.setattr(statsforest, "SEARCH_TREES", 5)
    taken = spy(monkeypatch, statsforest.StatsForest, "take")
    model, notes, bags, labels = fitted("statsforest", classes)
    table, seed = summaries(bags), taken[0][0][1].random_state

    def forest(trees, setting, rest):
        grown = RandomForestClassifier(trees, max_features=setting[0], min_samples_leaf=setting[1], random_state=seed)
        return grown.fit(table[rest], labels[rest])

    setting = inner_choice(
        statsforest.SETTINGS,
        inner_parts[0][1],
        labels,
        lambda setting, rest, held: forest(5, setting, rest).predict(table[held]),
    )
    assert (notes["max_features"], notes["min_samples_leaf"]) == setting
    expected = forest(30, setting, np.arange(len(bags))).predict_proba(summaries(UNSEEN + bags))
    np.testing.assert_allclose(logits_of(model, *UNSEEN, *bags).softmax(1), expected, atol=1e-6)


def test_a_forest_parts_neighbouring_float32_values_as_scikit_learn_does():
    values = np.float32(1000) + np.arange(8, dtype=np.float32) * np.spacing(np.float32(1000))
    forest = RandomForestClassifier(1, bootstrap=False).fit(np.tile(values[:, None], 3), np.arange(8) % 2)
    model = create_model("statsforest", in_dim=1, num_classes=2)
    model.take(forest)
    assert logits_of(model, *torch.tensor(values).view(8, 1, 1)).argmax(1).tolist() == [0, 1] * 4


def test_a_class_that_the_fold_lacks_is_never_predicted():
    binary, wider = (logits_of(fitted("mind", classes, present=2)[0], *UNSEEN).softmax(1) for classes in (2, 3))
    np.testing.assert_allclose(wider, np.pad(binary, [(0, 0), (0, 1)]), atol=1e-9)


@pytest.mark.parametrize("name", ["mind", "miles", "statsforest"])
def test_an_unfitted_model_says_so(name):
    with pytest.raises(RuntimeError, match="must be fitted"):
        create_model(name, in_dim=4, num_classes=2)(UNSEEN)


@CLASSES
@pytest.mark.parametrize("length", [6, 24, 500])
def test_the_svm_of_mivlad_is_that_of_the_whole_codes(classes, length):
    codes, labels = np.random.default_rng(0).random((24, length)), np.arange(24) % classes
    codes[1], codes[2] = codes[0], 0  # so that the span is smaller than the number of bags
    weights = dict(enumerate([1.0, 3.0, 0.5][:classes]))
    plain = LinearSVC(C=0.05, fit_intercept=False, class_weight=weights, random_state=1).fit(codes, labels)
    ours = mivlad.linear_svm(codes, labels, 0.05, SimpleNamespace(class_weights=weights), 1)
    np.testing.assert_allclose(ours, plain.coef_, atol=1e-9)
