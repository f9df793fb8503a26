"""CSR matrices whose product with a dense table is ``embedding_bag``, forward and backward."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gmnn_scale.graph import gather

_COUNTING_SORT_FROM = 2**13  # entries


def as_tensor(array: np.ndarray) -> Tensor:
    """Share an array's memory with torch, even a read-only map. Never write to the result."""
    if array.flags.writeable:  # as a batch's arrays are; the filter below is not thread-safe
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def offsets_of(counts: Tensor) -> Tensor:
    """CSR offsets for rows of the given lengths.

    >>> offsets_of(torch.tensor([2, 0, 1])).tolist()
    [0, 2, 2, 3]
    """
    return F.pad(counts.cumsum(0), (1, 0))


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a CSR matrix has entries. Matrices that differ only in their values share one."""

    indptr: Tensor  # (rows + 1,) int64
    columns: Tensor  # (entries,) int64
    num_columns: int

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.columns))

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose, and the position here of each of its entries."""
        if self.columns.is_cpu and len(self.columns) >= _COUNTING_SORT_FROM:
            import scipy.sparse

            parts = np.arange(len(self.columns)), self.columns.numpy(), self.indptr.numpy()
            found = scipy.sparse.csr_array(parts, (self.num_rows, self.num_columns)).tocsc()
            indptr, rows, order = map(torch.from_numpy, (found.indptr, found.indices, found.data))
            return Pattern(indptr.long(), rows.long(), self.num_rows), order
        order = self.columns.argsort(stable=True)
        # bincount would make the host wait for a GPU, to learn the largest column.
        ones = self.columns.new_ones(()).expand_as(self.columns)
        indptr = offsets_of(ones.new_zeros(self.num_columns).scatter_add_(0, self.columns, ones))
        return Pattern(indptr, self.rows.index_select(0, order), self.num_rows), order

    def select(self, rows: Tensor) -> tuple["Pattern", Tensor]:
        """The given rows, and the position here of each of their entries."""
        starts = self.indptr.index_select(0, rows)
        counts = self.indptr[1:].index_select(0, rows) - starts
        indptr = offsets_of(counts)
        positions = (starts - indptr[:-1]).repeat_interleave(counts, output_size=int(indptr[-1]))
        positions += torch.arange(len(positions), device=positions.device)
        columns = self.columns.index_select(0, positions).long()
        return Pattern(indptr, columns, self.num_columns), positions

    def multiply(self, values: Tensor, table: Tensor) -> Tensor:
        """``matrix @ table`` for the matrix with these values; differentiable in both.

        >>> pattern = Pattern(torch.tensor([0, 2, 3]), torch.tensor([0, 1, 1]), num_columns=2)
        >>> pattern.multiply(torch.tensor([1.0, 2.0, 3.0]), torch.eye(2)).tolist()
        [[1.0, 2.0], [0.0, 3.0]]
        """
        return _Product.apply(self, values, table.contiguous())


def _bag(pattern: Pattern, values: Tensor, table: Tensor) -> Tensor:
    if gather.suits(table):
        return gather.gathered_sums(pattern.indptr, pattern.columns, values, table)
    # Detached arguments take torch's forward-only path, which skips the backward's bookkeeping.
    return F.embedding_bag(
        pattern.columns,
        table.detach(),
        pattern.indptr,
        mode="sum",
        per_sample_weights=values.detach().to(table.dtype),
        include_last_offset=True,
    )


class _Product(torch.autograd.Function):
    """A bag over the transpose is several times faster than ``embedding_bag``'s own backward."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, values: Tensor, table: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, table if values.requires_grad else None)
        return _bag(pattern, values, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        pattern, (values, table) = ctx.pattern, ctx.saved_tensors
        gradient = gradient.contiguous()
        to_values = to_table = None
        if ctx.needs_input_grad[1] and gradient.is_cpu:  # without a row in memory for each entry
            to_values = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                gradient, table, pattern.columns, pattern.indptr[:-1], pattern.rows, 0
            )
        elif ctx.needs_input_grad[1]:
            to_values = torch.linalg.vecdot(
                gradient.index_select(0, pattern.rows), table.index_select(0, pattern.columns)
            )
        if ctx.needs_input_grad[2]:
            transposed, order = pattern.transposed
            to_table = _bag(transposed, values.index_select(0, order), gradient)
        return None, to_values, to_table
