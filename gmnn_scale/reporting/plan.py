"""A dry run's answer: what a run would do, and what it would need."""

import math
import tempfile

from gmnn_scale.config import Config, NetworkConfig, PhaseConfig
from gmnn_scale.datasets import Survey
from gmnn_scale.footprint import estimate
from gmnn_scale.resources import available_memory, gigabytes


def describe_choice(config: Config) -> str:
    rounds = f"up to {_count(config.em.rounds, 'round')}"
    budget = rounds if config.task == "node" else _budget(config.pretrain)
    scaling = "no" if config.data.scaling == "none" else config.data.scaling
    return (
        f"q is {_network(config.q)}; {scaling} scaling; {config.metric}; "
        f"{budget}. config.yaml has the rest."
    )


def describe_plan(config: Config, survey: Survey) -> str:
    needs, trainer = estimate(config, survey), config.trainer
    others = survey.nodes - survey.train
    size = f"{survey.nodes:,} nodes, {survey.features:,} features"
    size += f", {survey.classes} classes" * bool(survey.classes)
    phase = {"node": "pretraining", "link": "training", "graph": "each fold"}[config.task]
    lines = {"graph": size, "q": _network(config.q), phase: _budget(config.pretrain)}
    if config.em.rounds:
        lines |= {
            "p": _network(config.p),
            "EM rounds": f"up to {config.em.rounds}",
            "each M-step": _budget(config.m_step),
            "each E-step": _budget(config.e_step),
            "pseudo-labels": f"{min(config.em.pool or others, others):,} nodes",
        }
    lines["arithmetic"] = f"{trainer.precision}, with {trainer.inference} inference"
    if survey.graph is None:
        lines["to prepare"] = (
            f"{gigabytes(survey.prepare_memory)} of memory; {gigabytes(survey.prepare_disk)} of "
            f"disk at the peak, with {gigabytes(survey.download_bytes)} to download"
        )
    total = max(needs.private + needs.mapped, survey.prepare_memory)
    lines |= {
        "private memory": gigabytes(needs.private),
        "mapped memory": f"{gigabytes(needs.mapped)}; with less, the run is slower",
        "store on disk": gigabytes(survey.store_bytes),
        "temporary files": f"{gigabytes(needs.spilled)} in {tempfile.gettempdir()}",
        "run folder": gigabytes(needs.results),
        "ask SLURM for": f"--mem={math.ceil(1.2 * total / 2**30)}G, which has a fifth to spare; "
        f"{gigabytes(available_memory())} is available here",
    }
    return "\n".join(f"  {name:17}{text}" for name, text in lines.items())


def _count(number: int | None, noun: str) -> str:
    """
    >>> _count(1, "hop"), _count(2, "hop")
    ('1 hop', '2 hops')
    """
    return f"{number} {noun}{'s' * (number != 1)}"


def _network(network: NetworkConfig) -> str:
    batches = f"batches of {network.batch_size}" if network.batch_size else "whole-graph batches"
    fanout = "" if network.fanout is None else f", fan-out {network.fanout}"
    hops = _count(network.depth, "hop")
    return f"{network.layer}, {hops} of width {network.width}, {batches}{fanout}"


def _budget(phase: PhaseConfig) -> str:
    epochs = _count(phase.epochs, "epoch")
    epochs += f" of {phase.epoch_steps} steps" if phase.epoch_steps else ""
    limits = [epochs] * bool(phase.epochs) + [f"{phase.steps} steps"] * bool(phase.steps)
    return "up to " + " or ".join(limits)
