"""Plug-ins, entry points, and the checker with a broken model for each fault."""

import ast
import re
import sys

import pandas as pd
import pytest
import torch
from torch import nn

import baselines
import mil_bench
from harness.support import ROOT, outcomes, toy_dataset
from mil_bench import InputError, MILModel, Output, check_model, registry
from mil_bench.cli import main
from mil_bench.model.traits import Traits, traits_of
from mil_bench.plugins.code_hash import hashed_text
from mil_bench.report.selection import select
from mil_bench.settings.protocols import FAIR
from mil_bench.training.specs import parse_specs

pytestmark = pytest.mark.usefixtures("own_registry")

HEAD = "import mil_bench\nfrom torch import nn\n"
MODEL = """
@mil_bench.register("{name}")
class {cls}(nn.Module):
    def __init__(self, in_dim, num_classes, width=8):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(in_dim, width), nn.ReLU(), nn.Linear(width, num_classes))

    def forward(self, bag):
        return self.net(bag).{pool}(0)
"""


def model_text(name="mine", cls="Mine", pool="mean"):
    return MODEL.format(name=name, cls=cls, pool=pool)


def revisions(path, text):
    path.write_text(text)
    return {name: registry.find(name).revision for name in registry.load_plugin(path)}


def test_editing_a_model_reruns_only_that_model(tmp_path):
    plugin, options = tmp_path / "two.py", {"epochs": 1, "folds": 2, "jobs": 1, "reports": None, "results": tmp_path}
    runs = []
    for pool in ("mean", "amax"):
        plugin.write_text(HEAD + model_text("kept", "Kept") + model_text(pool=pool))
        runs.append(mil_bench.run(toy_dataset(), ["meanmil", "kept", "mine"], plugin=plugin, **options))
    assert [before == after for before, after in zip(*runs, strict=True)] == [True] * 4 + [False] * 2
    assert outcomes(runs[0]) != outcomes(runs[1]) and not any(record.error for record in runs[1])


def test_the_hash_follows_imports_and_base_classes_but_not_comments(tmp_path):
    helper, plugin = tmp_path / "helper_of_mine.py", tmp_path / "m.py"
    text = HEAD + "import helper_of_mine\n" + model_text() + "@mil_bench.register\nclass Child(Mine): pass\n"
    helper.write_text("SIZE = 1")
    first = revisions(plugin, text)
    assert revisions(plugin, text + "# a remark\n") == first
    assert revisions(tmp_path / "m.py", HEAD + model_text()) == {"mine": "source:1651cd23d1dd1ef6"}  # as first released
    assert revisions(plugin, text.replace(".mean", ".amax"))["child"] != first["child"]
    helper.write_text("SIZE = 2")
    assert revisions(plugin, text)["mine"] != first["mine"]


