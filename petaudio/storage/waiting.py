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
_left_behind: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
_pools: "weakref.WeakSet[RequestPool]" = weakref.WeakSet()


class AbandonedError(BaseException):
    """The signal that a thread gave up a request, because its work was stopped."""


@contextlib.contextmanager
def stoppable(stopped: Callable[[], bool]) -> Iterator[None]:
    """Make this thread's requests, and those of the pools that it makes, raise AbandonedError once `stopped()`."""
    outer, outer_stopped = getattr(_thread, "requester", None), _stop_signal()
    _thread.requester = requester = _Requester(lambda: stopped() or outer_stopped())
    try:
        yield
    finally:
        _thread.requester = outer
        requester.close()


def interruptible(request: Callable[[], Result]) -> Result:
    """Make a request in another thread, which Ctrl-C or a stop leaves behind. No client can cancel one."""
    with contextlib.nullcontext() if getattr(_thread, "requester", None) else stoppable(_never):
        return _thread.requester.make(request)


def _stop_signal() -> Callable[[], bool]:
    return requester.stopped if (requester := getattr(_thread, "requester", None)) else _never


def _never() -> bool:
    return False


class _Requester:
    """The thread that makes another's requests. Starting one for each would double the CPU that a request takes."""

    def __init__(self, stopped: Callable[[], bool]) -> None:
        self.stopped = stopped
        self._thread: threading.Thread | None = None

    def make(self, request: Callable[[], Result]) -> Result:
        if self.stopped():
            raise AbandonedError
        if not (self._thread and self._thread.is_alive()):  # A fork has lost it.
            self._requests = queue.SimpleQueue[Any]()
            self._thread = threading.Thread(target=_answer, args=[self._requests], name="petaudio-store", daemon=True)
            self._thread.start()
        try:
            self._requests.put((request, answer := queue.SimpleQueue[Any]()))
            result, error = self._wait(answer)
        except BaseException:
            _left_behind.add(self._thread)
            self._thread = None
            self._requests.put(None)
            raise
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._thread:
            self._requests.put(None)
            self._thread.join()

    def _wait(self, answer: queue.SimpleQueue[Any]) -> Any:
        while not self.stopped():
            with contextlib.suppress(queue.Empty):
                return answer.get(timeout=_RECHECK_SECONDS)
        try:
            return answer.get(timeout=_GRACE_SECONDS)
        except queue.Empty:
            raise AbandonedError from None


def _answer(requests: queue.SimpleQueue[Any]) -> None:
    for request, answer in iter(requests.get, None):
        try:
            answer.put((request(), None))
        except BaseException as error:
            answer.put((None, error))
        del request, answer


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


@contextlib.contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock that another thread may keep for the length of a request, unless this thread's work is stopped."""
    if not lock.acquire(blocking=False):
        with waiting():
            while not lock.acquire(timeout=_RECHECK_SECONDS):
                if _stop_signal()():
                    raise AbandonedError
    try:
        yield
    finally:
        lock.release()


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
        with stoppable(lambda: self._closed.is_set() or self._maker_stopped()):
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


def result_of(answer: futures.Future[Result], check: Callable[[], None]) -> Result:
    """Wait for an answer, and meanwhile call `check`, which may raise."""
    while not answer.done() and not futures.wait([answer], _RECHECK_SECONDS).done:
        check()
    return answer.result()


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
    end = time.monotonic() + _GRACE_SECONDS
    for thread in _left_behind:
        thread.join(max(0.0, end - time.monotonic()))
    # Only glibc has on_exit.
    if any(thread.is_alive() for thread in _left_behind) and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)
        for name in ("ensure_s3_finalized", "finalize_s3"):  # Its names in new and old versions.
            if handler := vars(fs).get(name):
                atexit.unregister(handler)


os.register_at_fork(after_in_child=_pools.clear)
