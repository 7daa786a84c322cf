import io
import json

import librosa
import numpy as np
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio.audio.codecs.sndfile import SndfileDecoder
from petaudio.cli.main import main
from tests.support import convert, loaded, plan, rows_of, samples_of, write_lines, write_noise, write_tar

STEP = 1 / 32768
TO_16K = {"sample_rate": 16000, "channels": "mean"}


def write_tones(path, seconds, rate=44100, channels=1, level=0.4):
    """A glide, so that every part of it differs from every other."""
    time = np.arange(round(seconds * rate))[:, None] / rate
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, level * np.sin(2 * np.pi * (200 + 9 * time + 70 * np.arange(channels)) * time), rate)
    return path


def stored_samples(dataset):
    return [samples_of(io.BytesIO(row["audio_encoded"])) for row in rows_of(dataset)]


def as_librosa(samples, rate, target=16000):
    return librosa.resample(samples.mean(axis=1), orig_sr=rate, target_sr=target)[:, None]


@pytest.fixture
def decoded_frames(monkeypatch):
    counts, blocks = [], SndfileDecoder.blocks

    def counted(decoder, start, stop):
        counts.append(start * (decoder.lossy))  # A seek in a lossy file reads all before it.
        for block in blocks(decoder, start, stop):
            counts.append(len(block))
            yield block

    monkeypatch.setattr(SndfileDecoder, "blocks", counted)
    return counts


@pytest.mark.parametrize("kind", ["wav", "flac"])
@pytest.mark.spark_once
def test_transcoded_audio_is_librosas_rounded_to_16_bits(tmp_path, engine, kind):
    given = [("a.mp3", 7.3, 44100, 2), ("b.flac", 6.1, 48000, 2), ("c.wav", 0.5, 8000, 1), ("d.wav", 1, 16000, 1)]
    files = [write_tones(tmp_path / name, *rest) for name, *rest in given]
    dataset = convert(files, tmp_path / "out", transcode=TO_16K | {"format": kind}, shuffle=False, engine=engine)
    expected = [as_librosa(samples_of(file), rate) for file, (_, _, rate, _) in zip(files, given, strict=True)]
    for file in files:
        file.unlink()
    for row, stored, wanted in zip(loaded(dataset), rows_of(dataset), expected, strict=True):
        np.testing.assert_allclose(row["samples"], wanted, rtol=0, atol=0.55 * STEP)
        assert (stored["audio_rate_hz"], stored["audio_channels"], stored["audio_frames"]) == (16000, 1, len(wanted))
        info = soundfile.info(io.BytesIO(stored["audio_encoded"]))
        assert (info.format, info.subtype) == (kind.upper(), "PCM_16")


def test_opus_keeps_the_length_and_the_sound_in_a_fraction_of_the_size(tmp_path):
    file = write_tones(tmp_path / "a.wav", 3.01, channels=2)
    dataset = convert(file, tmp_path / "out", transcode=TO_16K | {"format": "opus"})
    (row,), wanted = loaded(dataset), as_librosa(samples_of(file), 44100)
    assert row["samples"].shape == wanted.shape and np.std(row["samples"] - wanted) < 0.1 * np.std(wanted)
    assert len(rows_of(dataset)[0]["audio_encoded"]) < 2 * len(wanted) / 4


def test_channels_are_kept_unless_one_is_asked_for(tmp_path):
    stereo, mono = write_tones(tmp_path / "a.wav", 0.2, channels=2), write_tones(tmp_path / "b.wav", 0.2)
    assert np.array_equal(stored_samples(convert(stereo, tmp_path / "kept", transcode={}))[0], samples_of(stereo))
    picked = convert([stereo, mono], tmp_path / "picked", transcode={"channels": 1})
    assert np.array_equal(stored_samples(picked)[0], samples_of(stereo)[:, 1:])
    assert "b.wav has 1 channel(s), so none numbered 1" in picked.rejects()["reason"][0]


def test_clipping_that_cannot_be_heard_is_counted_and_never_wraps_around(tmp_path):
    samples = np.concatenate([[0, 1.1, -1.2, 1, -1], np.full(16000, 0.5)])
    for name, each in {"loud": samples, "fine": [0.5], "nan": [0, np.nan]}.items():
        soundfile.write(tmp_path / f"{name}.wav", each, 16000, "FLOAT")
    files = [tmp_path / f"{name}.wav" for name in ("loud", "fine", "nan")]
    dataset = convert(files, tmp_path / "out", transcode={}, shuffle=False)
    assert stored_samples(dataset)[0][:6, 0].tolist() == [0, 1 - STEP, -1, 1 - STEP, -1, 0.5]
    assert "2 samples in 1 rows lay beyond" in str(dataset) and "NaN" in dataset.rejects()["reason"][0]


LOUD = {
    "above full scale": 1.2 * np.sin(np.arange(44100) / 9),
    "in the units of 16 bits": 20000 * np.sin(np.arange(44100) / 9),
    "with one loud click, in a later block": np.concatenate([np.full(400_000, 0.75), [4] * 9, np.full(999, 0.75)]),
    "overshooting only once resampled": np.sign(np.sin(np.arange(44100) / 3)),
}