def test_a_model_that_extends_a_built_in_one_keeps_its_released_hash():
    released = "from mil_bench.layers.basic import Dropout\nfrom mil_bench.layers.batch import Batch\nSIZE = 1"
    now = "from mil_bench.batches.batch import Batch\nfrom mil_bench.layers.basic import Dropout\nSIZE = 1"
    assert hashed_text(ast.parse(now), built_in=True) == released
    assert hashed_text(ast.parse(now), built_in=False) == now


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "def broken(:\n", r"SyntaxError.*m\.py, line 3"),
        (HEAD + "\nundefined_name\n", r"NameError.*m\.py, line 4"),
        (HEAD + "import not_installed_at_all\n", r"ModuleNotFoundError.*m\.py, line 3"),
        (HEAD + model_text("AB-MIL"), r"'ab-mil' \(m\.py, line 4\) belongs to a built-in"),
        (HEAD + model_text("all"), "belongs to a built-in model or group"),
        (HEAD + model_text() + model_text(cls="Other"), r"one in m\.py, line 4, and one in m\.py, line 13"),
        (HEAD + model_text().replace('"mine"', '"mine", grap=True'), "Did you mean 'graph'"),
        (HEAD + model_text().replace('"mine"', '"mine", variant=True'), "Did you mean 'variant_of'"),
        (HEAD + model_text().replace('"mine"', '"mine", groups=4'), r"groups must be a text or .*m\.py, line 4"),
        (HEAD + model_text().replace('"mine"', '"mine", recipe=0.1'), "recipe must be a dict"),
        (HEAD, "registers no model"),
    ],
)
def test_a_fault_in_a_plugin_is_reported_with_its_line(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        revisions(tmp_path / "m.py", text)


@pytest.fixture
def rediscover():
    registry.discover.cache_clear()
    yield
    registry.discover.cache_clear()


def test_a_new_file_in_baselines_needs_no_other_edit(tmp_path, monkeypatch, rediscover):
    (tmp_path / "baselines").mkdir()
    (tmp_path / "baselines/newcomer.py").write_text(HEAD + model_text("newcomer"))
    monkeypatch.setattr(baselines, "__path__", [*baselines.__path__, str(tmp_path / "baselines")])
    assert "newcomer" in mil_bench.list_models("all") and "newcomer" not in mil_bench.list_models("paper")
    assert registry.find("newcomer").revision.startswith("source:")
    del sys.modules["baselines.newcomer"]


def test_an_entry_point_may_name_a_module_or_a_bare_class(tmp_path, monkeypatch, rediscover, caplog):
    (tmp_path / "decorated_net.py").write_text(HEAD + model_text("decorated"))
    (tmp_path / "bare_net.py").write_text(HEAD + model_text().replace('@mil_bench.register("mine")', ""))
    info = tmp_path / "nets-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: nets\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[mil_bench.models]\na = decorated_net\nbare = bare_net:Mine\nc = absent_net\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("decorated", "bare"):
        assert mil_bench.create_model(name, in_dim=3, num_classes=4)(torch.ones(5, 3)).logits.shape == (1, 4)
    assert "entry point c does not load" in caplog.text


def test_no_model_is_taken_from_an_entry_point_that_fails_or_clashes(tmp_path, monkeypatch, rediscover):
    (tmp_path / "half_net.py").write_text(HEAD + model_text("half") + "open('absent_weights.pt')")
    for module in ("first_net", "second_net"):
        (tmp_path / f"{module}.py").write_text(HEAD + model_text("twice"))
    info = tmp_path / "nets-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: nets\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mil_bench.models]\na = half_net\nb = first_net\nc = second_net\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not {"half", "twice"} & set(mil_bench.list_models())


class Plain(nn.Module):
    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(in_dim, 32), nn.ReLU(), nn.Linear(32, num_classes))

    def forward(self, bag):
        return self.net(bag).mean(0)


@pytest.mark.parametrize(
    "form", [lambda z: z[None], lambda z: (z, "attention"), lambda z: {"logits": z}, lambda z: z[1] - z[0]]
)
def test_a_plain_module_may_return_its_logits_in_the_usual_forms(form):
    @mil_bench.register
    class Formed(Plain):
        def forward(self, bag):
            return form(super().forward(bag))

    model, bag = mil_bench.create_model("formed", in_dim=3, num_classes=2), torch.randn(4, 3)
    torch.testing.assert_close(model(bag).logits[0].softmax(0), Plain.forward(model.module, bag).softmax(0))


class Auxiliary(Plain):
    def __init__(self, in_dim, num_classes):
        super().__init__(in_dim, num_classes)
        self.extra = nn.Linear(in_dim, num_classes)

    def forward(self, bag, label=None):
        result = {"logits": super().forward(bag), "instance_scores": bag[:, :1]}
        if label is not None:
            loss = nn.functional.cross_entropy(self.extra(bag).mean(0), label)
            result["losses"] = {"extra": loss}
        return result


