"""The device, precision, inference and threads of a run."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

import numba
import torch
from torch import Tensor

from gmnn_scale.config import Config, TrainerConfig
from gmnn_scale.datasets import Survey
from gmnn_scale.errors import UserError
from gmnn_scale.footprint import suited_inference
from gmnn_scale.graph.store import Graph
from gmnn_scale.placement import Placement
from gmnn_scale.process import reusing_memory
from gmnn_scale.ranks import ALONE, Ranks, join
from gmnn_scale.resources import available_memory, usable_cpus
from gmnn_scale.sampling import resident_bytes

log = logging.getLogger(__name__)


def choose_device(config: TrainerConfig, placement: Placement = ALONE.placement) -> torch.device:
    if config.accelerator == "cpu" or not torch.cuda.is_available():
        if config.accelerator == "cuda":
            raise UserError("trainer.accelerator is cuda, but torch finds no GPU. Use cpu or auto.")
        return torch.device("cpu")
    # Under Slurm's --gpus-per-task=1, each rank sees only its own.
    return torch.device("cuda", placement.local_rank % torch.cuda.device_count())


def require_own_gpus(ranks: Ranks, uuid: str, visible: int) -> None:
    """Every rank learns of a shortage on any node."""
    placement, found = ranks.placement, len(set(ranks.on_this_node(uuid)))
    if (fewest := min(ranks.each(lambda: found))) < placement.devices:
        fix = "Lower --trainer.devices"
        if placement.launcher == "srun":
            fix = f"Use `#SBATCH --gpus-per-node={placement.devices}`, or fewer tasks"
        raise UserError(
            f"A node has {placement.devices} processes and {fewest} GPU(s), and each process "
            f"needs its own. {fix}."
        )
    if placement.launcher == "srun" and visible > placement.devices:
        log.warning(
            "%d GPUs will idle. Use `#SBATCH --ntasks-per-node=%d`.", visible - found, visible
        )


def choose_sampler(config: TrainerConfig, graph: Graph, device: torch.device) -> str:
    """The torch sampler keeps the graph and its features on the device."""
    if config.sampler != "auto":
        return config.sampler
    fits = device.type == "cuda" and resident_bytes(graph) <= _gpu_memory(device) / 2
    return "torch" if fits else "numba"


def _gpu_memory(device: torch.device) -> int:
    """What is free, or would be without torch's cache."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated bf16 is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def resolved(config: Config, survey: Survey, device: torch.device) -> Config:
    """``config`` with precision and inference decided, so that saving it repeats the run."""
    if config.trainer.precision == "auto":
        # Whole-graph batches are too small to gain from bf16.
        in_bf16 = config.q.batch_size is not None and has_bf16(device)
        config = _with_trainer(config, precision="bf16" if in_bf16 else "fp32")
    if config.trainer.inference == "auto":
        memory = available_memory() // (config.trainer.devices or 1)
        if device.type == "cuda":
            memory = _gpu_memory(device)
        config = _with_trainer(config, inference=suited_inference(config, survey, memory))
    return config


def _with_trainer(config: Config, **changes: Any) -> Config:
    return dataclasses.replace(config, trainer=dataclasses.replace(config.trainer, **changes))


def on_any_machine(config: Config) -> Config:
    """Without the resources that training had."""
    free = {"devices": None, "num_nodes": None, "threads": None, "memory_gb": None}
    sampler = "pyg" if config.trainer.sampler == "pyg" else "auto"  # the others draw alike
    config = _with_trainer(config, accelerator="auto", sampler=sampler, **free)
    is_emulated = not has_bf16(choose_device(config.trainer))
    return _with_trainer(config, precision="fp32") if is_emulated else config


def seed(key: int, device: torch.device) -> None:
    """Only the generators that `borrowed` restores."""
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)


def generator_states(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    return states | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def restore_generators(states: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"].clone())
    if device.type == "cuda" and "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"].clone(), device)


def share_of_threads(ranks: Ranks) -> int:
    """Ranks divide the CPUs that they have in common. OMP_NUM_THREADS is a limit for each."""
    mine = usable_cpus()
    sharers = sum(not mine.isdisjoint(theirs) for theirs in ranks.on_this_node(mine))
    default = torch.get_num_threads()  # counts cores, where the CPUs may be hyperthreads
    limit = default if "OMP_NUM_THREADS" in os.environ else default // sharers
    return max(1, min(limit, len(mine) // sharers))


@contextlib.contextmanager
def borrowed(config: TrainerConfig, placement: Placement) -> Iterator[tuple[torch.device, Ranks]]:
    """Set threads, the allocator and Lightning's log; then restore those and the random state."""
    device = choose_device(config, placement)
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        ranks = join(placement, device)
        if device.type == "cuda":
            uuid = str(torch.cuda.get_device_properties(device).uuid)
            require_own_gpus(ranks, uuid, torch.cuda.device_count())
        threads = config.threads or share_of_threads(ranks)
        lightning = logging.getLogger("pytorch_lightning")
        stack.callback(lightning.setLevel, lightning.level)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(numba.set_num_threads, numba.get_num_threads())
        lightning.setLevel(logging.ERROR)
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(reusing_memory())
        # Whatever the caller's notebook has set.
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.enable_grad())
        yield device, ranks
