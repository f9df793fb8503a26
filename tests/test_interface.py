"""The Python API, as a notebook uses it."""

import copy
import logging
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch_geometric.data import Data

import gmnn_scale
from tests.support import QUICK, SMALL, planted


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pyg_data(seed=0):
    edges, features, labels = planted(seed=seed)
    masks = {
        f"{name}_mask": torch.arange(400) % 3 == n
        for n, name in enumerate(["train", "val", "test"])
    }
    edge_index = torch.tensor(edges).T.contiguous()
    return Data(torch.tensor(features).float(), edge_index, y=torch.tensor(labels), **masks)


def global_state():
    return (
        (torch.get_num_threads(), numba.get_num_threads(), torch.get_default_dtype()),
        (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.is_anomaly_enabled()),
        (torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled()),
        (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        [logging.getLogger(name).level for name in ("gmnn_scale", "pytorch_lightning")],
        dict(os.environ),
    )


def test_a_pyg_graph_trains_and_nothing_of_the_callers_changes():
    data = pyg_data()
    expected, untouched = gmnn_scale.fit(data, config=QUICK).predict(), copy.deepcopy(data)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            before = global_state()
            result = gmnn_scale.fit(data, config=QUICK, trainer={"threads": 1})
            found = result.predict()
            assert global_state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(data.to_dict(), untouched.to_dict(), rtol=0, atol=0)
    assert found.equals(expected)
    right = found["label"].to_numpy() == data.y.numpy()
    assert right[data.test_mask].mean() == result.test > 0.8


def test_a_model_labels_another_pyg_graph():
    result, other = gmnn_scale.fit(pyg_data(), config=QUICK), pyg_data(seed=1)
    found = result.predict(Data(other.x, other.edge_index))
    assert (found["label"].to_numpy() == other.y.numpy()).mean() > 0.8


def test_adj_t_gives_the_model_of_edge_index():
    data = pyg_data()
    expected = gmnn_scale.fit(data, config=QUICK).predict()
    pairs = data.pop("edge_index").unique(dim=1).flip(0)
    matrix = torch.sparse_coo_tensor(
        pairs, torch.ones(pairs.shape[1]), (400, 400), check_invariants=True
    )
    data.adj_t = matrix.coalesce()
    assert gmnn_scale.fit(data, config=QUICK).predict().equals(expected)


def test_options_win_over_the_config_in_any_thread(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("recipe: none\nq: {lr: 0.5, width: 8}\npretrain: {steps: 5}")
    options = {"config": "a.yaml", "q": {"lr": 0.02}, "em.rounds": 0, "quiet": True}
    with ThreadPoolExecutor() as pool:
        result = pool.submit(gmnn_scale.fit, SMALL, **options).result()
    saved = torch.load(result.run_dir / "checkpoint.pt")["config"]
    assert (saved["q"]["lr"], saved["q"]["width"], saved["em"]["rounds"]) == (0.02, 8, 0)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ([SMALL], {"sed": 1}, "Did you mean seed"),
        ([SMALL], {"label_column": "y"}, "label_column is not an option"),
        ([], {"label_column": "y"}, "label_column is not an option"),
        ([3], {}, "edges"),
        (["edges.csv", "nodes.csv"], {}, "matches no file"),
    ],
)
def test_a_mistake_is_named(arguments, options, cause):
    with pytest.raises(gmnn_scale.UserError, match=cause):
        gmnn_scale.fit(*arguments, **options)


@pytest.mark.filterwarnings("ignore")
def test_em_with_ones_own_trainer():
    def train(module):
        seen = []

        class Watcher(pl.Callback):
            def on_train_batch_start(self, trainer, module, batch, index):
                seen.append(tuple(batch.neighbourhood.nodes.tolist()))

        pl.Trainer(max_epochs=8, accelerator="cpu", barebones=True, callbacks=Watcher()).fit(module)
        assert len(set(seen)) == len(seen) >= 8
        return module.valid_score()

    torch.manual_seed(0)  # a Trainer of one's own draws its dropout from the global generator
    q, p = gmnn_scale.modules(SMALL, config=QUICK)
    assert isinstance(q, gmnn_scale.QModule)
    assert isinstance(p, gmnn_scale.PModule)
    assert q.valid_score() < 0.5 < train(q)
    p.targets = q.draw()
    assert train(p) > 0.6
    q.targets = p.distributions()
    assert train(q) > 0.6


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, gmnn_scale; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert all(getattr(gmnn_scale, name).__doc__ for name in gmnn_scale.__all__)


def test_settings_as_a_notebook_gives_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    q = {"lr": np.logspace(-3, -2, 2)[1], "fanout": (np.int64(3), 2)}
    result = gmnn_scale.fit(
        pyg_data(), config=QUICK, q=q, seed=np.int64(1), directed=True, run_dir="~/a"
    )
    saved = torch.load(tmp_path / "home/a/checkpoint.pt", weights_only=True)["config"]
    assert (saved["q"]["lr"], saved["q"]["fanout"], saved["data"]["directed"]) == (
        0.01,
        [3, 2],
        True,
    )
    gmnn_scale.predict("~/a", out="~/a.csv")
    assert (tmp_path / "home/a.csv").exists()
    with pytest.raises(gmnn_scale.UserError, match="probability is not an option"):
        result.predict(probability=True)


def test_a_new_graph_leaves_no_copy_and_needs_the_weights_of_training():
    data, other = pyg_data(), pyg_data(seed=2)
    data.edge_weight = torch.linspace(1, 200, data.num_edges)
    result = gmnn_scale.fit(data, config=QUICK)
    stores = set(Path(os.environ["XDG_CACHE_HOME"]).rglob("manifest.json"))
    with pytest.raises(gmnn_scale.UserError, match="with edge weights"):
        result.predict(other)
    other.edge_weight = torch.linspace(1, 200, other.num_edges)
    assert len(result.predict(other)) == 400
    assert set(Path(os.environ["XDG_CACHE_HOME"]).rglob("manifest.json")) == stores


def test_a_model_of_row_numbers_labels_only_its_own_graph():
    data = pyg_data()
    data.x, data.num_nodes = None, 400
    result = gmnn_scale.fit(data, config=QUICK)
    assert result.predict(data).equals(result.predict())
    with pytest.raises(gmnn_scale.UserError, match="neither features nor ids"):
        result.predict(data.subgraph(torch.arange(1, 400)))


def test_the_first_sample_leaves_torchs_threads_alone():
    script = f"""
import gmnn_scale, torch
torch.set_num_threads(1)
torch.ones(9).sum()
gmnn_scale.NeighbourSampler(gmnn_scale.prepare({SMALL!r})).sample([0], [2])
print(torch.get_num_threads())
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"
