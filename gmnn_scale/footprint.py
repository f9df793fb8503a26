"""How much memory and disk a run needs, from the graph's sizes alone."""

import itertools
import math
from dataclasses import dataclass

from gmnn_scale.config import Config, NetworkConfig, TrainerConfig
from gmnn_scale.datasets import Survey
from gmnn_scale.errors import UserError
from gmnn_scale.graph.store import Graph
from gmnn_scale.resources import available_memory, gigabytes
from gmnn_scale.scratch import SEQUENTIAL_SHARE

_MOST_TABLE_BYTES = 2 * 10**9
_MOST_EXACT_NODES = 5_000_000
_EDGES_OF_A_SLOW_PASS = 20_000_000

# Measured on Linux with torch's CPU build.
_PYTHON_PRIVATE = 450_000_000
_PYTHON_MAPPED = 300_000_000
_CHUNKS_IN_FLIGHT = 250_000_000
_BYTES_PER_NODE = 30  # the sampler's tables, the label caches, and the temporaries that make them
_BYTES_PER_POOL_NODE = 32
_BYTES_PER_BLOCK_ENTRY = 48
_BYTES_PER_PREDICTION = 9
_COPIES_OF_WEIGHTS = 8  # gradients, optimiser state, the average, and the best of each


@dataclass(frozen=True)
class Footprint:
    """Peak bytes on one node, while training on the CPU."""

    private: int
    mapped: int  # the store, spilled tables and libraries: evictable, at a cost in speed
    spilled: int  # under TMPDIR
    results: int  # in the run folder


