"""A GMNN: q, p, and the best snapshot of each stage of their training."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.config import Config
from gmnn_scale.em.selection import select
from gmnn_scale.scratch import row_chunks
from gmnn_scale.training.modules import NodeModule, PModule, QModule, as_probabilities
from gmnn_scale.training.problem import Problem
from gmnn_scale.training.snapshot import Snapshot
from gmnn_scale.training.trainable import Trainable

log = logging.getLogger(__name__)

_Output = Callable[[NodeModule, np.ndarray], Tensor]


class Model(Trainable):
    """Its predictors are the stages ``pretrain``, ``q`` and ``p``, and the ``blend`` of q and p."""

    problem: Problem

    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(problem, config)
        self.q = QModule(problem, config)
        self.p = PModule(problem, config)
        self._tables: dict[tuple[str, _Output], Tensor] = {}
        self._focus: np.ndarray | None = None

    def module(self, stage: str) -> NodeModule:
        return self.p if stage == "p" else self.q

    @property
    def predictors(self) -> list[str]:
        stages: list[str] = [stage for stage in ("pretrain", "q", "p") if stage in self.snapshots]
        return [*stages, "blend"] if "p" in stages else stages

    def probabilities(self, predictor: str, nodes: np.ndarray) -> Tensor:
        """(nodes, classes), on the CPU. Call it once training is over."""
        if predictor == "blend":
            return (self.probabilities("q", nodes) + self.probabilities("p", nodes)) / 2
        return as_probabilities(self._rows(predictor, NodeModule.logits, nodes))

    def embeddings(self, predictor: str, nodes: np.ndarray) -> Tensor:
        """(nodes, width) from q, which unlike p does not depend on the labels at hand."""
        stage = "pretrain" if predictor == "pretrain" else "q"
        return self._rows(stage, NodeModule.embeddings, nodes)

    def keep(self, stage: str, snapshot: Snapshot) -> None:
        self.snapshots[stage] = snapshot
        self._tables.pop((stage, NodeModule.logits), None)

    def pool_logits(self, module: NodeModule) -> Tensor:
        """As the module is now. If that is a stage's best, one exact pass serves its scores too."""
        problem, weights = self.problem, module.network.state_dict()
        for stage, best in self.snapshots.items():
            is_best = self.module(stage) is module and _equal(weights, best.weights)
            if is_best and self.config.trainer.inference != "sampled":
                parts = (
                    self._rows(stage, NodeModule.logits, problem.pool[rows]).to(problem.device)
                    for rows in row_chunks(len(problem.pool), problem.num_classes)
                )
                return problem.scratch.stack(len(problem.pool), parts, sequential=True)
        return module.logits(problem.pool)

    def focus(self, nodes: np.ndarray) -> None:
        """Promise to ask for no other nodes, so that no others are computed."""
        self._focus = np.unique(nodes)

    def redraw(self) -> None:
        """Give p a ŷ for a new graph, from the q that was nearest to its teacher."""
        snapshot = self.snapshots["p"]
        self.q.load(self.snapshots["pretrain" if snapshot.round == 1 else "q"])
        self.snapshots["p"] = dataclasses.replace(snapshot, labels=self.q.draw(snapshot.round))

    def summary(self) -> dict[str, Any]:
        """The predictor chosen on validation, and each stage's scores."""
        problem, split = self.problem, self.problem.split
        on_valid = {name: self._evidence(name, split.valid) for name in self.predictors}
        selected = problem.ranks.first(
            lambda: select(on_valid, problem.valid_classes, problem.score)
        )
        if selected == "pretrain" and "q" in on_valid:
            log.warning("EM made q worse on validation, so the result is the pretrained q.")
        test_classes = problem.true_classes(split.test)  # read nowhere else
        scores = {
            name: {
                "valid": problem.score(on_valid[name]),
                "test": problem.score(self._evidence(name, split.test), test_classes),
            }
            for name in self.predictors
            if name != "blend" or name == selected
        }
        chosen = {"metric": problem.metric, "selected": selected, **scores[selected]}
        return chosen | {"stages": {name: scores[name] for name in scores if name != "blend"}}

    def _rows(self, stage: str, output: _Output, nodes: np.ndarray) -> Tensor:
        def infer(distinct: np.ndarray) -> Tensor:
            self.module(stage).load(self.snapshots[stage])
            return output(self.module(stage), distinct).cpu()

        if self.config.trainer.inference == "sampled":
            distinct, places = np.unique(nodes, return_inverse=True)
            return infer(distinct)[torch.from_numpy(places)]
        focus = self._focus
        if (stage, output) not in self._tables:  # an exact pass over a split costs as much as all
            everyone = np.arange(self.problem.graph.num_nodes)
            self._tables[stage, output] = infer(everyone if focus is None else focus)
        places = nodes if focus is None else focus.searchsorted(nodes)
        return self._tables[stage, output].index_select(0, torch.tensor(places))

    def _evidence(self, predictor: str, nodes: np.ndarray) -> Tensor:
        return self.problem.evidence(
            len(nodes), lambda rows: self.probabilities(predictor, nodes[rows])
        )


def _equal(weights: dict[str, Tensor], others: dict[str, Tensor]) -> bool:
    return all(torch.equal(value, others[name].to(value.device)) for name, value in weights.items())
