"""GraphSAGE (Hamilton, Ying and Leskovec 2017): h_i = x_i W_0 + AGGREGATE_{j ∈ N(i)}(x_j) W_1 + b.

A node without neighbours aggregates to zero. Edge weights count in the mean only.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gmnn_scale.graph.block import Block
from gmnn_scale.graph.sparse import offsets_of
from gmnn_scale.graph.transfer import send
from gmnn_scale.nn.layers.base import Aggregating, Layer, LayerSpec
from gmnn_scale.nn.linear import linear
from gmnn_scale.nn.rows import Rows


def mean_coefficients(block: Block) -> Tensor:
    """1 for a node itself, and each neighbour's part in the weighted mean."""
    is_plain = block.edge_weights is None  # which spares a read from all over memory
    totals = block.degrees.clamp(min=1) if is_plain else block.strengths[block.destinations]
    return block.coefficients(1 / totals.float())


def _fp32_on_gpu(x: Rows) -> Tensor:
    """cuDNN's LSTM, and the backward pass of a bag's maximum, lack bf16 in some releases."""
    table = x.dense()
    return table if table.is_cpu else table.float()


class _Sage(Layer):
    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.weight, self.bias = spec.weight(count=2), spec.bias()


class SageMean(Aggregating):
    coefficients = staticmethod(mean_coefficients)

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(spec, count=2)


class SageMax(_Sage):
    needs_relabelling = True

    def forward(self, x: Rows, block: Block) -> Tensor:
        bags = block.two_rows  # the maximum over a node's own bag is the node itself
        pooled = F.embedding_bag(bags.columns, _fp32_on_gpu(x), bags.indptr[:-1], mode="max")
        return linear(pooled.view(-1, 2 * x.width), self.weight.flatten(0, 1), self.bias)


class SageLstm(_Sage):
    """Aggregates to the last state of an LSTM that reads the neighbours in the block's order."""

    needs_relabelling = True

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(spec)
        self.lstm = nn.LSTM(spec.in_width, spec.in_width)

    def forward(self, x: Rows, block: Block) -> Tensor:
        table = _fp32_on_gpu(x)
        own = table[block.destinations]
        pooled = torch.zeros_like(own)
        sources, batch_sizes, destinations = block.derived(_packing)
        if len(sources):
            with torch.autocast("cuda", enabled=False):
                _, (last_state, _) = self.lstm(PackedSequence(table[sources], batch_sizes))
            pooled = pooled.index_copy(0, destinations, last_state[0].to(pooled.dtype))
        return linear(torch.cat([own, pooled], dim=1), self.weight.flatten(0, 1), self.bias)


def _packing(block: Block) -> tuple[Tensor, Tensor, Tensor]:
    """Neighbours by time step, longest sequence first; each step's size; the sequences' nodes."""
    pattern = block.pattern
    lengths = pattern.indptr.diff() - 1
    longest_first = lengths.argsort(descending=True, stable=True)
    # The LSTM wants the sizes on the host, so this layer has to wait for a GPU.
    of_length = torch.bincount(lengths.cpu())
    batch_sizes = (len(lengths) - of_length.cumsum(0))[:-1]
    entries = block.neighbour_entries
    rows = pattern.rows[entries]
    step_starts = send(offsets_of(batch_sizes), entries.device)
    places = step_starts[entries - pattern.indptr[rows] - 1] + longest_first.argsort()[rows]
    sources = torch.empty_like(entries).index_copy_(0, places, pattern.columns[entries])
    return sources, batch_sizes, longest_first[: int(of_length[1:].sum())]
