"""OGB's raw files, streamed. Sizes come from the files, whatever the graph is called.

The `ogb` package is not used: it loads a whole graph, asks questions, and may delete its folder.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gmnn_scale.datasets.npz_member import Member
from gmnn_scale.datasets.ogb_catalogue import Dataset
from gmnn_scale.datasets.streams import BLOCK_BYTES, BLOCKS_AHEAD, csv_rows, damaged
from gmnn_scale.datasets.survey import Outline
from gmnn_scale.graph.raw import MAX_NODES, EdgeChunk, RawGraph, check_limit
from gmnn_scale.graph.store import Split
from gmnn_scale.progress import Progress

PARSING_BLOCKS = 4  # a block of text is also held as whole lines, as a table and as a matrix


def read(dataset: Dataset, folder: Path) -> RawGraph:
    raw = _raw_files(dataset, folder)
    labels, start = np.empty(raw.num_nodes, np.float32), 0
    for block in raw.labels():
        labels[start : start + len(block)] = block[:, 0]
        start += len(block)
    split = Split(*(_column(folder / name) for name in dataset.split_files))
    return RawGraph(raw.num_nodes, raw.edges(), raw.features(), labels, [split])


def outline(dataset: Dataset, folder: Path | None) -> Outline:
    """From the small files in `folder`, or with none, from the published sizes."""
    nodes, edges, width = dataset.nodes, dataset.edges, dataset.features
    classes, (train, valid, test) = dataset.classes, dataset.set_sizes
    if folder is not None:
        raw = _raw_files(dataset, folder)
        nodes, edges, width = raw.num_nodes, raw.num_edges, raw.width()
        classes = len({label for block in raw.labels() for label in np.unique(block[block >= 0])})
        train, valid, test = (len(_column(folder / name)) for name in dataset.split_files)
    blocks = BLOCKS_AHEAD + (0 if dataset.binary else PARSING_BLOCKS)
    buffers = min(blocks * BLOCK_BYTES, 12 * nodes * width + 16 * edges)
    return Outline(
        nodes=nodes,
        listed_edges=edges,
        features=width,
        classes=classes,
        train=train,
        valid=valid,
        test=test,
        reader_memory=4 * nodes + 8 * (train + valid + test) + buffers,
        download_bytes=dataset.archive_bytes if folder is None else 0,
    )


class _CsvFiles:
    def __init__(self, raw: Path) -> None:
        self.raw = raw
        self.num_nodes, self.num_edges = (
            _only_count(_column(file), file)
            for file in (raw / "num-node-list.csv.gz", raw / "num-edge-list.csv.gz")
        )

    def width(self) -> int:
        return next(self.features()).shape[1]

    def labels(self) -> Iterator[np.ndarray]:
        file = self.raw / "node-label.csv.gz"
        return _counted(csv_rows(file, np.float32, 1), file, self.num_nodes, "nodes")

    def features(self) -> Iterator[np.ndarray]:
        file = self.raw / "node-feat.csv.gz"
        return _counted(csv_rows(file, np.float32), file, self.num_nodes, "nodes")

    def edges(self) -> Iterator[EdgeChunk]:
        file = self.raw / "edge.csv.gz"
        for pairs in _counted(csv_rows(file, np.int64, 2), file, self.num_edges, "edges"):
            yield EdgeChunk(*pairs.T)


class _BinaryFiles:
    def __init__(self, raw: Path) -> None:
        self.file = raw / "data.npz"
        self.num_nodes, self.num_edges = (
            _only_count(_joined(Member.open(self.file, name).rows()), self.file)
            for name in ("num_nodes_list", "num_edges_list")
        )
        self._labels = Member.open(raw / "node-label.npz", "node_label")
        self._features = Member.open(self.file, "node_feat")
        self._edges = Member.open(self.file, "edge_index")
        for member, shapes in (
            (self._labels, [(self.num_nodes, 1), (self.num_nodes,)]),
            (self._features, [(self.num_nodes, *(self._features.shape[-1:] or (1,)))]),
            (self._edges, [(2, self.num_edges)]),
        ):
            if member.shape not in shapes:
                cause = f"{member.name} has shape {member.shape} instead of {shapes[0]}"
                raise damaged(member.file, cause)

    def width(self) -> int:
        return self._features.shape[1]

    def labels(self) -> Iterator[np.ndarray]:
        return self._labels.rows()

    def features(self) -> Iterator[np.ndarray]:
        return _counted(self._features.rows(), self.file, self.num_nodes, "nodes")

    def edges(self) -> Iterator[EdgeChunk]:
        for pairs in _counted(self._edges.transposed_rows(), self.file, self.num_edges, "edges"):
            yield EdgeChunk(*pairs.T)


def _raw_files(dataset: Dataset, folder: Path) -> _CsvFiles | _BinaryFiles:
    raw = _BinaryFiles(folder / "raw") if dataset.binary else _CsvFiles(folder / "raw")
    check_limit(raw.num_nodes, "nodes", MAX_NODES)
    return raw


def _counted(
    blocks: Iterable[np.ndarray], file: Path, expected: int, what: str
) -> Iterator[np.ndarray]:
    progress, count = Progress(f"Reading {expected:,} {what} from {file.name}", expected), 0
    for block in blocks:
        count += len(block)
        if count <= expected:  # the rest is only counted, for the message
            yield block
        progress.reach(count)
    if count != expected:
        raise damaged(file, f"it has {count:,} rows, but the graph lists {expected:,} {what}")


def _column(file: Path) -> np.ndarray:
    return _joined(csv_rows(file, np.int64, 1))


def _joined(blocks: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(block.ravel() for block in blocks)])


def _only_count(counts: np.ndarray, file: Path) -> int:
    if len(counts) != 1 or not counts[0] >= 0:
        raise damaged(file, f"it lists the sizes {counts}, and must list that of one graph")
    return int(counts[0])
