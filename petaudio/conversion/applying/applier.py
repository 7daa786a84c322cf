"""Running a transform over a table's rows, with no torch and in bounded memory."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES, nested_lists
from petaudio.base.maps import as_pylist, has_map
from petaudio.base.units import MIB, format_bytes
from petaudio.conversion.applying.extras import Extras
from petaudio.conversion.applying.segments import Segmenter
from petaudio.dataset.columns import LENGTH_SCHEMA, URI, row_label
from petaudio.errors import AudioError, OptionError, TransformError, reason_of
from petaudio.sources.base import spread
from petaudio.transforms.piece import Draws, Piece
from petaudio.transforms.plan import Plan
from petaudio.transforms.run import piece_of, run
from petaudio.transforms.schema import Field
from petaudio.transforms.steps.columns import Relocate
from petaudio.transforms.timed import moved_type
from petaudio.transforms.values import Values, require_same_fields, size_of

# What one row may take on an executor, where a Python worker may have 1 GB in all.
EXECUTOR_ROW_BYTES = 192 * MIB
_PIECE_BYTES = 4 * MIB
_PIECE_ROWS = 256
_BATCH_BYTES = 16 * MIB
_TRIED_ROWS = 16
# A step that runs a model sorts a piece's rows into up to so many batches, of up to so many bytes in all.
_MODEL_BATCHES = 16
_MODEL_PIECE_BYTES = 96 * MIB

# Given a message on a row that failed, and its error, this raises or lets the row be left out.
OnFailure = Callable[[str, Exception], None]


@dataclass(frozen=True)
class Applier:
    """A transform with the `seed` of its draws. A row for which it would take over `most_row_bytes` fails.

    Where `loads_audio`, rows whose lengths are unknown are taken one at a time. A table gains its `extras` too.
    With a `segmenter`, the transform is bound to the rows that this makes of a table's. The timed columns that
    are `left_out` are in no table, and no function may change them.
    """

    transform: Plan
    seed: int
    loads_audio: bool
    most_row_bytes: float = np.inf
    extras: Extras = dataclasses.field(default_factory=Extras)
    segmenter: Segmenter | None = None
    left_out: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The columns of a table that are read."""
        if self.segmenter:
            return list(self.segmenter.columns)
        as_stored = [field.name for field in self.extras.as_stored]
        return list(dict.fromkeys([*self.transform.columns, *self.extras.columns, *self.extras.starts, *as_stored]))

    def pieces(
        self, table: pa.Table, keys: np.ndarray, on_failure: OnFailure, *, trial: bool = False
    ) -> Iterator[Piece]:
        """Yield finished pieces, whose positions are rows of `table`. `keys` stand for the rows in random draws.

        In a `trial`, a model whose outputs are declared is not run.
        """
        read, sizes = table.select(self.transform.columns), self._row_bytes(table)
        start, most_rows = 0, 1
        while start < table.num_rows:
            fitting = int(sizes[start : start + most_rows].cumsum().searchsorted(_PIECE_BYTES, "right"))
            stop = self._model_stop(sizes, start) if self.transform.batch_rows else start + max(1, fitting)
            piece = piece_of(self.transform, read[start:stop], Draws(self.seed, 0, keys[start:stop], trial), start)
            if sizes[start] > self.most_row_bytes:
                piece.fail({0: self._too_large(sizes[start])})
            else:
                self._run(piece)
            for failure in sorted(piece.failures, key=lambda failure: failure.position):
                _report(failure.position, failure.error, table, keys, on_failure)
            if len(piece):
                # Lengths do not tell what functions return, so pieces grow only while their outputs stay small.
                row_bytes = sum(size_of(piece.values(name)) for name in piece.columns) / (stop - start)
                most_rows = int(min(2 * most_rows, _PIECE_ROWS, max(1, _PIECE_BYTES // max(1, row_bytes))))
                yield piece
            start = stop

    def unwritten_timed(self) -> tuple[str, ...]:
        """Name the timed columns that no function writes, once `output_schema` has tried some rows."""
        written = self.transform.replaced | self._declared_timed()
        return tuple(name for name in self.transform.schema.timed if name not in written)

    def _declared_timed(self) -> set[str]:
        declared = {name for step in self.transform.steps if step.is_measured for name in step.schema.written}
        return declared.intersection(self.transform.schema.timed)

    def _run(self, piece: Piece) -> None:
        """Run the steps. For an update, a timed column that a function only hands on does not count as written."""
        timed = self.transform.schema.timed if self.extras.for_update else ()
        changed = self._declared_timed() if timed else set()
        for number, step in enumerate(self.transform.steps):
            if timed and step.is_measured:
                run(self.transform, piece, stop=number)
                before = _timed_texts(piece, timed)
                run(self.transform, piece, stop=number + 1)
                changed.update(name for (name, _), _ in _timed_texts(piece, timed).items() - before.items())
        if timed:
            changed.update(self.transform.replaced)
            others = [name for name in piece.written if name not in timed]
            piece.written = dict.fromkeys([*others, *(name for name in timed if name in changed)])
        run(self.transform, piece)

    def output_schema(self, sample: pa.Table) -> pa.Schema:
        """Find the outputs' types: as they are declared, or else from what some rows of `sample` give."""
        tried, errors = list[Piece](), list[tuple[str, Exception]]()
        is_typed = [_declared_type(field) is not None for field in self.transform.declared.values()]
        # `writes` cannot say what the entries of a timed column have, so the model has to show that.
        is_trial = bool(self.transform.batch_rows) and not self._declared_timed()
        if self.transform.calls_user_code or not all(is_typed):
            for rows in (spread(sample.num_rows, _TRIED_ROWS), range(sample.num_rows)):  # A filter may drop the first.
                chosen = np.array(rows, np.int64)
                pieces = self.pieces(sample.take(chosen), chosen, lambda *fault: errors.append(fault), trial=is_trial)
                if tried := [_first_row(piece) for piece in pieces]:
                    break
            if errors and not tried:
                raise TransformError(f"the transform failed on every row that was tried. The first: {errors[0][0]}")
            if not tried and sample.num_rows and self.transform.schema.is_open:
                raise TransformError(
                    f"the transform dropped all {sample.num_rows} rows that were tried, so the fields of its "
                    "functions are not known; declare them, with Map(..., writes=...)"
                )
            self.transform.learn(frozenset(name for piece in tried for name in piece.written))
        names = list(tried[0].columns) if tried else self.transform.outputs
        return self.extras.added_to(pa.schema((name, self._type_of(name, sample, tried)) for name in names))

    def tables(self, table: pa.Table, keys: np.ndarray, schema: pa.Schema, on_failure: OnFailure) -> Iterator[pa.Table]:
        """Yield the outputs for a table's rows, in order, in tables of a bounded size."""
        return (made for made, _ in self.placed_tables(table, keys, schema, on_failure))

    def placed_tables(
        self, table: pa.Table, keys: np.ndarray, schema: pa.Schema, on_failure: OnFailure
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yield what `tables` does, each with the positions of its rows in `table`."""

        def report(position: int, error: Exception) -> None:
            _report(position, error, table, keys, on_failure)

        parts = self.segmenter.cut(table, report) if self.segmenter else [(table, np.arange(table.num_rows))]
        for rows, positions in parts:
            for made, kept in self._outputs(rows, keys[positions], schema, on_failure):
                yield made, positions[kept]

    def _outputs(
        self, table: pa.Table, keys: np.ndarray, schema: pa.Schema, on_failure: OnFailure
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        held: list[pa.Table] = []
        positions: list[int] = []
        held_bytes = 0
        for piece in self.pieces(table, keys, on_failure):
            self.extras.restore_times(piece, table)
            for name in self.left_out:
                if name in piece.written and name in piece.columns:
                    raise OptionError(
                        f"a step changed the timed column {name!r}, which it did not do in the rows that were tried; "
                        f"declare it in that step, with writes={{{name!r}: (object, (None,)), ...}}"
                    )
                piece.columns.pop(name, None)
            extras = self.extras.values(schema.names, piece, table)
            require_same_fields(
                [name for name in schema.names if name in piece.columns or name not in extras], piece.columns
            )
            columns = [
                extras[each.name] if each.name in extras else self._column(each, piece, table) for each in schema
            ]
            held.append(pa.Table.from_arrays(columns, schema=schema))
            positions.extend(piece.positions)
            held_bytes += held[-1].nbytes
            if held_bytes >= _BATCH_BYTES:
                yield pa.concat_tables(held).combine_chunks(), np.array(positions)
                held, positions, held_bytes = [], [], 0
        if held:
            yield pa.concat_tables(held).combine_chunks(), np.array(positions)

    def _model_stop(self, sizes: np.ndarray, start: int) -> int:
        """End a piece after whole batches of a model, as far as they fit. A row that is too large stands alone."""
        batch_rows = self.transform.batch_rows
        ends = sizes[start : start + _MODEL_BATCHES * batch_rows].cumsum()
        fitting = int(ends.searchsorted(min(_MODEL_PIECE_BYTES, self.most_row_bytes), "right"))
        if fitting == len(ends):
            return start + fitting
        one_batch = min(batch_rows, int(ends.searchsorted(self.most_row_bytes, "right")))
        return start + max(1, one_batch, fitting // batch_rows * batch_rows)

    def _column(self, output: pa.Field, piece: Piece, table: pa.Table) -> pa.Array | pa.ChunkedArray:
        if self.passes(output.name):
            return table[output.name].take(piece.positions).cast(output.type)
        return _to_arrow(piece.values(output.name), output)

    def _row_bytes(self, table: pa.Table) -> np.ndarray:
        """Find what built-in steps write for each row, as far as its clip's length tells."""
        names = [name for name in LENGTH_SCHEMA.names if name in self.transform.columns]
        unknown = int(min(_PIECE_BYTES, self.most_row_bytes))
        if len(names) < len(LENGTH_SCHEMA):
            return np.full(table.num_rows, unknown * self.loads_audio)
        lengths = {name: np.nan_to_num(table[name].to_numpy()).astype(np.int64) for name in names}
        known = np.minimum.reduce(list(lengths.values())) > 0
        sizes = np.full(table.num_rows, unknown)
        lengths = {name: values[known] for name, values in lengths.items()}
        sizes[known] = self.transform.written_bytes(lengths, int(known.sum())) if known.any() else 0
        return sizes

    def _too_large(self, size_bytes: int) -> AudioError:
        return AudioError(
            f"it would take {format_bytes(size_bytes)}, and a row may take {format_bytes(self.most_row_bytes)} on an "
            "executor; convert the recordings with windows= first, or set LoadAudio's max_seconds"
        )

    def passes(self, name: str) -> bool:
        """Whether an output is the table's own column, which no step has written."""
        transform = self.transform
        written = name in transform.replaced or name in transform.schema.fields
        relocated = name == URI and any(isinstance(each.step, Relocate) for each in transform.steps)
        return name in transform.columns and not (written or relocated or transform.whole_frames)

    def _type_of(self, name: str, sample: pa.Table, tried: Sequence[Piece]) -> pa.DataType:
        own = sample.schema.field(name).type if name in sample.column_names else None
        if self.passes(name) and own:
            return own
        values = [value for piece in tried if (value := piece.values(name)[0]) is not None]
        if name in self.transform.schema.timed:
            return _timed_type(name, own, values)
        if (declared := _declared_type(self.transform.declared.get(name))) is not None:
            return declared
        if own and has_map(own) and _holds(own, values):
            return own
        try:
            if arrays := [value for value in values if isinstance(value, np.ndarray)]:
                kind = _declared_type(Field(np.result_type(*arrays), arrays[0].shape))
            else:
                kind = pa.array(values, from_pandas=True).type
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise _unstorable(name, error) from error
        if own and self.transform.whole_frames and _holds(own, values):  # pandas changes types, as for a null.
            return own
        if kind is None or kind == pa.null():
            return own or (pa.list_(pa.float32()) if name in self.transform.declared else pa.string())
        return kind


def _first_row(piece: Piece) -> Piece:
    """Keep of a piece only what shows its types."""
    for name in piece.columns:
        values = piece.values(name)
        first = values[0]
        if name in piece.schema.timed:  # A row may have no entries, or lack some of their members.
            first = [entry for entries in values if entries is not None for entry in entries]
        is_large = isinstance(first, np.ndarray) and first.shape[-1:] > (2,)  # A map's pairs must stay whole.
        piece.columns[name] = [first[..., :1].copy() if is_large else first]
    return piece


def _timed_texts(piece: Piece, timed: Sequence[str]) -> dict[tuple[str, int], str]:
    """Write out each row's timed columns, by name and position. A function may change the entries in place."""
    return {
        (name, position): repr(entries)
        for name in timed
        if name in piece.columns
        for position, entries in zip(map(int, piece.positions), piece.values(name), strict=True)
    }


def _timed_type(name: str, own: pa.DataType | None, values: list[Any]) -> pa.DataType:
    """Give a timed column its `own` type, unless a function has given the entries other members."""
    members = {key for entries in values for entry in entries if isinstance(entry, Mapping) for key in entry}
    has_entries = own is not None and own.id in LIST_TYPES and pa.types.is_struct(own.value_type)
    if own and (not members or (has_entries and members <= {member.name for member in own.value_type})):
        return moved_type(own)
    if not members:
        raise TransformError(
            f"the timed column {name!r} has no entry in the rows that were tried, so its type is not known; "
            "put some rows that have entries first"
        )
    try:
        return moved_type(pa.array(values).type)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise _unstorable(name, error) from error


def refuse_row(message: str, error: Exception) -> None:
    raise TransformError(f"{message}. on_error='skip' would leave such rows out") from error


def _report(position: int, error: Exception, table: pa.Table, keys: np.ndarray, on_failure: OnFailure) -> None:
    if isinstance(error, MemoryError):
        raise error
    label = row_label(table.slice(position, 1).to_pylist()[0])
    partition, row = divmod(int(keys[position]), 1 << 33)
    place = f"row {row}" + (f" of partition {partition}" if partition else "")
    on_failure(f"{place}{f' ({label})' if label else ''}: {reason_of(error)}", error)


def _declared_type(field: Field | None) -> pa.DataType | None:
    if field is None or field.shape is None or field.dtype is None or np.dtype(field.dtype).kind not in "biufU":
        return None
    kind = pa.from_numpy_dtype(np.dtype(field.dtype))
    for _ in field.shape:
        kind = pa.list_(kind)
    return kind


def _holds(kind: pa.DataType, values: list[Any]) -> bool:
    """Whether a column's type suits what a function made of it. Integers that became floats may have been divided."""
    try:
        _to_arrow(values, pa.field("", kind))
    except TransformError:
        return False
    return not (pa.types.is_integer(kind) and any(isinstance(value, float | np.floating) for value in values))


def _to_arrow(values: Values, field: pa.Field) -> pa.Array:
    kind, axes = field.type, 0
    while pa.types.is_list(kind):
        kind, axes = kind.value_type, axes + 1
    try:
        if has_map(kind):
            return pa.array(as_pylist(values, field.type), field.type)
        if axes and (pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_()):
            dtype = np.dtype(kind.to_pandas_dtype())
            arrays = [None if each is None else _narrowed(field.name, np.asarray(each), dtype) for each in values]
            return nested_lists(arrays, axes, dtype)
        if pa.types.is_integer(field.type):  # Given the type, Arrow would cut off a float's fraction.
            return pa.array(values, from_pandas=True).cast(field.type)
        return pa.array(values, field.type, from_pandas=not pa.types.is_floating(field.type))
    except (pa.ArrowException, AttributeError, TypeError, ValueError, OverflowError) as error:
        raise _unstorable(field.name, error) from error


def _narrowed(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Give floats the column's precision, and integers its type if that changes none of them."""
    if array.dtype.kind in "iu" and dtype.kind in "iu" and array.size:
        limits = np.iinfo(dtype)
        for value in (int(array.min()), int(array.max())):
            if not limits.min <= value <= limits.max:
                raise TransformError(
                    f"the field {name!r} has the value {value}, and its type {dtype} holds only {limits.min} to "
                    f"{limits.max}; declare a type that holds it, with writes=..."
                )
        return array.astype(dtype, copy=False)
    return array.astype(dtype, copy=False) if array.dtype.kind == dtype.kind == "f" else array


def _unstorable(name: str, error: Exception) -> TransformError:
    return TransformError(
        f"the field {name!r} cannot be made a column ({error}); give it one type in all rows, of real numbers or "
        "text, and declare that with Map(..., writes=...); or leave it out with removed_fields"
    )