def test_a_plain_module_takes_labels_and_gives_losses_and_instance_scores():
    model, bags = registry.entry_of(Auxiliary).create(3, 2), [torch.randn(4, 3), torch.randn(2, 3)]
    output = model(mil_bench.Batch.of(bags, [1, 0]))
    alone = [model.module(bag, torch.tensor(label))["losses"]["extra"] for bag, label in zip(bags, [1, 0], strict=True)]
    torch.testing.assert_close(output.losses, {"extra": sum(alone) / 2})
    assert torch.equal(output.instance_scores, torch.cat(bags)[:, 0]) and model(bags).losses == {}
    assert check_model(Auxiliary)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda z: (z, z.sum()), "'item 1' looks like a loss"),
        (lambda z: (z, {"instance_loss": z[:1]}), "'instance_loss' looks like a loss"),
        (lambda z: {"logits": z, "instance_scores": torch.ones(4, 2)}, "one value for each of 4 instances"),
    ],
)
def test_a_result_that_would_be_dropped_is_an_error(form, message):
    class Formed(Plain):
        def forward(self, bag):
            return form(super().forward(bag))

    with pytest.raises(ValueError, match=message):
        registry.entry_of(Formed).create(3, 2)(torch.randn(4, 3))


def test_the_attention_of_a_bag_of_one_is_not_taken_for_a_loss():
    class Attending(Plain):
        def forward(self, bag):
            return super().forward(bag), self.net(bag)[:, 0].squeeze()

    assert registry.entry_of(Attending).create(3, 2)(torch.randn(1, 3)).logits.shape == (1, 2)


def test_only_a_model_marked_as_reduced_may_skip_what_needs_classes():
    class ReadsClasses(Packed):
        def forward(self, bags):
            logits = bags.mean(self.net(bags.dense))
            return Output(logits, losses={} if bags.labels is None else {"extra": bags.loss(logits)})

    mil_bench.register("silent")(ReadsClasses)
    mil_bench.register("marked", without_classes={})(ReadsClasses)
    bags, targets = list(toy_dataset(8).bags), range(8)
    with pytest.raises(ValueError, match="declare without_classes"):
        mil_bench.MILRegressor("silent", epochs=1).fit(bags, targets)
    assert mil_bench.MILRegressor("marked", epochs=1).fit(bags, targets).predict(bags).shape == (8,)


class LossInVain(Plain):
    def forward(self, bag):
        return {"logits": super().forward(bag), "aux_loss": self.net(bag).square().mean()}


class LossFirst(Plain):
    def forward(self, bag, labels=None):
        logits = super().forward(bag)[None]
        return (logits,) if labels is None else (nn.functional.cross_entropy(logits, labels), logits)


class Packed(MILModel):
    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.net = Plain(in_dim, num_classes).net


class PaddingLeaks(Packed):
    def forward(self, bags):
        return Output(self.net(bags.pad(bags.dense)).mean(1))


class OtherBagsLeak(Packed):
    def forward(self, bags):
        return Output(bags.mean(self.net(bags.dense - bags.dense.mean(0))))


class ScoresOutOfOrder(Packed):
    def forward(self, bags):
        return Output(bags.mean(self.net(bags.dense)), bags.dense[:, 0].sort().values)


class OrderMatters(Plain):
    def forward(self, bag):
        return super().forward(bag) + 0.1 * self.net(bag[0])


class CrashesOnOne(Plain):
    def forward(self, bag):
        return self.net(bag).squeeze().mean(0).expand(-1)


class IdleParameter(Plain):
    def __init__(self, in_dim, num_classes):
        super().__init__(in_dim, num_classes)
        self.forgotten = nn.Linear(2, 2)


class Blind(Plain):
    def forward(self, bag):
        return super().forward(torch.ones_like(bag))


class NoisyAtEvaluation(Plain):
    def forward(self, bag):
        return super().forward(bag) + 1e-6 * torch.rand(1)


class DividesByLength(Plain):
    def forward(self, bag):
        return super().forward(bag / bag.norm(dim=1, keepdim=True))


class GivesProbabilities(Plain):
    def forward(self, bag):
        return super().forward(bag).softmax(-1)


class WrongShape(Plain):
    def forward(self, bag):
        return self.net(bag)


