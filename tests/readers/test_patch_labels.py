"""Patch labels, and torchmil's folders, which bring them."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import mil_bench
from mil_bench.cli import main
from mil_bench.common.errors import InputError
from mil_bench.data.readers import read_file
from mil_bench.metrics import instance_auc
from mil_bench.settings.reading import ReadOptions

IDS = [f"s{index:02}" for index in range(12)]
BAGS = np.random.default_rng(0).normal(size=(12, 4, 3))
TRUTH = [[0, index % 2, 0, 0] for index in range(12)]


def save(folder, arrays):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(f"{folder}/{name}.npy", array)


def by_id(arrays):
    return dict(zip(IDS, arrays, strict=True))


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"p{index % 6},{name},{index % 2}\n" for index, name in enumerate(IDS)]
    Path("slides.csv").write_text("case_id,slide_id,label\n" + "".join(rows))
    save("features", by_id(BAGS))
    save("truth", by_id(TRUTH))


def read(features="features", **options):
    return read_file(Path("slides.csv"), ReadOptions(features=features, **options))


def truth_of(dataset):
    return [bag.tolist() for bag in dataset.instance_labels]


def test_a_folder_and_the_feature_files_give_the_same():
    Path("inside").mkdir()
    for name, bag, labels in zip(IDS[1:], BAGS[1:], TRUTH[1:], strict=True):
        with h5py.File(f"inside/{name}.h5", "w") as file:
            file.update(features=bag, patch_labels=np.array(labels, bool)[:, None])
    torch.save({"features": BAGS[0], "instance_labels": TRUTH[0]}, "inside/s00.pt")
    Path("truth/s01.npy").rename("truth/s01.svs.npy")
    inside, beside = read("inside"), read(instance_labels="truth")
    assert truth_of(inside) == truth_of(beside) == TRUTH
    assert inside.fingerprint == beside.fingerprint != read().fingerprint
    assert inside.bags.fingerprint == read().bags.fingerprint


def test_unknown_patches_are_never_scored_as_negative():
    for name in ("s00", "s01"):
        Path(f"truth/{name}.npy").unlink()
    save("truth", {"s03": [np.nan, 1, 0, 0]})
    dataset = read(instance_labels="truth")
    assert truth_of(dataset)[:4] == [[-1] * 4, [-1] * 4, TRUTH[2], [-1, 1, 0, 0]]
    assert instance_auc(np.array([9, 2, 1, 1]), dataset.instance_labels[3:4]) == 1
    assert "of the 5 bags with both kinds of patch; 3 bags lack" in dataset.describe()
    joined = truth_of(read(instance_labels="truth", bag_per_group=True))
    assert (joined[1], joined[5]) == ([-1] * 4 + TRUTH[7], TRUTH[5] + TRUTH[11])


def test_one_message_names_all_labels_that_do_not_fit():
    save("truth", {"s01": [0, 1], "s04": np.eye(4), "s07": list("abcd")})
    with pytest.raises(InputError, match=r"(?s)3 of 12 slides.*s01.npy has 2 .* 4 patches.*s04.npy.*s07.npy"):
        read(instance_labels="truth")
    assert read(instance_labels="truth", like=read().features).instance_labels is None
    save("other", {"x": [0]})
    with pytest.raises(InputError, match=r"none of the 12 slides\. It holds 'x\.npy'"):
        read(instance_labels="other")


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [0, 1, 255, 0], [0, 0.5, 1, 0]])
def test_which_values_are_positive_is_not_guessed(labels):
    plain = read().fingerprint
    save("truth", {"s01": labels})
    with pytest.raises(InputError, match="which are positive is unknown"):
        read(instance_labels="truth")
    Path("features/s01.npy").unlink()
    torch.save({"features": BAGS[1], "patch_labels": labels}, "features/s01.pt")
    assert read().fingerprint == plain and "patch labels are not used" in read().describe()


def torchmil(home="camelyon/patches_512"):
    save(f"{home}/features/features_UNI", by_id(BAGS))
    save(f"{home}/labels", {name: [float(index % 2)] if index else 0 for index, name in enumerate(IDS)})
    save(f"{home}/patch_labels", by_id(TRUTH))
    save(f"{home}/coords", by_id(BAGS[:, :, :2]))
    rows = [f"{name},{'train' if index < 8 else 'test'}\n" for index, name in enumerate(IDS)]
    Path("camelyon/splits.csv").write_text("bag_name,split\n" + "".join(rows + rows[:1]))


@pytest.mark.parametrize("home", ["camelyon", "camelyon/patches_512"])
@pytest.mark.parametrize("given", ["camelyon", "camelyon/splits.csv"])
def test_torchmil_folders_are_read_as_downloaded(home, given):
    torchmil(home)
    dataset = mil_bench.load_dataset(given)
    assert (dataset.name, dataset.ids, dataset.classes) == ("camelyon", tuple(IDS), ("0", "1"))
    assert (dataset.labels.tolist(), truth_of(dataset)) == ([0, 1] * 6, TRUTH)
    assert np.array_equal(dataset.coordinates[3], BAGS[3, :, :2])


def test_torchmil_with_several_encoders_or_bad_labels():
    torchmil()
    other = "camelyon/patches_512/features/features_resnet50"
    save(other, by_id(BAGS[:, :, :2]))
    with pytest.raises(InputError, match=f"(?s)Choose one.*features_UNI.*--features {other}"):
        mil_bench.load_dataset("camelyon")
    assert mil_bench.load_dataset("camelyon", features=other).bags.width == 2
    save("camelyon/patches_512/labels", {"s01": [0, 1], "s02": []})
    with pytest.raises(InputError, match="2 of 12 files of labels"):
        mil_bench.load_dataset("camelyon", features=other)


def test_patch_labels_move_the_instance_auc_and_no_prediction():
    def run(results):
        (record,) = mil_bench.run(datasets="camelyon", models="abmil", epochs=2, results=results, reports=None)
        return record

    torchmil()
    first = run("first")
    save("camelyon/patches_512/patch_labels", by_id(1 - np.array(TRUTH)))
    second = run("second")
    assert len(first.probabilities) == 4 and first.probabilities == second.probabilities
    assert first.score("instance_auc") == pytest.approx(1 - second.score("instance_auc"))


def test_predict_scores_patches_and_says_what_it_cannot_draw_or_has_seen(capsys):
    def predict(data="slides.csv", *more):
        capsys.readouterr()
        assert main(["predict", "--model", "model", "--datasets", data, *flags, "--instance-scores", "out", *more]) == 0
        return capsys.readouterr().out

    flags = ["--features", "features", "--instance-labels", "truth"]
    assert (
        main(["train", "--datasets", "slides.csv", *flags, "--models", "abmil", "--epochs", "1", "--output", "model"])
        == 0
    )
    said = predict()
    hits = [pd.read_csv(f"out/{name}.scores.csv").score.rank()[1] - 1 for name in IDS[1::2]]
    assert f"Instance AUC {np.mean(hits) / 3:.3f}" in said
    assert "was trained on" in said and "No heat map for 12 of 12 bags, as they have no coordinates" in said

    save("coords", {"s00": BAGS[0, :, :2], "s01": BAGS[1, :3, :2]})
    Path("new.csv").write_text("slide_id\ns00\ns01\n")
    said = predict("new.csv", "--accept", "misfit-coordinates")
    assert "No heat map for 1 of 2 bags" in said and "do not fit their features: 's01.npy'" in said
    assert "was trained on" not in said and len(list(Path("out").glob("*.png"))) == 1
