"""gmnn_scale against DGL and PyG, on the CPU, with the same graph, model, batch and precision.

    make peers
    python benchmarks/peers --root DIR

Each side is a process of its own, and they take turns. A peer gets a tuned allocator and the
fastest of its variants. We set up our own process, as for any user. Memory is a process's peak,
mapped files included.
"""

import argparse
import contextlib
import functools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sides import Fit, FitByTheClock, Served, Side, alternate, fastest

from gmnn_scale.baselines.methods import PUBLISHED
from gmnn_scale.datasets import open_source
from gmnn_scale.graph.bfloat16 import narrow
from gmnn_scale.settings import Settings, build_config, merge, read_yaml
from gmnn_scale.training.hardware import has_bf16

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
# Few validation nodes, since only steps are timed. The edges and features stay the same.
GRAPHS = {
    "arxiv": "generated:arxiv,valid=0.001",
    "products": "generated:products,valid=0.0001",
    "wide": "generated:nodes=700000,edges=7000000,features=300,classes=100,skew=2.5,train=0.5,"
    "valid=0.0002",
}
WORKS = "sage", "fp32", "gcn", "gat", "gin", "sampling", "inference", "epoch"
# What we arrange for ourselves: memory that is reused, in huge pages, and a small oneDNN cache.
TUNED = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "16",
    "LRU_CACHE_CAPACITY": "16",
    "DGLBACKEND": "pytorch",
}
THROUGH_THE_API = (
    "import json, sys, torch, gmnn_scale; gmnn_scale.fit(config=json.loads(sys.argv[1]))"
)
ENDLESS = {"steps": 10**6, "epoch_steps": 4, "patience": None}


