import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from gmnn_scale.cli import main
from gmnn_scale.settings import build_config, read_yaml
from tests.support import QUICK, ROOT, SMALL, planted, write_npz

PRESETS = sorted(path for path in ROOT.glob("configs/**/*.yaml") if path.parent.name != "sweeps")
PRESETS = [path for path in PRESETS if "task" not in read_yaml(path)]  # tests/tasks has those
FLAGS = [f"--{key}={value}" for key, value in QUICK.items()]
COMMAND = [sys.executable, "-m", "gmnn_scale"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(capsys, *arguments):
    """The message of a command that must fail with status 2 and touch nothing."""
    before = files()
    capsys.readouterr()
    assert main(arguments) == 2
    assert files() == before
    return capsys.readouterr().err.partition("error: ")[2]


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("fit", "--q.fanout FANOUT Neighbours sampled per node"),
        ("prepare", "Such as %d/%m/%Y,"),
        ("predict", "Such as %d/%m/%Y,"),
        ("compare", "gcn, gat"),
        ("dashboard", "contacts W&B"),
    ],
)
def test_help_describes_the_options_without_importing_torch(command, phrase):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert phrase in " ".join(result.stdout.split())
    assert "<" not in result.stdout  # as in the repr of a Python object
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "jsonargparse" in imported
    assert not imported & {"torch", "numpy", "numba"}


def test_a_log_file_gets_plain_lines_and_the_closing_table():
    result = subprocess.run([*COMMAND, "fit", *FLAGS], capture_output=True, text=True, check=True)
    assert "\x1b" not in result.stdout + result.stderr
    assert len(result.stderr.splitlines()) <= 6
    assert "round 1, E-step (q): 20 steps" in result.stderr
    (folder,) = Path("runs").iterdir()
    stages = json.loads((folder / "summary.json").read_text())["stages"]
    for name, stage in ("pretrained q", "pretrain"), ("final q", "q"), ("p", "p"):
        row = f"{name} {100 * stages[stage]['valid']:.2f} {100 * stages[stage]['test']:.2f}"
        assert row in " ".join(result.stdout.split())


def test_a_terminal_gets_a_bar_with_time_left():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*COMMAND, "fit", *FLAGS], stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux reports that the other end has closed
            pass
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert " left" in shown.decode()


def test_flags_win_over_files_and_later_files_over_earlier():
    Path("a.yaml").write_text(yaml.safe_dump(QUICK | {"seed": 1, "q.lr": 0.5}))
    Path("b.yaml").write_text("q: {lr: 1e-3}\nem:\n  rounds: 0\n")
    flags = ["--seed", "7", "--pretrain.epochs", "20", "--run_dir", "out"]
    assert main(["fit", *flags, "--config", "a.yaml", "--config", "b.yaml"]) == 0
    saved = yaml.safe_load(Path("out/config.yaml").read_text())
    assert (saved["seed"], saved["q"]["lr"], saved["q"]["width"]) == (7, 0.001, 16)
    assert len(Path("out/metrics.jsonl").read_text().splitlines()) == 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--data.source", "missing.npz"], "does not exist"),
        (["--q.widht", "3"], "Did you mean q.width?"),
        (["--q.lr", "fast"], "q.lr"),
        (["--q.lr", "null"], "q.lr"),
        (["--q.lr", "-1"], "above 0"),
        (["--q.dropout", "1"], "below 1"),
        (["--q.fanout", "[5, 5, 5]"], "length 3, but q.depth is 2"),
        (["--q.fanout", "[5, 0]"], "at least 1"),
        (["--p.fanout", "[]"], "at least 1"),
        (["--q.width", "10000000"], "of memory"),
        (["--recipe", "auto", "--m_step.steps", "null", "--m_step.epochs", "null"], "no budget"),
        (["--q.layer", "gnc"], "one of gcn"),
        (["--p.layer", "no_such.Conv"], "cannot be imported"),
        (["--q.layer", "gat", "--q.heads", "3"], "do not divide"),
        (["--pretrain.steps", "null", "--pretrain.epochs", "null"], "no budget"),
        (["--data.split", "4"], "split"),
        (["--metric", "auc"], "roc_auc"),
        (["stray"], "stray"),
        (["--dry_run"], "for a switch, true"),
    ],
)
def test_a_bad_setting_gets_one_short_message(capsys, arguments, cause):
    message = refusal(capsys, "fit", *FLAGS, *arguments)
    assert cause in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("q:\n  widht: 3", "q.widht is not a setting"),
        ("q: 3", "q is not a setting"),
        ("q: {depth: 2.5}", "q.depth"),
        ("seed:", "seed is empty"),
        ("- seed", "key: value"),
        ("q: [", "cannot be read"),
        ("seed: !!python/object/apply:os.getpid []", "cannot be read"),
    ],
)
def test_a_bad_config_file_is_named(capsys, content, cause):
    Path("bad.yaml").write_text(content)
    message = refusal(capsys, "fit", "--config", "bad.yaml")
    assert "bad.yaml" in message
    assert cause in message


