"""The files in a corpus's folder other than its audio, and whether each speaks of the clips."""

import contextlib
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from petaudio.base.units import KIB
from petaudio.clips.names import is_audio_name
from petaudio.errors import SourceError, StorageError
from petaudio.sources.folders.clip_names import ClipNames
from petaudio.sources.splits import is_held_out, split_word
from petaudio.sources.text.window import detect_encoding
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.unpacking import open_unpacked

# What every corpus has, and what says nothing of single clips even where it lists them all.
_DOCUMENT = re.compile(
    r"(.*[-_. ])?(read.?me|licen[cs]es?|copying|changelog|changes|notice|citation|credits|attributions?|authors|update"
    r"|(md5|sha\d*|check)sums?|speakers?|speaker.?info|spk.?info|chapters|books|requirements|metainfo)(\.[\w.]+)?"
    r"|(read.?me|licen[cs]e).*|.*credits.*"
    r"|.*\.(md|rst|pdf|html?|docx?|py|ipynb|sh|pl|m|md5|sha\d*|log|m3u8?|pls|cue|ini|cfg|bib)",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s,;|"'()\[\]{}<>=:]+""")
_HEAD_BYTES = 64 * KIB
_HEAD_LINES = 200
# Files whose names differ only in their digits are alike, so a few are looked at for all.
_TRIED_OF_A_KIND = 2
_TRIED_KINDS = 256
_MANY_CLIPS = 20


def is_document(url: str) -> bool:
    return bool(_DOCUMENT.fullmatch(urls.name(url)))


def _is_named_for_a_split(url: str) -> bool:
    return url.lower().endswith((".txt", ".csv", ".tsv", ".json")) and split_word(urls.name(url)) is not None


class Contents:
    """The files in the folder `top`, which are listed only once they are asked for. The rows come from those `used`."""

    def __init__(self, top: str, listing: Callable[[], Sequence[str]], storage: Storage) -> None:
        self.top = top.rstrip("/")
        self.storage = storage
        self.used: Sequence[str] = ()
        self._listing = functools.cache(listing)

    @functools.cached_property
    def clips(self) -> list[str]:
        return [url for url in self._listing() if is_audio_name(url)]

    @functools.cached_property
    def clip_names(self) -> ClipNames:
        return ClipNames(self.clips)

    @functools.cached_property
    def folders(self) -> set[str]:
        """The names of the folders that the clips lie in, at any depth."""
        return {step for folder in self._paths for step in folder.split("/")} - {""}

    @functools.cached_property
    def groups(self) -> set[str]:
        """The names that clips may be grouped by, such as by speaker: their folders', and the start of their own."""
        return self.folders | {re.split(r"[-_.]", urls.name(url), maxsplit=1)[0] for url in self.clips}

    @functools.cached_property
    def is_held_out(self) -> bool:
        """Whether all clips lie in folders that are named for held-out splits."""
        return bool(self._paths) and all(any(map(is_held_out, folder.split("/"))) for folder in self._paths)

    @functools.cached_property
    def _paths(self) -> set[str]:
        return {self.relative(url).rpartition("/")[0] for url in self.clips}

    def relative(self, url: str) -> str:
        return url.removeprefix(f"{self.top}/")

    def side_files(self) -> list[str]:
        """List the files that are neither audio nor documents."""
        return [url for url in self._listing() if not is_audio_name(url) and not is_document(url)]

    def unread(self) -> list["SideFile"]:
        """Pick some of each kind of side file that the rows do not come from."""
        used = set(self.used)
        others = [url for url in self._listing() if url not in used and not is_audio_name(url)]
        kinds = self.by_kind(url for url in others if not is_document(url) or _is_named_for_a_split(url))
        return [SideFile(url, self) for kind in kinds for url in kind[:_TRIED_OF_A_KIND]]

    def by_kind(self, file_urls: Iterable[str]) -> list[list[str]]:
        """Group the files that are alike, with those nearest to the top first."""
        kinds = defaultdict(list)
        for url in file_urls:
            name = urls.name(url)
            stem = self.clip_stem(url)
            kinds[name.removeprefix(stem) if stem else re.sub(r"\d+", "0", name), bool(stem)].append(url)
        return sorted(kinds.values(), key=lambda kind: kind[0].count("/"))[:_TRIED_KINDS]

    def clip_stem(self, url: str) -> str | None:
        """Give the clip's name that a file's own begins with, as in `a.json`, `a.en.vtt` and `a_words.xml`."""
        name = urls.name(url)
        for mark in reversed(list(re.finditer(r"[._-]", name))):
            if self.clip_names.has(name[: mark.start()]):
                return name[: mark.start()]
        return None


