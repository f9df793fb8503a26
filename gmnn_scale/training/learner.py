"""What every task's LightningModule has: a network, its optimiser, and its inference."""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from gmnn_scale.config import Config
from gmnn_scale.em.schedule import Phase
from gmnn_scale.hashing import derive_key
from gmnn_scale.inference import Inference, LayerwiseInference, SampledInference
from gmnn_scale.nn.network import Network
from gmnn_scale.process import reusing_memory
from gmnn_scale.training.loaded import LoadedGraph
from gmnn_scale.training.loader import Steps
from gmnn_scale.training.snapshot import Snapshot

_OPTIMIZERS: dict[str, Any] = {
    "adam": functools.partial(torch.optim.Adam, fused=True),
    "adamw": functools.partial(torch.optim.AdamW, fused=True),
    "rmsprop": torch.optim.RMSprop,
}
_FEW_TO_VALIDATE_ON = 200


class Learner(pl.LightningModule):
    """It keeps one optimiser through all of its phases.

    A task gives it `loader`, ``training_step`` and `validate`.
    """

    group = "q"  # of the settings that shape it
    least_gain = 0.0  # on validation, that is worth more epochs

    def __init__(
        self, problem: LoadedGraph, run: Config, network: Network, in_width: int, num_valid: int
    ) -> None:
        super().__init__()
        self.problem, self.run, self.config = problem, run, network.config
        self.network, self.in_width, self._num_valid = network, in_width, num_valid
        self.to(problem.device)
        config = self.config
        # Decay on a norm's gain would shrink the signal at every hop.
        norms = list(network.norms.parameters())
        decayed = [value for name, value in network.named_parameters() if "norms." not in name]
        groups = [{"params": decayed, "weight_decay": config.weight_decay}, {"params": norms}]
        self.optimizer = _OPTIMIZERS[config.optimizer](groups, lr=config.lr, weight_decay=0.0)

    def loader(self, phase: Phase) -> Steps:
        """This rank's batches for a phase."""
        raise NotImplementedError

    def validate(self) -> float:
        """The validation score, the same on all ranks; NaN if an output is not finite."""
        raise NotImplementedError

    def replaces(self, valid: float, best_valid: float) -> bool:
        """Whether later weights should replace the best so far, given both validation scores.

        A coarse or perfect score ties long before training is done, so there the later ones win.
        """
        is_blunt = self._num_valid < _FEW_TO_VALIDATE_ON or valid == 1
        return valid > best_valid or (valid == best_valid and is_blunt)

    def snapshot(self, valid: float, round_: int) -> Snapshot:
        return Snapshot(valid, round_, _copied(self.network.state_dict()))

    def restored_snapshot(self, state: dict[str, Any]) -> Snapshot:
        return Snapshot(state["valid"], state["round"], _copied(state["weights"]))

    def load(self, snapshot: Snapshot) -> None:
        self.network.load_state_dict(snapshot.weights)

    def state(self) -> dict[str, Any]:
        """All that its training needs to go on."""
        return {"weights": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # the sampler has put it there

    def _for_all_weights(self, loss: Tensor) -> Tensor:
        """A block without edges skips some weights, and DDP waits for every gradient."""
        if self.problem.ranks.size > 1 and not self.network.only_aggregates:
            return loss + 0 * sum(weight.sum() for weight in self.parameters())
        return loss

    def _inference(
        self, nodes: np.ndarray, network: Network, to_validate: bool = False
    ) -> Inference:
        problem, kind = self.problem, self.run.trainer.inference
        if kind == "sampled" or (kind == "mixed" and to_validate):
            key = derive_key(self.run.seed, "inference")
            return SampledInference(network, problem.sampler, nodes, key, problem.ranks)
        return LayerwiseInference(
            network,
            problem.sampler,
            nodes,
            self.in_width,
            scratch=problem.scratch,
            ranks=problem.ranks,
        )

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        device, in_bf16 = self.problem.device, self.run.trainer.precision == "bf16"
        if self.device != device:  # a Trainer leaves the module on the CPU
            self.to(device)
        self.eval()
        autocast = torch.autocast(device.type, torch.bfloat16, enabled=in_bf16)
        with reusing_memory(), torch.no_grad(), autocast:
            yield
        self.train()


def _copied(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in weights.items()}
