"""Whether speed costs accuracy, with the OGB preset's networks and short phases.

    python benchmarks/precision.py --root DIR

bf16 is set against fp32 on real graphs. Shared dropout masks are set against a mask for every row
on a generated graph, since they need a larger one. DIR is as for accuracy.py.
"""

import argparse
from pathlib import Path
from unittest import mock

from accuracy import CONFIGS, fit, per_seed, spread

from gmnn_scale.nn.network import Network
from gmnn_scale.settings import Settings, merge, read_yaml

PRESET = read_yaml(CONFIGS / "ogbn-arxiv.yaml") | {"report": False}
SHORT_EM = {"em.rounds": 1, "data.scaling": "standard"} | {
    f"{phase}.{key}": value
    for phase in ("pretrain", "m_step", "e_step")
    for key, value in {"steps": 60, "epoch_steps": 10, "patience": None}.items()
}
Q_ALONE = {"em.rounds": 0, "pretrain.epochs": 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.set_defaults(jobs=1)
    options = parser.parse_args()

    def report(name: str, way: str, *settings: Settings) -> None:
        runs = per_seed(name, merge(PRESET, *settings), options)
        scores = [fit(run)[0]["test"] for run in runs]
        print(f"{name}, {way}: {spread(scores)} ({options.seeds} seeds)", flush=True)

    for name in "pubmed", "amazon_photo":
        for precision in "bf16", "fp32":
            report(name, precision, SHORT_EM, {"trainer.precision": precision})
    report("generated:arxiv", "shared masks", Q_ALONE)
    with mock.patch.object(Network, "thins", False):
        report("generated:arxiv", "a mask for every row", Q_ALONE)


if __name__ == "__main__":
    main()
