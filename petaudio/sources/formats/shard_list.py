"""A list with one tar shard on each line, as WeNet's `data.list` may be."""

from petaudio.clips.shards import is_tar_name
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import RECIPE_FOLDERS, read_lines
from petaudio.storage import urls
from petaudio.storage.files import Storage


def recognise(given: Given) -> list[str]:
    lines = [line.strip() for line in given.first_lines]
    if not lines or not all(is_tar_name(line) and not set(line) & set("\t|,;") for line in lines):
        return []
    return [shard for url in given.files for shard in _shards(url, given.storage)]


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    return RecordSource(files, given, reading, Hints("a list of tar shards"))


def _shards(url: str, storage: Storage) -> list[str]:
    names = [name for line in read_lines(url, storage) if (name := line.text.strip())]
    first = next((name for name in names if not urls.is_absolute(name)), None)
    folders = [urls.resolve_dots(urls.join(urls.parent(url), each)) for each in RECIPE_FOLDERS]
    folder = next((each for each in folders if first and storage.is_file(urls.below(each, first))), folders[0])
    return [urls.normalize(name) if urls.is_absolute(name) else urls.below(folder, name) for name in names]
