"""Users' steps, written with public names alone."""

import pickle

import numpy as np
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError

TONE = (0.3 * np.sin(np.arange(6400) * 0.2)).astype(np.float32)
SAMPLES = [11200, 17600, 4800, 0, 3, 14400, 8000]


class HalfSpeed(steps.Step):
    reads = ("audio",)
    memory = steps.Memory(row_copies=1)

    def bind(self, schema):
        schema["audio"] = schema["audio"].with_length(None)

    def lengths(self, shapes):
        return {"audio": shapes["audio"].with_lengths(2 * shapes["audio"].lengths)}

    def apply(self, row, random):
        return {"audio": row["audio"].repeat(2)}


class HalfSpeedByPiece(HalfSpeed):
    def run(self, piece):
        audio = piece.arrays("audio")
        slowed = piece.allocate("audio", self.lengths({"audio": audio})["audio"])
        for samples, result in zip(audio.rows(), slowed.rows(), strict=True):
            result[...] = samples.repeat(2)


class Both(steps.Step):
    def __init__(self, *inner):
        self.inner = inner

    def apply(self, row, random):
        changed = {}
        for step in self.inner:
            changed |= step.apply({**row, **changed}, random)
        return changed


def batch_of(dataset, items, **options):
    (batch,) = make_torch_dataloader(dataset, make_transform_spec(items), output="numpy", **options)
    return batch


def needed_bytes(dataset, items):
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(dataset, make_transform_spec(items), memory_budget=1)
    return refusal.value.needed_bytes


@pytest.mark.parametrize("process", [False, True])
@pytest.mark.parametrize("step", [HalfSpeed(), HalfSpeedByPiece()], ids=lambda step: step.title)
def test_a_step_that_tells_its_lengths_runs_inside_a_recipe(clips, step, process):
    plain = batch_of(clips, ["asr"])
    batch = batch_of(clips, [step, "asr"], process=process)
    assert batch["audio_lengths"].tolist() == [2 * count for count in SAMPLES]
    np.testing.assert_array_equal(batch["audio"], plain["audio"].repeat(2, axis=1))


def test_such_a_step_gets_what_it_states_of_the_budget(clips):
    hungry = HalfSpeed()
    hungry.memory = steps.Memory(row_copies=1, worker_bytes=30 << 20, held_bytes=50 << 20)
    assert needed_bytes(clips, ["asr", hungry]) - needed_bytes(clips, ["asr", HalfSpeed()]) == 80 << 20


def test_a_step_that_breaks_its_own_bound_is_told(clips):
    class Thrice(HalfSpeed):
        def apply(self, row, random):
            return {"audio": row["audio"].repeat(3)}

    with pytest.raises(petaudio.PetaudioError, match=r"Thrice gave 'audio' the shape .* its lengths allow"):
        batch_of(clips, ["asr", Thrice()])


def test_steps_appear_in_the_stats_under_their_own_names(clips):
    def soften(samples, rate):
        return samples / 2

    spec = make_transform_spec(["asr", HalfSpeed(), steps.MapAudio(soften), steps.Map(lambda row: {})])
    list(loader := make_torch_dataloader(clips, spec))
    assert {"HalfSpeed", "MapAudio(soften)", "Map"} <= set(loader.stats.stage_seconds)


