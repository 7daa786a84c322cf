import errno
import fcntl
import os

import pytest

import petaudio
from petaudio.storage.cache import RangeCache
from tests.support import write_lines


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_cache_folder_without_locks_is_explained(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(petaudio.PetaudioError, match=r"needs file locking.*set cache_dir to a folder on a local disk"):
        petaudio.make_torch_dataloader(write_lines(tmp_path / "m.json", [{"id": 1}]), cache_dir=tmp_path / "cache")
    with pytest.warns(petaudio.PetaudioWarning, match=r"needs file locking.*cache_dir.*fetched again"):
        RangeCache(tmp_path / "ranges", 100_000, "scope").put(b"content", "key")


def test_a_cache_folder_that_cannot_be_written_is_explained(tmp_path):
    source = write_lines(tmp_path / "m.json", [{"id": 1}])
    with pytest.raises(petaudio.PetaudioError, match=r"cannot write to .*set cache_dir to another folder"):
        petaudio.make_torch_dataloader(source, cache_dir=source / "cache")
    with pytest.warns(petaudio.PetaudioWarning, match="fetched again; choose another cache_dir"):
        RangeCache(source / "ranges", 100_000, "scope").put(b"content", "key")
