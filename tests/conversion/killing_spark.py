"""Converts on a Spark cluster of its own: `python -m tests.conversion.killing_spark FOLDER SEED COUNT`.

In each trial one of the cluster's executors, or its Python workers, is killed at a seeded point. At the end the driver
kills itself and its cluster in the middle of an overwrite.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import threading
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

from petaudio.sources import tasks
from tests.conversion.killing import convert, require_only_the_new, state_of, write_sources
from tests.support import staged_parts


def own_processes(word):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


@contextlib.contextmanager
def once_written(output, files, action):
    """Act when a conversion has begun that many files."""
    before, ended, acted = staged_parts(output), threading.Event(), []

    def watch():
        while not ended.wait(0.002):
            if len(staged_parts(output) - before) >= files:
                return acted.append(action())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield acted
    finally:
        ended.set()
        thread.join()


def trial(spark, folder, chance, number):
    shutil.rmtree(output := folder / "out", ignore_errors=True)
    if chance.random() < 0.5:
        convert(folder / "old.json", output, engine="local")
    source = folder / "new.json"
    if number % 3 == 2:
        source = spark.read.json(str(source)).repartition(8, "id")
    word = ("CoarseGrainedExecutorBackend", "pyspark.daemon")[number % 2]

    def strike():
        victims = own_processes(word)
        kill(victims if number % 2 else [chance.choice(victims)])
        return state_of(output)

    with once_written(output, chance.randrange(1, 6), strike) as acted:
        convert(source, output, engine="spark", audio_root=folder if number % 3 == 2 else None)
    require_only_the_new(output)
    return acted


def die():
    kill(psutil.Process().children(recursive=True))
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    tasks._TASK_ROWS = (15, 15)
    write_sources(root := Path(sys.argv[1]))
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
    for key in ("spark.driver.host", "spark.driver.bindAddress"):
        builder = builder.config(key, "127.0.0.1")
    session, draws = (
        builder.config("spark.executorEnv.PYTHONPATH", os.getcwd()).getOrCreate(),
        random.Random(sys.argv[2]),
    )
    print(json.dumps([trial(session, root, draws, number) for number in range(int(sys.argv[3]))]), flush=True)
    convert(root / "old.json", root / "out", engine="local")
    with once_written(root / "out", 5, die):
        convert(root / "new.json", root / "out", engine="spark")
