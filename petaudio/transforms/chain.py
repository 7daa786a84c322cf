"""A spec made of steps, which petaudio's loader runs a piece at a time and Petastorm as a function of frames."""

import dataclasses
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.base.arrow import object_array
from petaudio.dataset.columns import AUDIO_TYPES, ENCODED, ROW_ID, audio_prefix, is_bookkeeping, pointer_prefixes
from petaudio.transforms.fields import Field, Inputs
from petaudio.transforms.petastorm_audio import stored_audio_columns
from petaudio.transforms.piece import Draws, Piece
from petaudio.transforms.serving import apply_to_clip
from petaudio.transforms.spec import TransformSpec
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.load import LoadAudio, with_crops
from petaudio.transforms.steps.padding import with_true_lengths
from petaudio.transforms.time_first import with_time_axes
from petaudio.transforms.transform import Transform, describe_steps
from petaudio.transforms.values import Values, from_sequence, join

# Petastorm's frames are whole row groups, and are worked through in pieces of this many rows.
PETASTORM_PIECE_ROWS = 4


@dataclass(frozen=True)
class Chain:
    """A chain of steps. A batch has `outputs`, every column if `keep_all`, and what functions write; less `removed`.

    An `optional` output is left out where no step writes it.
    """

    steps: tuple[BuiltinStep, ...]
    outputs: tuple[str, ...]
    keep_all: bool = False
    removed: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()

    def expanded(self, inputs: Inputs) -> "Chain":
        """Replace the steps that stand for others, which depend on a dataset."""
        steps, outputs, written = list[BuiltinStep](), list[str](), set[str]()
        for candidate in self.steps:
            more, added = candidate.expanded(dataclasses.replace(inputs, lists=inputs.lists - written))
            steps += [each for step in more for each in (step.expanded(inputs)[0] if added else [step])]
            written |= inputs.lists if candidate.writes_more else set()
            outputs += added
        return dataclasses.replace(self, steps=tuple(steps), outputs=tuple(dict.fromkeys([*outputs, *self.outputs])))

    def among(self, columns: Sequence[str]) -> "Chain":
        """Let each step choose among the columns and the fields before it."""
        fields: dict[str, Field] = {}
        steps, open_ended = [], False
        for candidate in self.steps:
            if step := candidate.among([*columns, *fields], open_ended):
                steps.append(step)
                fields.update(step.describe(fields))
                open_ended |= step.writes_more
        outputs = tuple(name for name in self.outputs if name in fields or name not in self.optional)
        return dataclasses.replace(self, steps=tuple(with_time_axes(steps)), outputs=outputs)

    def bound(self, inputs: Inputs) -> tuple[list[BuiltinStep], list[str]]:
        """Make the steps ready for one dataset, and return them with the names of their outputs."""
        chain = self.expanded(inputs).among(inputs.names)
        outputs = dict.fromkeys([*chain.outputs, *(inputs.visible if chain.keep_all else ())])
        return with_crops([step.bind(inputs) for step in with_true_lengths(chain.steps)]), list(outputs)

    @property
    def bookkeeping(self) -> list[str]:
        """The bookkeeping columns that a dataset may have for these steps' audio, other than those among `outputs`."""
        loaded = [step.column for step in self.steps if isinstance(step, LoadAudio)]
        prefixes = ["", *(audio_prefix(column) for column in loaded[1:] if column)]
        names = [prefix + name for prefix in prefixes for name in AUDIO_TYPES if is_bookkeeping(name)]
        return [name for name in [*names, ROW_ID] if name not in self.outputs]

    def __call__(self, frame: Any) -> Any:
        """Run the steps on a frame, as Petastorm's `func`. That tells no row or epoch, so random steps draw afresh.

        A frame is not a batch, so nothing is padded.
        """
        import pandas as pd

        loads_audio = any(isinstance(step, LoadAudio) for step in self.steps)
        in_tars = {prefix + ENCODED for prefix in pointer_prefixes(frame.columns)}.difference(frame.columns)
        inputs = Inputs(list(frame.columns), hidden=frozenset([*self.bookkeeping, *(in_tars if loads_audio else ())]))
        transform = Transform(*self.bound(inputs), self.removed | in_tars.difference(self.outputs), inputs)
        columns: dict[str, Any] = {name: from_sequence(frame[name]) for name in transform.columns if name in frame}
        whole, parts = Piece(columns, Draws(secrets.randbits(63), 0, np.arange(len(frame)))), []
        for start in range(0, len(frame), PETASTORM_PIECE_ROWS):
            stop = start + PETASTORM_PIECE_ROWS
            piece = whole.part(start, stop)
            if in_tars:
                piece.columns.update(stored_audio_columns(frame.iloc[start:stop], transform.columns))
            transform.run(piece, {})
            if piece.failures:
                raise min(piece.failures, key=lambda failure: failure.position).error
            parts += [{name: piece.values(name) for name in piece.columns}] if len(piece) else []
        names = parts[0] if parts else transform.outputs
        return pd.DataFrame({name: _series([part[name] for part in parts]) for name in names})


def _series(parts: list[Values]) -> Any:
    import pandas as pd

    values = join(parts) if parts else []
    return pd.Series(object_array(values) if not len(values) or isinstance(values[0], np.ndarray) else values)


class ChainSpec(TransformSpec):
    """The spec of a chain of steps, which `make_transform_spec` returns."""

    def __init__(self, chain: Chain, *, training: bool) -> None:
        fields, delivered = (
            describe_steps(with_time_axes(chain.steps))[1],
            [name for name in chain.outputs if name not in chain.removed],
        )
        edits = [(name, *fields[name], False) for name in delivered if name in fields]
        # Petastorm knows only the files' columns, and the bytes of stored audio are not among them.
        edits += [(name, np.bytes_, (), False) for name in delivered if name.endswith(ENCODED) and name not in fields]
        if chain.keep_all:
            super().__init__(chain, edits, removed_fields=sorted(chain.removed.union(chain.bookkeeping)))
        else:
            super().__init__(chain, edits, selected_fields=delivered)
        self.chain, self.training = chain, training

    def apply(self, audio: Any, sample_rate: int, **columns: Any) -> dict[str, Any]:
        return apply_to_clip(self.chain, audio, sample_rate, columns)

    def __repr__(self) -> str:
        return f"<petaudio.TransformSpec: {', '.join(type(step).__name__ for step in self.chain.steps)}>"
