"""The report's folder, and the `report` command."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mil_bench.cli import report as command
from mil_bench.cli.arguments import Parser
from mil_bench.common.errors import InputError
from mil_bench.report import write_report
from mil_bench.report.exports import exports
from mil_bench.report.output import MANIFEST, publish
from mil_bench.report.selection import select
from mil_bench.store.folder import load_results, save
from report.reading import context, read_csv
from report.synthetic import cell, cells, failed, grid


def run(*words):
    parser = Parser("report", None)
    command.add_arguments(parser)
    return command.execute(parser.parse_args(map(str, words)))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for record in cells(["abmil", "gdfmil"], ["fox"]):
        save(folder / "first", record)
    for record in cells(["clamsb"], ["fox", "musk1"]) + cell(protocol="paper"):
        save(folder / "second", record)
    return folder


def test_scores_and_splits(study, report):
    record = next(r for r in study if (r.model.spec, r.dataset.name, r.fold) == ("abmil", "fox", 3))
    lines = read_csv(report / "scores.csv")
    (line,) = [each for each in lines if (each["model"], each["dataset"], each["fold"]) == ("abmil", "fox", "3")]
    assert {name: float(line[name]) for name in ("acc", "f1", "auc")} == pytest.approx(
        {name: record.scores[name] for name in ("acc", "f1", "auc")}
    )
    assert float(line["epoch_ms"]) == pytest.approx(sum(sorted(record.history["ms"])[14:16]) / 2)
    assert len(lines) == len({(r.key, r.repeat, r.fold) for r in study})
    split = read_csv(report / "splits/fox.csv")
    assert len(split) == 100 and [each["bag"] for each in split if each["fold"] == "3"] == record.test
    assert all((report / each["splits_file"]).parent == report / "splits" for each in lines)


def test_each_different_split_has_its_own_file():
    def exported(records):
        found = context(records)
        return exports(found.everything, found.main)

    files = exported(cell(overrides={"seed": 1}) + cell("dsmil", repeats=2) + cell("wikg"))
    assert list(files) == ["scores.csv", "splits/news.aa.csv", "splits/news.aa-2.csv"]
    assert [files[name].count("\n") for name in list(files)[1:]] == [201, 101]
    odd = [replace(record, test=["=1+1", "007"]) for record in cell()[:1]]
    assert exported(odd)["splits/news.aa.csv"] == "bag,repeat,fold\n007,0,0\n'=1+1,0,0\n"


def test_the_same_results_give_the_same_bytes(results, tmp_path):
    write_report(load_results(results / "first")[::-1], tmp_path / "a")
    code = "import sys, mil_bench as m, mil_bench.report as r; r.write_report(m.load_results(sys.argv[1]), sys.argv[2])"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", code, results / "first", tmp_path / "b"], env=environment, check=True)
    assert "fair/figures/time.pdf" in contents(tmp_path / "a")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_run_in_which_every_fold_failed_still_gets_a_report(tmp_path):
    (page,) = write_report([failed(record) for record in cells(["abmil", "gdfmil", "gdfmil-m"], ["fox"])], tmp_path)
    assert "failed 5/5" in page.read_text() and "the loss is NaN" in page.read_text()
    assert {line["error"] for line in read_csv(page.with_name("scores.csv"))} == {"the loss is NaN"}
    assert write_report([], tmp_path) == []


def test_a_report_removes_its_own_old_files_and_no_others(tmp_path):
    folder = tmp_path / "fair"
    publish(folder, {"tables/old.csv": "old", "figures/old.png": b"old", "index.html": "old"})
    (folder / "tables/mine.csv").write_text("mine")
    (tmp_path / "outside.txt").write_text("mine")
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text() + "../outside.txt\n")
    publish(folder, {"index.html": "new"})
    assert contents(tmp_path) == {"fair/index.html": b"new", "fair/tables/mine.csv": b"mine", "outside.txt": b"mine"}


def test_two_writers_leave_one_whole_report(tmp_path):
    reports = [{f"{name}{index}.csv": name.encode() for index in range(30)} for name in "ab"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda files: publish(tmp_path, files), reports))
    assert contents(tmp_path) in reports


def test_the_command_merges_folders_and_keeps_protocols_apart(results, tmp_path, capsys):
    folders = results / "first", results / "second"
    flags = "--models", "CLAM_SB", "abmil", "--datasets", "image", "NEWS.AA", "--metrics", "F1", "--versus", "clam-sb"
    assert run("--results", *folders, "--reports", tmp_path, *flags) == 0
    lines = read_csv(tmp_path / "fair/scores.csv")
    assert {(line["model"], line["dataset"]) for line in lines} == {("abmil", "fox"), ("clamsb", "fox")}
    assert "fox, less CLAM-SB" in (tmp_path / "fair/tables/comparison-f1.md").read_text()
    assert not (tmp_path / "fair/tables/comparison-acc.md").exists()
    assert str(tmp_path / "paper/index.html") in capsys.readouterr().out
    tables = [path for path in (tmp_path / "paper/tables").glob("*.*") if path.suffix != ".csv" and path.stem != "all"]
    assert len(tables) >= 10 and all("chosen on the test fold" in path.read_text() for path in tables)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--models", "abmill"], "Did you mean 'abmil'"),
        (["--models", "gdfmil:clusters=7"], "Unknown model"),
        (["--versus", "gdfmill"], "Did you mean 'gdfmil'"),
        (["--datasets", "foxx"], "Did you mean 'fox'"),
        (["--datasets", "web"], "no dataset of the group"),
        (["--metrics", "auroc"], "Did you mean 'auc'"),
        (["--protocol", "paper"], "no results under the protocol paper"),
        (["--protocol", "fair", "--datasets", "tiger2"], "Only results under --protocol fair were read"),
        (["--timings", "nowhere"], "no results folder nowhere"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(results, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run("--results", results / "first", "--reports", tmp_path, *flags)
    assert not list(tmp_path.iterdir())


def test_a_reports_path_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write the report"):
        publish(tmp_path / "file/fair", {"index.html": ""})


def test_groups_and_options_select_as_in_a_run():
    records = cells(["gamil", "mind", "gdfmil-nobfep"], ["news.aa", "news.cg", "mine"]) + grid(["news.aa"])

    def specs(*models):
        return {record.model.spec for record in select(records, models=models)}

    def names(*datasets):
        return {record.dataset.name for record in select(records, datasets)}

    assert specs("paper") == {"gamil", "gdfmil"}
    assert specs("classical") == {"mind"} and len(specs("gdfmil:clusters=10/20/50")) == 3
    assert specs("all") == {"gamil", "gdfmil", "mind"}
    assert specs("gdfmil-ablation") == {"gdfmil", "gdfmil-m", "gdfmil-nobfep"}
    assert len(specs("gdfmil_grid")) == 30
    assert specs("GDF-MIL:neighbors=10,clusters=50") == {"gdfmil:clusters=50"}
    assert (names("news"), names("dev"), names("all")) == ({"news.aa"}, {"news.cg"}, {"news.aa", "news.cg"})
    assert names("data/mine.csv") == {"mine"}
