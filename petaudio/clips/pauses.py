"""Cutting a row's audio at its pauses as it is decoded, with only a few minutes of it in memory."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decoder import between, mix_channels
from petaudio.audio.codecs.encode import Encoder
from petaudio.audio.loudness import Loudness
from petaudio.clips.bounds import BadValueError
from petaudio.clips.windows import Window, Windows
from petaudio.errors import reason_of

# Each stretch that is listened to moves on by this long, or by this many samples of all channels if that is less.
_STEP_SECONDS = 120
_STEP_SAMPLES = 1 << 24
# A detector is not trusted this near to either end of a stretch.
_CONTEXT_SECONDS = 1.0
# The faint start and end of a word lie below any threshold, so a piece keeps this much of the silence around it.
_PADDING_SECONDS = 0.2
# A pause of this length is as good a place to cut as any longer one.
_FULL_PAUSE_SECONDS = 0.6
# A detector may round its times up by this much.
_SPARE_SECONDS = 0.5
# A model such as Silero VAD keeps state between its steps, and the local engine's threads share it.
_ONE_DETECTOR_AT_A_TIME = threading.Lock()

Span = tuple[int, int]


class PauseCutter:
    """A cutter of one row's audio, which it is given a block at a time. It listens to the `channel`, or the "mean".

    Its stretches overlap, so that each piece is chosen with all that is in its reach in view. Where they begin depends
    on the audio alone, and not on the size of the blocks.
    """

    def __init__(
        self, windows: Windows, clip: Clip, rate: int, channel: str | int, new_encoder: Callable[[], Encoder] | None
    ) -> None:
        self._windows = windows
        self._clip = clip
        self._rate = rate
        self._channel = channel
        self._new_encoder = new_encoder
        longest = int(windows.seconds * rate)
        self._padding = 0 if callable(windows.cut) else min(round(_PADDING_SECONDS * rate), longest // 10)
        self._reach = max(1, longest - 2 * self._padding)
        self._pause = round(windows.pause_seconds * rate)
        self._shortest = round(windows.min_seconds * rate)
        self._context = round(_CONTEXT_SECONDS * rate)
        self._in_view = longest + self._pause + self._context
        # These are frames of the row: where the first block starts, where the last ends, and where the stretch starts.
        self._blocks: deque[np.ndarray] = deque()
        self._held_from = 0
        self._held_to = 0
        self._origin = 0
        self._cut_to = 0

    def add(self, block: np.ndarray) -> Iterator[Window]:
        self._blocks.append(block.copy())
        self._held_to += len(block)
        step = min(_STEP_SECONDS * self._rate, _STEP_SAMPLES // block.shape[1])
        length = step + self._context + self._in_view
        while self._held_to - self._origin >= length:
            yield from self._cut_stretch(length, is_last=False)

    def finish(self) -> Iterator[Window]:
        if self._held_to > self._origin:
            yield from self._cut_stretch(self._held_to - self._origin, is_last=True)
        self._blocks.clear()

    def _cut_stretch(self, length: int, *, is_last: bool) -> Iterator[Window]:
        """Yield the pieces that later audio cannot change, and begin the next stretch just before the others."""
        origin = self._origin
        samples = np.concatenate([mix_channels(self._clip, self._channel, each) for each in self._held(0, length)])
        loudness = Loudness(samples, self._rate)
        if callable(self._windows.cut):
            sounds = _detected(self._windows.cut, samples, self._rate, self._clip, origin)
        else:
            sounds = loudness.sounds(self._windows.silence_db)
        del samples
        pieces = [piece for run in _runs(sounds, self._pause) for piece in self._divided(run, loudness, length)]
        undecided = length
        for start, stop in _padded(pieces, self._padding, length):
            if not is_last and start + self._in_view > length:
                undecided = start
                break
            self._cut_to = origin + stop
            if stop - start >= self._shortest:
                yield Window(origin + start, stop - start, self._encoded(start, stop))
        self._origin = max(self._cut_to, origin + undecided - self._context)
        while self._blocks and self._held_from + len(self._blocks[0]) <= self._origin:
            self._held_from += len(self._blocks.popleft())

    def _divided(self, run: list[Span], loudness: Loudness, length: int) -> Iterator[Span]:
        """Divide sounds that no long pause parts into pieces that fit a window. The stretch has `length` frames."""
        start, end = run[0][0], run[-1][1]
        gaps = [(before[1], after[0]) for before, after in itertools.pairwise(run)]
        while end - start > self._reach:
            in_reach = [gap for gap in gaps if start < gap[0] <= start + self._reach]
            lossless = [gap for gap in in_reach if self._keeps_all(gap[0] - start, end - gap[1])]
            padding_before = min(self._padding, start) if start == run[0][0] else 0
            places = self._lossless_places(start, end, padding_before, min(self._padding, length - end))
            if lossless or (in_reach and not places):
                stop, following = self._best_gap(lossless or in_reach, start)
            elif places:
                stop = following = loudness.quietest(*places)
            else:  # Some of the sound must be lost, and this loses the least.
                stop = following = start + self._reach
            yield start, stop
            start = following
        yield start, end

    def _keeps_all(self, piece: int, rest: int) -> bool:
        """Whether a piece of so many frames is long enough, and the rest can be divided into pieces that are."""
        return piece >= self._shortest and rest >= math.ceil(rest / self._reach) * self._shortest

    def _lossless_places(self, start: int, end: int, padding_before: int, padding_after: int) -> Span | None:
        """Give the first and last frame at which a cut leaves nothing too short to keep, if there is any."""
        further = math.ceil((end - start) / self._reach) - 1
        first = start + self._shortest
        last = min(start + self._reach, end - further * self._shortest)
        if 2 * self._shortest > self._reach:  # There may be no room for one piece more.
            first = max(first, end - further * self._reach)
        if first > last:  # A piece's padding counts towards its length.
            first = max(start + self._shortest - padding_before, end - further * self._reach)
            last = min(start + self._reach, end + padding_after - further * self._shortest)
        if first > last:
            return None
        # Where there is a choice, neither side is a sliver.
        least = max(1, self._reach // 4)
        first = min(max(first, start + least), last)
        return first, max(first, min(last, end - min(least, self._context // 2)))

    def _best_gap(self, gaps: list[Span], start: int) -> Span:
        """Prefer a long and late gap."""

        def merit(gap: Span) -> float:
            seconds = min((gap[1] - gap[0]) / self._rate, _FULL_PAUSE_SECONDS)
            return seconds * (0.5 + (gap[0] - start) / self._reach)

        return max(gaps, key=merit)

    def _held(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the blocks of some frames of the stretch."""
        return between(self._blocks, self._held_from, self._origin + start, self._origin + stop)

    def _encoded(self, start: int, stop: int) -> Encoder | None:
        if not self._new_encoder:
            return None
        encoder = self._new_encoder()
        for block in self._held(start, stop):
            encoder.add(block)
        return encoder


