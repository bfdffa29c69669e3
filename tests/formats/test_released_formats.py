"""What users stored must open in every later release. Never regenerate the files in version1/: add a migration."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from harness.support import CPU, fitted, random_bags, toy_dataset

from mil_bench import load_results
from mil_bench.apply.saving import load_model
from mil_bench.report import terminal_table

STORED = Path(__file__).with_name("version1")
STATE_NAMES = json.loads((STORED / "state_names.json").read_text())


def test_a_version_1_record_opens_whole():
    records = load_results(STORED / "results")
    for record, path in zip(records, sorted(STORED.glob("results/**/*.json")), strict=True):
        written = json.loads(path.read_text())
        del written["format"], written["checksum"]
        assert {name: asdict(record)[name] for name in written} == written
    assert len(records) == 2 and "ABMIL" in terminal_table(records)


def test_a_version_1_model_predicts_what_it_did():
    probabilities, _ = load_model(STORED / "model").predict(toy_dataset(4, seed=1), CPU)
    assert probabilities[:, 1] == pytest.approx(json.loads((STORED / "predictions.json").read_text()), abs=1e-5)


@pytest.mark.filterwarnings("ignore:RGMIL has too few")
@pytest.mark.parametrize("name", STATE_NAMES)
def test_saved_weights_keep_their_names(name):
    model, _ = fitted(name, random_bags([3, 4]))
    assert " ".join(sorted(model.state_dict())) == STATE_NAMES[name]
