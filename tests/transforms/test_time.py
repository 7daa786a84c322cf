"""Crops, shifts and changes of speed, and the lengths and labels that follow them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError
from tests.support import convert, numbered, write_noise

RATE = 8000
LEVELS = {"low": 0.25, "high": 0.5}
EVENTS = [
    {"start": start, "end": start + 0.1 * (3 + number % 4), "label": list(LEVELS)[number % 2]}
    for number, start in enumerate(np.arange(0.2, 19, 1.1).round(1).tolist())
]
MOVES = {
    "random crop": [steps.RandomCrop(3 * RATE)],
    "padded crop": [steps.CropOrPad(25 * RATE, random=True)],
    "resampled crop": [steps.Resample(11025), steps.CropOrPad(22050, random=True)],
    "shift": [steps.RandomShift(min_seconds=-1, max_seconds=1)],
    "speed": [steps.RandomSpeed(min_stretch=0.7, max_stretch=1.4)],
    "one of": [steps.OneOf([steps.RandomSpeed(), steps.RandomCrop(RATE), steps.RandomShift(max_seconds=1)])],
    "all": [steps.RandomSpeed(), steps.RandomCrop(4 * RATE), steps.RandomShift(max_seconds=1), steps.Resample(16000)],
}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """20 seconds, whose samples are the level of the event at their time."""
    samples = np.zeros(20 * RATE, np.float32)
    for event in EVENTS:
        samples[round(event["start"] * RATE) : round(event["end"] * RATE)] = LEVELS[event["label"]]
    path = tmp_path_factory.mktemp("timed") / "long.wav"
    soundfile.write(path, samples, RATE)
    return str(path)


@pytest.fixture(scope="module", params=["whole", "segments", "windows", "embedded windows"])
def events(request, recording, tmp_path_factory):
    columns = {"path": [recording] * 6, "id": range(6), "events": [EVENTS] * 6}
    options = {}
    if request.param == "segments":
        columns |= {"offset": [0.3 + 2.5 * row for row in range(6)], "duration": [5.0] * 6}
    if "windows" in request.param:
        columns = {name: column[:1] for name, column in columns.items()}
        options = {"windows": {"seconds": 4.5}, "embed_audio": request.param != "windows"}
    spec = make_transform_spec([steps.LoadAudio()], timed=["events"])
    return convert(pa.table(columns), tmp_path_factory.mktemp("events"), spec, **options)


def assert_heard(audio, rate, entries):
    """The entries are what the audio has, but for a few samples at their edges, where a resampler rings."""
    expected = np.zeros(len(audio))
    for entry in entries:
        assert 0 <= entry["start"] < entry["end"] <= (len(audio) + 1) / rate
        expected[round(entry["start"] * rate) : round(entry["end"] * rate)] = LEVELS[entry["label"]]
    assert (abs(audio - expected) > 0.1).sum() <= 4 * (1 + len(entries))


@pytest.mark.parametrize("name", MOVES)
def test_timed_entries_follow_the_audio(events, name):
    seen = steps.Map(lambda row: {"rate": row.sample_rate(), "seen": repr(row["events"])})
    spec = make_transform_spec([steps.LoadAudio(), *MOVES[name], seen], keep=["events"], timed=["events"])
    heard = 0
    for batch in make_torch_dataloader(events, spec, batch_size=4, num_epochs=3, output="numpy"):
        for audio, rate, entries, shown in zip(
            *(batch[key] for key in ("audio", "rate", "events", "seen")), strict=True
        ):
            assert_heard(audio, rate, entries)
            assert shown == repr(entries)
            heard += len(entries)
    assert heard > 10


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("features", "axis", "hop", "first_centre"),
    [
        (steps.LogMel(n_fft=256, hop_length=80), -1, 80, 0),
        (steps.LogMel(n_fft=256, hop_length=80, center=False), -1, 80, 128),
        (steps.KaldiFbank(into="mel", sample_rate=RATE, n_mels=20), 0, 80, 100),
    ],
)
def test_a_frames_target_is_the_label_at_its_centre(events, features, axis, hop, first_centre, on_device):
    chain = [steps.LoadAudio(), steps.RandomCrop(3 * RATE), features, steps.Pad("mel", axis=axis, lengths="frames")]
    chain.append(steps.FrameTargets("events", labels=list(LEVELS)))
    spec = make_transform_spec(chain, keep=[], timed=["events"])
    (batch,) = make_torch_dataloader(events, spec, device_features=on_device)
    assert batch["targets"].shape == (len(events), 2, batch["frames"].max()) and batch["targets"].sum() > 100
    for audio, targets, frames in zip(batch["audio"], batch["targets"].numpy(), batch["frames"], strict=True):
        centres = audio.numpy()[first_centre::hop][:frames]
        expected = np.array([centres == level for level in LEVELS.values()])
        assert (targets[:, : len(centres)] != expected).sum() <= 1 and not targets[:, frames:].any()


def test_a_recipe_moves_and_delivers_timed_columns(recording, tmp_path):
    table = pa.table({"path": [recording] * 4, "label": [0] * 4, "events": [EVENTS] * 4})
    spec = make_transform_spec(["classification", steps.RandomSpeed()], seconds=2, training=True, timed=["events"])
    (batch,) = make_torch_dataloader(convert(table, tmp_path), spec, shuffle=True, output="numpy")
    applied = petaudio.apply(table, spec).to_pydict()
    for rows in (batch, applied):
        for audio, entries in zip(rows["audio"], rows["events"], strict=True):
            assert entries
            assert_heard(np.asarray(audio), 16000, entries)


def test_a_function_that_cuts_the_audio_must_move_the_times(recording):
    def served(function):
        spec = make_transform_spec([steps.LoadAudio(), steps.Map(function)], timed=["events"])
        return spec.apply(soundfile.read(recording)[0], RATE, events=EVENTS)

    row = served(lambda row: {"audio": row["audio"][RATE : 5 * RATE], **row.moved_times(1, 5)})
    assert len(row["events"]) == 4
    assert_heard(row["audio"], RATE, row["events"])
    with pytest.raises(OptionError, match="'events' cannot follow"):
        served(lambda row: {"audio": row["audio"][RATE:]})


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ([{"start": 2, "end": 1, "label": "low"}], "ends before it starts"),
        ([{"onset": 0, "offset": 1}], "a list of entries such as"),
        ([{"start": 0, "end": 1, "label": "lwo"}], "did you mean 'low'"),
        ([{"start": 0, "end": 1, "kind": "low"}], "set FrameTargets' key"),
        (None, "an empty list"),
    ],
)
def test_an_entry_that_cannot_be_read_fails_its_row(entries, said):
    targets = steps.FrameTargets("events", labels=list(LEVELS), like="audio")
    spec = make_transform_spec([steps.LoadAudio(), targets], timed=["events"])
    with pytest.raises(petaudio.PetaudioError, match=said):
        spec.apply(np.zeros(3 * RATE), RATE, events=entries)


@pytest.mark.parametrize(
    "step",
    [
        steps.RandomCrop(RATE, field=["noisy", "clean"]),
        steps.CropOrPad(RATE, field=["noisy", "clean"], random=True),
        steps.RandomSpeed(field=["noisy", "clean"]),
        steps.RandomShift(field=["noisy", "clean"], max_seconds=0.5),
    ],
    ids=lambda step: step.title,
)
def test_several_recordings_get_one_draw(tmp_path, step):
    paths = [str(write_noise(tmp_path / f"{row}.wav", 0.4 + row, 12000, seed=row)) for row in range(4)]
    dataset = convert(pa.table({"noisy": paths, "clean": paths}), tmp_path / "out", audio_column=["noisy", "clean"])
    spec = make_transform_spec(["pairs", step], sample_rate=RATE)
    first, second = make_torch_dataloader(dataset, spec, num_epochs=2)
    assert first["noisy"].equal(first["clean"]) and not first["noisy"][3, :6000].equal(second["noisy"][3, :6000])
    for audio, length in zip(first["noisy"], first["lengths"].tolist(), strict=True):
        assert audio[length - 99 : length].any() and length <= len(audio) and not audio[length:].any()


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float64])
def test_a_crop_keeps_a_stored_fields_type(tmp_path, dtype):
    dataset = numbered(tmp_path, 2, codes=[np.arange(20, dtype=dtype), np.arange(5, dtype=dtype)])
    spec = make_transform_spec([steps.CropOrPad(8, field="codes", lengths="n")], keep=[])
    (batch,) = make_torch_dataloader(dataset, spec, output="numpy")
    assert batch["codes"].dtype == dtype and batch["n"].tolist() == [8, 5]
    assert batch["codes"].tolist() == [list(range(8)), [0, 1, 2, 3, 4, 0, 0, 0]]
    applied = petaudio.apply(dataset.to_pandas(), spec)["codes"]
    assert applied[1].dtype == dtype and applied[1].tolist() == batch["codes"][1].tolist()


@pytest.mark.parametrize("crop", [steps.RandomCrop(20, field="fbank"), steps.CropOrPad(20, field="fbank", random=True)])
def test_a_crop_goes_along_a_fields_own_time_axis(crop):
    audio = np.random.default_rng(0).uniform(-1, 1, 16000)
    chain = [steps.LoadAudio(), steps.KaldiFbank()]
    whole, cut = (make_transform_spec(each).apply(audio, 16000)["fbank"] for each in (chain, [*chain, crop]))
    assert cut.shape == (20, 80) and any(np.array_equal(whole[start : start + 20], cut) for start in range(79))


def test_a_length_follows_the_steps_after_its_crop():
    slower = steps.RandomSpeed(min_stretch=1.5, max_stretch=1.5)
    chain = [steps.LoadAudio(), steps.CropOrPad(8000, lengths="n"), slower, steps.Resample(16000)]
    row = make_transform_spec(chain).apply(np.full(1000, 0.5), RATE)
    assert (len(row["audio"]), row["n"]) == (24000, 3000)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("kind", ["wav", "flac"])
@pytest.mark.parametrize("rate", [44100, 16000, 48000])
@pytest.mark.parametrize("crop", [steps.RandomCrop, lambda samples: steps.CropOrPad(samples, random=True)])
def test_a_random_crop_reads_little_more_than_itself_and_equals_a_crop_of_the_whole(tmp_path, crop, rate, kind):
    path = write_noise(tmp_path / f"a.{kind}", 60, 44100)
    dataset = convert(pa.table({"path": [str(path)] * 8, "id": range(8)}), tmp_path / "out")
    loading = [steps.LoadAudio(), steps.Resample(rate)]
    unchanged = steps.MapAudio(lambda samples, rate: samples)
    (expected,) = make_torch_dataloader(dataset, make_transform_spec([*loading, unchanged, crop(rate)]), output="numpy")
    loader = make_torch_dataloader(dataset, make_transform_spec([*loading, crop(rate)]), output="numpy")
    before = bytes_read()
    (batch,) = loader
    assert bytes_read() - before < 2 * 8 * path.stat().st_size / 60
    np.testing.assert_allclose(np.stack(batch["audio"]), np.stack(expected["audio"]), atol=1e-5)


def test_a_crop_that_would_keep_a_whole_transcript_is_refused(clips):
    def load(items, **options):
        return make_torch_dataloader(clips, make_transform_spec(items, **options))

    crop = steps.RandomCrop(4000)
    for items, options in (
        (["asr", crop], {}),
        (["tacotron", crop], {}),
        (["tacotron", steps.CropOrPad(4000)], {}),
        (["asr", steps.OneOf([crop])], {}),
        ([steps.LoadAudio(), crop], {}),
        ([steps.LoadAudio(), steps.CropOrPad(4000, random=True), steps.Tokenize(tokenizer=str.encode)], {"keep": []}),
    ):
        with pytest.raises(OptionError, match=r"still be the transcript.*keep_transcript=True"):
            load(items, **options)
    for items, options in (
        (["asr", steps.RandomCrop(4000, keep_transcript=True)], {}),
        (["asr", steps.RandomCrop(20000)], {}),
        (["asr", crop], {"removed_fields": ["text"]}),
        (["clap", crop], {}),
    ):
        assert len(list(load(items, **options))) == 1


@pytest.mark.parametrize("step", [steps.RandomCrop(2 * RATE), steps.RandomGain(min_db=0, max_db=0)])
def test_applied_rows_convert_again_with_their_times(events, step, tmp_path):
    applied = petaudio.apply(events.to_pandas(), make_transform_spec([steps.LoadAudio(), step], timed=["events"]))
    spec = make_transform_spec([steps.LoadAudio()], timed=["events"], keep=["events"])
    heard = 0
    for batch in make_torch_dataloader(convert(applied, tmp_path, spec), spec, batch_size=1, output="numpy"):
        assert_heard(batch["audio"][0], RATE, batch["events"][0])
        heard += len(batch["events"][0])
    assert heard > len(events)


class Wrapped(steps.Step):
    def __init__(self, *inner):
        self.inner = inner

    def apply(self, row, random):
        changed = {}
        for step in self.inner:
            changed |= step.apply(row | changed, random)
        return changed


class Later(steps.Step):
    def apply(self, row, random):
        return {"audio": row["audio"][RATE // 2 :], **row.moved_times(start=0.5)}


def test_wrapped_steps_of_a_user_move_times_too():
    spec = make_transform_spec([steps.LoadAudio(), Wrapped(Later(), Later())], timed=["events"], keep=["events"])
    row = spec.apply(np.zeros(2 * RATE), RATE, events=[{"start": 1.25, "end": 1.5}])
    assert (len(row["audio"]), row["events"]) == (RATE, [{"start": 0.25, "end": 0.5}])


MEL = steps.MelSpectrogram(n_fft=256, hop_length=80, n_mels=16)
TARGETS = steps.FrameTargets("events", labels=["low"])
EVERY_OTHER_FRAME = steps.Map(lambda row: {"mel": row["mel"][:, ::2]})
WITH_TOKENS = steps.CropOrPad(20, field=["tokens", "audio"], sample_rate=50, random=True)
PARTED = {
    "wrapped shift": ([MEL, Wrapped(steps.RandomShift())], "leaves 'mel' behind"),
    "own step": ([MEL, Later()], "leaves 'mel' behind"),
    "subsampled": ([MEL, EVERY_OTHER_FRAME, TARGETS], "give FrameTargets a sample_rate"),
    "two hops": ([steps.OneOf([MEL, steps.MelSpectrogram(n_fft=256, n_mels=16)]), TARGETS], "another rate"),
    "moved before": ([steps.RandomShift(), WITH_TOKENS], "moved only some of them"),
    "tokens of more": ([WITH_TOKENS], r"the seconds \[3.0, 2.0\]"),
}


@pytest.mark.parametrize("name", PARTED)
def test_fields_that_would_part_in_time_are_refused(name):
    chain, message = PARTED[name]
    with pytest.raises(petaudio.PetaudioError, match=message):
        spec = make_transform_spec([steps.LoadAudio(), *chain], timed=["events"])
        spec.apply(np.zeros(2 * RATE), RATE, events=[], tokens=np.arange(150))


@pytest.mark.parametrize("wrap", [Wrapped, lambda *inner: steps.OneOf(inner)])
def test_no_step_within_another_moves_one_of_a_pair(wrap):
    step = wrap(steps.RandomShift(field="noisy"), steps.RandomShift(field="clean"))
    with pytest.raises(OptionError, match="moves only 'noisy'"):
        spec = make_transform_spec(["pairs", step], columns=["noisy", "clean"])
        spec.apply(np.zeros(RATE), RATE, clean=np.zeros(RATE))
