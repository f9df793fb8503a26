"""Runs that spill, sample or limit the pool."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import gmnn_scale
from gmnn_scale import footprint, runs, scratch
from gmnn_scale.datasets import open_source, survey_source
from gmnn_scale.datasets.survey import measure
from gmnn_scale.em.pool import pseudo_label_pool
from gmnn_scale.footprint import estimate, suited_inference
from gmnn_scale.graph.store import Role
from gmnn_scale.inference import LayerwiseInference
from gmnn_scale.nn.features import feature_rows
from gmnn_scale.sampling.neighbours import NeighbourSampler
from gmnn_scale.settings import build_config, read_yaml
from gmnn_scale.training.model import Model
from gmnn_scale.training.modules import NodeModule
from tests.support import ROOT, SMALL, Run, network, planted, write_npz


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"trainer.inference": "sampled", "em.pool": 200},
        {"em.draw": "expectation", "data.scaling": "standard", "metric": "roc_auc"},
        {"q.residual": True, "p.layer": "khop", "data.feature_bits": 16, "data.scaling": "row"},
    ],
)
def test_chunks_on_disk_give_the_result_of_tables_in_memory(tmp_path, monkeypatch, settings):
    in_memory = Run(tmp_path / "memory", settings)
    monkeypatch.setattr(scratch, "VALUES_AT_ONCE", 400)
    on_disk = Run(tmp_path / "disk", settings | {"trainer.memory_gb": 0})
    assert on_disk.predictions["label"] == in_memory.predictions["label"]
    for stage, scores in in_memory.summary["stages"].items():
        assert on_disk.summary["stages"][stage] == pytest.approx(scores, abs=1e-4)
    gmnn_scale.predict(on_disk.folder, out=tmp_path / "again.parquet")
    assert pq.read_table(tmp_path / "again.parquet").equals(on_disk.predictions)


@pytest.mark.parametrize("settings", [{}, {"q.residual": True, "data.feature_bits": 16}])
def test_a_store_that_outgrows_memory_gives_the_same_model(tmp_path, monkeypatch, settings):
    settings = settings | {"trainer.inference": "sampled", "trainer.memory_gb": 1}
    roomy = Run(tmp_path / "roomy", settings)
    monkeypatch.setattr(footprint, "available_memory", lambda: 1000)
    monkeypatch.setattr(runs, "require_memory", lambda *_: None)
    assert footprint.outgrows_memory(open_source(SMALL))
    Run(tmp_path / "tight", settings).assert_same_model(roomy)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_features_in_16_bits_learn_as_well(tmp_path, precision):
    wide, narrow = (
        Run(tmp_path / str(bits), {"data.feature_bits": bits, "trainer.precision": precision})
        for bits in (32, 16)
    )
    assert narrow.checkpoint["graph"] != wide.checkpoint["graph"]
    for stage, scores in wide.summary["stages"].items():
        assert narrow.summary["stages"][stage] == pytest.approx(scores, abs=0.03)


@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("features", [8, 50])
@pytest.mark.parametrize(("task", "outputs"), [("node", 4), ("link", 32)])
@pytest.mark.parametrize("layer", ["gcn", "sage"])
def test_the_estimate_has_the_tables_that_inference_holds(
    monkeypatch, layer, task, outputs, features, depth
):
    graph = open_source(f"generated:nodes=300,classes=4,features={features}")
    shape = {"layer": layer, "depth": depth, "width": 32}
    config = build_config({f"q.{key}": value for key, value in shape.items()} | {"task": task})
    peaks = []

    class Watched(scratch.Scratch):
        def zeros(self, *arguments, **options):
            table = super().zeros(*arguments, **options)
            peaks.append(self.held)
            return table

    monkeypatch.setattr(scratch, "VALUES_AT_ONCE", 4000)
    net, sampler = network(features, outputs, **shape), NeighbourSampler(graph)
    inference = LayerwiseInference(net, sampler, np.arange(300), features, 10**5, Watched())
    inference(feature_rows(graph.features, "none"))
    tables = footprint._inference_tables(config.q, features, config, measure(graph, 0))
    assert sum(tables) == max(peaks)


def test_sampled_predictions_have_the_reported_score(tmp_path):
    run, graph = Run(tmp_path, {"trainer.inference": "sampled"}), open_source(SMALL)
    test = graph.split(0).test
    right = run.predictions["label"].to_numpy()[test] == graph.labels[test]
    assert right.mean() == run.summary["test"] > 0.6


def test_mixed_inference_validates_on_samples_and_reports_exact_scores(tmp_path):
    runs = {
        kind: Run(tmp_path / kind, {"trainer.inference": kind, "pretrain.epoch_steps": 30})
        for kind in ("exact", "mixed", "sampled")
    }
    exact, mixed, sampled = (run.records[0]["valid"] for run in runs.values())
    assert mixed == sampled != exact
    assert (
        runs["mixed"].summary["stages"]["pretrain"] == runs["exact"].summary["stages"]["pretrain"]
    )


@pytest.mark.parametrize("restore_best", [True, False])
def test_sharing_passes_between_caches_and_scores_changes_nothing(
    tmp_path, monkeypatch, restore_best
):
    settings = {"em.rounds": 3, "em.patience": None}
    for phase in "pretrain", "m_step", "e_step":
        settings |= {f"{phase}.restore_best": restore_best, f"{phase}.epoch_steps": 3}
    shared = Run(tmp_path / "shared", settings)
    monkeypatch.setattr(Model, "pool_logits", lambda _, module: module.logits(module.problem.pool))
    apart = Run(tmp_path / "apart", settings)
    assert shared.summary["stages"] == apart.summary["stages"]
    shared.assert_same_model(apart)


def test_only_the_split_and_the_pool_are_ever_computed(tmp_path, monkeypatch):
    split = np.arange(80), np.arange(80, 140), np.arange(140, 200)
    source = write_npz(tmp_path / "graph.npz", *planted(), *split)
    computed, passes, step = [], NodeModule._passes, NodeModule.training_step

    def recording_passes(module, nodes, **options):
        computed.extend(nodes.tolist())
        return passes(module, nodes, **options)

    def recording_step(module, batch, index):
        computed.extend(batch.neighbourhood.nodes.tolist())
        assert not module.targets.distributions(torch.arange(200, 400)).any()
        return step(module, batch, index)

    monkeypatch.setattr(NodeModule, "_passes", recording_passes)
    monkeypatch.setattr(NodeModule, "training_step", recording_step)
    settings = {"em.pool": 120, "trainer.inference": "sampled", "predict_nodes": "split"}
    run = Run(tmp_path, settings | {"data.source": source})
    assert set(computed) == set(range(200))
    assert run.predictions["node_id"].to_pylist() == list(range(200))
    assert run.summary["stages"]["q"]["test"] > 0.7


@pytest.mark.parametrize("limit", [1, 40, 300, 10**6])
def test_the_pool_takes_scored_nodes_first_and_no_gold_node(limit):
    roles = np.random.default_rng(0).choice(4, size=500, p=[0.7, 0.1, 0.1, 0.1])
    gold, scored = np.flatnonzero(roles == Role.TRAIN), np.flatnonzero(roles > Role.TRAIN)
    pool = pseudo_label_pool(roles, gold, limit, key=1)
    assert pool.tolist() == sorted(set(pool) - set(gold))
    assert len(pool) == min(limit, 500 - len(gold))
    assert np.isin(pool, scored).sum() == min(limit, len(scored))


def test_inference_is_exact_only_where_its_tables_suit_the_memory(tmp_path):
    def plan(name):
        config = build_config(read_yaml(ROOT / f"configs/{name}.yaml"))
        return config, survey_source(name, root=tmp_path, feature_bits=config.data.feature_bits)

    assert suited_inference(*plan("ogbn-arxiv"), memory=16 * 10**9) == "exact"
    assert suited_inference(*plan("ogbn-products"), memory=16 * 10**9) == "mixed"
    assert suited_inference(*plan("ogbn-products"), memory=4 * 10**9) == "sampled"
    assert suited_inference(*plan("ogbn-papers100M"), memory=10**12) == "sampled"
    assert estimate(*plan("ogbn-papers100M")).private < 10 * 10**9
