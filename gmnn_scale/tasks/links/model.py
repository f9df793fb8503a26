"""Training and scoring a link predictor."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gmnn_scale.config import TASK_METRICS, Config, Metric
from gmnn_scale.em.schedule import Phase
from gmnn_scale.errors import UserError
from gmnn_scale.footprint import table_budget
from gmnn_scale.graph.store import Graph
from gmnn_scale.hashing import derive_key
from gmnn_scale.inference import Inference
from gmnn_scale.metrics import link_score
from gmnn_scale.nn.network import Network
from gmnn_scale.ranks import ALONE, Ranks
from gmnn_scale.scratch import Scratch, SharedScratch, row_chunks
from gmnn_scale.tasks.links.loader import LinkBatch, LinkLoader, batch_links
from gmnn_scale.tasks.links.split import NO_RIVAL, HeldOut, hold_out, without_links
from gmnn_scale.training.learner import Learner
from gmnn_scale.training.loaded import Fitted, LoadedGraph, identity, signature
from gmnn_scale.training.trainable import Trainable

Logits = Callable[[np.ndarray], Tensor]  # of pairs


class LinkProblem(LoadedGraph):
    """The sampler sees only the training links. With ``fitted`` it sees all, for predicting."""

    def __init__(
        self,
        graph: Graph,
        config: Config,
        device: torch.device,
        ranks: Ranks = ALONE,
        fitted: Fitted | None = None,
    ) -> None:
        self.whole = self.known = graph
        self.held_out: dict[str, HeldOut] = {}
        if not fitted:
            valid, test = hold_out(graph, config.link, config.seed)
            if config.metric == "hits_at_k" and valid.non_links.shape[1] < config.link.k:
                raise UserError(
                    f"link.k is {config.link.k}, but validation has {valid.non_links.shape[1]} "
                    "negatives, so every link would be a hit. Lower --link.k, or change --metric."
                )
            self.held_out = {"valid": valid, "test": test}
            links = np.hstack([valid.links, test.links])
            self.known = without_links(graph, links, SharedScratch(ranks))
        if graph.features_from_edges:  # the store's would give the held-out links away
            features = _structure(self.known, Scratch(table_budget(config.trainer) / 2))
            self.known = dataclasses.replace(self.known, features=features)
        super().__init__(self.known, config, device, ranks, fitted)
        self.identity, self._signature = identity(graph), signature(graph)


def _structure(graph: Graph, scratch: Scratch) -> np.ndarray:
    from gmnn_scale.datasets.structure import structure_features

    parts = structure_features(graph.node_ids(), graph.indptr, graph.indices)
    return scratch.stack(graph.num_nodes, map(torch.from_numpy, parts)).numpy()


class LinkModule(Learner):
    """q, with an embedding z for its output."""

    problem: LinkProblem

    def __init__(self, problem: LinkProblem, run: Config) -> None:
        in_width, valid = problem.features.width, problem.held_out.get("valid")
        network = Network(run.q, in_width, run.q.width, problem.edge_width)
        super().__init__(problem, run, network, in_width, valid.links.shape[1] if valid else 0)

    def loader(self, phase: Phase) -> LinkLoader:
        problem, config, most_hidden = self.problem, self.config, self.run.link.most_hidden
        return LinkLoader(
            sampler=problem.sampler,
            features=problem.features,
            fanout=config.fanout_per_hop,
            in_place=self.network.reads_in_place,
            steps=phase.steps(batch_links(problem.known, config.batch_size, most_hidden)[1]),
            key=derive_key(self.run.seed, "links"),
            rank=problem.ranks.rank,
            world_size=problem.ranks.size,
            graph=problem.known,
            batch_size=config.batch_size,
            most_hidden=most_hidden,
        )

    def training_step(self, batch: LinkBatch, _: int) -> Tensor:
        z = self.network(batch.neighbourhood.features, batch.neighbourhood.blocks)
        logits = _inner_products(z.float(), batch.pairs)
        loss = F.binary_cross_entropy_with_logits(
            logits, batch.is_link, batch.weights, reduction="sum"
        )
        return self._for_all_weights(loss)

    def validate(self) -> float:
        nodes, inference = self._validation
        z = self._embedded(nodes, inference)
        if not z.sum().isfinite():
            return math.nan
        logits, valid = _logits_from(nodes, z), self.problem.held_out["valid"]
        # Ranks that rounded differently would part ways.
        score = self.problem.ranks.first(lambda: self.score(self.run.metric, valid, logits))
        assert score is not None
        return score

    def score(self, metric: Metric, held_out: HeldOut, logits: Logits) -> float | None:
        if metric == "mrr":
            rivals, firsts = held_out.rivals, held_out.links[0, :, None]
            is_empty = rivals == NO_RIVAL
            pairs = np.stack(np.broadcast_arrays(firsts, np.where(is_empty, firsts, rivals)))
            negatives = logits(pairs.reshape(2, -1)).view(rivals.shape)
            negatives[torch.from_numpy(is_empty)] = -math.inf
        else:
            negatives = logits(held_out.non_links)
        return link_score(metric, logits(held_out.links), negatives, self.run.link.k)

    def embeddings(self, nodes: np.ndarray) -> Tensor:
        """(nodes, width) on the CPU, in a scratch table. ``nodes`` are sorted and distinct."""
        return self._embedded(nodes, self._inference(nodes, self.network))

    def logits_among(self, nodes: np.ndarray) -> Logits:
        """For any pairs of these nodes, which may repeat."""
        distinct = np.unique(nodes)
        return _logits_from(distinct, self.embeddings(distinct))

    @functools.cached_property
    def _validation(self) -> tuple[np.ndarray, Inference]:
        nodes = np.unique(_nodes_in(self.problem.held_out["valid"], self.run.metric == "mrr"))
        return nodes, self._inference(nodes, self.network, to_validate=True)

    def _embedded(self, nodes: np.ndarray, inference: Inference) -> Tensor:
        with self._evaluating():
            parts = (z.cpu() for z in inference.chunks(self.problem.features))
            return self.problem.scratch.stack(len(nodes), parts)


class LinkModel(Trainable):
    problem: LinkProblem

    def __init__(self, problem: LinkProblem, config: Config) -> None:
        super().__init__(problem, config)
        self.q = LinkModule(problem, config)

    def module(self, stage: str) -> LinkModule:
        return self.q

    @functools.cached_property
    def best(self) -> LinkModule:
        """Call it once training is over."""
        self.q.load(self.snapshots["pretrain"])
        return self.q

    @functools.cached_property
    def held_out_logits(self) -> Logits:
        sets = self.problem.held_out.values()
        return self.best.logits_among(np.concatenate([_nodes_in(one, True) for one in sets]))

    def summary(self) -> dict[str, Any]:
        sets, metric = self.problem.held_out, self.config.metric
        scores = {
            name: {role: self.q.score(name, sets[role], self.held_out_logits) for role in sets}
            for name in TASK_METRICS["link"]
        }
        return {
            **{"metric": metric, "selected": "q", **scores[metric]},
            **{"scores": scores, "k": self.config.link.k},
            "held_out": {role: sets[role].links.shape[1] for role in sets},
        }


def _nodes_in(held_out: HeldOut, with_rivals: bool) -> np.ndarray:
    rivals = [np.unique(held_out.rivals[held_out.rivals != NO_RIVAL])] if with_rivals else []
    return np.concatenate([*held_out.links, *held_out.non_links, *rivals])


def _inner_products(z: Tensor, pairs: Tensor) -> Tensor:
    return (z.index_select(0, pairs[0]) * z.index_select(0, pairs[1])).sum(1)


def _logits_from(nodes: np.ndarray, z: Tensor) -> Logits:
    def logits(pairs: np.ndarray) -> Tensor:
        parts = (pairs[:, rows] for rows in row_chunks(pairs.shape[1], 4 * z.shape[1]))
        places = (torch.from_numpy(nodes.searchsorted(part)) for part in parts)
        return torch.cat([_inner_products(z, part) for part in places])

    return logits
