"""What every back end must do."""

import dataclasses
import functools
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from gmnn_scale.errors import UserError
from gmnn_scale.hashing import derive_key, random_bits, top_bits, uniform
from gmnn_scale.nn.layers.gcn import symmetric_coefficients
from gmnn_scale.nn.layers.sage import mean_coefficients
from gmnn_scale.sampling import make_sampler, require_backend
from gmnn_scale.sampling.neighbours import NeighbourSampler
from gmnn_scale.sampling.on_device import draw_edges
from gmnn_scale.sampling.prefetch import tensors_in
from tests.support import neighbours, random_edges


def drawn(sampler, nodes, limit, key=0):
    return sampler.sample(nodes, [limit], key, in_place=True)[0][0].pattern.columns.numpy()


@pytest.fixture(scope="module", params=["numba", "torch", "pyg_lib", "torch_sparse"])
def sampler_of(request):
    backend = request.param
    with pytest.MonkeyPatch.context() as patch:
        if backend in ("pyg_lib", "torch_sparse"):
            pytest.importorskip(backend)
            patch.setattr("torch_geometric.typing.WITH_PYG_LIB", backend == "pyg_lib")
            backend = "pyg"
        yield functools.partial(make_sampler, device="cpu", backend=backend)


@pytest.fixture(scope="module")
def graph(make_graph):
    rng = np.random.default_rng(0)
    weights, attributes = rng.uniform(0.5, 2, 400), rng.normal(3, 2, (400, 2))
    return make_graph(random_edges(60, 400), 60, weights=weights, attributes=attributes)


def rows_of(block, inputs=None):
    columns = block.pattern.columns if inputs is None else inputs[block.pattern.columns]
    return [row.tolist() for row in columns.split(block.pattern.indptr.diff().tolist())]


def test_the_worked_example_of_a_block(sampler_of, make_graph):
    sampler = sampler_of(make_graph([(7, 8), (8, 9)], 10))
    (in_place,), _ = sampler.sample([9, 8], [-1], in_place=True)
    (relabelled,), inputs = sampler.sample([9, 8], [-1])
    assert rows_of(in_place) == [[9, 8], [8, 7, 9]]
    assert rows_of(relabelled) == [[0, 1], [1, 2, 0]]
    assert inputs.tolist() == [9, 8, 7]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seeds=st.lists(st.integers(0, 59), max_size=20, unique=True),
    fanout=st.lists(st.sampled_from([-1, 1, 2, 5, 100]), min_size=1, max_size=4),
    key=st.integers(0, 2**63 - 1),
)
def test_blocks_hold_distinct_true_neighbours_and_chain(sampler_of, graph, seeds, fanout, key):
    blocks, inputs = sampler_of(graph).sample(seeds, fanout, key)
    assert len(set(inputs.tolist())) == len(inputs)
    for block, limit in zip(blocks, reversed(fanout), strict=True):
        assert block.pattern.num_columns == len(inputs)
        rows = rows_of(block, inputs)
        inputs = inputs[: block.num_destinations]
        for node, (own, *drawn) in zip(inputs.tolist(), rows, strict=True):
            true = neighbours(graph, node)
            assert own == node
            assert set(drawn) <= set(true)
            assert len(set(drawn)) == len(drawn) == len(true[: None if limit < 0 else limit])
    assert inputs.tolist() == seeds


def test_reading_in_place_draws_the_same_edges(sampler_of, graph):
    sampler = sampler_of(graph)
    relabelled, inputs = sampler.sample([3, 1, 40], [3, 2], key=5)
    in_place, _ = sampler.sample([3, 1, 40], [3, 2], key=5, in_place=True)
    assert rows_of(in_place[0]) == rows_of(relabelled[0], inputs)


def test_edge_data_follow_their_edges(sampler_of, graph):
    (block,), _ = sampler_of(graph).sample(np.arange(60), [3], key=1, in_place=True)
    sources = block.pattern.columns.numpy()
    for entry in block.neighbour_entries.tolist():
        node = int(block.pattern.rows[entry])
        edge = graph.indptr[node] + neighbours(graph, node).index(sources[entry])
        assert block.edge_weights[entry] == graph.edge_weights[edge]
        assert block.edge_attributes[entry].tolist() == graph.edge_attributes[edge].tolist()


