"""The step that loads a row's audio."""

import dataclasses
import functools
import itertools
import math
import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.direct import read_clips
from petaudio.audio.kernels import clip_table
from petaudio.base.checks import require_choice, require_int, require_positive
from petaudio.clips import nemo
from petaudio.clips.bounds import find_bounds
from petaudio.clips.finders import Clips, NamedClips, StoredClips
from petaudio.clips.locator import Locator, known_audio_key
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import Stretch, read_row
from petaudio.clips.shards import normalize_root
from petaudio.dataset import columns as stored
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, URI, has_stored_audio
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.steps.channels import ChooseChannels
from petaudio.transforms.steps.waveforms import CropOrPad, Resample
from petaudio.transforms.work import ChangedClipError, NeedsValuesError, for_each

# The resampler looks ahead, by up to this many samples of the lower of its two rates.
_RESAMPLER_MARGIN = 2048
_INTEGERS = frozenset(map(np.dtype, (np.int8, np.int16, np.int32, np.int64)))
_TABLE_COLUMNS = {
    SAMPLE_RATE: clip_table.RATE,
    CHANNELS: clip_table.CHANNELS,
    FRAMES: clip_table.FRAMES,
    stored.START_FRAME: clip_table.FIRST_FRAME,
    stored.OFFSET_BYTES: clip_table.OFFSET,
    stored.SIZE_BYTES: clip_table.SIZE,
}


@dataclass(frozen=True, kw_only=True)
class LoadAudio(BuiltinStep):
    """Decode the row's audio to float32 from -1 to 1, at its own sample rate.

    The waveform is [samples], or [channels, samples] with `channels="keep"` or `"stereo"`. A converted dataset knows
    where its audio is, and which segment of a file each row is. Follow this step with `Resample` if the files' rates
    differ.

    Args:
        field: The field to write, "audio" by default.
        column: The column that names or holds the audio. By default it is the dataset's first audio column. Name
            another to load a row's further recording, as in `LoadAudio(field="clean", column="clean")`.
        audio_root: The folder or URL where relative file names start, for data that `convert` did not write or whose
            audio has moved. The loader's own `audio_root` comes first. None by default.
        channels: "mean", the default, mixes all channels to mono. "keep" keeps them all, and "stereo" doubles mono and
            refuses more than two. A number, counted from 0, takes that channel.
        max_seconds: The seconds of a clip after which nothing is read. By default all of it is read.
        channel_column: A column with the number of the channel to take from each row, in place of `channels`. None by
            default.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(channels="stereo", max_seconds=0.5)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (2, 8000)
    """

    field: str = "audio"
    column: str | None = None
    audio_root: urls.PathLike | None = None
    channels: str | int = "mean"
    max_seconds: float | None = None
    channel_column: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.channels, str):
            require_choice("channels", self.channels, ("mean", "keep", "stereo"))
        else:
            require_int("channels", self.channels, 0)
        if self.max_seconds is not None:
            require_positive("max_seconds", self.max_seconds)
        if self.channel_column and self.channels != "mean":
            raise OptionError("channel_column chooses each row's channel, so channels cannot go with it; drop either")
        if self.audio_root is not None:
            object.__setattr__(self, "audio_root", normalize_root(self.audio_root))

    def expanded(self, inputs: Inputs) -> tuple[Sequence[BuiltinStep], Sequence[str]]:
        if not (self.channel_column or self.channels == "stereo"):
            return (self,), ()
        every = dataclasses.replace(self, channels="keep", channel_column=None)
        return (every, ChooseChannels(self.field, self.channel_column)), ()

    def bind(self, inputs: Inputs) -> BuiltinStep:
        column = self.column or inputs.audio_column or known_audio_key(inputs.names)
        own_root = os.fspath(self.audio_root) if self.audio_root and not inputs.audio_root else None
        if column in stored.other_audio_columns(inputs.names):
            prefix, root = stored.audio_prefix(column), inputs.audio_root or own_root
            names = [name.removeprefix(prefix) for name in inputs.names if name not in stored.AUDIO_TYPES]
            finder = Locator(column, root, inputs.storage, inputs.path_map) if root else None
            relocator = Relocator(finder, inputs.path_map, inputs.moved, inputs.storage)
            clips = StoredClips.of([*names, column], column, Relocator() if ENCODED in names else relocator)
            return _Load(self, clips, inputs.storage, inputs.most_samples, prefix)
        if has_stored_audio(inputs.names) and inputs.audio_column in (None, column):
            named = column if column and column in inputs.names else URI
            moved = (
                own_root and ENCODED not in inputs.names and Locator(named, own_root, inputs.storage, inputs.path_map)
            )
            clips = StoredClips.of(inputs.names, column, Relocator(moved or None))
            return _Load(self, clips, inputs.storage, inputs.most_samples)
        column = column or next((name for name in (URI, self.field) if name in inputs.names), None)
        if column is None:
            raise OptionError("the transform loads audio, and no column is known to name it; set audio_column")
        inputs.require([column], "loading audio")
        for bounds in [each for each in find_bounds(inputs.names)[0] if each.columns != [nemo.OFFSET, nemo.DURATION]][
            :1
        ]:
            message = (
                f"the columns {' and '.join(map(repr, bounds.columns))} look like the bounds of a segment, and each "
                "file is loaded whole, since this table was not converted; petaudio.convert cuts the rows"
            )
            warnings.warn(message, PetaudioWarning, stacklevel=2)
        root = inputs.audio_root or own_root or inputs.default_root or os.getcwd()
        locator = Locator(column, root, inputs.storage, inputs.path_map)
        return _Load(self, NamedClips.of(inputs.names, locator), inputs.storage, inputs.most_samples)

    def needs(self) -> Collection[str]:
        return ()  # Only columns, which it learns when it is bound.

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        shape = {"keep": (None, None), "stereo": (2, None)}.get(str(self.channels), (None,))
        return {self.field: Field(np.float32, shape)}


