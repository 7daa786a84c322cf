"""Peak memory of real Petastorm on the `nsynth` recipe, against the plan's prediction. Needs the floor environment.

Four workers, batch 64, and a consumer that waits after each batch until Petastorm has read as far ahead as it will.
"""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import petaudio
from benchmarks.notes import write_notes
from benchmarks.peak import PeakGrowth
from petaudio.base.units import MIB

SPEC = petaudio.make_transform_spec("nsynth", removed_fields=["note_str"])


def measure(dataset: petaudio.Dataset, workers: int = 4, batch_size: int = 64) -> dict:
    command = [sys.executable, "-m", "benchmarks.petastorm_memory", dataset.url, str(workers), str(batch_size)]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parent.parent).stdout
    )


def _run(url: str, workers: int, batch_size: int) -> dict:
    import pyarrow.parquet as pq
    from petastorm import make_batch_reader
    from petastorm.pytorch import DataLoader

    warnings.simplefilter("ignore", FutureWarning)
    files = petaudio.open_dataset(url).file_urls
    SPEC.func(next(pq.ParquetFile(files[0].removeprefix("file://")).iter_batches(1)).to_pandas())
    rows = 0
    with PeakGrowth() as peak:
        reader = make_batch_reader(files, transform_spec=SPEC, workers_count=workers, seed=0)
        with DataLoader(reader, batch_size) as loader:
            for batch in loader:
                rows += len(batch["pitch"])
                time.sleep(0.5)
    return {"rows": rows, "growth_bytes": peak.size_bytes}


def main() -> None:
    root = Path("out/bench").resolve()
    examples = write_notes(root / "notes-2048", 2048)
    print("| Workers | Batch | Rows per group | Predicted | Measured |\n|---|---|---|---|---|")
    cases = [(4, 64, rows) for rows in (4, None, 64, 2048)] + [(1, 64, None), (10, 32, None), (2, 16, None)]
    for workers, batch_size, rows in cases:
        plan = petaudio.plan_row_groups(examples, SPEC, workers_count=workers, batch_size=batch_size)
        groups = rows or plan.rows_per_group
        dataset = petaudio.convert(examples, root / "petastorm", rows_per_group=groups, overwrite=True, progress=False)
        growth = measure(dataset, workers, batch_size)["growth_bytes"]
        label = f"{groups:,}" + ("" if rows else " (planned for 1 GiB)")
        predicted = "" if groups == len(dataset) else f"{plan.petastorm_bytes(groups) / MIB:,.0f} MiB"
        print(f"| {workers} | {batch_size} | {label} | {predicted} | {growth / MIB:,.0f} MiB |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(_run(sys.argv[1], *map(int, sys.argv[2:]))))
    else:
        main()
