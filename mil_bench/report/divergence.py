"""Whether a fold's training blew up, judged from its stored losses."""

import numpy as np

from mil_bench.store.record import Record

CLIMB = 2  # a loss that grows by this factor is not just noise
FAR_ABOVE_GUESSING = 10


def diverged(record: Record) -> bool:
    """Whether the loss climbed, and at the reported epoch was above the first epoch's or far above a guess's.

    Height alone proves nothing, as a model may add large terms of its own. Nor does a climb that training recovers
    from. The first epoch's loss is a mean over its steps, so it may have blown up already.
    """
    losses = np.array([loss for loss in record.history.get("loss", [])[: record.epoch] if loss is not None])
    if len(losses) < 2:
        return False
    guess = np.log(max(len(record.dataset.classes), np.e))  # cross-entropy's, and 1 for a standardised target
    losses = np.maximum(losses, guess)
    climbed = (losses > CLIMB * np.minimum.accumulate(losses)).any()
    return bool(climbed and losses[-1] > min(FAR_ABOVE_GUESSING * guess, losses[0]))
