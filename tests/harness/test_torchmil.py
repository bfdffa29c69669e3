"""The adapter gives torchmil's models what their own source asks for."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import mil_bench
from harness.support import toy_dataset
from mil_bench import registry
from mil_bench.batches.batch import Bag, Batch
from mil_bench.layers.neighbors import grid_cells

models = pytest.importorskip("torchmil.models")
pytestmark = pytest.mark.usefixtures("own_registry")


def adapted(name, **keywords):
    @mil_bench.register("tm")
    class Adapted(mil_bench.TorchMIL):
        model = getattr(models, name)
        arguments = {"att_dim": 8, **keywords}

    return Adapted


def placed(spots, slide_sizes=()):
    bag = Bag(len(spots), torch.arange(6.0 * len(spots)).view(-1, 6).sin(), slide_sizes=slide_sizes)
    return Batch([replace(bag, coordinates=lambda: np.array(spots))], 6, torch.device("cpu"), torch.float32)


def fit(data):
    return mil_bench.MILClassifier("tm", epochs=2, device="cpu").fit(list(data.bags), data.labels)


def test_each_fit_has_its_own_feature_extractor():
    extractor = adapted("ABMIL", feat_ext=nn.Linear(6, 4)).arguments["feat_ext"]
    start = extractor.weight.clone()
    first, second = (fit(toy_dataset(8)).fitted_.model.copies[0].feat_ext.weight for _ in range(2))
    assert torch.equal(extractor.weight, start) and torch.equal(first, second) and not torch.equal(first, start)


def test_setmil_gets_grid_indices():
    adapted("SETMIL")
    model, cells = mil_bench.create_model("tm", 6, 2).eval(), np.array([[0, 0], [1, 0], [1, 1], [2, 1]])
    bag = placed(cells * 256 + [40_000, 9_000])
    assert model.inputs(bag)["coords"].tolist() == [cells.tolist()]
    torch.testing.assert_close(model(bag).logits[:, 1], model.copies[0](bag.dense[None], torch.tensor(cells)[None]))


def test_no_instance_hides_another_on_the_grid():
    scattered = np.random.default_rng(0).uniform(0, 1e5, (60, 2))
    (cells,) = grid_cells(placed([*scattered, *scattered[:3], *scattered, [5, 5]], [63, 60, 1]))
    assert len(cells.unique(dim=0)) == 124 and cells.min() == 0 and cells.max() < 60
    assert cells[:63, 0].max() < cells[63:, 0].max()


def test_iibmils_prototypes_move_in_training_alone():
    adapted("IIBMIL")
    data = toy_dataset(16)
    fitted = fit(data)
    prototypes = fitted.fitted_.model.copies[0].prototypes
    trained = prototypes.clone()
    fitted.predict(list(data.bags))
    assert trained.abs().sum(1).all() and torch.equal(prototypes, trained)


def test_dsmil_predicts_as_torchmil_does():
    adapted("DSMIL")
    model, bag = mil_bench.create_model("tm", 6, 2).eval(), torch.randn(5, 6)
    logit, scores = model.copies[0].predict(bag[None], return_inst_pred=True)
    output = model(bag)
    torch.testing.assert_close((output.logits[:, 1], output.instance_scores), (logit, scores[0]))


def test_only_the_models_whose_results_changed_get_a_new_key():
    names = ("ABMIL", "DSMIL", "GTP", "IIBMIL", "SETMIL")
    changed = [name for name in names if adapted(name).needs_more_than_forward()]
    assert changed == ["DSMIL", "IIBMIL", "SETMIL"] and registry.find("tm").stored_revision.endswith(".2")
