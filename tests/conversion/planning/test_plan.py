import json

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio import TransformSpec, make_transform_spec
from petaudio.dataset.columns import is_bookkeeping
from petaudio.steps import Filter, LoadAudio
from tests.support import convert, group_rows, paths, plan, rows_of, write_lines, write_noise

NSYNTH_ROW = 4 * 513 * 251 * 4


def test_the_plan_follows_from_the_measured_row(notes):
    result = plan(notes, make_transform_spec("nsynth"), memory_budget="1GiB", workers_count=4, batch_size=64)
    assert NSYNTH_ROW < result.row_bytes < NSYNTH_ROW + 200
    assert 0.8 * 2**30 < (4 * 64 + 23 * result.rows_per_group) * result.row_bytes <= 2**30
    assert f"rows per group {result.rows_per_group} (" in " ".join(str(result).split())
    assert json.loads(json.dumps(result.to_dict()))["rows_per_group"] == result.rows_per_group


def test_petaudios_loader_gets_one_group_to_a_budget_and_is_the_fallback(notes):
    spec = make_transform_spec("nsynth")
    assert plan(notes, spec, reader="petaudio").rows_per_group == 2**30 // NSYNTH_ROW
    with pytest.warns(petaudio.PetaudioWarning, match="Petastorm cannot read"):
        fallback = plan(notes, spec, memory_budget="300MiB")
    assert (fallback.reader, fallback.rows_per_group) == ("petaudio", 300 * 2**20 // NSYNTH_ROW)


def test_a_users_function_is_measured_with_its_scratch_on_a_bounded_sample():
    seen = []

    def func(frame):
        seen.extend(frame["id"])
        return {"x": [np.ones(2**20)[:1000].copy() for _ in frame["id"]]}

    figures = plan(pa.table({"id": range(100_000)}), TransformSpec(func)).to_dict()
    assert figures["row_bytes"] == 8000 and 7.9 * 2**20 < figures["scratch_bytes"] < 9 * 2**20
    assert len(seen) < 30 and min(seen) == 0 and max(seen) == 99_999


def test_long_clips_get_fewer_rows_to_a_group(tmp_path):
    write_noise(tmp_path / "1.wav", 1), write_noise(tmp_path / "10.wav", 10)
    source = write_lines(tmp_path / "in.json", [{"clip": f"{seconds}.wav"} for seconds in [1] * 60 + [10] * 20])
    dataset = convert(
        source, tmp_path / "out", make_transform_spec([LoadAudio()], keep=[]), reader="petaudio", memory_budget="2MB"
    )
    groups = group_rows(paths(dataset))
    frames = np.add.reduceat([row["audio_frames"] for row in rows_of(dataset)], np.cumsum([0, *groups[:-1]]))
    assert sum(groups) == 80 and groups[0] == 9 and groups[-2] == 3 and 4 * frames.max() <= 2_000_000


def test_the_clip_declared_longest_is_measured(tmp_path):
    write_noise(tmp_path / "1.wav", 1), write_noise(tmp_path / "30.wav", 30)
    rows = [{"clip": f"{30 if n == 501 else 1}.wav", "duration": 30.0 if n == 501 else 1.0} for n in range(2000)]
    for source in (write_lines(tmp_path / "in.json", rows), pa.Table.from_pylist(rows)):
        figures = plan(source, make_transform_spec([LoadAudio()], keep=[]), audio_root=tmp_path).to_dict()
        assert figures["largest_bytes"] == pytest.approx(30 * 16000 * 4, abs=2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (TransformSpec(lambda frame: 1 / 0), "every sampled row.*table row 0: ZeroDivisionError"),
        (make_transform_spec([Filter(lambda row: False)]), "dropped all 9 sampled rows"),
    ],
)
def test_a_transform_that_gives_nothing_cannot_be_sized(spec, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        plan(pa.table({"id": range(9)}), spec)


def test_sparks_own_writer_cuts_the_planned_groups(spark, notes, tmp_path):
    result = plan(notes, make_transform_spec("nsynth"))
    spark.range(0, 5 * result.rows_per_group + 1, 1, 1).write.options(**result.spark_options).parquet(f"{tmp_path}/out")
    assert group_rows((tmp_path / "out").glob("*.parquet")) == [result.rows_per_group] * 5 + [1]


def test_stored_audio_and_bookkeeping_take_no_room_in_a_group(tmp_path):
    table = pa.table({"path": [str(write_noise(tmp_path / "a.wav", 200))] * 2})
    loose, stored = (plan(table, embed_audio=embed).to_dict() for embed in (False, True))
    assert stored["row_bytes"] == loose["row_bytes"] < 1000 and stored["reader"] == "petastorm"
    assert not any(map(is_bookkeeping, stored["field_bytes"]))
    assert stored["rows_per_group"] > 1000
    assert stored["spark_options"]["parquet.page.size.row.check.max"] == "1"
