"""Starting a process per device on this machine, and watching over them.

The caller's process only waits, so this works from a notebook and leaves its state alone.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gmnn_scale import stopping
from gmnn_scale.errors import RankError, Stopped, UserError
from gmnn_scale.placement import RENDEZVOUS_FILE

JOB_FILE = "job.json"
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 10  # for rank 0 to close its files once another rank has failed


def outcome_file(folder: Path, rank: int) -> Path:
    return folder / f"outcome-{rank}.json"


def launch(arguments: dict[str, Any], count: int) -> Any:
    """Call `gmnn_scale.jobs.run` in ``count`` processes, and return rank 0's result."""
    job = {"arguments": arguments, "log_level": logging.getLogger(__package__).getEffectiveLevel()}
    with tempfile.TemporaryDirectory(prefix="gmnn-ranks-") as name:
        folder = Path(name)
        (folder / JOB_FILE).write_text(json.dumps(job), encoding="utf-8")
        processes: list[subprocess.Popen] = []
        try:
            for rank in range(count):
                processes.append(_start(folder, rank, count))
            ended = _wait(processes)
        finally:
            for process in processes:
                process.kill()
                process.communicate()
        return _result(folder, ended)


def _start(folder: Path, rank: int, count: int) -> subprocess.Popen:
    environment = os.environ | {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count)),
        RENDEZVOUS_FILE: str(folder / "rendezvous"),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-m", "gmnn_scale.worker", str(folder), str(rank)]
    # The worker inherits the mask, and lifts it once it has handlers. Its stdin is a lifeline.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    try:
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _wait(processes: list[subprocess.Popen]) -> dict[int, int]:
    """The exit status of each rank that ended by itself, earliest first."""
    ended: dict[int, int] = {}
    deadline, is_forwarded = float("inf"), False
    while 0 not in ended and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if stopping.requested() and not is_forwarded:
            is_forwarded = True
            for process in processes:
                process.terminate()  # a second Ctrl-C would not let it save
        for rank, process in enumerate(processes):
            if (status := process.poll()) is not None:
                ended.setdefault(rank, status)
        if any(ended.values()):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return ended


def _result(folder: Path, ended: dict[int, int]) -> Any:
    """Where one rank fails, the others fail for want of it, so look for the first cause."""
    files = (outcome_file(folder, rank) for rank in ended)
    outcomes = [json.loads(file.read_bytes()) for file in files if file.exists()]
    by_kind = {kind: value for outcome in reversed(outcomes) for kind, value in outcome.items()}
    if "result" in by_kind:
        return by_kind["result"]
    if "mistake" in by_kind:
        raise UserError(by_kind["mistake"])
    if "stopped" in by_kind:
        signal_number, advice = by_kind["stopped"]
        raise Stopped(stopping.requested() or signal_number, advice)
    for rank, status in ended.items():
        if not outcome_file(folder, rank).exists():
            cause = f"exited with status {status}"
            if status < 0:
                cause = f"was killed by {signal.Signals(-status).name}"
                cause += ", perhaps for want of memory" * (status == -signal.SIGKILL)
            raise RankError(f"Rank {rank} {cause}. The same command goes on from the checkpoint.")
    crashes = (outcome["crash"] for outcome in outcomes)
    raise RankError(f"A rank has crashed:\n{min(crashes)[1]}")
