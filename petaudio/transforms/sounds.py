"""A dataset of noises or room responses, from which a step reads a little at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.direct import read_clips
from petaudio.audio.resample import RESAMPLING_BYTES, resampled_lengths, stretch_rows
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
from petaudio.transforms.draws import whole_numbers
from petaudio.transforms.locating import locate, rows_of
from petaudio.transforms.piece import take
from petaudio.transforms.values import from_arrow, size_of

# Where the clips are is kept in memory up to this size, and past it read for each draw.
_HELD_BYTES = 16 * MIB
# The resampler needs this much of the audio on either side of a sample.
_RESAMPLER_MARGIN = 256
# Sounds are read in runs of this size, so that Python runs once for several.
_SAMPLES_AT_ONCE = 1 << 20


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
        table = None
        relocator = Relocator()
        self.reading_bytes = 4 * _SAMPLES_AT_ONCE + RESAMPLING_BYTES
        if isinstance(source, ParquetSource) and has_stored_audio(source.schema.names):
            self._stored = stored = source.stored
            names = stored.index.schema.names
            self._storage, self.rows, bins = stored.storage, stored.rows, length_bins(stored)
            relocator = Relocator(None, (), moved(stored), stored.storage)
            columns = list(StoredClips.of(names, None, relocator).columns)
            if ENCODED in names or sum(stored.index.column_bytes.get(name, 0) for name in columns) > _HELD_BYTES:
                largest = 4 * max((each.samples for each in bins), default=0) * (ENCODED in names)
                self.reading_bytes += reader_bytes(stored, columns) + 2 * largest
            elif self.rows:
                table = pa.concat_tables(scan(stored, columns))
            self.longest_seconds = max((each.seconds for each in bins), default=0.0)
            self.highest_rate = max((each.rate for each in bins), default=0)
        else:
            self._storage, table = Storage(), self._probed(source)
            self.rows, columns = table.num_rows, table.column_names
            frames, rates = (table[name].to_numpy() for name in (FRAMES, SAMPLE_RATE))
            self.longest_seconds = float((frames / rates).max(initial=0))
            self.highest_rate = int(rates.max(initial=0))
        if not self.longest_seconds:
            raise OptionError(f"{self.name} has no audio to draw on; give a dataset that has some")
        self._clips = StoredClips.of(columns, None, relocator)
        self._held = _columns_of(table) if table else {}
        self.held_bytes = sum(map(size_of, self._held.values()))

    def stretches(self, draws: np.ndarray, lengths: np.ndarray, rates: np.ndarray) -> Iterator[tuple[slice, Arrays]]:
        """Choose clips and places in them by `draws` [2, rows], and read so many mono samples, or all if fewer.

        This yields them for a few rows at a time, each time in the same memory.
        """
        for rows, columns in self._clips_of(draws[0]):
            frames, own_rates = columns[FRAMES], columns[SAMPLE_RATE]
            margins = _RESAMPLER_MARGIN * (own_rates != rates[rows])
            counts = np.minimum(frames, resampled_lengths(lengths[rows], rates[rows], own_rates) + margins)
            starts = whole_numbers(draws[1, rows], frames - counts + 1)
            yield from self._read(rows.start, columns, starts, counts, rates[rows], ["mean"] * len(counts))

    def channels(self, draws: np.ndarray, rates: np.ndarray) -> Iterator[tuple[slice, Arrays]]:
        """Choose clips and a channel of each by `draws` [2, rows], and yield all of those, as `stretches` does."""
        for rows, columns in self._clips_of(draws[0]):
            channels = whole_numbers(draws[1, rows], columns[CHANNELS]).tolist()
            starts = np.zeros(len(channels), np.int64)
            yield from self._read(rows.start, columns, starts, columns[FRAMES], rates[rows], channels)

    def _clips_of(self, draws: np.ndarray) -> Iterator[tuple[slice, dict[str, Any]]]:
        """Yield the columns of the chosen clips: for all rows at once if they are held, and otherwise one by one."""
        numbers = whole_numbers(draws, self.rows)
        if self._held:
            yield slice(0, len(numbers)), {name: take(column, numbers) for name, column in self._held.items()}
            return
        with RowReader(self._stored, self._clips.columns) as reader:
            for row, number in enumerate(numbers.tolist()):
                yield slice(row, row + 1), _columns_of(reader.read(number, number + 1))

    def _read(
        self,
        first_row: int,
        columns: Mapping[str, Any],
        starts: np.ndarray,
        counts: np.ndarray,
        rates: np.ndarray,
        channels: Sequence[str | int],
    ) -> Iterator[tuple[slice, Arrays]]:
        paths, table = locate(self._clips, columns, starts)
        own_rates = columns[SAMPLE_RATE]
        lengths = resampled_lengths(counts, own_rates, rates)
        resamples = own_rates.tolist() != rates.tolist()
        sizes = counts + lengths if resamples else counts
        # One piece of memory serves every run, since fresh pages take longer to get than the sounds to read.
        memory = np.empty(max(_SAMPLES_AT_ONCE, *sizes.tolist()), np.float32)
        for rows in _runs_that_fit(sizes):
            sounds = _laid_out(counts[rows], memory)
            for channel in set(channels[rows]):
                numbers = [number for number in range(rows.start, rows.stop) if channels[number] == channel]
                places = sounds if len(numbers) == len(sounds) else sounds[np.array(numbers) - rows.start]
                for left in read_clips([paths[number] for number in numbers], table[numbers], channel, places):
                    (row,) = rows_of(columns, [numbers[left]])
                    self._read_row(row, int(starts[numbers[left]]), channel, places.rows()[left])
            if resamples:
                read = sounds
                sounds = _laid_out(lengths[rows], memory[len(read.data) :])
                stretch_rows(read, own_rates[rows], rates[rows], rates[rows], sounds)
            yield slice(first_row + rows.start, first_row + rows.stop), sounds

    def _read_row(self, row: dict[str, Any], start: int, channel: str | int, place: np.ndarray) -> None:
        try:
            read_row(self._clips, row, self._storage, Stretch(lambda _: len(place), start), channel, place)
        except AudioError as error:  # It is not the fault of the row that is being changed.
            raise OptionError(
                f"a clip of {self.name} cannot be used: {error}. The loader's options do not reach these clips, so "
                "restore that one, or convert them again and give the step the new dataset"
            ) from error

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


def _columns_of(table: pa.Table) -> dict[str, Any]:
    columns = {name: table[name] if name == ENCODED else from_arrow(table[name]) for name in table.column_names}
    return columns | {name: np.array(columns[name], np.int64) for name in (FRAMES, SAMPLE_RATE, CHANNELS)}


def _laid_out(lengths: np.ndarray, memory: np.ndarray) -> Arrays:
    """Lay out mono rows at the start of some memory."""
    return Arrays.empty(Shapes.mono(lengths), lambda count, _: memory[:count])


def _runs_that_fit(sizes: np.ndarray) -> Iterator[slice]:
    """Cut rows of some sizes into runs of at most `_SAMPLES_AT_ONCE`, or of one row."""
    start = 0
    total = 0
    for row, size in enumerate(sizes.tolist()):
        if total + size > _SAMPLES_AT_ONCE and row > start:
            yield slice(start, row)
            start = row
            total = 0
        total += size
    yield slice(start, len(sizes))
