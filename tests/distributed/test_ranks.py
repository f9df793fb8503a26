"""Several ranks compute what one does. Each ``*_on_a_rank`` function runs in every process."""

import functools
import hashlib
import os
import signal
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from gmnn_scale import inference, scratch, stopping
from gmnn_scale.config import LAYERS
from gmnn_scale.datasets import open_source
from gmnn_scale.em.labels import Labeller
from gmnn_scale.errors import Stopped
from gmnn_scale.nn.network import Network
from gmnn_scale.placement import locate
from gmnn_scale.ranks import ALONE
from gmnn_scale.reporting.console import ProgressReport
from gmnn_scale.settings import build_config
from gmnn_scale.training import hardware
from gmnn_scale.training.model import Model
from gmnn_scale.training.problem import Problem
from tests.distributed.processes import on_ranks
from tests.support import QUICK, SMALL, Run

SHORT = {f"{phase}.steps": 4 for phase in ("pretrain", "m_step", "e_step")} | {"p.folds": 2}
VARIANTS = [
    *({"q.layer": layer, "p.layer": layer} for layer in LAYERS),
    {"q.layer": "torch_geometric.nn.GATConv", "p.residual": True, "p.norm": "batch"},
    {"trainer.inference": "sampled", "trainer.sampler": "torch"},
    {"trainer.precision": "bf16", "data.scaling": "standard", "trainer.memory_gb": 0},
    {"data.source": "generated:nodes=300,edges=900,features=200,words=5", "q.residual": True},
]


def digest(*tensors):
    return hashlib.sha256(b"".join(t.detach().numpy().tobytes() for t in tensors)).hexdigest()


def inference_on_a_rank(_folder):
    """Digests of logits and draws from the same weights, and the rows that this rank computed."""
    digests, computed, hop = [], [], Network.hop

    def counting_hop(network, index, x, block, encoded):
        computed.append(block.num_destinations)
        return hop(network, index, x, block, encoded)

    small_chunks = (2**15, None, ALONE)
    with (
        mock.patch.object(scratch, "VALUES_AT_ONCE", 1500),
        mock.patch.object(inference.LayerwiseInference.__init__, "__defaults__", small_chunks),
        mock.patch.object(Network, "hop", counting_hop),
    ):
        for settings in VARIANTS:
            config = build_config(QUICK, settings)
            with hardware.borrowed(config.trainer, locate(None, None)) as (device, ranks):
                problem = Problem(open_source(config.data.source), config, device, ranks)
                model, pool = Model(problem, config), torch.from_numpy(problem.pool)
                logits = model.q.logits(problem.pool)
                labeller = Labeller(problem.gold, pool, problem.scratch, ranks)
                model.p.targets = labeller.draw(logits, "sample", 1.0, key=5)
                others = model.p.valid_logits(), model.q.logits(np.array([7]))
                digests.append(digest(logits, model.p.targets.values, *others))
    return digests, sum(computed)


def test_inference_and_draws_are_the_same_on_1_2_and_3_ranks_and_shared_among_them(tmp_path):
    expected, work = inference_on_a_rank(tmp_path)
    assert len(set(expected)) == len(VARIANTS)
    for count in 2, 3:
        digests, shares = zip(*on_ranks(count, inference_on_a_rank, tmp_path), strict=True)
        assert digests == (expected,) * count
        assert sum(shares) == work
        assert max(shares) < 1.4 * work / count


def training_on_a_rank(folder):
    no_noise = {"q.dropout": 0.0, "q.fanout": None, "em.rounds": 0, "q.optimizer": "rmsprop"}
    runs = {"exact": SHORT | no_noise | {"q.lr": 1e-3}, "whole": {"q.norm": "batch"}}
    if locate(None, None).size > 1:
        for index, settings in enumerate(VARIANTS):  # with two seeds a step, one rank has none
            runs[f"tiny-{index}"] = SHORT | settings | {"q.batch_size": 2, "p.batch_size": 1}
        runs["raced"] = SHORT | {"recipe": "auto"}
        stop_and_resume(folder / "resumed", runs["whole"])
        keep_to_one_thread(folder / "threads")
    return {name: Run(folder / name, settings).summary for name, settings in runs.items()}


def keep_to_one_thread(folder):
    seen = set()

    def look(_report):
        seen.add(torch.get_num_threads())

    with mock.patch.dict(os.environ), mock.patch.object(ProgressReport, "step_ended", look):
        del os.environ["OMP_NUM_THREADS"]
        Run(folder, SHORT | {"trainer.threads": 1})
    assert seen == {1}


def stop_and_resume(folder, settings):
    """Only the last rank hears the signal."""
    for patience in 9, 23, 31, 20, 15:
        polls = iter([0] * patience if locate(None, None).rank == 2 else [0] * 10**6)
        requested = functools.partial(next, polls, signal.SIGUSR1)
        with mock.patch.object(stopping, "requested", requested), pytest.raises(Stopped):
            Run(folder, settings)
    Run(folder, settings)


@pytest.fixture(scope="module")
def three_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three-ranks")
    first, *others = on_ranks(3, training_on_a_rank, folder)
    assert others == [first] * 2
    return folder


def test_ranks_divide_the_batch_and_take_the_step_of_one(three_ranks, tmp_path):
    training_on_a_rank(tmp_path)
    one, three = (Run.read(folder / "exact") for folder in (tmp_path, three_ranks))
    weights = (run.checkpoint["stages"]["pretrain"]["weights"] for run in (one, three))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    assert [r["loss"] for r in three.records] == pytest.approx([r["loss"] for r in one.records])
    assert Run.read(three_ranks / "whole").summary["test"] > 0.6


def test_a_rank_without_seeds_finishes_and_every_node_gets_one_row(three_ranks):
    for index, settings in enumerate(VARIANTS):
        table = pq.read_table(three_ranks / f"tiny-{index}/predictions.parquet")
        num_nodes = open_source(settings.get("data.source", SMALL)).num_nodes
        assert table["node_id"].to_pylist() == list(range(num_nodes))


def test_three_ranks_resume_bit_for_bit(three_ranks):
    Run.read(three_ranks / "resumed").assert_same_model(Run.read(three_ranks / "whole"))


def test_the_race_has_the_same_winner_on_any_number_of_ranks(three_ranks, tmp_path):
    alone = Run(tmp_path, SHORT | {"recipe": "auto"})
    assert (
        Run.read(three_ranks / "raced").checkpoint["config"]["q"] == alone.checkpoint["config"]["q"]
    )
