"""The tracker alone, with the real W&B client: offline, or online against a mock on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from gmnn_scale.cli import dashboard
from gmnn_scale.config import Config, WandbConfig
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.reporting.tracking import Tracker, check_wandb
from tests.reporting.folders import OfflineRun, made_up_records, made_up_run, write_records
from tests.reporting.mock_wandb import ENTITY

RECORDS = made_up_records()
STEPS = [record["step"] for record in RECORDS]

pytestmark = pytest.mark.usefixtures("fresh_wandb")


@pytest.fixture(scope="module")
def graph(make_graph):
    return make_graph([], 90)


def attempt(folder, graph, start=0, stop=None, mode="offline", during=None, **settings):
    """Goes on from a checkpoint at epoch ``start``, and fails at ``stop`` or else finishes."""
    write_records(folder, RECORDS[:start])
    with Tracker(Config(wandb=WandbConfig(mode=mode, **settings)), folder) as tracker:
        if during:
            during()
        for record in RECORDS[start:stop]:
            tracker.epoch_ended(record)
        if stop is not None:
            raise InterruptedError
        tracker.finished(made_up_run(folder, graph, RECORDS), graph)


def failed_attempt(*arguments, **options):
    with pytest.raises(InterruptedError):
        attempt(*arguments, **options)


def helpers():
    return [child for child in psutil.Process().children(True) if "wandb" in child.name()]


def test_an_offline_run_holds_the_config_the_curves_and_the_results(tmp_path, graph):
    (tmp_path / "checkpoint.pt").write_bytes(b"weights")
    attempt(tmp_path, graph, project="mine", group="seeds", log_model=True)
    run = OfflineRun(tmp_path)

    assert (run.run.project, run.run.run_group) == ("mine", "seeds")
    assert run.run.display_name == tmp_path.name
    assert run.config["q.lr"] == Config().q.lr
    assert (run.axes["q/*"], run.axes["em/*"]) == ("step", "round")
    *epochs, final = run.history
    for row, record in zip(epochs, RECORDS, strict=True):
        network = "p" if record["phase"] == "m_step" else "q"
        assert (row["step"], row["round"]) == (record["step"], record["round"])
        assert (row[f"{network}/valid"], row[f"{network}/loss"]) == (
            record["valid"],
            record["loss"],
        )
        assert row.get("em/label_churn") == record.get("label_churn")
    assert (final["result/test"], final["time/training"]) == (0.75, 6.0)
    assert [row["round"] for row in run.table("rounds")] == [0, 1, 2]
    assert sum(row["nPredictions"] for row in run.table("confusion_table")) == 30
    (model,) = (artifact for artifact in run.all("artifact") if artifact.type == "model")
    assert model.manifest.contents[0].local_path == str(tmp_path / "checkpoint.pt")
    assert run.all("exit")[0].exit_code == 0


def test_restarts_leave_one_offline_run_that_one_command_syncs(tmp_path, graph, server):
    failed_attempt(tmp_path, graph, stop=9)
    first = OfflineRun(tmp_path)
    assert first.all("exit")[0].exit_code == 1
    os.truncate(next(first.folder.glob("*.wandb")), 100)  # as if killed before W&B had flushed
    failed_attempt(tmp_path, graph, start=6, stop=15)
    attempt(tmp_path, graph, start=12)
    assert OfflineRun(tmp_path).run.run_id == first.run.run_id
    assert "model" not in {artifact.type for artifact in OfflineRun(tmp_path).all("artifact")}
    assert not server.requests

    command = [sys.executable, "-m", "wandb", "sync", tmp_path / "wandb/latest-run"]
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    subprocess.run(command, check=True, env=environment, cwd=tmp_path, timeout=60)
    assert list(server.histories) == [first.run.run_id]
    assert [row.get("step") for row in server.histories[first.run.run_id]] == [*STEPS, None]


def test_online_restarts_add_only_what_the_server_lacks(tmp_path, graph, server):
    failed_attempt(tmp_path, graph, stop=9, mode="online")
    failed_attempt(tmp_path, graph, start=6, stop=7, mode="online")  # the server is ahead
    failed_attempt(tmp_path, graph, start=6, stop=15, mode="online")
    (history,) = server.histories.values()
    del history[10:]  # the server is behind
    attempt(tmp_path, graph, start=12, mode="online")
    attempt(tmp_path, graph, start=len(RECORDS), mode="online")  # killed just before its end
    assert list(server.histories.values()) == [history]
    assert [row.get("step") for row in history] == [*STEPS, None]


@pytest.mark.parametrize("error", [Stopped(signal.SIGTERM), ZeroDivisionError()])
def test_only_a_stopped_run_is_marked_as_preempted(tmp_path, server, error):
    write_records(tmp_path, RECORDS)
    with pytest.raises(type(error)), Tracker(Config(wandb=WandbConfig("online")), tmp_path):
        raise error
    assert len(server.preempted) == isinstance(error, Stopped)


def test_offline_nothing_is_sent_or_surveyed(tmp_path, graph, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")

    def look():
        (helper,) = helpers()
        assert "--no-observability" in helper.cmdline()
        assert not helper.net_connections("inet")

    attempt(tmp_path, graph, during=look)
    assert not server.requests
    assert not OfflineRun(tmp_path).all("stats")


@pytest.mark.parametrize("value", [None, "true"])
def test_the_callers_environment_comes_back(tmp_path, graph, monkeypatch, value):
    if value:
        monkeypatch.setenv("WANDB_ERROR_REPORTING", value)
    attempt(tmp_path, graph)
    assert os.environ.get("WANDB_ERROR_REPORTING") == value
    assert "WANDB_DATA_DIR" not in os.environ


def test_the_callers_own_run_is_left_alone(tmp_path, graph, server):
    import wandb

    (tmp_path / "ours").mkdir()
    with wandb.init(dir=tmp_path, mode="offline") as theirs:
        attempt(tmp_path / "ours", graph)
        theirs.log({"theirs": 1})
    assert [row["theirs"] for row in OfflineRun(tmp_path).history] == [1]
    assert len(OfflineRun(tmp_path / "ours").history) == len(RECORDS) + 1


def test_training_outlives_wandbs_helper(tmp_path, graph, caplog):
    def kill():
        (helper,) = helpers()
        helper.kill()

    attempt(tmp_path, graph, during=kill)
    assert caplog.text.count("W&B failed") == 1
    with contextlib.suppress(Exception):  # it finds the helper gone
        sys.modules["wandb"].teardown()


def test_a_run_that_the_server_does_not_take_is_logged_offline(tmp_path, graph, server, caplog):
    server.graphql = lambda query, values: None
    attempt(tmp_path, graph, mode="online")
    assert "logged offline instead" in caplog.text
    assert [row.get("step") for row in OfflineRun(tmp_path).history] == [*STEPS, None]


def test_training_outlives_a_run_that_cannot_start(tmp_path, graph, caplog):
    (tmp_path / "wandb").write_text("the user's")
    attempt(tmp_path, graph)
    assert caplog.text.count("W&B failed") == 1
    assert (tmp_path / "wandb").read_text() == "the user's"


def test_disabled_tracking_imports_and_writes_nothing(tmp_path):
    program = """
