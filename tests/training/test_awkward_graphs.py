"""Graphs whose units or splits could silently spoil a run."""

import numpy as np
import pytest

import gmnn_scale
from tests.support import Run, planted, write_npz

SPLIT = np.arange(80), np.arange(80, 200), np.arange(200, 400)


@pytest.mark.parametrize(
    ("layer", "part", "shape", "rescaled"),
    [
        ("khop", "edge_weights", (), lambda values: values / 1024),
        ("gcn", "edge_weights", (), lambda values: values * 2**20),
        ("mpnn", "edge_features", (2,), lambda values: values * 2**24 + 2**30),
    ],
)
def test_the_units_of_edge_data_do_not_matter(tmp_path, layer, part, shape, rescaled):
    graph = planted()
    values = np.random.default_rng(0).integers(1, 9, (len(graph[0]), *shape)).astype(float)
    confidences = []
    for name, data in ("plain", values), ("rescaled", rescaled(values)):
        source = write_npz(tmp_path / f"{name}.npz", *graph, *SPLIT, **{part: data})
        run = Run(tmp_path / name, {"data.source": source, "q.layer": layer, "em.rounds": 0})
        confidences.append(run.predictions["confidence"].to_numpy())
    np.testing.assert_allclose(*confidences, atol=1e-3)


def test_a_tiny_validation_set_does_not_keep_barely_trained_weights(tmp_path):
    split = np.arange(80), np.arange(80, 81), np.arange(200, 400)
    source = write_npz(tmp_path / "graph.npz", *planted(), *split)
    settings = {"data.source": source, "em.rounds": 0, "pretrain.steps": 60}
    each_step = Run(tmp_path / "each", settings | {"pretrain.epoch_steps": 1})
    at_the_end = Run(tmp_path / "end", settings | {"pretrain.epoch_steps": 60})
    assert sum(record["valid"] for record in each_step.records) > 30
    each_step.assert_same_model(at_the_end)


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [("indices", np.int32, 400), ("indices", np.int32, -1), ("indptr", np.int64, 10**9)],
)
def test_damaged_sparse_features_are_refused(tmp_path, name, dtype, value):
    store = gmnn_scale.prepare("generated:nodes=200,features=400,words=5", out=tmp_path / "store")
    np.memmap(store.path / f"feature_{name}.bin", dtype, "r+")[7] = value
    with pytest.raises(gmnn_scale.UserError, match="is damaged: its sparse features"):
        Run(tmp_path / "run", {"data.source": str(store.path)})
