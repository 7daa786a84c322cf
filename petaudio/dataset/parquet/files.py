"""Opening Parquet files for reading in little memory."""

import contextlib
import inspect
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from petaudio.base.units import KIB
from petaudio.errors import DatasetError, MissingFileError, StorageError

BUFFER_BYTES = 256 * KIB
# pyarrow 14 neither writes nor checks them.
HAS_PAGE_CHECKSUMS = "page_checksum_verification" in inspect.signature(pq.ParquetFile).parameters


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """Name the file in whatever Arrow finds wrong with it."""
    try:
        yield
    except (OSError, pa.ArrowException, StorageError) as error:
        if isinstance(error, StorageError) and not isinstance(error, MissingFileError):  # The file may be sound.
            raise
        raise DatasetError(
            f"{url} cannot be read as Parquet ({str(error).strip()}); restore the file, or write the dataset again"
        ) from error


def open_parquet(file: pa.NativeFile, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    """Open a Parquet file for reading in little memory. A page that has a checksum must match it."""
    checking = {"page_checksum_verification": True} if HAS_PAGE_CHECKSUMS else {}
    # With Arrow's defaults, reading one row brings its whole group into memory.
    return pq.ParquetFile(
        file,
        metadata=footer,
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Spark's own unit. Nanoseconds wrap outside the years 1677 to 2262.
        **checking,
    )


def leaf_columns(schema: pa.Schema) -> list[str]:
    """Name, for each column chunk of a row group, the top-level column that it belongs to."""

    def leaves(kind: pa.DataType) -> int:
        kind = getattr(kind, "storage_type", kind)
        return sum(leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1

    return [field.name for field in schema for _ in range(leaves(field.type))]
