"""Checking a dataset's audio against what the conversion found."""

from collections.abc import Collection
from typing import Any

from tqdm import tqdm

from petaudio.audio.codecs.clip import Clip, open_clip
from petaudio.base.units import MIB
from petaudio.clips.finders import StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import ProbedClip
from petaudio.dataset.columns import (
    AUDIO_TYPES,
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


def check_clips(stored: Stored, audio: AudioOptions, damaged: Collection[str], verdict: Verdict) -> None:
    """Check and decode every clip, and add its faults to `verdict`. The rows of `damaged` files are passed over."""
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
    columns = [prefix + name if name in AUDIO_TYPES else name for name in clips.columns]
    checker = _Checker(clips, storage)
    bar = tqdm(total=stored.rows, desc="decoding", unit=" clips", delay=1, disable=None)
    with bar, RowReader(stored, columns) as reader:
        for number, part in enumerate(index.parts):
            first, url = stored.part_starts[number], stored.part_url(number)
            step = max(1, min(_STEP_ROWS, part.rows * _STEP_BYTES // max(1, sum(part.group_bytes))))
            for start in range(0, 0 if part.name in damaged else part.rows, step):
                try:
                    rows = as_first(
                        reader.read(first + start, first + min(part.rows, start + step)), prefix
                    ).to_pylist()
                except (DatasetError, StorageError) as error:
                    verdict.add(url, start, str(error))
                    break
                for row, fault in enumerate(map_requests(checker.fault, rows), start):
                    if fault:
                        verdict.add(url, row, fault)
                verdict.clips += len(rows)
                bar.update(len(rows))


class _Checker:
    """A checker of rows. A recording of which rows are segments is summed once for all of them."""

    def __init__(self, clips: StoredClips, storage: Storage) -> None:
        self._clips = clips
        self._storage = storage
        self._recording_faults: dict[Clip, str | None] = {}

    def fault(self, row: dict[str, Any]) -> str | None:
        try:
            probed = ProbedClip.of(self._clips, row)
            if not probed:
                return "it does not say how long its audio is; convert again"
            if not probed.is_whole and probed.clip.checksum:
                if fault := self._recording_fault(probed.clip):
                    return fault
                probed = probed._replace(clip=probed.clip._replace(checksum=0))
            probed.check(self._storage)
        except AudioError as error:
            return str(error)
        return None

    def _recording_fault(self, clip: Clip) -> str | None:
        if clip not in self._recording_faults:
            try:
                with open_clip(clip, self._storage) as opened:
                    opened.check_whole()
                self._recording_faults[clip] = None
            except AudioError as error:
                self._recording_faults[clip] = str(error)
        return self._recording_faults[clip]