@pytest.mark.parametrize("name", LOUD)
def test_audio_that_16_bits_would_audibly_clip_is_stored_as_floats_or_rejected(tmp_path, name):
    soundfile.write(loud := tmp_path / "loud.wav", LOUD[name], 44100, "FLOAT")
    files = [loud, write_tones(tmp_path / "fine.wav", 0.1)]
    for kind in ("flac", "opus"):
        (reason,) = convert(files, tmp_path / kind, transcode=TO_16K | {"format": kind}).rejects()["reason"]
        assert "loud.wav peaks at" in reason and "set transcode.format to 'wav'" in reason
    dataset = convert(files, tmp_path / "wav", transcode=TO_16K, shuffle=False)
    wanted = as_librosa(samples_of(loud), 44100)
    np.testing.assert_allclose(loaded(dataset)[0]["samples"], wanted, rtol=0, atol=STEP * np.abs(wanted).max())
    assert [soundfile.info(io.BytesIO(row["audio_encoded"])).subtype for row in rows_of(dataset)] == ["FLOAT", "PCM_16"]


def test_an_embedded_segment_of_loud_lossy_audio_is_not_clipped(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", 1.5 * np.sin(np.arange(32000) / 9), 16000)
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": "a.ogg", "offset": 1, "duration": 0.5}])
    (found,) = stored_samples(convert(source, tmp_path / "out", embed_audio=True))
    assert found.max() > 1.4 and np.array_equal(found, samples_of(path)[16000:24000])


@pytest.mark.parametrize("windows", [None, {"seconds": 1, "hop_seconds": 0.5}])
def test_the_size_is_predicted_and_reported(tmp_path, capsys, windows):
    files = [write_tones(tmp_path / f"{seconds}.flac", seconds) for seconds in (1, 2, 3)]
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": str(files[n % 3])} for n in range(150)])
    flags = ["--engine", "local", "--json", "--transcode", "sample_rate=8000,format=wav"]
    flags += [f"windows.{key}={value}" for key, value in (windows or {}).items()]
    reports = []
    for command in (["size", str(source)], ["convert", str(source), str(tmp_path / "out")]):
        assert main([*command, *flags]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    dataset = petaudio.open_dataset(tmp_path / "out")
    assert reports[1]["embedded_bytes"] == sum(len(row["audio_encoded"]) for row in rows_of(dataset))
    assert reports[1]["source_bytes"] == 50 * sum(file.stat().st_size for file in files)
    for key in ("source_bytes", "embedded_bytes"):
        assert reports[0][key] == pytest.approx(reports[1][key], rel=0.1)
    assert "of source audio is stored in" in str(dataset)
    assert "all audio as stored" in str(plan(source, transcode=TO_16K))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"transcode": "wav"}, "must be a dict, with keys among sample_rate"),
        ({"transcode": {"rate": 16000}}, "did you mean 'sample_rate'|choose from sample_rate"),
        ({"transcode": {"format": "mp3"}}, "choose from wav, flac, opus"),
        ({"transcode": {"format": "opus", "sample_rate": 22050}}, "Opus has only the rates"),
        ({"transcode": {"sample_rate": 16}}, "at least 1000"),
        ({"windows": {"hop_seconds": 1}}, "needs the key 'seconds'"),
        ({"windows": {"seconds": 1, "min_seconds": 2}}, "between 0 and windows.seconds"),
        ({"windows": {"seconds": 10, "hop_seconds": 0.001}}, "too many"),
        ({"windows": {"seconds": 1}}, "windows is set, and no column is known to name audio"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, words):
    with pytest.raises(petaudio.PetaudioError, match=words):
        convert(pa.table({"id": [1]}), tmp_path, **options)


def test_a_recording_too_long_for_a_row_is_rejected_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.audio.codecs.encode.MAX_TRANSCODED_BYTES", 50_000)
    files = [write_tones(tmp_path / f"{seconds}.wav", seconds) for seconds in (1, 2)]
    assert "windows=" in convert(files, tmp_path / "a", transcode=TO_16K).rejects()["reason"][0]
    assert len(convert(files, tmp_path / "b", transcode=TO_16K, windows={"seconds": 1})) == 3


@pytest.mark.parametrize(
    ("windows", "spans"),
    [
        ({"seconds": 10}, [(0, 10), (10, 20), (20, 23)]),
        ({"seconds": 10, "min_seconds": 4}, [(0, 10), (10, 20)]),
        ({"seconds": 10, "hop_seconds": 5, "min_seconds": 2}, [(0, 10), (5, 15), (10, 20), (15, 23)]),
        ({"seconds": 13, "hop_seconds": 5}, [(0, 13), (5, 18), (10, 23)]),
        ({"seconds": 2, "hop_seconds": 11}, [(0, 2), (11, 13), (22, 23)]),
        ({"seconds": 30}, [(0, 23)]),
    ],
)
@pytest.mark.parametrize(("name", "options"), [("a.wav", {}), ("a.flac", {}), ("a.flac", {"embed_audio": True})])
def test_windows_are_the_recordings_own_samples(tmp_path, windows, spans, name, options):
    samples = samples_of(write_noise(tmp_path / name, 23, channels=2))
    table = pa.table({"path": [str(tmp_path / name)], "show": ["x"]})
    rows = loaded(convert(table, tmp_path / "out", windows=windows, shuffle=False, **options))
    assert [(row["show"], row["window_start_seconds"]) for row in rows] == [("x", start) for start, _ in spans]
    for row, (start, stop) in zip(rows, spans, strict=True):
        assert np.array_equal(row["samples"], samples[start * 16000 : stop * 16000])


