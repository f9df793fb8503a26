"""What the sides share. Each runs in an environment of its own, so this needs only torch."""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Job = SimpleNamespace
Work = Callable[[], object]


def serve(*works: Callable[[Job], Work]) -> None:
    """Set up the job in the arguments. Then answer each line of input with seconds per repeat."""
    job = Job(**json.loads(sys.argv[1]))
    job.dtype = torch.bfloat16 if job.precision == "bf16" else torch.float32
    work = {make.__name__: make for make in works}[job.work](job)
    for seconds in map(float, sys.stdin):
        started, repeats = time.perf_counter(), 0
        while not repeats or time.perf_counter() - started < seconds:
            work()
            repeats += 1
        print(f"seconds {(time.perf_counter() - started) / repeats}", flush=True)


def load(job: Job, name: str) -> Tensor:
    """In its final form, so that no conversion counts towards a side's memory."""
    if name == "features":
        bits = np.load(f"{job.folder}/features_{job.precision}.npy")
        return torch.from_numpy(bits).view(job.dtype)
    return torch.from_numpy(np.load(f"{job.folder}/{name}.npy"))


def adam(job: Job, model: nn.Module) -> torch.optim.Optimizer:
    can_fuse = torch.__version__ >= "2.4"
    return torch.optim.Adam(
        model.parameters(), job.lr, weight_decay=job.weight_decay, fused=can_fuse
    )


def endless(batches: Iterable) -> Callable[[], Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches)).__next__


def layer_shapes(job: Job) -> list[tuple[int, int, bool]]:
    """The widths in and out, and whether the layer is the last."""
    widths = [job.features, *[job.width] * (len(job.fanout) - 1), job.classes]
    return [(*widths[hop : hop + 2], hop == len(job.fanout) - 1) for hop in range(len(job.fanout))]


def gin_mlp(job: Job, in_width: int, out_width: int) -> nn.Module:
    first, second = nn.Linear(in_width, job.width), nn.Linear(job.width, out_width)
    return nn.Sequential(first, nn.ReLU(inplace=True), second)


class Stack(nn.ModuleList):
    """Layers with ReLU and dropout between them. ``apply_layer`` is the library's own call."""

    def __init__(self, job: Job, layers: Iterable[nn.Module], apply_layer: Callable) -> None:
        super().__init__(layers)
        self._job, self._apply_layer = job, apply_layer

    def forward(self, x: Tensor, blocks: Sequence) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self._job.precision == "bf16"):
            for index, (layer, block) in enumerate(zip(self, blocks, strict=True)):
                is_last = index == len(self) - 1
                x = self._apply_layer(layer, block, x, is_last)
                if not is_last:
                    x = F.dropout(x.relu_(), self._job.dropout, self.training)
        return x


def training(job: Job, model: nn.Module, next_batch: Callable[[], tuple]) -> Work:
    """A batch is its labels, then the model's arguments."""
    optimizer = adam(job, model)

    def step() -> None:
        labels, *arguments = next_batch()
        optimizer.zero_grad()
        F.cross_entropy(model(*arguments).float(), labels).backward()
        optimizer.step()

    return step