@dataclass(frozen=True)
class _Load(BuiltinStep):
    """A bound `LoadAudio`. If a `crop` follows, perhaps after resampling to `rate`, only that part is read.

    The stored columns of a further audio column have a `prefix`.
    """

    options: LoadAudio
    clips: Clips
    storage: Storage
    most_samples: int | None
    prefix: str = ""
    rate: int | None = None
    crop: CropOrPad | None = None

    title = "LoadAudio"

    def limited(self, seconds: float) -> BuiltinStep:
        options = dataclasses.replace(self.options, max_seconds=min(seconds, self.options.max_seconds or seconds))
        return dataclasses.replace(self, options=options)

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        """The dataset's name for each column that the finder of clips reads."""
        return {name: self.prefix * (name in stored.AUDIO_TYPES) + name for name in self.clips.columns}

    def needs(self) -> Collection[str]:
        return self._names.values()

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return self.options.describe(fields)

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        return self._shapes({name: known.get(own) for name, own in self._names.items()} if self.prefix else known)

    def _shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not (isinstance(self.clips, StoredClips) and _are_integers(map(known.get, (FRAMES, SAMPLE_RATE, CHANNELS)))):
            return {}
        rates = np.maximum(known[SAMPLE_RATE], 1, dtype=np.int64)
        lengths = self._wanted(np.maximum(known[FRAMES], 0, dtype=np.int64), rates, drawn=True)
        if self.options.channels == "keep":
            channels = np.maximum(known[CHANNELS], 0, dtype=np.int64)
            return {self.options.field: Shapes(list(zip(channels.tolist())), channels, lengths, rates)}
        return {self.options.field: Shapes([()] * len(rates), 0 * rates + 1, lengths, rates)}

    def run(self, piece: Piece) -> None:
        names, field = self._names, self.options.field
        columns = {name: piece.columns[own] if name == ENCODED else piece.values(own) for name, own in names.items()}
        numbers: dict[str, Any] = {name: columns[name] for name in names if name in _TABLE_COLUMNS}
        if not (_are_integers(numbers.values()) and (shapes := self._shapes(numbers))):
            self._decode_each(piece, columns, [None] * len(piece))
            return
        table = np.zeros((len(piece.positions), 7), np.int64)
        for name, values in numbers.items():
            table[:, _TABLE_COLUMNS[name]] = values
        paths = self._locate(piece, columns, table)
        skipped = self._draw_crops(piece, table) if self.crop and self.crop.random else [None] * len(table)
        output = piece.allocate(field, shapes[field])
        if piece.work:
            piece.compute(self._read, paths, table, skipped, output, *columns.values())
            return
        errors = self._read(paths, table, skipped, output, *columns.values())
        if any(isinstance(error, ChangedClipError) for error in errors.values()):
            self._decode_each(piece, columns, skipped)
        elif errors:
            piece.fail(errors)

    def _wanted(self, frames: np.ndarray, rates: np.ndarray, *, drawn: bool) -> np.ndarray:
        """Count the frames to read. If a random crop's start is `drawn` first, only the crop is read."""
        if self.options.max_seconds is not None:
            frames = np.minimum(frames, np.ceil(self.options.max_seconds * rates).astype(np.int64))
        if not self.crop or (self.crop.random and not drawn):
            return frames
        samples, target = self.crop.samples, self.rate
        if target is None or set(rates.tolist()) == {target}:
            return np.minimum(frames, samples)
        needed = np.ceil(rates * (samples / target + _RESAMPLER_MARGIN / np.minimum(rates, target))).astype(np.int64)
        return np.minimum(frames, np.where(rates == target, samples, frames if self.crop.random else needed))

    def _most_frames(self, rate: int) -> float:
        most = int(self._wanted(np.array([1 << 62]), np.array([rate]), drawn=False)[0])
        return math.inf if most == 1 << 62 else most

    def _draw_crops(self, piece: Piece, table: np.ndarray) -> list[int | None]:
        """Draw the starts of random crops before decoding, as the crop would after it. None is a row not cropped."""
        assert self.crop
        rates, skipped = table[:, clip_table.RATE], list[int | None]([None] * len(table))
        spare = self._wanted(np.asarray(piece.values(self._names[FRAMES])), rates, drawn=False) - self.crop.samples
        for row in np.flatnonzero((spare > 0) & (rates == (self.rate or rates))).tolist():
            skipped[row] = int(piece.generator(row).integers(spare[row] + 1))
        table[:, clip_table.FIRST_FRAME] += [frames or 0 for frames in skipped]
        return skipped

    def _locate(self, piece: Piece, columns: Mapping[str, Any], table: np.ndarray) -> list[bytes]:
        """Complete the table of clips, and return their paths. A row that is given neither is left to `read_row`."""
        assert isinstance(self.clips, StoredClips)
        if segmented := stored.START_FRAME in columns:
            table[:, clip_table.FRAMES] = clip_table.ANY_FRAMES
        if ENCODED in columns:
            if isinstance(columns[ENCODED], pa.ChunkedArray) and not segmented:
                table[:, clip_table.ADDRESS], table[:, clip_table.SIZE] = _addresses(columns[ENCODED])
            return [b""] * len(table)
        names = columns[URI]
        if self.clips.relocator:
            if piece.work and self.clips.relocator.locator:
                raise NeedsValuesError  # It looks for every file.
            names = list(map(self.clips.url_if_any, _rows(columns, range(len(table)))))
        return [name.encode(errors="surrogateescape") if type(name) is str else b"" for name in names]

    def _read(
        self, paths: list[bytes], table: np.ndarray, skipped: Sequence[int | None], output: Arrays, *columns: Any
    ) -> dict[int, Exception]:
        """Fill `output`, with the kernel where it can, and return the errors by row."""
        if not (left := read_clips(paths, table, self.options.channels, output)):
            return {}
        rows = _rows(dict(zip(self.clips.columns, columns, strict=True)), left)
        errors = for_each(self._read_one, rows, [skipped[row] for row in left], output[np.array(left)])
        return {left[number]: error for number, error in errors.items()}

    def _read_one(self, row: Mapping[str, Any], skipped: int | None, place: np.ndarray) -> None:
        samples, rate = self._decoded(row, skipped, place)
        if samples is not place or rate != row[SAMPLE_RATE]:
            raise ChangedClipError

    def _decode_each(self, piece: Piece, columns: Mapping[str, Any], skipped: Sequence[int | None]) -> None:
        """Decode rows whose lengths are unknown, or not what the dataset says, and only then find them a place."""
        if piece.work:
            raise NeedsValuesError
        decoded = piece.each(self._decoded, _rows(columns, range(len(piece))), skipped)
        shapes = Shapes.of([samples for samples, _ in decoded])
        shapes.rates = np.array([rate for _, rate in decoded], np.int64)
        for place, (samples, _) in zip(piece.allocate(self.options.field, shapes).rows(), decoded, strict=True):
            place[...] = samples

    def _decoded(
        self, row: Mapping[str, Any], skipped: int | None, place: np.ndarray | None = None
    ) -> tuple[np.ndarray, int]:
        stretch = Stretch(self._most_frames, skipped, most_samples=self.most_samples)
        if isinstance(self.clips, StoredClips) and isinstance(frames := row[FRAMES], np.integer):
            wanted = self._wanted(np.array([frames]), np.array([row[SAMPLE_RATE]]), drawn=True)
            stretch = stretch._replace(frames=int(wanted[0]), stored_frames=int(frames))
        return read_row(self.clips, row, self.storage, stretch, self.options.channels, place)


