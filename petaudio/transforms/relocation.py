"""Keeping `audio_uri` true after the audio has moved."""

import contextlib
from typing import Any

import pyarrow as pa

from petaudio.dataset.columns import URI
from petaudio.errors import AudioError
from petaudio.sources.locator import Locator
from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Transform


class Relocated:
    """A transform that sees in `audio_uri` where `locator` finds each row's audio, or failing that, looks first."""

    def __init__(self, transform: Transform, locator: Locator) -> None:
        self._transform, self._locator = transform, locator
        self.columns = list(dict.fromkeys([*transform.columns, locator.column]))
        self.required, self.declared, self.computes = transform.required, transform.declared, transform.computes
        self.calls_user_code, self.whole_frames = transform.calls_user_code, transform.whole_frames

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        found = pa.array(map(self._find, table[self._locator.column].to_pylist()), pa.string())
        table = table.set_column(table.column_names.index(URI), URI, found)
        self._transform.run(table.select(self._transform.columns), draws, piece)

    def _find(self, value: Any) -> str:
        with contextlib.suppress(AudioError):
            return self._locator.find(value)
        return next(self._locator.candidates(value))
