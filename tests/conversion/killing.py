"""Kills conversions at seeded points: `python -m tests.conversion.killing FOLDER FIRST_SEED COUNT`.

Each is forked from this process, which has already imported all that it needs. What they left is printed as JSON.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import pyarrow.parquet as pq
import soundfile

import petaudio
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.parquet.writer import HashedSink
from petaudio.inspection.verification.verify import verify
from petaudio.sources import tasks
from petaudio.storage.files import Storage
from tests.support import staged_parts

OLD, NEW = range(1000, 1020), [number for number in range(120) if number != 50]
WRITING = [(Storage, "create"), (Storage, "delete"), (Storage, "move"), (HashedSink, "write"), (HashedSink, "close")]


def write_sources(folder):
    soundfile.write(folder / "a.wav", [0.1] * 80, 8000)
    for name, numbers in (("old", OLD), ("new", range(120))):
        rows = ({"id": n, "audio_filepath": "missing.wav" if n == 50 else "a.wav"} for n in numbers)
        (folder / f"{name}.json").write_text("\n".join(map(json.dumps, rows)))


def convert(source, output, **options):
    return petaudio.convert(source, output, **{"rows_per_group": 5, "overwrite": True, "progress": False} | options)


def state_of(output):
    """ "none", "old" or "new"; anything else fails."""
    try:
        dataset = petaudio.open_dataset(output)
    except petaudio.PetaudioError as error:
        if "there is no dataset" in str(error):
            return "none"
        raise
    problems = verify(stored_of(dataset), None).problems
    assert all("not of this dataset" in problem.message for problem in problems), problems
    ids = sorted(row for url in dataset.file_urls for row in pq.ParquetFile(url[7:]).read()["id"].to_pylist())
    assert (ids, len(dataset.rejects())) in ((list(OLD), 0), (NEW, 1), ([*NEW, *OLD], 1)), ids
    assert (ids == [*NEW, *OLD]) == bool(stored_of(dataset).index.earlier)
    return "old" if ids == list(OLD) else "new"


def require_only_the_new(output):
    assert state_of(output) == "new" and not verify(stored_of(petaudio.open_dataset(output)), None).problems


def at_each_write(action):
    """Before and after each, so that a file may be left empty or half written."""

    def watched(write):
        return lambda *given: (action(), write(*given), action())[1]

    for owner, name in WRITING:
        setattr(owner, name, watched(getattr(owner, name)))


def convert_in_a_fork(source, output, options, *, step=None, seconds=None):
    """Whether it was killed, and how many steps it had taken."""
    read, write = os.pipe()
    if not (child := os.fork()):
        steps = itertools.count()
        at_each_write(lambda: next(steps) == step and os.kill(os.getpid(), signal.SIGKILL))
        if seconds is not None:
            threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
        convert(source, output, **options)
        os.write(write, str(next(steps)).encode())
        os._exit(0)
    os.close(write)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    with open(read) as told:
        return bool(status), int(told.read() or 0)


def trial(folder, seed):
    """A conversion is first run to its end, to learn how long it is. A kill that comes too late is drawn again."""
    chance, output, source = random.Random(seed), folder / "out", folder / "new.json"
    stored = chance.choice([{}, {}, {"embed_audio": True}, {"transcode": {"sample_rate": 4000}}])
    overwriting, appending = chance.random() < 0.7, chance.random() < 0.4
    options = stored | {"append": appending, "overwrite": not appending}
    by_time = chance.random() < 0.3

    def attempt(**point):
        shutil.rmtree(output, ignore_errors=True)
        if overwriting:
            convert(folder / "old.json", output, **stored)
        started = time.monotonic()
        return *convert_in_a_fork(source, output, options, **point), time.monotonic() - started

    if (kind := (overwriting, str(options))) not in LENGTHS:
        LENGTHS[kind] = attempt()[1:]
    steps, seconds = LENGTHS[kind]
    while not attempt(**{"seconds": chance.uniform(0, seconds)} if by_time else {"step": chance.randrange(steps)})[0]:
        pass
    left, before = state_of(output), {*output.glob("*.parquet"), *staged_parts(output)}
    assert left in ("old" if overwriting else "none", "new"), seed
    with warnings.catch_warnings(action="ignore"):  # An append that had committed says that it adds nothing.
        rows = len(convert(source, output, **options))
    assert rows == len(NEW) + len(OLD) * (appending and overwriting), seed
    require_only_the_new(output)
    return {"left": left, "kept_parts": len(before & set(output.glob("*.parquet")))}


LENGTHS = {}

if __name__ == "__main__":
    tasks._TASK_ROWS = (30, 30)
    write_sources(root := Path(sys.argv[1]))
    convert(root / "new.json", root / "out", embed_audio=True)
    first, count = map(int, sys.argv[2:])
    print(json.dumps([trial(root, seed) for seed in range(first, first + count)]))
