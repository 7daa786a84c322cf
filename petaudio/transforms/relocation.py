"""Keeping `audio_uri` true after the audio has moved."""

import pyarrow as pa

from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import ENCODED, URI
from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Inputs, Transform, Wrapper


class _Relocated(Wrapper):
    """A transform that sees in `audio_uri` where `relocator` finds each row's audio."""

    def __init__(self, transform: Transform, relocator: Relocator, inputs: Inputs) -> None:
        super().__init__(transform)
        self._relocator = relocator
        self._read = [name for name in dict.fromkeys(relocator.columns) if name in inputs.names]
        self.columns = list(dict.fromkeys([*transform.columns, *self._read]))

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        found = [row[URI] and self._relocator.url_of(row) for row in table.select(self._read).to_pylist()]
        table = table.set_column(table.column_names.index(URI), URI, pa.array(found, pa.string()))
        self._transform.run(table.select(self._transform.columns), draws, piece)


def relocator_of(inputs: Inputs) -> Relocator:
    column = inputs.audio_column if inputs.audio_column in inputs.names else URI
    locator = Locator(column or URI, inputs.audio_root, inputs.storage, inputs.path_map) if inputs.audio_root else None
    return Relocator(locator, inputs.path_map, inputs.moved, inputs.storage)


def relocated(transform: Transform, inputs: Inputs) -> Transform:
    if URI in transform.columns and ENCODED not in inputs.names and (relocator := relocator_of(inputs)):
        return _Relocated(transform, relocator, inputs)
    return transform
