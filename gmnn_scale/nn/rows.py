"""A layer's input: one row per node, however the rows are held.

A layer asks for what it needs (`Rows.aggregate`, `Rows.project` or `Rows.dense`), and the input
finds the cheap way to give it. So one version of each layer serves dense and sparse features,
labels and activations, in sampled batches and in layer-wise inference.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gmnn_scale.graph.block import Block
from gmnn_scale.graph.sparse import Pattern
from gmnn_scale.nn.dropout import drop
from gmnn_scale.nn.linear import linear

# A "scale" for each column, and perhaps a "mean" that is subtracted first; on the CPU.
Statistics = dict[str, Tensor]


class Rows(ABC):
    """An (S, I) matrix."""

    width: int
    # Whether a training step can aggregate from the whole graph's rows at the cost of its block.
    readable_in_place = True
    is_sparse = False
    statistics: Statistics  # of a store's features only: what standard scaling used
    _projections: dict[tuple[int, torch.Size], Tensor] | None = None
    _for_all_rows: "ForAllRows"

    @abstractmethod
    def select(self, rows: Tensor | slice) -> "Rows":
        """Some of the rows."""

    @abstractmethod
    def dense(self) -> Tensor:
        """The matrix itself. Never write to it."""

    def noised(self, element_rate: float, row_rate: float) -> "Rows":
        """After dropout of single elements and of whole rows."""
        return DenseRows(self.dense()).noised(element_rate, row_rate)

    def sharing_projections(self, for_all_rows: "ForAllRows") -> "Rows":
        """The same rows, projected once for all blocks of a layer whose weights stay fixed."""
        shared = copy.copy(self)
        shared._projections, shared._for_all_rows = {}, for_all_rows
        return shared

    def project(self, weight: Tensor) -> Tensor:
        """Every row times each of K matrices: (K, I, O) gives (S, K·O)."""

        def times(rows: Rows) -> Tensor:
            return rows._times(weight.transpose(0, 1).flatten(1))

        if self._projections is None:
            return times(self)
        key = (weight.data_ptr(), weight.shape)
        if key not in self._projections:
            self._projections[key] = self._for_all_rows(times, self)
        return self._projections[key]

    def aggregate(
        self, block: Block, coefficients: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """``Σ_j coefficient_ij · x_j W + bias`` for each destination i, over its entries j.

        ``weight`` is (1, I, O), or (2, I, O) for one W for the node itself and one for neighbours.
        """
        count, _, width = weight.shape
        if self.projects_first(block, width):
            pattern = block.pattern if count == 1 else block.two_columns
            result = pattern.multiply(coefficients, self.project(weight).reshape(-1, width))
            return result if bias is None else result.add_(bias)
        return linear(*self.factors(block, coefficients, weight), bias)

    def factors(self, block: Block, coefficients: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The two matrices whose product is the `aggregate` without its bias."""
        pooled = self._pooled(block.pattern if len(weight) == 1 else block.two_rows, coefficients)
        pooled = pooled.view(block.num_destinations, len(weight) * self.width)
        return pooled, self._scaled(weight).flatten(0, 1)

    def aggregate_each(self, copies: Pattern, coefficients: Tensor, weight: Tensor) -> Tensor:
        """K copies of a block, each aggregated with its own of (K, I, O) weights: (K, D, O)."""
        pooled = self._pooled(copies, coefficients).unflatten(0, (len(weight), -1))
        return pooled @ self._scaled(weight)

    def outnumbers(self, block: Block) -> bool:
        """Whether projecting these rows costs much more than projecting the destinations."""
        return not self.projects_first(block, width=0)

    def projects_first(self, block: Block, width: int) -> bool:
        """Aggregating narrow rows is cheaper, unless that means projecting many more of them."""
        if self.is_sparse:
            return True
        few_inputs = block.pattern.num_columns <= 2 * block.num_destinations
        return width < self.width and (few_inputs or self._projections is not None)

    def _times(self, weight: Tensor) -> Tensor:
        return linear(self.dense(), weight)

    def _pooled(self, pattern: Pattern, coefficients: Tensor) -> Tensor:
        return pattern.multiply(coefficients, self.dense())

    def _scaled(self, weight: Tensor) -> Tensor:
        """``weight``, times any factor that `_pooled` leaves out."""
        return weight


# Applies a row-wise function to all of the given rows, in bounded memory.
ForAllRows = Callable[[Callable[[Rows], Tensor], Rows], Tensor]


def _row_mask(count: int, rate: float, like: Tensor) -> Tensor:
    return drop(like.new_ones(count), rate)


