"""The budget on datasets whose clips differ widely in length. Each measurement is of a process of its own."""

import re

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from benchmarks.memory import smallest_budget
from benchmarks.peak import PeakGrowth
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import CropOrPad, LoadAudio, LogMel, Map, Pad, RandomSpeed, Resample
from tests.forks import ON_ONE_WORKER, in_new_process
from tests.support import convert, write_noise

MIB = 2**20

pytestmark = ON_ONE_WORKER


def first_second(row):
    return {"head": row["audio"][:16000].copy()}


def dataset_of(folder, names, **options):
    return convert(pa.table({"path": names}), folder / "out", audio_root=folder, **options)


def epoch(url, steps, options):
    """The growth of memory, and the rows that came or the refusal."""
    spec = make_transform_spec(steps, keep=[])
    warm_up = {"filters": ("audio_seconds", "<", 3.5), "steps_per_epoch": 1, "batch_size": 1, "workers_count": 1}
    list(make_torch_dataloader(url, spec, **warm_up))
    with PeakGrowth() as peak:
        try:
            outcome = sum(len(next(iter(batch.values()))) for batch in make_torch_dataloader(url, spec, **options))
        except petaudio.MemoryBudgetError as error:
            outcome = str(error)
    return peak.size_bytes, outcome


def measured(dataset, steps, **options):
    return in_new_process(epoch, dataset.url, steps, options)


def needed(dataset, steps, **options):
    return smallest_budget(dataset.url, make_transform_spec(steps, keep=[]), options)


@pytest.fixture(scope="module")
def one_long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_noise(folder / "short.wav", 3), write_noise(folder / "long.wav", 2400)
    return dataset_of(folder, ["short.wav"] * 123 + ["long.wav"] + ["short.wav"] * 276)


def test_one_long_clip_is_charged_once_and_not_for_every_row_of_its_batch(one_long):
    largest_batch, budget = (2400 + 47 * 3) * 64000, needed(one_long, [LoadAudio()], batch_size=48)
    assert 2 * largest_batch < budget < 2 * largest_batch + 32 * MIB
    growth, rows = measured(one_long, [LoadAudio()], batch_size=48, memory_budget=budget)
    assert rows == 400 and largest_batch * 0.9 < growth <= budget


@pytest.mark.parametrize("steps", [[LoadAudio()], [LoadAudio(), Map(first_second)]], ids=["built in", "function"])
def test_the_refusal_stays_within_the_budget_and_names_the_clip_and_a_filter_that_works(one_long, steps):
    growth, refusal = measured(one_long, steps, batch_size=48, memory_budget="96MiB")
    assert growth <= 96 * MIB and "row 123 (" in refusal and "long.wav" in refusal and "2,400.0 s" in refusal
    seconds = float(re.search(r"filters=\('audio_seconds', '<', ([\d.]+)\)", refusal)[1])
    options = {"batch_size": 48, "memory_budget": "96MiB", "filters": ("audio_seconds", "<", seconds)}
    batches = make_torch_dataloader(one_long, make_transform_spec(steps, keep=[]), **options)
    assert sum(len(batch["audio"]) for batch in batches) == 399


def test_a_crop_of_a_long_clip_costs_only_the_crop(one_long):
    steps = [LoadAudio(), CropOrPad(16000, random=True)]
    growth, rows = measured(one_long, steps, batch_size=48, memory_budget="48MiB")
    assert rows == 400 and growth <= 48 * MIB


@pytest.mark.parametrize(
    "steps",
    ["asr", [LoadAudio(channels="keep")], [LoadAudio(), RandomSpeed(), Resample(16000), LogMel(), Pad("mel")]],
    ids=["asr", "channels", "speed"],
)
def test_the_budget_that_is_asked_for_lasts_an_epoch_of_mixed_rates_and_channels(tmp_path, steps):
    write_noise(tmp_path / "wide.wav", 3, 44100, 2), write_noise(tmp_path / "narrow.wav", 30, 8000)
    dataset = dataset_of(tmp_path, ["wide.wav"] * 71 + ["narrow.wav"] + ["wide.wav"] * 128)
    budget = needed(dataset, steps, batch_size=24)
    growth, rows = measured(dataset, steps, batch_size=24, memory_budget=budget)
    assert rows == 200 and growth <= budget


def test_a_filter_that_keeps_the_large_rows_stays_within_the_budget(tmp_path):
    write_noise(tmp_path / "short.wav", 0.05), write_noise(tmp_path / "long.wav", 30)
    dataset = dataset_of(tmp_path, (["long.wav"] + ["short.wav"] * 49) * 300, embed_audio=True)
    options = {"filters": ("audio_seconds", ">", 10), "shuffle": True, "batch_size": 8, "memory_budget": "200MiB"}
    growth, rows = measured(dataset, [LoadAudio(), CropOrPad(16000)], **options)
    assert rows == 300 and growth <= 200 * MIB


def test_a_padded_batch_is_charged_its_own_size(tmp_path):
    names = [write_noise(tmp_path / f"{seconds}.wav", seconds).name for seconds in (1, 6, 13, 16)]
    dataset = dataset_of(tmp_path, np.random.default_rng(0).choice(names, 600))
    batch_bytes, budget = 48 * 16 * 64000, needed(dataset, "asr", batch_size=48, shuffle=True)
    assert budget < 2 * batch_bytes + 32 * MIB
    growth, rows = measured(dataset, "asr", batch_size=48, shuffle=True, memory_budget=budget, workers_count=4)
    assert rows == 600 and 1.5 * batch_bytes < growth <= budget
