"""The page's pictures, as PNG."""

import io
from typing import Any

import numpy as np

from petaudio.audio.spectra import Stft
from petaudio.base.units import KIB, MIB, format_bytes
from petaudio.errors import PetaudioError

_COLOUR, _LIMIT_COLOUR = "#3b6ea5", "#b5402a"
_MOST_BARS = 300
_WAVE_COLUMNS = 1000
_SPECTROGRAM_FRAMES = 400
_RANGE_DB = 80


def durations(heights: np.ndarray, edges: np.ndarray) -> bytes:
    axes = _figure(2.4).subplots()
    axes.stairs(heights, edges, fill=True, color=_COLOUR)
    axes.set(xlabel="clip length (s)", ylabel="rows", xlim=(0, edges[-1] * 1.02))
    axes.locator_params("y", integer=True)
    return _png(axes)


def groups(sizes: np.ndarray, target_bytes: int | None) -> bytes:
    """Draw the sizes of the row groups. Where there are many groups, a bar is the largest of several."""
    axes, top = _figure(2.4).subplots(), max(sizes.max(), target_bytes or 0)
    unit, name = (MIB, "MiB") if top >= MIB else (KIB, "KiB")
    edges = np.unique(np.linspace(0, len(sizes), _MOST_BARS + 1).astype(np.int64))
    axes.stairs(np.maximum.reduceat(sizes, edges[:-1]) / unit, edges, fill=True, color=_COLOUR)
    if target_bytes:
        label = f"the budget's share for one group, {format_bytes(target_bytes)}"
        axes.axhline(target_bytes / unit, color=_LIMIT_COLOUR, linestyle="--", label=label)
        axes.legend(loc="upper right", frameon=False)
    axes.set(xlabel="row group", ylabel=name, xlim=(0, len(sizes)), ylim=(0, 1.3 * max(1, top) / unit))
    axes.locator_params("x", integer=True)
    return _png(axes)


def clip(samples: np.ndarray, sample_rate: int) -> bytes:
    wave, spectrum = _figure(2.8).subplots(2, sharex=True, height_ratios=(1, 2))
    samples, seconds = np.nan_to_num(samples, posinf=0, neginf=0), len(samples) / sample_rate
    starts = np.arange(0, len(samples), max(1, len(samples) // _WAVE_COLUMNS))
    low, high = (reduce.reduceat(samples, starts) for reduce in (np.minimum, np.maximum))
    wave.fill_between(starts / sample_rate, low, high, color=_COLOUR, linewidth=0.5)
    stft = Stft(512, max(64, len(samples) // _SPECTROGRAM_FRAMES))
    decibels = 20 * np.log10(1e-10 + np.abs(np.hstack([block for _, block in stft.blocks(samples)])))
    extent, floor = (0, seconds, 0, sample_rate / 2000), decibels.max() - _RANGE_DB
    spectrum.imshow(decibels, origin="lower", aspect="auto", extent=extent, vmin=floor, cmap="magma")
    spectrum.set(xlabel="time (s)", ylabel="kHz")
    return _png(wave, spectrum)


def _figure(height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise PetaudioError("the page's charts need matplotlib; pip install 'petaudio[plot]'") from error
    return Figure((6, height), dpi=130, layout="constrained", facecolor="white")


def _png(*all_axes: Any) -> bytes:
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
