"""`train`, `predict` and the scikit-learn estimator."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from harness.support import toy_dataset, write_table
from mil_bench import InputError, MILClassifier
from mil_bench.cli import main


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    table = write_table(folder / "train.csv", toy_dataset(90, classes=3))
    assert main(["train", "--datasets", str(table), "--models", "abmil", "--output", str(folder / "model")]) == 0
    return folder / "model"


@pytest.fixture
def predict(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("new.csv", toy_dataset(30, classes=3, seed=1))
    return lambda *more, model=saved, data="new.csv": main(
        ["predict", "--model", str(model), "--datasets", data, *more]
    )


def test_predictions_are_the_same_with_no_labels_and_columns_in_another_order(predict, capsys):
    assert predict() == 0
    labelled = pd.read_csv("predictions.csv")
    assert list(labelled) == ["id", "class", "p_0", "p_1", "p_2", "label"]
    accuracy = (labelled["class"] == labelled.label).mean()
    assert accuracy > 0.85 and f"ACC {accuracy:.3f}" in capsys.readouterr().out
    pd.read_csv("new.csv")[["f3", "bag", "f0", "f5", "f1", "f4", "f2"]].to_csv("bare.csv", index=False)
    assert predict(data="bare.csv") == 0
    pd.testing.assert_frame_equal(pd.read_csv("predictions.csv"), labelled.drop(columns="label"))


def test_a_cohort_that_lacks_a_class_is_scored_by_class_name(predict, capsys):
    pd.read_csv("new.csv").query("label > 0").to_csv("new.csv", index=False)
    assert predict() == 0
    table = pd.read_csv("predictions.csv")
    assert f"ACC {(table['class'] == table.label).mean():.3f}" in capsys.readouterr().out


def test_instance_scores_come_in_input_order_with_coordinates_and_a_heat_map(predict):
    Path("slides").mkdir()
    features, coordinates = np.zeros((12, 6), "f4"), 256 * np.argwhere(np.ones((3, 4)))
    features[7, 1] = 5
    with h5py.File("slides/=s1.h5", "w") as file:
        file["features"], file["coords"] = features, coordinates
    assert predict("--instance-scores", "out", data="slides") == 0
    (table,), (picture,) = map(pd.read_csv, Path("out").glob("*.csv")), Path("out").glob("*.png")
    assert table.score.idxmax() == 7 and table[["x", "y"]].to_numpy().tolist() == coordinates.tolist()
    assert pd.read_csv("predictions.csv").id.tolist() == ["'=s1"] and imread(picture).std() > 0.1
    assert predict("--instance-scores", "out", "--max-instances", "5", data="slides") == 0
    assert pd.read_csv(next(Path("out").glob("*.csv"))).score.notna().tolist().count(True) == 5


def test_other_features_are_refused(predict, capsys):
    pd.read_csv("new.csv").rename(columns={"f2": "g"}).to_csv("new.csv", index=False)
    assert predict() == predict(data="digits") == 2
    message = capsys.readouterr().err
    assert "Missing: f2. Extra: g" in message and "has 64 features, but the model takes 6" in message


def test_no_file_of_the_users_is_overwritten(predict, saved, capsys):
    before = Path("new.csv").read_bytes()
    assert predict("--output", "new.csv") == 2 and Path("new.csv").read_bytes() == before
    assert main(["train", "--datasets", "new.csv", "--models", "abmil", "--output", str(saved)]) == 2
    assert "already holds a model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.json", lambda old: json.dumps({**json.loads(old), "format": 99}).encode(), "format version 99"),
        ("model.json", lambda old: old[:50], "is damaged"),
        ("model.json", lambda old: old.replace(b'"abmil"', b'"mine"'), "weights of 'mine' but not its code"),
        ("model.json", lambda old: old.replace(b'"width": 512', b'"width": 8'), "do not fit"),
        ("weights.safetensors", lambda old: old[:-1] + b"x", "does not match its checksum"),
    ],
)
def test_a_saved_model_that_cannot_be_read_is_refused(file, change, message, predict, saved, capsys):
    path = Path(shutil.copytree(saved, "copy"), file)
    path.write_bytes(change(path.read_bytes()))
    assert predict(model="copy") == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def bags():
    dataset = toy_dataset(60)
    return list(dataset.bags), np.array(["normal", "tumour"])[dataset.labels]


def test_the_estimator_works_with_model_selection(bags):
    estimator = MILClassifier("abmil", epochs=8, options={"width": 64}, lr=0.01)
    assert clone(estimator).get_params() == estimator.get_params()
    assert cross_val_score(estimator, *bags, cv=3, scoring="roc_auc").mean() > 0.9
    search = GridSearchCV(estimator, {"lr": np.array([1e-9, 0.01]), "model": ["maxmil"]}, cv=2).fit(*bags)
    assert search.best_params_["lr"] == 0.01 and set(search.predict(bags[0])) == {"normal", "tumour"}


def test_a_fitted_estimator_pickles(bags):
    estimator = MILClassifier("gdfmil-m", epochs=1).fit(*bags)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(estimator)).predict_proba(bags[0]), estimator.predict_proba(bags[0])
    )


def test_the_estimator_refuses_bad_input(bags):
    X, y = bags
    with pytest.raises(NotFittedError):
        MILClassifier().predict(X)
    for bad in (np.full((2, 6), np.nan), np.ones((0, 6)), np.ones((2, 5))):
        with pytest.raises(InputError, match="Bag 1 "):
            MILClassifier().fit([X[0], bad], y[:2])
    with pytest.raises(ValueError, match="continuous"):
        MILClassifier().fit(X, np.linspace(0, 1, 60))


def test_the_estimator_matches_columns_by_name(bags):
    frames = [pd.DataFrame(bag, columns=list("aAcdef")) for bag in bags[0]]
    turned = [frame[list("fedcAa")] for frame in frames]
    estimator = MILClassifier("meanmil", epochs=3).fit(frames[:30] + turned[30:], bags[1])
    expected = MILClassifier("meanmil", epochs=3).fit(*bags).predict_proba(bags[0])
    for X in (frames, turned, bags[0]):
        np.testing.assert_array_equal(estimator.predict_proba(X), expected)
    assert list(estimator.feature_names_in_) == list("aAcdef")
    with pytest.raises(InputError, match=r"Missing: f\. Extra: g"):
        estimator.predict([frames[0].rename(columns={"f": "g"})])


def test_the_estimator_takes_nested_options_and_numpys_values(bags):
    estimator = MILClassifier(
        "meanmil", epochs=np.int64(1), batch_size=np.int32(30), random_state=np.random.RandomState(0)
    )
    search = GridSearchCV(estimator, {"options__width": np.array([2, 4])}, cv=2).fit(
        [b.tolist() for b in bags[0]], list(bags[1])
    )
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert (
        best.fitted_.model.embed.weight.shape[1]
        == best.get_params()["options__width"]
        == search.best_params_["options__width"]
    )
    with pytest.raises(InputError, match="epochs takes one whole number"):
        MILClassifier(epochs=[1, 2]).fit(*bags)