def test_a_graph_without_edges_gives_each_node_itself(sampler_of, make_graph):
    blocks, inputs = sampler_of(make_graph([], 5)).sample([4, 2], [3, -1])
    assert [rows_of(block, inputs) for block in blocks] == [[[4], [2]]] * 2


def test_the_key_alone_decides_a_batch(sampler_of, graph):
    def drawn(key, global_seed):
        before = torch.manual_seed(global_seed).get_state()
        (block,), _ = sampler.sample(np.arange(60), [2], key, in_place=True)
        assert torch.equal(torch.get_rng_state(), before)
        return rows_of(block)

    sampler = sampler_of(graph)
    assert drawn(7, global_seed=0) == drawn(7, global_seed=1) != drawn(8, global_seed=0)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    seeds=st.lists(st.integers(0, 59), max_size=30, unique=True),
    fanout=st.lists(st.integers(-1, 30).filter(bool), min_size=1, max_size=3),
    key=st.integers(0, 2**63 - 1),
    in_place=st.booleans(),
)
def test_the_torch_sampler_gives_the_numba_samplers_blocks(graph, seeds, fanout, key, in_place):
    samplers = (make_sampler(graph, "cpu", name, unit_free=True) for name in ("torch", "numba"))
    ours, expected = (
        list(tensors_in(sampler.sample(seeds, fanout, key, in_place=in_place)))
        for sampler in samplers
    )
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


@pytest.mark.parametrize("limit", [2, 3, 4, 5, 8, 9, 17, 40])
def test_the_torch_sampler_follows_long_chains_of_repeats(make_graph, limit):
    """Drawing all but one neighbour makes most picks a repeat."""
    hubs, leaves = np.arange(2000), 2000 + np.arange(limit + 1)
    graph = make_graph(np.stack(np.meshgrid(leaves, hubs), -1), 2001 + limit, directed=True)
    ours, expected = (
        drawn(make_sampler(graph, "cpu", name), hubs, limit) for name in ("torch", "numba")
    )
    np.testing.assert_array_equal(ours, expected)


def test_two_threads_can_share_a_sampler(sampler_of, make_graph):
    sampler = sampler_of(make_graph(random_edges(5000, 100_000), 5000))
    if not sampler.can_prefetch:
        pytest.skip("this back end is only called from one thread")

    def inputs(key):
        return sampler.sample(np.arange(key, 5000, 7), [5, 5], key)[1]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(inputs, range(30)))
    torch.testing.assert_close(together, list(map(inputs, range(30))))


def test_saved_units_scale_another_graph_as_the_first(sampler_of, graph, make_graph):
    file = io.BytesIO()
    torch.save(sampler_of(graph, unit_free=True).units, file)
    units = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    mean, deviation = graph.edge_attributes.mean(0), graph.edge_attributes.std(0)
    for weight in 5.0, 1.0:  # a store leaves out weights that are all 1
        other = make_graph([(0, 1)], 4, weights=[weight], attributes=[[7.0, -1.0]])
        (block,), _ = sampler_of(other, unit_free=True, units=units).sample(np.array([0]), [-1])
        expected = pytest.approx(weight / graph.edge_weights.mean())
        assert block.edge_weights[1].item() == expected
        assert block.strengths[0].item() == expected
        np.testing.assert_allclose(block.edge_attributes[1], ([7, -1] - mean) / deviation, 1e-5)


def test_pyg_without_a_compiled_sampler_gives_an_install_hint(graph, monkeypatch):
    monkeypatch.setattr("torch_geometric.typing.WITH_PYG_LIB", False)
    monkeypatch.setattr("torch_geometric.typing.WITH_TORCH_SPARSE", False)
    for choose in lambda: require_backend("pyg"), lambda: make_sampler(graph, "cpu", "pyg"):
        with pytest.raises(UserError, match=r"pip install .* torch-sparse"):
            choose()


@pytest.mark.parametrize("limit", [1, 3])
def test_every_neighbour_is_equally_likely(sampler_of, make_graph, limit):
    hubs, leaves = 5 + np.arange(3000), np.arange(5)
    graph = make_graph(np.stack(np.meshgrid(leaves, hubs), -1), 3005, directed=True)
    sources = drawn(sampler_of(graph), hubs, limit, key=1)
    assert chisquare(np.bincount(sources)[leaves]).pvalue > 0.001


