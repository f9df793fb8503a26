"""One phase is one ``Trainer.fit``."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil
import pytorch_lightning as pl
import torch
from torch import Tensor

from gmnn_scale.config import Config
from gmnn_scale.em.schedule import Phase
from gmnn_scale.errors import UserError
from gmnn_scale.hashing import derive_key
from gmnn_scale.progress import Clock
from gmnn_scale.training import hardware
from gmnn_scale.training.averaging import MovingAverage
from gmnn_scale.training.learner import Learner
from gmnn_scale.training.loader import Steps
from gmnn_scale.training.snapshot import Snapshot
from gmnn_scale.training.trainer import fit


class Observer:
    """Hears how training goes. Override what you want to know."""

    def phase_started(self, phase: Phase, done: int, steps: int, later_steps: int) -> None: ...
    def step_ended(self) -> None: ...
    def epoch_ended(self, record: dict[str, Any]) -> None: ...
    def phase_ended(self, best_valid: float) -> None: ...


@dataclass
class Position:
    """How far a phase has come."""

    first_step: int = 0  # of the phase, counted over the whole run
    extras: dict[str, Any] = field(default_factory=dict)  # for the next epoch's record
    steps: int = 0
    epochs: int = 0
    best_epoch: int = 0  # the last that renewed the patience
    to_beat: float | None = None  # to renew it again
    # Of the epoch under way:
    seeds: int = 0
    seconds: float = 0.0


class PhaseRun(pl.Callback):
    """Trains a module through one phase, and validates, reports and keeps its best as it goes.

    To Lightning the phase is a single epoch, since its epochs and validation loop cost more than
    a step on a small graph. `state` is whole between steps, and wherever `Stopped` is raised.
    """

    def __init__(
        self,
        module: Learner,
        phase: Phase,
        loader: Steps,
        observer: Observer,
        position: Position | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._module, self._phase, self._loader, self._observer = module, phase, loader, observer
        self.position, self._clock = position or Position(), clock or Clock()
        self._ranks, self._device = module.problem.ranks, module.problem.device
        self._epoch_steps = phase.epoch_steps(loader.steps_per_pass)
        self._average = MovingAverage(module.network, module.config.averaging)
        self._statistics = [value for value in module.buffers() if value.is_floating_point()]
        self._process = psutil.Process()
        self._losses: list[Tensor] = []
        self._best: Snapshot | None = None
        self._best_optimizer: dict[str, Any] = {}
        hardware.seed(derive_key(loader.key, "noise", loader.rank), self._device)

    @property
    def step(self) -> int:
        """Counted over the whole run."""
        return self.position.first_step + self.position.steps

    def run(self, config: Config, between_steps: Callable[[], object] | None = None) -> Snapshot:
        module, self._between_steps = self._module, between_steps or self._ranks.poll
        with self._clock.part("training"):
            self._end_epoch_if_due()  # the run may have stopped inside a validation
            if not self._is_over:
                batches = dataclasses.replace(self._loader, first_step=self.position.steps)
                fit(module, batches, self, in_bf16=config.trainer.precision == "bf16")
        assert self._best is not None
        if self._phase.config.restore_best:
            module.load(self._best)
            module.optimizer.load_state_dict(self._best_optimizer)
        self._observer.phase_ended(self._best.valid)
        return self._best

    def state(self) -> dict[str, Any]:
        losses = self._mean_losses()
        weights = torch.stack([value.detach().sum() for value in self._module.parameters()])
        self._require_finite(losses.sum().item() + weights.sum().item())
        return {
            "position": vars(self.position),
            "losses": losses,
            "average": self._average.state(),
            "best": self._best and self._best.state(),
            "best_optimizer": self._best_optimizer,
            "generators": self._ranks.each(lambda: hardware.generator_states(self._device)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.position = Position(**state["position"])
        self._losses = list(state["losses"].to(self._device, copy=True))
        self._average.restore(state["average"])
        self._best = state["best"] and self._module.restored_snapshot(state["best"])
        self._best_optimizer = copy.deepcopy(state["best_optimizer"])
        # What was not saved, for a new rank or device, must not repeat the phase's first noise.
        hardware.seed(
            derive_key(self._loader.key, self._ranks.rank, "noise", self.step), self._device
        )
        if self._ranks.rank < len(state["generators"]):
            hardware.restore_generators(state["generators"][self._ranks.rank], self._device)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step_started = time.perf_counter()

    def on_train_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
    ) -> None:
        self._share_statistics()
        self._average.update()
        self._losses.append(outputs["loss"])
        self.position.steps += 1
        self.position.seeds += batch.num_scored
        self.position.seconds += time.perf_counter() - self._step_started
        self._observer.step_ended()
        self._end_epoch_if_due()
        trainer.should_stop = self._is_over
        self._between_steps()
        self._step_started = time.perf_counter()

    @property
    def _is_over(self) -> bool:
        position, patience = self.position, self._phase.config.patience or math.inf
        is_stale = position.epochs - position.best_epoch >= patience
        return is_stale or position.steps == self._loader.steps

    def _share_statistics(self) -> None:
        """Each rank's batch norms have seen only its own seeds."""
        if self._statistics and self._ranks.size > 1:
            means = self._ranks.mean(torch.stack(self._statistics))
            torch._foreach_copy_(self._statistics, list(means))

    def _mean_losses(self) -> Tensor:
        return self._ranks.mean(torch.stack(self._losses)) if self._losses else torch.empty(0)

    def _end_epoch_if_due(self) -> None:
        count, position = len(self._losses), self.position
        if count and (count == self._epoch_steps or position.steps == self._loader.steps):
            waiting = time.perf_counter()
            loss = self._mean_losses().mean().item()  # a GPU finishes its steps only now
            position.seconds += time.perf_counter() - waiting
            with self._clock.part("validation"), self._average.applied():
                self._end_epoch(loss, self._validate(loss))
            self._losses, position.seeds, position.seconds, position.extras = [], 0, 0.0, {}

    def _validate(self, loss: float) -> float:
        valid = self._module.validate()
        self._require_finite(loss + valid)
        return valid

    def _end_epoch(self, loss: float, valid: float) -> None:
        module, phase, position = self._module, self._phase, self.position
        position.epochs += 1
        record = {
            "phase": phase.name,
            "round": phase.round,
            "epoch": position.epochs,
            "step": self.step,
            "loss": loss,
            "valid": valid,
            "seconds": position.seconds,
            "seeds_per_second": position.seeds / position.seconds,
            "memory_gb": self._process.memory_info().rss / 1e9,
        }
        if phase.fold is not None:
            record["fold"] = phase.fold
        if self._device.type == "cuda":
            record["gpu_memory_gb"] = torch.cuda.max_memory_allocated(self._device) / 1e9
        self._observer.epoch_ended(record | position.extras)
        if self._best is None or valid > max(self._best.valid, position.to_beat or 0):
            position.best_epoch, position.to_beat = position.epochs, valid + module.least_gain
        if self._best is None or module.replaces(valid, self._best.valid):
            self._best = module.snapshot(valid, phase.round)
            if phase.config.restore_best:
                self._best_optimizer = copy.deepcopy(module.optimizer.state_dict())

    def _require_finite(self, total: float) -> None:
        if not math.isfinite(total):
            network = self._module.group
            raise UserError(
                f"Training diverged in {self._phase.name} by step {self.step}; the checkpoint "
                f"keeps the last good state. In a new run, lower --{network}.lr, or scale the "
                "features with --data.scaling standard."
            )
