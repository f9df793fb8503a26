"""The table that closes a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_PREDICTORS = {"pretrain": "pretrained q", "q": "final q", "p": "p", "blend": "blend of q and p"}
_METRICS = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "mrr": "MRR",
}


def score_rows(
    summary: Mapping[str, Any], predictors: Mapping[str, str]
) -> list[tuple[str, Mapping[str, Any], bool]]:
    """Each one's title, its ``valid`` and ``test``, and whether it is the run's result."""
    if "scores" in summary:
        return [
            (metric_title(name, summary), scores, name == summary["metric"])
            for name, scores in summary["scores"].items()
        ]
    if "folds" in summary:
        rows = [(f"fold {scores['fold']}", scores, False) for scores in summary["folds"]]
        deviation = {role: summary[f"{role}_deviation"] for role in ("valid", "test")}
        totals = [("mean", summary, True), ("standard deviation", deviation, False)]
        return rows + totals if len(rows) > 1 else rows
    stages = dict(summary["stages"])
    stages.setdefault(summary["selected"], summary)
    return [(predictors[name], one, name == summary["selected"]) for name, one in stages.items()]


def metric_title(metric: str, summary: Mapping[str, Any]) -> str:
    return f"Hits@{summary['k']}" if metric == "hits_at_k" else _METRICS[metric]


def print_summary(summary: Mapping[str, Any], run_dir: Path) -> None:
    """The closing table."""
    title = "score" if "scores" in summary else summary["metric"]
    mark = "selected" if "stages" in summary else "chose the epoch" if "scores" in summary else ""
    table = Table(f"{title} (%)", "valid", "test", "", box=box.SIMPLE_HEAD)
    for name, scores, is_result in score_rows(summary, _PREDICTORS):
        values = (scores["valid"], scores["test"])
        cells = ("-" if value is None else f"{100 * value:.2f}" for value in values)
        table.add_row(name, *cells, mark if is_result else "")
    Console().print(table)
    print(f"Done in {summary['seconds']:.1f} s. Predictions and the model are in {run_dir}")