def test_a_step_sees_the_rate_that_the_audio_has_there(clips):
    def noted(name):
        return steps.Map(lambda row: {name: row.sample_rate()})

    level = steps.MapAudio(lambda samples, rate: np.full_like(samples, rate))
    batch = batch_of(clips, [steps.LoadAudio(), noted("own"), level, steps.Resample(4000), noted("later")])
    assert batch["own"].tolist() == [16000, 8000, 44100, 16000, 16000, 22050, 48000] and set(batch["later"]) == {4000}
    assert [round(row[len(row) // 2], -1) for row in batch["audio"][:3]] == [16000, 8000, 44100]


@pytest.mark.parametrize(
    "inner",
    [
        [steps.RandomGain(), steps.WhiteNoise()],
        [steps.Resample(8000), steps.LogMel(), steps.SpecAugment(), steps.Normalize("mel")],
        [
            steps.RandomSpeed(),
            steps.CropOrPad(9000, random=True, lengths="n", keep_transcript=True),
            steps.WhiteNoise(),
        ],
        [steps.Resample(16000), steps.KaldiFbank(), steps.RandomCrop(9, field="fbank", keep_transcript=True)],
        [steps.RandomShift(), steps.Measure(), steps.Tokenize(tokenizer=str.encode), HalfSpeedByPiece()],
    ],
)
def test_wrapped_steps_do_what_listed_ones_do(clips, inner, monkeypatch):
    def same_draws(piece, count):  # A wrapped step has those of its wrapper.
        return np.tile(np.linspace(0.3, 0.8, count), (len(piece), 1))

    monkeypatch.setattr(steps.Piece, "uniform", same_draws)
    listed = batch_of(clips, [steps.LoadAudio(), *inner])
    wrapped = batch_of(clips, [steps.LoadAudio(), Both(*inner)])
    assert set(wrapped) == set(listed)
    for name, column in listed.items():
        for found, expected in zip(wrapped[name], column, strict=True):
            np.testing.assert_array_equal(found, expected, err_msg=name)


def test_a_built_in_step_takes_a_datasets_row(clips):
    assert len(steps.Resample(4000).apply(clips[0], np.random.default_rng(0))["audio"]) == 2800


def test_map_audio_gets_no_padding_and_may_work_in_place():
    def fill(samples, rate):
        samples[...] = 1
        return samples

    spec = make_transform_spec([steps.LoadAudio(), steps.CropOrPad(8000), steps.MapAudio(fill)])
    assert spec.apply(TONE, 16000)["audio"].tolist() == [1] * 6400 + [0] * 1600
    with pytest.raises(petaudio.PetaudioError, match="return as many floats"):
        make_transform_spec(["asr", steps.MapAudio(lambda samples, rate: samples[1:])]).apply(TONE, 16000)


def test_one_of_chooses_by_weight_and_repeats_with_the_seed(clips):
    def fill(value):
        return steps.MapAudio(lambda samples, rate: np.full_like(samples, value))

    choice = steps.OneOf(
        [fill(2), fill(3), steps.RandomGain(min_db=-400, max_db=-400)], weights=[3, 1, 4], probability=0.8
    )
    spec = make_transform_spec(["asr", choice])

    def drawn(**options):
        batches = make_torch_dataloader(clips, spec, num_epochs=100, output="numpy", **options)
        return np.array([batch["audio"][row, 0] for batch in batches for row in (0, 1, 2, 5, 6)])

    first = drawn(workers_count=1)
    shares = [np.mean(first == 2), np.mean(first == 3), np.mean(abs(first) < 1e-12)]
    assert shares == pytest.approx([0.3, 0.1, 0.4], abs=0.06)
    np.testing.assert_array_equal(first, drawn(workers_count=3))


@pytest.mark.parametrize(
    ("choices", "said"),
    [
        ([steps.Resample(8000), steps.Resample(4000)], "another rate from row to row"),
        ([steps.Filter(bool)], "list it by itself"),
        ([np.negative], "wrap a function"),
        ([steps.Measure(), steps.RandomGain()], "only some rows would get 'rms_db'"),
    ],
)
def test_one_of_refuses_choices_that_would_make_rows_unlike(clips, choices, said):
    with pytest.raises(OptionError, match=said):
        batch_of(clips, [steps.LoadAudio(), steps.OneOf(choices)])


def test_names_that_a_step_already_uses_for_its_own_ends_stay_its_own():
    class Older(steps.Step):
        def __init__(self):
            self.lengths = [100]
            self.memory = {}

        def run(self, samples):
            return samples[: self.lengths[0]]

        def apply(self, row, random):
            return {"audio": self.run(row["audio"])}

    assert len(make_transform_spec(["asr", Older()]).apply(TONE, 16000)["audio"]) == 100


def test_a_row_pickles_as_a_plain_dict():
    copy = steps.Map(lambda row: {"kind": type(pickle.loads(pickle.dumps(row))).__name__})
    assert make_transform_spec(["asr", copy]).apply(TONE, 16000)["kind"] == "dict"


@pytest.mark.parametrize(
    "step",
    [
        *(getattr(steps, name)() for name in ("KaldiFbank", "LogMel", "MFCC", "Measure", "Normalize", "Spectrogram")),
        *(getattr(steps, name)() for name in ("RandomGain", "RandomShift", "RandomSpeed", "WhiteNoise")),
        steps.CropOrPad(9, lengths="n"),
        steps.RandomCrop(9),
        steps.Resample(8000),
        steps.Pad("audio"),
        steps.GateTargets(field="audio"),
        steps.SpecAugment(field="audio"),
        steps.MapAudio(np.multiply),
        steps.OneOf([steps.RandomGain()]),
    ],
    ids=lambda step: step.title,
)
def test_a_field_that_is_no_array_fails_its_row(step):
    spoil = steps.Map(lambda row: {"audio": "noise"})
    with pytest.raises(petaudio.PetaudioError, match="'audio' is 'noise' and not a"):
        make_transform_spec([steps.LoadAudio(), spoil, step]).apply(TONE, 16000)


@pytest.mark.filterwarnings("ignore::petaudio.PetaudioWarning")
def test_rows_keep_their_rates_when_a_function_returns_unlike_values(clips):
    def uneven(row):
        return {"audio": None if row["id"] == 2 else row["audio"].astype(float if row["id"] % 2 else np.float32)}

    chain = [steps.LoadAudio(), steps.Map(uneven), steps.Map(lambda row: {}), steps.Resample(16000)]
    batch = batch_of(clips, chain, on_error="skip", max_error_rate=None)
    assert list(map(len, batch["audio"])) == SAMPLES[:2] + SAMPLES[3:]
