"""A file that lists nodes: one id per line, or a table. Or one that lists pairs of them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gmnn_scale.datasets.tables.headers import is_header_word, missing_column
from gmnn_scale.datasets.tables.layout import Row, fold
from gmnn_scale.datasets.tables.links import EdgeTable, data_columns
from gmnn_scale.datasets.tables.options import TableOptions
from gmnn_scale.datasets.tables.origins import Origin, locate
from gmnn_scale.datasets.tables.table import Table
from gmnn_scale.errors import UserError
from gmnn_scale.graph.ids import IdIndex, as_ids
from gmnn_scale.graph.store import Graph


def listed_ids(origin: Origin, column: str | None) -> pa.Array:
    wanted = [fold(name) for name in (column, "node_id", "id") if name is not None]

    def find_header(file: Path, rows: list[Row], width: int) -> tuple[int, bool]:
        for name in wanted:
            for index, row in enumerate(rows[:1] if width == 1 and name != wanted[0] else rows):
                if len(row.cells) == width and name in map(fold, row.cells):
                    return index, True
        return 0, width > 1 or is_header_word(rows[0].cells[0])

    table = Table(origin, find_header)
    named = [index for index in map(table.find, wanted) if index is not None]
    if not named and len(named := data_columns(table)) != 1:
        raise missing_column(table.name, column or "id", table.names)
    ids = [batch[0] for batch in table.batches(named[:1]) if len(batch)]
    if not ids:
        raise UserError(f"{table.name} lists no ids. Give one on each line.")
    chunks = pa.chunked_array([chunk for part in ids for chunk in part.chunks])
    return as_ids(chunks.combine_chunks(), table.where(named[0]))


def listed_pairs(pairs: Any, graph: Graph, options: TableOptions) -> np.ndarray:
    is_listed = isinstance(pairs, list | tuple) and not all(
        isinstance(part, str | os.PathLike) for part in pairs
    )
    if is_listed or hasattr(pairs, "dtype"):
        ids = np.array(pairs.tolist() if hasattr(pairs, "dtype") else pairs, object)
        if ids.ndim != 2 or ids.shape[1] != 2 or not len(ids):
            raise UserError(f"The pairs have shape {ids.shape}. Give a row of two ids for each.")
        return graph.nodes_of(ids.T.ravel()).reshape(2, -1)
    known, edges = IdIndex(graph.node_ids()), (graph.encoding or {}).get("edges")
    named = edges | {"weight": None} if edges and edges["header"] else None  # as in training
    linker = EdgeTable(locate(pairs, "pairs"), known, options, named).linker
    ends = [linker.ids(batch) for batch in linker.table.batches(linker.columns) if len(batch)]
    if not ends:
        raise UserError(f"{linker.table.name} lists no pairs. Give two ids on each line.")
    halves = [[part[: len(part) // 2] for part in ends], [part[len(part) // 2 :] for part in ends]]
    chunks = [chunk for half in halves for part in half for chunk in part.chunks]
    return graph.nodes_of(pa.chunked_array(chunks)).reshape(2, -1)
