"""What restoring a loader costs, how well a sorted dataset is mixed, and how much padding bucketing leaves."""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import petaudio

ROWS = 1_000_000
RUNS = 5


def seconds_to_first_batch(url: str, options: dict, state: dict | None) -> float:
    started = time.perf_counter()
    with petaudio.make_torch_dataloader(url, **options) as loader:
        if state:
            loader.load_state_dict(state)
        next(iter(loader))
        return time.perf_counter() - started


def report_restoring(url: str, batching: dict) -> None:
    options = {"shuffle": True, "cur_shard": 0, "shard_count": 2, **batching}
    with petaudio.make_torch_dataloader(url, **options) as loader:
        used = padded = 0.0
        for batch in itertools.islice(loader, len(loader) * 9 // 10):
            used += float(batch["duration"].sum())
            padded += float(batch["duration"].max()) * len(batch["duration"])
        state = loader.state_dict()
    cases = [(options, None), (options, state), (options | {"shard_count": 3}, state)]
    runs = [[seconds_to_first_batch(url, *case) for case in cases] for _ in range(RUNS)]
    fresh, same, other = map(statistics.median, zip(*runs, strict=True))
    print(
        f"{batching}: padding {1 - used / padded:.1%}; first batch {fresh:.2f} s fresh, "
        f"{same / fresh:.2f}x that restored at 90%, {other / fresh:.2f}x restored from 2 ranks to 3"
    )


def report_mixing(folder: Path, row_bytes: int) -> None:
    table = pa.table({"label": np.arange(100_000) // 1000, "text": ["x" * row_bytes] * 100_000})
    dataset = petaudio.convert(table, folder, rows_per_group=16, engine="local", progress=False)
    loader = petaudio.make_torch_dataloader(dataset, batch_size=64, shuffle=True, drop_last=True)
    labels = statistics.mean(len(batch["label"].unique()) for batch in loader)
    print(f"rows of {row_bytes:,} bytes: {labels / (100 * (1 - 0.99**64)):.1%} of a uniform shuffle's labels")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = pa.table({"id": np.arange(ROWS), "duration": np.random.default_rng(0).uniform(1, 10, ROWS)})
        url = petaudio.convert(table, Path(folder, "rows"), rows_per_group=1000, engine="local", progress=False).url
        for batching in ({"batch_size": 64}, {"max_batch_seconds": 300}):
            report_restoring(url, batching)
        for row_bytes in (100, 2000):
            report_mixing(Path(folder, str(row_bytes)), row_bytes)


if __name__ == "__main__":
    main()
