import os

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio.conversion.run import Run
from petaudio.conversion.task import WriteTask
from petaudio.sources.preparation import Preparation
from petaudio.storage.files import Storage
from tests.support import convert, paths, rows_of, staged_parts, upload, wav_bytes, write_lines, write_noise, write_tar

ROWS = 2100  # Three tasks.


@pytest.fixture
def manifest(tmp_path):
    """Only the last task has `last.wav`. Row 5 is malformed, and the audio of row 6 is missing."""
    for seed, name in enumerate(("a", "last")):
        write_noise(tmp_path / f"in/{name}.wav", 0.01, seed=seed)
    rows = [{"id": n, "audio_filepath": "last.wav" if n == ROWS - 1 else "a.wav"} for n in range(ROWS)]
    rows[5:7] = ["{", {"id": 6, "audio_filepath": "late.wav"}]
    return write_lines(tmp_path / "in/m.json", rows)


def interrupt(source, output, at=(Run, "commit"), **options):
    def stop(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*at, stop)
        convert(source, output, **{"rows_per_group": 8} | options)
    with pytest.raises(petaudio.PetaudioError, match="has not finished"):
        petaudio.open_dataset(output, storage_options=options.get("storage_options"))


def finish(source, output, **options):
    """Convert again, compare with a fresh conversion, and say for each part whether it was there before."""
    before, options = set(map(str, staged_parts(output))), {"rows_per_group": 8} | options
    dataset, fresh = (convert(source, folder, **options) for folder in (output, output.with_name("new")))
    assert rows_of(dataset) == rows_of(fresh) and dataset.rejects().equals(fresh.rejects())
    assert str(dataset).splitlines()[1:] == str(fresh).splitlines()[1:]
    assert sorted(map(str, output.glob("*.parquet"))) == paths(dataset)
    assert len(list(output.glob("__*/*"))) == len(list(output.with_name("new").glob("__*/*")))
    assert not list(output.glob("_petaudio/*/*"))
    return [path in before for path in paths(dataset)]


def test_finished_parts_are_kept(manifest, tmp_path, engine, capsys):
    interrupt(manifest, tmp_path / "out", engine=engine)
    assert finish(manifest, tmp_path / "out", engine=engine, progress=True) == [True] * 3
    assert capsys.readouterr().out.count(f"did on {ROWS:,} rows") == 1
    convert(pa.table({"id": [0]}), tmp_path / "out", overwrite=True)
    assert len([path for path in (tmp_path / "out").rglob("*") if path.is_file()]) == 3


def test_work_adds_up_over_interruptions_and_its_audio_is_not_read_again(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    write, probe, probed = WriteTask._write, Preparation.apply, []
    for stop in (1, 2):
        monkeypatch.setattr(
            WriteTask, "_write", lambda task, n, *rest, stop=stop: write(task, n, *rest) if n < stop else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            convert(manifest, tmp_path / "out", rows_per_group=8)
    monkeypatch.setattr(WriteTask, "_write", write)
    monkeypatch.setattr(Preparation, "apply", lambda *given: probed.append(len(given[1].places)) or probe(*given))
    assert finish(manifest, tmp_path / "out") == [True, True, False]
    assert sum(probed) < ROWS + 400  # The fresh conversion, two samples and the last task.


def spoil_last_part(folder):
    with max((folder / "../out").glob("__staged/*")).open("r+b") as file:
        file.seek(100)
        file.write(b"spoilt")


def edit_last_row_unseen(folder):
    status = (path := folder / "m.json").stat()
    path.write_text(path.read_text().replace(f'"id": {ROWS - 1}', '"id": 9999'))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "a row": (edit_last_row_unseen, {}, [True, True, False]),
    "a clip": (lambda folder: write_noise(folder / "last.wav", 0.01, seed=9), {}, [True, True, False]),
    "a clip restored": (lambda folder: write_noise(folder / "late.wav", 0.01), {}, [False, True, True]),
    "a part": (spoil_last_part, {}, [True, True, False]),
    "a receipt": (lambda folder: min(folder.glob("../out/*/*/done/*")).write_text('{"ev'), {}, [False, True, True]),
    "groups": (str, {"rows_per_group": 16}, [False] * 3),
    "audio": (str, {"audio_column": False}, [False] * 3),
    "embedding": (str, {"embed_audio": True, "shuffle": False}, [False] * 3),
    "limit": (str, {"limit": 1000}, [False]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_a_change_touches_is_written_again(manifest, tmp_path, name):
    change, options, kept = CHANGES[name]
    interrupt(manifest, tmp_path / "out")
    change(manifest.parent)
    assert finish(manifest, tmp_path / "out", **options) == kept


@pytest.mark.parametrize("seed", [0, 1])
def test_a_shuffle_is_kept_only_with_its_seed(tmp_path, seed):
    table = pa.table({"id": np.arange(ROWS)})
    interrupt(table, tmp_path / "out", shuffle=True)
    assert set(finish(table, tmp_path / "out", shuffle=True, seed=seed)) == {seed == 0}


def test_a_planned_conversion_of_shards_is_kept(tmp_path):
    shard = write_tar(tmp_path / "s.tar", {f"{n}.wav": wav_bytes(0.1 * n, n) for n in range(1, 5)})
    spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio()])
    options = {"transform_spec": spec, "rows_per_group": None, "embed_audio": True}
    interrupt(shard, tmp_path / "out", **options)
    assert finish(shard, tmp_path / "out", **options) == [True]


def test_a_dataframes_parts_are_kept_if_their_rows_are_the_same(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.sources.tasks._TASK_ROWS", (104, 104))
    frame = spark.range(0, 300, numPartitions=3)
    interrupt(frame, tmp_path / "out", engine="spark")
    changed = frame.selectExpr("if(id = 150, -1, id) AS id")
    assert finish(changed, tmp_path / "out", engine="spark") == [True, False, True]


@pytest.mark.parametrize("changed", [False, True])
def test_in_a_store_a_clip_is_known_by_its_version(s3, tmp_path, changed):
    (bucket, options), storage = s3, Storage(s3[1])
    write_noise(tmp_path / "in/a.wav", 0.05)
    source, given = upload(tmp_path / "in", f"{bucket}/in", options), {"storage_options": options, "rows_per_group": 8}
    interrupt(source, f"{bucket}/out", **given)
    (before,) = storage.list(f"{bucket}/out/__staged")
    storage.write(f"{source}/a.wav", wav_bytes(seed=int(changed)))
    convert(source, f"{bucket}/out", **given)
    (after,) = storage.list(f"{bucket}/out")
    assert (after.name == before.name.replace(".rows", ".parquet")) != changed
