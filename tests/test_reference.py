"""The committed results are whole, and the committed report and the manual still follow from them."""

import gc
import lzma
import re
import runpy
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report.reading import blank_figures

import mil_bench
from mil_bench import registry
from mil_bench.catalogue.datasets import catalogue, groups
from mil_bench.cli import main
from mil_bench.report.grouping import grouped
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.store.folder import REFERENCE, load_timings
from mil_bench.training.specs import parse_spec
from reports import showcase

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results/reference"
REPORTS = ROOT / "reports"


def manual_table(start, page="docs/results.md"):
    """The cells under the heading of a table."""
    (table,) = (text for text in (ROOT / page).read_text().split("\n\n") if text.startswith(start))
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]


@pytest.fixture(scope="module")
def records():
    loaded = mil_bench.load_results(RESULTS)
    gc.freeze()  # or the collection after each fold that a test trains would go through them all
    return loaded


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """What `make report` builds, with blank figures."""
    folder = tmp_path_factory.mktemp("reports")
    with blank_figures():
        showcase.build(folder)
    return folder


def test_every_stored_cell_is_whole(records):
    lines = sum(lzma.decompress(path.read_bytes()).count(b"\n") for path in RESULTS.rglob("*.xz"))
    assert len(records) + len(load_timings([RESULTS])) == lines > 0  # none is damaged
    assert sum(path.stat().st_size for path in REFERENCE.rglob("*")) < 20e6  # so that the wheel stays under 25 MB
    assert RESULTS.resolve() == REFERENCE.resolve()
    assert not [record for record in records if record.error]
    cells = grouped(records, lambda record: (record.dataset.name, record.model.spec, record.protocol, record.repeat))
    for name, cell in cells.items():
        assert [record.fold for record in cell] == list(range(1 if cell[0].dataset.domain == "probe" else 5)), name


def test_the_manual_names_the_models_that_have_changed_since_they_were_stored(records):
    """If this fails, run `make study timing report`.

    Or add to docs/results.md: "Under `PROTOCOL`, the stored folds of `MODEL` no longer match its code."
    """
    changed = set()
    kinds = {(each.protocol, each.model.spec, each.dataset.domain, each.dataset.task): each for each in records}
    for (protocol, model, domain, task), record in kinds.items():
        spec = parse_spec(model, PROTOCOLS[protocol], {}).under(task)
        recipe = spec.recipe if domain in ("text", "web") else replace(spec.recipe, rescale=False)  # the rest are dense
        if spec.info.revision != record.model.revision or not recipe.stored().items() <= record.settings.items():
            changed.add((record.protocol, record.model.variant_of or record.model.name))
    paragraphs = [text for text in (ROOT / "docs/results.md").read_text().split("\n\n") if "no longer match" in text]
    named = [re.findall(r"`([a-z-]+)`", text) for text in paragraphs]
    assert {(protocol, model) for protocol, *models in named for model in models} == changed


def test_the_reports_in_git_follow_from_the_results(reports):
    """If this fails, run `make report`. Images need only exist, as their bytes depend on the machine's fonts."""
    kept = [path.relative_to(REPORTS) for path in showcase.linked_from_the_manual() if path.is_relative_to(REPORTS)]
    assert {name.parent for name in kept if name.name == "README.md"} == {
        index.parent.relative_to(reports) for index in reports.rglob("index.md")
    }
    for name in kept:
        if name.name == "README.md":
            index = (reports / name).with_name("index.md").read_text()
            assert (REPORTS / name).read_text() == showcase.extract(index, REPORTS / name.parent), name
        elif name.suffix == ".png":
            assert (reports / name).exists()
        else:
            assert (REPORTS / name).read_bytes() == (reports / name).read_bytes(), name


def test_the_manual_shows_the_size_of_the_tie(reports):
    readme = (ROOT / "README.md").read_text()
    tied, models = re.search(
        r"(\d+) of (\d+) cannot be told", (reports / "reference/fair/index.md").read_text()
    ).groups()
    assert f"{tied} of {models} models" in readme
    assert f"{tied} of the {models} models" in " ".join((ROOT / "docs/results.md").read_text().split())


def test_the_manual_counts_the_wins_and_the_effects_of_tuning(reports):
    manual = " ".join((ROOT / "docs/results.md").read_text().split())
    verdicts = pd.read_csv(reports / "reference/fair/tables/tests-acc.csv", index_col=0)["GDF-MIL is"]
    assert f"above {(verdicts == 'better').sum()} models and below none" in manual and "worse" not in set(verdicts)
    tuned = (reports / "reference/tuned/index.md").read_text()
    rose, fell = re.search(r"Accuracy rose in (\d+) and fell in (\d+)", tuned).groups()
    assert f"raises {rose} cells and lowers {fell}." in manual


