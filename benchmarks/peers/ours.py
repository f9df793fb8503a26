"""Our side of what `fit` does not time by itself, through the Python API."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from serving import Job, Work, layer_shapes, serve

import gmnn_scale
from gmnn_scale.em.schedule import schedule
from gmnn_scale.nn.layers.sage import mean_coefficients
from gmnn_scale.training.loader import Epochs


def batches(job: Job) -> Iterator:
    """As a user's own Trainer gets them."""
    q, _ = gmnn_scale.modules(config=job.settings)
    return itertools.chain.from_iterable(
        itertools.repeat(Epochs(lambda: q.loader(schedule(q.run)[0])))
    )


def sampling(job: Job) -> Work:
    """A step never copies features: it reads them by averaging them, so that is timed too."""
    coming = batches(job)

    def work() -> None:
        around = next(coming).neighbourhood
        block = around.blocks[0]
        block.two_rows.multiply(mean_coefficients(block), around.features.values)

    return work


def products(job: Job) -> Work:
    """The matrix products of one GraphSAGE step, with fixed shapes and nothing allocated."""
    triples = []
    blocks = next(batches(job)).neighbourhood.blocks
    for block, (in_width, out_width, _) in zip(blocks, layer_shapes(job), strict=True):
        groups = block.groups or 1  # each of which skips the units that it drops
        kept = round(out_width * (1 - job.dropout)) if block.groups else out_width
        x = torch.randn(groups, block.num_destinations // groups, 2 * in_width, dtype=job.dtype)
        weight = torch.randn(groups, 2 * in_width, kept, dtype=job.dtype)
        y = x @ weight
        triples += [(x, weight, y.clone()), (x.mT, y, weight.clone())]
        if block is not blocks[0]:  # features need no gradient
            triples.append((y, weight.mT, x.clone()))
    return lambda: [torch.bmm(left, right, out=out) for left, right, out in triples]


def inference(job: Job) -> Work:
    q, _ = gmnn_scale.modules(config=job.settings, trainer={"inference": "exact"})
    return lambda: q.logits(np.arange(job.nodes))


if __name__ == "__main__":
    serve(sampling, products, inference)
