"""What users stored must open in every later release. Never regenerate the files in version1/: add a migration."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from harness.support import CPU, fitted, random_bags, toy_dataset

import mil_bench
from mil_bench import load_results
from mil_bench.prediction.saving import load_model
from mil_bench.report import terminal_table

STORED = Path(__file__).with_name("version1")
STATE_NAMES = json.loads((STORED / "state_names.json").read_text())


def test_a_version_1_record_opens_whole():
    records = load_results(STORED / "results")
    for record, path in zip(records, sorted(STORED.glob("results/**/*.json")), strict=True):
        written = json.loads(path.read_text())
        del written["format"], written["checksum"]
        read = asdict(record)
        for part in ("dataset", "model"):
            read[part] = {name: read[part][name] for name in written[part]}
        assert {name: read[name] for name in written} == written
        assert record.model.groups == ["paper", "all"]
    assert len(records) == 2 and "ABMIL" in terminal_table(records)


def test_a_version_1_model_predicts_what_it_did():
    probabilities, _ = load_model(STORED / "model").predict(toy_dataset(4, seed=1), CPU)
    assert probabilities[:, 1] == pytest.approx(json.loads((STORED / "predictions.json").read_text()), abs=1e-5)


def test_former_names_still_work():
    from mil_bench.apply.estimator import MILClassifier  # where released pickles look for it

    from mil_bench.batches.batch import Allowance, Batch, CacheBudget

    batch = Batch.of(random_bags([2, 3]))
    assert (MILClassifier, Allowance, Batch.times) == (mil_bench.MILClassifier, CacheBudget, Batch.project)
    assert batch.turns is batch.step_positions


@pytest.mark.filterwarnings("ignore:RGMIL has too few")
@pytest.mark.parametrize("name", STATE_NAMES)
def test_saved_weights_keep_their_names(name):
    model, _ = fitted(name, random_bags([3, 4]))
    assert " ".join(sorted(model.state_dict())) == STATE_NAMES[name]
