"""Window, FFT and mel product in one compiled pass. The spectrum of only LANES frames exists at a time."""

from typing import Any

import numpy as np

from petaudio.audio.compiled import kernel
from petaudio.audio.lanes import LANES, load, splat, sqrt, store
from petaudio.audio.stft_kernel import Tables, aligned, flat, make_scratch, transform_block, untangled

# A matrix whose row `b` is `weights[offsets[b] : offsets[b + 1]]` from the column `firsts[b]` on, and 0 elsewhere.
Bands = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def _spectrum(work: Any, tables: Any, squared: bool, spectrum: Any, magnitude: Any, at: int, stride: int) -> None:
    _, twiddles, order = tables
    for k in range(order.size + 1):
        real, imag = untangled(work, order, twiddles, k)
        power = real * real + imag * imag
        if squared:
            store(spectrum, k * LANES, power)
        else:
            store(spectrum, k * LANES, sqrt(power))
        if magnitude.size:
            store(magnitude, at + k * stride, sqrt(power))


@kernel
def _weigh(bands: Any, spectrum: Any, mel: Any, at: int, stride: int) -> None:
    firsts, offsets, weights = bands
    for band in range(firsts.size):
        total, shift = splat(0.0), firsts[band] - offsets[band]
        for index in range(offsets[band], offsets[band + 1]):
            total = total + splat(weights[np.uintp(index)]) * load(spectrum, (index + shift) * LANES)
        store(mel, at + band * stride, total)


@kernel
def _mel_stft(
    samples: Any, hop: int, frames: int, tables: Any, bands: Any, squared: bool, scratch: Any, mel: Any, magnitude: Any
) -> None:
    tile, work, spectrum = scratch[0], aligned(scratch[1]), aligned(scratch[2])
    for block in range(0, frames, LANES):
        first = min(block, frames - LANES)  # The last block overlaps the one before it.
        transform_block(samples[first * hop :], hop, tables, tile, work)
        _spectrum(work, tables, squared, spectrum, magnitude, first, frames)
        _weigh(bands, spectrum, mel, first, frames)


def mel_stft(
    samples: np.ndarray,
    hop: int,
    tables: Tables,
    bands: Bands,
    squared: bool,
    mel: np.ndarray,
    magnitude: np.ndarray | None,
) -> None:
    """Fill contiguous float32 `mel` [bands, frames] from magnitude, or its square. The rest is as for `polar_stft`."""
    n_fft = len(tables[0])
    scratch = (*make_scratch(n_fft, hop), np.empty((n_fft // 2 + 2) * LANES, np.float32))
    _mel_stft(samples, hop, mel.shape[1], tables, bands, squared, scratch, flat(mel), flat(magnitude))


@kernel
def multiply(bands: Any, values: Any, product: Any, start: int) -> None:
    """Write `bands @ values` into the columns of `product` from `start` on. BLAS would start threads of its own."""
    firsts, offsets, weights = bands
    frames = values.shape[1]
    for band in range(firsts.size):
        total = product[band, start : start + frames]
        for frame in range(frames):
            total[frame] = 0
        for index in range(offsets[band], offsets[band + 1]):
            weight, row = weights[index], values[firsts[band] + index - offsets[band]]
            for frame in range(frames):
                total[frame] += weight * row[frame]