class Contest:
    """Starts the sides on one graph, which it saves in a form that the peers can read."""

    def __init__(self, source: str, options: argparse.Namespace, folder: Path) -> None:
        self._options, self._folder = options, folder
        self._data = {"data.source": source, "data.root": options.root}
        graph = open_source(source, root=options.root and Path(options.root))
        features, split = graph.features, graph.split(0)
        if not isinstance(features, np.ndarray):
            parts = features.values, features.indices, features.indptr
            features = scipy.sparse.csr_array(parts, features.shape).toarray()
        indices = graph.indices.astype(np.int64)
        targets = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))
        arrays = {"features_fp32": features, "features_bf16": narrow(features).view(np.int16)}
        arrays |= {"indptr": graph.indptr, "indices": indices, "indices_int32": graph.indices}
        arrays |= {"edge_index": np.stack([indices, targets]), "labels": graph.labels.astype(int)}
        arrays |= {"train": split.train, "valid": split.valid}
        for name, array in arrays.items():
            np.save(folder / name, array)
        self._num_train = len(split.train)
        self._job = {"folder": str(folder), "nodes": graph.num_nodes}
        self._job |= {"features": graph.num_features, "classes": len(graph.classes)}

    def run(self, work: str) -> None:
        """Each of the others takes turns with our first side."""
        entrants, options, rows = self._entrants(work), self._options, []
        name, ours = next(entrants)
        with contextlib.closing(ours):
            for other_name, other in entrants:
                with contextlib.closing(other):
                    ratio = alternate(ours, other, options.rounds, options.seconds)
                rows.append((other_name, other, ratio))
        for title, side, ratio in (name, ours, 1), *rows:
            label = f"{title} ({side.variant})" if side.variant else title
            memory = f"{side.peak_bytes / 1e9:.1f} GB"
            print(f"  {label:36}{1000 * side.median:9.1f} ms{ratio:7.2f}x{memory:>10}", flush=True)

    def _entrants(self, work: str) -> Iterator[tuple[str, Side]]:
        """Ours comes first."""
        if work == "epoch":
            row = {"recipe": "none", "data.scaling": "binary_row", "pretrain.steps": 10**6}
            settings = merge(self._data, PUBLISHED["gcn"], row, {"trainer.precision": "fp32"})
            yield "fit", self._fit(settings, kind=FitByTheClock)
            ways = "dense", "sparse features", "sparse edges, sparse features"
            yield "PyG", self._peer("pyg", work, settings, *ways)
            return
        settings = self._ogb_settings(work)
        if work in ("sampling", "inference"):
            yield "API", self._served(sys.executable, "ours", work, settings)
        else:
            yield "fit", self._fit(settings)
        if work == "sage":
            yield "API", self._fit(settings, through_api=True)
            p = {"p.use_features": False, "p.depth": 3, "p.fanout": settings["q.fanout"]}
            p |= {"pretrain.steps": 1, "em.pool": 20_000}
            yield "p's step", self._fit(merge(settings, p), "m_step")
            yield "matrix products", self._served(sys.executable, "ours", "products", settings)
        if work == "inference":
            yield "DGL", self._served(self._options.dgl, "with_dgl", work, settings)
            return
        name = "sampling" if work == "sampling" else "step"
        also = ", fp32" if work == "gat" else ""  # in which the peers' attention can be faster
        ways = dict.fromkeys(["neighbours", "LABOR", f"LABOR{also}"])
        yield "DGL", self._peer("dgl", name, settings, *ways)
        if work not in ("sage", "fp32"):
            ways = dict.fromkeys(["edge_index", f"sparse{also}", "sparse"])
            yield "PyG", self._peer("pyg", name, settings, *ways)

    def _ogb_settings(self, work: str) -> Settings:
        in_bf16 = work != "fp32" and has_bf16(torch.device("cpu"))
        settings = {
            "q.layer": work if work in ("gcn", "gat", "gin") else "sage",
            "trainer.precision": "bf16" if in_bf16 else "fp32",
            "trainer.inference": "sampled",
            "data.feature_bits": 16 if in_bf16 else 32,
        }
        for phase in "pretrain", "m_step":
            settings |= {f"{phase}.{key}": value for key, value in ENDLESS.items()}
        return merge(read_yaml(ROOT / "configs" / "ogbn-products.yaml"), self._data, settings)

    def _fit(
        self,
        settings: Settings,
        phase: str = "pretrain",
        *,
        through_api: bool = False,
        kind: type[Fit] = Fit,
    ) -> Side:
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        text = json.dumps(settings | {"run_dir": f"{scratch}/run", "trainer.accelerator": "cpu"})
        (scratch / "config.yaml").write_text(text)
        command = ["-m", "gmnn_scale", "fit", "--config", scratch / "config.yaml"]
        command = ["-c", THROUGH_THE_API, text] if through_api else command
        return self._warm(kind([sys.executable, *command], scratch / "run", phase))

    def _peer(self, name: str, work: str, settings: Settings, *variants: str) -> Side:
        python = getattr(self._options, name)
        start = functools.partial(self._served, python, f"with_{name}", work, settings)
        return fastest(start, variants, self._options.seconds)

    def _served(
        self, python: Any, script: str, work: str, settings: Settings, variant: str = ""
    ) -> Side:
        config = build_config(settings)
        job = self._job | vars(config.q) | {"work": work, "variant": variant}
        job["precision"] = "fp32" if "fp32" in variant else config.trainer.precision
        job["settings"] = settings | {"trainer.accelerator": "cpu"}
        if size := config.q.batch_size:  # we cut a pass into equal batches, a few seeds smaller
            job["batch_size"] = self._num_train // -(-self._num_train // size)
        command = [python, HERE / f"{script}.py", json.dumps(job)]
        return self._warm(Served(command, variant, **({} if script == "ours" else TUNED)))

    def _warm(self, side: Side) -> Side:
        side.turn(self._options.seconds)
        return side


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dgl", default=ROOT / ".peers/dgl/bin/python", help="its Python")
    parser.add_argument("--pyg", default=ROOT / ".peers/pyg/bin/python", help="its Python")
    parser.add_argument("--root", help="holds Cora and Pubmed, or receives them")
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="or sources, with dense rows")
    parser.add_argument("--small", nargs="+", default=["cora", "pubmed"], help="for `epoch`")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn")
    options = parser.parse_args()
    for python in options.dgl, options.pyg:
        if not Path(python).exists():
            parser.error(f"{python} does not exist. `make peers` installs it.")
    on_large = [work for work in options.works if work != "epoch"]
    plan = dict.fromkeys(options.graphs if on_large else (), on_large)
    plan |= dict.fromkeys(options.small if "epoch" in options.works else (), ("epoch",))
    for name, works in plan.items():
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(GRAPHS.get(name, name), options, Path(folder))
            for work in works:
                print(f"{name}: {work}", flush=True)
                contest.run(work)


if __name__ == "__main__":
    main()
