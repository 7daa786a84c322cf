"""The mean and the deviation of each band of a feature, over a whole dataset."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.conversion.applying.applier import Applier, refuse_row
from petaudio.conversion.engines import Engine
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan
from petaudio.errors import TransformError
from petaudio.sources.tasks import Workload

_BLOCK_VALUES = 1 << 18


class FeatureStatistics(NamedTuple):
    """The `mean` and the standard deviation of a feature, as float32 with all of its axes but time."""

    mean: np.ndarray
    std: np.ndarray


@dataclass
class _Moments:
    """The `frames` seen, their `mean`, and the sum of their `squares` about it; and the rows that were `left_out`."""

    frames: int = 0
    mean: np.ndarray | None = None
    squares: np.ndarray | None = None
    left_out: int = 0
    first_failure: str = ""

    def add(self, frames: int, mean: np.ndarray, squares: np.ndarray) -> None:
        if self.mean is None or self.squares is None:
            self.frames, self.mean, self.squares = frames, mean, squares
            return
        if mean.shape != self.mean.shape:
            raise TransformError(
                f"the field has rows of the shapes {[*self.mean.shape, '...']} and {[*mean.shape, '...']}; "
                "give every row the same number of channels or bands"
            )
        shift, total = mean - self.mean, self.frames + frames
        self.squares = self.squares + squares + shift**2 * (self.frames * frames / total)
        self.frames, self.mean = total, self.mean + shift * (frames / total)


def measure_features(
    stored: Stored, applier: Applier, field: str, engine: Engine, *, skips: bool
) -> tuple[FeatureStatistics, str]:
    """Go through a dataset on an engine. Return the statistics, and a message on any rows that were left out."""
    seconds = stored.index.audio.seconds / max(1, stored.rows) if stored.index.audio else 0.0
    runs = Workload(1, True, seconds).runs(stored.rows, engine)
    tasks = [functools.partial(_measure, *run_of_rows(stored, *run), run[0], applier, field, skips) for run in runs]
    with engine.doing(f"measuring {field} in {stored.url}"):
        results = engine.run(tasks)
    total = _Moments()
    for each in results:
        if each.mean is not None and each.squares is not None:
            total.add(each.frames, each.mean, each.squares)
    failed = [each for each in results if each.left_out]
    message = (
        f"{sum(each.left_out for each in failed):,} row(s) were left out. The first: {failed[0].first_failure}"
        if failed
        else ""
    )
    if total.mean is None or total.squares is None:
        raise TransformError(
            f"no row of {stored.url} gives any frame of {field!r}, so it has no mean. "
            + (message or "Give a dataset with rows that the spec keeps")
        )
    deviation = np.sqrt(total.squares / total.frames)
    return FeatureStatistics(np.asarray(total.mean, np.float32), np.asarray(deviation, np.float32)), message


def _measure(stored: Stored, start: int, stop: int, key: int, applier: Applier, field: str, skips: bool) -> _Moments:
    moments = _Moments()
    time_first = applier.transform.has_time_first(field)

    def on_failure(message: str, error: Exception) -> None:
        if not skips:
            refuse_row(message, error)
        moments.left_out, moments.first_failure = moments.left_out + 1, moments.first_failure or message

    for table in scan(stored, applier.transform.columns, start, stop):
        for piece in applier.pieces(table, np.arange(key, key := key + table.num_rows), on_failure):
            if field not in piece.columns:
                raise TransformError(f"the transform gives no field {field!r}; choose from {', '.join(piece.columns)}")
            column = piece.columns[field]
            if isinstance(column, Arrays) and column.valid is not None:
                piece.columns[field] = column.shortened(column.valid, 0 if time_first else -1)
            for row in piece.values(field):
                if (values := np.atleast_1d(row)).dtype.kind not in "biuf":
                    raise TransformError(f"{field!r} is {row!r:.60}; name a field of numbers")
                values = np.moveaxis(values, 0, -1) if time_first else values
                step = max(1, _BLOCK_VALUES * values.shape[-1] // max(1, values.size))
                for at in range(0, values.shape[-1], step):
                    block = values[..., at : at + step].astype(float)
                    moments.add(block.shape[-1], block.mean(axis=-1), block.var(axis=-1) * block.shape[-1])
    return moments
