import csv
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.ogb_files import write_ogb_files
from gmnn_scale import progress
from gmnn_scale.datasets import is_name, npz_member, ogb_catalogue, open_source, streams
from gmnn_scale.datasets.ogb_catalogue import DATASETS
from gmnn_scale.errors import UserError
from tests.support import Run, edge_index

pytestmark = pytest.mark.usefixtures("ogb_server")

GRAPH = "nodes=300,edges=900,classes=4,features=6,train=0.3,valid=0.2"
ARXIV, PRODUCTS, PAPERS = NAMES = ["ogbn-arxiv", "ogbn-products", "ogbn-papers100M"]


@pytest.fixture
def write(tmp_path):
    return lambda name, test=None: write_ogb_files(name, GRAPH, tmp_path / "root", test)


@pytest.fixture
def load(tmp_path):
    folders = {"root": tmp_path / "root", "cache": tmp_path / "cache"}
    return lambda name, **options: open_source(name, **folders, **options)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 50)  # less than a line of features
    monkeypatch.setattr(npz_member, "INPUT_BYTES", 7)


def edit_lines(file, change):
    lines = gzip.decompress(file.read_bytes()).decode().splitlines()
    file.write_bytes(gzip.compress("\n".join(change(lines)).encode()))


def edit_arrays(file, save=np.savez_compressed, **changes):
    arrays = dict(np.load(file))
    arrays |= {name: change(arrays[name]) for name, change in changes.items()}
    save(file, **{name: array for name, array in arrays.items() if array is not None})


def assert_same_graph(graph, theirs):
    assert graph.num_nodes == theirs["num_nodes"]
    assert set(map(tuple, edge_index(graph).T.tolist())) == set(map(tuple, theirs["edge_index"].T))
    np.testing.assert_array_equal(graph.features, theirs["node_feat"])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"directed": True, "feature_bits": 16}])
@pytest.mark.parametrize("block_bytes", [50, 1001, 1 << 20])
def test_files_give_the_store_of_the_graph_they_were_written_from(
    write, load, monkeypatch, name, options, block_bytes
):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    write(name)
    assert load(name, **options).fingerprint == load(f"generated:{GRAPH}", **options).fingerprint


def test_names_and_folders_may_be_in_any_case_and_nothing_is_written_there(write, load):
    folder = write(PAPERS)
    folder = folder.rename(folder.with_name("ogbn_papers100m"))
    before = sorted(folder.parent.rglob("*"))
    assert is_name("OGBN-Papers100m")
    assert load("OGBN-Papers100m").path == load(PAPERS).path
    assert sorted(folder.parent.rglob("*")) == before


def test_the_catalogue_agrees_with_ogbs_own(ogb):
    with (Path(ogb.nodeproppred.__file__).parent / "master.csv").open() as file:
        table = {row[""]: row for row in csv.DictReader(file)}
    for dataset in DATASETS.values():
        ours = [dataset.archive, dataset.split_folder, dataset.binary, dataset.classes]
        keys = ("download_name", "split", "binary", "num classes")
        assert list(map(str, ours)) == [table[key][dataset.name] for key in keys]
        assert table["url"][dataset.name].endswith(dataset.url.removeprefix(ogb_catalogue.ADDRESS))


@pytest.mark.parametrize(("name", "directed"), [(ARXIV, True), (PRODUCTS, False)])
def test_csv_files_are_read_as_ogb_reads_them(ogb, write, load, name, directed):
    raw = str(write(name) / "raw")
    (theirs,) = ogb.io.read_graph_raw.read_csv_graph_raw(raw, add_inverse_edge=not directed)
    assert_same_graph(load(name, directed=directed), theirs)


