"""Some of a dataset's rows as a dataset, and the whole columns that such a choice is made from."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.dataset.columns import ENCODED, LENGTH_SCHEMA, clip_seconds
from petaudio.dataset.histogram import Bin, bins_of, merged
from petaudio.dataset.index import AudioSummary, Index, Part
from petaudio.dataset.kept import RowMask, count_runs
from petaudio.dataset.parquet.read_ahead import open_reader
from petaudio.dataset.stored import Stored
from petaudio.storage.waiting import MAX_REQUESTS

_STEP_BYTES = 4 * MIB
_STEP_ROWS = 1 << 16


def scan(stored: Stored, columns: Sequence[str], first: int = 0, stop: int | None = None) -> Iterator[pa.Table]:
    """Yield rows in order, by default all, a few megabytes at a time."""
    stop = stored.rows if stop is None else stop
    row_bytes = sum(stored.index.column_bytes.get(name, 0) for name in columns) // max(1, stored.rows)
    step = max(1, min(_STEP_ROWS, _STEP_BYTES // max(1, row_bytes)))
    with open_reader(stored, columns, MAX_REQUESTS) as reader:
        reader.expect(iter([(first, stop)]))
        for start in range(first, stop, step):
            yield reader.read(start, min(stop, start + step))


def run_of_rows(stored: Stored, start: int, stop: int) -> tuple[Stored, int, int]:
    """Give only the files that some rows are in, for a task to carry, and the start and stop of the rows there."""
    first, last = stored.find(start)[0], stored.find(stop - 1)[0]
    parts, before = stored.index.parts[first : last + 1], stored.part_starts[first]
    share = sum(part.rows for part in parts) / stored.rows
    column_bytes = {name: int(size * share) for name, size in stored.index.column_bytes.items()}
    index = Index(stored.index.schema, parts, column_bytes, format_version=stored.index.format_version)
    return Stored(stored.url, index, stored.storage), start - before, stop - before


def scan_lengths(stored: Stored) -> Iterator[pa.Table]:
    """Yield each row's rate, channels and frames."""
    return scan(stored, LENGTH_SCHEMA.names)


def select(stored: Stored, mask: np.ndarray) -> Stored:
    """Make a view of the rows where `mask` is true."""
    index, starts = stored.index, stored.part_starts
    parts = [_narrowed(part, mask[starts[number] : starts[number + 1]]) for number, part in enumerate(index.parts)]
    share = np.count_nonzero(mask) / max(1, stored.rows)
    column_bytes = {name: int(np.ceil(size * share)) for name, size in index.column_bytes.items()}
    values, row = index.largest_row
    largest = (values, int(np.count_nonzero(mask[:row]))) if values and mask[row] else (0, 0)
    narrowed = dataclasses.replace(index, parts=parts, column_bytes=column_bytes, counts={}, largest_row=largest)
    view = Stored(stored.url, narrowed, stored.storage)
    if not index.audio:
        return view
    seconds, bins = survey_lengths(view)
    if ENCODED in column_bytes:  # A filter may keep the long clips, or the short ones.
        kept, whole = (sum(each.samples * each.clips for each in own) for own in (bins, length_bins(stored)))
        column_bytes[ENCODED] = int(np.ceil(index.column_bytes[ENCODED] * kept / max(1, whole)))
    audio = AudioSummary.of(index.audio.column, seconds, bins)
    return Stored(stored.url, dataclasses.replace(view.index, audio=audio), stored.storage)


def length_bins(stored: Stored) -> list[Bin]:
    """Give the histogram of the lengths of a dataset's clips: from its index, if that has one."""
    audio = stored.index.audio
    if audio and audio.bins is not None and sum(each.clips for each in audio.bins) == stored.rows:
        return audio.bins
    return survey_lengths(stored)[1]


def survey_lengths(stored: Stored) -> tuple[float, list[Bin]]:
    """Read the lengths of all clips, and give their seconds and their histogram."""
    seconds, bins, first = 0.0, list[Bin](), 0
    for table in filter(len, scan_lengths(stored)):
        seconds, bins = seconds + float(clip_seconds(table).sum()), merged([*bins, *bins_of(table, first)])
        first += table.num_rows
    return seconds, bins


def row_mask(part: Part) -> np.ndarray:
    """Mark the rows of a part's file that it has."""
    return part.kept.mask() if part.kept else np.ones(part.rows, bool)


def _narrowed(part: Part, chosen: np.ndarray) -> Part:
    whole, mask = part.physical, row_mask(part)
    mask[mask.copy()] = chosen
    rows = np.array(whole.group_rows, np.int64)
    kept = count_runs(mask, np.cumsum(rows) - rows)
    sizes = np.ceil(np.array(whole.group_bytes) * (kept / np.maximum(1, rows))).astype(np.int64)
    audio_bytes = whole.audio_bytes * int(kept.sum()) // max(1, whole.rows)
    return dataclasses.replace(
        whole,
        group_rows=kept.tolist(),
        group_bytes=sizes.tolist(),
        audio_bytes=audio_bytes,
        kept=RowMask(mask),
        whole=whole,
    )
