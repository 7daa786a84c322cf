"""Deleting, restoring and compacting, and what every edit does to a dataset's versions."""

import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import soundfile

import petaudio
from petaudio.dataset.dataset import stored_of
from tests.conversion.editing.support import RATE, column, contents, corpus, delivery, require_sound, samples, text
from tests.support import convert, numbered

EDITS = {
    "update": lambda dataset, **given: dataset.update(pd.DataFrame({"uid": [2], "text": "two"}), on="uid", **given),
    "delete": lambda dataset, **given: dataset.delete([("speaker", "=", 1)], **given),
    "restore": lambda dataset, **given: dataset.restore(2, **given),
    "compact": lambda dataset, **given: dataset.compact(**given),
}


@pytest.mark.parametrize(
    ("filters", "gone"),
    [
        ([("speaker", "=", 1)], lambda row, uid: uid % 4 == 1),
        ([[("uid", "<", 8)], [("uid", "=", 23)]], lambda row, uid: uid < 8 or uid == 23),
        (pc.field("text") == text(5), lambda row, uid: uid == 5),
        (("audio_seconds", ">", 0.07), lambda row, uid: uid > 16),
        (("row_index", "in", [0, 17]), lambda row, uid: row in (0, 17)),
    ],
    ids=["speaker", "a whole file", "expression", "seconds", "row_index"],
)
@pytest.mark.spark_once
def test_delete_keeps_the_other_rows_in_order_with_their_figures(tmp_path, engine, filters, gone):
    before = corpus(tmp_path)
    after = before.delete(filters, engine=engine)
    uids = [uid for row, uid in enumerate(column(before, "uid")) if not gone(row, uid)]
    assert column(after, "uid") == pd.read_parquet(tmp_path / "out").uid.tolist() == uids
    audio = stored_of(after).index.audio
    assert audio.seconds == pytest.approx(sum(len(samples(uid)) for uid in uids) / RATE)
    assert uids[audio.longest_row] == max(uids) and sum(each.clips for each in audio.bins) == len(uids)
    require_sound(after)


def test_delete_writes_no_audio_and_only_files_with_matching_rows(tmp_path):
    before = corpus(tmp_path)
    old = set(contents(tmp_path / "out").values())
    before.delete(("uid", "=", 9), engine="local")
    new = [name for name, content in contents(tmp_path / "out").items() if content not in old]
    assert [name.rpartition(".")[2] for name in new if not name.endswith(".json")] == ["parquet"]


def test_a_null_does_not_pass_a_filter_and_so_stays(tmp_path):
    dataset = numbered(tmp_path, 3, score=[0.1, None, 0.9]).delete(("score", "!=", 0.9), engine="local")
    assert column(dataset, "id") == [1, 2]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (("id", "=", 9), "matches none of the 3 rows"),
        ([], "says nothing"),
        (None, "says nothing"),
        (("ids", "=", 1), "did you mean 'id'"),
        (("id", "=", "1"), "does not fit"),
        ("id = 1", "not understood"),
    ],
)
def test_filters_that_are_bad_or_match_nothing_are_refused(tmp_path, filters, message):
    dataset, before = numbered(tmp_path, 3), contents(tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=message):
        dataset.delete(filters, engine="local")
    assert contents(tmp_path) == before


def test_a_dataset_can_lose_all_its_rows_and_grow_again(tmp_path):
    empty = corpus(tmp_path).delete(("uid", ">=", 0), engine="local").compact(engine="local")
    assert len(empty) == len(pd.read_parquet(tmp_path / "out")) == 0 and not list(tmp_path.rglob("*.tar"))
    grown = convert(delivery(tmp_path, range(30, 33)), tmp_path / "out", append=True)
    grown = grown.update(pd.DataFrame({"uid": [31], "n": 1}), on="uid", engine="local").compact(engine="local")
    assert sorted(column(grown, "uid")) == [30, 31, 32] and len(grown.file_urls) == 1
    require_sound(grown)


@pytest.mark.spark_once
def test_every_version_opens_until_compact(tmp_path, engine):
    dataset, seen = corpus(tmp_path), {}
    for edit in (
        lambda dataset: dataset.update(
            pd.DataFrame({"uid": [2], "text": "two", "score": 1.0}), on="uid", engine=engine
        ),
        lambda dataset: dataset.delete(("speaker", "=", 1), engine=engine),
        lambda dataset: convert(delivery(tmp_path, range(24, 28)), tmp_path / "out", append=True),
        lambda dataset: dataset.restore(3, engine=engine),
        lambda dataset: dataset.restore(6, engine=engine),
    ):
        seen[dataset.version] = dataset.to_pandas(), dataset.fingerprint
        dataset = edit(dataset)
        assert pd.read_parquet(tmp_path / "out").uid.tolist() == column(dataset, "uid")
    seen |= {8: seen[6]}
    pd.testing.assert_frame_equal(seen[7][0], seen[3][0])
    assert seen[7][1] == seen[3][1]
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    for version, (rows, fingerprint) in seen.items():
        past = petaudio.open_dataset(moved, version=version)
        pd.testing.assert_frame_equal(past.to_pandas(), rows)
        assert past.fingerprint == fingerprint
        require_sound(past)
    compacted = petaudio.open_dataset(moved).compact(engine=engine)
    pd.testing.assert_frame_equal(compacted.to_pandas(), seen[8][0])
    assert (compacted.version, len(compacted.file_urls)) == (9, 1)
    require_sound(compacted)
    for refused in (lambda: petaudio.open_dataset(moved, version=8), lambda: compacted.restore(3, engine=engine)):
        with pytest.raises(petaudio.PetaudioError, match="it has only version 9"):
            refused()


