"""A CSR matrix times a table that is far larger than the CPU's caches.

Such a product waits for memory. ``embedding_bag`` prefetches into the first-level cache, which can
have few reads under way. Prefetching into the second is up to 2.4 times as fast (on AMD's Zen 4).
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gmnn_scale.jit import kernel
from gmnn_scale.lanes import LANES, add_scaled, arrays_of, load, prefetch, store, zeros

_BEYOND_CACHES = 2**24  # bytes
_ENTRIES_PER_TASK = 2048
_AHEAD = 48  # entries


def suits(table: Tensor) -> bool:
    is_large = table.nbytes > _BEYOND_CACHES and table.shape[1] >= LANES
    return table.is_cpu and is_large and table.dtype in (torch.float32, torch.bfloat16)


def gathered_sums(indptr: Tensor, columns: Tensor, values: Tensor, table: Tensor) -> Tensor:
    """Each row is added up in fp32 and in order, so the number of threads changes nothing."""
    result = table.new_empty(len(indptr) - 1, table.shape[1])
    # Tasks of equal work, though rows are not.
    starts = torch.searchsorted(indptr[:-1], torch.arange(0, len(columns) + 1, _ENTRIES_PER_TASK))
    tasks = torch.cat([starts, torch.tensor([len(result)])])
    _add_up(*arrays_of(tasks, indptr, columns, values.float(), table, result))
    return result


@kernel(parallel=True)
def _add_up(
    tasks: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    result: np.ndarray,
) -> None:
    width, last = table.shape[1], len(columns) - 1
    for task in prange(len(tasks) - 1):
        for row in range(tasks[task], tasks[task + 1]):
            for tile in range(0, width, 4 * LANES):
                # Four sums stay in registers. Near the end of a row, they overlap.
                a, b = min(tile, width - LANES), min(tile + LANES, width - LANES)
                c, d = min(tile + 2 * LANES, width - LANES), min(tile + 3 * LANES, width - LANES)
                at_a = at_b = at_c = at_d = zeros()
                for entry in range(indptr[row], indptr[row + 1]):
                    later = columns[np.uint64(min(entry + _AHEAD, last))] * width
                    prefetch(table, later + a)
                    prefetch(table, later + c)
                    prefetch(table, later + d + LANES - 1)
                    if table.itemsize == 4:
                        prefetch(table, later + b)
                        prefetch(table, later + d)
                    start, value = columns[np.uint64(entry)] * width, values[np.uint64(entry)]
                    at_a = add_scaled(at_a, value, load(table, start + a))
                    at_b = add_scaled(at_b, value, load(table, start + b))
                    at_c = add_scaled(at_c, value, load(table, start + c))
                    at_d = add_scaled(at_d, value, load(table, start + d))
                store(result, row * width + a, at_a)
                store(result, row * width + b, at_b)
                store(result, row * width + c, at_c)
                store(result, row * width + d, at_d)
