"""A spec made of steps, which runs row by row in petaudio's loader and as a function of frames in Petastorm."""

import dataclasses
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.errors import OptionError
from petaudio.transforms.piece import Column, Failure, Piece
from petaudio.transforms.spec import TransformSpec
from petaudio.transforms.step import RowContext, Step
from petaudio.transforms.steps.load import bind_steps
from petaudio.transforms.steps.padding import collation_of, with_true_lengths
from petaudio.transforms.transform import Draws, Field, Inputs
from petaudio.transforms.values import from_arrow, from_sequence


@dataclass(frozen=True)
class Chain:
    """The batch has `outputs`, every column if `keep_all`, and what functions turn out to write; less `removed`.

    An `optional` output is left out where no step writes it.
    """

    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    keep_all: bool = False
    removed: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()

    def among(self, columns: Sequence[str]) -> "Chain":
        """This chain, once each step has chosen among the columns and the fields before it."""
        known: dict[str, Field] = {}
        steps, open_ended = [], False
        for candidate in self.steps:
            if step := candidate.among([*columns, *known], open_ended):
                steps.append(step)
                gives = step.gives(known)
                known.update(gives or {})
                open_ended |= gives is None
        outputs = tuple(name for name in self.outputs if name in known or name not in self.optional)
        return dataclasses.replace(self, steps=tuple(steps), outputs=outputs)

    def declared(self) -> dict[str, Field]:
        known: dict[str, Field] = {}
        for step in self.steps:
            known.update(step.gives(known) or {})
        return {name: known[name] for name in self.outputs if name in known and name not in self.removed}

    def __call__(self, frame: Any) -> Any:
        """The `func` that Petastorm calls. It tells neither row nor epoch, so random steps draw afresh.

        A frame is not a batch, so nothing is padded.
        """
        import pandas as pd

        transform = ChainTransform(self, Inputs(list(frame.columns)))
        columns = {name: from_sequence(frame[name]) for name in transform.columns}
        piece = Piece()
        transform.run_columns(columns, Draws(secrets.randbits(63), 0, range(len(frame))), piece)
        if piece.failures:
            raise piece.failures[0].error
        values = piece.columns or {name: [] for name in transform.outputs}
        return pd.DataFrame({name: _series(column) for name, column in values.items()})


def _series(values: Column) -> Any:
    import pandas as pd

    if not len(values) or not isinstance(values[0], np.ndarray):
        return pd.Series(values, dtype=None if len(values) else object)
    cells = np.empty(len(values), object)
    for row, value in enumerate(values):
        cells[row] = value
    return pd.Series(cells)


class ChainSpec(TransformSpec):
    """What `make_transform_spec` returns."""

    def __init__(self, chain: Chain, *, training: bool) -> None:
        edits = [(name, *field, False) for name, field in chain.declared().items()]
        if chain.keep_all:
            super().__init__(chain, edits, removed_fields=sorted(chain.removed))
        else:
            super().__init__(
                chain, edits, selected_fields=[name for name in chain.outputs if name not in chain.removed]
            )
        self.chain, self.training = chain, training

    def __repr__(self) -> str:
        return f"<petaudio.TransformSpec: {', '.join(type(step).__name__ for step in self.chain.steps)}>"


class ChainTransform:
    computes = True
    whole_frames = False

    def __init__(self, chain: Chain, inputs: Inputs) -> None:
        chain = chain.among(inputs.names)
        self._removed = chain.removed
        self._steps = bind_steps(with_true_lengths(chain.steps), inputs)
        self._titles = [step.title for step in self._steps]
        # A loader prepares for dropped rows where it is told of user code.
        self.calls_user_code = any(step.calls_user_code or step.drops_rows for step in self._steps)
        self.declared: Mapping[str, Field] = chain.declared()
        outputs = dict.fromkeys([*chain.outputs, *(inputs.names if chain.keep_all else ())])
        self.outputs = [name for name in outputs if name not in chain.removed]
        if not self.outputs and not self.calls_user_code:
            raise OptionError("the transform delivers no field; remove fewer, or keep some columns")
        self.collation = collation_of(chain.steps, self.outputs)
        self._plan_columns(inputs)

    def _plan_columns(self, inputs: Inputs) -> None:
        """Work out what must be read, and which step is the last to write each output."""
        known: dict[str, Field] = {}
        needed: dict[str, None] = {}
        self.required: list[str] = []
        self._final: list[set[str]] = []
        open_ended = False
        for step in self._steps:
            needs, gives = step.needs(), step.gives(known)
            columns = [name for name in (inputs.names if needs is None else needs) if name not in known]
            needed.update(dict.fromkeys(columns))
            if not open_ended:
                inputs.require(columns, "the transform")
                # A function may fill in or filter out what is missing.
                if not (self.calls_user_code or step.accepts_nulls):
                    self.required.extend(columns)
            for final in self._final:
                final.difference_update(final.copy() if gives is None else gives)
            self._final.append(set(gives or ()).intersection(self.outputs))
            known.update(gives or {})
            open_ended |= gives is None
        passed = [name for name in self.outputs if name not in known]
        if not open_ended:
            inputs.require(passed, "the batch")
        self.columns = [name for name in inputs.names if name in needed or name in passed] or list(inputs.names[:1])

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        self.run_columns({name: from_arrow(table[name]) for name in self.columns}, draws, piece)

    def run_columns(self, columns: Mapping[str, Column], draws: Draws, piece: Piece) -> None:
        for position, values in enumerate(zip(*columns.values(), strict=True)):
            if piece.stopped():
                return
            context = RowContext(piece, (draws.seed, draws.epoch, int(draws.row_ids[position])), draws.largest)
            try:
                self._run_row(dict(zip(columns, values, strict=True)), context, piece)
            except Exception as error:
                piece.failures.append(Failure(position, error))

    def _run_row(self, row: dict[str, Any], context: RowContext, piece: Piece) -> None:
        seconds, before = piece.step_seconds, time.perf_counter()
        for step, title, context.final in zip(self._steps, self._titles, self._final, strict=True):
            if step.apply(row, context) is False:
                return
            seconds[title] += (now := time.perf_counter()) - before
            before = now
        names = self.outputs
        if context.written:
            names = [*names, *(name for name in context.written if name not in self._removed)]
        piece.add_row({name: row[name] for name in names})
