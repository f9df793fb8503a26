"""Test scores on real graphs, as mean ± standard deviation over seeds.

    python benchmarks/accuracy.py paper --root DIR      the paper's table, and it in mini-batches
    python benchmarks/accuracy.py default --root DIR    no config, beside q without EM
    python benchmarks/accuracy.py best --root DIR       configs/best, beside q without EM

DIR holds the Planetoid sets (or they are downloaded into it) and the .npz files.
"""

import argparse
import json
import logging
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmnn_scale import jobs
from gmnn_scale.datasets import is_name, open_source
from gmnn_scale.process import configure_before_torch
from gmnn_scale.settings import Settings, merge, read_yaml

CONFIGS = Path(__file__).parent.parent / "configs"
PLANETOID = ["cora", "citeseer", "pubmed"]
GRAPHS = [*PLANETOID, "minesweeper", "amazon_photo", "squirrel_filtered"]


def fit(settings: Settings) -> tuple[dict[str, Any], Settings, int]:
    """A run's summary, its resolved settings, and the steps that its q took."""
    logging.getLogger("gmnn_scale").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        summary = jobs.run(settings | {"run_dir": folder}).summary
        q_steps = step = 0
        for record in map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()):
            q_steps += 0 if record["phase"] == "m_step" else record["step"] - step
            step = record["step"]
        return summary, read_yaml(Path(folder, "config.yaml")), q_steps


def final_q(settings: Settings) -> float:
    return fit(settings)[0]["stages"]["q"]["test"]


def with_and_without_em(settings: Settings) -> tuple[dict[str, Any], float]:
    """The control is the same q, trained for as many steps as q took in the run with EM."""
    summary, resolved, q_steps = fit(settings)
    alone = {"em.rounds": 0, "pretrain.steps": q_steps, "pretrain.patience": None}
    return summary, fit(merge(resolved, alone))[0]["test"]


def spread(scores: Sequence[float]) -> str:
    return f"{100 * statistics.mean(scores):.2f} ± {100 * statistics.stdev(scores):.2f}"


def per_seed(name: str, settings: Settings, options: argparse.Namespace) -> list[Settings]:
    """Seed k takes split k, where the graph has several."""
    source = name if is_name(name) else str(options.root / f"{name}.npz")
    splits = open_source(source, root=options.root).num_splits
    data = {"data.source": source, "data.root": str(options.root)}
    if name == "minesweeper":
        data["metric"] = "roc_auc"
    threads = {"trainer.threads": 1} if options.jobs > 1 else {}
    return [
        merge(settings, data, threads, {"seed": seed, "data.split": seed % splits})
        for seed in range(options.seeds)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["paper", "default", "best"])
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS)
    parser.add_argument("--seeds", type=int, help="default: 20 for paper, and otherwise 5")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="one-thread runs at once")
    options = parser.parse_args()
    is_paper = options.table == "paper"
    options.seeds = options.seeds or (20 if is_paper else 5)
    names = options.graphs or (PLANETOID if is_paper else GRAPHS)

    configure_before_torch()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        # Everything is queued before anything is awaited, so that no worker waits for a slow seed.
        if is_paper:
            cells = {
                f"{name}, {batches}, p {'with' if features else 'without'} attributes": merge(
                    *(read_yaml(CONFIGS / "paper" / f"{file}.yaml") for file in files),
                    {"p.use_features": features},
                )
                for name in names
                for batches, files in {"whole graph": [name], "sampled": [name, "sampled"]}.items()
                for features in (False, True)
            }
            queued = {
                title: pool.imap(final_q, per_seed(title.split(",")[0], settings, options))
                for title, settings in cells.items()
            }
            for title, scores in queued.items():
                print(f"{title}: {spread(list(scores))} ({options.seeds} seeds)", flush=True)
            return
        pairs = {}
        for name in names:
            preset = read_yaml(CONFIGS / "best" / f"{name}.yaml") if options.table == "best" else {}
            pairs[name] = pool.imap(with_and_without_em, per_seed(name, preset, options))
        for name, results in pairs.items():
            summaries, alone = zip(*results, strict=True)
            tests = [summary["test"] for summary in summaries]
            gains = [test - other for test, other in zip(tests, alone, strict=True)]
            print(
                f"{name}: {spread(tests)}; q without EM {spread(alone)}; gain {spread(gains)} "
                f"({options.seeds} seeds); selected {', '.join(s['selected'] for s in summaries)}; "
                f"slowest run {max(summary['seconds'] for summary in summaries):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
