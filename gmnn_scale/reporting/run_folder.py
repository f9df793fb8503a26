"""The files of a run."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml

from gmnn_scale.applicable import applicable
from gmnn_scale.config import Config
from gmnn_scale.errors import UserError
from gmnn_scale.graph.atomic import flush

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.pt"
PREDICTIONS = "predictions.parquet"
REPORT = "report.html"
SUMMARY = "summary.json"  # written last, so that it marks a finished run
_FILES = SUMMARY, PREDICTIONS, METRICS, CONFIG, REPORT, "wandb/run-id"
_LOCK = ".lock"
_SCRATCH_PREFIX = ".writing-"
_SECONDS_TO_LET_GO = 3  # for the processes of a job that has just been killed


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """A scratch path that becomes ``path`` once the block has ended well."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_SCRATCH_PREFIX) as folder:
            scratch = Path(folder, path.name)
            yield scratch
            flush(scratch)
            scratch.replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from error


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    @contextlib.contextmanager
    def claimed(cls, config: Config, digest: str) -> Iterator["RunFolder"]:
        """The config's folder, or else the first for ``digest`` that is neither done nor in use."""
        with contextlib.ExitStack() as stack:
            if config.run_dir:
                path = Path(config.run_dir).expanduser()
                if not _lock(path, stack, _SECONDS_TO_LET_GO):
                    raise UserError(
                        f"Another process is running in {path}. Give each run its own --run_dir."
                    )
                _refuse_if_foreign(path)
            else:
                paths = _default_paths(config.data.source, digest)
                path = next(path for path in paths if _is_open(path) and _lock(path, stack, 0))
            for leftover in path.glob(f"{_SCRATCH_PREFIX}*"):  # of a process that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            yield cls(path)

    def open(self, config: Config, metrics_bytes: int) -> None:
        """Epochs after the checkpoint will be run again, so their lines go."""
        # Without run_dir, feeding the file back repeats the run in a new folder.
        settings = applicable(dataclasses.replace(config, run_dir=None))
        self._write(CONFIG, yaml.safe_dump(settings, sort_keys=False))
        with (self.path / METRICS).open("ab") as file:
            file.truncate(min(metrics_bytes, file.tell()))

    def append_metrics(self, record: dict[str, Any]) -> None:
        try:
            with (self.path / METRICS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise UserError(
                f"{self.path / METRICS} cannot be written: {error.strerror}."
            ) from error

    def flush_metrics(self) -> int:
        """Returns their length."""
        path = self.path / METRICS
        if not path.exists():
            return 0
        flush(path)
        return path.stat().st_size

    def read_summary(self) -> dict[str, Any] | None:
        path = self.path / SUMMARY
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except (OSError, ValueError) as error:
            raise UserError(
                f"{path} cannot be read ({error}). Remove it to get it anew."
            ) from error

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(SUMMARY, json.dumps(summary, indent=2) + "\n")

    def _write(self, name: str, text: str) -> None:
        with written_atomically(self.path / name) as scratch:
            scratch.write_text(text, encoding="utf-8")


def _lock(path: Path, stack: contextlib.ExitStack, seconds: float) -> bool:
    """Make the folder and hold it until ``stack`` closes. A run that never began leaves nothing."""
    made = [folder for folder in (path, *path.parents) if not folder.exists()]

    def tidy() -> None:
        with contextlib.suppress(OSError):
            if not (path / CHECKPOINT).exists():
                (path / _LOCK).unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()

    try:
        path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(filelock.FileLock(path / _LOCK, timeout=seconds))
    except filelock.Timeout:
        return False
    except OSError as error:
        raise UserError(
            f"The run folder cannot be made: {error}. Choose another --run_dir."
        ) from error
    stack.callback(tidy)
    return True


def _foreign_files(path: Path) -> list[str]:
    """A run writes its checkpoint first, so without one, these are someone else's."""
    names = () if (path / CHECKPOINT).exists() else _FILES
    return [name for name in names if (path / name).exists()]


def _refuse_if_foreign(path: Path) -> None:
    if names := _foreign_files(path):
        raise UserError(
            f"{path} already holds {names[0]} but no {CHECKPOINT} to go on from, and a run "
            "never overwrites anything. Choose another --run_dir."
        )


def _is_open(path: Path) -> bool:
    return not (path / SUMMARY).exists() and not _foreign_files(path)


def _default_paths(source: str, digest: str) -> Iterator[Path]:
    name = re.sub(r"[^\w-]+", "-", Path(source).stem)[:40] + f"-{digest}"
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        name += f"-task{task}"
    yield Path("runs", name)
    yield from (Path("runs", f"{name}-{count}") for count in itertools.count(2))
