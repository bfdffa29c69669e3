"""What users stored must open in every later release. Never regenerate the files beside this one: add a migration.

Release b399782 wrote version1/, and 2d90855 wrote version2/ from the files in version2/inputs/.
"""

import json
import lzma
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness.support import CPU, ROOT, fitted, random_bags, toy_dataset

import mil_bench
from mil_bench import Record, load_results
from mil_bench.cli import main
from mil_bench.prediction.saving import load_model
from mil_bench.report import terminal_table
from mil_bench.store.folder import load_timings

VERSION1 = Path(__file__).with_name("version1")
VERSION2 = Path(__file__).with_name("version2")
INPUTS = VERSION2 / "inputs"
STATE_NAMES = json.loads((VERSION1 / "state_names.json").read_text())


def stored_texts(folder):
    """The text of each record in a results folder, loose or packed."""
    texts = [path.read_text() for path in folder.glob("*/*/*.json")]
    for pack in folder.glob("*/*.jsonl.xz"):
        texts += lzma.decompress(pack.read_bytes()).decode().splitlines()
    return texts


def part_like(read, written):
    """What was read, without the fields that later formats added."""
    if isinstance(written, dict) and isinstance(read, dict):
        return {name: part_like(read[name], written[name]) for name in written}
    return read


@pytest.mark.parametrize(("version", "count"), [(VERSION1, 2), (VERSION2, 31)], ids=["1", "2"])
def test_every_record_opens_whole(version, count):
    texts = stored_texts(version / "results")
    assert len(texts) == count
    for text in texts:
        written = json.loads(text)
        del written["format"], written["checksum"]
        record = Record.from_text(text)
        assert record.section == written["settings"]["protocol"]
        if record.section in ("trial", "timing"):  # which are now a purpose, beside the protocol of the fit
            written["settings"]["protocol"] = written["settings"].pop("timed", "fair")
        assert part_like(asdict(record), written) == written


def test_version_1_records_gain_their_groups_and_make_a_table():
    records = load_results(VERSION1 / "results")
    assert [record.model.groups for record in records] == [["paper", "all"]] * 2
    assert "ABMIL" in terminal_table(records)


def test_a_version_2_folder_gives_its_results_and_its_timing_and_no_trial():
    records = load_results(VERSION2 / "results")
    cells = [(record.protocol, record.dataset.task, record.model.name) for record in records if record.fold == 0]
    assert sorted(cells) == [
        ("fair", "classification", "abmil"),  # the default of the tuned cell
        ("fair", "classification", "abmil"),
        ("fair", "classification", "broken"),
        ("fair", "classification", "mine"),
        ("fair", "classification", "mine-narrow"),
        ("fair", "regression", "abmil"),
        ("fair", "survival", "abmil"),
        ("paper", "classification", "abmil"),
        ("tuned", "classification", "abmil"),
    ]
    assert [record.model.name for record in records if record.error] == ["broken"] * 2
    assert [len(record.tuning.merits) for record in records if record.tuning] == [2, 2]
    assert [record.model.name for record in load_timings(VERSION2 / "results")] == ["abmil"]


def test_a_plugin_still_finds_its_version_2_folds(tmp_path, own_registry):
    results = shutil.copytree(VERSION2 / "results", tmp_path / "results")
    stored = [record.finished for record in load_results(results) if record.model.name.startswith("mine")]
    data = {"group_column": "patient", "test": INPUTS / "second.csv"}
    settings = {"folds": 2, "repeats": 1, "epochs": 2, "results": results, "reports": None}
    records = mil_bench.run(INPUTS / "cohort.csv", "mine-ablation", plugin=INPUTS / "plugin.py", **data, **settings)
    assert [record.finished for record in records] == stored


def test_a_version_1_model_predicts_what_it_did():
    probabilities, _ = load_model(VERSION1 / "model").predict(toy_dataset(4, seed=1), CPU)
    assert probabilities[:, 1] == pytest.approx(json.loads((VERSION1 / "predictions.json").read_text()), abs=1e-5)


def predict(model, output):
    reading = ["--datasets", INPUTS / "second.csv", "--group-column", "patient", "--ignore-columns", "label"]
    arguments = ["predict", "--model", model, "--plugin", INPUTS / "plugin.py", "--output", output, *reading]
    assert main(list(map(str, arguments))) == 0  # so there is no doubt that the plug-in's code has changed
    return pd.read_csv(output)


@pytest.mark.parametrize("name", ["classification", "regression", "survival", "plugin"])
def test_a_version_2_model_predicts_what_it_did(name, tmp_path, own_registry):
    predictions = predict(VERSION2 / "models" / name, tmp_path / "predictions.csv")
    pd.testing.assert_frame_equal(predictions, pd.read_csv(VERSION2 / f"models/{name}.csv"), atol=1e-5)


def test_the_kept_model_of_a_version_2_fold_predicts_what_its_record_holds():
    dataset = mil_bench.load_dataset(INPUTS / "outcomes.csv", time_column="months", event_column="dead")
    (record,) = [
        each for each in load_results(VERSION2 / "results") if (each.dataset.task, each.fold) == ("survival", 0)
    ]
    (folder,) = VERSION2.glob("results/models/fair/outcomes/*/repeat0-fold0")
    risks, _ = load_model(folder).predict(dataset, CPU)
    np.testing.assert_allclose(risks[list(map(dataset.ids.index, record.test))], record.probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("version", "name"),
    [(VERSION1, "classifier"), (VERSION2, "classifier"), (VERSION2, "regressor")],
    ids=["1-classifier", "2-classifier", "2-regressor"],
)
def test_a_pickled_estimator_predicts_what_it_did(version, name):
    estimator = pickle.loads((version / f"estimators/{name}.pickle").read_bytes())
    expected = json.loads((version / "estimators/predictions.json").read_text())
    assert estimator.get_params()["options__width"] == 4
    for method, values in expected[name].items():
        assert getattr(estimator, method)(expected["bags"]) == pytest.approx(np.array(values), abs=1e-5)


def test_pickled_estimators_open_in_a_program_that_has_not_imported_the_package():
    code = (
        "import json, pathlib, pickle, sys\n"
        "for folder in map(pathlib.Path, sys.argv[1:]):\n"
        "    estimator = pickle.loads((folder / 'classifier.pickle').read_bytes())\n"
        "    print(estimator.predict_proba(json.loads((folder / 'predictions.json').read_text())['bags']).tolist())"
    )
    folders = [VERSION1 / "estimators", VERSION2 / "estimators"]
    output = subprocess.check_output([sys.executable, "-c", code, *folders], env={**os.environ, "PYTHONPATH": ROOT})
    for line, folder in zip(output.splitlines(), folders, strict=True):
        expected = json.loads((folder / "predictions.json").read_text())["classifier"]["predict_proba"]
        np.testing.assert_allclose(json.loads(line), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:RGMIL has too few")
@pytest.mark.parametrize("name", STATE_NAMES)
def test_saved_weights_keep_their_names(name):
    model, _ = fitted(name, random_bags([3, 4]))
    assert " ".join(sorted(model.state_dict())) == STATE_NAMES[name]
