"""A setting is declared once, and its flag, keyword, config key and part in the key all follow."""

import inspect
import pydoc
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mil_bench
from harness.support import ROOT, toy_dataset, write_table
from mil_bench.cli import main
from mil_bench.runner.cohorts import load_cohorts
from mil_bench.settings.config import beneath, read_config
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import SETTINGS, RunSettings

FIELD = '    patience_steps: int = setting(0, whole(1), "a new setting", per_model=True)\n'
SCRIPT = """
import inspect, json, pathlib, tomllib
import mil_bench
from mil_bench.cli import main
from mil_bench.runner import local
from mil_bench.runner.job import execute

local.run_locally = lambda jobs, *_: (execute(job, "cpu", 1) for job in jobs)
run = {"models": "meanmil", "folds": 2, "epochs": 1, "reports": None}
pathlib.Path("run.toml").write_text("patience-steps = 3")
assert main("--models meanmil --folds 2 --epochs 1 --config run.toml".split()) == 0
(stored, _), (usual, _) = mil_bench.load_results(), mil_bench.run(**run)
assert stored.settings["patience_steps"] == stored.overrides["patience_steps"] == 3
assert tomllib.loads(pathlib.Path("reports/local/fair/config.toml").read_text())["patience-steps"] == 3
assert mil_bench.run(**run, patience_steps=3)[0].key == stored.key != usual.key
assert mil_bench.run(**run | {"models": "meanmil:patience_steps=3"})[0].key == stored.key
assert main("--patience-steps -1".split()) == 2
assert main("train --dataset digits --model meanmil --epochs 1 --patience-steps 3 --output m".split()) == 0
assert json.loads(pathlib.Path("m/model.json").read_text())["training"]["patience_steps"] == 3
print(usual.key)
"""


def test_a_new_training_setting_is_one_field(tmp_path):
    for package in ("mil_bench", "baselines", "gdfmil"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("fair", "tuned", "paper"))
    recipe = tmp_path / "mil_bench/settings/recipe.py"
    recipe.write_text(recipe.read_text().replace("    class_weights: str", FIELD + "    class_weights: str"))
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    usual, _ = mil_bench.run(models="meanmil", folds=2, epochs=1, results=tmp_path / "before", reports=None)
    assert done.stdout.split()[-1] == usual.key


def test_every_setting_is_a_keyword_and_a_flag_with_its_help(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    flags, keywords = " ".join(capsys.readouterr().out.split()), pydoc.render_doc(mil_bench.run)
    parameters = list(inspect.signature(mil_bench.run).parameters)
    assert parameters[:2] == ["datasets", "models"] and set(parameters) == set(SETTINGS)
    for name, setting in SETTINGS.items():
        assert setting.flag in flags and f"{name}: {setting.help}" in keywords


def test_the_command_line_replaces_what_it_contradicts_in_a_config():
    config = {"folds": 3, "event_column": "dead", "datasets": {"a": {"folds": 2, "bag_column": "id"}, "b": {}}}
    typed = {"splits": "s.csv", "censored_column": "alive", "datasets": ["a", "digits"]}
    assert beneath(config, typed) == typed | {"datasets": {"a": {"bag_column": "id"}, "digits": {}}}


def test_the_map_names_every_package():
    packages = [path.parent for path in (ROOT / "mil_bench").glob("*/__init__.py")]
    page = Path(ROOT, "CONTRIBUTING.md").read_text()
    assert [package.name for package in packages if f"{package.name}/`" not in page] == []


def test_a_config_is_read_as_flags_are(tmp_path):
    (tmp_path / "c.toml").write_text(
        'lr = 1\nfolds = "3"\naccept = "Label_Copy row-counter"\n[datasets.a]\nposition-columns = "2"'
    )
    expected = {
        "lr": 1.0,
        "folds": 3,
        "accept": ["label-copy", "row-counter"],
        "datasets": {"a": {"position_columns": 2}},
    }
    assert repr(read_config(tmp_path / "c.toml")) == repr(expected)
    (tmp_path / "c.toml").write_text("[datasets.a]\nfoo = {a = 1}")
    with pytest.raises(mil_bench.InputError, match=r"datasets.a has the table \[foo\]"):
        read_config(tmp_path / "c.toml")


def test_a_datasets_none_cancels_a_setting_of_the_run(tmp_path):
    path = write_table(tmp_path / "t.csv", toy_dataset(), site="north")
    datasets = {"own": {"path": path, "group_column": None}, "shared": path}
    own, shared = load_cohorts(RunSettings.of(datasets=datasets, group_column="site", splits=False))[0]
    assert (own.groups, set(shared.groups)) == (None, {"north"})


def test_the_defaults_of_the_signature_can_be_passed_on():
    defaults = {name: each.default for name, each in inspect.signature(mil_bench.run).parameters.items()}
    settings = RunSettings.of(**defaults | {"splits": "s.csv"})
    assert (settings.names_folds, settings.given_of(Training)) == (False, {})
