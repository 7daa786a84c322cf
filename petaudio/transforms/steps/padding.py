"""Steps for batches of rows that differ in length. They describe the padding; the loader does it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import require_flag, require_int, require_number, require_whole
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece, require_array
from petaudio.transforms.schema import NUMBER, UNKNOWN, Schema
from petaudio.transforms.step import Memory, Step


@dataclass(init=False, eq=False)
class Pad(Step):
    """Deliver a field whose length varies as one tensor, padded to the batch's longest row.

    Without this step, such a field comes as a list of tensors. Later steps still see the row unpadded, and `lengths`
    follows what they do to it. Of two `Pad` steps for one field the later holds, so one after a recipe changes the
    recipe's padding. Only petaudio's loaders pad: `apply` and Petastorm's own readers give the rows as they are.

    Rows are written straight into the padded batch. Where their lengths cannot be foreseen, as after a `Map` that
    changes them, they are copied there, for which the budget allows 2.5 times the batch.

    Args:
        field: The array to pad.
        lengths: A name for a further int64 field, with each row's own length, less any padding that `CropOrPad` gave
            that very field. Features of padded audio count all their frames. By default there is none.
        value: The number to pad with, 0 by default.
        multiple: The padded length is rounded up to a multiple of this, 1 by default.
        longest_first: Whether every field of the batch is sorted by this one's length, longest first. False by default.
        axis: The axis of a row to pad. The default is the last, -1; give 0 for [frames, bands].

    Attributes:
        lengths_field: The argument `lengths`, whose own name is that of a method of every step.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Pad("audio", lengths="samples")], keep=[])
        >>> (batch,) = petaudio.make_torch_dataloader(dataset, spec, batch_size=16)
        >>> batch["audio"].shape, batch["samples"][:3]
        (torch.Size([16, 40000]), tensor([16000, 17600, 19200]))
    """

    field: str
    lengths_field: str | None
    value: float
    multiple: int
    longest_first: bool
    axis: int

    memory = Memory()

    def __init__(
        self,
        field: str,
        *,
        lengths: str | None = None,
        value: float = 0,
        multiple: int = 1,
        longest_first: bool = False,
        axis: int = -1,
    ) -> None:
        require_number("value", value)
        require_int("multiple", multiple)
        require_whole("axis", axis)
        require_flag("longest_first", longest_first)
        if lengths == field:
            raise OptionError(f"Pad's field and lengths are both {field!r}; name each differently")
        self.field = field
        self.lengths_field = lengths
        self.value = value
        self.multiple = multiple
        self.longest_first = longest_first
        self.axis = axis

    @property
    def pads_first_axis(self) -> bool:
        return self.axis in (0, -2)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        field = schema.fields.get(self.field, UNKNOWN)
        if field.time_axis == 0 and self.axis in (-1, 1) and len(field.shape or ()) > 1:
            raise OptionError(f"{self.field!r} is [frames, bands], and Pad would pad its bands; give it axis=0")
        self._pads_time = self.pads_first_axis == (field.time_axis in (0, None))
        if self.lengths_field:
            schema[self.lengths_field] = NUMBER

    def run(self, piece: Piece) -> None:
        shapes: Any = piece.columns.get(self.field)
        if not (
            isinstance(shapes, Arrays) and self._fits(shapes.dtype) and all(map(self._has_axis, {*shapes.leading}))
        ):
            rows = piece.each(self._checked, piece.values(self.field))
            piece.columns[self.field] = rows
            shapes = Shapes.of(rows)
        if self.lengths_field:
            is_time = self._pads_time or not any(shapes.leading)
            piece.columns[self.lengths_field] = shapes.unpadded(self.axis) if is_time else shapes.along(self.axis)

    def _has_axis(self, leading: tuple[int, ...]) -> bool:
        return -len(leading) - 1 <= self.axis <= len(leading)

    def _fits(self, dtype: np.dtype) -> bool:
        if not self.value or dtype.kind not in "iu":
            return True
        return np.iinfo(dtype).min <= self.value <= np.iinfo(dtype).max and self.value == int(self.value)

    def _checked(self, value: Any) -> np.ndarray:
        if isinstance(value, list | tuple) and not value:
            return np.empty(0, np.int64)
        if require_array(self.field, value).size and not self._fits(value.dtype):
            raise TransformError(
                f"{self.field!r} is {value.dtype}, which cannot hold {self.value}; give Pad another value, or the "
                "field another dtype"
            )
        if not self._has_axis(value.shape[:-1]):
            raise OptionError(
                f"Pad has axis={self.axis}, and {self.field!r} has {value.ndim} axes; count those of one row, from 0"
            )
        return value


class Pack(Pad):
    """Deliver a field as one tensor with the batch's rows end to end, as variable-length attention takes them.

    The rows are joined along their time axis, and keep their dtype. So tokens
    of [codebooks, time] come as [codebooks, total time]. The loader's `max_batch_tokens` fills batches for this step.
    Beside a recipe, it takes the place of the recipe's padding of that field. Only petaudio's loaders pack.

    Args:
        field: The array to join.
        offsets: A name for a further int32 field of [rows + 1], with where each row starts, and then the total length.
            The default is "cu_seqlens". Fields whose rows are equally long may share it, and None leaves it out.
        axis: The axis of a row on which rows are joined, such as 0 for stored [time, codebooks]. By default it is the
            last, or the first after a step that makes [frames, bands].

    Attributes:
        lengths_field: None. `Pack` is a kind of `Pad`, and leaves this and the following at their defaults.
        value: 0.
        multiple: 1.
        longest_first: False.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Pack("audio")], keep=[])
        >>> batch = next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=2)))
        >>> batch["audio"].shape, batch["cu_seqlens"]
        (torch.Size([33600]), tensor([    0, 16000, 33600], dtype=torch.int32))
    """

    def __init__(self, field: str, *, offsets: str | None = "cu_seqlens", axis: int | None = None) -> None:
        super().__init__(field, axis=-1 if axis is None else axis)
        self._finds_axis = axis is None
        if offsets == field:
            raise OptionError(f"Pack's field and offsets are both {field!r}; name each differently")
        self.offsets = offsets

    def __repr__(self) -> str:
        return f"Pack({self.field!r}, offsets={self.offsets!r}, axis={None if self._finds_axis else self.axis})"

    def bind(self, schema: Schema) -> None:
        if self._finds_axis and schema.fields.get(self.field, UNKNOWN).time_axis == 0:
            self.axis = 0
        super().bind(schema)


@dataclass
class CountLength(Step):
    """Write `into` the length of a `field` without its padding, unless a function has written that."""

    field: str
    into: str

    title = "Pad"
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        self._axis = 0 if schema[self.field].time_axis in (0, None) else -1
        schema[self.into] = NUMBER

    def run(self, piece: Piece) -> None:
        column = piece.columns.get(self.field)
        if isinstance(column, Arrays) and self.into not in piece.written:
            piece.columns[self.into] = column.unpadded(self._axis)
