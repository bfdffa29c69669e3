"""What goes into a paper unedited: the methods paragraph, the main table's words, and the config behind them."""

import shlex
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mil_bench
from mil_bench.cli import main
from mil_bench.report import terminal_table
from mil_bench.report.collect import collect
from mil_bench.report.leaderboard import leaderboard
from mil_bench.report.render.escape import latex
from mil_bench.report.reproduce import reproducing_config
from mil_bench.report.sections import learning, methods
from report.reading import context, grid, words
from report.synthetic import cell, cells, with_design, with_external, with_outcomes

MARKDOWN = ["--format", "markdown"]
SHARED = "its split has 35 groups (case) on both sides, such as 'TCGA-1', 'TCGA-2', which inflates the scores"


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("mil_bench.report.bootstrap.RESAMPLES", 20)


def given(records, **design):
    """On a split of three folds, which test 60 of the 100 bags."""
    settings = {"own_splits": True, "splits": "132eadb5", "folds": 3}
    kept = [replace(record, settings={**record.settings, **settings}) for record in records if record.fold < 3]
    return with_design(kept, splits="file", grouped_by="case", **design)


def curve():
    return [
        replace(record, train_size=bags)
        for size, bags in ((16, 32), (0.5, 40), (4, 8), (None, 80))
        for record in with_design(cell(dataset="br", overrides=size and {"train_size": size}), grouped_by="case")
    ]


def commands(text):
    return [shlex.split(line)[5:] for line in text.splitlines() if line.startswith("# python")]


