import numpy as np
import pytest
import torch

from mil_bench import BagSet, Batch, create_model
from mil_bench.layers import narrowing
from mil_bench.layers.narrowing import Narrowing
from models.harness import close, fit, logits_of, random_bags, training_set


def fitted(bags, sparse=False):
    layer = Narrowing(bags[0].shape[1])
    layer.fit(BagSet.of(bags, sparse=sparse), np.random.default_rng(0))
    return layer


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("size", [40, 100, 180], ids=["under 256 instances", "fewer than features", "more"])
def test_the_basis_is_the_top_right_singular_vectors(size, sparse):
    bags = [bag.relu() for bag in random_bags([size] * 3, 513)]  # the mean is far from zero, and must stay in
    layer, vectors = fitted(bags, sparse), np.linalg.svd(torch.cat(bags).numpy(), full_matrices=False)[2][:256].T
    expected = torch.tensor(np.pad(vectors, [(0, 0), (0, 256 - vectors.shape[1])]))
    expected *= (expected * layer.basis).sum(0).sign()
    close(layer.basis, expected, 1e-7)
    close(layer(Batch.of(bags, sparse=sparse)), torch.cat(bags) @ expected, 1e-7)


def test_a_sample_of_many_instances_still_spans_them(monkeypatch):
    monkeypatch.setattr(narrowing, "_LARGEST_GRAM", 100)
    (directions,) = random_bags([20], 600)
    bags = [bag @ directions for bag in random_bags([70] * 3, 20)]
    basis = fitted(bags).basis
    assert basis.any(0).sum() == 20
    close(directions @ basis @ basis.T, directions)


def test_512_features_pass_unchanged():
    bags = random_bags([3, 4], 512)
    assert torch.equal(fitted(bags)(Batch.of(bags)), torch.cat(bags))


def test_wide_input_is_refused_before_fitting():
    with pytest.raises(RuntimeError, match="must be fitted"):
        Narrowing(513)(Batch.of(random_bags([3], 513)))


@pytest.mark.parametrize(("name", "options"), [("dkmil", {}), ("milgnn", {}), ("rgmil", {"search": False})])
def test_a_wide_model_is_the_narrow_model_on_projected_bags(name, options):
    bags, labels = training_set(10, 600)
    wide, narrow = (create_model(name, in_dim=width, num_classes=2, **options) for width in (600, 256))
    fit(wide, bags, labels)
    narrow.double().restore({**wide.state_dict(), "narrow.basis": torch.empty(0)})
    unseen = random_bags([4, 9], 600)
    close(logits_of(wide, *unseen), logits_of(narrow, *(bag @ wide.narrow.basis for bag in unseen)))
