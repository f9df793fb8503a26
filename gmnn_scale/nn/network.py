"""The network that serves as q and as p."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor, nn

from gmnn_scale.config import NetworkConfig
from gmnn_scale.graph.block import Block
from gmnn_scale.nn.dropout import rectify_and_drop_
from gmnn_scale.nn.layers import build_layer
from gmnn_scale.nn.layers.base import Aggregating, Dense, Layer, LayerSpec
from gmnn_scale.nn.layers.gcn import symmetric_coefficients
from gmnn_scale.nn.rows import DenseRows, Rows
from gmnn_scale.nn.thinned import ThinnedRows, can_thin


class _BatchNorm(nn.BatchNorm1d):
    """Safe in p: a hidden label is absent from the input, and so from the batch's statistics."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        # One row has no variance.
        return F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias)


NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": _BatchNorm}


class Network(nn.Module):
    """Maps node rows to class logits in ``depth`` hops, each on one block. It has three wirings:

    - plain: layer, activation, ..., layer.
    - residual: a linear encoder; h ← h + activation(layer(h)) at each hop; a linear head.
    - ``khop``: a linear encoder; the mean of Â^k h over k = 0..depth; activation; a linear head.

    An activation is the norm, ReLU and dropout. Training calls `forward`; layer-wise inference
    calls the encoder and `hop` itself.
    """

    def __init__(
        self, config: NetworkConfig, in_width: int, num_classes: int, edge_width: int = 0
    ) -> None:
        super().__init__()
        self.config = config
        self.propagates = config.layer == "khop"
        hidden = LayerSpec(config.width, config.width, config, edge_width)
        specs = [hidden] * config.depth
        self.encoder = self.head = None
        if self.propagates or config.residual:
            self.encoder = Dense(replace(hidden, in_width=in_width))
            self.head = Dense(replace(hidden, out_width=num_classes))
        else:
            specs[0] = replace(specs[0], in_width=in_width)
            specs[-1] = replace(specs[-1], out_width=num_classes, is_output=True)
        self.layers = nn.ModuleList([] if self.propagates else map(build_layer, specs))
        activations = 1 if self.propagates else config.depth - (self.head is None)
        self.norms = nn.ModuleList(NORMS[config.norm](config.width) for _ in range(activations))

    @property
    def reads_in_place(self) -> bool:
        """Whether a batch can aggregate straight from the whole graph's features."""
        return self.encoder is None and not self._adds_noise and self.only_aggregates

    @property
    def thins(self) -> bool:
        """Whether dealt blocks let it skip the units that dropout drops. A norm needs them all."""
        config = self.config
        is_plain = self.encoder is None and config.norm == "none" and self.only_aggregates
        return self.training and is_plain and can_thin(config.width, config.dropout)

    @property
    def _adds_noise(self) -> bool:
        return self.training and bool(self.config.input_dropout or self.config.node_dropout)

    @property
    def needs_relabelling(self) -> bool:
        return not self.propagates and self._layer(0).needs_relabelling

    @property
    def only_aggregates(self) -> bool:
        return self.propagates or isinstance(self.layers[0], Aggregating)

    def narrowing(self, index: int) -> Tensor | None:
        """The weight of a hop that needs only a narrower projection of its input."""
        if self.encoder is not None or not self.only_aggregates:
            return None
        weight = self.layers[index].get_parameter("weight")
        return weight if weight.shape[2] < weight.shape[1] else None

    def without_output(self) -> "Network":
        """A view for inference that ends at the last hidden layer, or the only one."""
        view = copy.copy(self)
        view._modules = dict(self._modules)
        if self.head is not None:
            view.head = None
        elif self.config.depth > 1:
            # A seed's hidden rows are made by the hops that lie farther out.
            fanout = self.config.fanout_per_hop[1:]
            view.config = replace(self.config, depth=self.config.depth - 1, fanout=fanout)
        return view.eval()

    def forward(self, inputs: Rows, blocks: Sequence[Block]) -> Tensor:
        if self._adds_noise:
            inputs = inputs.noised(self.config.input_dropout, self.config.node_dropout)
        x = encoded = inputs if self.encoder is None else DenseRows(self.encoder(inputs))
        for index, block in enumerate(blocks):
            x = self.hop(index, x, block, encoded)
        return x.dense()

    def hop(self, index: int, x: Rows, block: Block, encoded: Rows) -> Rows:
        """The rows of the block's destinations after hop ``index``: logits, after the last."""
        is_last = index == self.config.depth - 1
        if self.propagates:
            # Horner's rule: h ← Â h + h_0, repeated K times, is Σ_{k=0..K} Â^k h_0.
            pooled = block.pattern.multiply(block.derived(symmetric_coefficients), x.dense())
            result = DenseRows(pooled.add_(encoded.select(block.destinations).dense()))
            if is_last:
                result = self._activate(0, pooled / (self.config.depth + 1))
        elif self.config.residual:
            update = self._activate(index, self.layers[index](x, block))
            own = x.select(block.destinations).dense()
            result = DenseRows(own.add(update.values, alpha=update.gain))
        elif self.thins and block.groups and not x.projects_first(block, self.config.width):
            layer = self.layers[index]
            assert isinstance(layer, Aggregating)
            return ThinnedRows(block.groups, self.config.dropout, *layer.last_product(x, block))
        else:
            values = self.layers[index](x, block)
            result = (
                DenseRows(values) if index == len(self.norms) else self._activate(index, values)
            )
        return DenseRows(self.head(result)) if is_last and self.head is not None else result

    def _activate(self, index: int, values: Tensor) -> DenseRows:
        rate = self.config.dropout if self.training else 0.0
        values = self.norms[index](values)
        return DenseRows(rectify_and_drop_(values, rate), gain=1 / (1 - rate))

    def _layer(self, index: int) -> Layer:
        layer = self.layers[index]
        assert isinstance(layer, Layer)
        return layer
