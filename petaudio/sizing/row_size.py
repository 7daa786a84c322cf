"""The size of a row after the transform, as a function of its clip's length."""

from dataclasses import dataclass

import numpy as np

from petaudio.dataset.columns import clip_seconds
from petaudio.sizing.measure import MeasuredRow, varying_fields
from petaudio.sizing.survey import Survey


@dataclass(frozen=True)
class RowSize:
    """`base_bytes + bytes_per_second * seconds` lies on or above every row measured.

    `row_bytes` is that line at the sample's mean length, and `largest_bytes` at its longest clip.
    """

    row_bytes: int
    largest_bytes: int
    base_bytes: float
    bytes_per_second: float
    scratch_bytes: int
    stored_bytes: int
    measured_rows: int
    field_bytes: dict[str, int]


def fit_row_size(survey: Survey) -> RowSize:
    measured = survey.measure()
    stored_bytes = max(1, survey.sample.nbytes // max(1, survey.sample.num_rows))
    if not measured:
        return RowSize(stored_bytes, stored_bytes, stored_bytes, 0, 0, stored_bytes, 0, {})
    slope = _slope(measured, varying_fields(survey.transform, measured))
    base = max(row.output_bytes - slope * row.seconds for row in measured)
    seconds = clip_seconds(survey.sample)
    return RowSize(
        row_bytes=max(1, int(np.ceil(base + slope * seconds.mean()))),
        largest_bytes=max(1, int(np.ceil(base + slope * seconds.max()))),
        base_bytes=base,
        bytes_per_second=slope,
        scratch_bytes=max(row.scratch_bytes for row in measured),
        stored_bytes=stored_bytes,
        measured_rows=len(measured),
        field_bytes={
            name: round(sum(row.field_bytes.get(name, 0) for row in measured) / len(measured))
            for name in measured[0].field_bytes
        },
    )


def _slope(measured: list[MeasuredRow], varying: set[str]) -> float:
    seconds = np.array([row.seconds for row in measured])
    sizes = np.array([sum(row.field_bytes.get(name, 0) for name in varying) for row in measured], float)
    if not sizes.any() or not seconds.any():
        return 0.0
    if np.ptp(seconds) < 0.01 * seconds.max():  # Clips of one length show no slope; longer ones may lie unsampled.
        return float(sizes.max() / seconds.max())
    return max(0.0, float(np.cov(seconds, sizes)[0, 1] / seconds.var(ddof=1)))
