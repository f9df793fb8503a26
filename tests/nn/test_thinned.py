import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gmnn_scale.graph.sparse import Pattern, offsets_of
from gmnn_scale.nn import network as network_module
from gmnn_scale.nn import thinned
from gmnn_scale.nn.features import feature_rows
from gmnn_scale.nn.rows import DenseRows
from gmnn_scale.nn.thinned import ThinnedRows, can_thin
from gmnn_scale.sampling.neighbours import NeighbourSampler
from tests.support import network, random_edges, sampled_logits


def mask_of(num_rows, width, rate):
    """What the next draw keeps, times the gain. The generator is left as it was."""
    with torch.random.fork_rng():
        return ThinnedRows(torch.ones(num_rows, 1), torch.ones(1, width), None, rate).dense()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    num_rows=st.integers(1, 700),
    width=st.sampled_from([128, 192]),
    rate=st.sampled_from([0.25, 0.5, 0.75]),
    has_bias=st.booleans(),
)
def test_values_and_gradients_are_those_of_plain_ops(num_rows, width, rate, has_bias):
    torch.manual_seed(num_rows)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in [(num_rows, 5), (5, width), width]
    ]
    rows, weight, bias = inputs if has_bias else (*inputs[:2], None)
    indptr = offsets_of(torch.randint(6, (300,)))  # with empty rows, repeats and unread inputs
    pattern = Pattern(indptr, torch.randint(num_rows, (int(indptr[-1]),)), num_rows)
    values, after = torch.randn(len(pattern.columns)), torch.randn(1, width, 3)
    matrix = torch.zeros(300, num_rows).index_put((pattern.rows, pattern.columns), values, True)
    hidden = (rows @ weight + (bias if has_bias else 0)).relu() * mask_of(num_rows, width, rate)
    expected = matrix @ hidden @ after

    found = ThinnedRows(rows, weight, bias, rate)
    torch.testing.assert_close(found.dense(), hidden, rtol=1e-4, atol=1e-4)
    result = found.aggregate_each(pattern, values, after)
    upstream, wanted = torch.randn_like(expected), inputs[: 2 + has_bias]
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y, wanted, upstream)) for y in (result, expected)),
        rtol=1e-3,
        atol=1e-2,
    )


def test_masks_have_the_rate_and_are_unrelated_between_units_and_between_nearby_rows():
    torch.manual_seed(0)
    rows, weight = torch.ones(32, 1), torch.ones(1, 128)
    masks = torch.stack([ThinnedRows(rows, weight, None, 0.25).dense() for _ in range(600)])
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert ((masks > 0).sum(2) == 96).all()
    assert (masks.mean((0, 1)) - 1).abs().max() < 0.02
    between_rows = torch.corrcoef(masks.transpose(0, 1).flatten(1)) - torch.eye(32)
    between_units = torch.corrcoef(masks.flatten(0, 1).T) - torch.eye(128)
    assert between_rows.abs().max() < 0.07
    assert between_units.abs().max() < 0.08


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layer", ["sage", "gcn", "gin"])
def test_a_network_has_the_gradients_of_plain_dropout(make_graph, monkeypatch, layer, precision):
    graph = make_graph(random_edges(400, 1500), 400)
    net = network(8, layer=layer, depth=3, width=128, dropout=0.5).train()
    monkeypatch.setattr(thinned, "_ROWS_PER_GROUP", 1)
    calls = []

    def plain(rows, weight, bias, rate):
        calls.append(len(rows))
        mask = ThinnedRows(torch.ones(len(rows), 1), torch.ones(1, 128), None, rate).dense()
        return DenseRows(torch.addmm(bias, rows, weight).relu() * (mask > 0), 2.0)

    def gradients():
        torch.manual_seed(1)
        features, sampler = feature_rows(graph.features, "none"), NeighbourSampler(graph)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
            logits = sampled_logits(net, sampler, features, np.arange(20), [4, 4, 4])
        return torch.autograd.grad(logits.float().square().mean(), list(net.parameters()))

    found = gradients()
    monkeypatch.setattr(network_module, "ThinnedRows", plain)
    for ours, expected in zip(found, gradients(), strict=True):
        assert (ours - expected).norm() < (
            1e-5 if precision == torch.float32 else 0.08
        ) * ours.norm()
    assert len(calls) == 2


def test_a_nan_is_not_hidden():
    rows = torch.full((1, 2), torch.nan)
    assert ThinnedRows(rows, torch.ones(2, 128), None, 0.5).dense().isnan().any()


def test_only_rates_that_whole_bands_give_are_thinned():
    assert can_thin(10_000, 256, 0.5)
    assert not can_thin(10_000, 256, 0.3)
    assert not can_thin(10_000, 200, 0.4)
    assert not can_thin(10_000, 256, 0.0)
    assert not can_thin(100, 256, 0.5)
