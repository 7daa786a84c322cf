"""A dataset of noises or room responses, from which a step reads a little at a time."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.resample import resample, resampled_lengths
from petaudio.base.units import MIB
from petaudio.clips.audio_column import infer_audio_column
from petaudio.clips.finders import NamedClips, StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import Stretch, read_row
from petaudio.clips.recordings import AudioForm
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, has_stored_audio
from petaudio.dataset.dataset import BaseDataset
from petaudio.dataset.parquet.reader import RowReader, reader_bytes
from petaudio.dataset.views.selection import length_bins, scan
from petaudio.errors import AudioError, OptionError
from petaudio.sources.base import Result, Source
from petaudio.sources.given import Reading
from petaudio.sources.opening import open_source
from petaudio.sources.preparation import Preparation
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import moved

# Where the clips are is kept in memory up to this size, and past it read for each draw.
_HELD_BYTES = 16 * MIB
# The resampler needs this much of the audio on either side of a sample.
_RESAMPLER_MARGIN = 256


class _Here:
    cores = 1

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        return [task() for task in tasks]


class Sounds:
    """The clips of a dataset. Those of a manifest or a folder are probed when this is made.

    It takes `held_bytes`, and a read takes `reading_bytes` besides the samples. The longest clip is `longest_seconds`.
    """

    def __init__(self, given: Any) -> None:
        source = open_source(given, Storage(), Reading(_Here(), reads_side_files=False), on_spark=False)
        self.name = given.url if isinstance(given, BaseDataset) else f"{given!s:.200}"
        self._table, self.reading_bytes, relocator = None, 0, Relocator()
        if isinstance(source, ParquetSource) and has_stored_audio(source.schema.names):
            self._stored = stored = source.stored
            names = stored.index.schema.names
            self._storage, self.rows, bins = stored.storage, stored.rows, length_bins(stored)
            relocator = Relocator(None, (), moved(stored), stored.storage)
            columns = list(StoredClips.of(names, None, relocator).columns)
            if ENCODED in names or sum(stored.index.column_bytes.get(name, 0) for name in columns) > _HELD_BYTES:
                largest = 4 * max((each.samples for each in bins), default=0) * (ENCODED in names)
                self.reading_bytes = reader_bytes(stored, columns) + 2 * largest
            elif self.rows:
                self._table = pa.concat_tables(scan(stored, columns))
            self.longest_seconds = max((each.seconds for each in bins), default=0.0)
            self.most_bytes_per_second = 4 * max((each.rate * each.channels for each in bins), default=0)
        else:
            self._storage, self._table = Storage(), self._probed(source)
            self.rows, columns = self._table.num_rows, self._table.column_names
            frames, rates, channels = (self._table[name].to_numpy() for name in (FRAMES, SAMPLE_RATE, CHANNELS))
            self.longest_seconds = float((frames / rates).max(initial=0))
            self.most_bytes_per_second = 4 * int((rates * channels).max(initial=0))
        if not self.longest_seconds:
            raise OptionError(f"{self.name} has no audio to draw on; give a dataset that has some")
        self._clips = StoredClips.of(columns, None, relocator)
        self.held_bytes = self._table.nbytes if self._table else 0

    def excerpt(self, random: np.random.Generator, samples: int, rate: int) -> np.ndarray:
        """Draw a clip and a place in it, and give so many mono samples. A clip that is too short is repeated."""
        row = self._row(random)
        needed = -(-samples * row[SAMPLE_RATE] // rate) + _RESAMPLER_MARGIN * (row[SAMPLE_RATE] != rate)
        if row[FRAMES] >= needed:
            read = self._read(row, int(random.integers(row[FRAMES] - needed + 1)), needed, rate, "mean")
            return read[:samples] if len(read) >= samples else np.resize(read, samples)
        whole = self._read(row, 0, row[FRAMES], rate, "mean")
        return np.resize(np.roll(whole, random.integers(max(1, len(whole)))), samples)

    def channel(self, random: np.random.Generator, rate: int) -> np.ndarray:
        """Draw a clip and one of its channels, and give all of that."""
        row = self._row(random)
        return self._read(row, 0, row[FRAMES], rate, int(random.integers(row[CHANNELS])))

    def _row(self, random: np.random.Generator) -> dict[str, Any]:
        number = int(random.integers(self.rows))
        if self._table:
            return dict(self._table.slice(number, 1).to_pylist()[0])
        with RowReader(self._stored, self._clips.columns) as reader:
            return dict(reader.read(number, number + 1).to_pylist()[0])

    def _read(self, row: dict[str, Any], start: int, frames: int, rate: int, channels: str | int) -> np.ndarray:
        try:
            samples, source_rate = read_row(self._clips, row, self._storage, Stretch(lambda _: frames, start), channels)
        except AudioError as error:  # It is not the fault of the row that is being changed.
            raise OptionError(
                f"a clip of {self.name} cannot be used: {error}. The loader's options do not reach these clips, so "
                "restore that one, or convert them again and give the step the new dataset"
            ) from error
        if source_rate == rate:
            return samples
        result = np.empty(resampled_lengths(np.array(len(samples)), source_rate, rate), np.float32)
        resample(samples, source_rate, rate, result)
        return result

    def _probed(self, source: Source) -> pa.Table:
        sample = pa.concat_tables([source.schema.empty_table(), *(chunk.table for chunk in source.sample(16))])
        column = infer_audio_column(sample, None, source.hints.audio_column)
        if not column or sample[column].type != pa.string() or source.hints.bounds:
            raise OptionError(
                f"{self.name} is no plain list of audio files; make a dataset of it with petaudio.convert"
            )
        clips = NamedClips.of(sample.column_names, Locator(column, os.getcwd(), roots=source.hints.roots))
        # Checksums would take a pass over all the audio, each time that a step is made.
        preparation = Preparation(clips, form=AudioForm(identifies=False), beside_source=source.in_files)
        tables = []
        for chunks in source.process(lambda _, split: list(split.read()), Workload(1), _Here()):
            for chunk in (each for raw in chunks for each in preparation.apply(raw)):
                for reject in chunk.rejects:
                    raise OptionError(f"{reject}. petaudio.convert makes a dataset without such rows")
                tables.append(chunk.table.select(preparation.added))
        return pa.concat_tables(tables).combine_chunks()
