"""Threads that wait on the network, as many as the store can serve whatever the number of cores."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# pyarrow's S3 client has 25 connections.
MAX_REQUESTS = 24
_thread = threading.local()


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


def map_requests(function: Callable[[Item], Result], items: Sequence[Item], *, remote: bool = True) -> list[Result]:
    """Map `function` over items in threads, in order. Local files are read in the caller's, where they are fastest."""
    if not remote or len(items) < 2:
        return list(map(function, items))
    pool = ThreadPoolExecutor(MAX_REQUESTS, "petaudio-request")
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
