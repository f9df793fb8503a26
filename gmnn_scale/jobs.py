"""From settings to a run: checks, the graph, the processes.

torch and Lightning take seconds to import, so each function checks its input before it does that.
"""

import dataclasses
import gc
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmnn_scale import stopping
from gmnn_scale.applicable import NEEDS_MANY_GRAPHS, refuse_foreign
from gmnn_scale.config import Config, DataConfig
from gmnn_scale.datasets import Survey, is_name, open_source, survey_source, tu
from gmnn_scale.datasets.survey import measure
from gmnn_scale.errors import UserError
from gmnn_scale.launch import launch
from gmnn_scale.placement import Placement, locate
from gmnn_scale.preparation import prepare
from gmnn_scale.process import collector_paused
from gmnn_scale.progress import Clock
from gmnn_scale.recipes import Candidate, candidates
from gmnn_scale.reporting.tracking import check_wandb
from gmnn_scale.settings import Settings, build_config, checked
from gmnn_scale.staging import staged

if TYPE_CHECKING:
    from gmnn_scale.training.modules import PModule, QModule

_WORTH_COLLECTING = 10**7  # a collection takes a fifth of a second
_TUNED = "q.", "p.", "pretrain.", "m_step.", "e_step."


@dataclasses.dataclass(frozen=True)
class Outcome:
    run_dir: Path
    summary: dict[str, Any]  # as in summary.json


def run(settings: Mapping[str, Any], *, show_bar: bool = False) -> Outcome:
    """Train a model and write its run folder. ``settings`` has the keys of a config file."""
    clock = Clock()
    with stopping.when_ready():
        chosen, placement = placed(settings)
        options, survey = options_for(chosen, placement)
        if placement.must_launch:
            arguments = {"settings": chosen, "show_bar": show_bar}
            run_dir, summary = launch(arguments, placement.devices)
            return Outcome(Path(run_dir), summary)
        with collector_paused():
            from gmnn_scale import runs
        result = Outcome(*runs.train(options, survey, placement, clock, show_bar))
    if survey.store_bytes > _WORTH_COLLECTING:
        gc.collect()  # Lightning's cycles hold the run's tables, which would pile up in a loop
    return result


def resolve(settings: Mapping[str, Any]) -> Config:
    """The config that `run` would train with, once its recipes have raced."""
    with stopping.when_ready():
        chosen, placement = placed(settings)
        options, survey = options_for(chosen, placement)
        with collector_paused():
            from gmnn_scale import runs
        return runs.resolve(options, survey, Placement() if placement.must_launch else placement)


def plan(settings: Mapping[str, Any]) -> str:
    """What `run` would do with ``settings``, and the memory and disk that it would need."""
    chosen, config = _checked(settings)
    data = config.data
    survey = survey_source(data.source, split=_node_split(config), **_source_options(data))
    options = candidates(survey, chosen)
    with collector_paused():
        from gmnn_scale import runs
    return runs.plan(options, survey)


def modules(settings: Mapping[str, Any]) -> tuple["QModule", "PModule"]:
    chosen, config = _checked(settings)
    if config.task != "node":
        raise UserError(
            f"task is {config.task}, but q and p classify nodes. Use fit for that task."
        )
    options, survey = options_for(chosen, Placement())
    from gmnn_scale import runs

    model = runs.untrained(options, survey)
    return model.q, model.p


def placed(settings: Mapping[str, Any]) -> tuple[Settings, Placement]:
    """The checked settings, with the numbers of devices and nodes that this process has."""
    chosen, config = _checked(settings)
    if config.dry_run:
        raise UserError(
            "dry_run is set, but fit always trains. Use the command line for a dry run."
        )
    check_wandb(config.wandb)
    placement = locate(config.trainer.devices, config.trainer.num_nodes)
    sizes = {"trainer.devices": placement.devices, "trainer.num_nodes": placement.num_nodes}
    return chosen | sizes, placement


def options_for(chosen: Settings, placement: Placement) -> tuple[list[Candidate], Survey]:
    """The configs worth trying, and the graph, which is prepared if need be."""
    config = _known(chosen)
    data = config.data
    opened = open_source if placement.launcher == "own" else prepare  # which has described it
    with stopping.at_once():
        graph = opened(data.source, **_source_options(data))
        survey = measure(staged(graph, data.stage) if data.stage else graph, _node_split(config))
    return candidates(survey, chosen), survey


def _checked(settings: Mapping[str, Any]) -> tuple[Settings, Config]:
    chosen = _with_absolute_paths(checked(settings))
    refuse_foreign(chosen)
    config = _known(chosen)
    if config.task == "graph" and is_name(source := config.data.source) and not tu.name_in(source):
        raise UserError(NEEDS_MANY_GRAPHS)  # before any download
    return chosen, config


def _known(chosen: Settings) -> Config:
    """What no recipe decides. A contradiction in it is refused before an hour of preparing."""
    is_whole = chosen.get("recipe") == "none"
    return build_config({k: v for k, v in chosen.items() if is_whole or not k.startswith(_TUNED)})


def _source_options(data: DataConfig) -> dict[str, Any]:
    root, cache = (Path(folder) if folder else None for folder in (data.root, data.cache))
    return {
        "root": root,
        "cache": cache,
        "directed": data.directed,
        "feature_bits": data.feature_bits,
    }


def _node_split(config: Config) -> int | None:
    return config.data.split if config.task == "node" else None


def _with_absolute_paths(settings: Settings) -> Settings:
    """So that the saved config means the same from any folder."""
    paths = [key for key in ("data.root", "data.cache") if settings.get(key)]
    source = settings.get("data.source")
    if source and not is_name(source) and Path(source).expanduser().exists():
        paths.append("data.source")
    return settings | {key: str(Path(settings[key]).expanduser().absolute()) for key in paths}
