"""Several seeds make one row, and count as further evidence only where they test other bags."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from mil_bench.report.collect import collect
from mil_bench.report.estimates import paired_difference
from mil_bench.report.exports import scores
from mil_bench.report.leaderboard import overall
from mil_bench.report.notes import sentences
from mil_bench.report.paper_table import interval_tables, score_table
from mil_bench.report.reproduce import reproducing_config
from mil_bench.report.sections import missing
from mil_bench.report.sections.answer import differences
from report import synthetic
from report.reading import compile_latex, context, texts, words
from report.synthetic import cell


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("mil_bench.report.bootstrap.RESAMPLES", 50)


def on_given_split(model="abmil", seed=3407, repeats=1, folds=5):
    """Every seed and repeat tests the same bags, and predicts otherwise."""
    records = []
    for record in cell(model, "own", repeats=repeats, overrides={"seed": seed}):
        test = [f"bag{record.fold}-{place:02}" for place in range(20)]
        order = np.argsort(record.labels, kind="stable")
        labels, probabilities = (np.array(each)[order].tolist() for each in (record.labels, record.probabilities))
        settings = {**record.settings, "own_splits": True, "splits": "abcdef", "folds": folds}
        if record.fold < folds:
            records.append(replace(record, test=test, labels=labels, probabilities=probabilities, settings=settings))
    return records


def aucs(records, folds=5):
    return np.array([record.score("auc") for record in records]).reshape(-1, folds)


@pytest.mark.parametrize("runs", [[(1, 1), (2, 1), (3, 1)], [(1, 3)], [(1, 2), (2, 1)]], ids=str)
def test_seeds_on_given_folds_are_averaged_within_each_fold(runs):
    records = [record for seed, repeats in runs for record in on_given_split(seed=seed, repeats=repeats)]
    table, values = score_table(context(records).main, "auc"), aucs(records)
    (shown,) = table.rows[0][1:]
    assert [row[0].text for row in table.rows] == ["ABMIL", "majority"] and "5 folds × 3 seeds" in words(table)
    assert shown.value == pytest.approx(values.mean()) and shown.spread == pytest.approx(values.mean(0).std(ddof=1))
    assert shown.text.endswith(f"(±{values.mean(1).std(ddof=1):.3f})")


def test_copies_of_a_seed_narrow_no_interval():
    def margins(seeds):
        once = on_given_split() + on_given_split("dsmil")
        records = [
            replace(r, key=f"{r.key}{s}", settings={**r.settings, "seed": s}) for r in once for s in range(seeds)
        ]
        found = context(records, "abmil")
        (intervals,) = interval_tables(found.main, "auc", found.versus, "intervals", "")
        return [high - low for low, high in (each.ends for each in intervals.rows[1][1:])]

    assert len(margins(1)) == 2 and all(margins(1)) and margins(4) == pytest.approx(margins(1))


def test_one_test_set_shows_its_interval_and_the_spread_over_seeds(table, tmp_path):
    records = on_given_split(repeats=3, folds=1)
    (line,) = csv.DictReader(io.StringIO(table(records, "--format", "csv", "--metrics", "auc")))
    assert float(line["own low"]) < float(line["own"]) < float(line["own high"])
    assert float(line["own sd over seeds"]) == pytest.approx(aucs(records, 1).std(ddof=1))
    assert "3 seeds" in compile_latex(table(records), tmp_path)
    assert "repeats = 3" in reproducing_config(collect(records), tmp_path, None)


def seeds_that_score(model, *accuracies):
    (found,) = context(synthetic.seeds(model, *accuracies)).main.cells.values()
    return found


def lead_over_dsmil(datasets):
    found = context(synthetic.erratic_seeds(datasets))
    return overall(found.main, found.rankings[0], "ABMIL", less="DSMIL")


def test_seeds_err_independently_on_datasets_that_share_their_test_bags():
    one, four = lead_over_dsmil(["own"]), lead_over_dsmil(["own", "b", "c", "d"])
    of_seeds = np.var([1, 0.9, 0.5], ddof=1) / 3
    assert four.variance == pytest.approx(one.variance - of_seeds + of_seeds / 4) and four.freedom > one.freedom


def test_the_forest_plot_of_one_test_set_has_the_tables_interval():
    found = context(synthetic.erratic_seeds(["own"]), "dsmil")
    (picture,), tabled = differences(found).pictures, paired_difference(*found.main.cells.values(), "acc")
    assert tuple(picture.draw.args[0].loc["ABMIL"]) == pytest.approx((tabled.value, *tabled.ends))


def test_the_forest_plot_has_the_leaderboards_interval_where_one_of_two_datasets_is_ranked():
    lone = [replace(r, dataset=replace(r.dataset, name="other")) for r in synthetic.cell("abmil", "own")]
    found = context(synthetic.erratic_seeds(["own"]) + lone, "dsmil")
    (picture,), gap = differences(found).pictures, lead_over_dsmil(["own"])
    assert tuple(picture.draw.args[0].loc["ABMIL"]) == pytest.approx((gap.value, *gap.ends))


def test_a_difference_on_one_test_set_is_not_clear_if_the_seeds_disagree():
    rival = seeds_that_score("dsmil", 0.5, 0.5, 0.5)
    steady, erratic = seeds_that_score("abmil", 0.8, 0.8, 0.8), seeds_that_score("abmil", 1, 0.9, 0.5)
    clear, unclear = (paired_difference(each, rival, "acc") for each in (steady, erratic))
    assert clear.value == pytest.approx(unclear.value) and clear.bold and not unclear.bold
    low, high = unclear.ends
    assert (high - low) / 2 == pytest.approx(lead_over_dsmil(["own"]).margin(), abs=0.03)
    assert paired_difference(rival, erratic, "acc").ends == pytest.approx((-high, -low))


def test_other_seeds_of_a_cross_validation_are_further_repeats():
    records = cell(overrides={"seed": 1}) + cell(overrides={"seed": 20})
    table, values = score_table(context(records).main, "auc"), aucs(records)
    assert texts(table)["ABMIL"]["news.aa"] == f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"
    assert "5 folds × 2 repeats" in words(table) and "; seeds 1, 20;" in words(table)
    assert scores(records).overrides.tolist() == ["seed=1"] * 5 + ["seed=20"] * 5


@pytest.mark.parametrize("given", [True, False])
def test_models_are_compared_on_the_seeds_that_they_share(given):
    def run(model, seed):
        return on_given_split(model, seed) if given else cell(model, overrides={"seed": seed})

    table = score_table(context(run("abmil", 1) + run("abmil", 20) + run("dsmil", 20)).main, "auc")
    assert table.rows[0][1].value == pytest.approx(aucs(run("abmil", 20)).mean())
    assert "some models have 2 repeats or seeds. All are cut to 1." in words(table)


def test_a_model_on_other_folds_is_named():
    records = cell(overrides={"seed": 1}) + cell("dsmil") + cell("wikg")
    assert sentences(context(records).main.notes) == ["ABMIL on news.aa: another seed gave it other folds."]


def test_seeds_of_another_revision_are_not_averaged():
    found = collect(cell(overrides={"seed": 1}, revision="900") + cell(overrides={"seed": 2}, revision="901"))
    (only,) = found.cells.values()
    assert {record.model.revision for record in only.records} == {"901"}
    assert sentences(found.notes)[0].startswith("Several versions are stored of ABMIL on news.aa.")


def test_validation_bags_that_a_seed_drew_make_no_other_column():
    def drawn(seed):
        fields = {"validation": [f"t{seed}"], "train": [f"t{bag}" for bag in range(5) if bag != seed]}
        return [replace(r, settings={**r.settings, "splits": str(seed)}, **fields) for r in on_given_split(seed=seed)]

    (only,) = collect(drawn(1) + drawn(2) + drawn(3)).cells.values()
    assert only.seeds == 3


def test_the_command_for_an_unfinished_seed_names_it():
    records = cell(overrides={"seed": 1}) + cell(overrides={"seed": 20})[:3]
    (command,) = [text for purpose, text in missing.section(context(records)).commands if "To complete" in purpose]
    assert command.endswith("--models abmil --seed 20")
