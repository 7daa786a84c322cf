import json
import shutil
import subprocess

import pytest

import petaudio
from petaudio.cli.main import main
from tests.support import REPOSITORY, group_rows, paths

CONFIG = str(REPOSITORY / "conf/nsynth.yaml")


def run(*arguments):
    return main([*map(str, arguments), "--engine", "local"])


def test_the_installed_command_converts_and_sums_up(notes, tmp_path):
    result = subprocess.run(
        ["petaudio", "convert", notes, tmp_path, "--recipe", "nsynth"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "local engine" in result.stdout and "160.0 s from note_str" in result.stdout
    assert len(petaudio.open_dataset(tmp_path)) == 40


def test_flags_beat_overrides_which_beat_the_file(notes, capsys):
    overrides = ["memory_budget=2GiB", "batch_size=1", "transform.n_fft=512", f"source={notes}"]
    assert run("size", "--config", CONFIG, *overrides, "--batch-size", 8, "--json") == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["memory_budget"], plan["batch_size"], plan["workers_count"]) == (2**31, 8, 4)
    assert plan["field_bytes"]["phase"] == 257 * 251 * 4


def test_a_file_may_have_variables_and_paths_stay_as_typed(notes, tmp_path, capsys):
    root = shutil.copytree(notes.parent, tmp_path / "a #1 ${b}: c")
    (config := tmp_path / "c.yaml").write_text("rows: 5\nrows_per_group: ${rows}\noutput: ???\n")
    arguments = [root / "examples.json", root / "split=train", "--config", config, "rows=9", f"audio_root={root}/audio"]
    assert run("convert", *arguments, "--json") == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 40
    assert group_rows(paths(petaudio.open_dataset(root / "split=train"))) == [9, 9, 9, 9, 4]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--config", CONFIG], 2, "no output is given"),
        (["OUT", "memory_buget=1"], 2, "did you mean 'memory_budget'"),
        (["OUT", "--recipe", "nsynth", "transform.nfft=1"], 2, "did you mean 'n_fft'"),
        (["OUT", "transform.n_fft=512"], 2, "pass --recipe"),
        (["OUT", "--memory-budget", "big"], 2, "is not a size"),
        (["OUT", "overwrite=maybe"], 2, "true or false"),
        (["OUT", "batch_size=${nope}"], 2, "cannot be read"),
        (["OUT", "--config", "absent.yaml"], 1, "absent.yaml: No such file"),
        (["OUT", "--audio-root", "nowhere"], 1, "nowhere, so correct audio_root"),
    ],
)
def test_a_mistake_gets_one_message_and_a_status(notes, tmp_path, capsys, arguments, status, message):
    assert run("convert", notes, *(tmp_path if word == "OUT" else word for word in arguments)) == status
    error = capsys.readouterr().err
    assert message in error and "petaudio: error: " in error and "Traceback" not in error
