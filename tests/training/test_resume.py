"""Stopping and going on, in one process."""

import errno
import itertools
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import gmnn_scale
from gmnn_scale import jobs, runs, stopping
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.training.modules import NodeModule
from tests.support import QUICK, Run, planted, write_npz

EPOCHS = {f"{phase}.epoch_steps": 6 for phase in ("pretrain", "m_step", "e_step")}
WHOLE_GRAPH = {f"{name}.{key}": None for name in "qp" for key in ("batch_size", "fanout")}
SPLIT = np.arange(80), np.arange(80, 200), np.arange(200, 400)


def signal_after(patch, count):
    """A signal that arrives just before the run's ``count``-th look for one."""
    polls = itertools.chain([0] * count, itertools.repeat(signal.SIGTERM))
    patch.setattr(stopping, "requested", lambda: next(polls))


def stop(settings, count=40):
    with pytest.MonkeyPatch.context() as patch:
        signal_after(patch, count)
        with pytest.raises(Stopped, match="run the same command again"):
            jobs.run(QUICK | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"em.rounds": 2, "q.averaging": 0.8, "q.norm": "batch", "pretrain.patience": 2},
        {"em.draw": "expectation", "trainer.memory_gb": 0, "trainer.precision": "bf16"},
        WHOLE_GRAPH | {"q.consistency": 1.0, "q.node_dropout": 0.2, "q.optimizer": "rmsprop"},
        {"em.teacher": "q", "em.rounds": 3, "em.patience": 1, "e_step.restore_best": False},
    ],
)
def test_a_run_stopped_again_and_again_ends_bit_for_bit_the_same(tmp_path, monkeypatch, settings):
    expected = Run(tmp_path / "whole", EPOCHS | settings)
    rng, stops = np.random.default_rng(0), 0
    while True:
        signal_after(monkeypatch, rng.integers(8 + 2 * stops))
        try:
            resumed = Run(tmp_path / "stopped", EPOCHS | settings)
            break
        except Stopped:
            stops += 1
    assert stops > 8
    resumed.assert_same_model(expected)
    assert resumed.history == expected.history


def test_a_crash_loses_only_the_steps_since_the_last_checkpoint(tmp_path, monkeypatch):
    expected, step, taken = Run(tmp_path / "whole", EPOCHS), NodeModule.training_step, []

    def failing_step(*arguments):
        taken.append(1)
        if len(taken) == 45:
            raise MemoryError
        return step(*arguments)

    monkeypatch.setattr(NodeModule, "training_step", failing_step)
    for minutes, repeated in (10, 15), (0, 1):
        taken.clear()
        settings = EPOCHS | {"trainer.checkpoint_minutes": minutes}
        with pytest.raises(MemoryError):
            Run(tmp_path / str(minutes), settings)
        resumed = Run(tmp_path / str(minutes), settings)
        assert len(taken) == 70 + repeated
        resumed.assert_same_model(expected)
        assert resumed.history == expected.history


def test_a_crash_after_the_last_checkpoint_needs_no_training(tmp_path, monkeypatch):
    expected = Run(tmp_path)
    (tmp_path / "summary.json").unlink()
    monkeypatch.delattr(NodeModule, "training_step")
    again = Run(tmp_path)
    again.assert_same_model(expected)
    assert again.records == expected.records


def test_a_resumed_run_keeps_the_winner_of_its_race(tmp_path, monkeypatch):
    settings = {"recipe": "auto", "pretrain.steps": 400, "em.rounds": 0}
    expected = Run(tmp_path / "whole", settings)
    with monkeypatch.context() as patch:
        patch.setattr(
            runs.RunFolder, "append_metrics", lambda *_: signal.raise_signal(signal.SIGUSR1)
        )
        with pytest.raises(Stopped, match="SIGUSR1"):
            Run(tmp_path / "stopped", settings)
    monkeypatch.delattr("gmnn_scale.training.race._score")
    Run(tmp_path / "stopped", settings).assert_same_model(expected)


