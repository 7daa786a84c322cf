"""Telling sound from silence in some minutes of a recording, by the level of each fiftieth of a second."""

import numpy as np

_FRAME_SECONDS = 0.02
# Rumble and mains hum lie below this band, and little but hiss lies above it.
_BAND_HZ = (150, 8000)
_FRAMES_AT_ONCE = 512
# Digital silence, and the dither of 16-bit audio, count as this level.
_LOWEST_DB = -90.0
# The background is the level that this percentage of the time lies below.
_BACKGROUND_PERCENT = 2
# Sound lies above the background by this share of the way to the loudest moment, within these limits.
_MARGIN_SHARE = 0.25
_MARGIN_DB = (3.0, 10.0)
# Whatever the background, sound lies within this much of the loudest moment.
_RANGE_DB = 50.0
# A sound must somewhere pass the threshold by this much, which the flicker of noise does not.
_CLEAR_DB = 3.0
# One unchanging sound below this level is background, even with digital silence before or after it.
_FAINT_DB = -40.0
_STEADY_DB = 6.0
# A shorter gap may lie inside a word, and a shorter sound is a click.
_SHORTEST_GAP_SECONDS = 0.2
_SHORTEST_SOUND_SECONDS = 0.08
# A place to cut is judged over each of these lengths, so that a pause beats the closure of a consonant.
_QUIET_SECONDS = (0.06, 0.2, 0.5)
# An early cut makes a short piece, so it must be up to this much quieter than a late one.
_EARLY_CUT_DB = 6.0


class Loudness:
    """The loudness of mono `samples` over time. All places are numbers of samples."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self._length = len(samples)
        self._frame = max(1, round(_FRAME_SECONDS * rate))
        self._powers = _band_powers(samples, self._frame, rate)

    def sounds(self, silence_db: float | None) -> list[tuple[int, int]]:
        """Find the start and the stop of each sound. With no `silence_db`, the threshold follows the background."""
        if not len(self._powers):
            return []
        levels = _levels(self._powers, 0.06)
        threshold = self._threshold() if silence_db is None else silence_db
        clear = threshold + _CLEAR_DB if silence_db is None else threshold
        edges = np.flatnonzero(np.diff(levels > threshold, prepend=False, append=False))
        runs: list[list[int]] = []
        for start, stop in edges.reshape(-1, 2).tolist():
            if runs and start - runs[-1][1] < _frames(_SHORTEST_GAP_SECONDS):
                runs[-1][1] = stop
            else:
                runs.append([start, stop])
        return [
            (start * self._frame, min(stop * self._frame, self._length))
            for start, stop in runs
            if stop - start > _frames(_SHORTEST_SOUND_SECONDS) and levels[start:stop].max() > clear
        ]

    def quietest(self, first: int, last: int) -> int:
        """Find the best place from `first` to `last` to cut a sound at."""
        frames = np.arange(first // self._frame, last // self._frame + 1).clip(max=len(self._powers) - 1)
        levels = np.mean([_levels(self._powers, seconds)[frames] for seconds in _QUIET_SECONDS], axis=0)
        best = int(frames[np.argmin(levels + np.linspace(_EARLY_CUT_DB, 0, len(frames)))])
        return min(max(first, best * self._frame + self._frame // 2), last)

    def _threshold(self) -> float:
        levels = _levels(self._powers, 0.1)
        loudest = float(levels.max())
        heard = np.flatnonzero(levels > _LOWEST_DB)
        if not len(heard):
            return np.inf
        is_steady = loudest - np.percentile(levels[heard[0] : heard[-1] + 1], 10) < _STEADY_DB
        if is_steady and loudest < _FAINT_DB:
            return np.inf
        background = float(np.percentile(levels, _BACKGROUND_PERCENT))
        margin = float(np.clip(_MARGIN_SHARE * (loudest - background), *_MARGIN_DB))
        return max(background + margin, loudest - _RANGE_DB)


def _band_powers(samples: np.ndarray, frame: int, rate: int) -> np.ndarray:
    """Give the mean square of each frame, within the band of speech."""
    window = np.hanning(frame + 2)[1:-1].astype(np.float32)
    hertz = np.fft.rfftfreq(frame, 1 / rate)
    low, high = np.searchsorted(hertz, _BAND_HZ)
    powers = [np.empty(0)]
    for start in range(0, len(samples), frame * _FRAMES_AT_ONCE):
        some = samples[start : start + frame * _FRAMES_AT_ONCE]
        frames = np.pad(some, (0, -len(some) % frame)).reshape(-1, frame)
        bands = np.fft.rfft(frames * window)[:, low:high]
        powers.append((bands.real**2 + bands.imag**2).sum(axis=1))
    return np.concatenate(powers) * 2 / (frame * float(np.sum(window**2)))


def _levels(powers: np.ndarray, seconds: float) -> np.ndarray:
    """Give the level in dB of the `seconds` around each frame."""
    reach = _frames(seconds) // 2
    width = 2 * reach + 1
    means = np.convolve(np.pad(powers, reach, "edge"), np.full(width, 1 / width), "valid")
    return np.asarray(np.maximum(_LOWEST_DB, 10 * np.log10(means + 1e-20)))


def _frames(seconds: float) -> int:
    return round(seconds / _FRAME_SECONDS)
