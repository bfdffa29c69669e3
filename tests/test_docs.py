"""The manual's examples run as they are printed, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from report.reading import blank_figures

import mil_bench
from mil_bench.cli import main
from reports import showcase

ROOT = Path(__file__).parents[1]
PAGES = sorted({*showcase.MANUAL, *(path for path in showcase.linked_from_the_manual() if path.suffix == ".md")})


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_commands(page):
    for line in blocks(page, "bash")[0].splitlines():
        assert line.startswith("python bench.py ")
        assert main(shlex.split(line)[2:]) == 0


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, own_registry):
    shutil.copytree(ROOT / "datasets/examples", tmp_path / "datasets/examples")
    monkeypatch.chdir(tmp_path)


@blank_figures()
def test_add_a_model():
    plain, packed = blocks("add-a-model.md", "python")
    Path("my_model.py").write_text(plain)
    run_commands("add-a-model.md")
    assert set(pd.read_csv("reports/local/fair/scores.csv").model) == {"softpool", "softpool:width=16", "abmil"}
    Path("packed.py").write_text(packed)
    assert main(["check", "--plugin", "packed.py"]) == 0


@pytest.mark.parametrize("model", ["ABMIL", "SmABMIL"])
def test_a_model_from_torchmil(model):
    pytest.importorskip("torchmil")
    (text,) = [block for block in blocks("add-a-model.md", "py") if "torchmil" in block]
    Path("tm.py").write_text(text.replace("models.ABMIL", f"models.{model}"))
    records = mil_bench.run("digits", "tm-abmil:lr=0.01", plugin="tm.py", folds=2, epochs=6, reports=None, jobs=1)
    assert np.mean([record.score("auc") for record in records]) > 0.6 and "instance_auc" in records[0].scores
    assert mil_bench.check_model("tm-abmil").checks["three classes"] is None


def test_use_your_data(capsys):
    run_commands("use-your-data.md")
    assert blocks("use-your-data.md", "text")[0] in capsys.readouterr().err
    assert len(mil_bench.load_results("results/local")) == 10


def test_train_and_predict():
    run_commands("train-and-predict.md")
    assert len(pd.read_csv("predictions.csv")) == len(list(Path("scores").iterdir())) == 20
    names = {}
    exec(blocks("train-and-predict.md", "python")[0], names)
    assert names["search"].best_score_ > 0.6


@pytest.fixture(scope="module")
def tracked():
    """The files that a fresh clone has."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    return {ROOT / name for name in names if name}


def test_git_keeps_only_the_reports_that_the_manual_links_to(tracked):
    """If this fails, bring the list in .gitignore and git's index up to date."""
    kept = {path for path in tracked if path.is_relative_to(ROOT / "reports")}
    linked = {path for path in showcase.linked_from_the_manual() if path.is_relative_to(ROOT / "reports")}
    assert kept == {*linked, ROOT / "reports/showcase.py"}
    assert sum(path.stat().st_size for path in kept) < 4e6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_in_a_fresh_clone(page, tracked):
    for link in showcase.links(page.read_text()):
        file, _, section = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        assert target in tracked or any(path.is_relative_to(target) for path in tracked), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_a_table_for_your_paper(capsys):
    run_commands("reports.md")
    assert "Ilse" in Path("mil.bib").read_text() and "news.tpmis" in capsys.readouterr().out


@blank_figures()
def test_tasks():
    """No constant has a lower RMSE on a fold than the standard deviation of its targets."""
    run_commands("tasks.md")
    assert pd.read_csv("reports/local/fair/scores.csv").rmse.between(1, 10).all()
    records = mil_bench.load_results("results/local")
    for model in ("abmil", "linear"):
        shares = [record.score("rmse") / np.std(record.labels) for record in records if record.model.name == model]
        assert len(shares) == 5 and np.mean(shares) < 0.9, model


def test_published_cohorts(capsys):
    for folder in ("features/h5_files", "dataset_csv", "splits/task_100"):
        Path(folder).mkdir(parents=True)
    random, ids = np.random.default_rng(0), [f"slide_{number:02}" for number in range(30)]
    for number, name in enumerate(ids):
        with h5py.File(f"features/h5_files/{name}.h5", "w") as file:
            file["features"], file["coords"] = random.normal(number % 2, size=(4, 5)), random.integers(999, size=(4, 2))
    table = pd.DataFrame({"case_id": ids, "slide_id": ids, "label": ["normal", "tumor"] * 15, "grade": [1, 2, 3] * 10})
    table[:20].to_csv("dataset_csv/cohort.csv", index=False)
    table[20:].to_csv("dataset_csv/other_hospital.csv", index=False)
    sides = {"train": ids[:10], "val": ids[10:14], "test": ids[14:20]}
    pd.DataFrame({side: pd.Series(own) for side, own in sides.items()}).to_csv("splits/task_100/splits_0.csv")
    run_commands("published-cohorts.md")
    assert "cohort on other_hospital" in capsys.readouterr().out
    assert all(record.test == sides["test"] for record in mil_bench.load_results("results/local"))
    Path("run.toml").write_text(blocks("published-cohorts.md", "toml")[0])
    with blank_figures():
        assert main(["--config", "run.toml", "--epochs", "2"]) == 0
    assert pd.read_csv("reports/local/fair/scores.csv").dataset.nunique() == 2
