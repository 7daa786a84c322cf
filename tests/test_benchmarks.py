"""The speed benchmark's checks and its report. Nothing here asserts a time."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import contenders, corpora
from benchmarks.contests import FFT_ALONE, WORKLOADS
from benchmarks.report import Result, chart, ratio_chart, table
from benchmarks.values import check_batch
from tests.support import REPOSITORY

# A module whose entry is None cannot be imported, and `find_spec` does not find it.
WITHOUT_LIBROSA_OR_SPARK = """
import sys
sys.modules.update(librosa=None, pyspark=None)
sys.path.insert(0, sys.argv[1])
import petaudio
from benchmarks import contenders, corpora, values
from benchmarks.contests import FFT_ALONE, WORKLOADS
corpora.ROWS = corpora.SHARD_ROWS = 3
for workload in (WORKLOADS[name]._replace(batch_size=3) for name in ("nsynth", "tacotron", "clap", "asr-mp3")):
    workload.corpus.write(workload.recipe)
    for prepare, workers in ((contenders.ours, 1), (contenders.data_loader, 0)):
        (batch,) = prepare(contenders.Run(workload, 3, workers))()
        values.check_batch(workload, batch)
spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio(), petaudio.steps.MFCC(window="hamming")])
print(len(next(iter(petaudio.make_torch_dataloader(workload.corpus.dataset, spec, batch_size=1)))["mfcc"][0]))
"""


@pytest.fixture
def few_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ROWS", "SHARD_ROWS"):
        monkeypatch.setattr(corpora, name, 3)


@pytest.mark.parametrize(
    ("name", "field"), [("nsynth", "synth_phase"), ("tacotron", "mel_padded"), ("asr-flac", "audio")]
)
def test_a_batch_that_is_slightly_wrong_fails_the_check(few_rows, name, field):
    workload = WORKLOADS[name]._replace(batch_size=3)
    workload.corpus.write(workload.recipe)
    (batch,) = contenders.ours(contenders.Run(workload, 3, 1))()
    check_batch(workload, batch)
    batch[field][-1] *= 1.002
    with pytest.raises(AssertionError):
        check_batch(workload, batch)


def test_loading_and_its_benchmark_need_neither_librosa_nor_spark(tmp_path):
    command = [sys.executable, "-c", WITHOUT_LIBROSA_OR_SPARK, str(REPOSITORY)]
    assert subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout.strip() == b"20"


def test_the_report_shows_a_loss_and_a_peer_that_did_not_run():
    results = [
        Result("clap", "petaudio", 2, [90, 100, 130], [0.1]),
        Result("clap", "absent"),
        Result("clap", "faster", 2, [200], [0.1]),
    ]
    ours, faster, absent = table(results).splitlines()[2:]
    assert "100 (90-130)" in ours and "| 0.50x |" in faster and "not run" in absent
    bars = ElementTree.fromstring(chart(results)).findall("{*}rect")[1:]
    assert [2 * int(bars[0].get("width"))] == [int(bar.get("width")) for bar in bars[1:]]


def test_the_chart_of_ratios_compares_with_the_fastest_peer_and_not_with_the_fft():
    speeds = {"petaudio": 100, FFT_ALONE.name: 900, "slower": 10, "faster": 200}
    drawn = ElementTree.fromstring(ratio_chart([Result("clap", name, 2, [speed]) for name, speed in speeds.items()]))
    assert [text.text for text in drawn.findall("{*}text")[1:]] == ["clap", "faster", "0.50x"]
