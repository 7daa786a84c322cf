"""Finding the transcripts of a folder's clips: a file for each clip, or files of ids and texts."""

import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.names import AUDIO_EXTENSIONS
from petaudio.sources.base import Runner
from petaudio.sources.folders.contents import is_document
from petaudio.sources.side_files import AFTER_SPAN, POINTER, WHOLE, index_lines, look_up, pointers, read_texts
from petaudio.sources.tables.listed import FAULT
from petaudio.sources.text.window import decoded
from petaudio.storage import urls
from petaudio.storage.files import Storage

TEXT_FILE = re.compile(
    r"(\.(txt|lab|trn|transcriptions?)|/(text|transcripts?|prompts|txt\.done\.data)"
    r"|(line_index|trans|text|sentence|\.book)[^/]*\.tsv)$",
    re.IGNORECASE,
)
# The other lists of MLS and LibriTTS.
_NO_TRANSCRIPT = re.compile(r"(segments|handles)\b|.*\.(trans|book)\.tsv", re.IGNORECASE)
_FOR_TEXT = re.compile(r"txt|text|trans|script|sentence|prompt|caption|^labs?$|line_index", re.IGNORECASE)
# LibriTTS has the first and the last for each clip.
_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".TXT", ".original.txt")
_TRIED_FILES = 8
_MICROPHONE = re.compile(r"_mic\d$")  # VCTK's two recordings of an utterance share its text.
_TIMED = re.compile(r"(# )?[\d.]+\s+[\d.]+\s+\S.*", re.DOTALL)
_TIMIT = re.compile(r"0 \d{3,} \D+ \D+")
# Festival's, as in CMU ARCTIC; Sphinx's; and an id before its text.
_FORMS = [
    re.compile(rb'\s*\(\s*(?P<key>\S+)\s+"(?P<value>.*)"\s*\)\s*'),
    re.compile(rb"\s*(?:<s>\s*)?(?P<value>.*?)\s*(?:</s>\s*)?\((?P<key>[^\s()]*\d[^\s()]*)\)\s*"),
    re.compile(rb"\s*(?P<key>[^\s|:]+)(?:\s*[|:]\s*|\s+|$)(?P<value>[^\t|]*?)\s*"),
]
_EXTENSION = "(?i)(" + "|".join(map(re.escape, AUDIO_EXTENSIONS)) + ")$"


class Transcripts(NamedTuple):
    """Columns of pointers to the clips' texts, and the `files` that those are in."""

    columns: dict[str, pa.Array]
    files: list[str]


def find_transcripts(clips: Sequence[str], texts: Sequence[str], storage: Storage, runner: Runner) -> Transcripts:
    own, columns = _own_files(clips, texts, storage), {}
    used = set(filter(None, own))
    if used:
        read, _ = read_texts(_whole_files(list(itertools.islice(used, _TRIED_FILES))).to_pylist(), storage)
        columns["text"] = _whole_files(own, AFTER_SPAN if all(_TIMIT.fullmatch(each or "") for each in read) else WHOLE)
        originals = set(texts).intersection(each.removesuffix(_SUFFIXES[0]) + _SUFFIXES[-1] for each in used)
        if originals:
            named = (each and each.removesuffix(_SUFFIXES[0]) + _SUFFIXES[-1] for each in own)
            columns["original_text"] = _whole_files([each if each in originals else None for each in named])
            used |= originals
    others = [url for url in texts if not (url in used or is_document(url) or _NO_TRANSCRIPT.match(urls.name(url)))]
    lists = [url for url in others if _is_named_for_text(url)]
    if lists and 2 * len(used) <= len(clips):
        listed, repeated = _listed(clips, lists, storage, runner)
        if listed.null_count < len(listed):
            used |= set(lists if repeated.any() else listed.drop_null().field("file").unique().to_pylist())
            columns["text"] = pc.coalesce(columns["text"], listed) if "text" in columns else listed
            fault = "its id has more than one transcript in the folder's text files; leave just one"
            columns[FAULT] = pc.if_else(repeated, fault, pa.scalar(None, pa.string()))
    return Transcripts(columns, sorted(used))


def _is_named_for_text(url: str) -> bool:
    folder = urls.name(urls.parent(url)).lower()
    return folder.startswith("transcri") or bool(_FOR_TEXT.search(urls.name(url).removesuffix(".txt")))


def _whole_files(file_urls: Sequence[str | None], size: int = WHOLE) -> pa.Array:
    files = pa.array(file_urls, pa.string())
    places = [pa.repeat(pa.scalar(number, pa.int64()), len(files)) for number in (0, size)]
    return pa.StructArray.from_arrays([files, *places], fields=list(POINTER), mask=files.is_null())


