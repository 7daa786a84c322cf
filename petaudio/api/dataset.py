"""The public class `Dataset`."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

from petaudio.api.splitting import SplitOptions, split_rows
from petaudio.clips.finders import StoredClips
from petaudio.clips.moves import Relocator
from petaudio.clips.reading import Stretch, read_row
from petaudio.conversion.editing.compacting import compact
from petaudio.conversion.editing.deleting import delete
from petaudio.conversion.editing.restoring import restore
from petaudio.conversion.editing.updating import update
from petaudio.conversion.engines import choose_engine
from petaudio.dataset.columns import ENCODED, as_first, audio_prefixes, is_bookkeeping
from petaudio.dataset.dataset import BaseDataset
from petaudio.dataset.parquet.single_rows import read_single_row
from petaudio.transforms.audio_options import moved


class Dataset(BaseDataset):
    """A table of rows in Parquet files, from `petaudio.convert` or `petaudio.open_dataset`.

    It holds no rows in memory. `len(dataset)` is its number of rows, and printing it gives a summary. To train on it,
    give it to `petaudio.make_torch_dataloader`.

    A dataset stays at the version that was opened. `update`, `delete`, `restore` and `compact` each commit a new
    version and return it. They take the newest version of a whole dataset, and fail if another commit comes first.

    Examples:
        >>> len(dataset), dataset.version
        (16, 1)
        >>> dataset.schema.names
        ['audio_filepath', 'duration', 'text', 'speaker', 'label', 'audio_uri', 'audio_rate_hz', 'audio_channels', ...]
    """

    def split(
        self,
        fractions: Mapping[str, float] | None = None,
        *,
        seed: int = 0,
        by: str | None = None,
        stable: bool = True,
        join_splits: bool = False,
    ) -> dict[str, Self]:
        """Divide the rows among named splits, such as training and validation, without writing anything.

        A recording's windows, segments and captions stay together, and so do files with the same bytes. A row keeps its
        side through appends, edits, embedding and converting again. Rows with no audio go by their values.

        Args:
            fractions: Each split's name and its share of the rows. The shares must add up to 1. Default: None, for the
                corpus's own splits, by its column `split` or the names of its Parquet files.
            seed: The seed of the choice. The same seed gives the same splits. Default: 0.
            by: A column, such as the speaker, whose values must each stay within one split. 7 and 7.0 are one value.
                "row_index" goes row by row, and so parts recordings. Default: None, for the recording.
            stable: Whether each recording or value gets its side by its own hash, so that it stays there as the dataset
                changes. The shares then hold on average, and with few values can be far off. False gives shares that
                are as exact as can be, and sides that hold only for this version of the dataset. Default: True.
            join_splits: Whether `fractions` may deal out a corpus's held-out rows, such as those whose `split` is
                "test", together with its others. Default: False.

        Returns:
            A dataset for each name. Together they hold every row once, each in the order that it has here. Give one to
            a loader, or to `petaudio.convert` for files of its own.

        Raises:
            PetaudioError: If a split would be empty.

        Examples:
            >>> splits = dataset.split({"train": 0.75, "validation": 0.25}, by="speaker", stable=False)
            >>> len(splits["train"]), len(splits["validation"])
            (12, 4)
            >>> splits["validation"].to_pandas()["speaker"].nunique()
            1
        """
        options = SplitOptions(fractions, seed, by, stable, join_splits)
        views = split_rows(self._stored, options, self._divisions)
        return {name: type(self)(view, (*self._divisions, options.division(name))) for name, view in views.items()}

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
        names = self.schema.names
        table = read_single_row(stored, number % stored.rows)
        shown = [name for name in names if not (name.endswith(ENCODED) or is_bookkeeping(name))]
        row = table.select(shown).to_pylist()[0] if shown else {}
        for prefix in audio_prefixes(names):
            own = as_first(table, prefix)
            clips = StoredClips.of(own.column_names, None, Relocator(None, (), moved(stored), stored.storage))
            samples, rate = read_row(
                clips, own.to_pylist()[0], stored.storage, Stretch(lambda _: math.inf), "keep", None
            )
            row |= {f"{prefix}audio": samples[0] if len(samples) == 1 else samples, f"{prefix}sample_rate": rate}
        return row

    def update(self, table: Any, on: str | Sequence[str], *, engine: str = "auto") -> Self:
        """Set or add columns in the rows that match a table's, as a new version.

        No audio is written. Only the files with matching rows are written again, or all of them for a new column,
        which is null in the rows that do not match. A dataset's first update adds the column `petaudio_row_id`.

        These are refused before any row is changed: a key that is null, matches no row or comes twice; a value that
        its column's type cannot hold exactly; an array of another shape than the column's other rows have; and a change
        to a column that decides a row's audio, such as its path or its bounds. `petaudio.convert` makes such a change.

        Args:
            table: The keys and the new values, as a Spark, pandas or Arrow table, a dataset, or the path or URL of
                Parquet files. A Spark DataFrame, such as the result of `petaudio.apply`, is evaluated once.
            on: The column, or the list of columns, to match by. A key may match several rows of the dataset.
                "row_index" matches the table's column of that name with the `i` of `dataset[i]`. A result of
                `petaudio.apply` is refused if its numbers have since gone to other rows.
            engine: "spark", which joins on the executors; "local", which holds the table in memory and streams the
                dataset; or "auto", which is Spark for a Spark DataFrame or if a session is active. Default: "auto".

        Returns:
            The new version.

        Examples:
            >>> import pandas as pd
            >>> corpus = petaudio.convert("speech/manifest.json", "out/corpus", progress=False)
            >>> fixes = pd.DataFrame({"audio_filepath": ["01.wav"], "text": ["oh one"], "checked": [True]})
            >>> corpus = corpus.update(fixes, on="audio_filepath")
            >>> corpus.version, corpus[1]["text"], corpus[1]["checked"], corpus[2]["checked"]
            (2, 'oh one', True, None)
        """
        return type(self)(update(self._stored, table, on, choose_engine(engine, table)))

    def delete(self, filters: Any, *, engine: str = "auto") -> Self:
        """Remove the rows that pass some filters, as a new version.

        Earlier versions keep the rows and their audio until `compact` erases them. Filters that match no row are
        refused.

        Args:
            filters: The rows to remove, in any form that the `filters` of `petaudio.make_torch_dataloader` take. They
                may name "row_index", the `i` of `dataset[i]`.
            engine: "spark", "local", or "auto", which is Spark if a session is active. Default: "auto".

        Returns:
            The new version, which has the other rows in the same order.

        Examples:
            >>> corpus = petaudio.convert("speech/manifest.json", "out/corpus", progress=False)
            >>> len(corpus.delete([("speaker", "=", "bob")]))
            12
        """
        return type(self)(delete(self._stored, filters, choose_engine(engine, None)))

    def restore(self, version: int, *, engine: str = "auto") -> Self:
        """Make a new version with the rows and columns of an earlier one. The versions between them stay.

        Args:
            version: The number of a version since the last `compact` or overwrite.
            engine: "spark", "local", or "auto", which is Spark if a session is active. Default: "auto".

        Returns:
            The new version.

        Examples:
            >>> corpus = petaudio.convert("speech/manifest.json", "out/corpus", progress=False)
            >>> corpus = corpus.delete([("speaker", "=", "bob")]).restore(1)
            >>> corpus.version, len(corpus)
            (3, 16)
        """
        return type(self)(restore(self._stored, version, choose_engine(engine, None)))

    def compact(self, *, engine: str = "auto") -> Self:
        """Join small files, forget the earlier versions, and erase stored audio that no row uses.

        This cannot be undone, and a loader that is reading an earlier version may fail. Each tar file that holds a
        deleted clip is written again without it. After a delete, the rejects lose their `key`, `reason` and `record`,
        which may quote a deleted row. Audio files that the rows only name are never deleted.

        Args:
            engine: "spark", "local", or "auto", which is Spark if a session is active. Default: "auto".

        Returns:
            The new version, which has the same rows in the same order.

        Examples:
            >>> corpus = petaudio.convert("speech/manifest.json", "out/corpus", embed_audio=True, progress=False)
            >>> corpus = corpus.delete([("speaker", "=", "bob")]).compact()
            >>> corpus.version, len(corpus)
            (3, 12)
        """
        return type(self)(compact(self._stored, choose_engine(engine, None)))
