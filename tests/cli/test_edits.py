import json
import subprocess

import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from petaudio.cli.main import main
from tests.conversion.editing.support import column, corpus, require_sound
from tests.support import REPOSITORY, numbered


def run(*arguments):
    return main([*map(str, arguments), "--engine", "local"])


def test_the_four_commands_edit_a_dataset(tmp_path, capsys):
    out = corpus(tmp_path).url
    for uid in (1, 2):
        pd.DataFrame({"uid": [uid], "speaker": uid, "text": "fixed"}).to_parquet(tmp_path / f"fix{uid}.parquet")
    assert run("update", out, *tmp_path.glob("fix*"), "--on", "uid", "--on", "speaker") == 0
    assert run("delete", out, "--where", "text = fixed", "--where", "uid>1", "--dataset-version", 4) == 0
    assert "Committed version 5 with the local engine: 23 rows, where there were 24" in capsys.readouterr().out
    assert run("restore", out, 4) == run("compact", out) == 0
    capsys.readouterr()
    config = tmp_path / "edit.yaml"
    config.write_text(f"dataset: {out}\non: uid\nwhere: uid in [1, 3]\ntable: {tmp_path}/fix2.parquet")
    assert run("delete", "--config", config, "--json") == 0
    assert json.loads(capsys.readouterr().out).items() >= {"version": 8, "rows": 22}.items()
    assert run("update", "--config", config) == 0
    assert column(petaudio.open_dataset(out), "text").count("fixed") == 1


@pytest.mark.parametrize(
    ("where", "left"),
    [
        ("name = 007", [1, 2]),
        ("name in [007, no]", [2]),
        ("name == 'a = b, c'", [0, 1]),
        ("name not in ['a = b, c']", [2]),
        ("id >= 0.5", [0]),
        ("good = false", [0, 2]),
        ("score = 0.1", [1, 2]),
        ("day < 2024-05-02", [1, 2]),
        ("row_index != 1", [1]),
    ],
)
def test_a_value_is_read_as_its_columns_type(tmp_path, where, left):
    days = pa.array(["2024-05-01", "2024-05-02", "2024-05-03"]).cast(pa.date32())
    scores = pa.array([0.1, 0.2, 0.3], pa.float32())
    numbered(tmp_path, 3, name=["007", "no", "a = b, c"], good=[True, False, True], score=scores, day=days)
    assert run("delete", tmp_path, "--where", where) == 0
    assert column(petaudio.open_dataset(tmp_path), "id") == left


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["update"], 2, "no table is given"),
        (["update", "fixes.parquet"], 2, "--on uid"),
        (["update", "absent.parquet", "--on", "id"], 1, "absent.parquet"),
        (["delete"], 2, "no test says which rows"),
        (["delete", "--where", "id"], 2, "is not understood"),
        (["delete", "--where", "name != a and id > 1"], 2, "looks like several tests"),
        (["delete", "--where", "name != 'a' or name != 'b'"], 2, "looks like several tests"),
        (["delete", "--where", "id = one"], 2, "does not fit 'id'"),
        (["delete", "--where", "id in [1"], 2, "does not fit 'id'"),
        (["delete", "--where", "ids = one"], 2, "did you mean 'id'"),
        (["delete", "--where", "id = 7"], 2, "matches none"),
        (["restore"], 2, "no version is given"),
        (["restore", "first"], 2, "version"),
        (["restore", "5"], 1, "has no version 5"),
    ],
)
def test_a_mistake_gets_one_message_and_a_status(tmp_path, capsys, arguments, status, message):
    numbered(tmp_path, 3)
    assert run(arguments[0], tmp_path, *arguments[1:]) == status
    assert message in capsys.readouterr().err and petaudio.open_dataset(tmp_path).version == 1


@pytest.mark.spark
@pytest.mark.own_spark
@pytest.mark.slow
def test_spark_submit_updates_a_dataset(tmp_path):
    out = corpus(tmp_path).url
    pd.DataFrame({"uid": range(24), "score": range(24)}).to_parquet(tmp_path / "scores.parquet")
    submit = ["spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    arguments = ["jobs/edit.py", "update", out, tmp_path / "scores.parquet", "--on", "uid"]
    done = subprocess.run([*submit, *arguments], capture_output=True, text=True, cwd=REPOSITORY)
    assert done.returncode == 0 and "with the spark engine" in done.stdout, done.stderr[-2000:]
    dataset = petaudio.open_dataset(out)
    assert column(dataset, "score") == column(dataset, "uid")
    require_sound(dataset)
