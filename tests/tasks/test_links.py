import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import gmnn_scale
from gmnn_scale import scratch
from gmnn_scale.cli import main
from gmnn_scale.config import LinkConfig
from gmnn_scale.datasets import open_source
from gmnn_scale.em.schedule import schedule
from gmnn_scale.errors import UserError
from gmnn_scale.metrics import link_score
from gmnn_scale.sampling.neighbours import NeighbourSampler
from gmnn_scale.settings import build_config
from gmnn_scale.tasks.links import predictions
from gmnn_scale.tasks.links.model import LinkModel, LinkProblem
from gmnn_scale.tasks.links.split import NO_RIVAL, hold_out, without_links
from tests.support import ROOT, Run, edge_index, random_edges, sampled_logits
from tests.tasks.support import CLUSTERED, LINKS, as_set, linked_pairs

CPU = torch.device("cpu")


def both_ways(pairs):
    return as_set(pairs) | as_set(pairs[[1, 0]])


def weighted_graph(make_graph, directed):
    edges, rng = random_edges(60, 400), np.random.default_rng(0)
    extras = {"weights": rng.uniform(0.5, 3, 400), "attributes": rng.normal(size=(400, 2))}
    return make_graph(edges, 60, directed=directed, **extras)


def edge_table(graph):
    pairs = zip(*edge_index(graph).tolist(), strict=True)
    extras = zip(graph.edge_weights.tolist(), graph.edge_attributes.tolist(), strict=True)
    return dict(zip(pairs, extras, strict=True))


@pytest.mark.parametrize("directed", [False, True])
def test_the_split_is_exact_seeded_and_leaves_all_other_edges(make_graph, directed, monkeypatch):
    monkeypatch.setattr(scratch, "VALUES_AT_ONCE", 37)
    graph = weighted_graph(make_graph, directed)
    linked = linked_pairs(graph)
    for seed in range(5):
        valid, test = hold_out(graph, LinkConfig(), seed)
        for one, share in (valid, 0.05), (test, 0.1):
            assert len(both_ways(one.links)) / 2 == round(share * len(linked) / 2)
            assert both_ways(one.links) <= linked
            assert len(both_ways(one.non_links) - linked) == 2 * one.links.shape[1]
            assert (one.rivals != NO_RIVAL).mean() > 0.99
            for source, rivals in zip(one.links[0].tolist(), one.rivals.tolist(), strict=True):
                assert not any(rival == source or (source, rival) in linked for rival in rivals)
        assert not both_ways(valid.links) & both_ways(test.links)
        assert not both_ways(valid.non_links) & both_ways(test.non_links)
        gone = np.hstack([valid.links, test.links])
        expected = {k: v for k, v in edge_table(graph).items() if k not in both_ways(gone)}
        assert edge_table(without_links(graph, gone, scratch.Scratch())) == expected
    again, other = (hold_out(graph, LinkConfig(most_held_out=9), seed)[1] for seed in (4, 5))
    assert again.links.shape == (2, 9)
    assert as_set(again.links) != as_set(other.links)
    assert np.array_equal(hold_out(graph, LinkConfig(), 4)[1].non_links, test.non_links)


def edges_in(around):
    """Of all of its blocks, as pairs of the graph's nodes."""
    nodes = around.blocks[0].destinations if around.input_nodes is None else around.input_nodes
    found = set()
    for block in around.blocks:
        rows, columns = block.pattern.rows, block.pattern.columns
        sources = nodes[columns] if isinstance(block.destinations, slice) else columns
        found |= as_set(torch.stack([sources, nodes[rows]])[:, block.is_neighbour])
    return found


@pytest.mark.parametrize("sampler", ["numba", "torch"])
@pytest.mark.parametrize(
    "change", [{}, {"q.input_dropout": 0.1}, {"q.batch_size": None, "q.fanout": None}]
)
def test_no_held_out_link_and_no_target_reaches_a_block(sampler, change):
    graph, config = (
        open_source(CLUSTERED),
        build_config(LINKS, change, {"trainer.sampler": sampler}),
    )
    model = LinkModel(LinkProblem(graph, config, CPU), config)
    held_out = both_ways(np.hstack([one.links for one in model.problem.held_out.values()]))
    training, seen = linked_pairs(graph) - held_out, set()
    degrees = np.bincount([target for _, target in training], minlength=graph.num_nodes)
    assert np.array_equal(model.problem.sampler.degrees, degrees)
    for batch in model.q.loader(schedule(config)[0]):
        pairs, edges = batch.neighbourhood.nodes[batch.pairs], edges_in(batch.neighbourhood)
        targets = both_ways(pairs[:, batch.is_link == 1])
        assert targets <= training
        assert edges <= training - targets
        assert not as_set(pairs[:, (batch.is_link == 0) & (batch.weights > 0)]) & training
        seen |= edges
    assert len(seen) > 0.95 * len(training)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("batch_size", [None, 20])