def test_the_manual_shows_each_familys_mean_beside_the_shortcuts(reports):
    table = pd.read_csv(reports / "reference/fair/tables/comparison-acc.csv", index_col=0)
    table.index = table.index.str.rstrip("†‡")
    means = table.T.groupby({name: catalogue()[name].family for name in groups()["paper"]}).mean()
    shown, names = manual_table("| Row | Newsgroups"), ["Newsgroups", "Web", "Images", "Musk"]
    assert shown == [[row, *(f"{means[row][name]:.3f}" for name in names)] for row, *_ in shown] != []


def slide_leaderboards(folder):
    names = ["fair/tables/leaderboard-auc.csv", "fair-survival/tables/leaderboard-cindex.csv"]
    return [pd.read_csv(folder / name, index_col=0).rename(lambda name: name.rstrip("†‡§")) for name in names]


def test_the_readme_shows_the_scores_on_slides(reports):
    boards, shown = slide_leaderboards(reports / "slides"), manual_table("| Model | AUC, 4 tasks", "README.md")
    assert shown == [[model, *(f"{board.iloc[:, 0][model]:.3f}" for board in boards)] for model, *_ in shown] != []
    assert all(f"none of {len(board)} models" in (ROOT / "README.md").read_text() for board in boards)


def test_the_manual_bounds_the_lead_over_abmil_and_linear_on_slides(reports, tmp_path):
    flags = showcase.REPORTS["slides"].replace("--versus abmil", "--versus linear").split()
    with blank_figures():
        assert main(["report", "--results", "reference", "--reports", str(tmp_path), *flags]) == 0
    boards = slide_leaderboards(reports / "slides"), slide_leaderboards(tmp_path)
    for (_, *shown), abmil, linear in zip(manual_table("| Mean of"), *boards, strict=True):
        scores, leads = abmil.iloc[:, 0], []
        for board, rival in [(abmil, "ABMIL"), (linear, "Linear")]:
            difference, margin = board[f"Less {rival}"], board[f"Less {rival} margin"]
            assert (difference - margin).max() < 0  # none is clearly ahead
            leads.append((difference + margin).max())
        figures = [scores.max(), scores["ABMIL"], scores["Linear"], *leads]
        assert shown == [scores.idxmax(), *(f"{figure:.3f}" for figure in figures)]


def test_the_manual_shows_the_scores_on_the_subtypes(reports):
    manual = " ".join((ROOT / "docs/results.md").read_text().split())
    board = pd.read_csv(reports / "subtypes/fair/tables/leaderboard-auc.csv", index_col=0)
    scores, gap, margin = board["AUC"], board["Less ABMIL"], board["Less ABMIL margin"]
    assert f"have all {len(board)} models. {scores.idxmax()}," in manual
    assert f"AUC, {scores.max():.3f}, against {scores['ABMIL']:.3f} for ABMIL and {scores['Linear']:.3f} for" in manual
    assert (gap - margin).max() < 0 and f"lead over ABMIL of more than {(gap + margin).max():.3f}" in manual


def test_the_manual_shows_the_scores_on_the_cancer_types(reports):
    manual = " ".join((ROOT / "docs/results.md").read_text().split())
    table = pd.read_csv(reports / "types/fair/tables/comparison-acc.csv", index_col=0)
    scores, lead = table["tcga.type"], table["tcga.type, less ABMIL"] + table["tcga.type, less ABMIL margin"]
    best = f"{scores.idxmax()} has the best accuracy, {scores.max():.3f}"
    assert f"{best}, against {scores['ABMIL']:.3f} for ABMIL and {scores['Linear']:.3f} for `linear`" in manual
    assert f"lead over ABMIL that an interval allows is {lead.max():.3f}" in manual


def test_the_manual_shows_the_verdicts_on_the_mil_assumption_of_todays_models():
    """If a key differs, run `python benchmarks/assumptions.py`."""
    key, stored = runpy.run_path(ROOT / "benchmarks/assumptions.py")["key"], {}
    for model, rows in pd.read_csv(ROOT / "results/assumptions.csv", dtype={"key": str}).groupby("model"):
        spec = parse_spec(model, PROTOCOLS["fair"], {})
        assert set(rows.key) == {key(spec)}, model
        stored[spec.info.display_name] = rows.verdict.tolist()
    shown = manual_table("| Single concept")
    assert {name: verdicts for *verdicts, names in shown for name in names.split(", ")} == stored


def test_true_ties_share_their_rank(records, reports):
    """Equal accuracies can differ in the last bit when summed as floats, so rank exact fractions."""
    totals = {}
    for record in records:
        model = record.model
        is_default = (record.protocol, record.repeat, model.spec) == ("fair", 0, model.name) and not model.variant_of
        if is_default and record.dataset.name in groups()["paper"]:
            right = int((np.argmax(record.probabilities, 1) == record.labels).sum())
            cell = totals.setdefault(record.dataset.name, {})
            cell[model.display_name] = cell.get(model.display_name, 0) + Fraction(right, len(record.labels))
    exact = pd.DataFrame(totals).astype(float).rank(ascending=False).mean(axis=1).drop("GDF-MIL")
    reported = pd.read_csv(reports / "reference/fair/tables/tests-acc.csv", index_col=0)["Rank by dataset"].dropna()
    assert {name.rstrip("†‡"): rank for name, rank in reported.items()} == pytest.approx(exact.to_dict())


