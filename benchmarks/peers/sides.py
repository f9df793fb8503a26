"""Processes that take turns at the CPU."""

import json
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


class Side(ABC):
    """A process that works only during its `turn`."""

    def __init__(self, command: Sequence[Any], variant: str = "", **environment: str) -> None:
        self.variant, self.times = variant, []
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | environment,
            text=True,
        )

    @abstractmethod
    def turn(self, seconds: float) -> float:
        """Work for about that long, and return the seconds per repeat."""

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    def close(self) -> None:
        if self._process.poll() is None:
            status = Path(f"/proc/{self._process.pid}/status").read_text()
            self.peak_bytes = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            self._process.kill()
            self._process.wait()

    def _failure(self) -> RuntimeError:
        self._errors.seek(0)
        ending = f"{self._process.args} ended with status {self._process.wait()}"
        return RuntimeError(f"{ending}:\n{self._errors.read()[-2000:]}")


class Served(Side):
    """A script that calls `serving.serve`."""

    def turn(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("seconds "):
                return float(line.split()[1])
        raise self._failure()


class Fit(Side):
    """A real run, which is stopped between turns. Its times come from its metrics.jsonl."""

    def __init__(self, command: Sequence[Any], run_dir: Path, phase: str) -> None:
        super().__init__(command)
        self._metrics, self._phase = run_dir / "metrics.jsonl", phase

    def turn(self, seconds: float) -> float:
        return self._timed(seconds)[0]

    def _timed(self, seconds: float) -> tuple[float, float]:
        """A step's training time, and its time on the clock, which includes validation."""
        self._process.send_signal(signal.SIGCONT)
        records = self._records_after(len(self._records()))  # the next one spans the pause
        started, first = time.perf_counter(), len(records)
        time.sleep(seconds)
        records = self._records_after(len(self._records()))
        elapsed = time.perf_counter() - started
        self._process.send_signal(signal.SIGSTOP)
        steps = records[-1]["step"] - records[first - 1]["step"]
        return sum(record["seconds"] for record in records[first:]) / steps, elapsed / steps

    def _records(self) -> list[dict[str, Any]]:
        lines = self._metrics.read_text().split("\n")[:-1] if self._metrics.exists() else []
        return [record for record in map(json.loads, lines) if record["phase"] == self._phase]

    def _records_after(self, count: int) -> list[dict[str, Any]]:
        while len(records := self._records()) <= count:
            if self._process.poll() is not None:
                raise self._failure()
            time.sleep(0.02)
        return records


class FitByTheClock(Fit):
    def turn(self, seconds: float) -> float:
        return self._timed(seconds)[1]


def fastest(start: Callable[[str], Side], variants: Sequence[str], seconds: float) -> Side:
    """Each has a trial, alone, since two can outgrow the memory."""
    trials = {}
    for variant in variants:
        side = start(variant)
        trials[variant] = side.turn(seconds)
        if variant == variants[-1] == min(trials, key=trials.get):
            return side
        side.close()
    return start(min(trials, key=trials.get))


def alternate(ours: Side, other: Side, rounds: int, seconds: float) -> float:
    """The median over the rounds, of the other's time divided by ours."""
    for _ in range(rounds):
        for side in ours, other:
            side.times.append(side.turn(seconds))
    return statistics.median(a / b for a, b in zip(other.times, ours.times[-rounds:], strict=True))
