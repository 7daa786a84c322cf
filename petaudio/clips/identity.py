"""Taking the checksums of a clip, and the id of the recording that it is, as a conversion probes it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from petaudio.audio import checksum as sums
from petaudio.audio.codecs.clip import Clip, open_clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.base.units import MIB
from petaudio.clips.finders import Segment
from petaudio.storage import urls
from petaudio.storage.files import Storage

_BLOCK_BYTES = 8 * MIB
# Reading all of a large file for its checksum is worth it where rows use this share of it.
_WHOLE_SHARE = 1 / 8

Read = Callable[[int, int], bytes | memoryview]


class Identity(NamedTuple):
    """What a clip is known by. Its `checksum` is 0 where it was not read whole."""

    checksum: int
    head_checksum: int
    recording_id: int


def identify(clip: Clip, segments: Sequence[Segment], storage: Storage, *, embeds: bool) -> tuple[Clip, Identity]:
    """Identify a clip of which rows want some `segments`. A large one that it `embeds` is summed only to check it.

    The clip comes back with its bytes, if they were read whole and are needed again or are far away.
    """
    # Checking its head as it is opened would take one more request.
    with open_clip(clip._replace(head_checksum=0), storage, 0.0) as opened:
        size = opened.size_bytes

        def read(offset: int, count: int) -> bytes | memoryview:
            if clip.encoded is not None or opened.is_local:
                return opened.read(offset, count)
            return storage.read_range(clip.url, clip.offset_bytes + offset, min(count, size - offset))

        if size <= sums.WHOLE_BYTES:
            content = bytes(read(0, size)) if size else b""
            identity = identity_of(content)
            held = clip._replace(encoded=content) if embeds or urls.is_distant(clip.url) else clip
            return held, _unchanged(clip, identity)
        is_summed = bool(clip.checksum or not embeds) and _share(clip, segments, storage) >= _WHOLE_SHARE
        whole = _checksum(read, size) if is_summed else clip.checksum
        head = sums.head_checksum(read(0, sums.HEAD_BYTES), size)
        return clip, _unchanged(clip, Identity(whole, head, sums.recording_id(read, size)))


def identity_of(content: bytes) -> Identity:
    """Identify a clip of at most WHOLE_BYTES."""
    size, whole = len(content), sums.checksum(content)
    return Identity(whole, sums.head_checksum(content, size), sums.recording_id(lambda *_: content, size))


def _share(clip: Clip, segments: Sequence[Segment], storage: Storage) -> float:
    """Find how much of a recording some segments cover. If its header gives no length, that is taken to be all."""
    if Segment() in segments:
        return 1.0
    with open_decoder(clip, storage, 0.0) as decoder:
        seconds = decoder.frames / decoder.sample_rate
    if not seconds:
        return 1.0
    return math.fsum(max(0.0, min(each.seconds, seconds - each.offset_seconds)) for each in segments) / seconds


def _checksum(read: Read, size_bytes: int) -> int:
    total = sum(sums.word_sum(read(offset, _BLOCK_BYTES), offset) for offset in range(0, size_bytes, _BLOCK_BYTES))
    return sums.finished(total, size_bytes)


def _unchanged(clip: Clip, identity: Identity) -> Identity:
    """Refuse a clip that an earlier conversion knew by other checksums."""
    for then, now in ((clip.head_checksum, identity.head_checksum), (clip.checksum, identity.checksum)):
        if then and now and then != now:
            raise clip.changed("it has another checksum")
    return identity
