"""`compare`, from the command line to its files."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from gmnn_scale import jobs
from gmnn_scale.baselines import limits
from gmnn_scale.baselines.methods import OPTIONAL, TITLES
from gmnn_scale.cli.compare import run
from gmnn_scale.comparison import compare, rows
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.reporting.run_folder import RunFolder
from gmnn_scale.reporting.verdict import paired_difference, summarise
from gmnn_scale.settings import read_yaml
from tests.support import QUICK, ROOT, planted, write_npz

BRIEF = QUICK | {f"{phase}.steps": 8 for phase in ("pretrain", "m_step", "e_step")}
BRIEF |= {"em.rounds": 2, "metric": "macro_f1"}
GMNN = "gmnn_with_attributes"


def flags(chosen):
    return [f"--{key}={value}" for key, value in chosen.items()]


def scores(summary):
    return {
        name: [(entry["valid"], entry["test"]) for entry in method["runs"]]
        for name, method in summary["methods"].items()
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return compare(BRIEF | {"run_dir": tmp_path_factory.mktemp("comparison")}, seeds=2)


@pytest.fixture
def copied(finished, tmp_path):
    return BRIEF | {"run_dir": shutil.copytree(finished.run_dir, tmp_path / "copy")}


def test_the_gmnn_row_is_what_fit_gives(finished, tmp_path):
    summary = json.loads((finished.run_dir / "comparison.json").read_text())
    assert summary == finished.summary
    assert list(summary["methods"]) == [name for name in TITLES if name not in OPTIONAL]
    alone = jobs.run(BRIEF | {"seed": 1, "run_dir": tmp_path, "report": False}).summary
    assert scores(summary)[GMNN][1] == (alone["valid"], alone["test"])
    tests = [test for _, test in scores(summary)[GMNN]]
    assert summary["methods"][GMNN]["mean"] == pytest.approx(np.mean(tests))
    assert summary["methods"][GMNN]["deviation"] == pytest.approx(np.std(tests, ddof=1))


def test_controls_get_every_step_of_gmnns_q_and_differ_in_nothing_else(finished):
    def differences(name):
        ours, gmnn = (read_yaml(finished.run_dir / x / "seed-1/config.yaml") for x in (name, GMNN))
        return {key: ours[key] for key in ours if ours[key] != gmnn[key] and key != "wandb.name"}

    supervised = {"em.rounds": 0, "pretrain.steps": 8 + 2 * 8}
    assert differences("supervised") == supervised
    assert differences("mlp") == supervised | {"data.ignore_edges": True}
    assert differences("self_training") == {"em.teacher": "q"}
    assert differences("gmnn_without_attributes") == {"p.use_features": False}


def test_correct_and_smooth_starts_from_the_supervised_q(finished):
    pairs = zip(
        *map(scores(finished.summary).get, ("correct_and_smooth", "supervised")), strict=True
    )
    assert all(smoothed[0] > plain[0] for smoothed, plain in pairs)


def test_a_stopped_comparison_resumes_to_the_same_scores(finished, tmp_path, monkeypatch):
    append = RunFolder.append_metrics

    def interrupt(folder, record):
        append(folder, record)
        if folder.path.parent.name == "self_training" and record["round"] == 1:
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.chdir(tmp_path)  # with no run_dir, the same settings find the same folder
    with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        patch.setattr(RunFolder, "append_metrics", interrupt)
        compare(BRIEF, seeds=1)
    (first,) = tmp_path.glob(f"runs/*/{GMNN}/seed-0/checkpoint.pt")
    written = first.stat().st_mtime_ns
    resumed = compare(BRIEF, seeds=1).summary
    assert first.stat().st_mtime_ns == written
    assert scores(resumed) == {name: pairs[:1] for name, pairs in scores(finished.summary).items()}
    assert resumed["verdict"][0].startswith("One seed cannot tell")


def test_the_command_adds_rows_to_a_finished_comparison(finished, copied, capsys):
    run([*flags(copied), "--seed", "0", "--seeds", "1", "--add", "all"])
    summary = json.loads((copied["run_dir"] / "comparison.json").read_text())
    printed, page = capsys.readouterr().out, (copied["run_dir"] / "comparison.html").read_text()
    assert list(summary["methods"]) == list(TITLES)
    assert summary["methods"][GMNN]["runs"] == finished.summary["methods"][GMNN]["runs"][:1]
    for method in summary["methods"].values():
        assert f"{100 * method['mean']:.2f}" in printed
        assert f"<td>{100 * method['mean']:.2f}</td>" in page
    assert printed.endswith("\n".join(summary["verdict"]) + "\n")
    assert page.count("<svg") == 2
    gat = read_yaml(copied["run_dir"] / "gat/seed-0/config.yaml")
    assert (gat["q.layer"], gat["q.heads"], gat["q.batch_size"]) == ("gat", 8, None)


def test_a_folder_is_not_mixed_with_other_settings_or_overwritten(copied):
    with pytest.raises(UserError, match=r"q\.lr was 0\.01 and is now 0\.5"):
        compare(copied | {"q.lr": 0.5}, seeds=3)
    (copied["run_dir"] / "comparison-plan.json").unlink()
    with pytest.raises(UserError, match=r"already holds comparison\.json"):
        compare(copied, seeds=2)


def test_recipes_race_once(tmp_path, monkeypatch):
    chosen = {key: BRIEF[key] for key in BRIEF if key.endswith(("source", "steps"))}
    chosen |= {"em.rounds": 1, "run_dir": tmp_path}
    first = compare(chosen, seeds=1).summary
    monkeypatch.delattr(jobs, "resolve")
    assert compare(chosen, seeds=1).summary == first


def test_propagation_is_left_out_where_memory_is_short(copied, monkeypatch, caplog):
    monkeypatch.setattr(rows, "available_memory", lambda: 1000)
    assert "label_propagation" not in compare(copied, seeds=1).summary["methods"]
    assert "are left out" in caplog.text


def test_without_test_labels_it_says_so_and_a_source_stays_text(tmp_path):
    path = tmp_path / "<b>graph.npz"
    source = write_npz(path, *planted(), train=range(100), valid=range(100, 200), test=[])
    result = compare(BRIEF | {"data.source": source, "run_dir": tmp_path / "out"}, seeds=1)
    assert result.summary["scored_on"] == "valid"
    assert "these are validation scores" in result.summary["verdict"][-1]
    assert "<b>graph" not in (result.run_dir / "comparison.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seeds", "0"], "at least 1"),
        (["--seeds", "many"], "invalid int"),
        (["--add", "svm"], "takes gcn, gat"),
        (["--em.rounds", "0"], "no GMNN to compare"),
        (["--q.lrr", "1"], "not a setting"),
        (["--add", "rmn"], r"600 nodes, and the small-graph baselines \(rmn\) take at most 599"),
    ],
)
def test_mistakes_are_refused_before_any_training(arguments, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_NODES", 599)
    with pytest.raises(UserError, match=message):
        run([*flags(BRIEF | {"run_dir": tmp_path / "out"}), *arguments])
    assert not (tmp_path / "out").exists()


def test_help_is_light():
    code = "from gmnn_scale.cli.compare import run; run(['--help'])"
    command = [sys.executable, "-X", "importtime", "-c", code]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--seeds" in done.stdout
    assert "numpy" not in done.stderr
    assert "torch" not in done.stderr


@settings(derandomize=True, deadline=None, max_examples=20)
@given(count=st.integers(2, 30), seed=st.integers(0, 999))
def test_the_interval_is_that_of_the_paired_t_test(count, seed):
    one, other = np.random.default_rng(seed).random((2, count))
    expected = ttest_rel(one, other).confidence_interval()
    assert paired_difference(one, other)["interval"] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([2, 2.1, 1.9], "GMNN helps on this graph"),
        ([-2, -2.1, -1.9], "GMNN does worse on this graph"),
        ([2, -1, 3], "No clear gain or loss"),
        ([0.1, 0.1, 0.1], "No clear gain or loss"),
        ([0, 0, 0], "No clear gain or loss: GMNN with attributes ties with"),
        ([5], "One seed cannot tell"),
    ],
)
def test_the_verdict_claims_only_what_the_interval_shows(gains, verdict):
    def runs(tests, valid):
        return [{"valid": valid, "test": test} for test in tests.tolist()]

    plain = np.linspace(0.6, 0.8, len(gains))  # seeds differ by more than the methods do
    methods = {"supervised": runs(plain, 0.7), GMNN: runs(plain + np.array(gains) / 100, 0.7)}
    methods |= {"mlp": runs(plain + 0.1, 0.5), "self_training": runs(plain, 0.6)}
    methods["gmnn_without_attributes"] = runs(plain, 0.9)
    first, second = summarise(methods, GMNN)["verdict"]
    assert first.startswith(verdict)
    assert "self-training is best on validation" in second
    assert ("no interval" in second) == (len(set(gains)) == 1)
    assert ("no clear difference" in second) == (gains == [2, -1, 3])
