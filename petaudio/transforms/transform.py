"""A spec bound to one dataset: what sizing measures and the loader runs."""

import copy
import functools
import time
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays
from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES, flat_rows
from petaudio.base.checks import suggest
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.fields import Field, Fields, Inputs
from petaudio.transforms.piece import NOT_SET, Draws, Piece
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.steps.frames import FrameFunction
from petaudio.transforms.steps.padding import Pad, collation_of
from petaudio.transforms.values import TEXT_TYPES, from_arrow
from petaudio.transforms.work import NeedsValuesError, Place, Work

_READY = (Arrays, list, np.ndarray)


class Transform:
    """The bound steps, and the fields that they deliver: `outputs`, and what functions write besides, less `removed`.

    `columns` are those to read, and `required` those among them that must not be null. With `whole_frames`, a
    function sees all of a piece's rows at once. `declared` describes the outputs that a step describes.
    """

    def __init__(
        self, steps: Sequence[BuiltinStep], outputs: Sequence[str], removed: Collection[str], inputs: Inputs
    ) -> None:
        self.steps, self.outputs, self._removed = steps, [name for name in outputs if name not in removed], removed
        self.calls_user_code = any(step.calls_user_code for step in steps)
        self.drops_rows = any(step.drops_rows for step in steps)
        self.whole_frames = any(isinstance(step, FrameFunction) for step in steps)
        if not self.outputs and not self.calls_user_code:
            raise OptionError("the transform delivers no field; remove fewer, or keep some columns")
        self.collation = collation_of(steps, self.outputs)
        # Only the steps after the last function of the user's write straight into the batch.
        self.first_in_place = max((number + 1 for number, step in enumerate(steps) if step.calls_user_code), default=0)
        self._steps_ahead = next((number for number, step in enumerate(steps) if not step.runs_ahead), len(steps))
        self._titles = [step.title for step in steps]
        self.describe(frozenset())
        self._find_columns(inputs)
        named = {name for step in steps if step.calls_user_code for name in step.needs() or ()}
        self._hidden = inputs.hidden.difference(named, self.outputs)
        self._dead_after = self._find_dead_fields()

    def describe(self, replaced: frozenset[str]) -> None:
        """Describe every step's fields, given those that functions were seen to write without declaring them."""
        self.replaced, (self.described, fields) = replaced, describe_steps(self.steps, replaced)
        self.declared: Fields = {name: fields[name] for name in self.outputs if name in fields}

    def _find_columns(self, inputs: Inputs) -> None:
        written: set[str] = set()
        needed: dict[str, None] = {}
        self.required: list[str] = []
        open_ended = False
        for step, fields in zip(self.steps, self.described, strict=True):
            needs = step.needs()
            columns = [name for name in (inputs.visible if needs is None else needs) if name not in written]
            needed.update(dict.fromkeys(columns))
            if not open_ended:
                self._require(columns, step.title, written, inputs)
                if not (self.calls_user_code or self.drops_rows or step.accepts_nulls):  # Those may deal with a null.
                    self.required.extend(columns)
            written.update(fields)
            open_ended |= step.writes_more
        passed = {name: None for name in self.outputs if name not in written}
        if not open_ended:
            self._require(passed, "the batch", written, inputs)
        self.columns = [name for name in inputs.readable if name in needed or name in passed] or list(inputs.names[:1])

    def _require(self, wanted: Collection[str], by: str, written: Collection[str], inputs: Inputs) -> None:
        names = dict.fromkeys([*written, *inputs.visible])
        present = {*written, *inputs.readable}
        for name in (name for name in wanted if name not in present):
            makers = [
                step.title
                for step, fields in zip(self.steps, self.described, strict=True)
                if name in fields and name not in (step.needs() or ())
            ]
            if makers:
                remedy = f"{makers[0]} makes it later, so put {by} after that step or its recipe"
            elif name == "audio":
                remedy = "put LoadAudio() first among the steps, which makes it"
            else:
                advice = (step.advice_on_missing(name, names) for step in self.steps)
                remedy = next(filter(None, advice), suggest(name, names))
            raise OptionError(f"{by} needs {name!r}, which is not a column; {remedy}")

    def _find_dead_fields(self) -> list[list[str]]:
        """List for each step the fields that nothing needs after it, so that their memory can be used again."""
        dead, live = [], set(self.outputs)
        for step, fields in zip(reversed(self.steps), reversed(self.described), strict=True):
            if step.calls_user_code:  # It gets every field, whatever it says that it reads.
                break
            touched = {*(step.needs() or ()), *fields}
            dead.append(list(touched - live))
            live |= touched
        dead = [[] for _ in range(len(self.steps) - len(dead))] + dead[::-1]
        # No function is to see what only a built-in step asked for. A step that loads audio may be handed its bytes.
        readers = [number for number, step in enumerate(self.steps) if self._hidden.intersection(step.needs() or ())]
        if readers:
            dead[readers[-1]] += self._hidden
        return dead

    @functools.cached_property
    def _copies_rows(self) -> list[bool]:
        return [step.copies_rows for step in self.steps]

    @functools.cached_property
    def _only_delivered(self) -> set[str]:
        """The outputs that no step reads, other than to pad them."""
        read = {name for step in self.steps if not isinstance(step, Pad) for name in step.needs() or ()}
        return set() if self.calls_user_code else set(self.outputs) - read

    def frames_read(self, column: str, known: Known) -> np.ndarray | None:
        """Count for each row the most frames that a step decodes by way of a column. None if lengths cannot tell."""
        shapes = [step.output_shapes(known) for step in self.steps if column in (step.needs() or ())]
        if not shapes or not all(shapes):
            return None
        return np.asarray(np.max([each.lengths for found in shapes for each in found.values()], axis=0))

    def limited(self, seconds: float) -> "Transform":
        """Copy this transform, but so that it reads no more than `seconds` of any clip."""
        limited = copy.copy(self)
        limited.steps = [step.limited(seconds) for step in self.steps]
        return limited

    def begin(self, table: pa.Table, draws: Draws, first_position: int = 0) -> Piece:
        """Make one piece of a batch's stored rows."""
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        for name, column in columns.items() if not self.whole_frames else ():
            if (kind := column.type.id) in TEXT_TYPES:  # That is quicker here than piece by piece.
                columns[name] = column.to_pylist()
            elif kind in NUMBER_TYPES:
                columns[name] = from_arrow(column) if column.null_count else column.to_numpy()
            elif kind in LIST_TYPES and name in self._only_delivered and (rows := flat_rows(column)):
                columns[name] = Arrays.of_flat(*rows)  # They go from Arrow's memory straight into the batch.
        return Piece(columns, draws, first_position)

    def run_ahead(self, piece: Piece, seconds: dict[str, float]) -> None:
        """Run on a whole batch the first steps, as far as none needs a value that a kernel has yet to make.

        Those kernels' calls are left in `piece.work`. Here and in `run`, each step's time is added to `seconds`.
        """
        piece.work = Work()
        try:
            self._run(piece, self._steps_ahead, seconds)
        except NeedsValuesError:
            return
        piece.work.has_all_steps = piece.next_step == len(self.steps)

    def run(self, piece: Piece, seconds: dict[str, float], places: Mapping[str, Place] | None = None) -> None:
        """Run the steps that a piece has not had, and leave in it only the fields that are delivered."""
        if piece.next_step < len(self.steps):
            self._run(piece, self.first_in_place, seconds)
            piece.places = places or {}
            self._run(piece, len(self.steps), seconds)
        written = [name for name in piece.written if name not in self._removed and name not in self._hidden]
        names = written if self.whole_frames else [*self.outputs, *written]
        ready = piece.columns
        piece.columns = {name: ready[name] if type(ready.get(name)) in _READY else piece.column(name) for name in names}
        for name in list(piece.columns) if self.calls_user_code else ():
            if isinstance(column := piece.columns[name], list) and any(value is NOT_SET for value in column):
                error = TransformError(
                    f"no step gave this row the field {name!r}; return the same fields for every row"
                )
                piece.fail({row: error for row, value in enumerate(column) if value is NOT_SET})

    def _run(self, piece: Piece, stop: int, seconds: dict[str, float]) -> None:
        before = time.perf_counter()
        while (number := piece.next_step) < stop and len(piece.positions):
            title = self._titles[number]
            if piece.work:
                piece.work.stage, piece.work.copies_rows = title, self._copies_rows[number]
            self.steps[number].run(piece)
            for name in self._dead_after[number]:
                if name not in piece.written:
                    piece.columns.pop(name, None)
            piece.next_step, now = number + 1, time.perf_counter()
            seconds[title], before = seconds.get(title, 0.0) + now - before, now


def describe_steps(steps: Sequence[BuiltinStep], replaced: Collection[str] = ()) -> tuple[list[Fields], Fields]:
    """Describe what each step writes, and what a row has after all. Functions may have `replaced` some fields."""
    described: list[Fields] = []
    fields: dict[str, Field] = {}
    for step in steps:
        described.append(step.describe(fields))
        fields = {name: field for name, field in fields.items() if not (step.writes_more and name in replaced)}
        fields.update(described[-1])
    return described, fields
