"""From an open graph to a finished run folder."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from gmnn_scale import resuming
from gmnn_scale.config import Config, WandbConfig
from gmnn_scale.datasets import Survey
from gmnn_scale.errors import Stopped
from gmnn_scale.footprint import estimate, require_memory
from gmnn_scale.graph.store import Graph
from gmnn_scale.placement import Placement
from gmnn_scale.progress import Clock
from gmnn_scale.ranks import Ranks
from gmnn_scale.recipes import Candidate
from gmnn_scale.reporting.console import ProgressReport
from gmnn_scale.reporting.plan import describe_choice, describe_plan
from gmnn_scale.reporting.report import write_report
from gmnn_scale.reporting.run_folder import CHECKPOINT, PREDICTIONS, RunFolder, written_atomically
from gmnn_scale.reporting.table_files import write_tables
from gmnn_scale.reporting.tracking import Tracker
from gmnn_scale.sampling import require_backend
from gmnn_scale.tasks import TASKS, build_model
from gmnn_scale.training import hardware
from gmnn_scale.training.checkpoint import Checkpoint
from gmnn_scale.training.loaded import identity
from gmnn_scale.training.model import Model
from gmnn_scale.training.race import race
from gmnn_scale.training.trainable import Trainable

log = logging.getLogger(__name__)


def plan(options: Sequence[Candidate], survey: Survey) -> str:
    """The plan of the option that needs the most memory."""
    options = _resolved(options, survey, hardware.choose_device(options[0].config.trainer))
    largest = max(options, key=lambda option: estimate(option.config, survey).private)
    title = "The plan:"
    if len(options) > 1:
        title = f"{len(options)} recipes would race. The largest is '{largest.name}':"
    return f"{title}\n{describe_plan(largest.config, survey)}"


def resolve(options: Sequence[Candidate], survey: Survey, placement: Placement) -> Config:
    with hardware.borrowed(options[0].config.trainer, placement) as (device, ranks):
        return _choose(options, survey, device, ranks)


def untrained(options: Sequence[Candidate], survey: Survey) -> Model:
    assert survey.graph is not None
    with hardware.borrowed(options[0].config.trainer, Placement()) as (device, ranks):
        config = _choose(options, survey, device, ranks)
        return build_model(survey.graph, config, device, ranks)


def train(
    options: Sequence[Candidate], survey: Survey, placement: Placement, clock: Clock, show_bar: bool
) -> tuple[Path, dict[str, Any]]:
    """Start or resume the best of ``options``, and return its run folder and summary."""
    assert survey.graph is not None
    graph, configs = survey.graph, [option.config for option in options]
    with contextlib.ExitStack() as stack:
        device, ranks = stack.enter_context(hardware.borrowed(configs[0].trainer, placement))
        require_backend(configs[0].trainer.sampler)
        digest = resuming.digest(configs, identity(graph))
        folder = ranks.first(lambda: stack.enter_context(RunFolder.claimed(configs[0], digest)))
        if saved := _saved(folder, ranks):
            config = resuming.continuation(configs, identity(graph), saved.config, saved.graph)
            if summary := ranks.first(folder.read_summary):
                log.info(
                    "%s holds this run, finished. Nothing was trained or written.", folder.path
                )
                return folder.path, summary
            clock.add(saved.time)
            config = _choose([Candidate("", config)], survey, device, ranks)
        else:
            with clock.part("race") if len(options) > 1 else contextlib.nullcontext():
                config = _choose(options, survey, device, ranks)
        model = build_model(graph, config, device, ranks)
        run = _Run(saved.restore(model) if saved else model, graph, folder, clock, show_bar)
        run.start(saved)
        del saved  # its file is mapped, and would keep its room on disk
        return folder.path, run.finish()


class _Run:
    """Every rank trains and infers. Rank 0 alone writes."""

    def __init__(
        self, model: Trainable, graph: Graph, folder: RunFolder, clock: Clock, show_bar: bool
    ) -> None:
        self._model, self._graph, self._folder, self._clock = model, graph, folder, clock
        self._ranks, self._is_first = model.problem.ranks, model.problem.ranks.rank == 0
        config = model.config
        self._tracker = Tracker(
            config if self._is_first else dataclasses.replace(config, wandb=WandbConfig()),
            folder.path,
        )
        recorders = [folder.append_metrics, self._tracker.epoch_ended] if self._is_first else []
        self._progress = ProgressReport(recorders, show_bar and self._is_first, config.task)
        self._driver = TASKS[config.task].driver(model, clock, self._save, self._progress)
        self._is_trained = False

    def start(self, saved: Checkpoint | None) -> None:
        if saved is None:
            self._driver.save()  # first, since it is what marks the folder as this run's
        elif saved.training is None:
            self._is_trained = True
        else:
            self._driver.restore(saved.training)
            log.info("Resuming %s at step %d.", self._folder.path, self._driver.step)
        length = saved.metrics_bytes if saved else 0
        self._ranks.first(lambda: self._folder.open(self._model.config, length))

    def finish(self) -> dict[str, Any]:
        try:
            with self._tracker:
                if not self._is_trained:
                    with self._progress:
                        self._driver.run()
                return self._conclude()
        except Stopped as stop:
            raise Stopped(
                stop.signal_number,
                f"{self._folder.path} has the checkpoint of step {self._driver.step}. To go on, "
                "run the same command again.",
            ) from None

    def _conclude(self) -> dict[str, Any]:
        model, folder = self._model, self._folder
        with self._clock.part("predictions"):
            summary = model.summary()
            tables = TASKS[model.config.task].tables(model, summary["selected"])
            if self._is_first:
                write_tables(tables, folder.path / PREDICTIONS)
            collections.deque(tables, maxlen=0)  # the others do their share of the inference
        with self._clock.part("checkpoints"):
            self._save(None, summary["selected"])
        time = self._clock.read()
        summary |= {"seconds": sum(time.values()), "time": time}

        def publish() -> dict[str, Any]:
            if model.config.report:
                write_report(folder.path, model.config, self._graph, summary)
            self._tracker.finished(summary, self._graph)
            folder.write_summary(summary)
            return summary

        return self._ranks.first(publish)

    def _save(self, training: dict[str, Any] | None, selected: str | None = None) -> None:
        def write() -> None:
            checkpoint = Checkpoint.of(
                self._model,
                selected=selected,
                training=training,
                time=self._clock.read(),
                metrics_bytes=self._folder.flush_metrics(),
            )
            with written_atomically(self._folder.path / CHECKPOINT) as scratch:
                checkpoint.write(scratch)

        self._ranks.first(write)


def _saved(folder: RunFolder, ranks: Ranks) -> Checkpoint | None:
    path = folder.path / CHECKPOINT
    if not ranks.first(path.exists):
        return None
    read: list[Checkpoint] = []
    ranks.each(lambda: read.append(Checkpoint.read(path, verify=ranks.rank == 0)))
    return read[0]


def _choose(
    options: Sequence[Candidate], survey: Survey, device: torch.device, ranks: Ranks
) -> Config:
    graph = survey.graph
    assert graph is not None

    def feasible() -> list[Candidate]:
        resolved = _resolved(options, survey, device)
        for option in resolved if device.type == "cpu" else ():
            require_memory(option.config, survey)
        return resolved

    winner = race(ranks.first(feasible), lambda config: build_model(graph, config, device), ranks)
    if winner.name:
        log.info("Recipe: %s. %s", winner.name, describe_choice(winner.config))
    if winner.config.trainer.inference == "sampled":
        log.info("Scores and predictions come from sampled batches (--trainer.inference).")
    elif winner.config.trainer.inference == "mixed":
        log.info("Epochs are validated on sampled batches; the final scores are exact.")
    return winner.config


def _resolved(
    options: Sequence[Candidate], survey: Survey, device: torch.device
) -> list[Candidate]:
    return [
        dataclasses.replace(option, config=hardware.resolved(option.config, survey, device))
        for option in options
    ]
