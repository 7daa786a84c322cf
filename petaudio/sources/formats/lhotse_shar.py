"""Lhotse's Shar: numbered files of cuts, each with a tar of its cuts' audio, which is cut already."""

import re
from typing import Any

from petaudio.clips import nemo
from petaudio.sources.base import Hints, Source
from petaudio.sources.formats.lhotse_cuts import cut_columns
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.storage import urls

_CUTS = re.compile(r"cuts(\.\d+)?\.jsonl(\.gz)?")
_TAR = re.compile(r"recording(\.\d+)?\.tar")


def recognise(given: Given) -> list[str]:
    cuts = given.named(_CUTS, depth=1)
    if not cuts and all(_TAR.fullmatch(urls.name(url)) for url in given.files):
        cuts = [_beside(url, "cuts{}.jsonl.gz") for url in given.files]
    tars = [_beside(url, "recording{}.tar") for url in cuts]
    return cuts + tars if cuts and given.storage.is_file(cuts[0]) and given.storage.is_file(tars[0]) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    cuts, tars = files[: len(files) // 2], files[len(files) // 2 :]
    hints = Hints("Lhotse's Shar", "path", False, tars="::".join(tars))
    return RecordSource(cuts, given, reading, hints, Reshaper(_member, "a Lhotse cut"))


def _number(url: str) -> str:
    """Give a file's number, which is empty in a Shar that is not sharded."""
    number = urls.name(url).split(".")[1]
    return number if number.isdecimal() else ""


def _beside(url: str, name: str) -> str:
    return urls.join(urls.parent(url), name.format(f".{_number(url)}".rstrip(".")))


def _member(cut: dict[str, Any], url: str) -> list[dict[str, Any]]:
    """Name a cut's member. It is found whatever its extension."""
    row = cut_columns(cut, is_alone=True) | {"path": f"{cut['id']}.flac"}
    return [row | {nemo.SHARD: int(_number(url))} if _number(url) else row]
