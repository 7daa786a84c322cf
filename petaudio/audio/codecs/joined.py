"""Decoding a clip that is made of parts, each a file of its own: joined MP3, or chained Ogg.

A WAV whose header has been mended is such a clip too, with one part.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.decoder import Decoder


class JoinedDecoder(Decoder):
    def __init__(
        self, opened: ClipBytes, parts: Sequence[ClipBytes], open_part: Callable[[ClipBytes], Decoder]
    ) -> None:
        super().__init__(opened)
        self._parts = parts
        self._open_part = open_part
        forms = set()
        lengths = []
        for part in parts:
            with contextlib.closing(open_part(part)) as decoder:
                forms.add((decoder.sample_rate, decoder.channels))
                # libsndfile 1.2.0 finds no length in Ogg that has other bytes at its end.
                lengths.append(decoder.frames or sum(map(len, decoder.blocks(0, math.inf))))
                self.lossy |= decoder.lossy
        if len(forms) > 1:
            raise UndecodableError("its sample rate or its channels change part of the way through")
        self.sample_rate, self.channels = forms.pop()
        self.frames = sum(lengths)
        # The last part alone may have a length that is only a guess.
        self._edges = [0, *itertools.accumulate(lengths[:-1]), math.inf]

    def _whole_blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        return self._blocks(start, stop)  # Each part checks itself.

    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        for part, (first, last) in zip(self._parts, itertools.pairwise(self._edges), strict=True):
            if last <= start or stop <= first:
                continue
            position = int(max(start, first))
            with contextlib.closing(self._open_part(part)) as decoder:
                for block in decoder.blocks(position - int(first), stop - first):
                    position += len(block)
                    yield block
            if last < math.inf and position != min(stop, last):
                raise UndecodableError("it is made of joined files, and one is not as long as its header says")
