"""A transform whose every row has one more field, with a fixed text."""

import pyarrow as pa

from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Transform, Wrapper


class Labelled(Wrapper):
    def __init__(self, transform: Transform, field: str, text: str) -> None:
        super().__init__(transform)
        self._field, self._text = field, text

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        self._transform.run(table, draws, piece)
        if piece.rows:
            piece.columns.setdefault(self._field, [self._text] * piece.rows)
