"""What a step is, and what it may ask for while it works on a row."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Field, Inputs

Row = dict[str, Any]
FLOAT32 = np.dtype(np.float32)


class RowContext:
    """`sample_rates` follows each field of audio from step to step; `written` lists fields that no step declared."""

    def __init__(self, piece: Piece, key: tuple[int, int, int]) -> None:
        self.sample_rates: dict[str, int] = {}
        self.written: list[str] = []
        self.final: Collection[str] = ()
        self._piece, self._key = piece, key
        self._generator: np.random.Generator | None = None

    @property
    def random(self) -> np.random.Generator:
        """Depends on the seed, the epoch and the row alone."""
        self._generator = self._generator or np.random.default_rng(self._key)
        return self._generator

    def empty(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Float32 memory for a field: its place in the batch, unless a later step may replace it."""
        return self._piece.reserve(name, shape, FLOAT32) if name in self.final else np.empty(shape, FLOAT32)


class Step:
    """Changes one row. Subclasses are frozen dataclasses."""

    calls_user_code = False

    def bind(self, inputs: Inputs) -> "Step":
        """This step, for data with the given columns."""
        return self

    def needs(self) -> Collection[str] | None:
        """The fields that it reads; None for any."""
        raise NotImplementedError

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field] | None:
        """The fields that it writes, given those that earlier steps wrote; None for any."""
        raise NotImplementedError

    def apply(self, row: Row, context: RowContext) -> bool | None:
        """Change `row` in place. False drops it."""
        raise NotImplementedError