def test_each_default_is_the_winner_of_the_stored_search(data_dir, tmp_path, monkeypatch, capsys):
    copy = shutil.copytree(ROOT / "results/tuning", tmp_path / "tuning")
    stored = {record.model.name: record.model.revision for record in mil_bench.load_results(copy)}
    neural = [name for name in mil_bench.list_models("all") if registry.find(name).traits.gradient_steps]
    assert set(neural) == stored.keys()
    revised = [name for name in neural if stored[name] != registry.find(name).revision]
    assert (
        re.findall(r"`(\w+)`", re.search(r".*before their last revision", (ROOT / "docs/protocols.md").read_text())[0])
        == revised
    )
    unrevised = [name for name in neural if name not in revised]
    monkeypatch.setattr(sys, "argv", ["choose_defaults.py", "--results", str(copy), "--models", *unrevised])
    monkeypatch.setattr("mil_bench.store.folder.save", lambda *_: None)  # it would write a thousand folds' labels anew
    monkeypatch.setattr("mil_bench.runner.local.run_locally", lambda *_: pytest.fail("a fold is not stored"))
    assert runpy.run_path(str(ROOT / "benchmarks/choose_defaults.py"))["main"]() == 0
    assert capsys.readouterr().err.count(", 0 to train") == 6


@pytest.mark.parametrize("fault", ["none", "other probabilities", "other key"])
def test_a_stored_fold_that_is_not_found_again_fails_its_check(fault, records, data_dir, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import stored_folds

    first, *rest = (r for r in records if (r.protocol, r.model.spec, r.dataset.name) == ("fair", "meanmil", "tiger"))
    first = {
        "none": first,
        "other probabilities": replace(first, probabilities=[row[::-1] for row in first.probabilities]),
        "other key": replace(first, key="0" * len(first.key)),
    }[fault]
    monkeypatch.setattr(stored_folds, "same_processor", lambda record: record is first)
    monkeypatch.setattr(mil_bench, "load_results", lambda folder: [first, *rest])
    monkeypatch.setattr(sys, "argv", ["stored_folds.py", "--models", "meanmil", "--datasets", "tiger"])
    with nullcontext() if fault == "none" else pytest.raises(SystemExit, match="meanmil on tiger"):
        stored_folds.main()


@pytest.mark.parametrize("command", [[], ["time"], ["time", "--bag-sizes", "10"]])
@pytest.mark.parametrize("folder", ["./reference", "Reference", "reference/first", "{here}/reference"])
def test_no_run_makes_a_folder_that_would_hide_the_study(command, folder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*command, "--models", "meanmil", "--results", folder.format(here=tmp_path)]) == 2
    assert "use --reuse reference" in capsys.readouterr().err and not list(tmp_path.glob("[Rr]eference"))


def test_a_run_points_to_the_study_and_then_takes_it(data_dir, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mil_bench.runner.local.run_locally", lambda *_: (outcome for outcome in ()))
    assert mil_bench.run("musk1", "mind", reports=None) == []
    assert "has 5 of those to train. Add --reuse reference" in capsys.readouterr().err
    assert len(mil_bench.run("musk1", "mind", reports=None, reuse="reference")) == 5
    assert "5 already stored and reused, 0 to train" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["meanmil", "abmil", "gdfmil"])
def test_a_stored_cell_comes_out_again(records, data_dir, tmp_path, model):
    """To the manual's tolerance. Another processor's rounding can grow in a fold, and moves its doubtful bags most."""
    again = mil_bench.run("musk1", model, results=tmp_path, reports=None, device="cpu", jobs=1)
    stored = {record.fold: record for record in records if record.key == again[0].key}
    assert len(again) == len(stored) == 5
    gaps = np.concatenate([np.abs(record.arrays[1] - stored[record.fold].arrays[1]).max(1) for record in again])
    assert np.mean(gaps < 0.01) >= 0.95 and gaps.max() < 0.05


def test_survival_on_the_kidney_cohort_needs_true_outcomes(data_dir, tmp_path):
    if not (cohort := data_dir.parent / "tcga-kidney").is_dir():
        pytest.skip("the kidney cohort is not beside the benchmark files")
    flags = {"features": cohort / "features", "time_column": "survival_months", "censored_column": "censorship"}
    data = mil_bench.load_dataset(cohort / "outcomes.csv", **flags)
    assert (len(data), data.labels[:, 1].sum()) == (256, 62)
    shuffled = replace(data, name="shuffled", labels=np.random.default_rng(0).permutation(data.labels))
    records = mil_bench.run([data, shuffled], "linear", survival_loss="cox", results=tmp_path, reports=None)
    means = mil_bench.scores(records).groupby("dataset")["cindex"].mean()
    assert means["outcomes"] > 0.68 and abs(means["shuffled"] - 0.5) < 0.1