def test_the_configs_commands_train_nothing_new(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("kidney", "breast", "lung")):
        bags = np.arange(48) // 2
        frame = {"bag": bags, "label": bags % 2, "x": np.random.default_rng(seed).normal(size=48)}
        pd.DataFrame(frame).to_csv(f"{name}.csv", index=False)
    pd.DataFrame({"bag": range(24), "fold": np.arange(24) // 12}).to_csv("folds.csv", index=False)
    quick = {"epochs": 1, "jobs": 1, "reports": None, "quiet": True}
    mil_bench.run("kidney.csv", "meanmil", folds=3, **quick)
    mil_bench.run("breast.csv", "meanmil", splits="folds.csv", select="val", **quick)
    mil_bench.run("lung.csv", "maxmil", folds=3, train_size="2/1.0", seed=1, **quick)
    stored = mil_bench.load_results("results/local")
    Path("config.toml").write_text(text := reproducing_config(collect(stored), Path(), None))
    assert len(commands(text)) == 3 and "FILL IN" not in text
    monkeypatch.setattr("mil_bench.report.build.build", lambda *_: [])
    for flags in commands(text):
        assert main(["--config", "config.toml", *flags]) == 0
        assert "reused, 0 to train" in capsys.readouterr().err
    assert main(["--config", "config.toml"]) != 0 and "use-a-command-above" in capsys.readouterr().err
    assert len(mil_bench.load_results("results/local")) == len(stored)


def test_the_config_keeps_models_doubts_and_missing_paths_to_their_datasets(tmp_path):
    source = {"path": "data/large.csv", "features": "elsewhere"}
    records = cells(["abmil", "transmil"], ["small"]) + given(cell(dataset="large"), source=source, shared_groups=3)
    text = reproducing_config(collect(records), tmp_path, None)
    assert sorted(commands(text)) == [
        ["--datasets", "large", "--models", "abmil"],
        ["--datasets", "small", "--models", "abmil", "transmil"],
    ]
    config = tomllib.loads(text)
    assert config["datasets"]["large"]["accept"] == ["shared-groups"] and config["datasets"]["small"] == {}
    assert "allow-shared-groups" not in config
    assert "FILL IN the paths of large, of which the results keep only the names: features." in text


def test_a_table_and_its_methods_have_the_new_names_and_no_jargon(table):
    short = {"epochs": 2}
    overlap = "other shares 2 of its patients ('TCGA-3', 'TCGA-4') with kidney, so it may not be independent."
    records = with_external(cell(dataset="kidney", overrides=short), overlap)
    records += given(cell(dataset="breast", overrides=short), shared_groups=35, accepted={"shared-groups": SHARED})
    text = table(records, *MARKDOWN, "--methods", "--rename", "kidney=RCC", "breast=BRCA", "other=CPTAC")
    assert not [word for word in ("kidney", "breast", "other ", "TCGA", "shared-groups") if word in text]
    assert text.startswith("**Accuracy on BRCA, RCC, RCC on CPTAC.**") and "RCC on CPTAC" in grid(text)[0]
    paragraph = text.splitlines()[-1]
    assert [paragraph.count(each) for each in ("BRCA", "35 groups", "2 epochs", "=")] == [1, 1, 1, 0]
    assert "CPTAC shares 2 of its patients with RCC" in paragraph and "which tests 60 distinct bags" in paragraph


def test_a_reports_methods_have_no_hash_and_one_account_of_the_seeds():
    records = given(cell(dataset="br"))
    records = [replace(record, repeat=repeat, repeats=3) for repeat in range(3) for record in records]
    text = methods.paragraph(context(records).main)
    assert "br holds" in text and "132ead" not in text
    assert "repeated with 3 seeds" in text and "derive from the base seed 3407." in text


def test_the_epoch_is_not_said_to_be_chosen_on_the_side_that_is_scored():
    records = given(cell(dataset="br", overrides={"select": "val"}), scores_validation=True)
    for text in (" ".join(terminal_table(records).split()), methods.paragraph(context(records).main)):
        assert "chosen on bags held out of the training side" in text and "on a validation split" not in text


def test_encoders_are_in_the_methods_and_their_differences_in_the_terminal():
    first = with_design(cell(dataset="br.a", skill=2), encoder="a")
    second = [replace(r, dataset=replace(r.dataset, name="br.b")) for r in cell(dataset="br.a", skill=0)]
    records = first + with_design(second, encoder="b")
    assert "with features from the encoders a and b" in methods.paragraph(context(records).main)
    gap = np.mean([a.score("auc") - b.score("auc") for a, b in zip(first, second, strict=True)])
    assert "br a - b" in (text := terminal_table(records, "auc")) and f"{gap:+.3f} ±" in text


def test_a_learning_curve_is_in_the_methods_the_terminal_and_the_table_in_order(table):
    text = methods.section(context(curve())).text[0]
    assert "on 4 bags a class, 16 bags a class, 50% and 100% of each" in text and learning.NESTING in text
    assert "br, 16 a class" in terminal_table(curve())
    rows = grid(table(curve(), *MARKDOWN, "--models", "abmil"))[1:]
    assert [row[0].rpartition("=")[2] for row in rows] == ["4)", "16)", "0.5)", "ABMIL"]


def test_the_learning_figure_has_the_spread_and_names_its_dataset_once():
    found = context(curve())
    section = learning.section(found, curve())
    picture = section.pictures[0]
    scores = [record.score(found.metrics[0]) for record in curve() if record.train_size == 8]
    mean, spread = np.mean(scores), np.std(scores, ddof=1)
    assert picture.draw.args[0]["br"][8] == [pytest.approx((mean - spread, mean, mean + spread))]
    assert " br: protocol fair; 5 folds" in picture.caption and "a class" not in picture.caption
    assert " br: seeded folds, grouped by case." in words(section.tables[0])


def test_what_a_mean_leaves_out_is_told_apart_as_models_and_datasets(table):
    records = cells(["abmil", "dsmil", "wikg"], "abc") + cell("transmil", "d")
    text = table(records, *MARKDOWN, "--mean", "--rename", "transmil=TM")
    assert "judged on the same datasets: TM." in text and "are over these alone: a, b, c." in text


def test_a_model_is_left_out_of_one_tasks_mean_alone(table):
    records = cells(["abmil", "dsmil", "wikg"], "ab") + with_outcomes(cells(["abmil", "dsmil"], "cd"), "survival")
    (note,) = (line for line in table(records, *MARKDOWN, "--mean").splitlines() if "left out" in line)
    assert note.startswith("- For survival: ") and note.endswith(": WiKG.")


def test_a_leaderboard_is_named_for_the_datasets_that_it_ranks():
    found = context(cells(["abmil", "dsmil", "wikg"], "ab") + cell("abmil", "c"))
    assert leaderboard(found.main, found.rankings[0], found.versus).title == "Leaderboard: Accuracy on a, b"


def test_quotes_open_and_close_in_latex():
    assert latex("a model's 'x' ('y') “z”") == "a model's {`}x' ({`}y') {``}z{''}"