@pytest.mark.parametrize("layer", ["gcn", "sage", "gat", "mpnn", "khop"])
def test_a_batch_is_what_the_graph_without_its_targets_gives(
    make_graph, directed, batch_size, layer
):
    change = {"q.layer": layer, "q.fanout": None, "q.batch_size": batch_size, "q.dropout": 0.0}
    config = build_config(LINKS, change, {"q.norm": "none", "pretrain.steps": 2})
    problem = LinkProblem(weighted_graph(make_graph, directed), config, CPU)
    q = LinkModel(problem, config).q
    for batch in q.loader(schedule(config)[0]):
        around = batch.neighbourhood
        targets = around.nodes[batch.pairs][:, batch.is_link == 1].sort(0).values.unique(dim=1)
        graph = without_links(problem.known, targets.numpy(), scratch.Scratch())
        sampler = NeighbourSampler(graph, units=problem.sampler.units)
        expected = sampled_logits(q.network, sampler, problem.features, around.nodes.numpy())
        torch.testing.assert_close(q.network(around.features, around.blocks), expected)


def test_features_that_stand_in_for_none_do_not_tell_of_held_out_links():
    edges = pd.DataFrame(random_edges(200, 900), columns=["source", "target"])
    graph, config = gmnn_scale.prepare(edges, quiet=True), build_config(LINKS)
    problem = LinkProblem(graph, config, CPU)
    blank = dataclasses.replace(problem.known, features=np.zeros_like(graph.features))
    from_training_links = LinkProblem(blank, config, CPU, fitted=problem.fitted())
    assert torch.equal(problem.features.dense(), from_training_links.features.dense())
    assert not np.allclose(problem.features.dense(), graph.features)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 99), st.sampled_from([3, 1000]), st.sampled_from([0.001, 1, 50]))
def test_scores_equal_ogbs_and_scikit_learns(seed, levels, scale):
    from ogb.linkproppred import Evaluator

    rng = np.random.default_rng(seed)
    positives, negatives, rivals = (
        torch.tensor(scale * rng.integers(levels, size=size)).float() for size in (40, 70, (40, 30))
    )
    hits = Evaluator("ogbl-ddi").eval({"y_pred_pos": positives, "y_pred_neg": negatives})
    mrr = Evaluator("ogbl-citation2").eval({"y_pred_pos": positives, "y_pred_neg": rivals})
    truth, logits = np.arange(110) < 40, torch.cat([positives, negatives])
    for metric, others, expected in [
        ("hits_at_k", negatives, hits["hits@20"]),
        ("mrr", rivals, mrr["mrr_list"].mean().item()),
        ("roc_auc", negatives, roc_auc_score(truth, logits)),
        ("average_precision", negatives, average_precision_score(truth, logits)),
    ]:
        assert link_score(metric, positives, others, k=20) == pytest.approx(expected, abs=1e-6)


def test_the_predictions_give_the_reported_scores(finished, tmp_path):
    run = finished["link"]
    for role, rows in run.predictions.to_pandas().groupby("split"):
        assert roc_auc_score(rows.is_link, rows.score) == pytest.approx(run.summary[role], abs=1e-6)
    assert run.summary["valid"] == pytest.approx(max(r["valid"] for r in run.records), abs=1e-4)
    assert run.summary["test"] > 0.7
    by_mrr = Run(tmp_path, {"metric": "mrr", "trainer.inference": "sampled"}, LINKS)
    assert by_mrr.summary["valid"] == pytest.approx(
        max(r["valid"] for r in by_mrr.records), abs=1e-3
    )


