"""A prepared graph: read-only arrays mapped from a folder. Opening one needs only numpy.

Shapes: N nodes, E directed edges, F features, A edge attributes, S splits.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gmnn_scale.errors import UserError
from gmnn_scale.graph.bfloat16 import widen
from gmnn_scale.graph.manifest import ClassValue, Manifest, damaged

if TYPE_CHECKING:
    import pyarrow

UNLABELLED = -1


class Role(IntEnum):
    """What a node is for in one split."""

    UNUSED = 0
    TRAIN = 1
    VALID = 2
    TEST = 3


@dataclass(frozen=True)
class SparseFeatures:
    """A CSR matrix. In a store, each row's columns are sorted and no value is zero."""

    indptr: np.ndarray  # int64 (N + 1,)
    indices: np.ndarray  # int32
    values: np.ndarray  # float32
    shape: tuple[int, int]


@dataclass(frozen=True)
class Split:
    """Node numbers. From `Graph.split` they are sorted int64, and all labelled."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Graph:
    """`indices[indptr[v]:indptr[v + 1]]` are the sources of v's incoming edges.

    They are sorted, with no duplicates and no self-loops. The path 0 - 1 - 2 has
    `indptr = [0, 1, 3, 4]` and `indices = [1, 0, 2, 1]`.
    """

    path: Path
    indptr: np.ndarray  # int64 (N + 1,)
    indices: np.ndarray  # int32 (E,)
    edge_weights: np.ndarray | None  # float32 (E,); None when absent or all 1
    edge_attributes: np.ndarray | None  # float32 (E, A)
    features: np.ndarray | SparseFeatures  # (N, F) float32, or if dense bfloat16 as uint16
    labels: np.ndarray  # int32 (N,): an index into classes, or UNLABELLED
    classes: list[ClassValue]  # the user's own label values, sorted
    class_names: list[str] | None  # aligned with classes
    directed: bool
    fingerprint: str  # a hash of the content
    roles: np.ndarray = field(repr=False)  # uint8 (S, N) of Role
    text_ids: tuple[np.ndarray, np.ndarray] | None = field(repr=False)  # offsets, UTF-8 bytes
    id_type: str | None = None  # the integer type that the text ids stand for, if any
    encoding: dict | None = field(default=None, repr=False)  # how tables became this graph, as JSON
    notes: list[str] = field(default_factory=list, repr=False)  # what the importer understood
    features_from_edges: bool = False  # the source had none, so they describe the structure
    has_own_split: bool = False  # the source gave the split, or a part; else it is drawn or empty
    # In a collection of graphs, each node's graph; the node's label is then that graph's.
    membership: np.ndarray | None = field(default=None, repr=False)  # int32 (N,)
    graph_text_ids: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)
    graph_id_type: str | None = None

    @property
    def num_nodes(self) -> int:
        return len(self.labels)

    @property
    def num_edges(self) -> int:
        """Directed edges: an undirected edge counts twice."""
        return len(self.indices)

    @property
    def num_features(self) -> int:
        return self.features.shape[1]

    @property
    def features_from_row_numbers(self) -> bool:
        """Whether they hash each node's place, for want of ids, and so suit this order only."""
        return self.features_from_edges and self.text_ids is None and not self.num_graphs

    @property
    def num_graphs(self) -> int:
        """0 unless it is a collection."""
        return len(self.graph_text_ids[0]) - 1 if self.graph_text_ids else 0

    @property
    def size_on_disk(self) -> int:
        return sum(file.stat().st_size for file in self.path.glob("*.bin"))

    @property
    def num_splits(self) -> int:
        return len(self.roles)

    def split(self, index: int) -> Split:
        """The labelled training, validation and test nodes of one split."""
        if self.num_graphs:
            raise UserError(
                f"The source holds {self.num_graphs:,} graphs, and its labels belong to whole "
                "graphs, not to nodes. Use fit with --task graph."
            )
        check_split(index, self.num_splits)
        labelled = self.labels != UNLABELLED
        train, valid, test = (
            np.flatnonzero((self.roles[index] == role) & labelled)
            for role in (Role.TRAIN, Role.VALID, Role.TEST)
        )
        for name, nodes in (("training", train), ("validation", valid)):
            if len(nodes) == 0:
                raise UserError(
                    f"The {name} set of split {index} is empty: it needs at least one labelled "
                    "node. Add labelled nodes to it in the source."
                )
        return Split(train, valid, test)

    def require_sound_features(self) -> None:
        """Kernels check no bounds, and opening a store does not read its sparse features."""
        features = self.features
        if isinstance(features, SparseFeatures):
            largest = features.indices.view(np.uint32).max(initial=0)
            if largest >= self.num_features or np.diff(features.indptr).min() < 0:
                raise damaged(self.path, "its sparse features point outside their matrix")

    def dense_rows(self, nodes: np.ndarray | slice) -> np.ndarray:
        """These nodes' rows of dense features as float32, whichever width the store has."""
        assert isinstance(self.features, np.ndarray)
        rows = self.features[nodes]
        return widen(rows) if rows.dtype == np.uint16 else rows

    def node_ids(self, nodes: np.ndarray | None = None) -> "pyarrow.Array":
        """The user's own ids of `nodes`, or of all: text exactly as written, or else numbers."""
        import pyarrow

        if self.text_ids is None:
            numbers = np.arange(self.num_nodes) if nodes is None else nodes
            return pyarrow.array(numbers, pyarrow.int64())
        return _ids(self.text_ids, self.id_type, nodes)

    def nodes_of(self, ids: Any) -> np.ndarray:
        """The node numbers of the user's ids, given as a sequence, array or series. 7 finds "7"."""
        from gmnn_scale.graph.ids import find_nodes

        return find_nodes(ids, self.node_ids())

    def graph_ids(self, graphs: np.ndarray | None = None) -> "pyarrow.Array":
        assert self.graph_text_ids
        return _ids(self.graph_text_ids, self.graph_id_type, graphs)

    def graphs_of(self, ids: Any) -> np.ndarray:
        from gmnn_scale.graph.ids import find_nodes

        return find_nodes(ids, self.graph_ids(), "graphs of the collection")

    def graph_labels(self) -> np.ndarray:
        labels = np.empty(self.num_graphs, self.labels.dtype)
        labels[self.membership] = self.labels
        return labels