def test_a_running_loader_keeps_its_version_through_edits(tmp_path):
    dataset = corpus(tmp_path)
    uids, spec = column(dataset, "uid"), petaudio.make_transform_spec("asr", keep=["uid"])
    with petaudio.make_torch_dataloader(dataset, spec, batch_size=4) as loader:
        EDITS["delete"](EDITS["update"](dataset, engine="local"), engine="local")
        assert [uid for batch in loader for uid in batch["uid"].tolist()] == uids


def test_rows_that_a_restore_dropped_can_be_appended_again(tmp_path):
    corpus(tmp_path).restore(2, engine="local")
    assert len(convert(delivery(tmp_path, range(16, 24)), tmp_path / "out", append=True)) == 24


@pytest.mark.parametrize("version", [0, 9, -1, "2", 1.5, True])
def test_restoring_what_is_no_version_is_refused(tmp_path, version):
    with pytest.raises(petaudio.PetaudioError, match="version"):
        numbered(tmp_path, 3).restore(version, engine="local")


def everything_in(folder):
    """All the bytes of a folder, its files' names, and the values that its Parquet files hold compressed."""
    found = []
    for name, content in contents(folder).items():
        found += [name.encode(), content]
        if content.startswith(b"PAR1"):
            found.append(repr(pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()).encode())
    return b"\0".join(found)


def test_nothing_of_deleted_rows_is_left_after_compact(tmp_path, engine):
    dataset, out = corpus(tmp_path), tmp_path / "out"
    bad = delivery(tmp_path, [24, 25, 26]).assign(text=[text(1), text(25), text(26)])
    bad.loc[0, "path"] = str(tmp_path / "audio/1.wav.lost")
    with pytest.raises(petaudio.PetaudioError, match="rejected"):
        convert(bad, out, append=True, max_error_rate=0)
    dataset = convert(bad, out, append=True)
    dataset = dataset.update(pd.DataFrame({"uid": [5], "text": text(105)}), on="uid", engine=engine)
    dataset = dataset.delete(("speaker", "=", 1), engine=engine)
    convert(delivery(tmp_path, [28]), out, append=True)
    gone = [1, 5, 9, 13, 17, 21, 25]
    traces = [text(105).encode()]
    for uid in gone:
        traces += [text(uid).encode(), samples(uid)[100:132].tobytes(), f"audio/{uid}.wav".encode()]
    before = everything_in(out)
    assert all(trace in before for trace in traces)
    dataset = petaudio.open_dataset(out).compact(engine=engine)
    after = everything_in(out)
    assert not [trace for trace in traces if trace in after]
    assert sorted(column(dataset, "uid")) == sorted({*range(24), 26, 28} - {*gone})
    assert dataset.rejects()[["row", "kind"]].values.tolist() == [[0, "missing audio"]]
    members = 0
    for path in out.rglob("*.tar"):
        with tarfile.open(path) as tar:
            members += len(tar.getnames())
    assert members == len(dataset)
    require_sound(dataset)


def test_compact_keeps_whole_tars_the_rejects_and_files_that_are_not_its_own(tmp_path):
    corpus(tmp_path)
    for uid in (30, 40):
        rows = delivery(tmp_path, [uid, uid + 1])
        dataset = convert(rows.assign(path=[rows.path[0], "lost.wav"]), tmp_path / "out", append=True)
    rejects, tars = dataset.rejects(), set(tmp_path.rglob("*.tar"))
    own = [tmp_path / "out/_notes.txt", next(iter(tars)).with_name("mine.tar")]
    for path in own:
        path.write_text("mine")
    dataset = dataset.delete(("uid", "=", 3), engine="local").restore(5, engine="local").compact(engine="local")
    pd.testing.assert_frame_equal(dataset.rejects(), rejects)
    assert set(tmp_path.rglob("*.tar")) == {*tars, own[1]} and own[0].exists()
    dataset.delete(("uid", "=", 3), engine="local").compact(engine="local")
    assert len(tars - set(tmp_path.rglob("*.tar"))) == 1


