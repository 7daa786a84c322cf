"""Rows that mean one channel of their recording, such as one side of a telephone call."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.audio.codecs.encode import Transcode
from petaudio.clips.bounds import BadValueError
from petaudio.clips.provenance.tracing import Traced
from petaudio.errors import SourceError
from petaudio.storage.files import Storage

_NAMED = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_NUMBERED = re.compile(r"(?:ch|chan|channel)?[ _-]?(\d{1,4})(?:\.0*)?", re.ASCII)


@dataclass(frozen=True)
class ChannelColumn:
    """The column `name`, in which the number `first` stands for a recording's first channel."""

    name: str
    first: int = 0

    @classmethod
    def counted(cls, name: str, values: Iterable[Any], channels: int) -> "ChannelColumn":
        """Count from 0, unless sampled values show otherwise: none is 0, and one is the number of `channels`."""
        numbers = {_number(value) for value in values}
        return cls(name, int(0 not in numbers and channels in numbers))

    def index(self, value: Any) -> int | None:
        """Read a row's channel, counted from 0. A row with no value has all channels."""
        text = _plain(value)
        if text in ("", "none", "nan"):
            return None
        if text in _NAMED:
            return _NAMED[text]
        number = _number(value)
        if number is None or number < self.first:
            raise BadValueError(
                f"{self.name} is {value!r:.80}, which names no channel; "
                f"write a number from {self.first} on, A or B, or left or right"
            )
        return number - self.first


def is_channel(value: Any) -> bool:
    return _plain(value) in _NAMED or _number(value) is not None


def count_channels(clip: Clip, storage: Storage) -> int:
    with open_decoder(clip, storage, 0.0) as decoder:
        return decoder.channels


def with_channel(audio: Traced, channel: int | None, storage: Storage) -> Traced:
    """Have just this channel of a clip stored, so that whatever reads the row gets no other.

    A mono clip is taken to be that channel, as in a corpus that has a file for each.
    """
    if channel is None:
        return audio
    taken = audio.provenance.transcode
    if taken and isinstance(taken.channels, int) and taken.channels != channel:
        raise BadValueError(
            f"its channel is {channel}, and only channel {taken.channels} was stored; convert the recording itself"
        )
    count = count_channels(audio.clip, storage)
    if count == 1:
        return audio
    if channel >= count:
        raise BadValueError(f"its channel is {channel}, counted from 0, and {audio.clip} has {count}; correct it")
    if not audio.form.embed:
        raise SourceError(
            f"a row is one channel of {audio.clip}, and the sampled rows' recordings have only one; "
            "give petaudio.convert embed_audio=True, so that the channel can be stored"
        )
    transcode = dataclasses.replace(audio.form.transcode or Transcode(), channels=channel)
    return audio._replace(form=dataclasses.replace(audio.form, transcode=transcode))


def _plain(value: Any) -> str:
    return str(value).strip().lower()


def _number(value: Any) -> int | None:
    match = _NUMBERED.fullmatch(_plain(value))
    return int(match[1]) if match else None
