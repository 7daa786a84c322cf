"""Checking that a file is still the one that was written."""

import hashlib

from petaudio.base.units import MIB
from petaudio.dataset.index import Part, Tar
from petaudio.storage.files import Storage

_STEP_BYTES = 4 * MIB


def file_fault(url: str, part: Part | Tar, storage: Storage) -> str | None:
    """Say what is wrong with a file, if anything, in words to follow its name in a message."""
    if not (entry := storage.entry(url)):
        return "is missing"
    if entry.size_bytes != part.size_bytes:
        return f"has {entry.size_bytes:,} bytes where the index says {part.size_bytes:,}"
    if part.sha256:
        digest = hashlib.sha256()
        for start in range(0, part.size_bytes, _STEP_BYTES):
            digest.update(storage.read_range(url, start, _STEP_BYTES))
        if digest.hexdigest() != part.sha256:
            return "does not have the checksum that it was written with"
    return None
