"""Compiled code on disk, which is used only if it is whole and was made from today's source.

numba's own files have no checksum, so a damaged one fails every later run. They also stay in use after a change in a
called file, though that file's code is compiled into them.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(rb"^(?:from|import) ([\w.]+)", re.MULTILINE)


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # numba found no folder to write in, as for a read-only install.
        return NullCache()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path), self._impl.filename_base, _stamp(function.__module__))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the next run compiles again.
            super().save_overload(signature, compiled)


class _CheckedFiles:
    """A file for each signature of a function, which starts with a digest of its key, its code and the stamp."""

    def __init__(self, folder: Path, name: str, stamp: bytes) -> None:
        self._folder = folder
        self._name = name
        self._stamp = stamp

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return pickle.loads(code) if digest == self._digest(key, code) else None

    def save(self, key: Any, compiled: Any) -> None:
        code = dumps(compiled)
        self._path(key).write_bytes(self._digest(key, code) + code)

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def _digest(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(self._stamp + repr(key).encode() + code).digest()


def _stamp(module_name: str) -> bytes:
    """Digest numba's version, a module's source, and that of all it imports from its package, however indirectly."""
    sources: dict[str, bytes] = {}
    waiting = [module_name]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name], imported = _digest_and_imports(name)
            waiting += imported
    return hashlib.sha256(repr((numba.__version__, sorted(sources.items()))).encode()).digest()


@functools.cache
def _digest_and_imports(module_name: str) -> tuple[bytes, list[str]]:
    module: Any = sys.modules[module_name]
    source = module.__loader__.get_data(module.__file__)
    names = [name.decode() for name in _IMPORT.findall(source)]
    if not hasattr(module, "__path__"):  # A package's attributes are whichever of its modules have been loaded so far.
        names += [value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)]
    package = module_name.partition(".")[0]
    return hashlib.sha256(source).digest(), [name for name in names if name.startswith(f"{package}.")]
