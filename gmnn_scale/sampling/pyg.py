"""PyG's NeighborSampler as the back end that draws, one hop at a time."""

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.errors import UserError
from gmnn_scale.graph.sparse import as_tensor
from gmnn_scale.hashing import top_bits
from gmnn_scale.sampling.neighbours import UNLIMITED, Draw, NeighbourSampler


def require_compiled_sampler() -> None:
    from torch_geometric import typing as found

    if not (found.WITH_PYG_LIB or found.WITH_TORCH_SPARSE):
        raise UserError(
            "trainer.sampler is pyg, but PyG finds neither pyg-lib nor torch-sparse for this "
            "torch. Run `pip install --no-build-isolation torch-sparse`, or install "
            "pyg-lib from conda-forge, or use --trainer.sampler auto."
        )


class PygSampler(NeighbourSampler):
    """The same key and batch give the same blocks, but a node's draw depends on its batch."""

    # PyG draws from torch's global generator, which training must not touch in the meantime.
    can_prefetch = False

    def _prepare(self) -> None:
        require_compiled_sampler()
        from torch_geometric.data import Data
        from torch_geometric.sampler import NeighborSampler

        super()._prepare()
        # The store is in CSC already, which PyG would otherwise build from a list of edges.
        self._sampler = NeighborSampler(Data(num_nodes=self.graph.num_nodes), [UNLIMITED])
        self._sampler.colptr = as_tensor(self.graph.indptr)
        self._sampler.row = as_tensor(self.graph.indices).long()
        self._require_nodes(self._sampler.row)

    def _draw(self, nodes: Tensor, limit: int, key: int) -> Draw:
        from torch_geometric.sampler import NodeSamplerInput

        if limit == UNLIMITED or not len(nodes):  # nothing is left to chance
            return super()._draw(nodes, limit, key)
        self._sampler.num_neighbors = [limit]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key)
            drawn = self._sampler.sample_from_nodes(NodeSamplerInput(None, nodes)).edge.numpy()
        degrees, indptr = self._row_sizes(nodes.numpy(), limit)
        # torch-sparse favours a row's first neighbours, and at a fan-out of 1 never draws its last.
        # Rotating each row by a random amount gives all of them the same chance.
        turns = top_bits(key, nodes, 62).numpy() * (degrees > limit)
        start, size, turn = (
            np.repeat(values, np.diff(indptr) - 1)
            for values in (self.graph.indptr[nodes.numpy()], degrees, turns)
        )
        drawn = start + (drawn - start + turn) % size
        before = indptr[:-1] - np.arange(len(nodes))  # PyG lists the edges seed by seed
        edges = np.insert(drawn, before, 0)
        sources = np.insert(self._sampler.row.numpy()[drawn], before, nodes.numpy())
        return Draw(*map(torch.from_numpy, (indptr, degrees, edges, sources)))
