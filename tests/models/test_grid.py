import pytest
import torch

from mil_bench import Batch
from mil_bench.layers.grid import SquareGrid
from models.harness import close, random_bags
from models.literal import depthwise, square


def test_five_rows_fill_nine_cells_by_starting_again():
    rows = torch.arange(5.0)[:, None]
    tokens = SquareGrid(Batch.of([rows])).fill(torch.tensor([-1.0]), rows)
    assert tokens.flatten().tolist() == [-1, 0, 1, 2, 3, 4, 0, 1, 2, 3]


@pytest.mark.parametrize("kernel", [3, 7])
@pytest.mark.parametrize("sizes", [(1,), (5, 1, 16, 2, 17), (3, 700, 10)], ids=str)
def test_each_bag_is_convolved_as_its_own_image(sizes, kernel):
    layer, token = torch.nn.Conv2d(4, 4, kernel, groups=4).double(), torch.randn(4, dtype=torch.float64)
    bags = [bag.requires_grad_() for bag in random_bags(sizes, 4)]
    grid = SquareGrid(Batch.of(bags))
    actual = grid.add_convolution(grid.fill(token, torch.cat(bags)), layer.weight, layer.bias)
    expected = torch.cat([torch.cat([token[None], square(bag) + depthwise(layer, square(bag))]) for bag in bags])
    close(actual, expected)
    close(*(torch.autograd.grad(tokens.sin().sum(), [*bags, *layer.parameters()]) for tokens in (actual, expected)))


def test_an_instance_takes_the_weight_of_its_first_cell():
    grid = SquareGrid(Batch.of(random_bags([2, 1, 5])))
    assert grid.to_instances(torch.arange(17)).tolist() == [1, 2, 6, 8, 9, 10, 11, 12]
