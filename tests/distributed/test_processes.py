"""The command line under signals, deaths and launchers."""

import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import yaml

from gmnn_scale.datasets import open_source
from tests.distributed.processes import (
    SLOW,
    finish,
    flags,
    is_gone,
    ranks_of,
    start,
    wait_for_phase,
    wait_until,
)
from tests.support import QUICK, ROOT, SMALL, Run

TWO = SLOW | {"trainer.devices": 2}
ENDLESS = TWO | {"pretrain.steps": 10**7}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_signals_and_deaths_in_every_phase_change_nothing(two_rank_run, tmp_path):
    launcher = start(TWO, tmp_path)
    wait_for_phase(tmp_path, "pretrain")
    ranks_of(launcher)[1].send_signal(signal.SIGUSR1)
    log = finish(launcher, 75)
    assert "Stopped by SIGUSR1" in log
    step = log.split("checkpoint of step ")[1].split(".")[0]

    launcher = start(TWO, tmp_path, process_group=0)
    wait_for_phase(tmp_path, "m_step")
    os.killpg(launcher.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    log = finish(launcher, 130)
    assert f"at step {step}." in log
    assert "run the same command again" in log

    launcher = start(TWO, tmp_path)
    wait_for_phase(tmp_path, "e_step")
    first, second = ranks_of(launcher)
    second.kill()
    log = finish(launcher, 1)
    assert "Rank 1 was killed by SIGKILL" in log
    assert "Traceback" not in log
    assert is_gone(first)

    finish(start(TWO, tmp_path, env=os.environ | {"PL_GLOBAL_SEED": "1"}))  # as in a notebook
    resumed = Run.read(tmp_path)
    resumed.assert_same_model(two_rank_run)
    assert resumed.history == two_rank_run.history


def test_a_run_goes_on_with_another_number_of_ranks(tmp_path):
    launcher = start(TWO, tmp_path)
    wait_for_phase(tmp_path, "m_step")
    launcher.terminate()
    assert "Stopped by SIGTERM" in finish(launcher, 75)
    run = Run(tmp_path, base=SLOW)
    assert [record["step"] for record in run.records] == list(range(10, 361, 10))
    assert run.summary["test"] > 0.7
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["trainer"]["devices"] == 1


@linux_only
def test_ranks_share_the_graph_keep_to_loopback_and_end_with_their_launcher(tmp_path):
    source = "generated:nodes=20000,edges=100000,features=64"
    launcher = start(ENDLESS | {"data.source": source, "data.scaling": "standard"}, tmp_path)
    try:
        wait_for_phase(tmp_path, "pretrain")
        ranks, graph = ranks_of(launcher), open_source(source)
        addresses = [c.laddr.ip for rank in ranks for c in rank.net_connections("inet")]
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)

        scaled = []
        for rank in ranks:
            maps = rank.memory_maps()
            store = [part for part in maps if part.path.startswith(str(graph.path))]
            assert {part.path.rpartition("/")[2] for part in store} >= {
                "indices.bin",
                "features.bin",
            }
            assert not any(part.anonymous for part in store)
            assert not any(part.path.startswith("/dev/shm") and part.size > 2**16 for part in maps)
            scaled += [p for p in maps if p.size == graph.features.nbytes and p not in store]
        assert len(scaled) == 2
        assert len({part.path for part in scaled}) == 1
        assert sum(part.pss for part in scaled) <= graph.features.nbytes

        second = start(QUICK, tmp_path)
        assert "Another process is running" in finish(second, 2)
    finally:
        launcher.kill()
        launcher.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, ranks)), seconds=30)


def test_a_rank_whose_peer_never_comes_still_stops_on_a_signal(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    task = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "MASTER_PORT": str(port)}
    process = start(QUICK, tmp_path, env=os.environ | task)
    wait_until(lambda: psutil.Process(process.pid).net_connections("tcp"), pause=0.1)
    process.send_signal(signal.SIGUSR1)
    assert "Stopped by SIGUSR1" in finish(process, 75)


def test_a_mistake_on_the_ranks_is_told_once(tmp_path):
    log = finish(start(TWO | {"q.lr": 1e30}, tmp_path), 2)
    assert log.count("error: Training diverged") == 1
    assert "Traceback" not in log


@linux_only
def test_torchrun_gives_the_same_model(two_rank_run, tmp_path):
    # torchrun listens on every interface, so it gets a network that has only loopback.
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if not shutil.which("unshare") or subprocess.call([*alone, "true"]):
        pytest.skip("needs a network namespace")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    fit = ["-m", "gmnn_scale", "fit", *flags(SLOW), f"--run_dir={tmp_path}"]
    table = subprocess.check_output([*alone, *torchrun, *fit], text=True, timeout=180)
    assert table.count("Done in") == 1
    Run.read(tmp_path).assert_same_model(two_rank_run)


@linux_only
def test_threads_keep_to_the_cpus_that_the_process_may_use(tmp_path):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numba, torch
from gmnn_scale import jobs
from gmnn_scale.reporting.console import ProgressReport
ProgressReport.phase_ended = lambda *_: print(torch.get_num_threads(), numba.get_num_threads())
jobs.run({QUICK | {"run_dir": str(tmp_path), "em.rounds": 0}!r})
"""
    environment = os.environ | {"OMP_NUM_THREADS": "8", "NUMBA_NUM_THREADS": "8"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1 1\n"


def test_an_install_and_a_home_that_cannot_be_written_still_train(tmp_path):
    """Files stand where folders would be made, since permissions do not bind root."""
    package = shutil.copytree(
        ROOT / "gmnn_scale", tmp_path / "gmnn_scale", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (
        tmp_path / "home",
        *(i.with_name("__pycache__") for i in package.rglob("__init__.py")),
    ):
        blocked.touch()
    homes = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home/cache")}
    settings = QUICK | {"data.source": str(open_source(SMALL).path)}
    finish(start(settings, tmp_path / "run", cwd=tmp_path, env=os.environ | homes))
    assert Run.read(tmp_path / "run").summary["test"] > 0.6
    assert not list(tmp_path.rglob("*.nbi"))


@linux_only
def test_memory_and_open_files_stay_flat_over_50_rounds(tmp_path):
    settings = QUICK | {"data.source": "generated:nodes=20000,edges=60000,features=8,classes=40"}
    settings |= {"em.rounds": 50, "em.patience": None, "em.draw": "expectation", "p.folds": 2}
    settings |= {f"{phase}.steps": 2 for phase in ("pretrain", "m_step", "e_step")}
    settings |= {"trainer.memory_gb": 0.01, "trainer.threads": 1}
    process, open_files = start(settings, tmp_path), []
    for round_ in 5, 45:
        metrics = tmp_path / "metrics.jsonl"
        wait_until(lambda: metrics.exists() and f'"round": {round_},' in metrics.read_text())  # noqa: B023
        open_files.append(psutil.Process(process.pid).num_fds())
    finish(process)
    memory = [record["memory_gb"] for record in Run.read(tmp_path).records]
    assert len(memory) == 101
    assert min(memory[-20:]) - max(memory[10:30]) < 0.02  # one cache a round would be 0.15
    assert open_files[1] - open_files[0] < 10
