"""A loader's threads. One reads and plans tasks, and takes their leases in delivery order, so none can deadlock."""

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
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from petaudio.errors import PetaudioWarning
from petaudio.loading.execution.batch import TaskOptions
from petaudio.loading.execution.planning import planned_tasks
from petaudio.loading.execution.rows import RowStream
from petaudio.loading.execution.task import RowSlice, Task
from petaudio.loading.memory.buffers import BufferPool, Scratch
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import ThreadClock
from petaudio.storage.waiting import AbandonedError, stoppable, taking_turns
from petaudio.transforms.piece import StoppedError

_JOIN_SECONDS = 5.0
_EXIT_SECONDS = 60.0
_RECHECK_SECONDS = 0.1
_RUNNING: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()
# Given a way to tell that the pipeline has stopped, opens a stream of rows for each dataset.
OpenRows = Callable[[Callable[[], bool]], Iterable[RowStream]]


class Threads(NamedTuple):
    """The numbers of threads: those that compute at once, more that wait on the network, and those on a huge clip."""

    workers: int
    waiting: int
    large_pieces: int


class Pipeline:
    """The threads of one run over some jobs, which give their tasks in order."""

    def __init__(
        self, jobs: Iterator[Job], open_rows: OpenRows, options: TaskOptions, pool: BufferPool, threads: Threads
    ) -> None:
        self._turns = threading.Semaphore(threads.workers) if threads.waiting else None
        self._large_pieces = threading.Semaphore(threads.large_pieces)
        self._pool, self._stop = pool, threading.Lock()
        self.stopped = self._stop.locked
        self._pieces: queue.SimpleQueue[tuple[Task, RowSlice] | None] = queue.SimpleQueue()
        self._ready: queue.SimpleQueue[Task | BaseException | None] = queue.SimpleQueue()
        self._undelivered: collections.deque[Task] = collections.deque()
        calls_user_code = options.models[0].plan.calls_user_code or bool(options.copies)
        targets = {"petaudio-reader": functools.partial(self._read, jobs, open_rows, options)}
        for number in range(threads.workers + threads.waiting):
            targets[f"petaudio-worker-{number}"] = functools.partial(self._work, calls_user_code, options.scratch_bytes)
        self._threads = [
            threading.Thread(target=stoppable(self.stopped)(target), name=name, daemon=True)
            for name, target in targets.items()
        ]

    def start(self) -> None:
        _RUNNING.add(self)
        for thread in self._threads:
            thread.start()

    def next(self) -> Task | None:
        """Wait for the next task; None follows the last. Raises StoppedError if another thread stops the pipeline."""
        self._pool.asking()
        task = self._ready.get()
        while isinstance(task, Task) and not task.done.acquire(timeout=_RECHECK_SECONDS) and not self.stopped():
            pass
        if self.stopped():
            raise StoppedError
        if isinstance(task, BaseException):
            raise task
        if task:
            self._undelivered.popleft()
            self._pool.delivered(task.lease)
        return task

    def stop(self) -> None:
        if not self._stop.acquire(blocking=False):
            return
        self._ready.put(None)
        for _ in self._threads:
            self._pieces.put(None)
        self._pool.stop()
        # The garbage collector may close an iterator from one of these threads, while it holds a lock.
        if threading.current_thread() not in self._threads:
            self.join(_JOIN_SECONDS)
        for task in list(self._undelivered):
            task.discard()

    def abandon(self) -> None:
        """Stop in a fork, which has none of the threads."""
        if not self.stopped():
            self._pool.after_fork()
            self.stop()

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0.0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in self._threads):
            message = (
                f"the loader has stopped, but a transform or a disk read is still running after {seconds:.0f} s; "
                "its thread ends when it returns. If a function of yours can hang, give it a timeout"
            )
            warnings.warn(message, PetaudioWarning, stacklevel=2)

    def _read(self, jobs: Iterator[Job], open_rows: OpenRows, options: TaskOptions) -> None:
        streams: list[RowStream] = []
        try:
            streams.extend(open_rows(self.stopped))
            for task in planned_tasks(jobs, streams, options):
                self._submit(task)
                del task
            self._ready.put(None)
        except (StoppedError, AbandonedError):
            pass
        except BaseException as error:
            self._ready.put(error)
        finally:
            for stream in streams:
                stream.close()

    def _submit(self, task: Task) -> None:
        cuts = task.start(self._pool.acquire(task.size_bytes, self.stopped))
        self._undelivered.append(task)
        self._ready.put(task)
        for cut in cuts:
            self._pieces.put((task, cut))

    def _work(self, calls_user_code: bool, scratch_bytes: int) -> None:
        if calls_user_code:
            _keep_torch_to_this_thread()
        scratch, clock, free = Scratch(scratch_bytes).allocate, ThreadClock(), contextlib.nullcontext()
        while (piece := self._pieces.get()) and not self.stopped():
            task, cut = piece
            if cut.large or self._turns:
                with self._large_pieces if cut.large else free, taking_turns(self._turns) if self._turns else free:
                    task.run_piece(cut, scratch, self.stopped, clock)
            else:
                task.run_piece(cut, scratch, self.stopped, clock)
            del piece, task, cut


def _keep_torch_to_this_thread() -> None:
    """Keep torch from starting threads of its own under this one, since users' functions run side by side.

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
    """Stop every pipeline at exit, when a thread that is inside native code can abort the process."""
    for pipeline in list(_RUNNING):
        pipeline.stop()
        pipeline.join(_EXIT_SECONDS)


def _stop_for_fork() -> None:
    """Stop every pipeline before the main thread forks.

    A fork has none of these threads, and would wait for ever on a lock that one held. Both sides start anew. A fork
    from any other thread may be a transform's own, which starting anew would only repeat.
    """
    if threading.current_thread() is threading.main_thread():
        for pipeline in list(_RUNNING):
            pipeline.stop()


def _abandon_all() -> None:
    for pipeline in list(_RUNNING):
        pipeline.abandon()


os.register_at_fork(before=_stop_for_fork, after_in_child=_abandon_all)
