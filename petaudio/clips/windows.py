"""Cutting a row's audio into windows as it is decoded."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petaudio.audio.codecs.encode import Encoder
from petaudio.base.checks import require_number, require_positive
from petaudio.errors import OptionError

_SHORTEST_SECONDS = 0.01
_MAX_OVERLAP = 50


@dataclass(frozen=True)
class Windows:
    """Windows of `seconds` that start every `hop_seconds`, by default end to end.

    The last is the first that reaches the end of the audio, and is left out if it is shorter than `min_seconds`.
    """

    seconds: float
    hop_seconds: float | None = None
    min_seconds: float = 0.0

    def __post_init__(self) -> None:
        require_positive("windows.seconds", self.seconds)
        require_positive("windows.hop_seconds", self.hop)
        require_number("windows.min_seconds", self.min_seconds)
        if self.seconds < _SHORTEST_SECONDS:
            raise OptionError(f"windows.seconds={self.seconds} must be at least {_SHORTEST_SECONDS}")
        if self.seconds > _MAX_OVERLAP * self.hop:
            raise OptionError(
                f"windows of {self.seconds} s every {self.hop} s are too many: each sample would lie in over "
                f"{_MAX_OVERLAP} of them; raise windows.hop_seconds above {self.seconds / _MAX_OVERLAP:g}"
            )
        if not 0 <= self.min_seconds <= self.seconds:
            raise OptionError(f"windows.min_seconds={self.min_seconds} must lie between 0 and windows.seconds")

    @property
    def hop(self) -> float:
        return self.seconds if self.hop_seconds is None else self.hop_seconds


class Window(NamedTuple):
    """A finished window: `frames` from frame `start` of the row's audio, and the `encoder` that has them, if any."""

    start: int
    frames: int
    encoder: Encoder | None


class WindowCutter:
    """A cutter of one row's audio, which it is given a block at a time. With no `windows`, all of it is one."""

    def __init__(self, windows: Windows | None, rate: int, new_encoder: Callable[[], Encoder] | None) -> None:
        self._windows, self._rate = windows, rate
        self._new_encoder: Callable[[], Encoder | None] = new_encoder or (lambda: None)
        self._length = max(1, round(windows.seconds * rate)) if windows else math.inf
        self._open: deque[tuple[int, Encoder | None]] = deque([(0, self._new_encoder())])
        self._opened, self._covered, self.frames = 1, 0, 0

    def add(self, block: np.ndarray) -> Iterator[Window]:
        first, self.frames = self.frames, self.frames + len(block)
        while self._windows and (start := round(self._opened * self._windows.hop * self._rate)) < self.frames:
            self._open.append((start, self._new_encoder()))
            self._opened += 1
        for start, encoder in self._open:
            if encoder:
                encoder.add(block[max(0, start - first) : int(min(len(block), start + self._length - first))])
        while self._open and self._open[0][0] + self._length <= self.frames:
            start, encoder = self._open.popleft()
            self._covered = start + int(self._length)
            yield Window(start, int(self._length), encoder)

    def finish(self) -> Iterator[Window]:
        if self._open:
            start, encoder = self._open[0]
            frames = self.frames - start
            if not self._windows or (
                self._covered < self.frames and frames >= round(self._windows.min_seconds * self._rate)
            ):
                yield Window(start, frames, encoder)
