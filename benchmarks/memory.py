"""Peak memory of the loader against its budget. Each case runs in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import petaudio
from benchmarks.notes import write_notes
from benchmarks.peak import PeakGrowth
from petaudio.base.units import MIB


def measure(url: Path, spec: str | None, *, audio: Path | None = None, pause: float = 0, **options) -> dict:
    """`spec` is "nsynth", "librosa" or None. The consumer waits `pause` seconds after each of its first ten batches."""
    case = {"url": str(url), "spec": spec, "audio": audio and str(audio), "pause": pause, "options": options}
    command = [sys.executable, "-m", "benchmarks.memory", json.dumps(case)]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parent.parent)
    return json.loads(result.stdout)


def write_single_group(dataset: petaudio.Dataset, path: Path) -> Path:
    """The user's columns as plain Parquet, in one row group."""
    table = pq.read_table(dataset.url, columns=[name for name in dataset.schema.names if not name.startswith("audio_")])
    pq.write_table(table, path, row_group_size=table.num_rows)
    return path


def smallest_budget(url: str, transform: object, options: dict) -> int:
    try:
        petaudio.make_torch_dataloader(url, transform, **options | {"memory_budget": 1})
    except petaudio.MemoryBudgetError as error:
        return error.needed_bytes
    raise AssertionError("a budget of one byte was accepted")


def measure_here(url: str, spec: str | None, audio: str | None, pause: float, options: dict) -> dict:
    from benchmarks.workloads import librosa_spec

    transform = None
    if spec:
        transform = (
            librosa_spec(Path(audio)) if spec == "librosa" else petaudio.make_transform_spec(spec, audio_root=audio)
        )
    _warm_up(url, transform)
    if options["memory_budget"] == "smallest":
        options["memory_budget"] = smallest_budget(url, transform, options)
    rows = 0
    with PeakGrowth() as peak, petaudio.make_torch_dataloader(url, transform, **options) as loader:
        for number, batch in enumerate(loader):
            rows += len(next(iter(batch.values())))
            time.sleep(pause if number < 10 else 0)
    return {"rows": rows, "growth_bytes": peak.size_bytes, "budget_bytes": loader.stats.memory_budget}


def _warm_up(url: str, transform: object) -> None:
    """Import and compile, on one row and one worker, so that the idle process holds no batch's worth of memory."""
    with tempfile.TemporaryDirectory() as folder:
        schema = petaudio.open_dataset(url).schema
        table = schema.empty_table()
        if transform:
            first = pq.ParquetFile(petaudio.open_dataset(url).file_urls[0].removeprefix("file://"))
            table = table.from_batches([next(first.iter_batches(1))])
        pq.write_table(table, f"{folder}/one.parquet")
        list(petaudio.make_torch_dataloader(folder, transform, batch_size=1, workers_count=1))


def main() -> None:
    root = Path("out/bench")
    spec = petaudio.make_transform_spec("nsynth")
    print("| Rows | Stored as | Transform | 384 MiB, fast | 384 MiB, slow | 1 GiB, fast | 1 GiB, slow |")
    print("|---|---|---|---|---|---|---|")
    for count in (2048, 20480):
        examples = write_notes(root / f"notes-{count}", count, distinct=2048)
        dataset = petaudio.convert(examples, root / f"dataset-{count}", spec, overwrite=True, progress=False)
        single = write_single_group(dataset, root / f"single-{count}.parquet")
        for stored, url in (("planned groups", Path(dataset.url)), ("one row group", single)):
            # The slow function is run at full size only once.
            for name in ("nsynth",) if url == single and count > 2048 else ("nsynth", "librosa"):
                growth = [
                    measure(
                        url.resolve(),
                        name,
                        audio=(examples.parent / "audio").resolve(),
                        pause=pause,
                        batch_size=64,
                        shuffle=True,
                        memory_budget=budget,
                    )["growth_bytes"]
                    for budget in ("384MiB", "1GiB")
                    for pause in (0, 0.5)
                ]
                print(f"| {count:,} | {stored} | {name} |", *(f"{size / MIB:.0f} MiB |" for size in growth), flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure_here(**json.loads(sys.argv[1]))))
    else:
        main()
