"""What each built-in model computes, kept in its package's pins.json beside its revision.

    python tools/pinning.py [--same-results MODEL ...]

adds new models, and those whose revision was raised. A pin has two parts:

- `logits`, after a few training steps. They change with the equations, and never within a revision.
- `arithmetic`, a hash of the operations in a training step. It also changes with an equal form of the equations that
  rounds differently. Hundreds of steps can magnify that into other scores, but it cannot be seen in a few logits, as
  processors round differently too. If benchmarks/stored_folds.py shows that a model's folds still come out again,
  --same-results renews this part alone.
"""

import argparse
import json
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mil_bench import BagSet, registry
from mil_bench.catalogue.models import HOME, PACKAGES
from mil_bench.common.text import digest
from mil_bench.settings.protocols import FAIR
from mil_bench.training.trainer import evaluate, prepare, seeded, train_epochs

# Operations that only move or choose values, and so round nothing.
EXACT = {"cat", "clone", "constant_pad_nd", "copy", "fill", "flip", "gather", "index", "index_select", "masked_fill"}
EXACT |= {"empty_like", "full_like", "new_empty", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}
EXACT |= {"local_scalar_dense", "select_backward", "slice_backward", "stack", "to_copy", "unsafe_view", "where", "zero"}


class Operations(TorchDispatchMode):
    """Counts the floating-point operations that torch is asked for, by name and by the shapes of their operands."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__.strip("_")
        shapes = [tuple(each.shape) for each in args if torch.is_tensor(each) and each.is_floating_point()]
        if shapes and not function.is_view and name not in EXACT:
            self.counts[f"{name} {shapes}"] += 1
        return function(*args, **(kwargs or {}))


@contextmanager
def prepared(name, sizes, epochs, sparse=False):
    """A fitted model, a function that trains it, and the last three bags, held out. In float64, for any processor."""
    random = np.random.RandomState(0)
    entry = registry.find(name)
    bags = [torch.from_numpy(random.normal(size=(size, 5))) for size in sizes]
    for bag in bags[1::2]:
        bag[0] += 2
    train = BagSet.of(bags[:-3], [index % 2 for index in range(len(bags) - 3)], sparse=sparse)
    held_out = BagSet.of(bags[-3:], sparse=sparse)
    recipe = replace(FAIR.recipe_for(entry.traits, {}), epochs=epochs, lr=3e-4, batch_size=10)
    with seeded(0) as generator, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = entry.create(5, 2)
        prepare(model, train, recipe, generator, held_out=held_out)
        yield model, lambda: train_epochs(model, train, recipe, generator), held_out


def logits(name):
    """Of three held-out bags after three short epochs, and then those epochs' losses."""
    with prepared(name, [2 + index % 6 for index in range(23)], epochs=3) as (model, train, held_out):
        losses = train().losses
        return evaluate(model, held_out).logits.flatten().tolist() + losses


def arithmetic(name):
    """A hash of the operations in a step on dense bags, one of them long, and in two steps on sparse bags."""
    if not registry.find(name).traits.gradient_steps:
        return None
    operations = Operations()
    for largest, epochs, sparse in ((260, 1, False), (9, 2, True)):
        with prepared(name, [2, 5, 7, largest, 3, 4, 6], epochs, sparse) as (_, train, _), operations:
            train()
    return digest(sorted(operations.counts.items()), 12)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--same-results", nargs="+", default=[], choices=registry.pins(), metavar="MODEL")
    same_results = parser.parse_args().same_results
    torch.set_num_threads(1)
    for package in PACKAGES:
        path = HOME / package / "pins.json"
        pins = json.loads(path.read_text())
        for entry in map(registry.find, registry.list_models()):
            name = entry.name
            revision = entry.traits.revision
            if "revision" not in vars(entry.given_class) or entry.module.split(".")[0] != package:
                continue
            if revision > pins.get(name, {}).get("revision", 0):
                values = [float(f"{value:.7g}") for value in logits(name)]
                pins[name] = {"revision": revision, "logits": values, "arithmetic": arithmetic(name)}
                print(f"Pinned {name} at revision {revision}.", file=sys.stderr)
            elif name in same_results:
                pins[name]["arithmetic"] = arithmetic(name)
            pins[name]["groups"] = list(entry.traits.groups)
        path.write_text("{\n" + ",\n".join(f' "{name}": {json.dumps(pin)}' for name, pin in pins.items()) + "\n}\n")


if __name__ == "__main__":
    main()
