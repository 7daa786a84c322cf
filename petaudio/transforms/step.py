"""The one protocol of steps, built-in or a user's, and binding a step to a schema."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.base.checks import require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms import rows
from petaudio.transforms.piece import Piece
from petaudio.transforms.rows import Row
from petaudio.transforms.schema import NUMBER, UNKNOWN, Field, Schema


@dataclass(frozen=True, kw_only=True)
class Memory:
    """The memory that a step takes beyond the fields that it writes, which the loader's budget then allows for.

    Args:
        row_copies: The temporary arrays that it holds while it works on a row, each as large as its output for that
            row. None by default.
        bytes_per_second: Further temporary bytes for each second of the row's clip, 0 by default.
        worker_bytes: Further temporary bytes in each worker, whatever the row, 0 by default.
        held_bytes: The bytes that it keeps once for all workers, 0 by default.

    Examples:
        >>> class Smooth(steps.Step):
        ...     memory = steps.Memory(row_copies=2)
        ...
        ...     def apply(self, row, random):
        ...         return {"audio": np.convolve(row["audio"], np.float32([0.5, 0.5]), "same")}
    """

    row_copies: float = 0
    bytes_per_second: int = 0
    worker_bytes: int = 0
    held_bytes: int = 0


class Step:
    """A step changes the rows of a batch. Derive from this class and write `apply` to make one of your own.

    Every built-in step is a `Step` too, and has nothing that yours cannot have. `bind`, `lengths` and `memory` tell the
    loader what it would otherwise measure, and `run` takes several rows at once. For a single function, `Map` and
    `MapAudio` are shorter.

    Several threads call a step at once, and it is also called on a few rows when a loader is made.

    Attributes:
        reads: The fields that it uses, so that other columns need not be read. By default every column is.
        writes: What `apply` returns, as `{name: (dtype, shape)}` with None for an axis that varies. Only those fields
            are then taken. Petastorm's readers need this or `bind`. By default nothing is declared.
        before_features: Where the step runs if it stands beside a recipe; see `Map`. None by default.
        augments: Whether `training=False` turns the step off. With None, the default, a step that draws random numbers
            under `training=False` is refused.
        memory: A `Memory`, for a step that states what it takes. It is then given only the fields in `reads` for sure.
            With None, the default, its memory is measured on a few rows, and doubled.

    Examples:
        >>> class FlipPolarity(steps.Step):
        ...     reads = ["audio"]
        ...     before_features = True
        ...
        ...     def apply(self, row, random):
        ...         return {"audio": -row["audio"] if random.random() < 0.5 else row["audio"]}
        >>> spec = petaudio.make_transform_spec(["asr", FlipPolarity()])
        >>> np.array_equal(abs(spec.apply(audio, 16000)["audio"]), abs(audio))
        True
    """

    reads: Sequence[str] | None = None
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None
    before_features: bool | None = None
    augments: bool | None = None
    memory: Memory | None = None
    # Whether `run` leaves out rows that have not failed. A loader then keeps a spare row, so that no batch is empty.
    drops_rows = False
    # Whether a conversion may keep a row that has a null in a column which the step reads.
    accepts_nulls = False

    @functools.cached_property
    def title(self) -> str:
        """Its name in messages and in a loader's `stats`, which by default is that of its class."""
        return type(self).__name__

    def bind(self, schema: Schema) -> None:
        """Look up the fields that the step reads, declare those that it writes, and refuse a mistake.

        It is called before any row is read: when the spec is made, and again for each dataset. Each call is on a
        shallow copy of the step, which is the one that runs, so it may set attributes. By default it declares `writes`.

        Args:
            schema: The row's fields. `schema[name]` is a `Field`, and assigning one declares it. Raise `OptionError`
                for a mistake in the spec.

        Examples:
            >>> class Peak(steps.Step):
            ...     def bind(self, schema):
            ...         schema["peak"] = steps.Field(np.float32, ())
            ...
            ...     def apply(self, row, random):
            ...         return {"peak": abs(row["audio"]).max()}
            >>> petaudio.make_transform_spec([steps.LoadAudio(), Peak()]).edit_fields[-1]
            ('peak', <class 'numpy.float32'>, (), False)
        """
        lists = schema.inputs.lists if schema.inputs else ()
        for name in self.reads or ():
            is_plain_column = name in schema.columns and name not in lists
            if schema.fields.get(name, NUMBER if is_plain_column else UNKNOWN).shape != ():
                schema.looked_up.add(name)
        try:
            declared = {
                name: Field(dtype, tuple(shape), time_axis=0 if name in schema.time_first else -1)
                for name, (dtype, shape) in (self.writes or {}).items()
            }
        except (AttributeError, TypeError, ValueError):
            raise OptionError(f"writes={self.writes!r} must have the form {{name: (dtype, shape)}}") from None
        for name, field in declared.items():
            schema.transcripts.discard(name)
            schema[name] = field
        schema.has_undeclared_outputs = self.writes is None

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes] | None:
        """Tell the shapes of the arrays that the step writes, from those of the arrays that it reads.

        The loader calls it before a batch's audio is read, so that it can budget exactly and have the step write
        straight into the batch. It is called only where the shapes are known of all fields that `bind` looked up.

        Args:
            shapes: The `Shapes` of some rows' fields, by name.

        Returns:
            The `Shapes` of the declared fields by name, where a length may be an upper bound. With None, the default,
            they are measured on a few rows.

        Examples:
            >>> class Twice(steps.Step):
            ...     def lengths(self, shapes):
            ...         return {"audio": shapes["audio"].with_lengths(2 * shapes["audio"].lengths)}
            >>> Twice().lengths({"audio": steps.Shapes.of([audio])})["audio"].lengths.tolist()
            [32000]
        """
        return None

    def run(self, piece: Piece) -> None:
        """Write the step's fields for a few rows at once. By default it calls `apply` for each.

        Args:
            piece: The rows, of which there is at least one. A step that has its own `run` declares its fields in
                `bind`.

        Examples:
            >>> class Silence(steps.Step):
            ...     def bind(self, schema):
            ...         schema["audio"] = schema["audio"]
            ...
            ...     def run(self, piece):
            ...         for result in piece.allocate("audio", piece.arrays("audio")).rows():
            ...             result[...] = 0
            >>> bool(petaudio.make_transform_spec(["asr", Silence()]).apply(audio, 16000)["audio"].any())
            False
        """
        planned = self._planned_shapes(piece)
        self._take_results(piece, rows.rows_of(piece), planned, functools.partial(self._result_for_row, piece))

    def apply(self, row: dict[str, Any], random: np.random.Generator) -> Mapping[str, Any]:
        """Compute the fields to set in one row. By default it calls `run`, so that your step can call a built-in one.

        Args:
            row: The row's fields by name, as numpy values and text. In a loader it is a `Row`, which also knows the
                sample rate. Nothing is padded to the batch yet.
            random: A numpy generator that depends on the seed, the epoch, the row and the step alone. Draw from it, and
                a run is repeatable with any number of workers.

        Returns:
            A dict of fields, which join the row and the batch. Return the same names for every row.

        Examples:
            >>> quieter = steps.RandomGain(min_db=-20, max_db=-20)
            >>> quieter.apply({"audio": np.float32([10, -20])}, np.random.default_rng(0))
            {'audio': array([ 1., -2.], dtype=float32)}
        """
        step, schema = bind(self, rows.schema_of_row(row))
        missing = [name for name in step.reads or () if name not in row]
        if missing:
            raise TransformError(f"{self.title} needs {missing[0]!r}, and the row has only {', '.join(row)}")
        piece = rows.piece_of_row(row, random)
        piece.schema = schema
        given = dict(piece.columns)
        step.run(piece)
        if piece.failures:
            raise piece.failures.pop().error
        if not len(piece):
            raise OptionError(f"{self.title} leaves out rows, which a step cannot do within another; list it by itself")
        return rows.fields_of_piece(piece, given, row)

    @property
    def _kind(self) -> str:
        """The name that keys its draws. A user's `title` might differ from one process to the next."""
        return type(self).__name__

    def _take_results(
        self, piece: Piece, given: list[Row], planned: Mapping[str, Shapes], result_of: Callable[[Row, int], Any]
    ) -> None:
        """Put into a piece the fields that a function gives for each of its rows, and that row's number."""
        results = rows.RowResults(piece, planned, self.title)
        finished = piece.schema.finished if self.before_features is None else ()

        def call(row: Row, number: int) -> Any:
            watched = [rows.Watch(name, row[name]) for name in finished if name in row]
            fields = self._declared_fields(result_of(row, number), piece.schema)
            for watch in watched:
                watch.require_unchanged(fields, self.title)
            return results.take(row, number, fields)

        taken = rows.call_on_rows(piece, call, given)
        results.finish(taken)
        piece.written |= {name: None for row in taken for name in row if name not in piece.schema.written}

    def _result_for_row(self, piece: Piece, row: Row, number: int) -> Any:
        return self.apply(row, piece.generator(number))

    def _planned_shapes(self, piece: Piece) -> Mapping[str, Shapes]:
        """Find the shapes that `lengths` states for a piece, of the fields whose rows can be cut to fit."""
        if type(self).lengths is Step.lengths:
            return {}
        for name in piece.schema.looked_up:
            if isinstance(piece.values(name)[0], np.ndarray):
                piece.arrays(name)
            if not len(piece):
                return {}
        stated = Bound(self, piece.schema).lengths(piece.columns)
        return {name: shapes for name, shapes in stated.items() if piece.schema.written[name].time_axis == -1}

    def _declared_fields(self, result: Any, schema: Schema) -> Mapping[str, Any]:
        """Check what `apply` returned against what the step declared, and give the fields to take."""
        if not isinstance(result, Mapping):
            raise TransformError(f"{self.title} returned {type(result).__name__}; return a dict of the fields to set")
        for name in self.writes or ():
            if name not in result:
                raise TransformError(
                    f"{self.title} did not return {name!r}, which `writes` declares; return it for every row, or take "
                    "it out of `writes`"
                )
        if schema.has_undeclared_outputs:
            return result
        undeclared = [name for name in result if name not in schema.written and name not in schema.timed]
        if undeclared and self.writes is None:
            raise OptionError(f"{self.title} returned {undeclared[0]!r}; declare it in bind, with its other fields")
        return {name: value for name, value in result.items() if name not in undeclared}


