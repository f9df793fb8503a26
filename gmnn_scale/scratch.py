"""Tables with a row per node: in memory within a budget, and beyond it in temporary files."""

import contextlib
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import torch
from torch import Tensor

from gmnn_scale.errors import UserError
from gmnn_scale.process import release_freed_memory
from gmnn_scale.ranks import Ranks
from gmnn_scale.resources import gigabytes

VALUES_AT_ONCE = 2**23
_LARGE_BYTES = 2**27
# A table that is read in order loses little on disk, so it may take only this part of the budget.
SEQUENTIAL_SHARE = 1 / 8


def row_chunks(num_rows: int, width: int) -> list[slice]:
    """Consecutive slices of a bounded number of values. No rows give one empty slice."""
    step = max(1, VALUES_AT_ONCE // width)
    return [slice(start, min(start + step, num_rows)) for start in range(0, num_rows or 1, step)]


class Scratch:
    """Keeps the CPU tables that are alive at once within ``budget`` bytes of private memory."""

    def __init__(self, budget: float = math.inf) -> None:
        self.budget, self.held = budget, 0

    def zeros(self, num_rows: int, like: Tensor, *, sequential: bool = False) -> Tensor:
        """A table of rows like those of ``like``."""
        shape = (num_rows, *like.shape[1:])
        size = math.prod(shape) * like.element_size()
        if like.device.type != "cpu" or not size:
            return like.new_zeros(shape)
        if size > _LARGE_BYTES:  # or the buffers of training's steps would lie idle beside it
            release_freed_memory()
        if self.held + size > self.budget or (sequential and size > SEQUENTIAL_SHARE * self.budget):
            memory = _on_disk(size)
        else:
            memory = np.zeros(size, np.uint8)
            self.held += size
            weakref.finalize(memory, self._release, size)
        return torch.from_numpy(memory).view(like.dtype).view(shape)

    def collect(
        self,
        num_rows: int,
        chunks: Iterable[tuple[Tensor | slice, Tensor]],
        *,
        sequential: bool = False,
    ) -> Tensor:
        """A table from (rising row numbers, their values); rows that no chunk names are zero."""
        table = None
        for rows, values in chunks:
            if len(values) == num_rows:
                return values
            if table is None:
                table = self.zeros(num_rows, values, sequential=sequential)
            if isinstance(rows, Tensor) and rows.is_cpu and len(rows):
                first, last = int(rows[0]), int(rows[-1])
                rows = slice(first, last + 1) if last - first < len(rows) else rows  # much faster
            if isinstance(rows, slice):
                table[rows] = values
            else:
                table.index_copy_(0, rows, values)
        assert table is not None
        return table

    def stack(self, num_rows: int, parts: Iterable[Tensor], *, sequential: bool = False) -> Tensor:
        """A table from consecutive rows."""

        def chunks() -> Iterator[tuple[slice, Tensor]]:
            end = 0
            for part in parts:
                end += len(part)
                yield slice(end - len(part), end), part

        return self.collect(num_rows, chunks(), sequential=sequential)

    def tabulate(self, num_rows: int, width: int, rows_of: Callable[[slice], Tensor]) -> Tensor:
        """A table computed a few rows at a time, each of which takes ``width`` values to make."""
        chunks = ((rows, rows_of(rows)) for rows in row_chunks(num_rows, width))
        return self.collect(num_rows, chunks)

    def _release(self, size: int) -> None:
        self.held -= size


class SharedScratch(Scratch):
    """Tabulates into one file that all ranks on a machine fill and map."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    def tabulate(self, num_rows: int, width: int, rows_of: Callable[[slice], Tensor]) -> Tensor:
        like, placement = rows_of(slice(0, 1)), self._ranks.placement
        size = num_rows * like.numel() * like.element_size()
        with _temporary_file(size if placement.local_rank == 0 else 1) as file:
            _, name = min(self._ranks.on_this_node((placement.local_rank, file.name)))
            memory = np.memmap(name, np.uint8, "r+", shape=size)
            self._ranks.each(lambda: None)  # all have it open, so its name can go
        table = torch.from_numpy(memory).view(like.dtype).view(num_rows, *like.shape[1:])
        for rows in row_chunks(num_rows, width)[placement.local_rank :: placement.devices]:
            table[rows] = rows_of(rows)
        self._ranks.each(lambda: None)
        return table


def _on_disk(size: int) -> np.ndarray:
    """The file loses its name at once, so it goes with its last reader, even one that is killed."""
    with _temporary_file(size) as file:
        return np.memmap(file, np.uint8, "r+", shape=size)


@contextlib.contextmanager
def _temporary_file(size: int) -> Iterator[IO[bytes]]:
    try:
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(size)
            # Writing to a map kills the process on a full disk, so the space is claimed first.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            yield file
    except OSError as error:
        raise UserError(
            f"A table of {gigabytes(size)} cannot be written to {tempfile.gettempdir()}: "
            f"{error.strerror}. Point TMPDIR at a larger disk, or raise --trainer.memory_gb."
        ) from error
