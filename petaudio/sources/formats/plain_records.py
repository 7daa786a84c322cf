"""Files in which each record is a row as it stands: JSON, tables, lists and tar shards."""

from petaudio.clips.names import is_audio_name
from petaudio.clips.shards import is_tar_name
from petaudio.errors import SourceError
from petaudio.sources.base import Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.source import RecordSource


def recognise(given: Given) -> list[str]:
    return given.files


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    if len(kinds := {(is_tar_name(url), is_audio_name(url)): url for url in files}) > 1:
        raise SourceError(
            f"the source mixes {' and '.join(list(kinds.values())[:2])}; "
            "convert each kind by itself. Give a manifest or a table alone, and its tar files or its folder of audio "
            "as audio_root"
        )
    return RecordSource(files, given, reading)
