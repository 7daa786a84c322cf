"""The step that loads a row's audio."""

import dataclasses
import functools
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
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, TAR, URI, has_stored_audio
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.steps.channels import ChooseChannels
from petaudio.transforms.steps.waveforms import CropOrPad, Resample
from petaudio.transforms.work import NeedsValuesError, for_each

# The resampler looks ahead, by up to this many samples of the lower of its two rates.
_RESAMPLER_MARGIN = 2048
_UNLIMITED_FRAMES = 1 << 62
_TABLE_COLUMNS = {
    SAMPLE_RATE: clip_table.RATE,
    CHANNELS: clip_table.CHANNELS,
    FRAMES: clip_table.FRAMES,
    stored.START_FRAME: clip_table.FIRST_FRAME,
    stored.OFFSET_BYTES: clip_table.OFFSET,
    stored.SIZE_BYTES: clip_table.SIZE,
}
_CHECKSUM_COLUMNS = {stored.CHECKSUM: clip_table.CHECKSUM, stored.HEAD_CHECKSUM: clip_table.HEAD_CHECKSUM}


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
            clips = StoredClips.of([*names, column], column, Relocator() if _holds_audio(names) else relocator)
            return _Load(self, clips, inputs.storage, inputs.most_samples, prefix)
        if has_stored_audio(inputs.names) and inputs.audio_column in (None, column):
            named = column if column and column in inputs.names else URI
            root = None if _holds_audio(inputs.names) else own_root
            finder = Locator(named, root, inputs.storage, inputs.path_map) if root else None
            clips = StoredClips.of(inputs.names, column, Relocator(finder))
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
        return {name: self.prefix + name if name in stored.AUDIO_TYPES else name for name in self.clips.columns}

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
        return {self.options.field: Shapes([()] * len(rates), np.ones_like(rates), lengths, rates)}

    def run(self, piece: Piece) -> None:
        columns = self._columns(piece)
        numbers: dict[str, Any] = {name: values for name, values in columns.items() if name in _TABLE_COLUMNS}
        shapes = self._shapes(numbers) if _are_integers(numbers.values()) else None
        if not shapes:
            self._decode_each(piece, columns)
            return
        table = clip_table.make_table(len(piece))
        for name, values in numbers.items():
            table[:, _TABLE_COLUMNS[name]] = values
        for name in _CHECKSUM_COLUMNS.keys() & columns.keys():
            table[:, _CHECKSUM_COLUMNS[name]] = _checksums(columns[name])
        paths = self._locate(piece, columns, table)
        skipped = self._draw_crops(piece, table) if self.crop and self.crop.random else [None] * len(table)
        output = piece.allocate(self.options.field, shapes[self.options.field])
        piece.compute(functools.partial(self._read, tuple(columns)), paths, table, skipped, output, *columns.values())

    def _columns(self, piece: Piece) -> dict[str, Any]:
        """Take the columns that find the clips, with any clips that a loader has fetched ahead."""
        columns: dict[str, Any] = {name: piece.values(own) for name, own in self._names.items() if name != ENCODED}
        encoded = self.prefix + ENCODED
        if ENCODED in self._names or (TAR in self._names and encoded in piece.columns):
            columns[ENCODED] = piece.columns[encoded]
        if encoded in piece.written:  # A function has made these clips, so what was stored does not describe them.
            return {name: values for name, values in columns.items() if name not in (FRAMES, *_CHECKSUM_COLUMNS)}
        return columns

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
        most = int(self._wanted(np.array([_UNLIMITED_FRAMES]), np.array([rate]), drawn=False)[0])
        return math.inf if most == _UNLIMITED_FRAMES else most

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
        if _holds_audio(columns):
            return _locate_held(columns, table)
        if stored.START_FRAME in columns:
            table[:, clip_table.FRAMES] = clip_table.ANY_FRAMES
        names = columns[URI]
        if self.clips.relocator:
            if piece.work and self.clips.relocator.locator:
                raise NeedsValuesError  # It looks for every file.
            names = list(map(self.clips.url_if_any, _rows(columns, range(len(table)))))
        return _paths(names)

    def _read(
        self,
        names: Sequence[str],
        paths: list[bytes],
        table: np.ndarray,
        skipped: Sequence[int | None],
        output: Arrays,
        *columns: Any,
    ) -> dict[int, Exception]:
        """Fill `output`, with the kernel where it can, and return the errors by row."""
        if not (left := read_clips(paths, table, self.options.channels, output)):
            return {}
        rows = _rows(dict(zip(names, columns, strict=True)), left)
        errors = for_each(self._read_one, rows, [skipped[row] for row in left], output[np.array(left)])
        return {left[number]: error for number, error in errors.items()}

    def _read_one(self, row: Mapping[str, Any], skipped: int | None, place: np.ndarray) -> None:
        stretch = Stretch(lambda _: place.shape[-1], skipped, self.most_samples)
        read_row(self.clips, row, self.storage, stretch, self.options.channels, place)

    def _decode_each(self, piece: Piece, columns: Mapping[str, Any]) -> None:
        """Decode rows whose lengths are unknown, and only then find them a place."""
        if piece.work:
            raise NeedsValuesError
        stretch = Stretch(self._most_frames, most_samples=self.most_samples)
        decoded = piece.each(
            lambda row: read_row(self.clips, row, self.storage, stretch, self.options.channels),
            _rows(columns, range(len(piece))),
        )
        shapes = Shapes.of([samples for samples, _ in decoded])
        shapes.rates = np.array([rate for _, rate in decoded], np.int64)
        for place, (samples, _) in zip(piece.allocate(self.options.field, shapes).rows(), decoded, strict=True):
            place[...] = samples


def _holds_audio(names: Collection[str]) -> bool:
    """Whether a dataset with these columns has its clips itself, so that they cannot have moved."""
    return ENCODED in names or TAR in names


def _are_integers(columns: Iterable[Any]) -> bool:
    return all(isinstance(column, np.ndarray) and column.dtype.kind == "i" for column in columns)


def _checksums(column: Any) -> np.ndarray:
    """Give 0 for each checksum that is null. The others are then floats, which hold them exactly."""
    return column if _are_integers([column]) else np.nan_to_num(np.asarray(column, float))


def _paths(names: Iterable[Any]) -> list[bytes]:
    return [name.encode(errors="surrogateescape") if isinstance(name, str) else b"" for name in names]


def _locate_held(columns: Mapping[str, Any], table: np.ndarray) -> list[bytes]:
    """Point the table at the clips in memory, and return the paths of the tar files that have the others."""
    table[:, clip_table.FIRST_FRAME] = 0  # A segment was cut out before it was stored.
    if isinstance(columns.get(ENCODED), pa.ChunkedArray):
        addresses, sizes = _addresses(columns[ENCODED])
        held = sizes > 0
        table[held, clip_table.ADDRESS] = addresses[held]
        table[held, clip_table.SIZE] = sizes[held]
    elif ENCODED in columns:  # A function has read them, which made them Python's.
        return [b""] * len(table)
    return _paths(columns[TAR]) if TAR in columns else [b""] * len(table)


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
