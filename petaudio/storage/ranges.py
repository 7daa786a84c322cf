"""Reading many ranges of files, with distant neighbours joined into one request."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from petaudio.base.units import KIB, MIB
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests

REQUEST_BYTES = 8 * MIB
# A request reads at most this many times the bytes that are wanted of it.
MOST_READ = 1.75
# A gap this small costs no more than a request's headers. It holds a tar's padding and its header for the next member.
_FREE_GAP_BYTES = KIB


class ByteRange(NamedTuple):
    url: str
    offset_bytes: int
    size_bytes: int

    @property
    def stop_bytes(self) -> int:
        return self.offset_bytes + self.size_bytes


def read_ranges(storage: Storage, ranges: Sequence[ByteRange]) -> list[bytes]:
    """Read each range. One that reaches past the end of its file comes back short."""
    if not any(urls.is_distant(url) for url in {each.url for each in ranges}):
        return [storage.read_range(*each) for each in ranges]

    def read(neighbours: Sequence[ByteRange]) -> dict[ByteRange, bytes]:
        return {each: bytes(content) for each, content in read_neighbours(storage, neighbours).items()}

    contents: dict[ByteRange, bytes] = {}
    for found in map_requests(read, join_neighbours(ranges)):
        contents.update(found)
    return [contents[each] for each in ranges]


def join_neighbours(ranges: Iterable[ByteRange]) -> list[list[ByteRange]]:
    """Gather the distinct ranges into lists of neighbours, each of which one request can serve."""
    requests: list[list[ByteRange]] = []
    allowed_bytes = 0.0
    for each in sorted(set(ranges)):
        own_bytes = max(MOST_READ * each.size_bytes, each.size_bytes + _FREE_GAP_BYTES)
        allowed_bytes = min(REQUEST_BYTES, allowed_bytes + own_bytes)
        first = requests[-1][0] if requests else None
        if first and first.url == each.url and each.stop_bytes - first.offset_bytes <= allowed_bytes:
            requests[-1].append(each)
        else:
            requests.append([each])
            allowed_bytes = own_bytes
    return requests


def spanning(neighbours: Sequence[ByteRange]) -> ByteRange:
    """Give the one range that holds some neighbours."""
    first = neighbours[0]
    return first._replace(size_bytes=max(each.stop_bytes for each in neighbours) - first.offset_bytes)


def read_neighbours(storage: Storage, neighbours: Sequence[ByteRange]) -> dict[ByteRange, memoryview]:
    """Read one of the lists that `join_neighbours` makes.

    A cache holds each range apart, since another epoch joins the same ranges in other ways.
    """
    cache = None if urls.is_local(neighbours[0].url) else storage.cache
    uncached = dataclasses.replace(storage, cache=None)
    contents = {each: memoryview((cache and cache.get(*each)) or b"") for each in neighbours}
    for missing in join_neighbours(each for each in neighbours if len(contents[each]) != each.size_bytes):
        whole = spanning(missing)
        joined = memoryview(uncached.read_range(*whole))
        for each in missing:
            contents[each] = joined[each.offset_bytes - whole.offset_bytes : each.stop_bytes - whole.offset_bytes]
            if cache:
                cache.put(contents[each], *each)
    return contents
