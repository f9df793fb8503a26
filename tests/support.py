"""Graphs, networks and runs that several test files need."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from gmnn_scale import jobs
from gmnn_scale.config import NetworkConfig
from gmnn_scale.nn.network import Network

ROOT = Path(__file__).parent.parent
SMALL = "generated:nodes=600,edges=2400,classes=4,features=12,train=0.15,valid=0.25"
QUICK = {
    "recipe": "none",
    "report": False,
    "data.source": SMALL,
    "trainer.accelerator": "cpu",
    "trainer.precision": "fp32",
    **{f"{name}.width": 16 for name in "qp"},
    **{f"{name}.batch_size": 64 for name in "qp"},
    **{f"{name}.fanout": [4, 3] for name in "qp"},
    "pretrain.steps": 30,
    "m_step.steps": 20,
    "e_step.steps": 20,
}


def random_edges(num_nodes, count, seed=0):
    """Skewed, with repeats and self-loops; the last two nodes are isolated."""
    rng = np.random.default_rng(seed)
    return (rng.random((count, 2)) ** 2 * (num_nodes - 2)).astype(np.int64)


def edge_index(graph):
    targets = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))
    return torch.from_numpy(np.stack([graph.indices.astype(np.int64), targets]))


def neighbours(graph, node):
    return graph.indices[graph.indptr[node] : graph.indptr[node + 1]].tolist()


def network(in_width, num_classes=3, edge_width=0, **settings):
    """In eval mode, with biases that are not zero."""
    torch.manual_seed(0)
    built = Network(NetworkConfig(**{"width": 8} | settings), in_width, num_classes, edge_width)
    for parameter in built.parameters():
        if parameter.ndim == 1:
            torch.nn.init.uniform_(parameter, 0.1, 0.5)
    return built.eval()


def sampled_logits(net, sampler, features, seeds, fanout=None, key=0):
    """Through blocks, as a training step computes them."""
    in_place = net.reads_in_place and features.readable_in_place
    fanout = fanout or [-1] * net.config.depth
    blocks, inputs = sampler.sample(np.asarray(seeds), fanout, key, in_place=in_place)
    return net(features if in_place else features.select(inputs), blocks)


class Run:
    """A quick run, and what it wrote."""

    def __init__(self, folder, settings=None, base=QUICK):
        self._load(jobs.run(base | (settings or {}) | {"run_dir": folder}).run_dir)

    @classmethod
    def read(cls, folder):
        """A run that has already finished."""
        run = cls.__new__(cls)
        run._load(folder)
        return run

    def _load(self, folder):
        self.folder = folder
        self.summary = json.loads((folder / "summary.json").read_text())
        self.records = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
        self.predictions = pq.read_table(folder / "predictions.parquet")
        self.checkpoint = torch.load(folder / "checkpoint.pt", weights_only=True)

    @property
    def history(self):
        """The records, without what the machine decides."""
        measured = "seconds", "seeds_per_second", "memory_gb"
        return [{k: v for k, v in record.items() if k not in measured} for record in self.records]

    def assert_same_model(self, other):
        torch.testing.assert_close(
            self.checkpoint["stages"], other.checkpoint["stages"], rtol=0, atol=0
        )
        assert self.predictions.equals(other.predictions)


def write_npz(path, edges, features, labels, train, valid, test, **others):
    nodes = np.arange(len(labels))
    masks = {"train_masks": train, "val_masks": valid, "test_masks": test}
    masks = {name: np.isin(nodes, members) for name, members in masks.items()}
    np.savez(path, edges=edges, node_features=features, node_labels=labels, **masks, **others)
    return str(path)


def planted(num_nodes=400, classes=3, seed=0):
    """Edges, features and labels of a small graph on which neighbours mostly agree."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=num_nodes)
    pairs = rng.integers(num_nodes, size=(10 * num_nodes, 2))
    edges = pairs[(labels[pairs[:, 0]] == labels[pairs[:, 1]]) | (rng.random(len(pairs)) < 0.1)]
    features = np.eye(classes)[labels] + rng.normal(size=(num_nodes, classes))
    return edges, features, labels
