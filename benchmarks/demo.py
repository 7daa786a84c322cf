"""The main job from end to end, on generated notes: convert, then train a small model for one epoch."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

import petaudio
from benchmarks.notes import FAMILIES, write_notes
from benchmarks.peak import PeakGrowth
from petaudio.base.units import format_bytes

REPOSITORY = Path(__file__).parent.parent
BATCH_SIZE = 64


def has_spark() -> bool:
    java = Path(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    if not (shutil.which(java) and importlib.util.find_spec("pyspark")):
        return False
    return subprocess.run([java, "-version"], capture_output=True).returncode == 0  # macOS has a stub.


def convert(examples: Path, output: Path) -> None:
    arguments = [examples, output, "--config", REPOSITORY / "conf/nsynth.yaml", "--overwrite"]
    if not has_spark():
        print("2. Converting with the local engine, since Java or pyspark is missing", flush=True)
        subprocess.run([sys.executable, "-m", "petaudio", "convert", *arguments, "--engine", "local"], check=True)
        return
    log = output.parent / "spark.log"
    print(f"2. Converting with spark-submit (its log: {log})", flush=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    command = ["spark-submit", "--master", "local[*]", REPOSITORY / "jobs/convert.py", *arguments]
    with log.open("w") as stderr:
        if subprocess.run(command, env=environment, stderr=stderr).returncode:
            sys.exit(f"spark-submit failed:\n{log.read_text()[-3000:]}")


def train(dataset: petaudio.Dataset, budget: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is tiny, and the loader's workers want the cores.
    model = torch.nn.Sequential(torch.nn.Linear(1026, 128), torch.nn.ReLU(), torch.nn.Linear(128, len(FAMILIES))).to(
        device
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    def step(batch: dict) -> float:
        spectra = torch.cat([batch[name].mean(dim=2) for name in ("spectrogram", "synth_spectrogram")], dim=1)
        loss = torch.nn.functional.cross_entropy(model(spectra.log1p()), batch["instrument_family"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    spec = petaudio.make_transform_spec("nsynth", training=True, keep=["instrument_family"])
    options = {"shuffle": True, "memory_budget": budget, "device": device}
    step(next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=2, **options))))  # Load the kernels.
    with PeakGrowth() as peak:
        started = time.perf_counter()
        with petaudio.make_torch_dataloader(dataset, spec, batch_size=BATCH_SIZE, **options) as loader:
            losses = [step(batch) for batch in loader]
        seconds = time.perf_counter() - started
    stats = loader.stats
    print(f"  {stats.rows:,} rows in {stats.batches} batches on {device}; loss {losses[0]:.2f} -> {losses[-1]:.2f}")
    print(f"  {stats.rows / seconds:,.0f} rows/s, the model's time included")
    print(f"  peak memory: +{format_bytes(peak.size_bytes)}, against a budget of {format_bytes(stats.memory_budget)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--memory-budget", default="512MiB")
    parser.add_argument("--folder", type=Path, default=Path("out/demo"))
    options = parser.parse_args()
    print(f"1. Generating {options.rows:,} notes in {options.folder / 'notes'}", flush=True)
    convert(write_notes(options.folder / "notes", options.rows), options.folder / "train")
    print("3. Training for one epoch", flush=True)
    train(petaudio.open_dataset(options.folder / "train"), options.memory_budget)


if __name__ == "__main__":
    main()
