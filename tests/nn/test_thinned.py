import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gmnn_scale.graph.sparse import Pattern, offsets_of
from gmnn_scale.nn import network as network_module
from gmnn_scale.nn.features import feature_rows
from gmnn_scale.nn.rows import DenseRows
from gmnn_scale.nn.thinned import ThinnedRows, can_thin
from gmnn_scale.sampling import dealing
from gmnn_scale.sampling.neighbours import NeighbourSampler
from tests.support import network, random_edges


def ones(groups, num_rows, width, rate):
    """A draw's mask, times the gain."""
    return ThinnedRows(groups, rate, torch.ones(num_rows, 1), torch.ones(1, width), None).dense()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    groups=st.integers(1, 20),
    size=st.integers(1, 40),
    width=st.sampled_from([128, 192]),
    rate=st.sampled_from([0.25, 0.5, 0.75]),
    has_bias=st.booleans(),
)
def test_values_and_gradients_are_those_of_plain_ops(groups, size, width, rate, has_bias):
    num_rows = groups * size
    torch.manual_seed(num_rows)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in [(num_rows, 5), (5, width), width]
    ]
    rows, weight, bias = inputs if has_bias else (*inputs[:2], None)
    indptr = offsets_of(torch.randint(6, (300,)))  # with empty rows, repeats and unread inputs
    pattern = Pattern(indptr, torch.randint(num_rows, (int(indptr[-1]),)), num_rows)
    values, after = torch.randn(len(pattern.columns)), torch.randn(1, width, 3)
    matrix = torch.zeros(300, num_rows).index_put((pattern.rows, pattern.columns), values, True)
    with torch.random.fork_rng():
        mask = ones(groups, num_rows, width, rate)
    hidden = (rows @ weight + (bias if has_bias else 0)).relu() * mask
    expected = matrix @ hidden @ after

    found = ThinnedRows(groups, rate, rows, weight, bias)
    torch.testing.assert_close(found.dense(), hidden, rtol=1e-4, atol=1e-4)
    result = found.aggregate_each(pattern, values, after)
    upstream, wanted = torch.randn_like(expected), inputs[: 2 + has_bias]
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y, wanted, upstream)) for y in (result, expected)),
        rtol=1e-3,
        atol=1e-2,
    )


def test_masks_have_the_rate_and_are_unrelated_between_units_and_between_groups():
    torch.manual_seed(0)
    masks = torch.stack([ones(32, 32, 128, 0.25) for _ in range(600)])
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert ((masks > 0).sum(2) == 96).all()
    assert (masks.mean((0, 1)) - 1).abs().max() < 0.02
    between_rows = torch.corrcoef(masks.transpose(0, 1).flatten(1)) - torch.eye(32)
    between_units = torch.corrcoef(masks.flatten(0, 1).T) - torch.eye(128)
    assert between_rows.abs().max() < 0.07
    assert between_units.abs().max() < 0.08


@pytest.fixture
def dealt_graph(make_graph, monkeypatch):
    monkeypatch.setattr(dealing, "_SMALLEST_GROUP", 1)
    monkeypatch.setattr(dealing, "_FEWEST_GROUPS", 16)
    weights = np.random.default_rng(0).uniform(1, 2, 1500)
    return make_graph(random_edges(400, 1500), 400, weights=weights)


def logits_of(net, graph, *, dealt, in_place=True):
    features = feature_rows(graph.features, "none")
    sampler = NeighbourSampler(graph)
    blocks, inputs = sampler.sample(np.arange(20), [4, 4, 4, 4], in_place=in_place, dealt=dealt)
    assert [block.groups for block in blocks] == [16 * dealt, 16 * dealt, 0, 0]
    return net(features if in_place else features.select(inputs), blocks)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("layer", ["sage", "gcn", "gin"])
def test_dealing_changes_no_logit(dealt_graph, layer, in_place):
    net = network(8, layer=layer, depth=4)
    torch.testing.assert_close(
        *(logits_of(net, dealt_graph, dealt=dealt, in_place=in_place) for dealt in (False, True))
    )


def test_neighbours_that_a_node_is_first_to_reach_get_groups_of_their_own(make_graph):
    children = np.arange(200, 200 * (1 + 12 + 144))
    graph = make_graph(np.stack([(children - 200) // 12, children], 1), int(children[-1]) + 1)
    (first, second, _), _ = NeighbourSampler(graph).sample(np.arange(200), [-1, -1, 1], dealt=True)
    read = second.pattern.columns[200 * 13 :].view(-1, 14)[:, 2:]  # after itself and its parent
    groups = read // (first.num_destinations // first.groups)
    assert (groups.sort().values.diff() > 0).all()


@pytest.mark.parametrize(("in_bf16", "tolerance"), [(False, 1e-5), (True, 0.08)])
@pytest.mark.parametrize("layer", ["sage", "gcn", "gin"])
def test_a_network_has_the_gradients_of_plain_dropout(
    dealt_graph, monkeypatch, layer, in_bf16, tolerance
):
    net, calls = network(8, layer=layer, depth=4, width=128, dropout=0.5).train(), []

    def plain(groups, rate, rows, weight, bias):
        calls.append(len(rows))
        mask = ones(groups, len(rows), 128, rate) > 0
        return DenseRows(torch.addmm(bias, rows, weight).relu() * mask, 2.0)

    def gradients():
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            logits = logits_of(net, dealt_graph, dealt=True)
        return torch.autograd.grad(logits.float().square().mean(), list(net.parameters()))

    found = gradients()
    monkeypatch.setattr(network_module, "ThinnedRows", plain)
    for ours, expected in zip(found, gradients(), strict=True):
        assert (ours - expected).norm() < tolerance * expected.norm()
    assert len(calls) == 2


def test_a_nan_is_not_hidden():
    rows = torch.full((1, 2), torch.nan)
    assert ThinnedRows(1, 0.5, rows, torch.ones(2, 128), None).dense().isnan().any()


def test_only_rates_that_whole_bands_give_are_thinned():
    assert can_thin(256, 0.5)
    assert not any(can_thin(*pair) for pair in [(256, 0.3), (200, 0.4), (256, 0.0), (64, 0.5)])
