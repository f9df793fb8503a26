"""DGL's side: GraphBolt's loaders, and DGL's own layers."""

from collections.abc import Callable

import dgl
import dgl.graphbolt as gb
import torch
from dgl.nn import GATConv, GINConv, GraphConv, SAGEConv
from serving import Job, Stack, Work, endless, gin_mlp, layer_shapes, load, serve, training
from torch import Tensor, nn


def network(job: Job) -> Stack:
    def layer(in_width: int, out_width: int, is_last: bool) -> nn.Module:
        if job.layer == "sage":
            return SAGEConv(in_width, out_width, "mean")
        if job.layer == "gcn":
            return GraphConv(in_width, out_width, allow_zero_in_degree=True)
        if job.layer == "gin":
            return GINConv(gin_mlp(job, in_width, out_width), "sum")
        head_width = out_width if is_last else out_width // job.heads
        conv = GATConv(in_width, head_width, job.heads, allow_zero_in_degree=True)
        return conv.to(job.dtype)  # autocast leaves its attention in fp32, which DGL refuses

    def apply_layer(conv: nn.Module, block: dgl.DGLGraph, x: Tensor, is_last: bool) -> Tensor:
        x = conv(block, x)
        if job.layer == "gat":
            x = x.mean(1) if is_last else x.flatten(1)
        return x.to(job.dtype)  # an fp32 bias widens some layers' output

    return Stack(job, [layer(*shape) for shape in layer_shapes(job)], apply_layer)


def sampling(job: Job) -> Callable[[], tuple]:
    graph = gb.fused_csc_sampling_graph(load(job, "indptr"), load(job, "indices"))
    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(load(job, "features"))})
    train = load(job, "train")
    items = gb.ItemSet((train, load(job, "labels")[train]), names=("seed_nodes", "labels"))
    pipe = gb.ItemSampler(items, batch_size=job.batch_size, shuffle=True, drop_last=True)
    sample = pipe.sample_layer_neighbor if "LABOR" in job.variant else pipe.sample_neighbor
    pipe = sample(graph, job.fanout[::-1])  # DGL lists the outermost hop first
    next_batch = endless(gb.DataLoader(pipe.fetch_feature(store, node_feature_keys=["x"])))

    def unpacked() -> tuple:
        batch = next_batch()
        return batch.labels, batch.node_features["x"], batch.blocks

    return unpacked


def step(job: Job) -> Work:
    return training(job, network(job), sampling(job))


def inference(job: Job) -> Work:
    """One pass over the whole graph, which is faster than DGL's layer-wise batches."""
    indptr, indices = load(job, "indptr").int(), load(job, "indices_int32")
    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)
    model, features = network(job).eval(), load(job, "features")
    return torch.no_grad()(lambda: model(features, [graph] * len(model)))


if __name__ == "__main__":
    serve(step, sampling, inference)