@pytest.mark.parametrize(
    ("model", "check", "words"),
    [
        (PaddingLeaks, "no leak from padding or other bags", "Padding leaks in"),
        (OtherBagsLeak, "no leak from padding or other bags", "Other bags leak in"),
        (OrderMatters, "order does not matter", "order_dependent=True"),
        (ScoresOutOfOrder, "order does not matter", "not in input order"),
        (CrashesOnOne, "a bag of one instance", "test_own_models.py, line"),
        (IdleParameter, "every parameter gets a gradient", "forgotten.weight"),
        (Blind, "learns a planted signal", "was not learned"),
        (NoisyAtEvaluation, "evaluation repeats", "noise"),
        (DividesByLength, "all-zero instances", "not finite"),
        (LossInVain, "trains and returns logits", "'aux_loss' looks like a loss"),
        (LossFirst, "trains and returns logits", "return its logits first"),
        (WrongShape, "trains and returns logits", "not 2 logits"),
        (GivesProbabilities, "trains and returns logits", "returned probabilities"),
    ],
)
def test_the_checker_finds_each_fault_and_no_other(model, check, words):
    result = check_model(model)
    assert not result and list(result.failures) == [check] and words in result.failures[check]


def test_the_check_command(tmp_path, capsys):
    mil_bench.register("declared", order_dependent=True)(OrderMatters)
    mil_bench.register("undeclared")(OrderMatters)
    assert main(["check", "declared"]) == 0
    assert main(["check", "undeclared"]) == 1
    assert "FAILED  order does not matter" in capsys.readouterr().out


TRAITS = {
    "display_name": "Shown",
    "meaning": "a toy",
    "citation": "Doe, A Model, 2026",
    "caveats": ("It is small.",),
    "graph": True,
    "focus": True,
    "checked_against": "nothing",
    "revision": 3,
    "groups": ("toys",),
    "variant_of": "abmil",
    "search_space": {"lr": (0.1, 0.2)},
    "grid": ("lr",),
    "order_dependent": True,
    "transductive": True,
    "uses_coordinates": True,
    "max_instances": 9,
    "needs_classes": "it counts them",
    "without_classes": {},
    "gradient_steps": False,
    "setup_follows_epochs": True,
    "recipe": {"lr": 0.1},
    "paper_recipe": {"lr": 0.2},
    "paper_options": {"sizes": (1, 2)},
}


@pytest.mark.parametrize("base", [Plain, Packed])
def test_each_trait_may_be_an_attribute_or_a_keyword_and_is_in_the_manual(base):
    mil_bench.register("attributes")(type("Declaring", (base,), TRAITS))
    mil_bench.register("keywords", **TRAITS)(base)
    for name in ("attributes", "keywords"):
        assert vars(traits_of(mil_bench.create_model(name, 3, 2))) == TRAITS
    manual = (ROOT / "docs/add-a-model.md").read_text(encoding="utf-8")
    assert [name for name in TRAITS if not re.search(rf"`{name}[`=]", manual)] == []


def test_subclasses_and_variants_take_what_a_model_does_but_not_its_place():
    parent = type("Parent", (Plain,), TRAITS)
    child = vars(Traits.of(type("Child", (parent,), {}), {}))
    variant = vars(Traits.of(parent, {"variant_of": "abmil"}))
    place = {"meaning", "focus", "groups"}
    assert {name for name in TRAITS if variant[name] != TRAITS[name]} == place
    assert {name for name in TRAITS if child[name] != TRAITS[name]} == {
        *place,
        "display_name",
        "revision",
        "variant_of",
    }


@pytest.mark.parametrize("base", [Plain, Packed])
def test_a_model_may_use_the_name_of_a_trait_for_its_own_ends(base):
    @mil_bench.register("own")
    class Own(base):
        groups = 4
        caveats = 0.5

        def __init__(self, in_dim, num_classes):
            super().__init__(in_dim, num_classes)
            self.graph = nn.Linear(2, self.groups)
            self.register_buffer("grid", torch.ones(2))
            assert self.graph(self.grid).shape == (4,) and self.caveats == 0.5

    assert traits_of(mil_bench.create_model("own", 3, 2)) == Traits(display_name="own")