def _runs(sounds: list[Span], pause: int) -> list[list[Span]]:
    """Group sounds between gaps of at least `pause`. Sounds that overlap become one."""
    runs: list[list[Span]] = []
    for start, stop in sounds:
        if not runs or start - runs[-1][-1][1] >= pause:
            runs.append([(start, stop)])
        elif start < runs[-1][-1][1]:
            first, last = runs[-1][-1]
            runs[-1][-1] = (first, max(last, stop))
        else:
            runs[-1].append((start, stop))
    return runs


def _padded(pieces: list[Span], padding: int, length: int) -> Iterator[Span]:
    """Widen each piece, but not past the middle of the gap to its neighbour."""
    middles = [(before[1] + after[0]) // 2 for before, after in itertools.pairwise(pieces)]
    limits = [0, *middles, length]
    for number, (start, stop) in enumerate(pieces):
        yield max(limits[number], start - padding), min(limits[number + 1], stop + padding)


def _detected(detector: Callable[..., Any], samples: np.ndarray, rate: int, clip: Clip, origin: int) -> list[Span]:
    """Ask a user's function for the speech in a stretch that starts at frame `origin`, and check its answer."""
    seconds = len(samples) / rate
    place = f"seconds {origin / rate:,.1f} to {origin / rate + seconds:,.1f} of {clip}"
    try:
        with _ONE_DETECTOR_AT_A_TIME:
            answer = list(detector(samples, rate))
    except MemoryError:
        raise
    except Exception as error:
        raise BadValueError(f"the function in windows.cut failed on {place}: {reason_of(error)}") from error
    spans = []
    for each in answer:
        try:
            start, end = map(float, (each["start"], each["end"]) if isinstance(each, Mapping) else each)
        except (KeyError, TypeError, ValueError):
            start = end = np.nan
        if not -_SPARE_SECONDS <= start <= end <= seconds + _SPARE_SECONDS:
            raise BadValueError(
                f"the function in windows.cut gave {each!r:.80} for {place}; return a list of (start, end) in seconds "
                f"of the samples that it is given, which last {seconds:,.2f} s"
            )
        spans.append((max(0, round(start * rate)), min(len(samples), round(end * rate))))
    return sorted((start, stop) for start, stop in spans if start < stop)
