"""Kills edits at seeded points: `python -m tests.conversion.editing.killing FOLDER FIRST_SEED COUNT`.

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
from pathlib import Path

import pandas as pd

import petaudio
from petaudio.dataset.dataset import stored_of
from petaudio.inspection.verification.verify import verify
from tests.conversion.editing.support import contents, corpus, samples
from tests.conversion.killing import at_each_write

FORMAT_1 = Path(__file__).with_name("format_1") / "embedded_windows"
EDITS = {
    "update": lambda dataset: dataset.update(pd.DataFrame({"uid": [2, 20], "n": 1}), on="uid", engine="local"),
    "delete": lambda dataset: dataset.delete(("speaker", "=", 2), engine="local"),
    "restore": lambda dataset: dataset.restore(3, engine="local"),
    "compact": lambda dataset: dataset.compact(engine="local"),
    "migrate": lambda dataset: dataset.delete(("id", "=", 1), engine="local"),
}


def rows_of(output, version=None):
    """A version's rows with their audio, once all its files are found whole."""
    dataset = petaudio.open_dataset(output, version=version)
    problems = verify(stored_of(dataset), None).problems
    assert all("not of this dataset" in problem.message for problem in problems), problems
    return dataset.to_pandas().to_csv()


def edit_in_a_fork(edit, output, *, step=None, seconds=None):
    """Whether it was killed, and how many steps it had taken."""
    read, write = os.pipe()
    if not (child := os.fork()):
        steps = itertools.count()
        at_each_write(lambda: next(steps) == step and os.kill(os.getpid(), signal.SIGKILL))
        if seconds is not None:
            threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
        EDITS[edit](petaudio.open_dataset(output))
        os.write(write, str(next(steps)).encode())
        os._exit(0)
    os.close(write)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    with open(read) as told:
        return bool(status), int(told.read() or 0)


def trial(folder, seed):
    """An edit is first run to its end, to learn its length and result. A kill that comes too late is drawn again."""
    chance, output = random.Random(seed), folder / "out"
    edit, by_time = list(EDITS)[seed % len(EDITS)], chance.random() < 0.2
    start = FORMAT_1 if edit == "migrate" else folder / "start"
    base = petaudio.open_dataset(start).version

    def attempt(**point):
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(start, output)
        started = time.monotonic()
        return *edit_in_a_fork(edit, output, **point), time.monotonic() - started

    if edit not in KNOWN:
        KNOWN[edit] = *attempt()[1:], rows_of(output), {n: rows_of(start, n) for n in range(1, base + 1)}
    steps, seconds, new, versions = KNOWN[edit]
    while not attempt(**{"seconds": chance.uniform(0, seconds)} if by_time else {"step": chance.randrange(steps)})[0]:
        pass
    committed = petaudio.open_dataset(output).version > base
    assert rows_of(output) == (new if committed else versions[base]), seed
    if not (committed and edit == "compact"):
        assert {number: rows_of(output, number) for number in versions} == versions, seed
    if not committed:
        assert len(pd.read_parquet(output)) == len(petaudio.open_dataset(start)), seed
        EDITS[edit](petaudio.open_dataset(output))
    last = petaudio.open_dataset(output).compact(engine="local")
    assert rows_of(output) == new and not verify(stored_of(last), None).problems, seed
    assert len(pd.read_parquet(output)) == len(last), seed
    if edit != "migrate":
        left = b"".join(contents(output).values())
        assert [uid for uid in range(24) if samples(uid).tobytes() in left] == sorted(last.to_pandas().uid), seed
    return [edit, "new" if committed else "old"]


KNOWN = {}

if __name__ == "__main__":
    root = Path(sys.argv[1])
    corpus(root, root / "start").delete(("speaker", "=", 1), engine="local")
    first, count = map(int, sys.argv[2:])
    print(json.dumps([trial(root, seed) for seed in range(first, first + count)]))