STUDIED = """
@mil_bench.register("mine", caveats="It is a toy.", groups="toys")
class Mine(nn.Module):
    search_space = {"width": [4, 8], "lr": [1e-3, 1e-2]}
    groups = 4  # of its own, and no trait

    def __init__(self, in_dim, num_classes, width=8, pool="mean", sizes=(1, 2), weights="a"):
        super().__init__()
        self.net, self.pool = nn.Sequential(nn.Linear(in_dim, width), nn.Linear(width, num_classes)), pool

    def forward(self, bag):
        return getattr(self.net(bag), self.pool)(0)

for pool in ("sum", "amax"):
    mil_bench.register(f"mine-{pool}", options={"pool": pool}, variant_of="mine")(Mine)
"""


def test_a_plugin_gets_an_ablation_and_a_grid(tmp_path):
    (tmp_path / "m.py").write_text(HEAD + STUDIED)
    options = {"epochs": 1, "folds": 2, "jobs": 1, "results": tmp_path, "reports": tmp_path, "versus": "mine"}
    records = mil_bench.run(
        toy_dataset(), ["mine-ablation", "mine-grid", "meanmil"], plugin=tmp_path / "m.py", **options
    )
    sizes = {
        name: len(pd.read_csv(tmp_path / f"fair/tables/{name}-acc.csv")) for name in ("comparison", "ablation", "grid")
    }
    assert sizes == {"comparison": 2 + 2, "ablation": 3 + 2, "grid": 4 + 2}  # and shortcut and majority
    assert {"ablation.png", "grid.png"} <= {path.name for path in (tmp_path / "fair/figures").iterdir()}
    assert "mine: It is a toy." in (tmp_path / "fair/tables/comparison-acc.tex").read_text()
    assert "toy, less mine" in (tmp_path / "fair/tables/comparison-acc.md").read_text()
    counts = {
        group: len(select(records, models=[group])) // 2 for group in ("mine-ablation", "mine-grid", "toys", "all")
    }
    assert counts == {"mine-ablation": 3, "mine-grid": 4, "toys": 1, "all": 2}


def test_a_path_and_a_list_are_one_value_each(tmp_path):
    revisions(tmp_path / "m.py", HEAD + STUDIED)
    (spec,) = parse_specs(["mine:weights=runs/1/a.pt,sizes=[3,4]"], FAIR, {})
    assert spec.options == {"weights": "runs/1/a.pt", "sizes": (3, 4)}
    assert parse_specs([spec.info.spec], FAIR, {})[0].options == spec.options
    assert len(parse_specs(["mine:pool=mean/sum"], FAIR, {})) == 2


def test_public_ways_to_build_a_model():
    from gdfmil import GDFMIL

    assert isinstance(mil_bench.create_model("gdfmil", 5, 3), GDFMIL)
    layer, bag = mil_bench.InputLinear(4, 2), torch.eye(4)
    torch.testing.assert_close(layer(mil_bench.Batch.of([bag], sparse=True)), layer(bag))


def test_the_harness_names_no_model():
    entries = map(registry.find, registry.pins())
    names = "|".join({re.escape(name) for entry in entries for name in (entry.name, entry.traits.display_name)})
    found = []
    for path in (ROOT / "mil_bench").rglob("*.py"):
        tree = ast.parse(path.read_text())
        prose = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in prose]
        found += [path.relative_to(ROOT).as_posix() for node in texts if re.search(rf"\b({names})\b", str(node.value))]
    # A download's address, the packages to import, and the comparison with the paper's own figures.
    assert sorted(found) == [
        "mil_bench/catalogue/models.py",
        "mil_bench/data/catalogue.py",
        "mil_bench/report/published/__init__.py",
        *["mil_bench/report/sections/versus_paper.py"] * 2,  # a note, and the row that it goes with
    ]


def test_a_recipe_of_another_form_is_not_passed_over():
    class Stray(mil_bench.MILModel):
        recipe = ({"lr": 0.1},)

    with pytest.raises(InputError, match="recipe must be a dict"):
        mil_bench.register("stray")(Stray)


def test_a_constructor_may_turn_gradient_steps_off(own_registry):
    @mil_bench.register("still")
    class Still(mil_bench.MILModel):
        def __init__(self, in_dim, num_classes, steps=True):
            super().__init__()
            self.gradient_steps = steps

    assert [traits_of(mil_bench.create_model("still", 2, 2, steps=on)).gradient_steps for on in (True, False)] == [
        True,
        False,
    ]
