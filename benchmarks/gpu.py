"""The OGB preset's q on a GPU: a training epoch, and a step against PyG's SAGEConv.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --device cpu --source generated:nodes=20000,edges=200000 --steps 5

The epoch is `fit`'s own, sampling included. The steps start from the same sampled batches and from
features on the device, and end with Adam's update. PyG gets one bipartite `edge_index` per layer,
so it computes no more rows than we do.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from gmnn_scale import jobs
from gmnn_scale.config import Config
from gmnn_scale.datasets import open_source
from gmnn_scale.graph.block import Block
from gmnn_scale.graph.store import Graph
from gmnn_scale.nn.features import feature_rows
from gmnn_scale.nn.network import Network
from gmnn_scale.process import reusing_memory
from gmnn_scale.sampling import make_sampler
from gmnn_scale.settings import build_config, read_yaml

PRESET = Path(__file__).parent.parent / "configs" / "ogbn-products.yaml"
WARM_UP_STEPS = 3

Hop = tuple[Tensor, int]  # edge_index, and the number of destinations


class PygSage(nn.Module):
    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.convs = nn.ModuleList(itertools.starmap(SAGEConv, itertools.pairwise(widths)))
        self.dropout = dropout

    def forward(self, x: Tensor, hops: Sequence[Hop]) -> Tensor:
        for conv, (edge_index, count) in zip(self.convs, hops, strict=True):
            x = conv((x, x[:count]), edge_index, size=(len(x), count))
            if conv is not self.convs[-1]:
                x = F.dropout(x.relu_(), self.dropout)
        return x


def as_hop(block: Block) -> Hop:
    pattern, edges = block.pattern, block.neighbour_entries
    return torch.stack([pattern.columns[edges], pattern.rows[edges]]), block.num_destinations


def epoch_seconds(settings: dict[str, Any], num_train: int) -> list[float]:
    """Of each epoch but the first, which compiles and allocates."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = jobs.run(settings | {"run_dir": f"{scratch}/run"}).run_dir
        records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [num_train / record["seeds_per_second"] for record in records][1:]


def step_timer(
    model: nn.Module, config: Config, device: torch.device, logits_of: Callable[..., Tensor]
) -> Callable[[Sequence[tuple]], float]:
    """Times steps on batches of (labels, arguments of ``logits_of``), waiting only at the end."""
    optimizer = torch.optim.Adam(model.to(device).parameters(), config.q.lr, fused=True)
    in_bf16 = config.trainer.precision == "bf16"

    def finish(batches: Sequence[tuple]) -> float:
        for labels, *arguments in batches:
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bf16):
                loss = F.cross_entropy(logits_of(*arguments), labels)
            loss.backward()
            optimizer.step()
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    def seconds_per_step(batches: Sequence[tuple]) -> float:
        start = finish(batches[:WARM_UP_STEPS])
        return (finish(batches[WARM_UP_STEPS:]) - start) / (len(batches) - WARM_UP_STEPS)

    return seconds_per_step


def step_seconds(
    graph: Graph, config: Config, device: torch.device, steps: int, rounds: int
) -> tuple[float, float]:
    """Ours and PyG's. No batch is used twice, since our blocks keep what a step derives."""
    q, train, classes = config.q, graph.split(0).train, len(graph.classes)
    sampler = make_sampler(graph, device, "torch" if device.type == "cuda" else "numba")
    features = feature_rows(graph.features, "none", device)
    table = features.values if config.trainer.precision == "bf16" else features.dense()
    ours = Network(q, features.width, classes)
    theirs = PygSage([features.width, *[q.width] * (q.depth - 1), classes], q.dropout)
    time_ours = step_timer(ours, config, device, lambda blocks: ours(features, blocks))
    time_theirs = step_timer(
        theirs, config, device, lambda nodes, hops: theirs(table.index_select(0, nodes), hops)
    )
    generator, times = np.random.default_rng(0), []
    for _ in range(rounds):
        our_batches, their_batches = [], []
        for key in generator.integers(2**62, size=WARM_UP_STEPS + steps).tolist():
            seeds = generator.permutation(train)[: q.batch_size]
            labels = torch.tensor(graph.labels[seeds], dtype=torch.int64, device=device)
            our_batches.append((labels, sampler.sample(seeds, q.fanout, key, in_place=True)[0]))
            blocks, nodes = sampler.sample(seeds, q.fanout, key)
            their_batches.append((labels, nodes, list(map(as_hop, blocks))))
        times.append((time_ours(our_batches), time_theirs(their_batches)))
    our_times, their_times = zip(*times, strict=True)
    return statistics.median(our_times), statistics.median(their_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--source", default="generated:products", help="one with dense features")
    parser.add_argument("--sampler", choices=["auto", "numba", "torch", "pyg"], default="auto")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--rounds", type=int, default=3, help="timed epochs, and sets of steps")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU; `--device cpu` runs the same code on the CPU")
    device = torch.device(options.device)
    settings = read_yaml(PRESET) | {
        "data.source": options.source,
        "trainer.accelerator": options.device,
        "trainer.sampler": options.sampler,
        "trainer.precision": options.precision,
        "pretrain.epochs": 1 + options.rounds,
        "pretrain.patience": None,
        "em.rounds": 0,
        "report": False,
    }
    config = build_config(settings)
    graph = open_source(options.source, feature_bits=config.data.feature_bits)
    num_train = len(graph.split(0).train)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{options.source}, {options.precision}, {hardware}, medians of {options.rounds}")
    epoch = statistics.median(epoch_seconds(settings, num_train))
    print(f"An epoch of {num_train:,} seeds, sampler {options.sampler}: {epoch:.2f} s")
    with reusing_memory():
        ours, theirs = step_seconds(graph, config, device, options.steps, options.rounds)
    print(
        f"A step on sampled batches: ours {1000 * ours:.2f} ms, "
        f"PyG's SAGEConv {1000 * theirs:.2f} ms, ratio {theirs / ours:.2f}"
    )


if __name__ == "__main__":
    main()
