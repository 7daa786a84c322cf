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
    """Open what `convert` wrote, a Delta table, or plain Parquet: a folder, a file, or a list of those.

    `version` is that of one dataset or Delta table, by default the newest.
    """
    if version is None:
        return Dataset(find_stored(url, Storage(storage_options)))
    require_int("version", version, 0)
    if not isinstance(url, str | os.PathLike):
        raise OptionError("version is that of one dataset; open each at its version, and then the list of them")
    return Dataset(open_stored(urls.normalize(url), Storage(storage_options), int(version)))


def inspect_dataset(
    dataset: Any,
    *,
    rows: int = 4,
    audio_root: PathLike | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Make a report on a dataset, its URL or plain Parquet, to `print`, show in a notebook or save by `to_html()`.

    The page has `rows` rows with their audio; `audio_root` and `path_map` say where that is, if it has moved.
    """
    require_int("rows", rows, 0)
    return Report(find_stored(dataset, Storage(storage_options)), rows, AudioOptions.of(audio_root, None, path_map))
