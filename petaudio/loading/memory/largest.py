"""Finding the rows that are likely to take the most memory, where the index has no length that tells."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES
from petaudio.base.units import GIB, MIB
from petaudio.clips.finders import NamedClips
from petaudio.dataset.columns import AUDIO_TYPES
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.durations import DURATION, scan_tokens
from petaudio.dataset.views.selection import scan
from petaudio.errors import AudioError
from petaudio.loading.source import LoaderInput
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests
from petaudio.transforms.steps.load import LoadAudio

# The most to read of the columns whose values vary in size. A conversion's groups are small, so their sizes show
# where the large rows are.
_PLAIN_BYTES = GIB
_CONVERTED_BYTES = 16 * MIB
_CONVERTED_GROUPS = 16
# The most audio files whose headers are read.
_LOCAL_HEADERS = 50_000
_DISTANT_HEADERS = 2_000
_BYTES_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def largest_rows(source: LoaderInput, length_column: str | None) -> set[int]:
    """Find the rows with the largest value of each column, with the longest audio, and at both ends of a length."""
    rows = _largest_values(source)
    for step, _ in source.transform.steps:
        if isinstance(step, LoadAudio) and isinstance(step.clips, NamedClips):
            rows |= _longest_clips(source, step.clips)
    if length_column and source.stored.rows:
        lengths = np.concatenate([each.astype(np.float32) for each in scan_tokens(source.stored, length_column)])
        rows |= {int(lengths.argmin()), int(lengths.argmax())}
    return rows


def _largest_values(source: LoaderInput) -> set[int]:
    stored = source.stored
    names = [name for name in source.file_columns if name in source.transform.columns]
    names = [name for name in names if not name.endswith(tuple(AUDIO_TYPES))]
    names = [name for name in names if _varies(stored.index.schema.field(name).type)]
    largest = dict.fromkeys(names, (0, 0))
    for first, stop in _crowded_runs(source, names) if names else ():
        for table in scan(stored, names, first, stop):
            for name in names:
                sizes = _value_sizes(table[name].combine_chunks())
                if sizes.max() > largest[name][0]:
                    largest[name] = (int(sizes.max()), first + int(sizes.argmax()))
            first += table.num_rows
    return {row for size, row in largest.values() if size}


def _crowded_runs(source: LoaderInput, names: Sequence[str]) -> list[tuple[int, int]]:
    """Choose the rows to read: all, or if that is too much, the groups that have the most bytes for each row."""
    stored = source.stored
    groups = source.groups
    most_bytes = _PLAIN_BYTES if stored.index.version is None else _CONVERTED_BYTES
    all_bytes = sum(stored.index.column_bytes.get(name, 0) for name in names)
    if all_bytes <= most_bytes:
        return [(0, stored.rows)] if stored.rows else []
    order = np.argsort(-groups.sizes / np.maximum(1, groups.rows), kind="stable")
    count = max(1, int(groups.sizes[order].cumsum().searchsorted(groups.sizes.sum() * most_bytes / all_bytes)))
    chosen = order[: min(count, _CONVERTED_GROUPS) if stored.index.version is not None else count]
    return [(int(groups.starts[group]), int(groups.starts[group] + groups.rows[group])) for group in sorted(chosen)]


def _varies(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(_varies(member.type) for member in kind)
    return kind in _BYTES_TYPES or (kind.id in LIST_TYPES and not pa.types.is_fixed_size_list(kind))


def _value_sizes(values: pa.Array) -> np.ndarray:
    """Count the bytes of text, or the numbers, that each value holds at any depth."""
    if values.type in _BYTES_TYPES:
        return np.asarray(pc.binary_length(values).fill_null(0).to_numpy(), np.int64)
    if pa.types.is_struct(values.type):
        return sum((_value_sizes(member) for member in values.flatten()), np.zeros(len(values), np.int64))
    if values.type.id not in LIST_TYPES:
        return np.ones(len(values), np.int64)
    counts = np.asarray(pc.list_value_length(values).fill_null(0).to_numpy(), np.int64)
    if values.type.value_type.id in NUMBER_TYPES:
        return counts
    totals = np.append(0, _value_sizes(values.flatten()).cumsum())
    return np.diff(totals[np.append(0, counts.cumsum())])


def _longest_clips(source: LoaderInput, clips: NamedClips) -> set[int]:
    """Find the rows that name the longest audio, and that with the most frames: by `duration`, or else by headers."""
    stored = source.stored
    schema = stored.index.schema
    if not stored.rows or schema.field(clips.column).type not in (pa.string(), pa.large_string()):
        return set()
    if DURATION in schema.names and schema.field(DURATION).type.id in NUMBER_TYPES:
        parts = (table[DURATION].cast(pa.float32(), safe=False).to_numpy() for table in scan(stored, [DURATION]))
        return {int(np.nan_to_num(np.concatenate(list(parts))).argmax())}
    is_distant = source.remote_audio or urls.is_distant(stored.url)
    step = -(-stored.rows // (_DISTANT_HEADERS if is_distant else _LOCAL_HEADERS))
    rows = list(_every(step, stored, clips.columns))
    lengths = np.array(map_requests(functools.partial(_length, clips), rows, remote=is_distant))
    return {step * int(row) for row in lengths.argmax(axis=0)}


def _every(step: int, stored: Stored, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    first = 0
    for table in scan(stored, columns):
        yield from table.take(np.arange(-first % step, table.num_rows, step)).to_pylist()
        first += table.num_rows


def _length(clips: NamedClips, row: Mapping[str, Any]) -> tuple[float, float]:
    """Give a row's seconds and frames; or none, where the epoch will report what is wrong with it."""
    with contextlib.suppress(AudioError):
        header = clips.header(clips.clip(row))
        if header.seconds < math.inf:
            return header.seconds, header.seconds * header.sample_rate
    return 0.0, 0.0
