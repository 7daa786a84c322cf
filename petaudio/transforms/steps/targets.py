"""Steps that make a target for each frame of some features."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.base.checks import require_positive
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import require_rates, require_time_axis, time_axis_of
from petaudio.transforms.steps.labels import Classes
from petaudio.transforms.timed import END, START

# A frame whose centre is an entry's start belongs to it, however their seconds were rounded.
_ROUNDING_FRAMES = 1e-6


@dataclass(kw_only=True)
class GateTargets(Step):
    """Write the targets that teach a speech synthesiser to stop: float32 [frames], 1 at the last and 0 before.

    Pad them with `Pad("gate", value=1)`, so that they stay 1 after a row's end.

    Args:
        field: The features whose frames count, "mel" by default.
        into: The field to write, "gate" by default.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(), steps.GateTargets()])
        >>> spec.apply(audio, 16000)["gate"][-3:].tolist()
        [0.0, 0.0, 1.0]
    """

    field: str = "mel"
    into: str = "gate"

    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        features = schema[self.field]
        self._axis = 0 if features.time_axis == 0 else -1
        schema.derive(self.into, _along(features, ()), self.field)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        frames = shapes[self.field].along(self._axis)
        return {self.into: Shapes.mono(frames, shapes[self.field].rates)}

    def run(self, piece: Piece) -> None:
        from petaudio.audio.kernels.levels import mark_ends

        features = piece.arrays(self.field)
        gates = piece.allocate(self.into, self.lengths({self.field: features})[self.into])
        mark_ends(gates.data, gates.spans)
        if features.valid is not None:
            for gate, frames in zip(gates.rows(), features.valid.tolist(), strict=True):
                gate[max(0, frames - 1) :] = 1


@dataclass
class FrameTargets(Step):
    """Turn a timed column into float32 [labels, frames], with 1 where an entry of that label is heard.

    These are the targets of sound event detection, diarisation and voice activity detection. A frame is 1 if its centre
    lies from an entry's `start` up to its `end`. An entry that covers no frame's centre marks the nearest frame. Where
    `like` is padded to the batch, the targets are too.

    Args:
        field: A timed column, which `make_transform_spec` has in `timed`. A row with a null there is an error, and an
            empty list gives zeros.
        labels: All labels, in the order of the targets' first axis. Any other is an error of its row.
        key: The key of an entry that has its label, "label" by default.
        like: The features whose frames the targets have, "mel" by default. A waveform gives a target for each sample.
        into: The field to write, "targets" by default.
        sample_rate: The frames in a second of `like`, needed only for features that no step made. None by default.
        time_axis: The time axis of `like`: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the
            field's own.

    Examples:
        >>> chain = [steps.LoadAudio(), steps.LogMel(hop_length=1600), steps.FrameTargets("events", labels=["dog"])]
        >>> spec = petaudio.make_transform_spec(chain, timed=["events"])
        >>> spec.apply(audio, 16000, events=[{"start": 0.2, "end": 0.5, "label": "dog"}])["targets"].astype(int)
        array([[0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0]])
    """

    field: str
    _: KW_ONLY
    labels: Sequence[Any]
    key: str = "label"
    like: str = "mel"
    into: str = "targets"
    sample_rate: float | None = None
    time_axis: int | None = None

    memory = Memory()

    def __post_init__(self) -> None:
        self._classes = Classes(self.labels)
        self.labels = self._classes.labels
        require_time_axis(self.time_axis)
        if self.sample_rate is not None:
            require_positive("sample_rate", self.sample_rate)

    def bind(self, schema: Schema) -> None:
        if self.field not in schema.timed:
            raise OptionError(
                f"FrameTargets takes a column that follows the audio; give make_transform_spec timed=[{self.field!r}]"
            )
        if self.like in schema.out_of_step:
            raise OptionError(
                f"{self.like!r} and {self.field!r} no longer have the same times, since a step has moved only one of "
                f"them; make {self.like!r} after that step, or add it to the step's field=[...]"
            )
        self.reads = [self.field, self.like]
        self._axis = time_axis_of(schema, self.like, self, self.time_axis)
        features = dataclasses.replace(schema[self.like], time_axis=self._axis)
        self._first_frame = features.first_frame
        schema.derive(self.into, _along(features, (len(self.labels),)), self.like)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        features = shapes[self.like]
        frames = features.along(self._axis)
        heights = np.full(len(frames), len(self.labels))
        return {self.into: Shapes([(len(self.labels),)] * len(frames), heights, frames, features.rates)}

    def run(self, piece: Piece) -> None:
        features = piece.arrays(self.like)
        rates = require_rates(features, self.like, self, self.sample_rate)
        entries = piece.values(self.field)
        targets = piece.allocate(self.into, self.lengths({self.like: features})[self.into])
        piece.each(self._mark, targets.rows(), entries, rates.tolist())

    def _mark(self, targets: np.ndarray, entries: Any, rate: float) -> None:
        if entries is None:
            raise TransformError(f"{self.field!r} is null; give a row in which nothing is heard an empty list")
        targets[...] = 0
        frames = targets.shape[-1]
        for entry in entries:
            if self.key not in entry:
                raise TransformError(
                    f"an entry of {self.field!r} has no {self.key!r}; set FrameTargets' key to one of {list(entry)}"
                )
            line = targets[self._classes.position(f"a {self.key} in {self.field!r}", entry[self.key])]
            start = entry[START] * rate - self._first_frame
            end = entry[END] * rate - self._first_frame
            first = max(0, math.ceil(start - _ROUNDING_FRAMES))
            stop = min(frames, math.ceil(end - _ROUNDING_FRAMES))
            if first < stop:
                line[first:stop] = 1
            elif frames and start < frames + self._first_frame + 1:
                line[min(frames - 1, max(0, round((start + end) / 2)))] = 1


def _along(features: Field, leading: tuple[int, ...]) -> Field:
    """Describe targets that have the frames of some features."""
    return dataclasses.replace(features, dtype=np.float32, shape=(*leading, features.length), time_axis=-1)
