"""Algorithm 1 of Qu, Bengio and Tang 2019. It starts at `EMDriver.run`."""

import logging
from typing import Any

import torch
from torch import Tensor

from gmnn_scale.em.diagnostics import describe_draw, describe_p, spaced
from gmnn_scale.em.labels import Labels
from gmnn_scale.em.schedule import Phase
from gmnn_scale.progress import Clock
from gmnn_scale.training.driver import Driver, Save
from gmnn_scale.training.learner import Learner
from gmnn_scale.training.model import Model
from gmnn_scale.training.phase import Observer
from gmnn_scale.training.snapshot import Snapshot

log = logging.getLogger(__name__)

_RIVALS = {"pretrain": (), "p": ("p",), "q": ("q", "pretrain")}


class EMDriver(Driver):
    """Between the phases, it refreshes the caches that q and p learn from."""

    model: Model

    def __init__(self, model: Model, clock: Clock, save: Save, observer: Observer) -> None:
        super().__init__(model, clock, save, observer)
        self.problem, self._pool = model.problem, model.problem.labeller.pool
        self._last_better_round = 0
        self._diagnostics: dict[str, Any] = {}
        self._q_classes = torch.empty(0)

    def run(self) -> None:
        for phase in self._remaining():
            if self._under_way is None:  # or else the checkpoint had the phase's cache
                with self._clock.part("label caches"):
                    self._refresh_cache(phase)
            best = self._train(phase, self._diagnostics if phase.name == "e_step" else {})
            self._keep(phase, best)
            if self._has_converged(phase):
                self._done = len(self.phases) - 1

    def _refresh_cache(self, phase: Phase) -> None:
        q, p, logits_of = self.model.q, self.model.p, self.model.pool_logits
        if phase.name == "pretrain":  # q learns the gold labels, Eq. 12
            q.targets = self.problem.gold
        elif phase.name == "m_step":  # p learns each ŷ(n) from the ŷ around n, Eq. 16
            p.targets = self._draw(logits_of(q), phase)
        elif self.config.em.teacher == "p":  # q learns p's distribution and the gold, Eq. 13
            q.targets = self._distribution(logits_of(p))
        else:  # self-training
            q.targets = self._draw(logits_of(q), phase)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._last_better_round = state["last_better_round"]
        self._diagnostics = state["diagnostics"]
        self._q_classes = state["q_classes"].to(self.problem.device, copy=True)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "last_better_round": self._last_better_round,
            "diagnostics": self._diagnostics,
            "q_classes": self._q_classes,
        }

    def _in_training(self) -> dict[str, Learner]:
        return {"q": self.model.q, "p": self.model.p}

    def _draw(self, q_logits: Tensor, phase: Phase) -> Labels:
        """ŷ, drawn once for the round."""
        problem, labels = self.problem, self.model.q.draw(phase.round, q_logits)
        previous = self.model.module(phase.stage).targets if phase.round > 1 else None
        self._q_classes = spaced(q_logits, problem.num_classes).argmax(1)
        self._diagnostics = describe_draw(q_logits, labels, previous, self._pool, problem.graph)
        shares = zip(problem.classes, self._diagnostics["class_shares"], strict=True)
        vanished = [label for label, share in shares if not share]
        self._diagnostics["vanished_classes"] = vanished
        if vanished:
            log.warning(
                "Round %d drew no pseudo-label of class %s. If rare classes matter, try "
                "--class_weights balanced with --metric macro_f1.",
                phase.round,
                ", ".join(map(repr, vanished[:8])) + (", ..." if len(vanished) > 8 else ""),
            )
        return labels

    def _distribution(self, p_logits: Tensor) -> Labels:
        labels = self.model.p.targets
        self._diagnostics |= describe_p(p_logits, self._q_classes, labels, self._pool)
        return self.model.p.distributions(p_logits)

    def _keep(self, phase: Phase, best: Snapshot) -> None:
        stage, snapshots = phase.stage, self.model.snapshots
        # The first E-step has the pretrained q to beat. The first p has no rival, so is no gain.
        rivals = [snapshots[name] for name in _RIVALS[stage] if name in snapshots]
        if rivals and best.valid > rivals[0].valid + self.model.q.least_gain:
            self._last_better_round = phase.round
        if stage not in snapshots or self.model.q.replaces(best.valid, snapshots[stage].valid):
            self.model.keep(stage, best)
        if self.config.em.teacher == "p":  # p's distribution is large, and has served its purpose
            self.model.q.targets = self.problem.gold

    def _has_converged(self, phase: Phase) -> bool:
        patience = self.config.em.patience
        if phase.name != "e_step" or not patience or phase is self.phases[-1]:
            return False
        if phase.round - self._last_better_round < patience:
            return False
        log.info("Validation has converged: no gain since round %d.", self._last_better_round)
        return True
