"""Each row's scores, seed by seed. Both functions go on from what the folder holds."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from gmnn_scale import jobs, prediction
from gmnn_scale.applicable import applicable
from gmnn_scale.baselines import methods, propagation, relational
from gmnn_scale.baselines.limits import propagation_bytes
from gmnn_scale.baselines.planetoid import planetoid
from gmnn_scale.baselines.tuning import Guess, Known, best_on_validation
from gmnn_scale.comparison.folder import kept, run_path
from gmnn_scale.config import Config
from gmnn_scale.graph.store import Graph
from gmnn_scale.ranks import Ranks
from gmnn_scale.reporting.history import by_phase, network_of, read_records
from gmnn_scale.reporting.run_folder import CHECKPOINT
from gmnn_scale.resources import available_memory, gigabytes
from gmnn_scale.settings import Settings, flatten, merge
from gmnn_scale.training.checkpoint import Checkpoint
from gmnn_scale.training.problem import Problem

log = logging.getLogger(__name__)

Rows = dict[str, list[dict[str, Any]]]


def trained_rows(
    folder: Path,
    config: Config,
    seeds: Sequence[int],
    added: Sequence[str],
    graph: Graph,
    ranks: Ranks,
    show_bar: bool,
) -> Rows:
    """The rows that are runs of `fit`. Every rank takes part."""
    rows: Rows = defaultdict(list)
    shared = flatten(applicable(config)) | {"report": False}
    shared["wandb.group"] = config.wandb.group or folder.resolve().name

    def train(name: str, settings: Settings, seed: int) -> int:
        log.info(
            "\nSeed %d (%d of %d): %s",
            seed,
            seeds.index(seed) + 1,
            len(seeds),
            methods.TITLES[name],
        )
        path = run_path(folder, name, seed)
        own = {"seed": seed, "run_dir": path, "wandb.name": f"{name}-seed-{seed}"}
        summary = jobs.run(merge(shared, settings, own), show_bar=show_bar).summary
        steps = ranks.first(lambda: _q_steps(path))
        scores = {key: summary[key] for key in ("valid", "test", "selected", "seconds")}
        rows[name].append(scores | {"q_steps": steps})
        return steps

    for seed in seeds:
        most_steps = max(train(name, settings, seed) for name, settings in methods.WITH_EM.items())
        published = {name: methods.PUBLISHED[name] for name in added if name in methods.PUBLISHED}
        controls = methods.without_em(most_steps)
        if graph.features_from_edges:  # an MLP would see the graph through them
            del controls["mlp"]
        for name, settings in (controls | published).items():
            train(name, settings, seed)
    return rows


def _q_steps(run_dir: Path) -> int:
    total = step = 0
    for *_, last in by_phase(read_records(run_dir)):
        total += last["step"] - step if network_of(last) == "q" else 0
        step = last["step"]
    return total


def tuned_rows(
    folder: Path, config: Config, seeds: Sequence[int], added: Sequence[str], graph: Graph
) -> Rows:
    """The other rows, on the CPU of one rank, once the supervised q has been trained."""

    @functools.cache
    def inputs() -> tuple[Problem, Known]:
        problem = Problem(graph, config, torch.device("cpu"))
        return problem, Known.of(problem, config.class_weights == "balanced")

    def correct_and_smooth(known: Known, seed: int) -> Iterator[Guess]:
        # On today's graph: the path in the checkpoint may have gone with an earlier job.
        q = Checkpoint.read(run_path(folder, methods.REFERENCE, seed) / CHECKPOINT)
        return propagation.correct_and_smooth(known, prediction.probabilities(q, graph, "pretrain"))

    seeded = {"correct_and_smooth": correct_and_smooth, "planetoid": planetoid}
    unseeded: dict[str, Callable[[Known], Iterator[Guess]]] = {
        "label_propagation": propagation.label_propagation,
        "prm": relational.prm,
        "rmn": relational.rmn,
        "mln": relational.mln,
    }

    def tune(name: str, seed: int) -> dict[str, Any]:
        log.info("Tuning %s%s", methods.TITLES[name], f", seed {seed}" * (name in seeded))
        problem, known = inputs()
        guesses = seeded[name](known, seed) if name in seeded else unseeded[name](known)
        return best_on_validation(problem, guesses)

    def scores(name: str, seed: int) -> dict[str, Any]:
        file = f"seed-{seed}.json" if name in seeded else "any-seed.json"
        return kept(folder / name / file, lambda: tune(name, seed))

    names = [name for name in added if name not in methods.PUBLISHED]
    if (needed := propagation_bytes(graph)) <= (available := available_memory()):
        names += ["label_propagation", "correct_and_smooth"]
    else:
        log.warning(
            "Label propagation and Correct & Smooth are left out: they need about %s of memory, "
            "and %s is available. With more, the same command adds them.",
            *map(gigabytes, (needed, available)),
        )
    return {name: [scores(name, seed) for seed in seeds] for name in names}
