import functools
import http.server
import shutil
import statistics
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.io import read_tu_data

import gmnn_scale
from gmnn_scale.cli import main
from gmnn_scale.datasets import open_source, tu
from gmnn_scale.errors import UserError
from gmnn_scale.settings import build_config
from gmnn_scale.tasks.graphs.model import GraphModel
from gmnn_scale.tasks.graphs.network import pool
from gmnn_scale.tasks.graphs.problem import GraphProblem, stratified_folds
from tests.support import ROOT, Run, edge_index
from tests.tasks.support import COLUMNS, GRAPHS, as_set, shapes

CPU = torch.device("cpu")


def write_tu(folder, graphs=range(12), **changes):
    """Graph g is a path of three nodes with the labels g % 3, 7 and 7."""
    parts = {
        "A": [f"{3 * at + a}, {3 * at + a + 1}" for at in range(len(graphs)) for a in (1, 2)],
        "graph_indicator": [at + 1 for at in range(len(graphs)) for _ in range(3)],
        "graph_labels": [-1 if g % 3 else 1 for g in graphs],
        "node_labels": [label for g in graphs for label in (g % 3, 7, 7)],
        "node_attributes": [f"{g}.5, 1" for g in graphs for _ in range(3)],
    }
    folder.mkdir(parents=True)
    for part, lines in (parts | changes).items():
        if lines is not None:
            (folder / f"TOY_{part}.txt").write_text("".join(f"{line}\r\n" for line in lines))
    return str(folder)


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS"])
def test_a_tu_data_set_is_read_as_pyg_reads_it(real_data, name):
    graph, folder = open_source(f"TU/{name}", root=real_data), real_data / "TU" / name
    data, slices, sizes = read_tu_data(str(folder / "raw"), name)
    starts = slices["x"][:-1].repeat_interleave(slices["edge_index"].diff())
    assert as_set(edge_index(graph)) == as_set(data.edge_index + starts)
    assert np.bincount(graph.membership).tolist() == slices["x"].diff().tolist()
    assert graph.graph_labels().tolist() == data.y.tolist()
    expected, count = data.x.numpy(), sizes["num_node_attributes"]
    attributes = expected[:, :count].astype(float)
    expected[:, :count] = (attributes - attributes.mean(0)) / attributes.std(0)
    np.testing.assert_allclose(graph.features, expected, atol=1e-5)
    assert open_source(str(folder)).fingerprint == graph.fingerprint


def test_a_missing_tu_data_set_is_downloaded(tmp_path, monkeypatch):
    write_tu(tmp_path / "TOY")
    shutil.make_archive(str(tmp_path / "TOY"), "zip", tmp_path, "TOY")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(tu, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert open_source("TU/TOY", cache=tmp_path / "cache").num_graphs == 12
        with pytest.raises(UserError, match="Check the name"):
            open_source("TU/OTHER", cache=tmp_path / "cache")
        server.shutdown()
    assert open_source("tu/toy", cache=tmp_path / "cache").classes == [-1, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": None}, r"no \*_A.txt"),
        ({"A": ["1, 4"]}, "another graph"),
        ({"A": ["1, 99"]}, "98"),
        ({"graph_labels": [1, 2]}, "must have 12 rows"),
        ({"node_labels": ["C"] * 36}, "must hold numbers"),
        ({"node_attributes": ["nan"] * 36}, "finite"),
    ],
)
def test_a_damaged_tu_folder_is_refused(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        open_source(write_tu(tmp_path / "toy", **change))


def test_new_tu_graphs_are_encoded_as_in_training(tmp_path):
    source = write_tu(tmp_path / "all")
    result = gmnn_scale.fit(source, config=GRAPHS, run_dir=tmp_path / "run", **{"data.split": 1})
    assert [fold["fold"] for fold in result.summary["folds"]] == [1]
    old = result.predict(probabilities=True, ids=[6, 3])
    new = result.predict(write_tu(tmp_path / "new", [5, 2], graph_labels=None), probabilities=True)
    np.testing.assert_allclose(new["probability_-1"], old["probability_-1"], rtol=1e-5)
    assert result.predict(source).equals(result.predict())


def test_predict_finds_downloads_in_their_new_place(tmp_path, monkeypatch):
    monkeypatch.delattr(tu, "download")
    write_tu(tmp_path / "old/TU/TOY")
    write_tu(tmp_path / "old/TU/FEW", [5, 2])
    options = {"root": tmp_path / "old", "run_dir": tmp_path / "run", "data.split": 1}
    gmnn_scale.fit("TU/TOY", config=GRAPHS, **options)
    (tmp_path / "old").rename(tmp_path / "new")
    monkeypatch.chdir(tmp_path)
    for flags, rows in (["--root=new"], 12), (["--data.root=new", "--source=TU/FEW"], 2):
        assert main(["predict", "--run_dir=run", f"--out={rows}.csv", *flags]) == 0
        assert len(pd.read_csv(f"{rows}.csv")) == rows


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(-1, 3), min_size=1, max_size=60), st.integers(3, 10))
def test_folds_are_stratified_and_hold_every_labelled_graph(labels, count):
    labels = np.array(labels)
    folds = stratified_folds(labels, count, key=1)
    assert np.array_equal(folds < 0, labels < 0)
    for members in labels >= 0, *(labels == label for label in range(4)):
        assert np.ptp(np.bincount(folds[members], minlength=count)) <= 1


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
def test_pooling_equals_pygs(how):
    rows, owners = torch.randn(9, 4), torch.tensor([0, 0, 0, 1, 2, 2, 2, 2, 2])
    expected = getattr(pyg, f"global_{'add' if how == 'sum' else how}_pool")(rows, owners)
    torch.testing.assert_close(pool(rows, owners, owners.bincount(), how), expected)


