import pytest

import petaudio
from petaudio import PetaudioError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand
from tests.support import convert


def test_file_urls_keep_their_odd_characters(tmp_path):
    (path := tmp_path / "C# 100%25 ?.json").touch()
    for url in (path, f"file://{path}", f"file:{path}", path.as_uri()):
        assert urls.normalize(url) == str(path)


def test_patterns_expand_in_order_and_a_real_name_is_no_pattern(tmp_path):
    for name in ("a9", "a10", "b[1]", "b1"):
        (tmp_path / name).touch()
    for pattern, names in {"a{9..10}": ["a9", "a10"], "a*": ["a10", "a9"], "b[1]": ["b[1]"]}.items():
        assert expand([f"{tmp_path}/{pattern}"], Storage()) == [str(tmp_path / name) for name in names]
    with pytest.raises(PetaudioError, match="a11 not found"):
        expand([f"{tmp_path}/a{{9..11}}"], Storage())


def test_a_dataset_can_be_written_to_replaced_on_and_read_from_s3(s3, notes):
    bucket, options = s3
    Storage(options).write(f"{bucket}/in #1.json", notes.read_bytes())
    for _ in range(2):
        convert(
            f"{bucket}/in #1.json", f"{bucket}/out", audio_root=notes.parent, storage_options=options, overwrite=True
        )
    dataset = petaudio.open_dataset(f"{bucket}/out", storage_options=options)
    assert next(iter(petaudio.make_torch_dataloader(dataset)))["note"].tolist() == list(range(32))
    assert len(Storage(options).list(f"{bucket}/out", recursive=True)) == 3


def test_other_schemes_go_through_fsspec(notes):
    convert(notes, "memory://petaudio-test/out")
    assert len(petaudio.open_dataset("memory://petaudio-test/out")) == 40


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://key:hunter2@bucket/x", None, "storage_options"),
        ("s3://b/x", {"sekret": "hunter2"}, "'secret'"),
        ("nope://x", None, "fsspec"),
    ],
)
def test_a_store_that_cannot_be_opened_is_explained_without_its_secrets(url, options, message):
    with pytest.raises(PetaudioError, match=message) as raised:
        petaudio.open_dataset(url, storage_options=options)
    assert "hunter2" not in str(raised.value)
