"""A plan: a spec's steps bound to one dataset, with the columns that they read and the fields that they deliver."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.base.checks import suggest
from petaudio.errors import OptionError
from petaudio.transforms.piece import NOTE
from petaudio.transforms.schema import UNKNOWN, Field, Inputs, Schema
from petaudio.transforms.step import Bound, Step, bind_all
from petaudio.transforms.steps.models import MapBatches
from petaudio.transforms.steps.padding import Pack, Pad


class Padding(NamedTuple):
    """A field's padding: with `value`, up to the batch's longest row and on to a `multiple`, along an `axis`."""

    value: float
    multiple: int
    axis: int = -1

    def width(self, longest: Any) -> Any:
        return -(-longest // self.multiple) * self.multiple


class Packing(NamedTuple):
    """How a field's rows are joined: along an `axis`, with the name of any further field for their `offsets`."""

    axis: int
    offsets: str | None


@dataclass(frozen=True)
class Collation:
    """The padding and sorting of a batch. Rows are sorted by the length of `longest_first`, one of the `padded`.

    The rows of a `packed` field are joined end to end. A batch was planned to have at most any `most_tokens`.
    """

    padded: Mapping[str, Padding] = field(default_factory=dict)
    longest_first: str | None = None
    packed: Mapping[str, Packing] = field(default_factory=dict)
    most_tokens: int = 0

    @property
    def sorting_axis(self) -> int:
        return self.padded[self.longest_first].axis if self.longest_first else -1


class Written(NamedTuple):
    """The shapes of the arrays that the step with this `number` writes into one field."""

    number: int
    name: str
    shapes: Shapes


