"""Steps for batches of rows that differ in length. They describe the padding; the loader does it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from petaudio.base.checks import require_flag, require_int, require_number
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Collation, Field, Padding


@dataclass(frozen=True)
class Pad(Step):
    """Deliver `field` as one tensor, its last axis filled with `value` to the batch's longest row and a `multiple`.

    `lengths` names a field for each row's own length. With `longest_first`, the batch's rows are sorted by it.
    Later steps still see the row unpadded.
    """

    field: str
    _: KW_ONLY
    lengths: str | None = None
    value: float = 0
    multiple: int = 1
    longest_first: bool = False

    def __post_init__(self) -> None:
        require_number("value", self.value)
        require_int("multiple", self.multiple)
        require_flag("longest_first", self.longest_first)
        if self.lengths == self.field:
            raise OptionError(f"Pad's field and lengths are both {self.field!r}; name each differently")

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.lengths: Field(np.int64, ())} if self.lengths else {}

    def apply(self, row: Row, context: RowContext) -> None:
        if isinstance(row[self.field], (list, tuple)) and not row[self.field]:
            row[self.field] = np.empty(0, np.int64)
        values = sequence(row, self.field)
        if self.value and values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            if values.size and not (limits.min <= self.value <= limits.max and self.value == int(self.value)):
                raise TransformError(f"{self.field!r} is {values.dtype}, which cannot hold {self.value}; change either")
        if self.lengths:
            row[self.lengths] = np.int64(values.shape[-1])


@dataclass(frozen=True, kw_only=True)
class GateTargets(Step):
    """Stop targets for the frames of `field`: float32 [frames], 1 at the last and 0 before. Pad them with 1."""

    field: str = "mel"
    into: str = "gate"

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        frames = (known[self.field].shape or (None,))[-1] if self.field in known else None
        return {self.into: Field(np.float32, (frames,))}

    def apply(self, row: Row, context: RowContext) -> None:
        gate = np.zeros(sequence(row, self.field).shape[-1], np.float32)
        gate[-1:] = 1
        row[self.into] = gate


def sequence(row: Row, field: str) -> np.ndarray:
    values = row[field]
    if not isinstance(values, np.ndarray) or not values.ndim:
        raise TransformError(
            f"{field!r} is {values!r:.60} and not an array of numbers; put the step that makes one, "
            "such as LoadAudio or Tokenize, before this step"
        )
    return values


def with_true_lengths(steps: Sequence[Step]) -> list[Step]:
    """Take again, at the end, each length that a later step may have changed."""
    last = max((number for number, step in enumerate(steps) if not isinstance(step, Pad)), default=0)
    return [*steps, *(step for step in steps[:last] if isinstance(step, Pad))]


def collation_of(steps: Sequence[Step], outputs: Collection[str]) -> Collation:
    """Where two steps disagree, the later one holds, so a step after a recipe can change the recipe's padding."""
    pads = {step.field: step for step in steps if isinstance(step, Pad) and step.field in outputs}
    sorting = [name for name, step in pads.items() if step.longest_first]
    if len(sorting) > 1:
        raise OptionError(f"longest_first is set for {sorting}; a batch can be sorted by only one of them")
    return Collation({name: Padding(step.value, step.multiple) for name, step in pads.items()}, *sorting)