@dataclass(frozen=True)
class SideFile:
    url: str
    contents: Contents

    @functools.cached_property
    def is_for_one_clip(self) -> bool:
        return self.contents.clip_stem(self.url) is not None

    @property
    def is_text(self) -> bool:
        return bool(self._head.strip())

    @property
    def names_clips(self) -> bool:
        """Whether most of its first lines name a clip, or it names many clips in some other form, such as XML."""
        lines = self._lines
        naming = [names for names in self._mentions if names]
        # A number among others is no evidence: the clips may be numbered from 1 as well.
        distinct = {name for names in naming for name in names if not name.isdigit()}
        enough = min(_MANY_CLIPS, len(self.contents.clips) // 2 + 1)
        return bool(naming) and (2 * len(naming) >= len(lines) or len(distinct) >= enough)

    @property
    def names_groups(self) -> bool:
        """Whether it has a line for each of some groups of the clips, as a list of speakers has."""
        named = [word for words in self._words for word in self.contents.groups.intersection(words[:2])]
        return bool(named) and len(set(named)) == len(named)

    @property
    def describes_clips(self) -> bool:
        """Whether it names clips, and says more of them than their folders do."""
        return self.names_clips and bool(self.words_beside_names - self.contents.folders)

    @functools.cached_property
    def words_beside_names(self) -> set[str]:
        """The other words of the lines that name a clip or a group."""
        found: set[str] = set()
        for words, clips in zip(self._words, self._mentions, strict=True):
            if clips or not self.contents.groups.isdisjoint(words[:2]):
                found.update(word for word in words if not any(word in clip for clip in clips if " " in clip))
                found.difference_update(clips)
        return found

    @property
    def has_a_line_for_each_clip(self) -> bool:
        return len(self._lines) > min(len(self.contents.clips), _HEAD_LINES - 1)

    @property
    def audio_root(self) -> str | None:
        """The folder that the names in the file start from, if there is one."""
        roots = set()
        for name in (names[0] for names in self._mentions if names):
            if clip := self.contents.clip_names.find(name, urls.parent(self.url)):
                roots.add(clip.rsplit("/", posixpath.normpath(name).count("/") + 1)[0])
        return roots.pop() if len(roots) == 1 else None

    @functools.cached_property
    def _head(self) -> str:
        """The start of the file, which is empty unless it is text."""
        with (
            contextlib.suppress(SourceError, StorageError),
            open_unpacked(self.url, self.contents.storage) as (file, _),
        ):
            content = file.read(_HEAD_BYTES)
            encoding = detect_encoding(content)
            text = content.decode(encoding, errors="replace")
            is_marked = encoding == "utf-8" or text.startswith("\ufeff")
            return text.lstrip("\ufeff") if is_marked and "\0" not in text else ""
        return ""

    @property
    def _lines(self) -> list[str]:
        return [line for line in self._head.splitlines() if line.strip()][:_HEAD_LINES]

    @functools.cached_property
    def _words(self) -> list[list[str]]:
        return [_WORD.findall(line) for line in self._lines]

    @functools.cached_property
    def _mentions(self) -> list[list[str]]:
        """The clips' names in each line. A name may have spaces, and is then a whole cell."""
        mentions = []
        for line in self._lines:
            cells = [cell.strip() for cell in re.split(r'[\t,;|"]', line)]
            words = dict.fromkeys([*cells, *_WORD.findall(line)])
            mentions.append([word for word in words if word and self.contents.clip_names.has(word)])
        return mentions
