"""The shipped scripts on a real Slurm cluster, if there is one of two nodes on this machine."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from tests.distributed.processes import SLOW, flags, wait_for_phase, wait_until
from tests.support import QUICK, ROOT, SMALL, Run


def slurm(*command):
    return subprocess.check_output(command, text=True, timeout=60).strip()


@pytest.fixture
def submit(tmp_path):
    """Returns the job's id. Its output goes to ``log``, and it ends with the test."""
    if not (os.environ.get("SLURM_CONF") and shutil.which("sinfo")):
        pytest.skip("there is no Slurm cluster")
    addresses = slurm("sinfo", "--Node", "--noheader", "--format=%o").split()
    if len(addresses) < 2 or not all(address.startswith("127.") for address in addresses):
        pytest.skip("the Slurm cluster is not two nodes on loopback")
    jobs = []

    def submit(script, *arguments, options=()):
        exports = f"--export=ALL,PYTHON={sys.executable},GMNN_SLURM={ROOT / 'slurm'}"
        place = f"--chdir={tmp_path}", f"--output={tmp_path / 'log'}"
        path = str(ROOT / "slurm" / script)
        jobs.append(slurm("sbatch", "--parsable", exports, *place, *options, path, *arguments))
        return jobs[-1]

    yield submit
    subprocess.run(["scancel", "--quiet", *jobs], check=False)


def wait_for_end(job):
    def is_over():
        if "PENDING" in (states := slurm("squeue", "-h", "-j", job, "-o", "%T")):
            # Slurm holds a requeued job for a while. A start within the second of its end would
            # find its credential revoked.
            time.sleep(2)
            subprocess.run(["scontrol", "update", f"job={job}", "start=now"], capture_output=True)
        record = slurm("scontrol", "show", "job", job)
        return not states and not re.search("JobState=(PENDING|REQUEUE|COMPLETING)", record)

    wait_until(is_over, pause=0.3)
    return slurm("scontrol", "show", "job", job)


@pytest.mark.parametrize(
    ("interruption", "cause"),
    [(["scancel", "--signal=USR1"], "SIGUSR1"), (["scontrol", "requeue"], "SIG")],
    ids=["time limit", "preemption"],
)
def test_two_nodes_requeue_and_end_as_if_never_stopped(
    submit, two_rank_run, tmp_path, interruption, cause
):
    stage = f"--data.stage={tmp_path}/$SLURMD_NODENAME"
    job = submit("multi_node.sbatch", *flags(SLOW), stage, "--run_dir=run")
    wait_for_phase(tmp_path / "run", "m_step")
    slurm(*interruption, job)
    record, log = wait_for_end(job), (tmp_path / "log").read_text()
    assert "JobState=COMPLETED" in record, record + log
    assert "Restarts=1" in record
    assert f"Stopped by {cause}" in log
    assert "Resuming run at step" in log
    assert len(list(tmp_path.glob("*/gmnn-store-*/manifest.json"))) == 2
    run = Run.read(tmp_path / "run")
    run.assert_same_model(two_rank_run)
    assert run.history == two_rank_run.history


def test_a_cancelled_job_saves_and_stays_cancelled(submit, tmp_path):
    settings = flags(SLOW | {"pretrain.steps": 10**7})
    job = submit("one_node.sbatch", *settings, "--run_dir=run", options=["--ntasks-per-node=2"])
    wait_for_phase(tmp_path / "run", "pretrain")
    slurm("scancel", job)
    assert "JobState=CANCELLED" in wait_for_end(job)
    assert "has the checkpoint of step" in (tmp_path / "log").read_text()


def test_a_task_count_that_does_not_match_fails_with_the_fix(submit, tmp_path):
    assert "ExitCode=2:0" in wait_for_end(submit("multi_node.sbatch", "--trainer.devices=2"))
    assert "#SBATCH --ntasks-per-node=2" in (tmp_path / "log").read_text()


def test_a_prepared_store_serves_an_array_of_seeds(submit, tmp_path):
    preparing = submit("prepare.sbatch", "--source", SMALL, "--out", "store")
    options = ["--array=3-4", f"--dependency=afterok:{preparing}"]
    wait_for_end(
        submit("seeds.sbatch", "all", *flags(QUICK | {"data.source": "store"}), options=options)
    )
    runs = [Run.read(tmp_path / f"all/seed-{seed}") for seed in (3, 4)]
    assert [run.checkpoint["config"]["seed"] for run in runs] == [3, 4]