def test_top_k_equals_brute_force_and_pairs_get_the_same_scores(tmp_path, monkeypatch):
    """With text ids, direction, and neither labels nor features."""
    monkeypatch.setattr(predictions, "_NODES_AT_ONCE", 16)
    monkeypatch.setattr(scratch, "VALUES_AT_ONCE", 400)
    edges = pd.DataFrame(random_edges(70, 500), columns=["from", "to"]).map("0{}".format)
    quick = {key: value for key, value in LINKS.items() if key != "data.source"}
    result = gmnn_scale.fit(edges, config=quick | {"data.directed": True}, run_dir=tmp_path / "run")
    z = result.predict(embeddings=True).set_index("node_id").embedding
    known = {*zip(edges["from"], edges.to, strict=True), *zip(edges.to, edges["from"], strict=True)}
    top, everything = result.predict(top_k=5), result.predict(top_k=1000, ids=["03"])
    assert len(top) == 5 * len(z)
    for source, rows in [*top.groupby("source"), ("03", everything)]:
        new = [other for other in z.index if other != source and (source, other) not in known]
        best = sorted(new, key=lambda other: -z[source] @ z[other])
        assert rows.target.tolist() == (best if rows is everything else best[:5])
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1))

    top.to_csv(tmp_path / "pairs.csv", index=False)
    listed = top[["source", "target"]].to_numpy()
    for pairs in tmp_path / "pairs.csv", top, listed, listed.tolist():
        scored = result.predict(pairs=pairs)
        assert scored[["source", "target"]].equals(top[["source", "target"]])
        np.testing.assert_allclose(scored.score, top.score, rtol=1e-4)
        assert not scored.is_link.any()

    grown = pd.concat([edges, pd.DataFrame({"from": ["01"], "to": ["new"]})])
    grown.to_csv(tmp_path / "grown.csv", index=False)
    flags = [f"--run_dir={result.run_dir}", f"--edges={tmp_path / 'grown.csv'}", "--top_k=2"]
    assert main(["predict", *flags, f"--out={tmp_path / 'out.parquet'}"]) == 0
    assert (pd.read_parquet(tmp_path / "out.parquet").source == "new").sum() == 2


def test_the_ends_of_pairs_can_be_named(finished):
    folder, pairs = finished["link"].folder, pd.DataFrame({"id": [0, 1], "a": [7, 9], "b": [5, 4]})
    with pytest.raises(UserError, match="--source_column"):
        gmnn_scale.predict(folder, pairs=pairs)
    scored = gmnn_scale.predict(folder, pairs=pairs, source_column="a", target_column="b")
    assert scored.equals(gmnn_scale.predict(folder, pairs=[(7, 5), (9, 4)]))


def test_one_numpy_id_or_none_may_be_asked_for(finished):
    one, none = (
        gmnn_scale.predict(finished["link"].folder, top_k=2, ids=ids) for ids in (np.int64(3), [])
    )
    assert one.source.tolist() == [3, 3]
    assert none.equals(one[:0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_k": 0}, "from 1 to"),
        ({"top_k": 2, "pairs": [(0, 1)]}, "different tables"),
        ({"pairs": [(0, 1)], "ids": [0]}, "different tables"),
        ({"pairs": [(0, 10**6)]}, "not nodes of the graph"),
        ({"pairs": [0, 1, 2]}, "two ids"),
        ({"probabilities": True}, "no classes"),
        ({"ids": [0]}, "Say which links"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(finished, options, cause):
    with pytest.raises(UserError, match=cause):
        gmnn_scale.predict(finished["link"].folder, **options)


def test_tiny_and_dense_graphs_train_or_are_refused(make_graph, tmp_path):
    def fit(edges, **options):
        graph = make_graph(edges, 6)
        folder = tmp_path / graph.fingerprint
        return gmnn_scale.fit(graph, task="link", run_dir=folder, pretrain={"steps": 3}, **options)

    complete = [(a, b) for a in range(6) for b in range(a)]
    for edges, cause in ([], "too few"), (complete[:3], "too few"), (complete, "every pair"):
        with pytest.raises(UserError, match=cause):
            fit(edges)
    with pytest.raises(UserError, match="every link would be a hit"):
        fit(complete[:4], metric="hits_at_k")
    for edges in complete[:4], complete[:-2], [(0, leaf) for leaf in range(1, 6)]:
        summary = fit(edges).summary
        assert 0 < summary["scores"]["mrr"]["test"] <= 1
        assert summary["scores"]["hits_at_k"]["test"] is None


def test_the_preset_predicts_coras_links(real_data, tmp_path):
    options = {"data.root": real_data, "pretrain.steps": 100, "run_dir": tmp_path}
    assert gmnn_scale.fit("cora", config=ROOT / "configs/link.yaml", **options).test > 0.92
