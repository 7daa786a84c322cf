"""Checking a dataset's audio against what the conversion found."""

from collections.abc import Collection
from typing import Any

from tqdm import tqdm

from petaudio.audio.codecs.decode import probe
from petaudio.base.units import MIB
from petaudio.clips.finders import StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    CHANNELS,
    FRAMES,
    SAMPLE_RATE,
    URI,
    as_first,
    audio_prefix,
    has_stored_audio,
    other_audio_columns,
)
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.errors import AudioError, DatasetError, OptionError, StorageError
from petaudio.inspection.verification.verdict import Verdict
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests
from petaudio.transforms.audio_options import AudioOptions, moved

_STEP_BYTES = 16 * MIB
_STEP_ROWS = 1024
# Another version of a decoder may give a few frames more or fewer.
_SLACK_SECONDS = 0.1


def check_clips(stored: Stored, audio: AudioOptions, damaged: Collection[str], verdict: Verdict) -> None:
    """Decode every clip, and add its faults to `verdict`. The rows of files that are `damaged` are passed over."""
    index = stored.index
    if not has_stored_audio(index.schema.names):
        raise OptionError(f"{stored.url} has no audio that a conversion has probed; leave out --audio")
    _check_column(stored, index.audio.column if index.audio else URI, "", audio, damaged, verdict)
    for column in other_audio_columns(index.schema.names):
        _check_column(stored, column, audio_prefix(column), audio, damaged, verdict)


def _check_column(
    stored: Stored, column: str, prefix: str, audio: AudioOptions, damaged: Collection[str], verdict: Verdict
) -> None:
    index, storage = stored.index, stored.storage
    locator = Locator(column, audio.root, storage, audio.path_map) if audio.root else None
    names = as_first(index.schema.empty_table(), prefix).column_names
    clips = StoredClips.of(names, column, Relocator(locator, audio.path_map, moved(stored), storage))
    columns = [prefix * (name in AUDIO_TYPES) + name for name in clips.columns]
    bar = tqdm(total=stored.rows, desc="decoding", unit=" clips", delay=1, disable=None)
    with bar, RowReader(stored, columns) as reader:
        for number, part in enumerate(index.parts):
            first, url = stored.part_starts[number], stored.part_url(number)
            step = max(1, min(_STEP_ROWS, part.rows * _STEP_BYTES // max(1, sum(part.group_bytes))))
            for start in range(0, part.rows * (part.name not in damaged), step):
                try:
                    rows = as_first(
                        reader.read(first + start, first + min(part.rows, start + step)), prefix
                    ).to_pylist()
                except (DatasetError, StorageError) as error:
                    verdict.add(url, start, str(error))
                    break
                for row, fault in enumerate(map_requests(lambda row: _fault(row, clips, storage), rows), start):
                    if fault:
                        verdict.add(url, row, fault)
                verdict.clips += len(rows)
                bar.update(len(rows))


def _fault(row: dict[str, Any], clips: StoredClips, storage: Storage) -> str | None:
    try:
        clip, segment = clips.find(row)
        rate, channels, frames = probe(clip, storage, segment.span)
    except AudioError as error:
        return str(error)
    frames = segment.kept(frames, rate)
    if (rate, channels) == (row[SAMPLE_RATE], row[CHANNELS]) and abs(frames - row[FRAMES]) <= _SLACK_SECONDS * rate:
        return None
    return (
        f"audio file {clip} has {frames:,} frames of {channels} channel(s) at {rate} Hz, and had {row[FRAMES]:,} "
        f"of {row[CHANNELS]} at {row[SAMPLE_RATE]} Hz when it was converted; restore it, or convert again"
    )
