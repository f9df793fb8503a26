"""Folders that appear whole or not at all, written by one process at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PARTIAL_SUFFIX = ".gmnn-partial"
LOCK_SUFFIX = ".gmnn-lock"


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """An empty folder beside `target`, held under a lock, and removed unless it is published.

    Another process may have written `target` while this one waited, so look again inside.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_dead_drafts(target.parent)
    draft = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    with FileLock(draft.with_suffix(LOCK_SUFFIX)):
        shutil.rmtree(draft, ignore_errors=True)  # its writer may have died during the wait
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def publish(draft: Path, target: Path) -> None:
    """Flush the draft and give it its name. The rename fails if `target` holds anything."""
    for path in (*draft.rglob("*"), draft):
        flush(path)
    draft.rename(target)
    flush(target.parent)


def is_vacant(target: Path) -> bool:
    return not target.exists() or (target.is_dir() and not any(target.iterdir()))


def _remove_dead_drafts(parent: Path) -> None:
    for draft in parent.glob(f".*{PARTIAL_SUFFIX}"):
        # A live writer holds its lock (Timeout is an OSError); another user's lock may not open.
        with suppress(OSError), FileLock(draft.with_suffix(LOCK_SUFFIX), timeout=0):
            shutil.rmtree(draft)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
