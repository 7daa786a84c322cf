"""The threads: one reads rows and takes leases in delivery order, so none can deadlock; the others transform."""

import atexit
import collections
import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator

from petaudio.errors import PetaudioWarning
from petaudio.loading.bottleneck import READ
from petaudio.loading.execution.rows import RowStream, StoppedError
from petaudio.loading.execution.task import SharedUnit, Work
from petaudio.loading.memory.buffers import BufferPool
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import Timings
from petaudio.storage.waiting import taking_turns

_JOIN_SECONDS = 5.0
_EXIT_SECONDS = 60.0
_RECHECK_SECONDS = 0.1
_RUNNING: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()
# Given the number of a dataset, and a way to tell that the pipeline has stopped.
OpenRows = Callable[[int, Callable[[], bool]], RowStream]


class Pipeline:
    def __init__(
        self,
        jobs: Iterator[Job],
        open_rows: OpenRows,
        work: Work,
        pool: BufferPool,
        workers: int,
        waiting: int = 0,
    ) -> None:
        """`workers` threads compute at a time, while up to `waiting` more wait on the network."""
        self._turns = threading.Semaphore(workers)
        self._pool, self._stop = pool, threading.Event()
        self._tasks: queue.SimpleQueue[tuple[SharedUnit, int] | None] = queue.SimpleQueue()
        self._ready: queue.SimpleQueue[SharedUnit | BaseException | None] = queue.SimpleQueue()
        self._undelivered: collections.deque[SharedUnit] = collections.deque()
        targets = [
            functools.partial(self._feed, jobs, open_rows, work),
            *[functools.partial(self._work, work.transforms[0].calls_user_code or not work.collate)]
            * (workers + waiting),
        ]
        names = ["petaudio-reader", *(f"petaudio-worker-{number}" for number in range(workers + waiting))]
        self._threads = [
            threading.Thread(target=target, name=name, daemon=True) for target, name in zip(targets, names, strict=True)
        ]

    def start(self) -> None:
        _RUNNING.add(self)
        for thread in self._threads:
            thread.start()

    @property
    def stopped(self) -> bool:
        return self._stop.is_set()

    def next(self) -> SharedUnit | None:
        """The next unit, or None after the last. Raises StoppedError if another thread stops the pipeline."""
        self._pool.asking()
        unit = self._ready.get()
        while isinstance(unit, SharedUnit) and not unit.done.wait(_RECHECK_SECONDS) and not self.stopped:
            pass
        if self.stopped:
            raise StoppedError
        if isinstance(unit, BaseException):
            raise unit
        if unit:
            self._undelivered.popleft()
            self._pool.delivered(unit.lease)
        return unit

    def stop(self) -> None:
        if self.stopped:
            return
        self._stop.set()
        self._ready.put(None)
        for _ in self._threads:
            self._tasks.put(None)
        self._pool.stop()
        # The garbage collector may close an iterator from one of these threads, while it holds a lock.
        if threading.current_thread() not in self._threads:
            self.join(_JOIN_SECONDS)
        for unit in list(self._undelivered):
            unit.discard()

    def abandon(self) -> None:
        """In a fork."""
        if not self.stopped:
            self._pool.after_fork()
            self.stop()

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0.0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in self._threads):
            message = f"a transform or a read is still running after {seconds:.0f} s; its thread ends when it returns"
            warnings.warn(message, PetaudioWarning, stacklevel=2)

    def _feed(self, jobs: Iterator[Job], open_rows: OpenRows, work: Work) -> None:
        streams: list[RowStream] = []
        try:
            streams.extend(open_rows(source, self._stop.is_set) for source in range(len(work.transforms)))
            for job in jobs:
                timings = Timings()
                with timings.on(READ):
                    taken = [streams[take.source].take(take) for take in job.ranges]
                self._submit(SharedUnit(job, taken, self._pool.acquire(self._stop.is_set), work, timings))
                del taken
            self._ready.put(None)
        except StoppedError:
            pass
        except BaseException as error:
            self._ready.put(error)
        finally:
            for stream in streams:
                stream.close()

    def _submit(self, unit: SharedUnit) -> None:
        self._undelivered.append(unit)
        self._ready.put(unit)
        for start in unit.piece_starts:
            self._tasks.put((unit, start))

    def _work(self, calls_user_code: bool) -> None:
        if calls_user_code:
            _keep_torch_to_this_thread()
        while (task := self._tasks.get()) and not self.stopped:
            with taking_turns(self._turns):
                task[0].run_piece(task[1], self._stop.is_set)


def _keep_torch_to_this_thread() -> None:
    """Users' functions run side by side, so torch should start no threads of its own under each.

    `torch.set_num_threads` would leak to the caller's later threads. OpenMP's limit belongs to the calling thread
    alone; it is looked up through torch's library, so it is that of the OpenMP that torch uses.
    """
    if not (torch := sys.modules.get("torch")):
        return
    torch.get_num_threads()  # On its first call in a thread, torch sets the limit itself.
    with contextlib.suppress(OSError, AttributeError):  # A build without OpenMP.
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)


@atexit.register
def _stop_all() -> None:
    """A thread that is inside native code when the interpreter ends can abort the process."""
    for pipeline in list(_RUNNING):
        pipeline.stop()
        pipeline.join(_EXIT_SECONDS)


def _stop_for_fork() -> None:
    """A fork has none of these threads, and would wait for ever on a lock that one held. Both sides start anew.

    A fork from any other thread may be a transform's own, which starting anew would only repeat.
    """
    if threading.current_thread() is threading.main_thread():
        for pipeline in list(_RUNNING):
            pipeline.stop()


def _abandon_all() -> None:
    for pipeline in list(_RUNNING):
        pipeline.abandon()


os.register_at_fork(before=_stop_for_fork, after_in_child=_abandon_all)
