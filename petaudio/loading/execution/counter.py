"""Counting the rows that a loader delivered and those that failed."""

import warnings
from collections.abc import Sequence

from petaudio.base.tolerance import Tolerance
from petaudio.dataset.stored import Stored
from petaudio.errors import PetaudioWarning, TransformError
from petaudio.loading.execution.batch import BadRow, Batch
from petaudio.loading.stats import LoaderStats

_WARNINGS_PER_EPOCH = 10


class RowCounter:
    """The counter of one iteration over epochs of `all_rows` rows, of which `epoch_rows` are this rank's."""

    def __init__(
        self,
        stats: LoaderStats,
        stored: Sequence[Stored],
        tolerance: Tolerance,
        epoch_rows: int,
        all_rows: int,
        *,
        can_skip: bool = True,
        quiet: bool = False,
    ) -> None:
        self._remedy = "To pass over such rows, set on_error='skip'" if can_skip else "Mend the row, or filter it out"
        self._stats, self._stored, self._tolerance, self._epoch_rows = stats, stored, tolerance, epoch_rows
        self._warn = (lambda message: None) if quiet else _warn
        self._allowed = tolerance.allowed_in_share(epoch_rows, all_rows)
        self._epoch, self._skipped, self._warned_of_repeats = -1, 0, False

    def add(self, batch: Batch) -> None:
        """Count a batch's lost rows, and raise if they are too many."""
        if (epoch := batch.job.plan.epoch) != self._epoch:
            self._epoch, self._skipped = epoch, 0
        batch.timings.add_to(self._stats)
        lost = 0
        for row in batch.bad_rows:
            self._add_bad_row(row)
            lost += row.lost
        self._stats.filtered_rows += max(0, batch.job.stop - batch.job.start - lost - batch.rows)

    def add_batch(self, rows: int, repeated: int = 0) -> None:
        """Count a delivered batch, whose `rows` include the `repeated`."""
        self._stats.batches += 1
        self._stats.rows += rows
        self._stats.repeated_rows += repeated
        if repeated and not self._warned_of_repeats:
            self._warned_of_repeats = True
            self._warn(
                "rows are being repeated, so that no batch is empty, or short under drop_last, and every rank gets "
                "len(loader) batches; stats.repeated_rows counts them, and even_batches=False turns this off"
            )

    def _add_bad_row(self, row: BadRow) -> None:
        what = f"{self._stored[row.source].where(row.row_id)}{f' ({row.label})' if row.label else ''}: {row.reason}"
        if self._tolerance.on_error == "raise":
            raise TransformError(f"{what}. {self._remedy}") from row.error
        if not row.lost:
            self._warn(what)
            return
        self._skipped += 1
        self._stats.skipped_rows += 1
        if self._skipped > (allowed := self._allowed):
            raise TransformError(
                f"{self._skipped:,} rows have failed in epoch {self._epoch}, and max_error_rate="
                f"{self._tolerance.max_error_rate} allows {allowed:,} of {self._epoch_rows:,}; mend them, or raise it. "
                f"The last: {what}"
            )
        if self._skipped <= _WARNINGS_PER_EPOCH:
            more = " (later ones in this epoch are only counted)" if self._skipped == _WARNINGS_PER_EPOCH else ""
            self._warn(f"skipped {what}{more}")


def _warn(message: str) -> None:
    warnings.warn(message, PetaudioWarning, stacklevel=2)
