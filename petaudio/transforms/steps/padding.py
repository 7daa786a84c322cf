"""Steps for batches of rows that differ in length. They describe the padding; the loader does it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import (
    require_flag,
    require_int,
    require_number,
    require_whole,
)
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.fields import Collation, Field, Fields, Padding
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import (
    fixed_length,
    require_sequence,
)
from petaudio.transforms.steps.base import BuiltinStep, Known


@dataclass(frozen=True)
class Pad(BuiltinStep):
    """Deliver a field whose length varies as one tensor, padded to the batch's longest row.

    Without this step, such a field comes as a list of tensors. Later steps still see the row unpadded, and `lengths`
    follows what they do to it. Of two `Pad` steps for one field the later holds, so one after a recipe changes the
    recipe's padding. Only petaudio's loaders pad: `apply` and Petastorm's own readers give the rows as they are.

    The rows that built-in steps make are written straight into the padded batch. Where lengths cannot be foreseen, as
    after a function of yours, they are copied there, for which the budget allows 2.5 times the batch.

    Args:
        field: The array to pad.
        lengths: A name for a further int64 field, with each row's own length. By default there is none.
        value: The number to pad with, 0 by default.
        multiple: The padded length is rounded up to a multiple of this, 1 by default.
        longest_first: Whether every field of the batch is sorted by this one's length, longest first. False by default.
        axis: The axis of a row to pad. The default is the last, -1; give 0 for [frames, bands].

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Pad("audio", lengths="samples")], keep=[])
        >>> (batch,) = petaudio.make_torch_dataloader(dataset, spec, batch_size=16)
        >>> batch["audio"].shape, batch["samples"][:3]
        (torch.Size([16, 40000]), tensor([16000, 17600, 19200]))
    """

    field: str
    _: KW_ONLY
    lengths: str | None = None
    value: float = 0
    multiple: int = 1
    longest_first: bool = False
    axis: int = -1

    def __post_init__(self) -> None:
        require_number("value", self.value)
        require_int("multiple", self.multiple)
        require_whole("axis", self.axis)
        require_flag("longest_first", self.longest_first)
        if self.lengths == self.field:
            raise OptionError(f"Pad's field and lengths are both {self.field!r}; name each differently")

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.lengths: Field(np.int64, ())} if self.lengths else {}

    def run(self, piece: Piece) -> None:
        column = piece.columns.get(self.field)
        fits = isinstance(column, Arrays) and (not self.value or self._fits(column.dtype))
        if isinstance(column, Arrays) and fits and (self.axis in (-1, 0) or all(map(self._has_axis, column.leading))):
            lengths = column.along(self.axis)
        else:
            rows = piece.each(self._checked, piece.values(self.field))
            piece.columns[self.field], lengths = rows, Shapes.of(rows).along(self.axis)
        if self.lengths:
            piece.columns[self.lengths] = lengths

    def _has_axis(self, leading: tuple[int, ...]) -> bool:
        return -len(leading) - 1 <= self.axis <= len(leading)

    def _fits(self, dtype: np.dtype) -> bool:
        if not self.value or dtype.kind not in "iu":
            return True
        return np.iinfo(dtype).min <= self.value <= np.iinfo(dtype).max and self.value == int(self.value)

    def _checked(self, value: Any) -> np.ndarray:
        if isinstance(value, list | tuple) and not value:
            return np.empty(0, np.int64)
        if require_sequence(self.field, value).size and not self._fits(value.dtype):
            raise TransformError(
                f"{self.field!r} is {value.dtype}, which cannot hold {self.value}; give Pad another value, or the "
                "field another dtype"
            )
        if not self._has_axis(value.shape[:-1]):
            raise OptionError(
                f"Pad has axis={self.axis}, and {self.field!r} has {value.ndim} axes; count those of one row, from 0"
            )
        return value


@dataclass(frozen=True, kw_only=True)
class GateTargets(BuiltinStep):
    """Write the targets that teach a speech synthesiser to stop: float32 [frames], 1 at the last and 0 before.

    Pad them with `Pad("gate", value=1)`, so that they stay 1 after a row's end.

    Args:
        field: The features whose last axis is the frames, "mel" by default.
        into: The field to write, "gate" by default.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(), steps.GateTargets()])
        >>> spec.apply(audio, 16000)["gate"][-3:].tolist()
        [0.0, 0.0, 1.0]
    """

    field: str = "mel"
    into: str = "gate"

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.into: Field(np.float32, (fixed_length(fields, self.field),))}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(values := known.get(self.field), Shapes):
            return {}
        return {self.into: Shapes([()] * len(values.lengths), 0 * values.lengths + 1, values.lengths)}

    def run(self, piece: Piece) -> None:
        column, check = piece.column(self.field), functools.partial(require_sequence, self.field)
        values = column if isinstance(column, Arrays) else Shapes.of(piece.each(check, column))
        piece.compute(_fill_gates, piece.allocate(self.into, self.output_shapes({self.field: values})[self.into]))


def _fill_gates(gates: Arrays) -> None:
    from petaudio.audio.kernels.levels import mark_ends

    mark_ends(gates.data, gates.spans)


def with_true_lengths(steps: Sequence[BuiltinStep]) -> list[BuiltinStep]:
    """Repeat at the end each `Pad` whose length a later step may have changed."""
    last = max((number for number, step in enumerate(steps) if not isinstance(step, Pad)), default=0)
    return [*steps, *(step for step in steps[:last] if isinstance(step, Pad))]


def collation_of(steps: Sequence[BuiltinStep], outputs: Collection[str]) -> Collation:
    """Gather the `Pad` steps. Of two that disagree the later holds, so one after a recipe changes its padding."""
    pads = {step.field: step for step in steps if isinstance(step, Pad) and step.field in outputs}
    sorting = [name for name, step in pads.items() if step.longest_first]
    if len(sorting) > 1:
        raise OptionError(f"longest_first is set for {sorting}; a batch can be sorted by only one of them")
    return Collation({name: Padding(step.value, step.multiple, step.axis) for name, step in pads.items()}, *sorting)