class Bound(NamedTuple):
    """A step that is ready to run, and the schema that it leaves, which also records what it does."""

    step: Step
    schema: Schema

    @property
    def is_measured(self) -> bool:
        """Whether nothing can be assumed of the step, since it does not state its memory."""
        return not isinstance(self.step.memory, Memory)

    @property
    def reads(self) -> Sequence[str]:
        """The fields that the step names."""
        return self.step.reads or ()

    def may_write(self, name: str) -> bool:
        return name in self.schema.written or self.schema.has_undeclared_outputs

    def run(self, piece: Piece) -> None:
        piece.schema = self.schema
        if self.schema.by_row:
            Step.run(self.step, piece)
        else:
            self.step.run(piece)

    def lengths(self, known: Mapping[str, Any]) -> Mapping[str, Any]:
        """Ask the step for its lengths, if the shapes that it needs are among the `known` fields and columns."""
        for name in self.schema.looked_up:
            if not isinstance(known.get(name), Shapes):
                return {}
        stated = type(self.step).lengths(self.step, known) or {}
        for name in stated:
            if name not in self.schema.written:
                raise OptionError(f"{self.step.title} tells the lengths of {name!r}; declare that field in its bind")
        return stated


def _works_by_row(kind: type) -> bool:
    """Whether a class of steps does its work in `apply`. A `run` beside that counts only with a `bind`."""
    nearest = next(vars(base) for base in kind.__mro__ if "apply" in vars(base) or "run" in vars(base))
    return "run" not in nearest or ("apply" in nearest and getattr(kind, "bind", None) is Step.bind)


