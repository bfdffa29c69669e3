"""The committed results still describe today's models, and the committed report still follows from them."""

import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mil_bench
from mil_bench.cli import main
from mil_bench.store.folder import REFERENCE
from mil_bench.training.protocols import PROTOCOLS
from mil_bench.training.specs import parse_spec

ROOT = Path(__file__).parents[1]
RESULTS, REPORTS = ROOT / "results/reference", ROOT / "reports/reference"
NOISE = ROOT / "results/reference-noise"


@pytest.fixture(scope="module")
def records():
    return [*mil_bench.load_results(RESULTS), *mil_bench.load_results(NOISE)]


def test_every_stored_cell_is_whole(records):
    packs = [*RESULTS.rglob("*.xz"), *NOISE.rglob("*.xz")]
    assert len(records) == sum(lzma.decompress(path.read_bytes()).count(b"\n") for path in packs) > 0  # none is damaged
    assert sum(path.stat().st_size for path in REFERENCE.rglob("*")) < 15e6 and RESULTS.resolve() == REFERENCE.resolve()
    assert not [record for record in records if record.error]
    folds = {}
    for record in records:
        folds.setdefault((record.dataset.name, record.model.spec, record.protocol, record.repeat), []).append(
            record.fold
        )
    assert {cell: found for cell, found in folds.items() if found != [0, 1, 2, 3, 4]} == {}


def test_stored_folds_are_those_of_todays_models_and_recipes(records):
    """If this fails, delete the model's files in results/reference*, and run `make study noise timing report`."""
    for record in {(record.protocol, record.key): record for record in records}.values():
        spec = parse_spec(record.model.spec, PROTOCOLS[record.protocol], {})
        assert record.model == spec.info
        assert spec.recipe.stored().items() <= record.settings.items(), record.model.spec


def test_the_report_follows_from_the_results(tmp_path):
    """If this fails, run `make report`. Images are left out, as their bytes depend on the machine's fonts."""

    def texts(folder):
        paths = [path for path in folder.rglob("*") if path.suffix in (".md", ".tex", ".csv")]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    assert main(["report", "--results", "reference", "--timings", f"{RESULTS}-timing", "--reports", str(tmp_path)]) == 0
    rebuilt, committed = texts(tmp_path), texts(REPORTS)
    assert rebuilt
    assert sorted(path for path in rebuilt | committed if rebuilt.get(path) != committed.get(path)) == []


def test_the_readme_shows_the_reports_summary():
    summary = pd.read_csv(REPORTS / "fair/tables/summary-acc.csv")[["Model", "Mean, overall", "Rank, overall"]]
    rows = "".join(f"| {model} | {mean:.3f} | {rank:.2f} |\n" for model, mean, rank in summary.to_numpy())
    assert f"|---|\n{rows}\n" in (ROOT / "README.md").read_text()


def test_true_ties_share_their_rank():
    ranks = pd.read_csv(REPORTS / "fair/tables/summary-acc.csv", index_col=0)["Rank, overall"].round(2)
    assert ranks[["ABMIL", "MInD", "RGMIL†", "TransMIL"]].tolist() == [8.90, 9.85, 10.71, 14.71]


def test_each_default_rate_is_the_winner_of_the_stored_search(data_dir, tmp_path):
    copy = shutil.copytree(ROOT / "results/tuning", tmp_path / "tuning")
    command = [sys.executable, ROOT / "benchmarks/tune_rates.py", "--results", copy]
    assert subprocess.run(command, check=True, timeout=300, capture_output=True).stderr.count(b", 0 to train") == 3


def test_a_run_points_to_the_study_and_then_takes_it(data_dir, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mil_bench.runner.run.run_locally", lambda *_: (outcome for outcome in ()))
    assert mil_bench.run("musk1", "mind", reports=None) == []
    assert "has 5 of those to train. Add --reuse reference" in capsys.readouterr().err
    assert len(mil_bench.run("musk1", "mind", reports=None, reuse="reference")) == 5
    assert "5 already stored and reused, 0 to train" in capsys.readouterr().err


def test_a_stored_cell_comes_out_again(records, data_dir, tmp_path):
    """MeanMIL trains smoothly, so another processor's rounding stays far below this tolerance."""
    again = mil_bench.run("musk1", "meanmil", results=tmp_path, reports=None, device="cpu", jobs=1)
    stored = {record.fold: record for record in records if record.key == again[0].key}
    assert len(again) == len(stored) == 5
    for record in again:
        np.testing.assert_allclose(record.probabilities, stored[record.fold].probabilities, atol=0.01)
