"""The public functions `open_dataset` and `inspect_dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.api.resolve_input import find_stored
from petaudio.base.checks import require_int
from petaudio.dataset.dataset import Dataset
from petaudio.inspection.report import Report
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions


def open_dataset(url: PathLike | Sequence[PathLike], *, storage_options: Mapping[str, Any] | None = None) -> Dataset:
    """Open what `convert` wrote, or plain Parquet: a folder, a file or a list of files."""
    return Dataset(find_stored(url, Storage(storage_options)))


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
