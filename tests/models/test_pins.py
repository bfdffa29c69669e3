"""A built-in model's results cannot change unless its revision does, or stored folds would be served stale."""

import pytest

from mil_bench import registry
from models.pinning import logits


def test_every_built_in_model_is_pinned():
    assert registry.list_models() == list(registry.pins())


@pytest.mark.parametrize("name", registry.pins())
def test_logits_and_revision_change_together(name):
    """If you meant to change the model, raise its `revision`, and run tests/models/pinning.py."""
    pin = registry.pins()[name]
    assert registry.find(name).revision == str(pin["revision"])
    assert logits(name) == pytest.approx(pin["logits"], abs=3e-4)


@pytest.mark.parametrize(
    ("name", "constant"), [("clamsb", "baselines.clam.BAG_WEIGHT"), ("milgnn", "baselines.milgnn.LINK_WEIGHT")]
)
def test_a_changed_loss_moves_the_pin(name, constant, monkeypatch):
    monkeypatch.setattr(constant, 0.1)
    assert logits(name) != pytest.approx(registry.pins()[name]["logits"], abs=3e-4)
