"""The speed benchmark, run whole beside peers that are broken."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import corpora
from benchmarks.contests import WORKLOADS
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow
CORPUS = WORKLOADS["asr-wav"].corpus
# The part of torchcodec that the benchmark calls, with a line of the test's own before the samples are returned.
DECODERS = """
import types, soundfile, torch

class AudioDecoder:
    def __init__(self, path):
        self.path = path

    def get_samples_played_in_range(self, start, stop):
        samples, rate = soundfile.read(self.path, dtype="float32")
        {}
        return types.SimpleNamespace(data=torch.from_numpy(samples)[None], sample_rate=rate)
"""


@pytest.fixture(autouse=True)
def small_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(corpora, "ROWS", 3)
    CORPUS.write("asr")


def run_beside(folder, modules, *peers):
    for name, source in modules.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)
    options = ["--workloads", "asr-wav", "--seconds", "0.01", "--repeats", "2", "--peers", *peers]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(REPOSITORY)])}
    command = [sys.executable, "-m", "benchmarks.speed", *options]
    with open(folder / "log", "w") as log:
        ended = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
    return ended.returncode, ended.stdout, (folder / "log").read_text()


def torchcodec_that_runs(statement):
    return {"torchcodec/__init__.py": "", "torchcodec/decoders.py": DECODERS.format(statement)}


def test_peers_that_cannot_run_are_listed_with_their_reasons(tmp_path):
    modules = {
        "spdl.py": "raise OSError('no libavcodec | libavutil\\nMore advice.')",
        "lhotse.py": "import os, signal; os.kill(os.getpid(), signal.SIGKILL)",
        **torchcodec_that_runs("if 'torchcodec, ' in open('log').read(): raise MemoryError('after one timed pass')"),
    }
    status, printed, log = run_beside(tmp_path, modules, "spdl", "lhotse", "torchcodec")
    assert status == 0, log
    lines = [line.split(" | ") for line in printed.splitlines() if line.startswith("| ")]
    speeds = {cells[1]: cells[3] for cells in lines}
    assert speeds["SPDL"] == r"not run: OSError: no libavcodec \| libavutil"
    assert speeds["Lhotse"].startswith("not run: its process ended (Killed")
    assert speeds["DataLoader + torchcodec"].startswith("not run: MemoryError: ")
    assert log.count("asr-wav, DataLoader + torchcodec") == 1 and log.count("asr-wav, petaudio") == 2
    assert speeds["petaudio"][0].isdigit()


def test_a_peer_with_wrong_values_ends_the_benchmark(tmp_path):
    status, printed, log = run_beside(tmp_path, torchcodec_that_runs("samples *= 1.01"), "torchcodec")
    assert status and not printed
    assert "torchcodec on asr-wav failed the check of its values (AssertionError" in log


def test_a_failure_of_petaudio_ends_the_benchmark(tmp_path):
    shutil.rmtree(CORPUS.dataset)
    status, printed, log = run_beside(tmp_path, {})
    assert status and not printed
    assert "petaudio failed on asr-wav" in log
