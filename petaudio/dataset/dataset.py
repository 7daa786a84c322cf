"""A dataset as users see it."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from petaudio.base.checks import require_names, suggest
from petaudio.base.display import as_html, as_text
from petaudio.dataset import frames, rejects
from petaudio.dataset.columns import public_schema
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import summary_lines
from petaudio.errors import DatasetError, OptionError
from petaudio.storage import urls

if TYPE_CHECKING:
    import pandas as pd


class Division(NamedTuple):
    """A call of `split` that a dataset came from, and the range of draws that it got, from 0 to 1.

    The corpus's own splits have no `seed`.
    """

    by: str | None
    seed: int | None
    draws: tuple[float, float] = (0.0, 1.0)


class BaseDataset:
    """All of `petaudio.Dataset` that needs no audio."""

    def __init__(self, stored: Stored, divisions: tuple[Division, ...] = ()) -> None:
        self._stored = stored
        self._divisions = divisions

    def __len__(self) -> int:
        return self._stored.rows

    def __repr__(self) -> str:
        return f"<petaudio.Dataset {self.url}: {len(self):,} rows in {len(self._stored.index.parts):,} files>"

    def __str__(self) -> str:
        return as_text(f"Dataset {self.url}", summary_lines(self.url, self._stored.index))

    def _repr_html_(self) -> str:
        columns = ", ".join(f"{field.name}: {field.type}" for field in self.schema)
        return as_html(f"Dataset {self.url}", [*summary_lines(self.url, self._stored.index), ("columns", columns)])

    @property
    def url(self) -> str:
        """The dataset's folder, or the one Parquet file that it was opened from."""
        return self._stored.location

    @property
    def version(self) -> int | None:
        """The number that `petaudio.open_dataset` takes as `version`, or None for plain Parquet.

        It starts at 1, and each append, edit or overwrite adds 1. A Delta table has its own numbers.
        """
        return self._stored.index.version

    @property
    def fingerprint(self) -> str:
        """A hash that names exactly these rows in this order, to record with an experiment.

        It stays the same if the folder moves. Each version and each split has its own. It covers embedded audio, but
        not audio files that the rows only name. For plain Parquet it goes by each file's name, size and row groups, and
        by 64 KiB from its start, middle and end.
        """
        fingerprint, content = self._stored.fingerprint(), self._stored.sampled_content()
        return hashlib.sha256(f"{fingerprint}{content}".encode()).hexdigest()[:32] if content else fingerprint

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns, as an Arrow schema."""
        return public_schema(self._stored.index.schema)

    @property
    def file_urls(self) -> list[str]:
        """The URLs of the Parquet files in row order, for Petastorm and other readers.

        Prefer them to the folder, which may also hold the files of a conversion that is running or was killed. For
        Spark, use `to_spark`. A split has none, since its files hold the other splits' rows too.
        """
        if self._stored.is_view:
            raise DatasetError(
                "this is a split, whose files hold the other splits' rows too; "
                "give it to petaudio's loader, or to petaudio.convert for files of its own"
            )
        return [urls.with_scheme(self._stored.part_url(number)) for number in range(len(self._stored.index.parts))]

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Read the rows into memory as a pandas DataFrame.

        Args:
            columns: The names of the columns to read. Default: all, embedded audio included.

        Returns:
            Exactly this dataset's rows, in order.

        Examples:
            >>> dataset.to_pandas(["text", "audio_frames"]).head(2)
                    text  audio_frames
            0  zero zero         16000
            1   zero one         17600
        """
        return frames.to_pandas(self._stored, self._columns(columns))

    def to_spark(self, columns: Sequence[str] | None = None) -> Any:
        """Give the rows as a lazy Spark DataFrame, in the active session or else in a new one.

        The executors read it with petaudio. It keeps this version's rows after an edit, until the dataset is compacted
        or overwritten. Stored audio comes as `audio_encoded`, and is read only for the rows and queries that use it.

        Args:
            columns: The names of the columns to read. Spark skips no unused column but stored audio, so leave out
                other large ones, such as features. Default: all.

        Returns:
            A `pyspark.sql.DataFrame` of exactly this dataset's rows, in no set order.

        Examples:
            >>> dataset.to_spark(["speaker"]).distinct().count()  # doctest: +SKIP
            4
        """
        return frames.to_spark(self._stored, self._columns(columns))

    def rejects(self) -> "pd.DataFrame":
        """Read the input rows that the conversion left out, each with its place and the reason.

        Each is of one of five kinds:

        - "malformed": a line that cannot be parsed or has the wrong number of cells, a word where the format has a
          number, a segment outside its recording, or a damaged shard.
        - "missing value": null or NaN in a column that the transform's built-in steps need.
        - "missing audio": no file at any of the paths tried, which the reason lists.
        - "undecodable audio": a file that cannot be read or decoded.
        - "skipped": a row that is marked `_skipme`, holds no data or no speech, or is too short for a window. It is not
          an error.

        Returns:
            A pandas DataFrame with each reject's `source` file, its `line` (from 1), its `row` (from 0) and its `key`
            where it has them, its `kind`, the `reason`, and the `record` itself as text.

        Examples:
            >>> rows = dataset.to_pandas(["audio_uri", "text"]).rename(columns={"audio_uri": "path"})
            >>> rows.loc[3, "path"] = "gone.wav"
            >>> petaudio.convert(rows, "out/train", progress=False).rejects()[["row", "kind"]]
               row           kind
            0    3  missing audio
        """
        tables = [rejects.SCHEMA.empty_table()]
        for part in self._stored.index.reject_parts:
            with reading(url := self._stored.locate(part)), self._stored.storage.open_native(url) as file:
                tables.append(open_parquet(file).read())
        return pa.concat_tables(tables).to_pandas()

    def _columns(self, columns: Sequence[str] | None) -> list[str]:
        names = list(dict.fromkeys(require_names("columns", self.schema.names if columns is None else columns)))
        if not names:
            raise OptionError("columns is empty; name at least one column, or leave it out for all of them")
        for name in set(names) - set(self.schema.names):
            raise OptionError(f"columns names {name!r}, which is not a column; {suggest(name, self.schema.names)}")
        return names


def stored_of(dataset: BaseDataset) -> Stored:
    return dataset._stored


def is_split(dataset: Any) -> bool:
    """Whether this is what `split` returned, or a list of such, and so has only the rows that the user has chosen."""
    listed = dataset if isinstance(dataset, list | tuple) else [dataset]
    return all(isinstance(each, BaseDataset) and each._divisions for each in listed)
