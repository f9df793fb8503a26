"""q and p as LightningModules."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.config import Config, NetworkConfig
from gmnn_scale.em.labels import LabelRows, Labels
from gmnn_scale.em.objectives import balanced_class_weights, consistency_loss, label_loss
from gmnn_scale.em.schedule import Phase
from gmnn_scale.hashing import derive_key
from gmnn_scale.inference import Inference
from gmnn_scale.nn.network import Network
from gmnn_scale.nn.rows import JoinedRows, Rows
from gmnn_scale.sampling.seeds import Fold, SeedSchedule
from gmnn_scale.training.learner import Learner
from gmnn_scale.training.loader import Batch, Epochs, Loader
from gmnn_scale.training.problem import Problem
from gmnn_scale.training.snapshot import Snapshot

# The hidden fold, the places of its nodes among those asked for, and their inference.
_Pass = tuple[Fold | None, Tensor, Inference]


class NodeModule(Learner):
    """A network that learns the nodes' ``targets``."""

    least_gain = 0.0005  # a large validation set finds a few more nodes right by luck alone
    problem: Problem
    features: Rows | None
    folds: int | None = None
    scoring_folds: Sequence[Fold] = ()
    _epochs_done = 0

    def __init__(self, problem: Problem, run: Config, config: NetworkConfig, in_width: int) -> None:
        network = Network(config, in_width, problem.num_classes, problem.edge_width)
        super().__init__(problem, run, network, in_width, len(problem.split.valid))
        self.targets: Labels = problem.gold
        self.class_weights = None
        if run.class_weights == "balanced" and not problem.is_new:
            classes = problem.true_classes(problem.split.train).to(problem.device)
            self.class_weights = balanced_class_weights(classes, problem.num_classes)

    def inputs(self, features: Rows | None, nodes: Tensor | None, hidden: Fold | None) -> Rows:
        """The network's input for ``nodes``, whose features are given; None is the whole graph."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        around = batch.neighbourhood
        inputs = self.inputs(around.features, around.input_nodes, batch.hidden)
        return self.network(inputs, around.blocks)

    def training_step(self, batch: Batch, _: int) -> Tensor:
        targets = self.targets.at(batch.neighbourhood.nodes)
        passes = [self(batch) for _ in range(2 if self.config.consistency else 1)]
        loss, *others = (
            label_loss(logits, targets, batch.weights, batch.num_gold, self.class_weights)
            for logits in passes
        )
        if others:
            disagreement = consistency_loss(torch.stack(passes))
            loss = (loss + others[0]) / 2 + self.config.consistency * disagreement
        return self._for_all_weights(loss)

    def loader(self, phase: Phase, *, repeat: int = 0) -> Loader:
        """This rank's batches for a phase. Each ``repeat`` of it has other ones."""
        problem, config = self.problem, self.config
        key = derive_key(self.run.seed, phase.name, phase.round, *[repeat] * bool(repeat))
        # Pretraining has no pseudo-labels, but its consistency loss wants the other nodes too.
        gold_only = phase.name == "pretrain" and not config.consistency
        seeds = SeedSchedule(
            problem.split.train,
            problem.pool[:0] if gold_only else problem.pool,
            batch_size=config.batch_size,
            key=key,
            pseudo_weight=getattr(phase.config, "pseudo_weight", 0.0),
            folds=self.folds,
        )
        return Loader(
            sampler=problem.sampler,
            features=self.features,
            schedule=seeds,
            fanout=config.fanout_per_hop,
            in_place=self.network.reads_in_place,
            dealt=self.network.thins and problem.device.type == "cpu",
            steps=phase.steps(seeds.steps_per_epoch),
            key=key,
            rank=problem.ranks.rank,
            world_size=problem.ranks.size,
        )

    def train_dataloader(self) -> Iterable[Batch]:
        """For a user's own Trainer. It pretrains while ``targets`` are the gold labels."""
        name: Any = "m_step" if isinstance(self, PModule) else "e_step"
        name = "pretrain" if self.targets is self.problem.gold else name
        one_epoch = dataclasses.replace(getattr(self.run, name), epochs=1, steps=None)
        phase, trainer = Phase(name, 0, one_epoch), self.trainer

        def epoch() -> Loader:
            loader = self.loader(phase, repeat=self._epochs_done + 1)
            return dataclasses.replace(
                loader, rank=trainer.global_rank, world_size=trainer.world_size
            )

        return Epochs(epoch)

    def on_train_epoch_end(self) -> None:
        self._epochs_done += 1

    def valid_score(self, logits: Tensor | None = None) -> float:
        """From 0 to 1. ``logits`` are the validation nodes', if they are at hand."""
        problem, found = self.problem, self.valid_logits() if logits is None else logits
        predicted = problem.evidence(len(found), lambda rows: as_probabilities(found[rows]))
        # Ranks that rounded differently would part ways.
        score = problem.ranks.first(lambda: problem.score(predicted))
        assert score is not None
        return score

    def validate(self) -> float:
        logits = self.valid_logits()
        return self.valid_score(logits) if logits.sum().isfinite() else math.nan

    def state(self) -> dict[str, Any]:
        is_gold = self.targets is self.problem.gold
        return super().state() | {"targets": None if is_gold else self.targets.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if state["targets"]:
            self.targets = self.problem.restored_labels(state["targets"])

    def logits(self, nodes: np.ndarray) -> Tensor:
        """(nodes, classes), in a scratch table."""
        return self._infer(len(nodes), self._passes(nodes))

    def embeddings(self, nodes: np.ndarray) -> Tensor:
        """(nodes, width): the last hidden layer."""
        return self._infer(len(nodes), self._passes(nodes, self.network.without_output()))

    def valid_logits(self) -> Tensor:
        return self._infer(len(self.problem.split.valid), self._valid_passes)

    @functools.cached_property
    def _valid_passes(self) -> list[_Pass]:
        return list(self._passes(self.problem.split.valid, to_validate=True))

    def _passes(
        self, nodes: np.ndarray, network: Network | None = None, to_validate: bool = False
    ) -> Iterator[_Pass]:
        """One per fold: a label that is not hidden would return to its node in two hops."""
        problem, network = self.problem, network or self.network
        for fold in self.scoring_folds or (None,):
            rows = torch.arange(len(nodes))
            if fold is not None:
                rows = rows[fold.holds(torch.tensor(nodes))]
            if len(rows):
                inference = self._inference(nodes[rows.numpy()], network, to_validate)
                yield fold, rows.to(problem.device), inference

    def _infer(self, num_nodes: int, passes: Iterable[_Pass]) -> Tensor:
        def chunks() -> Iterator[tuple[Tensor, Tensor]]:
            for fold, rows, inference in passes:
                for logits in inference.chunks(self.inputs(self.features, None, fold)):
                    yield rows[: len(logits)], logits
                    rows = rows[len(logits) :]

        if not num_nodes:
            return torch.empty(0, self.problem.num_classes, device=self.problem.device)
        with self._evaluating():
            return self.problem.scratch.collect(num_nodes, chunks(), sequential=True)


class QModule(NodeModule):
    """q(y_n | x_V), Eq. 7."""

    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(problem, config, config.q, problem.features.width)
        self.features = problem.features

    def inputs(self, features: Rows | None, nodes: Tensor | None, hidden: Fold | None) -> Rows:
        assert features is not None
        return features

    def draw(self, round_: int = 1, logits: Tensor | None = None) -> Labels:
        """ŷ for a round, which is p's ``targets``. ``logits`` are the pool's, if at hand."""
        em, key = self.run.em, derive_key(self.run.seed, "labels", round_)
        logits = self.logits(self.problem.pool) if logits is None else logits
        return self.problem.labeller.draw(logits, em.draw, em.temperature, key)


class PModule(NodeModule):
    """p(y_n | ŷ_NB(n), x_V), Eq. 15. Its targets are ŷ, which is also its input."""

    group = "p"

    def __init__(self, problem: Problem, config: Config) -> None:
        feature_width = problem.features.width if config.p.use_features else 0
        super().__init__(problem, config, config.p, problem.num_classes + feature_width)
        self.features = problem.features if config.p.use_features else None
        self.folds, self._feature_scale = config.p.folds, config.p.feature_scale
        key, count = derive_key(config.seed, "scoring folds"), self.folds or 0
        self.scoring_folds = [Fold(key, count, index) for index in range(count)]

    def inputs(self, features: Rows | None, nodes: Tensor | None, hidden: Fold | None) -> Rows:
        labels: Rows = LabelRows(self.targets, hidden)
        if nodes is not None:
            labels = labels.select(nodes)
        if features is None:
            return labels
        return JoinedRows([labels, features], [1.0, self._feature_scale])

    def distributions(self, logits: Tensor | None = None) -> Labels:
        """q's ``targets`` in an E-step. ``logits`` are the pool's, if at hand."""
        logits = self.logits(self.problem.pool) if logits is None else logits
        return self.problem.labeller.distributions(logits)

    def snapshot(self, valid: float, round_: int) -> Snapshot:
        return dataclasses.replace(super().snapshot(valid, round_), labels=self.targets)

    def restored_snapshot(self, state: dict[str, Any]) -> Snapshot:
        labels = None if self.problem.is_new else self.problem.restored_labels(state["labels"])
        return dataclasses.replace(super().restored_snapshot(state), labels=labels)

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        if snapshot.labels is not None:
            self.targets = snapshot.labels


def as_probabilities(logits: Tensor) -> Tensor:
    """In float64, where confident predictions still rank."""
    return logits.softmax(1, dtype=torch.float64)
