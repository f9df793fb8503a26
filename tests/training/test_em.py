"""Whole runs, on small graphs."""

import copy
import dataclasses
import itertools
import logging

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import gmnn_scale
from gmnn_scale.config import LAYERS
from gmnn_scale.datasets import open_source
from gmnn_scale.em.labels import Labeller, Labels
from gmnn_scale.em.schedule import schedule
from gmnn_scale.errors import UserError
from gmnn_scale.settings import build_config, read_yaml
from gmnn_scale.training.checkpoint import Checkpoint
from gmnn_scale.training.model import Model
from gmnn_scale.training.modules import NodeModule
from gmnn_scale.training.phase import Observer, PhaseRun
from gmnn_scale.training.problem import Problem
from tests.support import QUICK, SMALL, Run, planted, write_npz

CPU = torch.device("cpu")
WHOLE_GRAPH = {f"{name}.{key}": None for name in "qp" for key in ("batch_size", "fanout")}
LONGER = {"pretrain.steps": 80, "m_step.steps": 80, "q.dropout": 0.1, "p.dropout": 0.1}
SPLIT = np.arange(80), np.arange(80, 200), np.arange(200, 400)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("run"), {"em.rounds": 2})


def with_layer(layer):
    """Sums over skewed degrees need a norm."""
    norm = "layer" if layer == "gin" else "none"
    return {"q.layer": layer, "p.layer": layer, "q.norm": norm, "p.norm": norm}


def run_with_labels(folder, labels, settings):
    folder.mkdir()
    edges, features, _ = planted()
    source = write_npz(folder / "graph.npz", edges, features, labels, *SPLIT)
    return Run(folder, settings | {"data.source": source})


def test_the_run_folder_keeps_its_contract(run):
    assert set(run.summary) == {"metric", "selected", "valid", "test", "seconds", "stages", "time"}
    assert set(run.summary["stages"]) == {"pretrain", "q", "p"}
    for scores in run.summary, *run.summary["stages"].values():
        assert 0.6 < scores["valid"] <= 1
        assert 0.6 < scores["test"] <= 1
    phases = [key for key, _ in itertools.groupby((r["phase"], r["round"]) for r in run.records)]
    assert phases == [("pretrain", 0), ("m_step", 1), ("e_step", 1), ("m_step", 2), ("e_step", 2)]
    steps = [record["step"] for record in run.records]
    assert steps == sorted(set(steps))
    assert steps[-1] == 30 + 2 * (20 + 20)
    assert all(record["loss"] > 0 and record["seeds_per_second"] > 0 for record in run.records)

    graph, columns = open_source(SMALL), run.predictions.to_pydict()
    assert columns["node_id"] == list(range(600))
    assert all(0.25 <= confidence <= 1 for confidence in columns["confidence"])
    test = graph.split(0).test
    assert np.mean(np.array(columns["label"])[test] == graph.labels[test]) == run.summary["test"]


def test_each_round_has_its_diagnostics(run):
    first, second = (record for record in run.records if "agreement" in record)
    assert first["label_churn"] is None
    assert 0 < second["label_churn"] < 0.5
    for record in first, second:
        assert sum(record["class_shares"]) == pytest.approx(1)
        assert 0.6 < record["agreement"] <= 1
        assert 0 < record["entropy"] < np.log(4)
        assert -np.log(4) < record["pseudolikelihood"] < 0
        assert 0 < record["oversmoothing"] < 1


def test_the_saved_config_repeats_the_run(run, tmp_path):
    Run(tmp_path, base=read_yaml(run.folder / "config.yaml")).assert_same_model(run)


def test_the_saved_model_gives_the_reported_scores_and_predictions(run, tmp_path):
    checkpoint = Checkpoint.read(run.folder / "checkpoint.pt")
    problem = Problem(open_source(SMALL), checkpoint.config, CPU)
    summary = checkpoint.restore(Model(problem, checkpoint.config)).summary()
    assert summary == {
        key: value for key, value in run.summary.items() if key not in ("seconds", "time")
    }
    for stage, phase in ("pretrain", "pretrain"), ("p", "m_step"), ("q", "e_step"):
        best = max(record["valid"] for record in run.records if record["phase"] == phase)
        assert summary["stages"][stage]["valid"] == best
    gmnn_scale.predict(run.folder, out=tmp_path / "again.parquet")
    assert pq.read_table(tmp_path / "again.parquet").equals(run.predictions)


