"""The graph isomorphism network, GIN-0 (Xu, Hu, Leskovec and Jegelka 2019)."""

from dataclasses import replace

from torch import Tensor

from gmnn_scale.graph.block import Block
from gmnn_scale.nn.layers.base import Aggregating, Dense, LayerSpec
from gmnn_scale.nn.linear import linear
from gmnn_scale.nn.rows import Rows


class GIN(Aggregating):
    """h_i = MLP(x_i + Σ_{j ∈ N(i)} w_ij x_j), with one hidden layer of the network's width."""

    coefficients = staticmethod(Block.coefficients)

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(replace(spec, out_width=spec.config.width))
        self.output = Dense(replace(spec, in_width=spec.config.width))

    def forward(self, x: Rows, block: Block) -> Tensor:
        return linear(*self.last_product(x, block))

    def last_product(self, x: Rows, block: Block) -> tuple[Tensor, Tensor, Tensor | None]:
        return super().forward(x, block).relu_(), self.output.weight[0], self.output.bias