def test_without_a_run_dir_the_same_command_resumes_and_then_starts_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop({})
    (unfinished,) = Path("runs").iterdir()
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_ARRAY_TASK_ID", "1")
        other_task = jobs.run(QUICK).run_dir
    other_seed, resumed, repeated = (jobs.run(QUICK | {"seed": seed}).run_dir for seed in (1, 0, 0))
    assert resumed == unfinished
    assert len({other_task, other_seed, resumed, repeated}) == 4


def test_only_resources_may_change(tmp_path):
    edges, features, labels = planted()
    source = write_npz(tmp_path / "graph.npz", edges, features, labels, *SPLIT)
    settings = {"data.source": source, "run_dir": tmp_path / "run"}
    stop(settings)
    before = {path: path.read_bytes() for path in settings["run_dir"].iterdir()}
    other = write_npz(tmp_path / "other.npz", edges[:-50], features, labels, *SPLIT)
    for change, difference in [
        ({"q.lr": 0.5, "seed": 2}, "seed was 0 and is now 2; q.lr was 0.01 and is now 0.5"),
        ({"trainer.precision": "bf16"}, "precision was fp32"),
        ({"data.source": other}, r"graph's edges was \d+ and is now \d+"),
    ]:
        with pytest.raises(UserError, match=difference):
            jobs.run(QUICK | settings | change)
    assert {path: path.read_bytes() for path in settings["run_dir"].iterdir()} == before

    moved = {"data.source": Path(source).rename(tmp_path / "moved.npz"), "trainer.threads": 1}
    moved |= {"data.stage": tmp_path / "local", "trainer.precision": "auto"}
    resumed = Run(settings["run_dir"].rename(tmp_path / "elsewhere"), moved)
    resumed.assert_same_model(Run(tmp_path / "whole", {"data.source": moved["data.source"]}))


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "foreign"])
def test_a_damaged_checkpoint_is_named_and_left_alone(tmp_path, damage):
    stop({"run_dir": tmp_path})
    path = tmp_path / "checkpoint.pt"
    content = bytearray(path.read_bytes())
    weights = torch.load(path)["training"]["modules"]["q"]["weights"]["layers.0.weight"]
    content[content.index(weights.numpy().tobytes()) + 100] ^= 1
    path.write_bytes({"empty": b"", "cut": content[:-999]}.get(damage, content))
    if damage == "foreign":
        torch.save(torch.zeros(3), path)
    before = path.read_bytes()
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged"):
        Run(tmp_path)
    assert path.read_bytes() == before


def test_a_full_disk_keeps_the_earlier_checkpoint(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stop({"run_dir": tmp_path / "run"})
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", full)
        with pytest.raises(UserError, match="No space left"):
            Run(tmp_path / "run")
    Run(tmp_path / "run").assert_same_model(Run(tmp_path / "whole"))


@pytest.mark.parametrize("minutes", [0, 10])
def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch, minutes):
    step, taken = NodeModule.training_step, itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(
            NodeModule, "training_step", lambda *a: step(*a) * (np.nan if next(taken) == 40 else 1)
        )
        with pytest.raises(UserError, match="diverged in m_step"):
            Run(tmp_path / "run", {"trainer.checkpoint_minutes": minutes})
    gmnn_scale.predict(tmp_path / "run", out=tmp_path / "so-far.parquet")
    pretrained = Run(tmp_path / "pretrained", {"em.rounds": 0})
    assert pq.read_table(tmp_path / "so-far.parquet").equals(pretrained.predictions)
    Run(tmp_path / "run").assert_same_model(Run(tmp_path / "whole"))


def test_the_callers_signal_handlers_come_back(tmp_path):
    before = [signal.getsignal(number) for number in stopping.SIGNALS]
    Run(tmp_path)
    assert [signal.getsignal(number) for number in stopping.SIGNALS] == before