@pytest.mark.parametrize(
    "settings",
    [
        {"q.consistency": 1.0},
        WHOLE_GRAPH,
        {"recipe": "auto"},
        {"em.pool": 150, "trainer.inference": "sampled"},
    ],
)
def test_test_labels_change_nothing(tmp_path, settings):
    labels = planted()[2].astype(float)
    original = run_with_labels(tmp_path / "original", labels, settings)
    labels[SPLIT[2]] = np.random.default_rng(0).integers(5, size=200)  # with two new classes
    run_with_labels(tmp_path / "scrambled", labels, settings).assert_same_model(original)
    labels[SPLIT[2]] = np.nan
    removed = run_with_labels(tmp_path / "removed", labels, settings)
    removed.assert_same_model(original)
    assert removed.summary["test"] is None


def test_validation_labels_only_select(tmp_path):
    settings = {f"{phase}.restore_best": False for phase in ("pretrain", "m_step", "e_step")}
    labels = planted()[2]
    original = run_with_labels(tmp_path / "original", labels, settings)
    labels[SPLIT[1]] = np.random.default_rng(0).integers(5, size=120)
    scrambled = run_with_labels(tmp_path / "scrambled", labels, settings)
    assert [r["loss"] for r in scrambled.records] == [r["loss"] for r in original.records]
    assert scrambled.summary["valid"] < original.summary["valid"]


def test_when_em_hurts_the_result_is_the_pretrained_q(tmp_path, caplog):
    # Uniform draws teach p nothing, and q follows p.
    harmful = {"em.temperature": 1e6, "q.lr": 0.1, "e_step.steps": 60, "e_step.epoch_steps": 60}
    harmful |= {f"{phase}.pseudo_weight": 0.999 for phase in ("m_step", "e_step")}
    run = Run(tmp_path / "em", harmful)
    stages = run.summary["stages"]
    assert stages["q"]["valid"] < stages["pretrain"]["valid"] == run.summary["valid"]
    assert run.summary["selected"] == "pretrain"
    assert "EM made q worse" in caplog.text
    assert run.predictions.equals(Run(tmp_path / "alone", harmful | {"em.rounds": 0}).predictions)


def test_each_round_draws_once_and_every_step_reads_its_rounds_cache(tmp_path, monkeypatch):
    draws, reads = [], []
    draw_labels, training_step = Labeller.draw, NodeModule.training_step

    def recording_draw(*arguments):
        labels = draw_labels(*arguments)
        draws.append(labels.values.long())
        return labels

    def recording_step(module, batch, index):
        reads.append((type(module).__name__, len(draws), module.targets.at(torch.arange(600))))
        return training_step(module, batch, index)

    monkeypatch.setattr(Labeller, "draw", recording_draw)
    monkeypatch.setattr(NodeModule, "training_step", recording_step)
    Run(tmp_path, {"em.rounds": 3, "em.patience": None, "em.temperature": 1.0})
    assert len(draws) == 3
    assert not torch.equal(draws[0], draws[1])
    for round_, drawn in enumerate(draws, start=1):
        by_p, by_q = (
            [values for reader, count, values in reads if (reader, count) == (name, round_)]
            for name in ("PModule", "QModule")
        )
        assert len(by_p) == len(by_q) == 20
        assert all(torch.equal(values, drawn) for values in by_p)
        assert all(torch.equal(values, by_q[0]) for values in by_q)


@pytest.mark.parametrize(
    ("scores", "rounds"),
    [
        ([0.5, 0.9, 0.5], 1),  # a first p, however good, gains nothing from a second round
        ([0.5, 0.4, 0.6, 0.4, 0.6], 2),
        ([0.5, 0.4, 0.6, 0.5, 0.6, 0.5, 0.5], 3),
        ([0.5, 0.4, 0.6, 0.4, 0.7, 0.3, 0.7], 3),
    ],
)
def test_a_round_must_improve_on_what_came_before(tmp_path, monkeypatch, scores, rounds):
    coming = iter(scores)  # of pretraining, then of p and q in turn
    monkeypatch.setattr(NodeModule, "validate", lambda _: next(coming))
    budgets = {f"{phase}.steps": 1 for phase in ("pretrain", "m_step", "e_step")}
    run = Run(tmp_path, budgets | {"em.rounds": 9, "em.patience": 1})
    assert run.records[-1]["round"] == rounds


@pytest.mark.parametrize(("gain", "epochs"), [(0.0002, 3), (0.0003, 9)])
def test_small_gains_renew_patience_only_once_they_add_up(tmp_path, monkeypatch, gain, epochs):
    coming = itertools.count(0.5, gain)
    monkeypatch.setattr(NodeModule, "validate", lambda _: next(coming))
    budget = {"pretrain.steps": 9, "pretrain.epoch_steps": 1, "pretrain.patience": 2}
    run = Run(tmp_path, budget | {"em.rounds": 0})
    assert len(run.records) == epochs
    assert run.checkpoint["stages"]["pretrain"]["valid"] == run.records[-1]["valid"]