def test_one_run_reports_each_fold_and_their_mean(finished):
    run, truth = finished["graph"], shapes()[1].groupby("shape").kind.first()
    table = run.predictions.to_pandas()
    assert table.graph_id.tolist() == [f"g{index}" for index in range(36)]
    scores = (table.label == truth[table.graph_id].to_numpy()).groupby(table.fold).mean().tolist()
    assert scores == [fold["test"] for fold in run.summary["folds"]]
    assert run.summary["test"] == pytest.approx(statistics.mean(scores))
    assert run.summary["test_deviation"] == pytest.approx(statistics.stdev(scores))
    for fold in run.summary["folds"]:
        assert fold["valid"] == max(r["valid"] for r in run.records if r["fold"] == fold["fold"])


def test_a_folds_test_labels_change_nothing_of_its_model(settings_of, finished, tmp_path):
    config = build_config(settings_of["graph"])
    problem = GraphProblem(open_source(config.data.source), config, CPU)
    split = GraphModel(problem, config).module("fold 1").split
    assert sorted(np.concatenate([split.train, split.valid, split.test])) == list(range(36))
    check = GraphProblem._check_labels

    def scrambling(self):
        self.labels[split.test] = 1 - self.labels[split.test]
        check(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GraphProblem, "_check_labels", scrambling)
        alone = Run(tmp_path, {"data.split": 1}, settings_of["graph"])
    weights = (run.checkpoint["stages"]["fold 1"] for run in (alone, finished["graph"]))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert alone.summary["test"] == pytest.approx(1 - finished["graph"].summary["folds"][1]["test"])


def test_new_graphs_get_a_label_each_whatever_the_form_of_their_tables(finished, tmp_path):
    edges, nodes = shapes(10, seed=1, prefix="00")
    predict = functools.partial(gmnn_scale.predict, finished["graph"].folder)
    expected = predict(edges, nodes.drop(columns="kind"))
    assert expected.label.tolist() == ["ring", "star"] * 5
    assert expected.fold.isna().all()

    nodes.sample(frac=1, random_state=0).to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    distinct = nodes.assign(node=nodes["shape"] + nodes.node.astype(str))
    plain = pd.DataFrame({end: edges["shape"] + edges[end].astype(str) for end in "ab"})
    for tables in (tmp_path / "edges.csv", tmp_path / "nodes.csv"), (plain, distinct):
        found = predict(*tables, ids=expected.graph_id)
        assert found.graph_id.tolist() == expected.graph_id.tolist()
        np.testing.assert_allclose(found.confidence, expected.confidence, rtol=1e-5)


def test_a_label_may_stand_in_one_row_and_mistakes_are_refused(finished, tmp_path):
    edges, nodes = shapes(6)
    prepare = functools.partial(gmnn_scale.prepare, quiet=True, **COLUMNS)
    once = nodes.assign(kind=nodes.kind.where((nodes.node == 2) & (nodes["shape"] != "g5")))
    graph = prepare(edges, once)
    assert graph.graph_labels().tolist() == [0, 1, 0, 1, 0, -1]
    with pytest.raises(UserError, match=r"5 graphs have a label.*10 folds"):
        gmnn_scale.fit(graph, task="graph", run_dir=tmp_path)
    for tables, options, cause in [
        ((edges, nodes.assign(kind=nodes.kind.mask(nodes.index == 0, "star"))), {}, "'g0'"),
        ((edges.drop(columns="shape"), nodes), {}, "which graph each edge"),
        ((edges, nodes.assign(shape=nodes["shape"].mask(nodes.index == 3))), {}, "empty"),
        ((edges, pd.concat([nodes, nodes[:1]])), {}, "duplicate"),
        ((edges, nodes), {"split_column": "kind"}, "folds"),
    ]:
        with pytest.raises(UserError, match=cause):
            prepare(*tables, **options)
    for options in {"top_k": 3}, {"embeddings": True}, {"ids": ["absent"]}:
        with pytest.raises(UserError, match="graphs"):
            gmnn_scale.predict(finished["graph"].folder, **options)


def test_a_list_of_pyg_graphs_trains_with_no_config(tmp_path):
    def graph(size, label):
        edges = torch.tensor([[0] * (size - 1), list(range(1, size))]).long()
        return Data(torch.full((size, 2), float(label)), edges, y=torch.tensor([label]))

    graphs = [graph(1 + index % 4, index % 5 == 0) for index in range(30)]
    options = {"graph": {"folds": 3, "pooling": "max"}, "class_weights": "balanced"}
    options |= {"pretrain": {"steps": 50}, "metric": "roc_auc"}
    result = gmnn_scale.fit(graphs, task="graph", run_dir=tmp_path, **options)
    assert result.test == 1
    assert result.predict(graphs[4:6]).label.tolist() == [False, True]


def test_the_preset_classifies_mutag(real_data, tmp_path):
    options = {"data.root": real_data, "pretrain.steps": 100, "graph.folds": 3, "run_dir": tmp_path}
    assert gmnn_scale.fit("TU/MUTAG", config=ROOT / "configs/graph.yaml", **options).test > 0.72
