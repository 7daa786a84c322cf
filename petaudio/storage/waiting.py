"""Threads that wait on the network: as many as the store can serve, and none for longer than its work is wanted."""

import atexit
import contextlib
import ctypes
import functools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

from pyarrow import fs

Item = TypeVar("Item")
Result = TypeVar("Result")

# pyarrow's S3 client has 25 connections.
MAX_REQUESTS = 24
_RECHECK_SECONDS = 0.1
# After a stop, a request has this long to end by itself, so that only a stalled one is left behind.
_GRACE_SECONDS = 1.0
_thread = threading.local()
_unanswered: set[futures.Future[Any]] = set()
_pools: "weakref.WeakSet[RequestPool]" = weakref.WeakSet()


class AbandonedError(BaseException):
    """The signal that a thread gave up a request, because its work was stopped."""


@contextlib.contextmanager
def stoppable(stopped: Callable[[], bool]) -> Iterator[None]:
    """Make this thread's requests, and those of the pools that it makes, raise AbandonedError once `stopped()`."""
    outer = _stop_signal()
    _thread.stopped = lambda: stopped() or outer()
    try:
        yield
    finally:
        _thread.stopped = outer


def _stop_signal() -> Callable[[], bool]:
    return getattr(_thread, "stopped", lambda: False)


def interruptible(request: Callable[[], Result]) -> Result:
    """Make a request in a thread of its own, which Ctrl-C or a stop leaves behind. No client can cancel one."""
    stopped, answer = _stop_signal(), futures.Future[Result]()
    if stopped():
        raise AbandonedError
    thread = threading.Thread(target=_fulfil, args=(answer, request), name="petaudio-store", daemon=True)
    thread.start()
    _unanswered.add(answer)
    answer.add_done_callback(_unanswered.discard)
    while not futures.wait([answer], _RECHECK_SECONDS).done:
        if stopped() and not futures.wait([answer], _GRACE_SECONDS).done:
            raise AbandonedError
    thread.join()
    return answer.result()


def pause(seconds: float) -> None:
    """Sleep, but no longer than until this thread's work is stopped."""
    stopped, end = _stop_signal(), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and not stopped():
        time.sleep(min(left, _RECHECK_SECONDS))


@contextlib.contextmanager
def taking_turns(turns: threading.Semaphore) -> Iterator[None]:
    """Hold one of `turns`, except while `waiting`."""
    with turns:
        _thread.turns = turns
        try:
            yield
        finally:
            _thread.turns = None


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Let another thread have this one's turn meanwhile."""
    turns, _thread.turns = getattr(_thread, "turns", None), None
    if turns:
        turns.release()
    try:
        yield
    finally:
        if turns:
            turns.acquire()
        _thread.turns = turns


class RequestPool(futures.Executor):
    """Threads that give up their requests when it is shut down, or when the work of the thread that made it stops.

    Python would wait for a ThreadPoolExecutor's threads at exit, before anything could tell them to stop.
    """

    def __init__(self, most_threads: int = MAX_REQUESTS) -> None:
        self._most_threads, self._closed, self._maker_stopped = most_threads, threading.Event(), _stop_signal()
        self._calls: queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        _pools.add(self)

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> futures.Future[Result]:
        if self._closed.is_set():
            raise AbandonedError
        self._calls.put((answer := futures.Future[Result](), functools.partial(function, *args, **kwargs)))
        if len(self._threads) < self._most_threads:
            self._threads.append(threading.Thread(target=self._serve, name="petaudio-request", daemon=True))
            self._threads[-1].start()
        return answer

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Cancel the calls that have not begun, and wait for the others to end or to give up."""
        self._closed.set()
        for _ in self._threads:
            self._calls.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            if thread is not threading.current_thread():  # The garbage collector may close a reader from there.
                thread.join()

    def _serve(self) -> None:
        with stoppable(self._maker_stopped), stoppable(self._closed.is_set):
            while call := self._calls.get():
                if self._closed.is_set():
                    call[0].cancel()
                _fulfil(*call)
                del call


def map_requests(function: Callable[[Item], Result], items: Sequence[Item], *, remote: bool = True) -> list[Result]:
    """Map `function` over items in threads, in order. Local files are read in the caller's, where they are fastest."""
    if not remote or len(items) < 2:
        return list(map(function, items))
    with RequestPool() as pool:
        return list(pool.map(function, items))


def _fulfil(answer: futures.Future[Result], call: Callable[[], Result]) -> None:
    if answer.set_running_or_notify_cancel():
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)


@atexit.register
def _leave_stalled_requests() -> None:
    """Let the process end without waiting for a store that does not answer.

    Arrow's own exit handler, which runs later, waits for every S3 request, and without it Arrow's C++ destructors
    crash. So the process is made to end, with its own status, after Python has cleaned up and before those run.
    """
    for pool in list(_pools):
        pool.shutdown()
    libc = ctypes.CDLL(None)
    if futures.wait(list(_unanswered), _GRACE_SECONDS).not_done and hasattr(libc, "on_exit"):  # Only glibc has it.
        libc.on_exit(libc._exit, None)
        for name in ("ensure_s3_finalized", "finalize_s3"):  # Its names in new and old versions.
            if handler := vars(fs).get(name):
                atexit.unregister(handler)


os.register_at_fork(after_in_child=_unanswered.clear)
os.register_at_fork(after_in_child=_pools.clear)