def test_training_stops_once_validation_has_converged(tmp_path):
    budgets = {"pretrain.steps": 5000, "pretrain.patience": 3, "em.rounds": 50, "em.patience": 1}
    records = Run(tmp_path, budgets).records
    pretraining = [record["valid"] for record in records if record["phase"] == "pretrain"]
    assert len(pretraining) == np.argmax(pretraining) + 1 + 3
    assert 1 <= records[-1]["round"] < 50


@pytest.mark.parametrize(
    "settings",
    [
        *map(with_layer, LAYERS),
        {"q.layer": "torch_geometric.nn.GATv2Conv", "p.layer": "torch_geometric.nn.GraphConv"},
        {"em.draw": "argmax", "p.use_features": False},
        {"em.draw": "expectation", "p.folds": None, "class_weights": "balanced"},
        {
            "q.residual": True,
            "p.residual": True,
            "q.norm": "layer",
            "p.norm": "batch",
            "p.node_dropout": 0.1,
        },
        {"data.directed": True, "metric": "macro_f1"},
        WHOLE_GRAPH | {"p.input_dropout": 0.2, "metric": "roc_auc"},
    ],
    ids=lambda settings: ",".join(map(str, settings.values())),
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_stage_learns(tmp_path, settings, precision):
    stages = Run(tmp_path, LONGER | settings | {"trainer.precision": precision}).summary["stages"]
    assert min(scores["test"] for scores in stages.values()) > 0.45  # the largest class has 0.32


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_stage_learns_on_a_gpu(tmp_path, layer, precision):
    settings = {"trainer.accelerator": "cuda", "trainer.precision": precision, "em.rounds": 2}
    stages = Run(tmp_path, LONGER | settings | with_layer(layer)).summary["stages"]
    assert min(scores["test"] for scores in stages.values()) > 0.45


def test_a_graph_without_edges_trains(tmp_path):
    _, features, labels = planted()
    source = write_npz(tmp_path / "graph.npz", np.empty((0, 2), int), features, labels, *SPLIT)
    assert Run(tmp_path, {"data.source": source, "q.batch_size": 1}).summary["test"] > 0.4


def test_divergence_is_an_error_and_not_a_result(tmp_path):
    with pytest.raises(UserError, match=r"diverged.*--q\.lr"):
        Run(tmp_path, {"q.lr": 1e30})
    assert not (tmp_path / "summary.json").exists()


def test_one_percent_of_positives(tmp_path, caplog):
    rng = np.random.default_rng(0)
    positive = np.arange(6000) % 100 == 0
    features = rng.normal(size=(6000, 4)) + 0.8 * positive[:, None]
    split = np.split(np.arange(6000), [3000, 4500])
    labels = np.where(positive, 0, 1)  # the rare class is the positive one, wherever it sorts
    source = write_npz(tmp_path / "g.npz", np.empty((0, 2), int), features, labels, *split)
    settings = {"data.source": source, "q.batch_size": 512, "pretrain.steps": 60}

    plain = Run(tmp_path / "plain", settings | {"pretrain.epoch_steps": 60, "em.draw": "argmax"})
    assert [r["vanished_classes"] for r in plain.records if "agreement" in r] == [[0]]
    assert any(r.levelno == logging.WARNING and "class 0" in r.message for r in caplog.records)

    settings |= {"class_weights": "balanced", "metric": "average_precision"}
    weighted = Run(tmp_path / "weighted", settings)
    assert [r["vanished_classes"] for r in weighted.records if "agreement" in r] == [[]]
    assert 0.05 < weighted.summary["test"] < 0.9  # chance is 0.01
    assert np.mean(weighted.predictions["label"].to_numpy()[positive] == 0) > 0.5


def test_ranks_draw_different_neighbours_and_dropout():
    config = build_config(QUICK, {"pretrain.steps": 1, "q.batch_size": None})
    problem, phase = Problem(open_source(SMALL), config, CPU), schedule(config)[0]

    def first_step(rank, fanout):
        """With a world of one, every rank has the same seeds."""
        q = Model(problem, config).q
        loader = dataclasses.replace(q.loader(phase), fanout=fanout, rank=rank)
        loader.schedule.seeds = lambda step, seeds=loader.schedule.seeds: Whole(seeds(step))
        columns = next(iter(loader)).neighbourhood.blocks[-1].pattern.columns.tolist()
        return columns, PhaseRun(q, phase, loader, Observer()).run(config).weights[
            "layers.0.weight"
        ]

    class Whole:
        def __init__(self, seeds):
            self.shard, self.num_scored = lambda rank, world_size: seeds, seeds.num_scored

    assert first_step(0, [2, 2])[0] != first_step(1, [2, 2])[0]
    assert torch.equal(first_step(0, [-1, -1])[1], first_step(0, [-1, -1])[1])
    assert not torch.equal(first_step(0, [-1, -1])[1], first_step(1, [-1, -1])[1])


@pytest.mark.parametrize(
    "settings", [{}, {"p.residual": True, "p.norm": "batch"}, {"p.layer": "khop", "p.depth": 4}]
)
def test_a_nodes_own_label_never_reaches_ps_output_for_it(settings):
    config = build_config(QUICK, {"p.fanout": 3, "p.dropout": 0.0}, settings)
    p = Model(Problem(open_source(SMALL), config, CPU), config).p
    classes = torch.randint(4, (600,), generator=torch.Generator().manual_seed(0))
    batch = next(iter(p.loader(schedule(config)[1])))
    state = copy.deepcopy(p.state_dict())

    def outputs(changed):
        p.targets = Labels.of_classes(
            classes.index_add(0, changed, torch.ones_like(changed)) % 4, 4
        )
        p.load_state_dict(state)  # a training pass moves the norms' running statistics
        return p.logits(np.arange(600)), p(batch)

    exact, sampled = outputs(torch.arange(0))
    assert torch.equal(outputs(batch.neighbourhood.nodes)[1], sampled)
    for node in np.flatnonzero(p.problem.sampler.degrees > 3)[:8].tolist():
        changed, _ = outputs(torch.tensor([node]))
        assert torch.equal(changed[node], exact[node])
        assert not torch.equal(changed, exact)


@pytest.mark.parametrize("batching", [WHOLE_GRAPH, {"p.batch_size": 512, "p.fanout": None}])
def test_p_learns_the_exact_conditional_of_a_pairwise_crf(make_graph, batching):
    """Many paths of three nodes, with p(y) ∝ exp(Σ_n x_n·y_n + Σ_edges J[y_i, y_j])."""
    paths, rng = 3000, np.random.default_rng(0)
    coupling = np.array([[1.5, 0.0, -1.0], [0.0, -0.5, 1.0], [-1.0, 1.0, 0.5]])
    fields = rng.normal(scale=0.5, size=(paths, 3, 3))
    states = np.array(list(itertools.product(range(3), repeat=3)))  # (27, 3)
    pairwise = coupling[states[:, 0], states[:, 1]] + coupling[states[:, 1], states[:, 2]]
    joint = np.exp(fields[:, range(3), states].sum(2) + pairwise)  # (paths, 27)
    joint /= joint.sum(1, keepdims=True)
    labels = states[(joint.cumsum(1) < rng.random((paths, 1))).sum(1)]

    nodes = np.arange(3 * paths).reshape(paths, 3)
    graph = make_graph(
        np.concatenate([nodes[:, :2], nodes[:, 1:]]),
        3 * paths,
        features=np.concatenate([fields.reshape(-1, 3), np.tile([[0], [1], [0]], (paths, 1))], 1),
        labels=labels.ravel(),
        train=nodes[:2500].ravel(),
        valid=nodes[2500:].ravel(),
    )
    settings = {"p.width": 24, "p.dropout": 0.0, "p.weight_decay": 1e-3, "m_step.steps": 500}
    settings |= {"m_step.restore_best": False, "m_step.epoch_steps": 500}
    config = build_config(QUICK, batching, settings | {"m_step.pseudo_weight": None})
    p, phase = Model(Problem(graph, config, CPU), config).p, schedule(config)[1]
    p.targets = Labels.of_classes(torch.from_numpy(labels.ravel()), 3)
    PhaseRun(p, phase, p.loader(phase), Observer()).run(config)
    learned = p.logits(nodes.ravel()).softmax(1).numpy().reshape(paths, 3, 3)

    folds = sum(i * fold.holds(torch.from_numpy(nodes)) for i, fold in enumerate(p.scoring_folds))
    for position in range(3):
        hidden = (folds == folds[:, [position]]).numpy()
        fits = ((states == labels[:, None]) | hidden[:, None]).all(2)  # (paths, 27)
        exact = (joint * fits) @ np.eye(3)[states[:, position]]
        exact /= exact.sum(1, keepdims=True)
        marginal = joint @ np.eye(3)[states[:, position]]
        assert np.abs(marginal - exact).sum(1).mean() / 2 > 0.2  # labels matter
        assert np.abs(learned[:, position] - exact).sum(1).mean() / 2 < 0.07
