"""The formats that a source may be in. Each is a module, and the first that recognises a source reads it."""

import dataclasses
from typing import NamedTuple, Protocol

from petaudio.sources.base import Source
from petaudio.sources.formats import (
    audio_folder,
    common_voice,
    fairseq,
    funasr,
    kaldi,
    label_studio,
    lhotse_cuts,
    lhotse_shar,
    lhotse_supervisions,
    nested_segments,
    parquet,
    plain_records,
    rttm,
    shard_list,
    sliced_paths,
    speechbrain,
    stm,
    subtitles,
    textgrid,
)
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.source import RecordSource


class Format(Protocol):
    def recognise(self, given: Given) -> list[str]:
        """List every file that the rows would come from; none if the source is not in this format."""

    def rows(self, files: list[str], given: Given, reading: Reading) -> Source:
        """Open the files that `recognise` has listed."""


FORMATS: tuple[Format, ...] = (
    # These are told by the names of their files.
    kaldi,
    lhotse_shar,
    lhotse_supervisions,
    audio_folder,
    parquet,
    # These are told by the first lines of the first file.
    common_voice,
    textgrid,
    subtitles,
    stm,
    lhotse_cuts,
    label_studio,
    funasr,
    speechbrain,
    nested_segments,
    shard_list,
    fairseq,
    rttm,
    sliced_paths,
    plain_records,
)


class Recognised(NamedTuple):
    given: Given
    format: Format
    files: list[str]

    def open(self, reading: Reading) -> Source:
        contents = None if self.format is parquet else self.given.contents
        if contents:
            contents.used = self.files  # A format that reads fewer of them says so.
        source = self.format.rows(self.files, self.given, reading)
        source.hints = dataclasses.replace(source.hints, contents=contents)
        is_packed = isinstance(source, RecordSource) and source.is_packed_corpus
        if not (is_packed and reading.unpacker):
            return source
        folder = reading.unpacker.unpack(self.files, self.given.storage, reading.runner)
        source = find_format(Given(folder, self.given.storage)).open(dataclasses.replace(reading, unpacker=None))
        source.hints = dataclasses.replace(source.hints, format=f"{source.hints.format}, unpacked", is_unpacked=True)
        return source


def find_format(given: Given) -> Recognised:
    return next(Recognised(given, each, files) for each in FORMATS if (files := each.recognise(given)))
