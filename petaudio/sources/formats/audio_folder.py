"""Audio files, with what their folders say of them and the transcripts that lie among them."""

import contextlib
import re
from collections.abc import Callable

import pyarrow as pa

from petaudio.clips.names import is_audio_name
from petaudio.errors import SourceError, StorageError
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.side_files import read_lines
from petaudio.sources.splits import SPLIT, Splits
from petaudio.sources.tables.listed import ListedSource
from petaudio.sources.transcripts import TEXT_FILE, find_transcripts
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests

# Speech Commands names the clips that are not for training in these.
_LISTS = {"validation_list.txt": "validation", "testing_list.txt": "test"}


def recognise(given: Given) -> list[str]:
    if not all(map(is_audio_name, given.files)):
        return []

    def beside(folder: str) -> list[str]:
        with contextlib.suppress(StorageError):
            return [urls.join(folder, entry.name) for entry in given.storage.list(folder)]
        return []

    folders = [] if given.folders else sorted({urls.parent(url) for url in given.files if not urls.is_web(url)})
    listed = map_requests(beside, folders, remote=urls.is_distant(given.files[0]))
    others = given.others or [url for each in listed for url in each]
    return [*given.files, *(url for url in others if TEXT_FILE.search(url))]


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    clips, texts = given.files, files[len(given.files) :]
    lists = [url for url in texts if urls.name(url) in _LISTS and given.folders]
    try:
        columns = {"path": pa.array(clips, pa.string())}
    except UnicodeError as error:
        raise SourceError(f"the name of {error.object!a} is not valid text; rename the file") from None  # type: ignore[attr-defined]
    texts = [url for url in texts if url not in lists]
    transcripts = find_transcripts(clips, texts, given.storage, reading.runner, in_folder=bool(given.folders))
    given.warn_of_tables([clips[0], *texts])
    splits = None if lists else Splits.among(clips)
    for name, value_of in _named_by_folders(clips, splits, has_text=bool(transcripts)).items():
        columns[name] = pa.array(map(value_of, map(urls.parent, clips)), pa.string(), size=len(clips))
    if lists:
        listed = {
            urls.join(urls.parent(url), line.text.strip()): _LISTS[urls.name(url)]
            for url in lists
            for line in read_lines(url, given.storage)
        }
        columns[SPLIT] = pa.array([listed.get(url, "train") for url in clips])
    joined = tuple(sorted(columns[SPLIT].unique().to_pylist())) if SPLIT in columns else ()
    kind = (
        "audio files" + ", with transcripts" * bool(transcripts) + ", labelled by their folders" * ("label" in columns)
    )
    hints = Hints(kind, "path", False, splits=Splits("", None, joined) if joined else None)
    table = pa.table(columns | transcripts).slice(0, reading.limit)
    return ListedSource(table, given.storage, hints, "the list of audio files")


def _named_by_folders(clips: list[str], splits: Splits | None, *, has_text: bool) -> dict[str, Callable[[str], str]]:
    """Choose the columns that folders give, each as a function of a clip's folder."""
    examples = {urls.parent(url): urls.name(url) for url in clips}
    columns: dict[str, Callable[[str], str]] = {SPLIT: lambda folder: splits.of(f"{folder}/")} if splits else {}

    def upper(folder: str) -> str:
        return urls.name(urls.parent(folder))

    def own(folder: str) -> str:
        is_split = splits and folder.count("/", len(splits.prefix)) == splits.depth
        return upper(folder) if is_split else urls.name(folder)

    def all_named(pattern: Callable[[str], str]) -> bool:
        return has_text and all(re.search(pattern(folder), name) for folder, name in examples.items())

    if all_named(lambda folder: rf"^{re.escape(upper(folder))}[-_]{re.escape(urls.name(folder))}[-_]"):
        return columns | {"speaker": upper, "chapter": urls.name}
    if all_named(
        lambda folder: (
            re.escape(own(folder)) if re.fullmatch(r"\D+\d+", own(folder)) else rf"^{re.escape(own(folder))}[-_]"
        )
    ):
        return columns | {"speaker": own}
    if has_text and len(set(map(own, examples))) == 1 < len(set(map(upper, examples))) and not splits:
        return {"folder": upper}  # Each has a `wav` of its own.
    if len(set(map(own, examples)) if splits or has_text else examples) < 2:
        return columns
    # Clips with transcripts lie in folders for their speaker or their book as often as for a class.
    is_deep = has_text and len({urls.parent(folder) for folder in examples}) > (len(splits.names) if splits else 1)
    return columns | {"folder" if is_deep else "label": own}
