import math
from fractions import Fraction

import numpy as np
import pytest

from baselines.parts.baggraph_inference import infer_graph


def candidate_pairs(embeddings, count):
    gaps = np.maximum(((embeddings[:, None] - embeddings) ** 2).sum(2), 1e-8)
    places = range(len(gaps))
    ranked = [sorted((j for j in places if j != i), key=gaps[i].__getitem__) for i in places]
    pairs = [(i, j) for i in places for j in places[i + 1 :] if j in ranked[i][:count] or i in ranked[j][:count]]
    return pairs, gaps, [gaps[i, others] for i, others in enumerate(ranked)]


def scale(ranked, k):
    """In exact fractions, so that a term is infinite just when it should be."""

    def bound(m):
        rows = [list(map(Fraction, row[: k + 1])) for row in ranked]
        terms = [k * s[m - 1] ** 2 - sum(s[:k]) * s[m - 1] for s in rows]
        return np.mean([1 / math.sqrt(term) for term in terms if term > 0]) if max(terms) > 0 else None

    lower, upper = bound(k), bound(k + 1)
    return (lower + upper) / 2 if lower else upper or 1


def literal_graph(embeddings, k, reach, random):
    count, step = len(embeddings), 0.01
    k = min(k, count - 2)
    pairs, gaps, ranked = candidate_pairs(embeddings, k * reach)
    z = scale(ranked, k) * np.array([gaps[pair] for pair in pairs])
    incidence = np.array([[bag in pair for pair in pairs] for bag in range(count)], dtype=float)
    u, v = random.uniform(0, 1, len(pairs)), random.uniform(0, k, count)
    for _ in range(1000):
        y, y_bar = u - step * (2 * u + incidence.T @ v), v + step * incidence @ u
        p, p_bar = np.maximum(0, abs(y) - 2 * step * z), (y_bar - np.sqrt(y_bar**2 + 4 * step)) / 2
        u_next = abs(u - y + p - step * (2 * p + incidence.T @ p_bar))
        v_next = abs(v - y_bar + p_bar + step * incidence @ p)
        if math.dist(u_next, u) < 1e-3 * math.hypot(*u) and math.dist(v_next, v) < 1e-3 * math.hypot(*v):
            break
        u, v = u_next, v_next
    adjacency = np.eye(count)
    for (i, j), weight in zip(pairs, u / u.max(), strict=True):
        adjacency[i, j] = adjacency[j, i] = weight
    return adjacency


def both_graphs(embeddings, degree, reach):
    return [infer(embeddings, degree, reach, np.random.default_rng(5)) for infer in (infer_graph, literal_graph)]


def points(count):
    return np.random.default_rng(0).normal(size=(count, 8))


@pytest.mark.parametrize(("count", "degree", "reach"), [(45, 3, 10), (20, 2, 1), (20, 1, 5), (4, 3, 10), (3, 3, 10)])
def test_equals_the_incidence_matrix_form(count, degree, reach):
    np.testing.assert_allclose(*both_graphs(points(count), degree, reach), atol=1e-9)


@pytest.mark.parametrize(("copies", "degree"), [(9, 3), (40, 5)])
def test_equal_embeddings_give_no_finite_term_to_the_scale(copies, degree):
    embeddings = points(40)
    embeddings[:copies] = embeddings[0]
    np.testing.assert_allclose(*both_graphs(embeddings, degree, 2), atol=1e-9)


def test_the_graph_is_symmetric_bounded_and_confined_to_the_candidates():
    graph = infer_graph(points(30), 2, 2, np.random.default_rng(0))
    edges = np.triu(graph, 1)
    assert (graph == graph.T).all()
    assert (graph.diagonal() == 1).all()
    assert (edges.min(), edges.max()) == (0, 1)
    assert set(zip(*edges.nonzero(), strict=True)) <= set(candidate_pairs(points(30), 4)[0])


@pytest.mark.parametrize("count", [1, 2])
def test_under_three_bags_there_are_no_edges(count):
    assert (infer_graph(points(count), 3, 10, np.random.default_rng(0)) == np.eye(count)).all()
