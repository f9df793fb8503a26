"""The main program of each process that `gmnn_scale.launch` starts."""

import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from gmnn_scale import stopping
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.launch import JOB_FILE, outcome_file
from gmnn_scale.process import configure_before_torch
from gmnn_scale.progress import logging_to_stderr


def main(folder: Path, rank: int) -> int:
    configure_before_torch()
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    job = json.loads((folder / JOB_FILE).read_bytes())
    with stopping.when_ready(), logging_to_stderr(job["log_level"] if rank == 0 else logging.ERROR):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping.SIGNALS)
        outcome = _outcome(job["arguments"])
        outcome_file(folder, rank).write_text(json.dumps(outcome), encoding="utf-8")
        signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    return int("result" not in outcome)


def _outcome(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        from gmnn_scale import jobs

        result = jobs.run(**arguments)
        return {"result": [str(result.run_dir), result.summary]}
    except UserError as error:
        return {"mistake": str(error)}
    except Stopped as stop:
        return {"stopped": stop.args}
    except (Exception, KeyboardInterrupt):
        return {"crash": [time.time(), traceback.format_exc()]}


def _exit_with_launcher() -> None:
    """The launcher never writes, so the read ends when it does, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    status = main(Path(sys.argv[1]), int(sys.argv[2]))
    gc.freeze()
    sys.exit(status)
