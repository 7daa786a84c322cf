"""Kaldi's filter banks and Whisper's features, each in one compiled pass over LANES frames at a time."""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inner, kernel
from petaudio.audio.kernels.fft import fft
from petaudio.audio.kernels.framing import divided, gather_block, gather_frames, transform_block
from petaudio.audio.kernels.lanes import LANES, load, splat, store, where_less
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.mel import spectrum_of, weigh

_EPSILON = float(np.finfo(np.float32).eps)
_WHISPER_FLOOR = 1e-10
# Whisper keeps 8 powers of ten below the peak, and gives (log10 + 4) / 4.
_WHISPER_REACH, _WHISPER_SCALE = 8 * math.log(10), 1 / (4 * math.log(10))


@inner
def _shape_frames(work: Any, taper: Any, removes_mean: bool, emphasis: float) -> None:
    """Remove each frame's mean, emphasise it and window it, in place."""
    total = splat(0.0)
    for at in range(taper.size if removes_mean else 0):
        total = total + load(work, at * LANES)
    mean = total / splat(taper.size)
    before = load(work, 0) - mean
    for at in range(taper.size):
        value = load(work, at * LANES) - mean
        store(work, at * LANES, (value - splat(emphasis) * before) * splat(taper[np.uintp(at)]))
        before = value


@kernel
def kaldi_fbank(
    audio: Any,
    spans: Any,
    framing: Any,
    scratch: Any,
    result: Any,
    result_spans: Any,
    bands: Any,
    shaping: Any,
    dither: Any,
    starts: Any,
    narrow: Any,
) -> None:
    """Transform each mono row into [frames, bands] of `result`. The window of `framing` only scales a frame.

    `dither` has noise that repeats after its period, and the weights for that. A row's begins at one of the `starts`.
    """
    work, spare, nothing, _ = divided(scratch, framing[3].size)
    (taper, removes_mean, emphasis), (noise, period, weights), height = shaping, dither, bands[0].size
    for row in range(len(spans)):
        start, frames, length, stride = result_spans[row]
        if length != height or start + frames * stride > result.size:
            raise ValueError("an output does not have the shape of its audio's features")
        for first in range(0, frames, LANES):
            gather_block(line_of(audio, spans[row], 0), first, framing, work, spare)
            if period:
                gather_frames(noise, (starts[row] + first * taper.size) % period, taper.size, weights, spare)
                for at in range(0, taper.size * LANES, LANES):
                    store(work, at, load(work, at) + load(spare, at))
            _shape_frames(work, taper, removes_mean, emphasis)
            fft(work, framing[4])
            spectrum_of(work, framing[4], 2.0, spare, nothing[:0], 0, 0)
            weigh(bands, spare, _EPSILON, narrow, 0, LANES)
            for lane in range(min(LANES, frames - first)):
                line = line_of(result, result_spans[row], first + lane)
                for band in range(height):
                    line[band] = narrow[band * LANES + lane]


@kernel
def whisper_mel(
    audio: Any, spans: Any, framing: Any, scratch: Any, result: Any, result_spans: Any, bands: Any, narrow: Any
) -> None:
    """Transform each mono row into [bands, frames] of `result`. Frames that lie wholly in padding need no FFT."""
    work, spare, nothing, _ = divided(scratch, framing[3].size)
    hop, margin = framing[0], framing[1]
    for row in range(len(spans)):
        start, height, frames, stride = result_spans[row]
        if height != bands[0].size or frames < LANES or start + height * stride > result.size:
            raise ValueError("an output does not have the shape of its audio's features")
        heard = min(frames, -(-(spans[row, 2] + margin) // (hop * LANES)) * LANES)
        peaks = splat(math.log(_WHISPER_FLOOR))
        for block in range(0, heard, LANES):
            first = min(block, frames - LANES)
            transform_block(line_of(audio, spans[row], 0), first, framing, work, spare)
            spectrum_of(work, framing[4], 2.0, spare, nothing[:0], 0, 0)
            weigh(bands, spare, _WHISPER_FLOOR, result, start + first, stride)
            for band in range(height):
                value = load(result, start + first + band * stride)
                peaks = where_less(peaks, value, value, peaks)
        store(narrow, 0, peaks)
        peak = narrow[0]
        for lane in range(LANES):
            peak = max(peak, narrow[lane])
        least, scale = np.float32(max(peak - _WHISPER_REACH, math.log(_WHISPER_FLOOR))), np.float32(_WHISPER_SCALE)
        for band in range(height):
            line = line_of(result, result_spans[row], band)
            own, padding = line[:heard], line[heard:]
            for at in range(own.size):
                own[at] = (least if own[at] < least else own[at]) * scale + np.float32(1)
            for at in range(padding.size):
                padding[at] = least * scale + np.float32(1)
