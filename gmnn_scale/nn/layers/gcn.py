"""Graph convolution (Kipf and Welling 2017)."""

from torch import Tensor

from gmnn_scale.graph.block import Block
from gmnn_scale.nn.layers.base import Aggregating


def symmetric_coefficients(block: Block) -> Tensor:
    """The entries of Â = D^-½ (A + I) D^-½, with D from the whole graph and not the sample."""
    pattern = block.pattern
    at_source = block.strengths.index_select(0, pattern.columns).add_(1).rsqrt_()
    at_destination = at_source.index_select(0, block.own_entries).index_select(0, pattern.rows)
    return block.coefficients().mul_(at_source).mul_(at_destination)


class GCN(Aggregating):
    """h_i = Σ_{j ∈ N(i) ∪ {i}} Â_ij x_j W + b."""

    coefficients = staticmethod(symmetric_coefficients)
