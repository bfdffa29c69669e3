"""A built-in model's results cannot change unless its revision does, or stored folds would be served stale."""

from pathlib import Path

import pytest
import torch

from mil_bench import registry
from mil_bench.layers import nystrom
from tools.pinning import arithmetic, logits

CONSTRAINTS = (Path(__file__).parents[2] / "constraints.txt").read_text().split()
with_the_pinned_torch = pytest.mark.skipif(
    f"torch=={torch.__version__.partition('+')[0]}" not in CONSTRAINTS,
    reason="another release of torch may divide the work into other operations",
)


def test_every_built_in_model_is_pinned():
    assert registry.list_models() == list(registry.pins())
    for name, pin in registry.pins().items():
        assert pin["groups"] == list(registry.find(name).traits.groups), "run tools/pinning.py"


@pytest.mark.parametrize("name", registry.pins())
def test_logits_and_revision_change_together(name):
    """If you meant to change the model, raise its `revision`, and run tools/pinning.py."""
    pin = registry.pins()[name]
    assert registry.find(name).revision == str(pin["revision"])
    assert logits(name) == pytest.approx(pin["logits"], abs=3e-4)


@pytest.mark.parametrize(
    ("name", "constant"), [("clamsb", "baselines.clam.BAG_WEIGHT"), ("milgnn", "baselines.milgnn.LINK_WEIGHT")]
)
def test_a_changed_loss_moves_the_pin(name, constant, monkeypatch):
    monkeypatch.setattr(constant, 0.1)
    assert logits(name) != pytest.approx(registry.pins()[name]["logits"], abs=3e-4)


@with_the_pinned_torch
@pytest.mark.parametrize("name", registry.pins())
def test_the_arithmetic_of_a_step_is_as_pinned(name):
    """The model may now round differently. Run `benchmarks/stored_folds.py --models NAME`.

    If its folds come out again, run `tools/pinning.py --same-results NAME`. If not, raise its `revision`.
    """
    assert arithmetic(name) == registry.pins()[name]["arithmetic"]


@with_the_pinned_torch
def test_an_equal_gradient_that_rounds_differently_moves_the_arithmetic_alone(monkeypatch):
    def by_the_chain_rule(residual, steps):
        for _ in range(steps):
            square = torch.bmm(residual, residual)
            residual = torch.bmm(square, torch.lerp(residual, square, 0.25))
        return residual

    monkeypatch.setattr(nystrom._Residual, "apply", by_the_chain_rule)
    pin = registry.pins()["camil"]
    assert logits("camil") == pytest.approx(pin["logits"], abs=3e-4)
    assert arithmetic("camil") != pin["arithmetic"]