@pytest.mark.parametrize("order", ["C", "F"])
def test_files_from_ogbs_own_writer(ogb, tmp_path, write, load, small_blocks, order):
    rng = np.random.default_rng(0)
    sources = rng.integers(300, size=700)
    edges = np.array([sources, (sources + rng.integers(1, 300, size=700)) % 300], order=order)
    features = np.array(rng.random((300, 5)).round(1), np.float32, order=order)
    theirs = {"edge_index": edges, "node_feat": features, "num_nodes": 300}
    labels = np.where(rng.random((300, 1)) < 0.2, np.nan, rng.integers(3, size=(300, 1)))
    saver = ogb.io.DatasetSaver(PAPERS, is_hetero=False, version=1, root=str(tmp_path / "saved"))
    saver.save_graph_list([theirs | {"node_year": np.zeros((300, 1), int)}])
    saver.save_target_labels(labels)
    raw = write(PAPERS) / "raw"  # for the splits, which OGB's writer pickles
    for file in Path(saver.raw_dir).iterdir():
        file.replace(raw / file.name)

    graph = load(PAPERS, directed=True)
    assert_same_graph(graph, theirs)
    assert graph.classes == [0, 1, 2]
    np.testing.assert_array_equal(graph.labels, np.nan_to_num(labels[:, 0], nan=-1))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_other_types_and_orders_of_arrays(write, load, small_blocks, save):
    raw = write(PAPERS) / "raw"
    expected = load(PAPERS)
    edit_arrays(raw / "node-label.npz", save, node_label=lambda labels: labels[:, 0].astype(int))
    edit_arrays(
        raw / "data.npz",
        save,
        edge_index=lambda edges: np.asfortranarray(edges, ">i4"),
        node_feat=lambda features: np.asfortranarray(features, np.float64),
    )
    assert load(PAPERS).path != expected.path
    assert load(PAPERS).fingerprint == expected.fingerprint


def test_csv_files_from_other_writers(write, load, small_blocks):
    raw = write(ARXIV) / "raw"
    expected = load(ARXIV)
    edit_lines(raw / "node-feat.csv.gz", lambda lines: [f"{line}\r" for line in [*lines, "", ""]])
    edit_lines(raw / "node-label.csv.gz", lambda lines: ['""', "nan", *lines[2:]])
    text = gzip.decompress((raw / "edge.csv.gz").read_bytes())
    (raw / "edge.csv.gz").write_bytes(gzip.compress(text[:99]) + gzip.compress(text[99:]))
    graph = load(ARXIV)
    assert graph.labels.tolist() == [-1, -1, *expected.labels[2:]]
    np.testing.assert_array_equal(graph.features, expected.features)
    np.testing.assert_array_equal(graph.indices, expected.indices)


@pytest.mark.parametrize("name", [ARXIV, PAPERS])
def test_accuracy_equals_ogbs_evaluator(ogb, tmp_path, write, name):
    folder = write(name, test=0.3)
    run = Run(tmp_path / "run", {"data.source": name, "data.root": str(folder.parent)})
    if name == PAPERS:
        labels = np.load(folder / "raw/node-label.npz")["node_label"]
    else:
        labels = np.loadtxt(folder / "raw/node-label.csv.gz", ndmin=2)
    columns = run.predictions.to_pydict()
    predicted = dict(zip(columns["node_id"], columns["label"], strict=True))
    for part in ("valid", "test"):
        nodes = np.loadtxt(folder / f"split/time/{part}.csv.gz", int)
        answers = {"y_true": labels[nodes], "y_pred": np.array([[predicted[n]] for n in nodes])}
        score = ogb.nodeproppred.Evaluator(name).eval(answers)["acc"]
        assert run.summary[part] == pytest.approx(score, abs=1e-6)


