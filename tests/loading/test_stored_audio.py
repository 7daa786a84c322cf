"""Stored audio in a loader: which columns a spec gets, and what is read for them, on a disk and from a store."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from benchmarks.memory import smallest_budget
from benchmarks.stored import bytes_read_here, read_ratios, write_clips
from petaudio import steps
from petaudio.base.units import MIB
from petaudio.dataset.columns import is_bookkeeping
from tests.loading.support import on_ranks
from tests.support import REPOSITORY, convert, flat, samples_of, upload, write_noise

pytestmark = pytest.mark.filterwarnings("ignore:.*longer than max_batch_seconds")
AUDIO = petaudio.make_transform_spec([steps.LoadAudio()], keep=["id"])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("source") / "clips", 120, (2, 5))


@pytest.fixture(scope="module")
def local(table, tmp_path_factory):
    return convert(table, tmp_path_factory.mktemp("stored"), embed_audio=True)


@pytest.fixture
def distant(local, s3, proxied):
    return petaudio.open_dataset(upload(Path(local.url), f"{s3[0]}/train", s3[1]), storage_options=proxied[1])


@pytest.fixture(params=["local", "distant"])
def dataset(request):
    return request.getfixturevalue(request.param)


def rows(dataset, spec=None, **options):
    batches = petaudio.make_torch_dataloader(dataset, spec, output="numpy", **options)
    return [
        {name: np.copy(values[row]) if name == "audio" else values[row] for name, values in batch.items()}
        for batch in batches
        for row in range(len(batch["id"]))
    ]


def assert_own_audio(table, found):
    for row in found:
        np.testing.assert_array_equal(row["audio"], samples_of(table["path"][row["id"]].as_py())[:, 0])


def damage_one_clip(dataset):
    (tar,) = Path(dataset.url).glob("__audio/*.tar")
    content = bytearray(tar.read_bytes())
    content[content.index(b"RIFF", len(content) // 2) + 9000] ^= 1
    tar.write_bytes(content)


def test_a_batch_and_a_function_get_no_bookkeeping(dataset):
    seen = set()
    note = steps.Map(lambda row: seen.update(row) or row)
    own = ["path", "id", "label", "rare", "text", "audio_uri", "audio_rate_hz", "audio_channels", "audio_frames"]
    assert {*rows(dataset)[0]} == {*own, "audio_encoded"}
    assert {*rows(dataset, petaudio.TransformSpec(lambda frame: frame))[0]} == {*own, "audio_encoded"}
    assert {*rows(dataset, petaudio.make_transform_spec([steps.LoadAudio(), note]))[0]} == seen == {*own, "audio"}
    assert {*rows(dataset, petaudio.make_transform_spec([note, steps.LoadAudio()]))[0]} == {*own, "audio"}


def test_loose_audio_has_no_bookkeeping_in_its_batches(table, tmp_path):
    dataset = convert(table[:4], tmp_path)
    assert any(map(is_bookkeeping, dataset.schema.names))
    assert not any(map(is_bookkeeping, rows(dataset)[0]))


def test_bookkeeping_comes_when_it_is_named(local):
    wanted = local.to_pandas()["audio_recording_id"].tolist()
    copy = steps.Map(lambda row: {"copy": row["audio_recording_id"]}, reads=["audio_recording_id"])
    specs = {
        "copy": petaudio.make_transform_spec(["asr", copy], keep=["id"]),
        "audio_recording_id": petaudio.TransformSpec(selected_fields=["id", "audio_recording_id"]),
    }
    for name, spec in specs.items():
        assert [row[name] for row in rows(local, spec)] == wanted


def as_bytes(row):
    return {"audio_bytes": row["audio_encoded"]}


NAMING_THE_BYTES = {
    "no spec": (None, "audio_encoded"),
    "selected": (petaudio.TransformSpec(selected_fields=["id", "audio_encoded"]), "audio_encoded"),
    "func": (petaudio.TransformSpec(lambda frame: frame[["id", "audio_encoded"]]), "audio_encoded"),
    "keep": (petaudio.make_transform_spec("asr", keep=["id", "audio_encoded"]), "audio_encoded"),
    "a step alone": (petaudio.make_transform_spec([steps.Map(as_bytes)], keep=["id"]), "audio_bytes"),
    "a step that reads them": (
        petaudio.make_transform_spec(["asr", steps.Map(as_bytes, reads=["audio_encoded"])], keep=["id"]),
        "audio_bytes",
    ),
}


@pytest.mark.parametrize(("spec", "field"), NAMING_THE_BYTES.values(), ids=NAMING_THE_BYTES)
def test_a_spec_that_names_the_bytes_gets_those_of_the_file(table, dataset, spec, field):
    found = rows(dataset, spec, shuffle=True)
    assert {row["id"]: row[field] for row in found} == {
        number: Path(path).read_bytes() for number, path in enumerate(table["path"].to_pylist())
    }


def test_a_function_beside_a_recipe_is_told_how_to_get_the_bytes(local):
    with pytest.raises(petaudio.PetaudioError, match=r"'audio_encoded'.*`reads`"):
        rows(local, petaudio.make_transform_spec(["asr", steps.Map(as_bytes)], keep=["id"]))


def test_the_bytes_count_in_the_budget_only_where_they_are_named(local):
    def needed(*names):
        return smallest_budget(local, petaudio.TransformSpec(selected_fields=names), {"batch_size": 120})

    clip_bytes = sum(map(len, local.to_pandas()["audio_encoded"]))
    assert needed("id", "audio_encoded") - needed("id") > 2 * clip_bytes > needed("id") - 30 * MIB


def test_petastorms_interface_chooses_among_the_columns_that_users_see(table, dataset, s3):
    def frames(*fields, **options):
        with petaudio.make_batch_reader(dataset.url, fields or None, storage_options=s3[1], **options) as reader:
            return list(reader.schema.fields), list(reader)

    names, found = frames("id", "audio_encoded")
    assert names == ["id", "audio_encoded"]
    assert bytes(found[0].audio_encoded[0]) == Path(table["path"][found[0].id[0]].as_py()).read_bytes()
    assert frames("audio_.*")[0] == ["audio_uri", "audio_rate_hz", "audio_channels", "audio_frames", "audio_encoded"]
    assert frames("audio_checksum")[0] == ["audio_checksum"]
    assert not any(map(is_bookkeeping, frames()[0]))
    _, found = frames("id", "audio_.*", transform_spec=AUDIO, shuffle_rows=True)
    assert sorted(number for frame in found for number in frame.id) == list(range(120))
    assert_own_audio(table, [{"id": found[0].id[0], "audio": found[0].audio[0]}])


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"shuffle": True, "max_batch_seconds": 20}, {"steps_per_epoch": 9, "batch_size": 32}],
    ids=str,
)
def test_a_store_gives_the_batches_that_a_disk_gives_in_any_budget(table, local, distant, options):
    wanted = [row["id"] for row in rows(local, AUDIO, **options)]
    for budget in ("1GiB", smallest_budget(distant, AUDIO, options)):
        found = rows(distant, AUDIO, memory_budget=budget, **options)
        assert [row["id"] for row in found] == wanted
        assert_own_audio(table, found)


def test_ranks_and_a_restored_loader_get_their_own_rows_from_a_store(local, distant):
    options = {"shuffle": True, "batch_size": 7}
    for here, there in zip(on_ranks(local, 3, AUDIO, **options), on_ranks(distant, 3, AUDIO, **options), strict=True):
        batches = iter(here)
        next(batches)
        there.load_state_dict(here.state_dict())
        assert flat(there) == flat(batches)


def test_a_shuffled_epoch_on_s3_takes_a_request_for_megabytes_and_a_cached_one_none(distant, proxied, tmp_path):
    proxy, _ = proxied
    with petaudio.make_torch_dataloader(distant, AUDIO, shuffle=True, cache_dir=tmp_path) as loader:
        proxy.reset()
        assert sorted(flat(loader)) == list(range(120))
        assert proxy.answered_bytes > 10 * MIB
        assert sum(path.endswith(".tar") for _, path in proxy.requests) <= 2
        proxy.reset()
        assert sorted(flat(loader)) == list(range(120))
        assert not proxy.requests


def test_scattered_clips_are_fetched_many_at_once(local, s3, proxied):
    (proxy, options), url = proxied, upload(Path(local.url), f"{s3[0]}/train", s3[1])
    few = ("id", "in", list(range(0, 120, 6)))
    with petaudio.make_torch_dataloader(url, AUDIO, filters=few, storage_options=options) as loader:
        proxy.enough_in_flight = 6
        proxy.delay_seconds = 1.5
        proxy.reset()
        assert len(flat(loader)) == 20
    assert proxy.most_in_flight >= 6


@pytest.mark.parametrize("place", ["disk", "store"])
def test_views_crops_and_single_rows_read_at_most_twice_what_they_need(request, local, tmp_path, place):
    long = convert(write_clips(tmp_path / "clips", 4, (40, 40)), tmp_path / "long", embed_audio=True)
    if place == "disk":
        read_ratios(local, long, bytes_read_here)  # Imports and compiled kernels are files too.
        ratios = read_ratios(local, long, bytes_read_here)
    else:
        (bucket, direct), (proxy, options) = request.getfixturevalue("s3"), request.getfixturevalue("proxied")
        long = petaudio.open_dataset(upload(tmp_path / "long", f"{bucket}/long", direct), storage_options=options)
        ratios = read_ratios(request.getfixturevalue("distant"), long, lambda: proxy.answered_bytes)
    assert {name: ratio for name, ratio in ratios.items() if ratio > 2} == {}


@pytest.mark.parametrize("place", ["disk", "store"])
def test_single_rows_of_short_clips_read_at_most_twice_what_they_need(request, tmp_path, place):
    table = write_clips(tmp_path / "clips", 1000, (0.2, 0.3), distinct=50)
    dataset, count = convert(table, tmp_path / "out", embed_audio=True), bytes_read_here
    if place == "store":
        (bucket, direct), (proxy, options) = request.getfixturevalue("s3"), request.getfixturevalue("proxied")
        dataset = petaudio.open_dataset(upload(tmp_path / "out", f"{bucket}/out", direct), storage_options=options)
        count = lambda: proxy.answered_bytes  # noqa: E731
    view = dataset.split({"large": 0.8, "small": 0.2}, by="id")["large"]
    view[0]
    before = count()
    found = [view[row] for row in range(0, len(view), 8)]
    assert count() - before < 2 * sum(2 * len(row["audio"]) for row in found)
    assert [row["id"] for row in found] == view.to_pandas(["id"])["id"].tolist()[::8]
    assert_own_audio(table, found)


def test_short_clips_are_joined_and_long_ones_are_cropped_in_one_epoch(s3, proxied, tmp_path):
    paths = [str(write_noise(tmp_path / f"{row}.wav", 60 if row % 20 == 0 else 1, seed=row)) for row in range(60)]
    convert(pa.table({"id": range(60), "path": paths}), tmp_path / "out", embed_audio=True)
    url, (proxy, options) = upload(tmp_path / "out", f"{s3[0]}/out", s3[1]), proxied
    spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.CropOrPad(16000)], keep=["id"])
    with petaudio.make_torch_dataloader(url, spec, batch_size=60, storage_options=options) as loader:
        proxy.reset()
        (batch,) = loader
    assert proxy.answered_bytes < 2 * 60 * 32000 and len(proxy.requests) < 20
    for number, audio in zip(batch["id"], batch["audio"], strict=True):
        np.testing.assert_array_equal(audio, samples_of(paths[number])[:16000, 0])


def test_every_audio_column_is_fetched_from_a_store(table, s3, tmp_path):
    pairs = table[:30].append_column("clean", table["path"][30:60])
    convert(pairs, tmp_path / "out", embed_audio=True, audio_column=["path", "clean"])
    url, options = upload(tmp_path / "out", f"{s3[0]}/out", s3[1]), s3[1]
    spec = petaudio.make_transform_spec([steps.LoadAudio(column="clean")], keep=["id", "audio_encoded"])
    found = rows(url, spec, shuffle=True, storage_options=options)
    assert_own_audio(table[30:], found)
    assert all(row["audio_encoded"] == Path(table["path"][row["id"]].as_py()).read_bytes() for row in found)


@pytest.mark.parametrize("place", ["disk", "store"])
def test_a_damaged_clip_is_refused_and_can_be_skipped(request, local, tmp_path, place):
    damaged = petaudio.open_dataset(shutil.copytree(local.url, tmp_path / "copy"))
    damage_one_clip(damaged)
    if place == "store":
        bucket, options = request.getfixturevalue("s3")
        damaged = petaudio.open_dataset(upload(tmp_path / "copy", f"{bucket}/copy", options), storage_options=options)
    for spec in (None, AUDIO):
        with pytest.raises(petaudio.PetaudioError, match=r"\.parquet row \d+.*\.tar"):
            rows(damaged, spec)
    with pytest.warns(petaudio.PetaudioWarning):
        assert len(rows(damaged, AUDIO, on_error="skip")) == 119


def test_format_1_and_format_2_are_mixed_and_listed_together(tmp_path):
    old = petaudio.open_dataset(Path(__file__).parents[1] / "released/fixtures_1/embedded")
    new = convert(old, tmp_path / "new", shuffle=False)
    spec = petaudio.make_transform_spec([steps.LoadAudio()])
    wanted = sorted(2 * [row["audio"].tobytes() for row in map(old.__getitem__, range(len(old)))])
    for both in (petaudio.mix([old, new]), [old, new]):
        batches = petaudio.make_torch_dataloader(both, spec, shuffle=True, output="numpy", batch_size=1)
        assert sorted(batch["audio"][0].tobytes() for batch in batches) == wanted


MEASURING = """
import json, sys, time, petaudio
from benchmarks.memory import smallest_budget
from benchmarks.peak import PeakGrowth

url, options = sys.argv[1], {"storage_options": json.loads(sys.argv[2]), "shuffle": True}
spec = petaudio.make_transform_spec("asr")
list(petaudio.make_torch_dataloader(url, spec, filters=("id", "==", 0), workers_count=1, **options))
budget = smallest_budget(url, spec, options)
with PeakGrowth() as peak, petaudio.make_torch_dataloader(url, spec, memory_budget=budget, **options) as loader:
    for batch in loader:
        time.sleep(0.1)
print(peak.size_bytes / budget)
"""


@pytest.mark.slow
def test_audio_that_is_fetched_ahead_stays_within_the_smallest_budget(s3, tmp_path):
    table = write_clips(tmp_path / "clips", 1500, (3, 10))
    dataset = convert(table, f"{s3[0]}/train", embed_audio=True, storage_options=s3[1])
    command = [sys.executable, "-c", MEASURING, dataset.url, json.dumps(s3[1])]
    assert 0.3 < float(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=REPOSITORY).stdout) <= 1
