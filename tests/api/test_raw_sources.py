import json
import subprocess
import sys

import pandas as pd
import pytest

import petaudio
from tests.support import assert_nsynth_batch, flat, write_lines


def conversions(cache):
    return sorted(cache.glob("sources/*/_petaudio/*.started"))


def test_a_source_is_converted_once_until_it_changes(tmp_path):
    source, cache = write_lines(tmp_path / "in.json", [{"id": 1}]), tmp_path / "cache"
    for expected, count in (([1], 1), ([1], 1), ([1, 2], 2)):
        if count == 2:
            write_lines(source, [{"id": 1}, {"id": 2}])
        assert flat(petaudio.make_torch_dataloader(source, cache_dir=cache)) == expected
        assert len(conversions(cache)) == count
    for values in ([5, 6], [5, 6], [5, 7]):
        assert flat(petaudio.make_torch_dataloader(pd.DataFrame({"id": values}), cache_dir=cache)) == values
    assert len(conversions(cache)) == 4


def test_a_recipe_runs_straight_from_its_source(notes):
    loader = petaudio.make_torch_dataloader(notes, petaudio.make_transform_spec("nsynth"), batch_size=2)
    assert_nsynth_batch(next(iter(loader)), notes.parent / "audio")


def test_bad_rows_follow_the_loaders_on_error(tmp_path):
    source = write_lines(tmp_path / "in.json", [{"id": 1}, "{broken", {"id": 2}])
    with pytest.raises(petaudio.PetaudioError, match=r"in\.json line 2.*on_error='skip'"):
        petaudio.make_torch_dataloader(source)
    with pytest.warns(petaudio.PetaudioWarning, match=r"1 row\(s\) of the source are left out"):
        assert flat(petaudio.make_torch_dataloader(source, on_error="skip")) == [1, 2]


def test_ranks_that_start_together_share_one_conversion(tmp_path):
    source = write_lines(tmp_path / "in.json", [{"id": n} for n in range(60000)])
    code = (
        "import sys, petaudio, torch; print(flush=True); input(); source, cache, rank = sys.argv[1:]\n"
        "loader = petaudio.make_torch_dataloader(source, batch_size=9999, cache_dir=cache,"
        " cur_shard=int(rank), shard_count=2)\n"
        "print([n for batch in loader for n in batch['id'].tolist()])"
    )
    commands = [[sys.executable, "-c", code, source, tmp_path / "cache", str(rank)] for rank in range(2)]
    ranks = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for command in commands
    ]
    assert [rank.stdout.readline() for rank in ranks] == [b"\n"] * 2
    for rank in ranks:
        rank.stdin.write(b"\n")
    assert [n for rank in ranks for n in json.loads(rank.communicate(timeout=120)[0])] == list(range(60000))
    assert len(conversions(tmp_path / "cache")) == 1
