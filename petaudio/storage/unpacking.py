"""Reading compressed files, which are told by their content."""

import bz2
import contextlib
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from petaudio.errors import SourceError
from petaudio.storage.files import Storage, explained

_CODECS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_REFUSED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it with `zstd -d`, and compress it with gzip if you need to",
}


@contextlib.contextmanager
def open_unpacked(url: str, storage: Storage) -> Iterator[tuple[IO[bytes], bool]]:
    """Open a file's content as seekable, and tell whether it is compressed, so that a seek reads all before it."""
    with contextlib.ExitStack() as stack, explained("read", url):
        file = stack.enter_context(storage.open(url))
        head = file.read(10)
        file.seek(0)
        if refusal := _REFUSED.get(head[:4]):
            raise SourceError(f"{url} is {refusal}")
        if not (codec := next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)):
            yield file, False
            return
        try:
            yield stack.enter_context(codec(file)), True
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise SourceError(f"{url} is damaged or cut short ({error}); copy it again, or leave it out") from error
