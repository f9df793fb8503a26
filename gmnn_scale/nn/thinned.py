"""A hidden layer that never computes what dropout would throw away.

The sampler deals the rows into groups of unrelated nodes, and each group draws one dropout mask. A
group's product then needs only the kept columns of the weights, forward and backward (Graham,
Reizenstein and Robinson 2015). Each row still loses a uniformly random set of units.

    G groups of n consecutive rows
    bands of 16 units, made anew by shuffling the units; a group keeps K of them
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gmnn_scale.graph.sparse import Pattern
from gmnn_scale.jit import kernel
from gmnn_scale.lanes import (
    LANES,
    add_scaled,
    arrays_of,
    load,
    prefetch,
    store,
    where_positive,
    zeros,
)
from gmnn_scale.nn.rows import DenseRows, Rows

_FEWEST_BANDS = 8
_ROWS_PER_TASK = 256
_AHEAD = 24  # entries, for prefetching


def can_thin(width: int, rate: float) -> bool:
    """Whether it pays, and whole bands give exactly this rate."""
    bands = width / LANES
    is_whole = bands.is_integer() and (rate * bands).is_integer()
    return is_whole and bands >= _FEWEST_BANDS and rate >= 0.25


class ThinnedRows(Rows):
    """``dropout(ReLU(rows @ weight + bias))``, on the CPU."""

    def __init__(
        self, groups: int, rate: float, rows: Tensor, weight: Tensor, bias: Tensor | None
    ) -> None:
        self.width, self._count, self._gain = weight.shape[1], len(rows), 1 / (1 - rate)
        bands = self.width // LANES
        self._units = torch.randperm(self.width)
        self._kept = torch.rand(groups, bands).argsort()[:, : round((1 - rate) * bands)]
        self._bias = torch.zeros(self.width) if bias is None else bias[self._units]
        # As a product, since its backward pass adds the groups' gradients quickly and in fp32.
        choices = F.one_hot(self._kept.flatten(), bands).float()
        weights = choices @ weight.T.index_select(0, self._units).view(bands, -1)
        weights = weights.view(groups, -1, len(weight))  # (G, 16 K, I)
        self._products = rows.unflatten(0, (groups, -1)) @ weights.mT  # (G, n, 16 K)

    def select(self, rows: Tensor | slice) -> DenseRows:
        chosen = torch.arange(self._count)[rows]
        pattern = Pattern(torch.arange(len(chosen) + 1), chosen, self._count)
        shuffled = self._pooled(pattern, torch.ones(len(chosen)))
        return DenseRows(shuffled[:, self._units.argsort()], self._gain)

    def dense(self) -> Tensor:
        return self.select(slice(None)).dense()

    def _pooled(self, pattern: Pattern, coefficients: Tensor) -> Tensor:
        """With the units still shuffled, which `_scaled` makes up for."""
        assert not coefficients.requires_grad
        return _Pooled.apply(pattern, coefficients, self._products, self._bias, self._kept)

    def _scaled(self, weight: Tensor) -> Tensor:
        return weight.index_select(-2, self._units) * self._gain


class _Pooled(torch.autograd.Function):
    """`Pattern.multiply` for ``ReLU(products + bias)``, with each band put in its place."""

    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, values: Tensor, products: Tensor, bias: Tensor, kept: Tensor
    ) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, products, bias, kept)
        result = products.new_empty(pattern.num_rows, len(bias))
        _pool(*arrays_of(pattern.indptr, pattern.columns, values, products, bias, kept, result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor, None]:
        (values, products, bias, kept), (pattern, order) = ctx.saved_tensors, ctx.pattern.transposed
        to_products = torch.empty_like(products)
        tasks = -(-products.shape[:2].numel() // _ROWS_PER_TASK)
        to_bias = bias.new_zeros(tasks, len(bias))  # a sum per task suits any number of threads
        matrix = pattern.indptr, pattern.columns, values.index_select(0, order)
        _spread(*arrays_of(*matrix, products, bias, kept, gradient, to_products, to_bias))
        return None, None, to_products, to_bias.sum(0), None


@kernel(parallel=True)
def _pool(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    products: np.ndarray,
    bias: np.ndarray,
    kept: np.ndarray,
    result: np.ndarray,
) -> None:
    _, group_size, kept_width = products.shape
    num_rows, width = result.shape
    for task in prange((num_rows + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK):
        first, total = int(np.int64(task)) * _ROWS_PER_TASK, np.zeros(width, np.float32)
        for row in range(first, min(first + _ROWS_PER_TASK, num_rows)):
            for entry in range(indptr[row], indptr[row + 1]):
                group, start = columns[entry] // group_size, columns[entry] * kept_width
                later = columns[min(entry + _AHEAD, len(columns) - 1)] * kept_width
                for band in range(kept_width // LANES):
                    prefetch(products, later + band * LANES)
                    unit = kept[group, band] * LANES
                    z = add_scaled(load(bias, unit), 1, load(products, start + band * LANES))
                    summed = add_scaled(load(total, unit), values[entry], where_positive(z, z))
                    store(total, unit, summed)
            for unit in range(0, width, LANES):
                store(result, row * width + unit, load(total, unit))
                store(total, unit, zeros())


@kernel(parallel=True)
def _spread(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    products: np.ndarray,
    bias: np.ndarray,
    kept: np.ndarray,
    gradient: np.ndarray,
    to_products: np.ndarray,
    to_bias: np.ndarray,
) -> None:
    """`_pool`'s backward pass, given its matrix transposed."""
    _, group_size, kept_width = products.shape
    num_rows, width = len(indptr) - 1, len(bias)
    for task in prange(len(to_bias)):
        first, sums = int(np.int64(task)) * _ROWS_PER_TASK, np.int64(task) * width
        for row in range(first, min(first + _ROWS_PER_TASK, num_rows)):
            group, start = row // group_size, row * kept_width
            begin, end = indptr[row], indptr[row + 1]
            later = columns[min(begin + _AHEAD, len(columns) - 1)] * width
            for band in range(kept_width // LANES):
                prefetch(gradient, later + kept[group, band] * LANES)
                unit, total = kept[group, band] * LANES, zeros()
                for entry in range(begin, end):
                    incoming = load(gradient, columns[entry] * width + unit)
                    total = add_scaled(total, values[entry], incoming)
                z = add_scaled(load(bias, unit), 1, load(products, start + band * LANES))
                total = where_positive(z, total)
                store(to_products, start + band * LANES, total)
                store(to_bias, sums + unit, add_scaled(load(to_bias, sums + unit), 1, total))
