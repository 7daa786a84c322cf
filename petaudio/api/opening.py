"""The public functions `open_dataset` and `inspect_dataset`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.api.dataset import Dataset
from petaudio.api.resolve_input import find_stored
from petaudio.base.checks import require_int
from petaudio.dataset.opening import open_stored
from petaudio.errors import OptionError
from petaudio.inspection.report import Report
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions


def open_dataset(
    url: PathLike | Sequence[PathLike], *, version: int | None = None, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a dataset that `petaudio.convert` wrote, a Delta table, or plain Parquet, without reading its rows.

    In plain Parquet, Hive partitions become columns. A Delta table needs the extra `delta`.

    Args:
        url: The path or URL of a folder or a Parquet file. A list of those, or of datasets, is opened as one dataset.
        version: The version of one dataset or Delta table. A dataset keeps every version since it was last overwritten.
            Default: the newest.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.

    Returns:
        The dataset. It stays at the version that was opened, whatever is appended later.

    Examples:
        >>> rows = dataset.to_pandas()
        >>> first = petaudio.convert(rows[:10], "out/corpus", progress=False)
        >>> second = petaudio.convert(rows[10:], "out/corpus", append=True, progress=False)
        >>> len(petaudio.open_dataset("out/corpus")), len(petaudio.open_dataset("out/corpus", version=1))
        (16, 10)
    """
    if version is None:
        return Dataset(find_stored(url, Storage(storage_options)))
    require_int("version", version, 0)
    if not isinstance(url, str | os.PathLike):
        raise OptionError(
            "version needs one dataset's path or URL, such as dataset.url; to join several, open each at its "
            "version, and pass the list of those datasets"
        )
    return Dataset(open_stored(urls.normalize(url), Storage(storage_options), int(version)))


def inspect_dataset(
    dataset: Any,
    *,
    rows: int = 4,
    audio_root: PathLike | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Make a report on what a dataset holds: its rows, hours, columns, sample rates, row groups and rejects.

    The figures come from the index, the clips' lengths and the rejects, and no audio is read for them. The report's
    page, which needs the extra `plot`, also has:

    - a histogram of the clips' lengths;
    - each row group's predicted size after the transform, against its share of the budget;
    - some rows from all over the dataset, each with a waveform, a spectrogram and a player for its first 10 s;
    - up to 50 rejects, some of each kind.

    The page holds those rows' text and audio, so share it as you would the data.

    Args:
        dataset: A dataset, a split of one, its path or URL, or plain Parquet.
        rows: The number of rows to show on the page. Default: 4.
        audio_root: The folder that the audio is in, for plain Parquet or if it has moved. Default: as the dataset says.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.

    Returns:
        The report. Print it for the figures, leave it as a notebook cell's result for the page, or save `to_html()`.

    Examples:
        >>> print(petaudio.inspect_dataset(dataset))
        Dataset ...
          rows          16
          rejects       0
          ...
          sample rates  16,000 Hz (16 rows)
          ...
    """
    require_int("rows", rows, 0)
    return Report(find_stored(dataset, Storage(storage_options)), rows, AudioOptions.of(audio_root, None, path_map))