def _are_integers(columns: Iterable[Any]) -> bool:
    return set(map(getattr, columns, itertools.repeat("dtype"), itertools.repeat(None))) <= _INTEGERS


def _rows(columns: Mapping[str, Any], rows: Iterable[int]) -> list[dict[str, Any]]:
    return [
        {name: each[row].as_py() if isinstance(each, pa.ChunkedArray) else each[row] for name, each in columns.items()}
        for row in rows
    ]


def _addresses(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Find where in memory each value of a binary column is, and its size."""
    starts, sizes, offset_type = [], [], np.int64 if column.type == pa.large_binary() else np.int32
    for chunk in filter(len, column.chunks):
        _, offsets, content = chunk.buffers()
        edges = np.frombuffer(offsets, offset_type, chunk.offset + len(chunk) + 1)[chunk.offset :].astype(np.int64)
        starts.append(edges[:-1] + (content.address if content else 0))
        sizes.append(edges[1:] - edges[:-1])
    return np.concatenate(starts), np.concatenate(sizes)


def with_crops(steps: Sequence[BuiltinStep]) -> list[BuiltinStep]:
    """Tell each bound `LoadAudio` of the crop that follows it."""
    told = list(steps)
    for at, step in enumerate(steps):
        if isinstance(step, _Load):
            field, after, rate = step.options.field, steps[at + 1 :], None
            if after and isinstance(next_ := after[0], Resample) and next_.field == field and not next_.source_rate:
                rate, after = next_.sample_rate, after[1:]
            if after and isinstance(next_ := after[0], CropOrPad) and next_.field == field:
                told[at] = dataclasses.replace(step, rate=rate, crop=next_)
    return told
