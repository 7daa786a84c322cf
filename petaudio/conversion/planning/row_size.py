"""The size of a source's rows after the transform, in the few figures that a plan of row groups records."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from petaudio.conversion.planning.survey import Survey
from petaudio.dataset.columns import ENCODED, LENGTH_SCHEMA, audio_prefixes, clip_seconds
from petaudio.transforms.chain_spec import PETASTORM_PIECE_ROWS
from petaudio.transforms.sizes.measure import MeasuredRow
from petaudio.transforms.sizes.model import Line, SizeModel
from petaudio.transforms.values import from_arrow


@dataclass(frozen=True)
class RowSize:
    """A line, `base_bytes + bytes_per_second * seconds`, that lies on or above every sampled row.

    `row_bytes` is that line at the sample's mean length, and `largest_bytes` at its longest clip. Where audio is
    to be embedded, all of the source's is predicted to take `embedded_bytes`, and takes `source_bytes` now. A row
    then has `stored_bytes` in Parquet, and `clip_bytes` in a tar file.
    """

    row_bytes: int
    largest_bytes: int
    base_bytes: float
    bytes_per_second: float
    scratch_bytes: int
    stored_bytes: int
    measured_rows: int
    field_bytes: dict[str, int]
    clip_bytes: int = 0
    source_bytes: int = 0
    embedded_bytes: int = 0


def fit_row_size(survey: Survey) -> RowSize:
    measured, sample, transform = survey.measure(), survey.sample, survey.transform
    clips = [prefix + ENCODED for prefix in audio_prefixes(sample.column_names)]
    clips = [name for name in clips if name in sample.column_names]
    clip_bytes = sample.select(clips).nbytes // max(1, sample.num_rows)
    stored_bytes = max(1, sample.drop(clips).nbytes // max(1, sample.num_rows))
    if not measured:
        return RowSize(stored_bytes, stored_bytes, stored_bytes, 0, 0, stored_bytes, 0, {}, clip_bytes)
    if not transform.steps:  # Only a step reads stored audio for a reader of whole groups.
        measured = [_without(row, clips) for row in measured]
    columns = {
        name: from_arrow(sample[name])
        for name in sample.column_names
        if name.endswith(tuple(LENGTH_SCHEMA.names)) and sample[name].type in LENGTH_SCHEMA.types
    }
    model, seconds = (
        SizeModel(transform, measured, columns, np.inf),
        clip_seconds(sample),
    )  # Longer ones may be unsampled.
    sizes = model.sizes(columns, seconds)
    growing = sum((size for name, size in sizes.fields.items() if name in model.varying), np.zeros(len(seconds)))
    slope = Line.above(seconds, growing, np.inf).per_second
    line = Line(float((sum(sizes.fields.values()) - slope * seconds).max()), slope)
    row_bytes, largest_bytes = line.at(np.array([seconds.mean(), seconds.max()])).tolist()
    # A function's own figure is what was seen, without the allowances that the loader adds.
    temporary = max(row.temporary_bytes for row in measured) if transform.calls_user_code else sizes.temporary.max()
    return RowSize(
        row_bytes=max(1, row_bytes),
        largest_bytes=max(1, largest_bytes),
        base_bytes=line.base,
        bytes_per_second=slope,
        scratch_bytes=int(PETASTORM_PIECE_ROWS * sizes.scratch.max() + temporary),
        stored_bytes=stored_bytes,
        clip_bytes=clip_bytes,
        measured_rows=len(measured),
        field_bytes={
            name: round(
                np.mean(
                    sizes.fields[name] if name in model.exact else [row.field_bytes.get(name, 0) for row in measured]
                )
            )
            for name in model.fields
        },
    )


def _without(row: MeasuredRow, fields: Collection[str]) -> MeasuredRow:
    field_bytes = {name: size for name, size in row.field_bytes.items() if name not in fields}
    return dataclasses.replace(row, field_bytes=field_bytes)
