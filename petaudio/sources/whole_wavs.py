"""Probing at once all the rows of a chunk that name a whole, short, local file of 16-bit WAV.

Most rows of many corpora are such, and `Prober` would spend ten times as long on each as reading its file takes. This
gives the values that `Prober` would, and leaves it every other row, and so every row that has something wrong.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from petaudio.audio.checksum import WHOLE_BYTES
from petaudio.base.display import one_line
from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS
from petaudio.clips.finders import NamedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance
from petaudio.clips.recordings import AudioForm
from petaudio.clips.wav_files import WavFiles, read_wav_files
from petaudio.dataset import columns as stored
from petaudio.sources.base import Chunk
from petaudio.sources.probing import Prober
from petaudio.storage import urls


@dataclass(frozen=True)
class WholeWavs:
    """Some `rows` of a chunk, in order, with their `values` by stored column and the `stamps` of their files."""

    rows: list[int] = field(default_factory=list)
    values: Mapping[str, list[Any]] = field(default_factory=dict)
    stamps: list[str] = field(default_factory=list)


def probe_whole_wavs(prober: Prober, chunk: Chunk, *, compiled: bool) -> WholeWavs:
    """Probe the rows that can be probed in this way. If that is `compiled`, it needs numba and seldom the GIL."""
    clips, table = prober.clips, chunk.table
    if not isinstance(clips, NamedClips) or not _names_whole_files(prober, clips, table.schema):
        return WholeWavs()
    names = table[clips.column].to_pylist()
    offsets = _numbers(table, nemo.OFFSET if clips.by_offset else None)
    durations = _numbers(table, nemo.DURATION if clips.by_offset else None)
    for row in np.flatnonzero(np.nan_to_num(offsets)):  # These start further on, and are not worth reading here.
        names[row] = None

    files = _find(clips, names, chunk, beside_source=prober.beside_source)
    rows = sorted(row for row, file in files.items() if file.size <= WHOLE_BYTES)
    paths = [files[row].path for row in rows]
    wavs = read_wav_files(paths, [files[row].size for row in rows], compiled=compiled)

    is_whole = _are_whole(wavs, offsets[rows], durations[rows])
    rows = list(itertools.compress(rows, is_whole))
    uris = list(itertools.compress(paths, is_whole))
    wavs = WavFiles(*(values[is_whole] for values in wavs))
    provenance = Provenance(bounds=NEMO_BOUNDS if clips.by_offset else None)
    bounds = {name: _numbers(table, name)[rows].tolist() for name in prober.watched.bounds}
    values = {
        stored.URI: uris,
        stored.SAMPLE_RATE: wavs.sample_rate.tolist(),
        stored.CHANNELS: wavs.channels.tolist(),
        stored.FRAMES: wavs.frames.tolist(),
        stored.START_FRAME: [0] * len(rows),
        stored.CHECKSUM: wavs.checksum.tolist(),
        stored.HEAD_CHECKSUM: wavs.head_checksum.tolist(),
        stored.RECORDING_ID: wavs.recording_id.tolist(),
        stored.PROVENANCE: prober.watched.texts(provenance, clips.column, [names[row] for row in rows], uris, bounds),
    }
    stamps = [f"{one_line(uri)} {files[row].size} {files[row].mtime_ns}" for row, uri in zip(rows, uris, strict=True)]
    return WholeWavs(rows, values, stamps)


def _find(clips: NamedClips, names: list[str | None], chunk: Chunk, *, beside_source: bool) -> dict[int, fs.FileInfo]:
    files: dict[int, fs.FileInfo] = {}
    start = 0
    for source, run in itertools.groupby(place.source for place in chunk.places):
        stop = start + len(list(run))
        folder = urls.parent(source) if beside_source else None
        files |= clips.locator.find_wavs(dict(enumerate(names[start:stop], start)), folder)
        start = stop
    return files


def _names_whole_files(prober: Prober, clips: NamedClips, schema: pa.Schema) -> bool:
    """Whether rows name their files by text, are only probed, and are cut by nothing but NeMo's keys as numbers."""
    if clips.ranged or clips.bounds or prober.channels or prober.form != AudioForm():
        return False
    times = [*prober.watched.bounds, *(name for name in NEMO_BOUNDS.columns if name in clips.named_by)]
    kinds = [schema.field(name).type for name in times]
    are_numbers = all(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()) for kind in kinds)
    return are_numbers and schema.field(clips.column).type in (pa.string(), pa.large_string())


def _numbers(table: pa.Table, name: str | None) -> np.ndarray:
    """Give a column of numbers as floats, which are NaN where a row has none."""
    if name not in table.column_names:
        return np.full(table.num_rows, np.nan)
    return np.asarray(table[name].to_numpy(), np.float64)


def _are_whole(wavs: WavFiles, offsets: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Tell the files that were read, and that their rows take all of, by the rules of `nemo_segment` and `Segment`."""
    has_duration = durations > 0
    has_offset = ~np.isnan(offsets)
    with np.errstate(all="ignore"):
        declared = np.rint(durations * wavs.sample_rate)
    longest = declared + np.where(has_offset, 0, np.rint(ROUNDING_SECONDS * wavs.sample_rate))
    shortest = np.where(has_offset, declared / 2, 0)
    fits = (shortest <= wavs.frames) & (wavs.frames <= longest)
    return (wavs.sample_rate > 0) & (fits | ~has_duration)
