"""Nothing that one model learns reaches another, wherever the user's code keeps it."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

import mil_bench
from harness.support import outcomes, toy_dataset
from mil_bench import InputError, registry
from mil_bench.plugins.sharing import shares_state
from mil_bench.runner import local

MODEL = """
import functools, mil_bench, torch
from torch import nn
{top}

@mil_bench.register("net"{keywords})
class Net(nn.Module):
    {attribute}
    def __init__(self, in_dim, num_classes{default}):
        super().__init__()
        {init}
        self.head = nn.Linear(4, num_classes)

    def forward(self, bag):
        return self.head({use}).mean(0)
"""
LAYER = "nn.Linear(6, 4)"
HELPER = f"from torch import nn\nLAYER = {LAYER}"


def model(top="", attribute="", default="", init="self.layer = LAYER", use="self.layer(bag)", keywords=""):
    return MODEL.format(top=top, attribute=attribute, default=default, init=init, use=use, keywords=keywords)


ROUTES = {
    "global": model(f"LAYER = {LAYER}"),
    "attribute": model(attribute=f"shared = [{LAYER}]", init="self.layer = self.shared[0]"),
    "default": model(default=f", LAYER={LAYER}"),
    "preset": model(default=", LAYER=None", keywords=f", options={{'LAYER': {LAYER}}}"),
    "helper": model("import helper", init="self.layer = helper.LAYER"),
    "late-import": model(init="from helper import LAYER; self.layer = LAYER"),
    "cached": model(f"@functools.cache\ndef make(): return {LAYER}", init="self.layer = make()"),
    "first-use": model("MADE = {}", init=f"self.layer = MADE.setdefault(in_dim, {LAYER})"),
    "set-on-class": model(attribute="made = None", init=f"self.layer = Net.made = Net.made or {LAYER}"),
    "closure": model(f"make = (lambda layer: lambda: layer)({LAYER})", init="self.layer = make()"),
    "read-in-forward": model(f"LAYER = {LAYER}", use="LAYER(bag)"),
    "decorated": model(
        "SEEN = torch.zeros(4)\n@torch.no_grad()\ndef note(bag): return SEEN.lerp_(bag[0, :4], 0.01).clone()",
        init="",
        use="bag[:, :4] - (note(bag) if self.training else SEEN)",
    ),
    "scikit-learn": model(
        "from sklearn.preprocessing import StandardScaler\nSCALER = StandardScaler()",
        init="",
        use="torch.tensor((SCALER.partial_fit(bag) if self.training else SCALER).transform(bag)[:, :4]).float()",
    ),
}
DATA = toy_dataset(8)
BAGS = list(DATA.bags)


@pytest.fixture(autouse=True)
def one_lasting_worker(tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("gc.collect", lambda: None)
    Path("helper.py").write_text(HELPER)
    yield
    for name in ("helper", "program", "lab"):
        sys.modules.pop(name, None)


def load(text, way, monkeypatch):
    if way == "plug-in":
        Path("m.py").write_text(text)
        registry.load_plugin("m.py")
    elif way == "notebook":
        monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        exec(text, vars(sys.modules["__main__"]))
    else:
        folder = Path("site-packages" if way == "installed" else "mine").absolute()
        folder.mkdir()
        (folder / "program.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        importlib.import_module("program")


def fit(labels=DATA.labels):
    return mil_bench.MILClassifier("net", epochs=1, lr=0.1, device="cpu").fit(BAGS, labels)


@pytest.mark.parametrize("way", ["plug-in", "notebook", "imported", "installed"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_fit_neither_changes_an_earlier_model_nor_a_later_one(route, way, monkeypatch):
    load(ROUTES[route], way, monkeypatch)
    first = fit()
    expected = first.predict_proba(BAGS)
    fit(1 - DATA.labels)
    np.testing.assert_array_equal(first.predict_proba(BAGS), expected)
    np.testing.assert_array_equal(fit().predict_proba(BAGS), expected)


@pytest.mark.parametrize(("route", "way"), [("helper", "plug-in"), ("cached", "notebook"), ("global", "imported")])
def test_folds_do_not_depend_on_what_their_worker_ran_before(route, way, monkeypatch):
    load(ROUTES[route], way, monkeypatch)
    runs = []
    in_turn = local.run_locally
    for step in (1, -1):
        monkeypatch.setattr(local, "run_locally", lambda jobs, *others, step=step: in_turn(jobs[::step], *others))
        runs.append(mil_bench.run(DATA, "net", folds=2, epochs=1, reports=None, results=f"results{step}"))
    assert outcomes(runs[0]) == outcomes(runs[1]) and not any(record.error for record in runs[0])


def test_a_layer_starts_as_the_program_left_it(monkeypatch):
    load(ROUTES["global"], "imported", monkeypatch)
    torch.nn.init.constant_(sys.modules["program"].LAYER.weight, 0.5)
    assert (fit().fitted_.model.module.layer.weight != 0.5).any()
    assert (mil_bench.create_model("net", 6, 2).module.layer.weight == 0.5).all()


def test_a_layer_that_a_library_keeps_is_refused_unless_it_is_frozen(monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/lab.py").write_text(HELPER)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    load(model("import lab", init="self.layer = lab.LAYER"), "plug-in", monkeypatch)
    fit()
    with pytest.raises(InputError, match=r"shares module\.layer\.weight with an earlier model"):
        fit()
    sys.modules["lab"].LAYER.requires_grad_(False)
    assert fit().predict(BAGS).shape == (8,)


ORDINARY = """
import abc, dataclasses, enum, logging, pickle, threading, types, typing
LOCK, LOG, UNSET = threading.Lock(), logging.getLogger(__name__), object()
Pool = enum.Enum("Pool", "MEAN MAX")
Pair = typing.NamedTuple("Pair", [("first", int)])
PARTS = types.MappingProxyType({"layer": nn.utils.weight_norm(nn.Linear(6, 4))})

