"""Keeping `audio_uri` true after the audio has moved."""

import pyarrow as pa

from petaudio.dataset.columns import ENCODED, URI
from petaudio.sources.locator import Locator
from petaudio.sources.moves import Mover
from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Inputs, Transform, Wrapper


class _Relocated(Wrapper):
    """A transform that sees in `audio_uri` where `mover` finds each row's audio."""

    def __init__(self, transform: Transform, mover: Mover, inputs: Inputs) -> None:
        super().__init__(transform)
        self._mover = mover
        self._read = [name for name in dict.fromkeys(mover.columns) if name in inputs.names]
        self.columns = list(dict.fromkeys([*transform.columns, *self._read]))

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        found = [row[URI] and self._mover.url_of(row) for row in table.select(self._read).to_pylist()]
        table = table.set_column(table.column_names.index(URI), URI, pa.array(found, pa.string()))
        self._transform.run(table.select(self._transform.columns), draws, piece)


def mover_of(inputs: Inputs) -> Mover:
    column = inputs.audio_column if inputs.audio_column in inputs.names else URI
    locator = Locator(column or URI, inputs.audio_root, inputs.storage, inputs.path_map) if inputs.audio_root else None
    return Mover(locator, inputs.path_map, inputs.moved, inputs.storage)


def relocated(transform: Transform, inputs: Inputs) -> Transform:
    if URI in transform.columns and ENCODED not in inputs.names and (mover := mover_of(inputs)):
        return _Relocated(transform, mover, inputs)
    return transform
