"""Audio that was replaced or damaged after its conversion reaches no batch, and `verify --audio` finds it."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import steps
from petaudio.cli.main import main
from petaudio.dataset.parquet.files import HAS_PAGE_CHECKSUMS
from tests.support import (
    REPOSITORY,
    convert,
    file_rows,
    loaded,
    paths,
    samples_of,
    upload,
    wav_bytes,
    write_noise,
    write_tar,
)

FORMAT_1 = REPOSITORY / "tests/released/fixtures_1_features"
REFUSAL = r"row 2 .* was replaced or damaged after it was converted: .*; restore it, or convert its source again"
WHOLE = [steps.LoadAudio()]
CROPS = {
    "start": [steps.LoadAudio(max_seconds=0.1)],
    "random": [steps.LoadAudio(), steps.CropOrPad(1600, random=True)],
}


def write_clips(folder, extension="wav", seconds=1, **options):
    return [write_noise(folder / f"{seed}.{extension}", seconds, seed=seed, **options) for seed in range(4)]


def table_of(files, **columns):
    return pa.table({"path": [str(file) for file in files], **columns})


def batches(dataset, chain=WHOLE, **options):
    spec = petaudio.make_transform_spec(chain, keep=[])
    return list(petaudio.make_torch_dataloader(dataset, spec, output="numpy", **options))


def damage(path, at):
    content = bytearray(Path(path).read_bytes())
    content[at] ^= 1
    Path(path).write_bytes(content)


def damage_stored(dataset, row, share=0.9):
    """Change one bit of a stored clip, and return its tar file."""
    pointer = file_rows(dataset)[row]
    (tar,) = Path(dataset.url).rglob(Path(pointer["audio_tar"]).name)
    damage(tar, pointer["audio_offset_bytes"] + int(share * pointer["audio_size_bytes"]))
    return tar


def without_checksums(dataset, folder):
    """The rows as format 1 has them, in plain Parquet."""
    table = pq.read_table(paths(dataset)[0])
    folder.mkdir()
    pq.write_table(table.select([name for name in table.column_names if "checksum" not in name]), folder / "a.parquet")
    return petaudio.open_dataset(folder)


@pytest.fixture
def faulty_rows(capsys):
    def verify(dataset):
        capsys.readouterr()
        main(["verify", dataset.url, "--audio", "--json"])
        return [each["row"] for each in json.loads(capsys.readouterr().out)["problems"] if each["row"] is not None]

    return verify


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "ogg", "aiff"])
@pytest.mark.parametrize("seconds", [0.5, 1, 3])
def test_a_replaced_file_is_refused_however_it_is_read(tmp_path, faulty_rows, extension, seconds):
    files = write_clips(tmp_path, extension)
    dataset = convert(table_of(files), tmp_path / "out")
    write_noise(files[2], seconds, seed=9)
    for chain in (WHOLE, *CROPS.values()):
        with pytest.raises(petaudio.PetaudioError, match=REFUSAL):
            batches(dataset, chain)
    with pytest.raises(petaudio.PetaudioError, match=f"2.{extension} was replaced"):
        dataset[2]
    assert faulty_rows(dataset) == [2]
    with pytest.warns(petaudio.PetaudioWarning):
        (batch,) = batches(dataset, on_error="skip")
    np.testing.assert_allclose(batch["audio"], [samples_of(files[row])[:, 0] for row in (0, 1, 3)], atol=1e-6)


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "ogg", "aiff"])
@pytest.mark.parametrize("layout", ["files", "segments", "shard", "stored"])
def test_one_damaged_bit_is_refused(tmp_path, faulty_rows, extension, layout):
    files = write_clips(tmp_path, extension, 3)
    source = table_of(files, **{"start": [0.5] * 4, "end": [2.5] * 4} if layout == "segments" else {})
    if layout == "shard":
        source = write_tar(tmp_path / "shard.tar", {file.name: file.read_bytes() for file in files})
    dataset = convert(source, tmp_path / "out", embed_audio=layout == "stored", shuffle=False)
    assert faulty_rows(dataset) == []
    if layout == "stored":
        damaged = damage_stored(dataset, 2)
    elif layout == "shard":
        damage(damaged := source, source.read_bytes().index(files[3].read_bytes()) - 1100)
    else:
        damage(damaged := files[2], -100)
    with pytest.raises(petaudio.PetaudioError, match=REFUSAL) as refusal:
        batches(dataset)
    assert str(damaged) in str(refusal.value)
    with pytest.raises(petaudio.PetaudioError, match="damaged"):
        dataset[2]
    assert faulty_rows(dataset) == [2]


@pytest.mark.parametrize("embed", [False, True])
def test_petastorms_interface_and_apply_refuse_damage(tmp_path, embed):
    files = write_clips(tmp_path)
    dataset = convert(table_of(files), tmp_path / "out", embed_audio=embed, shuffle=False)
    if embed:
        damage_stored(dataset, 2)
    else:
        damage(files[2], -100)
    spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Measure()], removed_fields=["audio"])
    with (
        pytest.raises(petaudio.PetaudioError, match="damaged"),
        petaudio.make_batch_reader(dataset.url, transform_spec=spec) as reader,
    ):
        list(reader)
    with pytest.raises(petaudio.PetaudioError, match="damaged"):
        petaudio.apply(dataset.to_pandas(), spec, on_error="raise")


def test_a_damaged_clip_that_only_ffmpeg_reads_is_refused(tmp_path):
    av = pytest.importorskip("av")
    files = [tmp_path / f"{number}.m4a" for number in range(4)]
    for file in files:
        with av.open(str(file), "w") as container:
            stream = container.add_stream("aac", rate=16000, layout="mono")
            noise = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 48000)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(noise, format="fltp", layout="mono")
            frame.sample_rate = 16000
            container.mux([*stream.encode(frame), *stream.encode(None)])
    dataset = convert(table_of(files), tmp_path / "out")
    assert len(batches(dataset)[0]["audio"]) == 4
    damage(files[2], 8000)
    with pytest.raises(petaudio.PetaudioError, match=REFUSAL):
        batches(dataset)


def test_a_tar_file_that_is_cut_short_or_missing_is_named_with_its_remedy(tmp_path):
    dataset = convert(table_of(write_clips(tmp_path)), tmp_path / "out", embed_audio=True)
    (tar,) = tmp_path.rglob("*.tar")
    tar.write_bytes(tar.read_bytes()[:80000])
    with pytest.raises(petaudio.PetaudioError, match=f"row 2 .*{tar.name} .*ends before the member does.*restore it"):
        batches(dataset)
    tar.unlink()
    with pytest.raises(petaudio.PetaudioError, match=f"{tar.name} is missing; restore it, or open the dataset again"):
        batches(dataset)


def test_damage_in_an_object_store_is_refused(tmp_path, s3):
    dataset = convert(table_of(write_clips(tmp_path)), tmp_path / "out", embed_audio=True)
    tar = damage_stored(dataset, 2)
    remote = petaudio.open_dataset(upload(tmp_path / "out", *s3), storage_options=s3[1])
    with pytest.raises(petaudio.PetaudioError, match=REFUSAL) as refusal:
        batches(remote)
    assert tar.name in str(refusal.value)


def test_verify_finds_damage_between_the_segments_of_a_long_recording(tmp_path, faulty_rows):
    recording = write_noise(tmp_path / "long.wav", 100)
    dataset = convert(table_of([recording] * 2, start=[0.0, 50.0], end=[10.0, 60.0]), tmp_path / "out")
    damage(recording, -100)
    assert faulty_rows(dataset) == [0, 1]


@pytest.mark.parametrize("embed", [False, True])
def test_a_second_recording_is_checked_too(tmp_path, faulty_rows, embed):
    clean = write_clips(tmp_path / "clean")
    source = table_of(write_clips(tmp_path / "noisy", subtype="PCM_24"), clean=list(map(str, clean)))
    dataset = convert(source, tmp_path / "out", audio_column=["path", "clean"], embed_audio=embed, shuffle=False)
    chain = [steps.LoadAudio(), steps.LoadAudio(field="target", column="clean")]
    np.testing.assert_array_equal(batches(dataset, chain)[0]["target"], [samples_of(file)[:, 0] for file in clean])
    tar = next((tar for tar in tmp_path.rglob("*.tar") if clean[2].read_bytes() in tar.read_bytes()), None)
    damage(tar or clean[2], (tar.read_bytes().index(clean[2].read_bytes()) if embed else 0) + 20000)
    with pytest.raises(petaudio.PetaudioError, match=REFUSAL):
        batches(dataset, chain)
    assert faulty_rows(dataset) == [2]


@pytest.mark.parametrize("step", [steps.AddNoise, steps.Reverberate])
@pytest.mark.parametrize("embed", [False, True])
def test_noises_and_rooms_are_checked_too(tmp_path, step, embed):
    sound = write_noise(tmp_path / "sound.wav", 0.5)
    sounds = convert(table_of([sound]), tmp_path / "sounds", embed_audio=embed)
    spec = petaudio.make_transform_spec([steps.LoadAudio(), step(sounds)])
    speech = np.ones(16000, np.float32) / 4
    assert not np.array_equal(spec.apply(speech, 16000)["audio"], speech)
    if embed:
        damage_stored(sounds, 0)
    else:
        damage(sound, -100)
    with pytest.raises(petaudio.PetaudioError, match="replaced or damaged"):
        spec.apply(speech, 16000)


@pytest.mark.parametrize("options", [{}, {"transcode": {"format": "flac"}}, {"windows": {"seconds": 0.25}}])
def test_converting_again_does_not_give_damaged_audio_a_new_checksum(tmp_path, options):
    dataset = convert(table_of(write_clips(tmp_path)), tmp_path / "out", embed_audio=True)
    damage_stored(dataset, 2)
    with pytest.raises(petaudio.PetaudioError, match=r"damaged"):
        convert(dataset, tmp_path / "again", on_error="raise", **options)


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "aiff"])
@pytest.mark.parametrize(
    ("seconds", "rate", "channels", "words"),
    [(3, 16000, 1, "longer"), (0.5, 16000, 1, "shorter"), (2, 8000, 1, "8000 Hz"), (1, 16000, 2, "2 channel")],
)
def test_without_checksums_a_file_must_agree_with_its_row(
    tmp_path, faulty_rows, extension, seconds, rate, channels, words
):
    files = write_clips(tmp_path, extension)
    dataset = without_checksums(convert(table_of(files), tmp_path / "out"), tmp_path / "plain")
    assert all(len(batches(dataset, chain)[0]["audio"]) == 4 for chain in (WHOLE, *CROPS.values()))
    write_noise(files[2], seconds, rate, channels, seed=9)
    for chain in (WHOLE, *CROPS.values()):
        with pytest.raises(petaudio.PetaudioError, match=f"row 2 .* replaced or damaged .*{words}"):
            batches(dataset, chain)
    assert faulty_rows(dataset) == [2]


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("extension", ["wav", "flac", "aiff"])
def test_a_far_longer_file_is_refused_before_it_takes_memory(tmp_path, extension, checksums):
    files = write_clips(tmp_path, extension)
    dataset = convert(table_of(files), tmp_path / "out")
    dataset = dataset if checksums else without_checksums(dataset, tmp_path / "plain")
    batches(dataset)
    dataset[2]
    write_noise(files[2], 300)
    tracemalloc.start()
    try:
        for read in (lambda: batches(dataset), lambda: dataset[2]):
            with pytest.raises(petaudio.PetaudioError, match="replaced or damaged"):
                read()
        assert tracemalloc.get_traced_memory()[1] < 4 * 300 * 16000 / 2
    finally:
        tracemalloc.stop()


def test_a_released_dataset_refuses_a_replaced_file(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "copy")
    dataset = petaudio.open_dataset(tmp_path / "copy/pairs")
    assert len(loaded(dataset, audio_root=tmp_path / "copy")) == len(dataset)
    write_noise(tmp_path / "copy/audio/2.wav", 5, dataset[0]["sample_rate"])
    with pytest.raises(petaudio.PetaudioError, match=r"2\.wav was replaced"):
        loaded(dataset, audio_root=tmp_path / "copy")


@pytest.mark.skipif(not HAS_PAGE_CHECKSUMS, reason="pyarrow 14 has no page checksums")
def test_a_released_dataset_refuses_damaged_embedded_audio(tmp_path):
    dataset = petaudio.open_dataset(shutil.copytree(FORMAT_1 / "wav", tmp_path / "copy"))
    (part,) = paths(dataset)
    damage(part, Path(part).read_bytes().rindex(b"RIFF") + 100)
    with pytest.raises(petaudio.PetaudioError, match=f"{Path(part).name} cannot be read"):
        loaded(dataset)


def test_bytes_that_a_function_makes_are_not_held_to_the_stored_checksum(tmp_path):
    dataset = convert(table_of(write_clips(tmp_path)), tmp_path / "out", embed_audio=True)
    shorten = steps.Map(lambda row: {"audio_encoded": wav_bytes(0.25)}, reads=["audio_encoded"])
    assert [len(samples) for samples in batches(dataset, [shorten, *WHOLE])[0]["audio"]] == [4000] * 4
