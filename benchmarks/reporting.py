"""What offline W&B and the report add to a run on generated:arxiv.

    python benchmarks/reporting.py [fit's flags]

Two whole runs differ by more than the cost in question, so this times the cost inside one run:
the imports of the two modules, every call to them, and the end of W&B's helper process. That
process works beside training, so its CPU time is added as if it had held training up.
"""

import collections
import contextlib
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from gmnn_scale import jobs
from gmnn_scale.preparation import prepare
from gmnn_scale.process import collector_paused, configure_before_torch
from gmnn_scale.settings import merge, parse_flags, read_yaml

PRESET = Path(__file__).resolve().parent.parent / "configs/ogbn-arxiv.yaml"

costs: dict[str, float] = collections.defaultdict(float)


@contextlib.contextmanager
def counted(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    costs[name] += time.perf_counter() - started


def count_calls(owner: Any, attribute: str, name: str) -> None:
    function: Callable = getattr(owner, attribute)
    setattr(owner, attribute, functools.wraps(function)(counted(name)(function)))


def main() -> None:
    configure_before_torch()
    files, flags = parse_flags(sys.argv[1:], "benchmarks/reporting.py")
    chosen = {"data.source": "generated:arxiv", "wandb.mode": "offline"}
    settings = merge(read_yaml(PRESET), chosen, *map(read_yaml, files), flags)
    prepare(settings["data.source"])

    started = time.perf_counter()
    with collector_paused():
        import pyarrow.parquet  # noqa: F401  # every run needs it

        with counted("report: imports"):
            from gmnn_scale.reporting import report
    with counted("W&B: start"):
        from gmnn_scale.reporting.tracking import Tracker
    count_calls(report, "write_report", "report: writing")
    count_calls(Tracker, "__enter__", "W&B: start")
    count_calls(Tracker, "epoch_ended", "W&B: epochs")
    count_calls(Tracker, "finished", "W&B: end")

    with tempfile.TemporaryDirectory() as folder:
        jobs.run(settings | {"run_dir": folder})
        size = Path(folder, report.REPORT).stat().st_size
        helpers = (child for child in psutil.Process().children() if "wandb" in child.name())
        costs["W&B: its helper's CPU"] = sum(sum(one.cpu_times()[:2]) for one in helpers)
        with counted("W&B: end"):
            sys.modules["wandb"].teardown()
    added = sum(costs.values())
    rest = time.perf_counter() - started - added

    for name, seconds in costs.items():
        print(f"{name:24}{seconds:7.3f} s")
    print(f"{added:.2f} s on top of {rest:.1f} s, or {100 * added / rest:.1f}%, ", end="")
    print(f"on {len(os.sched_getaffinity(0))} cores. The report has {size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
