"""The step that loads a row's audio."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.direct import read_clips
from petaudio.base.checks import require_choice, require_int, require_positive
from petaudio.clips.finders import Clips, NamedClips, StoredClips
from petaudio.clips.locator import Locator, known_audio_key
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import Stretch, read_row
from petaudio.clips.shards import normalize_root
from petaudio.dataset import columns as stored
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, TAR, URI, has_stored_audio
from petaudio.errors import AudioError, OptionError
from petaudio.storage import urls
from petaudio.transforms.locating import CHECKSUM_COLUMNS, TABLE_COLUMNS, are_integers, holds_audio, locate, rows_of
from petaudio.transforms.piece import NOTE, Piece
from petaudio.transforms.schema import Field, Inputs, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.crops import excerpt_note
from petaudio.transforms.timed import move_times

# A note with the most seconds to read of each row's clips, which is for measuring.
MOST_SECONDS = f"{NOTE}most seconds"


@dataclass(kw_only=True)
class LoadAudio(Step):
    """Decode the row's audio to float32 from -1 to 1, at its own sample rate.

    The waveform is [samples], or [channels, samples] with `channels="keep"` or `"stereo"`. A converted dataset knows
    where its audio is, and which segment of a file each row is. Follow this step with `Resample` if the files' rates
    differ. Beside a recipe, it takes the place of the recipe's own.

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

    memory = Memory()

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
            self.audio_root = normalize_root(self.audio_root)
        # Given a clip's rate, this counts the frames at its start that later steps use.
        self.frames_used: Callable[[int], float] | None = None

    def bind(self, schema: Schema) -> None:
        self.reads = []
        if schema.inputs:
            self._inputs = schema.inputs
            self._prefix, self.clips = self._find_clips(schema.inputs)
            # The dataset's name for each column that the finder of clips reads.
            self._names = {
                name: self._prefix + name if name in stored.AUDIO_TYPES else name for name in self.clips.columns
            }
            self.reads = [*self._names.values(), *([self.channel_column] if self.channel_column else [])]
        schema.recording = schema.recording or self.field
        self._trims_times = bool(schema.timed) and schema.recording == self.field
        shape = {"keep": (None, None), "stereo": (2, None)}.get(str(self.channels), (None,))
        schema.derive(self.field, Field(np.float32, shape), None)
        if self._chooses_channels:
            schema[self._all_channels] = Field(np.float32, (None, None))

    def lengths(self, shapes: Mapping[str, Any]) -> Mapping[str, Shapes] | None:
        decoded = self._decoded_shapes(shapes)
        if decoded is None:
            return None
        if not self._chooses_channels:
            return {self.field: decoded}
        return {self._all_channels: decoded, self.field: self._chosen_shapes(decoded)}

    def run(self, piece: Piece) -> None:
        if self.field in piece.written and self.field not in self._names.values():
            raise OptionError(
                f"a function writes {self.field!r} before LoadAudio, which replaces it; put the function after that "
                "step, or beside a recipe give it before_features=True"
            )
        name = self._all_channels if self._chooses_channels else self.field
        columns = self._columns(piece)
        shapes = self._decoded_shapes(piece.columns) if FRAMES in columns else None
        if shapes is None:
            self._decode_each(piece, name, columns)
        else:
            self._decode_in_place(piece, columns, piece.allocate(name, shapes))
        if self._chooses_channels:
            self._choose_channels(piece)
        if self._trims_times and excerpt_note(self.field) not in piece.columns:
            audio = piece.arrays(self.field)
            move_times(piece, stops=audio.lengths / audio.rates)

    @property
    def _chooses_channels(self) -> bool:
        """Whether all channels are decoded first, and the field is then made of them."""
        return bool(self.channel_column) or self.channels == "stereo"

    @property
    def _all_channels(self) -> str:
        return f"{NOTE}channels of {self.field}"

    @property
    def _decoded_channels(self) -> str | int:
        return "keep" if self._chooses_channels else self.channels

    def _find_clips(self, inputs: Inputs) -> tuple[str, Clips]:
        """Make the finder of a dataset's clips. The stored columns of a further audio column have a prefix."""
        column = self.column or inputs.audio_column or known_audio_key(inputs.names)
        own_root = os.fspath(self.audio_root) if self.audio_root and not inputs.audio_root else None
        if column in stored.other_audio_columns(inputs.names):
            prefix = stored.audio_prefix(column)
            root = inputs.audio_root or own_root
            names = [name.removeprefix(prefix) for name in inputs.names if name not in stored.AUDIO_TYPES]
            finder = Locator(column, root, inputs.storage, inputs.path_map) if root else None
            relocator = Relocator(finder, inputs.path_map, inputs.moved, inputs.storage)
            clips = StoredClips.of([*names, column], column, Relocator() if holds_audio(names) else relocator)
            return prefix, clips
        if has_stored_audio(inputs.names) and inputs.audio_column in (None, column):
            named = column if column and column in inputs.names else URI
            root = None if holds_audio(inputs.names) else own_root
            finder = Locator(named, root, inputs.storage, inputs.path_map) if root else None
            return "", StoredClips.of(inputs.names, column, Relocator(finder))
        column = column or next((name for name in (URI, self.field) if name in inputs.names), None)
        if column is None:
            raise OptionError("the transform loads audio, and no column is known to name it; set audio_column")
        inputs.require([column], "loading audio")
        root = inputs.audio_root or own_root or inputs.default_root or os.getcwd()
        locator = Locator(column, root, inputs.storage, inputs.path_map)
        return "", NamedClips.of(inputs.names, locator)

    def _decoded_shapes(self, known: Mapping[str, Any]) -> Shapes | None:
        """Find the shapes of what is decoded, if the rows have been probed."""
        probed: list[Any] = [known.get(self._prefix + name) for name in (FRAMES, SAMPLE_RATE, CHANNELS)]
        frames, rates, channels = probed
        numbers = [known[own] for name, own in self._names.items() if name in TABLE_COLUMNS and own in known]
        if not isinstance(self.clips, StoredClips) or not are_integers(probed + numbers):
            return None
        rates = np.maximum(rates, 1, dtype=np.int64)
        if excerpt_note(self.field) in known:
            lengths = known[excerpt_note(self.field)]["frames"]
        else:
            lengths = np.maximum(frames, 0, dtype=np.int64)
            for seconds in (self.max_seconds, known.get(MOST_SECONDS)):
                if seconds is not None:
                    lengths = np.minimum(lengths, np.ceil(seconds * rates).astype(np.int64))
        if self._decoded_channels != "keep":
            return Shapes.mono(lengths, rates)
        heights = np.maximum(channels, 0, dtype=np.int64)
        return Shapes([(height,) for height in heights.tolist()], heights, lengths, rates)

    def _columns(self, piece: Piece) -> dict[str, Any]:
        """Take the columns that find the clips, with any clips that a loader has fetched ahead."""
        columns: dict[str, Any] = {name: piece.values(own) for name, own in self._names.items() if name != ENCODED}
        encoded = self._prefix + ENCODED
        if ENCODED in self._names or (TAR in self._names and encoded in piece.columns):
            columns[ENCODED] = piece.columns[encoded]
        if encoded in piece.written:  # A function has made these clips, so what was stored does not describe them.
            return {name: values for name, values in columns.items() if name not in (FRAMES, *CHECKSUM_COLUMNS)}
        return columns

    def _decode_in_place(self, piece: Piece, columns: Mapping[str, Any], output: Arrays) -> None:
        """Fill `output`, with the kernel where it can, and otherwise with the general decoder."""
        assert isinstance(self.clips, StoredClips)
        excerpts: Any = piece.columns.get(excerpt_note(self.field))
        skipped = np.zeros(len(piece), np.int64) if excerpts is None else excerpts["first_frame"]
        paths, table = locate(self.clips, columns, skipped)
        left = read_clips(paths, table, self._decoded_channels, output)
        if not left:
            return
        rows = dict(zip(left, rows_of(columns, left), strict=True))

        def decode(row: int, place: np.ndarray) -> None:
            if row in rows:
                stretch = Stretch(lambda _: place.shape[-1], int(skipped[row]) or None, self._inputs.most_samples)
                read_row(self.clips, rows[row], self._inputs.storage, stretch, self._decoded_channels, place)

        piece.each(decode, range(len(table)), output.rows())

    def _decode_each(self, piece: Piece, name: str, columns: Mapping[str, Any]) -> None:
        """Decode rows whose lengths are unknown, and only then find them a place."""
        stretch = Stretch(self._most_frames, most_samples=self._inputs.most_samples)
        decode = functools.partial(read_row, self.clips, storage=self._inputs.storage, stretch=stretch)
        decoded = piece.each(
            lambda row: decode(row, channels=self._decoded_channels), rows_of(columns, range(len(piece)))
        )
        shapes = Shapes.of([samples for samples, _ in decoded])
        shapes.rates = np.array([rate for _, rate in decoded], np.int64)
        for place, (samples, _) in zip(piece.allocate(name, shapes).rows(), decoded, strict=True):
            place[...] = samples

    def _most_frames(self, rate: int) -> float:
        most = math.inf if self.max_seconds is None else math.ceil(self.max_seconds * rate)
        return min(most, self.frames_used(rate)) if self.frames_used else most

    def _chosen_shapes(self, decoded: Shapes) -> Shapes:
        leading = () if self.channel_column else (2,)
        heights = np.full(len(decoded.lengths), math.prod(leading))
        return Shapes([leading] * len(heights), heights, decoded.lengths, decoded.rates)

    def _choose_channels(self, piece: Piece) -> None:
        numbers = piece.values(self.channel_column) if self.channel_column else [None] * len(piece)
        decoded = piece.arrays(self._all_channels)
        del piece.columns[self._all_channels]
        result = piece.allocate(self.field, self._chosen_shapes(decoded))
        piece.each(self._copy_channels, result.rows(), decoded.rows(), numbers)

    def _copy_channels(self, result: np.ndarray, channels: np.ndarray, number: Any) -> None:
        if not self.channel_column:
            if len(channels) > 2:
                raise AudioError(
                    f"it has {len(channels)} channels, which have no one way to stereo; set channels='keep'"
                )
            result[...] = channels
        elif number is None or isinstance(number, str) or number not in range(len(channels)):
            raise AudioError(
                f"{self.channel_column} is {number}, and its {len(channels)} channel(s) count from 0; correct it"
            )
        else:
            result[...] = channels[int(number)]