class DenseRows(Rows):
    """``gain × values``. The gain goes into the next weights, which saves a pass over the rows."""

    def __init__(self, values: Tensor, gain: float = 1.0) -> None:
        self.values, self.gain = values, gain
        self.width = values.shape[1]

    def select(self, rows: Tensor | slice) -> "DenseRows":
        values = self.values
        if isinstance(rows, Tensor):
            values = values.index_select(0, rows)
        elif rows != slice(0, len(values)):
            values = values[rows]
        return DenseRows(values, self.gain)

    def dense(self) -> Tensor:
        return self._scaled(self.values)

    def noised(self, element_rate: float, row_rate: float) -> "DenseRows":
        values = drop(self.values, element_rate) if element_rate else self.values
        if row_rate:
            values = values * _row_mask(len(values), row_rate, values).unsqueeze(1)
        return DenseRows(values, self.gain / (1 - element_rate) / (1 - row_rate))

    def _times(self, weight: Tensor) -> Tensor:
        return linear(self.values, self._scaled(weight))

    def _pooled(self, pattern: Pattern, coefficients: Tensor) -> Tensor:
        return pattern.multiply(coefficients, self.values)

    def _scaled(self, weight: Tensor) -> Tensor:
        return weight if self.gain == 1 else weight * self.gain


class StoredRows(Rows):
    """Dense features as a store has them: perhaps in 16 bits, which are widened only when read.

    With ``in_file_order`` the rows that a batch needs are first read in one sweep. Where they
    come from disk, that is many times faster than fetching each in its turn.
    """

    def __init__(self, values: Tensor, in_file_order: bool = False) -> None:
        self.values, self._in_file_order = values, in_file_order
        self.width = values.shape[1]

    def select(self, rows: Tensor | slice) -> DenseRows:
        table = self.values
        if isinstance(rows, Tensor):
            table, rows = self.fetch(rows)
        return DenseRows(DenseRows(table).select(rows).values.float())

    def dense(self) -> Tensor:
        return self.values.float()

    def _pooled(self, pattern: Pattern, coefficients: Tensor) -> Tensor:
        table, columns = self.fetch(pattern.columns)
        pooled = Pattern(pattern.indptr, columns, len(table)).multiply(coefficients, table)
        return pooled if torch.is_autocast_enabled(pooled.device.type) else pooled.float()

    def fetch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A table that has the rows, and their places in it."""
        if not self._in_file_order:
            return self.values, rows
        distinct, places = rows.unique(return_inverse=True)
        return self.values.index_select(0, distinct), places


class SparseRows(Rows):
    """A CSR matrix, such as bags of words. It stays sparse through dropout."""

    readable_in_place = False
    is_sparse = True

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values
        self.width = pattern.num_columns

    def select(self, rows: Tensor | slice) -> "SparseRows":
        if isinstance(rows, slice):
            rows = torch.arange(*rows.indices(self.pattern.num_rows), device=self.values.device)
        pattern, positions = self.pattern.select(rows)
        return SparseRows(pattern, self.values.index_select(0, positions))

    def dense(self) -> Tensor:
        result = self.values.new_zeros(self.pattern.num_rows, self.width)
        return result.index_put_((self.pattern.rows, self.pattern.columns), self.values, True)

    def noised(self, element_rate: float, row_rate: float) -> "SparseRows":
        values = self.values / ((1 - element_rate) * (1 - row_rate))
        if row_rate:
            mask = _row_mask(self.pattern.num_rows, row_rate, values)
            values *= mask.index_select(0, self.pattern.rows)
        return SparseRows(self.pattern, drop(values, element_rate) if element_rate else values)

    def _times(self, weight: Tensor) -> Tensor:
        return self.pattern.multiply(self.values, weight)


class JoinedRows(Rows):
    """Matrices side by side, each times its own scale: p's labels and features."""

    def __init__(self, parts: Sequence[Rows], scales: Sequence[float]) -> None:
        self.parts, self.scales = parts, scales
        self.width = sum(part.width for part in parts)
        self.readable_in_place = all(part.readable_in_place for part in parts)
        self.is_sparse = any(part.is_sparse for part in parts)

    def select(self, rows: Tensor | slice) -> "JoinedRows":
        return JoinedRows([part.select(rows) for part in self.parts], self.scales)

    def dense(self) -> Tensor:
        pairs = zip(self.parts, self.scales, strict=True)
        return torch.cat([part.dense() * scale for part, scale in pairs], dim=1)

    def noised(self, element_rate: float, row_rate: float) -> "JoinedRows":
        return JoinedRows([part.noised(element_rate, row_rate) for part in self.parts], self.scales)

    def _times(self, weight: Tensor) -> Tensor:
        first, *others = (part._times(piece) for part, piece in self._split(weight))
        return sum(others, first)

    def _pooled(self, pattern: Pattern, coefficients: Tensor) -> Tensor:
        parts = [part._pooled(pattern, coefficients) for part in self.parts]
        if torch.is_autocast_enabled(device := coefficients.device.type):  # `cat` would widen all
            parts = [part.to(torch.get_autocast_dtype(device)) for part in parts]
        return torch.cat(parts, dim=1)

    def _scaled(self, weight: Tensor) -> Tensor:
        return torch.cat([part._scaled(piece) for part, piece in self._split(weight)], dim=-2)

    def _split(self, weight: Tensor) -> list[tuple[Rows, Tensor]]:
        pieces = weight.split([part.width for part in self.parts], dim=-2)
        triples = zip(self.parts, pieces, self.scales, strict=True)
        return [(part, piece * scale) for part, piece, scale in triples]
