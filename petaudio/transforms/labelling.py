"""A transform whose every row has one more field, with a fixed text."""

import pyarrow as pa

from petaudio.transforms.piece import Piece
from petaudio.transforms.transform import Draws, Transform


class Labelled:
    def __init__(self, transform: Transform, field: str, text: str) -> None:
        self._transform, self._field, self._text = transform, field, text
        self.columns, self.required, self.declared = transform.columns, transform.required, transform.declared
        self.collation, self.computes = transform.collation, transform.computes
        self.calls_user_code, self.whole_frames = transform.calls_user_code, transform.whole_frames

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        self._transform.run(table, draws, piece)
        if piece.rows:
            piece.columns.setdefault(self._field, [self._text] * piece.rows)
