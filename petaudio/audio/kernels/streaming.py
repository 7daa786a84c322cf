"""Writing past the cache, into a batch that is too large to stay there.

An ordinary store first fetches the memory that it overwrites, which makes 16-bit WAV take half as long again.
"""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner
from petaudio.audio.kernels.lanes import LANES, fence, load_int16, splat, store_streaming
from petaudio.audio.kernels.libc import address_of, array_at, memset

_CACHED_BYTES = 8 << 20
_VECTOR_BYTES = 4 * LANES


@inlined
def outgrows_cache(data: Any) -> bool:
    return data.size * data.itemsize > _CACHED_BYTES


@inner
def stream_pcm(values: Any, target: Any) -> None:
    """Fill float32 `target` from as many 16-bit samples."""
    first = min(target.size, -address_of(target) % _VECTOR_BYTES // 4)
    last = first + (target.size - first) // LANES * LANES
    for at in range(first, last, LANES):
        store_streaming(target, at, load_int16(values, at) * splat(0.5**15))
    for start, stop in ((0, first), (last, target.size)):
        for at in range(start, stop):
            target[at] = np.float32(values[at]) * np.float32(0.5**15)
    fence()


@inner
def stream_zeros(address: int, size_bytes: int) -> None:
    first = min(size_bytes, -address % _VECTOR_BYTES)
    aligned = array_at(address + first, (size_bytes - first) // _VECTOR_BYTES * LANES, np.float32)
    for at in range(0, aligned.size, LANES):
        store_streaming(aligned, at, splat(0.0))
    memset(address, 0, first)
    memset(address + first + 4 * aligned.size, 0, size_bytes - first - 4 * aligned.size)
    fence()
