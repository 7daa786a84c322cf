"""Steps that cut fields to a length, or pad them to it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import require_flag, require_int, require_positive, require_probability
from petaudio.errors import AudioError, OptionError
from petaudio.transforms.draws import is_chosen, whole_numbers
from petaudio.transforms.piece import NOTE, Piece
from petaudio.transforms.schema import NUMBER, Schema
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.moving import AlongTime
from petaudio.transforms.timed import move_times

# A note with this type, under a field's `excerpt_note`, says that its crop was drawn before its audio was read.
# `frames` of the clip are read, from `first_frame` on. Once resampled, they start at `offset` in a clip of `whole`
# samples. The other three are those of the `Cut`.
EXCERPT = np.dtype(
    [(name, np.int64) for name in ("first_frame", "frames", "offset", "whole", "starts", "counts", "lengths")]
)
# Stored features may be this much shorter or longer than their audio, by how their edges were padded.
_SPARE_SECONDS = 0.1
_SPARE_FRAMES = 4


def excerpt_note(field: str) -> str:
    return f"{NOTE}excerpt of {field}"


class Cut(NamedTuple):
    """What is kept of each row of a field: `counts` values from `starts` on, with zeros after them up to `lengths`."""

    starts: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray


class Crop(AlongTime):
    """The base of crops. `samples` counts along the first field, and the others are cut to the same stretch of time."""

    samples: int
    sample_rate: float | None
    keep_transcript: bool
    random: bool

    memory = Memory()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("samples", self.samples)
        require_flag("keep_transcript", self.keep_transcript)
        if self.sample_rate is not None:
            require_positive("sample_rate", self.sample_rate)

    def bind(self, schema: Schema) -> None:
        super().bind(schema)
        spoiled = [name for name, is_tokens in schema.delivered_transcripts.items() if self.random or is_tokens]
        self.transcript = spoiled[0] if spoiled and self._leader and not self.keep_transcript else None

    def draw(self, piece: Piece, fields: Mapping[str, Shapes]) -> dict[str, Cut]:
        """Choose where to cut the rows of a piece, whose fields have these shapes."""
        raise NotImplementedError

    def run(self, piece: Piece) -> None:
        fields = self._arrays(piece)
        excerpts: dict[str, Any] = {name: piece.columns.pop(excerpt_note(name), None) for name in self.names}
        if excerpts[self.names[0]] is None:
            self.require_whole_transcripts(fields)
            self._require_comparable(piece, fields)
            fields = self._arrays(piece)
            cuts = self.draw(piece, fields)
        else:
            cuts = {name: Cut(each["starts"], each["counts"], each["lengths"]) for name, each in excerpts.items()}
        for name, values in fields.items():
            cut = cuts[name]
            starts = cut.starts if excerpts[name] is None else cut.starts - excerpts[name]["offset"]
            self._copy(piece, name, values, cut._replace(starts=starts))
        if self._moves_times and self._leader:
            rates = self._rates(fields[self._leader])
            if rates is None:
                raise OptionError(
                    f"timed columns cannot follow {self._leader!r}, whose rate is not known; give {self.title} its "
                    "samples or frames in a second as sample_rate"
                )
            cut = cuts[self._leader]
            move_times(piece, cut.starts / rates, (cut.starts + cut.counts) / rates)

    def require_whole_transcripts(self, fields: Mapping[str, Shapes]) -> None:
        if not self.transcript:
            return
        name = self.names[0]
        longest = fields[name].unpadded(self._axes[name]).max(initial=0)
        if longest > self.samples:
            raise OptionError(
                f"{self.title} cuts {name!r} to {self.samples:,} where it has up to {longest:,}, and "
                f"{self.transcript!r} would still be the transcript of all of it; leave that field out with keep or "
                "removed_fields, leave long clips out with the loader's filters, or give the step keep_transcript=True"
            )

    def _rates(self, shapes: Shapes) -> np.ndarray | None:
        if shapes.rates is None and self.sample_rate:
            return np.full(len(shapes.lengths), self.sample_rate)
        return shapes.rates

    def _ratios(self, fields: Mapping[str, Shapes]) -> dict[str, Any]:
        """Find the samples or frames that each field has for one of the first's. Without rates, that is 1."""
        first = self._rates(fields[self.names[0]])
        ratios: dict[str, Any] = dict.fromkeys(self.names, 1)
        for name in self.names[1:]:
            rates = self._rates(fields[name])
            if first is not None and rates is not None and (rates != first).any():
                ratios[name] = rates / first
        return ratios

    def _require_comparable(self, piece: Piece, fields: Mapping[str, Shapes]) -> None:
        """Fail the rows in which a field that no step loaded or made does not last as long as the others."""
        if len(fields) == 1 or all(each.rates is not None for each in fields.values()):
            return
        rates: list[Any] = [self._rates(each) for each in fields.values()]
        lengths = np.array([each.along(self._axes[name]) for name, each in fields.items()])
        if any(each is None for each in rates):
            apart = np.ptp(lengths, axis=0) > 0
            found = "lengths"
            remedy = f"give {self.title} the sample_rate of those that no step loaded or made"
        else:
            lengths = np.array([each.unpadded(self._axes[name]) for name, each in fields.items()]) / rates
            apart = np.ptp(lengths, axis=0) > np.maximum(_SPARE_SECONDS, _SPARE_FRAMES / np.min(rates, axis=0))
            found = "seconds"
            remedy = f"store them for each segment or window, and check {self.title}'s sample_rate and time_axis"
        errors = {
            row: AudioError(
                f"{list(self.names)} have the {found} {lengths[:, row].round(3).tolist()}, and cannot be cut alike; "
                f"{remedy}"
            )
            for row in np.flatnonzero(apart).tolist()
        }
        piece.fail(errors)

    def _available(self, fields: Mapping[str, Shapes], ratios: Mapping[str, Any]) -> np.ndarray:
        """Count, along the first field, the time that all fields cover."""
        available = fields[self.names[0]].unpadded(self._axes[self.names[0]])
        for name in self.names[1:]:
            own = fields[name].unpadded(self._axes[name]) / ratios[name]
            available = np.minimum(available, np.floor(own + 1e-6).astype(np.int64))
        return available

    def _spans(
        self, fields: Mapping[str, Shapes], ratios: Mapping[str, Any], starts: np.ndarray, counts: np.ndarray
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Turn `starts` and `counts` along the first field into those of every field."""
        if len(fields) == 1:
            return {self.names[0]: (starts, counts)}
        # A cut starts on a frame of the coarsest field, so that all stay aligned.
        coarsest = np.min([np.broadcast_to(ratio, len(starts)) for ratio in ratios.values()], axis=0)
        aligned = np.floor(starts * coarsest + 1e-6) / coarsest
        spans = {}
        for name, ratio in ratios.items():
            own_starts = _scaled(aligned, ratio)
            rest = fields[name].unpadded(self._axes[name]) - own_starts
            spans[name] = (own_starts, np.minimum(_scaled(counts, ratio), rest))
        return spans

    def _copy(self, piece: Piece, name: str, values: Arrays, cut: Cut) -> None:
        axis = self._axes[name]
        lengths = values.along(axis)
        is_padded = (cut.counts != cut.lengths).any()
        if not is_padded and (lengths == cut.lengths).all():
            return
        result = piece.allocate(name, values.with_lengths(cut.lengths, axis))
        result.valid = cut.counts if is_padded else None
        if axis == -1:
            ends = cut.starts + cut.counts
            result.copy_from(values.shortened(ends) if is_padded else values, np.ascontiguousarray(cut.starts))
            return
        for place, row, start, count in zip(result.rows(), values.rows(), cut.starts, cut.counts, strict=True):
            place[:count] = row[start : start + count]
            place[count:] = 0


def _scaled(counts: Any, ratio: Any) -> np.ndarray:
    return np.asarray(np.rint(counts * ratio), np.int64)


@dataclass(init=False)
class CropOrPad(Crop):
    """Give a waveform, features or tokens a fixed length, by cutting them or by adding zeros at their end.

    The rows of a batch then form one tensor, of the field's own type. Later steps know which part is padding, and
    leave it at zero. Directly after `LoadAudio`, or after that and `Resample`, little more than the crop is decoded.

    Args:
        samples: The length to reach, in samples or frames. With several fields it is that of the first, and the others
            get the same stretch of time at their own rates.
        field: The array to change, "audio" by default; or a list of several, such as paired recordings, which then get
            one draw. Timed columns follow the row's first recording.
        random: Whether a longer clip is cut at a random place. By default its start is kept, as it always is with
            `training=False`.
        lengths: A name for a further int64 field, with the number of samples that are not padding. It follows later
            steps. By default there is none.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.
        sample_rate: The samples or frames in a second of a field that no step loaded or made, such as stored tokens.
            It is needed only to keep such a field in step with timed columns or with other fields. None by default.
        keep_transcript: Whether a batch may have the whole transcript of a clip that is cut. By default that is refused
            for a random crop, and for any crop if the transcript is tokenised.

    Attributes:
        lengths_field: The argument `lengths`, whose own name is that of a method of every step.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.CropOrPad(24000, lengths="length")])
        >>> row = spec.apply(audio, 16000)
        >>> row["audio"].shape, int(row["length"])
        ((24000,), 16000)

        Features and the audio that they describe, cut at one random place:

        >>> crop = steps.CropOrPad(20, field=["mel", "audio"], random=True)
        >>> row = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(), crop]).apply(audio, 16000)
        >>> row["mel"].shape, row["audio"].shape
        ((80, 20), (5120,))
    """

    samples: int
    field: str | Sequence[str]
    random: bool
    lengths_field: str | None
    time_axis: int | None
    sample_rate: float | None
    keep_transcript: bool

    def __init__(
        self,
        samples: int,
        *,
        field: str | Sequence[str] = "audio",
        random: bool = False,
        lengths: str | None = None,
        time_axis: int | None = None,
        sample_rate: float | None = None,
        keep_transcript: bool = False,
    ) -> None:
        self.samples = samples
        self.field = field
        self.random = random
        self.lengths_field = lengths
        self.time_axis = time_axis
        self.sample_rate = sample_rate
        self.keep_transcript = keep_transcript
        require_flag("random", random)
        self.__post_init__()

    def bind(self, schema: Schema) -> None:
        self.random = self.random and schema.training is not False
        super().bind(schema)
        first_rate = schema[self.names[0]].sample_rate
        for name in self.names:
            field = schema[name]
            cut = field.with_length(self.samples)
            stacks = cut.shape is None or cut.fixed
            if name != self.names[0]:
                length = None
                if first_rate and field.sample_rate:
                    length = round(self.samples * field.sample_rate / first_rate)
                cut = field.with_length(length)
            schema[name] = dataclasses.replace(cut, stacks=stacks)
        if self.lengths_field:
            schema[self.lengths_field] = NUMBER

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        self.require_whole_transcripts(shapes)
        found = {}
        for name, ratio in self._ratios(shapes).items():
            values = shapes[name]
            lengths = _scaled(np.full(len(values.lengths), self.samples), ratio)
            is_same = len(self.names) == 1 and (values.along(self._axes[name]) == lengths).all()
            found[name] = values if is_same else values.with_lengths(lengths, self._axes[name])
        return found

    def draw(self, piece: Piece, fields: Mapping[str, Shapes]) -> dict[str, Cut]:
        ratios = self._ratios(fields)
        available = self._available(fields, ratios)
        starts = np.zeros(len(available), np.int64)
        if self.random:
            starts = whole_numbers(piece.uniform(1)[:, 0], np.maximum(0, available - self.samples) + 1)
        spans = self._spans(fields, ratios, starts, np.minimum(available, self.samples))
        lengths = np.full(len(available), self.samples)
        return {name: Cut(*span, _scaled(lengths, ratios[name])) for name, span in spans.items()}

    def run(self, piece: Piece) -> None:
        super().run(piece)
        if self.lengths_field:
            piece.columns[self.lengths_field] = piece.arrays(self.names[0]).unpadded(self._axes[self.names[0]])


@dataclass
class RandomCrop(Crop):
    """Cut a longer waveform, features or tokens to a length, at a random place.

    A shorter one stays as it is. `CropOrPad(samples, random=True)` also pads it. Directly after `LoadAudio`, or after
    that and `Resample`, little more than the crop is decoded, so list it before other augmentations.

    Args:
        samples: The most samples or frames to keep. With several fields it counts along the first.
        field: The array to change, "audio" by default; or a list of several, such as paired recordings, which then get
            one draw. Timed columns follow the row's first recording.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.
        sample_rate: The samples or frames in a second of a field that no step loaded or made, such as stored tokens.
            It is needed only to keep such a field in step with timed columns or with other fields. None by default.
        keep_transcript: Whether a batch may have the whole transcript of a clip that is cut. By default it may not.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.RandomCrop(4000)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (4000,)
    """

    samples: int
    _: KW_ONLY
    field: str | Sequence[str] = "audio"
    probability: float = 1.0
    time_axis: int | None = None
    sample_rate: float | None = None
    keep_transcript: bool = False

    augments = True
    random = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability("probability", self.probability)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        self.require_whole_transcripts(shapes)
        found = {}
        for name, ratio in self._ratios(shapes).items():
            lengths = shapes[name].along(self._axes[name])
            if self.probability == 1:
                lengths = np.minimum(lengths, _scaled(self.samples, ratio))
            found[name] = shapes[name].with_lengths(lengths, self._axes[name])
        return found

    def draw(self, piece: Piece, fields: Mapping[str, Shapes]) -> dict[str, Cut]:
        ratios = self._ratios(fields)
        available = self._available(fields, ratios)
        chances, places = piece.uniform(2).T
        is_always = self.probability == 1
        chosen = is_chosen(piece, chances, self.probability, is_always) & ((available > 0) | is_always)
        starts = np.where(chosen, whole_numbers(places, np.maximum(0, available - self.samples) + 1), 0)
        spans = self._spans(fields, ratios, starts, np.minimum(available, self.samples))
        cuts = {}
        for name, (own_starts, counts) in spans.items():
            axis = self._axes[name]
            cuts[name] = Cut(
                own_starts,
                np.where(chosen, counts, fields[name].unpadded(axis)),
                np.where(chosen, counts, fields[name].along(axis)),
            )
        return cuts


@dataclass
class Align(AlongTime):
    """Trim a row's recordings to the shortest. It fails if they differ by more than `tolerance_seconds`."""

    field: Sequence[str]
    sample_rate: int
    tolerance_seconds: float

    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self._bind_axes(schema)
        schema.paired = frozenset(self.names)
        schema.advice["audio"] = f"the recordings are named by their columns, so give the step field={list(self.names)}"

    def run(self, piece: Piece) -> None:
        is_cut_later = excerpt_note(self.names[0]) in piece.columns
        lengths = self._whole_lengths(piece, is_cut_later)
        apart = np.flatnonzero(np.ptp(lengths, axis=0) > self.tolerance_seconds * self.sample_rate)
        if len(apart):
            piece.fail({row: self._disagreement(lengths[:, row]) for row in apart.tolist()})
        if not is_cut_later:
            shortest = self._whole_lengths(piece, is_cut_later).min(axis=0)
            for name in self.names:
                piece.columns[name] = piece.arrays(name).shortened(shortest)

    def _whole_lengths(self, piece: Piece, is_cut_later: bool) -> np.ndarray:
        if is_cut_later:
            return np.array([np.asarray(piece.columns[excerpt_note(name)])["whole"] for name in self.names])
        return np.array([each.lengths for each in self._arrays(piece).values()])

    def _disagreement(self, lengths: np.ndarray) -> AudioError:
        each = " and ".join(
            f"{name} {length / self.sample_rate:,.3f} s" for name, length in zip(self.names, lengths, strict=True)
        )
        return AudioError(f"its recordings disagree in length, with {each}; align them, or raise tolerance_seconds")
