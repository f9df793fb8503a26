"""The batches of one phase."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.graph.block import Block
from gmnn_scale.graph.transfer import send
from gmnn_scale.hashing import derive_key
from gmnn_scale.nn.rows import Rows
from gmnn_scale.process import reusing_memory
from gmnn_scale.sampling.neighbours import UNLIMITED, NeighbourSampler
from gmnn_scale.sampling.prefetch import prefetched
from gmnn_scale.sampling.seeds import Fold, SeedSchedule


@dataclass(frozen=True)
class Neighbourhood:
    """All that a network reads for some seed nodes."""

    nodes: Tensor
    blocks: list[Block]
    input_nodes: Tensor | None  # None if the first block reads the whole graph's rows in place
    features: Rows | None  # the first block's input rows; None for p without features

    @classmethod
    def closed(
        cls, sampler: NeighbourSampler, features: Rows, nodes: np.ndarray, depth: int
    ) -> "Neighbourhood":
        """Of nodes that no edge enters from outside, so that one block serves every layer."""
        (block,), inputs = sampler.sample(nodes, [UNLIMITED])
        assert inputs is not None
        return cls(inputs, [block] * depth, inputs, features.select(inputs))


@dataclass(frozen=True)
class Batch:
    neighbourhood: Neighbourhood
    weights: Tensor  # of each seed's loss
    num_gold: int  # the first seeds are the gold ones
    hidden: Fold | None
    num_scored: int  # on all ranks together


@dataclass(frozen=True, kw_only=True)
class Steps(ABC):
    """Step t's batch is a function of the key, the rank and t, so iterating has no side effects.

    Any task's batch has a ``num_scored``.
    """

    sampler: NeighbourSampler
    features: Rows | None
    fanout: list[int]
    in_place: bool
    steps: int
    key: int
    rank: int = 0
    world_size: int = 1
    first_step: int = 0
    dealt: bool = False

    @property
    @abstractmethod
    def steps_per_pass(self) -> int:
        """Over all that there is to learn from."""

    @abstractmethod
    def _batches(self) -> Iterator[Any]:
        """From ``first_step`` on."""

    def __len__(self) -> int:
        return self.steps - self.first_step

    def __iter__(self) -> Iterator[Any]:
        batches = self._batches()
        return prefetched(batches, self.sampler.device) if self.sampler.can_prefetch else batches

    def _sample(self, nodes: np.ndarray, step: int) -> Neighbourhood:
        features, key = self.features, derive_key(self.key, step, self.rank)
        in_place = self.in_place and (features is None or features.readable_in_place)
        blocks, inputs = self.sampler.sample(
            nodes, self.fanout, key, in_place=in_place, dealt=self.dealt
        )
        if features is not None and inputs is not None:
            features = features.select(inputs)
        return Neighbourhood(
            send(torch.tensor(nodes), self.sampler.device), blocks, inputs, features
        )


@dataclass(frozen=True, kw_only=True)
class Loader(Steps):
    """With all seeds in each step and unlimited fan-out, the neighbourhood is built once."""

    schedule: SeedSchedule

    @property
    def steps_per_pass(self) -> int:
        return self.schedule.steps_per_epoch

    def _batches(self) -> Iterator[Batch]:
        is_fixed = self.schedule.same_nodes_each_step and set(self.fanout) == {UNLIMITED}
        neighbourhood = None
        for step in range(self.first_step, self.steps):
            whole = self.schedule.seeds(step)
            seeds = whole.shard(self.rank, self.world_size)
            if neighbourhood is None or not is_fixed:
                neighbourhood = self._sample(seeds.nodes, step)
            weights = send(torch.from_numpy(seeds.weights), self.sampler.device)
            yield Batch(neighbourhood, weights, seeds.num_gold, seeds.hidden, whole.num_scored)


@dataclass(frozen=True)
class Epochs:
    """Other batches in each of a Trainer's epochs."""

    current: Callable[[], Loader]

    def __len__(self) -> int:
        return len(self.current())

    def __iter__(self) -> Iterator[Batch]:
        with reusing_memory():  # for the steps that take them too, as in `fit`
            yield from self.current()
