"""A hidden layer that never computes what dropout would throw away.

Rows are dealt into groups like cards, and each group draws one dropout mask. A group's product then
needs only the kept columns of the weights, forward and backward (Graham, Reizenstein and Robinson
2015). Each row still loses a uniformly random set of units. A node's sampled neighbours lie in
consecutive rows, so they get masks of their own.

    G groups of n rows; row i is the (i // G)-th of group i % G
    B bands of 16 units, made anew by shuffling the units; a group keeps K of them
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from gmnn_scale.graph.sparse import Pattern
from gmnn_scale.jit import kernel
from gmnn_scale.lanes import LANES, add_scaled, load, prefetch, store, where_positive, zeros
from gmnn_scale.nn.rows import DenseRows, Rows

_FEWEST_GROUPS, _MOST_GROUPS = 32, 160
_ROWS_PER_GROUP = 256  # with fewer, a group's product is too small to be fast
_FEWEST_BANDS = 8
_ROWS_PER_TASK = 256
_AHEAD = 8  # rows, for prefetching


def can_thin(num_rows: int, width: int, rate: float) -> bool:
    """Whether it pays, and whole bands give exactly this rate."""
    dropped = rate * width / LANES
    is_large = num_rows >= _FEWEST_GROUPS * _ROWS_PER_GROUP and width >= _FEWEST_BANDS * LANES
    return is_large and width % LANES == 0 and rate >= 0.25 and dropped.is_integer()


class ThinnedRows(Rows):
    """``dropout(ReLU(rows @ weight + bias))``, on the CPU."""

    def __init__(self, rows: Tensor, weight: Tensor, bias: Tensor | None, rate: float) -> None:
        self.width, self._count, self._gain = weight.shape[1], len(rows), 1 / (1 - rate)
        groups = min(max(len(rows) // (2 * _ROWS_PER_GROUP), _FEWEST_GROUPS), _MOST_GROUPS)
        bands = self.width // LANES
        self._units = torch.randperm(self.width)
        self._kept = (
            torch.rand(groups, bands).argsort()[:, : round((1 - rate) * bands)].contiguous()
        )
        self._bias = torch.zeros(self.width) if bias is None else bias[self._units]
        # As a product, since its backward pass adds the groups' gradients quickly and in fp32.
        choices = F.one_hot(self._kept.flatten(), bands).float()
        weights = choices @ weight.T[self._units].view(bands, -1)
        dealt = _Dealt.apply(rows.to(weights.dtype), groups)
        self._products = dealt @ weights.view(groups, -1, len(weight)).mT  # (G, n, 16 K)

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


class _Dealt(torch.autograd.Function):
    """(rows, I) to (G, n, I). The first rows come again to fill the last round, and are not read."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, groups: int) -> Tensor:
        rounds = -(-len(rows) // groups)
        ctx.count = len(rows)
        order = torch.arange(rounds * groups).view(rounds, groups).T % len(rows)
        return rows.index_select(0, order.flatten()).view(groups, rounds, -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.transpose(0, 1).flatten(0, 1)[: ctx.count], None


class _Pooled(torch.autograd.Function):
    """`Pattern.multiply` for ``ReLU(products + bias)``, with each band put in its place."""

    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, values: Tensor, products: Tensor, bias: Tensor, kept: Tensor
    ) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, products, bias, kept)
        result = products.new_empty(pattern.num_rows, len(bias))
        _pool(*_arrays(pattern.indptr, pattern.columns, values, products, bias, kept, result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor, None]:
        (values, products, bias, kept), (pattern, order) = ctx.saved_tensors, ctx.pattern.transposed
        to_products = torch.empty_like(products)
        tasks = -(-products.shape[:2].numel() // _ROWS_PER_TASK)
        to_bias = bias.new_zeros(tasks, len(bias))  # a sum per task suits any number of threads
        matrix = pattern.indptr, pattern.columns, values.index_select(0, order)
        _spread(*_arrays(*matrix, products, bias, kept, gradient, to_products, to_bias))
        return None, None, to_products, to_bias.sum(0), None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    plain = (tensor.detach().contiguous() for tensor in tensors)
    return [(t.view(torch.uint16) if t.dtype == torch.bfloat16 else t).numpy() for t in plain]


@kernel()
def _locate(row: int, groups: int, rounds: int, width: int) -> tuple[int, int]:
    """A row's group, and where its products start."""
    turn, group = divmod(np.uint32(row), np.uint32(groups))
    return np.int64(group), (np.int64(group) * rounds + np.int64(turn)) * width  # type: ignore[return-value]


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
    groups, rounds, kept_width = products.shape
    num_rows, width = result.shape
    for task in prange((num_rows + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK):
        first, total = np.int64(task) * _ROWS_PER_TASK, np.zeros(width, np.float32)
        for row in range(first, min(first + _ROWS_PER_TASK, num_rows)):
            for entry in range(indptr[row], indptr[row + 1]):
                group, start = _locate(columns[entry], groups, rounds, kept_width)
                coming = columns[min(entry + _AHEAD, len(columns) - 1)]
                _, later = _locate(coming, groups, rounds, kept_width)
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
    groups, rounds, kept_width = products.shape
    num_rows, width = len(indptr) - 1, len(bias)
    for task in prange(len(to_bias)):
        first, sums = np.int64(task) * _ROWS_PER_TASK, np.int64(task) * width
        for row in range(first, min(first + _ROWS_PER_TASK, groups * rounds)):
            group, start = _locate(row, groups, rounds, kept_width)
            _, later = _locate(row + _AHEAD, groups, rounds, kept_width)
            begin, end = indptr[min(row, num_rows)], indptr[min(row + 1, num_rows)]
            for band in range(kept_width // LANES):
                prefetch(products, later + band * LANES)
                prefetch(to_products, later + band * LANES)
                unit, total = kept[group, band] * LANES, zeros()
                for entry in range(begin, end):
                    incoming = load(gradient, columns[entry] * width + unit)
                    total = add_scaled(total, values[entry], incoming)
                z = add_scaled(load(bias, unit), 1, load(products, start + band * LANES))
                total = where_positive(z, total)
                store(to_products, start + band * LANES, total)
                store(to_bias, sums + unit, add_scaled(load(to_bias, sums + unit), 1, total))
