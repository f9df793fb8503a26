"""The CPU sampler's inner loops. They wait mostly for memory, so they ask for it early.

An unsigned index spares numba its check for a negative one.
"""

import numpy as np
from numba import prange

from gmnn_scale.hashing import random_bits
from gmnn_scale.jit import kernel
from gmnn_scale.lanes import prefetch

_ROWS_PER_TASK = 256
_AHEAD = 32


@kernel(parallel=True)
def draw_neighbours(
    graph_indptr: np.ndarray,
    graph_indices: np.ndarray,
    nodes: np.ndarray,
    degrees: np.ndarray,
    indptr: np.ndarray,
    key: int,
    edges: np.ndarray,
    sources: np.ndarray,
) -> None:
    """Fill each row with its node, then a uniform draw of neighbours without replacement.

    ``indptr`` sets how many are drawn. ``edges`` gets their positions in the store. With no
    ``graph_indices``, the neighbours in ``sources`` are left for the caller to read.
    """
    for task in prange((len(nodes) + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK):
        first_row = int(np.int64(task)) * _ROWS_PER_TASK
        end_row = min(first_row + _ROWS_PER_TASK, len(nodes))
        for row in range(first_row, end_row):
            prefetch(graph_indptr, nodes[min(row + _AHEAD, len(nodes) - 1)])
            start, size = graph_indptr[nodes[row]], np.int64(degrees[row])
            first, count = indptr[row] + 1, indptr[row + 1] - indptr[row] - 1
            edges[first - 1] = 0
            if count == size:
                for drawn in range(count):
                    edges[np.uint64(first + drawn)] = start + drawn
                continue
            # Floyd's algorithm: draw from a growing range, and on a repeat take the range's top.
            node_key = np.int64(random_bits(key, nodes[row]))
            for drawn in range(count):
                top = size - count + drawn
                fraction = random_bits(node_key, drawn) >> np.uint64(32)
                pick = start + np.int64((fraction * np.uint64(top + 1)) >> np.uint64(32))
                for earlier in range(drawn):
                    if edges[np.uint64(first + earlier)] == pick:
                        pick = start + top
                        break
                edges[np.uint64(first + drawn)] = pick
                prefetch(graph_indices, pick)
        if len(graph_indices):
            for entry in range(np.uint64(indptr[first_row]), np.uint64(indptr[end_row])):
                sources[entry] = graph_indices[np.uint64(edges[entry])]
        for row in range(first_row, end_row):
            sources[indptr[row]] = nodes[row]


@kernel()
def relabel(nodes: np.ndarray, sources: np.ndarray, row_of: np.ndarray, inputs: np.ndarray) -> int:
    """List the distinct sources in ``inputs``, ``nodes`` first, and return how many there are.

    ``sources`` become rows of ``inputs``, which needs one place more than they. ``row_of`` is
    scratch space: all -1 before and after.
    """
    count = len(nodes)
    for row in range(count):
        inputs[row] = nodes[row]
        row_of[nodes[row]] = row
    for entry in range(len(sources)):
        prefetch(row_of, sources[min(entry + _AHEAD, len(sources) - 1)])
        node = sources[entry]
        known = row_of[np.uint64(node)]
        row = count if known < 0 else known  # with no branch, which would be mispredicted
        inputs[np.uint64(count)] = node
        row_of[np.uint64(node)] = sources[entry] = row
        count += known < 0
    for row in range(count):
        prefetch(row_of, inputs[min(row + _AHEAD, count - 1)])
        row_of[np.uint64(inputs[row])] = -1
    return count
