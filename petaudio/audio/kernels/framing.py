"""Cutting a clip into frames, and the FFT of LANES of them. Only frames that reach past an end are padded."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner, kernel, viewing
from petaudio.audio.kernels.fft import fft, make_plan
from petaudio.audio.kernels.lanes import LANES, load, store_transposed
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.libc import address_of

# The hop, the padding before the clip, the number of its mode, half of the window, and the FFT's plan.
Framing = tuple[int, int, int, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]

# As in `spectra.PAD_MODES`. A higher mode is a length to which the clip is filled with zeros, and then reflected.
_CONSTANT, _REFLECT, _EDGE, _SYMMETRIC = range(4)


def make_framing(window: np.ndarray, hop: int, margin: int, pad_mode: int) -> Framing:
    """Make a `Framing` of a window whose length is a multiple of LANES. It is halved, as `mirrored_bins` doubles."""
    return int(hop), int(margin), pad_mode, (window / 2).astype(np.float32), make_plan(len(window))


@inner
def require_room(spans: Any, framing: Any, output: Any, output_spans: Any, lines: int) -> None:
    """Check that an output, unless it has no data, has `lines` for each channel, of as many frames as that gives."""
    hop, margin, _, window, _ = framing
    for row in range(len(spans) if output.size else 0):
        start, height, frames, stride = output_spans[row]
        wanted = max(0, (spans[row, 2] + 2 * margin - window.size + hop) // hop)
        if frames != wanted or height != spans[row, 1] * lines or start + height * stride > output.size:
            raise ValueError("an output does not have the shape of its audio's features")


@viewing
def aligned(scratch: Any) -> Any:
    """View float32 memory from the first place where a vector does not straddle two lines of the cache."""
    return scratch[(-address_of(scratch) // 4) % LANES :]


@inlined
def divided(scratch: Any, n_fft: int) -> Any:
    """Cut out `work`, memory that is free between calls of `transform_block`, and two blocks of [bins, LANES].

    Those blocks take the output for a clip of fewer than LANES frames, whose own lines are too short for a vector.
    """
    rest, size, block = aligned(scratch), n_fft * LANES, (n_fft // 2 + 1) * LANES
    return rest[:size], rest[size : 2 * size + LANES], rest[2 * size + LANES :][:block], rest[-block:]


@inner
def copy_narrow(block: Any, output: Any, span: Any, first: int, lines: int) -> None:
    """Fill some lines of a row from the first columns of `block`, which is [lines, LANES]."""
    for line in range(lines):
        target = line_of(output, span, first + line)
        for frame in range(target.size):
            target[frame] = block[line * LANES + frame]


@inlined
def _outside(samples: Any, at: int, mode: int) -> float:
    """Give the sample at a position outside the clip, as `np.pad` continues it."""
    size = samples.size
    if mode > _SYMMETRIC:
        at = abs(at) if at < mode else 2 * mode - 2 - at
        return samples[at] if 0 <= at < size else np.float32(0)  # type: ignore[return-value]
    if mode == _CONSTANT or not size:
        return np.float32(0)  # type: ignore[return-value]
    if mode == _EDGE or size == 1:
        return samples[min(max(at, 0), size - 1)]
    repeated = 0 if mode == _REFLECT else 1
    period = 2 * (size - 1 + repeated)
    at %= period
    return samples[at if at < size else period - repeated - at]


@inner
def _stage(samples: Any, start: int, mode: int, staged: Any) -> None:
    before = min(staged.size, max(0, -start))
    stop = max(before, min(staged.size, samples.size - start))
    for at in range(before):
        staged[at] = _outside(samples, start + at, mode)
    for at in range(before, stop):
        staged[np.uintp(at)] = samples[np.uintp(start + at)]
    for at in range(stop, staged.size):
        staged[at] = _outside(samples, start + at, mode)


@kernel
def pad_lines(data: Any, spans: Any, margin: int, mode: int, padded: Any, padded_spans: Any) -> None:
    """Copy each mono row with `margin` more samples at either end."""
    for row in range(len(spans)):
        _stage(line_of(data, spans[row], 0), -margin, mode, line_of(padded, padded_spans[row], 0))


@inner
def gather_frames(samples: Any, start: int, hop: int, window: Any, work: Any) -> None:
    for at in range(0, window.size, LANES):
        store_transposed(work, at * LANES, LANES, samples, start + at, hop, load(window, at))


@inner
def gather_block(samples: Any, first: int, framing: Any, work: Any, spare: Any) -> None:
    """Leave in `work` the windowed frames from `first` on, whether or not the clip has that many."""
    hop, margin, mode, window, _ = framing
    start, n_fft = first * hop - margin, window.size
    reach = (LANES - 1) * hop + n_fft
    if 0 <= start <= samples.size - reach:
        gather_frames(samples, start, hop, window, work)
    else:
        if hop <= n_fft:
            _stage(samples, start, mode, spare[:reach])
        else:
            for lane in range(LANES):
                _stage(samples, start + lane * hop, mode, spare[lane * n_fft : (lane + 1) * n_fft])
        gather_frames(spare, 0, min(hop, n_fft), window, work)


@inner
def transform_block(samples: Any, first: int, framing: Any, work: Any, spare: Any) -> None:
    """Leave in `work` the half-length FFT of those frames."""
    gather_block(samples, first, framing, work, spare)
    fft(work, framing[4])
