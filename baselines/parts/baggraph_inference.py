"""BagGraph's second stage: a weighted graph over bags, inferred from their embeddings in float64.

The solver is the official primal-dual iteration with its three absolute values, which keep it from the minimum of the
smooth-graph objective. They are kept. Where no neighbour gives a finite scale, the scale is 1.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

STEP, MOST_ITERATIONS, TOLERANCE = 0.01, 1000, 1e-3


def distance_scale(ranked: np.ndarray, degree: int) -> float:
    """The factor on distances that gives about `degree` edges a node. Rows hold ascending distances to the others."""
    bounds = []
    for gap in (ranked[:, degree - 1], ranked[:, degree]):
        spread = gap * (gap[:, None] - ranked[:, :degree]).sum(1)  # exactly 0 where the nearest are equally far
        if (spread > 0).any():
            bounds.append(np.mean(spread[spread > 0] ** -0.5))
    return float(np.mean(bounds)) if bounds else 1.0


def infer_graph(embeddings: np.ndarray, degree: int, reach: int, random: np.random.Generator) -> np.ndarray:
    """The adjacency [N, N], with a unit diagonal. Candidate edges join each bag to its degree × reach nearest."""
    count = len(embeddings)
    if count < 3:
        return np.eye(count)
    degree = min(degree, count - 2)
    gaps = squareform(pdist(embeddings.astype(np.float64), "sqeuclidean")).clip(1e-8)
    np.fill_diagonal(gaps, np.inf)
    order = gaps.argsort(1, kind="stable")
    candidates = np.zeros((count, count), dtype=bool)
    np.put_along_axis(candidates, order[:, : min(count - 1, degree * reach)], True, 1)
    first, second = np.nonzero(np.triu(candidates | candidates.T))
    costs = distance_scale(np.take_along_axis(gaps, order, 1), degree) * gaps[first, second]

    def degrees(per_edge: np.ndarray) -> np.ndarray:
        return np.bincount(first, per_edge, count) + np.bincount(second, per_edge, count)

    weights, duals = random.uniform(0, 1, len(first)), random.uniform(0, degree, count)
    for _ in range(MOST_ITERATIONS):
        forward = weights - STEP * (2 * weights + duals[first] + duals[second])
        dual_forward = duals + STEP * degrees(weights)
        shrunk = np.maximum(0, np.abs(forward) - 2 * STEP * costs)
        barrier = (dual_forward - np.sqrt(dual_forward**2 + 4 * STEP)) / 2
        new_weights = np.abs(weights - forward + shrunk - STEP * (2 * shrunk + barrier[first] + barrier[second]))
        new_duals = np.abs(duals - dual_forward + barrier + STEP * degrees(shrunk))
        changes = ((new_weights, weights), (new_duals, duals))
        if all(np.linalg.norm(new - old) < TOLERANCE * np.linalg.norm(old) for new, old in changes):
            break
        weights, duals = new_weights, new_duals
    adjacency = np.eye(count)
    adjacency[first, second] = adjacency[second, first] = weights / (weights.max() or 1)
    return adjacency


def normalise(adjacency: np.ndarray) -> np.ndarray:
    scale = adjacency.sum(1) ** -0.5
    return adjacency * scale * scale[:, None]
