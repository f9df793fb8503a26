"""A block: the edges that one layer reads to compute one set of nodes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from gmnn_scale.graph.sparse import Pattern

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Block:
    """A bipartite graph from the rows of a layer's input to the rows of its output.

    Row i of ``pattern`` lists destination i itself, then its sampled neighbours. On the path
    7 - 8 - 9, the block for destinations (9, 8) is::

                      indptr       columns            the input's rows
        in place      0  2  5      9 8 | 8 7 9        every node of the graph
        relabelled    0  2  5      0 1 | 1 2 0        nodes 9, 8, 7: the destinations come first
    """

    pattern: Pattern
    destinations: Tensor | slice  # their rows in the input
    degrees: Tensor  # (destinations,) incoming edges in the whole graph
    strengths: Tensor  # (input rows,) total incoming edge weight in the whole graph
    edge_weights: Tensor | None  # (entries,); a node's own entry holds no meaning
    edge_attributes: Tensor | None  # (entries, attributes); likewise
    groups: int = 0  # if the destinations are dealt (`gmnn_scale.sampling.dealing`)
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def num_destinations(self) -> int:
        return self.pattern.num_rows

    @property
    def own_entries(self) -> Tensor:
        """The position of each destination's entry for itself."""
        return self.pattern.indptr[:-1]

    @cached_property
    def is_neighbour(self) -> Tensor:
        """For each entry, whether it is an edge and not the destination itself."""
        entries = torch.ones_like(self.pattern.columns, dtype=torch.bool)
        return entries.index_fill_(0, self.own_entries, False)

    @cached_property
    def neighbour_entries(self) -> Tensor:
        """Where `is_neighbour` is true. Indexing by the mask would make the host wait for a GPU."""
        count = len(self.pattern.columns) - self.num_destinations
        rows = torch.repeat_interleave(self.pattern.indptr.diff() - 1, output_size=count)
        return rows + torch.arange(1, count + 1, device=rows.device)

    @cached_property
    def two_rows(self) -> Pattern:
        """The same entries, with destination i in row 2i and its neighbours in row 2i + 1."""
        starts = torch.stack([self.own_entries, self.own_entries + 1], dim=1).flatten()
        indptr = torch.cat([starts, self.pattern.indptr[-1:]])
        return Pattern(indptr, self.pattern.columns, self.pattern.num_columns)

    @cached_property
    def two_columns(self) -> Pattern:
        """The same entries, with input j in column 2j for itself and 2j + 1 as a neighbour."""
        columns = 2 * self.pattern.columns + self.is_neighbour
        return Pattern(self.pattern.indptr, columns, 2 * self.pattern.num_columns)

    def coefficients(self, scale: Tensor | float = 1.0) -> Tensor:
        """Per entry: 1 for a destination itself, and ``scale`` × weight for an edge.

        An edge also stands for those that were not sampled, so that sums are unbiased.
        """
        sampled = (self.pattern.indptr.diff() - 1).clamp_(min=1)
        values = (scale * self.degrees / sampled).index_select(0, self.pattern.rows)
        if self.edge_weights is not None:
            values *= self.edge_weights
        return values.index_fill_(0, self.own_entries, 1.0)

    def derived(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, computed once: a whole-graph block serves many steps."""
        key = (compute, *arguments)
        if key not in self._derived:
            self._derived[key] = compute(self, *arguments)
        return self._derived[key]