@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    pool: Pool = Pool.MEAN
    sizes: list = dataclasses.field(default_factory=list)

class Base(nn.Module, abc.ABC, typing.Generic[typing.AnyStr]):
    @abc.abstractmethod
    def forward(self, bag): ...
    @functools.cached_property
    def width(self): return self.twice(Pair(2).first)
    @staticmethod
    def twice(number): return 2 * number

KINDS = {}
class Kind(nn.Module):
    def __init_subclass__(cls, key): KINDS[key + cls.suffix] = cls
class Same(Kind, key="sa"):
    suffix = "me"
    def forward(self, bag): return bag

class Block(Base[str]):
    def __init__(self, settings=Settings(), unset=UNSET):
        super().__init__()
        assert pickle.loads(pickle.dumps(settings)) == Settings() and settings.pool is Pool.MEAN and unset is UNSET
        self.layers = nn.Sequential(KINDS["same"](), *PARTS.values())
        with torch.inference_mode():
            self.register_buffer("fixed", torch.ones(1))
    def forward(self, bag):
        with LOCK:
            LOG.debug("forward")
            return self.layers(bag)[:, :self.width]
"""


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_ordinary_python_survives_the_copy(monkeypatch):
    load(model(ORDINARY, init="self.layer = Block()"), "plug-in", monkeypatch)
    np.testing.assert_array_equal(fit().predict_proba(BAGS), fit().predict_proba(BAGS))


def test_a_file_that_no_hash_covers_is_an_error(monkeypatch):
    Path("far").mkdir()
    Path("far/lab.py").write_text(HELPER)
    load(model(init="import sys; sys.path.append('far'); import lab; self.layer = lab.LAYER"), "plug-in", monkeypatch)
    records = mil_bench.run(DATA, "net", folds=2, epochs=1, reports=None)
    assert ["finds lab.py only as it runs" in record.error for record in records] == [True, True]


@pytest.mark.parametrize("route", ROUTES)
def test_folds_stored_when_state_was_shared_have_another_key(route, monkeypatch):
    load(ROUTES[route], "plug-in", monkeypatch)
    entry = registry.find("net")
    assert entry.stored_revision != entry.revision


def test_code_that_shares_nothing_keeps_its_key():
    top = "import logging\nLOG = logging.getLogger()\nSIZES = {'width': 4}\nrecords = mil_bench.run('digits', 'net')"
    init = "self.layers = []; self.layers.append(nn.Linear(in_dim, SIZES['width']))"
    assert not shares_state([model(top, "recipe = {'lr': 0.1}", ", act=nn.ReLU()", init)])
    assert shares_state([model("CENTRES = CenterLoss()", init="self.layer = CENTRES")])
