"""What each built-in model computes, kept in its package's pins.json beside its revision.

    python tests/models/pinning.py

adds new models, and those whose revision was raised. It never changes the pin of a revision that is already there.
"""

import json
import sys
import warnings
from dataclasses import replace

import numpy as np
import torch

from mil_bench import BagSet, registry
from mil_bench.registry.imports import HOME, PACKAGES
from mil_bench.training.protocols import FAIR
from mil_bench.training.trainer import evaluate, prepare, seeded, train_epochs


def logits(name):
    """Of three held-out bags after three short epochs, and then those epochs' losses. In float64, for any processor."""
    random, entry = np.random.RandomState(0), registry.find(name)
    bags = [torch.from_numpy(random.normal(size=(2 + index % 6, 5))) for index in range(23)]
    for bag in bags[1::2]:
        bag[0] += 2
    recipe = replace(FAIR.recipe_for(entry.model_class, {}), epochs=3, lr=3e-4, batch_size=10)
    with seeded(0) as generator, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, train, held_out = entry.create(5, 2), BagSet.of(bags[:20], [0, 1] * 10), BagSet.of(bags[20:])
        prepare(model, train, recipe, generator, held_out=held_out)
        losses = train_epochs(model, train, recipe, generator).losses
        return evaluate(model, held_out).logits.flatten().tolist() + losses


if __name__ == "__main__":
    torch.set_num_threads(1)
    for package in PACKAGES:
        path = HOME / package / "pins.json"
        pins = json.loads(path.read_text())
        for entry in map(registry.find, registry.list_models()):
            declares = "revision" in vars(entry.given_class) and entry.module.split(".")[0] == package
            if declares and entry.declared.revision > pins.get(entry.name, {}).get("revision", 0):
                values = [float(f"{value:.7g}") for value in logits(entry.name)]
                pins[entry.name] = {"revision": entry.declared.revision, "logits": values}
                print(f"Pinned {entry.name} at revision {entry.declared.revision}.", file=sys.stderr)
        path.write_text("{\n" + ",\n".join(f' "{name}": {json.dumps(pin)}' for name, pin in pins.items()) + "\n}\n")
