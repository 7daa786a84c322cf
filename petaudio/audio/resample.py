"""Sample-rate conversion."""

from collections.abc import Callable

import numpy as np
import soxr


def resample(
    samples: np.ndarray,
    source_rate: int,
    target_rate: int,
    empty: Callable[[tuple[int, ...]], np.ndarray] | None = None,
) -> np.ndarray:
    """Resample float32 [frames] or [channels, frames], to the values and the length that `librosa.resample` gives."""
    if source_rate == target_rate:
        return samples
    frames = -(-samples.shape[-1] * target_rate // source_rate)
    converted = soxr.resample(samples.T, source_rate, target_rate, "HQ").T if frames else samples
    result = (empty or _new)((*samples.shape[:-1], frames))
    shared = min(frames, converted.shape[-1])
    result[..., :shared], result[..., shared:] = converted[..., :shared], 0
    return result


def _new(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, np.float32)