@pytest.mark.parametrize("fault", ["edge", "train", "one class", "overlap", "truncated"])
def test_a_bad_graph_gets_one_short_message(capsys, fault):
    edges, features, labels = planted()
    train, valid, test = np.arange(80), np.arange(80, 200), np.arange(200, 400)
    edges[0, 0] = 400 if fault == "edge" else 0
    train = {"train": train[:0], "one class": train[:1], "overlap": valid}.get(fault, train)
    path = Path(write_npz("graph.npz", edges, features, labels, train, valid, test))
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-500])
    message = refusal(capsys, "fit", "--data.source", "graph.npz", "--run_dir", "out")
    causes = {"edge": "400", "one class": "two classes", "truncated": "graph.npz"}
    assert causes.get(fault, "train") in message
    assert message.count("\n") == 1


def test_nothing_is_overwritten(capsys):
    assert main(["fit", *FLAGS, "--run_dir", "out"]) == 0
    finished = files()
    assert main(["fit", *FLAGS, "--run_dir", "out"]) == 0
    assert files() == finished
    assert "seed was 0" in refusal(capsys, "fit", *FLAGS, "--run_dir", "out", "--seed=1")
    Path("config.yaml").write_text("seed: 1")
    assert "already holds" in refusal(capsys, "fit", *FLAGS, "--run_dir", ".")
    assert "cannot be made" in refusal(capsys, "fit", *FLAGS, "--run_dir", "out/summary.json/x")
    predict = ["predict", "--run_dir", "out", "--out"]
    assert "does not exist yet" in refusal(capsys, *predict, "out/predictions.parquet")


def test_a_prepared_store_trains_and_predicts_from_another_folder(monkeypatch):
    assert main(["prepare", "--source", SMALL, "--out", "store"]) == 0
    assert main(["fit", *FLAGS, "--data.source", "store", "--run_dir", "out"]) == 0
    monkeypatch.chdir("out")
    assert main(["predict", "--run_dir", ".", "--out", "again.parquet"]) == 0
    assert Path("again.parquet").read_bytes() == Path("predictions.parquet").read_bytes()


def test_a_checkpoint_that_cannot_be_trusted_is_refused(capsys):
    assert main(["fit", *FLAGS, "--run_dir", "out"]) == 0
    path, predict = Path("out/checkpoint.pt"), ["predict", "--run_dir", "out", "--out", "a.parquet"]
    whole, content = path.read_bytes(), torch.load(path, weights_only=True)
    foreign = content["config"] | {"q": content["config"]["q"] | {"layer": "colorsys.Conv"}}
    sys.modules.pop("colorsys", None)
    for change, cause in [
        ({"format_version": 99}, "version 99"),
        ({"graph": content["graph"] | {"fingerprint": "other"}}, "has changed"),
        ({"config": foreign}, "imports nothing"),
        ({"selected": Path("an object")}, "damaged"),
    ]:
        torch.save(content | change, path)
        assert cause in refusal(capsys, *predict)
    assert "colorsys" not in sys.modules
    path.write_bytes(whole[: len(whole) // 2])
    assert "damaged" in refusal(capsys, *predict)


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_preset_trains(preset):
    budgets = [f"--{phase}.steps=2" for phase in ("pretrain", "m_step", "e_step")]
    flags = [f"--data.source={SMALL}", "--run_dir=out", "--trainer.accelerator=cpu", *budgets]
    assert main(["fit", "--config", str(preset), *flags]) == 0
    saved, expected = (build_config(read_yaml(path)) for path in (Path("out/config.yaml"), preset))
    assert (saved.q, saved.p, saved.em) == (expected.q, expected.p, expected.em)


@pytest.mark.parametrize("source", ["ogbn-papers100M", "generated:products", SMALL])
def test_a_dry_run_prints_the_plan_and_writes_nothing(capsys, source):
    assert main(["fit", "--data.source", source, "--data.root", ".", "--dry_run", "true"]) == 0
    assert not files()
    plan = capsys.readouterr().out
    for part in "each E-step", "private memory", "mapped memory", "temporary files", "--mem=":
        assert part in plan


def test_em_really_helps_in_the_demo():
    assert main(["fit", "--config", str(ROOT / "configs/demo.yaml"), "--run_dir=out"]) == 0
    stages = json.loads(Path("out/summary.json").read_text())["stages"]
    assert stages["q"]["test"] > stages["pretrain"]["test"] + 0.03


def test_the_papers_cora_run(real_data):
    preset = str(ROOT / "configs/paper/cora.yaml")
    assert main(["fit", "--config", preset, f"--data.root={real_data}", "--run_dir=out"]) == 0
    stages = json.loads(Path("out/summary.json").read_text())["stages"]
    assert stages["q"]["test"] > 0.81
    assert stages["q"]["valid"] > stages["pretrain"]["valid"]


def test_a_preset_is_found_by_name_unless_a_file_has_that_name(capsys):
    expected = read_yaml(ROOT / "configs/paper/cora.yaml")
    assert read_yaml(Path("paper/cora")) == read_yaml(Path("configs/paper/cora.yaml")) == expected
    Path("demo").write_text("seed: 4")
    assert read_yaml(Path("demo")) == {"seed": 4}
    assert "paper/cora" in refusal(capsys, "fit", "--config", "paper/kora")