class Plan:
    """What sizing measures and every caller runs. A batch has `outputs` and what functions add, less `removed`.

    `columns` are those to read, and `required` those among them that must not be null. The first `steps_ahead` steps
    touch no audio, and a loader runs them on a whole batch. With `whole_frames`, a function sees all of a piece's rows
    at once. A step that runs a model wants `batch_rows` at once. `declared` describes the outputs that a step has
    declared.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        start: Schema,
        outputs: Sequence[str],
        *,
        removed: Collection[str] = (),
        collation: Collation | None = None,
        steps_ahead: int = 0,
        whole_frames: bool = False,
    ) -> None:
        assert start.inputs
        self._unbound = steps
        self.start = start
        self.outputs = [name for name in outputs if name not in removed]
        self.collation = collation or Collation()
        self.steps_ahead = steps_ahead
        # The type that a column has in every batch, where its own would change with a null or within a mix.
        self.column_types: Mapping[str, np.dtype] = {}
        self.whole_frames = whole_frames
        self._bind(frozenset())
        self.calls_user_code = any(each.is_measured for each in self.steps)
        self.batch_rows = max(
            (each.step.batch_size for each in self.steps if isinstance(each.step, MapBatches)), default=0
        )
        self.drops_rows = any(each.step.drops_rows for each in self.steps)
        if not self.outputs and not self.calls_user_code:
            raise OptionError("the transform delivers no field; remove fewer, or keep some columns")
        self._find_columns(start.inputs)
        named = {name for each in self.steps if each.is_measured for name in each.reads}
        hidden = start.inputs.hidden.difference(named, self.outputs)
        self.withheld = hidden.union(removed)
        self.dead_after = self._find_dead_fields(hidden)
        # A function of rows may keep what it is given, so only the steps after it write straight into the batch.
        keepers = [number for number, each in enumerate(self.steps) if each.is_measured and not _tells_lengths(each)]
        self.first_in_place = keepers[-1] + 1 if keepers else 0

    def learn(self, replaced: frozenset[str]) -> None:
        """Take note of the fields that functions were seen to write without declaring them."""
        if replaced != self.replaced:
            self._bind(replaced)

    def follow(
        self, columns: Mapping[str, Any], rows: int, first_step: int = 0
    ) -> tuple[dict[str, Any], list[Written]]:
        """Follow the shapes of some rows through the steps from `first_step` on, which they reach with `columns`.

        Returns what is then known of the fields, and what each step writes on the way. No audio is read.
        """
        known = dict(columns)
        written = []
        for number in range(first_step, len(self.steps)):
            bound = self.steps[number]
            found = dict(bound.lengths(known))
            for name, declared in bound.schema.written.items():
                if name not in found and declared.shape and declared.fixed and declared.dtype and not bound.is_measured:
                    shape: Any = declared.shape
                    found[name] = Shapes.alike(rows, shape, np.dtype(declared.dtype), declared.sample_rate)
                before = known.pop(name, None)
                if isinstance(found.get(name), Shapes) and found[name] is not before:
                    written.append(Written(number, name, found[name]))
            if bound.schema.has_undeclared_outputs:
                known = {name: value for name, value in known.items() if name not in self.replaced}
            known.update(found)
        return known, written

    def written_bytes(self, columns: Mapping[str, Any], rows: int) -> np.ndarray:
        """Add up for each row all arrays that the steps write, as far as lengths tell."""
        _, written = self.follow(columns, rows)
        return sum((each.shapes.size_bytes for each in written), np.zeros(rows, np.int64))

    def frames_read(self, column: str, lengths: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Count for each row the most frames that are decoded by way of a column. None if `lengths` cannot tell."""
        _, written = self.follow(lengths, len(next(iter(lengths.values()), ())))
        decoded = [each.shapes.lengths for each in written if column in self.steps[each.number].reads]
        return np.asarray(np.max(decoded, axis=0)) if decoded else None

    def has_time_first(self, name: str) -> bool:
        """Whether a field ends as [frames, bands]: by its last `Pad`, or else as it was made."""
        pads = [each.step for each in self.steps if isinstance(each.step, Pad) and each.step.field == name]
        pads = [pad for pad in pads if not isinstance(pad, Pack)]
        return pads[-1].pads_first_axis if pads else self.schema.fields.get(name, UNKNOWN).time_axis != -1

    @functools.cached_property
    def only_delivered(self) -> set[str]:
        """The outputs whose values no step looks at."""
        read = {name for each in self.steps if not isinstance(each.step, Pad) for name in each.reads}
        return set() if self.calls_user_code else set(self.outputs) - read

    def _bind(self, replaced: frozenset[str]) -> None:
        self.replaced = replaced
        self.steps = bind_all(self._unbound, self.start, replaced)
        self.schema = self.steps[-1].schema if self.steps else self.start
        declared: set[str] = set()
        for each in self.steps:
            if each.schema.has_undeclared_outputs:
                declared -= replaced
            declared.update(each.schema.written)
        self.declared: dict[str, Field] = {name: self.schema.fields[name] for name in self.outputs if name in declared}

    def _find_columns(self, inputs: Inputs) -> None:
        needed: set[str] = set()
        self.required: list[str] = []
        for step, schema in self.steps:
            reads = inputs.visible if step.reads is None else step.reads
            columns = [name for name in reads if name not in schema.before.fields]
            needed.update(columns)
            if schema.before.is_open:
                continue
            self._require(columns, step.title, schema.before)
            if not (self.calls_user_code or self.drops_rows or step.accepts_nulls):  # Those may deal with a null.
                self.required.extend(columns)
        passed = [name for name in self.outputs if name not in self.schema.fields]
        if not self.schema.is_open:
            self._require(self.schema.timed, "timed", self.schema)
            self._require(passed, "the batch", self.schema)
        needed.update(passed)
        self.columns = [name for name in inputs.readable if name in needed] or list(inputs.names[:1])

    def _require(self, wanted: Collection[str], by: str, schema: Schema) -> None:
        assert schema.inputs
        for name in wanted:
            if name in schema:
                continue
            makers = [each.step.title for each in self.steps if name in each.schema.written and name not in each.reads]
            if makers:
                remedy = f"{makers[0]} makes it later, so put {by} after that step or its recipe"
            elif name in self.schema.advice:
                remedy = self.schema.advice[name]
            elif name == "audio":
                remedy = "put LoadAudio() first among the steps, which makes it"
            else:
                fields = [each for each in schema.fields if not each.startswith(NOTE)]
                remedy = suggest(name, dict.fromkeys([*fields, *schema.inputs.visible]))
            raise OptionError(f"{by} needs {name!r}, which is not a column; {remedy}")

    def _find_dead_fields(self, hidden: frozenset[str]) -> list[list[str]]:
        """List for each step the fields that nothing needs after it, so that their memory can be used again."""
        dead: list[list[str]] = [[] for _ in self.steps]
        live = set(self.outputs)
        for number in reversed(range(len(self.steps))):
            bound = self.steps[number]
            if bound.is_measured or bound.step.reads is None:  # It gets every field.
                break
            touched = {name for name in (*bound.reads, *bound.schema.written) if not name.startswith(NOTE)}
            dead[number] += touched - live
            live |= touched
        # No function is to see what only a built-in step asked for. A step that loads audio may be handed its bytes.
        readers = [number for number, each in enumerate(self.steps) if hidden.intersection(each.reads)]
        if readers:
            dead[readers[-1]] += hidden
        return dead


def _tells_lengths(bound: Bound) -> bool:
    return type(bound.step).lengths is not Step.lengths and not bound.schema.has_undeclared_outputs
