"""A loader's cached conversion follows every file that it read."""

import json

import pandas as pd
import pytest

import petaudio
from petaudio.storage.files import Storage
from tests.support import wav_bytes, write_tar

pytestmark = pytest.mark.filterwarnings("ignore:.*are left out")
SHORT, LONG = wav_bytes(0.5), wav_bytes(1, seed=1)


def line(**row):
    return json.dumps(row) + "\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            write_tar(folder / name, content)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def load(source, cache, **options):
    return petaudio.make_torch_dataloader(source, petaudio.make_transform_spec("asr"), cache_dir=cache, **options)


def rows(loader):
    return [row for batch in loader for row in zip(batch["audio_lengths"].tolist(), batch["text"], strict=True)]


def conversions(cache):
    return sum(path.is_dir() for path in cache.glob("sources/*"))


MANIFEST = {"m.json": line(audio_filepath="a.wav", text_filepath="a.txt"), "a.wav": SHORT, "a.txt": "old"}
FOLDER = {"a.wav": SHORT, "a.txt": "old"}
KALDI = {"wav.scp": "a a.wav\n", "segments": "u a 0 0.5\n", "text": "u old\n", "a.wav": LONG}
TARRED = {"m.json": line(audio_filepath="a.wav", text="old", shard_id=0), "audio_0.tar": {"a.wav": SHORT}}
SHARD = {"0.tar": {"a.wav": SHORT, "a.txt": "old"}}
GAP = {"m.json": line(audio_filepath="a.wav", text="old") + line(audio_filepath="b.wav", text="new"), "a.wav": SHORT}


@pytest.mark.parametrize(
    ("source", "files", "change", "expected"),
    [("m.json", MANIFEST, {"a.txt": "newer"}, [(8000, "newer")]),
     ("m.json", MANIFEST, {"a.wav": LONG}, [(16000, "old")]),
     ("", FOLDER, {"a.txt": "newer"}, [(8000, "newer")]),
     ("", FOLDER, {"b.wav": LONG, "b.txt": "new"}, [(8000, "old"), (16000, "new")]),
     ("", KALDI, {"segments": "u a 0 0.75\n"}, [(12000, "old")]),
     ("wav.scp", KALDI, {"text": "u newer\n"}, [(8000, "newer")]),
     ("m.json", TARRED, {"audio_0.tar": {"x.txt": "first", "a.wav": LONG}}, [(16000, "old")]),
     ("0.tar", SHARD, {"0.tar": {"a.wav": LONG, "a.txt": "new"}}, [(16000, "new")]),
     ("m.json", GAP, {"b.wav": LONG}, [(8000, "old"), (16000, "new")]),
     ("m.json", GAP, {"wavs/b.wav": LONG}, [(8000, "old"), (16000, "new")])],
)  # fmt: skip
def test_a_change_to_any_file_that_was_read_takes_effect(tmp_path, source, files, change, expected):
    folder, cache = tmp_path / "in", tmp_path / "cache"
    write(folder, files)
    for _ in range(2):
        assert rows(load(folder / source, cache, on_error="skip")) == [(8000, "old")]
    assert conversions(cache) == 1
    write(folder, change)
    for _ in range(2):
        assert rows(load(folder / source, cache, on_error="skip")) == expected
    assert conversions(cache) == 2


def test_the_audio_of_a_table_in_memory_is_followed_too(tmp_path):
    table = pd.DataFrame({"path": [str(tmp_path / "a.wav")], "text": "a"})
    for content, frames in ((SHORT, 8000), (LONG, 16000)):
        write(tmp_path, {"a.wav": content})
        assert rows(load(table, tmp_path / "cache")) == [(frames, "a")]


def test_a_running_loader_keeps_its_own_conversion(tmp_path):
    write(tmp_path, MANIFEST)
    running = load(tmp_path / "m.json", tmp_path / "cache")
    write(tmp_path, {"a.txt": "newer"})
    assert rows(load(tmp_path / "m.json", tmp_path / "cache")) == [(8000, "newer")]
    assert rows(running) == [(8000, "old")]


def test_other_files_and_a_cache_inside_the_source_make_no_difference(tmp_path):
    write(tmp_path, FOLDER)
    for epoch in range(3):
        assert rows(load(tmp_path, tmp_path / "cache")) == [(8000, "old")]
        write(tmp_path, {f"epoch{epoch}.ckpt": "weights"})
    assert conversions(tmp_path / "cache") == 1


@pytest.mark.parametrize("damage", [lambda record: record.unlink(), lambda record: record.write_text("{")])
def test_a_conversion_with_no_sound_record_is_made_again(tmp_path, damage):
    write(tmp_path, MANIFEST)
    load(tmp_path / "m.json", tmp_path / "cache")
    damage(*tmp_path.glob("cache/sources/.*.files"))
    write(tmp_path, {"a.txt": "newer"})
    assert rows(load(tmp_path / "m.json", tmp_path / "cache")) == [(8000, "newer")]


@pytest.mark.parametrize("count", [2, 3], ids=["asked for", "listed"])
def test_audio_in_an_object_store_is_followed(tmp_path, s3, count, monkeypatch):
    monkeypatch.setattr("petaudio.sources.freshness._LISTED_FROM", 3)
    bucket, options = s3
    storage = Storage(options)
    for number in range(count):
        storage.write(f"{bucket}/{number}.wav", wav_bytes(0.01))
    write(tmp_path, {"m.json": "".join(line(audio_filepath=f"{bucket}/{n}.wav", text="a") for n in range(count))})

    def first():
        return rows(load(tmp_path / "m.json", tmp_path / "cache", storage_options=options))[0]

    assert first() == first() == (160, "a") and conversions(tmp_path / "cache") == 1
    storage.write(f"{bucket}/0.wav", LONG)
    assert first() == (16000, "a")
