"""Tables of scored pairs, under the user's own ids. A score runs from 0 to 1."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gmnn_scale.graph.store import Graph
from gmnn_scale.jit import kernel
from gmnn_scale.nn.linear import linear
from gmnn_scale.progress import reported
from gmnn_scale.reporting.predictions import as_lists
from gmnn_scale.scratch import row_chunks
from gmnn_scale.tasks.links.lookup import are_linked, position
from gmnn_scale.tasks.links.model import LinkModel

_NODES_AT_ONCE = 1024


def held_out_tables(model: LinkModel) -> Iterator[pa.Table]:
    """The pairs that the run's scores come from."""
    for role, held_out in model.problem.held_out.items():
        pairs = np.hstack([held_out.links, held_out.non_links])
        table = _scored(model.problem.whole, pairs, model.held_out_logits(pairs))
        yield table.append_column("split", pa.repeat(role, len(table)))


def pair_tables(model: LinkModel, pairs: np.ndarray) -> Iterator[pa.Table]:
    logits = model.best.logits_among(pairs)
    for rows in reported(row_chunks(pairs.shape[1], 8), "predictions"):
        yield _scored(model.problem.whole, pairs[:, rows], logits(pairs[:, rows]))


def embedding_tables(model: LinkModel, nodes: np.ndarray) -> Iterator[pa.Table]:
    distinct, places = np.unique(nodes, return_inverse=True)
    z, graph = model.best.embeddings(distinct).numpy(), model.problem.whole
    for rows in row_chunks(len(nodes), z.shape[1]):
        ids = graph.node_ids(nodes[rows])
        yield pa.table({"node_id": ids, "embedding": as_lists(z[places[rows]])})


def top_tables(model: LinkModel, nodes: np.ndarray, k: int) -> Iterator[pa.Table]:
    """Each node's best ``k`` new links. Only one tile of the N × N scores exists at a time."""
    graph = model.problem.whole
    z, k = model.best.embeddings(np.arange(graph.num_nodes)), min(k, graph.num_nodes)
    starts = range(0, len(nodes) or 1, _NODES_AT_ONCE)
    for start in reported(starts, f"the best links of {len(nodes):,} nodes"):
        sources = nodes[start : start + _NODES_AT_ONCE]
        own = z[torch.tensor(sources)]
        logits = np.full((len(sources), k), -np.inf, np.float32)
        targets = np.full(logits.shape, -1)
        for rows in row_chunks(graph.num_nodes, _NODES_AT_ONCE):
            tile = linear(own, z[rows].T).numpy()
            _keep_best(graph.indptr, graph.indices, sources, tile, rows.start, logits, targets)
        row, rank = np.nonzero(targets >= 0)
        pairs = np.stack([sources[row], targets[row, rank]])
        table = _scored(graph, pairs, torch.from_numpy(logits[row, rank]))
        yield table.drop_columns("is_link").append_column("rank", pa.array(rank + 1))


def _scored(graph: Graph, pairs: np.ndarray, logits: Tensor) -> pa.Table:
    return pa.table(
        {
            "source": graph.node_ids(pairs[0]),
            "target": graph.node_ids(pairs[1]),
            "score": logits.double().sigmoid().numpy(),  # where confident scores still rank
            "is_link": are_linked(graph, pairs),
        }
    )


@kernel()
def _keep_best(
    indptr: np.ndarray,
    indices: np.ndarray,
    sources: np.ndarray,
    tile: np.ndarray,
    first: int,
    logits: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Merge the scores of nodes ``first`` and up into each source's falling list."""
    for row, source in enumerate(sources):
        best, nodes = logits[row], targets[row]
        for column, logit in enumerate(tile[row]):
            if not logit > best[-1]:
                continue
            target = first + column
            forth = position(indptr, indices, source, target)
            if target == source or max(forth, position(indptr, indices, target, source)) >= 0:
                continue
            place = len(best) - 1
            while place and best[place - 1] < logit:
                best[place], nodes[place] = best[place - 1], nodes[place - 1]
                place -= 1
            best[place], nodes[place] = logit, target
