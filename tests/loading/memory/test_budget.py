"""Each measurement is of a process of its own. `make bench-memory` runs the whole grid."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from benchmarks.memory import measure_here, write_single_group
from benchmarks.notes import write_notes
from tests.forks import ON_ONE_WORKER, in_new_process
from tests.support import convert, numbered

MIB = 2**20
NSYNTH_BATCH = 64 * 4 * 513 * 251 * 4

pytestmark = ON_ONE_WORKER


def measure(url, spec, *, audio=None, pause=0, **options):
    return in_new_process(measure_here, str(url), spec, audio and str(audio), pause, options)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Gives the URL of so many notes in a layout, and the folder of their audio."""
    folder = tmp_path_factory.mktemp("memory")

    @functools.cache
    def planned(rows):
        examples = write_notes(folder / f"notes{rows}", rows, distinct=16)
        return convert(examples, folder / f"planned{rows}", petaudio.make_transform_spec("nsynth"))

    def in_layout(layout, rows):
        dataset = planned(rows)
        url = dataset.url if layout == "planned" else write_single_group(dataset, folder / f"{rows}.parquet")
        return url, folder / f"notes{rows}/audio"

    return in_layout


@pytest.mark.parametrize(
    ("layout", "rows", "spec", "budget", "pause", "workers"),
    [
        ("planned", 2048, "nsynth", "384MiB", 0, 2),
        ("planned", 2048, "nsynth", "1GiB", 0.3, 32),
        pytest.param("one group", 20480, "nsynth", "384MiB", 0.3, 4, marks=pytest.mark.slow),
        ("planned", 512, "nsynth", "smallest", 0.1, 8),
        ("one group", 512, "librosa", "384MiB", 0, 16),
        pytest.param("planned", 512, "librosa", "1GiB", 0.6, 2, marks=pytest.mark.slow),
        ("planned", 512, "librosa", "smallest", 0, 2),
    ],
)
def test_memory_grows_by_no_more_than_the_budget(stored, layout, rows, spec, budget, pause, workers):
    url, audio = stored(layout, rows)
    options = {"batch_size": 64, "shuffle": True, "memory_budget": budget, "workers_count": workers}
    result = measure(url, spec, audio=audio, pause=pause, **options)
    assert result["rows"] == rows
    assert 1.5 * NSYNTH_BATCH < result["growth_bytes"] <= result["budget_bytes"]


def write_blobs(path, rows, **options):
    data = pa.py_buffer(np.random.default_rng(0).bytes(rows * 100_000))
    blobs = pa.FixedSizeBinaryArray.from_buffers(pa.binary(100_000), rows, [None, data]).cast(pa.binary())
    pq.write_table(pa.table({"blob": blobs}), path, row_group_size=rows, **options)
    return path


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_row_group_larger_than_the_budget_is_read_within_it(tmp_path, shuffle):
    path = write_blobs(tmp_path / "a.parquet", 3000, use_dictionary=False, write_batch_size=8)
    result = measure(path, None, batch_size=16, shuffle=shuffle, memory_budget="smallest")
    assert result["rows"] == 3000 and result["growth_bytes"] <= result["budget_bytes"] < path.stat().st_size / 2


def test_a_large_page_raises_the_smallest_budget(tmp_path):
    path = write_blobs(tmp_path / "a.parquet", 600, use_dictionary=False, data_page_size=30 * MIB, write_batch_size=8)
    result = measure(path, None, batch_size=4, memory_budget="smallest")
    assert result["growth_bytes"] <= result["budget_bytes"] and 120 * MIB < result["budget_bytes"] < 170 * MIB


def test_too_small_a_budget_is_refused_at_once_with_the_smallest_that_works(note_dataset):
    def make(budget):
        return petaudio.make_torch_dataloader(
            note_dataset, petaudio.make_transform_spec("nsynth"), memory_budget=budget
        )

    with pytest.raises(petaudio.MemoryBudgetError, match=r"smallest that works is \d+MiB") as refusal:
        make("100MiB")
    needed = refusal.value.needed_bytes
    assert NSYNTH_BATCH < needed < NSYNTH_BATCH + 40 * MIB
    assert sum(len(batch["pitch"]) for batch in make(needed)) == 40
    with pytest.raises(petaudio.MemoryBudgetError):
        make(needed - MIB)


def test_rows_far_larger_than_those_measured_stop_the_loader(tmp_path):
    """The large rows lie between two of those sampled."""
    step = petaudio.steps.Map(lambda row: {"x": np.zeros(MIB if 42 < row["id"] < 56 else 1, np.float32)})
    loader = petaudio.make_torch_dataloader(
        numbered(tmp_path, 100, 100), petaudio.make_transform_spec([step]), memory_budget="64MiB"
    )
    with pytest.raises(petaudio.MemoryBudgetError, match="larger than those measured"):
        list(loader)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"batch_size": 8}, "Raise it, or lower batch_size"),
        ({"max_batch_seconds": 32}, "Raise it, or lower max_batch_seconds"),
        ({"batch_size": 1}, "Raise it"),
    ],
    ids=str,
)
def test_a_refusal_advises_only_what_could_be_enough(note_dataset, options, advice):
    def refusal(budget):
        with pytest.raises(petaudio.MemoryBudgetError) as raised:
            petaudio.make_torch_dataloader(
                note_dataset, petaudio.make_transform_spec("nsynth"), memory_budget=budget, **options
            )
        return raised.value

    assert str(hopeless := refusal(1)).endswith("). Raise it")
    assert str(refusal(hopeless.needed_bytes - (3 << 20))).endswith(f"). {advice}")
