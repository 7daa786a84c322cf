"""The bytes that each edit writes, its time and its memory, on stored audio of the usual size and of ten times that.

Clips are 16 kHz WAV of 3 to 10 s, by 64 speakers. Compacting the larger dataset needs 9 GB of disk.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

import petaudio
from benchmarks.peak import PeakGrowth
from petaudio.base.units import MIB, format_bytes

RATE, SPEAKERS, DISTINCT = 16000, 64, 256
WORDS = ("the", "printing", "of", "a", "quiet", "river,", "was", "heard", "in", "every", "northern", "town.")


def write_source(folder: Path, clips: int) -> pd.DataFrame:
    """Past the first few hundred, files are hard links to earlier ones."""
    folder.mkdir()
    random, paths = np.random.default_rng(0), [str(folder / f"{uid}.wav") for uid in range(clips)]
    for uid, path in enumerate(paths):
        if uid < DISTINCT:
            soundfile.write(path, random.integers(-9000, 9000, int(RATE * random.uniform(3, 10)), np.int16), RATE)
        else:
            os.link(paths[uid % DISTINCT], path)
    texts = [" ".join(random.choice(WORDS, random.integers(12, 24))) for _ in paths]
    return pd.DataFrame({"uid": range(clips), "path": paths, "text": texts, "speaker": np.arange(clips) % SPEAKERS})


def files_of(folder: Path) -> dict[tuple[int, int], int]:
    """Give the size of each file by its inode and its time, which a file keeps when it is only moved."""
    stats = (path.stat() for path in folder.rglob("*") if path.is_file())
    return {(stat.st_ino, stat.st_mtime_ns): stat.st_size for stat in stats}


def edits(clips: int, engine: str, as_table: Callable[[pd.DataFrame], Any]) -> dict[str, Callable]:
    scores = pd.DataFrame({"uid": range(clips), "score": np.random.default_rng(0).random(clips)})
    fixes = pd.DataFrame({"uid": range(0, clips, clips // 8), "text": "a corrected transcript"})
    return {
        "add a column": lambda dataset: dataset.update(as_table(scores), on="uid", engine=engine),
        "correct 8 transcripts": lambda dataset: dataset.update(as_table(fixes), on="uid", engine=engine),
        "restore": lambda dataset: dataset.restore(dataset.version - 1, engine=engine),
        "delete a speaker": lambda dataset: dataset.delete([("speaker", "=", 7)], engine=engine),
        "compact": lambda dataset: dataset.compact(engine=engine),
    }


@contextlib.contextmanager
def tables_for(engine: str) -> Iterator[Callable[[pd.DataFrame], Any]]:
    """Start the engine, and give the function that makes its kind of table."""
    if engine == "local":
        yield lambda rows: rows
        return
    from pyspark.sql import SparkSession

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    session = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    try:
        yield lambda rows: session.createDataFrame(rows.to_dict("split")["data"], list(rows))
    finally:
        session.stop()


def measure(source: pd.DataFrame, engine: str, as_table: Callable[[pd.DataFrame], Any], root: str) -> Iterator[str]:
    """Convert the source, and yield a line of the table for each edit in turn."""
    with tempfile.TemporaryDirectory(dir=root) as name:
        dataset = petaudio.convert(source, name, embed_audio=True, reader="petaudio", engine="local", progress=False)
        whole = sum(files_of(Path(name)).values())
        for title, edit in edits(len(source), engine, as_table).items():
            before, started = files_of(Path(name)), time.perf_counter()
            with PeakGrowth() as peak:
                dataset = edit(dataset)
            seconds = time.perf_counter() - started
            written = sum(size for key, size in files_of(Path(name)).items() if key not in before)
            yield (
                f"| {len(source):,} | {format_bytes(whole)} | {engine} | {title} | {format_bytes(written)} "
                f"| {written / whole:.3%} | {seconds:.2f} s | {peak.size_bytes / MIB:.0f} MiB |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[2048, 20480])
    parser.add_argument("--engines", nargs="+", default=["local", "spark"], choices=["local", "spark"])
    options = parser.parse_args()
    print("| Clips | Dataset | Engine | Edit | Written | Share | Time | Growth of this process |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as root:
        source = write_source(Path(root, "audio"), max(options.clips))
        for engine in options.engines:
            with tables_for(engine) as as_table:
                list(measure(source[:SPEAKERS], engine, as_table, root))  # For imports, and Spark's first jobs.
                for clips in options.clips:
                    for line in measure(source[:clips], engine, as_table, root):
                        print(line, flush=True)


if __name__ == "__main__":
    main()