def test_compact_erases_the_clips_of_every_audio_column(tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.conversion.editing.copying._STEP_BYTES", 5000)
    rows = delivery(tmp_path, range(8)).assign(clean=delivery(tmp_path, range(50, 58)).path)
    dataset = convert(rows, tmp_path / "out", audio_column=["path", "clean"], embed_audio=True)
    dataset = dataset.delete(("uid", "=", 2), engine="local").compact(engine="local")
    left = everything_in(tmp_path / "out")
    assert [uid for uid in [*range(8), *range(50, 58)] if samples(uid).tobytes() not in left] == [2, 52]
    for row in (dataset[number] for number in range(7)):
        assert np.array_equal(row["clean_audio"] * 32768, samples(50 + row["uid"]))
    require_sound(dataset)


def test_compact_refuses_to_give_damaged_audio_a_new_checksum(tmp_path):
    dataset = corpus(tmp_path).delete(("speaker", "=", 1), engine="local")
    for path in tmp_path.rglob("*.tar"):
        path.write_bytes(path.read_bytes().replace(samples(10)[200:210].tobytes(), bytes(20)))
    with pytest.raises(petaudio.PetaudioError, match="is damaged"):
        dataset.compact(engine="local")
    assert petaudio.open_dataset(tmp_path / "out").version == 4


def test_audio_that_rows_only_name_is_left_alone(tmp_path):
    dataset = corpus(tmp_path, embed_audio=False).delete(("speaker", "=", 1), engine="local").compact(engine="local")
    assert len(list((tmp_path / "audio").iterdir())) == 24 and len(dataset) == 18
    require_sound(dataset)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_keeps_the_datasets_settings(tmp_path, edit):
    before = corpus(tmp_path, transcode={"sample_rate": 4000, "format": "flac"}, windows={"seconds": 0.04})
    after = EDITS[edit](before, engine="local")
    for name in ("plan", "form", "source"):
        assert json.dumps(getattr(stored_of(after).index, name)) == json.dumps(getattr(stored_of(before).index, name))
    assert max(rows for part in stored_of(after).index.parts for rows in part.group_rows) == 3
    added = convert(delivery(tmp_path, [40]), tmp_path / "out", append=True).to_pandas().query("uid == 40")
    infos = [soundfile.info(pa.BufferReader(clip)) for clip in added.audio_encoded]
    assert len(infos) == 3 and {(info.format, info.samplerate) for info in infos} == {("FLAC", 4000)}


@pytest.mark.parametrize("edit", EDITS)
def test_only_the_newest_version_of_a_whole_dataset_takes_an_edit(tmp_path, edit):
    stale, out = corpus(tmp_path), tmp_path / "out"
    newest = convert(delivery(tmp_path, [30]), out, append=True)
    before = contents(out)
    for dataset, message in (
        (stale, "version 4"),
        (petaudio.open_dataset(out, version=2), "version 4"),
        (newest.split({"a": 0.5, "b": 0.5})["a"], "takes a whole dataset"),
        (petaudio.open_dataset(newest.file_urls), "takes one dataset that petaudio.convert wrote"),
    ):
        with pytest.raises(petaudio.PetaudioError, match=message):
            EDITS[edit](dataset, engine="local")
    assert contents(out) == before


@pytest.mark.parametrize(
    "engine", ["local", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])], indirect=True
)
def test_edits_work_in_an_object_store(tmp_path, s3, engine):
    url, options = f"{s3[0]}/out", s3[1]
    dataset = corpus(tmp_path, url, storage_options=options)
    for edit in ("update", "delete"):
        dataset = EDITS[edit](dataset, engine=engine)
    require_sound(petaudio.open_dataset(url, version=3, storage_options=options))
    dataset = dataset.restore(4, engine=engine).delete(("speaker", "=", 3), engine=engine).compact(engine=engine)
    rows = petaudio.open_dataset(url, storage_options=options).to_pandas(["uid", "text"])
    assert dict(rows.values) == {uid: "two" if uid == 2 else text(uid) for uid in range(24) if uid % 4 != 3}
    require_sound(dataset)
    storage = stored_of(dataset).storage
    left = b"".join(storage.read(f"{url}/{entry.name}") for entry in storage.list(url, recursive=True))
    assert [uid for uid in range(24) if samples(uid).tobytes() not in left] == list(range(3, 24, 4))


def test_compact_keeps_apart_the_clips_that_were_shuffled_together(tmp_path):
    """A loader takes neighbouring clips together only where a conversion has shuffled them."""
    corpus(tmp_path)
    before = convert(delivery(tmp_path, range(24, 28)), tmp_path / "out", append=True, shuffle=False)
    after = before.delete(("speaker", "=", 1), engine="local").compact(engine="local")
    old, new = ([(tar.shuffle, tar.clips) for tar in stored_of(each).index.tars] for each in (before, after))
    assert new == [(shuffle, clips * 3 // 4) for shuffle, clips in old] and len(set(new)) == 4


def test_the_sizes_of_columns_follow_the_edits(tmp_path):
    dataset = corpus(tmp_path).update(pd.DataFrame({"uid": [2], "text": "x" * 5000}), on="uid", engine="local")
    dataset = dataset.delete(("uid", ">", 17), engine="local")
    sizes = stored_of(dataset).index.column_bytes
    assert sizes["audio_encoded"] == sum(map(len, dataset.to_pandas().audio_encoded))
    assert sizes["text"] == pytest.approx(5000 + 18 * 28, rel=0.02)
