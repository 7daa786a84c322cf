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
    """A table of rows in Parquet files, from `petaudio.convert` or `petaudio.open_dataset`.

    It holds no rows in memory. `len(dataset)` is its number of rows, and printing it gives a summary. To train on it,
    give it to `petaudio.make_torch_dataloader`.

    Examples:
        >>> len(dataset), dataset.version
        (16, 1)
        >>> dataset.schema.names
        ['audio_filepath', 'duration', 'text', 'speaker', 'label', 'audio_uri', 'audio_rate_hz', 'audio_channels', ...]
    """

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Read one row with its audio, to look at it or listen to it.

        A loader is far faster for many rows.

        Args:
            index: The row's number, from 0, or from the end if it is negative. A spec with `keep=["row_index"]`
                puts these numbers in each batch.

        Returns:
            The row's columns, with `audio` and `sample_rate` if the dataset has audio. The audio is float32 at its own
            rate, as [samples], or as [channels, samples] if it has several. A further audio column gives
            `<column>_audio` and `<column>_sample_rate`.

        Examples:
            >>> row = dataset[5]
            >>> row["text"], row["audio"].shape, row["sample_rate"]
            ('zero five', (24000,), 16000)
        """
        if not hasattr(index, "__index__"):
            raise TypeError(
                f"a dataset takes one row's number, and not {index!r:.60}; to_pandas() gives columns, or many rows"
            )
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
