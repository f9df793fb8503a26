"""Signs of life from long loops, and where the time goes."""

import collections
import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15
T = TypeVar("T")


def time_left(started: float, done: int, left: int) -> datetime.timedelta:
    return datetime.timedelta(seconds=round((time.monotonic() - started) / done * left))


class Progress:
    """A line in the log now and then, for work that goes from ``start`` to ``total``."""

    def __init__(self, title: str, total: int, start: int = 0) -> None:
        self._title, self._total, self._start = title, total, start
        self._started = self._last_line = time.monotonic()

    def reach(self, done: int) -> None:
        if done > self._start and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line, total = time.monotonic(), max(self._total, done)
            left = time_left(self._started, done - self._start, total - done)
            log.info("%s: %d%%, %s left", self._title, 100 * done // total, left)


def reported(parts: Sequence[T], title: str) -> Iterator[T]:
    progress = Progress(title, len(parts))
    for done, part in enumerate(parts):
        progress.reach(done)
        yield part


class Clock:
    """Seconds by part of a run. A part's time leaves out the parts inside it."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._current, self._since = "start-up", time.perf_counter()

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def read(self) -> dict[str, float]:
        self._switch(self._current)
        return dict(self._seconds)

    def add(self, earlier: dict[str, float]) -> None:
        for name, seconds in earlier.items():
            self._seconds[name] += seconds

    def _switch(self, name: str) -> str:
        now, ended = time.perf_counter(), self._current
        self._seconds[ended] += now - self._since
        self._current, self._since = name, now
        return ended


class _StderrHandler(logging.Handler):
    """Looks ``sys.stderr`` up each time, since the progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@contextlib.contextmanager
def logging_to_stderr(level: int) -> Iterator[None]:
    """Inside another such block, the outer one decides."""
    package, handler = logging.getLogger(__package__), _StderrHandler()
    if any(isinstance(other, _StderrHandler) for other in package.handlers):
        yield
        return
    previous = package.level
    if any(type(other) is logging.StreamHandler for other in logging.root.handlers):
        handler.setLevel(logging.CRITICAL)  # the caller's own handler prints each line already
    package.addHandler(handler)
    package.setLevel(level)
    try:
        yield
    finally:
        package.setLevel(previous)
        package.removeHandler(handler)
