"""A dataset as users see it."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from petaudio.base.arrow import to_pandas
from petaudio.base.checks import require_names, suggest
from petaudio.base.display import as_html, as_text
from petaudio.dataset import rejects
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import summary_lines
from petaudio.dataset.views.selection import scan
from petaudio.dataset.views.splitting import split
from petaudio.errors import DatasetError, OptionError
from petaudio.storage import urls

if TYPE_CHECKING:
    import pandas as pd


class BaseDataset:
    """All of `petaudio.Dataset` that needs no audio."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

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
        """The number that `open_dataset(version=)` takes. Each commit adds 1; plain Parquet has None."""
        return self._stored.index.version

    @property
    def fingerprint(self) -> str:
        """A hash that names these rows in this order, wherever the folder is. A view and each version have their own.

        It covers the Parquet files, and not the audio files that they name.
        """
        fingerprint, content = self._stored.fingerprint(), self._stored.sampled_content()
        return hashlib.sha256(f"{fingerprint}{content}".encode()).hexdigest()[:32] if content else fingerprint

    @property
    def schema(self) -> pa.Schema:
        return self._stored.index.schema

    @property
    def file_urls(self) -> list[str]:
        """The Parquet files in row order, with a scheme, for Spark, Petastorm and other readers."""
        if self._stored.is_view:
            raise DatasetError(
                "this is a split, whose files hold the other splits' rows too; "
                "give it to petaudio's loader, or to petaudio.convert for files of its own"
            )
        return [urls.with_scheme(urls.join(self._stored.url, part.name)) for part in self._stored.index.parts]

    def split(
        self, fractions: Mapping[str, float], *, seed: int = 0, by: str | None = None, stable: bool = False
    ) -> dict[str, Self]:
        """Split the rows into disjoint views that together hold them all, in their order here. Nothing is written.

        `fractions` gives each view's name and its share of the rows. All rows with one value in the column `by` go
        to the same view, so the shares are then as near as those values allow.

        With `stable`, a row's or a value's side never depends on the other rows, so it stays as the dataset grows.
        The shares then hold only on average.
        """
        return {name: type(self)(view) for name, view in split(self._stored, fractions, seed, by, stable).items()}

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Read exactly these rows into memory, in order, with all columns or the ones named."""
        names = self._columns(columns)
        empty = pa.schema(self.schema.field(name) for name in names).empty_table()
        return to_pandas(pa.concat_tables([empty, *scan(self._stored, names)]))

    def to_spark(self, columns: Sequence[str] | None = None) -> Any:
        """Make a lazy DataFrame of exactly these rows in the active Spark session, with all columns or some."""
        try:
            from petaudio.dataset.frames import to_spark
        except ImportError as error:
            raise OptionError(f"to_spark needs pyspark ({error}); install the extra [spark]") from error
        return to_spark(self._stored, self._columns(columns))

    def rejects(self) -> "pd.DataFrame":
        """Read the input rows left out: `source`, `line`, `row`, `key`, `kind`, `reason` and the `record` itself."""
        tables = [rejects.SCHEMA.empty_table()]
        for part in self._stored.index.reject_parts:
            with reading(url := urls.join(self.url, part.name)), self._stored.storage.open_native(url) as file:
                tables.append(open_parquet(file).read())
        return pa.concat_tables(tables).to_pandas()

    def _columns(self, columns: Sequence[str] | None) -> list[str]:
        names = list(dict.fromkeys(require_names("columns", self.schema.names if columns is None else columns)))
        for name in set(names or [""]) - set(self.schema.names):
            raise OptionError(f"columns names {name!r}, which is not a column; {suggest(name, self.schema.names)}")
        return names


def stored_of(dataset: BaseDataset) -> Stored:
    return dataset._stored
