"""What runs in a loader's own process: an EpochRunner, which answers one request at a time."""

import contextlib
import dataclasses
import os
import select
import signal
import socket
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from petaudio.base.units import MIB
from petaudio.errors import PetaudioError, PetaudioWarning
from petaudio.loading.config import LoaderConfig, make_schedule
from petaudio.loading.execution import channel
from petaudio.loading.execution.epochs import BatchRange, Delivery, EpochRunner, Sender
from petaudio.loading.memory.shared import Block, Pin, descriptor_of, living_inodes
from petaudio.loading.meter import resident_bytes
from petaudio.loading.stats import LoaderStats, drain_counts
from petaudio.transforms.values import Values

NUMBER_BYTES = 8
# So that the smallest budget that an error names is still enough on the next try.
_PROCESS_STEP_BYTES = 32 * MIB


class Reply(NamedTuple):
    """The answer to a request, with the `counts` since the last.

    `number` is what releases a delivery's blocks, and `buffers` are the inodes of all that may hold later ones.
    """

    value: Any
    error: BaseException | None
    warned: list[tuple[str, type[Warning]]]
    counts: LoaderStats | None
    number: int
    buffers: list[int]


class _ColumnSender:
    pin: Pin | None = None

    def send(self, columns: Mapping[str, Values], limit: Callable[[int], None]) -> Any:
        return dict(columns)


class _Server:
    def __init__(self) -> None:
        self._runner: EpochRunner | None = None
        self._sender: Sender = _ColumnSender()
        self._runs: dict[int, Generator[Delivery, None, None]] = {}
        self._held: dict[int, Any] = {}
        self._number = 0

    def start(self, config: LoaderConfig) -> None:
        schedule, estimate = make_schedule(config), config.estimate()
        if collate_fn := config.batching.collate_fn:
            from petaudio.loading.devices.transfer import (  # Only then is torch needed.
                Destination,
                Transfer,
                parse_device,
            )

            self._sender = Transfer(Destination(parse_device("cpu"), collate_fn))
        idle_bytes = -(-resident_bytes() // _PROCESS_STEP_BYTES) * _PROCESS_STEP_BYTES
        resources = dataclasses.replace(config.resources, process_bytes=idle_bytes)
        self._runner = EpochRunner(dataclasses.replace(config, resources=resources), estimate, schedule)

    def next(self, run: int, wanted: BatchRange | None) -> Delivery | None:
        assert self._runner
        if wanted:
            self._runs[run] = self._runner.deliveries(wanted, self._sender)
        return next(self._runs[run], None)

    def release(self, number: int) -> None:
        self._held.pop(number, None)
        if deliveries := self._runs.pop(~number, None):
            deliveries.close()

    def answer(self, request: bytearray, warned: list[warnings.WarningMessage]) -> tuple[bytes, list[int]]:
        value, error, descriptors = None, None, []
        try:
            name, *arguments = channel.unpack(request)
            if value := getattr(self, name)(*arguments):
                descriptors = self._lend(value)
        except Exception as raised:
            error = _portable(raised)
        heard = [warned.pop(0) for _ in range(len(warned))]
        reply = Reply(
            value,
            error,
            [(str(each.message), each.category) for each in heard],
            drain_counts(self._runner.stats) if self._runner else None,
            self._number,
            living_inodes(),
        )
        try:
            return channel.pack(reply), descriptors
        except Exception as raised:
            error = PetaudioError(f"a batch cannot leave the loader's process ({raised}); pass process=False")
            return channel.pack(reply._replace(value=None, error=error)), []

    def _lend(self, delivery: Delivery) -> list[int]:
        """Hold a delivery's shared blocks for the parent, and return their descriptors.

        The pool gives up the buffers of all but the last two batches, so only those two need be held.
        """
        self._number += 1
        self._held = {number: batch for number, batch in self._held.items() if number == self._number - 1}
        if not isinstance(self._sender, _ColumnSender):
            return []
        found = [(name, descriptor_of(column)) for name, column in delivery.batch.items()]
        if shared := dict([(name, each) for name, each in found if each is not None][: channel.MAX_DESCRIPTORS]):
            self._held[self._number] = batch = delivery.batch
            delivery.batch = batch | {name: Block(batch[name].shape, batch[name].dtype) for name in shared}
        return list(shared.values())


def _portable(error: Exception) -> Exception:
    """Make an error fit to send. Pickling keeps neither traceback nor cause, and fails for some classes."""
    note = "In the loader's process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error = channel.unpack(bytearray(channel.pack(error)))
    except Exception:
        error = PetaudioError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def serve(requests: int, releases: int, parent: int) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(kind, signal.SIG_IGN)  # A scheduler sends these to every process, for the trainer to act on.
    threading.Thread(target=_end_with, args=(parent,), name="petaudio-watch", daemon=True).start()
    server, connection = _Server(), socket.socket(fileno=requests)
    waiting = select.poll()
    for descriptor in (requests, releases):
        waiting.register(descriptor, select.POLLIN)
    with warnings.catch_warnings(record=True) as warned, contextlib.suppress(EOFError, ConnectionError):
        warnings.simplefilter("always", PetaudioWarning)
        while True:
            if releases not in dict(waiting.poll()):
                channel.send(connection, *server.answer(channel.receive(connection)[0], warned))
            elif number := os.read(releases, NUMBER_BYTES):
                server.release(int.from_bytes(number, signed=True))
            else:
                break
    os._exit(0)


def _end_with(parent: int) -> None:
    """Exit when the parent does. The socket's end is not seen while a function hangs, or a parent's fork holds it."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)
