import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from tests.support import convert, group_rows, paths, rows_of, write_lines

SPEC = petaudio.make_transform_spec("nsynth")


@pytest.fixture
def faulty(notes, tmp_path):
    """Line 3 has no audio, 5 has a web page for audio, 7 is cut short, 9 has no pitch and 11 a word for one."""
    shutil.copytree(notes.parent / "audio", tmp_path / "audio")
    rows = list(json.loads(notes.read_text()).values())
    (tmp_path / "audio" / f"{rows[2]['note_str']}.wav").unlink()
    (tmp_path / "audio" / f"{rows[4]['note_str']}.wav").write_text("<html>")
    rows[6] = json.dumps(rows[6])[:50]
    del rows[8]["pitch"]
    rows[10]["pitch"] = "high"
    return write_lines(tmp_path / "in.json", rows)


def test_each_row_ends_in_the_dataset_or_in_the_rejects(faulty, tmp_path, engine):
    convert(faulty, tmp_path / "out", SPEC, engine=engine, max_error_rate=0.2, rows_per_group=7)
    dataset = petaudio.open_dataset(tmp_path / "out")
    assert [row["note"] for row in rows_of(dataset)] == [n for n in range(40) if n not in (2, 4, 6, 8, 10)]
    assert group_rows(paths(dataset)) == [7] * 5
    rejects = dataset.rejects()
    assert list(rejects["line"]) == [3, 5, 7, 9, 11] and set(rejects["source"]) == {str(faulty)}
    assert list(rejects["kind"]) == ["missing audio", "undecodable audio", "malformed", "missing value", "malformed"]
    causes = ["not found (tried", "cannot be decoded", "not valid JSON", "pitch is missing", "pitch is 'high'"]
    assert all(cause in reason for cause, reason in zip(causes, rejects["reason"], strict=True))
    assert json.loads(rejects["record"][0])["note"] == 2


def test_too_many_rejects_commit_nothing_and_are_left_to_be_read(faulty, tmp_path, engine):
    with pytest.raises(
        petaudio.PetaudioError, match=r"(?s)5 of the 40 .*max_error_rate=0\.02 allows 3.*in\.json line 3"
    ) as failed:
        convert(faulty, tmp_path / "out", SPEC, engine=engine)
    (kept,) = filter(Path.is_file, (tmp_path / "out").rglob("*"))
    assert str(kept) == failed.value.rejects_url and str(kept) in str(failed.value)
    assert pd.read_parquet(kept)["line"].tolist() == [3, 5, 7, 9, 11]
    convert(faulty, tmp_path / "out", SPEC, max_error_rate=None)
    assert not kept.exists()


def test_raise_stops_at_the_first_bad_row_of_all_splits(tmp_path, engine):
    source = write_lines(tmp_path / "in.json", ["{" if n in (1020, 1030, 2100) else {"id": n} for n in range(3000)])
    with pytest.raises(petaudio.PetaudioError, match=r"in\.json line 1021: not valid JSON"):
        convert(source, tmp_path / "out", engine=engine, on_error="raise", rows_per_group=8)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("options", [{"transform_spec": SPEC}, {}])
def test_a_wrong_audio_root_fails_early_with_the_paths_tried(tmp_path, monkeypatch, options):
    from petaudio.clips.locator import Locator

    looked_for, find = [], Locator.find
    monkeypatch.setattr(Locator, "find", lambda *given: looked_for.append(given) or find(*given))
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    table = pa.table({"note_str": [f"n{n}" for n in range(50_000)], "pitch": [60] * 50_000, "velocity": [1] * 50_000})
    with pytest.raises(petaudio.PetaudioError, match=r"tried .*/wrong/n0\.wav, .*/wrong/n0\.flac.*correct audio_root"):
        convert(table, tmp_path / "out", audio_root=tmp_path / "wrong", **options)
    assert len(looked_for) < 10_000


def test_real_notes_without_audio_are_rejected_by_key(data, tmp_path):
    source = data / "nsynth/examples_50_with_30_missing_audio.json"
    with pytest.raises(petaudio.PetaudioError, match="30 of the 50"):
        convert(source, tmp_path, SPEC)
    dataset = convert(source, tmp_path, SPEC, max_error_rate=None)
    absent = [name for name in json.loads(source.read_text()) if not (data / f"nsynth/audio/{name}.wav").exists()]
    rejects, lines = dataset.rejects(), source.read_text().splitlines()
    assert len(dataset) == 20 and list(rejects["key"]) == absent
    assert all(key in lines[line - 1] for key, line in zip(rejects["key"], rejects["line"], strict=True))
