"""Sample-rate conversion."""

import numpy as np
import soxr


def resample(samples: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    """Resample float32 [frames] or [channels, frames], to the values and the length that `librosa.resample` gives."""
    if source_rate == target_rate:
        return samples
    frames = -(-samples.shape[-1] * target_rate // source_rate)
    result = np.zeros((*samples.shape[:-1], frames), np.float32)
    if frames:
        converted = soxr.resample(samples.T, source_rate, target_rate, "HQ").T[..., :frames]
        result[..., : converted.shape[-1]] = converted
    return result
