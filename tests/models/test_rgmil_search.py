import copy
from collections import Counter
from itertools import chain, cycle, repeat

import numpy as np
import pytest
import torch

from baselines.parts.rgmil_search import Agents, observe, search
from models.harness import close, spy
from models.literal import leaky, lin


def observations():
    return [(row, row.flip(0)) for row in torch.randn(9, 4)]


def run(monkeypatch, slots, accuracies, most_steps=150):
    """A search whose agents choose by script. Returns its result, its trials, what the agents saw and their lessons."""
    slots, accuracies, blocks, trials, asked, lessons = iter(slots), iter(accuracies), observations(), [], [], []

    def number(observation):
        return next(index for index, block in enumerate(blocks) if block is observation)

    def act(self, observation, exploration, random):
        asked.append((number(observation), exploration))
        return next(slots)

    def learn(self, before, chosen, reward, after):
        lessons.append((number(before), chosen, reward, number(after)))

    def trial(*arguments):
        trials.append(arguments)
        return next(accuracies)

    monkeypatch.setattr(Agents, "act", act)
    monkeypatch.setattr(Agents, "learn", learn)
    return search(blocks, trial, most_steps, np.random.default_rng(0)), trials, asked, lessons


def test_observations():
    sizes, similarities = np.array([1, 3, 3, 2]), np.array([1.0, 0.2, 0.4, 0.5])
    sums = np.array([[1.0, -2], [0, -1], [0, 0], [0, 0]])
    first, second = observe([np.array([0, 1, 2]), np.array([3])], sizes, similarities, sums)
    assert first[0].tolist() == pytest.approx([1 / 1.3, 0, 0.3 / 1.3, 0.25, -0.75])
    assert first[1].tolist() == pytest.approx([0.25, -0.75, 1 / 1.3, 0, 0.3 / 1.3])
    assert second[0].tolist() == [0, 1, 0, 0, 0]


def test_bags_above_256_instances_share_the_last_entry():
    ((seen, _),) = observe([np.arange(3)], np.array([1, 256, 900]), np.array([0.7, 0.2, 0.4]), np.ones((3, 1)))
    assert seen.tolist() == pytest.approx([0.7, *[0] * 254, 0.3, 1])


def test_it_stops_once_the_pair_and_the_accuracy_settle(monkeypatch):
    result, trials, *_ = run(monkeypatch, repeat((12, 3)), repeat(0.5))
    # The reward is 0 from step 11, so ten such rewards have come by step 20.
    assert result == (0.65, 2, 20)
    assert trials == [(0.65, 2, True)] * 10 + [(0.65, 2, False)] * 10


def test_it_returns_the_current_pair_after_ten_equal_ones(monkeypatch):
    slots = chain([(0, 0), (1, 0)] * 10, [(4, 4)] * 10, repeat((19, 19)))
    assert run(monkeypatch, slots, repeat(0.5))[0] == (1.0, 10, 31)


@pytest.mark.parametrize(
    ("slots", "pair"), [([(0, 0), (0, 1), (1, 2)], (0.05, 1)), ([(0, 0), (1, 2)], (0.1, 2))], ids=["commonest", "tie"]
)
def test_the_cap_returns_the_commonest_recent_pair_and_the_latest_on_ties(slots, pair, monkeypatch):
    result, trials, *_ = run(monkeypatch, cycle(slots), repeat(0.5))
    assert result == (*pair, 150)
    assert Counter(trial[:2] for trial in trials if trial[2]) == {(0.05, 1): 10, (0.1, 2): 10}


def test_rewards_blocks_exploration_and_memory(monkeypatch):
    random = np.random.default_rng(1)
    slots = [(9, 2), (9, 4), *map(tuple, random.integers(20, size=(58, 2)).tolist())]  # 2.5 and 3.5 round to even
    accuracies = random.random(60)
    _, trials, asked, lessons = run(monkeypatch, slots, accuracies, 60)
    assert [trial[:2] for trial in trials] == [(pytest.approx(0.05 * (a + 1)), -(-(b + 1) // 2)) for a, b in slots]
    assert [exploration for _, exploration in asked] == pytest.approx([max(0, 1 - t / 49) for t in range(60)])
    blocks = [asked[0][0], *(round(threshold + depth) % 8 + 1 for threshold, depth, _ in trials)]
    assert [block for block, _ in asked] == blocks[:-1]
    assert blocks[1:3] == [3, 5]
    rewards = [accuracies[t] - accuracies[:t][-10:].sum() / 10 for t in range(60)]
    transitions = [(blocks[t], slots[t], pytest.approx(rewards[t]), blocks[t + 1]) for t in range(60)]
    ages = [t - transitions.index(lesson) for t, lesson in zip(range(10, 60), lessons, strict=True)]
    assert min(ages) >= 0
    assert 10 < max(ages) < 20


def test_exploration_favours_low_thresholds_and_shallow_networks():
    agents, (observation, *_), random = Agents(4), observations(), np.random.default_rng(0)
    thresholds, depths = np.array([agents.act(observation, 1.0, random) for _ in range(4000)]).T
    assert np.bincount(thresholds) / 4000 == pytest.approx(np.arange(20, 0, -1) / 210, abs=0.015)
    assert np.bincount(depths)[::2] / 4000 == pytest.approx(np.arange(10, 0, -1) / 55, abs=0.02)
    assert not (depths % 2).any()


def values(agent, row):
    layers = [layer for layer in agent.modules() if isinstance(layer, torch.nn.Linear)]
    assert [layer.out_features for layer in layers] == [4] * 7 + [20]
    for layer in layers:
        row = leaky(lin(layer, row), 0.1)
    return row.softmax(0).softmax(0)


def test_learning_is_value_decomposition_with_double_q_learning():
    agents, blocks = Agents(4), [tuple(part.double() for part in block) for block in observations()]
    agents.online.double()
    agents.targets.double()
    online, targets = copy.deepcopy(agents.online), copy.deepcopy(agents.online)
    optimizers = [torch.optim.Adam(agent.parameters(), lr=5e-4, weight_decay=1e-3) for agent in online]
    for update in range(1, 23):
        before, after, slots, reward = blocks[update % 9], blocks[update % 4], (update % 20, 7), 0.3 - update / 40
        best = [int(values(online[k], after[k]).argmax()) for k in (0, 1)]
        assert agents.act(after, 0.0, np.random.default_rng(0)) == tuple(best)
        future = sum(values(targets[k], after[k])[best[k]] for k in (0, 1)).detach()
        online.zero_grad()
        ((sum(values(online[k], before[k])[slots[k]] for k in (0, 1)) - reward - 0.95 * future) ** 2).backward()
        for optimizer in optimizers:
            optimizer.step()
        targets = copy.deepcopy(online) if update in (1, 11, 21) else targets
        agents.learn(before, slots, reward, after)
        close([agents.online.state_dict(), agents.targets.state_dict()], [online.state_dict(), targets.state_dict()])


def test_real_agents_learn_from_the_eleventh_step_and_end_within_the_cap(monkeypatch):
    lessons, trials = spy(monkeypatch, Agents, "learn"), []

    def trial(threshold, depth, train):
        trials.append((threshold, depth, train))
        return threshold / depth

    *_, steps = search(observations(), trial, 150, np.random.default_rng(0))
    assert len(trials) == len(lessons) + 10 == steps <= 150
    assert max(Counter(trial for trial in trials if trial[2]).values()) == 10