def test_every_subset_of_neighbours_is_equally_likely(sampler_of, make_graph, request):
    if "torch_sparse" in request.node.name:
        pytest.skip("only single neighbours are equally likely")
    sampler = sampler_of(make_graph([(0, leaf) for leaf in range(1, 7)], 7))
    draws = [sampler.sample([0], [3], key, in_place=True)[0][0] for key in range(3000)]
    _, counts = np.unique([sorted(rows_of(b)[0]) for b in draws], axis=0, return_counts=True)
    assert len(counts) == 20
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    "coefficients", [lambda block: block.coefficients(), mean_coefficients, symmetric_coefficients]
)
def test_sampled_sums_and_means_are_unbiased(sampler_of, graph, coefficients):
    sampler, values = sampler_of(graph), torch.linspace(1, 2, 60).unsqueeze(1)

    def pooled(limit, key):
        (block,), _ = sampler.sample(np.arange(60), [limit], key, in_place=True)
        return block.pattern.multiply(coefficients(block), values)

    estimates = torch.stack([pooled(2, key) for key in range(1000)])
    assert estimates.std(0).max() > 0.05
    error = (estimates.mean(0) - pooled(-1, 0)).abs()
    assert (error <= 4 * estimates.std(0) / 1000**0.5 + 1e-4).all()


def test_batches_and_dropout_are_the_same_at_any_thread_count():
    script = """
import hashlib, numba, numpy as np, torch
from gmnn_scale.datasets import open_source
from gmnn_scale.nn.dropout import drop
from gmnn_scale.sampling.neighbours import NeighbourSampler
sampler = NeighbourSampler(open_source("generated:nodes=20000,edges=200000"))
for threads in 1, 2, 5:
    numba.set_num_threads(threads)
    torch.manual_seed(0)
    blocks, inputs = sampler.sample(np.arange(2000), [5, 5], key=3)
    parts = [inputs, drop(torch.ones(99999), 0.5), *(block.pattern.columns for block in blocks)]
    print(hashlib.sha256(b"".join(part.numpy().tobytes() for part in parts)).hexdigest())
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "5"}
    digests = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert len(digests) == 3
    assert len(set(digests)) == 1


def test_edge_offsets_past_two_to_the_31(make_graph, tmp_path):
    start = 2**31 + 5
    # A sparse file: node 0's edges are never touched, so they take no room.
    indices = np.memmap(tmp_path / "indices", np.int32, "w+", shape=start + 4)
    indices[start:] = [0, 2, 3, 4]
    indptr = np.array([0, 2**30, start, start, start, start + 4, start + 4])
    graph = dataclasses.replace(make_graph([], 6), indptr=indptr, indices=np.asarray(indices))
    sampler = NeighbourSampler(graph)
    assert rows_of(sampler.sample([4], [-1], in_place=True)[0][0]) == [[4, 0, 2, 3, 4]]
    own, *drawn = rows_of(sampler.sample([4], [3], in_place=True)[0][0])[0]
    assert own == 4
    assert len(set(drawn) & {0, 2, 3, 4}) == 3
    # The torch sampler itself would first check all 2^31 edges.
    _, edges = draw_edges(*torch.tensor([[4], [start], [4]]), limit=3, key=derive_key(0, 0))
    assert indices[edges[1:].numpy()].tolist() == drawn


def test_a_seed_outside_the_graph_is_refused(sampler_of, graph):
    with pytest.raises(IndexError):
        sampler_of(graph).sample([60], [2])


@pytest.mark.parametrize(("array", "value"), [("indices", 60), ("indices", -1), ("indptr", 10**9)])
def test_a_store_damaged_in_place_is_refused(sampler_of, graph, array, value):
    damaged = getattr(graph, array).copy()
    damaged[5] = value
    with pytest.raises(UserError, match="damaged"):
        sampler_of(dataclasses.replace(graph, **{array: damaged})).sample(range(60), [-1])


def test_the_torch_hash_is_the_kernels_hash():
    key, counters = 2**63 - 9, [0, 1, 77, 2**31 - 1]
    expected = [(int(random_bits(key, counter)) >> 40) / 2**24 for counter in counters]
    assert uniform(key, torch.tensor(counters)).tolist() == expected
    bits = top_bits(key, torch.tensor(counters)).numpy().view(np.uint64)
    assert bits.tolist() == [random_bits(key, counter) for counter in counters]
