"""What all layers share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gmnn_scale.config import NetworkConfig
from gmnn_scale.graph.block import Block
from gmnn_scale.nn.rows import Rows


@dataclass(frozen=True)
class LayerSpec:
    """A layer's sizes, and how to make its parameters."""

    in_width: int
    out_width: int
    config: NetworkConfig
    edge_width: int = 0
    is_output: bool = False

    def weight(self, count: int = 1, in_width: int | None = None) -> nn.Parameter:
        """``count`` matrices, as (count, I, O)."""
        in_width = self.in_width if in_width is None else in_width
        if self.config.init == "paper":
            bound = 1 / math.sqrt(self.out_width)
        else:
            bound = math.sqrt(6 / (count * in_width + self.out_width))
        return nn.Parameter(torch.empty(count, in_width, self.out_width).uniform_(-bound, bound))

    def bias(self) -> nn.Parameter | None:
        return nn.Parameter(torch.zeros(self.out_width)) if self.config.bias else None


class Layer(nn.Module):
    """Maps the (S, I) rows of a block's input to the (D, O) rows of its destinations."""

    # It works on all rows of its input as one dense matrix, so its blocks must be relabelled.
    needs_relabelling = False

    def forward(self, x: Rows, block: Block) -> Tensor:
        raise NotImplementedError


class Aggregating(Layer):
    """It reads its input only through `Rows.aggregate`, with coefficients that no weight changes.

    So training can read the feature store without a copy, and inference can keep narrow tables.
    """

    coefficients: Callable[[Block], Tensor]

    def __init__(self, spec: LayerSpec, count: int = 1) -> None:
        super().__init__()
        self.weight, self.bias = spec.weight(count), spec.bias()

    def forward(self, x: Rows, block: Block) -> Tensor:
        return x.aggregate(block, block.derived(self.coefficients), self.weight, self.bias)

    def last_product(self, x: Rows, block: Block) -> tuple[Tensor, Tensor, Tensor | None]:
        """The rows, weight and bias whose `linear` is the output."""
        return *x.factors(block, block.derived(self.coefficients), self.weight), self.bias


class Dense(nn.Module):
    """``x W + b``, row by row."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.weight, self.bias = spec.weight(), spec.bias()

    def forward(self, x: Rows) -> Tensor:
        return with_bias(x.project(self.weight), self.bias)


def with_bias(values: Tensor, bias: Tensor | None) -> Tensor:
    return values if bias is None else values + bias.to(values.dtype)
