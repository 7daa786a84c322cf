import json

from petaudio.cli.main import main
from tests.support import REPOSITORY


def test_bench_reports_a_whole_pass_and_its_bottleneck(note_dataset, capsys):
    assert main(["bench", note_dataset.url, "--recipe", "nsynth", "--batch-size", "8", "--memory-budget", "1GiB"]) == 0
    printed = capsys.readouterr()
    assert "5/5" in printed.err
    for words in ("40 in 5 batches", "creation", "first batch", "audio hours/s", "of a budget of 1", "Spectrogram"):
        assert words in printed.out
    assert printed.out.splitlines()[-1].split()[0] == "bottleneck"


def test_bench_takes_a_conversions_file_and_reports_each_rank(note_dataset, capsys, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    config = ["--config", str(REPOSITORY / "conf/nsynth.yaml"), f"output={note_dataset.url}"]
    assert main(["bench", *config, "batch_size=3", "--batches", "4", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert [figures[key] for key in ("rank", "ranks", "rows", "audio_seconds")] == [1, 2, 12, 48]


def test_bench_without_a_dataset_says_so(capsys):
    assert main(["bench"]) == 2
    assert "no dataset is given" in capsys.readouterr().err
