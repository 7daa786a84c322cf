"""Choosing which files of a folder are the source."""

import re
import warnings

import pyarrow as pa

from petaudio.clips.names import is_audio_name
from petaudio.clips.shards import is_tar_name
from petaudio.dataset import delta, folder
from petaudio.errors import PetaudioWarning, SourceError
from petaudio.storage import urls
from petaudio.storage.files import Storage

# The tables of NSynth, Hugging Face's audiofolder and LJSpeech, tarred NeMo, Common Voice and ESC-50.
_TABLES = (
    *("examples.json", "metadata.csv", "metadata.jsonl", "metadata.parquet", "tarred_audio_manifest.json"),
    *("validated.tsv", "meta/esc50.csv"),
)
_TABLE_NAME = re.compile(r"\.(jsonl?|ndjson|csv|tsv)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.txt(\.(gz|bz2|xz))?$", re.IGNORECASE)


def files_of(url: str, storage: Storage) -> list[str]:
    """List a folder's source: a known table; else Parquet, as the folder itself; else shards, audio or any tables."""
    for name in _TABLES:
        if storage.is_file(table := urls.join(url, name)):
            return [table]
    if storage.is_folder(urls.join(url, folder.CONTROL)) or delta.is_table(url, storage):
        return [url]
    listed = [entry.name for entry in storage.list(url, recursive=True)]
    names = [name for name in listed if not any(_is_hidden(step) for step in name.split("/"))]
    if tables := [name for name in names if name.partition("/")[2] in _TABLES]:  # One for each split.
        return [urls.join(url, name) for name in tables]
    ours = {name.partition(f"/{folder.CONTROL}/")[0] + "/" for name in listed if f"/{folder.CONTROL}/" in name}
    names = [name for name in names if not name.startswith(tuple(ours))]
    if any(map(folder.is_parquet_name, names)):
        return [url]
    for is_wanted in (is_tar_name, is_audio_name, _TABLE_NAME.search, _TEXT_NAME.search):
        if wanted := list(filter(is_wanted, names)):
            passed = [name for name in names if _TABLE_NAME.search(name) and not is_wanted(name)]
            if passed:
                message = f"{url} is read as a folder of files such as {wanted[0]}, and {passed[0]} in it is not read"
                warnings.warn(f"{message}; to use that table, give it as the source", PetaudioWarning, stacklevel=2)
            return [urls.join(url, name) for name in wanted]
    if names or ours:  # Parquet may have no extension, and the dataset's opener has the words for one inside.
        return [url]
    raise SourceError(f"the folder {url} is empty; give one with audio, tar shards, Parquet or tables")


def audio_table(file_urls: list[str]) -> pa.Table:
    """Make a table of each file's `path`; and where they lie in several folders, its folder's name as its `label`."""
    folders = [urls.parent(url) for url in file_urls]
    labels = {"label": list(map(urls.name, folders))} if len(set(folders)) > 1 else {}
    try:
        return pa.table({"path": file_urls, **labels})
    except UnicodeError as error:
        raise SourceError(f"the name of {error.object!a} is not valid text; rename the file") from None  # type: ignore[attr-defined]


def _is_hidden(step: str) -> bool:
    return step.startswith(".") or step in ("__MACOSX", "_temporary")
