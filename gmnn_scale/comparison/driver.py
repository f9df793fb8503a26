"""From a user's settings to a finished comparison."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gmnn_scale import jobs, preparation, resuming, stopping
from gmnn_scale.baselines.limits import require_small
from gmnn_scale.baselines.methods import OPTIONAL, own_gmnn
from gmnn_scale.comparison.folder import PAGE, RESULTS, save_config, saved_config, write_json
from gmnn_scale.config import Config
from gmnn_scale.errors import UserError
from gmnn_scale.placement import Placement
from gmnn_scale.process import collector_paused
from gmnn_scale.reporting.run_folder import RunFolder
from gmnn_scale.settings import Settings

_NOT_GMNN = {"em.rounds": 0, "em.teacher": "q", "data.ignore_edges": True}


def compare(
    settings: Mapping[str, Any], seeds: int = 5, add: Sequence[str] = (), *, show_bar: bool = False
) -> jobs.Outcome | None:
    """Score every method on the graph of ``settings``, which are those of `jobs.run`.

    The summary is that of comparison.json. Under srun or torchrun, only rank 0 gets a result.
    """
    chosen, placement = jobs.placed(settings)
    _check(chosen, seeds, add)
    added = [name for name in OPTIONAL if name in add or "all" in add]
    candidates, survey = jobs.options_for(chosen, placement)
    graph, options = survey.graph, [candidate.config for candidate in candidates]
    assert graph is not None
    require_small(graph, added)

    with contextlib.ExitStack() as held:
        held.callback(preparation.log.setLevel, preparation.log.level)
        preparation.log.setLevel(logging.WARNING)  # or every run would describe the graph again
        with stopping.when_ready():
            with collector_paused():
                from gmnn_scale.comparison.rows import trained_rows, tuned_rows
                from gmnn_scale.training.hardware import borrowed
                from gmnn_scale.training.loaded import identity
            # Where this process starts the ranks itself, it does so anew for each run.
            here = Placement() if placement.must_launch else placement
            with borrowed(options[0].trainer, here) as (_, ranks):
                known_as = identity(graph)
                digest = f"compare-{resuming.digest(options, known_as)}"
                claim = RunFolder.claimed(options[0], digest)
                folder = ranks.first(lambda: held.enter_context(claim)).path
                saved = ranks.first(lambda: saved_config(folder, options, known_as))
            config = saved or jobs.resolve(chosen)
            ranks.first(lambda: save_config(folder, config, known_as))
            numbers = range(config.seed, config.seed + seeds)
            rows = trained_rows(folder, config, numbers, added, graph, ranks, show_bar)
        if ranks.rank:  # waiting for the rest could outlast the ranks' timeout
            return None
        with borrowed(config.trainer, Placement()):
            rows |= tuned_rows(folder, config, numbers, added, graph)
        return jobs.Outcome(folder, _publish(folder, config, numbers, rows))


def _check(chosen: Settings, seeds: int, add: Sequence[str]) -> None:
    if (task := chosen.get("task", "node")) != "node":
        raise UserError(
            f"task is {task}, but compare asks whether EM helps, and only node classification has "
            f"EM. Use `fit --task {task}`."
        )
    if seeds < 1:
        raise UserError(f"--seeds is {seeds}, but must be at least 1.")
    for name in add:
        if name not in (*OPTIONAL, "all"):
            raise UserError(f"--add has {name!r}, but takes {', '.join(OPTIONAL)} or all.")
    for key, value in _NOT_GMNN.items():
        if chosen.get(key) == value:
            raise UserError(
                f"{key} is {str(value).lower()}, which leaves no GMNN to compare. Remove it: "
                "compare runs that control by itself."
            )


def _publish(
    folder: Path, config: Config, seeds: Sequence[int], rows: Mapping[str, Any]
) -> dict[str, Any]:
    from gmnn_scale.reporting.comparison import write_comparison_page
    from gmnn_scale.reporting.verdict import summarise

    summary = {"source": config.data.source, "split": config.data.split, "metric": config.metric}
    summary |= {"seeds": list(seeds), **summarise(rows, own_gmnn(config))}
    write_json(folder / RESULTS, summary)
    write_comparison_page(summary, folder / PAGE)
    return summary
