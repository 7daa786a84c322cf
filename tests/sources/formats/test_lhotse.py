"""Lhotse's channels, custom keys, supervisions and alignments."""

import pytest

import petaudio
from tests.sources.formats.test_manifests import cut, recording, supervision
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import rows_of, write_tar

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
STEREO = recording("a.wav", sources=[{"type": "file", "channels": [0, 1], "source": "a.wav"}])


@pytest.mark.parametrize(
    "files",
    [
        {"cuts.jsonl": [cut("a.wav", 0.5, 1.25, "one") | {"channel": 1, "recording": STEREO}]},
        {"supervisions.jsonl": [supervision("a.wav", 0.5, 1.25, "one") | {"channel": 1}], "recordings.jsonl": [STEREO]},
    ],
)
def test_a_row_of_one_channel_has_only_that(tmp_path, files):
    folder = write(tmp_path / "in", {"a.wav": (2, 2)} | files)
    assert_audio(converted(folder / next(iter(files)), tmp_path), folder, [("a.wav", 0.5, 1.25, 1)])


@pytest.mark.parametrize(
    "key", ["text", "normalized_text", "path", "audio_filepath", "start", "end", "offset", "channel"]
)
def test_a_custom_key_never_decides_the_text_or_the_audio(tmp_path, key):
    value = 1 if key in ("start", "end", "offset", "channel") else "b.wav"
    rows = [cut("a.wav", 0.5, 1.25, "one") | {"custom": {key: value, "mood": "sad"}}]
    folder = write(tmp_path / "in", {"a.wav": 2, "b.wav": 2, "cuts.jsonl": rows})
    dataset = converted(folder / "cuts.jsonl", tmp_path)
    assert_audio(dataset, folder, [("a.wav", 0.5, 1.25)])
    assert texts(dataset) == ["one"] and column(dataset, f"custom_{key}") == [value]
    assert column(dataset, "mood") == ["sad"]


def two_turns():
    first = supervision("a.wav", 0.25, 0.5, "one") | {"speaker": "anna", "alignment": {"word": [["one", 0.75, 0.25]]}}
    second = supervision("a.wav", 0.5, 1, "two") | {"speaker": "bert"}
    return cut("a.wav", 0.5, 1.5, "c") | {"supervisions": [second, first]}


def times(row):
    return [tuple(each.values()) for each in (*row["supervisions"], *row["word_alignment"])]


def test_supervisions_and_alignments_count_from_the_start_of_the_file(tmp_path):
    folder = write(tmp_path / "in", {"a.wav": 2, "cuts.jsonl": [two_turns()]})
    (row,) = rows_of(converted(folder / "cuts.jsonl", tmp_path))
    assert row["text"] == "one two"
    assert times(row) == [(0.75, 1, "one", "anna"), (1, 1.5, "two", "bert"), (0.75, 1, "one")]


@pytest.mark.parametrize("number", ["", ".000000"])
def test_shar_has_its_cuts_text_and_times_with_or_without_shards(tmp_path, number):
    folder = write(tmp_path / "in", {f"cuts{number}.jsonl.gz": [two_turns()]})
    write_tar(folder / f"recording{number}.tar", {"c.flac": (write(tmp_path, {"c.flac": 1}) / "c.flac").read_bytes()})
    dataset = converted(folder, tmp_path)
    assert_audio(dataset, tmp_path, ["c.flac"])
    assert times(rows_of(dataset)[0]) == [(0.25, 0.5, "one", "anna"), (0.5, 1, "two", "bert"), (0.25, 0.5, "one")]


def test_a_cut_of_an_unknown_type_is_not_read_as_a_plain_record(tmp_path):
    folder = write(tmp_path / "in", {"a.wav": 2, "cuts.jsonl": [cut("a.wav", 0.5, 1, "one") | {"type": "NewCut"}]})
    with pytest.raises(petaudio.PetaudioError, match="it is a NewCut"):
        converted(folder / "cuts.jsonl", tmp_path)
