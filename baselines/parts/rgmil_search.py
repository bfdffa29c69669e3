"""RGMIL's search: two agents pick a threshold and a depth, by value decomposition with double Q-learning.

Departures: the nine blocks are stratified. The size observation has at most 256 entries, and larger bags share the
last. The mean instance is divided by its L1 norm, as the official signed sum vanishes on centred features. The search
ends after 150 steps (officially 10,000), or five for each epoch of a shortened run, with the commonest recent pair.
"""

import copy
from collections import Counter, deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

BLOCKS, SLOTS, MAX_DEPTH = 9, 20, 10
WINDOW, MOST_TRAININGS, DISCOUNT, LARGEST_SIZE = 10, 10, 0.95, 256

Observation = tuple[Tensor, Tensor]  # for the threshold agent, for the depth agent


def observe(
    blocks: list[np.ndarray], sizes: np.ndarray, mean_similarities: np.ndarray, feature_sums: np.ndarray
) -> list[Observation]:
    """Describe each block by its similarity at each bag size and by its mean instance."""
    entries = min(int(sizes.max()), LARGEST_SIZE)
    observations = []
    for block in blocks:
        places = np.minimum(sizes[block], entries) - 1
        counts = np.bincount(places, minlength=entries)
        by_size = np.bincount(places, mean_similarities[block], entries) / counts.clip(1)
        direction = feature_sums[block].sum(0)
        parts = [torch.tensor(part / (np.abs(part).sum() or 1), dtype=torch.float32) for part in (by_size, direction)]
        observations.append((torch.cat(parts), torch.cat(parts[::-1])))
    return observations


def _agent(width: int) -> nn.Module:
    layers = [part for out in [width] * 7 + [SLOTS] for part in (nn.Linear(width, out), nn.LeakyReLU(0.1))]
    return nn.Sequential(*layers, nn.Softmax(0), nn.Softmax(0))  # the second softmax is official


def _explore(random: np.random.Generator, choices: int) -> int:
    """A choice from 0, with odds that fall linearly."""
    odds = np.arange(choices, 0, -1)
    return int(random.choice(choices, p=odds / odds.sum()))


class Agents:
    """Tiny, and asked for a decision at every step, so they stay on the CPU."""

    def __init__(self, width: int) -> None:
        self.online = nn.ModuleList([_agent(width), _agent(width)])
        self.targets = copy.deepcopy(self.online).requires_grad_(False)
        # Adam treats each weight alone, so one optimiser equals one for each agent.
        self.optimizer = torch.optim.Adam(self.online.parameters(), lr=5e-4, weight_decay=1e-3, fused=True)
        self.updates = 0

    @torch.no_grad()
    def best(self, agent: int, observation: Observation) -> int:
        return int(self.online[agent](observation[agent]).argmax())

    def act(self, observation: Observation, exploration: float, random: np.random.Generator) -> tuple[int, int]:
        threshold = _explore(random, SLOTS) if random.random() < exploration else self.best(0, observation)
        depth = 2 * _explore(random, MAX_DEPTH) if random.random() < exploration else self.best(1, observation)
        return threshold, depth

    def learn(self, before: Observation, slots: tuple[int, int], reward: float, after: Observation) -> None:
        value = sum(self.online[agent](before[agent])[slots[agent]] for agent in (0, 1))
        future = sum(self.targets[agent](after[agent])[self.best(agent, after)] for agent in (0, 1))
        self.optimizer.zero_grad()
        torch.as_tensor(value - reward - DISCOUNT * future).square().backward()
        self.optimizer.step()
        if self.updates % WINDOW == 0:
            self.targets.load_state_dict(self.online.state_dict())
        self.updates += 1


def search(
    observations: list[Observation],
    trial: Callable[[float, int, bool], float],
    most_steps: int,
    random: np.random.Generator,
) -> tuple[float, int, int]:
    """The chosen threshold and depth, and the steps taken.

    `trial(threshold, depth, train)` returns the validation accuracy, after one more epoch if `train` is set.
    """
    agents = Agents(len(observations[0][0]))
    memory: deque[tuple[Observation, tuple[int, int], float, Observation]] = deque(maxlen=20)
    accuracies, rewards = [0.0] * WINDOW, [0.0] * WINDOW
    pairs: list[tuple[float, int]] = []
    block = int(random.integers(BLOCKS))
    for step in range(most_steps):
        slots = agents.act(observations[block], max(0.0, 1 - step / 49), random)
        threshold, depth = pair = (slots[0] + 1) / SLOTS, slots[1] // 2 + 1
        pairs.append(pair)
        accuracy = trial(threshold, depth, pairs.count(pair) <= MOST_TRAININGS)
        rewards.append(accuracy - float(np.mean(accuracies[-WINDOW:])))
        accuracies.append(accuracy)
        following = round(threshold + depth) % (BLOCKS - 1) + 1
        memory.append((observations[block], slots, rewards[-1], observations[following]))
        block = following
        if step >= WINDOW:
            agents.learn(*memory[random.integers(len(memory))])
            if abs(np.mean(rewards[-WINDOW:])) <= 1e-4 and len(set(pairs[-WINDOW - 1 : -1])) == 1:
                return threshold, depth, step + 1
    threshold, depth = Counter(reversed(pairs[-WINDOW:])).most_common(1)[0][0]  # ties go to the latest
    return threshold, depth, most_steps
