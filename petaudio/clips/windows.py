"""Cutting a row's audio into windows as it is decoded."""

import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.codecs.encode import Encoder
from petaudio.base.checks import require_number, require_positive
from petaudio.errors import OptionError

_SHORTEST_SECONDS = 0.01
_MAX_OVERLAP = 50
# Cutting at pauses holds all that a window can reach, and a Python worker may have only 1 GB.
_LONGEST_CUT_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 60
_PAUSE_SECONDS = 1.0
# An index has a function's name after this. Nothing is ever imported by such a name.
_FUNCTION = "the function "


@dataclass(frozen=True)
class Windows:
    """Windows of `seconds` that start every `hop_seconds`, by default end to end.

    The last is the first that reaches the end of the audio, and is left out if it is shorter than `min_seconds`.

    With `cut`, they are the pieces of speech that "silence" or a function finds, of `min_seconds` to `seconds` each.
    """

    seconds: float
    hop_seconds: float | None = None
    min_seconds: float = 0.0
    cut: str | Callable[..., Any] | None = field(default=None, hash=False)
    silence_db: float | None = None
    min_silence_seconds: float | None = None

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
        self._check_cut()

    @property
    def hop(self) -> float:
        return self.seconds if self.hop_seconds is None else self.hop_seconds

    @property
    def pause_seconds(self) -> float:
        """The length of a pause that always ends a piece. By default a function's pieces are taken as they are."""
        if self.min_silence_seconds is not None:
            return self.min_silence_seconds
        return _PAUSE_SECONDS if self.cut == "silence" else 0.0

    @property
    def listens(self) -> bool:
        """Whether the windows depend on the samples, and not only on how many there are."""
        return self.cut is not None

    @property
    def silence_hash(self) -> int:
        """A hash of the options by which silence is found, or 0 if it is not."""
        if self.cut != "silence":
            return 0
        threshold = None if self.silence_db is None else float(self.silence_db)
        return zlib.crc32(repr((threshold, float(self.pause_seconds))).encode()) or 1

    def to_dict(self) -> dict[str, Any]:
        """Give the options as an index records them."""
        options = {"seconds": self.seconds, "hop_seconds": self.hop_seconds, "min_seconds": self.min_seconds}
        cut = _FUNCTION + getattr(self.cut, "__name__", type(self.cut).__name__) if callable(self.cut) else self.cut
        pauses = {"cut": cut, "silence_db": self.silence_db, "min_silence_seconds": self.min_silence_seconds}
        return options | {name: value for name, value in pauses.items() if value is not None}

    def require_function(self) -> None:
        """Refuse to cut by a function of which a dataset has kept only the name."""
        if isinstance(self.cut, str) and self.cut != "silence":
            raise OptionError(
                f"the dataset's recordings were cut by {self.cut}, which is not stored with it; "
                f"pass it again, as windows={{'seconds': {self.seconds}, 'cut': ...}}"
            )

    def _check_cut(self) -> None:
        is_recorded = isinstance(self.cut, str) and self.cut.startswith(_FUNCTION)
        if not (self.cut in (None, "silence") or callable(self.cut) or is_recorded):
            raise OptionError(
                f"windows.cut={self.cut!r:.80} must be 'silence', or a function from samples and their rate to a list "
                "of (start, end) in seconds"
            )
        if self.silence_db is not None:
            require_number("windows.silence_db", self.silence_db)
            if self.cut != "silence":
                raise OptionError("windows.silence_db is for windows.cut='silence'; set that, or leave it out")
            if not -90 <= self.silence_db < 0:
                raise OptionError(f"windows.silence_db={self.silence_db} must lie from -90 to 0, which is full scale")
        if self.min_silence_seconds is not None:
            require_number("windows.min_silence_seconds", self.min_silence_seconds)
            if not self.cut:
                raise OptionError("windows.min_silence_seconds is for windows.cut; set that, or leave it out")
            if not 0 <= self.min_silence_seconds <= _LONGEST_PAUSE_SECONDS:
                raise OptionError(
                    f"windows.min_silence_seconds={self.min_silence_seconds} must lie between 0 and "
                    f"{_LONGEST_PAUSE_SECONDS}"
                )
        if self.cut and self.hop_seconds is not None:
            raise OptionError("windows.hop_seconds is for fixed windows, and windows.cut is set; set either to None")
        if self.cut and self.seconds > _LONGEST_CUT_SECONDS:
            raise OptionError(f"windows.seconds={self.seconds} must not exceed {_LONGEST_CUT_SECONDS} with windows.cut")


@dataclass(frozen=True)
class ListedWindows(Windows):
    """The windows that a row's first audio column was cut into, as `spans` of seconds, for its other columns."""

    spans: tuple[tuple[float, float], ...] = ()

    @property
    def listens(self) -> bool:
        return False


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


class ListedCutter:
    """A cutter of one row's audio, which it is given a block at a time, into windows that do not overlap."""

    def __init__(self, windows: ListedWindows, rate: int, new_encoder: Callable[[], Encoder] | None) -> None:
        self._due = deque((round(start * rate), round(end * rate)) for start, end in windows.spans)
        self._new_encoder: Callable[[], Encoder | None] = new_encoder or (lambda: None)
        self._encoder = self._new_encoder()
        self._frames = 0

    def add(self, block: np.ndarray) -> Iterator[Window]:
        first = self._frames
        self._frames += len(block)
        while self._due and self._due[0][0] < self._frames:
            start, stop = self._due[0]
            if self._encoder:
                self._encoder.add(block[max(0, start - first) : stop - first])
            if stop > self._frames:
                return
            self._due.popleft()
            yield Window(start, stop - start, self._encoder)
            self._encoder = self._new_encoder()

    def finish(self) -> Iterator[Window]:
        if self._due and self._due[0][0] < self._frames:
            start, _ = self._due[0]
            yield Window(start, self._frames - start, self._encoder)
