"""The processes of a run, and all that they say to each other beyond DDP's gradients.

Every rank must make the same calls in the same order. A lone process has no one to talk to, so the
rest of the code is written once for any number.
"""

import atexit
import ipaddress
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gmnn_scale import stopping
from gmnn_scale.errors import Stopped, UserError
from gmnn_scale.placement import RENDEZVOUS_FILE, Placement, srun_meeting_point

T = TypeVar("T")
Part = TypeVar("Part", np.ndarray, range)

_SECONDS_FOR_LATECOMERS = 3


@dataclass(frozen=True)
class Ranks:
    placement: Placement = field(default_factory=Placement)

    @property
    def rank(self) -> int:
        return self.placement.rank

    @property
    def size(self) -> int:
        return self.placement.size

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If one meets a mistake or stops, they all do."""
        if self.size == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except (UserError, Stopped) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, UserError | Stopped):
                raise outcome
        return outcomes

    def first(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and all get its result."""
        results: list[Any] = self.each(lambda: work() if self.rank == 0 else None)
        return results[0]

    def on_this_node(self, value: T) -> list[T]:
        """The value of each rank on this machine."""
        pairs = self.each(lambda: (self.placement.node, value))
        return [other for node, other in pairs if node == self.placement.node]

    def poll(self, is_due: bool = False) -> bool:
        """Whether something is due on any rank. Raises `Stopped` if any has had a signal."""
        signal_number, due = stopping.requested(), int(is_due)
        if self.size > 1:
            signal_number, due = self.maximum(torch.tensor([signal_number, due])).tolist()
        if signal_number:
            raise Stopped(signal_number)
        return bool(due)

    def maximum(self, values: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values

    def mean(self, values: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(values)
            values /= self.size
        return values

    def own(self, parts: Sequence[Part]) -> list[Part]:
        """This rank's turns, with an empty part at the end if others have one more.

        Parts are cut without regard to the ranks, so their number changes no result.

        >>> Ranks(Placement(rank=1, devices=2)).own([range(0, 4), range(4, 8), range(8, 9)])
        [range(4, 8), range(0, 0)]
        """
        return [
            parts[index] if index < len(parts) else parts[0][:0]
            for index in range(self.rank, len(parts) + -len(parts) % self.size, self.size)
        ]

    def gathered(self, parts: Sequence[Part], own_rows: Iterable[Tensor]) -> Iterator[Tensor]:
        """The rows of all ``parts`` in order, given the rows of this rank's `own`."""
        for first, rows in zip(range(0, len(parts), self.size), own_rows, strict=True):
            self.poll()
            if self.size == 1:
                yield rows
                continue
            turn = [
                rows.contiguous()
                if rank == self.rank
                else rows.new_empty(len(part), *rows.shape[1:])
                for rank, part in enumerate(parts[first : first + self.size])
            ]
            transfers = [  # as bytes, since the back ends lack some types
                dist.broadcast(values.view(-1).view(torch.uint8), rank, async_op=True)
                for rank, values in enumerate(turn)
                if values.numel()
            ]
            for transfer in transfers:
                transfer.wait()
            yield from turn

    def share(self, parts: Sequence[Part], rows_of: Callable[[Part], Tensor]) -> Iterator[Tensor]:
        """The rows of each part, on every rank, though only one computes them."""
        return self.gathered(parts, map(rows_of, self.own(parts)))


ALONE = Ranks()


def join(placement: Placement, device: torch.device) -> Ranks:
    """Meet the other ranks. The group lasts as long as the process, for any later run."""
    if placement.size > 1 and not dist.is_initialized():
        _stoppably(lambda: _meet(placement, device))
        atexit.register(_leave)
    return Ranks(placement)


def _meet(placement: Placement, device: torch.device) -> None:
    store: dist.Store | None = None  # torchrun has its own
    is_local = placement.num_nodes == 1
    if placement.launcher == "own":
        store = dist.FileStore(os.environ[RENDEZVOUS_FILE], placement.size)
    elif placement.launcher == "srun":
        address, port = srun_meeting_point(placement)
        store, is_local = _tcp_store(address, port, placement), _is_loopback(address)
    if is_local:
        for name in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
            os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    # Flags and small values go through gloo, so that they never wait for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=placement.rank, world_size=placement.size)


def _stoppably(meet: Callable[[], None]) -> None:
    """A rank that a signal has found still preparing will never come, and torch would wait."""
    met: Future[None] = Future()

    def attempt() -> None:
        try:
            meet()
            met.set_result(None)
        except Exception as error:
            met.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    while True:
        signal_number = stopping.requested()
        if wait([met], timeout=_SECONDS_FOR_LATECOMERS).done:
            return met.result()
        if signal_number:
            raise Stopped(signal_number)


def _leave() -> None:
    if dist.is_initialized():
        # gloo's threads need the GIL to free their last tensors, and torch 2.7 holds it while it
        # waits for them to end. So they get it first.
        time.sleep(0.2)
        dist.destroy_process_group()


def _tcp_store(address: str, port: int, placement: Placement) -> dist.Store:
    """Left to itself, torch would listen on every interface, even for ranks on one machine."""
    listener = None
    if placement.rank == 0:
        try:
            listener = socket.create_server((address if _is_loopback(address) else "", port))
        except OSError as error:
            raise UserError(
                f"Rank 0 cannot listen on port {port}: {error}. Export a free one as MASTER_PORT."
            ) from error
    return dist.TCPStore(
        address,
        port,
        placement.size,
        is_master=listener is not None,
        timeout=dist.default_pg_timeout,
        master_listen_fd=listener.detach() if listener else None,
        use_libuv=torch.__version__ >= "2.13",  # in 2.7, that server cannot take our socket
    )


def _is_loopback(address: str) -> bool:
    """As written: a machine's own name may mean loopback to it, and something else to others."""
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"