def _ids(
    stored: tuple[np.ndarray, np.ndarray], id_type: str | None, chosen: np.ndarray | None
) -> "pyarrow.Array":
    import pyarrow

    offsets, text = map(pyarrow.py_buffer, stored)
    mapped = pyarrow.LargeStringArray.from_buffers(len(stored[0]) - 1, offsets, text)
    ids = mapped if chosen is None else mapped.take(chosen)
    return ids.cast(id_type) if id_type else ids


def check_split(index: int, num_splits: int) -> None:
    if not 0 <= index < num_splits:
        raise UserError(
            f"There is no split {index}: the graph has {num_splits}, counted from 0. "
            f"Set --data.split to a number from 0 to {num_splits - 1}."
        )


def open_store(path: Path) -> Graph:
    """Map a store after checking its manifest and file sizes. Takes the same time at any size."""
    manifest = Manifest.read(path)
    arrays = manifest.map_arrays(path)
    for offsets, entries in (
        ("indptr", "indices"),
        ("feature_indptr", "feature_indices"),
        ("feature_indptr", "feature_values"),
        ("id_offsets", "id_bytes"),
        ("graph_id_offsets", "graph_id_bytes"),
    ):
        if offsets in arrays and arrays[offsets][[0, -1]].tolist() != [0, len(arrays[entries])]:
            raise damaged(path, f"{offsets} does not span {entries}")

    features: np.ndarray | SparseFeatures
    if "features" in arrays:
        features = arrays["features"]
    else:
        features = SparseFeatures(
            arrays["feature_indptr"],
            arrays["feature_indices"],
            arrays["feature_values"],
            (manifest.num_nodes, manifest.num_features),
        )

    def texts(kind: str) -> tuple[np.ndarray, np.ndarray] | None:
        offsets = arrays.get(f"{kind}_offsets")
        return None if offsets is None else (offsets, arrays[f"{kind}_bytes"])

    return Graph(
        path=path,
        indptr=arrays["indptr"],
        indices=arrays["indices"],
        edge_weights=arrays.get("edge_weights"),
        edge_attributes=arrays.get("edge_attributes"),
        features=features,
        labels=arrays["labels"],
        classes=manifest.classes,
        class_names=manifest.class_names,
        directed=manifest.directed,
        fingerprint=manifest.fingerprint,
        roles=arrays["roles"],
        text_ids=texts("id"),
        id_type=manifest.id_type,
        encoding=manifest.encoding,
        notes=manifest.notes,
        features_from_edges=manifest.features_from_edges,
        has_own_split=manifest.has_own_split,
        membership=arrays.get("membership"),
        graph_text_ids=texts("graph_id"),
        graph_id_type=manifest.graph_id_type,
    )
