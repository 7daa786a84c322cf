"""Stores behind fsspec, against a stand-in built on fsspec's own base classes."""

import importlib

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.storage import retries
from petaudio.storage.files import Storage
from tests.support import convert, loaded, wav_bytes, write_tar


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A filesystem for `hub://` and `gs://` over tmp_path. As hf:// it has no cat_file; as gcsfs it keeps listings."""

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            Hub.fetched.append(len(content := (tmp_path / self.path).read_bytes()[start:end]))
            return content

    class Hub(fsspec.AbstractFileSystem):
        protocol, cachable = ("hub", "gs"), False

        def ls(self, path, detail=True, **_):
            if Hub.failures:
                raise Hub.failures.pop()
            if path in self.dircache:
                return self.dircache[path]
            self.dircache[path] = listing = [
                {
                    "name": str(each.relative_to(tmp_path)),
                    "size": each.stat().st_size,
                    "type": "directory" if each.is_dir() else "file",
                }
                for each in (tmp_path / path).iterdir()
            ]
            return listing

        def invalidate_cache(self, path=None):
            self.dircache.clear()

        def _open(self, path, mode="rb", **options):
            return File(self, path, mode, **options)

    Hub.fetched, Hub.failures = [], []
    for scheme in Hub.protocol:
        monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, scheme, Hub)
    (tmp_path / "b/t").mkdir(parents=True)
    return Hub


def test_a_tar_member_is_fetched_without_what_follows_it(store, tmp_path):
    shard = write_tar(tmp_path / "b/s.tar", {f"{number}.wav": wav_bytes(1, number) for number in range(12)})
    dataset = convert("hub://b/s.tar", tmp_path / "out")
    loader = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec([petaudio.steps.LoadAudio()]))
    store.fetched.clear()
    (batch,) = loader
    assert 12 * 32000 <= sum(store.fetched) <= shard.stat().st_size
    assert [audio.tolist() for audio in batch["audio"]] == [row["samples"][:, 0].tolist() for row in loaded(shard)]


@pytest.mark.parametrize("scheme", ["gs", "hub"])
def test_files_added_or_changed_after_a_listing_are_seen(store, tmp_path, scheme):
    def rows(path):
        return len(petaudio.open_dataset(f"{scheme}://b/{path}", storage_options={"token": "anon"}))

    pq.write_table(pa.table({"id": [1]}), tmp_path / "b/t/jan.parquet")
    assert rows("t") == 1
    pq.write_table(pa.table({"id": [2, 3]}), tmp_path / "b/t/feb.parquet")
    assert rows("t/feb.parquet") == 2
    pq.write_table(pa.table({"id": range(500)}), tmp_path / "b/t/jan.parquet")
    assert rows("t") == 502


def test_gcs_keeps_no_listing_even_within_one_job(store, tmp_path):
    storage = Storage({"token": "anon"})
    assert storage.list("gs://b/t") == []
    (tmp_path / "b/t/new").touch()
    assert storage.is_file("gs://b/t/new")


def test_a_listing_that_fails_is_retried_and_is_never_taken_for_an_empty_folder(store, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
    (tmp_path / "b/t/a").touch()
    store.failures += [ConnectionError("connection reset")] * 2
    assert [entry.name for entry in Storage().list("hub://b/t")] == ["a"]
    store.failures += [PermissionError("no access")] * 9
    with pytest.raises(petaudio.PetaudioError, match="cannot list hub://b/t: no access; give credentials"):
        Storage().list("hub://b/t")
    assert len(store.failures) == 8
