"""fairseq's manifests for wav2vec: a folder, then lines of `path<TAB>frames`, with transcripts by line in a `.wrd`."""

import posixpath
import re

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.names import is_audio_name
from petaudio.errors import SourceError
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.side_files import index_lines, pointers, read_lines
from petaudio.sources.tables.listed import FAULT, FILE, LINE, ListedSource, with_fault
from petaudio.storage import urls

_ROW = re.compile(r"(?P<path>[^\t]+)\t(?P<frames>\d{1,18})")
_LINE = re.compile(rb"(?P<key>)\s*(?P<value>.*?)\s*")
_TRANSCRIPTS = {".wrd": "text", ".ltr": "letters", ".phn": "phones"}


def recognise(given: Given) -> list[str]:
    root, *lines = given.first_lines or [""]
    matching = sum(bool((row := _ROW.fullmatch(line.strip())) and is_audio_name(row["path"])) for line in lines)
    if "\t" in root.strip() or is_audio_name(root) or 2 * matching < max(1, len(lines)):
        return []
    beside = (posixpath.splitext(url)[0] + extension for url in given.files for extension in _TRANSCRIPTS)
    return [*given.files, *filter(given.storage.is_file, beside)]


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    roots = [next(read_lines(url, given.storage)).text.strip() for url in given.files]
    shared = len(set(roots)) == 1 and urls.is_absolute(roots[0])  # Left out of the paths, audio_root can replace it.
    tables = [
        _manifest(url, "" if shared else root, files, given, reading)
        for url, root in zip(given.files, roots, strict=True)
    ]
    hints = Hints("a fairseq manifest", "path", roots=(urls.normalize(roots[0]),) if shared else (".", ".."))
    table = pa.concat_tables(tables, promote_options="default").slice(0, reading.limit)
    return ListedSource(table, given.storage, hints.with_splits(given.files, by_name=True))


def _manifest(url: str, root: str, files: list[str], given: Given, reading: Reading) -> pa.Table:
    beside = [each for extension in _TRANSCRIPTS if (each := posixpath.splitext(url)[0] + extension) in files]
    lines, *texts = index_lines([url, *beside], [_LINE], given.storage, reading.runner, [True, *[False] * len(beside)])
    lines = lines.filter(pc.not_equal(lines["value"], "")).slice(1)
    parts = pc.extract_regex(lines["value"], f"^{_ROW.pattern}$")
    paths, frames = parts.flatten()
    if root not in ("", "."):
        paths = pc.binary_join_element_wise(root.rstrip("/"), paths, "/")
    columns = {"path": paths, "frames": frames.cast(pa.int64())}
    for each, entries in zip(beside, texts, strict=True):
        if len(entries) < len(lines) or pc.sum(entries["size"][len(lines) :]).as_py():
            raise SourceError(f"{each} has {len(entries):,} lines for the {len(lines):,} clips of {url}; make it again")
        columns[_TRANSCRIPTS[each[-4:]]] = pointers(each, entries[: len(lines)])
    places = {FILE: pa.repeat(url, len(lines)), LINE: lines["line"], FAULT: pa.nulls(len(lines), pa.string())}
    return with_fault(pa.table(columns | places), parts.is_null(), "it is not a path, a tab and a number; correct it")
