"""An `EpochRunner` in a process of its own, whose batches arrive through shared memory."""

import contextlib
import functools
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any

import psutil

from petaudio.errors import OptionError, PetaudioError
from petaudio.loading.config import LoaderConfig
from petaudio.loading.devices.transfer import Transfer
from petaudio.loading.execution import channel
from petaudio.loading.execution.child import NUMBER_BYTES, Reply
from petaudio.loading.execution.epochs import BatchRange, Delivery
from petaudio.loading.memory.shared import Block, Mapper, Pin
from petaudio.loading.meter import resident_bytes
from petaudio.loading.stats import SEND, LoaderStats, ThreadClock, Timings, add_counts

# A new interpreter, as multiprocessing would run the trainer's script again, and a fork would copy its threads' locks.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from petaudio.loading.execution.child import serve; serve(*map(int, sys.argv[2:]))"
)
_FETCH_TIMEOUT_SECONDS = 5.0


class _Child:
    def __init__(self) -> None:
        (self.connection, theirs), (self._releases, released) = socket.socketpair(), socket.socketpair()
        self.connection.setblocking(True)
        self._releases.setblocking(False)
        self._owner, descriptors = os.getpid(), (theirs.fileno(), released.fileno())
        path = json.dumps(list(map(str, sys.path)))
        with theirs, released:
            theirs.setblocking(True)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, path, *map(str, descriptors), str(self._owner)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Out of reach of signals to the trainer's group.
            )
        self._lock, self._mapper = threading.Lock(), Mapper()
        connections = self.connection, self._releases
        self.end = weakref.finalize(self, _end, self.process, self._owner, self._mapper, *connections)

    @property
    def usable(self) -> bool:
        return self.end.alive and self._owner == os.getpid()

    def tell(self, number: int) -> None:
        """Tell the child that delivery `number` is let go of; or below 0, that the run ~number has ended."""
        _tell(self._releases, self._owner, number)

    def ask(self, request: bytes, pin: Pin | None = None) -> Reply | None:
        """Send a request, and wait for its reply. None if this side has ended the process meanwhile."""
        try:
            with self._lock:
                channel.send(self.connection, request)
                packed, descriptors = channel.receive(self.connection)
            self._map_blocks(reply := channel.unpack(packed), descriptors, pin)
        except (EOFError, OSError) as error:
            if not self.end.alive:
                return None
            self.end()
            if not isinstance(error, EOFError | ConnectionError):
                raise
            raise PetaudioError(
                f"the loader's process ended with status {self.process.returncode} (-9 is a kill, as for want of "
                "memory); to go on from the last batch, load the loader's own state_dict() and iterate again"
            ) from None
        except BaseException:  # Such as Ctrl-C, after which the next reply would be this one.
            self.end()
            raise
        return reply

    def _map_blocks(self, reply: Reply, descriptors: list[int], pin: Pin | None) -> None:
        """Map the delivery's blocks. The child hears when the last of them is let go of."""
        try:
            self._mapper.keep_only(reply.buffers)
            if descriptors:
                batch, loan = reply.value.batch, _Loan()
                weakref.finalize(loan, _tell, self._releases, self._owner, reply.number).atexit = False
                names = [name for name, column in batch.items() if isinstance(column, Block)]
                for name, descriptor in zip(names, descriptors, strict=True):
                    batch[name] = self._mapper.array(batch[name], descriptor, loan, pin)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


class _Loan:
    pass


def _tell(releases: socket.socket, owner: int, number: int) -> None:
    with contextlib.suppress(OSError):
        if os.getpid() == owner:
            releases.send(number.to_bytes(NUMBER_BYTES, signed=True))


def _end(process: subprocess.Popen, owner: int, mapper: Mapper, *connections: socket.socket) -> None:
    mapper.keep_only(())
    if os.getpid() == owner:
        process.kill()
        process.wait()
    for connection in connections:
        connection.close()


class ProcessRunner:
    """A runner in a child process. The position is kept on this side, so the child can be replaced at any moment."""

    def __init__(self, config: LoaderConfig) -> None:
        try:
            self._start = channel.pack(("start", config))
        except Exception as error:
            raise OptionError(
                f"process=True sends the spec and collate_fn to another process, and they cannot be pickled ({error}); "
                "make what they hold inside the function, or pass process=False"
            ) from error
        self._collated = bool(config.batching.collate_fn)
        self._lock, self._runs = threading.Lock(), itertools.count()
        self._child: _Child | None = None
        self.stats = LoaderStats(config.resources.budget_bytes, 0)
        self._running()

    def deliveries(self, wanted: BatchRange, transfer: Transfer) -> Generator[Delivery, None, None]:
        """Yield the wanted batches.

        Where one is copied on this side, a thread does that while the caller has the batch before.
        """
        run, child, ahead = next(self._runs), None, None
        try:
            while wanted.start.epoch < wanted.stop:
                if not (child and child.usable):
                    child = self._running()
                    reply = self._fetch(child, run, wanted, transfer)
                else:
                    reply = ahead.result() if ahead else self._fetch(child, run, None, transfer)
                ahead = None
                if not reply:
                    continue
                if not (delivery := self._handle_reply(reply)):
                    return
                wanted = wanted._replace(start=delivery.reached)
                if (self._collated or transfer.copies) and wanted.start.epoch < wanted.stop:
                    ahead = _in_thread(functools.partial(self._fetch, child, run, None, transfer))
                yield delivery
        except KeyboardInterrupt:
            self.close()
            raise
        finally:
            if child and child.usable and ahead and not futures.wait([ahead], _FETCH_TIMEOUT_SECONDS).done:
                child.end()
            if child:  # Told on the side: the garbage collector may close an iterator during another's request.
                child.tell(~run)

    def resident_elsewhere(self) -> int:
        with contextlib.suppress(psutil.Error):
            return resident_bytes(child.process.pid) if (child := self._child) and child.usable else 0
        return 0

    def close(self) -> None:
        if self._child:
            self._child.end()

    def _running(self) -> _Child:
        with self._lock:
            while not (self._child and self._child.usable):
                self._child = _Child()
                try:
                    if reply := self._child.ask(self._start):
                        self._handle_reply(reply)
                except BaseException:
                    self.close()
                    raise
            return self._child

    def _fetch(self, child: _Child, run: int, wanted: BatchRange | None, transfer: Transfer) -> Reply | None:
        reply = child.ask(channel.pack(("next", run, wanted)), transfer.pin)
        if reply and reply.counts and (delivery := reply.value):
            timings, clock, started = Timings(), ThreadClock(), time.perf_counter()
            delivery.batch = (transfer.place if self._collated else transfer.send)(delivery.take())
            timings.stages[SEND] = time.perf_counter() - started
            clock.add_to(timings)
            timings.add_to(reply.counts)
        return reply

    def _handle_reply(self, reply: Reply) -> Any:
        if reply.counts:
            self.stats.workers, self.stats.budget_limited = reply.counts.workers, reply.counts.budget_limited
            add_counts(self.stats, reply.counts)
        for message, category in reply.warned:
            warnings.warn(message, category, stacklevel=2)
        if reply.error:
            raise reply.error
        return reply.value


def _in_thread(fetch: Callable[[], Reply | None]) -> "futures.Future[Reply | None]":
    future: futures.Future[Reply | None] = futures.Future()

    def run() -> None:
        try:
            future.set_result(fetch())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="petaudio-fetch", daemon=True).start()
    return future
