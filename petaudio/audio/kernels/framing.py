"""From a clip to the FFT of LANES of its frames. Padding is made only for the frames that reach past an end."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, kernel
from petaudio.audio.kernels.fft import fft, make_plan
from petaudio.audio.kernels.lanes import LANES, load, store_transposed

# The hop, the padding before the clip, the number of its mode, half of the window, and the FFT's plan.
Framing = tuple[int, int, int, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]

_CONSTANT, _REFLECT, _EDGE = range(3)
_PAD_MODES = ("constant", "reflect", "edge", "symmetric")


def make_framing(window: np.ndarray, hop: int, margin: int, pad_mode: str) -> Framing:
    """The window's length is a multiple of LANES. It is halved because `mirrored_bins` doubles."""
    return int(hop), int(margin), _PAD_MODES.index(pad_mode), (window / 2).astype(np.float32), make_plan(len(window))


def make_scratch(framing: Framing) -> np.ndarray:
    """Room to align it, for `work`, and for padded frames or for a spectrum."""
    return np.empty((2 * len(framing[3]) + 2) * LANES, np.float32)


@inlined
def divided(scratch: Any, n_fft: int) -> Any:
    """`work`, and memory that is free between calls of `transform_block`."""
    start = (-np.intp(scratch.ctypes.data) // 4) % LANES
    return scratch[start : start + n_fft * LANES], scratch[start + n_fft * LANES :]


@inlined
def _outside(samples: Any, at: int, mode: int) -> float:
    """As `np.pad` continues the clip."""
    size = samples.size
    if mode == _CONSTANT or not size:
        return np.float32(0)  # type: ignore[return-value]
    if mode == _EDGE or size == 1:
        return samples[min(max(at, 0), size - 1)]
    repeated = 0 if mode == _REFLECT else 1
    period = 2 * (size - 1 + repeated)
    at %= period
    return samples[at if at < size else period - repeated - at]


@kernel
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
def _gather(samples: Any, start: int, hop: int, window: Any, work: Any) -> None:
    for at in range(0, window.size, LANES):
        store_transposed(work, at * LANES, samples, start + at, hop, load(window, at))


@kernel
def transform_block(samples: Any, first: int, framing: Any, work: Any, spare: Any) -> None:
    """Leave in `work` the half-length FFT of the frames from `first` on, whether or not the clip has that many."""
    hop, margin, mode, window, plan = framing
    start, n_fft = first * hop - margin, window.size
    reach = (LANES - 1) * hop + n_fft
    if 0 <= start <= samples.size - reach:
        _gather(samples, start, hop, window, work)
    else:
        if hop <= n_fft:
            _stage(samples, start, mode, spare[:reach])
        else:
            for lane in range(LANES):
                _stage(samples, start + lane * hop, mode, spare[lane * n_fft : (lane + 1) * n_fft])
        _gather(spare, 0, min(hop, n_fft), window, work)
    fft(work, plan)
