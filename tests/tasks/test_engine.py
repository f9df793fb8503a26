"""What both tasks get from the engine."""

import numpy as np
import pytest

import gmnn_scale
from gmnn_scale import jobs
from gmnn_scale.cli import main
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.settings import read_yaml
from tests.distributed.processes import flags, on_ranks
from tests.reporting.folders import OfflineRun
from tests.support import SMALL, Run
from tests.tasks.support import CLUSTERED, COLUMNS, GRAPHS, LINKS, shapes
from tests.training.test_resume import signal_after

both = pytest.mark.parametrize("task", ["link", "graph"])


def stopped_again_and_again(folder, settings):
    rng, stops = np.random.default_rng(0), 0
    while True:
        with pytest.MonkeyPatch.context() as patch:
            signal_after(patch, 2 + rng.integers(6 + 4 * stops))
            try:
                return Run(folder, base=settings), stops
            except Stopped:
                stops += 1


@both
def test_a_stopped_run_ends_bit_for_bit_the_same(task, settings_of, finished, tmp_path):
    resumed, stops = stopped_again_and_again(tmp_path, settings_of[task])
    assert stops > 3
    resumed.assert_same_model(finished[task])
    assert resumed.history == finished[task].history


@both
def test_the_saved_config_repeats_the_run_and_predict_its_table(task, finished, tmp_path):
    run = finished[task]
    saved = read_yaml(run.folder / "config.yaml")
    assert "em.rounds" not in saved
    assert "stages" not in run.summary
    Run(tmp_path, base=saved).assert_same_model(run)
    assert gmnn_scale.predict(run.folder).equals(run.predictions.to_pandas())


def on_each_rank(folder):
    store = gmnn_scale.prepare(*shapes(), quiet=True, out=folder / "store", **COLUMNS)
    results = {}
    for base in LINKS, GRAPHS | {"data.source": str(store.path), "data.split": 0}:
        task = base["task"]
        whole = Run(folder / task, base=base)
        with pytest.MonkeyPatch.context() as patch:
            signal_after(patch, 16)
            with pytest.raises(Stopped, match=r"step [1-9]"):
                Run(folder / f"{task}-stopped", base=base)
        Run(folder / f"{task}-stopped", base=base).assert_same_model(whole)
        starved = {"q.batch_size": 1, "pretrain.steps": 2, "q.layer": "mpnn"}  # rank 1 gets nothing
        results[task] = [whole.summary["test"], Run(folder / f"{task}-1", starved, base).summary]
    return results


def test_two_ranks_agree_resume_and_leave_a_model_that_one_can_use(tmp_path):
    first, second = on_ranks(2, on_each_rank, tmp_path)
    assert first == second
    for task, column in ("link", "score"), ("graph", "confidence"):
        assert first[task][0] > 0.7
        written = Run.read(tmp_path / task).predictions.to_pandas()[column]
        np.testing.assert_allclose(gmnn_scale.predict(tmp_path / task)[column], written, 1e-4)


@both
@pytest.mark.usefixtures("fresh_wandb")
def test_the_table_the_report_and_wandb_show_the_result(task, settings_of, tmp_path, capsys):
    settings = settings_of[task] | {
        "report": True,
        "wandb.mode": "offline",
        "run_dir": str(tmp_path),
    }
    assert main(["fit", *flags(settings)]) == 0
    run, logged = Run.read(tmp_path), OfflineRun(tmp_path)
    test, page = run.summary["test"], (tmp_path / "report.html").read_text()
    assert f"{100 * test:.2f}" in capsys.readouterr().out
    assert f"<b>{100 * test:.1f}%</b>" in page
    assert ("Hits@50" if task == "link" else "Which classes are confused") in page
    assert "pretraining" not in page
    assert [row["q/valid"] for row in logged.history[:-1]] == [r["valid"] for r in run.records]
    assert logged.history[-1]["result/test"] == test
    if task == "link":
        assert logged.history[-1]["result/mrr_test"] == run.summary["scores"]["mrr"]["test"]
    else:
        assert logged.table("folds") == run.summary["folds"]


@pytest.mark.parametrize(
    ("task", "setting", "reason"),
    [
        ("link", {"em.rounds": 1}, "only node classification has p and EM"),
        ("graph", {"p.width": 8}, "only node classification has p and EM"),
        ("link", {"metric": "accuracy"}, "does not score links"),
        ("node", {"metric": "mrr"}, "does not score nodes"),
        ("link", {"class_weights": "balanced"}, "no classes"),
        ("link", {"data.split": 1}, "--seed draws"),
        ("link", {"graph.pooling": "max"}, "belongs to --task graph"),
        ("node", {"link.k": 10}, "belongs to --task link"),
        ("graph", {"q.fanout": 5}, "read whole"),
        ("graph", {"data.split": 10}, "from 0 to 9"),
        ("graph", {"graph.folds": 2}, "from 3 to 100"),
        ("link", {"link.valid_share": 0.5, "link.test_share": 0.5}, "nothing to train on"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_the_source_is_read(task, setting, reason):
    with pytest.raises(UserError, match=reason):
        jobs.run({"task": task, "data.source": "absent"} | setting)


def test_a_source_command_or_folder_of_another_task_is_refused(settings_of, finished, capsys):
    for source in "generated:products", gmnn_scale.prepare(SMALL):
        with pytest.raises(UserError, match="needs many"):
            gmnn_scale.fit(source, task="graph")
    with pytest.raises(UserError, match="--task graph"):
        gmnn_scale.fit(settings_of["graph"]["data.source"])
    with pytest.raises(UserError, match="classify nodes"):
        gmnn_scale.modules(SMALL, task="link")
    with pytest.raises(UserError, match="task was link and is now node"):
        gmnn_scale.fit(CLUSTERED, run_dir=finished["link"].folder)
    assert main(["compare", "--task", "link"]) == 2
    assert "only node classification has EM" in capsys.readouterr().err


@both
def test_a_dry_run_plans_no_em(task, settings_of):
    source = "generated:products" if task == "link" else settings_of[task]["data.source"]
    plan = jobs.plan({"task": task, "data.source": source})
    assert "private memory" in plan
    assert "E-step" not in plan


@both
def test_divergence_and_an_unfinished_model_are_reported(task, settings_of, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        Run(tmp_path, {"q.lr": 1e30}, settings_of[task])
    with pytest.raises(UserError, match="has not finished"):
        gmnn_scale.predict(tmp_path)