def bind(step: Step, before: Schema, replaced: Collection[str] = ()) -> Bound:
    """Bind a step where rows have a schema. Steps that declare nothing are known to write the `replaced` fields."""
    kind: Any = type(step)
    if kind.apply is Step.apply and kind.run is Step.run:
        raise OptionError(f"the step {step.title} does nothing; give it a method apply(self, row, random)")
    if step.reads is not None and not isinstance(step.reads, list | tuple):
        step = copy.copy(step)
        step.reads = require_names("reads", step.reads)
    if kind.bind is not Step.bind:
        step = copy.copy(step)
    schema = before.next()
    schema.kinds += (step._kind,)
    schema.draw_key = zlib.crc32(ascii((step._kind, schema.kinds.count(step._kind))).encode())
    if schema.training is False and step.augments is None:
        schema.must_not_draw = step.title
    step.bind(schema)
    schema.by_row = _works_by_row(kind)
    if schema.by_row and step.writes is None and not schema.written:
        schema.has_undeclared_outputs = True
    if schema.has_undeclared_outputs:
        schema.is_open = True
        for name, field in before.fields.items():
            if name in schema.written:
                continue
            may_be_turned = field.time_axis == 0 or (name in schema.time_first and len(field.shape or ()) > 1)
            if name in replaced:
                field = Field(time_axis=field.time_axis, first_frame=field.first_frame)
            schema.fields[name] = dataclasses.replace(field, time_axis=None) if may_be_turned else field
    return Bound(step, schema)


def bind_all(steps: Sequence[Step], schema: Schema, replaced: Collection[str] = ()) -> list[Bound]:
    bound = []
    for step in steps:
        bound.append(bind(step, schema, replaced))
        schema = bound[-1].schema
    return bound