def _own_files(clips: Sequence[str], texts: Sequence[str], storage: Storage) -> list[str | None]:
    """Find the file that is named as each clip: beside it, in a parallel folder, or in any folder for text."""
    suffixes = [suffix for suffix in _SUFFIXES if any(url.endswith(suffix) for url in texts)]
    known, audio_folders, parallel = set(texts), set(map(urls.parent, clips)), defaultdict[str, list[str]](list)
    text_folders = set(map(urls.parent, texts)) - audio_folders
    for folder in text_folders:
        for step, rest in _without_a_step(folder):
            parallel[rest] += [folder] * bool(_FOR_TEXT.search(step))
    folders = {}
    for folder in audio_folders:
        near = {
            each for rest in (folder, *(rest for _, rest in _without_a_step(folder))) for each in parallel.get(rest, ())
        }
        folders[folder] = [folder, *(near if len(near) == 1 else ())]

    def names_for(url: str) -> list[str]:
        stem = posixpath.splitext(name := urls.name(url))[0]
        return [each + suffix for suffix in suffixes for each in (stem, name, _MICROPHONE.sub("", stem))]

    def beside(url: str) -> str | None:
        tried = (f"{folder}/{name}" for folder in folders[urls.parent(url)] for name in names_for(url))
        return next(filter(known.__contains__, tried), None)

    own = [beside(url) if suffixes else None for url in clips]
    loose = [url for url in known.difference(own) if urls.parent(url) in text_folders]
    if loose and suffixes and not any(own):
        counts = Counter(itertools.chain(map(urls.name, loose), map(urls.name, clips)))
        single = {name: url for url in loose if counts[name := urls.name(url)] == 1}
        own = [
            next(filter(None, map(single.get, names_for(url))), None) if counts[urls.name(url)] == 1 else None
            for url in clips
        ]
    for suffix in suffixes:
        tried = list(itertools.islice((url for url in own if url and url.endswith(suffix)), _TRIED_FILES))
        if not _are_transcripts(tried, storage):
            return _own_files(clips, [url for url in texts if not url.endswith(suffix)], storage)
    return own


def _are_transcripts(file_urls: Sequence[str], storage: Storage) -> bool:
    """Whether some clips' files are not alignments or labels, and not forms that all have the same few lines."""
    read, _ = read_texts(_whole_files(file_urls).to_pylist(), storage)
    texts = {url: text for url, text in zip(file_urls, read, strict=True) if text}
    timed = [text for text in texts.values() if _TIMED.fullmatch(text) and not _TIMIT.fullmatch(text)]
    counts = set()
    for url, text in texts.items():
        lines = [line.strip() for line in decoded(storage.read(url)).splitlines() if line.strip()]
        counts.add(len(lines) if text == " ".join(lines) else 1)
    are_forms = len(texts) > 1 and len(counts) == 1 and counts != {1}
    return 2 * len(timed) <= len(file_urls) and not are_forms


def _without_a_step(folder: str) -> Iterator[tuple[str, str]]:
    steps = folder.split("/")
    return ((step, "/".join(steps[:at] + steps[at + 1 :])) for at, step in enumerate(steps))


def _listed(
    clips: Sequence[str], lists: Sequence[str], storage: Storage, runner: Runner
) -> tuple[pa.Array, np.ndarray]:
    """Look clips up in files of ids and texts. A file speaks for the nearest folder that has audio in or below it."""
    above = {folder: list(_upwards(folder)) for folder in set(map(urls.parent, clips))}
    numbers = {
        folder: str(number) for number, folder in enumerate({each for found in above.values() for each in found})
    }
    scopes = [next(filter(numbers.__contains__, _upwards(urls.parent(url))), "") for url in lists]
    indexes = index_lines(lists, _FORMS, storage, runner, [False] * len(lists))
    index, files = pa.concat_tables(indexes), np.repeat(np.arange(len(lists)), list(map(len, indexes)))
    ids = pc.replace_substring_regex(index["key"], _EXTENSION, "")
    scoped = pc.binary_join_element_wise(pa.array([numbers.get(each, "") for each in scopes]).take(files), ids, " ")
    index = pa.table({"key": scoped, "offset": index["offset"], "size": index["size"], "file": files})
    index, in_use = index.combine_chunks(), set(scopes)
    above = {folder: [each for each in found if each in in_use] for folder, found in above.items()}
    found, repeated = pa.nulls(len(clips), POINTER), np.zeros(len(clips), bool)

    def key(url: str, rank: int, by_path: bool) -> str | None:
        for scope in above[urls.parent(url)][rank : rank + 1]:
            return f"{numbers[scope]} {posixpath.splitext(url[len(scope) + 1 :] if by_path else urls.name(url))[0]}"
        return None

    for rank, by_path in itertools.product(range(max(map(len, above.values()))), (False, True)):
        if found.null_count:
            entries, twice = look_up(pa.array((key(url, rank, by_path) for url in clips), pa.string()), index)
            repeated |= twice & found.is_null().to_numpy(zero_copy_only=False)
            found = pc.coalesce(found, pointers(pa.chunked_array([lists]).take(entries["file"]), entries))
    return found, repeated


def _upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
