"""The memory that one dataset calls for: reading it, and its rows after the transform."""

import contextlib
import copy
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from petaudio.base.units import KIB, MIB
from petaudio.dataset.columns import (
    CHANNELS,
    ENCODED,
    FRAMES,
    LENGTH_SCHEMA,
    POINTER_COLUMNS,
    SAMPLE_RATE,
    audio_prefix,
    other_audio_columns,
    row_label,
)
from petaudio.dataset.histogram import Bin, as_columns
from petaudio.dataset.parquet.read_ahead import read_share, request_bytes
from petaudio.dataset.parquet.reader import RowReader, reader_bytes
from petaudio.dataset.stored import Stored
from petaudio.dataset.stored_audio import clip_column, clip_ranges
from petaudio.dataset.views.selection import length_bins, scan
from petaudio.errors import MissingFileError, TransformError, reason_of
from petaudio.loading.memory.largest import largest_rows
from petaudio.loading.sampling.order import ROW_COST, Shuffle
from petaudio.loading.source import LoaderInput
from petaudio.sources.base import spread
from petaudio.storage import urls
from petaudio.storage.ranges import MOST_READ, REQUEST_BYTES
from petaudio.storage.waiting import map_requests
from petaudio.transforms.sizes.measure import MeasuredRow, clip_samples, frame_row_bytes, measure, most_samples
from petaudio.transforms.sizes.model import SizeModel

FRAME_BYTES = 8 * MIB
# An audio window is cut by the mean size of clips, and may be this much larger before it is fetched in parts.
AUDIO_WINDOW_SLACK = 1.5
# Each request that may be in flight lets this much more audio be fetched ahead.
AHEAD_BYTES_PER_REQUEST = 4 * MIB
# The fetched clips of a row are noted in Python objects.
_FETCHED_ROW_BYTES = KIB
# The arrays that plan an epoch and the next have an entry for each row group, and there are more where audio is stored.
_GROUP_BYTES = 80
_AUDIO_GROUP_BYTES = 112
_SKIPPED_BYTES = 8 * MIB
_AT_ONCE_BYTES = 10 * MIB
_TOKEN_MARGIN = 1.25
_SAMPLE_ROWS = (8, 96)  # The second, where none of the first gives any output.


