"""A graph made ready on one rank's device."""

import dataclasses
from typing import Any

import numpy as np
import torch

from gmnn_scale.config import Config
from gmnn_scale.footprint import outgrows_memory, table_budget
from gmnn_scale.graph.store import Graph
from gmnn_scale.nn.features import feature_rows
from gmnn_scale.ranks import Ranks
from gmnn_scale.sampling import make_sampler
from gmnn_scale.scratch import Scratch, SharedScratch
from gmnn_scale.training import hardware

# All that a model has taken from its training graph besides weights, as tensors and plain values.
Fitted = dict[str, Any]


def identity(graph: Graph) -> dict[str, Any]:
    """The fingerprint decides; the sizes show a user what has changed."""
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "features": graph.num_features,
        "fingerprint": graph.fingerprint,
    }


def signature(graph: Graph) -> dict[str, Any]:
    """What must be the same for a model to read another graph."""
    attributes = graph.edge_attributes
    return {
        "features": graph.num_features,
        "edge attributes": 0 if attributes is None else attributes.shape[1],
        "directed": graph.directed,
    }


class LoadedGraph:
    """Its sampler, features and scratch space. A new graph is scaled as ``fitted`` says."""

    def __init__(
        self,
        graph: Graph,
        config: Config,
        device: torch.device,
        ranks: Ranks,
        fitted: Fitted | None = None,
    ) -> None:
        self.identity, self.device, self.ranks = identity(graph), device, ranks
        self._signature = signature(graph)
        self.graph = graph = _without_edges(graph) if config.data.ignore_edges else graph
        self.edge_width = signature(graph)["edge attributes"]
        from_disk = outgrows_memory(graph)
        backends = ranks.each(lambda: hardware.choose_sampler(config.trainer, graph, device))
        backend = "numba" if "numba" in backends else backends[0]
        self.sampler = make_sampler(
            graph,
            device,
            backend,
            in_file_order=from_disk,
            unit_free=True,
            units=fitted["edge_units"] if fitted else None,
        )
        self.scratch = Scratch(table_budget(config.trainer))
        resident = backend == "torch"
        is_shared = ranks.placement.devices > 1 and not (resident and device.type == "cuda")
        graph.require_sound_features()
        self.features = feature_rows(
            graph.features,
            config.data.scaling,
            device,
            SharedScratch(ranks) if is_shared else self.scratch,
            from_disk,
            resident=resident,
            statistics=fitted["feature_statistics"] if fitted else None,
        )

    def fitted(self) -> Fitted:
        return {
            "signature": self._signature,
            "encoding": self.graph.encoding,
            "edge_units": self.sampler.units,
            "feature_statistics": self.features.statistics,
        }


def _without_edges(graph: Graph) -> Graph:
    return dataclasses.replace(
        graph,
        indptr=np.zeros_like(graph.indptr),
        indices=graph.indices[:0],
        edge_weights=None,
        edge_attributes=None,
    )
