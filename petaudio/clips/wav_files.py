"""Reading many short WAV files on a disk, for their headers and their identities."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from petaudio.audio.codecs.wav import parse_header
from petaudio.clips.identity import identity_of


class WavFiles(NamedTuple):
    """An array of each value, by file. The rate is 0 for one that is not plain 16-bit PCM, or could not be read."""

    sample_rate: np.ndarray
    channels: np.ndarray
    frames: np.ndarray
    head_checksum: np.ndarray
    checksum: np.ndarray
    recording_id: np.ndarray


def read_wav_files(paths: Sequence[str], sizes: Sequence[int], *, compiled: bool) -> WavFiles:
    """Read, once each, files that should have these `sizes`, up to WHOLE_BYTES. A `compiled` loop holds no GIL."""
    distinct = dict(zip(paths, sizes, strict=True))
    found = np.zeros((len(distinct), len(WavFiles._fields)), np.int64)
    read = _read_by_kernel if compiled and distinct and _sha256_address() else _read_each
    read(list(distinct), list(distinct.values()), found)
    numbers = {path: number for number, path in enumerate(distinct)}
    return WavFiles(*found[[numbers[path] for path in paths]].T)


def _read_each(paths: Sequence[str], sizes: Sequence[int], found: np.ndarray) -> None:
    for row, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        try:
            with open(path, "rb", buffering=0) as file:
                content = file.read(size + 1)
        except OSError:
            continue
        layout = parse_header(content, size) if len(content) == size else None
        if layout:
            checksum, head_checksum, recording_id = identity_of(content)
            found[row] = layout.sample_rate, layout.channels, layout.frames, head_checksum, checksum, recording_id


def _read_by_kernel(paths: Sequence[str], sizes: Sequence[int], found: np.ndarray) -> None:
    from petaudio.audio.kernels.clip_bytes import SOURCE_FIELDS
    from petaudio.audio.kernels.probing import CONTENT_AT, probe_wavs

    texts = np.array([path.encode() + b"\0" for path in paths]).view(np.uint8).reshape(len(paths), -1)
    source = np.zeros(SOURCE_FIELDS, np.int64)
    scratch = np.empty(CONTENT_AT + max(sizes) + 1, np.uint8)
    probe_wavs(texts, np.array(sizes, np.int64), _sha256_address(), source, scratch, found)


@functools.cache
def _sha256_address() -> int:
    """Find the function of OpenSSL that hashlib relies on. It is 0 in a Python that has OpenSSL built in and hidden.

    hashlib takes the GIL back after each file, which keeps it waiting for any thread that is reading rows.
    """
    with contextlib.suppress(KeyError, OSError, AttributeError):
        library = ctypes.CDLL(getattr(sys.modules["_hashlib"], "__file__", None))
        return ctypes.cast(library.SHA256, ctypes.c_void_p).value or 0
    return 0
