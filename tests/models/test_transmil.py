import pytest
import torch

from mil_bench import Batch, create_model
from mil_bench.layers.grid import SquareGrid
from models.harness import WIDTH, build, check_evaluation, check_training, close, differ, logits_of, random_bags
from models.literal import Case, Result, depthwise, layer_norm, lin, square
from models.literal_nystrom import literal_first_weights, merged_nystrom


def second_block_input(model, x, case):
    u = torch.cat([model.class_token[None], square(case.drop(lin(model.embed, x).relu(), 0.1))])
    u = u + case.drop(merged_nystrom(model.first_attention, layer_norm(model.first_norm, u)), 0.1)
    convolved = [depthwise(layer, u[1:]) for layer in (model.convolution7, model.convolution5, model.convolution3)]
    return torch.cat([u[:1], u[1:] + sum(convolved)])


def transmil(model, x, case):
    u = second_block_input(model, x, case)
    u = u + case.drop(merged_nystrom(model.second_attention, layer_norm(model.second_norm, u)), 0.1)
    logits = lin(model.classifier, layer_norm(model.final_norm, u[0]))
    return Result(logits, loss=case.cross_entropy(logits))


def test_evaluation_follows_its_equations():
    check_evaluation(build("transmil"), transmil, random_bags([1, 226, 5]))


def test_training_follows_its_equations(fixed_dropout):
    check_training(build("transmil"), transmil, random_bags([19, 1, 6, 3]), [1, 0, 0, 1])


@torch.no_grad()
def test_an_instance_is_scored_by_the_class_token():
    model, (bag,) = build("transmil"), random_bags([7])
    tokens = layer_norm(model.second_norm, second_block_input(model, bag, Case()))
    close(model(bag).instance_scores, literal_first_weights(model.second_attention, tokens)[1:8])


def test_order_matters():
    (bag,) = random_bags([7])
    assert differ(*logits_of(build("transmil"), bag, bag.flip(0)))


def test_position_encoding_leaves_the_class_token_alone():
    grid = SquareGrid(Batch.of(random_bags([5, 3])))
    (tokens,) = random_bags([15], 512)
    unchanged = (build("transmil").encode_positions(tokens, grid) == tokens).all(1)
    assert unchanged.nonzero().flatten().tolist() == [0, 10]


@pytest.mark.parametrize("size", [1, 2, 225, 226, 1044])
def test_logits_are_finite_at_the_borders_of_the_attention_forms(size):
    model = create_model("transmil", in_dim=WIDTH, num_classes=2)
    assert logits_of(model, torch.randn(size, WIDTH)).isfinite().all()
