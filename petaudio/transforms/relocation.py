"""Keeping `audio_uri` true after the audio has moved."""

import contextlib
from typing import Any, cast

import pyarrow as pa

from petaudio.dataset.columns import URI
from petaudio.errors import AudioError
from petaudio.sources.locator import Locator
from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Inputs, Transform


class Relocated:
    """A transform that sees in `audio_uri` where `locator` finds each row's audio, or failing that, looks first."""

    def __init__(self, transform: Transform, locator: Locator) -> None:
        self._transform, self._locator = transform, locator
        self.columns = list(dict.fromkeys([*transform.columns, locator.column]))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transform, name)

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        found = pa.array(map(self._find, table[self._locator.column].to_pylist()), pa.string())
        table = table.set_column(table.column_names.index(URI), URI, found)
        self._transform.run(table.select(self._transform.columns), draws, piece)

    def _find(self, value: Any) -> str:
        with contextlib.suppress(AudioError):
            return self._locator.find(value)
        return next(self._locator.candidates(value))


def relocated(transform: Transform, inputs: Inputs) -> Transform:
    if inputs.audio_root and inputs.audio_column and inputs.audio_column in inputs.names and URI in transform.columns:
        return cast(Transform, Relocated(transform, Locator(inputs.audio_column, inputs.audio_root, inputs.storage)))
    return transform