class Footprint:
    """A dataset's size `model`, and its `sizes` for the longest clip in each of the `bins` of its lengths.

    A row that fails while it is measured is passed over, and the epoch reports it. If all do, that is the spec's
    fault, which is raised here, unless the loader may skip as many as `allowed_errors` rows. With a
    `length_column`, a row is delivered in at most `token_bytes` for each of its tokens.
    """

    def __init__(
        self, source: LoaderInput, budget_bytes: int, allowed_errors: int = 0, length_column: str | None = None
    ) -> None:
        self.source, stored, transform = source, source.stored, source.transform
        others = [audio_prefix(name) for name in other_audio_columns(stored.index.schema.names)]
        others = [prefix for prefix in others if prefix + FRAMES in transform.columns]
        bins = length_bins(stored) if others or {*LENGTH_SCHEMA.names} <= {*transform.columns} else []
        self.bins, self.columns = bins or [Bin(0, 0, 0, 0, stored.rows, 0)], as_columns(bins) if bins else {}
        for prefix in others if bins else ():
            self.columns = {**self.columns, **_lengths_beside(stored, prefix, bins)}
        self.seconds = np.array([each.seconds for each in self.bins])
        if not transform.calls_user_code:  # So that a wrong sample rate is refused, whichever clips have it.
            transform.follow(self.columns, len(self.bins))
        limit = most_samples(transform, [_median_samples(self.bins)], budget_bytes)
        largest = largest_rows(source, length_column)
        for count in _SAMPLE_ROWS:
            numbers, rows = self._sample(count, limit, largest, length_column)
            measured = _measure(source, rows, limit)
            if usable := [table for table, row in zip(rows, measured, strict=True) if row.output_rows]:
                break
        if measured and all(row.error for row in measured) and allowed_errors < 0.9 * stored.rows:
            raise _failed_throughout(stored, numbers, rows[0], measured[0].error) from measured[0].error
        self.model = SizeModel(transform, measured, self.columns, float(self.seconds.max()))
        self.token_bytes = self._stored_token_bytes = math.inf
        if length_column and usable:
            tokens = np.array([max(1, table[length_column][0].as_py()) for table in rows])
            delivered = np.array([sum(row.field_bytes.values()) for row in measured])
            self.token_bytes = _TOKEN_MARGIN * float((delivered / tokens).max()) if not bins else math.inf
            self._stored_token_bytes = _TOKEN_MARGIN * float(
                max(table.nbytes / count for table, count in zip(rows, tokens, strict=True))
            )
        output_bytes = max([1, *(sum(row.field_bytes.values()) for row in measured)])
        frame = usable[: max(2, FRAME_BYTES // output_bytes)] if transform.whole_frames else []
        self.frame_row_bytes = frame_row_bytes(transform, frame)
        self._read_share = read_share(stored, source.file_columns)
        self._reader_bytes = reader_bytes(stored, source.file_columns)
        self._clip_sizes, self._clip_counts, all_fetched = _added_clips(source)
        self._fetches = source.has_distant_clips and bool(self._clip_sizes.any())
        self.waits_for_audio = source.remote_audio or (not all_fetched and not urls.is_local(stored.url))
        # A thread's allocator may keep the memory of its last answer.
        self.request_bytes = request_bytes(stored, source.file_columns)
        self.request_bytes += (AHEAD_BYTES_PER_REQUEST + REQUEST_BYTES) * self._fetches
        # Large rows may lie side by side, in a group whose mean is small.
        rest = (row.drop([name for name in row.column_names if name.endswith(ENCODED)]) for row in rows)
        self._sampled_bytes = max((row.nbytes for row in rest), default=0)

    def stored_bytes(self, rows: int, tokens: int = 0) -> int:
        """Estimate the most that so many rows take as they are stored, if they have no more than any `tokens`."""
        groups, sizes = self.source.groups, self.source.stored.index.column_bytes
        by_groups = largest_sum(self._read_share * groups.sizes / groups.rows, groups.rows, rows)
        embedded = 0
        if ENCODED in self.source.file_columns:
            samples, clips = np.array([(each.samples, each.clips) for each in self.bins], float).T
            embedded = largest_sum(samples * sizes.get(ENCODED, 0) / max(1, samples @ clips), clips, rows)
        most = max(by_groups, embedded + rows * self._sampled_bytes) + self._clip_bytes(rows)
        return int(min(most, tokens * self._stored_token_bytes)) if tokens else most

    def window_bytes(self, planned_bytes: int) -> int:
        """Give the most of the columns read that is held at once, where the order has windows of `planned_bytes`."""
        stored = self.source.stored
        whole = sum(sum(part.physical.group_bytes) for part in stored.index.parts)
        share = min(1.0, planned_bytes / max(1, whole + ROW_COST * stored.rows))
        return int(share * whole * self._read_share)

    def reading_bytes(self, shuffle: Shuffle) -> int:
        """Estimate what reading takes. A window is held twice as it is joined, and Arrow's buffers double."""
        groups, rows, planned_bytes = self.source.groups, self.source.stored.rows, shuffle.window_bytes
        share = min(1.0, planned_bytes / max(1, int(groups.sizes.sum()) + ROW_COST * rows))
        window = 3 * self.window_bytes(planned_bytes) + int(2 * ROW_COST * rows * share)
        if groups.audio_sizes.any():
            window += int(2 * ROW_COST * rows * share)  # For sorting into runs.
        if self._fetches:
            window += self._audio_window_bytes(shuffle.audio_bytes)
        return window + 2 * self.stored_bytes(1) + self.listing_bytes + self._reader_bytes + self.model.held_bytes

    @property
    def listing_bytes(self) -> int:
        """The memory that grows with the dataset: its index, and the order of its row groups."""
        groups = self.source.groups
        group_bytes = _GROUP_BYTES + (_AUDIO_GROUP_BYTES if groups.audio_sizes.any() else 0)
        return self.source.stored.index.held_bytes + group_bytes * len(groups.rows)

    def _clip_bytes(self, rows: int) -> int:
        """Estimate the most that the reader adds to so many rows from the dataset's tar files."""
        if not self._clip_sizes.any():
            return 0
        by_length = largest_sum(self._clip_sizes, self._clip_counts, rows)
        if not self._clip_sizes.all():
            return by_length
        # Clips of one length differ in size where some files have another encoding.
        parts = [part for part in self.source.stored.index.parts if part.rows]
        counts = np.array([part.rows for part in parts])
        sizes = np.array([part.audio_bytes for part in parts]) / counts
        share = (self._clip_sizes @ self._clip_counts) / max(1, sizes @ counts)
        return max(by_length, largest_sum(min(1, share) * sizes, counts, rows))

    def _audio_window_bytes(self, planned_bytes: int) -> int:
        """Estimate the answers that are held for one audio window, and one more that a store's client copies."""
        all_bytes = float(self._clip_sizes @ self._clip_counts)
        held_bytes = min(AUDIO_WINDOW_SLACK * planned_bytes, MOST_READ * all_bytes)
        rows = self._clip_counts.sum() * min(1.0, held_bytes / all_bytes)
        return int(held_bytes + min(held_bytes, REQUEST_BYTES) + rows * _FETCHED_ROW_BYTES)

    def _sample(
        self, count: int, limit: float, largest: set[int], length_column: str | None
    ) -> tuple[list[int], list[pa.Table]]:
        """Read the largest rows, the longest clips, and rows from all over; but from near the start of a huge group."""
        stored = self.source.stored
        transform = self.source.transform
        groups = self.source.groups
        columns = list(dict.fromkeys([*transform.columns, *([length_column] if length_column else [])]))
        numbers = set(largest)
        for row in spread(stored.rows, count):
            group = np.searchsorted(groups.starts, row, "right") - 1
            reach = min(1.0, _SKIPPED_BYTES / max(1, groups.sizes[group]))
            numbers.add(int(groups.starts[group] + (row - groups.starts[group]) * reach))
        if stored.index.largest_row[0]:  # Stored features are as large as their lists, which no length tells.
            numbers.add(stored.index.largest_row[1])
        # Audio that comes with the row is read whole, and so may be what a function of frames reads for itself.
        whole = transform.whole_frames or any(name.endswith(ENCODED) for name in transform.columns)
        if bins := [each for each in self.bins if each.longest and (each.samples <= limit or not whole)]:
            numbers |= {
                max(bins, key=lambda each: (getattr(each, key), -each.row)).row for key in ("samples", "seconds")
            }
        if whole:
            numbers = numbers - {each.row for each in self.bins if each.samples > limit} or numbers

        def read(some: Sequence[int]) -> list[pa.Table]:
            with RowReader(stored, columns) as reader:
                return [reader.read(row, row + 1).take([0]) for row in some]  # A slice would keep its neighbours.

        group_bytes = max((size for part in stored.index.parts for size in part.physical.group_bytes), default=0)
        readers = 1 if urls.is_local(stored.url) else max(1, min(len(numbers), _AT_ONCE_BYTES // max(MIB, group_bytes)))
        if group_bytes < MIB:  # Each reader fetches a footer.
            readers = min(readers, len(stored.index.parts) or 1)
        shares = [each.tolist() for each in np.array_split(sorted(numbers), readers)]
        found = zip(sorted(numbers), (row for rows in map_requests(read, shares) for row in rows), strict=True)
        rows = dict(found)
        if transform.whole_frames:
            rows = {number: row for number, row in rows.items() if clip_samples(row) <= limit} or rows
        return list(rows), list(rows.values())


def _measure(source: LoaderInput, rows: Sequence[pa.Table], limit: float) -> list[MeasuredRow]:
    """Measure some rows. Each would wait for its distant clips in turn, so those are first fetched all at once."""
    columns = source.transform.columns
    prefixes = [
        prefix
        for prefix in source.clip_prefixes
        if prefix + ENCODED not in columns and all(prefix + name in columns for name in POINTER_COLUMNS)
    ]
    if not (prefixes and rows):
        return measure(source.transform, rows, limit)
    most_bytes = _AT_ONCE_BYTES // (len(rows) * len(prefixes))

    def with_clips(row: pa.Table) -> pa.Table:
        for prefix in prefixes:
            (clip,) = clip_ranges(row, prefix)
            content = None
            if clip and clip.size_bytes <= most_bytes:
                with contextlib.suppress(MissingFileError):  # The row then fails as it is measured.
                    content = source.stored.storage.read_range(*clip)
            row = row.append_column(prefix + ENCODED, clip_column([content]))
        return row

    plan = copy.copy(source.transform)
    plan.columns = [*columns, *(prefix + ENCODED for prefix in prefixes)]
    return measure(plan, map_requests(with_clips, rows), limit)


def largest_sum(sizes: np.ndarray, counts: np.ndarray, rows: int) -> int:
    """Sum the sizes of the `rows` largest rows, where each size stands for so many of them."""
    order = np.argsort(-sizes) if len(sizes) <= rows else np.argpartition(-sizes, rows)[:rows]
    order = order[np.argsort(-sizes[order])]
    taken = np.diff(np.minimum(np.cumsum(counts[order]), rows), prepend=0)
    return math.ceil(taken @ sizes[order])


def _added_clips(source: LoaderInput) -> tuple[np.ndarray, np.ndarray, bool]:
    """Find the bytes that the reader adds to a row in each bin of lengths, the bin's rows, and if it adds every clip.

    A further audio column's clips are taken to be as long as the first's.
    """
    bins = length_bins(source.stored) if source.clip_prefixes else []
    samples = np.array([each.samples for each in bins], float)
    counts = np.array([each.clips for each in bins], np.int64)
    sizes, all_added = np.zeros(len(bins)), True
    for prefix in source.clip_prefixes:
        whole = source.needs_whole_clips(prefix, {prefix + name: each for name, each in as_columns(bins).items()})
        column_bytes = source.stored.index.column_bytes.get(prefix + ENCODED, 0)
        sizes += whole * samples * column_bytes / max(1, samples @ counts)
        all_added = all_added and bool(np.all(whole))
    return sizes, counts, all_added


def _lengths_beside(stored: Stored, prefix: str, bins: Sequence[Bin]) -> dict[str, np.ndarray]:
    """Bound a further audio column for each bin of the first, as if the long clips of both were in the same rows."""
    seconds, rate, channels = [], 1, 1
    for table in scan(stored, [prefix + name for name in (FRAMES, SAMPLE_RATE, CHANNELS)]):
        frames, rates, counts = (column.to_numpy() for column in table.columns)
        seconds.append((frames / rates).astype(np.float32))
        rate, channels = max(rate, int(rates.max())), max(channels, int(counts.max()))
    order = np.argsort([each.seconds for each in bins])
    frames = np.empty(len(bins), np.int64)
    frames[order] = np.rint(
        np.sort(np.concatenate(seconds))[np.cumsum([bins[at].clips for at in order]) - 1] * float(rate)
    )
    return {prefix + FRAMES: frames, prefix + SAMPLE_RATE: 0 * frames + rate, prefix + CHANNELS: 0 * frames + channels}


def _median_samples(bins: Sequence[Bin]) -> int:
    ordered = sorted(bins, key=lambda each: each.samples)
    counts = np.cumsum([each.clips for each in ordered])
    return ordered[int(np.searchsorted(counts, counts[-1] / 2))].samples


def _failed_throughout(
    stored: Stored, numbers: Sequence[int], row: pa.Table, error: Exception | None
) -> TransformError:
    label = row_label(row.to_pylist()[0])
    return TransformError(
        f"the transform failed on all {len(numbers)} rows that were tried, from all over the dataset, so the fault "
        "lies in the spec or the options, and skipping rows cannot help. They were tried one at a time. "
        f"The first: {stored.where(numbers[0])}"
        f"{f' ({label})' if label else ''}: {reason_of(error)}"
    )
