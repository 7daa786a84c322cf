import numpy as np
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.cli.main import main
from petaudio.steps import LoadAudio
from tests.support import REPOSITORY, convert, plan, samples_of, write_lines, write_noise, write_tar

BOTH = ["noisy", "clean"]


@pytest.fixture
def manifest(tmp_path):
    """Each clean clip is its noisy one, negated."""
    for n in range(4):
        samples = samples_of(write_noise(tmp_path / f"in/noisy{n}.wav", 0.5 + n / 2, seed=n))
        soundfile.write(tmp_path / f"in/clean{n}.flac", -samples, 16000)
    return write_lines(
        tmp_path / "in/m.json", [{"noisy": f"noisy{n}.wav", "clean": f"clean{n}.flac"} for n in range(4)]
    )


def pairs_of(dataset, seconds=1.0, training=False, **options):
    spec = make_transform_spec("pairs", seconds=seconds, training=training)
    (batch,) = make_torch_dataloader(dataset, spec, shuffle=training, **options)
    assert list(batch) == [*BOTH, "lengths"] and batch["noisy"].any()
    np.testing.assert_allclose(batch["clean"], -batch["noisy"], atol=1e-4)
    return batch


@pytest.mark.parametrize("options", [{}, {"embed_audio": True}, {"transcode": {"sample_rate": 16000}}])
@pytest.mark.spark_once
def test_every_column_is_stored_alike_and_cut_at_the_same_place(manifest, tmp_path, engine, options):
    spec = make_transform_spec("pairs", seconds=1.0)
    dataset = convert(manifest, tmp_path / "out", spec, audio_column=BOTH, engine=engine, shuffle=False, **options)
    if options:
        manifest.parent.rename(tmp_path / "gone")
    assert pairs_of(dataset)["lengths"].tolist() == [8000, 16000, 16000, 16000]
    assert pairs_of(dataset, None)["noisy"].shape == (4, 32000)
    assert not pairs_of(dataset, 0.25, training=True)["noisy"].sum().equal(pairs_of(dataset, 0.25)["noisy"].sum())
    np.testing.assert_allclose(dataset[1]["clean_audio"], -dataset[1]["audio"])


def test_a_raw_source_a_second_conversion_and_an_append_keep_both(manifest, tmp_path):
    pairs_of(manifest, audio_column=BOTH)
    dataset = convert(manifest, tmp_path / "out", audio_column=BOTH, limit=2)
    assert len(pairs_of(convert(manifest, dataset.url, append=True))["lengths"]) == 4
    again = convert(dataset, tmp_path / "again", transcode={"sample_rate": 8000})
    assert again[0]["clean_sample_rate"] == 8000 and pairs_of(again)
    sizes = [plan(manifest, audio_column=names, transcode={}).to_dict()["embedded_bytes"] for names in (BOTH, "noisy")]
    assert sizes[0] == pytest.approx(2 * sizes[1], rel=0.01)


def test_members_of_a_shard_and_segments_work_too(manifest, tmp_path):
    members = {"a.noisy.wav": "noisy1.wav", "a.clean.flac": "clean1.flac"}
    shard = write_tar(
        tmp_path / "s.tar", {name: (manifest.parent / file).read_bytes() for name, file in members.items()}
    )
    pairs_of(convert(shard, tmp_path / "1", audio_column=BOTH))
    write_lines(manifest, [{"noisy": "noisy3.wav", "clean": "clean3.flac", "start": 0.5, "end": 0.75}])
    assert pairs_of(convert(manifest, tmp_path / "2", audio_column=BOTH))["lengths"].tolist() == [4000]


def test_a_second_column_that_a_spec_loads_is_found_rejected_moved_and_verified(manifest, tmp_path, capsys):
    spec = make_transform_spec([LoadAudio(), LoadAudio(field="target", column="clean")])
    (manifest.parent / "clean0.flac").unlink()
    dataset = convert(manifest, manifest.parent / "out", spec, max_error_rate=None)
    assert len(dataset) == 3 and dataset.rejects()["reason"][0].startswith("clean: audio file 'clean0.flac' not found")
    moved = manifest.parent.rename(tmp_path / "moved")
    pairs_of(moved / "out")
    (moved / "out").rename(tmp_path / "apart")
    pairs_of(tmp_path / "apart", audio_root=moved)
    write_noise(moved / "clean2.flac", 0.1)
    assert main(["verify", str(tmp_path / "apart"), "--audio", "--audio-root", str(moved)]) == 1
    assert "clean2.flac was replaced" in capsys.readouterr().out


def test_a_pair_whose_lengths_disagree_is_reported(manifest, tmp_path):
    write_noise(manifest.parent / "clean2.flac", 60)
    words = ["convert", str(manifest), str(tmp_path / "out"), "--engine", "local"]
    assert main([*words, "--audio-column", "noisy", "--audio-column", "clean"]) == 0
    with pytest.raises(petaudio.PetaudioError, match=r"noisy2\.wav.*noisy 1\.500 s and clean 60\.000 s"):
        pairs_of(tmp_path / "out")
    spec = make_transform_spec([LoadAudio(), LoadAudio(field="target", column="clean")])
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(tmp_path / "out", spec, memory_budget=1)
    assert len(list(make_torch_dataloader(tmp_path / "out", spec, memory_budget=refusal.value.needed_bytes))) == 1


def test_audio_can_be_forced_to_stereo_or_take_its_channel_from_a_column(tmp_path):
    paths = [str(write_noise(tmp_path / f"{count}.wav", 0.1, channels=count)) for count in (1, 2)]
    dataset, (mono, stereo) = (
        convert(pa.table({"path": paths, "side": [0, 1]}), tmp_path / "out", channel_column=False),
        map(samples_of, paths),
    )
    for step, expected in (
        (LoadAudio(channels="stereo"), [np.tile(mono.T, (2, 1)), stereo.T]),
        (LoadAudio(channel_column="side"), [mono[:, 0], stereo[:, 1]]),
    ):
        (batch,) = make_torch_dataloader(dataset, make_transform_spec([step]))
        np.testing.assert_array_equal(np.stack(batch["audio"]), expected)


def test_the_settings_file_converts_pairs(manifest, tmp_path):
    assert (
        main(
            [
                "convert",
                str(manifest),
                str(tmp_path / "out"),
                "--config",
                str(REPOSITORY / "conf/pairs.yaml"),
                "--engine",
                "local",
            ]
        )
        == 0
    )
    pairs_of(tmp_path / "out")
