"""What a step is, and what it may ask for while it works on a row."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from petaudio.errors import OptionError
from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Field, Inputs

Row = dict[str, Any]
FLOAT32 = np.dtype(np.float32)


class RowContext:
    """`sample_rates` follows each field of audio from step to step; `written` lists fields that no step declared."""

    def __init__(self, piece: Piece, key: tuple[int, int, int], largest: bool = False) -> None:
        self.largest = largest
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

    def sample_rate(self, field: str, given: int | None, option: str) -> int:
        """The rate `given` to a step as its `option`, or else the one that earlier steps left."""
        if (rate := given or self.sample_rates.get(field)) is None:
            raise OptionError(f"the sample rate of {field!r} is not known; give {option}")
        return rate

    def empty(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Float32 memory for a field: its place in the batch, unless a later step may replace it."""
        return self._piece.reserve(name, shape, FLOAT32) if name in self.final else np.empty(shape, FLOAT32)

    def place(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The field's place in the batch, for a step that knows that later ones will leave it as it is."""
        return self._piece.reserve(name, shape, FLOAT32)


class Step:
    """Changes one row. Subclasses are frozen dataclasses. This is internal; users derive from `custom.Step`."""

    @property
    def title(self) -> str:
        """Its name among a loader's stages."""
        return type(self).__name__

    @property
    def calls_user_code(self) -> bool:
        return False

    @property
    def drops_rows(self) -> bool:
        return False

    @property
    def accepts_nulls(self) -> bool:
        """Whether a conversion may keep a row in which a column that this needs is null."""
        return False

    def among(self, fields: Collection[str], open_ended: bool) -> "Step | None":
        """This step, or none, where a row has `fields`, and if `open_ended`, whatever a function has added."""
        return self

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