def test_windows_of_segments_and_members_are_transcoded_alike_on_both_engines(tmp_path, engine):
    file = write_tones(tmp_path / "a.flac", 9)
    write_tar(tmp_path / "audio_0.tar", {"a.flac": file.read_bytes()})
    rows = [{"audio_filepath": "a.flac", "shard_id": 0, "offset": offset, "duration": 3} for offset in (5, 1)]
    source = write_lines(tmp_path / "m.json", [*rows, rows[0] | {"duration": 0.5}])
    options = {"windows": {"seconds": 2, "min_seconds": 1}, "transcode": TO_16K, "shuffle": False, "engine": engine}
    dataset = convert(source, tmp_path / "out", max_error_rate=0, **options)
    assert [row["window_start_seconds"] for row in rows_of(dataset)] == [5, 7, 1, 3]
    for found, (start, stop) in zip(stored_samples(dataset), [(5, 7), (7, 8), (1, 3), (3, 4)], strict=True):
        wanted = as_librosa(samples_of(file)[start * 44100 : stop * 44100], 44100)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=0.55 * STEP)
    assert dataset.rejects()[["line", "kind"]].values.tolist() == [[3, "skipped"]]
    again = convert(dataset, tmp_path / "again", windows={"seconds": 1})
    assert [row["window_start_seconds"] for row in rows_of(again)] == [5, 6, 7, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"embed_audio": True}, {"transcode": {}}], ids=str)
def test_a_recording_is_decoded_once_for_its_segments_in_any_order(tmp_path, decoded_frames, options):
    whole = {
        name: samples_of(write_tones(tmp_path / name, 40, 22050, level=level))
        for name, level in (("a.mp3", 0.4), ("b.mp3", 0.2))
    }
    wanted = [(name, start / 2) for start in np.random.default_rng(0).permutation(78).tolist() for name in whole]
    rows = [{"audio_filepath": name, "offset": start, "duration": 1} for name, start in wanted]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out", shuffle=False, **options)
    assert sum(decoded_frames) < 2.2 * 80 * 22050  # Once for the sample, and once to write.
    assert [(row["audio_filepath"], row["offset"], row["audio_frames"]) for row in rows_of(dataset)] == [
        (*each, 22050) for each in wanted
    ]
    for found, (name, start) in zip(stored_samples(dataset) if options else (), wanted, strict=False):
        np.testing.assert_allclose(found, whole[name][round(start * 22050) :][:22050], rtol=0, atol=0.55 * STEP)


def test_segments_of_lossy_audio_are_embedded_in_16_bits_with_advice(tmp_path):
    write_tones(tmp_path / "a.mp3", 8)
    rows = [{"audio_filepath": "a.mp3", "offset": start, "duration": 2} for start in (0, 2, 4)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out", embed_audio=True)
    assert [len(row["audio_encoded"]) for row in rows_of(dataset)] == [44 + 2 * 88200] * 3
    assert "transcode=" in str(dataset)


@pytest.mark.parametrize("options", [{}, {"transcode": {}}], ids=str)
def test_damage_in_a_recording_costs_only_the_rows_that_have_it(tmp_path, options):
    content = bytearray((file := write_noise(tmp_path / "a.flac", 60)).read_bytes())
    content[len(content) * 7 // 12 :] = content[len(content) * 7 // 12 :][5000:]
    file.write_bytes(content)
    rows = [{"audio_filepath": "a.flac", "offset": start, "duration": 10} for start in range(0, 60, 10)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out", shuffle=False, **options)
    assert [row["offset"] for row in rows_of(dataset)] == [0, 10, 20, 40, 50]
    assert dataset.rejects()[["line", "kind"]].values.tolist() == [[4, "undecodable audio"]]


def test_sampling_long_recordings_reads_few_of_them(tmp_path, monkeypatch, decoded_frames):
    monkeypatch.setattr("petaudio.conversion.planning.survey._PREPARED_BYTES", 1 << 18)
    monkeypatch.setattr("petaudio.sources.preparation._CHUNK_BYTES", 1 << 17)
    files = [write_noise(tmp_path / f"{number}.flac", 10) for number in range(30)]
    plan(files, embed_audio=True)
    assert sum(decoded_frames) == 160_000


def test_a_loader_that_mostly_decodes_names_the_remedy():
    from petaudio.loading.stats import LoaderStats

    for stage in ("LoadAudio", "Resample"):
        stats = LoaderStats(1 << 30, 2, seconds=1, wait_seconds=1, busy_seconds=2, stage_seconds={stage: 2})
        assert "transcode={'sample_rate'" in stats.bottleneck
