"""Our epochs against torchmil's, and TransMIL's against literal Nyström attention. All use batches of 8.

    pip install torchmil==1.0.2
    python benchmarks/rivals.py [--datasets NAME ...]

torchmil's models get our widths, its padded batches (made before the clock starts) and torch's default AdamW. All have
one logit. Otherwise they differ from ours as DIFFERENCES says. TransMIL is timed on the first 16 training bags, on
both sides, as the literal form takes minutes an epoch.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from measuring import CPU, become_worker, milliseconds, show, stepper_for, training_bags
from torch import Tensor, nn
from torchmil import models

from mil_bench import BagSet, load_dataset
from mil_bench.batches.layout import Layout
from mil_bench.layers.nystrom import NystromAttention
from mil_bench.training.devices import hardware

sys.path.append(str(Path(__file__).parents[1] / "tests/models"))
from literal_nystrom import literal_nystrom

DIFFERENCES = {
    "abmil": "the same function",
    "clamsb": "no dropout in its attention; its instance loss can pick padding",
    "dsmil": "one critical instance, not one a class; it can be padding",
    "dtfdmil": "ungated attention, so half the work there; one split for a batch; no stopped gradient or clipping",
    "transmil": "literal Nyström attention; padding is not masked",
}


def rival(name: str, width: int) -> nn.Module:
    shape, embed = (width,), nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.1))
    builders = {
        "abmil": lambda: models.ABMIL(shape, 128, feat_ext=embed),
        "clamsb": lambda: models.CLAM_SB(shape, 256, k_sample=8, gated=True, feat_ext=embed),
        "dsmil": lambda: models.DSMIL(shape, 128, nonlinear_q=True),
        "dtfdmil": lambda: models.DTFDMIL(shape, 128, n_groups=5, distill_mode="afs", feat_ext=embed[:2]),
        "transmil": lambda: models.TransMIL(shape, 512, n_heads=8, n_landmarks=256, dropout=0.1, feat_ext=embed),
    }
    return builders[name]()


def rival_epoch(name: str, train: BagSet) -> Callable[[], None]:
    model, batches = rival(name, train.width).train(), []
    for bags in np.split(np.random.default_rng(0).permutation(len(train)), range(8, len(train), 8)):
        batch = train.batch(bags)
        mask = [] if name == "transmil" else [batch.mask]
        batches.append((torch.tensor(train.classes[bags]), batch.pad(batch.dense), *mask))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def epoch(steps: int | None = None) -> None:
        for batch in batches[:steps]:
            sum(model.compute_loss(*batch)[1].values()).backward()
            optimizer.step()
            optimizer.zero_grad()

    epoch(1)
    return epoch


def in_turns(first: Callable[[], object], second: Callable[[], object]) -> tuple[float, float]:
    """Median times, taken in turns for five seconds, so that a busy spell on the machine falls on both."""
    times: list[tuple[float, float]] = []
    while np.sum(times) < 5000:
        times.append((milliseconds(first, budget_ms=1), milliseconds(second, budget_ms=1)))
    return tuple(np.median(times, 0))


def literal_forward(layer: NystromAttention, tokens: Tensor, layout: Layout) -> Tensor:
    return torch.cat([literal_nystrom(layer, bag) for bag in tokens.split(layout.sizes.tolist())])


def literal_first(layer: NystromAttention, tokens: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    return literal_forward(layer, tokens, layout)[layout.starts], tokens.new_zeros(layout.total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", nargs="+", default=["news.aa", "web7", "musk2"])
    args = parser.parse_args()
    become_worker()
    print(f"{hardware(CPU)}, torch {torch.__version__}")
    for dataset in map(load_dataset, args.datasets):
        rows: list[list[object]] = []
        for name, difference in DIFFERENCES.items():
            train = training_bags(dataset)
            train = train.subset(np.arange(16)) if name == "transmil" else train
            stepper = stepper_for(name, train)
            stepper()
            try:
                ours, theirs = in_turns(stepper, rival_epoch(name, train))
            except (RuntimeError, IndexError, ValueError) as error:  # as in torchmil's CLAM loss, on some batches
                ours = milliseconds(stepper)
                rows.append([name, f"{ours:.0f}", "failed", "", f"torchmil: {str(error).splitlines()[0]}"])
                continue
            rows.append([name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}x", f"torchmil: {difference}"])
        if dataset.name == args.datasets[0]:
            with patch.multiple(NystromAttention, forward=literal_forward, first=literal_first):
                literal = milliseconds(stepper)
            rows.append([name, f"{ours:.0f}", f"{literal:.0f}", f"{literal / ours:.1f}x", "ours with literal Nyström"])
        show(dataset.name, ["model", "ours ms", "rival ms", "ratio", "rival"], rows)


if __name__ == "__main__":
    main()