import sys, pathlib
from gmnn_scale.config import Config
from gmnn_scale.reporting.tracking import Tracker, check_wandb
check_wandb(Config().wandb)
with Tracker(Config(), pathlib.Path(sys.argv[1])) as tracker:
    tracker.epoch_ended({})
    tracker.finished({}, None)
assert not {"wandb", "torch", "numpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("key", "message"), [(None, "no W&B API key"), ("short", "cannot log in")])
def test_online_mode_and_the_dashboard_need_a_key(server, monkeypatch, key, message):
    monkeypatch.setenv("WANDB_API_KEY", key) if key else monkeypatch.delenv("WANDB_API_KEY")
    check_wandb(WandbConfig(mode="offline"))
    with pytest.raises(UserError, match=f"{message}.*wandb login.*--wandb.mode offline"):
        check_wandb(WandbConfig(mode="online"))
    with pytest.raises(UserError, match=message):
        dashboard.run([])
    assert not server.requests


def test_a_key_from_wandb_login_is_found_without_a_request(server, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    host = server.url.removeprefix("http://")
    (tmp_path / "netrc").write_text(f"machine {host} login user password {'0' * 40}")
    check_wandb(WandbConfig(mode="online"))
    assert not server.requests


def test_a_project_name_that_wandb_would_refuse_is_refused_first():
    with pytest.raises(UserError, match=r"--wandb\.entity"):
        check_wandb(WandbConfig(mode="offline", project="team/project"))


def test_the_dashboard_saves_a_new_view(server, capsys):
    dashboard.run(["--wandb.project", "mine"])
    (view,) = server.views
    assert (view["entityName"], view["projectName"], view.get("id")) == (ENTITY, "mine", None)
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    assert [section["name"] for section in sections] == ["EM progress", "Label cache", "Speed"]
    assert f"{server.url}/{ENTITY}/mine?" in capsys.readouterr().out


def test_a_view_that_the_server_refuses_is_one_message(server, monkeypatch):
    answer = server.graphql
    monkeypatch.setattr(
        server, "graphql", lambda query, values: "upsertView" not in query and answer(query, values)
    )
    with pytest.raises(UserError, match="did not save the view"):
        dashboard.run([])
