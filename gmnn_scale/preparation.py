"""From a user's source, tables or PyG object to an open store."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmnn_scale.datasets import open_source
from gmnn_scale.datasets.sources import Importer, open_or_build, stores_folder
from gmnn_scale.datasets.summary import sizes, summary
from gmnn_scale.datasets.tables.options import ENCODING_VERSION, TableOptions
from gmnn_scale.errors import UserError
from gmnn_scale.graph.raw import RawGraph
from gmnn_scale.graph.store import Graph

if TYPE_CHECKING:
    import numpy
    import pyarrow

log = logging.getLogger(__name__)

_READING_OPTIONS = ("id_column", "graph_column", "unlabelled", "missing_values")


def prepare(source: str, **options: Any) -> Graph:
    """`open_source`, with a line about the graph in the log."""
    graph = open_source(source, **options)
    log.info("%s: %s", source, sizes(graph))
    return graph


def prepare_tables(
    edges: Any,
    nodes: Any = None,
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    features: Any = None,
    out: Path | None = None,
    cache: Path | None = None,
    directed: bool = False,
    feature_bits: int = 32,
    **options: Any,
) -> Graph:
    """Build the store of a graph in tables, and log a summary of what was understood.

    Args:
        edges: A path, a glob, a folder of parts, a list of paths, or a data frame.
        nodes: The same. Without it, the nodes are the ends of the edges.
        id_column: The node table's column of ids.
        label_column: Its column of labels. Without it, the store has no labels.
        features: More features: an `.npy` file or array, or a table of id, feature and any value.
        out: Write the store here instead of in the cache.
        cache: The cache folder.
        directed: Keep the edges' directions instead of making them symmetric.
        feature_bits: 16 stores dense features as bfloat16.
        options: The other fields of `TableOptions`.
    """
    chosen = TableOptions.of(id_column=id_column, label_column=label_column, **options)
    graph = _from_tables((edges, nodes, features), chosen, None, out, cache, directed, feature_bits)
    log.info("%s", summary(graph))
    return graph


def encode_tables(
    encoding: dict,
    edges: Any,
    nodes: Any = None,
    *,
    features: Any = None,
    out: Path | None = None,
    cache: Path | None = None,
    **options: Any,
) -> Graph:
    """Build the store of new tables with a training store's `Graph.encoding`, fitting nothing.

    The store's classes are those of training and any new ones, sorted. Its split is the node
    table's, or else empty. `options` say how the new tables differ, as with another `id_column`, or
    `drop_unknown`.
    """
    if not encoding or "tu" in encoding:
        raise UserError("The model was not trained on tables, so it cannot read new ones.")
    if encoding.get("version") != ENCODING_VERSION:
        raise UserError(
            f"The model's encoding of tables has version {encoding.get('version')}, and this "
            f"release reads version {ENCODING_VERSION}. Use the release that trained it."
        )
    given = {name: value for name, value in options.items() if value is not None}
    chosen = TableOptions.of(**{name: encoding.get(name) for name in _READING_OPTIONS} | given)
    directed, bits = encoding["directed"], encoding["feature_bits"]
    graph = _from_tables((edges, nodes, features), chosen, encoding, out, cache, directed, bits)
    labelled = f"{(graph.labels >= 0).sum():,} known labels"
    log.info("%s", "\n".join([f"The new graph: {sizes(graph)}, {labelled}", *graph.notes]))
    return graph


def prepare_pyg(
    data: Any,
    *,
    out: Path | None = None,
    cache: Path | None = None,
    directed: bool = False,
    feature_bits: int = 32,
) -> Graph:
    """Build the store of a PyG `Data`, or of a data set or list of them. None is changed."""
    from gmnn_scale.datasets import pyg
    from gmnn_scale.datasets.tables.origins import array_stamp

    arrays = pyg.arrays_of(data)
    stamp = [(name, array_stamp(array)) for name, array in sorted(arrays.items())]
    importer = Importer("pyg", (_code_stamp(), stamp), partial(pyg.read, arrays))
    graph = open_or_build("the Data", importer, out, cache, directed, feature_bits)
    log.info("%s", summary(graph))
    return graph


def read_ids(path: Any, column: str | None = None) -> "pyarrow.Array":
    """The ids in a file that has one on each line, or in a table.

    A table's are in `column`, or else in `node_id`, `id` or its only column.
    """
    from gmnn_scale.datasets.tables.id_lists import listed_ids
    from gmnn_scale.datasets.tables.origins import locate

    return listed_ids(locate(path, "ids"), column)


def read_pairs(pairs: Any, graph: Graph, **options: Any) -> "numpy.ndarray":
    """(2, n) nodes, from a table like one of edges, or from a sequence of pairs of ids."""
    from gmnn_scale.datasets.tables.id_lists import listed_pairs

    return listed_pairs(pairs, graph, TableOptions(**options))


def _from_tables(
    tables: tuple[Any, Any, Any],
    options: TableOptions,
    trained: dict | None,
    out: Path | None,
    cache: Path | None,
    directed: bool,
    feature_bits: int,
) -> Graph:
    from gmnn_scale.datasets.tables.origins import locate

    edges = locate(tables[0], "edges")
    nodes = None if tables[1] is None else locate(tables[1], "nodes")
    features = None if tables[2] is None else locate(tables[2], "features")

    def read() -> RawGraph:
        from gmnn_scale.datasets.tables.importer import read_tables

        # Beside the store, since the system's temporary folder may lie in memory.
        scratch = Path(out).expanduser().resolve().parent if out else stores_folder(cache)
        return read_tables(
            edges, nodes, features, options, directed=directed, trained=trained, scratch=scratch
        )

    stamps = [origin and origin.stamp() for origin in (edges, nodes, features)]
    stamp = (_code_stamp(), stamps, options, json.dumps(trained, sort_keys=True))
    importer = Importer("tables", stamp, read)
    return open_or_build(edges.name, importer, out, cache, directed, feature_bits)


def _code_stamp() -> list[bytes]:
    """Another release may understand the same tables differently."""
    folder = Path(__file__).with_name("datasets")
    files = [*folder.glob("tables/*.py"), folder / "pyg.py", folder / "structure.py"]
    return [file.read_bytes() for file in sorted(files)]
