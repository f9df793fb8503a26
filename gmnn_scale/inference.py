"""Logits for many nodes, through the layers that training uses: exact, or from sampled batches."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.graph.block import Block
from gmnn_scale.graph.sparse import as_tensor
from gmnn_scale.nn.network import Network
from gmnn_scale.nn.rows import DenseRows, Rows
from gmnn_scale.progress import reported
from gmnn_scale.ranks import ALONE, Ranks
from gmnn_scale.sampling.neighbours import UNLIMITED, NeighbourSampler
from gmnn_scale.scratch import Scratch, row_chunks

CHUNK_BYTES = 2**26
_INDEX_BYTES_PER_ENTRY = 48
_WORKING_COPIES = 4
# Blocks with fewer entries than this, over all hops, are kept from one call to the next.
_KEPT_ENTRIES = 2**21
_SEEDS_AT_ONCE = 1024

_Chunk = tuple[Block, Tensor | None]  # its block, and its inputs if relabelled


class Inference(ABC):
    """Computes the logits of some nodes from the whole graph's input rows, in eval mode.

    The ranks take turns at the chunks, and each ends up with all of them.
    """

    @abstractmethod
    def chunks(self, inputs: Rows) -> Iterator[Tensor]:
        """The (nodes, classes) logits, a few consecutive nodes at a time."""

    def __call__(self, inputs: Rows) -> Tensor:
        return torch.cat(list(self.chunks(inputs)))


class SampledInference(Inference):
    """With training's fan-out and one fixed draw. Its cost does not grow with the graph.

    A node's sample depends only on ``key``, and not on the nodes that share its batch.
    """

    def __init__(
        self,
        network: Network,
        sampler: NeighbourSampler,
        nodes: np.ndarray,
        key: int,
        ranks: Ranks = ALONE,
    ) -> None:
        self._network, self._sampler, self._nodes, self._key = network, sampler, nodes, key
        self._ranks = ranks

    @torch.no_grad()
    def chunks(self, inputs: Rows) -> Iterator[Tensor]:
        network, nodes = self._network, self._nodes
        size, fanout = network.config.batch_size or _SEEDS_AT_ONCE, network.config.fanout_per_hop
        in_place = network.reads_in_place and inputs.readable_in_place

        def logits_of(seeds: np.ndarray) -> Tensor:
            blocks, read = self._sampler.sample(seeds, fanout, self._key, in_place=in_place)
            return network(inputs if read is None else inputs.select(read), blocks).float()

        batches = [nodes[start : start + size] for start in range(0, len(nodes), size)]
        own = reported(self._ranks.own(batches), f"inference on {len(nodes):,} nodes")
        yield from self._ranks.gathered(batches, map(logits_of, own))


class _Projected(Rows):
    """Rows that were projected as they were made, so that the wide table never exists."""

    def __init__(self, projection: Tensor) -> None:
        self._projection = projection

    def projects_first(self, block: Block, width: int) -> bool:
        return True

    def project(self, weight: Tensor) -> Tensor:
        return self._projection

    def select(self, rows: Tensor | slice) -> Rows:
        raise NotImplementedError

    def dense(self) -> Tensor:
        raise NotImplementedError


class LayerwiseInference(Inference):
    """With every neighbour counted.

    A hop computes only the nodes that the next one reads, in chunks that take about
    ``chunk_bytes``, and writes them to a ``scratch`` table with a row for each node of the graph.
    """

    def __init__(
        self,
        network: Network,
        sampler: NeighbourSampler,
        nodes: np.ndarray,
        in_width: int,
        chunk_bytes: int = CHUNK_BYTES,
        scratch: Scratch | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._network, self._sampler, self._chunk_bytes = network, sampler, chunk_bytes
        self._scratch, self._ranks = scratch or Scratch(), ranks
        self._row_bytes = 4 * _WORKING_COPIES * network.config.width
        if network.needs_relabelling:
            self._row_bytes = max(self._row_bytes, 4 * _WORKING_COPIES * in_width)
        self._frontiers = [np.ascontiguousarray(nodes, dtype=np.int64)]
        while len(self._frontiers) < network.config.depth:
            self._frontiers.insert(0, self._inputs_of(self._frontiers[0]))
        distinct = {id(frontier): frontier for frontier in self._frontiers}
        entries = sum(len(part) + sampler.degrees[part].sum() for part in distinct.values())
        self._parts = {key: self._split(frontier) for key, frontier in distinct.items()}
        self._kept: dict[int, list[_Chunk]] = {}
        if entries < _KEPT_ENTRIES:
            self._kept = {key: list(self._cut(parts)) for key, parts in self._parts.items()}

    @torch.no_grad()
    def chunks(self, inputs: Rows) -> Iterator[Tensor]:
        network, x = self._network, inputs
        if network.encoder is not None:
            x = DenseRows(self._for_all_nodes(network.encoder, inputs))
        encoded = x if network.propagates else inputs  # only propagation looks back
        last, num_nodes = len(self._frontiers) - 1, self._sampler.graph.num_nodes
        for hop in range(last):
            weight = network.narrowing(hop + 1)
            table = self._scratch.collect(num_nodes, self._run(hop, x, encoded, weight))
            x = DenseRows(table) if weight is None else _Projected(table)
        for _, logits in self._run(last, x, encoded):
            yield logits.float()

    def _run(
        self, hop: int, x: Rows, encoded: Rows, weight: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each chunk's nodes and their new rows, projected by any ``weight``."""
        key, x = id(self._frontiers[hop]), x.sharing_projections(self._for_all_nodes)

        def rows_of(block: Block, inputs: Tensor | None) -> Tensor:
            rows = self._network.hop(hop, x if inputs is None else x.select(inputs), block, encoded)
            return rows.dense() if weight is None else rows.project(weight)

        parts = self._parts[key]
        own = itertools.starmap(rows_of, self._kept.get(key) or self._cut(parts))
        for nodes, rows in zip(parts, self._ranks.gathered(parts, own), strict=True):
            yield as_tensor(nodes).to(rows.device), rows

    def _for_all_nodes(self, row_wise: Callable[[Rows], Tensor], x: Rows) -> Tensor:
        num_nodes = self._sampler.graph.num_nodes
        chunks = row_chunks(num_nodes, self._row_bytes // 4)
        parts = [range(num_nodes)[rows] for rows in chunks]

        def rows_of(part: range) -> Tensor:
            return row_wise(x if len(part) == num_nodes else x.select(slice(part.start, part.stop)))

        results = zip(chunks, self._ranks.share(parts, rows_of), strict=True)
        return self._scratch.collect(num_nodes, results)

    def _inputs_of(self, nodes: np.ndarray) -> np.ndarray:
        """The sorted nodes that a hop reads; all nodes, once that costs little more."""
        num_nodes = self._sampler.graph.num_nodes
        if 2 * len(nodes) > num_nodes:
            is_all = len(nodes) == num_nodes and bool((np.diff(nodes) > 0).all())
            return nodes if is_all else np.arange(num_nodes)
        is_read = np.zeros(num_nodes, dtype=bool)
        for part in self._ranks.own(self._split(nodes)):
            is_read[self._sampler.read_by(part)] = True
        self._ranks.maximum(torch.from_numpy(is_read.view(np.uint8)))
        return np.flatnonzero(is_read)

    def _split(self, nodes: np.ndarray) -> list[np.ndarray]:
        entry_bytes = _INDEX_BYTES_PER_ENTRY
        if not self._network.only_aggregates:
            entry_bytes += self._row_bytes
        costs = (self._sampler.degrees[nodes].astype(np.int64) + 1) * entry_bytes + self._row_bytes
        chunk_of = np.cumsum(costs) // self._chunk_bytes
        return np.split(nodes, np.flatnonzero(np.diff(chunk_of)) + 1)

    def _cut(self, parts: list[np.ndarray]) -> Iterator[_Chunk]:
        in_place = not self._network.needs_relabelling
        for part in self._ranks.own(parts):
            (block,), inputs = self._sampler.sample(part, [UNLIMITED], in_place=in_place)
            yield block, inputs
