"""``report.html``: a run in pictures. Its words are in ``templates/report.html``."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from gmnn_scale.config import Config
from gmnn_scale.graph.store import Graph
from gmnn_scale.reporting import charts
from gmnn_scale.reporting.charts import Point, Series
from gmnn_scale.reporting.history import Record, by_phase, by_round, read_records
from gmnn_scale.reporting.page import write_page
from gmnn_scale.reporting.run_folder import REPORT
from gmnn_scale.reporting.scorecard import Bin, Scorecard, read_scorecard
from gmnn_scale.reporting.summary import metric_title, score_rows

_MOST_POINTS = 500  # of the validation curve
_MOST_CLASSES_LISTED, _MOST_CLASSES_CROSSED = 200, 20
_TONES = {"pretrain": "pretrain", "m_step": "p", "e_step": "q"}
_PREDICTORS = {
    "pretrain": "q after pretraining",
    "q": "q after the rounds",
    "p": "p",
    "blend": "the mean of q and p",
}
_PERCENT_AXIS = [0, 25, 50, 75, 100]


def write_report(run_dir: Path, config: Config, graph: Graph, summary: dict[str, Any]) -> None:
    records, scorecard = read_records(run_dir), read_scorecard(run_dir, graph, config)
    phases, has_em = by_phase(records), config.task == "node"
    floor = _floor(phases)
    widths = charts.FULL_WIDTH, charts.HALF_WIDTH
    write_page(
        run_dir / REPORT,
        "report.html" if has_em else "supervised.html",
        name=run_dir.resolve().name,
        config=config,
        graph=graph,
        summary=summary,
        metric=metric_title(summary["metric"], summary),
        unit=f"{config.task}s",
        timelines=[_timeline(phases, floor, width, config.task) for width in widths],
        epochs_below=sum(record["valid"] < floor for record in records),
        time=sorted(summary["time"].items(), key=lambda part: -part[1]),
        phases=_phase_costs(records),
        rows=score_rows(summary, _PREDICTORS),
        **_of_rounds(by_round(records)) if has_em else {},
        **_of_classes(scorecard) if scorecard else {},
    )


def _of_rounds(rounds: list[Record]) -> dict[str, Any]:
    later = rounds[1:]
    return {"rounds": rounds, "gains": later and _gains(rounds), "settling": _settling(later)}


def _of_classes(scorecard: Scorecard) -> dict[str, Any]:
    classes, bins = scorecard.per_class(), scorecard.calibration()
    return {
        "role": scorecard.role,
        "scored": len(scorecard.true),
        "classes": classes[:_MOST_CLASSES_LISTED],
        "classes_left_out": len(classes[_MOST_CLASSES_LISTED:]),
        "confusion": scorecard.confusion(_MOST_CLASSES_CROSSED),
        "bins": bins,
        "calibration": _calibration(bins),
        "calibration_error": np.average(
            [abs(one.confidence - one.accuracy) for one in bins],
            weights=[one.nodes for one in bins],
        ),
    }


def _floor(phases: list[list[Record]]) -> float:
    """The lowest score drawn. The first epochs start near chance, and would flatten the rest."""
    bests = [max(epoch["valid"] for epoch in epochs) for epochs in phases]
    scores = [epoch["valid"] for epochs in phases for epoch in epochs]
    usual = min(*bests, float(np.quantile(scores, 0.15, method="lower")))
    return usual - max(max(bests) - usual, 0.05)


def _timeline(phases: list[list[Record]], floor: float, width: int, task: str) -> Markup:
    stride = math.ceil(sum(map(len, phases)) / _MOST_POINTS)
    curves: dict[str, list[Point]] = {tone: [] for tone in _TONES.values()}
    bests: dict[str, list[Point]] = {tone: [] for tone in _TONES.values()}
    ends = {}
    for epochs in phases:
        tone, last = _TONES[epochs[0]["phase"]] if task == "node" else "q", epochs[-1]
        best = max(epochs, key=lambda epoch: epoch["valid"])
        drawn = {epoch["step"]: epoch["valid"] for epoch in (*epochs[::stride], best, last)}
        for step, valid in sorted(drawn.items()):
            curves[tone].append((step, 100 * valid if valid >= floor else None))
        curves[tone].append((last["step"], None))
        bests[tone].append((best["step"], 100 * best["valid"]))
        ends[str(last.get("fold", last["round"] or "pretraining"))] = last["step"]
    heights = [height for curve in curves.values() for _, height in curve if height is not None]
    low, high = _padded(min(heights), max(heights))
    borders = [(step, height) for step in list(ends.values())[:-1] for height in (low, high, None)]
    series = [Series("border", borders)]
    series += [Series(tone, curve) for tone, curve in curves.items()]
    series += [Series(tone, dots, line=False, dots=True) for tone, dots in bests.items()]
    axis: dict[str, Any] = {"x_title": "training step"}
    if part := {"node": "round", "graph": "fold"}.get(task):
        axis["x_title"] = f"{part}, over {max(ends.values()):,} training steps"
        axis["x_labels"] = _round_labels(ends, width)
    return charts.lines(
        series,
        width,
        height=300,
        range=(low, high),
        xrange=(0, max(ends.values())),
        **axis,
    )


def _round_labels(ends: dict[str, int], width: int) -> list[dict[str, Any]]:
    """Under the middle of each round, as many as have room."""
    labels, start, free_from = [], 0, -math.inf
    steps_per_letter = 9 * max(ends.values()) / width
    for label, end in ends.items():
        middle = (start + end) / 2
        reach = (len(label) + 1) * steps_per_letter / 2
        if middle - reach >= free_from:
            labels.append({"value": middle, "label": label})
            free_from = middle + reach
        start = end
    return labels


def _gains(rounds: list[Record]) -> Markup:
    pretrained, *later = rounds
    gains = {
        name: [100 * (row[name] - pretrained["q"]) for row in later]
        for name in "pq"
        if later[0][name] is not None
    }
    heights = [0, *(gain for values in gains.values() for gain in values)]
    return charts.bars(
        [Series(name, values) for name, values in gains.items()],
        range=_padded(min(heights), max(heights), within=(-100, 100)),
        x_labels=[label["label"] for label in _spaced(later)],
        x_title="round",
        value_formatter="{:+zg}".format,
    )


def _settling(rounds: list[Record]) -> Markup | None:
    series = [
        Series(name, values, dots=True)
        for name in ("agreement", "label_churn")
        if (values := [(row["round"], 100 * row[name]) for row in rounds if row[name] is not None])
    ]
    if not series:
        return None
    return charts.lines(
        series,
        range=(0, 100),
        y_labels=_PERCENT_AXIS,
        xrange=(0.5, len(rounds) + 0.5),
        x_labels=_spaced(rounds),
        x_title="round",
    )


def _calibration(bins: list[Bin]) -> Markup:
    found = [(100 * one.confidence, 100 * one.accuracy) for one in bins]
    return charts.lines(
        [Series("border", [(0, 0), (100, 100)]), Series("q", found, dots=True)],
        height=300,
        x_labels=_PERCENT_AXIS,
        y_labels=_PERCENT_AXIS,
        x_title="confidence (%)",
        y_title="right (%)",
    )


def _phase_costs(records: Sequence[Record]) -> list[dict[str, Any]]:
    costs = []
    for name in _TONES:
        if epochs := [record for record in records if record["phase"] == name]:
            seconds = sum(epoch["seconds"] for epoch in epochs)
            seeds = sum(epoch["seconds"] * epoch["seeds_per_second"] for epoch in epochs)
            memory = max(epoch["memory_gb"] for epoch in epochs)
            speed = round(seeds / seconds)
            costs.append({"name": name, "seconds": seconds, "speed": speed, "memory": memory})
    return costs


def _spaced(rounds: list[Record]) -> list[dict[str, Any]]:
    """A label for each round, blank where a dozen would be exceeded."""
    stride = math.ceil(len(rounds) / 12)
    return [
        {"value": row["round"], "label": "" if row["round"] % stride else str(row["round"])}
        for row in rounds
    ]


def _padded(low: float, high: float, within: tuple[int, int] = (0, 100)) -> tuple[float, float]:
    """An axis in points that has a height even if all values are equal."""
    margin = max(0.05 * (high - low), 0.2)
    return max(low - margin, within[0]), min(high + margin, within[1])