def table_budget(trainer: TrainerConfig) -> int:
    if trainer.memory_gb is not None:
        return round(trainer.memory_gb * 10**9)
    return min(_MOST_TABLE_BYTES, available_memory() // (4 * (trainer.devices or 1)))


def require_memory(config: Config, survey: Survey) -> None:
    """Refuse a run that is too large for the machine by more than the estimate could be wrong."""
    needed, available = estimate(config, survey).private, available_memory()
    if needed > 1.5 * available:
        raise UserError(
            f"This run needs about {gigabytes(needed)} of memory, and {gigabytes(available)} is "
            "available. Lower the networks' batch_size, fanout or width, or ask for more memory."
        )


def outgrows_memory(graph: Graph) -> bool:
    """Whether batches will have to read the store from disk."""
    return graph.size_on_disk > max(available_memory() - _MOST_TABLE_BYTES, available_memory() / 4)


def suited_inference(config: Config, survey: Survey, memory: int) -> str:
    """An exact pass reads its tables and the features at random, so both must stay in memory."""
    if -1 in config.q.fanout_per_hop:  # sampling would bound nothing
        return "exact"
    tables = max(sum(_inference_tables(*net, config, survey)) for net in _networks(config, survey))
    if survey.nodes > _MOST_EXACT_NODES or tables + survey.feature_bytes > memory / 2:
        return "sampled"
    if config.task != "node" or survey.edges < _EDGES_OF_A_SLOW_PASS:
        return "exact"
    # Entries read to validate. A sampled one costs more, since it brings a larger share of a row.
    fanouts = (min(fanout, survey.edges / survey.nodes) for fanout in config.q.fanout_per_hop)
    sampled = survey.valid * math.prod(1 + fanout for fanout in fanouts)
    return "mixed" if 3 * sampled < (config.q.depth - 1) * survey.edges else "exact"


def estimate(config: Config, survey: Survey) -> Footprint:
    """For a config with no ``auto`` left in it."""
    nodes, classes = survey.nodes, survey.classes
    pool = min(config.em.pool or nodes, nodes - survey.train) if config.em.rounds else 0
    networks = _networks(config, survey)
    weights = sum(_weight_bytes(net, width, classes) for net, width in networks)

    lasting = [2 * pool * classes]  # p's distribution
    if config.em.draw == "expectation":
        lasting.append(4 * pool * classes)
    devices, shared = config.trainer.devices or 1, 0
    if config.data.scaling != "none" and not survey.sparse:
        if devices == 1:
            lasting.append(survey.feature_bytes)
        else:
            shared = survey.feature_bytes
    if config.task == "link":  # the training links, and the embeddings that are scored
        shared += 4 * survey.edges
        lasting.append(4 * config.q.width * min(nodes, 8 * config.link.most_held_out))
    if config.trainer.inference != "sampled" and config.task != "graph":
        passing = max((_inference_tables(*net, config, survey) for net in networks), key=sum)
        sequential = [4 * nodes * classes] * (4 if config.em.rounds else 1)
    else:
        passing, sequential = [], [4 * max(pool, survey.valid) * classes]
    budget, held = table_budget(config.trainer), 0
    for size in *lasting, *passing, *(s for s in sequential if s <= SEQUENTIAL_SHARE * budget):
        held += size if held + size <= budget else 0
    spilled = sum(lasting + passing + sequential) - held

    step = max(_step_bytes(net, width, config, survey) for net, width in networks)
    private = _PYTHON_PRIVATE + _BYTES_PER_NODE * nodes + _BYTES_PER_POOL_NODE * pool
    private += held + _COPIES_OF_WEIGHTS * weights + step
    if config.trainer.inference != "sampled":  # sampled batches reuse the buffers of a step
        private += min(_CHUNKS_IN_FLIGHT, 2000 * nodes)
    if survey.sparse:
        private += 2 * survey.feature_bytes
    scored = survey.train + survey.valid + survey.test
    if config.task == "link":
        scored = 12 * min(config.link.most_held_out, survey.edges // 20)  # a pair counts thrice
    is_all = config.predict_nodes == "all" and config.task == "node"
    results = _BYTES_PER_PREDICTION * (nodes if is_all else scored)
    if config.em.rounds:  # the checkpoint holds ŷ
        results += 4 * (nodes + pool * classes) if config.em.draw == "expectation" else nodes
    results += 2 * weights
    private, spilled = devices * private, devices * spilled + shared
    return Footprint(private, _PYTHON_MAPPED + survey.store_bytes + spilled, spilled, results)


def _networks(config: Config, survey: Survey) -> list[tuple[NetworkConfig, int]]:
    """Those that train, with the widths of their inputs."""
    p_width = survey.classes + config.p.use_features * survey.features
    return [(config.q, survey.features), *[(config.p, p_width)] * bool(config.em.rounds)]


def _weight_bytes(network: NetworkConfig, in_width: int, classes: int) -> int:
    count = 2 * network.width * (in_width + network.depth * network.width + classes)
    if network.layer == "sage_lstm":
        count += 8 * (network.depth * network.width**2 + (not network.residual) * in_width**2)
    return 4 * count


def _value_bytes(config: Config) -> int:
    return 2 if config.trainer.precision == "bf16" else 4


def _inference_tables(
    network: NetworkConfig, in_width: int, config: Config, survey: Survey
) -> list[int]:
    """The tables that are alive at once in a layer-wise pass: a hop's input, and its output."""
    width, copies = network.width, 2 if network.layer == "sage" else 1
    if network.layer in ("gcn", "sage") and not network.residual:
        # A table is projected by the layer that reads it, if that narrows it.
        last = survey.classes if config.task == "node" else width
        projects_features = survey.sparse or in_width > width
        chain = [projects_features * copies * (width if network.depth > 1 else last)]
        chain += [width] * (network.depth - 2)
        chain += [copies * last if last < width else width] * (network.depth > 1)
        widths = list(max(itertools.pairwise([*chain, 0]), key=sum))
    else:
        widths = [width] * (3 if network.layer in ("khop", "gat", "mpnn") else 2)
    return [survey.nodes * columns * _value_bytes(config) for columns in widths]


def _nodes_per_seed(config: Config, survey: Survey) -> float:
    if config.task == "graph" and survey.graph:
        return survey.nodes / survey.graph.num_graphs
    return 3 if config.task == "link" else 1  # two ends, and a negative


def _step_bytes(network: NetworkConfig, in_width: int, config: Config, survey: Survey) -> int:
    """A training step's blocks, activations and gradients."""
    nodes, degree = survey.nodes, survey.edges / survey.nodes
    ranks = (config.trainer.devices or 1) * (config.trainer.num_nodes or 1)
    rows = min((network.batch_size or nodes) * _nodes_per_seed(config, survey), nodes) / ranks
    hidden_rows = entries = 0.0
    for fanout in network.fanout_per_hop:
        hidden_rows, destinations = hidden_rows + rows, rows
        # A neighbour tends to have more edges than the mean node.
        read = rows * (1 + (degree if fanout == -1 else min(fanout, 1.5 * degree)))
        entries += read
        if config.task != "graph":  # whose batches hold all of their neighbours
            rows = max(rows, nodes * -math.expm1(-read / nodes))  # distinct nodes among those read
    is_noisy = network.input_dropout or network.node_dropout
    in_place = network.layer in ("gcn", "sage", "gin") and not (network.residual or is_noisy)
    densifies = network.layer in ("sage_max", "sage_lstm") or "." in network.layer
    if survey.sparse and (network.residual or not densifies):
        inputs = rows * (3 * survey.feature_bytes / nodes + 16 * network.width)
    else:
        inputs = 4 * in_width * (3 * destinations if in_place else 2 * rows)
    if not in_place:
        hidden_rows += rows
    if network.layer in ("mpnn", "sage_lstm") or "." in network.layer:
        hidden_rows += entries
    activations = 3 * hidden_rows * network.width * _value_bytes(config)
    passes = 2 if network.consistency else 1
    return round(_BYTES_PER_BLOCK_ENTRY * entries + passes * (inputs + activations))
