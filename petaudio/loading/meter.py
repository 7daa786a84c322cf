"""Timing an iteration as its caller sees it."""

import contextlib
import itertools
import resource
import sys
import time
from collections.abc import Callable, Generator
from typing import Any

import psutil

from petaudio.loading.stats import LoaderStats

_SAMPLE_SECONDS = 0.05


def resident_bytes(pid: int | None = None) -> int:
    return int(psutil.Process(pid).memory_info().rss)


def _high_water_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Meter:
    """A keeper of a loader's times and peak memory. `elsewhere` gives the resident bytes of its own process."""

    def __init__(self, stats: LoaderStats, elsewhere: Callable[[], int] = int) -> None:
        self._stats, self._elsewhere = stats, elsewhere
        self._idle_bytes: int | None = None
        self._idle_mark, self._sampled = 0, 0.0

    def timed(self, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        stats, self._idle_bytes = self._stats, self._idle_bytes or resident_bytes()
        memory = psutil.Process().memory_info
        self._idle_mark = self._idle_mark or _high_water_bytes()
        asked = last = time.perf_counter()
        with contextlib.closing(batches):
            while held := list(itertools.islice(batches, 1)):  # A name for the batch would keep its memory.
                now = time.perf_counter()
                stats.wait_seconds += now - asked
                stats.seconds += now - last
                stats.first_batch_seconds, last = stats.first_batch_seconds or now - asked, now
                if now - self._sampled > _SAMPLE_SECONDS:
                    # A new high-water mark also shows a peak between two deliveries.
                    mark = _high_water_bytes()
                    grown = (mark if mark > self._idle_mark else memory().rss) - self._idle_bytes + self._elsewhere()
                    stats.peak_bytes, self._sampled = max(stats.peak_bytes, grown), now
                yield held.pop()
                asked = time.perf_counter()
