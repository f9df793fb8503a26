"""PyG's side: NeighborLoader on pyg-lib, and PyG's own layers.

Each layer gets only the edges and rows that it needs, which trims one hop more than
``trim_to_layer``. The variants hand it those edges as an ``edge_index`` or as a sparse matrix.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from serving import Job, Stack, Work, adam, endless, gin_mlp, layer_shapes, load, serve, training
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv
from torch_sparse import SparseTensor


def network(job: Job) -> Stack:
    def layer(in_width: int, out_width: int, is_last: bool) -> nn.Module:
        if job.layer == "sage":
            return SAGEConv(in_width, out_width)
        if job.layer == "gcn":  # GCNConv needs a square matrix, and projects before it aggregates
            return SAGEConv(in_width, out_width, root_weight=False)
        if job.layer == "gin":
            return GINConv(gin_mlp(job, in_width, out_width))
        head_width = out_width if is_last else out_width // job.heads
        return GATConv(in_width, head_width, job.heads, concat=not is_last, add_self_loops=False)

    def apply_layer(conv: nn.Module, block: tuple[Any, int], x: Tensor, _: bool) -> Tensor:
        edges, count = block
        return conv((x, x[:count]), edges).to(job.dtype)  # an fp32 bias widens some outputs

    return Stack(job, [layer(*shape) for shape in layer_shapes(job)], apply_layer)


def sampling(job: Job) -> Callable[[], tuple]:
    data = Data(load(job, "features"), load(job, "edge_index"), y=load(job, "labels"))
    options = {"batch_size": job.batch_size, "shuffle": True, "drop_last": True, "is_sorted": True}
    next_batch = endless(NeighborLoader(data, job.fanout, load(job, "train"), **options))

    def unpacked() -> tuple:
        batch, blocks = next_batch(), []
        nodes = list(itertools.accumulate(batch.num_sampled_nodes))
        for hop, num_edges in enumerate(itertools.accumulate(batch.num_sampled_edges)):
            edges = batch.edge_index[:, :num_edges]
            if "sparse" in job.variant:
                sizes = nodes[hop], nodes[hop + 1]
                edges = SparseTensor(
                    edges[1], col=edges[0], sparse_sizes=sizes, is_sorted=True, trust_data=True
                )
            blocks.insert(0, (edges, nodes[hop]))
        return batch.y[: batch.batch_size], batch.x, blocks

    return unpacked


def step(job: Job) -> Work:
    return training(job, network(job), sampling(job))


class Gcn(nn.Module):
    """Kipf and Welling's. With sparse features, dropout touches only the values that are there."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.first = GCNConv(job.features, job.width, cached=True)
        self.second = GCNConv(job.width, job.classes, cached=True)
        self.rate = job.dropout
        if "sparse features" in job.variant:  # PyG's Linear takes no SparseTensor
            self.first.lin.forward = lambda x: x @ self.first.lin.weight.T.contiguous()

    def forward(self, x: Tensor | SparseTensor, edges: Any) -> Tensor:
        if isinstance(x, SparseTensor):
            x = x.set_value(F.dropout(x.storage.value(), self.rate, self.training), layout="coo")
        else:
            x = F.dropout(x, self.rate, self.training)
        x = F.dropout(self.first(x, edges).relu_(), self.rate, self.training)
        return self.second(x, edges)


def epoch(job: Job) -> Work:
    """A step on the whole graph, and a validation."""
    x, edges, labels = load(job, "features"), load(job, "edge_index"), load(job, "labels")
    train, valid, model = load(job, "train"), load(job, "valid"), Gcn(job)
    if "sparse edges" in job.variant:
        edges = SparseTensor.from_edge_index(edges, sparse_sizes=(len(x), len(x))).t()
    if "sparse features" in job.variant:
        model(x, edges)  # normalises the edges, for which GCNConv needs dense rows
        x = SparseTensor.from_dense(x).fill_cache_()
    optimizer = adam(job, model)

    def work() -> float:
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x, edges)[train], labels[train]).backward()
        optimizer.step()
        with torch.no_grad():
            return (model.eval()(x, edges)[valid].argmax(1) == labels[valid]).float().mean().item()

    return work


if __name__ == "__main__":
    serve(step, sampling, epoch)
