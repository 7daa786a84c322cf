"""Sample-rate conversion."""

import numpy as np
import soxr


def resampled_lengths(
    lengths: np.ndarray, source_rates: np.ndarray | int, target_rates: np.ndarray | int
) -> np.ndarray:
    """Give the lengths that `librosa.resample` gives."""
    return -(-lengths * target_rates // source_rates)


def resample(samples: np.ndarray, source_rate: int, target_rate: int, result: np.ndarray) -> None:
    """Resample float32 [frames] or [channels, frames] as `librosa.resample` does, into `result`, which may overlap."""
    if source_rate != target_rate and samples.size:
        samples = soxr.resample(samples.T, source_rate, target_rate, "HQ").T
    shared = min(result.shape[-1], samples.shape[-1])
    result[..., :shared], result[..., shared:] = samples[..., :shared], 0
