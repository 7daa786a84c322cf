"""A dataset as users see it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from petaudio.base.display import as_html, as_text
from petaudio.dataset import rejects
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.stored import Stored
from petaudio.dataset.summary import summary_lines
from petaudio.dataset.views.splitting import split
from petaudio.errors import DatasetError
from petaudio.storage import urls

if TYPE_CHECKING:
    import pandas as pd


class Dataset:
    """A table of rows in Parquet files. Get one from `petaudio.convert` or `petaudio.open_dataset`."""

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
        """The dataset's folder."""
        return self._stored.url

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
        return [urls.with_scheme(urls.join(self.url, part.name)) for part in self._stored.index.parts]

    def split(self, fractions: Mapping[str, float], *, seed: int = 0, by: str | None = None) -> dict[str, "Dataset"]:
        """Split the rows into disjoint views that together hold them all, in their order here. Nothing is written.

        `fractions` gives each view's name and its share of the rows. All rows with one value in the column `by` go
        to the same view, so the shares are then as near as those values allow.
        """
        return {name: Dataset(view) for name, view in split(self._stored, fractions, seed, by).items()}

    def rejects(self) -> "pd.DataFrame":
        """Read the input rows left out: `source`, `line`, `row`, `key`, `kind`, `reason` and the `record` itself."""
        tables = [rejects.SCHEMA.empty_table()]
        for part in self._stored.index.reject_parts:
            with reading(url := urls.join(self.url, part.name)), self._stored.storage.open_native(url) as file:
                tables.append(open_parquet(file).read())
        return pa.concat_tables(tables).to_pandas()


def stored_of(dataset: Dataset) -> Stored:
    return dataset._stored
