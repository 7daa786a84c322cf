"""Whisper on Spark through `MapBatches`, against a `mapInPandas` job that is written by hand.

Both run one function in one session, with one model in each Python worker and batches that are sorted by length. They
take turns, after a run each that loads the model. Their transcripts must be equal.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import soundfile
import soxr

import petaudio
from petaudio import steps

MODEL = "openai/whisper-tiny"
RATE = 16000
BATCH_ROWS = 16
CORES = 2
_LOADED: list[Any] = []


def load_model() -> Any:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    return WhisperProcessor.from_pretrained(MODEL), WhisperForConditionalGeneration.from_pretrained(MODEL)


def transcribe(columns: dict[str, list[Any]], model: Any) -> dict[str, list[str]]:
    processor, whisper = model
    features = processor(columns["audio"], sampling_rate=RATE, return_tensors="pt").input_features
    tokens = whisper.generate(features, language="en", max_new_tokens=48)
    return {"said": processor.batch_decode(tokens, skip_special_tokens=True)}


def by_hand(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    if not _LOADED:
        _LOADED.append(load_model())
    for frame in frames:
        ordered = frame.sort_values("audio_frames", ascending=False, kind="stable")
        for start in range(0, len(ordered), BATCH_ROWS):
            batch = ordered[start : start + BATCH_ROWS]
            clips = [soundfile.read(path, dtype="float32") for path in batch["audio_uri"]]
            audio = [samples if rate == RATE else soxr.resample(samples, rate, RATE) for samples, rate in clips]
            yield batch[["uid"]].assign(**transcribe({"audio": audio}, _LOADED[0]))


def contest(folder: Path, rows: int, repeats: int) -> None:
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, OMP_NUM_THREADS="1")
    builder = SparkSession.builder.master(f"local[{CORES}]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    files = sorted(map(str, folder.resolve().rglob("*.wav")))
    source = pd.DataFrame({"uid": range(rows), "path": [files[row % len(files)] for row in range(rows)]})
    step = steps.MapBatches(transcribe, setup=load_model, batch_size=BATCH_ROWS, writes={"said": (str, ())})
    chain = [steps.LoadAudio(), steps.Resample(RATE), step]
    spec = petaudio.make_transform_spec(chain, keep=["uid"], removed_fields=["audio"])
    with tempfile.TemporaryDirectory() as output:
        dataset = petaudio.convert(source, output, engine="local", progress=False)
        frame = spark.read.parquet(*dataset.file_urls).repartition(CORES)
        jobs = {
            "MapBatches": lambda: petaudio.apply(frame, spec),
            "mapInPandas": lambda: frame.mapInPandas(by_hand, "uid long, said string"),
        }
        seconds: dict[str, list[float]] = {name: [] for name in jobs}
        said = {}
        for _ in range(1 + repeats):
            for name, job in jobs.items():
                started = time.perf_counter()
                said[name] = {row["uid"]: row["said"] for row in job().collect()}
                seconds[name].append(time.perf_counter() - started)
    spark.stop()
    assert said["MapBatches"] == said["mapInPandas"] and len(said["MapBatches"]) == rows
    medians = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    for name, each in seconds.items():
        print(f"{name}: {rows / medians[name]:.2f} rows/s; the runs took {[round(run, 1) for run in each[1:]]} s")
    print(f"MapBatches is {medians['mapInPandas'] / medians['MapBatches']:.2f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of mono WAV files of English speech, each up to 30 s")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    contest(options.folder, options.rows, options.repeats)


if __name__ == "__main__":
    from benchmarks import models  # Spark's workers then import the functions, and keep `_LOADED` between tasks.

    models.main()
