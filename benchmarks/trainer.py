"""A trainer that spends its steps in Python, fed by the loader's threads and by its own process."""

import statistics
import tempfile
import time
from pathlib import Path

import petaudio
from benchmarks.notes import write_notes
from petaudio.base.units import format_bytes

ROWS, BATCH_SIZE, RUNS = 2048, 64, 9
STEP_SECONDS = 0.06


def step() -> None:
    """Holds the GIL, as a loop that launches many small kernels does."""
    until = time.thread_time() + STEP_SECONDS
    while time.thread_time() < until:
        sum(range(1000))


def main() -> None:
    spec = petaudio.make_transform_spec("nsynth")
    with tempfile.TemporaryDirectory() as folder:
        notes = write_notes(Path(folder), ROWS, distinct=256)
        dataset = petaudio.convert(notes, Path(folder, "rows"), spec, engine="local", progress=False)
        runs: dict[bool, list] = {False: [], True: []}
        for process in [False, True] * RUNS:
            options = {"batch_size": BATCH_SIZE, "shuffle": True, "memory_budget": "1GiB", "workers_count": 1}
            with petaudio.make_torch_dataloader(dataset, spec, process=process, **options) as loader:
                for _ in loader:
                    step()
                runs[process].append(loader.stats)
    print(f"With no waiting at all: {BATCH_SIZE / STEP_SECONDS:,.0f} rows/s")
    for process, all_stats in runs.items():
        rates, creation = (
            [getattr(each, name) for each in all_stats] for name in ("rows_per_second", "creation_seconds")
        )
        print(
            f"process={process}: {statistics.median(rates):,.0f} rows/s ({min(rates):,.0f}-{max(rates):,.0f}), made in "
            f"{statistics.median(creation):.1f} s, grew by {format_bytes(max(each.peak_bytes for each in all_stats))}"
        )


if __name__ == "__main__":
    main()
