"""Checking a dataset's files against its index."""

from petaudio.base.units import MIB
from petaudio.dataset import folder
from petaudio.dataset.index import Part, Tar
from petaudio.dataset.parquet.checksums import file_fault
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.stored import Stored
from petaudio.errors import PetaudioError
from petaudio.inspection.verification.verdict import Verdict
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests

_REMEDY = "restore it, or convert again with overwrite=True"
_STEP_BYTES = 4 * MIB


def check_files(stored: Stored, verdict: Verdict) -> set[str]:
    """Check each file, add its faults to `verdict`, and return the names of those that are not sound."""
    files, damaged = stored.index.files, set()
    rows_files = {part.name for part in stored.index.parts}
    faults = map_requests(lambda part: _fault(stored, part, has_rows=part.name in rows_files), files)
    for part, fault in zip(files, faults, strict=True):
        verdict.checksums += part.sha256 is not None
        if fault:
            damaged.add(part.name)
            verdict.add(urls.join(stored.url, part.name), None, fault)
    newest = folder.Control(stored.url, stored.storage).newest_index() if stored.index.written_to else None
    current = {part.name for part in newest.parts} if newest else set()
    for entry in stored.storage.list(stored.url) if newest else ():
        if folder.is_parquet_name(entry.name) and entry.name not in current:
            message = (
                "it is not of this dataset, and other readers would take its rows too; "
                "give them dataset.file_urls (Spark, dataset.to_spark()), or remove it once no conversion is running"
            )
            verdict.add(urls.join(stored.url, entry.name), None, message)
    return damaged


def _has_columns(names: list[str], stored: Stored) -> bool:
    """Whether a file has the columns of the dataset's first version, and none that the dataset lacks."""
    known = set(stored.index.schema.names)
    return known & set(stored.index.required) <= set(names) <= known


def _fault(stored: Stored, part: Part | Tar, *, has_rows: bool) -> str | None:
    """Say what is wrong with a file, if anything. A file with no checksum is read to its end instead."""
    url = stored.locate(part) if isinstance(part, Part) else urls.join(stored.url, part.name)
    try:
        if fault := file_fault(url, part, stored.storage):
            return f"it {fault}; {_REMEDY}"
        if isinstance(part, Tar):
            return None
        with reading(url), stored.storage.open_native(url) as file:
            parquet = open_parquet(file)
            groups = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            if [rows for rows in groups if rows] != [rows for rows in part.group_rows if rows]:
                return f"its row groups are not those that the index lists; {_REMEDY}"
            if part.sha256 and has_rows and not _has_columns(parquet.schema_arrow.names, stored):
                return f"its columns are not those that the index lists; {_REMEDY}"
            if not part.sha256:
                step = max(1, min(1 << 16, part.rows * _STEP_BYTES // max(1, sum(part.group_bytes))))
                for batch in parquet.iter_batches(step, use_threads=False):
                    batch.validate(full=True)
    except PetaudioError as error:
        return str(error).replace(url, "it", 1)
    return None
