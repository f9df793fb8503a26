"""GraphSAGE-style neighbour sampling (Hamilton, Ying and Leskovec 2017)."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from gmnn_scale.errors import UserError
from gmnn_scale.graph.block import Block
from gmnn_scale.graph.sparse import Pattern, as_tensor
from gmnn_scale.graph.store import Graph
from gmnn_scale.graph.transfer import send
from gmnn_scale.hashing import derive_key
from gmnn_scale.sampling.dealing import deal
from gmnn_scale.sampling.kernels import draw_neighbours, relabel

UNLIMITED = -1

# Those that apply of "mean_weight", "attribute_mean" and "attribute_deviation", on the CPU.
Units = dict[str, Tensor]
_MOST_MEASURED_VALUES = 2**23
# For the scratch space, and for numba's workqueue, which aborts if two threads enter it.
_KERNEL_LOCK = threading.Lock()


class Draw(NamedTuple):
    """One hop in CSR: each row has its own node, then the drawn neighbours."""

    indptr: Tensor
    degrees: Tensor  # (rows,) in the whole graph
    edges: Tensor  # (entries,) positions in the store; 0 for a node's own entry
    sources: Tensor  # (entries,) nodes


class NeighbourSampler:
    """Cuts blocks from a graph on the CPU, and hands them over on ``device``.

    A node's draw depends only on the key, the hop and the node. ``in_file_order`` gives the same
    blocks, faster if the edges come from disk and slower if they are in memory. With
    ``unit_free``, edge weights get a mean of 1, like a node's own entry, and edge attributes are
    standardised. Another sampler's ``units`` scale them as they were on its graph instead.

    The other back ends replace `_prepare` and `_draw`, and perhaps `_hold` and `_relabel`.
    """

    # Whether one thread may sample while another trains.
    can_prefetch = True

    def __init__(
        self,
        graph: Graph,
        device: torch.device | str = "cpu",
        *,
        in_file_order: bool = False,
        unit_free: bool = False,
        units: Units | None = None,
    ) -> None:
        self.graph, self._in_file_order = graph, in_file_order and graph.num_edges > 0
        self.device = torch.device(device)
        threads = torch.get_num_threads()
        numba.get_num_threads()  # starts numba's pool, which resets OpenMP's count for torch too
        torch.set_num_threads(threads)
        self.degrees = np.diff(graph.indptr).astype(np.int32)
        self._require(self.degrees.min() >= 0 and self.degrees.sum() == graph.num_edges)
        strengths = _strengths(graph, self.degrees)
        if units is None:
            units = _measure_units(graph, strengths) if unit_free else {}
        self.units = units
        self._units = {name: value.to(self.device) for name, value in units.items()}
        self._strengths = (as_tensor(strengths) / units.get("mean_weight", 1)).to(self.device)
        self._weights, self._attributes = (
            None if values is None or not len(values) else self._hold(values)
            for values in (graph.edge_weights, graph.edge_attributes)
        )
        self._prepare()

    def sample(
        self,
        seeds: np.ndarray,
        fanout: Sequence[int],
        key: int = 0,
        *,
        in_place: bool = False,
        dealt: bool = False,
    ) -> tuple[list[Block], Tensor | None]:
        """One block per layer, first layer first, and the nodes whose features the first reads.

        ``fanout`` runs from the seeds outward. With ``in_place`` the first block indexes the whole
        feature table, which is then never copied, and no nodes are returned. With ``dealt``, on the
        CPU, a large, outer hidden layer's nodes come in groups, without the destinations first.
        """
        nodes, groups = self._checked(seeds), 0
        blocks: list[Block] = []
        for hop, limit in enumerate(fanout):
            is_outermost = hop == len(fanout) - 1
            draw = self._draw(nodes, limit, derive_key(key, hop))
            if in_place and is_outermost:
                blocks.insert(0, self._block(draw, draw.sources, self._send(nodes), None, groups))
                return blocks, None
            columns, inputs = self._relabel(nodes, draw.sources)
            next_groups = 0
            # Not the last hidden layer, where a seed's own row counts too much to share a mask.
            if dealt and hop > 0 and not is_outermost:
                columns, inputs, next_groups = deal(columns, inputs)
            own = columns[draw.indptr[:-1]] if next_groups else slice(0, len(nodes))
            blocks.insert(0, self._block(draw, columns, own, inputs, groups))
            nodes, groups = inputs, next_groups
        return blocks, self._send(nodes)

    def read_by(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes themselves and all of their neighbours, with repeats."""
        return self._draw(self._checked(nodes), UNLIMITED, 0).sources.cpu().numpy()

    def _checked(self, seeds: np.ndarray) -> Tensor:
        nodes = np.ascontiguousarray(seeds, dtype=np.int64)
        if len(nodes) and not 0 <= nodes.min() <= nodes.max() < self.graph.num_nodes:
            raise IndexError(f"seeds must lie in 0..{self.graph.num_nodes - 1}")
        return as_tensor(nodes)

    def _block(
        self,
        draw: Draw,
        columns: Tensor,
        destinations: Tensor | slice,
        inputs: Tensor | None,
        groups: int,
    ) -> Block:
        """Its input is the rows of ``inputs``, or else those of the whole graph."""
        strengths = self._strengths
        if inputs is not None:
            strengths = strengths.index_select(0, self._send(inputs))
        return Block(
            pattern=Pattern(self._send(draw.indptr), self._send(columns), len(strengths)),
            destinations=destinations,
            degrees=self._send(draw.degrees),
            strengths=strengths,
            edge_weights=self._weights_at(draw.edges),
            edge_attributes=self._attributes_at(draw.edges),
            groups=groups,
        )

    def _weights_at(self, edges: Tensor) -> Tensor | None:
        unit = self._units.get("mean_weight")
        if self._weights is None:  # a store leaves out weights that are all 1
            return None if unit is None else unit.reciprocal().expand(len(edges))
        weights = self._send(self._weights.index_select(0, edges))
        return weights if unit is None else weights.div_(unit)

    def _attributes_at(self, edges: Tensor) -> Tensor | None:
        if self._attributes is None:
            return None
        attributes = self._send(self._attributes.index_select(0, edges))
        if "attribute_mean" in self._units:
            attributes.sub_(self._units["attribute_mean"]).div_(self._units["attribute_deviation"])
        return attributes

    def _send(self, tensor: Tensor) -> Tensor:
        return send(tensor, self.device)

    def _require(self, is_sound: bool | np.bool) -> None:
        """The kernels check no bounds, and opening a store does not read all of its edges."""
        if not is_sound:
            raise UserError(f"The edges in {self.graph.path} are damaged. Prepare the store again.")

    def _require_nodes(self, indices: Tensor) -> None:
        if len(indices):
            lowest, highest = map(int, indices.aminmax())
            self._require(lowest >= 0 and highest < self.graph.num_nodes)

    def _hold(self, array: np.ndarray) -> Tensor:
        """One of the graph's arrays, where the drawing happens."""
        return as_tensor(array)

    def _prepare(self) -> None:
        self._row_of = np.full(self.graph.num_nodes, -1, dtype=np.int32)

    def _draw(self, nodes: Tensor, limit: int, key: int) -> Draw:
        graph, rows = self.graph, nodes.numpy()
        degrees, indptr = self._row_sizes(rows, limit)
        edges, sources = np.empty(indptr[-1], np.int64), np.empty(indptr[-1], np.int64)
        indices = graph.indices[:0] if self._in_file_order else graph.indices
        with _KERNEL_LOCK:
            draw_neighbours(graph.indptr, indices, rows, degrees, indptr, key, edges, sources)
        if self._in_file_order:
            order = edges.argsort()
            sources[order] = graph.indices[edges[order]]
            sources[indptr[:-1]] = rows
        self._require(sources.view(np.uint64).max(initial=0) < graph.num_nodes)
        return Draw(*map(torch.from_numpy, (indptr, degrees, edges, sources)))

    def _row_sizes(self, nodes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """The degrees and the offsets of a `Draw`."""
        degrees = as_tensor(self.degrees).index_select(0, as_tensor(nodes)).numpy()
        indptr = np.zeros(len(nodes) + 1, dtype=np.int64)
        np.cumsum(1 + (degrees if limit == UNLIMITED else degrees.clip(max=limit)), out=indptr[1:])
        return degrees, indptr

    def _relabel(self, nodes: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
        """The sources as rows of the inputs, and the inputs: ``nodes``, then others in turn."""
        inputs = np.empty(len(sources) + 1, np.int64)
        with _KERNEL_LOCK:
            count = relabel(nodes.numpy(), sources.numpy(), self._row_of, inputs)
        return sources, torch.from_numpy(inputs[:count].copy())


def _measure_units(graph: Graph, strengths: np.ndarray) -> Units:
    units = {}
    if graph.num_edges and graph.edge_weights is not None:
        units["mean_weight"] = strengths.sum(dtype=np.float64) / graph.num_edges
    if graph.num_edges and (attributes := graph.edge_attributes) is not None:
        rows = attributes[:: 1 + attributes.size // _MOST_MEASURED_VALUES]
        deviation = rows.std(0, dtype=np.float64)
        units["attribute_mean"] = rows.mean(0, dtype=np.float64)
        units["attribute_deviation"] = np.where(deviation > 0, deviation, 1)
    return {name: torch.tensor(value, dtype=torch.float32) for name, value in units.items()}


def _strengths(graph: Graph, degrees: np.ndarray) -> np.ndarray:
    strengths = degrees.astype(np.float32)
    if graph.edge_weights is not None and graph.num_edges:
        connected = degrees > 0
        strengths[connected] = np.add.reduceat(graph.edge_weights, graph.indptr[:-1][connected])
    return strengths
