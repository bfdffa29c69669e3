"""A stored fold is served only if the user's present code and data would have produced it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mil_bench
from harness.support import ROOT, toy_dataset
from mil_bench import InputError, registry
from mil_bench.cli import main
from mil_bench.runner.shipping import received, ship

MODEL = """
import importlib, json, runpy, sys
import mil_bench, torch
{top}

@mil_bench.register("{name}")
class Net(torch.nn.Module):
    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))

    def forward(self, bag):
        {inside}
        return 0 * self.weight + torch.tensor([0.0, {value}])
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path).absolute()


def model(top="import helper", value="helper.LOGIT", inside="", name="net"):
    return MODEL.format(top=top, value=value, inside=inside, name=name)


@pytest.fixture(autouse=True)
def one_lasting_worker(tmp_path, monkeypatch, own_registry):
    """Folds run in this process, which outlives each run and keeps what it imported, as a cluster's worker does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("gc.collect", lambda: None)
    yield
    for name in ("helper", "program"):
        sys.modules.pop(name, None)


def logits_of(records):
    assert [record.error for record in records] == [None] * len(records)
    return [round(np.log(record.probabilities[0][1] / record.probabilities[0][0])) for record in records[::2]]


def logits(models="net", **options):
    return logits_of(mil_bench.run(toy_dataset(8), models, folds=2, epochs=1, reports=None, **options))


@pytest.mark.parametrize("where", [{}, {"top": "", "inside": "import helper"}])
def test_two_plugins_each_get_their_own_helper(where):
    write("helper.py", "LOGIT = 9")
    ours = importlib.import_module("helper")
    plugins = [write(f"{name}/m.py", model(name=name, **where)) for name in "ab"]
    write("a/helper.py", "LOGIT = 1"), write("b/helper.py", "LOGIT = 2")
    assert logits(["a", "b"], plugin=plugins) == [1, 2]
    assert [mil_bench.create_model(name, 3, 2)(np.ones((1, 3))).logits[0, 1] for name in "ab"] == [1, 2]
    assert sys.modules["helper"] is ours


@pytest.mark.parametrize(
    ("edited", "text"),
    [
        ("p/helper.py", model()),
        ("helper.py", model()),
        ("lib/helper.py", model("sys.path.insert(0, 'lib'); import helper")),
        ("p/pack/__init__.py", model("from pack.empty import LOGIT", "LOGIT")),
        ("p/helper.py", model("helper = importlib.import_module('hel' + 'per')")),
        ("helper.py", model("", inside="helper = importlib.import_module('helper')")),
        ("p/helper.py", model("", inside="helper = __import__('hel' + str('per'))")),
        ("far/x.py", model("LOGIT = runpy.run_path('far' + '/x.py')['LOGIT']", "LOGIT")),
    ],
    ids=["beside", "working-folder", "sys.path", "init", "importlib", "late", "late-computed", "run_path"],
)
def test_an_edit_retrains_however_the_code_is_reached(edited, text):
    plugin = write("p/m.py", text)
    write("p/pack/empty.py", "from . import LOGIT")
    for value, given in ((1, plugin), (2, plugin), (3, None)):
        write(edited, f"LOGIT = {value}")
        assert logits(plugin=given) == [value]


def test_an_edit_retrains_a_class_that_the_program_imported():
    write("helper.py", "LOGIT = 1"), write("program.py", model())
    importlib.import_module("program")
    assert logits() == [1]
    write("helper.py", "LOGIT = 2  # edited")
    assert logits() == [2]


def test_a_report_shows_the_version_last_asked_for():
    plugin = write("m.py", model())
    for value in (1, 2, 1, 2):
        write("helper.py", f"LOGIT = {value}")
        records = mil_bench.run(toy_dataset(8), "net", plugin=plugin, folds=2, epochs=1, reports=None)
        assert set(mil_bench.scores().key) == {records[0].key}
    assert len(mil_bench.load_results()) == 4


def test_a_table_says_when_its_scores_are_not_those_of_the_plugin(capsys):
    plugin = write("m.py", model())
    for ran, now in [(1, 1), (1, 2), (2, 1), (1, 1)]:
        write("helper.py", f"LOGIT = {ran}")
        mil_bench.run(toy_dataset(8), "net", plugin=plugin, folds=2, epochs=1, reports=None)
        write("helper.py", f"LOGIT = {now}")
        assert main(["table", "--plugin", str(plugin)]) == 0
        assert ("net come from another version" in capsys.readouterr().err) == (ran != now)


@pytest.mark.parametrize("packed", [False, True])
def test_what_no_hash_sees_needs_rerun_and_the_run_says_so(packed, capsys):
    plugin = write("m.py", model("LOGIT = json.loads(open('logit.json').read())", "LOGIT"))
    write("logit.json", "1")
    assert logits(plugin=plugin) == [1] and "--rerun" not in capsys.readouterr().err
    if packed:
        mil_bench.store.folder.pack(Path("results/local"))
    write("logit.json", "2")
    assert logits() == [1] and "net: 2 folds come from the store" in capsys.readouterr().err
    assert logits(rerun="net") == [2] == logits_of(mil_bench.load_results())


def test_a_helper_edited_after_the_run_began_is_refused():
    write("helper.py", "LOGIT = 1")
    registry.load_plugin(write("m.py", model()))
    shipment = ship(registry.find("net"))
    write("helper.py", "LOGIT = 2")
    with pytest.raises(RuntimeError, match=r"helper\.py has been edited since the run began"), received(shipment):
        pass


def test_a_feature_file_rewritten_during_a_run_is_refused(monkeypatch):
    monkeypatch.setattr("mil_bench.data.readers.file_facts._CLOCK_STEP_NS", -1)
    for bag in range(4):
        np.save(f"s{bag}.npy", np.full((2, 3), bag + 0.5, "f4"))
    write("slides.csv", "slide_id,label\n" + "".join(f"s{bag},{bag % 2}\n" for bag in range(4)))
    bags = mil_bench.load_dataset("slides.csv", features=".").bags
    assert bags[1][0, 0] == 1.5
    for bag in (1, 2):  # one that has been read, and one that has not
        np.save("new.npy", np.full((2, 3), 7, "f4"))
        os.replace("new.npy", f"s{bag}.npy")
        with pytest.raises(InputError, match=f"s{bag}.npy has changed"):
            bags[bag]


def test_a_user_may_have_files_named_like_the_built_in_packages():
    write("baselines.py", "LOGIT = 4"), write("gdfmil/__init__.py", "")
    write("m.py", model("import baselines", "baselines.LOGIT"))
    code = (
        "import baselines, mil_bench\n"
        "records = mil_bench.run('digits', ['net', 'maxmil'], plugin='m.py', folds=2, epochs=1, jobs=1, reports=None)\n"
        "print(baselines.LOGIT, [r.error for r in records], records[-1].model.revision, len(mil_bench.list_models()))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": str(ROOT)}, text=True
    )
    assert output == f"4 [None, None, None, None] 1 {len(registry.pins()) + 1}\n"
