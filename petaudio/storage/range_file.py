"""A function that reads ranges, as a Python file."""

import io
from collections.abc import Callable
from typing import Any

# Given an offset and a size. It may return fewer bytes, but none only at the end of the file.
ReadAt = Callable[[int, int], bytes | memoryview]


class RangeFile(io.RawIOBase):
    def __init__(self, read_at: ReadAt, size_bytes: int) -> None:
        self._read_at, self.size_bytes, self._position = read_at, size_bytes, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        while done < len(view) and (piece := self._next(len(view) - done)):
            view[done : done + len(piece)] = piece
            done += len(piece)
        return done

    def read_view(self, size: int) -> bytes | memoryview:
        """Read as `read` does, with no copy where one range holds it all."""
        piece = self._next(size)
        return piece if len(piece) == size else b"".join([piece, self.read(size - len(piece))])

    def readall(self) -> bytes:
        return bytes(self.read_view(max(0, self.size_bytes - self._position)))

    def _next(self, size: int) -> bytes | memoryview:
        size = min(size, self.size_bytes - self._position)
        piece = self._read_at(self._position, size) if size > 0 else b""
        self._position += len(piece)
        return piece