DAMAGE = {
    "empty": lambda data: b"",
    "half": lambda data: data[: len(data) // 2],
    "no end": lambda data: data[:-5],
    "a page": lambda data: b"<html>Log in</html>\n",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [PRODUCTS, PAPERS])
def test_any_damaged_file_is_named_and_leaves_no_store(tmp_path, write, load, name, damage):
    folder = write(name)
    for file in (folder / part for part in DATASETS[name.lower()].files):
        whole = file.read_bytes()
        file.write_bytes(DAMAGE[damage](whole))
        with pytest.raises(UserError, match=f"{file.name} is damaged or incomplete"):
            load(name)
        file.write_bytes(whole)
    assert not list((tmp_path / "cache").rglob("*.bin"))


@pytest.mark.parametrize("member", ["edge_index", "node_feat"])
def test_a_flipped_bit_fails_the_checksum(write, load, small_blocks, member):
    file = write(PAPERS) / "raw/data.npz"
    edit_arrays(file, np.savez)
    data = bytearray(file.read_bytes())
    data[data.index(np.load(file)[member].tobytes())] ^= 1
    file.write_bytes(data)
    with pytest.raises(UserError, match=r"data\.npz is damaged.*CRC"):
        load(PAPERS)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("edge", lambda lines: lines[:-1], "899 rows, but the graph lists 900 edges"),
        ("edge", lambda lines: [*lines, "0,1"], "901 rows, but the graph lists 900 edges"),
        ("edge", lambda lines: [*lines[:-1], "0,"], "row 900.*invalid value ''"),
        ("edge", lambda lines: [*lines[:-1], "0,300"], "edge ends include 300"),
        ("edge", lambda lines: ["source,target", *lines], "row 1.*'source'"),
        ("node-feat", lambda lines: lines[1:], "299 rows, but the graph lists 300 nodes"),
        ("node-feat", lambda lines: [*lines[:-1], "1,2"], "row 300: Expected 6 columns, got 2"),
        ("node-feat", lambda lines: [*lines[:-1], "1,2,,4,5,6"], "node 299 has nan in column 2"),
        ("node-label", lambda lines: lines * 2, "600 rows"),
        ("num-node-list", lambda lines: lines * 2, "that of one graph"),
        ("num-node-list", lambda lines: ["0"], "has 0 nodes"),
    ],
)
def test_csv_files_that_disagree(write, load, small_blocks, file, change, message):
    edit_lines(write(ARXIV) / f"raw/{file}.csv.gz", change)
    with pytest.raises(UserError, match=message):
        load(ARXIV)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": np.transpose}, r"shape \(900, 2\) instead of \(2, 900\)"),
        ({"num_edges_list": lambda count: count + 1}, r"instead of \(2, 901\)"),
        ({"node_feat": lambda features: features[1:]}, r"instead of \(300, 6\)"),
        ({"node_feat": lambda features: None}, "no item named 'node_feat.npy'"),
        ({"node_feat": lambda features: features.astype(object)}, "object instead of numbers"),
    ],
)
def test_arrays_that_disagree(write, load, changes, message):
    edit_arrays(write(PAPERS) / "raw/data.npz", **changes)
    with pytest.raises(UserError, match=message):
        load(PAPERS)


def test_a_long_read_shows_progress(write, load, monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    write(ARXIV)
    with caplog.at_level("INFO", "gmnn_scale"):
        load(ARXIV)
    assert "Reading 900 edges from edge.csv.gz: 100%, 0:00:00 left" in caplog.messages


PREPARE = """
import os, resource, signal, sys
from gmnn_scale import cli
from gmnn_scale.datasets import ogb_catalogue
from gmnn_scale.graph import edge_sort
ogb_catalogue.ADDRESS = sys.argv[1]
{fault}
sys.exit(cli.main(["prepare", "--source", "ogbn-products", "--root", sys.argv[2]]))
"""
FAULTS = {
    "full disk": "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))",
    "kill": "edge_sort._Spill.delete = lambda _: os.kill(os.getpid(), signal.SIGKILL)",
}


@pytest.mark.parametrize(("fault", "status"), [("full disk", 2), ("kill", -9)])
def test_an_interrupted_prepare_leaves_no_store(tmp_path, write, monkeypatch, fault, status):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = write(PRODUCTS).parent
    script = PREPARE.format(fault=FAULTS[fault])
    command = [sys.executable, "-B", "-c", script, ogb_catalogue.ADDRESS, root]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == status
    assert ("Cannot write the store" in result.stderr) == (fault == "full disk")
    assert not list(tmp_path.rglob("manifest.json"))

    graph = open_source(PRODUCTS, root=root)
    assert [path for path in graph.path.parent.iterdir() if path.is_dir()] == [graph.path]
    assert graph.fingerprint == open_source(f"generated:{GRAPH}").fingerprint
