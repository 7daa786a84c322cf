"""The public class `Dataset`."""

import math
import operator
from typing import Any

from petaudio.clips.finders import StoredClips
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import Stretch, read_row
from petaudio.dataset.columns import ENCODED, as_first, audio_prefix, has_stored_audio, other_audio_columns
from petaudio.dataset.dataset import BaseDataset
from petaudio.dataset.parquet.reader import RowReader
from petaudio.transforms.audio_options import moved


class Dataset(BaseDataset):
    """A table of rows in Parquet files. Get one from `petaudio.convert` or `petaudio.open_dataset`."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Read one row's columns, with its "audio" and "sample_rate". This is for looking; a loader is far faster.

        The audio is float32 at its own rate, as [samples], or as [channels, samples] if it has several. That of a
        further audio column is in `<column>_audio`, with `<column>_sample_rate`.
        """
        stored, number = self._stored, operator.index(index)
        if not -stored.rows <= number < stored.rows:
            raise IndexError(f"there is no row {number} among the {stored.rows:,} of {self.url}")
        with RowReader(stored, names := self.schema.names) as reader:
            table = reader.read(number := number % stored.rows, number + 1)
        row = {name: value for name, value in table.to_pylist()[0].items() if not name.endswith(ENCODED)}
        prefixes = ["", *map(audio_prefix, other_audio_columns(names))] if has_stored_audio(names) else []
        for prefix in prefixes:
            own = as_first(table, prefix)
            clips = StoredClips.of(own.column_names, None, Relocator(None, (), moved(stored), stored.storage))
            samples, rate = read_row(
                clips, own.to_pylist()[0], stored.storage, Stretch(lambda _: math.inf), "keep", None
            )
            row |= {f"{prefix}audio": samples[0] if len(samples) == 1 else samples, f"{prefix}sample_rate": rate}
        return row
